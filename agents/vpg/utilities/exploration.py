"""Utilities that spread a policy out: entropy and feature coverage (Example 2.2)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from agents.base import checks
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.utilities.base import DualUtility, broadcast_shape, cvxpy, project_to_simplex, real_array

if TYPE_CHECKING:
    from cvxpy import Expression

LEAST_SHARE = 1e-12
"""Gradients treat a smaller share of time as this one, which bounds them (the paper's l_F)."""


class ShareUtility(DualUtility[np.ndarray]):
    """A function of ``p``, the share of time in each state (``over="states"``) or pair (``"pairs"``)."""

    _over: str

    def statistic(self, occupancy: Occupancy) -> np.ndarray:
        shares = occupancy.states if self._over == "states" else occupancy.pairs
        if isinstance(shares, np.ndarray) and shares.min() < -1e-9:
            raise ValueError(f"{self!r} needs features that are never negative, such as Bins.")
        return shares

    def lift(self, y: np.ndarray, like: Occupancy) -> PseudoReward:
        return PseudoReward(like.scale * y.reshape(broadcast_shape(repr(self), y.shape, like)))


class Entropy(ShareUtility):
    """``-sum(p * log(p))``, where p is the share of time in each state (2.7).

    States in which the agent never acts, such as holes, add nothing.

    Args:
        over: ``"states"``, or ``"pairs"`` for the entropy of states and actions together.
    """

    def __init__(self, over: str = "states") -> None:
        self._over = checks.choice("value of over", over, ("states", "pairs"))

    def arguments(self) -> dict[str, object]:
        return {"over": self._over}

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        return entr(np.maximum(u, 0)).sum()

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        return -np.log(np.maximum(u, LEAST_SHARE)) - 1

    def conjugate(self, y: np.ndarray, like: Occupancy) -> float:
        return -np.exp(-y - 1).sum()

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.exp(-y - 1)

    def project(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.minimum(y, self.slope(np.zeros(()), like))

    def expression(self, occupancy: Occupancy) -> "Expression":
        return cvxpy().entr(self.statistic(occupancy)).sum()


class LeastEigenvalue(DualUtility[np.ndarray]):
    """The least eigenvalue of ``sum(measure * outer(phi, phi))``, the features' covariance (2.8).

    It is 0 for every policy if some direction shows only in states where the agent never acts. Where the
    eigenvalue repeats, the gradient is the mean over its eigenspace, a supergradient by B.4.

    Args:
        features: phi, of shape (states, d) or (states, actions, d). Without them the measure itself is
            taken as the covariance, which suits a feature map that returns outer products.
    """

    def __init__(self, features: ArrayLike | None = None) -> None:
        self._features = None if features is None else real_array("features", features, (2, 3))

    def arguments(self) -> dict[str, object]:
        return {"features": self._features}

    def _rows(self, features: np.ndarray, occupancy: Occupancy) -> tuple[np.ndarray, np.ndarray]:
        """Return the visits and the features, with one row for each state or pair."""
        broadcast_shape("The array of features", features.shape[:-1], occupancy)
        visits = occupancy.measure if features.ndim == 3 else occupancy.states / occupancy.scale
        return visits.flatten(order="C"), features.reshape(-1, features.shape[-1])

    def statistic(self, occupancy: Occupancy) -> np.ndarray:
        if self._features is not None:
            visits, rows = self._rows(self._features, occupancy)
            return (rows.T * visits) @ rows
        measure = occupancy.measure
        if measure.ndim != 2 or len(measure) != measure.shape[1] or not np.allclose(measure, measure.T):
            raise ValueError("LeastEigenvalue needs features, or a feature map that returns outer products.")
        return measure

    def lift(self, y: np.ndarray, like: Occupancy) -> PseudoReward:
        if self._features is None:
            return PseudoReward(y)
        table = ((self._features @ y) * self._features).sum(axis=-1)
        return PseudoReward(table.reshape(broadcast_shape("The array of features", table.shape, like)))

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        return np.linalg.eigvalsh(u)[0]

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        values, vectors = np.linalg.eigh(u)
        least = vectors[:, values <= values[0] + 1e-12 * abs(values[-1])]
        return least @ least.T / least.shape[1]

    def conjugate(self, y: np.ndarray, like: Occupancy) -> float:
        return 0.0

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.zeros_like(y)

    def project(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        """Project onto the positive semidefinite matrices of trace 1, where the conjugate is finite."""
        values, vectors = np.linalg.eigh(y)
        return (vectors * project_to_simplex(values)) @ vectors.T

    def precondition(self, direction: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Use one step size for all entries, since the projection is exact only in the Euclidean metric."""
        return direction / np.sqrt(np.square(norms).sum())

    def expression(self, occupancy: Occupancy) -> "Expression":
        if self._features is None:
            raise ValueError("On a finite task LeastEigenvalue needs features.")
        visits, rows = self._rows(self._features, occupancy)
        size = rows.shape[1]
        products = (rows[:, :, None] * rows[:, None, :]).reshape(len(rows), -1)
        return cvxpy().lambda_min((products.T @ visits).reshape((size, size), order="C"))
