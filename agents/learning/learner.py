"""What an algorithm implements, and the cost target that it trains towards.

The loop around a learner is in :mod:`agents.training.loop`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from agents.base.state import Stateful
from agents.evaluation.bounds import Range
from agents.policies.policy import Policy
from agents.rollouts.balance import Balance
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.rollouts.sampler import Sampler

_FLOOR, _FLOOR_TO_CERTIFY = 0.4, 0.15
"""The lowest target, on the way from the least cost to the limit. A target at the least cost would drive a
multiplier up for good, and end in a policy that does nothing."""
_MOST_MARGIN = 0.3
"""In standard deviations of an episode's cost. A tiny validation set would otherwise ask for too much."""


def certifiable_gap(constraint: AnyConstraint, high: float, deviation: float, growth: float) -> float:
    """Return the distance from the limit at which the best bet gains ``growth`` in log capital an episode."""
    limit = constraint.limit
    if limit >= high:
        return 0.0
    if isinstance(constraint, Chance):  # The gain is a divergence, whatever deviation a sample shows.
        from scipy import optimize  # slow to import, and every worker process loads this module

        def surplus(p: float) -> float:
            return special.rel_entr(p, limit) + special.rel_entr(1 - p, 1 - limit) - growth

        return limit - optimize.brentq(surplus, 0, limit) if surplus(0) > 0 else limit
    # A stake s gains about s gap - (s deviation)^2 / 2, and may be at most 1 / reach.
    reach = (high - limit) / (constraint.tail if isinstance(constraint, CVaR) else 1)
    if math.sqrt(2 * growth) * reach <= deviation:
        return deviation * math.sqrt(2 * growth)
    return growth * reach + deviation**2 / (2 * reach)


@dataclass(frozen=True)
class TightenedLimits:
    """How far inside its limits a policy has to be, for a certificate to come within the episodes reserved.

    Attributes:
        constraints, ranges: Each constraint, and the range of the values that it is about.
        growth: The log capital that an episode of the certificate is to gain on average.
    """

    constraints: tuple[AnyConstraint, ...]
    ranges: tuple[Range, ...]
    growth: float

    def values(self, deviations: np.ndarray) -> np.ndarray:
        """Return the tightened limits, given the standard deviation of each constraint's terms."""
        rows = zip(self.constraints, self.ranges, deviations, strict=True)
        return np.array(
            [
                each.limit - certifiable_gap(each, high, deviation, self.growth)
                for each, (_, high), deviation in rows
            ]
        )


@dataclass(frozen=True)
class Plan:
    """What a learner may know of the training ahead.

    Attributes:
        episodes: The episodes that training can afford if each runs to the time limit, or with no
            time limit is as long as the latest ones. None under a budget of seconds.
        margin: How far inside a limit a snapshot has to be for validation to call it safe, in standard
            deviations of one episode's cost. 0 without validation.
        timesteps: The steps that training can afford; a guess under a budget of episodes, and None under
            one of seconds.
        unit: That of the budget: ``"timesteps"``, ``"episodes"`` or ``"seconds"``.
        lows: For each constraint, the least term that an episode can have; -inf where that is unknown.
        tightened: If a certificate is wanted, the limits that take the place of the real ones.
        balance: With scenarios, what lowers the target of their pooled cost until the worst one is on it.
    """

    episodes: int | None
    margin: float
    timesteps: int | None = None
    unit: str = "timesteps"
    lows: tuple[float, ...] | None = None
    tightened: TightenedLimits | None = None
    balance: Balance | None = None

    def cost_target(self, limits: np.ndarray, deviations: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Return the costs at which the multipliers aim.

        That is the limit less a margin, and no less than a floor. The margin is what a certificate needs if
        one is wanted, or else what validation does.

        Args:
            limits: Each constraint's limit.
            deviations: For each constraint, the standard deviation of one episode's term.
            least: For each constraint, the least term that an episode is known to reach.
        """
        margins, floor = min(self.margin, _MOST_MARGIN) * deviations, _FLOOR
        if self.tightened is not None:
            margins, floor = limits - self.tightened.values(deviations), _FLOOR_TO_CERTIFY
        room = np.maximum(limits - np.maximum(least, self.lows or -np.inf), 0)
        targets = limits - np.minimum(margins, (1 - floor) * room)
        return targets if self.balance is None else self.balance.pooled_target(targets)


class Learner(Stateful, ABC):
    """One algorithm, one iteration at a time.

    For a run to resume exactly, every random number comes from ``rng``, and every attribute that changes is
    named in ``saved``. The sampler may abandon a run's last iteration, so play first and update afterwards.
    """

    scores_trajectories = False
    """Whether :meth:`score` reads observations or actions."""
    least_reserve = 0.0
    """The least share of a budget to keep for a certificate, if the learner gains little from it."""
    snapshots_on_path = 0
    """How many snapshots join the middle of :meth:`path`. One network's policies may all miss together."""
    models_scenarios = False
    """Whether the learner aims the worst scenario at its target by itself, and not the pool of all."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator) -> None:
        self.sampler = sampler
        self.problem = sampler.problem
        self.rng = rng

    def iteration_episodes(self, plan: Plan) -> int:
        """Return the most episodes that the next iteration plays. Changes nothing."""
        raise NotImplementedError("A learner defines iteration_episodes or iteration_steps.")

    def iteration_steps(self, plan: Plan) -> int | None:
        """Return the steps of the next iteration, if it plays rollouts of fixed length. Changes nothing."""
        return None

    def hyperparameters(self) -> dict[str, Any]:
        """Return the JSON values that this run has chosen for settings that were left as None."""
        return {}

    def begin(self, plan: Plan) -> None:
        """Start a new schedule from the current policy. Not called when a run is resumed."""

    def end(self) -> None:
        """Drop what only resuming would need, once a call of ``learn`` has finished."""

    @abstractmethod
    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        """Improve the policy once. ``progress`` goes from 0 to 1 over the training part of the budget.

        Returns this iteration's columns of the history, always the same ones: those of
        :meth:`CMDP.summary` and any others.
        """

    @abstractmethod
    def policy(self) -> Policy:
        """Return the current policy, sharing no array that later changes. Draws no random number."""

    def path(self) -> list[Policy] | None:
        """Return some policies from cautious to bold, once training has ended. None stands for snapshots."""
        return None

    def behaviour(self, rng: np.random.Generator) -> Policy:
        """Return the policy, or the population, that training would play next. Draws from ``rng`` alone."""
        return self.policy()

    @abstractmethod
    def adopt(self, policy: Policy) -> None:
        """Go on from a snapshot that selection chose, or from a loaded policy."""

    def score(self, rollouts: EpisodeBatch) -> float:
        """Estimate the objective from one policy's episodes. Validation prefers the greatest."""
        return float(totals(rollouts.rewards).mean())
