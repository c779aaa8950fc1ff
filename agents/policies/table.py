"""A table of action probabilities as a policy."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Discrete

from agents.policies.distributions import Noise, draw
from agents.policies.policy import Policy, SingleRow, no_shortcut


@dataclass(frozen=True, eq=False)
class TablePolicy(Policy):
    """A table of action probabilities, of shape (states, actions) or (members, states, actions)."""

    kind = "table"

    observation_space: Discrete
    action_space: Discrete
    table: np.ndarray

    def state_dict(self) -> dict[str, Any]:
        return {"table": self.table}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Any, action_space: Any) -> Self:
        policy = cls(observation_space, action_space, state["table"])
        policy.check()
        return policy

    def check(self) -> None:
        """Raise unless this is one whole policy for its spaces."""
        fits = self.table.shape == (self.observation_space.n, self.action_space.n)
        if not (fits and (self.table >= 0).all() and np.allclose(self.table.sum(axis=1), 1, atol=1e-4)):
            raise ValueError("its table is not one of probabilities for its spaces")

    @property
    def members(self) -> int:
        return len(self.table) if self.table.ndim == 3 else 1

    def take(self, members: np.ndarray) -> "TablePolicy":
        return replace(self, table=self.table[members]) if self.table.ndim == 3 else self

    @property
    def is_random(self) -> bool:
        """Whether noise can change an action."""
        return bool((np.count_nonzero(self.table, axis=-1) > 1).any())

    @cached_property
    def _flat(self) -> np.ndarray:
        return self.table.reshape(-1, self.table.shape[-1])

    @cached_property
    def _thresholds(self) -> np.ndarray:
        return np.ascontiguousarray(self._flat.cumsum(axis=1)[:, :-1].T)

    @cached_property
    def single_row(self) -> SingleRow:
        if type(self) is not TablePolicy:
            return no_shortcut
        states = range(self.observation_space.start, self.observation_space.start + self.observation_space.n)
        actions = list(self.to_actions(np.arange(self.action_space.n)))
        likeliest = self._flat.argmax(axis=1).tolist()
        thresholds = self._thresholds.T.tolist()

        def choose(observation: Any, rng: np.random.Generator | None) -> Any:
            if not isinstance(observation, int | np.integer) or int(observation) not in states:
                return None
            row = int(observation) - states.start
            return actions[likeliest[row] if rng is None else bisect_right(thresholds[row], rng.random())]

        return choose

    def _rows(self, observations: np.ndarray) -> np.ndarray:
        start = self.observation_space.start
        rows = np.subtract(observations, start, dtype=np.int64) if start else observations
        if self.table.ndim == 2:
            return rows
        offsets = np.arange(self.members)[:, None] * self.table.shape[1]
        return (rows.reshape(self.members, -1) + offsets).ravel()

    def probabilities(self, observations: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Return (rows, actions). Allowed actions share 1 as in the table, or equally if it has none."""
        probabilities = self._flat[self._rows(observations)]
        if masks is None:
            return probabilities
        weights = probabilities * masks
        weights = np.where(weights.any(axis=1, keepdims=True), weights, masks)
        return weights / weights.sum(axis=1, keepdims=True)

    def sample(
        self, observations: np.ndarray, noise: Noise | None, masks: np.ndarray | None = None
    ) -> np.ndarray:
        if noise is None:
            probabilities = self.probabilities(observations)
            return (probabilities if masks is None else np.where(masks, probabilities, -1)).argmax(axis=1)
        if masks is not None:
            return draw(self.probabilities(observations, masks).T.copy(), noise.uniform())
        return (self._thresholds.take(self._rows(observations), axis=1) <= noise.uniform()).sum(axis=0)

    def to_actions(self, choices: np.ndarray) -> np.ndarray:
        start = self.action_space.start
        return (choices + start if start else choices).astype(self.action_space.dtype, copy=False)
