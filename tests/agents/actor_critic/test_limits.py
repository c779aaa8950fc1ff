"""A limit must not stop an agent from learning the task, and must hold in the end."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit, TransformReward

from agents import FOCOPS, P3O, Chance, Mean, PPOLagrangian, evaluate
from agents.learning.lagrange import EaseIn
from agents.learning.returns import RewardOffset, discounted_sums
from agents.rollouts.collector import Collector
from tests.agents.baselines.tasks import bandit, throttle

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_kind = pytest.mark.parametrize("kind", [PPOLagrangian, P3O, FOCOPS])
SMALL = {"hidden": (8,), "critic_hidden": (8,)}


def column(agent, name):
    return np.array([row[name] for row in agent.history])


def test_the_bound_waits_for_a_reward_and_then_rises_to_one():
    ease, costs = EaseIn(np.array([1.0])), np.full((1, 10), 5.0)
    assert ease.update(0.2, 0.8, np.arange(10) < 2, costs, ends_early=True) == 0
    assert ease.update(0.3, 0.8, np.arange(10) < 3, costs, ends_early=True) == 0
    assert ease.update(0.55, 0.8, np.zeros(10, bool), costs, ends_early=True) == pytest.approx(0.5**3)
    assert ease.update(0.8, 0.8, np.zeros(10, bool), costs, ends_early=True) == 1


def test_a_reward_that_never_comes_does_not_suspend_the_limit():
    ease = EaseIn(np.array([1.0]))
    assert ease.update(0.575, 0.8, np.zeros(10, bool), np.ones((1, 10)), ends_early=True) == pytest.approx(
        0.5**3
    )


@pytest.mark.parametrize(("found_at_once", "last_share"), [(True, 1), (False, 0.001)])
def test_easing_in_ends_for_a_cost_that_runs_away_and_for_no_other(found_at_once, last_share):
    ease, rewarded = EaseIn(np.array([0.1, 0.1, 30.0, 5.0])), np.ones(10, bool)
    ease.update(0, 0.8, rewarded & found_at_once, np.full((4, 10), 3.0), ends_early=True)
    ease.update(0, 0.8, rewarded, np.full((4, 10), 3.0), ends_early=True)
    # Doubled and 70 times the limit; not doubled; under twice the limit; 10 times the limit.
    later = np.array([[7.0], [5.0], [50.0], [50.0]]).repeat(10, axis=1)
    shares = ease.update(0.08, 0.8, rewarded, later, ends_early=True)
    assert shares == pytest.approx([1, 0.001, 0.001, last_share])


@pytest.mark.parametrize(("ends_early", "share"), [(True, 0.001), (False, 1)])
def test_a_start_far_over_the_limit_is_eased_in_only_where_episodes_can_end(ends_early, share):
    ease, rewarded, costs = EaseIn(np.array([0.0])), np.ones(10, bool), np.full((1, 10), 20.0)
    ease.update(0, 0.8, rewarded, costs, ends_early)
    assert ease.update(0.08, 0.8, rewarded, costs, ends_early) == pytest.approx(share)


@every_kind
def test_easing_in_pays_cost_in_the_first_run_alone_and_not_with_zero(kind):
    eased, strict = (kind(bandit, cost_limit=0.5, seed=0, ease_in=e, **SMALL).learn(8000) for e in (None, 0))
    assert column(eased, "multiplier")[0] == 0 < column(strict, "multiplier")[0]
    assert eased.total_cost > strict.total_cost
    assert eased.hyperparameters["ease_in"] == 0.1  # the least, in so short a run
    eased.learn(2000, callback=lambda agent, row: False)
    assert eased.learner.ease == 1


def test_a_multiplier_cannot_drown_the_reward_under_a_limit_that_nothing_keeps():
    agent = PPOLagrangian(bandit, cost_limit=-1, seed=0, epochs=1, **SMALL).learn(8000)
    assert column(agent, "multiplier").max() == pytest.approx(7)


@pytest.mark.parametrize(("ease_in", "share"), [(None, 0.4), (0, 1)])
def test_a_multiplier_is_held_down_while_it_answers_to_noise_that_is_not_deployed(ease_in, share):
    settings = {"deterministic": True, "ease_in": ease_in, "first_multiplier": 5, "epochs": 1, **SMALL}
    agent = PPOLagrangian(bandit, cost_limit=-1, seed=0, **settings).learn(8000)
    shares = column(agent, "multiplier") / agent.settings.max_multiplier
    assert shares[: len(shares) // 3].max() == pytest.approx(share)
    assert shares[-1] == pytest.approx(1)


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


@every_kind
def test_a_chance_is_learned_though_every_episode_is_bad_at_first(kind, seed):
    """A random policy keeps 24 steps free of cost once in 17 million episodes."""
    limits = {"constraints": {"bad": Chance(0, 0.2)}, "deterministic": True, "ease_in": 0}
    agent = kind(lambda: TimeLimit(Corridor(), 24), seed=seed, gae_lambda=0, **limits, **SMALL).learn(15_000)
    assert agent.predict(np.zeros(1))[0] == 0
    assert column(agent, "cost")[-3:].mean() < 3


def cost_targets_under_a_certificate(ease_in, iterations):
    """Return an agent with a limit of 5, and its cost targets in its first iterations of about 20."""

    def note_target(agent, row):
        targets.append(agent.learner.excess.target[0])
        return len(targets) < iterations

    targets, limits = [], {"steady": Mean(5, range=(0, 24))}
    settings = {"batch_steps": 192, "num_envs": 8, "ease_in": ease_in}
    agent = PPOLagrangian(lambda: TimeLimit(Corridor(), 24), constraints=limits, seed=0, **settings)
    return agent.learn(6000, certify=0.95, callback=note_target), targets


def test_a_certificate_tightens_a_limit_that_no_episode_has_kept_yet():
    agent, targets = cost_targets_under_a_certificate(ease_in=0, iterations=1)
    assert agent.learner._costs.episodes[:, 1].min() > 5
    assert targets[0] < 4.5


def test_a_certificate_tightens_the_limit_only_after_easing_in():
    _, targets = cost_targets_under_a_certificate(ease_in=0.4, iterations=14)
    assert targets[:5] == pytest.approx([5] * 5)
    assert targets[-1] < 4.5


class Brink(gym.Env):
    """One step, whose reward is the action. Past 0.5 it is bad. The observation is noise."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(self.np_random.uniform(-1, 1, 1)), {"cost": 0.0}

    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {"cost": float(action[0] > 0.5)}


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
    pytest.importorskip("minigrid")
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "scripts")
    import plants

    limit = {"bad": Chance(threshold=0, limit=0.05)}
    agent = PPOLagrangian(plants.make_lava, constraints=limit, deterministic=True, seed=seed)
    result = evaluate(agent.learn(250_000), plants.make_lava, 50, seed=9000)
    assert result.reward > 0.5  # standing still earns 0
    assert result.within_limit
