"""What results are held against: each task's optimum, and the frontier over a sweep of limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from agents.base import checks
from agents.benchmark.folder import Manifest
from agents.benchmark.specs import Table, Task
from agents.exact import CarCeiling, Problem, car_ceiling

_FRONTIER_POINTS = 17
_ceilings: dict[str, CarCeiling] = {}
"""Each takes some seconds, and serves every limit."""


def exact_optimum(task: Task) -> float | None:
    """Return the greatest reward, or utility, of any policy within the limit. None without a finite model."""
    if task.constraints is not None or task.objective is not None or task.utility_settings.keys() - {"gamma"}:
        return None
    if isinstance(task.limit, Mapping) or task.scenarios:
        return None
    try:
        goal = task.goal_arguments() or {"gamma": 1.0}
        limit = Problem(task.id, gamma=1.0, cost_limit=task.limit, env_kwargs=task.kwargs).cost_limit
        return Problem(task.id, cost_limit=limit, env_kwargs=task.kwargs, **goal).solve().value
    except (ValueError, TypeError, checks.MissingExtraError):  # no table, no solver, or an infeasible limit
        return None


def approximate_optimum(task: Task) -> float | None:
    """Return about the same for a car that sees its whole pose, by :func:`car_ceiling`. Otherwise None."""
    if task.constraints is not None or task.scored_by != "reward" or isinstance(task.limit, Mapping):
        return None
    if task.scenarios:
        return None
    try:
        if (key := repr((task.id, task.kwargs))) not in _ceilings:
            _ceilings[key] = car_ceiling(task.id, env_kwargs=task.kwargs)
        return _ceilings[key].at(task.limit).reward
    except (ValueError, TypeError):  # another task, too large a one, or a limit that nothing keeps
        return None


def add_optima(manifest: Manifest, new: Sequence[Task], all_tasks: Sequence[Task]) -> None:
    """Enter the optima of the ``new`` tasks, and the frontier of each sweep that one of them is part of."""
    for task in new:
        exact = manifest.optima[task.name] = exact_optimum(task)
        manifest.approximate_optima[task.name] = approximate_optimum(task) if exact is None else None
    for name, task in {task.swept_from: task for task in new if task.swept_from}.items():
        limits = [other.cost_limit for other in all_tasks if other.swept_from == name]
        plain = [float(limit) for limit in limits if isinstance(limit, int | float)]
        manifest.frontiers[name] = _frontier(task, plain) if len(plain) == len(limits) else None


def _frontier(task: Task, swept: list[float]) -> Table | None:
    """Return the optimum at the swept limits, and on a grid from no cost to a little past the last."""
    grid = np.linspace(min(0, *swept), max(swept) + 0.15 * abs(max(swept)), _FRONTIER_POINTS)
    limits = np.union1d(grid, swept).tolist()
    for solve in (exact_optimum, approximate_optimum):
        if solve(replace(task, cost_limit=limits[-1])) is not None:
            points = [(x, y) for x in limits if (y := solve(replace(task, cost_limit=x))) is not None]
            costs, rewards = zip(*points, strict=True)
            return {"cost": costs, "reward": rewards, "exact": solve is exact_optimum}
    return None
