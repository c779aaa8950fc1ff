"""Confidence sequences: bounds that hold at all sample sizes at once, so that one may stop at any.

Every one is a bet. Let ``r_1, r_2, ...`` be non-negative, each with a conditional mean of at most 1 under a
hypothesis. For a fraction ``f`` in [0, 1], ``prod_i (1 - f + f r_i)`` is then a non-negative supermartingale
that starts at 1, and so is any fixed mixture ``K`` over fractions. By Ville's inequality, ``K`` *ever*
reaches ``1 / alpha`` with probability at most ``alpha`` (see Waudby-Smith and Ramdas, 2024). The ratios::

    mean >= m:  (high - x) / (high - m)
    mean <= m:  (x - low) / (m - low)
    CVaR >= m:  (T(high) - T(x)) / (T(high) - m),  as E T(x) >= CVaR for any pivot chosen before x
    CVaR <= m:  (T(x) - t) / (m - t),              as E T(x) = CVaR where t is the value at risk

Here ``T(x) = t + max(x - t, 0) / tail`` for a pivot ``t`` (Rockafellar and Uryasev, 2000). A chance is the
mean of an indicator. ``K`` is monotone in ``m``, so if any true hypothesis is rejected then so is the one at
the true value, and the rejected ``m`` nearest to the estimate is a bound.
"""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from agents.evaluation.bounds import Range, first_size
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR

_FRACTIONS = np.array(
    [1, 0.85, 0.7, 0.55, 0.4, 0.28, 0.2, 0.13, 0.08, 0.05, 0.03, 0.015, 7e-3, 3e-3, 1e-3, 3e-4]
)
# Costs mostly lie far below their greatest possible value, and then the best bet on "below" is all in.
_BELOW = np.array([30, 13, 11, 9, 8, 6, 5, 4, 3, 3, 2, 2, 1, 1, 1, 1]) / 100
_ABOVE = np.full(len(_FRACTIONS), 1 / len(_FRACTIONS))
_FIRST_PIVOT = 16
"""The episodes that only choose the first pivot of a CVaR. It is chosen anew as their number doubles."""


def _log_growth(ratios: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each fraction's log capital, from ratios (..., values) that were seen so many times."""
    with np.errstate(divide="ignore"):
        return (np.log1p(np.multiply.outer(_FRACTIONS, ratios - 1)) * counts).sum(axis=-1)


def _log_capital(growth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(growth.T + np.log(weights), axis=-1)


def _last_rejected(rejects: Callable[[float], bool], start: float, end: float) -> float:
    """Bisect for the rejected point nearest to ``end``. ``start`` counts as rejected."""
    for _ in range(26):
        middle = (start + end) / 2
        if middle in (start, end):
            break
        start, end = (middle, end) if rejects(middle) else (start, middle)
    return start


class ConfidenceSequence:
    """What independent ``values`` within ``value_range`` say of the statistic that ``constraint`` limits.

    The upper bound is ever wrong, as the sample grows, with probability at most ``alpha``, and the lower one
    with at most ``lower_alpha``, which by default is the same.
    """

    def __init__(
        self,
        constraint: AnyConstraint,
        values: np.ndarray,
        value_range: Range,
        alpha: float,
        lower_alpha: float | None = None,
    ) -> None:
        if isinstance(constraint, Chance):
            values, value_range = constraint.terms(values), (0.0, 1.0)
        self._cvar = constraint if isinstance(constraint, CVaR) else None
        self._limit, (self._low, self._high) = constraint.limit, value_range
        self._values = np.clip(values, *value_range)
        self._is_over = (self._cvar.terms(values) if self._cvar else values).mean() > self._limit
        self._target = -np.log(alpha)
        self._lower_target = -np.log(lower_alpha or alpha)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct terms to bet on being small, the greatest that each could have been, and counts."""
        if self._cvar is None:
            terms, counts = np.unique(self._values, return_counts=True)
            return terms, np.full(len(terms), self._high), counts
        blocks, start = [np.empty((3, 0))], _FIRST_PIVOT
        while start < len(self._values):
            pivot = self._cvar.value_at_risk(self._values[:start])
            terms, counts = np.unique(
                self._cvar.terms(self._values[start : 2 * start], pivot), return_counts=True
            )
            top = self._cvar.terms(np.full(len(terms), self._high), pivot)
            blocks.append(np.array([terms, top, counts]))
            start *= 2
        return tuple(np.hstack(blocks))

    def _growth_below(self, m: float) -> np.ndarray:
        terms, tops, counts = self._terms
        return _log_growth((tops - terms) / (tops - m), counts)

    @cached_property
    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values and their counts. Rounding a CVaR's down to a few only weakens the bet."""
        if self._cvar is None:
            return np.unique(self._values, return_counts=True)
        shares = np.concatenate([np.linspace(0, 1, 32), 1 - np.linspace(0, min(2 * self._cvar.tail, 1), 128)])
        levels = np.unique(np.quantile(self._values, shares, method="lower"))
        return np.unique(levels[np.searchsorted(levels, self._values, "right") - 1], return_counts=True)

    def _growth_above(self, m: float) -> np.ndarray:
        values, counts = self._levels
        if self._cvar is None:
            return _log_growth((values - self._low) / (m - self._low), counts)
        # The value at risk is unknown, but at most m. Take the least capital over cells that cover those
        # pivots, each with a ratio that is no greater than that of any pivot in the cell.
        edges = np.union1d(np.linspace(self._low, m, 129), values[values < m])
        excess = np.maximum(values - edges[1:, None], 0) / self._cvar.tail
        return _log_growth(excess / (m - edges[:-1, None]), counts)

    def _is_below(self, m: float) -> bool:
        if not self._low < m < self._high:
            return m >= self._high
        return bool(_log_capital(self._growth_below(m), _BELOW) >= self._target)

    def _is_above(self, m: float) -> bool:
        if not self._low < m < self._high:
            return m < self._low or (m == self._low and self._values.max() > m)
        return bool(_log_capital(self._growth_above(m), _ABOVE).min() >= self._lower_target)

    @cached_property
    def kept(self) -> bool:
        """Whether the statistic is shown to be at most the limit."""
        return self._is_below(self._limit) and not self._is_over

    @cached_property
    def broken(self) -> bool:
        """Whether the statistic is shown to be above the limit."""
        return bool(self._is_over) and self._is_above(self._limit)

    def upper_bound(self) -> float:
        """Return the upper bound, which is at most the limit exactly if that is :attr:`kept`."""
        if self.kept:
            return _last_rejected(self._is_below, min(self._limit, self._high), self._low)
        bound = _last_rejected(self._is_below, self._high, max(self._limit, self._low))
        return max(bound, float(np.nextafter(self._limit, np.inf)))

    def lower_bound(self) -> float | None:
        """Return a bound of at least the limit if that is :attr:`broken`, and otherwise None."""
        if not self.broken:
            return None
        return _last_rejected(self._is_above, max(self._limit, self._low), self._high)

    def episodes_needed(self) -> int | None:
        """Return the sample size that would settle it if the values go on so, or None past a billion."""
        if not self._low < self._limit < self._high:
            return len(self._values) if self.kept or self.broken else None
        if self._is_over:
            growth, weights, seen = self._growth_above(self._limit), _ABOVE, len(self._values)
            if self._cvar is not None:
                growth = growth[:, growth.max(axis=0).argmin()]
        else:
            growth, weights, seen = self._growth_below(self._limit), _BELOW, max(self._terms[2].sum(), 1)
        target = self._lower_target if self._is_over else self._target
        return first_size(lambda n: bool(_log_capital(growth / seen * n, weights) >= target))


@cache
def flawless_episodes(constraint: AnyConstraint, value_range: Range, alpha: float) -> int:
    """Return the episodes after which the limit is shown to be kept, if each has the least possible value."""
    least = -np.inf if isinstance(constraint, Chance) else value_range[0]
    sequence = ConfidenceSequence(constraint, np.full(2 * _FIRST_PIVOT, least), value_range, alpha)
    unused = _FIRST_PIVOT if isinstance(constraint, CVaR) else 0
    return unused + (sequence.episodes_needed() or 10**9)
