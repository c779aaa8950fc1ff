"""The replay buffer: a ring of steps, from which n-step transitions are drawn."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from agents.base.state import Stateful

_LEAST_CAPACITY = 1000


class Steps(NamedTuple):
    """Steps of the environment, as float32. All fields have the same leading axes.

    Attributes:
        features, next_features: (..., features): the flat observation before the step, and after it.
        actions: (..., actions), within [-1, 1].
        costs: (..., limits): each limit's cost, discounted as in the total that the limit bounds.
        totals: (..., limits): the episode's total of those costs before the step.
        rewards: (...).
        time: (...): the steps that the episode had taken before.
        terminated: (...): 1 if the episode ended by itself.
        ended: (...): 1 if it ended in any way.
        continues: (...): 1 if the next row of the buffer holds the same episode's next step.
    """

    features: np.ndarray
    next_features: np.ndarray
    actions: np.ndarray
    costs: np.ndarray
    totals: np.ndarray
    rewards: np.ndarray
    time: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    continues: np.ndarray


class ReplayBuffer(Stateful):
    """The latest steps, each in one row of float32. Memory is taken, and saved, only as rows are filled.

    Args:
        features, actions, limits: The sizes of the fields of :class:`Steps`.
        max_steps, megabytes: The buffer holds as many steps as both allow.

    Attributes:
        capacity: That number of steps.
        added: The steps that were ever added.
    """

    def __init__(self, features: int, actions: int, limits: int, max_steps: int, megabytes: int) -> None:
        self._columns: list[slice | int] = []
        width = 0
        for size in (features, features, actions, limits, limits):
            self._columns.append(slice(width, width + size))
            width += size
        while len(self._columns) < len(Steps._fields):  # the fields that are one number
            self._columns.append(width)
            width += 1
        self.capacity = min(max_steps, megabytes * 2**20 // (4 * width))
        if self.capacity < _LEAST_CAPACITY <= max_steps:
            raise ValueError(
                f"buffer_megabytes={megabytes} holds only {self.capacity} steps of {features:,} features. "
                "Raise it, or use smaller observations."
            )
        self._rows = np.zeros((self.capacity, width), dtype=np.float32)
        self.added = 0

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, steps: Steps) -> None:
        """Append steps, over the oldest ones if the buffer is full. The last must not ``continue``."""
        rows = np.column_stack(steps)[-self.capacity :]
        self._rows[(self.added + np.arange(len(rows))) % self.capacity] = rows
        self.added += len(rows)

    def sample(self, size: int, n_steps: int, rng: np.random.Generator) -> tuple[Steps, np.ndarray]:
        """Draw ``size`` runs of up to ``n_steps`` consecutive steps of one episode, with uniform starts.

        Returns:
            The steps, with leading axes (n_steps, size), and each run's length. A shorter run is padded
            with its last step.
        """
        indices = [rng.integers(len(self), size=size)]
        lengths = np.ones(size, dtype=int)
        for _ in range(n_steps - 1):
            continues = self._rows[indices[-1], -1] > 0
            indices.append((indices[-1] + continues) % self.capacity)
            lengths += continues
        rows = self._rows.take(indices, axis=0)
        return Steps(*(rows[..., column] for column in self._columns)), lengths

    def state(self) -> dict[str, Any]:
        return {"rows": self._rows[: len(self)].copy(), "added": self.added}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.added = int(state["added"])
        expected = self._rows[: len(self)].shape
        if state["rows"].shape != expected:
            raise ValueError(f"the replay buffer has shape {state['rows'].shape}, where {expected} is needed")
        self._rows[: len(self)] = state["rows"]
