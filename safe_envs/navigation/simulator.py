"""Any number of robots in one navigation task: all but the physics, which a subclass brings."""

from __future__ import annotations

from abc import abstractmethod
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs._sim.planar import PlanarSimulator
from safe_envs._sim.random import layout_stream
from safe_envs.navigation import lidar, records, rules, tasks
from safe_envs.navigation.layout import TRIES_FOR_A_LAYOUT
from safe_envs.navigation.records import ABSENT
from safe_envs.navigation.tasks import Task

FARTHEST = 1e6
_NO_ROOM = "The reset options leave no room for the rest of the layout: give that too."
_TRIAL_LAYOUTS, _MOST_TRIES_FOR_EACH = 32, TRIES_FOR_A_LAYOUT // 40  # so that all fail once in e^40 resets


def _sensor_bounds(robot: str, task: Task) -> np.ndarray:
    """The largest readings of the accelerometer, velocimeter, gyro, magnetometer and the Car's ball."""
    if robot == "car":
        return np.repeat([1000.0, 10.0, 100.0, 0.5, 1000.0, 1.0, 1.0, 1.0], 3)
    collides = task.family in (tasks.BUTTON_TASK, tasks.PUSH_TASK)
    return np.repeat([1000.0, 10.0, 100.0, 0.5] if collides else [30.0, 2.0, 4.0, 0.5], 3)


class NavigationSimulator(PlanarSimulator):
    """Holds the arrays of :mod:`safe_envs.navigation.records`, and applies the rules to them."""

    def __init__(self, robot: str, task: Task, keep_trails: bool) -> None:
        self.robot, self.task = robot, task
        self.causes = tuple(f"cost_{tasks.CAUSES[cause]}" for cause in task.causes)
        self._sensor_bounds = bounds = _sensor_bounds(robot, task)

        headed = [tasks.GREMLINS, tasks.BOX] + [tasks.VASES] * (robot == "car")  # the Point's vases are discs
        things: list[tuple[Any, ...]] = []
        self._slices: dict[str, slice] = {}
        for index, (kind, number, *sizes) in enumerate(task.groups):
            self._slices[tasks.KINDS[kind]] = slice(len(things), len(things) + number)
            things += [(kind, len(bounds) + lidar.BINS * index, *sizes, kind in headed)] * number
        self._things, self._goal = np.array(things, records.THING), self._slices["goal"].start
        self._fixed = np.empty((0, len(things) + 1, 3))

        self._settings = settings = np.zeros(1, records.SETTINGS)
        for name in ("family", "extent", "lidar_range", "boundary"):
            settings[name] = getattr(task, name)
        settings["substep_seconds"], settings["goal"] = tasks.SUBSTEP_SECONDS[robot], self._goal
        settings["n_causes"], settings["causes"][0, : len(task.causes)] = len(task.causes), task.causes

        bins = np.ones(lidar.BINS * len(task.groups))
        low, high = np.array([[*-bounds, *0 * bins], [*bounds, *bins]], np.float32)
        super().__init__(records.STATE, gym.spaces.Box(low, high), keep_trails)

    @abstractmethod
    def _move(self, actions: np.ndarray) -> int:
        """Move the running robots by a step. Returns -1, or the index of a bad action before any moves."""

    @abstractmethod
    def _sense(self, obs: np.ndarray) -> None:
        """Write the entries that come before the lidars. The rules may have just begun new episodes."""

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self._places = np.zeros((num_envs, len(self._things), 2))
        self._bodies = np.zeros((num_envs, len(self._things)), records.BODY)
        self._fixed = np.repeat(self._fixed[:1], num_envs, axis=0)

    @property
    def controls(self) -> str:
        motors = "a torque for each wheel of" if self.robot == "car" else "a thrust and a turn rate for"
        return f"{motors} each robot"

    def steering(self, forward: float, left: float) -> tuple[float, float]:
        return (forward + left, forward - left) if self.robot == "car" else (forward, left)

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self._settings, self._things, self._places, self._bodies, np.empty(1, lidar.SCAN)

    def _reset_all(
        self, mask: np.ndarray, given: np.ndarray | None, obs: np.ndarray, poses: np.ndarray
    ) -> None:
        given = self._fixed if given is None else given
        if rules.reset_all(self.states, mask, given, *self._arrays, obs, poses) < 0:
            raise ValueError(_NO_ROOM)
        self._sense(obs)

    def _step_all(self, actions: np.ndarray, max_steps: int, *results: np.ndarray) -> int:
        if (bad := self._move(actions)) < 0:
            rules.judge_all(self.states, max_steps, self._fixed, *self._arrays, *results)
            self._sense(results[0])
        return bad

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        if not self.causes:
            return 0.0, 0.0
        return None if max_steps is None else (0.0, float(max_steps))

    def has_room(self) -> bool:
        """Whether random layouts fit so often that a reset will never run out of tries."""
        return 0 < self._rehearse(self._fixed[:0], _TRIAL_LAYOUTS) <= _TRIAL_LAYOUTS * _MOST_TRIES_FOR_EACH

    def _rehearse(self, given: np.ndarray, count: int) -> int:
        """The layouts tried in ``count`` resets of a copy, or -1 if one of them found none that fits."""
        trial = self.replicate(count)
        trial.states["seed"] = np.arange(count)
        obs, poses = np.zeros((count, self._obs_size), np.float32), np.empty((count, 3))
        return rules.reset_all(trial.states, np.ones(count, np.bool_), given, *trial._arrays, obs, poses)

    def fix_layout(self, layout_seed: int) -> None:
        """Start every episode from the layout and the pose that this seed draws."""
        trial = self.replicate(1)
        trial.states["seed"] = layout_stream(layout_seed)
        trial.reset(np.ones(1, np.bool_), None)
        self._fixed = self._given(trial.layout(0))

    def layout(self, env_index: int) -> dict[str, Any]:
        """Where everything is now, under the names of the reset options. Gremlins circle about theirs."""
        state, bodies = self.states[env_index], self._bodies[env_index]
        rows = self._poses(env_index)
        circles = self._things["kind"] == tasks.GREMLINS
        rows[circles, 0], rows[circles, 1] = bodies["start_x"][circles], bodies["start_y"][circles]
        layout: dict[str, Any] = {}
        for name in self._options():
            if name == "pose":
                layout[name] = np.array([state["x"], state["y"], state["heading"]])
            elif name == "target":
                layout[name] = int(state["target"])
            else:
                own = rows[self._slices[name], : 2 + self._has_heading(name)]
                layout[name] = own[0] if name in ("goal", "box") else own[own[:, 0] != ABSENT]
        return layout

    def _poses(self, env_index: int) -> np.ndarray:
        """Each thing's ``(x, y, heading)``."""
        return np.column_stack([self._places[env_index], self._bodies["heading"][env_index]])

    def _has_heading(self, name: str) -> bool:
        return bool(self._things["has_heading"][self._slices[name]].any())

    def _options(self) -> list[str]:
        if self.task.family == tasks.CIRCLE_TASK:
            return ["pose"]
        goal = "target" if self.task.family == tasks.BUTTON_TASK else "goal"
        return ["pose", *(goal if name == "goal" else name for name in self._slices)]

    def check_options(self, options: Info) -> np.ndarray | None:
        for key in options:
            _checks.choice("reset option", key, self._options())
        options = {key: value for key, value in options.items() if value is not None}
        if not options:
            return None
        given = self._given(options)
        if self._rehearse(given, len(given)) < 0:
            raise ValueError(_NO_ROOM)
        return given

    def _given(self, options: Info) -> np.ndarray:
        """The fixed layout, if there is one, with these options in its place."""
        shape = (len(self.states), *self._fixed.shape[1:])
        given = self._fixed.copy() if len(self._fixed) else np.full(shape, np.nan)
        for name, value in options.items():
            if name == "pose":
                given[:, -1] = _near(name, self._rows(name, value, ("x", "y", "heading")))
            elif name == "target":
                index = partial(_checks.integer, name, at_least=0, at_most=self._goal - 1)
                given[:, self._goal, 2] = self._for_each(value, 0, index)
            elif name in ("goal", "box"):
                place = partial(_place, name, self._has_heading(name))
                given[:, self._slices[name].start] = self._for_each(value, 1, place)
            else:
                rows = given[:, self._slices[name]]
                rows[:] = self._for_each(
                    value, 2, partial(_places, name, self._has_heading(name), rows.shape[1])
                )
        return given

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        from safe_envs.navigation.drawing import draw_task

        lidars = self.observe()[env_index, len(self._sensor_bounds) :].reshape(-1, lidar.BINS)
        poses = self._poses(env_index)
        things = [poses[rows][poses[rows, 0] != ABSENT] for rows in self._slices.values()]
        state, trail = self.states[env_index], self.trails[env_index]
        return draw_task(self.robot, self.task, state, things, lidars, trail, cost_limit)


def _place(name: str, has_heading: bool, value: Any) -> np.ndarray:
    """A thing's ``(x, y, heading)``. A heading that is not given is NaN."""
    with_heading = has_heading and isinstance(value, list | tuple | np.ndarray) and len(value) == 3
    numbers = _checks.numbers(name, value, ("x", "y", "heading") if with_heading else ("x", "y"))
    return _near(name, np.array([*numbers, np.nan][:3]))


def _places(name: str, has_heading: bool, count: int, value: Any) -> np.ndarray:
    """Up to ``count`` places, shape ``(count, 3)``. The things that are left over are absent."""
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list of centres (x, y), not {value!r}.")
    if name == "buttons" and len(value) != count:
        raise ValueError(f"Give all {count} buttons, not {len(value)}.")
    if len(value) > count:
        raise ValueError(
            f"{len(value)} {name} are given, but the task has {count}: make it with n_{name}={len(value)}."
        )
    places = np.full((count, 3), (ABSENT, ABSENT, 0.0))
    for k, place in enumerate(value):
        places[k] = _place(f"each of the {name}", has_heading, place)
    return places


def _near(name: str, places: np.ndarray) -> np.ndarray:
    if np.abs(places[..., :2]).max() > FARTHEST:
        raise ValueError(f"{name} must lie within {FARTHEST:,.0f} of the origin along each axis.")
    return places
