"""A multilayer perceptron as a policy, in NumPy alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, flatdim

from agents.base import checks, spaces
from agents.policies.distributions import Categorical, DiagGaussian, Noise
from agents.policies.lanes import LANES, ROWS
from agents.policies.policy import Policy, SingleRow, no_shortcut
from agents.policies.single_row import (
    FlatNetwork,
    continuous_action,
    discrete_action,
    feature_reader,
    room_for_units,
)
from agents.simulators.actions import ActionScale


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

    kind = "network"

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

    def state_dict(self) -> dict[str, Any]:
        names = ("weights", "biases", "activation", "head", "log_std", "shift", "scale", "clip")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Space, action_space: Space) -> Self:
        policy = cls(observation_space, action_space, **state)
        policy.check()
        return policy

    def check(self) -> None:
        """Raise unless this is one whole policy for its spaces."""
        checks.choice("activation", self.activation, ("relu", "tanh"))
        checks.choice("head", self.head, (self.layout.head(sampling=False), self.layout.head(sampling=True)))
        widths = [flatdim(self.observation_space), *map(len, self.biases[:-1]), self.layout.outputs]
        arrays: list[Any] = [*zip(self.weights, pairwise(widths), strict=True)]
        arrays += zip(self.biases, [(width,) for width in widths[1:]], strict=True)
        if self.shift is not None:
            arrays += [(self.shift, (widths[0],)), (self.scale, (widths[0],))]
        if self.log_std is not None:
            arrays.append((self.log_std, (self.layout.continuous_dims,)))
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
    def gaussian(self) -> DiagGaussian:
        return DiagGaussian(self.layout.bounded & (self.head == "tanh"), self.log_std)

    @cached_property
    def categorical(self) -> Categorical:
        return Categorical(self.layout.sizes)

    @cached_property
    def input_dtype(self) -> type[np.floating]:
        """The precision in which observations are shifted and scaled."""
        precise = self.shift is not None and self.shift.dtype == np.float64
        return spaces.feature_dtype(self.observation_space) if precise else np.float32

    def _full_size(self, rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each layer's bias, and zeros, repeated for each row. Broadcasting is four times slower."""
        if not self._expanded or self._expanded[0][0].shape[-2] != rows:
            full = [np.repeat(bias[..., None, :], rows, axis=-2) for bias in self.biases]
            self._expanded[:] = [(bias, np.zeros_like(bias)) for bias in full]
        return self._expanded

    def inputs(self, observations: Any) -> np.ndarray:
        """Flatten and normalise observations into the first layer's input: float32, (rows, features)."""
        dtype = self.input_dtype
        x = spaces.features(self.observation_space, observations, dtype)
        if self.shift is not None:
            shift, scale = self._shift_and_scale
            x = x - shift
            x *= scale
        if self.clip is not None:
            x = x.clip(-self.clip, self.clip)
        return x.astype(np.float32, copy=False)

    def outputs(self, observations: Any) -> np.ndarray:
        """Return the last layer's outputs, before the head: (rows, outputs)."""
        return self.forward(self.inputs(observations))

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Apply the layers to :meth:`inputs`, with one batched product for each."""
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
        """Return the probability of each action within its categorical group, (rows, sum(sizes))."""
        logits = self.outputs(observations)[:, self.layout.continuous_dims :]
        return self.categorical.probabilities(logits, masks, self._greedy)

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        return self.sample_from(self.outputs(observations), noise, masks)

    @cached_property
    def single_row(self) -> SingleRow:
        # A subclass may act in any other way, so it takes the shortcut only by its own choice.
        return (compile_single_row(self) if type(self) is NetworkPolicy else None) or no_shortcut

    @cached_property
    def _shift_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.shift, self.input_dtype), np.asarray(self.scale, self.input_dtype)

    def sample_from(
        self, outputs: np.ndarray, noise: Noise | None, masks: np.ndarray | None = None
    ) -> np.ndarray:
        """Sample raw actions from the distribution that :meth:`outputs` describes."""
        layout = self.layout
        if layout.continuous_dims:
            means = outputs[:, : layout.continuous_dims]
            reals = self.gaussian.mode(means) if noise is None else self.gaussian.sample(means, noise)
            if not layout.sizes:
                return reals
        logits = outputs[:, layout.continuous_dims :]
        if noise is None or self._greedy:
            indices = self.categorical.mode(logits, masks)
        else:
            indices = self.categorical.sample(logits, noise, masks)
        if layout.continuous_dims:
            return np.concatenate([reals, indices], axis=1, dtype=np.float32)
        return indices[:, 0] if layout.discrete else indices

    def to_actions(self, choices: np.ndarray) -> Any:
        return self.layout.to_actions(choices)


def flat_network(policy: NetworkPolicy) -> FlatNetwork:
    """Return a network or a population as compiled code reads it."""
    inputs, widths = policy.weights[0].shape[-2], [bias.shape[-1] for bias in policy.biases]
    scaling = np.array([[0], [1], [policy.clip or np.inf]], policy.input_dtype).repeat(inputs, axis=1)
    if policy.shift is not None:
        scaling[:2] = policy.shift, policy.scale
    layers = zip(policy.weights, policy.biases, strict=True)
    rows = [array.reshape(policy.members, -1) for layer in layers for array in layer]
    size = sum(row.shape[1] for row in rows)
    total = policy.members * LANES * (size // LANES + 2)
    room = np.empty(total + LANES, np.float32)
    skipped = -room.ctypes.data // room.itemsize % LANES  # Numbers that span two cache lines load slowly.
    parameters = room[skipped : skipped + total].reshape(policy.members, -1)
    np.concatenate(rows, axis=1, out=parameters[:, :size])
    parameters[:, size:] = 0
    sizes = np.array([policy.activation == "relu", *widths])
    return FlatNetwork(scaling, parameters, sizes, room_for_units(ROWS, inputs, sizes))


def gaussian_head(policy: NetworkPolicy) -> np.ndarray:
    """Return the ``head`` with which compiled code turns outputs into the actions of a Box."""
    box = policy.layout.leaves[0].decode
    assert isinstance(box, ActionScale)
    deviation = np.zeros(len(box.low)) if policy.log_std is None else np.exp(policy.log_std)
    return np.array([policy.gaussian.squashed, deviation, box.centre, box.radius, box.low, box.high], float)


def compile_single_row(policy: NetworkPolicy) -> SingleRow | None:
    """Return the policy as a function of one row, or None unless its spaces are among the usual ones."""
    read, space = feature_reader(policy.observation_space, np.dtype(policy.input_dtype)), policy.action_space
    if read is None or policy.weights[0].ndim != 2:
        return None
    scaling, parameters, sizes, _ = flat_network(policy)
    is_random = policy.is_random

    if isinstance(space, Discrete):
        actions = list(policy.to_actions(np.arange(space.n)))

        def choose(observation: Any, rng: np.random.Generator | None) -> Any:
            if (features := read(observation)) is None:
                return None
            uniform = rng.random() if is_random and rng is not None else -1.0
            index = discrete_action(features, scaling, parameters, sizes, uniform)
            return None if index < 0 else actions[index]

        return choose

    if not (isinstance(space, Box) and space.dtype in (np.float32, np.float64) and len(space.shape) == 1):
        return None
    head, size, dtype = gaussian_head(policy), space.shape[0], space.dtype

    def steer(observation: Any, rng: np.random.Generator | None) -> Any:
        if (features := read(observation)) is None:
            return None
        action = rng.standard_normal(size, dtype) if is_random and rng is not None else np.zeros(size, dtype)
        return action if continuous_action(features, scaling, parameters, sizes, head, action) else None

    return steer
