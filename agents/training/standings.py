"""The one rule that decides what ``learn`` and ``select`` return.

1. The *incumbent* is the agent's last certified policy, or else the controller as given.
2. The policies of training's path play shared fresh episodes, which give the frontier.
3. The *challenger* is the best of those that the remaining episodes are likely to certify. After a failure a
   more cautious one follows, and after a success a bolder one. If none is likely, the incumbent goes first.
4. The incumbent plays the challenger's seeds until the gain is settled.
5. The challenger takes over if it is certified, and either it is shown to be better or the incumbent is over
   a limit. With no certificate it replaces only an incumbent that is violated.

Without ``certify=``, read "within the limits" for "certified". ``selection.py`` plays the episodes for this
rule, ``prospects.py`` chooses its attempts, and ``certification.py`` proves the level of its certificates.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from agents.evaluation import bounds
from agents.evaluation.result import Evaluation
from agents.training.comparison import Comparison
from agents.training.survey import Survey

_CLEARLY = 2.0
"""In standard errors over a limit. Without ``certify=`` this stands for ``violated``."""


@dataclass
class Standings:
    """What is known of each policy, by its entry's number in the survey.

    Attributes:
        path: The entries that training has made, from cautious to bold.
        controller, earlier: The controller's entry and that of the policy which was returned last, if any.
        safety: The margin in standard errors that a challenger should have.
        attempted: Each entry whose attempt at a certificate has ended, in order.
        diverged: Tuned parameters with which the simulator returned NaN.
        comparisons: The challenger's, by its opponent.
    """

    survey: Survey
    path: range
    controller: int | None
    earlier: int | None
    certifies: bool
    safety: float
    results: dict[int, Evaluation]
    attempted: list[int] = field(default_factory=list)
    diverged: list[int] = field(default_factory=list)
    comparisons: dict[int, Comparison] = field(default_factory=dict)

    @property
    def incumbent(self) -> int | None:
        """The entry that a challenger has to beat."""
        stands = self.earlier is not None and (not self.certifies or self.results[self.earlier].certified)
        return self.earlier if stands else self.controller

    @property
    def candidates(self) -> list[int]:
        """The path's entries that have been measured, or else its first."""
        sound = [number for number in self.path if number not in self.diverged] or [0]
        return [number for number in sound if len(self.survey.entries[number].scores)] or sound[:1]

    @property
    def challengers(self) -> list[int]:
        """The path's entries that have a result, in the order of their attempts."""
        return [number for number in self.attempted if number in self.path and number in self.results]

    @property
    def challenger(self) -> int:
        """The path's entry that has most to show: the one compared, the last certified, or the safest."""
        compared = [comparison.challenger for comparison in self.comparisons.values()]
        certified = [number for number in reversed(self.challengers) if self.results[number]]
        return (
            compared or certified or self.survey.ranked(self.challengers or self.candidates, self.safety)
        )[0]

    @property
    def is_qualified(self) -> bool:
        """Whether the challenger is certified, or without ``certify=`` within the limits."""
        if self.certifies:
            return any(self.results[number] for number in self.challengers)
        return not self.is_over(self.challenger) and self.could_win(self.challenger)

    @property
    def certified(self) -> int | None:
        """The challenger if it is certified, or else the incumbent if that is."""
        number = self.challenger if self.is_qualified else self.incumbent
        return number if number is not None and self.results.get(number) else None

    @property
    def is_better(self) -> bool:
        """Whether the challenger is shown to earn more than the incumbent."""
        return any(each.is_better for number, each in self.comparisons.items() if number == self.incumbent)

    @property
    def incumbent_needs_attempt(self) -> bool:
        """Whether the incumbent may yet be returned, and has had no attempt at a certificate."""
        has_had_one = self.incumbent in (None, *self.results, *self.attempted)
        return self.certifies and not (has_had_one or self.is_better)

    def is_over(self, number: int) -> bool:
        """Return whether an entry is over a limit, by its attempt or else by all its episodes."""
        if number in self.results:
            return any(each.estimate > each.limit for each in self.results[number].constraints.values())
        return self.survey.entries[number].excess > 0

    def frontier_gain(self, number: int) -> tuple[float, float]:
        """Return an interval for an entry's gain over the incumbent, from their episodes on the frontier."""
        pairs = None if self.incumbent is None else self.survey.pairs(number, self.incumbent)
        return (
            bounds.student_interval(pairs[0].rewards - pairs[1].rewards, 0.1)
            if pairs
            else (-math.inf, math.inf)
        )

    def could_win(self, number: int) -> bool:
        """Return False if the frontier shows an entry to earn no more than an incumbent within its limits."""
        return self.incumbent is None or self.is_over(self.incumbent) or self.frontier_gain(number)[1] > 0

    @property
    def winner(self) -> int:
        """The entry to return."""
        challenger, incumbent, entries = self.challenger, self.incumbent, self.survey.entries
        if incumbent is None:
            return challenger if self.earlier is None or challenger in self.results else self.earlier
        if self.is_qualified:
            return challenger if self.is_better or self.is_over(incumbent) else incumbent
        if self.certifies:
            is_violated = incumbent in self.results and self.results[incumbent].outcome == "violated"
        else:
            is_violated = self.is_over(incumbent) and self.survey.risks.margin(incumbent) < -_CLEARLY
        return (
            challenger
            if is_violated and entries[challenger].excess < entries[incumbent].excess
            else incumbent
        )

    def state(self) -> dict[str, Any]:
        """Return the episodes and results so far, as arrays and JSON values."""
        return {
            "survey": self.survey.state(),
            "results": [[number, result.to_fields()] for number, result in self.results.items()],
            "comparisons": [[number, each.state()] for number, each in self.comparisons.items()],
            "attempted": list(self.attempted),
            "diverged": list(self.diverged),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Invert :meth:`state`."""
        self.survey.restore(state["survey"])
        self.results = {number: Evaluation.from_fields(result) for number, result in state["results"]}
        self.comparisons = {number: Comparison.from_state(each) for number, each in state["comparisons"]}
        self.attempted, self.diverged = list(state["attempted"]), list(state["diverged"])
