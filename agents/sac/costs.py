"""What SAC's critics need of the limits: a unit for each cost, and the history on which it depends."""

from typing import ClassVar

import numpy as np

from agents.base.state import Stateful
from agents.learning.costs import CostTracker
from agents.learning.statistics import safe_divisor
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR
from agents.rollouts.problem import CMDP
from agents.sac.replay import Steps


def _depends_on_history(constraint: AnyConstraint, discount: float) -> bool:
    """Return whether a step's cost depends on the episode's time or its total so far."""
    has_threshold = isinstance(constraint, Chance) and constraint.threshold != 0
    return has_threshold or isinstance(constraint, CVaR) or discount < 1


class CriticCosts(Stateful):
    """Scales the tracker's step costs, and gives the critics the inputs that make them Markov.

    Attributes:
        has_history: (limits,): whether the limit's step cost depends on the time or the total so far.
        context_size: The number of columns that :meth:`context` returns.
        least_values: (limits,): with ``normalize``, 0 as long as no cost has been negative. Else -inf.
    """

    saved: ClassVar = {"sums": "_cost_sums", "counts": "_cost_counts", "least_values": "least_values"}

    def __init__(self, problem: CMDP, tracker: CostTracker, normalize: bool) -> None:
        self._horizon = problem.horizon
        self._tracker = tracker
        self._normalize = normalize
        self._constraints = list(problem.constraints.values())
        history = [_depends_on_history(c, problem.discount(name)) for name, c in problem.constraints.items()]
        limits = len(history)
        self.has_history = np.array(history, dtype=bool)
        self.context_size = 1 + sum(history) if any(history) else 0
        self.least_values = np.full(limits, 0 if normalize else -np.inf, dtype=np.float32)
        self._cost_sums = np.zeros(limits)
        self._cost_counts = np.zeros(limits)

    def observe(self, costs: np.ndarray) -> None:
        """Record the size of the costs that were paid, (steps, limits)."""
        self._cost_sums += np.abs(costs).sum(axis=0)
        self._cost_counts += np.count_nonzero(costs, axis=0)
        self.least_values[(costs < 0).any(axis=0)] = -np.inf

    @property
    def _cost_sizes(self) -> np.ndarray:
        """The mean size of each limit's step costs that are not zero; 1 before any was paid."""
        return safe_divisor(self._cost_sums / np.maximum(self._cost_counts, 1))

    @property
    def units(self) -> np.ndarray:
        """(limits,): what :meth:`step_costs` is divided by."""
        units = np.ones(len(self._constraints))
        for limit, constraint in enumerate(self._constraints):
            if self._normalize and not isinstance(constraint, Chance):
                units[limit] = self._cost_sizes[limit] / constraint.deciding_share
        return units

    def step_costs(self, steps: Steps) -> np.ndarray:
        """Return the costs that the critics learn, (..., limits), in units of a usual one."""
        costs = self._tracker.step_costs(steps.totals, steps.costs, replayed=True)
        return costs / self.units.astype(np.float32)

    def context(self, time: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return the critics' further inputs, (rows, context_size): the time, and each total that matters."""
        columns = np.empty((len(time), self.context_size), dtype=np.float32)
        if self.context_size:
            columns[:, 0] = 2 * time / self._horizon - 1
        for column, limit in enumerate(np.flatnonzero(self.has_history), start=1):
            edge = self._constraints[limit].edge
            unit = max(abs(edge) / 4, self._cost_sizes[limit])
            columns[:, column] = np.arcsinh((totals[:, limit] - edge) / unit)
        return columns
