"""A spec, and the arguments that ``inline_files`` gives, rebuild the same task with no file at hand."""

import json

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from safe_envs import Layout, Rect, inline_files
from tests.safe_envs.helpers import CAR, LAKE

LAYOUT = Layout(goal=Rect((0, 1), (0, 1)))


def content(env):
    return env.unwrapped.layout if env.spec.id == CAR else env.unwrapped.desc.tolist()


@pytest.mark.parametrize(
    ("env_id", "name", "text"), [(LAKE, "desc", "SC\nFG"), (CAR, "layout", "goal = {x = [0, 1], y = [0, 1]}")]
)
def test_a_files_content_takes_the_place_of_its_name(env_id, name, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text(text)
    env = gym.make(env_id, **{name: "mine"})
    envs = gym.make_vec(env_id, 2, **{name: tmp_path / "mine"})
    stored = json.dumps(inline_files(f"safe_envs:{env_id}", {name: "mine", "cost_limit": 3}))
    (tmp_path / "mine").unlink()
    assert content(gym.make(env_id, **json.loads(stored))) == content(env) != content(gym.make(env_id))
    assert content(gym.make(EnvSpec.from_json(env.spec.to_json()))) == content(env)
    assert envs.spec.kwargs[name] == env.spec.kwargs[name]
    assert json.loads(stored)["cost_limit"] == 3


def test_a_map_that_was_drawn_is_not_drawn_again():
    env = gym.make(LAKE, map_name=None)
    assert content(gym.make(env.spec)) == content(env) != content(gym.make(LAKE, map_name=None))
    kwargs = inline_files(LAKE, {"map_name": None})
    assert content(gym.make(LAKE, **kwargs)) == content(gym.make(LAKE, **kwargs))


def test_a_layout_object_becomes_json_and_other_arguments_stay():
    stored = json.dumps(inline_files(CAR, {"layout": LAYOUT}))
    assert content(gym.make(CAR, **json.loads(stored))) == LAYOUT
    for env_id, kwargs in [(LAKE, {"map_name": "8x8"}), ("FrozenLake-v1", {"desc": "lake.txt"})]:
        assert inline_files(env_id, kwargs) == kwargs
