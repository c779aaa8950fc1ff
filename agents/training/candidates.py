"""A policy that ``learn`` returns, with the reports on it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from agents.evaluation.result import Evaluation
from agents.policies.policy import Policy, encode_policy
from agents.training.frontier import Frontier
from agents.training.improvement import Improvement


class InfeasibleWarning(UserWarning):
    """Training found no policy that keeps the limits, or could not tell, or certified none."""


@dataclass(frozen=True)
class Validation:
    """How the returned policy did on the episodes that chose it. It is true only if it is feasible.

    The choice flatters these figures. For a verdict, call ``agents.evaluate``.

    Attributes:
        feasible: Whether every estimate is within its limit, and there is no doubt.
        objective: The objective's estimate.
        estimates: For each constraint, the estimate of what it bounds. With scenarios, the worst one's.
        episodes: The episodes behind these figures.
        doubt: Why the estimates cannot tell whether the limits are kept, if they cannot.
    """

    feasible: bool
    objective: float
    estimates: dict[str, float]
    episodes: int
    doubt: str | None = None

    def __bool__(self) -> bool:
        return self.feasible


@dataclass(frozen=True)
class Candidate:
    """A policy with all that is known of it. See :class:`Agent` for the reports."""

    policy: Policy
    validation: Validation | None = None
    improvement: Improvement | None = None
    certificate: Evaluation | None = None
    frontier: Frontier = field(default_factory=Frontier)
    tried: tuple[str, ...] = ()

    @property
    def is_controller(self) -> bool:
        """Whether this is the controller as it was given."""
        return self.improvement is not None and self.improvement.unchanged

    def state(self) -> dict[str, Any]:
        """Return the candidate as arrays and JSON values."""
        reports = {name: getattr(self, name) for name in ("validation", "improvement", "frontier")}
        encoded = {name: None if report is None else asdict(report) for name, report in reports.items()}
        encoded["certificate"] = None if self.certificate is None else self.certificate.to_fields()
        return {"policy": encode_policy(self.policy), **encoded, "tried": list(self.tried)}

    @classmethod
    def from_state(cls, state: dict[str, Any], decode: Callable[[dict[str, Any]], Policy]) -> Self:
        """Invert :meth:`state`."""
        return cls(
            decode(state["policy"]),
            state["validation"] and Validation(**state["validation"]),
            state["improvement"] and Improvement.from_fields(state["improvement"]),
            state["certificate"] and Evaluation.from_fields(state["certificate"]),
            Frontier.from_fields(state["frontier"]) if state["frontier"] else Frontier(),
            tuple(state["tried"]),
        )
