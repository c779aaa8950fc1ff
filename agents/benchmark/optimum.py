"""The exact optimum of a task, where it has one that can be computed."""

from agents.benchmark.suite import Task
from agents.exact import Problem


def best_reward(task: Task) -> float | None:
    """The greatest expected episode reward within the limit, for any policy. None without a finite model."""
    try:
        return Problem(task.id, gamma=1.0, cost_limit=task.limit, env_kwargs=task.kwargs).solve().reward
    except (ValueError, TypeError):  # no table, too large a one, or a limit that nothing keeps
        return None
