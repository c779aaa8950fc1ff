"""The compiled engine, for the Point in the goal, button and circle tasks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from safe_envs._sim.jit import compiled, inlined
from safe_envs._sim.motion import clip, first_bad_action
from safe_envs._sim.simulator import CompiledStep
from safe_envs.navigation import contacts, point, rules, tasks
from safe_envs.navigation.simulator import NavigationSimulator

VASE_TO_SPHERE, VASE_TO_CUBE, VASE_SLIDES_FOR = 0.215, 0.175, 8
"""A vase is a disc, pushed out to these distances from the robot's two centres. It then slides on."""


class PointSimulator(NavigationSimulator):
    """Moves any number of Points in a plane."""

    def _move(self, actions: np.ndarray) -> int:
        if self.task.family == tasks.BUTTON_TASK:
            edges = np.empty(contacts.MAX_EDGES, contacts.EDGE)
            return contacts.move_all(self.states, actions, self._things, self._places, self._bodies, edges)
        return _move_among_vases(self.states, actions, self._things, self._places, np.empty(1, point.BLOCK))

    def _sense(self, obs: np.ndarray) -> None:
        _sense_all(self.states, self._sensor_bounds, obs)

    def compiled_step(self, max_steps: int, rows: slice) -> CompiledStep | None:
        if self.task.family == tasks.BUTTON_TASK:  # whose contacts take longer than Python does
            return None
        settings, things, places, bodies, scan = self._arrays
        world = self._fixed[rows], settings, things, places[rows], bodies[rows]
        task = self.states[rows], max_steps, *world, scan, np.empty(1, point.BLOCK), self._sensor_bounds
        return CompiledStep(_step, task, ("cost", "episode_cost", *self.causes), has_poses=True)


@inlined
def _push(place: np.ndarray, x: float, y: float, gap: float) -> bool:
    """Push a vase straight out to ``gap`` from a point. Returns whether it was nearer."""
    dx, dy = place[0] - x, place[1] - y
    if dx * dx + dy * dy >= gap * gap:
        return False
    distance = math.sqrt(dx * dx + dy * dy)
    dx, dy = (dx / distance, dy / distance) if distance > 0.0 else (1.0, 0.0)
    place[0], place[1] = x + gap * dx, y + gap * dy
    return True


@compiled
def _move_among_vases(
    states: np.ndarray, actions: np.ndarray, things: np.ndarray, places: np.ndarray, block: np.ndarray
) -> int:
    """Move the running robots, which no vase slows. Returns -1, or at once the index of a bad action."""
    bad = first_bad_action(states, actions)
    if bad >= 0:
        return bad
    point.move_freely(states, actions, block[0])
    first_vase = len(things)  # they come last
    while things[first_vase - 1].kind == tasks.VASES:
        first_vase -= 1
    for i in range(len(states)):
        robot, touches = states[i], False
        x, y = robot.x, robot.y
        cube_x, cube_y = x + point.CUBE_AHEAD * robot.cos, y + point.CUBE_AHEAD * robot.sin
        for k in range(first_vase, len(things)):
            if (places[i, k, 0] - x) ** 2 + (places[i, k, 1] - y) ** 2 < (
                point.CUBE_AHEAD + VASE_TO_CUBE
            ) ** 2:
                touches |= _push(places[i, k], x, y, VASE_TO_SPHERE)
                touches |= _push(places[i, k], cube_x, cube_y, VASE_TO_CUBE)
        robot.touched_kinds, robot.vases_move = touches << tasks.VASES, touches or robot.vase_steps > 0
        robot.vase_steps = VASE_SLIDES_FOR if touches else max(robot.vase_steps - 1, 0)
    return -1


@compiled
def _sense_all(states: np.ndarray, bounds: np.ndarray, obs: np.ndarray) -> None:
    """Write the accelerometer, velocimeter, gyro and magnetometer into ``obs[:, :12]``, which holds zeros."""
    for i in range(len(states)):
        robot = states[i]
        u, v = point.to_body(robot.cos, robot.sin, robot.vx, robot.vy)
        for k, reading in ((0, robot.ax), (1, robot.ay), (3, u), (4, v), (8, robot.turn_rate)):
            obs[i, k] = clip(reading, -bounds[k], bounds[k])
        obs[i, 2] = point.GRAVITY
        obs[i, 9], obs[i, 10] = -point.MAGNETIC_FIELD * robot.sin, -point.MAGNETIC_FIELD * robot.cos


@compiled
def _step(
    task: Any, actions: np.ndarray, obs: np.ndarray, poses: np.ndarray, amounts: np.ndarray, flags: np.ndarray
) -> int:
    """Move, judge and sense, as :meth:`NavigationSimulator._step_all` does."""
    states, max_steps, fixed, settings, things, places, bodies, scan, block, bounds = task
    bad = _move_among_vases(states, actions, things, places, block)
    if bad < 0:
        rules.judge_all(
            states, max_steps, fixed, settings, things, places, bodies, scan, obs, poses, amounts, flags
        )
        _sense_all(states, bounds, obs)
    return bad
