"""The Point's compiled dynamics and inertial sensors, while it touches nothing that resists.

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
from safe_envs.navigation import tasks
from safe_envs.navigation.layout import stand_upright

SUBSTEP_SECONDS = tasks.SUBSTEP_SECONDS["point"]
RADIUS, CUBE_SIDE, CUBE_AHEAD = 0.1, 0.1, 0.1

_SPHERE_MASS, _CUBE_MASS = 4 / 3 * math.pi * RADIUS**3, CUBE_SIDE**3  # at a density of 1
MASS = _SPHERE_MASS + _CUBE_MASS
MOMENT = _CUBE_MASS * CUBE_AHEAD
INERTIA = 2 / 5 * _SPHERE_MASS * RADIUS**2 + _CUBE_MASS * (CUBE_SIDE**2 / 6 + CUBE_AHEAD**2)
DAMPING, TURN_DAMPING = 0.01, 0.005
GEAR, MAX_FORCE = 0.3, 0.05
GRAVITY, MAGNETIC_FIELD = 9.81, 0.5

_MOTION = ("x", "y", "heading", "cos", "sin", "vx", "vy", "turn_rate", "thrust", "steer")
BLOCK_SIZE = 64
BLOCK = np.dtype([(name, np.float64, BLOCK_SIZE) for name in _MOTION])
"""The motion of some robots: an array for each variable, so that a substep compiles to SIMD."""

Triple = tuple[float, float, float]


@inlined
def response(forward: float, sideways: float, turning: float, h: float) -> Triple:
    """The ``(ax, ay, alpha)`` that a force and a torque give, all in the body's frame."""
    mass, inertia = MASS + h * DAMPING, INERTIA + h * TURN_DAMPING
    inverse = 1.0 / (mass * inertia - MOMENT * MOMENT)
    return (
        forward * (1.0 / mass),
        (inertia * inverse) * sideways - (MOMENT * inverse) * turning,
        (mass * inverse) * turning - (MOMENT * inverse) * sideways,
    )


@inlined
def own_forces(u: float, v: float, w: float, thrust: float, steer: float) -> Triple:
    """The right-hand sides of the three equations. The torque comes from a velocity servo."""
    turning = GEAR * clip(steer - GEAR * w, -MAX_FORCE, MAX_FORCE) - TURN_DAMPING * w
    return thrust - DAMPING * u + MOMENT * w * w, -DAMPING * v, turning


@inlined
def motors(actions: np.ndarray, i: int) -> tuple[float, float]:
    """The thrust and the servo's target for robot ``i``."""
    return GEAR * clip(actions[i, 0], -MAX_FORCE, MAX_FORCE), clip(actions[i, 1], -1.0, 1.0)


@inlined
def to_body(cos: float, sin: float, x: float, y: float) -> tuple[float, float]:
    """A vector of the world in the frame of a body whose heading has this cosine and sine."""
    return cos * x + sin * y, cos * y - sin * x


@inlined
def accelerated(cos: float, sin: float, velocity: Triple, forces: Triple) -> Triple:
    """The world's ``(vx, vy, w)`` after a substep under forces that are given in the body's frame."""
    h, (vx, vy, w) = SUBSTEP_SECONDS, velocity
    ax, ay, alpha = response(forces[0], forces[1], forces[2], h)
    return vx + h * (cos * ax - sin * ay), vy + h * (sin * ax + cos * ay), w + h * alpha


@inlined
def turned(cos: float, sin: float, turn: float) -> tuple[float, float]:
    """The cosine and sine after a substep's turn. At 0.01, two terms of each series are right to 1e-9."""
    along, across = 1.0 - 0.5 * turn * turn, turn - (1.0 / 6.0) * turn * turn * turn
    return cos * along - sin * across, sin * along + cos * across


@inlined
def _substep(block: Record, count: int) -> None:
    h = SUBSTEP_SECONDS
    for j in range(count):
        cos, sin, vx, vy, w = block.cos[j], block.sin[j], block.vx[j], block.vy[j], block.turn_rate[j]
        u, v = to_body(cos, sin, vx, vy)
        vx, vy, w = accelerated(cos, sin, (vx, vy, w), own_forces(u, v, w, block.thrust[j], block.steer[j]))
        block.vx[j], block.vy[j], block.turn_rate[j] = vx, vy, w
        block.x[j] += h * vx
        block.y[j] += h * vy
        block.heading[j] += h * w
        block.cos[j], block.sin[j] = turned(cos, sin, h * w)


@inlined
def finish_step(robot: Record, push: Triple) -> None:
    """Work out the robot's axes and acceleration after its substeps. ``push`` is what its contacts exert."""
    face(robot, robot.heading)
    stand_upright(robot)
    u, v = to_body(robot.cos, robot.sin, robot.vx, robot.vy)
    forward, sideways, turning = own_forces(u, v, robot.turn_rate, robot.thrust, robot.steer)
    robot.ax, robot.ay, _ = response(forward + push[0], sideways + push[1], turning + push[2], 0.0)


@inlined
def move_freely(states: np.ndarray, actions: np.ndarray, block: Record) -> None:
    """Move each robot whose episode is running by one step. ``block`` is a ``BLOCK`` to work in."""
    for first in range(0, len(states), BLOCK_SIZE):
        count = min(BLOCK_SIZE, len(states) - first)
        for j in range(count):
            robot = states[first + j]
            block.x[j], block.y[j], block.vx[j], block.vy[j] = robot.x, robot.y, robot.vx, robot.vy
            block.heading[j], block.cos[j], block.sin[j] = robot.heading, robot.cos, robot.sin
            block.turn_rate[j] = robot.turn_rate
            block.thrust[j], block.steer[j] = motors(actions, first + j)
        for _ in range(tasks.SUBSTEPS):
            _substep(block, count)
        for j in range(count):
            robot = states[first + j]
            if not robot.done:
                robot.x, robot.y, robot.vx, robot.vy = block.x[j], block.y[j], block.vx[j], block.vy[j]
                robot.heading, robot.turn_rate = block.heading[j], block.turn_rate[j]
                robot.thrust, robot.steer = block.thrust[j], block.steer[j]
                finish_step(robot, (0.0, 0.0, 0.0))
