"""The paper's choice of elites: S of equation 2, with the smoothed indicator of Remark 1."""

import math

import numpy as np


def at_most(x: np.ndarray, y: float, epsilon: float) -> np.ndarray:
    """``x <= y``, falling linearly to 0 over ``epsilon``. The paper misprints it without ``+ epsilon``."""
    if epsilon == 0:
        return (x <= y).astype(float)
    return np.clip((y - x + epsilon) / epsilon, 0, 1)


def violation(constraints: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Several constraints (samples, k) as one, H - d, that is at most 0 exactly where all are kept."""
    excess = constraints - limits
    if excess.shape[1] < 2:
        return excess.sum(axis=1)
    spread = excess.std(axis=0)
    excess = excess / np.where(spread > 0, spread, 1)
    return np.where((excess > 0).any(axis=1), np.maximum(excess, 0).sum(axis=1), excess.max(axis=1))


def _least(values: np.ndarray, places: int, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's share in the least ``places`` values, and which samples tie for the last of them."""
    quantile = np.partition(values, places - 1)[places - 1]
    better, tied = values < quantile, values == quantile
    share = (places - better.sum()) / tied.sum()
    return np.where(better, 1.0, share * at_most(values, quantile, epsilon)), tied


def elite_weights(
    objective: np.ndarray, excess: np.ndarray, fraction: float, epsilon: float, *, equal: bool = False
) -> np.ndarray:
    """The weights G * S of equation 3, or with ``equal`` S alone, summing to 1.

    ``objective`` is G, which is positive, and ``excess`` is H - d. Both are (samples,).
    """
    size = np.ones_like(objective) if equal else objective
    places = math.ceil(round(fraction * len(objective), 9))

    # Too few samples are feasible: the least violating lead. Samples that tie share their weight equally,
    # since breaking a tie by G would walk towards reward while no sample meets the demand.
    safest, tied = _least(excess, places, epsilon)
    seeking = safest * np.where(tied, size[tied].mean(), size)

    # Otherwise the best by U = G * [H <= d] lead.
    feasible = at_most(excess, 0.0, epsilon)
    improving = size * feasible * _least(-objective * feasible, places, epsilon)[0]

    enough_feasible = at_most(excess[tied][0], 0.0, epsilon)
    weights = (1 - enough_feasible) * seeking + enough_feasible * improving
    return weights / weights.sum()
