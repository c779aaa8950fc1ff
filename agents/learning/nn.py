"""A multilayer perceptron in NumPy, with backpropagation and Adam on one flat vector of parameters."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from agents.base.compiling import compiled, compiled_with_sums
from agents.base.state import Stateful

# Constants in compiled loops are float32, or they would turn the whole loop into float64.
_ZERO = np.float32(0)
_ONE = np.float32(1)
_NO_FLOOR = np.float32(-np.inf)
_LAYER_NORM_EPSILON = np.float32(1e-5)  # as in torch.nn.LayerNorm
_BLOCK = 128
"""Rows in one product. OpenBLAS multiplies matrices this small without repacking them, half as fast again."""
_ROWS_IN_CACHE = 1024
ADAM = (0.9, 0.999), 1e-6
"""The usual betas and epsilon."""


def rescale_outputs(
    weight: np.ndarray, bias: np.ndarray, old: ArrayLike, new: ArrayLike, shift: ArrayLike = 0.0
) -> None:
    """Change a last layer's units in place, and keep its values (PopArt; van Hasselt et al., 2016).

    Afterwards ``outputs * new`` is what ``outputs * old + shift`` was.
    """
    old = np.asarray(old, dtype=float)
    weight[:] = weight * old / new
    bias[:] = (bias * old + shift) / new


def _product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``rows @ matrix``, in blocks if the rows divide evenly."""
    count, width = rows.shape
    if count == _BLOCK or count % _BLOCK:
        return rows @ matrix
    return (rows.reshape(-1, _BLOCK, width) @ matrix).reshape(count, -1)


def _sum_of_outer_products(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Set ``out`` to ``left.T @ right``, in blocks if the rows divide evenly."""
    blocks, rest = divmod(len(left), _BLOCK)
    if blocks == 1 or rest:
        np.matmul(left.T, right, out=out)
    else:
        products = left.reshape(blocks, _BLOCK, -1).transpose(0, 2, 1) @ right.reshape(blocks, _BLOCK, -1)
        np.add.reduce(products, axis=0, out=out)


def minibatch_rows(rows: int, minibatches: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffle the indices of ``rows`` samples and split them into minibatches.

    Large minibatches are rounded down to whole blocks of 128 rows, so a few samples may be left out.
    """
    order = rng.permutation(rows)
    if rows < _BLOCK * minibatches:
        return np.array_split(order, min(minibatches, rows))
    blocks = order[: rows - rows % _BLOCK].reshape(-1, _BLOCK)
    return [part.ravel() for part in np.array_split(blocks, minibatches)]


@compiled
def _add_bias(values: np.ndarray, bias: np.ndarray, floor: np.float32) -> None:
    """Set ``values`` to ``max(values + bias, floor)``. With a floor of 0 that includes a ReLU."""
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            value = values[i, j] + bias[j]
            values[i, j] = floor if value < floor else value


@compiled
def _activation_backward(
    gradient: np.ndarray, outputs: np.ndarray, relu: bool, bias_gradient: np.ndarray
) -> None:
    """Backpropagate ``gradient``, in place, through the ReLU or tanh that gave ``outputs``."""
    bias_gradient[:] = 0
    for i in range(gradient.shape[0]):
        for j in range(gradient.shape[1]):
            output = outputs[i, j]
            slope = (_ONE if output > 0 else _ZERO) if relu else _ONE - output * output
            gradient[i, j] *= slope
            bias_gradient[j] += gradient[i, j]


@compiled_with_sums
def _layer_norm_relu(
    values: np.ndarray, bias: np.ndarray, outputs: np.ndarray, inverse_stds: np.ndarray
) -> None:
    """Add the bias and standardise each row, in place (Ba, Kiros and Hinton, 2016, without gain or shift).

    Write the ReLU of the result to ``outputs``, and one over each row's deviation to ``inverse_stds``.
    """
    rows, width = values.shape
    for i in range(rows):
        total = _ZERO
        for j in range(width):
            total += values[i, j] + bias[j]
        mean = total / np.float32(width)
        squares = _ZERO
        for j in range(width):
            values[i, j] += bias[j] - mean
            squares += values[i, j] * values[i, j]
        inverse_stds[i] = _ONE / np.sqrt(squares / np.float32(width) + _LAYER_NORM_EPSILON)
    for i in range(rows):
        inverse_std = inverse_stds[i]
        for j in range(width):
            value = values[i, j] * inverse_std
            values[i, j] = value
            outputs[i, j] = _ZERO if value < _ZERO else value


@compiled_with_sums
def _layer_norm_relu_backward(
    gradient: np.ndarray, standardised: np.ndarray, inverse_stds: np.ndarray, bias_gradient: np.ndarray
) -> None:
    """Backpropagate ``gradient``, in place, through :func:`_layer_norm_relu`.

    With ``g`` the gradient behind the ReLU and ``y`` the standardised row, the result is
    ``(g - mean(g) - y * mean(g * y)) / std``.
    """
    rows, width = gradient.shape
    bias_gradient[:] = 0
    for i in range(rows):
        total = _ZERO
        projection = _ZERO
        for j in range(width):
            slope = gradient[i, j] * (_ONE if standardised[i, j] > 0 else _ZERO)
            gradient[i, j] = slope
            total += slope
            projection += slope * standardised[i, j]
        total /= np.float32(width)
        projection /= np.float32(width)
        inverse_std = inverse_stds[i]
        for j in range(width):
            slope = (gradient[i, j] - total - standardised[i, j] * projection) * inverse_std
            gradient[i, j] = slope
            bias_gradient[j] += slope


@compiled
def adam(
    parameters: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    step: int,
    rate: float,
    betas: tuple[float, float],
    epsilon: float,
) -> None:
    """Take the ``step``-th step of Adam (Kingma and Ba, 2015) *up* the gradient. All arrays are vectors."""
    keep_mean, new_mean = np.float32(betas[0]), np.float32(1 - betas[0])
    keep_square, new_square = np.float32(betas[1]), np.float32(1 - betas[1])
    size = np.float32(rate / (1 - betas[0] ** step))
    correction = np.float32(1 / (1 - betas[1] ** step))
    for i in range(len(parameters)):
        slope = gradient[i]
        first = keep_mean * mean[i] + new_mean * slope
        # The moments of a dead unit would decay to subnormal numbers, which are a hundred times slower.
        mean[i] = first if abs(first) > np.float32(1e-20) else _ZERO
        square[i] = keep_square * square[i] + new_square * slope * slope + np.float32(1e-30)
        parameters[i] += size * mean[i] / (np.sqrt(square[i] * correction) + np.float32(epsilon))


class MLPLayout:
    """Where each layer lies in a flat vector: its weights, (inputs, outputs) in row order, then its biases.

    Attributes:
        shapes: Each layer's (inputs, outputs).
        size: The number of parameters.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        self.shapes = list(pairwise(widths))
        self.size = sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def split(self, parameters: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return views of the weights and the biases in one vector, or in a row for each of a population."""
        weights = []
        biases = []
        start = 0
        for inputs, outputs in self.shapes:
            end = start + (inputs + 1) * outputs
            layer = parameters[..., start:end].reshape(*parameters.shape[:-1], inputs + 1, outputs)
            weights.append(layer[..., :-1, :])
            biases.append(layer[..., -1, :])
            start = end
        return weights, biases

    @staticmethod
    def join(weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> np.ndarray:
        """Flatten one network's weights and biases: the inverse of :meth:`split`."""
        return np.concatenate([np.vstack(layer).ravel() for layer in zip(weights, biases, strict=True)])


class Network(Stateful):
    """A multilayer perceptron with its optimiser. Products go to NumPy's BLAS, the rest to compiled loops.

    One step of training is :meth:`forward`, :meth:`backward` and :meth:`adam_step`. All arrays are float32.

    Args:
        widths: The sizes of the input, of each hidden layer and of the output.
        activation: ``"relu"``, ``"tanh"``, or ``"layer_norm_relu"`` for a layer normalisation before a ReLU.
        rng: Draws the first weights, with a variance of one over the layer's inputs.
        last_gain: A factor on the last layer's first weights.
        extra: The first values of free parameters that are trained with the rest, such as a log deviation.

    Attributes:
        parameters: One flat vector: the layers, and then the extra parameters.
        gradient: The gradient of the objective that :meth:`adam_step` ascends, in the same order.
        weights, biases: Views of each layer's part of ``parameters``.
    """

    saved: ClassVar = {"parameters": "parameters", "mean": "_mean", "square": "_square", "steps": "_steps"}

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        rng: np.random.Generator,
        last_gain: float,
        extra: Sequence[float] = (),
    ) -> None:
        self._layout = MLPLayout(widths)
        self._activation = activation
        self.parameters = np.concatenate([np.zeros(self._layout.size), extra], dtype=np.float32)
        self.weights, self.biases = self._layout.split(self.parameters)
        for weight in self.weights:
            weight[:] = rng.normal(0, len(weight) ** -0.5, weight.shape)
        self.weights[-1] *= last_gain

        self.gradient = np.zeros_like(self.parameters)
        self._weight_gradients, self._bias_gradients = self._layout.split(self.gradient)
        # Adam's state
        self._mean = np.zeros_like(self.parameters)
        self._square = np.zeros_like(self.parameters)
        self._steps = 0
        # What the latest forward pass left for backpropagation
        self._layer_inputs: list[np.ndarray] = []
        self._layer_norms: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def extra(self) -> np.ndarray:
        """A view of the extra parameters."""
        return self.parameters[self._layout.size :]

    @property
    def extra_gradient(self) -> np.ndarray:
        """A view of their gradient, which the caller sets."""
        return self.gradient[self._layout.size :]

    def restore(self, state: Mapping[str, Any]) -> None:
        super().restore(state)
        self.weights, self.biases = self._layout.split(self.parameters)

    def set_layers(self, weights: Sequence[np.ndarray], biases: Sequence[np.ndarray]) -> None:
        """Copy each layer's weights and biases in. Inputs that they lack, the last ones, get zero weights."""
        for own, given in zip([*self.weights, *self.biases], [*weights, *biases], strict=True):
            rows = given.reshape(-1, *own.shape[1:])
            own[:] = 0
            own[: len(rows)] = rows

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Map (rows, inputs) to (rows, outputs), and keep what backpropagation needs."""
        self._layer_inputs = []
        self._layer_norms = []
        values = inputs
        for weight, bias in zip(self.weights, self.biases, strict=True):
            self._layer_inputs.append(values)
            values = _product(values, weight)
            if weight is self.weights[-1]:
                _add_bias(values, bias, _NO_FLOOR)
            else:
                values = self._activate(values, bias)
        return values

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Apply :meth:`forward` to any number of rows, in pieces that stay in the processor's cache."""
        starts = range(0, len(inputs), _ROWS_IN_CACHE)
        return np.concatenate([self.forward(inputs[start : start + _ROWS_IN_CACHE]) for start in starts])

    def backward(self, output_gradient: np.ndarray) -> None:
        """Set the layers' part of ``gradient``, given the gradient by the last :meth:`forward`'s outputs."""
        gradient = output_gradient
        np.matmul(np.ones(len(gradient), dtype=np.float32), gradient, out=self._bias_gradients[-1])
        for layer in reversed(range(len(self.weights))):
            _sum_of_outer_products(self._layer_inputs[layer], gradient, self._weight_gradients[layer])
            if layer > 0:
                gradient = self._through_weights(layer, gradient)
                self._through_activation(layer - 1, gradient, self._bias_gradients[layer - 1])

    def input_gradient(self, output_gradient: np.ndarray) -> np.ndarray:
        """Return the gradient by the last :meth:`forward`'s inputs, given that by its outputs.

        This takes half the time of :meth:`backward`, and leaves ``gradient`` as it is.
        """
        gradient = output_gradient
        for layer in reversed(range(len(self.weights))):
            gradient = self._through_weights(layer, gradient)
            if layer > 0:
                self._through_activation(layer - 1, gradient, np.empty_like(self.biases[layer - 1]))
        return gradient

    def adam_step(self, learning_rate: float) -> None:
        """Take one step of Adam up ``gradient``."""
        self._steps += 1
        adam(self.parameters, self.gradient, self._mean, self._square, self._steps, learning_rate, *ADAM)

    def _activate(self, values: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """Add a hidden layer's bias and apply the activation. Overwrites ``values``."""
        if self._activation == "layer_norm_relu":
            outputs, inverse_stds = np.empty(values.shape, np.float32), np.empty(len(values), np.float32)
            _layer_norm_relu(values, bias, outputs, inverse_stds)
            self._layer_norms.append((values, inverse_stds))
            return outputs
        if self._activation == "relu":
            _add_bias(values, bias, _ZERO)
            return values
        _add_bias(values, bias, _NO_FLOOR)
        return np.tanh(values, out=values)

    def _through_weights(self, layer: int, gradient: np.ndarray) -> np.ndarray:
        return _product(gradient, self.weights[layer].T.copy())

    def _through_activation(self, layer: int, gradient: np.ndarray, bias_gradient: np.ndarray) -> None:
        """Backpropagate through a hidden layer's activation, in place, and sum the rows for its bias."""
        if self._activation == "layer_norm_relu":
            _layer_norm_relu_backward(gradient, *self._layer_norms[layer], bias_gradient)
        else:
            outputs = self._layer_inputs[layer + 1]
            _activation_backward(gradient, outputs, self._activation == "relu", bias_gradient)
