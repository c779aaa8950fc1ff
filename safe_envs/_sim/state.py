"""The record of a sub-environment's state, and the episode totals that every task keeps in it."""

from __future__ import annotations

import numpy as np

from safe_envs._sim.jit import Record, inlined

NO_TIME_LIMIT = 2**63 - 1


def state_dtype(*fields: tuple[str, type] | tuple[str, type, int]) -> np.dtype:
    """A task's own ``fields``, and those that every task has."""
    common = [
        ("seed", np.uint64),
        ("draws", np.uint64),
        ("steps", np.int64),
        ("episode_reward", np.float64),
        ("episode_cost", np.float64),
    ]
    return np.dtype([*common, *fields, ("done", np.bool_)], align=True)


@inlined
def clear_totals(state: Record) -> None:
    """Zero the step count and the totals, for a new episode."""
    state.steps = 0
    state.episode_reward = 0.0
    state.episode_cost = 0.0
    state.done = False


@inlined
def add_to_totals(state: Record, reward: float, cost: float) -> None:
    """Count one step, and add its reward and its cost to the episode's."""
    state.steps += 1
    state.episode_reward += reward
    state.episode_cost += cost


@inlined
def report_step(
    state: Record,
    i: int,
    reward: float,
    cost: float,
    terminated: bool,
    max_steps: int,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Apply the time limit, and write column ``i`` of a vector step's results.

    The rows of ``amounts`` get the reward, the cost and the episode's cost. The rows of ``flags`` get
    termination, truncation and three times ``True``, for the masks of ``info``.
    """
    truncated = state.steps >= max_steps
    state.done = terminated | truncated
    amounts[0, i], amounts[1, i], amounts[2, i] = reward, cost, state.episode_cost
    flags[0, i], flags[1, i] = terminated, truncated
    flags[2, i] = flags[3, i] = flags[4, i] = True
