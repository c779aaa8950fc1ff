"""Model selection: play the episodes that the rule in ``standings.py`` needs, where they are of most use."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from agents.evaluation.repetition import plays_the_same, sample_of
from agents.evaluation.sequential_test import SequentialTest
from agents.learning.learner import Learner
from agents.policies.controllers import ControllerPolicy
from agents.policies.policy import Policy
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.simulator import NotFiniteError
from agents.training.budget import Budget
from agents.training.candidates import Candidate
from agents.training.certification import Certifier, evaluated, play_to_next_look
from agents.training.comparison import Comparison
from agents.training.prospects import Prospects, Terms
from agents.training.standings import Standings
from agents.training.survey import Survey

_FIRST_EPISODES = (2, 64)
"""What a policy plays at first: at least, or the path is thinned, and at most, as the pace is a guess."""
_REPLAYS = 16


@dataclass
class _Progress:
    """The work in hand.

    Attributes:
        survey: What the budget had spent when the survey began, and may have when it ends.
        attempt: The open attempt's ``entry``, ``seed``, ``share``, ``until``, and whether it ``extends`` one.
    """

    survey: list[float] | None = None
    is_surveyed: bool = False
    attempt: dict[str, Any] | None = None


class Selection:
    """Chooses in small steps. It can be saved between any two, and goes on from there unchanged.

    Args:
        path: Policies as they will be deployed, from cautious to bold.
        earlier: What the agent returned last time, if that is the incumbent or has a certificate to finish.
    """

    def __init__(
        self,
        learner: Learner,
        sampler: Sampler,
        budget: Budget,
        certifier: Certifier | None,
        path: Sequence[Policy],
        earlier: Candidate | None,
        terms: Terms,
    ) -> None:
        problem, policies = sampler.problem, list(path)
        if problem.controller is not None:
            policies.append(ControllerPolicy(problem.controller, problem.action_space))
        if earlier is not None and not earlier.is_controller:
            policies.append(earlier.policy)
        self._survey = Survey(learner, sampler, path, policies[len(path) :])
        self.standings = Standings(
            self._survey,
            range(len(path)),
            controller=None if problem.controller is None else len(path),
            earlier=None if earlier is None else len(policies) - 1,
            certifies=certifier is not None,
            safety=terms.safety,
            results={}
            if earlier is None or earlier.certificate is None
            else {len(policies) - 1: earlier.certificate},
        )
        self.confidence = 0.95 if certifier is None else certifier.confidence
        self._rng = learner.rng
        self._sampler = sampler
        self._budget = budget
        self._certifier: Any = certifier
        self._terms = terms
        self._prospects = Prospects(self.standings, certifier, terms)
        self._progress = _Progress()
        self._test: SequentialTest | None = None

    def step(self) -> bool:
        """Do the next small piece of work. Return False if none is left."""
        standings, progress = self.standings, self._progress
        try:
            if progress.attempt is not None:
                self._go_on_with_attempt(progress.attempt)
            elif self._can_finish_certificate():
                self._open_attempt(standings.earlier, self._room(), extends=True)
            elif self._terms.survey and not progress.is_surveyed:
                self._go_on_with_survey()
            elif attempt := self._prospects.next_attempt(self._room()):
                self._open_attempt(*attempt)
            elif (opponent := self._next_opponent()) is not None:
                self._go_on_with_comparison(opponent)
            elif standings.incumbent_needs_attempt:
                self._open_attempt(standings.incumbent, self._room())
            elif standings.certifies and standings.winner not in (*standings.results, *standings.attempted):
                self._open_attempt(standings.winner, self._room())  # However hopeless, it gets its verdict.
            else:
                return False
        except NotFiniteError:
            number = self._survey.playing if progress.attempt is None else progress.attempt["entry"]
            if (
                number not in standings.path
                or number in standings.diverged
                or not self._survey.is_tuned(number)
            ):
                raise
            standings.diverged.append(number)
            standings.results.pop(number, None)
            standings.comparisons.clear()
            progress.attempt = self._test = None
        return True

    def _room(self, until: float | None = None) -> int:
        """Return the episodes that the budget holds, or holds before it has spent ``until``."""
        lengths = [each.sample.lengths for each in self._survey.entries if each.sample is not None]
        length = np.concatenate(lengths).mean() if lengths else self._terms.mean_length
        left = (self._budget.amount if until is None else until) - self._budget.spent
        return self._budget.affordable_episodes(max(left, 0), length)

    # The frontier

    def _go_on_with_survey(self) -> None:
        """Play the policy that lags most, where the k-th best is due 1 / k (Audibert and Bubeck, 2010)."""
        standings, progress, budget = self.standings, self._progress, self._budget
        entries = self._survey.entries
        if progress.survey is None:
            most = budget.remaining / 2 if standings.certifies else budget.remaining
            progress.survey = [budget.spent, budget.spent + min(self._terms.survey, most)]
        begin, end = progress.survey
        whole, room = budget.affordable_episodes(end - begin, self._terms.mean_length), self._room(end)

        # At first each policy plays a little, which takes a third of the survey.
        path = [number for number in standings.path if number not in standings.diverged] or [0]
        count = int(np.clip(whole // (2 * _FIRST_EPISODES[0]), 1, len(path)))
        path = [path[round(place)] for place in np.linspace(0, len(path) - 1, count)]
        incumbent = [] if standings.incumbent is None else [standings.incumbent]
        if new := [number for number in path + incumbent if not len(entries[number].scores)]:
            number, episodes = new[0], min(np.clip(whole // (3 * count), *_FIRST_EPISODES), room)
            episodes = max(episodes, budget.unit == "seconds")
        else:
            later = self._room() - room - self._terms.pairs
            order = self._prospects.ranked(
                standings.candidates, later, (budget.spent - begin) / (end - begin or 1)
            )
            lags = {number: rank * entries[number].steps for rank, number in enumerate(order + incumbent, 1)}
            number = min(lags, key=lags.__getitem__)
            episodes = min(len(entries[number].scores), (room + 1) // 2) if room > whole // 50 else 0
        with suppress(OutOfStepsError), budget.stopping_at(end):
            if episodes:
                part = self._sampler.part_size(self._survey.has_objective)
                self._survey.play_shared(number, int(min(episodes, part)))
                return
        progress.is_surveyed = True

    # Certificates

    def _can_finish_certificate(self) -> bool:
        standings = self.standings
        if (
            not standings.certifies
            or standings.earlier is None
            or standings.attempted
            or self._progress.survey
        ):
            return False
        result = standings.results[standings.earlier]
        return 0 < (result.episodes_needed or 0) - result.episodes <= self._room()

    def _open_attempt(self, number: Any, room: int, extends: bool = False) -> None:
        share = (
            self.standings.results[number].provenance["error_share"]
            if extends
            else self._certifier.take_share()
        )
        until = self._budget.spent + self._budget.remaining * (room / max(self._room(), room) if room else 1)
        seed = int(self._rng.integers(2**53))
        self._progress.attempt = {
            "entry": number,
            "seed": seed,
            "share": share,
            "until": until,
            "extends": extends,
        }
        self._test = self._make_test(self._progress.attempt)

    def _make_test(self, attempt: dict[str, Any]) -> SequentialTest:
        earlier = self.standings.results[attempt["entry"]] if attempt["extends"] else None
        policy = self._survey.entries[attempt["entry"]].policy
        return self._certifier.test(policy, attempt["seed"], attempt["share"], earlier)

    def _go_on_with_attempt(self, attempt: dict[str, Any]) -> None:
        test, number = self._test, attempt["entry"]
        assert test is not None
        room = self._room(attempt["until"])
        is_over = test.episodes and (
            test.is_settled() or self._prospects.gives_up(number, attempt["share"], test.sample, room)
        )
        flawless = self._certifier.flawless_sample(attempt["share"])
        if not is_over and play_to_next_look(
            test, self._budget, attempt["until"], self._terms.length, flawless
        ):
            self._certifier.spend_records(test.sample.seeds)
            return
        if test.episodes:
            with self._budget.stopping_at(self._budget.amount):
                result = self.standings.results[number] = test.finish()
            self._survey.add(number, test.sample)
            if result.certified:
                self._certifier.give_back(attempt["share"])
        self.standings.attempted.append(number)
        self._progress.attempt = self._test = None

    # The gain

    def _next_opponent(self) -> int | None:
        """Return whom the challenger has yet to meet: the incumbent, and once it has won, the controller."""
        standings, met = self.standings, self.standings.comparisons
        opponents: list[int | None] = [number for number, each in met.items() if not each.is_settled]
        if standings.incumbent not in (None, *met) and standings.is_qualified:
            opponents.append(standings.incumbent)
        if standings.controller not in (None, *met) and standings.winner in standings.path:
            opponents += [] if standings.incumbent_needs_attempt else [standings.controller]
        return next(iter(opponents), None)

    def _go_on_with_comparison(self, opponent: int) -> None:
        standings, challenger = self.standings, self.standings.challenger
        comparison = standings.comparisons.setdefault(opponent, Comparison(challenger))
        result = None if self._survey.has_objective else standings.results.get(challenger)
        known = (
            None
            if result is None
            else self._survey.evenly(sample_of(result, self._sampler.factory.wide_seeds))
        )
        room = self._room() - (0 if standings.controller in (None, opponent) else self._terms.pairs // 2)
        if comparison.looks and standings.incumbent_needs_attempt:
            room -= self._certifier.flawless_episodes()
        if (
            comparison.looks and self._sampler.factory.cases.size
        ):  # Further pairs would be on training's records.
            room = min(
                room,
                0 if known is None or comparison.pairs is None else known.size - comparison.pairs[0].size,
            )
        with self._budget.stopping_at(self._budget.amount):
            comparison.step(self._survey, opponent, known, room, self._terms.worst_reward, self.confidence)
        comparison.is_settled |= (
            opponent != standings.incumbent and comparison.looks > 0
        )  # It is only reported.

    # Saving

    def state(self) -> dict[str, Any]:
        """Return the episodes and results so far, as arrays and JSON values."""
        test = self._test and self._test.state()
        return {"progress": asdict(self._progress), "standings": self.standings.state(), "test": test}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from the :meth:`state` of a selection that was made with the same arguments."""
        self._progress = _Progress(**deepcopy(state["progress"]))
        self.standings.restore(state["standings"])
        if self._progress.attempt is not None:
            self._test = self._make_test(self._progress.attempt)
            self._test.restore(state["test"])

    def plays_the_same(self) -> bool:
        """After :meth:`restore`, play a few episodes of each certificate again, off the budget."""
        sampler = Sampler(self._sampler.factory, self._sampler.problem)
        return not any(
            plays_the_same(
                sampler, evaluated(self._survey.entries[number].policy, sampler.problem), result, _REPLAYS
            )
            for number, result in self.standings.results.items()
            if result and not result.provenance["independent"]
        )
