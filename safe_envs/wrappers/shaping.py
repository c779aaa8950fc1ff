"""Show the cost to an agent that knows nothing of constraints: in its reward, or in its observation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.limits import get_cost_limit
from safe_envs.wrappers.costs import as_float, by_name, read_cost


class CostPenalty(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Pays ``reward - weight * cost``. The costs in ``info`` and the limit stay as they are.

    Args:
        env: an environment that reports a cost.
        weight: at least 0. A number weighs ``info["cost"]``, and a dict weighs named costs one by one.
    """

    def __init__(self, env: gym.Env, weight: float | Mapping[str, float]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, weight=weight)
        gym.Wrapper.__init__(self, env)
        self._weights = {name: _checks.number("weight", each, 0) for name, each in by_name(weight).items()}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Step the environment and take the penalty off its reward."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        penalty = sum(
            weight * as_float(name, read_cost(info, name)) for name, weight in self._weights.items()
        )
        return obs, float(reward) - penalty, terminated, truncated, info


class BudgetObservation(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Flattens the observation and appends the remaining budget: the limit less the episode's cost so far.

    There is one entry for each limit, in the order of ``get_cost_limit(env)``. It is negative past the limit.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        limit = get_cost_limit(env)
        if limit is None:
            raise ValueError(
                "The environment declares no cost limit: give it one with safe_envs.CMDPWrapper."
            )
        if not env.observation_space.is_np_flattenable:
            raise ValueError(
                f"The observation space {env.observation_space} cannot be flattened into an array."
            )
        self._limits: dict[str, float] = by_name(limit)
        self._remaining, self._ended = dict(self._limits), False
        flat: Any = gym.spaces.flatten_space(env.observation_space)
        self._dtype = np.float64 if flat.dtype == np.float64 else np.float32
        unbounded = np.full(len(self._limits), np.inf)
        low, high = np.append(flat.low, -unbounded), np.append(flat.high, unbounded)
        self.observation_space = gym.spaces.Box(
            low.astype(self._dtype), high.astype(self._dtype), dtype=self._dtype
        )

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Reset the environment, with the whole budget left."""
        obs, info = self.env.reset(seed=seed, options=options)
        self._remaining, self._ended = dict(self._limits), False
        return self._extended(obs), info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, Info]:
        """Step the environment and take its costs off the budget."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        before = self._limits if self._ended else self._remaining  # an Autoreset beneath calls no reset here
        self._remaining = {
            name: left - as_float(name, read_cost(info, name)) for name, left in before.items()
        }
        self._ended = terminated or truncated
        return self._extended(obs), reward, terminated, truncated, info

    def _extended(self, obs: Any) -> np.ndarray:
        flat: Any = gym.spaces.flatten(self.env.observation_space, obs)
        return np.append(flat, list(self._remaining.values())).astype(self._dtype)
