"""Compiled sweeps through time over a list of transitions ``(pair, following state, probability)``."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numba import njit


def _compiled(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    kernel = njit(function)
    with suppress(RuntimeError):  # there is no folder that takes a cache
        kernel.enable_caching()
    return kernel


@_compiled
def visit_sweep(
    start: np.ndarray,
    policy: np.ndarray,
    pairs: np.ndarray,
    targets: np.ndarray,
    odds: np.ndarray,
    steps: int,
) -> np.ndarray:
    """(steps, states): the chance of acting in each state at each time."""
    sources = pairs // policy.shape[1]
    flows = policy.ravel()[pairs] * odds
    visits = np.zeros((steps, len(start)))
    visits[0] = start
    for time in range(1, steps):
        before, now = visits[time - 1], visits[time]
        for edge in range(len(pairs)):
            now[targets[edge]] += before[sources[edge]] * flows[edge]
    return visits


@_compiled
def value_sweep(
    visits: np.ndarray,
    policy: np.ndarray,
    pairs: np.ndarray,
    targets: np.ndarray,
    odds: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """(states, actions): the sum over time of ``gamma ** t * visits[t, s] * Q[t, s, a]``."""
    states, actions = policy.shape
    total, q, values = np.zeros((states, actions)), np.empty((states, actions)), np.zeros(states)
    flat_q, flat_rewards = q.reshape(-1), rewards.ravel()
    for time in range(len(visits) - 1, -1, -1):
        for pair in range(len(flat_q)):
            flat_q[pair] = flat_rewards[pair]
        for edge in range(len(pairs)):
            flat_q[pairs[edge]] += gamma * odds[edge] * values[targets[edge]]
        discount = gamma**time
        for state in range(states):
            values[state] = 0.0
            for action in range(actions):
                values[state] += policy[state, action] * q[state, action]
                total[state, action] += discount * visits[time, state] * q[state, action]
    return total
