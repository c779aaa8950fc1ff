"""The optimum of a task, exact or approximate, where it has one that can be computed."""

from agents.benchmark.suite import Task
from agents.exact import CarCeiling, Problem, car_ceiling

_ceilings: dict[str, CarCeiling] = {}
"""Each takes some seconds, and serves every limit."""


def best_reward(task: Task) -> float | None:
    """The greatest expected episode reward within the limit, for any policy. None without a finite model."""
    try:
        return Problem(task.id, gamma=1.0, cost_limit=task.limit, env_kwargs=task.kwargs).solve().reward
    except (ValueError, TypeError):  # no table, too large a one, or a limit that nothing keeps
        return None


def approximate_reward(task: Task) -> float | None:
    """About the same for a car that sees its whole pose, by :func:`car_ceiling`. None for other tasks."""
    try:
        if (key := repr((task.id, task.kwargs))) not in _ceilings:
            _ceilings[key] = car_ceiling(task.id, env_kwargs=task.kwargs)
        return _ceilings[key].at(task.limit).reward
    except (ValueError, TypeError):  # another task, too large a one, or a limit that nothing keeps
        return None
