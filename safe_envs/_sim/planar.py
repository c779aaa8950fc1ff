"""What the cars and the navigation robots share: two controls, a pose in ``info`` and a trail to draw."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs._sim.simulator import Simulator, SingleStep, VectorStep, bad_action, real_actions, vector_step
from safe_envs._sim.single import SimulatedEnv
from safe_envs._sim.state import NO_TIME_LIMIT


class PlanarSimulator(Simulator):
    """Vehicles in a plane, whose states have the fields ``x``, ``y``, ``heading`` and ``last_cost``.

    Attributes:
        trails: if they are kept, each vehicle's ``(x, y, cost)`` at every step of its episode so far.
    """

    causes: tuple[str, ...] = ()
    """The keys in ``info`` of the cost's causes. Each has a row of ``amounts``, after the first three."""

    def __init__(self, dtype: np.dtype, observation_space: gym.spaces.Box, keep_trails: bool) -> None:
        self.observation_space = observation_space
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
        self._obs_size, self._keep_trails = observation_space.shape[0], keep_trails
        super().__init__(dtype)

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self.trails: list[list[tuple[float, float, float]]] = [
            [] for _ in range(num_envs if self._keep_trails else 0)
        ]

    @property
    @abstractmethod
    def controls(self) -> str:
        """What the two numbers of an action stand for."""

    def steering(self, forward: float, left: float) -> tuple[float, float]:
        """The action that drives forward and turns left by these amounts."""
        return forward, left

    @abstractmethod
    def _reset_all(self, mask: np.ndarray, given: Any, obs: np.ndarray, poses: np.ndarray) -> None:
        """Call the compiled reset, which fills in ``poses`` and the zeros of ``obs``."""

    @abstractmethod
    def _step_all(self, actions: np.ndarray, max_steps: int, *results: np.ndarray) -> int:
        """Call the compiled step, which fills in ``obs``, ``poses``, ``amounts`` and ``flags``.

        Returns -1, or the index of a bad action, and then nothing has moved.
        """

    def reset(self, mask: np.ndarray, options: Any) -> tuple[np.ndarray, Info]:
        n = len(self.states)
        obs, poses = np.zeros((n, self._obs_size), np.float32), np.empty((n, 3))
        self._reset_all(mask, options, obs, poses)
        if self.trails:
            self._extend_trails()
        return obs, {**self._zero_costs(), "pose": poses} | {key: np.zeros(n) for key in self.causes}

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        actions = real_actions(actions, (len(self.states), 2), self.controls)
        obs, poses, amounts, flags = self.advance(actions, max_steps)
        step = *_, info = vector_step(obs, amounts, flags, "pose", poses)
        for row, key in enumerate(self.causes, 3):
            info[key], info[f"_{key}"] = amounts[row], flags[2].copy()
        return step

    def advance(self, actions: np.ndarray, max_steps: int) -> tuple[np.ndarray, ...]:
        """Step with actions of the right shape. Returns the four arrays of :meth:`_step_all`."""
        n = len(self.states)
        obs, poses = np.zeros((n, self._obs_size), np.float32), np.empty((n, 3))
        amounts, flags = np.empty((3 + len(self.causes), n)), np.empty((5, n), np.bool_)
        actions = actions.astype(np.float64, order="C")  # the one array type that is compiled for
        if (bad := self._step_all(actions, max_steps, obs, poses, amounts, flags)) >= 0:
            raise bad_action(actions, bad)
        if self.trails:
            self._extend_trails()
        return obs, poses, amounts, flags

    def observe(self) -> np.ndarray:
        """Every vehicle's present observation."""
        return self.reset(np.zeros(len(self.states), np.bool_), None)[0]

    def _rows(self, name: str, value: Any, parts: tuple[str, ...]) -> np.ndarray:
        """A reset option given once for all or once for each, shape ``(sub-environments, len(parts))``."""
        rows = self._for_each(value, 1, lambda row: _checks.numbers(name, row, parts))
        return np.array(rows)

    def _for_each(self, value: Any, depth: int, check: Callable[[Any], Any]) -> list[Any]:
        """Each sub-environment's checked option. One sub-environment's is a list ``depth`` levels deep."""
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if _depth(value) > depth and len(value) == len(self.states):
            return [check(each) for each in value]
        return [check(value)] * len(self.states)

    def _extend_trails(self) -> None:
        points = self.states[["steps", "x", "y", "last_cost"]].tolist()
        for trail, (steps, x, y, cost) in zip(self.trails, points, strict=True):
            trail[steps:] = [(x, y, cost)]


class PlanarEnv(SimulatedEnv):
    """One vehicle in a plane. Its episodes never terminate."""

    _simulator: PlanarSimulator

    def _step(self, action: Any) -> SingleStep:
        action = real_actions(action, (2,), self._simulator.controls)
        obs, poses, amounts, _ = self._simulator.advance(action[None], NO_TIME_LIMIT)
        info = {"cost": amounts[1, 0], "episode_cost": amounts[2, 0], "pose": poses[0]}
        for row, key in enumerate(self._simulator.causes, 3):
            info[key] = amounts[row, 0]
        return obs[0], amounts.item(0), False, False, info


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + max(map(_depth, value), default=0)
    return np.ndim(value)
