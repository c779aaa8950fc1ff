"""Flatten a batch into one list of steps, and take discounted sums over it."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np

from agents.base import checks
from agents.base.spaces import map_leaves
from agents.learning.returns import discounted_sums
from agents.policies.policy import Policy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.episodes import EpisodeBatch
from agents.simulators.batched_env import sub_env_info
from agents.vpg.occupancy import Occupancy

Arrays = TypeVar("Arrays")
"""An array, or a dict or a tuple of them for a Dict or a Tuple space."""


class SampledSteps(ABC):
    """The steps of a batch that was recorded as (time, sub-environments, ...), in that order.

    Args:
        valid: (time, sub-environments): which entries are steps.
        time: Each entry's place in its episode, from 0; it broadcasts to the shape of ``valid``.
        episodes: The number of episodes that these steps amount to.

    Attributes:
        time, rewards: (steps,) each.
        costs: (steps,) for each cost by name.
    """

    def __init__(
        self,
        batch: EpisodeBatch | RolloutBuffer,
        valid: np.ndarray,
        time: np.ndarray,
        episodes: float,
        horizon: int,
    ) -> None:
        self.batch = batch
        self.episodes = episodes
        self.horizon = horizon
        self._flat = np.flatnonzero(valid)
        self._width = valid.shape[1]
        self.time = np.broadcast_to(time, valid.shape)[valid]
        self.rewards = self.take(batch.rewards)
        self.costs = {key.removeprefix("cost_"): self.take(cost) for key, cost in batch.costs.items()}

    def __len__(self) -> int:
        return len(self._flat)

    def take(self, arrays: Arrays, later: int = 0) -> Arrays:
        """Take each step's row of arrays shaped (time, sub-environments, ...), or a ``later`` row."""
        rows = self._flat + later * self._width
        return map_leaves(lambda array: array.reshape(-1, *array.shape[2:]).take(rows, axis=0), arrays)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Undo :meth:`take` for one value a step, with zeros where there is no step."""
        padded = np.zeros(self.batch.rewards.size)
        padded[self._flat] = values
        return padded.reshape(-1, self._width)

    @abstractmethod
    def actions(self) -> Any:
        """Return each step's action as the environment got it."""

    @abstractmethod
    def _infos(self) -> list[tuple[list[Any], int]]:
        """Return, for each column of the batch, the batched infos at every time and its index in them."""

    def info(self, key: str) -> np.ndarray:
        """Return what each step reported as ``info[key]``, (steps, ...)."""
        columns = self._infos()
        infos, _ = columns[0]
        # Where one vector environment reported an array under this key at every step, stacking is enough.
        batched = all(isinstance(info, dict) and key in info and "final_info" not in info for info in infos)
        if batched and columns[-1][0] is infos and np.asarray(infos[0][key]).dtype != object:
            return self.take(np.array([info[key][: self._width] for info in infos]))
        places = (divmod(place, self._width) for place in self._flat.tolist())
        own = [sub_env_info(columns[i][0][time], columns[i][1]) for time, i in places]
        if lacking := [info for info in own if key not in info]:
            checks.choice("key of info for features_from", key, lacking[0])
        return map_leaves(lambda *steps: np.array(steps), *(info[key] for info in own))

    def discounts(self, gamma: float) -> np.ndarray:
        """Return ``gamma ** time`` for each step."""
        return (gamma ** np.arange(self.time.max() + 1))[self.time]

    def occupancy(self, measure: np.ndarray, gamma: float) -> Occupancy:
        """Add the sample's reward and costs to a measure that was estimated from the same steps."""
        weights = self.discounts(gamma) / self.episodes
        costs = {name: float(weights @ cost) for name, cost in self.costs.items()}
        return Occupancy(measure, gamma, float(weights @ self.rewards), costs, self.horizon)


class EpisodeSteps(SampledSteps):
    """The steps of whole episodes. ``episode``, (steps,), is the one to which each belongs."""

    batch: EpisodeBatch
    episodes: int

    def __init__(self, rollouts: EpisodeBatch, horizon: int) -> None:
        time = np.arange(len(rollouts.rewards))[:, None]
        super().__init__(rollouts, rollouts.active, time, len(rollouts), horizon)
        self.episode = self._flat % self._width

    @property
    def terminal(self) -> np.ndarray:
        """Whether each step ended its episode, by other means than a time limit."""
        ends = np.where(self.batch.terminated, self.batch.lengths - 1, -1)
        return self.time == ends[self.episode]

    def totals(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Return each episode's ``sum(gamma ** t * values[t])``."""
        return np.bincount(self.episode, self.discounts(gamma) * values, self.episodes)

    def returns_to_go(self, values: np.ndarray, gamma: float) -> np.ndarray:
        """Return the discounted sum from each step to the end of its episode."""
        return self.take(discounted_sums(self.spread(values), gamma))

    def running_totals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the episode's sum of ``values`` before each step, and after it."""
        sums = np.pad(self.spread(values).cumsum(axis=0), ((1, 0), (0, 0)))
        return self.take(sums), self.take(sums, later=1)

    def actions(self) -> Any:
        return self.take(self.batch.actions)

    def _infos(self) -> list[tuple[list[Any], int]]:
        return self.batch.infos


class BufferSteps(SampledSteps):
    """The steps of a rollout that ``policy`` played. The caller says how many episodes they amount to."""

    batch: RolloutBuffer

    def __init__(self, buffer: RolloutBuffer, policy: Policy, episodes: float, horizon: int) -> None:
        super().__init__(buffer, buffer.active, buffer.time[:-1], episodes, horizon)
        self._policy = policy

    def actions(self) -> Any:
        return self._policy.to_actions(self.take(self.batch.raw_actions))

    def _infos(self) -> list[tuple[list[Any], int]]:
        return [(self.batch.infos or [], index) for index in range(self._width)]
