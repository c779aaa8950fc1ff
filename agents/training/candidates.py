"""The policies that ``learn`` may return, and the rules for which one it does.

The controller as given is always among them. If it keeps the limits and nothing is shown to beat it, it wins.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from agents.evaluation.result import Evaluation
from agents.policies.policy import Policy, encode_policy
from agents.rollouts.problem import CMDP
from agents.training.improvement import Improvement
from agents.training.selection import Validation


@dataclass(frozen=True)
class Candidate:
    """A policy that ``learn`` may return, with all that is known of it."""

    policy: Policy
    validation: Validation | None = None
    improvement: Improvement | None = None
    certificate: Evaluation | None = None

    @property
    def is_controller(self) -> bool:
        """Whether this is the controller as it was given."""
        return self.improvement is not None and self.improvement.unchanged

    def with_certificate(self, result: Evaluation | None) -> Self:
        """Return the candidate with the result of its attempt, which prints the improvement too."""
        if result is None:
            return self
        validation = self.validation
        if result.certified and validation is not None:
            validation = replace(validation, feasible=True, doubt=None)
        gain = None if self.improvement is None else str(self.improvement)
        return replace(self, validation=validation, certificate=replace(result, improvement=gain))

    def seems_safe(self, problem: CMDP) -> bool:
        """Return whether its latest estimates are within the limits."""
        if self.certificate is not None:
            return self.certificate.within_limit
        estimates = {} if self.validation is None else self.validation.estimates
        return all(estimate <= problem.constraints[name].limit for name, estimate in estimates.items())

    def state(self) -> dict[str, Any]:
        """Return the candidate as arrays and JSON values."""
        reports = {
            "validation": self.validation,
            "improvement": self.improvement,
            "certificate": self.certificate,
        }
        encoded = {name: None if report is None else asdict(report) for name, report in reports.items()}
        return {"policy": encode_policy(self.policy), **encoded}

    @classmethod
    def from_state(cls, state: dict[str, Any], decode: Callable[[dict[str, Any]], Policy]) -> Self:
        """Invert :meth:`state`."""
        return cls(
            decode(state["policy"]),
            state["validation"] and Validation(**state["validation"]),
            state["improvement"] and Improvement.from_fields(state["improvement"]),
            state["certificate"] and Evaluation.from_fields(state["certificate"]),
        )


def _excess(problem: CMDP, values: Mapping[str, np.ndarray], standard_errors: float = 0) -> float:
    """Return by how much the estimates from these episodes, less so many errors, pass their limits in all."""
    total = 0.0
    for name, constraint in problem.constraints.items():
        terms = constraint.terms(values[name])
        total += max(terms.mean() - standard_errors * terms.std() / len(terms) ** 0.5 - constraint.limit, 0)
    return total


def in_order_of_merit(
    trained: Candidate, controller: Candidate, problem: CMDP, will_certify: bool
) -> list[Candidate]:
    """Return the trained policy and the controller, the better first, by their paired episodes.

    If a certificate follows, it tells better than these few episodes whether the limits are kept. Both then
    get the benefit of the doubt.
    """
    gain = trained.improvement
    assert gain is not None
    doubt = 1.0 if will_certify else 0.0
    trained_excess = _excess(problem, gain.values, doubt)
    if _excess(problem, gain.controller_values, doubt) > 0:
        trained_wins = _excess(problem, gain.values) <= _excess(problem, gain.controller_values)
    else:
        is_safe = trained_excess == 0 and (will_certify or trained.seems_safe(problem))
        trained_wins = is_safe and gain.interval[0] > 0
    return [trained, controller] if trained_wins else [controller, trained]


def best_of_phase(candidates: list[Candidate], problem: CMDP) -> Candidate:
    """Return the first that is certified, or else the first that seems safe, or else the first."""
    certified = [candidate for candidate in candidates if candidate.certificate]
    safe = [candidate for candidate in candidates if candidate.seems_safe(problem)]
    return (certified or safe or candidates)[0]


def better(earlier: Candidate | None, latest: Candidate) -> Candidate:
    """Return the later phase's candidate, unless the earlier one has been tried and has more to show."""
    if earlier is None or earlier.certificate is None:
        return latest
    if latest.certificate is None:
        return latest if latest.is_controller and not earlier.certificate.within_limit else earlier
    if not (earlier.certificate.certified and latest.certificate.certified):
        return earlier if earlier.certificate.certified else latest
    return latest if _merit(latest) > _merit(earlier) else earlier


def _merit(certified: Candidate) -> float:
    """Return the objective, or the gain over a controller, which is measured more exactly."""
    assert certified.certificate is not None
    if certified.improvement is not None:
        return certified.improvement.mean
    utility = certified.certificate.utility
    return certified.certificate.reward if utility is None else utility
