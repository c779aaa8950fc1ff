"""Find where two plays of one episode differ beyond rounding, and whose doing that is."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from agents.base import fingerprint, spaces
from agents.rollouts.plain_loop import Episode, stacked
from agents.rollouts.sampler import Sampler

ROUNDING = 1e-6
"""Numbers agree if they differ by less than this share of their largest size in the episode."""
_NUMBERS = Box(-np.inf, np.inf)
_VOUCH = "or pass independent=True if the episodes are independent all the same"
_REMEDIES = {
    "simulator": "have reset(seed=) restore all of its state and seed all of its randomness, " + _VOUCH,
    "policy": "give a controller with memory as a class, or with a reset() that clears it and seeds any "
    "generator of its own, " + _VOUCH,
}


class Difference(NamedTuple):
    """Where two plays of an episode part. ``order`` sorts an action before what the simulator makes of it."""

    order: int
    source: str
    what: str

    def doubt(self, number: int, seed: int) -> str:
        """Return the doubt about the episode of that number."""
        when = f"at step {(self.order + 1) // 2}" if self.order else "at its reset"
        return (
            f"episode {number + 1:,} (seed {seed}) went otherwise when it was replayed: the {self.source} "
            f"differed first, in {self.what} {when}; {_REMEDIES[self.source]}"
        )


def first_mismatch(space: Space, first: Sequence[Any], second: Sequence[Any], rounding: float) -> int | None:
    """Return the first index at which two sequences of elements of a space differ, if any."""
    steps = min(len(first), len(second))
    differs = np.zeros(steps, dtype=bool)

    def compare(ours: np.ndarray, theirs: np.ndarray) -> None:
        if ours.dtype.kind == "f" or theirs.dtype.kind == "f":
            unlike = np.abs(ours - theirs) > rounding * np.abs(ours).max(axis=0) + 1e-12
        elif ours.dtype.hasobject:
            unlike = np.array(list(map(fingerprint.digest, ours))) != list(map(fingerprint.digest, theirs))
        else:
            unlike = ours != theirs
        differs[unlike.reshape(steps, -1).any(axis=1)] = True

    if steps:
        spaces.map_leaves(compare, stacked(space, first[:steps]), stacked(space, second[:steps]))
    return int(differs.argmax()) if differs.any() else None


def first_difference(first: Episode, second: Episode, sampler: Sampler) -> Difference | None:
    """Return the earliest difference between two plays of an episode, or None if they agree."""
    factory = sampler.factory
    comparisons = (
        (
            factory.observation_space,
            first.observations,
            second.observations,
            0,
            "simulator",
            "the observation",
        ),
        (factory.action_space, first.actions, second.actions, 1, "policy", "the action"),
        (_NUMBERS, first.rewards, second.rewards, 2, "simulator", "the reward"),
        (_NUMBERS, first.costs, second.costs, 2, "simulator", "the cost"),
    )
    found = [
        Difference(2 * index + offset, source, what)
        for space, ours, theirs, offset, source, what in comparisons
        if (index := first_mismatch(space, ours, theirs, ROUNDING)) is not None
    ]
    if (len(first), first.terminated, first.capped) != (len(second), second.terminated, second.capped):
        found.append(Difference(2 * min(len(first), len(second)), "simulator", "the ending"))
    return min(found, key=lambda difference: difference.order, default=None)


def value_difference(
    names: Sequence[str], first: np.ndarray, second: np.ndarray, steps: int
) -> Difference | None:
    """Compare the constraints' values, which a user's function may take from anything in ``info``."""
    for name, ours, theirs in zip(names, first, second, strict=True):
        if not np.isclose(ours, theirs, rtol=10 * ROUNDING, atol=1e-9):
            return Difference(2 * steps, "simulator", f"the value of {name!r}")
    return None
