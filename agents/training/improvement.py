"""Compare a trained policy with the controller that it started from, on the same fresh episodes."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from agents.evaluation import bounds
from agents.learning.learner import Learner
from agents.policies.policy import Policy
from agents.rollouts.sampler import OutOfStepsError, Sampler, draw_seeds

_PAIRS_AT_ONCE = 16
"""Few enough to bound the memory that recorded episodes take, and enough to keep workers busy."""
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
        low, high = self.interval
        gain = f"{self.mean:+.4g}  [{low:+.4g}, {high:+.4g}]"
        return f"{gain} improvement over the controller, in {self.episodes:,} paired episodes"


def compare(
    policy: Policy, controller: Policy, sampler: Sampler, learner: Learner, pairs: int, confidence: float
) -> Improvement:
    """Play both policies on so many fresh seeds, or as many as the budget allows, in the plain loop."""
    settings = sampler.loop_settings(learner.scores_trajectories, sampler.problem.deterministic)
    seeds = draw_seeds(learner.rng, pairs).tolist()
    scores: list[float] = []
    parts = [np.empty((len(sampler.problem.constraints), 0))]
    with suppress(OutOfStepsError):
        for start in range(0, pairs, _PAIRS_AT_ONCE):
            jobs = [
                (each, seed)
                for seed in seeds[start : start + _PAIRS_AT_ONCE]
                for each in (policy, controller)
            ]
            episodes, batch = sampler.run_plain(jobs, settings)
            scores += [learner.score(sampler.to_batch([episode], settings)) for episode in episodes]
            parts.append(sampler.problem.values(batch))

    whole = len(scores) // 2 * 2  # The budget may have run out within a pair.
    rewards, controller_rewards = np.array(scores[0:whole:2]), np.array(scores[1:whole:2])
    values = dict(zip(sampler.problem.constraints, np.hstack(parts), strict=True))
    gains = rewards - controller_rewards
    return Improvement(
        mean=float(gains.mean()) if whole else np.nan,
        interval=bounds.student_interval(gains, 1 - confidence) if whole else (-np.inf, np.inf),
        confidence=confidence,
        episodes=len(gains),
        unchanged=False,
        rewards=rewards,
        controller_rewards=controller_rewards,
        values={name: row[0:whole:2] for name, row in values.items()},
        controller_values={name: row[1:whole:2] for name, row in values.items()},
    )
