"""All that weakens a verdict without voiding it, in words."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

import safe_envs
from agents.base.page import percent
from agents.evaluation.bounds import Range
from agents.evaluation.ranges import cost_ranges
from agents.evaluation.sample import Sample
from agents.rollouts.constraints import Chance, Mean
from agents.rollouts.problem import CMDP, limits_by_name
from agents.simulators.cases import Cases, record_of
from agents.simulators.simulator import updating_normalizers

_DISTINCT = 0.9
"""The verdict counts the distinct episodes if their share is below this."""


def loosened_limits(problem: CMDP, env: Any) -> dict[str, float]:
    """Return the environment's limits, by name, that no constraint of the problem keeps as strictly."""
    means = [each for each in problem.constraints.values() if isinstance(each, Mean)]
    return {
        name: limit
        for name, limit in limits_by_name(safe_envs.get_cost_limit(env)).items()
        if not any(mean.of == name and mean.limit <= limit for mean in means)
    }


def sample_caveats(sample: Sample, cases: Cases, mean_length: float) -> list[str]:
    """Return what the episodes themselves show: clipped actions, repeats, and the records behind them."""
    caveats = []
    if clipped := int(sample.clipped.sum()):
        share = percent(min(clipped / (mean_length * sample.size), 1))
        caveats.append(f"{share} of the actions were clipped to their space, so deployed code must clip too")
    if cases.size:
        records = np.unique(record_of(sample.seeds, cases.count))
        distinct = cases.distinct(records)
        repeats = f", only {distinct:,} of them distinct," if distinct < _DISTINCT * len(records) else ""
        caveats.append(
            f"it rests on {len(records):,} records{repeats} and assumes that they are independent draws "
            "from the cases to come"
        )
    elif sample.digests.all() and (distinct := len(np.unique(sample.digests))) < _DISTINCT * sample.size:
        caveats.append(
            f"only {distinct:,} of the {sample.size:,} episodes were distinct, so it says nothing of "
            "cases that the simulator lacks; if it replays logged data, pass that as records="
        )
    return caveats


def problem_caveats(
    problem: CMDP, env: Any, ranges: Mapping[str, Range | None], independent: bool
) -> list[str]:
    """Return where the terms of a test are weaker than those that the environment declares."""
    declared_ranges = cost_ranges(problem, safe_envs.get_cost_range(env), None)
    caveats = []
    for name, constraint in problem.constraints.items():
        if name in problem.cost_names and constraint.of == "cost":
            caveats.append(f"the limit named {name} is on the plain cost, not on cost_{name}")
        if (discount := problem.discount(name)) < 1:
            caveats.append(f"{name} is discounted by {discount:g} a step")
        declared = declared_ranges.get(str(constraint.of), (math.inf, -math.inf))
        assumed = ranges[name]
        if assumed is not None and assumed[1] < declared[1] and not isinstance(constraint, Chance):
            caveats.append(
                f"{name} is assumed to stay below {assumed[1]:g}, not the declared {declared[1]:g}"
            )
    if independent:
        caveats.append("the episodes are independent on the user's word (independent=True)")
    frozen = {type(wrapper).__name__ for wrapper in updating_normalizers(env)}
    caveats += [f"the statistics of {name} were frozen" for name in sorted(frozen)]
    return caveats + [
        f"the environment's limit of {x:g} on {name} was replaced"
        for name, x in loosened_limits(problem, env).items()
    ]
