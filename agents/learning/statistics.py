"""Running statistics: of observations, and of the magnitudes by which learners divide."""

from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful


class RunningMoments(Stateful):
    """The mean and the variance of each column of all rows so far (Chan, Golub and LeVeque, 1979)."""

    saved: ClassVar[Declaration] = {"count": "count", "mean": "mean", "variance": "variance"}

    def __init__(self, columns: int) -> None:
        self.count = 0.0
        self.mean = np.zeros(columns)
        self.variance = np.zeros(columns)

    def update(self, rows: np.ndarray) -> None:
        """Add more rows, (rows, columns)."""
        rows = np.asarray(rows, dtype=float)
        self.count += len(rows)
        share = len(rows) / self.count
        offset = rows.mean(axis=0) - self.mean
        self.mean = self.mean + share * offset
        self.variance = (1 - share) * (self.variance + share * offset**2) + share * rows.var(axis=0)

    def shift_and_scale(self, min_std: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return vectors with which ``(row - shift) * scale`` is standardised: 0 and 1 before any row.

        ``min_std`` keeps a column that has hardly varied from swamping the others when it does.
        """
        std = np.maximum(np.sqrt(self.variance), min_std) if self.count else np.ones_like(self.variance)
        return self.mean.copy(), (1 / std).astype(np.float32)


class ObservationNormalizer(Stateful):
    """Standardises flattened observations as ``(features - shift) * scale``, like ``VecNormalize``.

    :meth:`update` replaces ``shift`` and ``scale`` and never writes to them, so policies may share them.

    Args:
        selected: For each feature, whether to standardise it. The others keep their shift and scale.
        min_std: The least deviation by which a feature is divided.
    """

    saved: ClassVar[Declaration] = {"moments": "moments", "shift": "shift", "scale": "scale"}

    def __init__(self, selected: np.ndarray, min_std: float | np.ndarray) -> None:
        self.selected = selected
        self._min_std = min_std
        self.moments = RunningMoments(len(selected))
        self.shift = np.zeros(len(selected))
        self.scale = np.ones(len(selected), dtype=np.float32)

    def update(self, features: np.ndarray) -> None:
        """Add observations, (rows, features), to the statistics."""
        self.moments.update(features)
        shift, scale = self.moments.shift_and_scale(self._min_std)
        self.shift = np.where(self.selected, shift, self.shift)
        self.scale = np.where(self.selected, scale, self.scale)


def moving_magnitude(size: np.ndarray, observed: np.ndarray, rate: float) -> np.ndarray:
    """Update an exponential moving average in which zero means not seen yet and is skipped."""
    moved = np.where(size > 0, size + rate * (observed - size), observed)
    return np.where(observed > 0, moved, size)


def safe_divisor(size: np.ndarray) -> np.ndarray:
    """Return the magnitudes, with 1 in place of 0."""
    return np.where(size > 0, size, 1.0)


def centred(values: np.ndarray) -> np.ndarray:
    """Subtract each column's mean. One that varies by rounding alone becomes 0, not noise to scale up."""
    varies = np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0)
    return (values - values.mean(axis=0)) * varies
