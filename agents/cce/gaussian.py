"""The search distribution of every update: a diagonal Gaussian that moves towards weighted samples."""

from typing import ClassVar

import numpy as np

from agents.base.compiling import compiled_strictly
from agents.base.state import Declaration, Stateful

_MANY = 10_000
"""For more numbers than this, compiled code draws the same ones in half the time."""


@compiled_strictly
def _standard_normal(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    return rng.standard_normal(size, np.float32)


class Gaussian(Stateful):
    """Draw samples and move the mean. A subclass decides how the samples are weighted.

    Attributes:
        mean: (dimension,). Offsets have its dtype.
    """

    saved: ClassVar[Declaration] = {"mean": "mean"}

    def __init__(self, mean: np.ndarray) -> None:
        self.mean = mean

    def draw(self, rng: np.random.Generator, count: int, deviation: float | np.ndarray) -> np.ndarray:
        """Draw ``count`` offsets from the mean, (count, dimension)."""
        shape = count, len(self.mean)
        if self.mean.dtype == np.float32 and count * len(self.mean) > _MANY:
            offsets = _standard_normal(rng, shape)
        else:
            offsets = rng.standard_normal(shape, dtype=self.mean.dtype)
        offsets *= deviation
        return offsets

    def _move(self, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Add ``weights @ offsets`` to the mean, and return that step."""
        step = weights.astype(self.mean.dtype) @ offsets
        self.mean = self.mean + step
        return step
