"""A policy as a table of probabilities: checking one, and the chain rule of each parametrization."""

from typing import Any

import numpy as np

from agents.vpg.utilities.base import real_array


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
