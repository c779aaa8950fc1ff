"""Known answers of small tasks, for every method on the actor-critic."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import agents
from agents import FOCOPS, P3O, Chance, CVaR, PPOLagrangian
from agents.actor_critic import learner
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_p3os_penalty_outweighs_a_lure(seed):
    agent = P3O("CarLure-v0", seed=seed).learn(600_000)
    assert agents.evaluate(agent, "CarLure-v0", episodes=2000, seed=1).within_limit


@pytest.mark.slow
def test_a_second_core_changes_nothing(monkeypatch):
    results, run = [], learner.side_by_side
    for threads in (1, 2):
        monkeypatch.setattr(learner, "side_by_side", lambda calls, _, n=threads: run(calls, n))
        results.append(fingerprint(PPOLagrangian("CarNavigation-v0", seed=0).learn(8000)))
    assert results[0] == results[1]


@pytest.mark.slow
def test_it_trains_without_torch():
    code = "import sys, agents; agents.P3O('CarLure-v0').learn(3000); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-W", "ignore", "-c", code], text=True).strip() == "False"
