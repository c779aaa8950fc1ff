"""CPO's step (Achiam et al., 2017, equation 11), solved exactly for any number of constraints.

    maximise g.x   subject to   c + B x <= 0   and   x.H.x / 2 <= max_kl

The solution lies in the span of the natural gradients of the reward and the costs. In coordinates of that
span in which H is the identity, the trust region is a ball, and each set of active constraints has a
closed form. With one constraint these are the cases of the paper's Theorem 2.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

MAX_CONSTRAINTS = 8
"""Every set of active constraints is tried, so the work doubles with each one."""

_TOLERANCE = 1e-9


class Step(NamedTuple):
    """``recovery`` says that no step in the trust region is feasible, and this one comes nearest."""

    change: np.ndarray
    recovery: bool


def solve(
    gradients: np.ndarray,
    excess: np.ndarray,
    max_kl: float,
    natural: np.ndarray,
    curvature: Callable[[np.ndarray], np.ndarray],
) -> Step:
    """The best step in the span of ``natural``. It keeps to the trust region however rough that is.

    Args:
        gradients: (1 + constraints, parameters): g, then the rows of B.
        excess: (constraints,): c, how far each cost is above its limit.
        natural: The same shape as ``gradients``: each row times the inverse of H, or an approximation.
        curvature: Multiplies a vector by H.
    """
    basis = _orthonormal(natural, curvature) * np.sqrt(2 * max_kl)
    slopes = gradients @ basis.T
    lengths = np.linalg.norm(slopes, axis=1)
    slopes /= np.where(lengths > 0, lengths, 1)[:, None]
    movable = lengths[1:] > 0  # a cost with no gradient says nothing about where to go
    goal, normals, distances = slopes[0], slopes[1:][movable], excess[movable] / lengths[1:][movable]

    best = max(_candidates(goal, normals, distances), key=lambda point: goal @ point, default=None)
    if best is not None:
        return Step(best @ basis, recovery=False)
    return Step(_recover(normals, distances) @ basis, recovery=True)


def _orthonormal(vectors: np.ndarray, curvature: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Rows that span ``vectors`` and are orthonormal under H."""
    units = [vector / np.linalg.norm(vector) for vector in vectors if vector.any()]
    if not units:
        return vectors[:0]
    _, singular, rows = np.linalg.svd(units, full_matrices=False)
    rows = rows[singular > 1e-6]
    sizes, axes = np.linalg.eigh(rows @ np.array([curvature(row) for row in rows]).T)
    positive = sizes > 0
    return (axes[:, positive] / np.sqrt(sizes[positive])).T @ rows


def _candidates(goal: np.ndarray, normals: np.ndarray, distances: np.ndarray) -> Iterator[np.ndarray]:
    """For each set of active constraints, its best point in the unit ball if that meets all the others."""
    for count in range(len(normals) + 1):
        for active in map(list, combinations(range(len(normals)), count)):
            inverse = np.linalg.pinv(normals[active], rcond=_TOLERANCE)
            point = -inverse @ distances[active]
            room = 1 - point @ point
            if room < 0:
                continue
            along = goal - inverse @ (normals[active] @ goal)
            if (length := np.linalg.norm(along)) > 1e-7:
                point = point + np.sqrt(room) * along / length
            if (normals @ point + distances <= _TOLERANCE).all():
                yield point


def _recover(normals: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The point of the unit ball whose greatest distance from meeting a constraint is least.

    With one constraint it is the paper's equation 14: straight down the cost's natural gradient.
    """
    distances = distances - distances.max()
    no_goal = best = np.zeros(normals.shape[1])
    possible, impossible = 0.0, 1.0
    for _ in range(30):
        gain = (possible + impossible) / 2
        point = min(_candidates(no_goal, normals, distances + gain), key=np.linalg.norm, default=None)
        if point is None:
            impossible = gain
        else:
            possible, best = gain, point
    return best
