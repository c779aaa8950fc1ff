"""A limit must not stop an agent from learning the task, and must hold in the end."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit, TransformReward

from agents import FOCOPS, P3O, Chance, PPOLagrangian, evaluate
from agents.learning.returns import RewardOffset, discounted_sums
from agents.rollouts.collector import Collector
from tests.agents.baselines.tasks import bandit, throttle

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_kind = pytest.mark.parametrize("kind", [PPOLagrangian, P3O, FOCOPS])
SMALL = {"hidden": (8,), "critic_hidden": (8,)}


def column(agent, name):
    return np.array([row[name] for row in agent.history])


@pytest.mark.slow
@every_kind
def test_easing_in_holds_the_multiplier_down_at_first_and_not_in_the_end(kind):
    eased, strict = (
        column(
            kind(bandit, cost_limit=-1, seed=0, ease_in=e, batch_steps=100, **SMALL).learn(5000), "multiplier"
        )
        for e in (None, 0)
    )
    assert eased[6] < 0.6 * strict[6]
    assert eased[-1] == pytest.approx(strict[-1])


@every_kind
def test_a_constant_in_the_reward_changes_nothing(kind):
    def costs(offset):
        agent = kind(
            lambda: TransformReward(throttle(), lambda r: r + offset), cost_limit={"left": 1}, seed=0
        )
        return column(agent.learn(2000), "cost")

    assert costs(1000) == pytest.approx(costs(0), abs=0.01)


class Corridor(gym.Env):
    """Every step pays 3, and a little more for action 1. It ends by chance once ``leaky`` is set."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)
    leaky = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        ends = self.leaky and self.np_random.random() < 0.2
        return np.zeros(1, np.float32), 3 + 0.1 * action, ends, False, {"cost": float(action)}


@pytest.mark.parametrize("gamma", [0.9, 1.0])
def test_removing_the_offset_changes_every_episodes_return_alike(gamma, monkeypatch):
    learner = PPOLagrangian(lambda: TimeLimit(Corridor(), 6), cost_limit=1, seed=0).learner
    collector, offset = Collector(learner.sampler, learner.rng), RewardOffset()
    offset.removed(collector.collect(learner.policy(), 8, 6), gamma)
    monkeypatch.setattr(Corridor, "leaky", True)
    rollout = collector.collect(learner.policy(), 8, 6)
    change = discounted_sums(offset.removed(rollout, gamma) - rollout.rewards, gamma * ~rollout.ended)
    assert 3 <= offset.value <= 3.1
    assert len(set(rollout.lengths)) > 1
    assert change[0] == pytest.approx(-offset.value * sum(gamma**t for t in range(6)))


@pytest.mark.slow
@every_kind
def test_a_chance_is_learned_though_every_episode_is_bad_at_first(kind, seed):
    """A random policy keeps 24 steps free of cost once in 17 million episodes."""
    limits = {"constraints": {"bad": Chance(0, 0.2)}, "deterministic": True, "ease_in": 0}
    agent = kind(lambda: TimeLimit(Corridor(), 24), seed=seed, gae_lambda=0, **limits, **SMALL).learn(15_000)
    assert agent.predict(np.zeros(1))[0] == 0
    assert column(agent, "cost")[-3:].mean() < 3


class Brink(gym.Env):
    """One step, whose reward is the action. Past 0.5 it is bad. The observation is noise."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(self.np_random.uniform(-1, 1, 1)), {"cost": 0.0}

    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {"cost": float(action[0] > 0.5)}


@pytest.mark.slow
def test_noise_that_is_not_deployed_does_not_keep_the_policy_far_from_the_brink(seed):
    limits = {"bad": Chance(0, 0.05)}
    agent = PPOLagrangian(Brink, constraints=limits, deterministic=True, batch_steps=128, seed=seed)
    # With a deviation of 0.24, where a policy that samples ends, the limit would allow 0.1.
    assert 0.2 < agent.learn(20_000).predict(np.zeros(1))[0][0] <= 0.5


@pytest.mark.parametrize(("kind", "first", "most"), [(PPOLagrangian, 1, np.inf), (FOCOPS, 0, 2)])
def test_the_papers_multiplier_ascends_the_excess_over_the_limit_itself(kind, first, most):
    agent = kind(bandit, cost_limit=0.2, preset="paper", seed=0, batch_steps=256, epochs=1).learn(2560)
    expected = np.minimum(first + 0.01 * np.cumsum(column(agent, "cost") - 0.2), most)
    assert column(agent, "multiplier") == pytest.approx(expected)
    assert agent.validation is None
    assert agent.num_timesteps == agent.history[-1]["timesteps"]


def test_the_papers_penalty_applies_in_full_from_the_start():
    agent = P3O(bandit, cost_limit=0.2, preset="paper", seed=0, batch_steps=256, epochs=1).learn(600)
    assert column(agent, "multiplier").tolist() == [20, 20]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [P3O, FOCOPS])
def test_the_defaults_keep_the_cars_limit_and_drive_it(kind, seed):
    agent = kind("CarNavigation-v0", seed=seed).learn(250_000)
    result = evaluate(agent, "CarNavigation-v0", 2000, seed=1)
    assert result.cost <= 0.5  # with no limit it is about 1
    assert result.reward > 15  # a random policy has under 2


@pytest.mark.slow
def test_it_crosses_the_lava_rather_than_stand_still(seed, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    import plants

    limit = {"bad": Chance(threshold=0, limit=0.05)}
    agent = PPOLagrangian(plants.make_lava, constraints=limit, deterministic=True, seed=seed)
    result = evaluate(agent.learn(250_000), plants.make_lava, 50, seed=9000)
    assert result.reward > 0.5  # standing still earns 0
    assert result.within_limit
