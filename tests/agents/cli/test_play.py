import json

import gymnasium as gym
import pygame
import pytest

from agents.cli.tasks import play


def down(key):
    return pygame.event.Event(pygame.KEYDOWN, key=key)


def up(key):
    return pygame.event.Event(pygame.KEYUP, key=key)


@pytest.fixture
def type_in(monkeypatch):
    """Give the window these events, a list for each tick, and then close it."""

    def script(*ticks):
        events = iter(ticks)
        monkeypatch.setattr(
            pygame.event, "get", lambda: next(events, [pygame.event.Event(pygame.WINDOWCLOSE)])
        )

    return script


def test_each_key_press_is_one_step_on_the_lake(type_in, capsys):
    to_goal = [pygame.K_DOWN, pygame.K_s, pygame.K_RIGHT, pygame.K_DOWN, pygame.K_d, pygame.K_RIGHT]
    too_late, to_hole = [pygame.K_LEFT], [pygame.K_r, pygame.K_RIGHT, pygame.K_DOWN]
    type_in(*([down(key) for key in keys] for keys in (to_goal, too_late, to_hole, [pygame.K_ESCAPE])))
    play("CostlyFrozenLake-v0", env_kwargs=["is_slippery=false"], as_json=True)
    assert json.loads(capsys.readouterr().out) == {
        "cost_limit": 2.0,
        "episodes": [{"steps": 6, "reward": 1.0, "cost": 2.0}, {"steps": 2, "reward": 0.0, "cost": 0.0}],
    }


def test_the_car_drives_while_a_key_is_held(type_in, monkeypatch, capsys):
    from safe_envs.car.env import CarEnv

    actions, step = [], CarEnv.step
    monkeypatch.setattr(
        CarEnv, "step", lambda env, action: actions.append(action.tolist()) or step(env, action)
    )
    type_in(
        [down(pygame.K_UP)],
        [down(pygame.K_LEFT)],
        [up(pygame.K_UP), up(pygame.K_LEFT)],
        [down(pygame.K_SPACE), up(pygame.K_SPACE)],
        [down(pygame.K_DOWN), down(pygame.K_RIGHT)],
        [],
    )
    play("CarNavigation-v0", seed=0, env_kwargs=["max_episode_steps=5"])
    assert actions == [[1, 0], [1, 1], [0, 0], [-1, -1], [-1, -1]]
    assert capsys.readouterr().out.strip().splitlines()[-1].split()[:2] == ["1", "5"]


@pytest.mark.slow
def test_the_point_robot_is_driven_too(type_in, capsys):
    type_in([down(pygame.K_UP)], [], [])
    play("PointCircle1-v0", seed=0, env_kwargs=["max_episode_steps=3"], as_json=True)
    (episode,) = json.loads(capsys.readouterr().out)["episodes"]
    env = gym.make("PointCircle1-v0")
    env.reset(seed=0)
    assert episode == {"steps": 3, "reward": sum(env.step([1, 0])[1] for _ in range(3)), "cost": 0}


def test_other_tasks_cannot_be_played():
    with pytest.raises(ValueError, match="the cars and the navigation tasks"):
        play("SafePendulum-v0")


def test_with_no_display_it_says_so(monkeypatch):
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
    with pytest.raises(OSError, match="no display"):
        play("CarNavigation-v0")
