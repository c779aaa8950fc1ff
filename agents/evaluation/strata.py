"""A sample with scenarios and records: which episodes to play, and what all of them say together.

Each scenario is a test of its own. A false certificate needs the bound of a scenario that breaks a limit to
fail, so each is tested at the whole level, as each limit is. A scenario plays until its limits are shown to
be kept. Its confidence sequences hold wherever it stops, so that choice, and any other that was made from
earlier episodes, keeps the level. Any scenario can make the outcome ``violated``, so the lower bounds share
the level.

Records are played in a seeded random order, each at most once in a scenario. If they are independent draws
from the cases to come, so are the episodes.
"""

import math

import numpy as np
from scipy import special

from agents.simulators.cases import Cases, record_of, scenario_of


def split(seeds: np.ndarray, scenarios: int) -> list[np.ndarray]:
    """Return the numbers of each scenario's episodes. With no scenarios, all are of one."""
    numbers = scenario_of(seeds, scenarios)
    ends = np.cumsum(np.bincount(numbers, minlength=max(scenarios, 1)))
    return np.split(np.argsort(numbers, kind="stable"), ends[:-1])


def mean_and_interval(
    values: np.ndarray, groups: list[np.ndarray], alpha: float
) -> tuple[float, tuple[float, float]]:
    """Return the mean over the scenarios of their own means, and its two-sided t interval."""
    parts = [values[group] for group in groups if len(group)]
    mean = float(np.mean([part.mean() for part in parts]))
    if min(map(len, parts)) < 2:
        return mean, (mean - math.inf, mean + math.inf)
    error = math.sqrt(sum(part.var(ddof=1) / len(part) for part in parts)) / len(parts)
    half = float(special.stdtrit(len(values) - len(parts), 1 - alpha / 2) * error)
    return mean, (mean - half, mean + half)


def record_order(cases: Cases, entropy: list[int], played: np.ndarray) -> np.ndarray:
    """Return the records that a test may play, in its order. Those of the seeds ``played`` come first."""
    is_free = ~cases.used
    is_free[record_of(played, cases.count)] = True
    order = np.random.default_rng([*entropy, 1]).permutation(cases.size)
    return order[is_free[order]]


def allocate(counts: np.ndarray, room: np.ndarray, episodes: int) -> np.ndarray:
    """Share episodes out to the scenarios that have the fewest, as far as each has room for more."""
    low, high = 0, int(counts.max()) + episodes + 1
    while high - low > 1:  # the greatest size up to which all can be filled
        middle = (low + high) // 2
        low, high = (middle, high) if np.clip(middle - counts, 0, room).sum() <= episodes else (low, middle)
    given = np.clip(low - counts, 0, room)
    can_take_one = np.flatnonzero(np.clip(high - counts, 0, room) > given)
    given[can_take_one[: episodes - given.sum()]] += 1
    return given.astype(int)
