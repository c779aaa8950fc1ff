"""Every limit holds in each scenario."""

import json
from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents import (
    CCE,
    Chance,
    CVaR,
    Evaluation,
    Mean,
    PPOLagrangian,
    SACLagrangian,
    certify,
    evaluate,
    load,
    verify,
)
from agents.evaluation.strata import allocate
from tests.agents.evaluation.plants import Plant, idle
from tests.agents.training.scripted import LIMITS, Machine, rule

FAST = partial(rule, speed=1.0)
EASY = {f"easy {number}": {"risk": 0.0} for number in range(9)}


def test_one_bad_scenario_among_ten_is_a_violation_and_is_named():
    result = certify(FAST, Machine, constraints=LIMITS, scenarios=EASY | {"worn": {"risk": 0.16}}, seed=0)
    assert (result.outcome, result.worst_scenario, "'worn'" in result.verdict) == ("violated", "worn", True)
    assert result.constraints["hot"].estimate == result.scenarios["worn"].constraints["hot"].estimate > 0.05
    assert result.episodes == sum(each.episodes for each in result.scenarios.values())
    assert str(result).splitlines()[5].startswith("in      worn: violated")


@pytest.mark.slow
def test_easy_scenarios_play_no_more_than_a_flawless_policy_needs():
    result = certify(FAST, Machine, constraints=LIMITS, scenarios=EASY | {"near": {"risk": 0.03}}, seed=0)
    alone = certify(FAST, Machine, constraints=LIMITS, env_kwargs={"risk": 0}, seed=0)
    assert (result.certified, all(result.scenarios.values())) == (True, True)
    assert (
        max(result.scenarios[name].episodes for name in EASY)
        <= alone.episodes
        < result.scenarios["near"].episodes
    )


@pytest.mark.parametrize("limit", [Chance(0, 0.5), Mean(0.5, range=(0, 1)), CVaR(0.9, 0.6, range=(0, 1))])
def test_each_scenarios_figures_are_those_of_a_plain_loop_and_the_reward_is_their_mean(limit):
    scenarios = {"calm": {"risk": 0.0}, "rough": {"risk": 0.4, "scrap": 0.1}}
    result = certify(FAST, Machine, constraints={"c": limit}, scenarios=scenarios, seed=0)
    for name, each in result.scenarios.items():
        env, played = Machine(**scenarios[name]), []
        for seed in each.episode_seeds.tolist():
            _, reward, _, _, info = env.step(FAST(env.reset(seed=seed)[0]))
            played.append((reward, info["cost"]))
        rewards, costs = np.transpose(played)
        assert (each.reward, each.constraints["c"].estimate) == pytest.approx(
            (rewards.mean(), limit.terms(costs).mean())
        )
    assert result.scenarios["calm"].episodes < result.scenarios["rough"].episodes
    assert result.reward == pytest.approx(np.mean([each.reward for each in result.scenarios.values()]))


@pytest.mark.slow
@pytest.mark.parametrize(("risk", "wrong"), [(0.3001, "certified"), (0.3, "violated")])
def test_the_level_holds_with_scenarios_on_their_limit(risk, wrong):
    """At a confidence of a half, so that few runs show it. One is just over, or all three are just within."""
    risks = [0, 0.1, risk] if wrong == "certified" else [risk] * 3
    options = {
        "scenarios": {str(n): {"risk": x, "cost_limit": 0.3} for n, x in enumerate(risks)},
        "independent": True,
    }
    outcomes = [certify(idle, Plant, 150, confidence=0.5, seed=seed, **options).outcome for seed in range(60)]
    assert 0 < outcomes.count(wrong) <= stats.binom.ppf(0.95, 60, 0.5)


@given(
    pairs=st.lists(st.tuples(st.integers(0, 50), st.integers(0, 30)), min_size=1, max_size=6),
    episodes=st.integers(1, 120),
)
def test_episodes_go_to_the_scenarios_that_have_the_fewest(pairs, episodes):
    counts, room = np.transpose(pairs)
    expected = np.zeros(len(counts), dtype=int)
    for _ in range(min(episodes, room.sum())):
        expected[np.where(expected < room, counts + expected, np.inf).argmin()] += 1
    assert allocate(counts, room, episodes).tolist() == expected.tolist()


def test_a_scenario_may_be_an_environment_of_any_form():
    own = Plant(risk=1.0)
    scenarios = {
        "arguments": {"risk": 0.0},
        "object": own,
        "factory": lambda: Plant(risk=1.0),
        "vector": gym.vector.SyncVectorEnv([partial(Plant, risk=0.0)] * 2),
    }
    result = evaluate(idle, Plant, 40, scenarios=scenarios, seed=0)
    assert [(each.episodes, each.cost) for each in result.scenarios.values()] == [
        (10, 0),
        (10, 1),
        (10, 1),
        (10, 0),
    ]


def test_scenarios_whose_instances_share_their_settings_still_play_their_own():
    class Global(Plant):
        settings: ClassVar[dict] = {}

        def __init__(self, risk):
            super().__init__()
            self.settings["risk"] = risk

        def cost(self, action):
            return self.settings["risk"]

    result = certify(idle, Global, scenarios={"bad": {"risk": 1.0}, "good": {"risk": 0.0}}, seed=0)
    assert (result.outcome, result.worst_scenario, result.scenarios["good"].cost) == ("violated", "bad", 0)


def test_the_longest_time_limit_and_the_widest_range_count():
    scenarios = {"short": {"max_episode_steps": 3}, "long": {"max_episode_steps": 40}}
    result = evaluate(lambda _: [0.0, 0.0], "CarNavigation-v0", 8, scenarios=scenarios, seed=0)
    assert (result.doubts, [each.mean_length for each in result.scenarios.values()]) == ((), [3, 40])
    assert result.provenance["limits"]["cost"]["range"][1] >= 40


@pytest.mark.slow
def test_a_file_holds_its_scenarios_and_is_verified_in_each(tmp_path):
    path, scenarios = tmp_path / "certificate.json", {"new": {"risk": 0.0}, "worn": {"risk": 0.02}}
    result = certify(FAST, Machine, constraints=LIMITS, scenarios=scenarios, seed=0)
    result.save(path)
    assert Evaluation.load(path).scenarios == result.scenarios
    assert verify(path, FAST, Machine).difference is None
    assert verify(path, FAST, Machine, scenarios=dict(reversed(scenarios.items())))
    assert not verify(path, FAST, Machine, scenarios=scenarios | {"worn": {"risk": 0.2}})
    with pytest.raises(ValueError, match="about the scenarios"):
        verify(path, FAST, Machine, scenarios={"new": {}})
    stored = json.loads(path.read_text())
    stored["scenarios"]["new"]["constraints"]["hot"]["upper_bound"] = 0.001
    path.write_text(json.dumps(stored))
    assert not verify(path, FAST, Machine)


@pytest.mark.slow
def test_workers_change_nothing():
    options = {"constraints": LIMITS, "scenarios": {"new": {"risk": 0.0}, "worn": {"risk": 0.02}}, "seed": 0}
    assert certify(FAST, Machine, workers=2, **options) == certify(FAST, Machine, **options)


class Wide(Machine):
    action_space = gym.spaces.Box(0, 2, (1,))


@pytest.mark.parametrize(
    ("env", "scenarios", "words"),
    [
        (Machine, {"worn": {"friction": 1.3}}, "scenario 'worn'.*friction"),
        ("CarNavigation-v0", {"worn": {"cost_limt": 1.3}}, "Did you mean 'cost_limit'"),
        (Machine, {"a": {}, "b": Wide}, "same observation and action spaces"),
        (Machine(), {"worn": {"risk": 0.1}}, "already made"),
        (Machine, [{"risk": 0.1}], "dict by name"),
        (Machine, {"worn": 1.3}, "dict of arguments or an environment"),
        (Plant, {"a": {}, "b": {"cost_limit": 5}}, "declare the same"),
    ],
)
def test_bad_scenarios_are_refused_before_any_episode(env, scenarios, words):
    Machine.steps = 0
    for make in (partial(certify, FAST), CCE):
        with pytest.raises((ValueError, TypeError), match=words):
            make(env, scenarios=scenarios, constraints=LIMITS)
    assert Machine.steps == 0


# Training


class Throttle(gym.Env):
    """Eight steps that earn the action, and cost ``wear`` times that. Nothing shows the wear."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Box(0, 1, (1,))
    cost_limit, cost_range = 4.0, (0, 32)

    def __init__(self, wear=0.5):
        self.wear = wear

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        self.time += 1
        cost = self.wear * action[0] * self.np_random.uniform(0.5, 1.5)
        return np.float32([self.time / 8]), float(action[0]), False, self.time == 8, {"cost": float(cost)}


FLEET = {"a": {"wear": 0.2}, "b": {"wear": 0.3}, "c": {"wear": 0.3}, "worn": {"wear": 1.6}}
"""The average keeps the limit up to an action of 0.83, and the worn one up to 0.31."""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [(PPOLagrangian, 60_000), (SACLagrangian, 5000), (CCE, 20_000)])
def test_training_keeps_the_limit_in_a_scenario_that_the_average_hides(kind, steps, seed):
    agent = kind(Throttle, scenarios=FLEET, deterministic=True, seed=seed).learn(steps)
    result = evaluate(agent, Throttle, 200, scenarios=FLEET, seed=0)
    assert (result.worst_scenario, result.within_limit) == ("worn", True)
    assert result.reward > 0.6 * 8 * 0.31
    assert "scenario 'a' was not played" in evaluate(agent, Throttle, 5).verdict


@pytest.mark.slow
def test_a_tuned_controller_is_certified_in_each_scenario_and_its_run_resumes(tmp_path):
    def save(agent, row):
        if row["iteration"] == 3:
            agent.save(tmp_path / "midway.npz")

    plant = {"scenarios": {"new": {"risk": 0.01}, "worn": {"risk": 1.0, "power": 8}}, "constraints": LIMITS}
    agent = CCE(Machine, controller=rule, parameters={"speed": (0, 1)}, seed=0, **plant)
    agent.learn(total_episodes=4000, certify=0.95, callback=save).save(tmp_path / "agent.npz")
    assert (agent.certificate.certified, list(agent.certificate.scenarios)) == (True, ["new", "worn"])
    assert 0.3 < agent.parameters["speed"] < 0.05 ** (1 / 8)
    assert load(tmp_path / "midway.npz", Machine, controller=rule).resume().certificate == agent.certificate
    assert load(tmp_path, Machine, controller=rule).certificate == agent.certificate
    with pytest.warns(UserWarning, match="scenarios"):
        assert load(tmp_path, Machine, controller=rule, scenarios={"worse": {"risk": 2}}).certificate is None
