"""The MuJoCo engine, for the Car and for the push tasks.

A sub-environment is a row of numbers, MuJoCo's state, and ``mujoco.rollout`` steps all rows on its own
threads. So a simulator holds only arrays and is copied like any other, and no result depends on the threads.
"""

from __future__ import annotations

import math
import threading
from functools import lru_cache
from typing import Any

import mujoco
import numba
import numpy as np
from mujoco.rollout import Rollout

from safe_envs._sim.jit import compiled, inlined
from safe_envs._sim.motion import clip, face, first_bad_action
from safe_envs.navigation import tasks
from safe_envs.navigation.mujoco_model import model_xml
from safe_envs.navigation.records import ABSENT, gremlin_offset, note_touch
from safe_envs.navigation.simulator import FARTHEST, NavigationSimulator

_STATE = mujoco.mjtState
_CONTROLS = int(_STATE.mjSTATE_CTRL) | int(_STATE.mjSTATE_MOCAP_POS) | int(_STATE.mjSTATE_MOCAP_QUAT)
_VASE_AT_REST = 1e-4
_LINK = np.dtype([(name, np.int64) for name in ("pose", "velocity", "mocap_place", "mocap_turn", "touch")])
"""Where a thing's numbers begin in MuJoCo's state (two), controls (two) and sensors, or 0 if it has none."""


@lru_cache(maxsize=64)
def _model(xml: str) -> Any:
    return mujoco.MjModel.from_xml_string(xml)


@lru_cache(maxsize=64)
def _workspaces(xml: str, count: int, caller: int) -> list[Any]:
    """Memory for MuJoCo's threads. It keeps nothing between calls, but each calling thread needs its own."""
    return [mujoco.MjData(_model(xml)) for _ in range(count)]


def _links(model: Any, n_things: int) -> np.ndarray:
    links = np.zeros(n_things, _LINK)
    for k, link in enumerate(links):
        free, mocap = (
            mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_BODY, f"{name}{k}") for name in ("free", "mocap")
        )
        if free >= 0:  # the state is the time, the positions and the velocities
            link["pose"] = 1 + model.jnt_qposadr[model.body_jntadr[free]]
            link["velocity"] = 1 + model.nq + model.body_dofadr[free]
        if mocap >= 0:
            link["mocap_place"] = model.nu + 3 * model.body_mocapid[mocap]
            link["mocap_turn"] = model.nu + 3 * model.nmocap + 4 * model.body_mocapid[mocap]
        if (touch := mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, f"touch{k}")) >= 0:
            link["touch"] = model.sensor_adr[touch]
    return links


class MujocoSimulator(NavigationSimulator):
    """Moves any number of robots with MuJoCo, on as many threads as ``NUMBA_NUM_THREADS`` allows."""

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self._xml = model_xml(self.robot, self.task)
        model = _model(self._xml)
        self._links = _links(model, len(self._things))
        self._at_rest = np.zeros(mujoco.mj_stateSize(model, _STATE.mjSTATE_FULLPHYSICS))
        self._at_rest[1 : 1 + model.nq] = model.qpos0
        self._physics = np.zeros((num_envs, len(self._at_rest)))
        self._controls = np.zeros((num_envs, mujoco.mj_stateSize(model, _CONTROLS)))
        self._readings = np.zeros((num_envs, len(self._sensor_bounds)))

    def _move(self, actions: np.ndarray) -> int:
        if (bad := _take_actions(self.states, actions, self._controls)) >= 0:
            return bad
        rows = np.flatnonzero(~self.states["done"])
        if len(rows):
            # A substep's sensors are those of the state before it, so one more is taken only to read them.
            physics, sensors = self._roll_out(rows, tasks.SUBSTEPS + 1)
            self._physics[rows] = physics[:, -2]
            _read_robots(rows, sensors, self._sensor_bounds, self.states, self._readings)
            _read_things(rows, sensors, self._physics, self._links, self._things, *self._moving_parts)
        return -1

    def _sense(self, obs: np.ndarray) -> None:
        rows = np.flatnonzero(self.states["steps"] == 0)
        if len(rows):  # the rules have just laid these out
            self._physics[rows], self._controls[rows] = self._at_rest, 0.0
            is_car = self.robot == "car"
            _put_down(rows, is_car, self._links, self.states, self._bodies, self._physics, self._controls)
            bounds = self._sensor_bounds
            self._readings[rows] = self._roll_out(rows, 1)[1][:, 0, : len(bounds)].clip(-bounds, bounds)
        obs[:, : self._readings.shape[1]] = self._readings

    @property
    def _moving_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.states, self._places, self._bodies

    def _roll_out(self, rows: np.ndarray, substeps: int) -> tuple[np.ndarray, np.ndarray]:
        """MuJoCo's state after each substep of these sub-environments, and its sensors before each."""
        model, n = _model(self._xml), len(rows)
        controls = self._controls[rows, None].repeat(substeps, axis=1)
        _lead_gremlins(rows, self.states, self._settings, self._things, self._links, controls)
        physics = np.empty((n, substeps, len(self._at_rest)))
        sensors = np.empty((n, substeps, model.nsensordata))
        threads = min(n, numba.config.NUMBA_NUM_THREADS)
        with Rollout(nthread=threads if threads > 1 else 0) as pool:  # a lasting pool would hang after a fork
            pool.rollout(
                [model] * n,
                _workspaces(self._xml, numba.config.NUMBA_NUM_THREADS, threading.get_ident())[:threads],
                self._physics[rows],
                controls,
                control_spec=_CONTROLS,
                skip_checks=True,
                nstep=substeps,
                state=physics,
                sensordata=sensors,
            )
        return physics, sensors


@compiled
def _take_actions(states: np.ndarray, actions: np.ndarray, controls: np.ndarray) -> int:
    """Write the actions into the controls. Returns -1, or at once the index of a bad action."""
    bad = first_bad_action(states, actions)
    if bad < 0:
        for i in range(len(states)):
            controls[i, 0], controls[i, 1] = clip(actions[i, 0], -1.0, 1.0), clip(actions[i, 1], -1.0, 1.0)
    return bad


@inlined
def _write_pose(row: np.ndarray, place: int, turn: int, x: float, y: float, z: float, heading: float) -> None:
    row[place], row[place + 1], row[place + 2] = x, y, z
    row[turn], row[turn + 3] = math.cos(heading / 2), math.sin(heading / 2)


@compiled
def _put_down(
    rows: np.ndarray,
    is_car: bool,
    links: np.ndarray,
    states: np.ndarray,
    bodies: np.ndarray,
    physics: np.ndarray,
    controls: np.ndarray,
) -> None:
    """Write new layouts into MuJoCo's state and controls. What is absent stands in a row, far away."""
    for i in rows:
        robot = states[i]
        if is_car:
            _write_pose(physics[i], 1, 4, robot.x, robot.y, robot.z, robot.heading)
        else:
            physics[i, 1], physics[i, 2], physics[i, 3] = robot.x, robot.y, robot.heading
        for k in range(len(links)):
            link, body = links[k], bodies[i, k]
            x, y = (2.0 * FARTHEST, 2.0 * k) if body.start_x == ABSENT else (body.start_x, body.start_y)
            if link.pose:
                _write_pose(physics[i], link.pose, link.pose + 3, x, y, body.z, body.heading)
            if link.mocap_place:
                _write_pose(controls[i], link.mocap_place, link.mocap_turn, x, y, body.z, body.heading)


@compiled
def _lead_gremlins(
    rows: np.ndarray,
    states: np.ndarray,
    settings: np.ndarray,
    things: np.ndarray,
    links: np.ndarray,
    controls: np.ndarray,
) -> None:
    """Move the mocap bodies to which the gremlins are welded, from their starts to each substep's place."""
    if things[-1].kind != tasks.GREMLINS:
        return
    for j in range(len(rows)):
        for substep in range(controls.shape[1]):
            substeps = states[rows[j]].steps * tasks.SUBSTEPS + min(substep, tasks.SUBSTEPS - 1)
            dx, dy = gremlin_offset(substeps * settings[0].substep_seconds)
            for k in range(len(things)):
                if things[k].kind == tasks.GREMLINS:
                    place = controls[j, substep, links[k].mocap_place :]
                    place[0], place[1], place[2] = place[0] + dx, place[1] + dy, tasks.GREMLIN_HEIGHT


@compiled
def _read_robots(
    rows: np.ndarray, sensors: np.ndarray, bounds: np.ndarray, states: np.ndarray, readings: np.ndarray
) -> None:
    """Copy out the last substep's sensors: those that are observed, and then the robot's frame."""
    for j in range(len(rows)):
        robot, frame = states[rows[j]], sensors[j, -1, len(bounds) :]
        for k in range(len(bounds)):
            readings[rows[j], k] = clip(sensors[j, -1, k], -bounds[k], bounds[k])
        robot.x, robot.y, robot.z, robot.vx, robot.vy = frame[0], frame[1], frame[2], frame[3], frame[4]
        for axis in range(3):
            robot.x_axis[axis], robot.y_axis[axis] = frame[6 + axis], frame[9 + axis]
        face(robot, math.atan2(robot.x_axis[1], robot.x_axis[0]))


@compiled
def _read_things(
    rows: np.ndarray,
    sensors: np.ndarray,
    physics: np.ndarray,
    links: np.ndarray,
    things: np.ndarray,
    states: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
) -> None:
    """Tell the rules where the free things are, what the robot touches, and whether a vase moves."""
    for j in range(len(rows)):
        i = rows[j]
        robot = states[i]
        robot.touched_kinds, robot.touched_buttons, robot.vases_move = 0, 0, False
        for k in range(len(links)):
            link, body = links[k], bodies[i, k]
            if link.touch and sensors[j, -1, link.touch] > 0:
                note_touch(robot, things[k].kind, k)
            if link.pose and body.start_x != ABSENT:
                pose, velocity = physics[i, link.pose :], physics[i, link.velocity :]
                places[i, k, 0], places[i, k, 1], body.z = pose[0], pose[1], pose[2]
                body.heading = 2.0 * math.atan2(pose[6], pose[3])
                speed = math.sqrt(velocity[0] ** 2 + velocity[1] ** 2 + velocity[2] ** 2)
                robot.vases_move |= things[k].kind == tasks.VASES and speed >= _VASE_AT_REST
