"""What a test keeps of each episode, and whether two plays of the same episodes agree on it."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from agents.base import spaces
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.rollouts.problem import CMDP

_ROUNDING = 1e-5
"""Totals agree if they differ by less than this share of the largest."""


class Sample(NamedTuple):
    """Episodes in the order of their seeds. The last axis of each array is the episode's.

    Attributes:
        lengths: 0 where an older file does not say.
        rewards: NaN where an older file does not say.
        costs: The total of the plain cost, or NaN.
        values: Each constraint's value, (constraints, episodes).
        digests: A hash of all that happened, by which repeats are counted. 0 where none was taken.
        clipped: How many actions were clipped. Of episodes that played side by side, the first has them all.
        capped, underpaid: As in :class:`EpisodeBatch`.
    """

    seeds: np.ndarray
    lengths: np.ndarray
    rewards: np.ndarray
    costs: np.ndarray
    values: np.ndarray
    digests: np.ndarray
    clipped: np.ndarray
    capped: np.ndarray
    underpaid: np.ndarray

    @classmethod
    def of(
        cls,
        seeds: np.ndarray,
        batch: EpisodeBatch,
        problem: CMDP,
        digests: Sequence[int] = (),
        clipped: Sequence[int] = (),
    ) -> Self:
        """Sum up the episodes that were played from these seeds."""
        costs = np.full(len(batch), np.nan)
        if "cost" in batch.costs:
            costs = totals(batch.costs["cost"], problem.cost_gamma)
        return cls(
            seeds,
            batch.lengths,
            totals(batch.rewards),
            costs,
            problem.values(batch),
            np.array(digests or np.zeros(len(batch)), dtype=np.int64),
            np.array(clipped or np.zeros(len(batch)), dtype=np.int64),
            batch.capped,
            batch.underpaid,
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the episodes of several samples as one."""
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def take(self, episodes: np.ndarray | slice) -> Self:
        """Return the episodes of these numbers."""
        return type(self)(*(array[..., episodes] for array in self))

    @property
    def size(self) -> int:
        """The number of episodes."""
        return len(self.seeds)


def episode_digest(*sequences: Any) -> int:
    """Hash the stacked observations, rewards and costs of an episode to a positive integer."""
    hasher = hashlib.blake2b(digest_size=6)

    def add(array: np.ndarray) -> None:
        hasher.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())

    spaces.map_leaves(add, sequences)
    return 1 + int.from_bytes(hasher.digest())


def first_unlike(
    stored: Sample, again: Sample, numbers: np.ndarray, rows: Mapping[str, tuple[int, int]]
) -> str | None:
    """Return in words the first episode whose figures differ beyond rounding, if any does.

    Args:
        numbers: Each episode's number in its result.
        rows: For each constraint that both have, its row in the values of each.
    """
    figures = {
        f"the value of {name!r}": (stored.values[ours], again.values[theirs])
        for name, (ours, theirs) in rows.items()
    }
    figures["the reward"] = stored.rewards, again.rewards
    figures["the length"] = np.where(stored.lengths, stored.lengths, np.nan), again.lengths
    unlike = np.array(
        [np.abs(was - now) > _ROUNDING * np.abs(now).max() + 1e-9 for was, now in figures.values()]
    )
    if not unlike.any():
        return None
    column = int(unlike.any(axis=0).argmax())
    what, (was, now) = list(figures.items())[int(unlike[:, column].argmax())]
    return (
        f"in episode {numbers[column] + 1:,} (seed {stored.seeds[column]}) {what} was {was[column]:.7g}, "
        f"and is now {now[column]:.7g}"
    )
