"""Estimate the pseudo-reward z from one sampled occupancy after another: by plug-in, or by Algorithm 1."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from scipy import optimize

from agents.base.state import Declaration, Stateful
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.settings import VPGSettings
from agents.vpg.utilities import DualUtility, Utility

_INNER_SOLVE = {"maxiter": 30, "ftol": 1e-12, "gtol": 1e-9}
"""Of an implicit step. Each solve starts from the last one's result, so a few iterations are enough."""
_OUTSIDE = 1e10
"""The loss outside a utility's domain. L-BFGS-B gives up at an infinite one."""


class PlugIn(Stateful):
    """Take z to be the utility's gradient at a moving average of the sampled occupancies.

    Args:
        memory: The most weight that earlier samples keep: 1 for a fixed policy, less for one that moves.
    """

    saved: ClassVar[Declaration] = {"count": "_count", "mean": "_mean"}

    def __init__(self, utility: Utility, memory: float) -> None:
        self._utility = utility
        self._memory = memory
        self._mean: dict[str, Any] | None = None  # the fields of an Occupancy
        self._count = 0

    def update(self, occupancy: Occupancy) -> PseudoReward:
        """Add a sampled occupancy to the average, and return z there."""
        self._count += 1
        share = max(1 / self._count, 1 - self._memory)
        mean = occupancy if self._mean is None else Occupancy(**self._mean).towards(occupancy, share)
        self._mean = vars(mean)
        return self._utility.pseudo_reward(mean)


class SaddlePoint(Stateful):
    """Find z by projected stochastic descent on ``V(theta; z) - F*(z)``: update B.1 of Algorithm 1.

    Each term of the utility has its own dual variable. The sampled indicator of B.1 is replaced by its mean
    over a batch, with step t weighted by ``gamma ** t``, which also carries the occupancy's true mass.
    The step sizes are AdaGrad's, since the conjugate's curvature spans orders of magnitude across states.
    A built-in utility has its conjugate F* in closed form. A user's own takes an implicit step instead.

    Args:
        memory: How much of the past gradients' squares is kept at each step: 1 for a fixed policy.
        step_size: Of the dual variables, in units of a large change in each.
    """

    saved: ClassVar[Declaration] = {"duals": "_duals", "squares": "_squares"}

    def __init__(self, utility: Utility, memory: float, step_size: float) -> None:
        self._terms = utility.terms
        self._memory = memory
        self._step_size = step_size
        self._duals: list[Any] = []  # y of a built-in term; z, grad F*(z) and a scale of any other
        self._squares: list[np.ndarray | float] = [0.0] * len(self._terms)

    def update(self, occupancy: Occupancy) -> PseudoReward:
        """Take one step. Returns z from before it, which is independent of the batch that it is used on."""
        if not self._duals:
            self._duals = [self._first_dual(part, occupancy) for _, part in self._terms]
        z = PseudoReward()
        for i, (weight, part) in enumerate(self._terms):
            if isinstance(part, DualUtility):
                z += weight * part.lift(self._duals[i], occupancy)
                self._explicit_step(i, part, occupancy)
            else:
                z += weight * _as_pseudo_reward(self._duals[i]["z"], occupancy)
                self._implicit_step(i, part, occupancy)
        return z

    def _first_dual(self, part: Utility, occupancy: Occupancy) -> Any:
        """Start at the first batch's gradient. The paper's z = 0 is outside most conjugates' domains."""
        # A state that one batch has missed would otherwise start with a huge pseudo-reward.
        smoothed = replace(occupancy, measure=occupancy.measure + 0.01 * np.abs(occupancy.measure).mean())
        if isinstance(part, DualUtility):
            return part.slope(part.statistic(smoothed), smoothed)
        z = _flat_gradient(part, smoothed)
        return {"z": z, "slope": _flat(smoothed), "scale": _dual_scale(part, smoothed, z)}

    def _adagrad_norms(self, i: int, gradient: np.ndarray | float) -> np.ndarray:
        self._squares[i] = self._memory * self._squares[i] + np.square(gradient)
        return np.sqrt(self._squares[i]) + 1e-12

    def _explicit_step(self, i: int, part: DualUtility, occupancy: Occupancy) -> None:
        """``z <- project(z - alpha * (lambda - grad F*(z)))``, with the conjugate in closed form."""
        y = self._duals[i]
        gradient = part.statistic(occupancy) - part.conjugate_slope(y, occupancy)
        step = part.dual_scale(y) * part.precondition(gradient, self._adagrad_norms(i, gradient))
        self._duals[i] = part.project(y - self._step_size * step, occupancy)

    def _implicit_step(self, i: int, part: Utility, occupancy: Occupancy) -> None:
        """Take the same step with ``grad F*`` at the new z, which needs only F and its gradient.

        By Moreau's identity, that ``grad F*`` is the maximiser ``mu`` of the strongly concave
        ``F(mu) - <z, mu> - alpha / 2 * |mu - lambda| ** 2``, and the new z is F's gradient there. So z stays
        where the conjugate is finite, and needs no projection (Parikh and Boyd, 2014).
        """
        dual = self._duals[i]
        z, slope = dual["z"], dual["slope"]
        sample = _flat(occupancy)
        norms = self._adagrad_norms(i, sample - slope)
        # An entry that has never varied would otherwise get an unbounded step size.
        alpha = self._step_size * dual["scale"] / np.maximum(norms, 1e-3 * norms.max())
        # In units of 1 / sqrt(alpha), the quadratic term has the same curvature along every entry.
        unit = 1 / np.sqrt(alpha)

        def loss(offset: np.ndarray) -> tuple[float, np.ndarray]:
            point = _as_occupancy(sample + unit * offset, occupancy)
            with np.errstate(all="ignore"):
                value = part.value(point)
            if not np.isfinite(value):  # outside the utility's domain, so the line search backs off
                return _OUTSIDE, np.zeros_like(offset)
            gradient = unit * (z - _flat_gradient(part, point)) + offset
            return z @ (unit * offset) + offset @ offset / 2 - value, gradient

        # Visits cannot be negative, though signed features, rewards and costs can.
        lowest = np.where(sample >= 0, -sample / unit, -np.inf)
        lowest[occupancy.measure.size :] = -np.inf
        start = np.maximum((slope - sample) / unit, lowest)
        found = optimize.minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(lowest), options=_INNER_SOLVE
        )
        dual["slope"] = sample + unit * found.x
        dual["z"] = _flat_gradient(part, _as_occupancy(dual["slope"], occupancy))


def _dual_scale(utility: Utility, occupancy: Occupancy, z: np.ndarray) -> float:
    """Return the size of a large change in z: its own, or how far it moves if every total is halved."""
    totals = _flat(occupancy)
    sizes = np.abs(z)
    halved = _as_occupancy(totals / 2, occupancy)
    with np.errstate(all="ignore"):
        if np.isfinite(utility.value(halved)):
            sizes = np.maximum(sizes, np.abs(_flat_gradient(utility, halved) - z))
    return float(sizes[totals != 0].max(initial=0)) or 1.0


def _flat(occupancy: Occupancy) -> np.ndarray:
    """Return the measure, the reward and the costs, in the order of their names, as one vector."""
    costs = [occupancy.costs[name] for name in sorted(occupancy.costs)]
    return np.append(occupancy.measure, [occupancy.reward, *costs])


def _as_occupancy(vector: np.ndarray, like: Occupancy) -> Occupancy:
    """Undo :func:`_flat`."""
    reward, *costs = vector[like.measure.size :].tolist()
    measure = vector[: like.measure.size].reshape(like.measure.shape)
    return replace(
        like, measure=measure, reward=reward, costs=dict(zip(sorted(like.costs), costs, strict=True))
    )


def _flat_gradient(utility: Utility, occupancy: Occupancy) -> np.ndarray:
    """Return the utility's gradient by the entries of :func:`_flat`."""
    z = utility.pseudo_reward(occupancy)
    by_costs = [z.costs.get(name, 0.0) for name in sorted(occupancy.costs)]
    return np.append(np.broadcast_to(z.table, occupancy.measure.shape), [z.reward, *by_costs])


def _as_pseudo_reward(vector: np.ndarray, like: Occupancy) -> PseudoReward:
    """Undo :func:`_flat_gradient`."""
    parts = _as_occupancy(vector, like)
    return PseudoReward(parts.measure, parts.reward, parts.costs)


def make_estimator(settings: VPGSettings, utility: Utility, memory: float) -> PlugIn | SaddlePoint:
    """Make the estimator that the settings name."""
    if settings.estimator == "saddle_point":
        return SaddlePoint(utility, memory, settings.dual_step_size)
    return PlugIn(utility, memory)
