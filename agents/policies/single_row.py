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
from agents.policies.lanes import LANES, layer_units


class FlatNetwork(NamedTuple):
    """A network, or a population, as compiled code reads it.

    Attributes:
        scaling: (3, features): the shift, the scale, and the bound to which the result is clipped.
        parameters: (members, numbers): each layer's weights and then its biases. At least 16 zeros
            follow, as 16 numbers are read at once.
        sizes: Whether the activation is ReLU, and then each layer's width.
        units: Rows of two halves, in which the layers take turns. A row starts with its inputs, and after
            :func:`forward` with its outputs.
    """

    scaling: np.ndarray
    parameters: np.ndarray
    sizes: np.ndarray
    units: np.ndarray


@compiled_in_place
def _tanh(x: float) -> float:
    """Return tanh to within 1e-10, several times sooner than the C library does.

    Padé's approximant of order (7, 6) gives it at a quarter of ``x``, and that angle is doubled twice.
    """
    x = -3.0 if x < -12 else 3.0 if x > 12 else x / 4
    square = x * x
    top = x * (135135 + square * (17325 + square * (378 + square)))
    bottom = 135135 + square * (62370 + square * (3150 + square * 28))
    top, bottom = 2 * top * bottom, top * top + bottom * bottom
    return 2 * top * bottom / (top * top + bottom * bottom)


@compiled_in_place
def set_input(network: FlatNetwork, row: int, features: np.ndarray) -> bool:
    """Scale features into a row of the units. Return whether they are finite."""
    scaling, units, is_finite = network.scaling, network.units[row], True
    for i in range(len(features)):
        is_finite &= math.isfinite(features[i])
        value, bound = (features[i] - scaling[0, i]) * scaling[1, i], scaling[2, i]
        value = -bound if value < -bound else value
        units[i] = bound if value > bound else value
    return is_finite


@compiled_in_place
def forward(network: FlatNetwork, member: int, rows: int) -> bool:
    """Apply one member to the first rows of the units. Return whether the outputs are finite."""
    sizes, units, weights = network.sizes, network.units, network.parameters[member]
    half, source, inputs = units.shape[1] // 2, 0, network.scaling.shape[1]
    for layer in range(1, len(sizes)):
        width, is_hidden, to = sizes[layer], layer < len(sizes) - 1, half - source
        floor = np.float32(0 if is_hidden and sizes[0] else -np.inf)
        for j in range(0, width, LANES):
            layer_units(units, rows, source, inputs, weights[j:], width, to + j, floor)
        for row in range(rows if is_hidden and not sizes[0] else 0):
            values = units[row, to : to + width]
            for j in range(width):
                values[j] = _tanh(values[j])
        source, inputs, weights = to, width, weights[(inputs + 1) * width :]
    is_finite = True
    for j in range(inputs):
        for row in range(rows):
            units[row, j] = output = units[row, np.uint64(source + j)]
            is_finite &= math.isfinite(output)
    return is_finite


@compiled
def room_for_units(rows: int, inputs: int, sizes: np.ndarray) -> np.ndarray:
    """Return the ``units`` of a :class:`FlatNetwork`, for 1 row or for ``ROWS``."""
    return np.zeros((rows, 2 * LANES * (max(inputs, sizes.max()) // LANES + 1)), np.float32)


@compiled_in_place
def raw_action(output: float, head: np.ndarray, j: int, normal: float) -> float:
    """Return entry ``j`` of the raw action, given the network's output and a standard normal number.

    Args:
        head: (6, actions): if the mean is squashed, the deviation, and the box's centre, radius and bounds.
    """
    return (_tanh(output) if head[0, j] else output) + head[1, j] * normal


@compiled_in_place
def scaled_action(head: np.ndarray, j: int, raw: float) -> float:
    """Return entry ``j`` of the environment's action."""
    return min(max(head[2, j] + head[3, j] * raw, head[4, j]), head[5, j])


@compiled_in_place
def choice(network: FlatNetwork, row: int, uniform: float) -> int:
    """Sample from the softmax after :func:`forward`, or if ``uniform`` is negative take the mode."""
    logits, mode = network.units[row, : network.sizes[-1]], 0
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
    network = FlatNetwork(scaling, parameters, sizes, room_for_units(1, len(features), sizes))
    is_finite = set_input(network, 0, features) and forward(network, 0, 1)
    for j in range(len(action)):
        action[j] = scaled_action(head, j, raw_action(network.units[0, j], head, j, action[j]))
    return is_finite


@compiled
def discrete_action(
    features: np.ndarray, scaling: np.ndarray, parameters: np.ndarray, sizes: np.ndarray, uniform: float
) -> int:
    """Return the :func:`choice` for these features, or -1 if something is not finite."""
    network = FlatNetwork(scaling, parameters, sizes, room_for_units(1, len(features), sizes))
    return choice(network, 0, uniform) if set_input(network, 0, features) and forward(network, 0, 1) else -1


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
