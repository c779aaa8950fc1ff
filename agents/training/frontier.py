"""The frontier: what each policy on training's path earns, and how near it comes to each limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Self, overload

from agents.base.files import PathLike

Interval = tuple[float, float]


@dataclass(frozen=True)
class Point:
    """One policy on fresh episodes. The intervals are approximate, at 95%, and are no certificate.

    Attributes:
        objective: What selection maximises: the reward, unless the agent has an objective or a utility.
        estimates: For each constraint, the estimate of what it bounds. With scenarios, the worst one's.
        parameters: After tuning, the controller's keyword arguments. Otherwise None.
        chosen: Whether this is the policy that was returned.
    """

    reward: float
    reward_interval: Interval
    objective: float
    estimates: dict[str, float]
    intervals: dict[str, Interval]
    episodes: int
    parameters: dict[str, Any] | None = field(compare=False)
    chosen: bool

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """Invert ``dataclasses.asdict``, after a round trip through a saved agent."""
        intervals = {name: tuple(pair) for name, pair in stored["intervals"].items()}
        return cls(**{**stored, "reward_interval": tuple(stored["reward_interval"]), "intervals": intervals})

    def __str__(self) -> str:
        figures = [f"{name} {x:.4g}" for name, x in {"reward": self.reward, **self.estimates}.items()]
        return f"{', '.join(figures)} in {self.episodes:,} episodes"


@dataclass(frozen=True)
class Frontier(Sequence[Point]):
    """A sequence of :class:`Point`, from cautious to bold. It is empty if nothing was measured.

    Attributes:
        limits: Each constraint's limit, by name.
        kinds: What each bounds: ``"mean"``, ``"chance"`` or ``"cvar"``.
        incumbent: The controller, or the earlier policy, that the path had to beat; None if there was none.
    """

    points: tuple[Point, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    incumbent: Point | None = None

    @overload
    def __getitem__(self, index: int) -> Point: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Point]: ...
    def __getitem__(self, index: int | slice) -> Point | Sequence[Point]:
        return self.points[index]

    def __len__(self) -> int:
        return len(self.points)

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """Invert ``dataclasses.asdict``, after a round trip through a saved agent."""
        incumbent = stored["incumbent"] and Point.from_fields(stored["incumbent"])
        points = tuple(map(Point.from_fields, stored["points"]))
        return cls(points, stored["limits"], stored["kinds"], incumbent)

    def plot(self, path: PathLike | IO[bytes]) -> None:
        """Write a PNG of the reward against each limited quantity, to a path or a binary file."""
        from agents.training.frontier_plot import draw_frontier  # matplotlib is slow to import

        if not self.points:
            raise ValueError("There is no frontier to plot. Call learn or select under a limit first.")
        draw_frontier(path, self.points, self.incumbent, self.limits, self.kinds)

    def __str__(self) -> str:
        rows = [("", point) for point in self.points]
        if self.incumbent is not None:
            rows.append(("incumbent: ", self.incumbent))
        return "\n".join(f"{'*' if point.chosen else ' '} {label}{point}" for label, point in rows)
