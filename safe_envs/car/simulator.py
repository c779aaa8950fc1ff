"""Any number of cars on the compiled core."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs._sim.jit import compiled
from safe_envs._sim.planar import PlanarSimulator
from safe_envs._sim.simulator import CompiledStep
from safe_envs.car import core, tasks
from safe_envs.car.layout import Layout, Rect

_NO_POSES = np.empty((0, 3))


class CarSimulator(PlanarSimulator):
    """Holds the arrays that :mod:`safe_envs.car.core` works on."""

    controls = "a speed and a turn rate for each car"

    def __init__(
        self,
        task: tasks.CarTask,
        settings: np.ndarray,
        world: np.ndarray,
        nodes: np.ndarray,
        keep_trails: bool,
    ) -> None:
        self._task, self._settings, self._worlds, self._nodes = task, settings, world[None], nodes
        super().__init__(
            core.STATE, gym.spaces.Box(-1.0, 1.0, (nodes.shape[1] + 2,), np.float32), keep_trails
        )

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self._worlds = np.tile(self._worlds[0], (num_envs if self._settings["scatters"][0] else 1, 1, 1))

    def layout(self, env_index: int) -> Layout:
        """The world that a car is in now."""
        goal, *obstacles = map(_rect, self._world(env_index))
        bounds, start = _rect(self._settings["bounds"][0]), _rect(self._settings["start"][0])
        return Layout(goal=goal, obstacles=obstacles, bounds=bounds, start=None if start == bounds else start)

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return self._task.cost_range(max_steps)

    def check_options(self, options: Info) -> np.ndarray | None:
        for key in options:
            _checks.choice("reset option", key, ["pose"])
        if options.get("pose") is None:
            return None
        poses = self._rows("pose", options["pose"], ("x", "y", "heading"))
        bounds = _rect(self._settings["bounds"][0])
        if not (inside := bounds.contains(poses[:, 0], poses[:, 1])).all():
            raise ValueError(f"The pose {poses[inside.argmin()].tolist()} is outside the world ({bounds}).")
        return poses

    def _reset_all(
        self, mask: np.ndarray, given: np.ndarray | None, obs: np.ndarray, poses: np.ndarray
    ) -> None:
        given = _NO_POSES if given is None else given
        core.reset_all(self.states, mask, given, self._settings, self._worlds, self._nodes, obs, poses)

    def _step_all(self, actions: np.ndarray, max_steps: int, *results: np.ndarray) -> int:
        return core.step_all(
            self.states, actions, max_steps, self._settings, self._worlds, self._nodes, *results
        )

    def compiled_step(self, max_steps: int, rows: slice) -> CompiledStep:
        worlds = self._worlds[rows] if len(self._worlds) > 1 else self._worlds
        task = self.states[rows], max_steps, self._settings, worlds, self._nodes
        return CompiledStep(_step, task, has_poses=True)

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        from safe_envs.car.drawing import draw_car

        obs, world = self.observe()[env_index], self._world(env_index)
        trail = [(x, y) for x, y, _ in self.trails[env_index]]
        return draw_car(self.states[env_index], self._settings[0], world, self._nodes, obs, trail, cost_limit)

    def _world(self, env_index: int) -> np.ndarray:
        return self._worlds[env_index % len(self._worlds)]


@compiled
def _step(
    task: Any, actions: np.ndarray, obs: np.ndarray, poses: np.ndarray, amounts: np.ndarray, flags: np.ndarray
) -> int:
    states, max_steps, settings, worlds, nodes = task
    return core.step_all(states, actions, max_steps, settings, worlds, nodes, obs, poses, amounts, flags)


def _rect(edges: np.ndarray) -> Rect:
    return Rect((edges[0], edges[1]), (edges[2], edges[3]))
