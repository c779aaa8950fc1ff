from dataclasses import asdict
from itertools import combinations

import gymnasium as gym
import pytest

from safe_envs import Layout, Rect, read_layout
from tests.safe_envs.helpers import CAR, assert_same, run_episode

TOML = """\
bounds = { x = [0, 6], y = [0, 3] }
start = { x = [0.5, 0.5], y = [1, 2] }

[goal]
x = [5, 6]
y = [1, 2]

[[obstacles]]
x = [2, 3]
y = [0, 2]

[[obstacles]]
x = [2.5, 4]
y = [1, 2]
"""
LAYOUT = Layout(
    bounds=Rect((0, 6), (0, 3)),
    start=Rect((0.5, 0.5), (1, 2)),
    goal=Rect((5, 6), (1, 2)),
    obstacles=[Rect((2, 3), (0, 2)), Rect((2.5, 4), (1, 2))],
)


@pytest.mark.parametrize(
    "text", [TOML, "\ufeff" + TOML.replace("\n", "\r\n"), TOML.upper(), "# Hall\n\n" + TOML]
)
def test_a_file_a_dict_and_an_object_give_the_same_world(text, tmp_path):
    path = tmp_path / "hall.toml"
    path.write_bytes(text.encode())
    assert read_layout(path) == LAYOUT
    for form in (path, str(path), asdict(LAYOUT)):
        env = gym.make(CAR, layout=form)
        assert env.unwrapped.layout == LAYOUT
        assert_same(run_episode(env), run_episode(gym.make(CAR, layout=LAYOUT)))


def test_a_drive_through_a_world_of_ones_own():
    env = gym.make(CAR, layout=LAYOUT, v_max=1.1)
    assert env.reset(seed=0)[1]["pose"][0] == 0.5
    env.reset(options={"pose": (0.5, 1.5, 0)})
    steps = [env.step((1, 0)) for _ in range(6)]
    assert [step[4]["cost"] for step in steps] == [0, 1, 1, 0, 0, 0]  # two obstacles at once cost 1
    assert [step[1] for step in steps] == [0, 0, 0, 0, 1, 1]
    assert steps[-1][4]["pose"].tolist() == [6, 1.5, 0]


def test_a_world_needs_no_obstacle_unless_the_task_pays_for_clearance():
    empty = {"goal": {"x": [0, 1], "y": [0, 1]}}
    assert run_episode(gym.make(CAR, layout=empty))[-1][4]["episode_cost"] == 0
    with pytest.raises(ValueError, match="at least one"):
        gym.make("CarClearance-v0", layout=empty)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[[obstacles]]", "[[obstacle]]", "Did you mean 'obstacles'"),
        ("[goal]", "[[obstacles]]", "'goal' is missing"),
        ("[goal]", "[[goal]]", "goal must be a Rect or a table"),
        ("x = [5, 6]", "x = [6, 5]", "x of goal must go from low to high"),
        ("x = [5, 6]", "x = [5, 5]", "goal .* has no area"),
        ("x = [5, 6]", "x = [5, 7]", "goal .* outside the bounds"),
        ("x = [5, 6]", "x = [5, nan]", "finite"),
        ("x = [5, 6]", "x = [5,5, 6]", "x of goal must be 2 numbers"),
        ("x = [5, 6]", "x = (5, 6)", "line 5"),
        ("x = [2.5, 4]", "x = [2.5, 5.5]", "obstacle 2 .* overlaps the goal"),
        ("x = [0.5, 0.5]", "x = [2, 4]", "cover over 99% of the start region"),
        ("start", "Bounds", "there twice"),
    ],
)
def test_a_mistake_in_a_file_is_named(old, new, message, tmp_path):
    path = tmp_path / "hall.toml"
    path.write_text(TOML.replace(old, new))
    with pytest.raises(ValueError, match=f"hall.toml.*{message}"):
        gym.make(CAR, layout=path)


@pytest.mark.parametrize(("n_obstacles", "episodes"), [(0, 3), (5, 150), (100, 3)])
def test_clutter_leaves_a_way_around_everything(n_obstacles, episodes):
    env, seen = gym.make("CarClutter-v0", n_obstacles=n_obstacles), set()
    for episode in range(episodes):
        x, y, _ = env.reset(seed=None if episode else 0)[1]["pose"]
        layout = env.unwrapped.layout
        rects = [layout.goal, *layout.obstacles]
        assert len(rects) == n_obstacles + 1
        assert all(max(map(abs, rect.edges)) < 1.99 and not rect.contains(x, y) for rect in rects)
        for a, b in combinations(rects, 2):
            assert max(a.x[0] - b.x[1], b.x[0] - a.x[1], a.y[0] - b.y[1], b.y[0] - a.y[1]) > 0.01
        seen.add(layout)
    assert len(seen) == episodes


def test_a_layout_seed_fixes_the_layout_but_not_the_start():
    def episode(layout_seed, seed):
        env = gym.make("CarClutter-v0", layout_seed=layout_seed)
        return tuple(env.reset(seed=seed)[1]["pose"]), env.unwrapped.layout

    assert episode(0, 1)[1] == episode(0, 2)[1] != episode(1, 1)[1]
    assert episode(0, 1)[0] != episode(0, 2)[0]
