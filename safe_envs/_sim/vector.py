"""A simulator as a Gymnasium vector environment: seeds, time limits and autoreset."""

from __future__ import annotations

import dataclasses
from array import array
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from safe_envs import _checks
from safe_envs._info import Info, with_masks
from safe_envs._sim.random import SEED_MASK
from safe_envs._sim.simulator import CompiledStep, Simulator, VectorStep
from safe_envs._sim.single import can_render
from safe_envs._sim.state import NO_TIME_LIMIT


class SimulatedVectorEnv(VectorEnv):
    """Many sub-environments of a simulator, stepped in one call.

    Each behaves as ``single_class`` does, which gets the other keyword arguments and checks them.
    """

    single_class: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self._single = single = type(self).single_class(**kwargs)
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

        self._takes_registered_limit = max_episode_steps is None
        self._max_steps = NO_TIME_LIMIT
        if max_episode_steps not in (None, -1):
            self._max_steps = _checks.integer("max_episode_steps", max_episode_steps, 1, NO_TIME_LIMIT)
        self._spec: EnvSpec | None = None
        self._simulator = self._simulator_of(single).replicate(self.num_envs)
        self._simulator.states["seed"] = np.random.default_rng().integers(2**63, size=self.num_envs)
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
            kwargs = spec.kwargs | getattr(self._single, "_resolved_arguments", {})
            spec = dataclasses.replace(spec, max_episode_steps=self.max_episode_steps, kwargs=kwargs)
        self._spec = spec

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        return self._simulator.episode_cost_range(max_steps)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Info | None = None
    ) -> tuple[np.ndarray, Info]:
        """Begin new episodes, in all sub-environments or in those of ``options["reset_mask"]``.

        ``seed`` is a list with a seed for each, or one number: sub-environment ``i`` then gets ``seed + i``.
        """
        options = dict(options or {})
        mask = self._check_mask(options.pop("reset_mask", None))
        checked = self._simulator.check_options(options)
        if seed is not None:
            seeds, given = self._check_seeds(seed)
            np.copyto(self._simulator.states["seed"], seeds, where=mask & given)
            np.copyto(self._simulator.states["draws"], np.uint64(0), where=mask & given)
        obs, info = self._simulator.reset(mask, checked)
        self._started = True
        return obs, with_masks(info, mask)

    def step(self, actions: Any) -> VectorStep:
        """Step every sub-environment, and reset the finished ones as ``autoreset_mode`` says."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if self.autoreset_mode is AutoresetMode.NEXT_STEP:
            return self._simulator.step(actions, self._max_steps)
        if (finished := self._simulator.states["done"]).any():
            raise gym.error.ResetNeeded(
                f"Sub-environment {finished.argmax()} has finished and autoreset is disabled: "
                "call reset(options={'reset_mask': terminated | truncated}) before step()."
            )
        obs, rewards, terminated, truncated, info = self._simulator.step(actions, self._max_steps)
        done = terminated | truncated
        if self.autoreset_mode is AutoresetMode.SAME_STEP and done.any():
            final_obs = np.full(self.num_envs, None, dtype=object)
            for i in np.flatnonzero(done):
                final_obs[i] = obs[i]
            obs, first = self._simulator.reset(done, None)
            final_info = with_masks({key: info[key] for key in first}, done)
            for key, values in first.items():
                info[key][done] = values[done]
            info.update(final_obs=final_obs, _final_obs=done, final_info=final_info, _final_info=done.copy())
        return obs, rewards, terminated, truncated, info

    def compiled_step(self, rows: slice) -> CompiledStep | None:
        """These rows' step as a kernel for other compiled code, if there is one and nothing is drawn."""
        is_plain = self.autoreset_mode is AutoresetMode.NEXT_STEP and self.render_mode is None
        return self._simulator.compiled_step(self._max_steps, rows) if is_plain else None

    def render(self) -> tuple[Any, ...] | None:
        """A frame for each sub-environment."""
        if not can_render(self.render_mode, self._started):
            return None
        return tuple(self._simulator.draw(i, self.cost_limit) for i in range(self.num_envs))

    def _simulator_of(self, single: Any) -> Simulator:
        return single._simulator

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
        """Each sub-environment's seed, and which sub-environments were given one."""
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
