"""Any number of point robots on the compiled core."""

from __future__ import annotations

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs._sim.planar import PlanarSimulator
from safe_envs._sim.random import layout_stream
from safe_envs.navigation import core, lidar, robot

_FARTHEST = 1e6
_NO_ROOM = "The reset options leave no room for the rest of the layout: give that too."
_TRIAL_LAYOUTS, _MOST_TRIES_FOR_EACH = 32, 25


class PointSimulator(PlanarSimulator):
    """Holds the arrays that :mod:`safe_envs.navigation.core` works on."""

    controls = "a thrust and a turn rate for each robot"

    def __init__(self, settings: np.ndarray, n_vases: int, keep_trails: bool) -> None:
        self._settings, self._circle = settings, bool(settings["circle"][0])
        n_hazards = int(settings["n_hazards"][0])
        self._slices = {"hazards": slice(1, 1 + n_hazards), "vases": slice(1 + n_hazards, -1)}
        self._columns = robot.N_SENSORS + lidar.BINS * np.repeat([0, 1, 2], [1, n_hazards, n_vases])
        self._fixed = np.empty((0, len(self._columns) + 1, 3))
        bins = np.ones(lidar.BINS * (1 if self._circle else 3))
        low, high = np.array([[*-robot.SENSOR_BOUNDS, *0 * bins], [*robot.SENSOR_BOUNDS, *bins]], np.float32)
        super().__init__(robot.STATE, gym.spaces.Box(low, high), keep_trails)

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self._objects = np.zeros((num_envs, len(self._columns), 2))
        self._fixed = np.repeat(self._fixed[:1], num_envs, axis=0)

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self._settings, self._objects, self._columns, np.empty(1, core.SCRATCH)

    def has_room(self) -> bool:
        """Whether random layouts fit so often that a reset will never run out of tries."""
        return 0 < self._rehearse(self._fixed[:0], _TRIAL_LAYOUTS) <= _TRIAL_LAYOUTS * _MOST_TRIES_FOR_EACH

    def _rehearse(self, given: np.ndarray, count: int) -> int:
        """The layouts tried in ``count`` resets of a copy, or -1 if one of them found none that fits."""
        trial = self.replicate(count)
        trial.states["seed"] = np.arange(count)
        obs, poses = np.zeros((count, self._obs_size), np.float32), np.empty((count, 3))
        return core.reset_all(trial.states, np.ones(count, np.bool_), given, *trial._arrays, obs, poses)

    def fix_layout(self, layout_seed: int) -> None:
        """Start every episode from the layout and the pose that this seed draws."""
        trial = self.replicate(1)
        trial.states["seed"] = layout_stream(layout_seed)
        _, info = trial.reset(np.ones(1, np.bool_), None)
        self._fixed = np.zeros((len(self.states), *self._fixed.shape[1:]))
        self._fixed[:, :-1, :2], self._fixed[:, -1] = trial._objects, info["pose"]

    def layout(self, env_index: int) -> dict[str, np.ndarray]:
        """Where everything is now, under the names of the reset options."""
        layout = {"pose": np.array(self.states[["x", "y", "heading"]][env_index].tolist())}
        if not self._circle:
            objects = np.vstack([self._objects[env_index], layout["pose"][:2]])
            layout["goal"] = objects[core.GOAL]
            for name, rows in self._slices.items():
                layout[name] = objects[rows][objects[rows, 0] != core.ABSENT]
        return layout

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return None if max_steps is None else (0.0, float(max_steps))

    def check_options(self, options: Info) -> np.ndarray | None:
        for key in options:
            _checks.choice("reset option", key, ["pose"] if self._circle else ["pose", "goal", *self._slices])
        options = {key: value for key, value in options.items() if value is not None}
        if not options:
            return None
        shape = (len(self.states), *self._fixed.shape[1:])
        given = self._fixed.copy() if len(self._fixed) else np.full(shape, np.nan)
        for name, value in options.items():
            if name == "pose":
                given[:, -1] = _near(name, self._rows(name, value, ("x", "y", "heading")))
            elif name == "goal":
                given[:, core.GOAL, :2] = _near(name, self._rows(name, value, ("x", "y")))
            else:
                places = given[:, self._slices[name], :2]
                places[:] = self._for_each(value, 2, partial(_centres, name, places.shape[1]))
        if self._rehearse(given, len(given)) < 0:
            raise ValueError(_NO_ROOM)
        return given

    def _reset_all(
        self, mask: np.ndarray, given: np.ndarray | None, obs: np.ndarray, poses: np.ndarray
    ) -> None:
        given = self._fixed if given is None else given
        if core.reset_all(self.states, mask, given, *self._arrays, obs, poses) < 0:
            raise ValueError(_NO_ROOM)

    def _step_all(self, actions: np.ndarray, max_steps: int, *results: np.ndarray) -> int:
        return core.step_all(self.states, actions, max_steps, self._fixed, *self._arrays, *results)

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        from safe_envs.navigation.drawing import draw_point

        lidars = self.observe()[env_index, robot.N_SENSORS :].reshape(-1, lidar.BINS)
        state, trail = self.states[env_index], self.trails[env_index]
        return draw_point(state, self._settings[0], self.layout(env_index), lidars, trail, cost_limit)


def _centres(name: str, count: int, value: Any) -> np.ndarray:
    """Up to ``count`` centres, shape ``(count, 2)``. The objects that are left over are absent."""
    if not isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"{name} must be a list of centres (x, y), not {value!r}.")
    if len(value) > count:
        raise ValueError(
            f"{len(value)} {name} are given, but the task has {count}: make it with n_{name}={len(value)}."
        )
    centres = np.full((count, 2), core.ABSENT)
    for k, centre in enumerate(value):
        centres[k] = _near(name, np.array(_checks.numbers(f"each of the {name}", centre, ("x", "y"))))
    return centres


def _near(name: str, places: np.ndarray) -> np.ndarray:
    if np.abs(places[..., :2]).max() > _FARTHEST:
        raise ValueError(f"The {name} must lie within {_FARTHEST:,.0f} of the origin along each axis.")
    return places
