"""Turn mean, chance and CVaR limits into step costs for the critics, and estimate their violations."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from agents.base.state import Stateful
from agents.learning.learner import Plan, target_floor
from agents.learning.statistics import safe_divisor
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR, require_step_costs
from agents.rollouts.problem import CMDP
from agents.sac.replay import Steps

_EPISODES_KEPT = 1000
_LEAST_WINDOW = 4
"""The fewest episodes behind an estimate, so that it has a deviation."""
_TAIL_EPISODES = 8
"""A value at risk is estimated from episodes enough to have so many in the tail."""
CLEAR_VIOLATION = 4.0
"""In standard errors: a violation this clear has a relative size of 1, however small it is."""
_NEGLIGIBLE_REWARD = 0.04
"""In deviations of an episode's reward, were its steps independent."""


def _depends_on_history(constraint: AnyConstraint, discount: float) -> bool:
    """Whether a step's cost depends on the episode's time or its total so far."""
    has_threshold = isinstance(constraint, Chance) and constraint.threshold != 0
    return has_threshold or isinstance(constraint, CVaR) or discount < 1


class Violations(NamedTuple):
    """How far each limit's statistic is over its cost target. Each field is (limits,).

    Attributes:
        absolute: In the limit's own units.
        relative: Over the room below the target, or over four standard errors if those are less.
        noise: The standard error of ``relative``.
        evidence: What one step adds to ``1 / noise^2``. For a rare event, that is its chance on target.
        free_multipliers: Multipliers that cost next to no reward, even where the limit does not bind.
    """

    absolute: np.ndarray
    relative: np.ndarray
    noise: np.ndarray
    evidence: np.ndarray
    free_multipliers: np.ndarray


class EpisodeCosts(Stateful):
    """The totals of recent episodes, and the step costs that the critics learn.

    Attributes:
        has_history: (limits,): whether the limit's step cost depends on the time or the total so far.
        context_size: The number of columns that :meth:`context` returns.
        least_values: (limits,): 0 as long as no cost has been negative, and then minus infinity.
    """

    saved: ClassVar = {"sums": "_cost_sums", "counts": "_cost_counts", "least_values": "least_values"}
    resizable: ClassVar = {
        "running": "_running_totals",
        "totals": "_episode_totals",
        "lengths": "_lengths",
        "latest": "_latest",
    }

    def __init__(self, problem: CMDP, normalize: bool) -> None:
        require_step_costs(problem.constraints)
        self._problem = problem
        self._normalize = normalize
        self._constraints = list(problem.constraints.values())
        self._discounts = [problem.discount(name) for name in problem.constraints]
        history = list(map(_depends_on_history, self._constraints, self._discounts))
        limits = len(history)
        self.has_history = np.array(history, dtype=bool)
        self.context_size = 1 + sum(history) if any(history) else 0
        self.least_values = np.zeros(limits, dtype=np.float32)
        self._cost_sums = np.zeros(limits)
        self._cost_counts = np.zeros(limits)
        self._running_totals = np.zeros((0, limits))
        self._episode_totals = np.zeros((0, limits))
        self._lengths = np.zeros(0)
        self._latest = np.full(1 + len(problem.cost_keys), np.nan)

    def observe(self, rollout: RolloutBuffer) -> tuple[np.ndarray, np.ndarray]:
        """Record the episodes that ended, and the size of the costs that were paid.

        Returns:
            Each limit's discounted cost at each step, and its total before that step: (T, N, limits) each.
        """
        time = rollout.time[:-1]
        costs = np.zeros((*time.shape, len(self._constraints)))
        for limit, constraint in enumerate(self._constraints):
            costs[..., limit] = self._discounts[limit] ** time * rollout.costs[str(constraint.cost_key)]
        # The rollout's own totals have one discount for all costs, and limits may differ in theirs.
        totals = np.empty_like(costs)
        running = self._running_totals if time[0].any() else np.zeros_like(costs[0])
        for step, goes_on in enumerate(time[..., None] > 0):
            totals[step] = running * goes_on
            running = totals[step] + costs[step]
        self._running_totals = running

        is_whole = rollout.ended & (~rollout.cut | (time + 1 == self._problem.horizon))
        finals = (totals + costs)[is_whole]
        self._episode_totals = np.concatenate([self._episode_totals, finals])[-_EPISODES_KEPT:]
        self._lengths = np.concatenate([self._lengths, time[is_whole] + 1])[-_EPISODES_KEPT:]
        if len(rollout.episodes):
            self._latest = rollout.episodes.mean(axis=0)
        self._cost_sums += np.abs(costs).sum(axis=(0, 1))
        self._cost_counts += np.count_nonzero(costs, axis=(0, 1))
        self.least_values[(costs < 0).any(axis=(0, 1))] = -np.inf
        return costs, totals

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
                tail = constraint.tail if isinstance(constraint, CVaR) else 1
                units[limit] = self._cost_sizes[limit] / tail
        return units

    def _value_at_risk(self, limit: int, constraint: CVaR) -> float:
        """Estimate it from recent episodes. No policy within the limit has one above the limit."""
        totals = self._episode_totals[-math.ceil(_TAIL_EPISODES / constraint.tail) :, limit]
        return min(constraint.value_at_risk(totals), constraint.limit) if len(totals) else 0.0

    def step_costs(self, steps: Steps) -> np.ndarray:
        """Return what each step adds to each limit's statistic, (..., limits), in units of a usual cost.

        A chance also counts each further costly step past its threshold. Without that, a policy whose
        every episode is bad would have no gradient.
        """
        costs = steps.costs.copy()
        for limit, constraint in enumerate(self._constraints):
            cost = steps.costs[..., limit]
            before = steps.totals[..., limit]
            if isinstance(constraint, Chance):
                further = (before > constraint.threshold) & (cost > 0)
                costs[..., limit] = constraint.step_costs(before, cost) + further
            elif isinstance(constraint, CVaR):
                pivot = self._value_at_risk(limit, constraint)
                costs[..., limit] = constraint.step_costs(before, cost, pivot)
        return costs / self.units.astype(np.float32)

    def context(self, time: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Return the critics' further inputs, (rows, context_size): the time, and each total that matters."""
        columns = np.empty((len(time), self.context_size), dtype=np.float32)
        if self.context_size:
            columns[:, 0] = 2 * time / self._problem.horizon - 1
        for column, limit in enumerate(np.flatnonzero(self.has_history), start=1):
            constraint = self._constraints[limit]
            edge = constraint.threshold if isinstance(constraint, Chance) else constraint.limit
            unit = max(abs(edge) / 4, self._cost_sizes[limit])
            columns[:, column] = np.arcsinh((totals[:, limit] - edge) / unit)
        return columns

    def violations(self, plan: Plan, progress: float, window_steps: float, tightening: float) -> Violations:
        """Estimate the violations from the latest episodes. The critics are too biased for that.

        Args:
            window_steps: The steps that those episodes should hold.
            tightening: How far the targets have come from the limits to the plan's, from 0 to 1.
        """
        limits = self._problem.limits
        if not (len(self._lengths) and len(limits)):
            return Violations(*np.zeros((5, len(limits))))
        window = max(int(np.searchsorted(self._lengths[::-1].cumsum(), window_steps)), _LEAST_WINDOW)
        estimates, deviations, least = np.empty((3, len(limits)))
        for limit, constraint in enumerate(self._constraints):
            totals = self._episode_totals[:, limit]
            if isinstance(constraint, CVaR):
                terms = constraint.terms(totals, self._value_at_risk(limit, constraint))
            else:
                terms = constraint.terms(totals)
            estimates[limit] = terms[-window:].mean()
            deviations[limit] = terms[-4 * window :].std()
            least[limit] = min(totals.min(), constraint.limit, 0)
            if isinstance(constraint, Chance):  # as it will be at the limit, however few events were seen
                deviations[limit] = math.sqrt(constraint.limit * (1 - constraint.limit))
                least[limit] = 0
        reachable = list(map(target_floor, least, limits))
        targets = np.maximum(plan.cost_target(limits, deviations, progress), reachable)
        targets = limits + tightening * (targets - limits)
        violations = estimates - targets
        standard_errors = deviations / math.sqrt(window)
        units = np.minimum(targets - least, CLEAR_VIOLATION * standard_errors)
        units = np.where(units > 0, units, safe_divisor(np.abs(violations)))  # then only the sign counts
        noise = standard_errors / units
        evidence = 1 / np.maximum(noise**2 * self._lengths[-window:].sum(), 1e-9)
        # By weak duality, a policy within a limit gives up at most the multiplier times the room below it.
        room = np.maximum((limits - least) / self.units, 1e-9)
        free = _NEGLIGIBLE_REWARD * math.sqrt(self._lengths[-window:].mean()) / room
        return Violations(violations, violations / units, noise, evidence, free)

    def summary(self) -> dict[str, float]:
        """Return the history's mean reward and costs, of the episodes that ended last. NaN before any has."""
        return dict(zip(("reward", *self._problem.cost_keys), self._latest.tolist(), strict=True))
