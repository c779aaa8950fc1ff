"""Policies in NumPy alone. Every agent hands out one of these, however it was trained.

A policy may be a population: its parameters then have a leading axis of ``members``, and a batch of
observations holds the same number of rows for each member, one member after another.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, flatdim

from agents.core import checks, spaces


class Noise:
    """The random numbers with which a policy samples, one row for each lane of a batch.

    Lanes that play the same episode get the same numbers. Members of a population are thus compared
    under the same luck, and a result does not depend on how the lanes are split over processes.
    """

    def __init__(self, rng: np.random.Generator, episodes: int, episode_of_lane: np.ndarray | None = None):
        self._rng = rng
        self._episodes = episodes
        self._lanes = slice(None) if episode_of_lane is None else episode_of_lane

    def uniform(self) -> np.ndarray:
        return self._rng.random(self._episodes)[self._lanes]

    def normal(self, size: int) -> np.ndarray:
        return self._rng.standard_normal((self._episodes, size), dtype=np.float32)[self._lanes]


class Policy(ABC):
    """Maps a batch of observations to *choices*, and choices to the environment's actions.

    A choice is what a learner differentiates: an action's index from 0, or a real action before it is
    clipped and scaled from [-1, 1] to its bounds.
    """

    @property
    def members(self) -> int:
        return 1

    def take(self, members: np.ndarray) -> "Policy":
        """The population of the given members."""
        return self

    def begin_episodes(self) -> None:  # noqa: B027 - only a policy with memory has anything to do
        """Called before the first step of a batch of episodes."""

    @abstractmethod
    def choose(self, observations: Any, noise: Noise | None) -> np.ndarray:
        """Sample a choice for each row, or with no noise take the most likely one."""

    def to_actions(self, choices: np.ndarray) -> np.ndarray:
        return choices


def softmax(logits: np.ndarray) -> np.ndarray:
    """Probabilities along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _draw(thresholds: np.ndarray, noise: Noise) -> np.ndarray:
    """Inverse-CDF sampling. ``thresholds`` is (actions - 1, rows): the cumulative probabilities."""
    return (thresholds <= noise.uniform()).sum(axis=0)


@dataclass(frozen=True, eq=False)
class TablePolicy(Policy):
    """A table of action probabilities, of shape (states, actions) or (members, states, actions)."""

    observation_space: Discrete
    action_space: Discrete
    table: np.ndarray

    def check(self) -> None:
        """Raise unless this is one whole policy for its spaces. For what was read from a file."""
        fits = self.table.shape == (self.observation_space.n, self.action_space.n)
        if not (fits and (self.table >= 0).all() and np.allclose(self.table.sum(axis=1), 1, atol=1e-4)):
            raise ValueError("its table is not one of probabilities for its spaces")

    @property
    def members(self) -> int:
        return len(self.table) if self.table.ndim == 3 else 1

    def take(self, members: np.ndarray) -> "TablePolicy":
        return replace(self, table=self.table[members]) if self.table.ndim == 3 else self

    @cached_property
    def _flat(self) -> np.ndarray:
        return self.table.reshape(-1, self.table.shape[-1])

    @cached_property
    def _thresholds(self) -> np.ndarray:
        return np.ascontiguousarray(self._flat.cumsum(axis=1)[:, :-1].T)

    def _rows(self, observations: np.ndarray) -> np.ndarray:
        start = self.observation_space.start
        rows = observations - start if start else observations
        if self.table.ndim == 2:
            return rows
        offsets = np.arange(self.members)[:, None] * self.table.shape[1]
        return (rows.reshape(self.members, -1) + offsets).ravel()

    def probabilities(self, observations: np.ndarray) -> np.ndarray:
        return self._flat[self._rows(observations)]

    def choose(self, observations: np.ndarray, noise: Noise | None) -> np.ndarray:
        if noise is None:
            return self.probabilities(observations).argmax(axis=1)
        return _draw(self._thresholds.take(self._rows(observations), axis=1), noise)

    def to_actions(self, choices: np.ndarray) -> np.ndarray:
        return choices + self.action_space.start if self.action_space.start else choices


class ActionScale:
    """Maps flat choices in [-1, 1] to a Box. A dimension that lacks a bound is clipped but not scaled."""

    def __init__(self, space: Box) -> None:
        self._space = space
        self._low, self._high = space.low.ravel(), space.high.ravel()
        self.bounded = (self._low > -1e30) & (self._high < 1e30)
        low, high = np.where(self.bounded, self._low, -1), np.where(self.bounded, self._high, 1)
        self.centre, self.radius = (high + low) / 2, (high - low) / 2
        self._is_unit = bool((self._low == -1).all() and (self._high == 1).all())

    def __call__(self, choices: np.ndarray) -> np.ndarray:
        if self._is_unit:
            actions = np.minimum(np.maximum(choices, -1), 1)
        else:
            actions = np.clip(self.centre + self.radius * choices, self._low, self._high)
        return actions.astype(self._space.dtype, copy=False).reshape(-1, *self._space.shape)


@dataclass(frozen=True, eq=False)
class NetworkPolicy(Policy):
    """A multilayer perceptron on the flattened observation.

    Attributes:
        weights: For each layer, float32 of shape (inputs, outputs) or (members, inputs, outputs).
        biases: For each layer, float32 of shape (outputs,) or (members, outputs).
        activation: Of the hidden layers: ``"relu"`` or ``"tanh"``.
        head: For Box actions ``"tanh"`` (the output is squashed) or ``"gaussian"`` (it is not); for
            Discrete actions ``"argmax"`` or ``"softmax"``.
        log_std: If given, the log deviation of Gaussian noise on a Box action, added after the head.
        shift, scale: If given, the input is ``(features - shift) * scale``.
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
    _expanded: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list, init=False, repr=False)

    def check(self) -> None:
        """Raise unless this is one whole policy for its spaces. For what was read from a file."""
        checks.choice("activation", self.activation, ("relu", "tanh"))
        discrete = isinstance(self.action_space, Discrete)
        checks.choice("head", self.head, ("argmax", "softmax") if discrete else ("tanh", "gaussian"))
        widths = [flatdim(self.observation_space), *map(len, self.biases[:-1]), flatdim(self.action_space)]
        arrays: list[Any] = [*zip(self.weights, pairwise(widths), strict=True)]
        arrays += zip(self.biases, [(width,) for width in widths[1:]], strict=True)
        if self.shift is not None:
            arrays += [(self.shift, (widths[0],)), (self.scale, (widths[0],))]
        if self.log_std is not None:
            arrays.append((self.log_std, (widths[-1],)))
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
    def _action_scale(self) -> ActionScale:
        return ActionScale(self.action_space)  # type: ignore[arg-type]

    def _full_size(self, rows: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each layer's bias, and zeros, for so many rows a member. Broadcasting is four times slower."""
        if not self._expanded or self._expanded[0][0].shape[-2] != rows:
            full = [np.repeat(bias[..., None, :], rows, axis=-2) for bias in self.biases]
            self._expanded[:] = [(bias, np.zeros_like(bias)) for bias in full]
        return self._expanded

    def outputs(self, observations: Any) -> np.ndarray:
        """The last layer before the head, (rows, outputs): one batched product for each layer."""
        x = spaces.features(self.observation_space, observations)
        if self.shift is not None:
            x = (x - self.shift) * self.scale
        x = x.reshape(self.members, -1, x.shape[1])
        for layer, (bias, zeros) in enumerate(self._full_size(x.shape[1])):
            x = x @ self.weights[layer]
            x += bias
            if layer < len(self.weights) - 1:
                x = np.maximum(x, zeros, out=x) if self.activation == "relu" else np.tanh(x, out=x)
        return x.reshape(-1, x.shape[2])

    def probabilities(self, observations: Any) -> np.ndarray:
        outputs = self.outputs(observations)
        if self.head == "argmax":
            return np.eye(outputs.shape[1])[outputs.argmax(axis=1)]
        return softmax(outputs.astype(np.float64))

    def choose(self, observations: Any, noise: Noise | None) -> np.ndarray:
        outputs = self.outputs(observations)
        if self.head == "tanh":
            bounded = self._action_scale.bounded
            outputs = np.tanh(outputs) if bounded.all() else np.where(bounded, np.tanh(outputs), outputs)
        if self.head in ("tanh", "gaussian"):
            if noise is None or self.log_std is None:
                return outputs
            return outputs + np.exp(self.log_std) * noise.normal(outputs.shape[1])
        if self.head == "argmax" or noise is None:
            return outputs.argmax(axis=1)
        return _draw(softmax(outputs).cumsum(axis=1)[:, :-1].T, noise)

    def to_actions(self, choices: np.ndarray) -> np.ndarray:
        if isinstance(self.action_space, Discrete):
            return choices + self.action_space.start
        return self._action_scale(choices)


StoredPolicy = TablePolicy | NetworkPolicy


def encode(policy: StoredPolicy) -> dict[str, Any]:
    """The policy, without its spaces, as arrays and JSON values."""
    if isinstance(policy, TablePolicy):
        return {"kind": "table", "table": policy.table}
    names = ("weights", "biases", "activation", "head", "log_std", "shift", "scale")
    return {"kind": "network", **{name: getattr(policy, name) for name in names}}


def decode(stored: Mapping[str, Any], observation_space: Any, action_space: Any) -> StoredPolicy:
    """The inverse of :func:`encode`."""
    kinds: dict[str, Any] = {"table": TablePolicy, "network": NetworkPolicy}
    fields = dict(stored)
    return kinds[fields.pop("kind")](observation_space, action_space, **fields)
