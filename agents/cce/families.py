"""Families of policies: from a vector of parameters, or a matrix of them, to a policy, and back."""

from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, flatdim

from agents.cce.settings import CCESettings
from agents.core import spaces
from agents.core.policy import NetworkPolicy, TablePolicy, softmax
from agents.core.problem import Problem
from agents.core.rollout.episodes import Rollouts

MAX_ENTRIES = 2**27
"""The largest population times the number of parameters."""
# Wide enough that samples are nearly deterministic at first: near-uniform ones rarely meet a sparse reward.
_LOGIT_UNIT = 4.0


class Tables:
    """A logit for each state and action."""

    def __init__(self, problem: Problem, settings: CCESettings) -> None:
        self._spaces: Any = problem.observation_space, problem.action_space
        self._shape = flatdim(problem.observation_space), flatdim(problem.action_space)
        self._stochastic = settings.stochastic is not False
        self.size = int(np.prod(self._shape))

    def policy(self, parameters: np.ndarray) -> TablePolicy:
        logits = _LOGIT_UNIT * parameters.reshape(*parameters.shape[:-1], *self._shape).astype(float)
        table = softmax(logits) if self._stochastic else np.eye(self._shape[1])[logits.argmax(axis=-1)]
        return TablePolicy(self._spaces[0], self._spaces[1], table)

    def parameters(self, policy: Any) -> np.ndarray:
        logits = np.log(np.maximum(policy.table, 1e-12)) / _LOGIT_UNIT if self._stochastic else policy.table
        return (logits - logits.mean(axis=1, keepdims=True)).ravel()


class Networks:
    """Perceptrons of one shape.

    Attributes:
        moments: With normalisation, the count, sum and sum of squares of each input so far, (3, inputs).
    """

    def __init__(self, problem: Problem, settings: CCESettings) -> None:
        self._problem, self._activation = problem, settings.activation
        if isinstance(problem.action_space, Discrete):
            self._head = "softmax" if settings.stochastic else "argmax"
        elif settings.stochastic:
            raise ValueError("stochastic=True needs Discrete actions; with Box actions CCE is deterministic.")
        else:
            self._head = "tanh"
        widths = [flatdim(problem.observation_space), *settings.hidden, flatdim(problem.action_space)]
        self._layers = list(pairwise(widths))
        self.size = sum((inputs + 1) * outputs for inputs, outputs in self._layers)
        self.moments = np.zeros((3, widths[0])) if settings.normalize_observations else None

    def policy(self, parameters: np.ndarray) -> NetworkPolicy:
        weights, biases, start = [], [], 0
        for inputs, outputs in self._layers:
            block = parameters[..., start : start + (inputs + 1) * outputs]
            block = np.multiply(block, inputs**-0.5, dtype=np.float32).reshape(*block.shape[:-1], -1, outputs)
            weights.append(block[..., :-1, :])
            biases.append(block[..., -1, :])
            start += (inputs + 1) * outputs
        shift = scale = None
        if self.moments is not None and self.moments.any():
            mean, square = self.moments[1:] / self.moments[0]
            shift, scale = np.array(
                [mean, (np.maximum(square - mean**2, 0) + 1e-4) ** -0.5], dtype=np.float32
            )
        problem = self._problem
        return NetworkPolicy(
            problem.observation_space,
            problem.action_space,
            weights,
            biases,
            self._activation,
            self._head,
            shift=shift,
            scale=scale,
        )

    def parameters(self, policy: Any) -> np.ndarray:
        layers = zip(policy.weights, policy.biases, strict=True)
        return np.concatenate([np.vstack([w, b]).ravel() * len(w) ** 0.5 for w, b in layers])

    def observe(self, rollouts: Rollouts) -> None:
        seen = spaces.map_leaves(lambda x: x[:-1][rollouts.active], rollouts.observations)
        x = spaces.features(self._problem.observation_space, seen).astype(float)
        self.moments = self.moments + np.array(
            [np.full(x.shape[1], len(x)), x.sum(axis=0), (x**2).sum(axis=0)]
        )


def family_for(problem: Problem, settings: CCESettings) -> Tables | Networks:
    finite = isinstance(problem.observation_space, Discrete) and isinstance(problem.action_space, Discrete)
    family = Tables(problem, settings) if finite else Networks(problem, settings)
    if family.size * settings.population > MAX_ENTRIES:
        raise ValueError(
            f"{settings.population:,} policies of {family.size:,} parameters are past the limit of "
            f"{MAX_ENTRIES:,} numbers. Lower population or hidden, or shrink the observation."
        )
    return family
