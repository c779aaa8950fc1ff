"""Test whether a challenger earns more than its opponent, on the same fresh episodes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from agents.evaluation import bounds
from agents.evaluation.sample import Sample
from agents.rollouts.sampler import OutOfStepsError
from agents.training.survey import Survey

PAIRS = 100
"""The pairs at the first look. Their number then doubles."""
MOST_PAIRS = 1600
"""More would show only gains too small to matter."""
_AT_ONCE = 20
"""Few enough to stop a clear loser early, and to bound the memory that recorded episodes take."""


@dataclass
class Comparison:
    """A paired t test with a few looks, each at half the level of the one before.

    Such a test is blind to a large loss that is rare, so a gain must survive one more. That loss is the worst
    among the pairs, or if it is larger, by how much training's worst episode was below all of the opponent's.

    Attributes:
        pairs: The challenger's episodes and the opponent's, with their objective in place of their reward.
    """

    challenger: int
    looks: int = 0
    is_settled: bool = False
    is_better: bool = False
    pairs: tuple[Sample, Sample] | None = None

    def step(
        self,
        survey: Survey,
        opponent: int,
        known: Sample | None,
        room: int,
        worst_reward: float,
        confidence: float,
    ) -> None:
        """Play some more pairs, or look at them.

        Args:
            known: Fresh episodes that the challenger has played. The opponent plays their seeds first.
            room: The episodes that may still be played.
        """
        size, wanted = self.pairs[0].size if self.pairs else 0, PAIRS * 2**self.looks
        free = 0 if known is None else max(known.size - size, 0)
        more = min(wanted - size, max(_AT_ONCE, size // 4), *((free, room) if free else (room // 2,)))
        try:
            if more > 0:
                ours = known.take(slice(size, size + more)) if known is not None and free else None
                self._add(survey, opponent, ours, more)
        except OutOfStepsError:
            more = 0
        if self.pairs is None:
            self.is_settled = True
            return
        gains, alpha = self.pairs[0].rewards - self.pairs[1].rewards, (1 - confidence) / 2 ** (self.looks + 1)
        self.is_settled = more <= 0 or len(gains) >= MOST_PAIRS or bounds.student(gains, alpha) <= 0
        if self.is_settled or len(gains) == wanted:
            unseen = 0 if survey.has_objective else worst_reward - self.pairs[1].rewards.min()
            self.is_better = bounds.student(-np.append(gains, min(gains.min(), unseen, 0)), alpha) < 0
            self.is_settled |= self.is_better
            self.looks += 1

    def _add(self, survey: Survey, opponent: int, ours: Sample | None, size: int) -> None:
        seeds = survey.draw_seeds(size) if ours is None else ours.seeds
        new = [] if ours is None else [ours]
        for number in (self.challenger, opponent)[len(new) :]:
            sample, scores = survey.play(number, seeds, by_episode=True)
            survey.add(number, sample)
            new.append(sample._replace(rewards=scores) if survey.has_objective else sample)
        old = [[sample] for sample in self.pairs] if self.pairs else [[], []]
        self.pairs = Sample.join([*old[0], new[0]]), Sample.join([*old[1], new[1]])

    def __str__(self) -> str:
        if self.pairs is None:
            return "no episodes were left"
        return (
            f"{(self.pairs[0].rewards - self.pairs[1].rewards).mean():+.4g} in {self.pairs[0].size:,} pairs"
        )

    def state(self) -> dict[str, Any]:
        """Return the comparison as arrays and JSON values."""
        return vars(self) | {"pairs": self.pairs and [sample._asdict() for sample in self.pairs]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Invert :meth:`state`."""
        return cls(**{**state, "pairs": state["pairs"] and tuple(Sample(**each) for each in state["pairs"])})
