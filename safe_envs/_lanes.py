"""What the compiled cores share: a record for each sub-environment (a *lane*), and its random numbers.

The generator is SplitMix64 (Steele, Lea and Flood, 2014) used by counter: a lane's k-th number is a hash of
its seed and k. Seeding a lane is therefore two stores, and lanes never disturb each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np

Record: TypeAlias = Any
"""One element of a structured array. Compiled code reads and writes its fields as attributes."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

SEED_MASK = 2**64 - 1
NO_TIME_LIMIT = 2**63 - 1


def lane_dtype(*fields: tuple[str, type]) -> np.dtype:
    """The record of a lane: an environment's own ``fields``, and those that every environment keeps."""
    common = [
        ("seed", np.uint64),
        ("draws", np.uint64),
        ("steps", np.int64),
        ("episode_reward", np.float64),
        ("episode_cost", np.float64),
    ]
    return np.dtype([*common, *fields, ("done", np.bool_)], align=True)


def compiled(function: _Function) -> _Function:
    """Compile on first use, and keep the machine code on disk if there is anywhere to write it.

    Numba renews that code only when the function's own file changes. After editing something that compiled
    code uses from another file, delete the ``*.nbi`` files under ``__pycache__``.
    """
    # The cores allocate nothing, so they do without Numba's runtime and its atomic reference counts.
    options = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, **options)


@compiled
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@compiled
def bits(seed: np.uint64, index: Any) -> np.uint64:
    """The ``index``-th 64 random bits of a seed."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    return _mix(_mix(seed + golden) + np.uint64(index) * golden)


@compiled
def _unit(seed: np.uint64, index: Any) -> float:
    return np.int64(bits(seed, index) >> np.uint64(11)) * 2.0**-53


@compiled
def normal(seed: np.uint64, index: int) -> float:
    """The ``index``-th standard normal number of a seed, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - _unit(seed, 2 * index)))
    return radius * math.cos(2.0 * math.pi * _unit(seed, 2 * index + 1))


@compiled
def uniform(lane: Record, low: float, high: float) -> float:
    """The lane's next random number, uniform from ``low`` up to ``high``."""
    lane.draws += np.uint64(1)
    return low + (high - low) * _unit(lane.seed, lane.draws)


@compiled
def fork(lane: Record) -> np.uint64:
    """Spend one of the lane's draws on a fresh seed."""
    lane.draws += np.uint64(1)
    return bits(lane.seed, lane.draws)


@compiled
def clear_totals(lane: Record) -> None:
    """Open the books of a new episode."""
    lane.steps = 0
    lane.episode_reward = 0.0
    lane.episode_cost = 0.0
    lane.done = False


@compiled
def add_to_totals(lane: Record, reward: float, cost: float) -> None:
    """Enter one step in the episode's books."""
    lane.steps += 1
    lane.episode_reward += reward
    lane.episode_cost += cost
