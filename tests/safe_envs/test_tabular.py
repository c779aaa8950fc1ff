import gymnasium as gym
import numpy as np
import pytest

from safe_envs import CMDPWrapper, generate_random_map
from safe_envs.tabular import TabularCMDP
from safe_envs.wrappers import CostPenalty, EpisodeCostStatistics
from tests.safe_envs.helpers import CAR, LAKE


def newest(name):
    return max(env_id for env_id in gym.registry if env_id.startswith(f"{name}-v"))


def test_a_tiny_lake_worked_by_hand():
    kwargs = {"success_rate": 0.8, "hole_cost": 5, "costly_reward": -0.5, "reward_schedule": (10, -1, 0)}
    model = gym.make(LAKE, desc=["SC", "HG"], **kwargs).unwrapped.model
    assert (model.n_states, model.n_actions) == (4, 4)
    right_from_start = 0 * 4 + 2  # veers down into the hole or up into the wall
    assert model.transitions.toarray()[right_from_start] == pytest.approx([0.1, 0.8, 0.1, 0])
    assert model.continuing.toarray()[right_from_start] == pytest.approx([0.1, 0.8, 0, 0])
    assert model.rewards[0, 2] == pytest.approx(0.8 * -0.5 + 0.1 * -1)
    assert model.costs[0, 2] == pytest.approx(0.8 * 1 + 0.1 * 5)
    assert model.start.tolist() == [1, 0, 0, 0]
    assert model.terminal.tolist() == [False, False, True, True]
    assert not np.any([model.rewards[2:], model.costs[2:], model.continuing.toarray()[8:].T[:2, :4]])
    assert model.transitions.sum(axis=1) == pytest.approx(1)


def test_the_model_predicts_what_stepping_gives():
    envs = gym.make_vec(LAKE, 20_000, hole_cost=0.5, max_episode_steps=12)
    model, rng = TabularCMDP.from_env(envs), np.random.default_rng(0)
    envs.reset(seed=0)
    running, totals, expected, states = np.ones(20_000, bool), np.zeros(20_000), 0.0, model.start
    for _ in range(12):
        _, _, terminated, _, info = envs.step(rng.integers(4, size=20_000))
        totals += info["cost"] * running
        running &= ~terminated
        pairs = np.repeat(states / 4, 4)
        expected, states = expected + pairs @ model.costs.ravel(), pairs @ model.continuing
    assert totals.mean() == pytest.approx(expected, abs=4 * totals.std() / np.sqrt(len(totals)))


@pytest.mark.parametrize(("env_id", "best"), [(LAKE, 0.7442), ("CostlyFrozenLake8x8-v0", 0.9132)])
def test_backward_induction_gives_the_known_best_chance(env_id, best):
    env = gym.make(env_id)
    model = TabularCMDP.from_env(env)
    values = np.zeros(model.n_states)
    for _ in range(env.spec.max_episode_steps):
        values = (model.rewards + (model.continuing @ values).reshape(-1, 4)).max(axis=1)
    assert model.start @ values == pytest.approx(best, abs=5e-5)


def test_frozen_lakes_table_gives_our_model_without_costs():
    theirs, ours = (TabularCMDP.from_env(gym.make(env_id)) for env_id in ("FrozenLake-v1", LAKE))
    assert theirs.transitions.toarray() == pytest.approx(ours.transitions.toarray())
    assert theirs.continuing.toarray() == pytest.approx(ours.continuing.toarray())
    assert theirs.rewards == pytest.approx(ours.rewards)
    assert theirs.terminal.tolist() == ours.terminal.tolist()
    assert not theirs.costs.any()


@pytest.mark.parametrize(("name", "terminal"), [("CliffWalking", [47]), ("Taxi", [0, 85, 410, 475])])
def test_other_tables_end_where_their_episodes_do(name, terminal):
    model = TabularCMDP.from_env(gym.make(newest(name)))
    assert np.flatnonzero(model.terminal).tolist() == terminal
    assert model.transitions.sum(axis=1) == pytest.approx(1)
    assert not model.rewards[model.terminal].any()


def test_a_hole_that_cannot_be_reached_is_terminal_too():
    assert gym.make(LAKE, desc=["SHHG"]).unwrapped.model.terminal.tolist() == [False, True, True, True]


def test_a_large_lake_stays_sparse():
    model = gym.make(LAKE, desc=generate_random_map(256, seed=0)).unwrapped.model
    assert model.transitions.shape == (4 * 256**2, 256**2)
    assert model.transitions.nnz <= 3 * 4 * 256**2


@pytest.mark.parametrize(
    "wrap",
    [
        gym.wrappers.FlattenObservation,
        lambda env: gym.wrappers.TransformReward(env, abs),
        lambda env: CMDPWrapper(env, lambda t: 1.0),
        lambda env: CostPenalty(env, 1.0),
    ],
)
def test_a_wrapper_that_changes_the_task_is_refused(wrap):
    for env in (wrap(gym.make(LAKE)), gym.make_vec(LAKE, 2, "sync", wrappers=[wrap])):
        with pytest.raises(ValueError, match="does not describe this environment"):
            TabularCMDP.from_env(env)


def test_a_wrapper_that_only_watches_is_let_through():
    env = EpisodeCostStatistics(gym.wrappers.RecordEpisodeStatistics(gym.Wrapper(gym.make(LAKE))))
    assert TabularCMDP.from_env(env) is env.unwrapped.model


def test_no_table_or_a_broken_one_is_refused():
    with pytest.raises(ValueError, match="no finite model"):
        TabularCMDP.from_env(gym.make(CAR))
    env = gym.make("FrozenLake-v1")
    env.unwrapped.P[2][1].pop()
    with pytest.raises(ValueError, match=r"P\[2\]\[1\]"):
        TabularCMDP.from_env(env)
