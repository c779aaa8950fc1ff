"""An agent's attempts at a certificate: the episodes that they need, and the error budget that they share.

**The level.** An agent has one error budget for each set of limits, kept across calls of ``learn`` and
``select`` and in its file. An attempt takes 70% of the share that is left, and gives that back if it ends in
a certificate. Its policy, its share and its fresh seeds are fixed before its first episode. Whatever came
before, it certifies a policy that breaks a limit with probability at most ``share * (1 - confidence)``.

Follow the attempts up to the first false certificate. Those on policies that keep their limits cannot be it.
Each of the others, but the last, has failed and kept its share, so their shares add up to at most 1. By the
union bound, *any* attempt at that confidence or a higher one gives a false certificate with probability at
most ``1 - confidence``. To pass a share on is fixed-sequence testing (Angelopoulos et al., 2021).
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from agents.base.seeds import evaluation_seeds
from agents.evaluation import bounds
from agents.evaluation.external import EvaluatedPolicy, ObjectiveEstimator
from agents.evaluation.limit_tests import error_level
from agents.evaluation.ranges import term_ranges
from agents.evaluation.replay import make_player
from agents.evaluation.result import Evaluation
from agents.evaluation.sample import Sample
from agents.evaluation.sequences import flawless_episodes
from agents.evaluation.sequential_test import MAX_EPISODES, SequentialTest, lost_cost
from agents.learning.learner import TightenedLimits, certifiable_gap
from agents.policies.policy import Policy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, limits_key
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.cases import record_of
from agents.training.budget import Budget
from agents.training.risks import Aim
from agents.training.state import AgentState
from agents.training.survey import Entry

ERROR_SHARE = 0.7
"""The share of the remaining error that an attempt takes. Most succeed, so the first gets the most."""
_RESERVE_MULTIPLE = 4
"""The reserve is so many times the fewest episodes that any method needs. Under a limit on a chance, that
certifies most policies whose chance is a fifth of the limit."""
_FURTHER_SCENARIO = 0.375
"""The episodes that each further scenario takes, as a share of the hardest one's."""
_RESERVE = (0.2, 0.4)
"""The least and the most of the budget that is reserved."""
_EXPECTED_USE = 0.4
"""The share of the reserve in which a policy on its tightened limits is certified, with average luck."""
_MIXTURE_LOSS = 1.3
"""About the log capital that a mixture of bets loses to the best single one."""
_REPLAY_SHARE = 0.05
_REPLAY_EPISODES = 10
"""What the replay is allowed: this share of the sample, and so many episodes more."""

Utility = Callable[[CMDP], ObjectiveEstimator | None]


def evaluated(policy: Policy, problem: CMDP) -> EvaluatedPolicy:
    """Return one of an agent's policies as it acts while it is judged."""
    return EvaluatedPolicy(policy, problem.deterministic, problem.action_masks)


def try_out(sampler: Sampler, policy: Policy, replays: bool) -> float:
    """Play two episodes, to refuse before training what could never be judged. Return their mean length."""
    player = make_player(sampler, evaluated(policy, sampler.problem), record=False, replays=replays)
    sample = Sample.join(
        [part for _, part in player.play(evaluation_seeds([0, 3], 2, sampler.factory.wide_seeds))]
    )
    player.replay(final=False)
    sampler.release()
    capped = sample.size if sample.capped.all() else 0  # One of two may be an untrained policy's bad luck.
    if doubt := next(iter(lost_cost(sampler, capped)), player.doubt):
        raise ValueError(f"No limit could be shown to be kept: {doubt}.")
    return float(sample.lengths.mean())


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


class Certifier:
    """Makes the attempts at a certificate in one call of ``learn`` or ``select``.

    Args:
        sampler: Plays the problem that is to be certified.
        state: Holds the agent's error budget for each :func:`limits_key`, and the records that it has used.
        utility: Makes an estimator of the agent's own objective, if it has one.
    """

    def __init__(
        self,
        sampler: Sampler,
        confidence: float,
        independent: bool,
        state: AgentState,
        utility: Utility,
    ) -> None:
        self.confidence = confidence
        self.independent = independent
        self._sampler = sampler
        self._problem = problem = sampler.problem
        self._state = state
        self._error_left = error_left = state.error_left
        self._utility = utility
        if not problem.constraints:
            raise ValueError("There is no limit to certify. Give the agent cost_limit= or constraints=.")
        self._key = limits_key(map(constraint_kinds.encode, problem.constraints.values()), problem.cost_gamma)
        error_left.setdefault(self._key, 1.0)
        ranges = term_ranges(problem, sampler.factory.env)
        self._limits = [
            (each, _checked_range(name, each, ranges[name])) for name, each in problem.constraints.items()
        ]
        self._scenarios = max(len(problem.scenarios), 1)

    # The error budget

    @property
    def next_share(self) -> float:
        """The share of ``1 - confidence`` that the next attempt takes."""
        return ERROR_SHARE * self._error_left[self._key]

    def take_share(self) -> float:
        """Spend the next attempt's share, before its first episode and come what may. Return that share."""
        share = self.next_share
        self._error_left[self._key] -= share
        return share

    def give_back(self, share: float) -> None:
        """Return the share of an attempt that has ended in a certificate."""
        self._error_left[self._key] = min(self._error_left[self._key] + share, 1.0)

    def _alpha(self, share: float | None = None) -> float:
        return error_level(self.confidence, self.next_share if share is None else share)

    # The episodes that an attempt needs

    def flawless_sample(self, share: float | None = None) -> int:
        """Return the size at which an attempt, by default the next, would certify a flawless policy."""
        sizes = (
            flawless_episodes(replace(each, of="cost"), span, self._alpha(share))
            for each, span in self._limits
        )
        return self._scenarios * max(sizes)

    def flawless_episodes(self) -> int:
        """Return that size with what its replay takes."""
        return math.ceil(self.flawless_sample() * (1 + _REPLAY_SHARE)) + _REPLAY_EPISODES

    def records_room(self) -> float:
        """Return the most episodes, replay included, that the unused records allow an attempt."""
        cases = self._sampler.factory.cases
        sample = self._scenarios * int(np.count_nonzero(~cases.used))
        return math.ceil(sample * (1 + _REPLAY_SHARE)) + _REPLAY_EPISODES if cases.size else math.inf

    def check_records(self) -> None:
        """Raise if too few held-out records are left for any certificate."""
        if self.records_room() < self.flawless_episodes():
            cases, needed = self._sampler.factory.cases, self.flawless_sample() // self._scenarios
            raise ValueError(
                f"A certificate of these limits needs at least {needed:,} held-out records, and often "
                f"several times that, but {np.count_nonzero(~cases.used):,} of the {cases.size:,} are "
                "unused. Give more records, raise held_out=, or allow a larger limit."
            )

    def spend_records(self, seeds: np.ndarray) -> None:
        """Keep the records that an attempt has played out of all later ones."""
        self._state.use_records(record_of(seeds, self._scenarios))

    def reserve(self, episodes: int, least_share: float = 0.0) -> tuple[float, TightenedLimits]:
        """Return the share to keep of a budget of so many episodes, and the limits that it can certify."""
        least = max(bounds.least_episodes(*limit, self._alpha()) or 1 for limit in self._limits)
        wanted = least * _RESERVE_MULTIPLE / self._of_hardest(1)
        share = max(
            float(np.clip(wanted / episodes, *_RESERVE)), self.flawless_episodes() / episodes, least_share
        )
        constraints, ranges = zip(*self._limits, strict=True)
        share = min(share, self.records_room() / episodes)
        return share, TightenedLimits(
            constraints, ranges, self._growth(self._of_hardest(_EXPECTED_USE * share * episodes))
        )

    def _of_hardest(self, episodes: float) -> float:
        """Return how many of an attempt's episodes the hardest scenario gets."""
        return episodes / (1 + _FURTHER_SCENARIO * (self._scenarios - 1))

    def _growth(self, episodes: float, share: float | None = None) -> float:
        """Return the log capital that each of so many episodes has to gain."""
        return (_MIXTURE_LOSS - math.log(self._alpha(share))) / episodes

    def aim(self, room: int, share: float | None = None, so_far: Entry | None = None) -> Aim:
        """Return what an attempt has to meet to end in a certificate within so many further episodes."""
        further = max(self._of_hardest((room - _REPLAY_EPISODES) / (1 + _REPLAY_SHARE)), 1)

        def aim(row: int, deviation: float) -> tuple[Any, Any]:
            constraint, (_, high) = self._limits[row]
            played, mean = (np.zeros(1), 0.0) if so_far is None else so_far.moments[:2, row]
            size = played + further
            bound = constraint.limit - certifiable_gap(
                constraint, high, deviation, self._growth(size.max(), share)
            )
            return (bound * size - mean * played) / further, further

        return aim

    # An attempt

    def test(self, policy: Policy, seed: int, share: float, earlier: Evaluation | None) -> SequentialTest:
        """Return an attempt's test, which goes on from an ``earlier`` undecided result if there is one."""
        sampler, judged, utility = (
            self._sampler,
            evaluated(policy, self._problem),
            self._utility(self._problem),
        )
        if earlier is not None:
            return SequentialTest.continuing(sampler, judged, earlier, utility)
        return SequentialTest(
            sampler,
            judged,
            seed=seed,
            confidence=self.confidence,
            sequential=True,
            error_share=share,
            independent=self.independent,
            utility=utility,
        )


def play_to_next_look(
    test: SequentialTest, budget: Budget, until: float, length: float, flawless: int
) -> bool:
    """Play up to the next interim analysis, leaving enough for the replay. Return whether anything fitted.

    Args:
        until: What ``budget`` may have spent once the attempt is over.
        length: A generous guess at the length of an episode.
        flawless: The least size at which the test can certify. It looks there too.
    """
    before = test.episodes
    episodes = min(test.next_look(), (flawless if before < flawless else MAX_EPISODES) - before)
    while episodes:
        replay_episodes, replay_steps = test.player.replay_allowance(episodes, length)
        for_replay = {"timesteps": replay_steps, "episodes": replay_episodes, "seconds": 0}[budget.unit]
        left = until - budget.spent - for_replay
        if episodes <= budget.affordable_episodes(left, test.mean_length if before else length):
            break
        episodes = episodes * 3 // 4
    if budget.unit == "seconds" and not before:
        episodes = max(episodes, 1)
    if episodes:
        with suppress(OutOfStepsError), budget.stopping_at(until - for_replay):
            test.add(episodes)
    return test.episodes > before
