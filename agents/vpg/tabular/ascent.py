"""What turns gradients into steps, and cost estimates into multipliers."""

from typing import Any

import numpy as np

from agents.core.learner import Plan

_SPREAD_MEMORY = 0.8


class Adam:
    """Adam's direction (Kingma and Ba, 2015), which is of size 1 or less in each coordinate."""

    def __init__(self, like: np.ndarray, momentum: float, memory: float) -> None:
        self._momentum, self._memory = momentum, memory
        self._mean, self._square, self._count = np.zeros_like(like), np.zeros_like(like), 0

    def direction(self, gradient: np.ndarray) -> np.ndarray:
        self._count += 1
        self._mean = self._mean + (1 - self._momentum) * (gradient - self._mean)
        self._square = self._square + (1 - self._memory) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1 - self._memory**self._count))
        # Relative, so that the objective's unit does not matter and rounding errors are not amplified.
        least = 1e-7 * spread.max() + 1e-30
        return self._mean / ((1 - self._momentum**self._count) * (spread + least))

    def state(self) -> dict[str, Any]:
        return {"mean": self._mean, "square": self._square, "count": self._count}

    def restore(self, state: dict[str, Any]) -> None:
        shape = self._mean.shape
        self._mean, self._square = state["mean"].reshape(shape), state["square"].reshape(shape)
        self._count = state["count"]


class Multipliers:
    """One Lagrange multiplier for each limit, under proportional-integral control (Stooke et al., 2020).

    Excess cost is measured in standard deviations of an episode's cost, and a multiplier in the ratio of the
    objective's deviation to that one. The same gains then serve tasks in any units.
    """

    def __init__(self, limits: np.ndarray, proportional: float, integral: float) -> None:
        self._limits, self._gains = limits, (proportional, integral)
        self._integral = np.zeros(len(limits))
        self._variances: np.ndarray | None = None

    def observe(self, objective: np.ndarray, costs: np.ndarray) -> None:
        """Take in a batch's totals: (episodes,) of the pseudo-reward and (limits, episodes) of the costs."""
        variances = np.concatenate([[objective.var()], costs.var(axis=1)])
        earlier = variances if self._variances is None else self._variances
        if (costs.mean(axis=1) > self._limits).any():
            # A policy that settles outside its limit has ever less varied returns. The price must not follow.
            variances[0] = max(variances[0], earlier[0])
        self._variances = _SPREAD_MEMORY * earlier + (1 - _SPREAD_MEMORY) * variances

    def update(self, costs: np.ndarray, plan: Plan, progress: float) -> np.ndarray:
        """The multipliers, given the present estimate of each cost."""
        deviations = np.sqrt(np.zeros(len(costs) + 1) if self._variances is None else self._variances)
        aims = plan.aim(self._limits, deviations[1:], progress)
        units = np.where(deviations > 0, np.maximum(deviations, 1e-9), 1.0)
        excess = np.clip((costs - aims) / units[1:], -1, 1)
        proportional, integral = self._gains
        self._integral = np.maximum(self._integral + integral * excess, 0)
        return np.maximum(self._integral + proportional * excess, 0) * units[0] / units[1:]

    def state(self) -> dict[str, Any]:
        return {"integral": self._integral, "variances": self._variances}

    def restore(self, state: dict[str, Any]) -> None:
        self._integral, self._variances = state["integral"].reshape(self._limits.shape), state["variances"]
