"""Map the vectors that CCE searches to policies, and back: tables and networks.

A controller's are in :mod:`agents.cce.controller_parameters`.
"""

from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box, Discrete, Space, flatdim, flatten_space

from agents.base import spaces
from agents.cce.settings import MAX_AUTOMATIC_POPULATION, CCESettings
from agents.learning.nn import MLPLayout
from agents.learning.statistics import RunningMoments
from agents.policies.distributions import softmax
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.policies.table import TablePolicy
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP
from agents.simulators.actions import action_layout

MAX_ENTRIES = 2**27
"""The largest population times the number of parameters: half a gigabyte of float32."""
MAX_TABLE_ENTRIES = 2**23
"""The same for a table. An iteration draws every entry, and its episodes read only a few of them."""
# Wide enough that samples are nearly deterministic at first: near-uniform ones rarely meet a sparse reward.
_LOGIT_UNIT = 4.0
_DEAR_STEPS = 1e6  # for one episode a weight. A network then needs hundreds of millions
_INPUT_CLIP = 10.0  # standard deviations, as in Stable-Baselines3's VecNormalize
_ROWS_OBSERVED = 4096  # of an iteration: enough for a mean and a variance, and cheap beside playing it
_ROWS_ADOPTED = 100.0 * _ROWS_OBSERVED  # an adopted policy's scaling then drifts slowly


class Parameterization(ABC):
    """A set of policies indexed by a real vector, in units in which a deviation of 1 is a wide search.

    Attributes:
        size: The length of a vector.
        extent: If vectors are bounded, (size,): each entry lies between minus and plus this.
        moments: The running moments of the observations, if policies standardise them.
    """

    size: int
    extent: np.ndarray | None = None
    moments: RunningMoments | None = None

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Return the first mean of the search, (size,)."""
        return np.zeros(self.size)

    @abstractmethod
    def policy(self, vectors: np.ndarray) -> Policy:
        """Return the policy of a vector (size,), or the population of a matrix (members, size)."""

    @abstractmethod
    def vector(self, policy: Policy) -> np.ndarray:
        """Return the vector of one policy: the inverse of :meth:`policy`."""

    def observe(self, batch: EpisodeBatch) -> None:  # noqa: B027 - only networks have moments
        """Update :attr:`moments` from a population's episodes."""

    def columns(self, vector: np.ndarray) -> dict[str, float]:
        """Return the columns of the history that describe this vector."""
        return {}

    def describe(self, vector: np.ndarray) -> str:
        """Name this vector in a message."""
        return "one sample"

    def hyperparameters(self) -> dict[str, Any]:
        """Return the values chosen for settings that were left as None."""
        return {}


def _check_size(size: int, settings: CCESettings, most: int, remedy: str) -> None:
    population = settings.population or MAX_AUTOMATIC_POPULATION
    if size * population > most:
        raise ValueError(
            f"{population:,} policies of {size:,} parameters are past the limit of {most:,} numbers. {remedy}"
        )


class Tables(Parameterization):
    """A logit for each state and action."""

    def __init__(self, observation_space: Discrete, action_space: Discrete, settings: CCESettings) -> None:
        self._observation_space = observation_space
        self._action_space = action_space
        self._shape = (int(observation_space.n), int(action_space.n))
        self._stochastic = settings.stochastic is not False
        self.size = self._shape[0] * self._shape[1]
        remedy = "A table this large needs a gradient method, such as VPG, or a lower population."
        _check_size(self.size, settings, MAX_TABLE_ENTRIES, remedy)

    def policy(self, vectors: np.ndarray) -> TablePolicy:
        logits = _LOGIT_UNIT * vectors.reshape(*vectors.shape[:-1], *self._shape).astype(float)
        table = softmax(logits) if self._stochastic else np.eye(self._shape[1])[logits.argmax(axis=-1)]
        return TablePolicy(self._observation_space, self._action_space, table)

    def vector(self, policy: Policy) -> np.ndarray:
        assert isinstance(policy, TablePolicy)
        logits = np.log(np.maximum(policy.table, 1e-12)) / _LOGIT_UNIT if self._stochastic else policy.table
        return (logits - logits.mean(axis=1, keepdims=True)).ravel()

    def hyperparameters(self) -> dict[str, Any]:
        return {"stochastic": self._stochastic}


class Networks(Parameterization):
    """Perceptrons of one shape. A layer's weights and biases are its entries over ``sqrt(fan_in)``."""

    def __init__(self, problem: CMDP, settings: CCESettings) -> None:
        self._problem = problem
        self._settings = settings
        actions = action_layout(problem.action_space)
        if settings.stochastic and not actions.sizes:
            raise ValueError("stochastic=True needs Discrete actions; with Box actions CCE is deterministic.")
        self._head = actions.head(sampling=bool(settings.stochastic))

        inputs = flatdim(problem.observation_space)
        self._layout = MLPLayout([inputs, *settings.hidden, actions.outputs])
        self.size = self._layout.size
        _check_size(
            self.size, settings, MAX_ENTRIES, "Lower population or hidden, or shrink the observation."
        )
        self._units = np.concatenate(
            [np.full((fan_in + 1) * width, fan_in**-0.5, np.float32) for fan_in, width in self._layout.shapes]
        )

        # From all zeros the output is cubic in the offsets, and the first steps carry little signal. But a
        # random first layer that is narrower than its input discards part of it, which is worse.
        first_layer_is_wide = inputs <= self._layout.shapes[0][1]
        self._init_scale = float(first_layer_is_wide) if settings.init_scale is None else settings.init_scale

        features = flatten_space(problem.observation_space)
        assert isinstance(features, Box)
        # All inputs or none: beside standardised ones, a sparse input in [0, 1] is too faint to be found.
        has_unit_range = (features.high == 1) & np.isin(features.low, (0, -1))
        normalize = settings.normalize_observations
        if normalize or (normalize is None and not has_unit_range.all()):
            self.moments = RunningMoments(inputs)
        self._dtype = spaces.feature_dtype(problem.observation_space)

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the hidden layers with the deviation ``init_scale``. The last layer is zero."""
        vector = np.zeros(self.size)
        if self._init_scale:
            fan_in, outputs = self._layout.shapes[-1]
            hidden = self.size - (fan_in + 1) * outputs
            vector[:hidden] = self._init_scale * rng.standard_normal(hidden)
        return vector

    def policy(self, vectors: np.ndarray) -> NetworkPolicy:
        weights, biases = self._layout.split(np.multiply(vectors, self._units, dtype=np.float32))
        shift, scale = self._shift_and_scale()
        return NetworkPolicy(
            self._problem.observation_space,
            self._problem.action_space,
            weights,
            biases,
            self._settings.activation,
            self._head,
            shift=shift,
            scale=scale,
            clip=None if shift is None else _INPUT_CLIP,
        )

    def _shift_and_scale(self) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        moments = self.moments
        if moments is None or not moments.count:
            return None, None
        # A feature that has varied by rounding alone is shifted but not magnified.
        rounding = np.finfo(self._dtype).eps * np.abs(moments.mean)
        is_constant = np.sqrt(moments.variance) <= 4 * rounding + np.finfo(np.float32).tiny
        least_deviation = np.where(is_constant, np.maximum(np.abs(moments.mean), 1), 0)
        return moments.shift_and_scale(least_deviation)

    def vector(self, policy: Policy) -> np.ndarray:
        """Invert :meth:`policy`. If no observation has been seen yet, take over the policy's scaling too."""
        assert isinstance(policy, NetworkPolicy)
        is_scaled = policy.shift is not None and policy.scale is not None
        if is_scaled and self.moments is not None and not self.moments.count:
            self.moments.count = _ROWS_ADOPTED
            self.moments.mean = np.array(policy.shift, dtype=float)
            self.moments.variance = np.array(policy.scale, dtype=float) ** -2
        roots = [len(weights) ** 0.5 for weights in policy.weights]
        return self._layout.join(
            [weights * root for weights, root in zip(policy.weights, roots, strict=True)],
            [biases * root for biases, root in zip(policy.biases, roots, strict=True)],
        )

    def observe(self, batch: EpisodeBatch) -> None:
        if self.moments is None:
            return
        ends = batch.lengths.cumsum()
        steps = np.arange(0, ends[-1], max(ends[-1] // _ROWS_OBSERVED, 1))  # of all episodes, end to end
        episodes = ends.searchsorted(steps, side="right")
        times = steps - (ends - batch.lengths)[episodes]
        seen = spaces.map_leaves(lambda x: x[times, episodes], batch.observations)
        self.moments.update(spaces.features(self._problem.observation_space, seen, self._dtype))

    def hyperparameters(self) -> dict[str, Any]:
        return {
            "init_scale": self._init_scale,
            "stochastic": bool(self._settings.stochastic),
            "normalize_observations": self.moments is not None,
        }


def network_is_too_dear(observation_space: Space, action_space: Space, time_limit: int) -> bool:
    """Return whether a linear policy should take the default network's place (Mania et al., 2018).

    A pair of episodes gives the search one number, however long they are, and every weight needs many. With
    many inputs and long episodes, the noise in the weights outweighs what hidden layers could add.
    """
    inputs, hidden = flatdim(observation_space), CCESettings.hidden
    weights = MLPLayout([inputs, *hidden, action_layout(action_space).outputs]).size
    return inputs > hidden[0] and weights * time_limit > _DEAR_STEPS


def table_or_network(problem: CMDP, settings: CCESettings) -> Parameterization:
    """Return tables where observations and actions are both Discrete, and otherwise networks."""
    if spaces.is_tabular(problem.observation_space, problem.action_space):
        return Tables(
            cast(Discrete, problem.observation_space), cast(Discrete, problem.action_space), settings
        )
    return Networks(problem, settings)
