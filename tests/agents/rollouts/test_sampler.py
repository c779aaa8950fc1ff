import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from hypothesis import given
from hypothesis import strategies as st

from agents import CCE, evaluate
from agents.policies.table import TablePolicy
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from tests.toys import Constant, Walk

LAKE = "CostlyFrozenLake-v0"


def play(env, policy, seeds):
    source = EnvFactory(env)
    return Sampler(source, state_problem(source)).run(policy, np.array(seeds), record=True)


def lake():
    return gym.make(f"safe_envs:{LAKE}")


FORMS = {
    "object": lake,
    "wrapped object": lambda: gym.Wrapper(lake()),
    "factory": lambda: lambda: gym.Wrapper(lake()),
    "sync": lambda: SyncVectorEnv([lake] * 4),
    **{
        f"native {mode.name}": lambda mode=mode: gym.make_vec(f"safe_envs:{LAKE}", 4, autoreset_mode=mode)
        for mode in AutoresetMode
    },
    **{
        f"wrapped sync {mode.name}": lambda mode=mode: VectorWrapper(
            SyncVectorEnv([lake] * 4, autoreset_mode=mode)
        )
        for mode in AutoresetMode
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@given(seeds=st.lists(st.integers(0, 2**62), min_size=1, max_size=3), members=st.integers(1, 3))
def test_every_form_of_an_environment_gives_the_same_episodes(form, seeds, members):
    table = np.random.default_rng(seeds[0]).dirichlet(np.ones(4), (members, 16))
    policy = TablePolicy(gym.spaces.Discrete(16), gym.spaces.Discrete(4), table)
    expected, found = (play(env, policy, seeds).trajectories() for env in (LAKE, FORMS[form]()))
    assert len(found) == members * len(seeds)
    for ours, theirs in zip(expected, found, strict=True):
        for name in ("observations", "actions", "rewards", "costs", "terminated"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
        assert theirs.infos[-1]["episode_cost"] == theirs.costs.sum()


def test_a_trajectory_is_what_stepping_by_hand_gives():
    policy = CCE(LAKE, seed=0).policy
    for seed, trajectory in enumerate(play(LAKE, policy, range(20)).trajectories()):
        env = lake()
        assert env.reset(seed=seed)[0] == trajectory.observations[0]
        for time, action in enumerate(trajectory.actions):
            observation, reward, terminated, truncated, info = env.step(action)
            assert (observation, reward) == (trajectory.observations[time + 1], trajectory.rewards[time])
            assert info["cost"] == trajectory.costs[time] == trajectory.infos[time]["cost"]
        assert terminated or truncated
        assert terminated == trajectory.terminated
        assert len(trajectory.infos) == len(trajectory.infos[:]) == time + 1


@pytest.mark.slow
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_short_episodes_are_not_over_sampled(vector):
    envs = vector([Walk] * 3)
    result = evaluate(Constant(0), envs, 1000, seed=0)
    envs.close()
    assert len(result.episode_rewards) == 1000
    assert result.reward == pytest.approx(5, abs=0.4)  # three standard errors
    assert result.cost == pytest.approx(result.reward / 2)


def test_a_cost_that_is_an_integer_in_the_first_lane_is_not_rounded():
    envs = SyncVectorEnv([lambda: Walk(cost=0), lambda: Walk(cost=0.7)])
    result = evaluate(Constant(0), envs, 2, seed=0)
    assert result.episode_costs.tolist() == pytest.approx([0, 0.7 * result.episode_rewards[1]])


@pytest.mark.parametrize("cost", [float("nan"), float("inf"), "high", None])
def test_a_cost_that_is_no_number_is_an_error(cost):
    with pytest.raises(ValueError, match=r'info\["cost"\]'):
        evaluate(Constant(0), Walk(cost), 5)


def test_an_environment_that_cannot_be_copied_trains():
    env = Walk()
    env.lock = threading.Lock()
    assert CCE(env, cost_limit=None, population=10, seed=0).learn(total_episodes=100).num_episodes == 100


def test_a_vector_environment_without_seed_lists_is_used_as_it_is():
    result = evaluate(Constant(0), gym.make_vec("CartPole-v1", 8), 20, seed=0)
    assert 8 <= result.reward <= 11  # always pushing left topples the pole in about nine steps


def test_an_objects_time_limit_and_arguments_carry_over_to_its_native_form():
    env = gym.make("safe_envs:CarNavigation-v0", max_episode_steps=7, n_circles=2)
    agent = CCE(env, cost_limit=None, population=10, seed=0).learn(total_episodes=50)
    assert (agent.num_timesteps, agent.observation_space.shape) == (350, (26,))
