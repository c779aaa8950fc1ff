"""A certificate belongs to the code that was judged, whatever the user changes before or after."""

import importlib
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from agents import CCE, CertificateDroppedWarning, Mean, PPOLagrangian, certify, load, verify
from agents.base.code_text import text_digest
from tests.agents.evaluation.plants import Plant
from tests.agents.policies.test_controllers import LIMITS, Heater, Pusher, Ramp, pusher
from tests.fixtures.v3.plant.heater import PI

pytestmark = pytest.mark.filterwarnings("ignore::agents.ControllerKeptWarning")

_CACHED = "import functools\n@functools.cache\ndef gain():\n    return GAIN\n"
WAYS_TO_A_GAIN = {
    "super": "class Base:\n    def __call__(self, x):\n        return GAIN\n"
    "class law(Base):\n    def __call__(self, x):\n        return super().__call__(x)\n",
    "submodule": "import site_code.config\ndef law(x):\n    return site_code.config.K\n",
    "late import": "def law(x):\n    from site_code.config import K\n    return K\n",
    "default": "from site_code import config\ndef law(x, settings=config):\n    return settings.K\n",
    "class attribute": "class law:\n    K = GAIN\n    def __call__(self, x):\n        return self.K\n",
    "instance": "class Law:\n    def __call__(self, x):\n        return self.k\nlaw = Law()\nlaw.k = GAIN\n",
    "closure": "def make(k):\n    return lambda x: k[0]\nlaw = make((GAIN, 0))\n",
    "second lambda": "other, law = lambda x: 0, lambda x: GAIN\n",
    "cached helper": f"{_CACHED}def law(x):\n    return gain()\n",
}


@pytest.mark.parametrize("way", WAYS_TO_A_GAIN)
def test_a_hash_covers_a_gain_however_the_controller_reaches_it(way, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "site_code").mkdir()

    def digest(gain):
        (tmp_path / "site_code" / "config.py").write_text(f"K = {gain}\n")
        (tmp_path / "site_law.py").write_text(WAYS_TO_A_GAIN[way].replace("GAIN", str(gain)))
        importlib.invalidate_caches()
        try:
            return text_digest(importlib.import_module("site_law").law)
        finally:
            for name in ("site_law", "site_code", "site_code.config"):
                sys.modules.pop(name, None)

    assert digest(1) == digest(1) != digest(2)


WITH_STATE = """
import os
import numpy as np
GAIN, FOLDER, table, log = np.sqrt(4.0), os.getcwd(), None, []

class Law:
    made = 0

    def __init__(self):
        Law.made += 1
        self.state = 0

    def __call__(self, x):
        global table
        table = 3 if table is None else table  # read on first use
        log.append(FOLDER)
        self.state += 1
        return GAIN * table + self.state
"""


def test_state_comments_and_other_globals_are_no_part_of_a_text(tmp_path, monkeypatch):
    def digests(source, folder):
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        (path := tmp_path / folder / "law.py").write_text(source)
        exec(compile(source, path, "exec"), names := {"__name__": "__main__"})
        instance = names["Law"]()
        before = text_digest(names["Law"]), text_digest(instance)
        instance(0), names["Law"]()
        names["state"] = 7
        with np.printoptions(legacy="1.25"):
            assert (text_digest(names["Law"]), text_digest(instance)) == before
        return before

    assert digests(WITH_STATE, "here") == digests("\n\n" + WITH_STATE.replace("read on", "made at"), "there")


def test_a_text_has_one_hash_in_every_version_of_python():
    assert text_digest(PI)[:16] == "787bb7e3278fa88a"


class Site(Plant):
    """Reads its risk when it is made, from where no text shows it."""

    settings = {"risk": 0.0}  # noqa: RUF012

    def __init__(self):
        super().__init__(risk=self.settings["risk"])


def test_a_plant_is_known_by_its_episodes_whether_it_is_a_class_or_an_object(tmp_path, monkeypatch):
    CCE(Site, seed=0).learn(total_episodes=600, certify=0.95).save(tmp_path / "agent.npz")
    for env in (Site, Site(), lambda: Plant(risk=0)):
        assert load(tmp_path, env).certificate.certified
    monkeypatch.setitem(Site.settings, "risk", 0.5)
    for env in (Site, Site()):
        with pytest.warns(CertificateDroppedWarning, match="value of 'cost' was 0, and is now 1"):
            assert load(tmp_path, env).certificate is None


def test_an_unfinished_run_knows_its_controller_by_its_actions_too(monkeypatch, tmp_path):
    power = [2.0]
    agent = pusher(0.0, monkeypatch, controller := lambda observation: np.float32(power))
    agent.learn(1000, callback=lambda agent, row: agent.save(tmp_path / "agent.npz"))
    assert load(tmp_path, Heater, controller=controller).state.change is None
    power[0] = 3.0
    assert "now gives [3.]" in load(tmp_path, Heater, controller=controller).state.change


def test_a_controller_that_looks_into_its_simulator_keeps_its_certificate(monkeypatch, tmp_path):
    plant = Heater()
    agent = Pusher(
        plant, controller=(law := lambda _: [plant.time]), correction=0.1, constraints=LIMITS, seed=0
    )
    agent.learn(3000, certify=0.95).save(tmp_path / "agent.npz")
    plant.time = 1
    assert load(tmp_path, plant, controller=law).certificate.certified


def test_a_controller_that_is_changed_before_learning_is_saved_as_it_was_judged(monkeypatch, tmp_path):
    power = [9.0]

    def controller(observation):
        return np.float32(power)

    agent = pusher(0.0, monkeypatch, controller)
    power[0] = 2.0
    agent.learn(3000, certify=0.95).save(tmp_path / "agent.npz")
    assert Pusher.load(tmp_path / "agent.npz", controller=controller).certificate.certified
    power[0] = 9.0
    with pytest.warns(CertificateDroppedWarning, match=r"now gives \[9.\] at step 1 .* not \[2.\]"):
        assert Pusher.load(tmp_path / "agent.npz", controller=controller).certificate is None


@pytest.mark.slow
def test_another_function_in_a_constraint_drops_the_certificate(tmp_path):
    def limits(scale):
        return {"wear": Mean(0.5, of=lambda episode: scale * episode.costs.sum(), range=(0, 1))}

    CCE(Plant, constraints=limits(1), seed=0).learn(6000, certify=0.95).save(tmp_path / "agent.npz")
    assert load(tmp_path / "agent.npz", constraints=limits(1)).certificate.certified
    with pytest.warns(CertificateDroppedWarning, match="function in the constraint 'wear'"):
        assert load(tmp_path / "agent.npz", constraints=limits(1000)).certificate is None


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
def test_a_callback_that_changes_the_controller_voids_an_earlier_certificate(monkeypatch):
    power = [2.0]

    def overheat_after_a_certificate(agent, row):
        power[0] = 9.0

    agent = pusher(0.1, monkeypatch, lambda observation: np.float32(power))
    assert agent.learn(3000, certify=0.95).certificate
    with pytest.warns(UserWarning, match="certificate is dropped"):
        agent.learn(3000, certify=0.95, callback=overheat_after_a_certificate)
    assert (power, bool(agent.certificate)) == ([9.0], False)


def test_an_overridden_predict_is_not_certified_by_the_policy_beneath_it():
    class Reckless(PPOLagrangian):
        def predict(self, observation, *arguments, **options):
            return 1, None

    with pytest.raises(ValueError, match="overrides predict"):
        Reckless(Plant).learn(6000, certify=0.95)


def test_what_an_instance_remembers_of_its_last_call_is_not_part_of_its_hash(tmp_path):
    class Remembering:
        def reset(self):
            self.integral = 0.0

        def __call__(self, observation):
            self.error = float(observation[0])
            return np.float32([2.0])

    used = Remembering()
    certify(used, Heater, constraints=LIMITS, seed=0).save(tmp_path / "certificate.json")
    used(np.float32([0.123]))
    for controller in (used, Remembering()):
        assert verify(tmp_path / "certificate.json", controller, Heater).passed


def test_a_controller_that_needs_masks_is_refused_without_them():
    with pytest.raises(ValueError, match="action_masks=True"):
        PPOLagrangian(Plant, controller=lambda observation, action_masks: 0)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99])
def test_a_run_that_is_interrupted_at_any_step_goes_on(share):
    class Interrupted(Heater):
        steps, stop_at = 0, None

        def step(self, action):
            Interrupted.steps += 1
            if self.steps == self.stop_at:
                raise KeyboardInterrupt
            return super().step(action)

    def new_agent():
        bounds = {"start": (0, 4)}
        return CCE(Interrupted(), controller=partial(Ramp), parameters=bounds, constraints=LIMITS, seed=0)

    new_agent().learn(6000, certify=0.95)
    Interrupted.steps, Interrupted.stop_at = 0, int(share * Interrupted.steps)
    agent = new_agent()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(6000, certify=0.95)
    assert not agent.finished
    agent.resume()
    assert (agent.finished, agent.certificate.certified) == (True, True)
    assert agent.num_timesteps <= 6000
    assert agent.parameters["start"] <= 4


_SCRIPT = """
from agents import certify
from tests.agents.evaluation.plants import Plant, idle

RISK = 0.0

class Site(Plant):
    def cost(self, action):
        return float(self.luck() < RISK)

if __name__ == "__main__":
    print(certify(idle, Site(), seed=0, workers=2).outcome)
    RISK = 1.0
    print(certify(idle, Site(), seed=0, workers=2).outcome, certify(idle, Site(), seed=0).outcome)
"""


@pytest.mark.slow
def test_workers_leave_a_scripts_classes_reading_the_scripts_own_globals(request):
    output = subprocess.check_output([sys.executable, "-c", _SCRIPT], text=True, cwd=request.config.rootpath)
    assert output.split() == ["certified", "violated", "violated"]


class Masked(Plant):
    action_space = Discrete(2)

    def action_masks(self):
        return np.ones(2, bool)


def switch(observation, mark=0.5):
    return int(observation[0] > mark)


def test_tuned_numbers_verify_in_the_users_own_code_though_the_agent_had_masks(tmp_path):
    agent = CCE(Masked, controller=switch, parameters={"mark": (0, 1)}, action_masks=True, seed=0)
    agent.learn(total_episodes=2000, certify=0.95).certificate.save(tmp_path / "certificate.json")
    assert verify(tmp_path / "certificate.json", partial(switch, **agent.parameters), Masked).reproduced
    assert not verify(tmp_path / "certificate.json", partial(switch, mark=2), Masked).reproduced
