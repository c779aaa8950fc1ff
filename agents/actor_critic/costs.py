"""Convert mean, chance and CVaR constraints to per-step costs, and estimate each violation."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.learning.learner import Plan, target_floor
from agents.learning.statistics import safe_divisor
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR, require_step_costs
from agents.rollouts.problem import CMDP

_EVENTS_CARRIED = 4
"""The most costly episodes that wait to be counted, so that a bad start is not paid for long afterwards."""
_PRECISE = 0.05
"""The largest standard error of a precise relative error, whose range is -1 to 1."""
_EPISODES_KEPT = 64
"""Enough for a deviation within about a tenth, and few enough to describe the present policy."""
_EVENTS_KEPT = 8
"""Under a limit on a rare event, the kept episodes are enough to hold so many events."""
_RECENT_EPISODES = 16
"""The fewest episodes over which a length is averaged."""


@dataclass(frozen=True)
class Excess:
    """Where the policy stands to each limit. Each field is (limits,).

    Attributes:
        estimate: The constrained value under the present policy: a mean episodic cost, a chance or a CVaR.
        limit: The user's limit.
        target: What training aims at: the limit, less a margin for model selection and certification.
        amount: ``estimate - target``, plus what earlier batches have carried over.
        deviation: The standard deviation of one episode's cost.
        headroom: The target less the least that an episode has cost, or under ``certify=`` can cost.
        per_step: ``amount`` over an episode's length, in the units of the standardised cost advantage.
    """

    estimate: np.ndarray
    limit: np.ndarray
    target: np.ndarray
    amount: np.ndarray
    deviation: np.ndarray
    headroom: np.ndarray
    per_step: np.ndarray

    @property
    def in_deviations(self) -> np.ndarray:
        """``amount / deviation``, clipped to [-1, 1] so that a start far outside winds no integral up."""
        return self.amount / safe_divisor(np.maximum(self.deviation, np.abs(self.amount)))

    @property
    def relative(self) -> np.ndarray:
        """``amount`` over the lesser of the headroom and two deviations, clipped to [-1, 1].

        A rare cost has a deviation far above its limit, and an error in deviations would hardly show it.
        """
        unit = np.minimum(self.headroom, 2 * self.deviation)
        return self.amount / safe_divisor(np.maximum(unit, np.abs(self.amount)))

    def is_precise(self, episodes: float) -> np.ndarray:
        """Return whether :attr:`relative` has little noise, in a batch of so many episodes."""
        noise_of_one = np.maximum(self.deviation / safe_divisor(self.headroom), 0.5)
        return noise_of_one / np.sqrt(episodes) <= _PRECISE


def _event_share(constraint: AnyConstraint) -> float:
    """Return the share of episodes that decide whether a constraint holds."""
    if isinstance(constraint, Chance):
        return constraint.limit
    return constraint.tail if isinstance(constraint, CVaR) else 1.0


class ConstraintEstimator(Stateful):
    """Estimates each constrained value as the mean cost of a step times the mean length of an episode.

    That is the renewal-reward theorem. It needs no episode to end, so long episodes do not delay the
    multiplier. The latest whole episodes give the length, the deviation and a CVaR's value at risk.

    An episode's *term* is the number whose mean a constraint bounds: its total cost, whether that passed a
    threshold, or its part in a CVaR (Rockafellar and Uryasev, 2000).

    Args:
        carries_over: Whether what a batch has past the clip on the error counts in the next ones.

    Attributes:
        episodes: (episodes, 1 + cost keys): the total reward and costs of the latest whole episodes.
        lengths: (episodes,): their steps.
        limits_on_totals: (limits,): each limit in units of an episode's total: for a chance, its threshold.
    """

    saved: ClassVar[Declaration] = {"least": "_least_terms", "carried": "_carried"}
    resizable: ClassVar[Declaration] = {"episodes": "episodes", "lengths": "lengths"}

    def __init__(self, problem: CMDP, carries_over: bool) -> None:
        require_step_costs(problem.constraints)
        self._problem = problem
        self._events_carried = _EVENTS_CARRIED if carries_over else 0
        self._constraints = list(problem.constraints.values())
        self._columns = [1 + problem.cost_keys.index(str(c.cost_key)) for c in self._constraints]
        self.limits_on_totals = np.array(
            [c.threshold if isinstance(c, Chance) else c.limit for c in self._constraints], dtype=float
        )
        rarest = min(map(_event_share, self._constraints), default=1)
        self._kept = max(_EPISODES_KEPT, int(_EVENTS_KEPT / max(rarest, 1e-3)))
        self.episodes = np.zeros((0, 1 + len(problem.cost_keys)))
        self.lengths = np.zeros(0)
        self._least_terms = problem.limits
        self._carried = np.zeros(len(self._constraints))

    def observe(self, rollout: RolloutBuffer) -> None:
        """Record the episodes that ended in a rollout."""
        kept = max(self._kept, len(rollout.lengths))
        self.episodes = np.concatenate([self.episodes, rollout.episodes])[-kept:]
        self.lengths = np.concatenate([self.lengths, rollout.lengths])[-kept:]

    def constrained_totals(self, totals: np.ndarray) -> list[np.ndarray]:
        """Return the total of each limit's cost, from ``totals`` of shape (..., 1 + cost keys)."""
        return [totals[..., column] for column in self._columns]

    def _value_at_risk(self, constraint: AnyConstraint, column: int) -> float:
        if not isinstance(constraint, CVaR) or not len(self.episodes):
            return 0.0
        # No feasible policy has one above the limit, and above it there may be no gradient.
        return min(constraint.value_at_risk(self.episodes[:, column]), constraint.limit)

    def terms(self, totals: np.ndarray) -> list[np.ndarray]:
        """Return each limit's term for episodes that end with ``totals``, (..., 1 + cost keys)."""
        terms = []
        for constraint, column in zip(self._constraints, self._columns, strict=True):
            if isinstance(constraint, CVaR):
                terms.append(constraint.terms(totals[..., column], self._value_at_risk(constraint, column)))
            else:
                terms.append(constraint.terms(totals[..., column]))
        return terms

    def _cost_of(
        self, rollout: RolloutBuffer, constraint: AnyConstraint, column: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a constraint's total before each step, and what the step adds to it. Both are (T, N)."""
        costs = rollout.costs[str(constraint.cost_key)]
        if self._problem.cost_gamma < 1:
            costs = costs * self._problem.cost_gamma ** rollout.time[:-1]
        return rollout.totals[:-1, :, column], costs

    def step_costs(self, rollout: RolloutBuffer) -> list[np.ndarray]:
        """Return (T, N) for each limit: the change in the episode's term at each step."""
        step_costs = []
        for constraint, column in zip(self._constraints, self._columns, strict=True):
            so_far, costs = self._cost_of(rollout, constraint, column)
            step_costs.append(constraint.step_costs(so_far, costs, self._value_at_risk(constraint, column)))
        return step_costs

    def smoothed(self, rollout: RolloutBuffer, step_costs: list[np.ndarray]) -> list[np.ndarray]:
        """Return :meth:`step_costs` as the policy is to learn from them.

        A chance has no gradient once every episode is bad, but the overshoot of the threshold still has. So
        the further a chance is over its limit, the more its step cost becomes that overshoot, in units of a
        bad episode's. At the limit it is the chance alone, so the optimum does not move.
        """
        smoothed = list(step_costs)
        for i, (constraint, column) in enumerate(zip(self._constraints, self._columns, strict=True)):
            if not isinstance(constraint, Chance):
                continue
            overshoots = self.episodes[:, column] - constraint.threshold
            bad = overshoots[overshoots > 0]
            if len(bad) <= constraint.limit * len(overshoots):
                continue
            weight = (len(bad) / len(overshoots) - constraint.limit) / (1 - constraint.limit)
            so_far, costs = self._cost_of(rollout, constraint, column)
            before = so_far - constraint.threshold
            growth = np.maximum(before + costs, 0) - np.maximum(before, 0)
            smoothed[i] = (1 - weight) * step_costs[i] + weight * growth / bad.mean()
        return smoothed

    def excess(
        self,
        rollout: RolloutBuffer,
        mean_step_costs: np.ndarray,
        advantage_stds: np.ndarray,
        plan: Plan,
        progress: float,
        tightening: float = 1.0,
    ) -> Excess:
        """Estimate how far each constrained value is over its target.

        Args:
            rollout: The latest, which :meth:`observe` has seen.
            mean_step_costs: (limits,): the mean of :meth:`step_costs` over its steps.
            advantage_stds: (limits,): the deviations by which cost advantages were divided.
            plan, progress: They decide the target.
            tightening: How far the target has come from the limit to the plan's, from 0 to 1.
        """
        limits = self._problem.limits
        recent = max(len(rollout.lengths), _RECENT_EPISODES)
        length = self.lengths[-recent:].mean() if len(self.lengths) else self._problem.horizon
        first_terms = np.array(self.terms(np.zeros((1, self.episodes.shape[1])))).ravel()
        estimate = first_terms + length * mean_step_costs

        deviation = np.zeros(len(limits))
        worst_event = np.zeros(len(limits))
        if len(self.lengths) and len(limits):
            terms = np.array(self.terms(self.episodes))
            deviation = terms.std(axis=1)
            self._least_terms = np.minimum(self._least_terms, terms.min(axis=1))
            worst_event = terms.max(axis=1) - self._least_terms
            if not rollout.stationary:  # its steps are no fair sample, so only whole episodes will do
                estimate = terms[:, -max(len(rollout.lengths), rollout.active.shape[1]) :].mean(axis=1)
        for i, constraint in enumerate(self._constraints):
            if isinstance(constraint, Chance):  # as it will be at the limit, however few events were seen
                deviation[i] = np.sqrt(constraint.limit * (1 - constraint.limit))

        # A wide margin on a rare cost would put the target below what any policy can reach.
        self._least_terms = np.minimum(self._least_terms, limits)  # a loaded agent's limit may be new
        least = self._least_terms
        if plan.tightened is not None:  # a certificate needs its margin, whether or not an episode had it yet
            least = np.minimum(least, [low for low, _ in plan.tightened.ranges])
        reachable = [target_floor(*pair) for pair in zip(least, limits, strict=True)]
        target = np.maximum(plan.cost_target(limits, deviation, progress), reachable)
        target += (1 - tightening) * (limits - target)
        headroom = target - least

        # One costly episode can put a batch far past the clip on the error, and so would count for less
        # than a batch that happens to have none. What is past the clip carries over to the next batches.
        amount = estimate - target + self._carried
        most_carried = self._events_carried * worst_event * length / np.count_nonzero(rollout.active)
        self._carried = np.clip(amount - headroom, 0, most_carried)
        per_step = amount / length / safe_divisor(advantage_stds)
        return Excess(estimate, limits, target, amount, deviation, headroom, per_step)

    def summary(self, rollout: RolloutBuffer) -> dict[str, float]:
        """Return the mean reward and costs of the episodes that ended last, or NaN before any has."""
        latest = self.episodes[-max(len(rollout.lengths), 1) :]
        means = latest.mean(axis=0) if len(latest) else np.full(latest.shape[1], np.nan)
        return dict(zip(("reward", *self._problem.cost_keys), means.tolist(), strict=True))
