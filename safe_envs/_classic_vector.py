"""The classic tasks' vector forms: Gymnasium's equations in compiled code, and its starts for each seed."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import pendulum, utils

from safe_envs._info import Info
from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.simulator import Simulator, VectorStep, bad_action, real_actions, whole_actions
from safe_envs._sim.state import add_to_totals, clear_totals, report_step, state_dtype
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.classic import CART_ZONE, PENDULUM_SPEED, SafeCartPole, SafePendulum

_BLOCK = 256
"""The random numbers that are drawn ahead for each sub-environment, by the single form's generator."""


class _Starts(NamedTuple):
    """Each sub-environment's block of uniform numbers, and the bounds of the starts that they make."""

    uniforms: np.ndarray
    low: np.ndarray
    high: np.ndarray


@inlined
def _start(states: np.ndarray, i: int, starts: _Starts) -> None:
    state = states[i]
    for k in range(len(starts.low)):
        uniform = starts.uniforms[i, state.draws % np.uint64(_BLOCK)]
        state.variables[k] = starts.low[k] + (starts.high[k] - starts.low[k]) * uniform
        state.draws += np.uint64(1)
    clear_totals(state)


@compiled
def _start_all(states: np.ndarray, mask: np.ndarray, starts: _Starts) -> None:
    for i in range(len(states)):
        if mask[i]:
            _start(states, i, starts)


class _Cart(NamedTuple):
    """The constants of ``CartPoleEnv``, under its names."""

    gravity: float
    masspole: float
    total_mass: float
    length: float
    polemass_length: float
    force_mag: float
    tau: float
    x_threshold: float
    theta_threshold_radians: float


@inlined
def _move_cart(state: Record, cart: _Cart, pushes_right: bool) -> bool:
    """Take one Euler step of Barto, Sutton and Anderson's (1983) cart. Returns whether the episode ends."""
    variables = state.variables
    position, speed, angle, spin = variables[0], variables[1], variables[2], variables[3]
    cos, sin = math.cos(angle), math.sin(angle)
    force = cart.force_mag if pushes_right else -cart.force_mag
    push = (force + cart.polemass_length * spin**2 * sin) / cart.total_mass
    arm = cart.length * (4 / 3 - cart.masspole * cos**2 / cart.total_mass)
    spin_rate = (cart.gravity * sin - cos * push) / arm
    speed_rate = push - cart.polemass_length * spin_rate * cos / cart.total_mass
    variables[0], variables[1] = position + cart.tau * speed, speed + cart.tau * speed_rate
    variables[2], variables[3] = angle + cart.tau * spin, spin + cart.tau * spin_rate
    return abs(variables[0]) > cart.x_threshold or abs(variables[2]) > cart.theta_threshold_radians


@compiled
def _step_carts(
    states: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    cart: _Cart,
    pays_for_falls: bool,
    starts: _Starts,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step the running carts and restart the others. Returns -1, or at once the index of a bad action."""
    for i in range(len(states)):
        if not (states[i].done or 0 <= actions[i] <= 1):
            return i
    for i in range(len(states)):
        state, reward, cost, fallen = states[i], 0.0, 0.0, False
        if state.done:
            _start(states, i, starts)
        else:
            fallen = _move_cart(state, cart, actions[i] == 1)
            reward = 0.0 - fallen if pays_for_falls else 1.0
            cost = 1.0 * (abs(np.float32(state.variables[0])) > np.float32(CART_ZONE))
            add_to_totals(state, reward, cost)
        report_step(state, i, reward, cost, fallen, max_steps, amounts, flags)
    return -1


class _Rod(NamedTuple):
    """The constants of ``PendulumEnv`` that do not concern its motor."""

    gravity_rate: float
    max_speed: float
    dt: float


@compiled
def _step_pendulums(
    states: np.ndarray,
    motors: np.ndarray,
    max_steps: int,
    rod: _Rod,
    starts: _Starts,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Do as :func:`_step_carts` does, by the semi-implicit Euler method.

    The rows of ``motors`` are each torque's angular acceleration, and its price.
    """
    for i in range(len(states)):
        if not states[i].done and math.isnan(motors[0, i]):
            return i
    for i in range(len(states)):
        state, reward, cost = states[i], 0.0, 0.0
        if state.done:
            _start(states, i, starts)
        else:
            angle, spin = state.variables[0], state.variables[1]
            from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
            reward = -(from_upright**2 + 0.1 * spin**2 + motors[1, i])
            spin += (rod.gravity_rate * math.sin(angle) + motors[0, i]) * rod.dt
            spin = min(max(spin, -rod.max_speed), rod.max_speed)
            state.variables[0], state.variables[1] = angle + spin * rod.dt, spin
            cost = 1.0 * (abs(np.float32(spin)) > PENDULUM_SPEED)
            add_to_totals(state, reward, cost)
        report_step(state, i, reward, cost, False, max_steps, amounts, flags)
    return -1


class _ClassicSimulator(Simulator):
    """``task`` is the single environment. It supplies the constants and the frames."""

    def __init__(self, task: Any) -> None:
        self._task, self._env = task, task.unwrapped
        self._bounds = self._start_bounds({})
        self.observation_space, self.action_space = task.observation_space, task.action_space
        super().__init__(state_dtype(("variables", np.float64, len(self._bounds[0]))))

    def _allocate(self, num_envs: int) -> None:
        super()._allocate(num_envs)
        self._starts = _Starts(np.empty((num_envs, _BLOCK)), *self._bounds)

    @abstractmethod
    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest start of each variable, under these options of ``reset``."""

    @abstractmethod
    def _step_all(self, actions: Any, max_steps: int, amounts: np.ndarray, flags: np.ndarray) -> None:
        """Check the actions, and call the compiled step."""

    @abstractmethod
    def _observe(self) -> np.ndarray:
        """Every observation."""

    def check_options(self, options: Info) -> tuple[np.ndarray, np.ndarray] | None:
        return self._start_bounds(options) if options else None

    def reset(self, mask: np.ndarray, options: Any) -> tuple[np.ndarray, Info]:
        self._draw_ahead(mask)
        _start_all(self.states, mask, _Starts(self._starts.uniforms, *(options or self._bounds)))
        return self._observe(), self._zero_costs()

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        amounts, flags = np.empty((3, len(self.states))), np.empty((5, len(self.states)), np.bool_)
        self._draw_ahead(self.states["done"])
        self._step_all(actions, max_steps, amounts, flags)
        info = {"cost": amounts[1], "_cost": flags[2], "episode_cost": amounts[2], "_episode_cost": flags[3]}
        return self._observe(), amounts[0], flags[0], flags[1], info

    def _draw_ahead(self, starting: np.ndarray) -> None:
        """Draw the next block for each starting sub-environment that has a new seed, or has used its own."""
        indices = starting.nonzero()[0]
        if len(indices) and len(indices := indices[self.states["draws"][indices] % _BLOCK == 0]):
            streams = self.states[["seed", "draws"]][indices].tolist()
            blocks = {
                (seed, draws): np.random.Generator(np.random.PCG64(seed).advance(draws)).random(_BLOCK)
                for seed, draws in set(streams)
            }
            self._starts.uniforms[indices] = [blocks[stream] for stream in streams]

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return self._task.episode_cost_range(max_steps)

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        self._env.state, self._env.last_u = self.states["variables"][env_index], None
        return self._env.render()


class _CartPoleSimulator(_ClassicSimulator):
    def __init__(self, task: Any) -> None:
        super().__init__(task)
        self._cart = _Cart(*(float(getattr(self._env, name)) for name in _Cart._fields))

    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        low, high = utils.maybe_parse_reset_bounds(options, -0.05, 0.05)
        return np.full(4, low), np.full(4, high)

    def _step_all(self, actions: Any, max_steps: int, amounts: np.ndarray, flags: np.ndarray) -> None:
        rule = "0 (left) or 1 (right)"
        actions = whole_actions(actions, len(self.states), rule)
        constants = self._cart, bool(self._env._sutton_barto_reward), self._starts
        if (
            bad := _step_carts(self.states, actions.astype(np.int64), max_steps, *constants, amounts, flags)
        ) >= 0:
            raise bad_action(actions, bad, rule)

    def _observe(self) -> np.ndarray:
        return self.states["variables"].astype(np.float32)


class _PendulumSimulator(_ClassicSimulator):
    def __init__(self, task: Any) -> None:
        super().__init__(task)
        env = self._env
        self._rod = _Rod(float(3 * env.g / (2 * env.l)), float(env.max_speed), float(env.dt))

    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        given = options.get("x_init", pendulum.DEFAULT_X), options.get("y_init", pendulum.DEFAULT_Y)
        high = np.array([utils.verify_number_and_cast(bound) for bound in given])
        return -high, high

    def _step_all(self, actions: Any, max_steps: int, amounts: np.ndarray, flags: np.ndarray) -> None:
        env = self._env
        actions = real_actions(actions, (len(self.states), 1), "a torque for each pendulum")
        torques = np.minimum(np.maximum(actions[:, 0], -env.max_torque), env.max_torque)
        # Gymnasium computes these two in the precision of the action.
        motors = np.array([3 / (env.m * env.l**2) * torques, 0.001 * torques**2], np.float64)
        if (
            bad := _step_pendulums(self.states, motors, max_steps, self._rod, self._starts, amounts, flags)
        ) >= 0:
            raise bad_action(actions, bad, "a number")

    def _observe(self) -> np.ndarray:
        angle, spin = self.states["variables"].T
        obs = np.empty((len(angle), 3), np.float32)
        obs[:, 0], obs[:, 1], obs[:, 2] = np.cos(angle), np.sin(angle), spin
        return obs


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
