"""Local models of an objective and its constraints, and the elite rule on them. Knows nothing of RL.

An episode or two say little about one sample, but every episode says something about its neighbours. So all
of them are fitted, by locally weighted regression (Cleveland and Devlin, 1988) around the search's mean:

- The objective is a quadratic in the parameters, with a free constant for each group of samples that met the
  same luck. It fits means, so a rare large loss counts in full.
- A constraint is a logistic function of the same terms, with a constant for each scenario. Its values are
  scaled to [0, 1], so one model serves a chance, a mean and a CVaR (Papke and Wooldridge, 1996).

The elite rule then ranks virtual samples by those models, which takes no episode.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from agents.cce.elites import elite_weights, violation

GROUP = 4
"""The samples that meet the same luck: two offsets from the mean, and then their mirror images."""
_VIRTUAL_SAMPLES = 600
_REACH = 7.0
"""The mean squared offset, in deviations, at which a sample's weight has fallen to a quarter."""
FEW_PARAMETERS = 16
"""The most parameters whose products are terms. More would take more episodes than there are."""
_MOST_NUMBERS = 2**19
"""Samples times terms. It bounds a fit's time and memory, however many parameters there are."""
# Every coefficient has a standard normal prior. These scale the terms, and so say how far a logit may change
# within one deviation, over all parameters together: by its slope, by its curvature, and by a constant.
_SLOPE, _CURVATURE, _CONSTANT = 4.0, 1.35, 7.0
_LEAST_GAP = 0.05
"""In logits. A target on its limit would otherwise leave no cautious side."""


@dataclass(frozen=True)
class Samples:
    """What has been tried, in whole groups. Each array has a row for each episode.

    Attributes:
        vectors: (episodes, dimension).
        scenarios: The index of each episode's scenario.
        replayed: Whether its luck was chosen for being bad. It then informs a constraint's slopes alone.
    """

    vectors: np.ndarray
    scenarios: np.ndarray
    replayed: np.ndarray


@dataclass(frozen=True)
class Limit:
    """A constraint on the mean of ``terms``, (episodes,), in each scenario. NaN marks a missing term."""

    terms: np.ndarray
    target: float
    limit: float


def capacity(dimension: int) -> int:
    """Return the most episodes that a fit takes, in whole groups."""
    terms = _terms(np.zeros((1, dimension))).size
    return GROUP * max(_MOST_NUMBERS // (GROUP * terms), 16)


def _terms(offsets: np.ndarray) -> np.ndarray:
    """Return the linear and the quadratic terms of offsets from the centre, which are in deviations."""
    dimension = offsets.shape[1]
    if dimension <= FEW_PARAMETERS:
        first, second = np.triu_indices(dimension)
        products = offsets[:, first] * offsets[:, second]
    else:
        products = offsets**2
    return np.hstack([_SLOPE / math.sqrt(dimension) * offsets, _CURVATURE / dimension * products])


def ridge(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise ``weights @ (terms @ x - values) ** 2 + x @ x``, by the smaller of its two linear systems."""
    roots = np.sqrt(weights)
    terms, values = terms * roots[:, None], values * roots
    rows, columns = terms.shape
    if columns <= rows:
        return np.linalg.solve(terms.T @ terms + np.eye(columns), terms.T @ values)
    return terms.T @ np.linalg.solve(terms @ terms.T + np.eye(rows), values)


def logistic(terms: np.ndarray, shares: np.ndarray, weights: np.ndarray, offset: float) -> np.ndarray:
    """Fit ``expit(offset + terms @ x)`` to shares in [0, 1], with a standard normal prior on ``x``.

    This is iteratively reweighted least squares. A step is halved until it lowers the loss.
    """

    def loss(x: np.ndarray) -> float:
        logits = offset + terms @ x
        return weights @ (np.logaddexp(0, logits) - shares * logits) + x @ x / 2

    x = np.zeros(terms.shape[1])
    least = loss(x)
    while True:
        fitted = expit(offset + terms @ x)
        variances = np.maximum(fitted * (1 - fitted), 1e-12)
        step = ridge(terms, terms @ x + (shares - fitted) / variances, weights * variances) - x
        while (new := loss(x + step)) > least:
            step /= 2
        x += step
        if least - new < 1e-2:
            return x
        least = new


class Models:
    """The objective and the constraints near ``centre``, fitted to all samples.

    Args:
        deviation: The search's, which is the models' unit of length.
        extent: Each entry of a vector lies between minus and plus this.
        objective: (episodes,). NaN marks a missing value.
        limits: The constraints.
    """

    def __init__(
        self,
        centre: np.ndarray,
        deviation: float,
        extent: np.ndarray,
        samples: Samples,
        objective: np.ndarray,
        limits: Sequence[Limit],
    ) -> None:
        self._centre, self._deviation, self._extent = centre, deviation, extent
        offsets = (samples.vectors - centre) / deviation
        terms = _terms(offsets)
        nearness = (1 + ((offsets**2).mean(axis=1) / _REACH) ** 2) ** -2
        self._objective = _fit_objective(terms, objective, nearness, samples)
        self._constraints = [_Constraint(terms, limit, nearness, samples) for limit in limits]
        if len(centre) <= FEW_PARAMETERS:
            self._span = np.eye(len(centre))
        else:  # Virtual samples in all directions would mostly add noise. They keep to the models' gradients.
            slopes = np.array([self._objective, *(each.slopes for each in self._constraints)])
            self._span = np.linalg.qr(slopes[:, : len(centre)].T)[0].T

    def elite_mean(
        self, mean: np.ndarray, spread: float, fraction: float, boldness: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw virtual samples, and return the mean of their elites (Wen and Topcu, 2018, equation 2).

        Args:
            mean, spread: Of the virtual samples, the second as a share of the search's deviation.
            fraction: The share of them that are elites.
            boldness: Where the constraints are held: 0 at their targets, 1 at their limits, and so on.
        """
        offsets = rng.standard_normal((_VIRTUAL_SAMPLES // 2, len(self._span))) @ self._span
        offsets = spread * self._deviation * np.vstack([offsets, -offsets])
        vectors = np.clip(mean + offsets, -self._extent, self._extent)
        terms = _terms((vectors - self._centre) / self._deviation)
        objective = terms @ self._objective
        excesses = np.reshape([each.excess(terms, boldness) for each in self._constraints], (-1, len(terms)))
        excess = violation(excesses.T, np.zeros(len(excesses)))
        positive = objective - objective.min() + (np.ptp(objective) or 1)
        return elite_weights(positive, excess, fraction, 0.0, equal=True) @ vectors


def _fit_objective(
    terms: np.ndarray, values: np.ndarray, nearness: np.ndarray, samples: Samples
) -> np.ndarray:
    """Return the objective's coefficients. Every scenario counts alike, however often it was played."""
    weights = nearness * (~samples.replayed & np.isfinite(values))
    counts = np.bincount(samples.scenarios, ~samples.replayed)
    weights *= counts[counts > 0].mean() / np.maximum(counts, 1)[samples.scenarios]

    # Subtracting each group's weighted mean is the same as giving it a free constant.
    groups = np.column_stack([np.nan_to_num(values), terms]).reshape(-1, GROUP, 1 + terms.shape[1])
    shares = weights.reshape(-1, 1, GROUP)
    shares = shares / np.maximum(shares.sum(axis=2, keepdims=True), 1e-300)
    centred = (groups - shares @ groups).reshape(len(values), -1)
    return ridge(centred[:, 1:], centred[:, 0], weights)


class _Constraint:
    """The logit of one constraint's scaled value, in its worst scenario."""

    def __init__(self, terms: np.ndarray, limit: Limit, nearness: np.ndarray, samples: Samples) -> None:
        known = np.isfinite(limit.terms)
        low, high = limit.terms[known].min(initial=limit.target), limit.terms[known].max(initial=limit.limit)
        width = high - low or 1.0
        # The data cannot tell a tenth of one bad episode among them all from none.
        rarest = 0.1 / len(terms)
        self._target, edge = logit(
            np.clip((np.array([limit.target, limit.limit]) - low) / width, rarest, 1 - rarest)
        )
        self._gap = max(edge - self._target, _LEAST_GAP)

        # The replays have the first constant. Until the data say otherwise, a scenario is within its target.
        classes = np.where(samples.replayed, 0, 1 + samples.scenarios)
        constants = _CONSTANT * np.eye(classes.max() + 1)[classes]
        offset = self._target - 1
        shares = np.where(known, (limit.terms - low) / width, 0)
        coefficients = logistic(np.hstack([terms, constants]), shares, nearness * known, offset)
        self.slopes = coefficients[: terms.shape[1]]
        self._worst = offset + _CONSTANT * coefficients[terms.shape[1] + 1 :].max()

    def excess(self, terms: np.ndarray, boldness: float) -> np.ndarray:
        return self._worst + terms @ self.slopes - (self._target + boldness * self._gap)
