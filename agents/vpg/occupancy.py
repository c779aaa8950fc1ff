"""The occupancy measure, which a utility is a function of, and the pseudo-reward, which is its gradient."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from agents.base import checks


@dataclass(frozen=True, eq=False)
class Occupancy:
    """A policy's expected discounted totals. Each is linear in the paper's occupancy measure (2.3).

    Attributes:
        measure: On a finite task, the discounted visits to each state and action, (states, actions).
            With a feature map, the discounted sum of the features, in the shape of one step's.
        gamma: The discount of all these totals.
        reward: The discounted total of the task's reward.
        costs: The discounted total of each cost by name; the plain cost is ``"cost"``.
        horizon: The most steps in an episode, if there is such a bound.
    """

    measure: np.ndarray
    gamma: float
    reward: float = 0.0
    costs: Mapping[str, float] = field(default_factory=dict)
    horizon: int | None = None

    @property
    def scale(self) -> float:
        """The factor from visits to shares of time: ``1 - gamma``, or ``1 / horizon`` with no discount."""
        if self.gamma < 1:
            return 1 - self.gamma
        if self.horizon is None:
            raise ValueError(
                "Undiscounted visits are shares of time only under a horizon. Set gamma below 1."
            )
        return 1 / self.horizon

    @property
    def pairs(self) -> np.ndarray:
        """The share of time in each entry of the measure. Where episodes end early, it sums to under 1."""
        return self.scale * self.measure

    @property
    def states(self) -> np.ndarray:
        """The share of time in each state, (states,)."""
        return self.pairs.sum(axis=1) if self.measure.ndim == 2 else self.pairs

    def cost(self, name: str = "cost") -> float:
        """Return the discounted total of the cost with this name."""
        if not self.costs:
            raise ValueError(
                "The utility needs a cost, and the environment has none. Wrap it in safe_envs.CMDPWrapper."
            )
        return self.costs[checks.choice("cost", name, self.costs)]

    def towards(self, other: "Occupancy", share: float) -> "Occupancy":
        """Return the mixture ``(1 - share) * self + share * other``."""
        measure = self.measure + share * (other.measure - self.measure)
        reward = self.reward + share * (other.reward - self.reward)
        costs = {name: total + share * (other.costs[name] - total) for name, total in self.costs.items()}
        return Occupancy(measure, self.gamma, reward, costs, self.horizon)


@dataclass(frozen=True, eq=False)
class PseudoReward:
    """The paper's z: the reward whose ordinary policy gradient is the gradient of a utility.

    A step's is ``table[s, a] + reward * r + sum(costs[name] * c[name])``. Keeping the three apart lets an
    agent use the rewards and costs it observes, with no model of them.

    Attributes:
        table: The derivative by :attr:`Occupancy.measure`, in any shape that broadcasts to it.
        reward: The derivative by :attr:`Occupancy.reward`.
        costs: The derivative by each of :attr:`Occupancy.costs`.
    """

    table: np.ndarray | float = 0.0
    reward: float = 0.0
    costs: Mapping[str, float] = field(default_factory=dict)

    def __add__(self, other: "PseudoReward") -> "PseudoReward":
        names = dict.fromkeys([*self.costs, *other.costs])
        costs = {name: self.costs.get(name, 0.0) + other.costs.get(name, 0.0) for name in names}
        return PseudoReward(self.table + other.table, self.reward + other.reward, costs)

    def __rmul__(self, weight: float) -> "PseudoReward":
        costs = {name: weight * value for name, value in self.costs.items()}
        return PseudoReward(weight * self.table, weight * self.reward, costs)

    def combine(
        self, from_table: np.ndarray | float, rewards: np.ndarray, costs: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Return the pseudo-rewards of some steps, given :attr:`table`'s part, their rewards and costs."""
        total = from_table + self.reward * rewards
        for name, weight in self.costs.items():
            total = total + weight * costs[name]
        return total

    def total(self, occupancy: Occupancy) -> float:
        """Return the expected discounted total of z: the paper's V(theta; z)."""
        of_costs = sum(weight * occupancy.costs[name] for name, weight in self.costs.items())
        return float(np.sum(self.table * occupancy.measure) + self.reward * occupancy.reward + of_costs)
