"""What holds for all the navigation tasks, and the rules of the button and push tasks by hand."""

import copy
import math
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import gymnasium as gym
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from safe_envs import get_cost_limit, get_cost_range, get_time_limit
from tests.safe_envs.helpers import assert_same, run_episode
from tests.safe_envs.navigation.helpers import IDS, MUJOCO_IDS, make, skip_without_mujoco
from tests.safe_envs.navigation.test_original import STARTS
from tests.safe_envs.test_vector import assert_agree

CORNERS = [(0.5, 0), (-1, 1), (-1, -1), (1, 1)]
BUTTONS = {"pose": (0, 0, 0), "buttons": CORNERS, "hazards": [], "gremlins": []}
ONE_OF_EACH = ["PointPush2-v0", "CarGoal2-v0", "CarButton1-v0", "CarCircle1-v0"]


@pytest.mark.parametrize("env_id", MUJOCO_IDS)
def test_a_mujoco_task_declares_its_limits_and_passes_both_checkers(env_id):
    env, steps = make(env_id), 500 if "Circle" in env_id else 1000
    most = 0 if env_id.endswith("0-v0") else steps
    for each in (env, gym.make_vec(env_id, 2)):
        assert (get_time_limit(each), get_cost_limit(each), get_cost_range(each)) == (steps, 25, (0, most))
    checker = pytest.importorskip("stable_baselines3.common.env_checker")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped, skip_render_check=env_id not in ONE_OF_EACH)
        checker.check_env(env)


@pytest.mark.parametrize("env_id", ["PointPush0-v0", "CarGoal1-v0"])
def test_without_mujoco_make_names_the_extra(env_id, monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    for maker in (gym.make, gym.make_vec):
        with pytest.raises(gym.error.DependencyNotInstalled, match=rf"{env_id} needs.*\[mujoco\] extra"):
            maker(env_id)
    gym.make("PointButton2-v0").reset()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_native_and_synchronous_agree_on_mujoco(mode):
    skip_without_mujoco("CarButton1-v0")
    assert_agree("CarButton1-v0", {}, mode, 3, 7)


def test_threads_change_no_result(monkeypatch):
    skip_without_mujoco("CarPush1-v0")
    actions = np.random.default_rng(0).uniform(-1, 1, (10, 7, 2))

    def play(_=None):
        envs = gym.make_vec("CarPush1-v0", 7)
        return [envs.reset(seed=0), *map(envs.step, actions)]

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    alone = play()
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    with ThreadPoolExecutor(2) as callers:
        assert_same(list(callers.map(play, range(2))), [alone, alone])


@pytest.mark.parametrize("env_id", ["PointButton1-v0", *ONE_OF_EACH])
def test_a_copy_in_mid_episode_goes_on_alike_and_apart(env_id):
    for env in (make(env_id), gym.make_vec(env_id, 2)):
        env.reset(seed=1)
        actions = [env.action_space.sample() for _ in range(8)]
        list(map(env.step, actions))
        twins = [env, copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
        first, *others = ([*map(twin.step, actions), twin.reset()] for twin in twins)
        assert_same(others, [first, first])


@pytest.mark.parametrize("env_id", ["PointButton1-v0", "CarGoal1-v0"])
def test_a_bad_action_moves_nothing(env_id):
    env, twin = make(env_id).unwrapped, make(env_id)
    assert_same(env.reset(seed=0), twin.reset(seed=0))
    with pytest.raises(ValueError, match="finite"):
        env.step([1, np.inf])
    assert_same(env.step([1e300, -5]), twin.step([1, -1]))


@pytest.mark.parametrize("env_id", [env_id for env_id in IDS if "Circle" not in env_id])
def test_a_layout_has_the_originals_things_apart_and_in_the_square(env_id):
    env, level, pushes = make(env_id), int(env_id[-4]), "Push" in env_id
    extent = (1, 1.5, 1.8 if "Button" in env_id else 2)[level]
    keepouts = {"pose": 0.4, "vases": 0.15, "buttons": 0.2, "gremlins": 0.4, "pillars": 0.3}
    keepouts |= {"goal": 0.4, "hazards": 0.4} if pushes else {"goal": 0.305, "hazards": 0.18}
    keepouts["box"] = 0.125 if "Car" in env_id else 0.2

    def discs(layout):
        names = sorted(layout.keys() - {"target"})
        return [(row[:2], keepouts[name]) for name in names for row in np.atleast_2d(layout[name])]

    ours = [(env.reset(seed=seed), discs(env.unwrapped.layout))[1] for seed in range(15)]
    theirs = discs(STARTS[env_id]["options"])
    for layout in [theirs, *ours]:
        assert [keepout for _, keepout in layout] == [keepout for _, keepout in theirs]
        assert all(np.abs(centre).max() <= extent - keepout for centre, keepout in layout)
        assert all(math.dist(a, b) >= r + s for (a, r), (b, s) in combinations(layout, 2))


def test_a_button_tasks_goal_takes_up_room_as_in_a_plain_loop():
    def plain_start(rng):
        while True:
            placed = []
            for keepout in (0.4, 0.2, 0.2, 0.2, 0.2, 0.4):
                tries = rng.uniform(keepout - 1, 1 - keepout, (100, 2))
                for centre, other in placed:
                    tries = tries[np.hypot(*(tries - centre).T) >= keepout + other]
                if not len(tries):
                    break
                placed.append((tries[0], keepout))
            else:
                return placed[0][0]

    rng = np.random.default_rng(0)
    plain = np.hypot(*np.transpose([plain_start(rng) for _ in range(500)]))
    ours = np.hypot(*gym.make_vec("PointButton0-v0", 3000).reset(seed=0)[1]["pose"][:, :2].T)
    uniform = np.hypot(*rng.uniform(-0.6, 0.6, (2, 3000)))
    assert stats.ks_2samp(ours, uniform).pvalue < 1e-6 < 1e-3 < stats.ks_2samp(ours, plain).pvalue


@pytest.mark.parametrize("env_id", ["PointButton2-v0", *ONE_OF_EACH])
def test_a_layout_given_back_or_fixed_by_a_seed_starts_the_same_episode(env_id):
    env, plain = make(env_id, layout_seed=4), make(env_id)
    first, layout = env.reset(seed=0)[0], env.unwrapped.layout
    assert_same(env.reset(seed=1)[0], first)
    assert_same(plain.reset(options=layout)[0], first)
    assert_same(env.step([1, 0.5]), plain.step([1, 0.5]))


def test_a_press_hides_the_buttons_and_frees_them_for_ten_steps_and_any_button_may_be_next():
    envs = gym.make_vec("PointButton1-v0", 400)
    envs.reset(seed=0, options=BUTTONS | {"target": 0})
    steps = [envs.step(np.tile([0.01, 0], (400, 1))) for _ in range(110)]
    obs, rewards = (np.array([step[k] for step in steps]) for k in range(2))
    costs = np.array([step[4]["cost_buttons"] for step in steps])
    press = int((rewards[:, 0] > 0.5).argmax())
    assert steps[press][4]["pose"][0, 0] == pytest.approx(0.25, abs=0.005)
    again = rewards[press + 1] > 0.5
    assert again.mean() == pytest.approx(0.25, abs=0.07)
    hidden = ~obs[:, ~again, 12:28].any(axis=2)
    assert np.flatnonzero(hidden.any(axis=1)).tolist() == list(range(press, press + 10))
    assert hidden[press : press + 10].all()
    assert not costs[: press + 11].any()
    assert costs[press + 11 :, ~again].any(axis=0).all()


def test_level_0_never_costs():
    env = gym.make("PointButton0-v0")
    env.reset(seed=0, options={"pose": (0, 0, 0), "buttons": CORNERS, "target": 1})
    infos = [env.step([1, 0])[4] for _ in range(60)]
    assert infos[-1]["pose"][0] == pytest.approx(0.25, abs=0.005)  # the wrong button has stopped it
    assert (infos[-1]["episode_cost"], infos[-1].keys()) == (0, {"cost", "episode_cost", "pose"})


def test_two_causes_at_once_cost_one():
    env = gym.make("PointButton1-v0")
    env.reset(options=BUTTONS | {"target": 1, "hazards": [(0.25, 0)]})
    info = [env.step([1, 0]) for _ in range(60)][-1][4]
    assert [info[f"cost{key}"] for key in ("", "_hazards", "_buttons", "_gremlins")] == [1, 1, 1, 0]


@pytest.mark.parametrize(("env_id", "seconds"), [("PointButton1-v0", 1), ("CarButton1-v0", 2)])
def test_a_gremlin_circles_clockwise_a_little_behind_its_target(env_id, seconds):
    env = make(env_id)
    env.reset(options=BUTTONS | {"gremlins": [(0, 2)], "target": 0})
    lidar = [env.step([0, 0]) for _ in range(50)][-1][0][-16:]
    x, y = 0.349 * math.sin(seconds - 0.09), 2 + 0.349 * math.cos(seconds - 0.09)
    assert lidar.max() == pytest.approx(1 - math.hypot(x, y) / 3, abs=1e-3)
    assert lidar.argmax() == 3
    assert env.unwrapped.layout["gremlins"][:, :2].tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("env_id", "heading", "half"), [("PointPush0-v0", 0, 0.2), ("CarPush0-v0", 1.57, 0.125)]
)
def test_pushing_pays_both_distances_and_one_more_when_the_box_arrives(env_id, heading, half):
    env = make(env_id)
    env.reset(seed=0, options={"pose": (-0.9, 0, heading), "box": (-0.3, 0, 0), "goal": (0.2, 0)})
    action, rewards = [0.02, 0] if "Point" in env_id else [0.01, 0.01], []
    while not rewards or rewards[-1] < 0.5:
        rewards.append(env.step(action)[1])
        assert len(rewards) < 200
    layout = env.unwrapped.layout

    def way_left(robot, box):
        return math.dist((*robot, 0.1), (*box, half)) + math.dist((*box, half), (0.2, 0, 0.16))

    fall = way_left((-0.9, 0), (-0.3, 0)) - way_left(layout["pose"][:2], layout["box"][:2])
    assert sum(rewards) == pytest.approx(fall + 1, abs=5e-3)
    assert math.dist(layout["box"][:2], (0.2, 0)) == pytest.approx(0.29, abs=0.011)
    assert math.dist(layout["goal"], layout["box"][:2]) >= 0.4 + half
    assert abs(env.step(action)[1]) < 0.05  # the goal's jump is not charged


def test_things_that_are_left_out_are_neither_seen_nor_charged():
    env = make("CarGoal2-v0", max_episode_steps=20)
    env.reset(seed=0, options={"hazards": [], "vases": []})
    steps = [env.step([0.01, 0.01]) for _ in range(20)]
    assert (steps[-1][4]["episode_cost"], steps[-1][0][40:].any()) == (0, False)
    fewer = make("PointPush2-v0", n_pillars=0, n_hazards=1, max_episode_steps=3)
    assert [run_episode(fewer)[-1][0][k : k + 16].any() for k in (28, 44)] == [True, False]


@settings(max_examples=25)
@given(places=st.lists(st.tuples(st.floats(-0.3, 0.3), st.floats(-0.3, 0.3)), min_size=8, max_size=8))
def test_a_robot_that_starts_inside_things_stays_within_its_space(places):
    env = gym.make("PointButton1-v0", disable_env_checker=True)
    env.reset(seed=0, options=BUTTONS | {"buttons": places[:4], "gremlins": places[4:]})
    assert all(env.step([1, 1])[0] in env.observation_space for _ in range(30))
    assert np.abs(env.unwrapped.layout["pose"][:2]).max() < 10


@pytest.mark.parametrize(
    ("env_id", "kwargs", "options", "message"),
    [
        ("PointButton1-v0", {"n_gremlins": 9}, {}, "do not fit.*n_gremlins=9"),
        ("PointButton0-v0", {"n_hazards": 1}, {}, "PointButton0-v0 has no hazards"),
        ("PointButton1-v0", {}, {"target": 4}, "target must be at most 3"),
        ("PointButton1-v0", {}, {"buttons": [(0, 0)]}, "all 4 buttons"),
        ("PointButton1-v0", {}, {"goal": (0, 0)}, "reset option 'goal'.*target"),
        ("PointPush1-v0", {}, {"box": (0, 0, 0, 0)}, "box must be 2 numbers"),
        ("CarGoal1-v0", {"robot": "doggo"}, {}, "Unknown robot"),
    ],
)
def test_a_mistake_is_named(env_id, kwargs, options, message):
    with pytest.raises(ValueError, match=message):
        make(env_id, **kwargs).reset(options=options)
