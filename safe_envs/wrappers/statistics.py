"""Record each episode's cost, as Gymnasium's ``RecordEpisodeStatistics`` records its reward."""

from __future__ import annotations

from collections import deque
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from safe_envs import _checks
from safe_envs._info import Info, with_masks
from safe_envs.limits import get_cost_limit
from safe_envs.wrappers.batched import StepReader
from safe_envs.wrappers.costs import PLAIN, as_float, by_name, cost_key, read_cost, reported_keys

STATS_KEY = "safety"


class _CostRecords:
    """What both forms of the wrapper keep.

    Attributes:
        cost_queue: the total costs of the latest episodes.
        named_cost_queues: the same for each named cost.
        episode_count: the number of finished episodes.
        over_limit_count: how many of them went over a limit.
        total_cost: the cost of every step so far, finished episodes or not.
    """

    def _open_records(self, env: gym.Env | VectorEnv, buffer_length: int) -> None:
        self.cost_queue: deque[float] = deque(maxlen=_checks.integer("buffer_length", buffer_length, 1))
        self.named_cost_queues: dict[str, deque[float]] = {}
        self.episode_count = self.over_limit_count = 0
        self.total_cost = 0.0
        limit = get_cost_limit(env)
        self._limits: dict[str, float] = {} if limit is None else by_name(limit)

    def _names(self, info: Info) -> list[str]:
        return list(
            dict.fromkeys([PLAIN, *self._limits, *(key[len("cost_") :] for key in reported_keys(info))])
        )

    def _record(self, totals: dict[str, float]) -> bool:
        """Enter a finished episode. Returns whether it went over a limit."""
        self.cost_queue.append(totals[PLAIN])
        for name, total in totals.items():
            if name != PLAIN:
                self.named_cost_queues.setdefault(name, deque(maxlen=self.cost_queue.maxlen)).append(total)
        over = any(totals[name] > limit for name, limit in self._limits.items())
        self.episode_count += 1
        self.over_limit_count += over
        return over


class EpisodeCostStatistics(gym.Wrapper, gym.utils.RecordConstructorArgs, _CostRecords):
    """Keeps the latest episodes' costs in ``cost_queue``, and counts episodes and those over the limit.

    An episode's last step gets ``info["safety"]``, a dict of its total ``cost``, each ``cost_<name>``, and
    ``over_limit``. The environment needs no more than ``info["cost"]``.
    """

    def __init__(self, env: gym.Env, buffer_length: int = 100) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, buffer_length=buffer_length)
        gym.Wrapper.__init__(self, env)
        self._open_records(env, buffer_length)
        self._totals: dict[str, float] = {}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the environment. An unfinished episode is not recorded."""
        result = self.env.reset(seed=seed, options=options)
        self._totals = {}
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Step the environment and add up its costs."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        costs = {name: as_float(name, read_cost(info, name)) for name in self._names(info)}
        self.total_cost += costs[PLAIN]
        for name, cost in costs.items():
            self._totals[name] = self._totals.get(name, 0.0) + cost
        if terminated or truncated:
            summary: Info = {cost_key(name): total for name, total in self._totals.items()}
            info = info | {STATS_KEY: summary | {"over_limit": self._record(self._totals)}}
            self._totals = {}
        return obs, reward, terminated, truncated, info


class VectorEpisodeCostStatistics(VectorWrapper, _CostRecords):
    """:class:`EpisodeCostStatistics` for a vector environment, in any autoreset mode.

    ``info["safety"]`` holds arrays, and ``info["_safety"]`` marks the episodes that have just finished.
    """

    def __init__(self, env: VectorEnv, buffer_length: int = 100) -> None:
        self._reader = StepReader(env)
        super().__init__(env)
        self._open_records(env, buffer_length)
        self._totals: dict[str, np.ndarray] = {}

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the sub-environments. Their unfinished episodes are not recorded."""
        obs, info, mask = self._reader.reset(seed, options)
        self._clear(mask)
        return obs, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step the sub-environments and add up their costs."""
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        done = terminated | truncated
        live, last_info = self._reader.stepped(done), self._reader.last_info(info, done)
        for name in self._names(last_info) if live.any() else []:
            costs = self._reader.costs(name, read_cost(last_info, name), live)
            self._reader.check_key(last_info, cost_key(name), live)
            self._totals[name] = self._totals.get(name, 0.0) + costs
            if name == PLAIN:
                self.total_cost += float(costs.sum())
        if done.any():
            over = np.zeros_like(done)
            for i in np.flatnonzero(done):
                over[i] = self._record({name: float(totals[i]) for name, totals in self._totals.items()})
            summary = {cost_key(name): totals for name, totals in self._totals.items()} | {"over_limit": over}
            info = info | {STATS_KEY: with_masks(summary, done), f"_{STATS_KEY}": done}
            self._clear(done)
        return obs, rewards, terminated, truncated, info

    def _clear(self, mask: np.ndarray) -> None:
        for totals in self._totals.values():
            totals[mask] = 0.0
