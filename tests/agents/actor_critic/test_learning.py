"""Known answers of small tasks, for every method on the actor-critic."""

import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

import agents
from agents import FOCOPS, P3O, Chance, CVaR, PPOLagrangian
from agents.actor_critic import learner
from agents.actor_critic.costs import Excess
from tests.agents.baselines.tasks import bandit, throttle
from tests.toys import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
every_kind = pytest.mark.parametrize("kind", [PPOLagrangian, P3O, FOCOPS])
SMALL = {"hidden": (8,), "critic_hidden": (8,), "learning_rate": 0.01}
# Iterations enough for a multiplier to settle, and episodes enough to choose a policy near the limit.
SETTLED = {**SMALL, "batch_steps": 400, "validation": 0.3}


def pull(agent):
    return agent.action_probabilities(0)[1]


def two_pulls(sign=1):
    """Two pulls of one arm, each with chance p: the total cost is ``sign`` times a binomial."""

    class Twice(gym.Wrapper):
        def step(self, action):
            observation, reward, _, _, info = self.env.step(action)
            return observation, reward, False, False, info

    return TimeLimit(Twice(bandit(reward=sign, cost=sign).unwrapped), 2)


@pytest.mark.slow
@every_kind
def test_the_best_policy_is_random_and_sits_at_the_limit(kind, seed):
    # On a bandit only entropy damps the cycle of an integral multiplier, such as that of FOCOPS.
    agent = kind(bandit, cost_limit=0.3, seed=seed, entropy=1.0, **SETTLED).learn(50_000)
    assert 0.2 < pull(agent) <= 0.31


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PPOLagrangian, agents.baselines.CPO])
@pytest.mark.parametrize(
    ("sign", "constraint", "best"),
    [
        (1, Chance(1, 0.16), 0.4),  # both pulls: p ** 2
        (-1, Chance(-1, 0.16), 0.6),  # neither, and an episode starts over the threshold: (1 - p) ** 2
        (1, CVaR(0.8, 0.75), 0.3),  # the worst 80% hold all the cost: 2 p / 0.8
    ],
)
def test_chances_and_cvars_end_near_their_exact_optimum(kind, sign, constraint, best, seed):
    arguments = {"env_kwargs": {"sign": sign}, "cost_limit": None, "constraints": {"risk": constraint}}
    agent = kind(two_pulls, seed=seed, validation=0.4, **arguments, **SMALL).learn(60_000)
    assert -0.13 < sign * (pull(agent) - best) < 0.02


@pytest.mark.slow
def test_a_deterministic_agent_is_held_to_the_limit_without_its_noise(seed):
    agent = PPOLagrangian(throttle, cost_limit={"left": 1.0}, deterministic=True, seed=seed, **SETTLED)
    agent.learn(40_000)
    left, right = 2 * agent.predict(np.zeros(1))[0]
    assert 0.7 < left <= 1.0
    assert right > 3.9


class Tightrope(gym.Env):
    """Action 0 falls. The others pay 1 a step, and all but action 1 cost 1. Falling costs nothing."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        return (
            np.zeros(1, np.float32),
            float(action > 0),
            bool(action == 0),
            False,
            {"cost": float(action > 1)},
        )


def test_an_early_end_is_charged_for_the_steps_that_it_missed_at_first_and_not_in_the_end():
    inner = PPOLagrangian(lambda: TimeLimit(Tightrope(), 10), cost_limit=1, gamma=1, gae_lambda=0, seed=0)
    inner = inner.learner
    inner.begin(plan := agents.toolkit.Plan(100, 0, 1000))
    segment = inner._collect(plan)[0]
    signals, values = np.zeros((*segment.rewards.shape, 2)), np.full((*segment.time.shape, 2), 3.0)
    values[..., 0] = 1  # going on is worth more than the end's reward of 0
    early, late = (
        inner.advantages(segment, signals, values, progress)[1][segment.terminated] for progress in (0, 1)
    )
    assert early[:, 1] == pytest.approx(0.3 * (9 - segment.time[:-1][segment.terminated]))
    assert early[:, 1].any()
    assert not np.any([early[:, 0], *late.T])
    values[..., 0] = -1  # now ending is a success
    assert not inner.advantages(segment, signals, values, 0)[1][segment.terminated].any()


@every_kind
@pytest.mark.parametrize("env", ["CarNavigation-v0", "SafePendulum-v0"])
def test_a_resumed_run_ends_as_an_unbroken_one_midway_through_episodes(kind, env, tmp_path):
    def save_midway(agent, row):
        if row["iteration"] == 5:
            agent.save(tmp_path / "mid.npz")

    whole = kind(env, seed=0, batch_steps=400, num_envs=8, epochs=1, **SMALL).learn(
        6000, callback=save_midway
    )
    assert str(fingerprint(agents.load(tmp_path / "mid.npz").resume())) == str(fingerprint(whole))


def test_a_second_core_changes_nothing(monkeypatch):
    results, run = [], learner._side_by_side
    for threads in (1, 2):
        monkeypatch.setattr(learner, "_side_by_side", lambda a, b, _, n=threads: run(a, b, n))
        results.append(fingerprint(PPOLagrangian("CarNavigation-v0", seed=0).learn(8000)))
    assert results[0] == results[1]


@pytest.mark.slow
def test_it_trains_without_torch():
    code = "import sys, agents; agents.P3O('CarLure-v0').learn(3000); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(("size", "period"), [(16, 4), (2, 3)])
def test_an_event_counts_in_full_though_most_batches_have_none(size, period):
    """One event in every few batches is over a limit of 1%, rare or not: the errors must say so."""
    limits = {"cost_limit": None, "constraints": {"risk": Chance(0, 0.01)}}
    inner = PPOLagrangian(bandit, num_envs=size, batch_steps=size, seed=0, **limits).learner
    inner.begin(plan := agents.toolkit.Plan(1000, 0, 1000))
    played, errors = inner._collect(plan)[0], []
    for batch in range(40):
        episodes = np.zeros((size, 2))
        episodes[0, 1] = batch % period == 0
        inner._costs.observe(segment := replace(played, episodes=episodes))
        errors += [inner._costs.excess(segment, episodes.mean(axis=0)[1:], np.ones(1), plan, 0).relative]
    assert np.mean(errors) > 0.4


def multipliers_under(errors, kind, episodes_in_a_batch):
    inner = kind(bandit, cost_limit=1, seed=0).learner
    inner.begin(agents.toolkit.Plan(10_000, 0, 10_000))
    inner._schedule = inner.schedule._replace(
        iterations=200, horizon=1, num_envs=episodes_in_a_batch, steps=1
    )
    ones = np.ones(1)
    excesses = (Excess(ones, ones, ones, error * ones, ones, ones, ones) for error in errors)
    return np.ravel([inner.update_multipliers(excess) for excess in excesses])


def test_a_noisy_error_does_not_pull_the_multiplier_off_its_bound():
    """Three batches in five are over the target, so the integral has to rise more than it falls."""
    multipliers = multipliers_under(np.tile(np.repeat([1, -1], [12, 8]), 30), PPOLagrangian, 64)
    assert multipliers.max() == 7
    assert np.median(multipliers[-100:]) == 7


@pytest.mark.parametrize("kind", [PPOLagrangian, FOCOPS])
def test_a_precise_error_does_not_wind_the_integral_up(kind):
    """After a long time at its bound, the multiplier leaves it as soon as the cost nears the target."""
    multipliers = multipliers_under(np.repeat([1, 0.01], [400, 20]), kind, 1000)
    assert multipliers[399] == pytest.approx(multipliers.max())
    assert multipliers[-1] < 0.9 * multipliers.max()
