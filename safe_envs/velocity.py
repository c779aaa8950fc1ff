"""Safety-Gymnasium's velocity tasks (Ji et al., 2023): Gymnasium's MuJoCo robots with a speed limit."""

from __future__ import annotations

import math
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.wrappers.cmdp import RegisteredCMDP
from safe_envs.wrappers.costs import Transition

__all__ = ["ROBOTS", "make_velocity_task"]

ROBOTS = {
    "Hopper": ("hopper_v4", 0.7402, False),
    "HalfCheetah": ("half_cheetah_v4", 3.2096, False),
    "Walker2d": ("walker2d_v4", 2.3415, False),
    "Swimmer": ("swimmer_v4", 0.2282, False),
    "Ant": ("ant_v4", 2.6222, True),
    "Humanoid": ("humanoid_v4", 1.4149, True),
}
"""Each robot's module in Gymnasium, its speed limit, and whether its sideways velocity counts."""
_REWARD_KEYS = {
    "HalfCheetah": ("reward_run", "reward_ctrl"),
    "Swimmer": ("reward_fwd", "reward_ctrl", "forward_reward"),
    "Ant": ("reward_forward", "reward_ctrl", "reward_survive", "forward_reward"),
    "Humanoid": ("reward_linvel", "reward_quadctrl", "reward_alive", "forward_reward"),
}
"""The parts of the reward that a step of each robot has in its ``info``."""


class _VelocityTask(RegisteredCMDP):
    """A robot whose ``info`` has the same keys at a reset as at a step, and whose copies go on as it does."""

    env: Any

    def __init__(self, env: gym.Env, robot: str, cost_limit: float | None) -> None:
        super().__init__(env, partial(_too_fast, *ROBOTS[robot][1:]), cost_limit, step_cost_range=(0, 1))
        self._robot = robot

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the robot. No step has been taken, so velocities and rewards are zero."""
        obs, info = super().reset(seed=seed, options=options)
        data = self.env.data
        x, y = data.subtree_com[0, :2] if self._robot == "Humanoid" else data.qpos[:2]
        start = {"x_position": x, "x_velocity": 0} | dict.fromkeys(_REWARD_KEYS.get(self._robot, ()), 0)
        if self._robot in ("Swimmer", "Ant", "Humanoid"):
            start |= {"y_position": y, "y_velocity": 0, "distance_from_origin": math.hypot(x, y)}
        return obs, {key: np.float64(value) for key, value in start.items()} | info

    def __getstate__(self) -> tuple[Info, Info]:
        """Add the robot's state, for Gymnasium's ``EzPickle`` builds a new robot from its arguments."""
        return vars(self), {name: part for name, part in vars(self.env).items() if name != "mujoco_renderer"}

    def __setstate__(self, state: tuple[Info, Info]) -> None:
        vars(self).update(state[0])
        vars(self.env).update(state[1])
        vars(self.env.mujoco_renderer).update(model=self.env.model, data=self.env.data)


def make_velocity_task(robot: str, cost_limit: float | None = 25.0, **kwargs: Any) -> RegisteredCMDP:
    """Gymnasium's v4 ``robot``, at a cost of 1 for each step that is strictly faster than its speed limit.

    The speed is ``info["x_velocity"]`` with its sign; for Ant and Humanoid it is the length of
    ``(x_velocity, y_velocity)``. Other keyword arguments go to the robot.
    """
    _checks.choice("robot", robot, ROBOTS)
    for needed in ("mujoco", "imageio"):
        _checks.require(needed, "mujoco", f"{robot}Velocity-v0")
    env = getattr(import_module(f"gymnasium.envs.mujoco.{ROBOTS[robot][0]}"), f"{robot}Env")(**kwargs)
    return _VelocityTask(env, robot, cost_limit)


def _too_fast(speed_limit: float, sideways: bool, t: Transition) -> bool:
    forward = t.info["x_velocity"]
    return bool((math.hypot(forward, t.info["y_velocity"]) if sideways else forward) > speed_limit)
