"""Small torch networks whose parameters are one NumPy vector, and the scaling of their inputs."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import flatten_space

from agents.vpg.tabular.ascent import Adam


class Network:
    """A ReLU perceptron, and ``extra`` free parameters after its own.

    One flat vector makes a step one operation, and the first weights come from the agent's own generator.
    """

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, extra: Sequence[float] = ()) -> None:
        layers = []
        for number, (inputs, outputs) in enumerate(pairwise(sizes), start=2):
            gain = 0.01 if number == len(sizes) else 1.0
            layers += [rng.normal(0, gain / np.sqrt(inputs), (inputs, outputs)), np.zeros(outputs)]
        layers.append(np.array(extra))
        self._shapes, self._sizes = [layer.shape for layer in layers], [layer.size for layer in layers]
        self._vector = np.concatenate([layer.ravel() for layer in layers], dtype=np.float32)
        self._tensor = torch.from_numpy(self._vector).requires_grad_()
        self._adam = Adam(self._vector, momentum=0.9, memory=0.999)

    def __call__(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The outputs, and the extra parameters."""
        *layers, extra = self._tensor.split(self._sizes)
        for index in range(0, len(layers), 2):
            weight = layers[index].view(self._shapes[index])
            inputs = torch.addmm(layers[index + 1], inputs.relu_() if index else inputs, weight)
        return inputs, extra

    def ascend(self, objective: torch.Tensor, step_size: float, adaptive: bool = True) -> None:
        gradient = torch.autograd.grad(objective, self._tensor)[0].numpy()
        if not np.isfinite(gradient).all():
            raise ValueError(
                "The gradient is NaN or infinite. Lower step_size, and check that observations are finite."
            )
        self._vector += step_size * (self._adam.direction(gradient) if adaptive else gradient)

    @property
    def arrays(self) -> list[np.ndarray]:
        """A copy of each layer's weights and biases in turn, then of the extra parameters."""
        parts = np.split(self._vector.copy(), np.cumsum(self._sizes)[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def assign(self, arrays: Sequence[np.ndarray]) -> None:
        self._vector[:] = np.concatenate([array.ravel() for array in arrays])

    def state(self) -> dict[str, Any]:
        return {"vector": self._vector.copy(), "adam": self._adam.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.assign([state["vector"]])
        self._adam.restore(state["adam"])


class Standardizer:
    """Shifts and scales observations by the mean and the deviation of all seen so far."""

    def __init__(self, space: Space) -> None:
        flat: Any = flatten_space(space)
        # An input that has hardly varied so far must not be magnified without bound.
        self._least = np.clip((flat.high.astype(float) - flat.low) / 8, 1e-6, 0.25)
        self.size = len(self._least)
        self.shift, self.scale = np.zeros(self.size, np.float32), np.ones(self.size, np.float32)
        self._count, self._sums = 0, np.zeros((2, self.size))

    def observe(self, rows: np.ndarray) -> None:
        sample = rows[:: max(len(rows) // 2048, 1)].astype(float)
        self._count += len(sample)
        self._sums = self._sums + np.array([sample.sum(axis=0), np.square(sample).sum(axis=0)])
        mean, square = self._sums / self._count
        deviation = np.maximum(np.sqrt(np.maximum(square - mean**2, 0)), self._least)
        self.shift, self.scale = mean.astype(np.float32), (1 / deviation).astype(np.float32)

    def state(self) -> dict[str, Any]:
        return {"count": self._count, "sums": self._sums, "shift": self.shift, "scale": self.scale}

    def restore(self, state: dict[str, Any]) -> None:
        self._count, self._sums = state["count"], state["sums"].reshape(2, self.size)
        self.shift, self.scale = state["shift"], state["scale"]
