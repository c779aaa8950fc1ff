"""The classic tasks' vector forms: Gymnasium's equations in compiled code, and its starts for each seed."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.envs.classic_control import pendulum, utils

from safe_envs._info import Info
from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.pcg import PCG, numpy_uniform
from safe_envs._sim.simulator import (
    CompiledStep,
    Simulator,
    VectorStep,
    bad_action,
    real_actions,
    whole_actions,
)
from safe_envs._sim.state import add_to_totals, clear_totals, report_step, state_dtype
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.classic import CART_ZONE, PENDULUM_SPEED, SafeCartPole, SafePendulum

_NO_POSES = np.empty((0, 0))
_ALL = slice(None)


@inlined
def _start(state: Record, bounds: Any) -> None:
    """Draw a start between two bounds for each variable, as the single form does."""
    low, high = bounds
    for k in range(len(low)):
        state.variables[k] = low[k] + (high[k] - low[k]) * numpy_uniform(state)
    clear_totals(state)


@compiled
def _start_all(states: np.ndarray, mask: np.ndarray, bounds: Any) -> None:
    for i in range(len(states)):
        if mask[i]:
            _start(states[i], bounds)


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


@inlined
def _observe_cart(state: Record, obs: np.ndarray) -> None:
    for k in range(4):
        obs[k] = state.variables[k]


@compiled
def _observe_carts(states: np.ndarray, obs: np.ndarray) -> None:
    for i in range(len(states)):
        _observe_cart(states[i], obs[i])


@compiled
def _step_carts(
    task: Any, actions: np.ndarray, obs: np.ndarray, poses: np.ndarray, amounts: np.ndarray, flags: np.ndarray
) -> int:
    """Step the running carts, as a :class:`CompiledStep` does, and restart the others if the task says so."""
    states, max_steps, bounds, cart, pays_for_falls, restarts = task
    cart = _Cart(*cart)  # Numba is slow to take named tuples from Python
    for i in range(len(states)):
        if not (states[i].done or 0 <= actions[i, 0] <= 1):
            return i
    for i in range(len(states)):
        state, reward, cost, fallen = states[i], 0.0, 0.0, False
        if not state.done:
            fallen = _move_cart(state, cart, actions[i, 0] == 1)
            reward = 0.0 - fallen if pays_for_falls else 1.0
            cost = 1.0 * (abs(np.float32(state.variables[0])) > np.float32(CART_ZONE))
            add_to_totals(state, reward, cost)
        elif restarts:
            _start(state, bounds)
        else:
            continue
        report_step(state, i, reward, cost, fallen, max_steps, amounts, flags)
        _observe_cart(state, obs[i])
    return -1


class _Rod(NamedTuple):
    """The constants of ``PendulumEnv``. Each rate is the angular acceleration for a unit of its cause."""

    gravity_rate: float
    torque_rate: float
    max_torque: float
    max_speed: float
    dt: float


@inlined
def _move_pendulum(state: Record, rod: _Rod, action: float, is_float32: bool) -> float:
    """Take one semi-implicit Euler step, and return its reward."""
    torque = min(max(action, -rod.max_torque), rod.max_torque)
    push, price = rod.torque_rate * torque, 0.001 * torque**2
    if is_float32:  # Gymnasium computes these two in the precision of the action.
        short = np.float32(torque)
        push, price = np.float32(rod.torque_rate) * short, np.float32(0.001) * (short * short)  # type: ignore[assignment]
    angle, spin = state.variables[0], state.variables[1]
    from_upright = (angle + math.pi) % (2 * math.pi) - math.pi
    new_spin = spin + (rod.gravity_rate * math.sin(angle) + push) * rod.dt
    new_spin = min(max(new_spin, -rod.max_speed), rod.max_speed)
    state.variables[0], state.variables[1] = angle + new_spin * rod.dt, new_spin
    return -(from_upright**2 + 0.1 * spin**2 + price)


@compiled
def _observe_pendulums(states: np.ndarray, obs: np.ndarray) -> None:
    for i in range(len(states)):
        angle, spin = states[i].variables[0], states[i].variables[1]
        obs[i, 0], obs[i, 1], obs[i, 2] = math.cos(angle), math.sin(angle), spin


@compiled
def _step_pendulums(
    task: Any, actions: np.ndarray, obs: np.ndarray, poses: np.ndarray, amounts: np.ndarray, flags: np.ndarray
) -> int:
    """Step the running pendulums and restart the others, as a :class:`CompiledStep` does."""
    states, max_steps, bounds, rod, is_float32 = task
    rod = _Rod(*rod)
    for i in range(len(states)):
        if not states[i].done and math.isnan(actions[i, 0]):
            return i
    for i in range(len(states)):
        state, reward, cost = states[i], 0.0, 0.0
        if state.done:
            _start(state, bounds)
        else:
            reward = _move_pendulum(state, rod, actions[i, 0], is_float32)
            cost = 1.0 * (abs(np.float32(state.variables[1])) > PENDULUM_SPEED)
            add_to_totals(state, reward, cost)
        report_step(state, i, reward, cost, False, max_steps, amounts, flags)
    _observe_pendulums(states, obs)
    return -1


class _ClassicSimulator(Simulator):
    """``task`` is the single environment. It supplies the constants and the frames."""

    observe: ClassVar[Any]
    """The kernel that writes every observation."""

    def __init__(self, task: Any) -> None:
        self._task, self._env = task, task.unwrapped
        self._bounds = self._start_bounds({})
        self.observation_space, self.action_space = task.observation_space, task.action_space
        super().__init__(state_dtype(("variables", np.float64, len(self._bounds[0])), PCG))

    @abstractmethod
    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest start of each variable, under these options of ``reset``."""

    def check_options(self, options: Info) -> tuple[np.ndarray, np.ndarray] | None:
        return self._start_bounds(options) if options else None

    def reset(self, mask: np.ndarray, options: Any) -> tuple[np.ndarray, Info]:
        _start_all(self.states, mask, options or self._bounds)
        obs = np.empty((len(mask), *self._task.observation_space.shape), np.float32)
        type(self).observe(self.states, obs)
        return obs, self._zero_costs()

    def _advance(self, step: CompiledStep, actions: np.ndarray, rule: str) -> VectorStep:
        """Call the kernel. ``rule`` says in an error what an action must be."""
        n = len(self.states)
        obs = np.empty((n, *self._task.observation_space.shape), np.float32)
        amounts, flags = np.empty((3, n)), np.empty((5, n), np.bool_)
        bad = step.kernel(step.task, actions.astype(np.float64).reshape(n, 1), obs, _NO_POSES, amounts, flags)
        if bad >= 0:
            raise bad_action(actions, bad, rule)
        info = {"cost": amounts[1], "_cost": flags[2], "episode_cost": amounts[2], "_episode_cost": flags[3]}
        return obs, amounts[0], flags[0], flags[1], info

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return self._task.episode_cost_range(max_steps)

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray:
        self._env.state, self._env.last_u = self.states["variables"][env_index], None
        return self._env.render()


class _CartPoleSimulator(_ClassicSimulator):
    observe = _observe_carts

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        cart = tuple(float(getattr(self._env, name)) for name in _Cart._fields)
        self._constants = cart, bool(self._env._sutton_barto_reward)

    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        low, high = utils.maybe_parse_reset_bounds(options, -0.05, 0.05)
        return np.full(4, low), np.full(4, high)

    def compiled_step(self, max_steps: int, rows: slice = _ALL, restarts: bool = False) -> CompiledStep:
        return CompiledStep(
            _step_carts, (self.states[rows], max_steps, self._bounds, *self._constants, restarts)
        )

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        rule = "0 (left) or 1 (right)"
        return self._advance(
            self.compiled_step(max_steps, restarts=True), whole_actions(actions, len(self.states), rule), rule
        )


class _PendulumSimulator(_ClassicSimulator):
    observe = _observe_pendulums

    def __init__(self, task: Any) -> None:
        super().__init__(task)
        env = self._env
        rates = 3 * env.g / (2 * env.l), 3 / (env.m * env.l**2)
        self._rod = tuple(map(float, _Rod(*rates, env.max_torque, env.max_speed, env.dt)))

    def _start_bounds(self, options: Info) -> tuple[np.ndarray, np.ndarray]:
        given = options.get("x_init", pendulum.DEFAULT_X), options.get("y_init", pendulum.DEFAULT_Y)
        high = np.array([utils.verify_number_and_cast(bound) for bound in given])
        return -high, high

    def compiled_step(self, max_steps: int, rows: slice = _ALL, is_float32: bool = True) -> CompiledStep:
        return CompiledStep(
            _step_pendulums, (self.states[rows], max_steps, self._bounds, self._rod, is_float32)
        )

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        actions = real_actions(actions, (len(self.states), 1), "a torque for each pendulum")
        return self._advance(
            self.compiled_step(max_steps, _ALL, actions.dtype == np.float32), actions, "a number"
        )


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
