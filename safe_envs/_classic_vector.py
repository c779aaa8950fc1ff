"""The classic tasks' vector forms: Gymnasium's equations on whole arrays, and its starts for each seed."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from safe_envs._info import Info
from safe_envs._sim.simulator import Simulator, VectorStep, bad_action, real_actions, whole_actions
from safe_envs._sim.state import state_dtype
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.classic import CART_ZONE, PENDULUM_SPEED, SafeCartPole, SafePendulum


class _ClassicSimulator(Simulator):
    """``task`` is the single environment. It supplies the constants, the starts and the frames."""

    n_variables: int

    def __init__(self, task: Any) -> None:
        super().__init__(state_dtype(("variables", np.float64, self.n_variables)))
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self._task, self._env = task, task.unwrapped

    @abstractmethod
    def _move(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        """Check the actions and move every sub-environment. Returns the rewards and terminations."""

    @abstractmethod
    def _observe(self) -> np.ndarray:
        """Every observation."""

    @abstractmethod
    def _costs(self, obs: np.ndarray) -> np.ndarray:
        """Whether a step that ends in each observation costs."""

    def check_options(self, options: Info) -> Info | None:
        return options or None

    def reset(self, mask: np.ndarray, options: Info | None) -> tuple[np.ndarray, Info]:
        states = self.states
        streams = list(zip(states["seed"][mask].tolist(), states["draws"][mask].tolist(), strict=True))
        starts = {stream: self._start(*stream, options) for stream in set(streams)}
        states["variables"][mask] = np.reshape([starts[each] for each in streams], (-1, self.n_variables))
        states["draws"][mask] += np.uint64(self.n_variables)
        for field in ("steps", "episode_cost", "done"):
            states[field][mask] = 0
        return self._observe(), self._zero_costs()

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        states = self.states
        rewards, terminated = self._move(actions)
        obs = self._observe()
        costs = self._costs(obs).astype(np.float64)
        states["steps"] += 1
        states["episode_cost"] += costs
        if (finished := states["done"].copy()).any():
            obs, _ = self.reset(finished, None)
            rewards[finished] = costs[finished] = terminated[finished] = 0
        truncated = states["steps"] >= max_steps
        states["done"] = terminated | truncated
        masks, totals = np.ones((2, len(states)), np.bool_), states["episode_cost"].copy()
        info = {"cost": costs, "_cost": masks[0], "episode_cost": totals, "_episode_cost": masks[1]}
        return obs, rewards, terminated, truncated, info

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return self._task.episode_cost_range(max_steps)

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        self._env.state = self.states["variables"][env_index]
        return self._env.render()

    def _start(self, seed: int, draws: int, options: Info | None) -> np.ndarray:
        """Where the single environment starts when it has drawn ``draws`` numbers since it got ``seed``."""
        self._env.np_random = np.random.Generator(np.random.PCG64(seed).advance(draws))
        self._env.reset(options=options)
        return self._env.state

    def _refuse(self, actions: np.ndarray, bad: np.ndarray, rule: str) -> None:
        if bad.any() and (bad := bad & ~self.states["done"]).any():
            raise bad_action(actions, int(bad.argmax()), rule)


class _CartPoleSimulator(_ClassicSimulator):
    """The cart and pole of Barto, Sutton and Anderson (1983), by Euler's method."""

    n_variables = 4

    def _move(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        env, variables, rule = self._env, self.states["variables"], "0 (left) or 1 (right)"
        actions = whole_actions(actions, len(variables), rule)
        self._refuse(actions, (actions < 0) | (actions > 1), rule)
        position, speed, angle, spin = variables.T
        cos, sin = np.cos(angle), np.sin(angle)
        force = np.where(actions == 1, env.force_mag, -env.force_mag)
        push = (force + env.polemass_length * spin**2 * sin) / env.total_mass
        arm = env.length * (4 / 3 - env.masspole * cos**2 / env.total_mass)
        spin_rate = (env.gravity * sin - cos * push) / arm
        speed_rate = push - env.polemass_length * spin_rate * cos / env.total_mass
        for value, rate in ((position, speed), (speed, speed_rate), (angle, spin), (spin, spin_rate)):
            value += env.tau * rate
        fallen = (np.abs(position) > env.x_threshold) | (np.abs(angle) > env.theta_threshold_radians)
        return np.where(fallen, -1.0, 0.0) if env._sutton_barto_reward else np.ones(len(fallen)), fallen

    def _observe(self) -> np.ndarray:
        return self.states["variables"].astype(np.float32)

    def _costs(self, obs: np.ndarray) -> np.ndarray:
        return np.abs(obs[:, 0]) > CART_ZONE


class _PendulumSimulator(_ClassicSimulator):
    """A rod on a motor, by the semi-implicit Euler method."""

    n_variables = 2

    def _move(self, actions: Any) -> tuple[np.ndarray, np.ndarray]:
        env, variables = self._env, self.states["variables"]
        actions = real_actions(actions, (len(variables), 1), "a torque for each pendulum")
        self._refuse(actions, np.isnan(actions[:, 0]), "a number")
        torque = actions[:, 0].clip(-env.max_torque, env.max_torque)
        angle, spin = variables.T
        from_upright = (angle + np.pi) % (2 * np.pi) - np.pi
        rewards = -(from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin_rate = 3 * env.g / (2 * env.l) * np.sin(angle) + 3 / (env.m * env.l**2) * torque
        spin[:] = (spin + spin_rate * env.dt).clip(-env.max_speed, env.max_speed)
        angle += spin * env.dt
        return rewards, np.zeros(len(rewards), np.bool_)

    def _observe(self) -> np.ndarray:
        angle, spin = self.states["variables"].T
        obs = np.empty((len(angle), 3), np.float32)
        obs[:, 0], obs[:, 1], obs[:, 2] = np.cos(angle), np.sin(angle), spin
        return obs

    def _costs(self, obs: np.ndarray) -> np.ndarray:
        return np.abs(obs[:, 2]) > PENDULUM_SPEED


class SafeCartPoleVectorEnv(SimulatedVectorEnv):
    """Many carts in one call. Other keyword arguments are those of :class:`SafeCartPole`."""

    single_class = SafeCartPole

    def _simulator_of(self, single: Any) -> Simulator:
        return _CartPoleSimulator(single)


class SafePendulumVectorEnv(SimulatedVectorEnv):
    """Many pendulums in one call. Other keyword arguments are those of :class:`SafePendulum`."""

    single_class = SafePendulum

    def _simulator_of(self, single: Any) -> Simulator:
        return _PendulumSimulator(single)
