"""The report on what the returned policy gains over the controller."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from agents.evaluation import bounds
from agents.evaluation.sample import Sample

CONTROLLER_KEPT = "Nothing within the limits was shown to beat the controller, so it is returned unchanged."


class ControllerKeptWarning(UserWarning):
    """Nothing was shown to beat the controller, so ``learn`` has returned it unchanged."""


@dataclass(frozen=True)
class Improvement:
    """What the returned policy gains over the controller as given: a paired difference of the objective.

    Attributes:
        mean: The mean difference. It is 0 if the controller was returned unchanged.
        interval: Its two-sided t interval at ``confidence``.
        unchanged: Whether the controller was returned unchanged.
        rewards, controller_rewards: Each episode's objective, under the trained policy and the controller.
        values, controller_values: For each constraint, the value of each of those episodes.
    """

    mean: float
    interval: tuple[float, float]
    confidence: float
    episodes: int
    unchanged: bool
    rewards: np.ndarray = field(repr=False, compare=False)
    controller_rewards: np.ndarray = field(repr=False, compare=False)
    values: dict[str, np.ndarray] = field(repr=False, compare=False)
    controller_values: dict[str, np.ndarray] = field(repr=False, compare=False)

    @classmethod
    def of(cls, pairs: tuple[Sample, Sample] | None, names: list[str], confidence: float) -> Self:
        """Sum up the episodes that a policy and the controller have played from the same seeds, if any."""
        if pairs is None:
            none = np.empty(0)
            values = dict.fromkeys(names, none)
            return cls(np.nan, (-np.inf, np.inf), confidence, 0, False, none, none, values, values)
        ours, theirs = pairs
        gains = ours.rewards - theirs.rewards
        interval = bounds.student_interval(gains, 1 - confidence)
        by_name = (dict(zip(names, each.values, strict=True)) for each in pairs)
        return cls(
            float(gains.mean()),
            interval,
            confidence,
            len(gains),
            False,
            ours.rewards,
            theirs.rewards,
            *by_name,
        )

    @property
    def unseen_chance(self) -> float:
        """How likely a loss may be in one episode, and yet have been missed by all of these."""
        return 1 - (1 - self.confidence) ** (1 / self.episodes) if self.episodes else 1.0

    def of_controller(self) -> Self:
        """Return the improvement that holds if the controller itself is returned."""
        return replace(self, mean=0.0, interval=(0.0, 0.0), unchanged=True)

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """Invert ``dataclasses.asdict``, after a round trip through a saved agent."""
        return cls(**{**stored, "interval": tuple(stored["interval"])})

    def __str__(self) -> str:
        if self.unchanged:
            return "none: the controller is returned unchanged, as nothing safe was shown to beat it"
        if not self.episodes:
            return "unknown: the budget left no episodes to compare with the controller"
        low, high = self.interval
        return (
            f"{abs(self.mean):.4g} {'less' if self.mean < 0 else 'more'} than the controller  "
            f"[{low:+.4g}, {high:+.4g}], in {self.episodes:,} paired episodes, which could miss a loss that "
            f"comes in under {100 * self.unseen_chance:.2g}% of episodes"
        )
