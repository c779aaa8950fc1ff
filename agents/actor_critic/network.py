"""A perceptron with its own backward pass and Adam, on one flat vector of parameters."""

from collections.abc import Sequence

import numpy as np

from agents.actor_critic import kernels
from agents.core.io.state import Stateful
from agents.core.ops.layout import MLPLayout

_NO_FLOOR, _RELU_FLOOR = np.float32(-np.inf), np.float32(0)


class Network(Stateful):
    """Matrix products go to NumPy's BLAS and the rest to :mod:`kernels`.

    Args:
        widths: Of the input, each hidden layer and the output.
        last_gain: The scale of the last layer's first weights, where the others' is 1.
        extra: The first values of free parameters that are trained with the rest.

    Attributes:
        parameters, gradient: Flat float32 vectors: the layers and then the extra parameters.
    """

    saved = ("parameters", "_mean", "_square", "_steps")

    def __init__(
        self,
        widths: Sequence[int],
        activation: str,
        rng: np.random.Generator,
        last_gain: float,
        extra: Sequence[float] = (),
    ) -> None:
        self._layout, self._relu = MLPLayout(widths), activation == "relu"
        self.parameters = np.concatenate([np.zeros(self._layout.size), extra], dtype=np.float32)
        self.gradient, self._mean, self._square = (np.zeros_like(self.parameters) for _ in range(3))
        self._steps = 0
        self._weight_gradients, self._bias_gradients = self._layout.split(self.gradient)
        self._layer_inputs: list[np.ndarray] = []
        weights = self.layers()[0]
        for weight in weights:
            weight[:] = rng.normal(0, len(weight) ** -0.5, weight.shape)
        weights[-1] *= last_gain

    def layers(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Views of each layer's weights, and of its biases."""
        return self._layout.split(self.parameters)

    @property
    def extra(self) -> np.ndarray:
        return self.parameters[self._layout.size :]

    @property
    def extra_gradient(self) -> np.ndarray:
        return self.gradient[self._layout.size :]

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, inputs) to (rows, outputs). Keeps what :meth:`backward` needs."""
        weights, biases = self.layers()
        self._layer_inputs = []
        for weight, bias in zip(weights, biases, strict=True):
            self._layer_inputs.append(inputs)
            inputs, hidden = inputs @ weight, weight is not weights[-1]
            kernels.add_bias(inputs, bias, _RELU_FLOOR if hidden and self._relu else _NO_FLOOR)
            if hidden and not self._relu:
                np.tanh(inputs, out=inputs)
        return inputs

    def outputs(self, inputs: np.ndarray) -> np.ndarray:
        """:meth:`forward` for any number of rows, in pieces that stay in the processor's cache."""
        return np.concatenate([self.forward(inputs[i : i + 1024]) for i in range(0, len(inputs), 1024)])

    def backward(self, by_outputs: np.ndarray) -> None:
        """Set the layers' ``gradient``, given the gradient by the last :meth:`forward`'s outputs."""
        weights = self.layers()[0]
        np.matmul(np.ones(len(by_outputs), dtype=np.float32), by_outputs, out=self._bias_gradients[-1])
        for layer in reversed(range(len(weights))):
            inputs = self._layer_inputs[layer]
            np.matmul(inputs.T, by_outputs, out=self._weight_gradients[layer])
            if layer:
                by_outputs = by_outputs @ np.ascontiguousarray(weights[layer].T)
                kernels.through_activation(by_outputs, inputs, self._relu, self._bias_gradients[layer - 1])

    def ascend(self, learning_rate: float) -> None:
        """One step of Adam up ``gradient``."""
        self._steps += 1
        kernels.adam(self.parameters, self.gradient, self._mean, self._square, self._steps, learning_rate)
