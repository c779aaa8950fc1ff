"""Weigh each policy's chance of a certificate in the episodes that are left, and choose the next attempt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr

from agents.evaluation.sample import Sample
from agents.training.certification import Certifier
from agents.training.risks import Risks
from agents.training.standings import Standings

LIKELY = 1.3
"""In standard errors: the margin at which a certificate is likely, nine times in ten."""
_DOUBTFUL = 0.35
"""If no challenger has a better chance, the incumbent secures its certificate first."""
_UNLIKELY = 0.05
"""An attempt with a lesser chance is not begun, and is given up at half of it."""
_MOST_FAILURES = 2
"""After so many a certificate is kept, as each leaves later calls a smaller share of the error."""


@dataclass(frozen=True)
class Terms:
    """What a selection may spend, and what it knows from training.

    Attributes:
        survey: The amount of the budget for the frontier.
        pairs: The episodes to keep for comparisons.
        mean_length, length: The length of training's last episodes, and a generous guess at the next ones'.
        safety: The margin in standard errors that a challenger should have.
        worst_reward: The least reward of an episode late in training.
        climbs: Whether a bolder policy may follow a success.
    """

    survey: float
    pairs: int
    mean_length: float
    length: float
    safety: float
    worst_reward: float
    climbs: bool


class Prospects:
    """Reads the standings, and changes nothing. Each ``room`` is a number of episodes that may be played."""

    def __init__(self, standings: Standings, certifier: Certifier | None, terms: Terms) -> None:
        self._standings = standings
        self._survey = standings.survey
        self._certifier: Any = certifier
        self._terms = terms

    def ranked(self, numbers: Sequence[int], room: int, surveyed: float = 1.0) -> list[int]:
        """Sort entries for an attempt, the best first.

        Args:
            surveyed: The share of the survey that is done. Margins grow with it, so less is asked before.
        """
        aim = self._certifier and self._certifier.aim(room)
        return self._survey.ranked(numbers, surveyed * self._terms.safety, aim)

    def next_attempt(self, whole_room: int) -> tuple[int, int] | None:
        """Return whom to certify next, and its room: a likely policy until one is, and then a bolder one."""
        standings = self._standings
        has_doubt = any(standings.results[number].doubts for number in standings.challengers)
        if not standings.certifies or standings.comparisons or has_doubt:
            return None
        room = self._challengers_room(whole_room)
        attempted = [number for number in standings.attempted if number in standings.path]
        if (held := standings.certified) is not None:
            bolder = self._bolder(held, attempted, room)
            return None if bolder is None else (bolder, room)
        best, incumbent = self._fallback(attempted, room), standings.incumbent
        chance = self._chance(best, room)
        if (
            incumbent is not None
            and standings.incumbent_needs_attempt
            and chance < _DOUBTFUL
            and not standings.is_over(incumbent)
        ):
            return incumbent, whole_room
        is_only_hope = incumbent is None and not attempted
        return (best, room) if best is not None and (chance > _UNLIKELY or is_only_hope) else None

    def gives_up(self, number: int, share: float, sample: Sample, room: int) -> bool:
        """Return whether a challenger should leave the rest of its room to something twice as promising.

        Args:
            share, sample: Its attempt's share of the error, and its episodes so far.
        """
        standings, entries = self._standings, list(self._survey.entries)
        if number not in standings.path:
            return False
        aim = self._certifier.aim(room, share, replace(entries[number], sample=sample))
        entries[number] = entries[number].with_episodes(sample)
        risks = self._survey.risks_of(entries)
        other = _UNLIKELY if standings.is_qualified or standings.incumbent is not None else 0.0
        if standings.certified is None:
            fallback = self._fallback([*standings.attempted, number], room)
            other = max(other, self._chance(fallback, room, risks))
        return other >= _UNLIKELY and ndtr(risks.margin(number, aim)) < other / 2

    def _challengers_room(self, room: int) -> int:
        """Return the part of the room that a challenger may take. The incumbent keeps enough to answer."""
        standings, flawless = self._standings, self._certifier.flawless_episodes()
        records = int(min(self._certifier.records_room(), room))
        own = 0 if standings.incumbent in (None, *standings.results) else flawless
        pairs = 0 if standings.incumbent is None else self._terms.pairs
        if standings.is_qualified:
            is_clear = (
                standings.incumbent is None
                or standings.is_over(standings.incumbent)
                or standings.frontier_gain(standings.challenger)[0] > 0
            )
            return min(room - pairs, records) if is_clear else min((room - pairs - own) // 2, records - own)
        return max(min(room - max(pairs, own), records - own), min(room, records, flawless))

    def _chance(self, number: int | None, room: int, risks: Risks | None = None) -> float:
        """Return about how likely a new attempt is to certify an entry."""
        if number is None or room < self._certifier.flawless_episodes():
            return 0.0
        return float(ndtr((risks or self._survey.risks).margin(number, self._certifier.aim(room))))

    def _fallback(self, failed: list[int], room: int) -> int | None:
        """Return the candidate to try after these have failed: a more cautious one, if there is any."""
        standings = self._standings
        untried = [
            number for number in standings.candidates if number not in failed and standings.could_win(number)
        ]
        cautious = [number for number in untried if number < min(failed, default=0)]
        return self.ranked(cautious or untried, room)[0] if untried else None

    def _bolder(self, held: int, attempted: list[int], room: int) -> int | None:
        """Return the candidate with the greatest expected gain over a certified entry, if any has one."""
        standings, score = self._standings, self._survey.score
        failed = [number for number in attempted if not standings.results.get(number)]
        if len(failed) >= _MOST_FAILURES or (standings.is_qualified and not self._terms.climbs):
            return None
        too_bold = min((number for number in failed if score(number) > score(held)), default=np.inf)
        gains = {
            number: chance * np.nan_to_num(score(number) - score(held), nan=1)  # NaN if neither was surveyed
            for number in standings.candidates
            if number < too_bold and number not in attempted
            if (chance := self._chance(number, room)) > 2 * _UNLIKELY
        }
        return max(gains, key=gains.__getitem__) if max(gains.values(), default=0) > 0 else None
