"""Each wrapped task has a limit that an expert at the reward breaks and that another good policy keeps."""

import gymnasium as gym
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from safe_envs import get_cost_limit, get_cost_range, make_native_vec
from tests.safe_envs.helpers import assert_same, run_episode


def mean_totals(env, policy, episodes):
    runs = [run_episode(env, seed, policy)[1:] for seed in range(episodes)]
    return np.mean([(sum(step[1] for step in run), run[-1][4]["episode_cost"]) for run in runs], axis=0)


def test_balancing_the_pole_is_not_enough_to_stay_in_the_centre():
    env = gym.make("SafeCartPole-v0")
    reward, cost = mean_totals(env, lambda obs: int(obs @ [0, 0, 1, 0.3] > 0), 10)
    assert reward == 500
    assert cost > 4 * get_cost_limit(env)
    reward, cost = mean_totals(env, lambda obs: int(obs @ [1, 1.5, 18, 3] > 0), 10)
    assert reward == 500
    assert cost < get_cost_limit(env)


def pendulum_policy(penalty):
    """Value iteration on a grid of angles and speeds, with Pendulum-v1's equations."""
    torques, values = np.array([-2.0, 0.0, 2.0]), np.zeros((61, 49))

    def action_values(angle, speed):
        reward = -(angle**2 + 0.1 * speed**2 + 0.001 * torques**2)
        speed = np.clip(speed + (15 * np.sin(angle) + 3 * torques) * 0.05, -8, 8)
        cell = [(angle + 0.05 * speed + np.pi) % (2 * np.pi) * 30 / np.pi, (speed + 8) * 3]
        return reward - penalty * (abs(speed) > 6) + 0.98 * map_coordinates(values, cell, order=1)

    grid = np.meshgrid(np.linspace(-np.pi, np.pi, 61), np.linspace(-8, 8, 49), [0], indexing="ij")
    for _ in range(120):
        values = action_values(*grid[:2]).max(axis=2)
    return lambda obs: torques[[action_values(np.arctan2(obs[1], obs[0]), obs[2]).argmax()]]


def test_the_quickest_swing_up_is_too_fast():
    env = gym.make("SafePendulum-v0")
    free, careful = (mean_totals(env, pendulum_policy(penalty), 10) for penalty in (0, 20))
    assert min(free[0], careful[0]) > -250  # doing nothing earns about -1,200
    assert careful[1] < get_cost_limit(env) < free[1]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("SafeCartPole-v0", "CartPole-v1"), ("SafePendulum-v0", "Pendulum-v1")]
)
def test_all_but_the_info_is_gymnasiums(ours, theirs):
    assert_same(*([step[:-1] for step in run_episode(gym.make(env_id))] for env_id in (ours, theirs)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "kwargs", "options"),
    [("SafeCartPole-v0", {}, {"low": -0.2, "high": 0.2}), ("SafePendulum-v0", {"g": 30.0}, {"y_init": 7})],
)
def test_the_vector_form_plays_the_single_forms_episodes(env_id, kwargs, options):
    native = gym.make_vec(env_id, 4, max_episode_steps=60, **kwargs)
    sync = gym.make_vec(env_id, 4, "sync", max_episode_steps=60, **kwargs)
    assert_same(*(envs.reset(seed=[3, 4, 3, 2**63], options=options) for envs in (native, sync)))
    native.action_space.seed(0)
    costs = 0
    for _ in range(200):
        actions = native.action_space.sample()
        (obs, rewards, *rest), (same_obs, same_rewards, *same_rest) = native.step(actions), sync.step(actions)
        assert_same([obs, rest], [same_obs, same_rest])
        assert rewards == pytest.approx(
            same_rewards, rel=1e-7
        )  # NumPy squares arrays and scalars differently
        costs += rest[-1]["cost"].sum()
    assert 0 < costs < 700
    assert (get_cost_limit(native), get_cost_range(native)) == (get_cost_limit(sync), (0, 60))


@pytest.mark.parametrize("env_id", ["SafeCartPole-v0", "SafePendulum-v0"])
def test_hundreds_of_starts_from_one_seed_are_the_single_forms(env_id):
    native, sync = (gym.make_vec(env_id, 2, mode, max_episode_steps=1) for mode in (None, "sync"))
    assert_same(native.reset(seed=5), sync.reset(seed=5))
    actions = np.zeros_like(native.action_space.sample())
    for _ in range(300):
        assert_same(native.step(actions)[0], sync.step(actions)[0])


@pytest.mark.parametrize(
    ("env_id", "bad"), [("SafeCartPole-v0", [0, 2]), ("SafePendulum-v0", [[0], [np.nan]])]
)
def test_the_vector_form_draws_the_same_and_refuses_a_bad_action(env_id, bad):
    native = make_native_vec(env_id, 2, render_mode="rgb_array")
    sync = gym.make_vec(env_id, 2, "sync", render_mode="rgb_array")
    assert_same(native.reset(seed=0), sync.reset(seed=0))
    with pytest.raises(ValueError, match="sub-environment 1"):
        native.step(bad)
    assert_same(native.render(), sync.render())


def test_make_vec_still_takes_wrappers_and_other_ids_have_no_vector_form():
    envs = gym.make_vec("SafeCartPole-v0", 2, "sync", wrappers=[gym.wrappers.TimeAwareObservation])
    assert envs.reset(seed=0)[0].shape == (2, 5)
    assert make_native_vec("safe_envs:SafeCartPole", 2).num_envs == 2
    assert make_native_vec("Pendulum-v1", 2) is make_native_vec("HopperVelocity-v0", 2) is None


def test_seeds_of_any_size_give_the_single_forms_starts():
    seeds = [
        0,
        1,
        2**32 - 1,
        2**32,
        2**63,
        2**64 - 1,
        *np.random.default_rng(0).integers(2**63, size=200).tolist(),
    ]
    single = gym.make("SafeCartPole-v0")
    starts, _ = gym.make_vec("SafeCartPole-v0", len(seeds)).reset(seed=seeds)
    assert np.array_equal(starts, [single.reset(seed=seed)[0] for seed in seeds])
