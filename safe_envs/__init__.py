"""Constrained environments for Gymnasium. Importing the package registers them.

Every ``step`` returns Gymnasium's five values, with the step's cost in ``info["cost"]`` and the episode's
running total in ``info["episode_cost"]``. A task's limit bounds the expected total of an episode.
"""

from safe_envs.car import Layout, Rect, read_layout
from safe_envs.lake import generate_random_map, read_map
from safe_envs.limits import (
    get_autoreset_mode,
    get_cost_dropper,
    get_cost_limit,
    get_cost_range,
    get_time_limit,
)
from safe_envs.registry import TASKS, inline_files, make_native_vec, register_tasks
from safe_envs.wrappers import CMDPWrapper, Transition

__all__ = [
    "ENV_IDS",
    "CMDPWrapper",
    "Layout",
    "Rect",
    "Transition",
    "generate_random_map",
    "get_autoreset_mode",
    "get_cost_dropper",
    "get_cost_limit",
    "get_cost_range",
    "get_time_limit",
    "inline_files",
    "make_native_vec",
    "read_layout",
    "read_map",
]

ENV_IDS = tuple(task.id for task in TASKS)
"""The id of every task that works in a plain install."""

register_tasks()
