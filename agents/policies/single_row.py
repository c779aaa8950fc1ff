"""Run a network on one observation in one compiled call. This is the hot path of ``predict``.

NumPy takes about a microsecond for each of the twenty small operations that a row needs.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete

from agents.base.compiling import compiled


@compiled
def _forward(
    features: np.ndarray, scaling: np.ndarray, parameters: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the last layer's outputs, or none at all if a feature or an output is not finite.

    Args:
        scaling: (3, features): the shift, the scale, and the bound to which the result is clipped.
        parameters: Each layer's weights and then its biases, flat.
        sizes: Whether the activation is ReLU, and then each layer's width.
    """
    x = np.empty(len(features), np.float32)
    for i in range(len(features)):
        if not math.isfinite(features[i]):
            return x[:0]
        x[i] = min(max((features[i] - scaling[0, i]) * scaling[1, i], -scaling[2, i]), scaling[2, i])
    start = 0
    for layer in range(1, len(sizes)):
        width = sizes[layer]
        weights = parameters[start : start + len(x) * width].reshape(len(x), width)
        start += (len(x) + 1) * width
        y = parameters[start - width : start].copy()
        for i in range(len(x)):
            if x[i] != 0:
                for j in range(width):
                    y[j] += x[i] * weights[i, j]
        if layer < len(sizes) - 1:
            for j in range(width):
                y[j] = max(y[j], np.float32(0)) if sizes[0] else 1 - 2 / (math.exp(2.0 * y[j]) + 1)
        x = y
    return x if np.isfinite(x).all() else x[:0]


@compiled
def continuous_action(
    features: np.ndarray,
    scaling: np.ndarray,
    parameters: np.ndarray,
    sizes: np.ndarray,
    head: np.ndarray,
    action: np.ndarray,
) -> bool:
    """Turn standard normal noise in ``action`` into the action. Return whether all was finite.

    Args:
        head: (6, actions): if the mean is squashed, the deviation, and the box's centre, radius and bounds.
    """
    outputs = _forward(features, scaling, parameters, sizes)
    for j in range(len(outputs)):
        raw = (math.tanh(outputs[j]) if head[0, j] else outputs[j]) + head[1, j] * action[j]
        action[j] = min(max(head[2, j] + head[3, j] * raw, head[4, j]), head[5, j])
    return len(outputs) > 0


@compiled
def discrete_action(
    features: np.ndarray, scaling: np.ndarray, parameters: np.ndarray, sizes: np.ndarray, uniform: float
) -> int:
    """Sample an index from the softmax, or if ``uniform`` is negative take the mode. -1 means not finite."""
    logits = _forward(features, scaling, parameters, sizes)
    if len(logits) == 0:
        return -1
    if uniform < 0:
        return int(logits.argmax())
    cumulative = np.exp(logits - logits.max()).cumsum()
    return int((cumulative[:-1] / cumulative[-1] <= uniform).sum())


def feature_reader(space: Space, dtype: np.dtype) -> Callable[[Any], np.ndarray | None] | None:
    """Return a function that flattens the usual observations, and gives None for any other."""

    def read_box(observation: Any, shape: object = space.shape) -> np.ndarray | None:
        if type(observation) is not np.ndarray or observation.shape != shape:
            return None
        if observation.dtype is not dtype:
            return observation.astype(dtype).ravel() if observation.dtype.kind in "biuf" else None
        return observation.ravel()

    if isinstance(space, Box):
        return read_box
    if isinstance(space, Discrete):
        start, size = int(space.start), int(space.n)

        def read_index(observation: Any) -> np.ndarray | None:
            if not (isinstance(observation, int | np.integer) and 0 <= int(observation) - start < size):
                return None
            one_hot = np.zeros(size, dtype)
            one_hot[int(observation) - start] = 1
            return one_hot

        return read_index
    if isinstance(space, Dict) and all(isinstance(part, Box) for part in space.values()):
        shapes = [(key, part.shape) for key, part in space.items()]

        def read_dict(observation: Any) -> np.ndarray | None:
            if type(observation) is not dict:
                return None
            parts = [
                part for key, shape in shapes if (part := read_box(observation.get(key), shape)) is not None
            ]
            return np.concatenate(parts) if len(parts) == len(shapes) else None

        return read_dict
    return None
