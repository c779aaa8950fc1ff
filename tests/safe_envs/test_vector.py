"""The native vector environments against Gymnasium's own, made of our single environments."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st

from safe_envs import get_time_limit, make_native_vec
from tests.safe_envs.helpers import CAR, LAKE, NATIVE_IDS, assert_same

VARIANTS = [(env_id, {}) for env_id in NATIVE_IDS if not env_id.startswith("Point")] + [
    ("PointCircle2-v0", {}),
    ("PointGoal1-v0", {}),
    ("PointButton1-v0", {}),
    (LAKE, {"desc": ["SCS", "HSG"], "hole_cost": 0.7, "success_rate": 0.6, "costly_reward": -0.4}),
    ("CarClutter-v0", {"action_noise": 0.3, "sensor_noise": 0.2, "n_circles": 2}),
    ("CarClutter-v0", {"layout_seed": 3}),
    ("PointGoal2-v0", {"layout_seed": 3, "n_hazards": 2}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "kwargs"), VARIANTS)
@pytest.mark.parametrize("mode", AutoresetMode)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 2**64) | st.lists(st.integers(0, 2**65), min_size=3, max_size=3),
    limit=st.sampled_from([7, 1, None]),
)
def test_native_and_synchronous_agree_step_by_step(env_id, kwargs, mode, seed, limit):
    assert_agree(env_id, kwargs, mode, seed, limit)


@pytest.mark.parametrize("kwargs", [{}, {"sutton_barto_reward": True}])
@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("limit", [7, None])
def test_so_does_the_cart_pole_for_seeds_of_up_to_64_bits(kwargs, mode, limit):
    assert_agree("SafeCartPole-v0", kwargs, mode, 2**64 - 3, limit)


def assert_agree(env_id, kwargs, mode, seed, limit):
    native = make_native_vec(env_id, 3, autoreset_mode=mode, max_episode_steps=limit, **kwargs)
    sync = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, max_episode_steps=limit, **kwargs)
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert native.metadata["autoreset_mode"] is mode
    assert_same(native.reset(seed=seed), sync.reset(seed=seed))
    native.action_space.seed(0)
    for step in range(34):
        actions = native.action_space.sample()
        result = native.step(actions)
        assert_same(result, sync.step(actions))
        done = result[2] | result[3]
        if mode is AutoresetMode.DISABLED and done.any():
            assert_same(native.reset(options={"reset_mask": done}), sync.reset(options={"reset_mask": done}))
        if step == 2:  # put the sub-environments out of step with each other
            some, seeds = np.array([True, False, True]), [5, 6, None]
            assert_same(*(envs.reset(seed=seeds, options={"reset_mask": some}) for envs in (native, sync)))


@pytest.mark.parametrize(("given_limit", "in_force"), [(None, 30), (-1, None), (5, 5), (50, 50)])
def test_the_time_limit_is_in_the_spec_and_in_force(given_limit, in_force):
    envs = gym.make_vec(CAR, 2, max_episode_steps=given_limit, disable_env_checker=True)
    assert envs.spec.max_episode_steps == get_time_limit(envs) == in_force
    assert get_time_limit(gym.make_vec(envs.spec)) == in_force
    envs.reset(seed=0)
    ends = [step for step in range(1, 60) if envs.step(np.zeros((2, 2)))[3].all()]
    assert ends[:1] == ([in_force] if in_force else [])
    assert gym.spec(CAR).max_episode_steps == 30


@pytest.mark.parametrize(
    ("env_id", "bad", "message"),
    [
        (LAKE, [0, 4], "sub-environment 1"),
        (LAKE, [-1, 0], "sub-environment 0"),
        (LAKE, [0.0, np.nan], "whole number"),
        (LAKE, [0, 1, 2], "shape"),
        (CAR, [[1, 0], [0, np.nan]], "sub-environment 1.*NaN"),
        (CAR, [1, 0], "shape"),
        (CAR, [[1, 0], [1]], "shape"),
    ],
)
def test_a_bad_action_moves_no_sub_environment(env_id, bad, message):
    envs, twin = gym.make_vec(env_id, 2), gym.make_vec(env_id, 2)
    assert_same(envs.reset(seed=0), twin.reset(seed=0))
    with pytest.raises(ValueError, match=message):
        envs.step(bad)
    for _ in range(5):
        actions = envs.action_space.sample()
        assert_same(envs.step(actions), twin.step(actions))


@pytest.mark.parametrize(("env_id", "ignored"), [(LAKE, [9]), (CAR, [[np.nan, 0]])])
def test_the_action_of_a_resetting_step_is_ignored(env_id, ignored):
    envs = gym.make_vec(env_id, 1, max_episode_steps=1)
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    _, reward, terminated, truncated, info = envs.step(ignored)
    assert not np.any([reward, terminated, truncated, info["cost"], info["episode_cost"]])


def test_with_autoreset_disabled_a_finished_sub_environment_must_be_reset():
    envs = gym.make_vec(CAR, 2, max_episode_steps=1, autoreset_mode="Disabled")
    envs.reset(seed=0)
    envs.step(np.zeros((2, 2)))
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        envs.step(np.zeros((2, 2)))


def test_sub_environments_with_one_seed_share_their_start_and_can_be_given_poses():
    envs = gym.make_vec(CAR, 3)
    poses = envs.reset(seed=np.array([7, 8, 7]))[1]["pose"]
    assert poses[0].tolist() == poses[2].tolist() != poses[1].tolist()
    assert envs.reset(options={"pose": (1, 1, 0)})[1]["pose"].tolist() == [[1, 1, 0]] * 3
    assert_same(envs.reset(options={"pose": poses})[1]["pose"], poses)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"seed": [1]}, "one seed for each"),
        ({"seed": [1, -1]}, "seed must be at least 0"),
        ({"seed": [1, 2.5]}, "seed must be a whole number"),
        ({"options": {"reset_mask": [1, 0]}}, "2 booleans"),
    ],
)
def test_a_bad_reset_is_refused(kwargs, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gym.make_vec(LAKE, 2).reset(**kwargs)


@pytest.mark.parametrize(
    "kwargs",
    [{"num_envs": 0}, {"max_episode_steps": 0}, {"autoreset_mode": "next"}, {"render_mode": "human"}],
)
def test_a_bad_argument_is_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        gym.make_vec(CAR, **kwargs)
