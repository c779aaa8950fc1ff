"""A simulator of one sub-environment as a Gymnasium environment."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from safe_envs import _checks
from safe_envs._draw.window import Window
from safe_envs._info import Info
from safe_envs._sim.random import SEED_MASK
from safe_envs._sim.simulator import Simulator, SingleStep


class SimulatedEnv(gym.Env, ABC):
    """Seeds and draws a simulator. A subclass checks the task's arguments and builds it.

    The subclass puts into ``_resolved_arguments``, as JSON values, each argument that it read from a file,
    drew at random or got as an object. The spec then holds these, and rebuilds this same environment.
    """

    _spec: EnvSpec | None = None

    def __init__(self, simulator: Simulator, cost_limit: float | None, render_mode: str | None) -> None:
        _checks.choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.cost_limit = None if cost_limit is None else _checks.number("cost_limit", cost_limit)
        self.observation_space, self.action_space = simulator.observation_space, simulator.action_space
        self._resolved_arguments: dict[str, Any] = {}
        self._simulator = simulator
        self._seeded_by: np.random.Generator | None = None
        self._started = False
        self._window = Window()

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that ``gymnasium.make`` gave, with the content of a map or a layout in its arguments."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and replace(spec, kwargs=spec.kwargs | self._resolved_arguments)

    @abstractmethod
    def _step(self, action: Any) -> SingleStep:
        """The simulator's step as plain values, with no time limit and no reset after the end."""

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        return self._simulator.episode_cost_range(max_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Begin an episode. The class's docstring lists the options."""
        checked = self._simulator.check_options(options or {})
        self._seed(seed)
        obs, info = self._reset(checked)
        self._started = True
        if self.render_mode == "human":
            self.render()
        return obs, info

    def step(self, action: Any) -> SingleStep:
        """Take one step. Its cost is ``info["cost"]``."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        step = self._step(action)
        if self.render_mode == "human":
            self.render()
        return step

    def render(self) -> Any:
        """Draw the present state in the ``render_mode`` that the environment was made with."""
        if not can_render(self.render_mode, self._started):
            return None
        frame = self._simulator.draw(0, self.cost_limit)
        if self.render_mode != "human":
            return frame
        self._window.show(frame, self.spec.id if self.spec else "safe-envs", self.metadata["render_fps"])
        return None

    def close(self) -> None:
        """Close this environment's window, and no other."""
        self._window.close()

    def _reset(self, options: Any) -> tuple[Any, Info]:
        obs, info = self._simulator.reset(np.ones(1, np.bool_), options)
        return obs[0], {key: rows[0] for key, rows in info.items()}

    def _seed(self, seed: int | None) -> None:
        """Start the random numbers from ``seed``; with none, go on, unless ``np_random`` is new."""
        if seed is not None:
            seed = _checks.integer("seed", seed, 0)
            super().reset(seed=seed)
        elif self.np_random is not self._seeded_by:
            seed = int(self.np_random.integers(2**63))
        if seed is not None:
            self._simulator.states["seed"], self._simulator.states["draws"] = seed & SEED_MASK, 0
            self._seeded_by = self.np_random


def can_render(render_mode: str | None, started: bool) -> bool:
    """Whether there is a mode to draw in. Drawing before the first reset is an error."""
    if render_mode is None:
        gym.logger.warn("render() draws nothing without a render mode: pass render_mode='rgb_array' to make.")
        return False
    if not started:
        raise gym.error.ResetNeeded("Call reset() before render().")
    return True
