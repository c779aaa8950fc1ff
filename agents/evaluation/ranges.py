"""The least and the greatest value of an episode, without which no bound on a mean or a CVaR is rigorous."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import safe_envs
from agents.base import checks
from agents.evaluation.bounds import Range
from agents.rollouts.constraints import AnyConstraint, Chance, check_range
from agents.rollouts.problem import CMDP


def cost_ranges(problem: CMDP, declared: Any, given: Any) -> dict[str, Range]:
    """Return the range of each cost's total that has one, by name; the plain cost is ``"cost"``."""
    ranges: dict[str, Range] = {}
    for stated in (declared, given):
        for name, pair in (stated if isinstance(stated, Mapping) else {"cost": stated}).items():
            if pair is not None:
                checks.choice("cost", name, ("cost", *problem.cost_names))
                ranges[name] = check_range("cost_range", pair)
    if "cost" not in ranges and problem.cost_names and ranges.keys() >= set(problem.cost_names):
        low, high = np.sum(list(ranges.values()), axis=0).tolist()
        ranges["cost"] = low, high
    if min([problem.cost_gamma, *problem.discounts.values()]) < 1:
        # A discounted total is an average of the running totals, which start at 0.
        ranges = {name: (min(low, 0.0), max(high, 0.0)) for name, (low, high) in ranges.items()}
    return ranges


def range_of(constraint: AnyConstraint, of_costs: Mapping[str, Range]) -> Range | None:
    """Return the constraint's own range, or else its cost's."""
    return constraint.range or (of_costs.get(constraint.of) if isinstance(constraint.of, str) else None)


def term_ranges(problem: CMDP, env: Any) -> dict[str, Range | None]:
    """Return the range of what each constraint bounds, if it or the environment declares one."""
    of_costs = cost_ranges(problem, safe_envs.get_cost_range(env), None)
    return {
        name: (0.0, 1.0) if isinstance(constraint, Chance) else range_of(constraint, of_costs)
        for name, constraint in problem.constraints.items()
    }


def check_inside(name: str, values: np.ndarray, value_range: Range | None) -> None:
    if value_range is None:
        return
    low, high = value_range
    rounding = 1e-6 * max(abs(low), abs(high))  # that of float32
    outside = values[(values < low - rounding) | (values > high + rounding)]
    if len(outside):
        raise ValueError(
            f"An episode's value for {name!r} was {outside[0]:.7g}, outside its declared range "
            f"[{low:g}, {high:g}], so no bound from that range would hold. Correct the range."
        )
