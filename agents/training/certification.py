"""Certify the policies that training finds: reserve episodes, tighten the limits, and share one error budget.

**The level.** An agent has one error budget for each set of limits, kept across calls of ``learn`` and in its
file. Every attempt takes 70% of the share that is left, so attempt k has the share ``0.7 * 0.3**(k - 1)``,
and all shares add up to less than 1. Its policy, its share and its fresh seeds are fixed before its first
episode. Whatever came before, it therefore certifies a policy that breaks a limit with probability at most
``share * (1 - confidence)``. By the union bound, the probability that *any* attempt at that confidence or a
higher one ever does so is at most ``1 - confidence``.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import numpy as np

from agents.base.seeds import evaluation_seeds
from agents.base.state import Declaration, Stateful
from agents.evaluation import bounds
from agents.evaluation.external import EvaluatedPolicy, ObjectiveEstimator
from agents.evaluation.ranges import term_ranges
from agents.evaluation.replay import make_player
from agents.evaluation.result import Evaluation
from agents.evaluation.sequences import flawless_episodes
from agents.evaluation.sequential_test import MAX_EPISODES, SequentialTest, error_level, lost_cost
from agents.learning.learner import TightenedLimits
from agents.policies.policy import Policy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.training.budget import Budget
from agents.training.migrations import limits_key

ERROR_SHARE = 0.7
"""The share of the remaining error that an attempt spends. Most runs need one, so the first gets the most."""
_RESERVE_MULTIPLE = 4
"""The reserve is so many times the fewest episodes that any method needs. Under a limit on a chance, that
certifies most policies whose chance is a fifth of the limit."""
_FIRST_RESERVE = (0.2, 0.4)
_LATER_RESERVE = (0.35, 0.65)
"""The least and the most of the remaining budget that is reserved, in the first phase and in later ones."""
_EXPECTED_USE = (0.4, 0.7)
"""The share of the reserve in which a policy on its tightened limits is expected to be certified: the first
where episodes are plenty, and up to the second where a tighter aim would cost too much reward."""
_MIXTURE_LOSS = 1.3
"""About the log capital that a mixture of bets loses to the best single one."""
_REPLAY_SHARE = 0.05
_REPLAY_EPISODES = 10
"""What the replay is allowed: this share of the sample, and so many episodes more."""
_PATIENCE = 0.4
"""The share of the affordable episodes after which an attempt that looks hopeless is given up."""
_HOPELESS = 3
"""It looks so if it seems to need so many times the affordable episodes. One early event can double that."""
_EPISODES_IF_UNKNOWN = 20_000
"""The episodes that a budget of seconds is assumed to hold, before its pace has been measured."""


def _checked_range(name: str, constraint: AnyConstraint, value_range: bounds.Range | None) -> bounds.Range:
    if value_range is None:
        raise ValueError(
            f"No certificate could be given: the least and the greatest value of {name!r} are unknown. "
            "Give CMDPWrapper a cost_range, or the constraint a range=, or bound a Chance."
        )
    if bounds.least_episodes(constraint, value_range, 0.5) is None:
        raise ValueError(
            f"No certificate could be given: no number of episodes can show that {name!r} is at most "
            f"{constraint.limit:g}, as it cannot be below {value_range[0]:g}. Allow some more."
        )
    return value_range


class Certifier(Stateful):
    """Makes the attempts at a certificate in one call of ``learn``.

    Args:
        sampler: Plays the problem that is to be certified.
        error_left: The agent's error budget: for each :func:`limits_key`, the share that is left.
        utility: Makes an estimator of the agent's own objective, if it has one.
    """

    saved: ClassVar[Declaration] = {
        "confidence": "confidence",
        "independent": "independent",
        "shifts": "_shifts",
    }

    def __init__(
        self,
        sampler: Sampler,
        confidence: float,
        independent: bool,
        error_left: dict[str, float],
        utility: Callable[[CMDP], ObjectiveEstimator | None],
    ) -> None:
        self.confidence = confidence
        self.independent = independent
        self._sampler = sampler
        self._problem = problem = sampler.problem
        self._error_left = error_left
        self._utility = utility
        encoded = [constraint_kinds.encode(constraint) for constraint in problem.constraints.values()]
        self._limits_key = limits_key(encoded, problem.cost_gamma)
        error_left.setdefault(self._limits_key, 1.0)
        self._shifts: dict[str, float] = {}
        if not problem.constraints:
            raise ValueError("There is no limit to certify. Give the agent cost_limit= or constraints=.")
        ranges = term_ranges(problem, sampler.factory.env)
        self._ranges = [
            _checked_range(name, each, ranges[name]) for name, each in problem.constraints.items()
        ]
        self._limits = list(zip(problem.constraints.values(), self._ranges, strict=True))

    @property
    def _share(self) -> float:
        """The share of ``1 - confidence`` that the next attempt spends."""
        return ERROR_SHARE * self._error_left[self._limits_key]

    @property
    def _alpha(self) -> float:
        return error_level(self.confidence, self._share)

    def _least_episodes(self) -> int:
        return max(bounds.least_episodes(*limit, self._alpha) or 1 for limit in self._limits)

    def flawless_episodes(self) -> int:
        """Return the episodes, replay included, in which the next attempt would certify a flawless policy."""
        sample = max(
            flawless_episodes(replace(each, of="cost"), span, self._alpha) for each, span in self._limits
        )
        return math.ceil(sample * (1 + _REPLAY_SHARE)) + _REPLAY_EPISODES

    def _evaluated(self, policy: Policy) -> EvaluatedPolicy:
        return EvaluatedPolicy(policy, self._problem.deterministic, self._problem.action_masks)

    def try_out(self, policy: Policy) -> float:
        """Play two episodes and replay them, to refuse before training what could never be certified.

        Returns:
            Their mean length.
        """
        sampler = self._sampler
        player = make_player(sampler, self._evaluated(policy), record=False, replays=not self.independent)
        seeds = evaluation_seeds([0, 3], 2, sampler.factory.wide_seeds)
        lengths = np.concatenate([batch.lengths for batch, _ in player.play(seeds)])
        player.replay(final=False)
        sampler.release()  # The attempt's workers are to get the environment as it will be then.
        if doubt := next(iter(lost_cost(sampler, capped=0)), player.doubt):
            raise ValueError(f"No certificate could be given: {doubt}.")
        return float(lengths.mean())

    def reserve(self, budget: Budget, available: float, length: float, is_first: bool) -> tuple[float, float]:
        """Decide how much of what is available to keep for the next attempt.

        Returns:
            That amount, and the :attr:`TightenedLimits.growth` with which it is likely to suffice.
        """
        if budget.unit == "seconds" and is_first:
            episodes = _EPISODES_IF_UNKNOWN
        else:
            episodes = max(budget.affordable_episodes(available, length), 1)
        wanted = _RESERVE_MULTIPLE * self._least_episodes()
        share = float(np.clip(wanted / episodes, *(_FIRST_RESERVE if is_first else _LATER_RESERVE)))
        if budget.unit != "seconds":
            share = max(share, self.flawless_episodes() / episodes)
        plenty, scarce = _EXPECTED_USE
        expected = max(plenty * share * episodes, scarce * min(wanted, share * episodes))
        return share * available, (_MIXTURE_LOSS - math.log(self._alpha)) / expected

    def tightened_limits(self, growth: float) -> TightenedLimits:
        """Return the limits to train for."""
        shifts = tuple(self._shifts.get(name, 0.0) for name in self._problem.constraints)
        return TightenedLimits(tuple(self._problem.constraints.values()), tuple(self._ranges), growth, shifts)

    def tighten_further(self, result: Evaluation, tightened: TightenedLimits) -> None:
        """Move the next phase's limits inside by what this candidate has missed its own."""
        problem = self._problem
        terms = problem.terms(np.array(list(result.episode_values.values())))
        missed = terms.mean(axis=1) - tightened.values(terms.std(axis=1))
        # A candidate that is far off has not finished learning, which says little of where to aim.
        most = (problem.limits - [low for low, _ in self._ranges]) / 4
        shifts = tightened.shifts + np.clip(missed, 0, most)
        self._shifts = dict(zip(problem.constraints, shifts.tolist(), strict=True))

    def attempt(
        self, policy: Policy, budget: Budget, length: float, seed: int, gives_up: Callable[[bool], bool]
    ) -> Evaluation | None:
        """Play fresh episodes until the policy is certified or violated, or the budget is spent.

        Args:
            length: A generous guess at the length of an episode.
            gives_up: Says whether to stop once this looks hopeless, given whether an estimate is over.

        Returns:
            The result, or None if the budget allowed no episode.
        """
        test = SequentialTest(
            self._sampler,
            self._evaluated(policy),
            seed=seed,
            confidence=self.confidence,
            sequential=True,
            error_share=self._share,
            independent=self.independent,
            utility=self._utility(self._problem),
        )
        least = self._least_episodes()
        self._error_left[self._limits_key] *= 1 - ERROR_SHARE  # before the first episode, come what may
        patience = _PATIENCE * budget.affordable_episodes(budget.remaining, length)
        while self._add_episodes(test, budget, length) and not test.is_settled():
            results = test.interim_results().values()
            needed = max(
                (each.episodes_needed or math.inf for each in results if not each.certified), default=0
            )
            affordable = test.episodes + budget.affordable_episodes(budget.remaining, test.mean_length)
            is_over = test.episodes >= least and any(each.estimate > each.limit for each in results)
            if (is_over or (test.episodes >= patience and needed > _HOPELESS * affordable)) and gives_up(
                is_over
            ):
                break
        try:
            with budget.stopping_at(budget.amount):
                return test.finish() if test.episodes else None
        finally:
            self._sampler.release()

    def _add_episodes(self, test: SequentialTest, budget: Budget, length: float) -> bool:
        """Play up to the next interim analysis, leaving enough for the replay. Return whether any fitted."""
        before = test.episodes
        episodes = min(test.next_look(), MAX_EPISODES - before)
        while episodes:
            replay_episodes, replay_steps = test.player.replay_allowance(episodes, length)
            for_replay = {"timesteps": replay_steps, "episodes": replay_episodes, "seconds": 0}[budget.unit]
            expected_length = test.mean_length if before else length
            if episodes <= budget.affordable_episodes(budget.remaining - for_replay, expected_length):
                break
            episodes = episodes * 3 // 4
        if budget.unit == "seconds" and not before:
            episodes = max(episodes, 1)
        if episodes:
            with suppress(OutOfStepsError), budget.stopping_at(budget.amount - for_replay):
                test.add(episodes)
        return test.episodes > before
