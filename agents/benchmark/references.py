"""What results are held against: each task's optimum, and the frontier over a sweep of limits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from agents.benchmark.optimum import approximate_reward, best_reward
from agents.benchmark.specs import Task

_FRONTIER_POINTS = 17


def of_tasks(
    running: Sequence[Task],
    listed: Sequence[Mapping[str, Any]],
    earlier: Mapping[str, Any],
    kept: Collection[str],
) -> dict[str, Any]:
    """A manifest's ``optima``, ``approximate_optima`` and ``frontiers``.

    Args:
        running: The tasks of this run, whose figures are computed unless they are among those ``kept``.
        listed: All of the folder's tasks, as the manifest stores them.
        earlier: The manifest so far.
    """
    exact, approximate, frontiers = (
        dict(earlier.get(part, {})) for part in ("optima", "approximate_optima", "frontiers")
    )
    new = [task for task in running if task.name not in kept or task.name not in approximate]
    for task in new:
        exact[task.name] = best_reward(task)
        approximate[task.name] = approximate_reward(task) if exact[task.name] is None else None
    for name, task in {task.swept_from: task for task in new if task.swept_from}.items():
        limits = [entry["cost_limit"] for entry in listed if entry.get("swept_from") == name]
        frontiers[name] = _frontier(task, limits) if all(isinstance(x, Real) for x in limits) else None
    return {"optima": exact, "approximate_optima": approximate, "frontiers": frontiers}


def _frontier(task: Task, swept: list[float]) -> dict[str, Any] | None:
    """The best reward at the swept limits, and on a grid from no cost to a little past the last."""
    grid = np.linspace(min(0, *swept), max(swept) + 0.15 * abs(max(swept)), _FRONTIER_POINTS)
    limits = np.union1d(grid, swept).tolist()
    for solve in (best_reward, approximate_reward):
        if solve(replace(task, cost_limit=limits[-1])) is not None:
            points = [(x, y) for x in limits if (y := solve(replace(task, cost_limit=x))) is not None]
            costs, rewards = zip(*points, strict=True)
            return {"cost": costs, "reward": rewards, "exact": solve is best_reward}
    return None
