"""Any number of cars on the compiled core. The single environment is a fleet of one."""

from __future__ import annotations

from typing import Any

import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.car import core
from safe_envs.car.layout import Layout, Rect

_NO_POSES = np.empty((0, 3))


class Fleet:
    """Holds the arrays that :mod:`safe_envs.car.core` works on, and each car's trail if it is to be drawn."""

    def __init__(
        self, lanes: np.ndarray, settings: np.ndarray, world: np.ndarray, nodes: np.ndarray, trails: bool
    ) -> None:
        self.lanes, self.settings, self.nodes = lanes, settings, nodes
        self.worlds = np.tile(world, (len(lanes) if settings["scatters"][0] else 1, 1, 1))
        self._obs_shape = (len(lanes), nodes.shape[1] + 2)
        self._trails: list[list[tuple[float, float]]] = [[] for _ in lanes] if trails else []

    def layout(self, lane: int) -> Layout:
        """The world that a car is in now."""
        goal, *obstacles = map(_rect, self.worlds[lane % len(self.worlds)])
        bounds, start = _rect(self.settings["bounds"][0]), _rect(self.settings["start"][0])
        return Layout(goal=goal, obstacles=obstacles, bounds=bounds, start=None if start == bounds else start)

    def check_poses(self, options: Info) -> np.ndarray | None:
        """The start pose of each car from the options of ``reset``: one pose for all, or one each."""
        for key in options:
            _checks.choice("reset option", key, ["pose"])
        pose = options.get("pose")
        if pose is None:
            return None
        pose = pose.tolist() if isinstance(pose, np.ndarray) else pose
        one_each = isinstance(pose, list | tuple) and all(np.ndim(each) == 1 for each in pose)
        rows = pose if one_each and len(pose) == len(self.lanes) else [pose]
        poses = np.array([_checks.numbers("pose", row, ("x", "y", "heading")) for row in rows])
        bounds = _rect(self.settings["bounds"][0])
        if not (inside := bounds.contains(poses[:, 0], poses[:, 1])).all():
            raise ValueError(f"The pose {rows[inside.argmin()]} is outside the world ({bounds}).")
        return np.broadcast_to(poses, (len(self.lanes), 3)).copy()

    def begin(self, mask: np.ndarray, given: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Begin an episode for the masked cars. Returns every car's observation and pose."""
        obs, poses = np.zeros(self._obs_shape, np.float32), np.empty((len(self.lanes), 3))
        given = _NO_POSES if given is None else given
        core.begin_all(self.lanes, mask, given, self.settings, self.worlds, self.nodes, obs, poses)
        if self._trails:
            self._extend_trails()
        return obs, poses

    def advance(
        self, actions: np.ndarray, max_steps: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Step every car. Returns the observations, poses, amounts and flags of ``core.advance_all``."""
        n = len(self.lanes)
        obs, poses = np.zeros(self._obs_shape, np.float32), np.empty((n, 3))
        amounts, flags = np.empty((3, n)), np.empty((5, n), np.bool_)
        bad = core.advance_all(
            self.lanes, actions, max_steps, self.settings, self.worlds, self.nodes, obs, poses, amounts, flags
        )
        if bad >= 0:
            whose = f" of sub-environment {bad}" if n > 1 else ""
            raise ValueError(f"The action{whose} must be finite, with no NaN, not {actions[bad].tolist()}.")
        if self._trails:
            self._extend_trails()
        return obs, poses, amounts, flags

    def draw(self, lane: int, cost_limit: float | None) -> np.ndarray:
        """A frame of one car."""
        from safe_envs.car.drawing import draw_car

        obs, _ = self.begin(np.zeros(len(self.lanes), np.bool_), None)
        world = self.worlds[lane % len(self.worlds)]
        return draw_car(
            self.lanes[lane], self.settings[0], world, self.nodes, obs[lane], self._trails[lane], cost_limit
        )

    def _extend_trails(self) -> None:
        for trail, (steps, x, y) in zip(self._trails, self.lanes[["steps", "x", "y"]].tolist(), strict=True):
            trail[steps:] = [(x, y)]


def check_actions(actions: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A copy of ``actions`` in the one array type that the core is compiled for."""
    try:
        given = np.asarray(actions)
    except ValueError:  # rows of unequal length
        given = np.asarray(actions, dtype=object)
    if given.shape != shape or given.dtype.kind not in "fiu":
        raise ValueError(
            f"The action must be numbers of shape {shape}, a speed and a turn rate for each car, "
            f"not {given.dtype} of shape {given.shape}."
        )
    return given.astype(np.float64, order="C")


def _rect(edges: np.ndarray) -> Rect:
    return Rect((edges[0], edges[1]), (edges[2], edges[3]))
