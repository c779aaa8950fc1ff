"""What an evaluation found of one constraint."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConstraintResult:
    """One constraint on fresh episodes.

    Attributes:
        kind: ``"mean"``, ``"chance"`` or ``"cvar"``.
        estimate: That statistic in the sample.
        upper_bound: The true statistic is at most this. Each limit's bound holds by itself.
        method: ``"binomial"``, ``"betting"``, ``"constant"`` or ``"confidence sequence"``, which hold at any
            sample size, or ``"approximate"`` where the range of the value is unknown.
        share_over_limit: The share of episodes whose own value is over the limit (for a chance, over its
            threshold).
        lower_bound: If the limit is shown to be broken, the true statistic is above this. Otherwise None.
        episodes_needed: If it is shown neither way, about how many episodes in all would do so.
        least_episodes: The fewest episodes with which any sample could certify it; None if none could.
        withheld: Whether a doubt about the episodes voids the bounds.
    """

    kind: str
    limit: float
    estimate: float
    upper_bound: float
    method: str
    share_over_limit: float
    lower_bound: float | None = None
    episodes_needed: int | None = None
    least_episodes: int | None = None
    withheld: bool = False

    @property
    def approximate(self) -> bool:
        return self.method == "approximate"

    @property
    def certified(self) -> bool:
        return not (self.approximate or self.withheld) and self.upper_bound <= self.limit

    def __bool__(self) -> bool:
        return self.certified

    @property
    def violated(self) -> bool:
        return self.lower_bound is not None and not self.withheld

    @property
    def severity(self) -> tuple[bool, bool, float, float]:
        """What orders results from the best to the worst."""
        scale = abs(self.limit) or 1
        is_open = self.approximate or self.upper_bound > self.limit
        excess, bound = ((x - self.limit) / scale for x in (self.estimate, self.upper_bound))
        return self.lower_bound is not None, is_open, excess, bound
