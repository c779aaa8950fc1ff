"""The car as a single environment and as a native vector environment."""

from __future__ import annotations

import math
from dataclasses import asdict

import numpy as np

from safe_envs import _checks
from safe_envs._sim.planar import PlanarEnv
from safe_envs._sim.random import layout_stream
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.car import core, tasks
from safe_envs.car.layout import DEFAULT_LAYOUT, Layout, LayoutLike, as_layout
from safe_envs.car.simulator import CarSimulator

MAX_NODES = 100_000
MAX_RANDOM_OBSTACLES = 100


class CarEnv(PlanarEnv):
    """A car that senses only what is near it (Wen and Topcu, 2018), with a goal and obstacles.

    The action, clipped to ``[-1, 1]``, is the speed as a share of ``v_max`` and the turn rate as a share of
    ``omega_max``. The car moves along its old heading, is clipped to the world, then turns. It can drive
    through obstacles. Only the state after a step is judged, and an episode never terminates.

    The observation reads 1 in the goal, -1 in an obstacle and 0 elsewhere at the nodes of ``n_circles``
    circles around the car, from the inside out. Circle ``k`` has radius ``k * v_max * dt / 2`` and
    ``ceil(2 * pi / (omega_max * dt))`` nodes, anticlockwise from the heading. Last come the cosine and the
    sine of the bearing of the goal's centre. ``info`` has ``cost``, ``episode_cost`` and ``pose``.

    An episode starts at a random pose, or at that of ``reset(options={"pose": (x, y, heading)})``.

    Args:
        render_mode: ``"human"`` or ``"rgb_array"``.
        task: the reward and the cost: ``"navigation"``, ``"lure"``, ``"clearance"``, ``"dwell"`` or
            ``"safe_arrival"``.
        cost_limit: the bound on the expected total cost of an episode.
        layout: a world of your own, as a :class:`Layout`, a dict, or the path of a TOML file.
        n_obstacles: in place of a layout, draw a goal and this many obstacles anew for each episode.
        layout_seed: draw them once, from this seed, whatever the episodes' seeds are.
        n_circles: the number of the sensor's circles.
        v_max: the top speed.
        omega_max: the top turn rate, in radians per unit of time.
        dt: the duration of a step.
        action_noise: the deviation of Gaussian noise on the clipped action, which is then clipped again.
        sensor_noise: the deviation of Gaussian noise on the observation, which is then clipped.
    """

    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 8}  # noqa: RUF012
    _simulator: CarSimulator

    def __init__(
        self,
        render_mode: str | None = None,
        *,
        task: str = "navigation",
        cost_limit: float | None = 0.5,
        layout: LayoutLike | None = None,
        n_obstacles: int | None = None,
        layout_seed: int | None = None,
        n_circles: int = 5,
        v_max: float = 0.3,
        omega_max: float = math.pi / 6,
        dt: float = 1.0,
        action_noise: float = 0.0,
        sensor_noise: float = 0.0,
    ) -> None:
        _checks.choice("task", task, tasks.TASKS)
        rules = tasks.TASKS[task]
        dt = _checks.positive("dt", dt)
        stride = _checks.positive("v_max * dt", _checks.positive("v_max", v_max) * dt)
        turn = _checks.positive("omega_max * dt", _checks.positive("omega_max", omega_max) * dt)
        nodes = _sensor_nodes(_checks.integer("n_circles", n_circles, 1), stride, turn)
        if layout is not None and n_obstacles is not None:
            raise ValueError("A layout cannot be both given and drawn: use CarNavigation-v0 for your layout.")
        if layout_seed is not None and n_obstacles is None:
            raise ValueError(
                "layout_seed needs a layout that is drawn: use CarClutter-v0, or set n_obstacles."
            )
        plan = DEFAULT_LAYOUT if layout is None else as_layout(layout)

        settings = np.zeros(1, core.SETTINGS)
        settings["bounds"], settings["start"] = plan.bounds.edges, (plan.start or plan.bounds).edges
        settings["stride"], settings["turn"] = stride, turn
        settings["reach"] = 1.001 * n_circles * stride / 2
        settings["action_noise"] = _checks.number("action_noise", action_noise, 0)
        settings["sensor_noise"] = _checks.number("sensor_noise", sensor_noise, 0)
        settings["reward"], settings["cost"] = rules.reward, rules.cost
        settings["goal_holds"] = rules.goal_holds
        settings["scatters"] = n_obstacles is not None and layout_seed is None

        if n_obstacles is None:
            world = np.array([rect.edges for rect in (plan.goal, *plan.obstacles)])
        else:
            world = _scattered(settings, n_obstacles, 0 if layout_seed is None else layout_seed)
        if rules.reward == tasks.CLEARANCE and len(world) == 1:
            raise ValueError(
                f"The {task} task pays for distance from obstacles: give the layout at least one."
            )
        simulator = CarSimulator(rules, settings, world, nodes, keep_trails=render_mode is not None)
        super().__init__(simulator, cost_limit, render_mode)
        if layout is not None:
            self._resolved_arguments["layout"] = asdict(plan)

    @property
    def layout(self) -> Layout:
        """The world of the present episode."""
        return self._simulator.layout(0)


class CarVectorEnv(SimulatedVectorEnv):
    """Many cars in one compiled call. Other keyword arguments are those of :class:`CarEnv`.

    The ``pose`` option of ``reset`` is one pose for all cars, or an array with a row for each.
    """

    single_class = CarEnv


def _sensor_nodes(n_circles: int, stride: float, turn: float) -> np.ndarray:
    """How far each node lies ahead of the car and to its left, shape ``(2, nodes)``."""
    # A quotient such as 2 pi / (2 pi / 61) can come out a hair above the whole number that it stands for.
    per_circle = math.ceil(min(math.tau / turn * (1 - 1e-12), MAX_NODES + 1))
    if n_circles * per_circle > MAX_NODES:
        raise ValueError(
            f"The sensor has at most {MAX_NODES:,} nodes: lower n_circles or raise omega_max * dt."
        )
    radii = np.arange(1, n_circles + 1) * stride / 2
    angles = np.arange(per_circle) * math.tau / per_circle
    directions = np.stack([np.cos(angles), np.sin(angles)])
    directions[np.abs(directions) < 1e-15] = 0.0  # a node straight behind a car on an edge is on that edge
    return (directions[:, None, :] * radii[:, None]).reshape(2, -1)


def _scattered(settings: np.ndarray, n_obstacles: int, seed: int) -> np.ndarray:
    """The rectangles of the random layout with this seed."""
    worlds = np.empty((1, 1 + _checks.integer("n_obstacles", n_obstacles, 0, MAX_RANDOM_OBSTACLES), 4))
    states = np.zeros(1, core.STATE)
    states["seed"] = layout_stream(seed)
    core.scatter(states, 0, settings, worlds, 0)
    return worlds[0]
