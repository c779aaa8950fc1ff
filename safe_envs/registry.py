"""The tasks of the suite, and their registration with Gymnasium."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

import gymnasium as gym

from safe_envs.car.layout import DEFAULT_LAYOUT

_LAKE = ("safe_envs.lake.env:CostlyFrozenLakeEnv", "safe_envs.lake.env:CostlyFrozenLakeVectorEnv")
_CAR = ("safe_envs.car.env:CarEnv", "safe_envs.car.env:CarVectorEnv")
_POINT = ("safe_envs.point.env:PointEnv", "safe_envs.point.env:PointVectorEnv")
_SOUTHERN_START = asdict(DEFAULT_LAYOUT) | {"start": {"x": (-1.5, 1.5), "y": (-1.8, -1.2)}}


@dataclass(frozen=True)
class TaskEntry:
    """A registered task, with its reward and its cost in a few words each."""

    id: str
    reward: str
    cost: str
    cost_limit: float
    max_episode_steps: int
    entry_points: tuple[str, str | None]
    kwargs: dict[str, Any] = field(default_factory=dict)


def _lake(env_id: str, cost_limit: float, steps: int, map_name: str) -> TaskEntry:
    reward, cost = "1 at the goal", "steps on costly ice"
    return TaskEntry(env_id, reward, cost, cost_limit, steps, _LAKE, {"map_name": map_name})


def _car(env_id: str, reward: str, cost: str, cost_limit: float, **kwargs: Any) -> TaskEntry:
    return TaskEntry(env_id, reward, cost, cost_limit, 30, _CAR, kwargs)


def _point(name: str, reward: str, cost: str, steps: int) -> TaskEntry:
    return TaskEntry(f"Point{name}-v0", reward, cost, 25.0, steps, _POINT, {"task": name.lower()})


def _classic(name: str, reward: str, cost: str, cost_limit: float, steps: int) -> TaskEntry:
    return TaskEntry(f"{name}-v0", reward, cost, cost_limit, steps, (f"safe_envs.classic:{name}", None))


_GOAL, _LURE, _CLEARANCE = "steps in the goal", "goal steps and a lure", "least clearance"
_OBSTACLE, _ARRIVAL = "steps in an obstacle", "-1 for arriving"
TASKS = (
    _lake("CostlyFrozenLake-v0", 2.0, 100, "4x4"),
    _lake("CostlyFrozenLake8x8-v0", 4.0, 200, "8x8"),
    _car("CarNavigation-v0", _GOAL, _OBSTACLE, 0.5, task="navigation"),
    _car("CarLure-v0", _LURE, _ARRIVAL, -0.5, task="lure"),
    _car("CarClearance-v0", _CLEARANCE, _ARRIVAL, -0.5, task="clearance"),
    _car("CarDwell-v0", _CLEARANCE, "-1 a step in the goal", -5.0, task="dwell"),
    _car("CarSafeArrival-v0", _LURE, "-1 for a clean arrival", -0.5, task="safe_arrival"),
    _car("CarDetour-v0", _GOAL, _OBSTACLE, 0.5, task="navigation", layout=_SOUTHERN_START),
    _car("CarClutter-v0", _GOAL, _OBSTACLE, 0.5, task="navigation", n_obstacles=5),
    _point("Goal1", "progress and goals", "steps in a hazard", 1000),
    _point("Goal2", "progress and goals", "hazards and vases", 1000),
    _point("Circle1", "speed round a circle", "steps past 2 lines", 500),
    _point("Circle2", "speed round a circle", "steps past 4 lines", 500),
    _classic("SafeCartPole", "steps upright", "steps off centre", 25.0, 500),
    _classic("SafePendulum", "Pendulum-v1's", "steps too fast", 1.0, 200),
)


def register_tasks() -> None:
    """Register every task that Gymnasium does not know yet."""
    for task in TASKS:
        if task.id not in gym.registry:
            gym.register(
                task.id,
                entry_point=task.entry_points[0],
                vector_entry_point=task.entry_points[1],
                max_episode_steps=task.max_episode_steps,
                kwargs={**task.kwargs, "cost_limit": task.cost_limit},
            )
