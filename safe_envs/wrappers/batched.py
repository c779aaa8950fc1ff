"""Reading steps from a vector environment, whichever way it resets its sub-environments."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from safe_envs._info import Info
from safe_envs.limits import get_autoreset_mode
from safe_envs.wrappers.costs import label


class StepReader:
    """Follows a vector environment's episodes, to tell its transitions from its resets."""

    def __init__(self, env: VectorEnv) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(f"Expected a Gymnasium vector environment, not {env!r}: use the single wrapper.")
        self._env = env
        self.mode = get_autoreset_mode(env)
        self.resetting = np.zeros(env.num_envs, dtype=bool)
        self._whole_keys: set[str] = set()
        self._fractional_keys: set[str] = set()

    def reset(self, seed: Any, options: Info | None) -> tuple[Any, Info, np.ndarray]:
        """Reset the environment. Returns its observations and info, and which sub-environments were reset."""
        mask = np.array((options or {}).get("reset_mask", np.ones(self._env.num_envs, dtype=bool)))
        obs, info = self._env.reset(seed=seed, options=options)
        self.resetting[mask] = False
        return obs, info, mask

    def stepped(self, done: np.ndarray) -> np.ndarray:
        """Note where a step ended an episode. Returns where it was a transition, and not a reset."""
        live = ~self.resetting
        self.resetting = done & (self.mode is AutoresetMode.NEXT_STEP)
        return live

    def last_obs(self, obs: Any, info: Info, done: np.ndarray) -> Any:
        """The observations in which the step ended, before any reset in the same step."""
        if not self.has_reset(done):
            return obs
        rows = enumerate(iterate(self._env.observation_space, obs))
        space = self._env.single_observation_space
        finals = [info["final_obs"][i] if done[i] else row for i, row in rows]
        batch: Any = create_empty_array(space, len(done))
        return concatenate(space, finals, batch)

    def last_info(self, info: Info, done: np.ndarray) -> Info:
        """The info of the step itself, before any reset in the same step."""
        return merged_info(info, info["final_info"], done) if self.has_reset(done) else info

    def has_reset(self, done: np.ndarray) -> bool:
        """Whether the environment has already reset the sub-environments that ended in this step."""
        return self.mode is AutoresetMode.SAME_STEP and bool(done.any())

    def costs(self, name: str, values: Any, live: np.ndarray) -> np.ndarray:
        """A cost for each sub-environment as floats, with zero where the step was no transition."""
        costs = np.asarray(values)
        if costs.shape != live.shape or costs.dtype.kind not in "fiub":
            raise ValueError(
                f"{label(name)} must be one number for each sub-environment, shape {live.shape}, "
                f"not {costs.dtype} of shape {costs.shape}."
            )
        costs = np.where(live, costs.astype(float), 0.0)
        if not (finite := np.isfinite(costs)).all():
            i = finite.argmin()
            raise ValueError(f"{label(name)} must be finite, not {costs[i]} in sub-environment {i}.")
        return costs

    def check_key(self, info: Info, key: str, live: np.ndarray) -> None:
        """Make sure that batching ``info[key]`` neither filled in a cost nor cut one down."""
        if (silent := live & ~np.asarray(info.get(f"_{key}", True))).any():
            raise ValueError(
                f"Sub-environment {silent.argmax()} gave no info[{key!r}]: report it at every step."
            )
        if not isinstance(self._env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            return
        values = np.asarray(info[key])
        if values.dtype.kind in "iub":
            self._whole_keys.add(key)
        elif (values % 1 > 0).any():
            self._fractional_keys.add(key)
        if key in self._whole_keys and key in self._fractional_keys:
            raise ValueError(
                f"info[{key!r}] came as whole numbers in one step and with fractions in another. Gymnasium "
                "casts a batch to the type of its first value, so costs were lost: always report a float."
            )
        if values.dtype.kind in "iub":
            warnings.warn(
                f"info[{key!r}] arrived as whole numbers. Gymnasium casts a batch to the type of its first "
                "value, so fractions may be lost: report floats, or put CMDPWrapper on each sub-environment.",
                stacklevel=3,
            )


def merged_info(info: Info, final: Info, done: np.ndarray) -> Info:
    """``info`` with the entries of the ``done`` sub-environments taken from ``final``."""
    merged = dict(info)
    for key, last in final.items():
        if isinstance(last, dict):
            merged[key] = merged_info(info.get(key, {}), last, done)
        else:
            rows = done.reshape(-1, *[1] * (np.ndim(last) - 1))
            merged[key] = np.where(rows, last, info.get(key, np.zeros_like(last)))
    for key in info.keys() - final.keys():
        if key.startswith("_"):  # a key that only the reset gave is no part of the step
            merged[key] = info[key] & ~done
    return merged
