"""Tables over states and actions: indexing one, checking a policy's, and the chain rule of its parameters."""

from typing import Any

import numpy as np

from agents.vpg.steps import Steps
from agents.vpg.utilities.base import real_array

MAX_TABLE_ENTRIES = 2**22


class Table:
    """The states and actions of a finite task, counted from 0. As features: an indicator for each pair."""

    def __init__(self, observations: Any, actions: Any) -> None:
        self.shape: Any = int(observations.n), int(actions.n)
        self.first_state, self.size = int(observations.start), self.shape[0] * self.shape[1]
        if self.size > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"A table of {self.shape[0]:,} states and {self.shape[1]:,} actions is past the limit of "
                f"{MAX_TABLE_ENTRIES:,} entries. Give the environment Box observations."
            )

    def states(self, steps: Steps, later: int = 0) -> np.ndarray:
        """(steps,): the state of each step, or with ``later=1`` the one that it led to."""
        return steps.take(steps.batch.observations, later).astype(np.int64, copy=False) - self.first_state

    def pairs(self, steps: Steps) -> np.ndarray:
        """(steps,): ``state * actions + action``."""
        return self.states(steps) * self.shape[1] + steps.take(steps.batch.raw_actions)

    def add_up(self, pairs: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        """(states, actions): the sum of ``values`` at each pair, or with None the count."""
        return np.bincount(pairs, values, self.size).reshape(self.shape)

    def measure(self, steps: Steps, gamma: float) -> np.ndarray:
        return self.add_up(self.pairs(steps), steps.discounts(gamma)) / steps.episodes

    def rewards(self, steps: Steps, table: Any) -> np.ndarray:
        if np.ndim(table) == 0:
            return np.full(len(steps), table)
        return np.broadcast_to(table, self.shape).ravel()[self.pairs(steps)]


def policy_table(policy: Any, shape: tuple[int, int], *, timed: bool = False) -> np.ndarray:
    """The probabilities of an agent or an array; None is the uniform policy. ``timed`` admits a time axis."""
    if policy is None:
        return np.full(shape, 1 / shape[1])
    if hasattr(policy, "action_probabilities"):
        space = policy.observation_space
        if not hasattr(space, "start") or space.shape:
            raise ValueError(f"The agent observes {space}, not the states of a finite task.")
        policy = policy.action_probabilities(space.start + np.arange(space.n))
    table = real_array("The policy", policy, (2, 3) if timed else (2,))
    if table.shape[-2:] != shape:
        raise ValueError(f"The policy has shape {table.shape}, but the task has (states, actions) = {shape}.")
    sums = table.sum(axis=-1, keepdims=True)
    if table.min() < 0 or np.abs(sums - 1).max() > 1e-4:
        raise ValueError("Each row of the policy must hold probabilities that sum to 1.")
    return table / sums


def by_parameters(gradient: np.ndarray, policy: np.ndarray, parametrization: str) -> np.ndarray:
    """A gradient by the table as one by softmax logits, or by probabilities that keep summing to 1."""
    if parametrization == "direct":
        return gradient - gradient.mean(axis=1, keepdims=True)
    return policy * (gradient - (policy * gradient).sum(axis=1, keepdims=True))
