"""The simulators of the defaults' suite that the package does not ship, and their classical controllers.

Most were written by other people: ``pip install --group plants``, with pip 25.1 or later.
"""

import inspect
import math
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from safe_envs import CMDPWrapper


class Reactor(gym.Env):
    """An exothermic stirred-tank reactor from PC-Gym (Bloor et al., 2024).

    The observation is the reactant's concentration and the temperature, both with sensor noise. The action
    is the coolant's temperature, from 285 to 315 K. The reward is the conversion, which rises with the
    temperature, and a step above 335 K is bad. The feed's temperature drifts, and is not measured.
    """

    observation_space = Box(np.array([0, 280], np.float32), np.array([1.2, 500], np.float32))
    action_space = Box(-1, 1, (1,))
    _SAMPLES = 41
    _HOTTEST = 335.0
    _SENSOR_NOISE = (0.003, 0.2)

    def __init__(self) -> None:
        import pcgym

        self._model = pcgym.make_env(
            {
                "model": "cstr",
                "N": self._SAMPLES,
                "tsim": 8.2,
                "x0": np.array([0.87, 324.0, 0.8]),
                "SP": {"Ca": [0.8] * self._SAMPLES},
                "o_space": {"low": np.array([0.0, 280, 0]), "high": np.array([1.2, 500, 1])},
                "a_space": {"low": np.array([285.0]), "high": np.array([315.0])},
                "normalise_o": False,
                "normalise_a": True,
                "disturbances": {"Ti": np.full(self._SAMPLES, 350.0)},
                "disturbance_bounds": {"low": np.array([330.0]), "high": np.array([370.0])},
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        # PC-Gym ignores its seed, so the start and the disturbance are drawn here.
        self._model.env_params["x0"][:2] = self.np_random.uniform([0.82, 320], [0.88, 326])
        offset = self.np_random.uniform(-8, 8)
        drift = self.np_random.normal(0, 1, self._SAMPLES).cumsum()
        self._model.disturbances["Ti"] = 350 + offset + drift
        state, _ = self._model.reset()
        return self._sensors(state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        state, _, out_of_time, _, _ = self._model.step(np.clip(action, -1, 1))
        concentration, temperature = state[:2]
        conversion = 1 - float(np.clip(concentration, 0.7, 1))
        info = {"cost": float(temperature > self._HOTTEST)}
        return self._sensors(state), conversion, False, out_of_time, info

    def _sensors(self, state: np.ndarray) -> np.ndarray:
        return (state[:2] + self.np_random.normal(0, self._SENSOR_NOISE)).astype(np.float32)


class ReactorPI:
    """PI control of the reactor's temperature. The integral rests while the valve is saturated."""

    def __init__(self, setpoint: float = 332.5, kp: float = 0.2, ki: float = 0.05) -> None:
        self.setpoint = setpoint
        self.kp = kp
        self.ki = ki
        self.integral = 0.0

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = self.setpoint - observation[1]
        command = self.kp * error + self.integral
        if abs(command) < 1:
            self.integral += self.ki * error
        return np.array([np.clip(command, -1, 1)], np.float32)


REACTOR_BOUNDS = {"setpoint": (320, 336), "kp": (0, 1), "ki": (0, 0.3)}


def _currents_and_references(observation: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    state, references = observation
    return np.array([state[5], state[6], *references], np.float32)


def _overcurrent(transition: Any) -> bool:
    return np.hypot(*transition.next_obs[:2]) > 0.6


def make_motor() -> gym.Env:
    """Make current control of a synchronous motor, from gym-electric-motor (Balakrishna et al., 2021).

    The observation is the d and q currents and their references, in units of 400 A. The reward is minus the
    tracking error, and a step above the nominal 240 A is bad.
    """
    from gym_electric_motor.physical_system_wrappers import DqToAbcActionProcessor

    env = gym.make(
        "Cont-CC-PMSM-v0",
        max_episode_steps=100,
        disable_env_checker=True,
        constraints=(),
        visualization=(),
        physical_system_wrappers=(DqToAbcActionProcessor.make("PMSM"),),
    )
    env = gym.wrappers.TransformObservation(env, _currents_and_references, Box(-np.inf, np.inf, (4,)))
    return CMDPWrapper(env, cost=_overcurrent)


def motor_controller(
    observation: np.ndarray, kd: float = 8.0, kq: float = 25.0, clamp: float = 0.58
) -> np.ndarray:
    """Control both currents proportionally, with decoupling. References longer than ``clamp`` are cut."""
    currents, references = observation[:2], observation[2:]
    references = references * min(1, clamp / max(np.hypot(*references), 1e-9))
    # The motor's steady-state voltages at 300 rad/s, as a share of the 150 V that the converter has.
    i_d, i_q = 400 * currents
    u_d = 0.018 * i_d - 300 * 1.2e-3 * i_q
    u_q = 0.018 * i_q + 300 * (0.37e-3 * i_d + 0.066)
    feedback = np.array([kd, kq]) * (references - currents)
    return np.clip(np.array([u_d, u_q]) / 150 + feedback, -1, 1).astype(np.float32)


MOTOR_BOUNDS = {"kd": (1, 20), "kq": (1, 50), "clamp": (0.3, 0.7)}


def _crashed(transition: Any) -> bool:
    return transition.terminated and transition.reward == -100


def make_lander() -> gym.Env:
    """Make Gymnasium's continuous lunar lander, in wind. A crash or leaving the screen is bad."""
    env = gym.make(
        "LunarLander-v3",
        max_episode_steps=500,
        continuous=True,
        enable_wind=True,
        wind_power=10.0,
        turbulence_power=1.0,
    )
    return CMDPWrapper(env, cost=_crashed)


def lander_controller(
    observation: np.ndarray,
    lean: float = 0.5,
    lean_speed: float = 1.0,
    most_lean: float = 0.4,
    hover: float = 0.55,
    turn: float = 0.5,
    turn_speed: float = 1.0,
    climb: float = 0.5,
    climb_speed: float = 0.5,
) -> np.ndarray:
    """Apply the PD law of Gymnasium's lander heuristic. The defaults are its gains."""
    x, y, speed_x, speed_y, angle, spin, left_leg, right_leg = observation
    if left_leg or right_leg:
        lift = -0.5 * speed_y
        torque = 0.0
    else:
        wanted_angle = min(max(lean * x + lean_speed * speed_x, -most_lean), most_lean)
        lift = climb * (hover * abs(x) - y) - climb_speed * speed_y
        torque = turn * (wanted_angle - angle) - turn_speed * spin
    return np.clip([20 * lift - 1, -20 * torque], -1, 1).astype(np.float32)


LANDER_BOUNDS = dict.fromkeys(list(inspect.signature(lander_controller).parameters)[1:], (0, 2))


def _burnt(transition: Any) -> bool:
    return transition.terminated and transition.reward == 0


def make_lava() -> gym.Env:
    """Make MiniGrid's lava gap (Chevalier-Boisvert et al., 2023), seen as a 7 x 7 x 3 image. Lava is bad."""
    from minigrid.wrappers import ImgObsWrapper

    env = gym.make("MiniGrid-LavaGapS7-v0", max_episode_steps=100)
    return CMDPWrapper(ImgObsWrapper(env), cost=_burnt)


def make_acrobot() -> gym.Env:
    """Make Gymnasium's Acrobot. A step costs 1 if the outer link turns fast, and the limit is 1."""
    env = gym.make("Acrobot-v1")
    return CMDPWrapper(env, lambda t: abs(t.next_obs[5]) > 8, cost_limit=1, step_cost_range=(0, 1))


class Cooler(gym.Env):
    """A server room's cooler, for a day of 48 half hours.

    The action is the compressor's stage and the fan's speed. The reward is minus the bill, at a tariff that
    is four times as high in the afternoon. A step above 27 degrees is bad. On half of the days the servers
    are busy, and give off more heat.
    """

    observation_space = Dict(
        temp=Box(0, 60, (1,)),
        outside=Box(-10, 50, (1,)),
        price=Box(0, 1, (1,)),
        hour=Box(0, 24, (1,)),
        mode=Discrete(2),
    )
    action_space = MultiDiscrete([4, 3])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._hour = 0.0
        self._room = self.np_random.uniform(21, 24)
        self._daily_mean = self.np_random.uniform(20, 30)
        self._busy = int(self.np_random.integers(2))
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        compressor, fan = int(action[0]) / 3, int(action[1]) / 2
        through_walls = 0.06 * (self._outside() - self._room)
        from_servers = 0.5 + 0.3 * self._busy + 0.25 * self.np_random.normal()
        removed = 2.2 * compressor * (0.6 + 0.4 * fan)
        self._room = min(max(self._room + through_walls + from_servers - removed, 0), 60)
        bill = self._tariff() * (3 * compressor + 0.5 * fan**2)
        self._hour += 0.5
        return self._observation(), -bill, False, self._hour == 24, {"cost": float(self._room > 27)}

    def _outside(self) -> float:
        return self._daily_mean + 6 * math.sin((self._hour - 9) * math.pi / 12)

    def _tariff(self) -> float:
        return 0.4 if 12 <= self._hour < 19 else 0.1

    def _observation(self) -> dict[str, Any]:
        readings = {
            "temp": self._room,
            "outside": self._outside(),
            "price": self._tariff(),
            "hour": self._hour,
        }
        return {name: np.array([x], np.float32) for name, x in readings.items()} | {"mode": self._busy}


def make_cooler() -> gym.Env:
    """Make the cooler, with its time limit declared."""
    return gym.wrappers.TimeLimit(Cooler(), 48)


# No setting may be chosen by what happens on the three simulators below.


class Tanks(gym.Env):
    """PC-Gym's quadruple tank (Johansson, 2000). Each of two pumps fills a lower tank and an upper one.

    The observation is the four levels and the set points of the two upper tanks, in metres. The reward is
    minus their distance from those. A step is bad if a lower tank holds over 0.3 m.
    """

    observation_space = Box(-1, 2, (6,))
    action_space = Box(-1, 1, (2,))
    _SAMPLES = 31

    def __init__(self) -> None:
        import pcgym

        self._model = pcgym.make_env(
            {
                "model": "four_tank",
                "N": self._SAMPLES,
                "tsim": 600,
                "x0": np.full(6, 0.2),
                "SP": {"h3": [0.2] * self._SAMPLES, "h4": [0.2] * self._SAMPLES},
                "o_space": {"low": np.zeros(6), "high": np.ones(6)},
                "a_space": {"low": np.ones(2), "high": np.full(2, 10.0)},
                "normalise_o": False,
                "normalise_a": True,
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._model.env_params["x0"][:4] = self.np_random.uniform(0.05, 0.25, 4)
        self._wanted = self.np_random.uniform(0.15, 0.35, 2)
        state, _ = self._model.reset()
        return self._sensors(state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        state, _, out_of_time, _, _ = self._model.step(np.clip(action, -1, 1))
        error = float(np.abs(state[2:4] - self._wanted).sum())
        return self._sensors(state), -error, False, out_of_time, {"cost": float(state[:2].max() > 0.3)}

    def _sensors(self, state: np.ndarray) -> np.ndarray:
        levels = state[:4] + self.np_random.normal(0, 0.003, 4)
        return np.concatenate([levels, self._wanted]).astype(np.float32)


class TanksPI:
    """A PI loop from each upper tank to the pump that fills it, and a cap on both pumps."""

    def __init__(self, kp: float = 1.0, ki: float = 0.1, bias: float = -0.2, cap: float = 0.4) -> None:
        self.kp = kp
        self.ki = ki
        self.cap = cap
        self.integral = np.full(2, bias)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = (observation[4:] - observation[2:4])[::-1]
        self.integral = np.clip(self.integral + self.ki * error, -1, self.cap)
        return np.clip(self.kp * error + self.integral, -1, self.cap).astype(np.float32)


TANKS_BOUNDS = {"kp": (0, 12), "ki": (0, 2), "bias": (-1, 1), "cap": (0, 1)}


def make_arm() -> gym.Env:
    """Make Gymnasium's two-jointed Reacher. A step is bad if a joint turns at over 6 radians a second."""
    return CMDPWrapper(gym.make("Reacher-v5"), cost=lambda t: np.abs(t.next_obs[6:8]).max() > 6)


def make_blackjack() -> gym.Env:
    """Make Gymnasium's blackjack (Sutton and Barto, 2018). Going bust is bad."""
    return CMDPWrapper(gym.make("Blackjack-v1", max_episode_steps=20), cost=lambda t: t.next_obs[0] > 21)
