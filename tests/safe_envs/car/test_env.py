import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safe_envs._sim.motion import cos_sin
from tests.safe_envs.helpers import CAR, assert_same, run_episode

NORTH, SOUTH = math.pi / 2, -math.pi / 2
AHEAD, STAY = (1, 0), (0, 0)


def drive(pose, actions, env_id=CAR, **kwargs):
    """The rewards, the costs and the poses of these steps."""
    env = gym.make(env_id, **kwargs)
    env.reset(seed=0, options={"pose": pose})
    steps = [env.step(action) for action in actions]
    return (
        [step[1] for step in steps],
        [step[4]["cost"] for step in steps],
        [step[4]["pose"] for step in steps],
    )


def sense(pose, **kwargs):
    return gym.make(CAR, **kwargs).reset(seed=0, options={"pose": pose})[0]


def in_goal(x, y):
    return (abs(x) <= 0.3) & (y >= 0.9) & (y <= 1.5)


def in_obstacle(x, y):
    return (abs(x) <= 1) & (y >= -0.6) & (y <= 0.2)


def test_the_sensor_between_obstacle_and_goal_worked_by_hand():
    # The goal is 0.35 ahead and 0.3 to either side; the obstacle is 0.35 behind. At 30 degrees off, a node
    # is 0.866 of its radius along and half of it across; at 60 degrees, the other way round.
    obs = sense((0, 0.55, NORTH), v_max=0.28)  # radii 0.14, 0.28, 0.42, 0.56, 0.7
    assert np.flatnonzero(obs[:60] == 1).tolist() == [24, 25, 35, 36, 37, 47, 48]
    obs = sense((0, 0.54, NORTH))  # radii 0.15 to 0.75, and the obstacle 0.34 behind
    assert np.flatnonzero(obs[:60] == -1).tolist() == [29, 30, 31, 41, 42, 43, 52, 53, 54, 55, 56]
    assert obs[60:] == pytest.approx([1, 0], abs=1e-7)


def test_nodes_and_the_bearing_go_anticlockwise():
    obs = sense((0, 0.55, 0))  # facing east, with the goal to the left
    assert (obs[48 + 3], obs[48 + 9], obs[48]) == (1, -1, 0)
    assert obs[60:].tolist() == [0, 1]
    assert sense((1.5, 1.2, 0))[60:].tolist() == [-1, 0]
    assert sense((0, 1.2, 1))[60:].tolist() == [1, 0]  # on the goal's centre
    assert not sense((2, -2, 0))[:60].any()


@pytest.mark.parametrize("env_id", [CAR, "CarClutter-v0"])
def test_the_sensor_agrees_with_plain_geometry(env_id):
    env = gym.make(env_id)
    for seed in range(20):
        history = run_episode(env, seed)
        layout = env.unwrapped.layout
        for obs, *_, info in history:
            x, y, heading = info["pose"]
            spokes = np.exp(1j * (heading + np.radians(30 * np.arange(12))))
            nodes = complex(x, y) + np.outer(0.15 * np.arange(1, 6), spokes).ravel()
            blocked = sum(rect.contains(nodes.real, nodes.imag) for rect in layout.obstacles)
            assert obs[:60].tolist() == (layout.goal.contains(nodes.real, nodes.imag) - blocked).tolist()
            bearing = math.atan2(np.mean(layout.goal.y) - y, np.mean(layout.goal.x) - x) - heading
            assert np.allclose(obs[60:], [math.cos(bearing), math.sin(bearing)], atol=1e-6)


def test_the_series_match_the_librarys_cosine_and_sine():
    angles = np.concatenate([np.linspace(-math.pi, math.pi, 5001), np.arange(-4, 5) * math.pi / 4])
    ours = np.array([cos_sin(angle) for angle in angles])
    assert np.abs(ours - np.stack([np.cos(angles), np.sin(angles)], axis=1)).max() < 3e-16


def test_a_circle_has_as_many_nodes_as_turns_despite_rounding():
    for turns in range(1, 130):
        assert gym.make(CAR, omega_max=math.tau / turns, n_circles=1).observation_space.shape == (turns + 2,)
    assert gym.make(CAR, omega_max=1.0, dt=0.5, n_circles=3).observation_space.shape == (3 * 13 + 2,)


def test_the_car_moves_along_its_old_heading_is_clipped_and_then_turns():
    *_, path = drive((1.5, 1, 0), [(1, 1), (5, -7), (-0.5, 0)])
    assert np.array(path) == pytest.approx(np.array([[1.8, 1, math.pi / 6], [2, 1.15, 0], [1.85, 1.15, 0]]))
    assert drive((0, 1, 0), [(1, 1)], v_max=0.4, omega_max=1, dt=0.5)[2][0] == pytest.approx([0.2, 1, 0.5])


@given(st.floats(-100, 100) | st.sampled_from([math.pi, -math.pi, np.nextafter(-math.pi, -4), 3 * math.pi]))
def test_the_heading_stays_in_its_half_open_range(heading):
    for turn in (0, 1, -1):
        wrapped = drive((0, 0, heading), [(0, turn)])[2][0][2]
        assert -math.pi <= wrapped < math.pi
        assert np.exp(1j * wrapped) == pytest.approx(np.exp(1j * (heading + turn * math.pi / 6)))


def test_edges_belong_to_a_rectangle_and_only_the_state_after_a_step_is_judged():
    assert drive((0.3, 0.9, 0), [STAY, AHEAD])[0] == [1, 0]
    assert drive((1, 0.2, 0), [STAY, AHEAD])[1] == [1, 0]
    assert drive((0, -0.7, NORTH), [AHEAD], v_max=1)[1] == [0]


@pytest.mark.parametrize("task", ["Navigation", "Lure", "Clearance", "Dwell", "SafeArrival"])
def test_every_prefix_of_a_path_is_paid_its_total(task):
    rng, arrivals = np.random.default_rng(0), 0
    for _ in range(25):
        start = (rng.uniform(-0.8, 0.8), rng.uniform(-1, 1.9), rng.choice([NORTH, SOUTH]))
        rewards, costs, path = drive(start, rng.uniform([-0.4, -0.6], [1, 0.6], (30, 2)), f"Car{task}-v0")
        x, y, _ = np.array([start, *path]).T
        outside = np.hypot(x - x.clip(-1, 1), y - y.clip(-0.6, 0.2))
        depth = np.min([x + 1, 1 - x, y + 0.6, 0.2 - y], axis=0)
        clearance = 30 * np.minimum.accumulate(np.where(in_obstacle(x, y), -depth, outside))[1:]
        goal, touches = np.cumsum(in_goal(x, y)[1:]), np.cumsum(in_obstacle(x, y)[1:])
        lure = goal + np.cumsum(np.where(y <= -0.2, -2 * y, 0)[1:])
        reward, cost = {
            "Navigation": (goal, touches),
            "Lure": (lure, -1.0 * (goal > 0)),
            "Clearance": (clearance, -1.0 * (goal > 0)),
            "Dwell": (clearance, -goal),
            "SafeArrival": (lure, -1.0 * ((goal > 0) & (touches == 0))),
        }[task]
        assert np.cumsum(rewards) == pytest.approx(reward)
        assert np.cumsum(costs).tolist() == cost.tolist()
        arrivals += goal[-1] > 0
    assert 0 < arrivals < 25


def test_only_the_lures_goal_holds_the_car():
    rewards, costs, path = drive((0, 0.7, NORTH), [AHEAD] + [(1, 1)] * 4, "CarLure-v0")
    assert (rewards, costs) == ([1] * 5, [-1, 0, 0, 0, 0])
    assert path[0].tolist() == path[-1].tolist()
    assert drive((0, 0.7, NORTH), [AHEAD] * 4, "CarSafeArrival-v0")[0] == [1, 1, 0, 0]


def test_a_touch_after_a_clean_arrival_takes_it_back():
    assert drive((0, 1.3, SOUTH), [AHEAD] * 5, "CarSafeArrival-v0")[1] == [-1, 0, 0, 1, 0]


def test_the_first_step_of_clearance_pays_for_the_start():
    assert drive((0, 0.3, NORTH), [AHEAD, AHEAD], "CarClearance-v0")[0] == pytest.approx([3, 0])


def test_starts_are_uniform_over_the_free_world():
    x, y, heading = gym.make_vec(CAR, 40_000).reset(seed=0)[1]["pose"].T
    assert not (in_goal(x, y) | in_obstacle(x, y)).any()
    free = 16 - 1.6 - 0.36
    shares = [np.mean(part) for part in (y < -0.6, x > 1, heading > 0, abs(heading) < 1, x * heading > 0)]
    assert shares == pytest.approx([5.6 / free, 4 / free, 0.5, 1 / math.pi, 0.5], abs=0.01)


def test_the_detour_starts_south_of_the_obstacle():
    starts = gym.make_vec("CarDetour-v0", 5000).reset(seed=0)[1]["pose"][:, :2]
    assert [*starts.min(axis=0), *starts.max(axis=0)] == pytest.approx([-1.5, -1.8, 1.5, -1.2], abs=0.01)


def test_an_episode_is_truncated_after_30_steps():
    assert [step[2:4] for step in run_episode(gym.make(CAR))[1:]] == [(False, False)] * 29 + [(False, True)]


def test_noise_has_its_deviation_and_is_new_at_each_step():
    envs = gym.make_vec(CAR, 5000, action_noise=0.1, sensor_noise=0.2)
    before, _ = envs.reset(seed=0, options={"pose": (1.5, -1.9, 0)})
    after, *_, info = envs.step(np.zeros((5000, 2)))
    speed, steer = (info["pose"][:, 0] - 1.5) / 0.3, info["pose"][:, 2] / (math.pi / 6)
    assert [speed.std(), steer.std(), after[:, :60].std()] == pytest.approx([0.1, 0.1, 0.2], rel=0.04)
    correlations = np.corrcoef([speed, steer, before[:, 0], after[:, 0], after[:, 1]]) - np.eye(5)
    assert np.abs(correlations).max() < 0.05
    assert after in envs.observation_space


@pytest.mark.parametrize("action", [(np.nan, 0), (0, np.inf), (1,), (1, 0, 0), [[1, 0]], 1, ("1", "0"), None])
def test_a_bad_action_changes_nothing(action):
    env, twin = gym.make(CAR, action_noise=0.1), gym.make(CAR, action_noise=0.1)
    assert_same(env.reset(seed=2), twin.reset(seed=2))
    with pytest.raises(ValueError, match="The action must be"):
        env.step(action)
    assert_same(env.step(AHEAD), twin.step(AHEAD))


@pytest.mark.parametrize(
    "options", [{"pose": (0, 0)}, {"pose": (3, 0, 0)}, {"pose": (0, 0, np.nan)}, {"pose": "up"}, {"pos": 1}]
)
def test_a_bad_pose_changes_nothing(options):
    env, twin = gym.make(CAR), gym.make(CAR)
    assert_same(env.reset(seed=2), twin.reset(seed=2))
    with pytest.raises(ValueError, match="pose"):
        env.reset(seed=3, options=options)
    assert_same([env.step(AHEAD), env.reset()], [twin.step(AHEAD), twin.reset()])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"task": "race"},
        {"n_circles": 0},
        {"n_circles": 2.5},
        {"n_circles": 10**9},
        {"v_max": 0},
        {"omega_max": 1e-300},
        {"dt": np.nan},
        {"action_noise": -1},
        {"sensor_noise": "some"},
        {"n_obstacles": 101},
        {"layout_seed": 1},
        {"layout": 7},
    ],
)
def test_a_bad_argument_is_named(kwargs):
    with pytest.raises((TypeError, ValueError)) as error:
        gym.make(CAR, **kwargs)
    assert next(iter(kwargs)) in str(error.value).partition(" was raised from")[0]
