"""Run a network on one observation in one compiled call. ``predict`` and the compiled loop act by this.

NumPy takes about a microsecond for each of the twenty small operations that a row needs.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete

from agents.base.compiling import compiled, compiled_in_place


class FlatNetwork(NamedTuple):
    """A network, or a population, as compiled code reads it.

    Attributes:
        scaling: (3, features): the shift, the scale, and the bound to which the result is clipped.
        parameters: (members, numbers): each layer's weights and then its biases.
        sizes: Whether the activation is ReLU, and then each layer's width.
        units: Room for the input and every layer. :func:`forward` leaves the outputs at its end.
    """

    scaling: np.ndarray
    parameters: np.ndarray
    sizes: np.ndarray
    units: np.ndarray


@compiled_in_place
def _add_product(units: np.ndarray, x: Any, y: Any, width: Any, weights: np.ndarray, w: Any) -> None:
    """Add ``units[x:y] @ weights[w:]`` to ``units[y:]``. The offsets are unsigned, which spares checks."""
    one, two, three, four = np.uint64(1), np.uint64(2), np.uint64(3), np.uint64(4)
    while x + four <= y:  # Four inputs at once make a quarter of the loads and stores.
        a, b, c, d = units[x], units[x + one], units[x + two], units[x + three]
        if (a != 0) | (b != 0) | (c != 0) | (d != 0):
            for j in range(width):
                first = a * weights[w + j] + b * weights[w + width + j]
                second = c * weights[w + two * width + j] + d * weights[w + three * width + j]
                units[y + j] += first + second
        x, w = x + four, w + four * width
    while x < y:
        a = units[x]
        for j in range(width):
            units[y + j] += a * weights[w + j]
        x, w = x + one, w + width


@compiled_in_place
def forward(network: FlatNetwork, member: int, features: np.ndarray) -> bool:
    """Apply one member to one row of features. Return whether those and the outputs are finite."""
    scaling, sizes, units, parameters = (
        network.scaling,
        network.sizes,
        network.units,
        network.parameters[member],
    )
    is_finite = True
    for i in range(len(features)):
        is_finite &= math.isfinite(features[i])
        units[i] = min(max((features[i] - scaling[0, i]) * scaling[1, i], -scaling[2, i]), scaling[2, i])
    x, y, weights = np.uint64(0), np.uint64(len(features)), np.uint64(0)
    for layer in range(1, len(sizes)):
        width = np.uint64(sizes[layer])
        biases = weights + (y - x) * width
        for j in range(width):
            units[y + j] = parameters[biases + j]
        _add_product(units, x, y, width, parameters, weights)
        if layer == len(sizes) - 1:
            for j in range(width):
                is_finite &= math.isfinite(units[y + j])
        elif sizes[0]:
            for j in range(width):
                units[y + j] = max(units[y + j], np.float32(0))
        else:
            for j in range(width):
                units[y + j] = 1 - 2 / (math.exp(2.0 * units[y + j]) + 1)
        x, y, weights = y, y + width, biases + width
    return is_finite


@compiled_in_place
def raw_action(network: FlatNetwork, head: np.ndarray, j: int, normal: float) -> float:
    """Return entry ``j`` of the raw action after :func:`forward`, given a standard normal number.

    Args:
        head: (6, actions): if the mean is squashed, the deviation, and the box's centre, radius and bounds.
    """
    output = network.units[j - head.shape[1]]
    return (1 - 2 / (math.exp(2.0 * output) + 1) if head[0, j] else output) + head[1, j] * normal


@compiled_in_place
def scaled_action(head: np.ndarray, j: int, raw: float) -> float:
    """Return entry ``j`` of the environment's action."""
    return min(max(head[2, j] + head[3, j] * raw, head[4, j]), head[5, j])


@compiled_in_place
def choice(network: FlatNetwork, uniform: float) -> int:
    """Sample from the softmax after :func:`forward`, or if ``uniform`` is negative take the mode."""
    logits, mode = network.units[-network.sizes[-1] :], 0
    for j in range(len(logits)):
        mode = j if logits[j] > logits[mode] else mode
    if uniform < 0:
        return mode
    largest, total, index = logits[mode], 0.0, 0
    for j in range(len(logits)):
        logits[j] = total = total + math.exp(logits[j] - largest)
    for j in range(len(logits) - 1):
        index += logits[j] / logits[-1] <= uniform
    return index


@compiled
def continuous_action(
    features: np.ndarray,
    scaling: np.ndarray,
    parameters: np.ndarray,
    sizes: np.ndarray,
    head: np.ndarray,
    action: np.ndarray,
) -> bool:
    """Turn standard normal noise in ``action`` into the action. Return whether all was finite."""
    network = FlatNetwork(scaling, parameters, sizes, np.empty(len(features) + sizes[1:].sum(), np.float32))
    is_finite = forward(network, 0, features)
    for j in range(len(action)):
        action[j] = scaled_action(head, j, raw_action(network, head, j, action[j]))
    return is_finite


@compiled
def discrete_action(
    features: np.ndarray, scaling: np.ndarray, parameters: np.ndarray, sizes: np.ndarray, uniform: float
) -> int:
    """Return the :func:`choice` for these features, or -1 if something is not finite."""
    network = FlatNetwork(scaling, parameters, sizes, np.empty(len(features) + sizes[1:].sum(), np.float32))
    return choice(network, uniform) if forward(network, 0, features) else -1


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
