"""From a limit to per-step costs, and from recent episodes to an estimate of how far it is exceeded."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.learning.learner import Plan
from agents.learning.statistics import safe_divisor
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.problem import CMDP

_FEWEST_EPISODES = 8
"""An estimate rests on at least so many episodes, and a value at risk on so many from the tail."""
_EPISODES_KEPT = 64
"""Enough for a deviation within about a tenth, and few enough to describe the present policy."""
_CARRIED_FOR = 0.05
"""The share of a run over which a rare and costly episode may go on counting."""


@dataclass(frozen=True)
class Excess:
    """Where the policy stands to each limit. Each array is (limits,).

    Attributes:
        estimate: The constrained value under the present policy: a mean episodic cost, a chance or a CVaR.
        limit: The user's limit.
        target: What training aims at: the limit, less a margin for model selection and certification.
        amount: ``estimate - target``, plus what earlier batches have carried over.
        deviation: The standard deviation of one episode's term.
        unit: The ``amount`` at which :attr:`relative` reaches 1.
        length: The mean length of an episode.
        progress, share: The share of the run that has passed: in all, and since the last estimate.
    """

    estimate: np.ndarray
    limit: np.ndarray
    target: np.ndarray
    amount: np.ndarray
    deviation: np.ndarray
    unit: np.ndarray
    length: float
    progress: float
    share: float

    @property
    def relative(self) -> np.ndarray:
        """``amount`` in its ``unit``, clipped to [-1, 1]."""
        return self.amount / safe_divisor(np.maximum(self.unit, np.abs(self.amount)))


class CostTracker(Stateful):
    """Keeps each limit's totals in recent episodes, and derives step costs and estimates from them.

    An episode's *term* is the number whose mean a limit bounds: its total cost, whether that passed a
    threshold, or its part in a CVaR. The last axis of every array of costs or totals is the limit.

    Args:
        published: Estimate from the latest batch's episodes alone, and carry nothing over.

    Attributes:
        totals: (episodes, limits): those of the latest whole episodes, each with its limit's discount.
        lengths: (episodes,): their steps.
        progress: That of the last estimate.
    """

    saved: ClassVar[Declaration] = {
        "least": "_least",
        "carried": "_carried",
        "progress": "progress",
        "batch": "_batch",
        "longest": "_longest",
    }
    resizable: ClassVar[Declaration] = {
        "totals": "totals",
        "lengths": "lengths",
        "running": "_running",
        "latest": "_latest",
    }

    def __init__(self, problem: CMDP, published: bool = False) -> None:
        self._problem = problem
        self._published = published
        self._constraints = list(problem.constraints.values())
        self._discounts = np.array([problem.discount(name) for name in problem.constraints])
        rarest = min((constraint.deciding_share for constraint in self._constraints), default=1)
        self._kept = max(_EPISODES_KEPT, int(_FEWEST_EPISODES / max(rarest, 1e-3)))
        limits = len(self._constraints)
        self.totals = np.zeros((0, limits))
        self.lengths = np.zeros(0)
        self._running = np.zeros((0, limits))
        self._least = np.zeros(limits)
        self._carried = np.zeros(limits)
        self.progress = 0.0
        self._batch = 0
        self._longest = 0
        self._latest: np.ndarray | None = None

    # Episodes

    def record(self, totals: np.ndarray, lengths: np.ndarray) -> None:
        """Add a batch of whole episodes. ``totals`` is the transpose of :meth:`CMDP.values`."""
        if not len(lengths):
            return
        self._batch = len(lengths) if self._published else max(len(lengths), _FEWEST_EPISODES)
        self._longest = max(self._longest, int(lengths.max()))
        kept = max(self._kept, len(lengths))
        self.totals = np.concatenate([self.totals, totals])[-kept:]
        self.lengths = np.concatenate([self.lengths, lengths])[-kept:]
        self._least = np.minimum(self._least, self.terms(totals).min(axis=0))

    def observe(
        self, rollout: RolloutBuffer, counted: np.ndarray | bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Follow each limit's total through a rollout, and record the episodes that ended.

        Args:
            counted: (T, N): the steps whose episodes stand for the policy. By default, all.

        Returns:
            Each step's discounted costs, (T, N, limits), and the totals before it, (T + 1, N, limits).
        """
        time = rollout.time
        costs = np.zeros((*rollout.active.shape, len(self._constraints)))
        for limit, (constraint, discount) in enumerate(zip(self._constraints, self._discounts, strict=True)):
            costs[..., limit] = rollout.costs[str(constraint.cost_key)]
            if discount < 1:
                costs[..., limit] *= discount ** time[:-1]
        totals = np.zeros((len(time), *costs.shape[1:]))
        if time[0].any():
            totals[0] = self._running
        for step, goes_on in enumerate(time[1:, :, None] > 0):
            totals[step + 1] = (totals[step] + costs[step]) * goes_on
        self._running = totals[-1]

        lengths = time[:-1] + 1
        is_whole = rollout.ended & (~rollout.cut | (lengths == self._problem.horizon)) & counted
        self.record(totals[:-1][is_whole] + costs[is_whole], lengths[is_whole])
        if len(rollout.episodes):
            self._latest = rollout.episodes.mean(axis=0)
        return costs, totals

    def summary(self) -> dict[str, float]:
        """Return the history's mean reward and costs, of the episodes that ended last. NaN before any has."""
        keys = ("reward", *self._problem.cost_keys)
        return dict(
            zip(keys, [np.nan] * len(keys) if self._latest is None else self._latest.tolist(), strict=True)
        )

    # Step costs

    def terms(self, totals: np.ndarray) -> np.ndarray:
        """Return the terms of episodes that end with these totals."""
        terms = np.empty_like(totals)
        for limit, constraint in enumerate(self._constraints):
            terms[..., limit] = constraint.terms(totals[..., limit], constraint.pivot(self.totals[:, limit]))
        return terms

    def step_costs(self, before: np.ndarray, costs: np.ndarray, replayed: bool = False) -> np.ndarray:
        """Return the costs that a policy learns from, given each step's own and the totals before it."""
        result = np.empty_like(costs)
        for limit, constraint in enumerate(self._constraints):
            columns = before[..., limit], costs[..., limit], self.totals[:, limit]
            result[..., limit] = constraint.training_costs(*columns, replayed)
        return result

    # The estimate

    @property
    def length(self) -> float:
        """The mean length of the latest episodes; the horizon before any has ended."""
        return float(self.lengths[-self._batch :].mean()) if self._batch else self._problem.horizon

    @property
    def horizon(self) -> int:
        """The time limit, or without one the longest episode so far."""
        return (0 if self._problem.has_time_limit else self._longest) or self._problem.horizon

    def estimate_from_steps(self, before: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Estimate each constrained value from a fair sample of steps, (steps, limits).

        It is a step's mean change of the term, times an episode's mean length (the renewal-reward theorem).
        That needs no episode to end, so long episodes do not delay the multiplier.
        """
        changes = self.terms(before + costs) - self.terms(before)
        return self.terms(np.zeros(len(self._constraints))) + self.length * changes.mean(axis=0)

    def _deviation(self) -> np.ndarray:
        terms = self.terms(self.totals).T
        return np.array([c.deviation(row) for c, row in zip(self._constraints, terms, strict=True)])

    def _least_terms(self) -> np.ndarray:
        return np.minimum(self._least, self._problem.limits)

    def target(self, plan: Plan) -> np.ndarray:
        """Return the plan's cost targets, given what the latest episodes show."""
        return plan.cost_target(self._problem.limits, self._deviation(), self._least_terms())

    def excess(self, plan: Plan, progress: float, estimate: np.ndarray | None = None) -> Excess:
        """Estimate how far each constrained value is over its target. Call it once for each update.

        Args:
            estimate: From steps or from a model. By default it is the mean term of the latest episodes.
        """
        target = self.target(plan)
        if estimate is None:
            estimate = self.terms(self.totals[-self._batch :]).mean(axis=0) if self._batch else target
        share = max(progress - self.progress, 0)
        self.progress = progress

        # An error counts in full once it is as large as the target's headroom over the least cost. In a run
        # too short to meet many rare events a quiet spell says little, so it has to be as large as one event.
        deviation, least = self._deviation(), self._least_terms()
        event = deviation**2 / safe_divisor(np.maximum(self._problem.limits - least, 0))
        episodes = _CARRIED_FOR * (plan.timesteps or np.inf) / self.length
        reach = np.maximum(target - least, np.minimum(event / episodes, self._problem.limits - least))

        # One costly episode can put a batch far past that, and so would count for less than a batch that
        # happens to have none. The rest carries over to the next ones.
        amount = estimate - target + self._carried
        batches = _CARRIED_FOR / share if share and not self._published else 0
        self._carried = np.clip(amount - reach, 0, batches * reach)
        unit = np.minimum(reach, 2 * deviation)
        return Excess(
            estimate, self._problem.limits, target, amount, deviation, unit, self.length, progress, share
        )
