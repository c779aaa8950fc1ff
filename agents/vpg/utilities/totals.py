"""Utilities of the reward total or of a cost total (Example 2.1 and B.3)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from agents.base import checks
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.utilities.base import DualUtility, broadcast_shape, cvxpy, real_array

if TYPE_CHECKING:
    from cvxpy import Expression


class Reward(DualUtility[float]):
    """The expected discounted reward. With it alone, the method is REINFORCE.

    Args:
        table: A reward for each state, or for each state and action, in place of the task's own.
    """

    def __init__(self, table: ArrayLike | None = None) -> None:
        self._table = None if table is None else real_array("The reward table", table, (1, 2))
        self.reads_measure = table is not None

    def arguments(self) -> dict[str, object]:
        return {"table": self._table}

    def _broadcast(self, table: np.ndarray, like: Occupancy) -> np.ndarray:
        return table.reshape(broadcast_shape("The reward table", table.shape, like))

    def statistic(self, occupancy: Occupancy) -> float:
        if self._table is None:
            return occupancy.reward
        return np.sum(self._broadcast(self._table, occupancy) * occupancy.measure)

    def lift(self, y: float, like: Occupancy) -> PseudoReward:
        if self._table is None:
            return PseudoReward(reward=float(y))
        return PseudoReward(y * self._broadcast(self._table, like))

    def function(self, u: float, like: Occupancy) -> float:
        return u

    def slope(self, u: float, like: Occupancy) -> float:
        return 1.0

    def conjugate(self, y: float, like: Occupancy) -> float:
        return 0.0

    def conjugate_slope(self, y: float, like: Occupancy) -> float:
        return 0.0

    def project(self, y: float, like: Occupancy) -> float:
        return 1.0

    def expression(self, occupancy: Occupancy) -> "Expression":
        if self._table is None:
            return occupancy.reward
        return cvxpy().multiply(self._broadcast(self._table, occupancy), occupancy.measure).sum()


class _CostUtility(DualUtility[float]):
    """A falling function of one discounted cost total. Its dual variable is minus a multiplier."""

    def __init__(self, budget: float, beta: float, cost: str) -> None:
        self._budget = checks.number("budget", budget)
        self._beta = checks.number("beta", beta, above=0)
        if not isinstance(cost, str):
            raise TypeError(f"cost must be the name of a cost, not {cost!r}.")
        self._cost = cost
        self.cost_names = (cost,)
        self.reads_measure = False

    def arguments(self) -> dict[str, object]:
        return {"budget": self._budget, "beta": self._beta, "cost": self._cost}

    def statistic(self, occupancy: Occupancy) -> float:
        return occupancy.cost(self._cost)

    def lift(self, y: float, like: Occupancy) -> PseudoReward:
        return PseudoReward(costs={self._cost: float(y)})

    def conjugate(self, y: float, like: Occupancy) -> float:
        u = self.conjugate_slope(y, like)
        return y * u - self.function(u, like)


class LogBarrier(_CostUtility):
    """``beta * log(budget - cost)``, for the discounted cost. ``Reward() + LogBarrier(2)`` is B.3.

    Args:
        cost: The name of the cost.
        knee: The slack below which the logarithm goes on as its second-order expansion, so that a policy
            over the budget has a value and a gradient. The default is 1% of the budget, and at least 0.01.
    """

    def __init__(
        self, budget: float, beta: float = 1.0, *, cost: str = "cost", knee: float | None = None
    ) -> None:
        super().__init__(budget, beta, cost)
        if knee is None:
            knee = 0.01 * max(abs(self._budget), 1)
        self._knee = checks.number("knee", knee, above=0)

    def arguments(self) -> dict[str, object]:
        return {**super().arguments(), "knee": self._knee}

    def function(self, u: float, like: Occupancy) -> float:
        slack = self._budget - u
        short = max(1 - slack / self._knee, 0)
        return self._beta * (np.log(max(slack, self._knee)) - short - short**2 / 2)

    def slope(self, u: float, like: Occupancy) -> float:
        slack = self._budget - u
        return -self._beta * (1 / slack if slack >= self._knee else (2 - slack / self._knee) / self._knee)

    def conjugate_slope(self, y: float, like: Occupancy) -> float:
        slack = self._beta / -y
        return self._budget - (slack if slack >= self._knee else self._knee * (2 - self._knee / slack))

    def project(self, y: float, like: Occupancy) -> float:
        return min(y, -1e-12 * self._beta)

    def dual_scale(self, y: float) -> float:
        return abs(y)

    def expression(self, occupancy: Occupancy) -> "Expression":
        # Borrowing slack at a rising price: the best amount to borrow gives the expansion below the knee.
        cp = cvxpy()
        short = cp.Variable(nonneg=True)
        slack = self._budget - self.statistic(occupancy)
        return self._beta * (cp.log(slack + self._knee * short) - short - cp.square(short) / 2)


class Penalty(_CostUtility):
    """``-beta / 2 * max(cost - budget, 0) ** 2``, for the discounted cost with the name ``cost``."""

    def __init__(self, budget: float, beta: float = 1.0, *, cost: str = "cost") -> None:
        super().__init__(budget, beta, cost)

    def function(self, u: float, like: Occupancy) -> float:
        return -self._beta / 2 * max(u - self._budget, 0) ** 2

    def slope(self, u: float, like: Occupancy) -> float:
        return -self._beta * max(u - self._budget, 0)

    def conjugate_slope(self, y: float, like: Occupancy) -> float:
        return self._budget - y / self._beta

    def project(self, y: float, like: Occupancy) -> float:
        return min(y, 0.0)

    def dual_scale(self, y: float) -> float:
        # The multiplier may be 0, so the scale is at least its value at 10% over the budget.
        return max(abs(y), 0.1 * self._beta * max(abs(self._budget), 1))

    def expression(self, occupancy: Occupancy) -> "Expression":
        cp = cvxpy()
        return -self._beta / 2 * cp.square(cp.pos(self.statistic(occupancy) - self._budget))
