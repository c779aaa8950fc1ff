import copy
import pickle

import gymnasium as gym
import numpy as np
import pygame
import pytest

from safe_envs import generate_random_map
from safe_envs._draw import canvas
from tests.safe_envs.helpers import CAR, LAKE, assert_same, run_episode, run_python


def started(env_id, render_mode="rgb_array", options=None, **kwargs):
    env = gym.make(env_id, render_mode=render_mode, **kwargs)
    env.reset(seed=0, options=options)
    return env


def count(frame, colour):
    """Pixels of about this colour. Averaging down may shift a colour by a few levels."""
    return int((np.abs(frame.astype(int) - colour).max(axis=-1) < 8).sum())


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        (LAKE, {}),
        (LAKE, {"desc": "SG", "cost_limit": None}),
        (LAKE, {"desc": generate_random_map((100, 3), seed=0)}),
        ("CarLure-v0", {}),
        ("PointGoal2-v0", {}),
        ("PointCircle1-v0", {}),
        ("PointButton1-v0", {"n_hazards": 0}),
        ("CarClutter-v0", {"sensor_noise": 0.3}),
        (CAR, {"layout": {"bounds": {"x": [0, 50], "y": [0, 2]}, "goal": {"x": [1, 2], "y": [0, 2]}}}),
    ],
)
def test_a_frame_follows_the_state_and_leaves_it_alone(env_id, kwargs):
    env, plain = started(env_id, **kwargs), started(env_id, None, **kwargs)
    first, action = env.render(), env.action_space.sample()
    assert (first.dtype, first.shape[1:], first.shape[0] % 16) == (np.uint8, (448, 3), 0)
    assert_same(env.step(action), plain.step(action))
    assert (env.render() != first).any()
    env.reset(seed=0)
    assert_same(env.render(), first)


def test_the_car_is_drawn_where_it_is():
    frame = started(CAR, options={"pose": (1.5, -1, 0)}).render()
    rows, columns = np.nonzero(np.abs(frame[64:].astype(int) - canvas.INK).max(axis=-1) < 8)
    assert (columns.mean(), rows.mean()) == pytest.approx((14 + 3.5 * 105, 14 + 3 * 105), abs=2)


@pytest.mark.parametrize(
    ("env_id", "action", "kwargs"),
    [(CAR, (0, 0), {"options": {"pose": (0, 0, 0)}}), (LAKE, 2, {"desc": "SC", "is_slippery": False})],
)
def test_going_over_the_limit_shows_in_brightness_not_only_in_hue(env_id, action, kwargs):
    env = started(env_id, cost_limit=1, **kwargs)
    assert count(env.render(), canvas.ALARM) == 0
    contrasts = []
    for _ in range(2):
        env.step(action)
        assert count(env.render(), canvas.ALARM) > 50  # the flash of a cost
        contrasts.append(np.ptp(env.render()[-2].mean(axis=-1)))
    assert contrasts[0] < 5 < 100 < contrasts[1]


def test_the_point_robot_is_drawn_where_it_is_and_stays_in_view_with_its_cost():
    def robot_at(env):
        rows, columns = np.nonzero(np.abs(env.render()[80:496].astype(int) - canvas.INK).max(axis=-1) < 8)
        return columns.mean(), 16 + rows.mean()

    pixels = 420 / 3.9  # for a unit of length
    env = started("PointCircle1-v0", options={"pose": (1, -0.5, 0)})
    assert robot_at(env) == pytest.approx((224 + pixels, 224 + 0.5 * pixels), abs=5)
    assert count(env.render()[80:496], canvas.ALARM) == 0
    env = started("PointCircle1-v0", options={"pose": (9, 0, 0)})
    env.step([0, 0])
    assert robot_at(env) == pytest.approx((224 + 210 * 9 / 9.45, 224), abs=12)  # it widens in steps
    assert count(env.render()[80:496], canvas.ALARM) > 50


def test_the_lake_as_text():
    env = started(LAKE, "ansi", desc=["SC", "HG"], is_slippery=False, cost_limit=0.5)
    assert env.render() == "step 0  reward 0  cost 0 / limit 0.5\n[S] C\n H  G\n"
    env.step(2)
    assert env.render() == "step 1 (Right)  reward 0  cost 1 / limit 0.5  OVER LIMIT\n S [C]\n H  G\n"


@pytest.mark.parametrize("env_id", [LAKE, "CarClutter-v0", "PointGoal1-v0"])
def test_a_native_vector_environment_draws_what_single_ones_draw(env_id):
    frames = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(env_id, 2, mode, render_mode="rgb_array", max_episode_steps=3)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(6):
            envs.step(envs.action_space.sample())
        frames.append(envs.render())
    assert_same(*frames)


def test_closing_one_window_leaves_the_other_drawing():
    lake, car = started(LAKE, "human"), started(CAR, "human")
    expected = started(CAR)
    expected.step((1, 0))
    lake.close()
    lake.close()
    assert car.step((1, 0))
    shown = pygame.surfarray.array3d(car.unwrapped._window._surface()).swapaxes(0, 1)
    assert_same(shown, expected.render())
    pygame.quit()  # as Gymnasium's own environments do when they close
    assert car.render() is None
    assert_same(pygame.surfarray.array3d(car.unwrapped._window._surface()).swapaxes(0, 1), shown)
    car.close()


@pytest.mark.parametrize("env_id", [LAKE, CAR])
@pytest.mark.parametrize("render_mode", ["human", "rgb_array"])
def test_an_environment_that_has_drawn_can_be_copied(env_id, render_mode):
    env = started(env_id, render_mode)
    env.render()
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert_same(*(each.unwrapped._simulator.draw(0, 1.0) for each in (twin, env)))
        twin.close()
    env.close()


@pytest.mark.slow
def test_with_no_display_human_mode_says_so_once(tmp_path):
    code = """
import gymnasium as gym, pygame
pygame.display.get_driver = lambda: "offscreen"  # what SDL falls back to
env = gym.make("safe_envs:CostlyFrozenLake-v0", render_mode="human")
env.reset()
env.step(0)
"""
    assert run_python(code, tmp_path).stderr.count("no display") == 1


@pytest.mark.slow
def test_record_video_writes_a_video(tmp_path):
    pytest.importorskip("moviepy")
    with gym.wrappers.RecordVideo(
        gym.make(CAR, render_mode="rgb_array", max_episode_steps=3), tmp_path / "v"
    ) as env:
        run_episode(env)
    (video,) = (tmp_path / "v").glob("*.mp4")
    assert video.stat().st_size > 2000


def test_plain_pygame_over_pygame_ce_is_named_as_the_cause(monkeypatch):
    monkeypatch.delattr(pygame, "IS_CE")
    with pytest.raises(gym.error.DependencyNotInstalled, match="plain pygame was installed over it"):
        started(LAKE, "human")
