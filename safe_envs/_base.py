"""The Gymnasium side of a compiled core: seeds, time limits, autoreset and render modes."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from safe_envs import _checks
from safe_envs._info import Info, with_masks
from safe_envs._lanes import NO_TIME_LIMIT, SEED_MASK
from safe_envs._window import Window

VectorStep = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]


class LaneEnv(gym.Env, ABC):
    """A single environment whose state is one lane of a compiled core."""

    def __init__(self, dtype: np.dtype, cost_limit: float | None, render_mode: str | None) -> None:
        _checks.choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        self.render_mode = render_mode
        self.cost_limit = None if cost_limit is None else _checks.number("cost_limit", cost_limit)
        self._lanes: np.ndarray = np.zeros(1, dtype)
        self._seeded_by: np.random.Generator | None = None
        self._started = False
        self._window = Window()

    @abstractmethod
    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""

    @abstractmethod
    def _draw(self) -> Any:
        """The present state as a picture, or as text in ``ansi`` mode."""

    def _seed(self, seed: int | None) -> None:
        """Start the lane's random numbers from ``seed``; with none, go on, unless ``np_random`` is new."""
        if seed is not None:
            seed = _checks.integer("seed", seed, 0)
            super().reset(seed=seed)
        elif self.np_random is not self._seeded_by:
            seed = int(self.np_random.integers(2**63))
        if seed is not None:
            self._lanes["seed"], self._lanes["draws"] = seed & SEED_MASK, 0
            self._seeded_by = self.np_random
        self._started = True

    def render(self) -> Any:
        """Draw the present state in the ``render_mode`` that the environment was made with."""
        if not _can_render(self.render_mode, self._started):
            return None
        if self.render_mode != "human":
            return self._draw()
        self._window.show(
            self._draw(), self.spec.id if self.spec else "safe-envs", self.metadata["render_fps"]
        )
        return None

    def close(self) -> None:
        """Close this environment's window, and no other."""
        self._window.close()


class LaneVectorEnv(VectorEnv, ABC):
    """Many lanes of a compiled core, stepped in one call.

    ``single`` is the environment that each lane behaves as. It checks and holds the task's arguments.
    """

    def __init__(
        self,
        single: LaneEnv,
        num_envs: int,
        max_episode_steps: int | None,
        autoreset_mode: AutoresetMode | str,
    ) -> None:
        self.num_envs = _checks.integer("num_envs", num_envs, 1)
        if not isinstance(autoreset_mode, AutoresetMode):
            _checks.choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        modes = [mode for mode in single.metadata["render_modes"] if mode != "human"]
        _checks.choice("render_mode of a vector environment", single.render_mode, [None, *modes])
        self.render_mode = single.render_mode
        self.metadata = {**single.metadata, "render_modes": modes, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = single.observation_space
        self.single_action_space = single.action_space
        self.observation_space = batch_space(single.observation_space, self.num_envs)
        self.action_space = batch_space(single.action_space, self.num_envs)
        self.cost_limit = single.cost_limit
        self.episode_cost_range = single.episode_cost_range

        self._takes_registered_limit = max_episode_steps is None
        self._max_steps = NO_TIME_LIMIT
        if max_episode_steps not in (None, -1):
            self._max_steps = _checks.integer("max_episode_steps", max_episode_steps, 1, NO_TIME_LIMIT)
        self._spec: EnvSpec | None = None
        self._lanes: np.ndarray = np.zeros(self.num_envs, single._lanes.dtype)
        self._lanes["seed"] = np.random.default_rng().integers(2**63, size=self.num_envs)
        self._started = False

    @property
    def max_episode_steps(self) -> int | None:
        """The number of steps after which an episode is truncated."""
        return None if self._max_steps == NO_TIME_LIMIT else self._max_steps

    @property
    def spec(self) -> EnvSpec | None:
        """The spec that ``gymnasium.make_vec`` gave, with the time limit that is in force."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            if self._takes_registered_limit:  # what None means to gymnasium.make too
                self._max_steps = spec.max_episode_steps or NO_TIME_LIMIT
            spec = dataclasses.replace(spec, max_episode_steps=self.max_episode_steps)
        self._spec = spec

    @abstractmethod
    def _restart(self, mask: np.ndarray, options: Info) -> tuple[np.ndarray, Info]:
        """Begin an episode in the masked lanes. Returns every lane's observation, and info without masks."""

    @abstractmethod
    def _advance(self, actions: Any) -> VectorStep:
        """Step the running lanes, and begin a new episode in those that are done."""

    @abstractmethod
    def _draw(self, lane: int) -> Any:
        """One lane as a picture, or as text in ``ansi`` mode."""

    def _check_options(self, options: Info) -> Info:
        """The reset options as ``_restart`` takes them."""
        return options

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Begin new episodes, in every lane or in those of ``options["reset_mask"]``.

        ``seed`` is a list with a seed for each lane, or one number: lane ``i`` then gets ``seed + i``.
        """
        options = dict(options or {})
        mask = self._check_mask(options.pop("reset_mask", None))
        options = self._check_options(options)
        if seed is not None:
            seeds, given = self._check_seeds(seed)
            np.copyto(self._lanes["seed"], seeds, where=mask & given)
            np.copyto(self._lanes["draws"], np.uint64(0), where=mask & given)
        self._started = True
        obs, info = self._restart(mask, options)
        return obs, with_masks(info, mask)

    def step(self, actions: Any) -> VectorStep:
        """Step every lane, and reset the finished ones as ``autoreset_mode`` says."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            return self._advance(actions)
        if self._lanes["done"].any():
            raise gym.error.ResetNeeded(
                f"Sub-environment {self._lanes['done'].argmax()} has finished and autoreset is disabled: "
                "call reset(options={'reset_mask': terminated | truncated}) before step()."
            )
        obs, rewards, terminated, truncated, info = self._advance(actions)
        done = terminated | truncated
        if self.autoreset_mode is AutoresetMode.SAME_STEP and done.any():
            final_obs = np.full(self.num_envs, None, dtype=object)
            for lane in np.flatnonzero(done):
                final_obs[lane] = obs[lane]
            obs, first = self._restart(done, {})
            final_info = with_masks({key: info[key] for key in first}, done)
            for key, values in first.items():
                info[key][done] = values[done]
            info.update(final_obs=final_obs, _final_obs=done, final_info=final_info, _final_info=done.copy())
        return obs, rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        """A frame for each lane."""
        if not _can_render(self.render_mode, self._started):
            return None
        return tuple(self._draw(lane) for lane in range(self.num_envs))

    def _check_mask(self, mask: Any) -> np.ndarray:
        if mask is None:
            return np.ones(self.num_envs, dtype=np.bool_)
        mask = np.array(mask)
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask must be {self.num_envs} booleans, not {mask.dtype} of shape {mask.shape}."
            )
        if not self._started and not mask.all():
            raise gym.error.ResetNeeded("Reset every sub-environment once before using a reset_mask.")
        return mask

    def _check_seeds(self, seed: Any) -> tuple[np.ndarray, np.ndarray | bool]:
        """Each lane's seed, and which lanes were given one."""
        if isinstance(seed, np.ndarray):
            seed = seed.tolist()
        if not isinstance(seed, list | tuple | range):
            first = _checks.integer("seed", seed, 0)
            super().reset(seed=first)
            return np.arange(self.num_envs, dtype=np.uint64) + np.uint64(first & SEED_MASK), True
        if len(seed) != self.num_envs:
            raise ValueError(
                f"Give one seed for each of the {self.num_envs} sub-environments, not {len(seed)}."
            )
        try:
            return np.frombuffer(array("Q", seed), dtype=np.uint64), True
        except (TypeError, OverflowError):  # a None, a seed past 64 bits, or a mistake
            seeds = [0 if each is None else _checks.integer("seed", each, 0) & SEED_MASK for each in seed]
            return np.array(seeds, dtype=np.uint64), np.array([each is not None for each in seed])


def _can_render(render_mode: str | None, started: bool) -> bool:
    if render_mode is None:
        gym.logger.warn("render() draws nothing without a render mode: pass render_mode='rgb_array' to make.")
        return False
    if not started:
        raise gym.error.ResetNeeded("Call reset() before render().")
    return True
