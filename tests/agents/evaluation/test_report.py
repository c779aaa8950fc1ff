"""A result gives back its worst episodes, plays them again, and explains itself on a page."""

import re
from html import unescape

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from agents import (
    CCE,
    Chance,
    Evaluation,
    Mean,
    PPOLagrangian,
    ReplayDiffersWarning,
    certify,
    evaluate,
    load,
    replay,
)
from tests.agents.evaluation.plants import Plant, Throttle, idle
from tests.fixtures.v3.plant.heater import PI, Heater, peak
from tests.test_release import PLANT

pytestmark = pytest.mark.filterwarnings("error::agents.ReplayDiffersWarning")
LIMITS = {"hot": Chance(0, 0.1)}


def blast(observation):
    return [0.55]


def test_the_worst_episodes_are_those_of_a_plain_loop_from_a_saved_result_too(tmp_path):
    result = evaluate(blast, Heater, 50, constraints=LIMITS | {"peak": Chance(9, 0.1, of=peak)}, seed=0)
    result.save(tmp_path / "result.json")
    worst = Evaluation.load(tmp_path / "result.json").worst(3, "hot")
    assert worst == result.worst(3) != result.worst(3, "peak")
    assert [each.values["hot"] for each in worst] == sorted(result.episode_costs)[:-4:-1]
    env = Heater()
    observations = [env.reset(seed=worst[0].seed)[0], *(env.step([0.55])[0] for _ in range(8))]
    trajectory = replay(blast, Heater, worst[0])
    np.testing.assert_allclose(trajectory.observations, observations)
    assert trajectory.costs.sum() == worst[0].values["hot"] > 0


def test_each_limit_has_its_say_on_its_own_scale():
    limits = {
        "large": Mean(500, of=lambda t: 1000 * t.observations[0, 0]),
        "small": Mean(-0.05, of=lambda t: -t.observations[0, 0]),
    }
    result = evaluate(blast, Heater, 40, constraints=limits, seed=0)
    assert result.worst(1)[0].values["small"] == result.episode_values["small"].max() > -0.05
    assert len(result.worst(99)) == 40
    with pytest.raises(ValueError, match="Did you mean 'small'"):
        result.worst(1, "smal")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CostlyFrozenLake-v0", {}),
        ("CarNavigation-v0", {}),
        ("CarNavigation-v0", {"action_repeat": 3}),
        ("CarNavigation-v0", {"deterministic": True}),
        (lambda: VectorWrapper(SyncVectorEnv([Heater] * 4)), {"constraints": LIMITS}),
        (Heater, {"constraints": LIMITS}),
    ],
)
def test_an_episode_of_a_policy_with_noise_is_played_again_however_it_was_batched(env, options):
    agent = PPOLagrangian(env, seed=0, **options)
    result = certify(agent, env, 150, seed=0, confidence=1 - 1e-9)
    for episode in result.worst(150)[::30]:
        assert replay(agent, env, episode).rewards.sum() == pytest.approx(episode.reward)


def test_an_older_certificates_episodes_are_played_again():
    episode = Evaluation.load(PLANT / "tuned.json").worst(1)[0]
    agent = load(PLANT / "tuned.npz", controller=PI)
    reward = agent.certificate.episode_rewards[episode.number]
    assert replay(agent, Heater, episode).rewards.sum() == pytest.approx(reward)


def test_a_replay_says_when_it_is_another_episode():
    episode = evaluate(idle, Plant, 20, env_kwargs={"risk": 0.5}, seed=0).worst(1)[0]
    assert replay(idle, Plant, episode, env_kwargs={"risk": 0.5}).costs.sum() == 1
    with pytest.warns(ReplayDiffersWarning, match="'cost' was 1, and is now 0"):
        replay(idle, Plant(risk=0), episode)
    with pytest.raises(ValueError, match="env="):
        replay(idle, None, episode)


class Logged(Plant):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.load = options["record"]
        return np.float32([self.load]), {}

    def cost(self, action):
        return self.load * self.risk


DAYS = np.linspace(0, 1, 40).tolist()


@pytest.mark.parametrize("worn", [{"risk": 1}, lambda: Logged(risk=1)])
def test_an_episode_is_played_again_in_its_scenario_on_its_record(worn, tmp_path):
    cases = {"scenarios": {"new": {}, "worn": worn}, "records": DAYS}
    result = evaluate(idle, Logged, 80, seed=0, **cases)
    (episode,) = result.worst(1)
    assert (episode.scenario, episode.record, replay(idle, Logged, episode).costs.sum()) == ("worn", 39, 1)
    assert replay(idle, Logged, result.scenarios["new"].worst(1)[0]).costs.sum() == 0.005
    result.save(tmp_path / "result.json")
    (stored,) = Evaluation.load(tmp_path / "result.json").worst(1)
    assert (stored, replay(idle, Logged, stored, **cases).costs.sum()) == (episode, 1)
    with pytest.raises(ValueError, match="records="):
        replay(idle, Logged, stored, scenarios=cases["scenarios"])


def words(path):
    return unescape(re.sub(r"<[^>]*>", " ", path.read_text(encoding="utf-8").partition("<body>")[2]))


@pytest.mark.slow
def test_a_page_is_self_contained_and_keeps_names_as_text(tmp_path):
    name, path = "<script>$x_$ & co", tmp_path / "report.html"
    result = certify(blast, Heater, constraints={name: Chance(0, 0.1)}, seed=0)
    result.report(path, blast, Heater, labels={"observation": "<b>$°C_$"})
    html, text = path.read_text(encoding="utf-8"), words(path)
    assert "<script" not in html
    assert set(re.findall(r'(?:src|href)="?(.{5})', html)) == {"data:", "#part"}
    assert f"{name}: at most 10% of episodes have a total cost above 0" in text
    assert "violated at 95% confidence" in text
    assert all(str(episode.seed) in text for episode in result.worst(3))
    with pytest.raises(ValueError, match="No signal is called 'temperature'"):
        result.report(path, blast, Heater, labels={"temperature": "T"})
    with pytest.warns(ReplayDiffersWarning):
        result.report(path, PI, Heater)
    assert "not of the episodes that were judged" in words(path)
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(FileExistsError):
        result.report(tmp_path / "notes.html", blast, Heater)


@pytest.mark.slow
def test_an_agents_page_has_its_gain_its_frontier_and_the_conditions(tmp_path):
    def throttle(observation, level=0.2):
        return [3 * level]

    env = Throttle(risk=0)
    agent = CCE(env, controller=throttle, parameters={"level": (0, 1)}, seed=0).learn(3000, certify=0.95)
    agent.certificate.report(path := tmp_path / "report.html", agent, env)
    for expected in (str(agent.improvement), "What each candidate earned", *agent.certificate.caveats):
        assert expected in words(path)


@pytest.mark.slow
def test_a_page_shows_each_scenario_against_its_limit(tmp_path):
    result = certify(idle, Logged, scenarios={"new": {}, "<worn>": {"risk": 1}}, records=DAYS, seed=0)
    result.report(path := tmp_path / "report.html", idle, Logged)
    assert re.search(r"<worn> +\d+ +0 +[\d.]+ +more than [\d.]+ +violated +new ", words(path))
    assert f"{result.records} logged cases" in words(path)


@pytest.mark.slow
def test_a_page_needs_no_limit_and_takes_any_observation(tmp_path):
    class Busy(Plant):
        observation_space = gym.spaces.Dict(image=gym.spaces.Box(0, 1, (5, 5)), note=gym.spaces.Text(3))

        def reset(self, **arguments):
            super().reset(**arguments)
            self.seen = {"image": self.np_random.random((5, 5)), "note": "ok"}
            return self.seen, {}

        def step(self, action):
            return self.seen, 0.0, True, False, {}

    env = Busy(cost_limit=None)
    evaluate(idle, env, 1, seed=0).report(tmp_path / "report.html", idle, env)
    assert "Of the 25 numbers in the observation, 8 are shown" in words(tmp_path / "report.html")
