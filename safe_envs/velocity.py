"""Safety-Gymnasium's velocity tasks (Ji et al., 2023): Gymnasium's MuJoCo robots with a speed limit."""

from __future__ import annotations

import math
from functools import partial
from importlib import import_module
from typing import Any

from safe_envs import _checks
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


def make_velocity_task(robot: str, cost_limit: float | None = 25.0, **kwargs: Any) -> RegisteredCMDP:
    """Gymnasium's v4 ``robot``, at a cost of 1 for each step that is strictly faster than its speed limit.

    The speed is ``info["x_velocity"]`` with its sign; for Ant and Humanoid it is the length of
    ``(x_velocity, y_velocity)``. Other keyword arguments go to the robot.
    """
    _checks.choice("robot", robot, ROBOTS)
    module, speed_limit, sideways = ROBOTS[robot]
    for needed in ("mujoco", "imageio"):
        _checks.require(needed, "mujoco", f"{robot}Velocity-v0")
    env = getattr(import_module(f"gymnasium.envs.mujoco.{module}"), f"{robot}Env")(**kwargs)
    return RegisteredCMDP(env, partial(_too_fast, speed_limit, sideways), cost_limit, step_cost_range=(0, 1))


def _too_fast(speed_limit: float, sideways: bool, t: Transition) -> bool:
    forward = t.info["x_velocity"]
    return bool((math.hypot(forward, t.info["y_velocity"]) if sideways else forward) > speed_limit)
