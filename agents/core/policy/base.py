"""What every policy offers, and the random numbers with which it samples."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np


class Noise:
    """The random numbers with which a policy samples, one row for each sub-environment.

    Sub-environments that play the same episode get the same numbers. Members of a population are thus
    compared under common random numbers, and a result does not depend on the split over processes.
    """

    def __init__(self, rng: np.random.Generator, episodes: int, episode_of_row: np.ndarray | None = None):
        self._rng = rng
        self._episodes = episodes
        self._rows = slice(None) if episode_of_row is None else episode_of_row

    def uniform(self, size: int | None = None) -> np.ndarray:
        """Draws from [0, 1): (rows,), or (rows, size)."""
        return self._rng.random(self._episodes if size is None else (self._episodes, size))[self._rows]

    def normal(self, size: int) -> np.ndarray:
        """Standard normal draws, (rows, size) in float32."""
        return self._rng.standard_normal((self._episodes, size), dtype=np.float32)[self._rows]


class Policy(ABC):
    """Maps a batch of observations to *raw actions*, and raw actions to the environment's actions.

    A raw action is what a learner differentiates: indices from 0, and real numbers before they are
    clipped and scaled from [-1, 1] to their bounds. :class:`ActionLayout` gives its shape.

    A policy may be a population: its parameters then have a leading axis of ``members``, and a batch
    holds the same number of rows for each member, one member after another.
    """

    @property
    def members(self) -> int:
        return 1

    def take(self, members: np.ndarray) -> "Policy":
        """The population of the given members."""
        return self

    def begin_episodes(self) -> None:  # noqa: B027 - only a policy with memory has anything to do
        """Called before the first step of a batch of episodes."""

    @abstractmethod
    def choose(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        """Sample a raw action for each row, or with no noise take the most likely one.

        ``masks`` is bool, (rows, sum(layout.sizes)): an action where it is false is never chosen.
        """

    def to_actions(self, choices: Any) -> Any:
        """The environment's actions, in Gymnasium's batched form, for the raw actions from :meth:`choose`."""
        return choices
