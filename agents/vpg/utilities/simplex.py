"""Euclidean projection onto the probability simplex."""

import numpy as np


def project_to_simplex(points: np.ndarray, floor: float | np.ndarray = 0.0) -> np.ndarray:
    """The nearest distributions, along the last axis, whose every probability is at least ``floor``."""
    size = points.shape[-1]
    descending = -np.sort(-points, axis=-1) - floor
    shifts = (descending.cumsum(axis=-1) - (1 - size * floor)) / np.arange(1, size + 1)
    return np.maximum(points - shifts.max(axis=-1, keepdims=True), floor)
