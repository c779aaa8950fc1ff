"""The tasks of the suite, and their registration with Gymnasium."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from importlib import import_module
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id
from gymnasium.vector import VectorEnv

from safe_envs.car.layout import DEFAULT_LAYOUT
from safe_envs.navigation import tasks as navigation
from safe_envs.velocity import ROBOTS

_LAKE = ("safe_envs.lake.env:CostlyFrozenLakeEnv", "safe_envs.lake.env:CostlyFrozenLakeVectorEnv")
_CAR = ("safe_envs.car.env:CarEnv", "safe_envs.car.env:CarVectorEnv")
_NAVIGATION = ("safe_envs.navigation.env:NavigationEnv", "safe_envs.navigation.env:NavigationVectorEnv")
_VELOCITY = ("safe_envs.velocity:make_velocity_task", None)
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


_NAVIGATION_WORDS = {  # the reward, and the cost at levels 1 and 2
    "goal": ("progress and goals", "steps in a hazard", "hazards and vases"),
    "button": ("progress and presses", "hazards and touches", "hazards and touches"),
    "push": ("the box's progress", "steps in a hazard", "hazards and pillars"),
    "circle": ("speed round a circle", "steps past 2 lines", "steps past 4 lines"),
}


def _navigation(on_mujoco: bool) -> Iterator[TaskEntry]:
    for robot in navigation.ROBOTS:
        for name, task in navigation.tasks_of(robot).items():
            if navigation.needs_mujoco(robot, task) == on_mujoco:
                reward, *costs = _NAVIGATION_WORDS[name[:-1]]
                cost = ["none", *costs][int(name[-1])]
                steps = 500 if task.family == navigation.CIRCLE_TASK else 1000
                env_id, kwargs = f"{robot.title()}{name.title()}-v0", {"robot": robot, "task": name}
                yield TaskEntry(env_id, reward, cost, 25.0, steps, _NAVIGATION, kwargs)


def _classic(name: str, reward: str, cost: str, cost_limit: float, steps: int) -> TaskEntry:
    entry_points = f"safe_envs.classic:{name}", f"safe_envs._classic_vector:{name}VectorEnv"
    return TaskEntry(f"{name}-v0", reward, cost, cost_limit, steps, entry_points)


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
    *_navigation(on_mujoco=False),
    _classic("SafeCartPole", "steps upright", "steps off centre", 25.0, 500),
    _classic("SafePendulum", "Pendulum-v1's", "steps too fast", 1.0, 200),
)
"""The tasks that work in a plain install."""
VELOCITY_TASKS = tuple(
    TaskEntry(
        f"{robot}Velocity-v0", f"{robot}-v4's", "steps too fast", 25.0, 1000, _VELOCITY, {"robot": robot}
    )
    for robot in ROBOTS
)
MUJOCO_NAVIGATION_TASKS = tuple(_navigation(on_mujoco=True))
"""These and the velocity tasks need the ``[mujoco]`` extra."""


def register_tasks() -> None:
    """Register every task that Gymnasium does not know yet."""
    for task in TASKS + MUJOCO_NAVIGATION_TASKS + VELOCITY_TASKS:
        if task.id not in gym.registry:
            gym.register(
                task.id,
                entry_point=task.entry_points[0],
                vector_entry_point=task.entry_points[1],
                max_episode_steps=task.max_episode_steps,
                kwargs={**task.kwargs, "cost_limit": task.cost_limit},
            )


def make_native_vec(env_id: str, num_envs: int = 1, **kwargs: Any) -> VectorEnv | None:
    """The vector form of an id that steps all its sub-environments in one call, or ``None`` if it has none.

    Keyword arguments are those of ``gymnasium.make_vec``.

    >>> make_native_vec("SafePendulum-v0", 256).reset(seed=0)[0].shape
    (256, 3)
    >>> make_native_vec("Pendulum-v1", 256) is None
    True
    """
    spec = _find_spec(env_id)
    if spec.vector_entry_point is None or spec.additional_wrappers:
        return None
    return gym.make_vec(spec, num_envs, **kwargs)


def inline_files(env_id: str, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """``kwargs`` for ``gymnasium.make``, changed so that they give one and the same task on any machine.

    A lake's map or a car's layout becomes its content as JSON values, whether it was a file, an object or,
    with ``map_name=None``, yet to be drawn. The arguments of other environments stay as they are.

    >>> inline_files("CostlyFrozenLake-v0", {"desc": b"s c g", "hole_cost": 1})
    {'desc': ['SCG'], 'hole_cost': 1}
    """
    names = {"desc", "map_name", "layout"} & kwargs.keys()
    if not names or _find_spec(env_id).entry_point not in (_LAKE[0], _CAR[0]):
        return dict(kwargs)
    with gym.make(env_id, **kwargs) as env:
        resolved = env.get_wrapper_attr("_resolved_arguments")
    return {**kwargs, **resolved}


def _find_spec(env_id: str) -> EnvSpec:
    """The spec of an id as ``gymnasium.make`` takes it: a module may come first, and no version last."""
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    namespace, name, version = parse_env_id(name)
    version = find_highest_version(namespace, name) if version is None else version
    return gym.spec(get_env_id(namespace, name, version))
