"""Estimate how far each policy of a path is from its limits, from its own episodes and its neighbours'.

A limit's terms are taken for a scaled Poisson count, whose variance is its mean times a *dispersion*. That
covers rare failures and smooth costs alike, and gives a sample of zeros its due uncertainty. The logarithm of
the mean is a Gaussian process along the path, fitted by Laplace's method (Rasmussen and Williams, 2006).

These figures only choose. Nothing that a certificate claims rests on them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

_ENDS = (0.1, 1.0)
"""Before any episode: the share of each limit that the two ends of a path are expected to use."""
_LEVEL, _SLOPE, _OWN = 1.5, 3.0, 0.7
"""Deviations of a logarithm: of the whole path, of its rise from end to end, and of one policy by itself."""

Aim = Callable[[int, float], tuple[Any, Any]]
"""From a constraint's number and the deviation of its terms, to the mean that further episodes must keep
under, and how many those are. Each is one number, or one for each scenario."""


def _prior(on_path: int, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the precision of the logarithms. An entry off the path stands by itself."""
    places, (first, last) = np.zeros(entries), np.log(_ENDS)
    places[:on_path] = (np.arange(on_path) + 0.5) / on_path - 0.5
    covariance = _SLOPE**2 * np.outer(places, places) + (_LEVEL**2 + _OWN**2) * np.eye(entries)
    covariance[:on_path, :on_path] += _LEVEL**2 * (1 - np.eye(on_path))
    return (first + last) / 2 + (last - first) * places, np.linalg.inv(covariance)


def _fit(counts: np.ndarray, exposures: np.ndarray, on_path: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode and the variance of the log rates of Poisson counts, all (..., entries)."""
    mean, precision = _prior(on_path, counts.shape[-1])
    logs = np.log((counts + 0.5) / (exposures + 0.5 / np.exp(mean)))
    for _ in range(20):  # Newton's method
        expected = exposures * np.exp(logs)
        covariance = np.linalg.inv(precision + expected[..., None] * np.eye(len(mean)))
        step = (covariance @ (counts - expected - (logs - mean) @ precision)[..., None])[..., 0]
        logs += step.clip(-1, 1)
        if np.abs(step).max(initial=0) < 0.01:
            break
    return logs, np.diagonal(covariance, axis1=-2, axis2=-1)


class Risks:
    """What the episodes so far say of each constraint's mean term.

    Args:
        moments: The count, the mean and the variance of the terms, each (constraints, scenarios, entries).
        on_path: How many of the entries are the path, from cautious to bold.
        limits, lows, is_chance: (constraints,): the limit, the least term, and whether it is 0 or 1.

    Attributes:
        lows: As given, or the least mean where that is lower.
        dispersions: (constraints, scenarios, entries).
    """

    def __init__(
        self, moments: np.ndarray, on_path: int, limits: np.ndarray, lows: np.ndarray, is_chance: np.ndarray
    ) -> None:
        counts, means, variances = moments
        self._limits = limits
        self.lows = np.minimum(lows, means.min(axis=(1, 2)))
        spans = np.maximum(limits - self.lows, 1e-12)[:, None, None]
        totals = counts * (means - self.lows[:, None, None])

        # An entry's own dispersion leans on the usual one, which counts as much as one costly episode.
        squares, total = (each.sum(axis=(1, 2), keepdims=True) for each in (counts * variances, totals))
        usual = np.divide(squares, total, out=spans.copy(), where=total > 0)
        usual = np.where(is_chance[:, None, None], 1, usual)
        self.dispersions = np.maximum(
            (counts * variances + usual**2) / (totals + usual + 1e-300), 1e-9 * spans
        )

        logs, log_variances = _fit(totals / self.dispersions, counts * spans / self.dispersions, on_path)
        self._means = spans * np.exp(logs)
        self._episodes = self.dispersions / (self._means * log_variances)  # as many would be as certain

    def margin(self, number: int, aim: Aim | None = None) -> float:
        """Return by how many standard errors an entry is inside its nearest limit, or inside its ``aim``."""
        margins = [np.inf]
        for row, (limit, low) in enumerate(zip(self._limits, self.lows, strict=True)):
            mean, episodes, dispersion = (
                each[row, :, number] for each in (self._means, self._episodes, self.dispersions)
            )
            bound, further = (limit, np.inf) if aim is None else aim(row, np.sqrt(dispersion * mean).max())
            room = bound - low + dispersion / 2 / further  # with a continuity correction
            distance = 2 * (np.sign(room) * np.sqrt(np.abs(room)) - np.sqrt(mean))  # A root is near normal.
            margins.append((distance / np.sqrt(dispersion * (1 / episodes + 1 / further))).min())
        return float(min(margins))
