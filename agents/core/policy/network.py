"""A policy that is a multilayer perceptron."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import flatdim

from agents.core import checks, spaces
from agents.core.policy.actions import ActionLayout, action_layout
from agents.core.policy.base import Noise, Policy
from agents.core.policy.distributions import Categorical, Gaussian


@dataclass(frozen=True, eq=False)
class NetworkPolicy(Policy):
    """A multilayer perceptron on the flattened observation.

    Attributes:
        weights: For each layer, float32 of shape (inputs, outputs) or (members, inputs, outputs).
        biases: For each layer, float32 of shape (outputs,) or (members, outputs).
        activation: Of the hidden layers: ``"relu"`` or ``"tanh"``.
        head: ``"gaussian"`` and ``"softmax"`` sample each choice from the softmax of its logits.
            ``"tanh"`` and ``"argmax"`` take the largest, and ``"tanh"`` squashes bounded real outputs.
            :meth:`ActionLayout.head` names the one for a space.
        log_std: If given, (reals,): the log deviation of Gaussian noise, added after the head.
        shift, scale: If given, the input is ``(features - shift) * scale``. Where ``shift`` is float64 and
            the observations hold more than float32 does, this is computed in float64, so that a
            reading with a large offset keeps its small changes.
        clip: If given, the input is then clipped to [-clip, clip].
    """

    observation_space: Space
    action_space: Space
    weights: Sequence[np.ndarray]
    biases: Sequence[np.ndarray]
    activation: str
    head: str
    log_std: np.ndarray | None = None
    shift: np.ndarray | None = None
    scale: np.ndarray | None = None
    clip: float | None = None
    _expanded: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list, init=False, repr=False)

    def check(self) -> None:
        """Raise unless this is one whole policy for its spaces. For what was read from a file."""
        checks.choice("activation", self.activation, ("relu", "tanh"))
        checks.choice("head", self.head, (self.layout.head(sampling=False), self.layout.head(sampling=True)))
        widths = [flatdim(self.observation_space), *map(len, self.biases[:-1]), self.layout.outputs]
        arrays: list[Any] = [*zip(self.weights, pairwise(widths), strict=True)]
        arrays += zip(self.biases, [(width,) for width in widths[1:]], strict=True)
        if self.shift is not None:
            arrays += [(self.shift, (widths[0],)), (self.scale, (widths[0],))]
        if self.log_std is not None:
            arrays.append((self.log_std, (self.layout.reals,)))
        if self.clip is not None and not self.clip > 0:
            raise ValueError("its inputs are clipped to an empty range")
        if not all(array.shape == shape and np.isfinite(array).all() for array, shape in arrays):
            raise ValueError("its network does not fit its spaces")

    @property
    def members(self) -> int:
        return len(self.weights[0]) if self.weights[0].ndim == 3 else 1

    def take(self, members: np.ndarray) -> "NetworkPolicy":
        if self.weights[0].ndim == 2:
            return self
        return replace(
            self, weights=[w[members] for w in self.weights], biases=[b[members] for b in self.biases]
        )

    @cached_property
    def layout(self) -> ActionLayout:
        return action_layout(self.action_space)

    @cached_property
    def gaussian(self) -> Gaussian:
        return Gaussian(self.layout.bounded & (self.head == "tanh"), self.log_std)

    @cached_property
    def categorical(self) -> Categorical:
        return Categorical(self.layout.sizes)

    @cached_property
    def input_dtype(self) -> type[np.floating]:
        """The precision in which observations are shifted and scaled."""
        precise = self.shift is not None and self.shift.dtype == np.float64
        return spaces.feature_dtype(self.observation_space) if precise else np.float32

    def _full_size(self, rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's bias, and zeros, for so many rows a member. Broadcasting is four times slower."""
        if not self._expanded or self._expanded[0][0].shape[-2] != rows:
            full = [np.repeat(bias[..., None, :], rows, axis=-2) for bias in self.biases]
            self._expanded[:] = [(bias, np.zeros_like(bias)) for bias in full]
        return self._expanded

    def inputs(self, observations: Any) -> np.ndarray:
        """What the first layer sees: float32, (rows, features)."""
        dtype = self.input_dtype
        x = spaces.features(self.observation_space, observations, dtype)
        if self.shift is not None and self.scale is not None:
            x = x - self.shift.astype(dtype, copy=False)
            x *= self.scale.astype(dtype, copy=False)
        if self.clip is not None:
            x = x.clip(-self.clip, self.clip)
        return x.astype(np.float32, copy=False)

    def outputs(self, observations: Any) -> np.ndarray:
        """The last layer before the head, (rows, outputs): one batched product for each layer."""
        return self.forward(self.inputs(observations))

    def forward(self, x: np.ndarray) -> np.ndarray:
        """The layers alone: from :meth:`inputs` to :meth:`outputs`."""
        x = x.reshape(self.members, -1, x.shape[1])
        for layer, (bias, zeros) in enumerate(self._full_size(x.shape[1])):
            x = x @ self.weights[layer]
            x += bias
            if layer < len(self.weights) - 1:
                x = np.maximum(x, zeros, out=x) if self.activation == "relu" else np.tanh(x, out=x)
        return x.reshape(-1, x.shape[2])

    @property
    def _greedy(self) -> bool:
        return self.head in ("tanh", "argmax")

    @property
    def is_random(self) -> bool:
        """Whether noise can change an action."""
        return self.log_std is not None or (bool(self.layout.sizes) and not self._greedy)

    def probabilities(self, observations: Any, masks: np.ndarray | None = None) -> np.ndarray:
        """Of each action within its categorical group, (rows, sum(sizes))."""
        logits = self.outputs(observations)[:, self.layout.reals :]
        return self.categorical.probabilities(logits, masks, self._greedy)

    def choose(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        return self.choose_from(self.outputs(observations), noise, masks)

    def choose_from(
        self, outputs: np.ndarray, noise: Noise | None, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """The head alone: from :meth:`outputs` to raw actions."""
        layout = self.layout
        if layout.reals:
            means = outputs[:, : layout.reals]
            reals = self.gaussian.mode(means) if noise is None else self.gaussian.sample(means, noise)
            if not layout.sizes:
                return reals
        logits = outputs[:, layout.reals :]
        if noise is None or self._greedy:
            indices = self.categorical.mode(logits, masks)
        else:
            indices = self.categorical.sample(logits, noise, masks)
        if layout.reals:
            return np.concatenate([reals, indices], axis=1, dtype=np.float32)
        return indices[:, 0] if layout.discrete else indices

    def to_actions(self, choices: np.ndarray) -> Any:
        return self.layout.to_actions(choices)
