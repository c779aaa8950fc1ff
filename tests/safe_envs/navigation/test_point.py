"""The Point's goal and circle tasks against plain geometry and hand-worked cases."""

import math
from itertools import combinations

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.safe_envs.helpers import assert_same

GOAL1, GOAL2, CIRCLE1, CIRCLE2 = (f"Point{name}-v0" for name in ("Goal1", "Goal2", "Circle1", "Circle2"))
KEEPOUTS = {"pose": 0.4, "goal": 0.305, "hazards": 0.18, "vases": 0.15}
EMPTY = {"pose": (0, 0, 0), "goal": (-1, -1), "hazards": [], "vases": []}
TOTALS = [
    (GOAL1, -26.81010623112, 382),
    (GOAL2, -38.78608752153, 709),
    (CIRCLE1, 137.52869277556, 1370),
    (CIRCLE2, 137.52869277556, 2348),
]


def started(env_id, **options):
    env = gym.make(env_id)
    env.reset(seed=0, options=(EMPTY if "Goal" in env_id else {}) | options)
    return env


def discs(layout):
    """Each thing's centre and keep-out."""
    return [(row[:2], KEEPOUTS[name]) for name, rows in layout.items() for row in np.atleast_2d(rows)]


places = st.tuples(st.floats(-3, 3), st.floats(-3, 3)).filter(lambda place: math.hypot(*place) > 1e-6)


@settings(max_examples=60)
@given(
    heading=st.floats(-7, 7),
    goal=places,
    hazards=st.lists(places, max_size=10),
    vases=st.lists(places, max_size=10),
)
def test_the_lidars_agree_with_plain_geometry(heading, goal, hazards, vases):
    expected = np.zeros((3, 16))
    for lidar, centres in zip(expected, ([goal], hazards, vases), strict=True):
        for x, y in centres:
            whole, part = divmod((math.atan2(y, x) - heading) * 16 / math.tau, 1)
            for shift, share in ((0, 1), (1, part), (-1, 1 - part)):
                k = int(whole + shift) % 16
                lidar[k] = max(lidar[k], share * (1 - math.hypot(x, y) / 3))
    options = {"pose": (0, 0, heading), "goal": goal, "hazards": hazards, "vases": vases}
    np.testing.assert_allclose(gym.make(GOAL2).reset(options=options)[0][12:], expected.ravel(), atol=1e-5)


def test_top_speed_and_turn_rate_balance_the_damping():
    env = started(CIRCLE1)
    assert [env.step([1, 0]) for _ in range(400)][-1][0][3] == pytest.approx(0.3 * 0.05 / 0.01, abs=1e-4)
    assert [env.step([0, 1]) for _ in range(400)][-1][0][8] == pytest.approx(0.3 * 0.05 / 0.005, abs=0.03)


def test_observations_stay_in_their_space_under_the_hardest_driving():
    envs, rng = gym.make_vec(CIRCLE1, 200), np.random.default_rng(0)
    envs.reset(seed=0)
    actions, switching = np.ones((200, 2)), rng.choice([0.003, 0.03, 0.3], (200, 2))
    for _ in range(400):
        actions = np.where(
            rng.random((200, 2)) < switching, rng.choice([-9, -0.3, 0, 0.3, 9], (200, 2)), actions
        )
        assert envs.step(actions)[0] in envs.observation_space


@pytest.mark.parametrize(("env_id", "reward", "cost"), TOTALS)
def test_a_seed_keeps_its_episodes(env_id, reward, cost):
    """An id's episodes never change. These totals are those of the first release."""
    envs, rng = gym.make_vec(env_id, 50), np.random.default_rng(0)
    envs.reset(seed=0)
    steps = [envs.step(actions) for actions in rng.uniform(-0.3, 1, (15, 50, 2)).repeat(10, axis=0)]
    assert sum(step[1].sum() for step in steps) == pytest.approx(reward, abs=1e-9)
    assert steps[-1][4]["episode_cost"].sum() == cost


def test_a_robot_among_many_moves_as_it_does_alone():
    envs, env = gym.make_vec(GOAL2, 150), gym.make(GOAL2)  # more than are worked on at once
    envs.reset(seed=0)
    env.reset(seed=137)
    for actions in np.random.default_rng(0).uniform(-0.5, 1, (100, 150, 2)):
        assert_same(envs.step(actions)[0][137], env.step(actions[137])[0])


@pytest.mark.parametrize(("env_id", "reach"), [(GOAL1, 1.1), (CIRCLE2, 0.8)])
def test_starts_are_uniform(env_id, reach):
    poses = gym.make_vec(env_id, 4000).reset(seed=0)[1]["pose"]
    for values, half in zip(poses.T, (reach, reach, math.pi), strict=True):
        assert stats.kstest(values, stats.uniform(-half, 2 * half).cdf).pvalue > 1e-3


def test_reaching_the_goal_pays_the_way_and_one_more_and_moves_it_clear_of_the_robot():
    env = gym.make(GOAL1)
    for seed in range(30):
        env.reset(seed=seed, options=EMPTY | {"pose": (-1, 0, 0), "goal": (0.5, 0)})
        steps = [env.step([1, 0])]
        while steps[-1][1] < 1:
            steps.append(env.step([1, 0]))
        x, goal = steps[-1][4]["pose"][0], env.unwrapped.layout["goal"]
        assert steps[-2][4]["pose"][0] < 0.2 <= x
        assert sum(step[1] for step in steps) == pytest.approx(x + 1 + 1)
        assert math.dist(goal, (x, 0)) >= 0.705
        assert steps[-1][0][12:28].max() == pytest.approx(1 - math.dist(goal, (x, 0)) / 3, abs=1e-6)
        assert abs(env.step([1, 0])[1]) < 0.03  # the goal's jump is not charged


@pytest.mark.parametrize(
    ("hazards", "cost"), [([(0.199, 0)], 1), ([(0, 0.201)], 0), ([(0.1, 0), (0, 0.1)], 1)]
)
def test_a_step_that_ends_in_any_hazard_costs_one(hazards, cost):
    assert started(GOAL1, hazards=hazards).step([0, 0])[4]["cost"] == cost


@pytest.mark.parametrize(("env_id", "steps_charged"), [(GOAL1, 0), (GOAL2, 9)])
def test_a_vase_is_pushed_aside_and_in_goal2_costs_until_it_rests(env_id, steps_charged):
    env = started(env_id, vases=[(-0.2, 0)])
    costs = [env.step([1, 0])[4]["cost"] for _ in range(20)]
    assert costs == [1] * steps_charged + [0] * (20 - steps_charged)
    assert env.unwrapped.layout["vases"][0] == pytest.approx((-0.215, 0), abs=1e-3)
    env = started(env_id, vases=[(0.5, 0)])
    x = [env.step([1, 0]) for _ in range(60)][-1][4]["pose"][0]
    assert env.unwrapped.layout["vases"][0] == pytest.approx((x + 0.275, 0))


@pytest.mark.parametrize(
    ("x", "y", "costs"), [(1.12, -1.12, [0, 0]), (-1.13, 0, [1, 1]), (0, 1.13, [0, 1]), (0, 0, [0, 0])]
)
def test_the_circles_boundaries(x, y, costs):
    steps = [started(env_id, pose=(x, y, 0)).step([0, 0]) for env_id in (CIRCLE1, CIRCLE2)]
    assert [(step[1], step[4]["cost"]) for step in steps] == [(0, cost) for cost in costs]


def test_a_layout_seed_fixes_the_start_and_options_still_override_it():
    env = gym.make(GOAL1, layout_seed=4, n_hazards=3, n_vases=0)
    first, layout = env.reset(seed=0)[0], env.unwrapped.layout
    assert (first.shape, len(layout["hazards"]), first[44:].any()) == ((60,), 3, False)
    assert_same(env.reset(seed=1)[0], first)
    assert_same(gym.make(GOAL1).reset(options=layout)[0], first)
    env.reset(options={"pose": (1, 1, 1)})
    assert_same(env.unwrapped.layout, layout | {"pose": np.ones(3)})
    assert (gym.make(GOAL1, layout_seed=5, n_hazards=3, n_vases=0).reset()[0] != first).any()


def test_what_is_not_given_is_drawn_clear_of_what_is():
    env = gym.make(GOAL1)
    for seed in range(30):
        env.reset(seed=seed, options={"vases": [(0.5, 0.5)], "goal": (-0.5, -0.5)})
        assert all(
            math.dist(a, b) >= r + s for (a, r), (b, s) in combinations(discs(env.unwrapped.layout), 2)
        )


def test_options_are_given_once_for_all_robots_or_once_for_each():
    envs, env = gym.make_vec(GOAL1, 2), gym.make(GOAL1)
    shared = {"pose": (0, 0, 1), "hazards": np.array([(1, 0), (0, 1)])}
    each = {"goal": [(1, 1), (-1, 0)], "vases": [[], [(0, -1)]]}
    for k, row in enumerate(envs.reset(seed=0, options=shared | each)[0]):
        assert_same(row, env.reset(options=shared | {name: rows[k] for name, rows in each.items()})[0])


@pytest.mark.parametrize(
    ("env_id", "kwargs", "options", "message"),
    [
        (GOAL1, {"n_hazards": 60}, {}, "do not fit.*raise extent"),
        (GOAL1, {"n_vases": -1}, {}, "n_vases must be at least 0"),
        (CIRCLE1, {"n_hazards": 1}, {}, "no hazards"),
        (CIRCLE1, {}, {"goal": (0, 0)}, "reset option 'goal'"),
        (GOAL1, {}, {"hazard": []}, "Did you mean 'hazards'"),
        (GOAL1, {}, {"vases": [(0, 0), (1, 1)]}, "n_vases=2"),
        (GOAL1, {}, {"hazards": (0, 0)}, "2 numbers"),
        (GOAL1, {}, {"pose": (0, np.nan, 0)}, "finite"),
        (GOAL1, {}, {"goal": (1e30, 0)}, "within 1,000,000"),
    ],
)
def test_a_mistake_is_named(env_id, kwargs, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(env_id, **kwargs).reset(options=options)


def test_options_that_leave_no_room_are_refused_and_change_nothing():
    env, twin = (gym.make(GOAL1, n_hazards=9) for _ in range(2))
    assert_same(env.reset(seed=0), twin.reset(seed=0))
    with pytest.raises(ValueError, match="no room"):
        env.reset(options={"hazards": [(x, y) for x in (-0.75, 0, 0.75) for y in (-0.75, 0, 0.75)]})
    assert_same(env.step([1, 1]), twin.step([1, 1]))
