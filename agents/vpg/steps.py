"""A batch of episodes as one flat list of steps, with discounted sums over them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from agents.core.rollout.episodes import Rollouts
from agents.core.spaces import map_leaves
from agents.vpg.occupancy import Occupancy


class Steps:
    """The steps of some episodes, ordered by time and then by episode.

    Attributes:
        time, episode, rewards: (steps,) each.
        costs: (steps,) for each cost by name.
    """

    def __init__(self, rollouts: Rollouts, horizon: int) -> None:
        self.rollouts, self.horizon, self.episodes = rollouts, horizon, len(rollouts)
        self._flat = np.flatnonzero(rollouts.active)
        self.time, self.episode = np.divmod(self._flat, self.episodes)
        self.rewards = self.take(rollouts.rewards)
        self.costs = {key.removeprefix("cost_"): self.take(cost) for key, cost in rollouts.costs.items()}

    def __len__(self) -> int:
        return len(self._flat)

    def take(self, arrays: Any, later: int = 0) -> Any:
        """Each step's row of arrays shaped (time, episodes, ...), or the row so many steps later."""
        rows = self._flat + later * self.episodes
        return map_leaves(lambda array: array.reshape(-1, *array.shape[2:]).take(rows, axis=0), arrays)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`take`, with zeros from each episode's end on, for one step past the last."""
        padded = np.zeros(((len(self.rollouts.rewards) + 1) * self.episodes, *values.shape[1:]))
        padded[self._flat] = values
        return padded.reshape(-1, self.episodes, *values.shape[1:])

    @property
    def terminal(self) -> np.ndarray:
        """Whether the step ended its episode, by other means than a time limit."""
        ends = np.where(self.rollouts.terminated, self.rollouts.lengths - 1, -1)
        return self.time == ends[self.episode]

    def discounts(self, gamma: float) -> np.ndarray:
        """``gamma ** time``."""
        return (gamma ** np.arange(len(self.rollouts.rewards)))[self.time]

    def totals(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Each episode's discounted total."""
        return np.bincount(self.episode, self.discounts(gamma) * values, self.episodes)

    def tails(self, values: np.ndarray, factor: float | np.ndarray) -> np.ndarray:
        """For each step, the discounted sum from it to the end of its episode."""
        sums = self.spread(values)
        for time in range(len(sums) - 3, -1, -1):
            sums[time] += factor * sums[time + 1]
        return self.take(sums)

    def occupancy(self, measure: np.ndarray, gamma: float) -> Occupancy:
        """The sample's occupancy, around a measure that the caller has estimated from the same steps."""
        weights = self.discounts(gamma) / self.episodes
        costs: Mapping[str, float] = {name: float(weights @ cost) for name, cost in self.costs.items()}
        return Occupancy(measure, gamma, float(weights @ self.rewards), costs, self.horizon)
