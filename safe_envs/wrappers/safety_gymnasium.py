"""Convert to and from Safety-Gymnasium's ``step``, which has the cost as the third of six values."""

from __future__ import annotations

from typing import Any, SupportsFloat

import gymnasium as gym

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.wrappers.costs import PLAIN, as_float, read_cost


class ToSafetyGymnasium(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Makes ``step`` return ``obs, reward, cost, terminated, truncated, info``. It goes outermost."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, float, bool, bool, Info]:  # type: ignore[override]
        """Step the environment and return six values."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, as_float(PLAIN, read_cost(info)), terminated, truncated, info


class FromSafetyGymnasium(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Gives a six-value environment Gymnasium's ``step``, with ``info["cost"]`` and ``info["episode_cost"]``.

    Args:
        env: an environment whose ``step`` returns ``obs, reward, cost, terminated, truncated, info``.
        cost_limit: the limit to declare, as Safety-Gymnasium's tasks have none.
        cost_range: the least and the greatest total of an episode, which confidence bounds need.
    """

    def __init__(
        self, env: gym.Env, cost_limit: float | None = None, cost_range: tuple[float, float] | None = None
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, cost_limit=cost_limit, cost_range=cost_range)
        gym.Wrapper.__init__(self, env)
        # What is not given is not declared, so that a declaration beneath shows through.
        if cost_limit is not None:
            self.cost_limit = _checks.number("cost_limit", cost_limit)
        if cost_range is not None:
            self.cost_range = _checks.interval("cost_range", cost_range)
        self._total = 0.0

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the environment, with the cost at zero."""
        obs, info = self.env.reset(seed=seed, options=options)
        self._total = 0.0
        return obs, info | {"cost": 0.0, "episode_cost": 0.0}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Step the environment and move its cost into ``info``."""
        result: tuple[Any, ...] = self.env.step(action)
        if len(result) != 6:
            raise ValueError(
                f"The environment's step returned {len(result)} values, not Safety-Gymnasium's six. "
                "To give a Gymnasium environment a cost, use safe_envs.CMDPWrapper."
            )
        obs, reward, cost, terminated, truncated, info = result
        cost = as_float(PLAIN, cost)
        self._total += cost
        return obs, reward, terminated, truncated, info | {"cost": cost, "episode_cost": self._total}
