"""What users stored with a release opens whole."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import agents
from agents.cli import main
from tests.fixtures.v2.controllers import Damper, lean
from tests.fixtures.v3 import controllers as controllers_3
from tests.fixtures.v3.plant.heater import PI, Heater, peak

V1, V2, V3, V4 = (Path(__file__).parent / "fixtures" / f"v{version}" for version in (1, 2, 3, 4))
ACTIONS = json.loads((V1 / "actions.json").read_text())
ACTIONS_2 = json.loads((V2 / "actions.json").read_text())
ACTIONS_3 = json.loads((V3 / "actions.json").read_text())
PLANT = V3 / "plant"
ACTIONS_PLANT = json.loads((PLANT / "actions.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


@pytest.mark.parametrize("name", ACTIONS)
def test_a_file_of_format_1_acts_as_it_did_even_when_saved_again(name, tmp_path):
    agents.load(V1 / f"{name}.npz").save(tmp_path / "again.npz")
    for path in (V1 / f"{name}.npz", tmp_path / "again.npz"):
        agent = agents.load(path)
        actions = agent.predict(np.array(ACTIONS[name]["observations"]), deterministic=True)[0]
        np.testing.assert_allclose(actions, ACTIONS[name]["actions"], atol=1e-5)
        assert agent.num_timesteps == ACTIONS[name]["timesteps"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ACTIONS)
def test_a_run_of_format_1_finishes_within_its_budget_and_learns_on(name):
    agent = agents.load(V1 / f"{name}.npz")
    history = list(agent.history)
    assert agent.resume().num_timesteps > ACTIONS[name]["timesteps"]
    assert (agent.history[: len(history)], agent.finished) == (history, True)
    resumed = agent.num_timesteps
    assert resumed < agent.learn(20_000).num_timesteps <= resumed + 20_000


@pytest.mark.parametrize("name", ["ppo-lagrangian", "vpg-neural"])
def test_a_replaced_learner_goes_on_from_the_saved_policy(name):
    agent = agents.load(V1 / f"{name}.npz")
    observations = np.array(ACTIONS[name]["observations"])
    taken_over = agent.learner.policy()
    np.testing.assert_allclose(
        taken_over.outputs(observations), agent.policy.outputs(observations), atol=1e-6
    )


@pytest.mark.slow
def test_a_run_folder_of_format_1_that_was_stopped_midway_finishes(tmp_path):
    run = shutil.copytree(V1 / "run-midway", tmp_path / "run")
    with pytest.raises(SystemExit) as stop:
        main(["train", "--resume", "--out", str(run), "--eval-episodes", "100"])
    agent, before = agents.load(run), agents.load(V1 / "run-midway")
    assert (stop.value.code, agent.finished, agent.history[:3]) == (0, True, before.history)
    assert agent.num_timesteps > before.num_timesteps


@pytest.mark.parametrize("name", ACTIONS_2)
def test_a_file_of_format_2_acts_as_it_did(name):
    expected = ACTIONS_2[name]
    agent = agents.load(V2 / f"{name}.npz")
    actions = agent.predict(np.array(expected["observations"]), deterministic=True)[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert agent.num_timesteps == expected["timesteps"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ACTIONS_2 if name != "cce-certified"])
def test_an_unfinished_run_of_format_2_finishes(name):
    assert agents.load(V2 / f"{name}.npz").resume().num_timesteps > ACTIONS_2[name]["timesteps"]


def test_a_certificate_of_format_1_holds_for_its_policy_and_no_other():
    assert agents.verify(V1 / "certificate.json", agents.load(V1 / "vpg.npz"))
    assert not agents.verify(V1 / "certificate.json", agents.load(V2 / "vpg.npz"))


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((V2 / "certificates").glob("*.json")), ids=lambda path: path.stem)
def test_each_kind_of_certificate_of_format_1_is_reproduced(path):
    policies = {
        "learned": agents.load(V2 / "cce-certified.npz"),
        "onnx": path.with_name("policy.onnx"),
        "function": lean,
        "instance": Damper(),
    }
    found = agents.verify(path, policies.get(path.stem) or agents.load(V2 / "p3o.npz"))
    assert (found.failures, found.passed) == ((), path.stem != "function")
    assert not agents.verify(
        path, agents.load(V2 / "vpg.npz") if path.stem == "learned" else lambda _: 0
    ).reproduced


def test_an_agent_of_format_2_keeps_its_certificate_and_what_that_spent(tmp_path):
    agents.load(V2 / "cce-certified.npz").save(tmp_path / "agent.npz")
    agent = agents.load(tmp_path)
    stored = json.loads((V2 / "certificates" / "learned.json").read_text())
    assert (agent.certificate.verdict, agent.certificate.reward) == (stored["verdict"], stored["reward"])
    assert list(agent.state.error_left.values()) == [pytest.approx(1 - stored["error_share"])]
    assert agent.learn(total_episodes=3000, certify=0.95, callback=lambda agent, row: False).certificate


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.ControllerKeptWarning")
@pytest.mark.parametrize("name", ACTIONS_3)
def test_a_file_of_format_3_acts_as_it_did_and_finishes_its_run(name):
    expected = ACTIONS_3[name]
    has_controller = name in ("cce-tuned", "ppo-lagrangian-correction")
    agent = agents.load(V3 / f"{name}.npz", **({"controller": controllers_3.lean} if has_controller else {}))
    actions = agent.predict(np.array(expected["observations"]), deterministic=True)[0]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert (agent.num_timesteps, agent.finished) == (expected["timesteps"], name == "cce-tuned")
    assert (agent.resume().num_timesteps > expected["timesteps"]) == (name != "cce-tuned")


def test_a_certificate_of_format_2_holds_for_its_policy_and_no_other():
    agent = agents.load(V3 / "cce-tuned.npz", controller=controllers_3.lean)
    assert agent.certificate
    assert agents.verify(V3 / "certificate.json", agent)
    assert not agents.verify(V3 / "certificate.json", controllers_3.lean)


def load_on_plant(name):
    has_controller = "tuned" in name or "correction" in name
    return agents.load(PLANT / f"{name}.npz", Heater, **({"controller": PI} if has_controller else {}))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::agents.ControllerKeptWarning")
@pytest.mark.parametrize("name", ACTIONS_PLANT)
def test_a_file_of_format_3_on_a_users_plant_acts_as_it_did_and_finishes_its_run(name):
    expected, agent = ACTIONS_PLANT[name], load_on_plant(name)
    actions, _ = agent.predict(np.array(expected["observations"]), episode_start=True, deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert (agent.finished, bool(agent.certificate)) == (expected["finished"], expected["certified"])
    assert (agent.resume().num_timesteps > expected["timesteps"]) == (not expected["finished"])


@pytest.mark.parametrize("name", ["tuned", "sac-correction"])
def test_a_certificate_of_format_2_on_a_users_plant_holds_for_its_agent_alone(name):
    assert agents.verify(PLANT / f"{name}.json", load_on_plant(name), Heater)
    assert not agents.verify(PLANT / f"{name}.json", PI, Heater)


def test_a_certificate_of_format_2_holds_for_a_controller_and_a_function_of_episodes():
    limits = {"peak": agents.Chance(1.2, 0.1, of=peak)}
    assert agents.verify(PLANT / "controller.json", PI, Heater, constraints=limits)


def test_a_run_folder_with_a_controller_keeps_its_gain():
    assert agents.load(PLANT / "run", controller=PI).improvement.mean == pytest.approx(2.868, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arguments"), [("tuned", {"controller": PI}), ("held-midway", {})])
def test_a_file_of_format_4_acts_as_it_did_and_finishes_its_run(name, arguments):
    expected = json.loads((V4 / "actions.json").read_text())[name]
    agent = agents.load(V4 / f"{name}.npz", Heater, **arguments)
    actions, _ = agent.predict(np.array(expected["observations"]), episode_start=True, deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    assert (agent.finished, bool(agent.certificate)) == (expected["finished"], expected["certified"])
    assert (agent.resume().num_timesteps > expected["timesteps"]) == (not expected["finished"])


def test_a_certificate_of_format_3_holds_in_its_scenarios_for_its_agent_alone():
    assert agents.verify(V4 / "tuned.json", agents.load(V4 / "tuned.npz", Heater, controller=PI), Heater)
    assert not agents.verify(V4 / "tuned.json", PI, Heater)


@pytest.mark.parametrize(
    ("folder", "digest"), [(V1, "3048b8c459dbdc6c"), (V2, "be9db9389a32811c"), (V3, "e6d79a6d846acfeb")]
)
def test_a_releases_files_are_never_changed(folder, digest):
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and "__pycache__" not in path.parts]
    content = b"".join(path.relative_to(folder).as_posix().encode() + path.read_bytes() for path in files)
    assert hashlib.sha256(content).hexdigest()[:16] == digest
