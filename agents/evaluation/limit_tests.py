"""Bound each limited quantity from a sample's values, in each scenario and over all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from agents.evaluation import bounds
from agents.evaluation.bounds import Range
from agents.evaluation.constraint_result import ConstraintResult
from agents.evaluation.sequences import ConfidenceSequence
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, Chance

Limits = Mapping[str, tuple[AnyConstraint, Range | None]]
"""By name, each constraint and the range of the value that it is about."""
Results = dict[str, ConstraintResult]


class Levels(NamedTuple):
    """The most probability with which each upper bound fails, and each lower bound."""

    upper: float
    lower: float


def error_level(confidence: float, error_share: float) -> float:
    """Return the ``alpha`` of each upper bound in a test, however many limits it has."""
    return (1 - confidence) * error_share


def error_levels(confidence: float, error_share: float, limits: int, divided: bool = False) -> Levels:
    """Return the levels for so many limits, counted in each scenario.

    Before format 3 the level of the upper bounds was ``divided`` too.
    """
    alpha = error_level(confidence, error_share)
    shared = alpha / max(limits, 1)
    return Levels(shared if divided else alpha, shared)


def judge_constraint(
    constraint: AnyConstraint, values: np.ndarray, value_range: Range | None, levels: Levels, sequential: bool
) -> ConstraintResult:
    """Bound one constraint from each episode's value."""
    is_chance, alpha = isinstance(constraint, Chance), levels.upper
    limit = constraint.limit
    estimate = float(constraint.terms(values).mean())
    sequence = confidence_sequence(constraint, values, value_range, levels)
    if sequential and sequence is not None:
        upper = bounds.Bound(sequence.upper_bound(), "confidence sequence")
    else:
        upper = bounds.constraint_bound(constraint, values, value_range, alpha)
    lower = needed = None
    if sequence is not None and upper.value > limit and (lower := sequence.lower_bound()) is None:
        is_binomial = is_chance and not sequential and estimate < limit
        needed = (
            bounds.binomial_episodes(estimate, limit, alpha) if is_binomial else sequence.episodes_needed()
        )
    return ConstraintResult(
        kind=constraint_kinds.kind(constraint),
        limit=limit,
        estimate=estimate,
        upper_bound=upper.value,
        method=upper.method,
        share_over_limit=float(is_over(constraint, values).mean()),
        lower_bound=lower,
        episodes_needed=None if needed is None else max(needed, len(values) + 1),
        least_episodes=bounds.least_episodes(constraint, value_range, alpha),
    )


def confidence_sequence(
    constraint: AnyConstraint, values: np.ndarray, value_range: Range | None, levels: Levels
) -> ConfidenceSequence | None:
    """Return the sequence for these values, or None if their range is unknown."""
    if value_range is None and not isinstance(constraint, Chance):
        return None
    return ConfidenceSequence(constraint, values, value_range or (0, 1), *levels)


def is_over(constraint: AnyConstraint, values: np.ndarray) -> np.ndarray:
    """Return whether each episode is by itself over the limit, or for a chance over its threshold."""
    return values > (constraint.threshold if isinstance(constraint, Chance) else constraint.limit)


def judge_scenarios(
    limits: Limits,
    values: np.ndarray,
    groups: Sequence[np.ndarray],
    levels: Levels,
    sequential: bool,
    withheld: bool,
) -> tuple[Results, list[Results]]:
    """Return each constraint's result in its worst scenario, and those of each scenario that has played."""
    each = [
        {
            name: replace(
                judge_constraint(constraint, row[group], span, levels, sequential), withheld=withheld
            )
            for (name, (constraint, span)), row in zip(limits.items(), values, strict=True)
        }
        for group in groups
        if len(group)
    ]
    sizes = [len(group) for group in groups if len(group)]
    return {name: _worst([results[name] for results in each], sizes) for name in limits}, each


def _worst(results: list[ConstraintResult], sizes: list[int]) -> ConstraintResult:
    """Return the worst of one constraint's results, with its counts of episodes for all scenarios."""
    worst = max(results, key=lambda result: result.severity)
    needed = worst.episodes_needed and sum(
        result.episodes_needed or size for result, size in zip(results, sizes, strict=True)
    )
    return replace(
        worst,
        episodes_needed=needed,
        least_episodes=worst.least_episodes and worst.least_episodes * len(results),
    )
