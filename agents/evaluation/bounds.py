"""Upper confidence bounds for a sample size that was fixed beforehand.

Each is below the true value with probability at most ``alpha``. The kind of constraint and its range decide
the method. The sample never does: the better of two valid bounds is not a valid bound.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from agents.rollouts.constraints import AnyConstraint, Chance, CVaR

Range = tuple[float, float]

_LARGEST_STAKE = 0.95
"""The share of its capital that a bet may lose on one episode."""
_PIVOT_SHARE = 0.1
"""The share of the episodes that only choose the pivot of a CVaR."""


class Bound(NamedTuple):
    value: float
    method: str


def binomial(hits: int, trials: int, alpha: float) -> float:
    """Return the exact bound on a probability (Clopper and Pearson, 1934)."""
    return 1.0 if hits == trials else float(special.betaincinv(hits + 1, trials - hits, 1 - alpha))


def betting(values: np.ndarray, alpha: float) -> float:
    """Return a bound on the mean of independent values in [0, 1] (after Waudby-Smith and Ramdas, 2024).

    Bet on each value being below m. If the mean is m or more, the capital is a non-negative
    supermartingale, so by Ville's inequality it ever reaches 1 / alpha with probability at most alpha.
    The bound is the least m for which it does. Each bet is sized from earlier values alone. It is never
    less than the one with which a sample of zeros just gets there, so such a sample has the binomial bound,
    which is the best possible. Every factor grows with m, and so the capital does.
    """
    seen = np.arange(1, len(values) + 1)
    means = (0.5 + np.cumsum(values)) / (seen + 1)
    variances = (0.25 + np.cumsum((values - means) ** 2)) / (seen + 1)
    target = np.log(1 / alpha)
    bets = np.sqrt(2 * target / (len(values) * np.concatenate([[0.25], variances[:-1]])))

    low, high = 0.0, 1.0
    for _ in range(40):
        m = (low + high) / 2
        least = min(np.expm1(target / len(values)) / m, (1 - 1e-12) / (1 - m))
        stakes = np.maximum(np.minimum(bets, _LARGEST_STAKE / (1 - m)), least)
        capital = np.cumsum(np.log1p(stakes * (m - values)))
        low, high = (low, m) if capital.max() >= target - 1e-10 else (m, high)
    return max(high, float(values.mean()))


def first_size(is_enough: Callable[[int], bool]) -> int | None:
    """Return the least sample size that is enough, given that any larger one is too. None past a billion."""
    sizes = range(1, 10**9)
    index = bisect_left(sizes, True, key=is_enough)
    return sizes[index] if index < len(sizes) else None


def least_episodes(constraint: AnyConstraint, value_range: Range | None, alpha: float) -> int | None:
    """Return the fewest episodes with which any valid method could certify; None if no number would do.

    A policy may have the greatest value just often enough to break the limit, say with probability p, and
    otherwise the least. All of n episodes miss that with probability ``(1 - p)**n``, which must be at most
    ``alpha``.
    """
    low, high = (0.0, 1.0) if isinstance(constraint, Chance) else value_range or (0.0, math.inf)
    if constraint.limit >= high:
        return 1
    p = (
        (constraint.limit - low)
        / (high - low or 1)
        * (constraint.tail if isinstance(constraint, CVaR) else 1)
    )
    return math.ceil(math.log(alpha) / math.log1p(-p)) if p > 0 else None


def binomial_episodes(rate: float, limit: float, alpha: float) -> int | None:
    """Return the sample size from which the binomial bound on that rate is within the limit."""
    return first_size(lambda n: special.betaincinv(rate * n + 1, n * (1 - rate), 1 - alpha) <= limit)


def student(values: np.ndarray, alpha: float) -> float:
    """Return the t bound on a mean. It is approximate, and blind to a large value that is rare."""
    n = len(values)
    if n < 2:
        return np.inf
    return float(values.mean() + special.stdtrit(n - 1, 1 - alpha) * values.std(ddof=1) / np.sqrt(n))


def student_interval(values: np.ndarray, alpha: float) -> tuple[float, float]:
    """Return the two-sided t interval for a mean."""
    high = student(values, alpha / 2)
    return 2 * float(values.mean()) - high, high


def mean_bound(values: np.ndarray, value_range: Range | None, alpha: float) -> Bound:
    """Return the bound on a mean that suits what is known of the values."""
    if value_range is None:
        return Bound(student(values, alpha), "approximate")
    low, high = value_range
    if low == high:
        return Bound(high, "constant")
    unit = np.clip((values - low) / (high - low), 0, 1)
    return Bound(low + (high - low) * betting(unit, alpha), "betting")


def constraint_bound(
    constraint: AnyConstraint, values: np.ndarray, value_range: Range | None, alpha: float
) -> Bound:
    """Return the bound on the statistic that ``constraint`` limits, from each episode's value."""
    if isinstance(constraint, Chance):
        return Bound(binomial(int(constraint.terms(values).sum()), len(values), alpha), "binomial")
    if not isinstance(constraint, CVaR):
        return mean_bound(values, value_range, alpha)
    # CVaR is the least over pivots of a mean, so a bound on that mean holds for any pivot that was
    # chosen without seeing the values that it is applied to.
    spent = int(len(values) * _PIVOT_SHARE)
    pivot = constraint.value_at_risk(values[:spent]) if spent else (value_range or (0.0,))[0]
    terms = constraint.terms(values[spent:], pivot)
    if value_range is None:
        return mean_bound(terms, None, alpha)
    low, high = constraint.terms(np.array(value_range), pivot).tolist()
    bound = mean_bound(terms, (low, high), alpha)
    return Bound(min(bound.value, value_range[1]), bound.method)
