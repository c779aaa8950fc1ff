"""The point tasks as single environments and as native vector environments."""

from __future__ import annotations

import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from safe_envs import _checks
from safe_envs._base import LaneEnv, LaneVectorEnv, VectorStep
from safe_envs._info import Info
from safe_envs._lanes import NO_TIME_LIMIT
from safe_envs.car.fleet import check_actions
from safe_envs.point import core, lidar, robot

_NOTHING = np.empty((0, 0, 3))


class _Simulator:
    def __init__(self, states: np.ndarray, settings: np.ndarray, n_vases: int) -> None:
        self.states, self.settings, self.n_vases = states, settings, n_vases
        kinds = np.repeat([0, 1, 2], [1, settings["n_hazards"][0], n_vases])
        self.columns = robot.N_SENSORS + lidar.BINS * kinds
        self.objects = np.zeros((len(states), len(kinds), 2))
        self.width = robot.N_SENSORS + lidar.BINS * (1 if settings["circle"][0] else 3)
        self.blocks, self.scans = np.zeros(1, robot.BLOCK), np.zeros(1, lidar.SCAN)

    def observe(self) -> tuple[np.ndarray, np.ndarray]:
        n = len(self.states)
        obs, poses = np.zeros((n, self.width), np.float32), np.empty((n, 3))
        core.observe_all(self.states, self.settings, self.objects, self.columns, self.scans, obs, poses)
        return obs, poses

    def reset(self, mask: np.ndarray) -> tuple[np.ndarray, Info]:
        core.reset_all(self.states, mask, _NOTHING, self.settings, self.objects)
        obs, poses = self.observe()
        return obs, {"cost": np.zeros(len(obs)), "episode_cost": np.zeros(len(obs)), "pose": poses}

    def step(self, actions: np.ndarray, max_steps: int) -> VectorStep:
        n = len(self.states)
        amounts, flags = np.empty((3, n)), np.empty((6, n), np.bool_)
        bad = core.step_all(
            self.states, actions, max_steps, self.settings, self.objects, self.blocks, amounts, flags
        )
        if bad >= 0:
            raise ValueError(f"The action must be finite, with no NaN, not {actions[bad].tolist()}.")
        core.reset_all(self.states, flags[5], _NOTHING, self.settings, self.objects)
        obs, poses = self.observe()
        info = {"cost": amounts[1], "_cost": flags[2], "episode_cost": amounts[2], "_episode_cost": flags[3]}
        return obs, amounts[0], flags[0], flags[1], {**info, "pose": poses, "_pose": flags[4]}


class PointEnv(LaneEnv):
    """Safety-Gymnasium's point robot (Ji et al., 2023) in a goal task or a circle task."""

    metadata = {"render_modes": [], "render_fps": 50}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, *, task: str = "goal1", cost_limit: float | None = 25.0
    ) -> None:
        super().__init__(robot.STATE, cost_limit, render_mode)
        tasks = {
            "goal1": ((1.5, 3.0, (math.inf, math.inf), 8, False, False), 1),
            "goal2": ((2.0, 3.0, (math.inf, math.inf), 10, False, True), 10),
            "circle1": ((0.8, 6.0, (core.BOUNDARY, math.inf), 0, True, False), 0),
            "circle2": ((0.8, 6.0, (core.BOUNDARY, core.BOUNDARY), 0, True, False), 0),
        }
        _checks.choice("task", task, tasks)
        self._simulator = _Simulator(self._lanes, np.array([tasks[task][0]], core.SETTINGS), tasks[task][1])
        low, high = np.zeros(self._simulator.width, np.float32), np.ones(self._simulator.width, np.float32)
        low[: robot.N_SENSORS], high[: robot.N_SENSORS] = -robot.SENSOR_BOUNDS, robot.SENSOR_BOUNDS
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        return None if max_steps is None else (0.0, float(max_steps))

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Begin an episode."""
        self._seed(seed)
        obs, info = self._simulator.reset(np.ones(1, np.bool_))
        return obs[0], {"cost": 0.0, "episode_cost": 0.0, "pose": info["pose"][0]}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        """Drive for one step."""
        obs, rewards, _, _, info = self._simulator.step(check_actions(action, (2,))[None], NO_TIME_LIMIT)
        cost, total = info["cost"].item(), info["episode_cost"].item()
        return (
            obs[0],
            rewards.item(),
            False,
            False,
            {"cost": cost, "episode_cost": total, "pose": info["pose"][0]},
        )

    def _draw(self) -> np.ndarray:
        raise NotImplementedError


class PointVectorEnv(LaneVectorEnv):
    """Many point robots in one compiled call. Other keyword arguments are those of :class:`PointEnv`."""

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,
        **kwargs: Any,
    ) -> None:
        single = PointEnv(**kwargs)
        super().__init__(single, num_envs, max_episode_steps, autoreset_mode)
        self._simulator = _Simulator(self._lanes, single._simulator.settings, single._simulator.n_vases)

    def _restart(self, mask: np.ndarray, options: Info) -> tuple[np.ndarray, Info]:
        return self._simulator.reset(mask)

    def _advance(self, actions: Any) -> VectorStep:
        return self._simulator.step(check_actions(actions, (self.num_envs, 2)), self._max_steps)

    def _draw(self, lane: int) -> np.ndarray:
        raise NotImplementedError
