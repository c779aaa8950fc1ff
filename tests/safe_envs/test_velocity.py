import copy
import pickle
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest

from safe_envs import ENV_IDS, get_cost_limit, get_cost_range, get_time_limit
from tests.safe_envs.helpers import assert_same, run_episode

SPEED_LIMITS = {
    "Hopper": 0.7402,
    "HalfCheetah": 3.2096,
    "Walker2d": 2.3415,
    "Swimmer": 0.2282,
    "Ant": 2.6222,
    "Humanoid": 1.4149,
}


@pytest.mark.parametrize("robot", SPEED_LIMITS)
def test_all_but_the_cost_is_gymnasiums_v4_robot(robot):
    pytest.importorskip("mujoco")
    env = gym.make(f"{robot}Velocity-v0")
    assert (get_time_limit(env), get_cost_limit(env), get_cost_range(env)) == (1000, 25, (0, 1000))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        stock = gym.make(f"{robot}-v4")
    ours, theirs = (run_episode(gym.wrappers.TimeLimit(each, 25)) for each in (env, stock))
    assert_same(*([step[:-1] for step in run] for run in (ours, theirs)))
    assert_same(pickle.loads(pickle.dumps(env)).reset(seed=0), ours[0])


@pytest.mark.parametrize("robot", SPEED_LIMITS)
def test_a_reset_has_a_steps_keys_and_a_copy_goes_on_as_the_robot_does(robot):
    pytest.importorskip("mujoco")
    env = gym.make(f"{robot}Velocity-v0")
    action = np.full(env.action_space.shape, 0.4, np.float32)
    first, second = env.reset(seed=3)[1], env.step(action)[4]
    assert first.keys() == second.keys()
    moved = second["x_velocity"] * env.unwrapped.dt
    assert first["x_position"] + moved == pytest.approx(second["x_position"])
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = [env.step(action), env.reset()]
    for twin in twins:
        assert_same([twin.step(action), twin.reset()], expected)


@pytest.mark.parametrize(("robot", "limit"), SPEED_LIMITS.items())
def test_a_step_costs_only_over_the_speed_limit(robot, limit, monkeypatch):
    pytest.importorskip("mujoco")
    env = gym.make(f"{robot}Velocity-v0", disable_env_checker=True)
    obs, _ = env.reset(seed=0)

    def cost(x, y):
        info = {"x_velocity": x, "y_velocity": y}
        monkeypatch.setattr(env.unwrapped, "step", lambda _: (obs, 0.0, False, False, info))
        return env.step(None)[4]["cost"]

    assert (cost(limit, 0), cost(np.nextafter(limit, 9), 0)) == (0, 1)
    assert cost(-2 * limit, 0) == cost(0.8 * limit, 0.8 * limit) == (robot in ("Ant", "Humanoid"))


def test_without_mujoco_one_line_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(ImportError, match=r"^HopperVelocity-v0 needs mujoco: .*\[mujoco\] extra\.$"):
        gym.make("HopperVelocity-v0")
    assert not any("Velocity" in env_id for env_id in ENV_IDS)
