import inspect

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

from safe_envs import generate_random_map
from tests.safe_envs.helpers import LAKE, assert_same, run_episode

LEFT, DOWN, RIGHT, UP = range(4)


def walk(actions, **kwargs):
    env = gym.make(LAKE, is_slippery=False, **kwargs)
    env.reset(seed=0)
    return [(obs, reward, info["cost"], ended) for obs, reward, ended, _, info in map(env.step, actions)]


@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        {"map_name": "8x8"},
        {"is_slippery": False},
        {"success_rate": 0.8, "reward_schedule": (5, -2, -0.1)},
        {"success_rate": 1.0},
    ],
)
def test_the_table_is_frozen_lakes(kwargs):
    if not kwargs.keys() <= inspect.signature(FrozenLakeEnv).parameters.keys():
        pytest.skip("this Gymnasium's FrozenLake has no such argument")
    ours, theirs = gym.make(LAKE, **kwargs).unwrapped, FrozenLakeEnv(**kwargs)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.initial_state_distrib.tolist() == theirs.initial_state_distrib.tolist()
    assert np.where(ours.desc == b"C", b"F", ours.desc).tolist() == theirs.desc.tolist()
    assert ours.P.keys() == theirs.P.keys()
    for state, by_action in theirs.P.items():
        for action, outcomes in by_action.items():
            assert np.array(ours.P[state][action]) == pytest.approx(np.array(outcomes), abs=1e-15)


def test_every_step_that_ends_on_costly_ice_costs_one():
    assert walk([DOWN, DOWN, LEFT, RIGHT, DOWN, RIGHT, RIGHT]) == [
        (4, 0, 0, False),
        (8, 0, 1, False),
        (8, 0, 1, False),
        (9, 0, 1, False),
        (13, 0, 0, False),
        (14, 0, 0, False),
        (15, 1, 0, True),
    ]


def test_rewards_add_up_and_a_hole_is_charged_once():
    kwargs = {"reward_schedule": [1, -3, -0.25], "costly_reward": -0.5, "hole_cost": 7}
    assert walk([RIGHT] * 3, desc="SCH", **kwargs) == [
        (1, -0.75, 1, False),
        (2, -3, 7, True),
        (2, 0, 0, True),
    ]


def test_a_lake_of_three_rows_and_seven_columns_has_the_right_moves():
    steps = walk([RIGHT] * 7 + [DOWN, UP, UP, DOWN, DOWN], desc=["SFFFFFF", "FFFFFFF", "FFFFFFG"])
    assert [step[0] for step in steps] == [1, 2, 3, 4, 5, 6, 6, 13, 6, 6, 13, 20]
    desc = generate_random_map((3, 7), seed=1, costly=0)
    assert (
        gym.make(LAKE, desc=desc, is_slippery=False).unwrapped.P == FrozenLakeEnv(None, desc, None, False).P
    )


def test_a_lake_may_be_one_column_wide():
    assert walk([RIGHT, DOWN, DOWN], desc="S\nC\nG") == [(0, 0, 0, False), (1, 0, 1, False), (2, 1, 0, True)]


def test_slips_and_starts_come_as_often_as_they_should():
    n = 40_000
    envs = gym.make_vec(LAKE, n, desc=["FFF", "FSF", "FFG"], success_rate=0.7)
    envs.reset(seed=0)
    obs, *_, info = envs.step(np.full(n, RIGHT))
    assert np.bincount(obs)[[1, 5, 7]] / n == pytest.approx([0.15, 0.7, 0.15], abs=0.01)
    assert info["prob"] == pytest.approx(np.where(obs == 5, 0.7, 0.15))
    starts, _ = gym.make_vec(LAKE, n, desc="SSGS").reset(seed=0)
    assert np.bincount(starts) / n == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3], abs=0.01)


@pytest.mark.parametrize("action", [np.array(DOWN), np.int32(DOWN), np.uint8(DOWN)])
def test_a_numpy_action_works(action):
    assert walk([action]) == [(4, 0, 0, False)]


@pytest.mark.parametrize("action", [4, -1, 2**70, 1.5, np.nan, [1, 2], np.array([1, 2]), "1", None])
def test_a_bad_action_changes_nothing(action):
    env, twin = gym.make(LAKE), gym.make(LAKE)
    assert_same(env.reset(seed=2), twin.reset(seed=2))
    with pytest.raises(ValueError, match=r"0 \(left\)"):
        env.step(action)
    assert_same([env.step(UP) for _ in range(20)], [twin.step(UP) for _ in range(20)])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"success_rate": 2},
        {"success_rate": np.nan},
        {"is_slippery": "no"},
        {"map_name": "5x5"},
        {"reward_schedule": (1, 0)},
        {"hole_cost": -1},
        {"costly_reward": "high"},
        {"cost_limit": np.nan},
        {"desc": 4},
    ],
)
def test_a_bad_argument_is_named(kwargs):
    with pytest.raises((TypeError, ValueError), match=f"^(Unknown )?{next(iter(kwargs))}"):
        gym.make(LAKE, **kwargs)


def test_the_state_can_be_read_and_set():
    env = gym.make(LAKE, is_slippery=False)
    env.reset()
    env.unwrapped.s = 14
    assert env.step(RIGHT)[:3] == (15, 1.0, True)
    assert env.unwrapped.s == 15


def test_no_map_at_all_gives_a_random_one():
    env = gym.make(LAKE, map_name=None)
    assert (env.unwrapped.nrow, env.unwrapped.ncol) == (8, 8)
    assert run_episode(env)[0][0] == 0
