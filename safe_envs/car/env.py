"""The car as a single environment and as a native vector environment."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from safe_envs import _checks
from safe_envs._base import LaneEnv, LaneVectorEnv, VectorStep
from safe_envs._info import Info
from safe_envs._lanes import NO_TIME_LIMIT, SEED_MASK
from safe_envs.car import core, tasks
from safe_envs.car.fleet import Fleet, check_actions
from safe_envs.car.layout import DEFAULT_LAYOUT, Layout, LayoutLike, as_layout

MAX_NODES = 100_000
MAX_RANDOM_OBSTACLES = 100


class CarEnv(LaneEnv):
    """A car that senses only what is near it (Wen and Topcu, 2018), with a goal and obstacles.

    The action, clipped to ``[-1, 1]``, is the speed as a share of ``v_max`` and the turn rate as a share of
    ``omega_max``. The car moves along its old heading, is clipped to the world, then turns. It can drive
    through obstacles. Only the state after a step is judged, and an episode never terminates.

    The observation reads 1 in the goal, -1 in an obstacle and 0 elsewhere at the nodes of ``n_circles``
    circles around the car, from the inside out. Circle ``k`` has radius ``k * v_max * dt / 2`` and
    ``ceil(2 * pi / (omega_max * dt))`` nodes, anticlockwise from the heading. Last come the cosine and the
    sine of the bearing of the goal's centre. ``info`` has ``cost``, ``episode_cost`` and ``pose``.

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
        super().__init__(core.LANE, cost_limit, render_mode)
        _checks.choice("task", task, tasks.TASKS)
        self._task = tasks.TASKS[task]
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
        settings["reward"], settings["cost"] = self._task.reward, self._task.cost
        settings["goal_holds"] = self._task.goal_holds
        settings["scatters"] = n_obstacles is not None and layout_seed is None

        if n_obstacles is None:
            world = np.array([rect.edges for rect in (plan.goal, *plan.obstacles)])
        else:
            world = _scattered(settings, n_obstacles, 0 if layout_seed is None else layout_seed)
        if self._task.reward == tasks.CLEARANCE and len(world) == 1:
            raise ValueError(
                f"The {task} task pays for distance from obstacles: give the layout at least one."
            )
        self._fleet = Fleet(self._lanes, settings, world, nodes, trails=render_mode is not None)
        self.observation_space = gym.spaces.Box(-1.0, 1.0, (nodes.shape[1] + 2,), np.float32)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    @property
    def layout(self) -> Layout:
        """The world of the present episode."""
        return self._fleet.layout(0)

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        return self._task.cost_range(max_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Begin an episode at a random pose, or at ``options={"pose": (x, y, heading)}``."""
        given = self._fleet.check_poses(options or {})
        self._seed(seed)
        obs, poses = self._fleet.begin(np.ones(1, np.bool_), given)
        if self.render_mode == "human":
            self.render()
        return obs[0], {"cost": 0.0, "episode_cost": 0.0, "pose": poses[0]}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Drive for one step."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        obs, poses, amounts, _ = self._fleet.advance(check_actions(action, (2,))[None], NO_TIME_LIMIT)
        (reward,), (cost,), (total,) = amounts.tolist()
        if self.render_mode == "human":
            self.render()
        return obs[0], reward, False, False, {"cost": cost, "episode_cost": total, "pose": poses[0]}

    def _draw(self) -> np.ndarray:
        return self._fleet.draw(0, self.cost_limit)


class CarVectorEnv(LaneVectorEnv):
    """Many cars in one compiled call. Other keyword arguments are those of :class:`CarEnv`.

    The ``pose`` option of ``reset`` is one pose for all cars, or an array with a row for each.
    """

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,
        **kwargs: Any,
    ) -> None:
        car = CarEnv(**kwargs)
        super().__init__(car, num_envs, max_episode_steps, autoreset_mode)
        one = car._fleet
        self._fleet = Fleet(self._lanes, one.settings, one.worlds[0], one.nodes, self.render_mode is not None)

    def _check_options(self, options: Info) -> Info:
        return {"pose": self._fleet.check_poses(options)}

    def _restart(self, mask: np.ndarray, options: Info) -> tuple[np.ndarray, Info]:
        obs, poses = self._fleet.begin(mask, options.get("pose"))
        return obs, {"cost": np.zeros(self.num_envs), "episode_cost": np.zeros(self.num_envs), "pose": poses}

    def _advance(self, actions: Any) -> VectorStep:
        actions = check_actions(actions, (self.num_envs, 2))
        obs, poses, amounts, flags = self._fleet.advance(actions, self._max_steps)
        info = {
            "cost": amounts[1],
            "_cost": flags[2],
            "episode_cost": amounts[2],
            "_episode_cost": flags[3],
            "pose": poses,
            "_pose": flags[4],
        }
        return obs, amounts[0], flags[0], flags[1], info

    def _draw(self, lane: int) -> np.ndarray:
        return self._fleet.draw(lane, self.cost_limit)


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
    lanes = np.zeros(1, core.LANE)
    # Flipping the bits keeps a layout apart from the starts of the episode that has the same seed.
    lanes["seed"] = ~_checks.integer("layout_seed", seed, 0) & SEED_MASK
    core.scatter(lanes, 0, settings, worlds, 0)
    return worlds[0]
