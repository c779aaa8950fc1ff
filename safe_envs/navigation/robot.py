"""The point robot's compiled dynamics and inertial sensors.

The body is a sphere with a cube ahead of it, sliding and turning in a plane. With mass ``m``, first moment
``e`` and inertia ``I`` about the sphere's centre, damping ``d`` and ``k``, thrust ``F``, torque ``T``,
velocity ``(u, v)`` in the body's frame and turn rate ``w``, a substep of ``h`` seconds solves::

    (m + h d) ax             = F - d u + e w^2
    (m + h d) ay + e alpha   =   - d v
    e ay + (I + h k) alpha   = T - k w

and then takes a semi-implicit Euler step, as MuJoCo does.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, inlined
from safe_envs._sim.motion import clip, face
from safe_envs._sim.state import state_dtype

SUBSTEPS, SUBSTEP_SECONDS = 10, 0.002
RADIUS, CUBE_SIDE, CUBE_AHEAD = 0.1, 0.1, 0.1

_SPHERE_MASS, _CUBE_MASS = 4 / 3 * math.pi * RADIUS**3, CUBE_SIDE**3  # at a density of 1
MASS = _SPHERE_MASS + _CUBE_MASS
MOMENT = _CUBE_MASS * CUBE_AHEAD
INERTIA = 2 / 5 * _SPHERE_MASS * RADIUS**2 + _CUBE_MASS * (CUBE_SIDE**2 / 6 + CUBE_AHEAD**2)
DAMPING, TURN_DAMPING = 0.01, 0.005
GEAR, MAX_FORCE = 0.3, 0.05
GRAVITY, MAGNETIC_FIELD = 9.81, 0.5

SENSOR_BOUNDS = np.repeat([30.0, 2.0, 4.0, MAGNETIC_FIELD], 3)
"""No reading of the accelerometer, the velocimeter, the gyro or the magnetometer is larger in size."""
N_SENSORS = len(SENSOR_BOUNDS)

_MOTION = ("x", "y", "heading", "cos", "sin", "vx", "vy", "turn_rate", "thrust", "steer")
STATE = state_dtype(
    *[(name, np.float64) for name in _MOTION],
    ("last_cost", np.float64),
    ("goal_distance", np.float64),
    ("goals", np.int64),  # reached in this episode
    ("vase_steps", np.int64),  # for how many more steps a vase slides
)
BLOCK_SIZE = 64
BLOCK = [(name, np.float64, BLOCK_SIZE) for name in _MOTION]
"""Fields for the motion of some robots: an array for each variable, so that a substep compiles to SIMD."""


@inlined
def _accelerations(
    u: float, v: float, w: float, thrust: float, steer: float, h: float
) -> tuple[float, float, float]:
    """``(ax, ay, alpha)`` in the body's frame. The torque comes from a velocity servo."""
    mass, inertia = MASS + h * DAMPING, INERTIA + h * TURN_DAMPING
    inverse = 1.0 / (mass * inertia - MOMENT * MOMENT)
    sideways = -DAMPING * v
    turning = GEAR * clip(steer - GEAR * w, -MAX_FORCE, MAX_FORCE) - TURN_DAMPING * w
    return (
        (thrust - DAMPING * u + MOMENT * w * w) * (1.0 / mass),
        (inertia * inverse) * sideways - (MOMENT * inverse) * turning,
        (mass * inverse) * turning - (MOMENT * inverse) * sideways,
    )


@inlined
def _substep(block: Record, count: int) -> None:
    h = SUBSTEP_SECONDS
    for j in range(count):
        cos, sin, vx, vy, w = block.cos[j], block.sin[j], block.vx[j], block.vy[j], block.turn_rate[j]
        ax, ay, alpha = _accelerations(
            cos * vx + sin * vy, cos * vy - sin * vx, w, block.thrust[j], block.steer[j], h
        )
        vx, vy, w = vx + h * (cos * ax - sin * ay), vy + h * (sin * ax + cos * ay), w + h * alpha
        block.vx[j], block.vy[j], block.turn_rate[j] = vx, vy, w
        block.x[j] += h * vx
        block.y[j] += h * vy
        turn = h * w  # under 0.01, so two terms of each series are right to 1e-9
        block.heading[j] += turn
        along, across = 1.0 - 0.5 * turn * turn, turn - (1.0 / 6.0) * turn * turn * turn
        block.cos[j], block.sin[j] = cos * along - sin * across, sin * along + cos * across


@inlined
def place(robot: Record, x: float, y: float, heading: float) -> None:
    """Put a robot down at rest."""
    robot.x, robot.y = x, y
    robot.vx = robot.vy = robot.turn_rate = robot.thrust = robot.steer = 0.0
    face(robot, heading)


@inlined
def move_all(states: np.ndarray, actions: np.ndarray, block: Record) -> None:
    """Move each robot whose episode is running by one step. ``block`` has the ``BLOCK`` fields."""
    for first in range(0, len(states), BLOCK_SIZE):
        count = min(BLOCK_SIZE, len(states) - first)
        for j in range(count):
            robot = states[first + j]
            block.x[j], block.y[j], block.vx[j], block.vy[j] = robot.x, robot.y, robot.vx, robot.vy
            block.heading[j], block.cos[j], block.sin[j] = robot.heading, robot.cos, robot.sin
            block.turn_rate[j] = robot.turn_rate
            block.thrust[j] = GEAR * clip(actions[first + j, 0], -MAX_FORCE, MAX_FORCE)
            block.steer[j] = clip(actions[first + j, 1], -1.0, 1.0)
        for _ in range(SUBSTEPS):
            _substep(block, count)
        for j in range(count):
            robot = states[first + j]
            if not robot.done:
                robot.x, robot.y, robot.vx, robot.vy = block.x[j], block.y[j], block.vx[j], block.vy[j]
                robot.turn_rate = block.turn_rate[j]
                robot.thrust, robot.steer = block.thrust[j], block.steer[j]
                face(robot, block.heading[j])


@inlined
def sense(robot: Record, obs: np.ndarray, i: int) -> None:
    """Write the accelerometer, velocimeter, gyro and magnetometer into ``obs[i, :12]``, which holds zeros."""
    u, v = robot.cos * robot.vx + robot.sin * robot.vy, robot.cos * robot.vy - robot.sin * robot.vx
    ax, ay, _ = _accelerations(u, v, robot.turn_rate, robot.thrust, robot.steer, 0.0)
    obs[i, 0], obs[i, 1], obs[i, 2] = ax, ay, GRAVITY
    obs[i, 3], obs[i, 4] = u, v
    obs[i, 8] = robot.turn_rate
    obs[i, 9], obs[i, 10] = -MAGNETIC_FIELD * robot.sin, -MAGNETIC_FIELD * robot.cos
