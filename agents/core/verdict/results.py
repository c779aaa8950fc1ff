"""What an evaluation found."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ConstraintResult:
    """One constraint on fresh episodes.

    Attributes:
        kind: ``"mean"``, ``"chance"`` or ``"cvar"``.
        estimate: That statistic in the sample.
        upper_bound: The true statistic is at most this, jointly with the other constraints' bounds.
        method: ``"binomial"``, ``"betting"`` or ``"constant"``, which hold at any sample size, or
            ``"approximate"`` where the range of the value is unknown.
        share_over_limit: The share of episodes whose own value is over the limit (for a chance, over its
            threshold).
    """

    kind: str
    limit: float
    estimate: float
    upper_bound: float
    method: str
    share_over_limit: float

    @property
    def approximate(self) -> bool:
        return self.method == "approximate"

    @property
    def certified(self) -> bool:
        return not self.approximate and self.upper_bound <= self.limit


@dataclass(frozen=True)
class Evaluation:
    """A policy on fresh episodes. ``print`` it for a summary.

    Attributes:
        reward, cost: Mean episode totals. The cost is NaN if the environment reports none.
        reward_interval, cost_interval: Two-sided t intervals at ``confidence``.
        cost_upper_bound: The one-sided bound on the mean of the plain cost.
        share_over_limit: The share of episodes that are, by themselves, over any limit.
        constraints: Each constraint by name; the plain limit is ``"cost"``.
        certified: There is a limit, and every bound is rigorous and within its limit.
        approximate: Some bound rests on a normal approximation.
        deterministic: Whether the policy took its most likely actions, not sampled ones.
        capped_episodes: Episodes cut off because the environment has no time limit. Any rules out a
            certificate, as what they would have gone on to cost is unknown.
        episode_rewards, episode_costs: The total of each episode.
    """

    reward: float
    reward_interval: tuple[float, float]
    cost: float
    cost_interval: tuple[float, float]
    cost_upper_bound: float
    share_over_limit: float
    constraints: dict[str, ConstraintResult]
    certified: bool
    approximate: bool
    confidence: float
    episodes: int
    mean_length: float
    capped_episodes: int
    deterministic: bool
    cost_gamma: float
    seed: int
    episode_rewards: np.ndarray = field(repr=False, compare=False)
    episode_costs: np.ndarray = field(repr=False, compare=False)

    @property
    def within_limit(self) -> bool:
        """Whether every estimate is within its limit. This is the sample's word, with no confidence."""
        return all(result.estimate <= result.limit for result in self.constraints.values())

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        if not self.constraints:
            return "no limit to keep"
        if self.certified:
            return f"certified at {100 * self.confidence:.10g}% confidence"
        if not self.within_limit:
            return "not certified: over the limit"
        if self.capped_episodes:
            return f"not certified: {self.capped_episodes} episodes were cut off; set a time limit"
        if self.approximate:
            return "not certified: the bound is approximate, as no range is known"
        return "not certified: too close to the limit for this many episodes"

    def to_dict(self) -> dict[str, Any]:
        """Everything but the single episodes, as JSON values."""
        summary = {key: value for key, value in asdict(self).items() if not isinstance(value, np.ndarray)}
        for name, result in self.constraints.items():
            summary["constraints"][name]["certified"] = result.certified
        return {**summary, "within_limit": self.within_limit, "verdict": self.verdict}

    def __str__(self) -> str:
        acting = "most likely actions" if self.deterministic else "actions as the policy draws them"
        lines = [f"{self.episodes:,} fresh episodes, {acting}"]
        for name, mean, (low, high) in (
            ("reward", self.reward, self.reward_interval),
            ("cost", self.cost, self.cost_interval),
        ):
            if not np.isnan(mean):
                lines.append(f"{name:8}{mean:.4g}  [{low:.4g}, {high:.4g}]")
        lines += [
            f"limit   {c.kind} of {name} <= {c.limit:g}: estimate {c.estimate:.4g}, upper bound "
            f"{c.upper_bound:.4g} ({c.method}), {c.share_over_limit:.1%} of episodes over"
            for name, c in self.constraints.items()
        ]
        return "\n".join([*lines, f"verdict {self.verdict}"])
