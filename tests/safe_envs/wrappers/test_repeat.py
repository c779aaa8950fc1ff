from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st

from safe_envs import CMDPWrapper, get_cost_dropper, get_cost_limit, get_cost_range, get_time_limit
from safe_envs.wrappers import ActionRepeat, VectorEpisodeCostStatistics
from tests.safe_envs.helpers import assert_same


class Clock(gym.Env):
    """Lasts ``length`` steps. Step t pays t, and costs the action and half of t."""

    observation_space = Dict({"time": Box(0, 99, (1,))})
    action_space = Discrete(3)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return {"time": np.float32([0])}, {"time": 0}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return {"time": np.float32([self.time])}, self.time, over, False, {"time": self.time}


def clock(length):
    return CMDPWrapper(Clock(length), {"push": lambda t: t.action, "wear": lambda t: t.reward / 2})


def test_a_hold_sums_the_reward_and_every_cost_and_ends_with_the_episode():
    env = ActionRepeat(clock(6), 4)
    env.reset()
    steps = [env.step(action) for action in (2, 1)]
    assert [step[1:3] for step in steps] == [(1 + 2 + 3 + 4, False), (5 + 6, True)]
    keys = ("time", "cost_push", "cost_wear", "cost", "episode_cost")
    assert [[step[4][key] for key in keys] for step in steps] == [[4, 8, 5, 13, 13], [6, 2, 5.5, 7.5, 20.5]]


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_it_declares_the_same_limit_and_range_and_a_shorter_time_limit(make):
    env = ActionRepeat(make("CarDwell-v0"), 4)
    declared = [get(env) for get in (get_cost_limit, get_cost_range, get_time_limit, get_cost_dropper)]
    assert declared == [-5, (-30, 0), 8, None]


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_gymnasium_accepts_it_and_rebuilds_it_from_its_spec():
    env = ActionRepeat(gym.make("CostlyFrozenLake-v0"), 3)
    check_env(env, skip_render_check=True)
    assert gym.make(env.spec).num_repeats == 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@given(lengths=st.lists(st.integers(1, 7), min_size=1, max_size=3), k=st.integers(1, 4))
def test_the_vector_form_is_a_vector_of_single_ones(mode, lengths, k):
    ours = ActionRepeat(SyncVectorEnv([partial(clock, n) for n in lengths], autoreset_mode=mode), k)
    plain = SyncVectorEnv([lambda n=n: ActionRepeat(clock(n), k) for n in lengths], autoreset_mode=mode)
    assert_same(ours.reset(), plain.reset())
    for actions in np.random.default_rng(0).integers(3, size=(8, len(lengths))):
        (*step, info), (*expected, expected_info) = ours.step(actions), plain.step(actions)
        assert_same(step, expected)
        done = step[2]
        for key in ("time", "cost", "cost_wear", "episode_cost"):
            assert_same(info[key], expected_info[key])
            if mode is AutoresetMode.SAME_STEP and done.any():
                assert_same(info["final_info"][key][done], expected_info["final_info"][key][done])
                assert_same(list(info["final_obs"]), list(expected_info["final_obs"]))
        if mode is AutoresetMode.DISABLED and done.any():
            assert_same(*(envs.reset(options={"reset_mask": done.copy()})[0] for envs in (ours, plain)))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_native_vector_loses_no_cost_of_episodes_that_end_within_a_hold(mode):
    envs = gym.make_vec("CostlyFrozenLake-v0", 16, autoreset_mode=mode)
    envs = VectorEpisodeCostStatistics(ActionRepeat(envs, 3))
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(30, 16)):
        info = envs.step(actions)[4]
        if "safety" in info:
            stated = info.get("final_info", info)["episode_cost"]
            assert_same(info["safety"]["cost"][info["_safety"]], stated[info["_safety"]])
    assert envs.episode_count > 20
    assert envs.total_cost > 0


class Masked(gym.Wrapper):
    def __init__(self, space, masks):
        super().__init__(gym.wrappers.TimeLimit(Clock(9), 9))
        self.action_space, self.masks = space, masks

    def action_masks(self):
        return self.masks[min(self.unwrapped.time, len(self.masks) - 1)]


@pytest.mark.parametrize(
    ("space", "action", "masks"),
    [
        (Discrete(2, start=5), 6, [[1, 1], [0, 1], [1, 0]]),
        (MultiDiscrete([2, 3]), [0, 2], [([1, 1], [1, 1, 1]), ([1, 0], [0, 0, 1]), ([1, 1], [1, 1, 0])]),
        (MultiBinary(1), [1], [[1, 1], [1, 1], [1, 0]]),
    ],
)
def test_a_mask_that_forbids_the_action_ends_the_hold(space, action, masks):
    env = ActionRepeat(Masked(space, masks), 4)
    env.reset()
    assert (env.step(action)[4]["time"], get_time_limit(env)) == (2, 9)
    with pytest.raises(ValueError, match="Wrap each"):
        ActionRepeat(SyncVectorEnv([lambda: Masked(space, masks)]), 4).reset()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="k must be"):
        ActionRepeat(clock(3), 0)
    with pytest.raises(ValueError, match="cannot reset single"):
        ActionRepeat(gym.make_vec("CartPole-v1", 2), 2)
