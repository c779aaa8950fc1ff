"""Each sub-environment's own random numbers, in compiled code.

The generator is SplitMix64 (Steele, Lea and Flood, 2014) used by counter: the k-th number is a hash of the
seed and k. Seeding a sub-environment is therefore two stores, and none disturbs another.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from safe_envs import _checks
from safe_envs._sim.jit import Record, inlined

SEED_MASK = 2**64 - 1


def layout_stream(layout_seed: Any) -> int:
    """The seed that draws a fixed layout: flipped, to keep it apart from the episode of that seed."""
    return ~_checks.integer("layout_seed", layout_seed, 0) & SEED_MASK


@inlined
def _mix(z: np.uint64) -> np.uint64:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def bits(seed: np.uint64, index: Any) -> np.uint64:
    """The ``index``-th 64 random bits of a seed."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    return _mix(_mix(seed + golden) + np.uint64(index) * golden)


@inlined
def _unit(seed: np.uint64, index: Any) -> float:
    return np.int64(bits(seed, index) >> np.uint64(11)) * 2.0**-53


@inlined
def normal(seed: np.uint64, index: int) -> float:
    """The ``index``-th standard normal number of a seed, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - _unit(seed, 2 * index)))
    return radius * math.cos(2.0 * math.pi * _unit(seed, 2 * index + 1))


@inlined
def uniform(state: Record, low: float, high: float) -> float:
    """The sub-environment's next random number, uniform from ``low`` up to ``high``."""
    state.draws += np.uint64(1)
    return low + (high - low) * _unit(state.seed, state.draws)


@inlined
def fork(state: Record) -> np.uint64:
    """Spend one of the sub-environment's draws on a fresh seed."""
    state.draws += np.uint64(1)
    return bits(state.seed, state.draws)
