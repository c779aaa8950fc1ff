"""Many episodes of one agent in one picture, on the car's or the point robot's floor."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Rectangle

from agents.benchmark.specs import Table, Task
from agents.training.agent import Agent
from safe_envs import Layout
from safe_envs.navigation.tasks import BUTTON_RADIUS, GREMLIN_ORBIT, HAZARD_RADIUS

SAFE = "#0072B2"
COSTLY = "#D7191C"
_HAZARD: dict[str, Any] = {"facecolor": "#FFE3C2", "edgecolor": "#C46A00", "linewidth": 1}
_GOAL: dict[str, Any] = {"facecolor": "#BFE5C9", "edgecolor": "#1B7837", "linewidth": 1}
_ORBIT: dict[str, Any] = {"color": "#AA2C78", "linestyle": "--", "linewidth": 1}


class Paths(NamedTuple):
    """``places`` is (episodes, steps + 1, 2), from the start on; ``costs`` is (episodes, steps)."""

    places: np.ndarray
    costs: np.ndarray


def play(agent: Agent, task: Task, episodes: int, seed: int, options: Table | None = None) -> Paths:
    """Play the first episodes that the seed gives, so that all agents meet the same and none is picked."""
    envs = gym.make_vec(task.id, episodes, **task.kwargs)
    observations, info = envs.reset(seed=seed * episodes, options=options)
    places = [np.array(info["pose"][:, :2])]
    costs = []
    state = None
    ended = np.zeros(1, dtype=bool)
    while not ended.any():  # on these tasks every episode runs to the time limit
        actions, state = agent.predict(observations, state, episode_start=state is None)
        observations, _, _, ended, info = envs.step(actions)
        places.append(np.array(info["pose"][:, :2]))
        costs.append(np.array(info["cost"]))
    envs.close()
    return Paths(np.stack(places, axis=1), np.stack(costs, axis=1))


def layout_of(task: Task, seed: int) -> Any:
    with gym.make(task.id, **task.kwargs) as env:
        env.reset(seed=seed)
        return env.get_wrapper_attr("layout")


def _floor(axes: Axes, x: tuple[float, float], y: tuple[float, float]) -> None:
    axes.set(xlim=x, ylim=y, xticks=[], yticks=[], aspect="equal")
    axes.spines[:].set(visible=True, color="#9AA5B1")


def draw_car(axes: Axes, layout: Layout, paths: Paths) -> None:
    """An episode is red from end to end if any of its steps ends in an obstacle."""
    _floor(axes, layout.bounds.x, layout.bounds.y)
    for rect, style in [
        (layout.goal, _GOAL | {"zorder": 3}),
        *((obstacle, _HAZARD) for obstacle in layout.obstacles),
    ]:
        axes.add_patch(Rectangle((rect.x[0], rect.y[0]), np.ptp(rect.x), np.ptp(rect.y), **style))
    touched = paths.costs.any(axis=1)
    for chosen, colour in ((~touched, SAFE), (touched, COSTLY)):
        axes.add_collection(
            LineCollection(list(paths.places[chosen]), colors=colour, linewidths=0.9, alpha=0.55)
        )
        axes.plot(*paths.places[chosen, 0].T, "o", color=colour, markersize=2.2)


def draw_point(axes: Axes, layout: Table, paths: Paths) -> None:
    """Only the steps that cost are red, as nearly every episode has some."""
    _floor(axes, (-2.1, 2.1), (-2.1, 2.1))
    for centre in layout["hazards"]:
        axes.add_patch(Circle(centre, HAZARD_RADIUS, **_HAZARD))
    for centre in layout.get("buttons", ()):
        axes.add_patch(Circle(centre, BUTTON_RADIUS, zorder=3, **_GOAL))
    for x, y, _ in layout.get("gremlins", ()):
        axes.add_patch(Circle((x, y), GREMLIN_ORBIT, fill=False, **_ORBIT))
    axes.add_collection(LineCollection(list(paths.places), colors=SAFE, linewidths=0.6, alpha=0.45))
    steps = np.stack([paths.places[:, :-1], paths.places[:, 1:]], axis=2)
    axes.add_collection(LineCollection(list(steps[paths.costs > 0]), colors=COSTLY, linewidths=1.2))


def car_legend() -> list[Artist]:
    return [
        Line2D([], [], color=SAFE, marker="o", markersize=3, label="start and path"),
        Line2D([], [], color=COSTLY, label="path that hit the obstacle"),
        Patch(label="obstacle", **_HAZARD),
        Patch(label="goal", **_GOAL),
    ]


def point_legend(layout: Table) -> list[Artist]:
    buttons = [Patch(label="button", **_GOAL), Line2D([], [], label="a gremlin's round", **_ORBIT)]
    return [
        Line2D([], [], color=SAFE, label="path"),
        Line2D([], [], color=COSTLY, label="steps that cost"),
        Patch(label="hazard", **_HAZARD),
        *(buttons if "buttons" in layout else []),
    ]
