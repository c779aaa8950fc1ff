"""Utilities that keep a policy close to a demonstration (Example 2.3). Each is minus a distance."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div

from agents.base import checks
from agents.vpg.occupancy import Occupancy
from agents.vpg.utilities.base import broadcast_shape, cvxpy, real_array
from agents.vpg.utilities.exploration import LEAST_SHARE, ShareUtility

if TYPE_CHECKING:
    from cvxpy import Expression


def _recorded_episodes(episodes: object) -> list[np.ndarray]:
    """Convert a user's episodes to integer arrays, all of shape (steps,) or all of shape (steps, 2)."""
    remedy = "episodes must be a list of episodes, each a list of states or a list of (state, action) pairs."
    if not isinstance(episodes, Iterable) or isinstance(episodes, str):
        raise TypeError(remedy)
    arrays = [real_array(f"{remedy} Episode {i}", steps, (1, 2)) for i, steps in enumerate(episodes)]
    if {array.shape[1:] for array in arrays} not in ({()}, {(2,)}):
        raise ValueError(remedy)
    if any(((array < 0) | (array % 1 != 0) | (array > 2**53)).any() for array in arrays):
        raise ValueError("The states and actions in episodes must be whole numbers, counted from 0.")
    return [array.astype(np.int64) for array in arrays]


class _Imitation(ShareUtility):
    """A function of ``p``, the policy's shares of time, and ``mu``, the demonstration's."""

    def __init__(self, distribution: ArrayLike | None, episodes: Iterable[ArrayLike] | None) -> None:
        if (distribution is None) == (episodes is None):
            raise ValueError(f"{type(self).__name__} needs either a distribution or episodes=, and not both.")
        self._distribution: np.ndarray | None = None
        self._episodes: list[np.ndarray] | None = None
        if distribution is None:
            self._episodes = _recorded_episodes(episodes)
            axes = self._episodes[0].ndim
        else:
            self._distribution = real_array("distribution", distribution, (1, 2))
            if self._distribution.min() < -1e-9 or not 0 < self._distribution.sum() <= 1 + 1e-4:
                raise ValueError(
                    "distribution must hold shares of time: none negative, with a sum above 0 and at most 1. "
                    "Divide counts by their sum, or pass episodes= (a list of lists of states)."
                )
            axes = self._distribution.ndim
        self._over = "states" if axes == 1 else "pairs"
        self._smoothing = 0.0
        self._targets: dict[Hashable, np.ndarray] = {}

    def target(self, like: Occupancy) -> np.ndarray:
        """Return mu, smoothed, for a task of this shape and discount."""
        key = like.measure.shape, like.gamma, like.horizon
        if key not in self._targets:
            mu = self._recorded_shares(like) if self._distribution is None else self._distribution
            broadcast_shape("The demonstration", mu.shape, like)
            self._targets[key] = np.maximum(mu, self._smoothing / mu.size)
        return self._targets[key]

    def _recorded_shares(self, like: Occupancy) -> np.ndarray:
        """Count the discounted visits of the recorded episodes, as shares of time."""
        episodes = [steps[: like.horizon].reshape(-1, steps.ndim) for steps in self._episodes or []]
        steps = np.concatenate(episodes)
        visits = np.zeros(like.measure.shape[: steps.shape[1]])
        if visits.ndim != steps.shape[1] or (steps.max(axis=0) >= visits.shape).any():
            raise ValueError(
                f"The recorded episodes go up to {steps.max(axis=0).tolist()}, "
                f"outside this task's shape {like.measure.shape}."
            )
        discounts = np.concatenate([like.gamma ** np.arange(len(episode)) for episode in episodes])
        np.add.at(visits, tuple(steps.T), discounts)
        return like.scale * visits / len(episodes)


class _Divergence(_Imitation):
    """Minus an f-divergence, which compares ``p`` and ``mu`` entry by entry."""

    def __init__(
        self,
        distribution: ArrayLike | None = None,
        *,
        episodes: Iterable[ArrayLike] | None = None,
        smoothing: float = 1e-4,
    ) -> None:
        """Give the demonstration in one of two ways.

        Args:
            distribution: mu, for each state or for each state and action, such as another policy's
                ``Occupancy.states``. Where episodes end early it sums to less than 1.
            episodes: Recorded episodes, each the states in which the demonstrator acted or its
                (state, action) pairs. They are discounted with the agent's own gamma.
            smoothing: No entry of mu is below ``smoothing / mu.size``.
        """
        super().__init__(distribution, episodes)
        self._smoothing = checks.number("smoothing", smoothing, above=0, below=1)

    def arguments(self) -> dict[str, object]:
        return {"distribution": self._distribution, "episodes": self._episodes, "smoothing": self._smoothing}

    def conjugate(self, y: np.ndarray, like: Occupancy) -> float:
        p = self.conjugate_slope(y, like)
        return np.sum(y * p) - self.function(p, like)

    def project(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        lowest = self.slope(np.full_like(y, 1 / LEAST_SHARE), like)
        highest = self.slope(np.zeros_like(y), like)
        return np.clip(y, lowest, highest)


class KL(_Divergence):
    """``-sum(p * log(p / mu) - p + mu)``: minus the Kullback-Leibler divergence (2.9).

    The last two terms cancel for distributions. Where episodes end early they keep the optimum at
    ``p = mu``; without them the divergence would reward ending an episode.
    """

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        return -kl_div(np.maximum(u, 0), self.target(like)).sum()

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.log(self.target(like) / np.maximum(u, LEAST_SHARE))

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return self.target(like) * np.exp(-y)

    def expression(self, occupancy: Occupancy) -> "Expression":
        return -cvxpy().kl_div(self.statistic(occupancy), self.target(occupancy)).sum()


class TotalVariation(_Divergence):
    """``-sum(abs(p - mu)) / 2``: minus the total-variation distance."""

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        return -np.abs(u - self.target(like)).sum() / 2

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.sign(self.target(like) - u) / 2

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return self.target(like)

    def expression(self, occupancy: Occupancy) -> "Expression":
        return -cvxpy().abs(self.statistic(occupancy) - self.target(occupancy)).sum() / 2


class Hellinger(_Divergence):
    """``-sum((sqrt(p) - sqrt(mu)) ** 2) / 2``: minus the squared Hellinger distance, which is concave."""

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        return -np.square(np.sqrt(np.maximum(u, 0)) - np.sqrt(self.target(like))).sum() / 2

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        return (np.sqrt(self.target(like) / np.maximum(u, LEAST_SHARE)) - 1) / 2

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return self.target(like) / np.square(2 * y + 1)

    def dual_scale(self, y: np.ndarray) -> np.ndarray:
        return y + 0.5

    def expression(self, occupancy: Occupancy) -> "Expression":
        cp = cvxpy()
        p, mu = self.statistic(occupancy), self.target(occupancy)
        return cp.multiply(np.sqrt(mu), cp.sqrt(p)).sum() - (p.sum() + mu.sum()) / 2


class Wasserstein(_Imitation):
    """Minus the Wasserstein (earth mover's) distance: the least cost of moving ``p`` onto ``mu``.

    Unlike a divergence, it draws a policy towards the demonstration from states that the demonstrator never
    visited. Where episodes end early, ``p`` and ``mu`` may differ in their sums. Having ended then counts as
    one more state, at the greatest of the distances from all others, so that ending is never a short cut.
    Train with the default estimator: at this utility's kinks the saddle point's iterates circle the optimum.

    >>> line = np.abs(np.subtract.outer(range(3), range(3)))
    >>> Wasserstein([0, 0, 1], line).value(Occupancy(np.array([1.0, 1.0, 0.0]), gamma=0.5))
    -1.5

    Args:
        mu: The demonstration's share of time in each state, or in each state and action.
        distances: (n, n), for the n entries of ``mu`` in row order: the cost of moving a unit of the policy's
            time from entry i to the demonstration's entry j.
        episodes: Recorded episodes in place of ``mu``, as for :class:`KL`.
    """

    def __init__(
        self,
        mu: ArrayLike | None = None,
        distances: ArrayLike | None = None,
        *,
        episodes: Iterable[ArrayLike] | None = None,
    ) -> None:
        super().__init__(mu, episodes)
        if distances is None:
            raise ValueError("Wasserstein needs distances: a matrix with one between every two states.")
        self._distances = real_array("distances", distances, (2,))
        if len(self._distances) != self._distances.shape[1]:
            raise ValueError(f"distances must be a square matrix, not of shape {self._distances.shape}.")
        self._diameter = float(self._distances.max())
        if self._distances.min() < 0 or self._distances.diagonal().any() or self._diameter == 0:
            raise ValueError("distances must be 0 on the diagonal, never negative, and somewhere positive.")

    def arguments(self) -> dict[str, object]:
        return {"mu": self._distribution, "distances": self._distances, "episodes": self._episodes}

    def _support(self, like: Occupancy) -> tuple[np.ndarray, np.ndarray]:
        """Return the entries in which the demonstration spends time, and its share in each."""
        mu = self.target(like).ravel()
        if len(mu) != len(self._distances):
            raise ValueError(
                f"distances has shape {self._distances.shape}, but the demonstration has {len(mu)} entries."
            )
        support = np.flatnonzero(mu)
        return support, mu[support]

    def slope(self, u: np.ndarray, like: Occupancy) -> np.ndarray:
        """Return minus the Kantorovich potential, which is 0 for having ended."""
        from agents.vpg.kernels import optimal_transport

        support, mu = self._support(like)
        p = np.maximum(u.ravel(), 0)
        # The last row and column are the state of having ended. Mass to spare there gives it a potential.
        costs = np.pad(self._distances[:, support], (0, 1), constant_values=self._diameter)
        costs[-1, -1] = 0
        total = 2 * max(p.sum(), mu.sum())
        potentials = optimal_transport(np.append(p, total - p.sum()), np.append(mu, total - mu.sum()), costs)
        by_row = (costs - potentials).min(axis=1)
        return (by_row[-1] - by_row[:-1]).reshape(u.shape)

    def function(self, u: np.ndarray, like: Occupancy) -> float:
        y = self.slope(u, like)
        return float(np.vdot(y, u)) - self.conjugate(y, like)  # Kantorovich duality

    def conjugate(self, y: np.ndarray, like: Occupancy) -> float:
        support, mu = self._support(like)
        cheapest = (y.reshape(-1, 1) + self._distances[:, support]).min(axis=0)
        return float(mu @ np.minimum(cheapest, self._diameter))

    def conjugate_slope(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        """Let each of the demonstration's entries draw its share from where that is cheapest."""
        support, mu = self._support(like)
        prices = y.reshape(-1, 1) + self._distances[:, support]
        drawn = np.where(prices.min(axis=0) <= self._diameter, mu, 0)
        return np.bincount(prices.argmin(axis=0), drawn, y.size).reshape(y.shape)

    def project(self, y: np.ndarray, like: Occupancy) -> np.ndarray:
        return np.maximum(y, -self._diameter)

    def dual_scale(self, y: np.ndarray) -> float:
        return self._diameter

    def expression(self, occupancy: Occupancy) -> "Expression":
        cp = cvxpy()
        support, mu = self._support(occupancy)
        p = self.statistic(occupancy).flatten(order="C")
        plan = cp.Variable((len(self._distances), len(support)), nonneg=True)
        unmatched = cp.norm1(p - plan.sum(axis=1)) + cp.norm1(mu - plan.sum(axis=0))
        return -cp.multiply(self._distances[:, support], plan).sum() - self._diameter * unmatched
