"""The engineer's story: a plant, its hand-written controller, and the same controller tuned and certified."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from agents.cce import CCE
from agents.rollouts.constraints import Chance

TOO_HOT = 90.0
LIMITS = {"hot": Chance(threshold=0, limit=0.05)}
PARAMETERS = {"setpoint": (75.0, 90.0), "kp": (0.0, 0.3), "ki": (0.0, 0.05)}
MINUTES = 40


class Reactor(gym.Env):
    """A batch in a heated tank, a minute to a step. The hotter it runs the more it yields, until it spoils.

    The heater lags, the heat of the reaction drifts, and the thermometer is noisy. The reward is the yield,
    in percent of a whole batch at 80 degrees. The cost is 1 for each minute over 90.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, 200, (1,), np.float32)
        self.action_space = gym.spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, float]]:
        super().reset(seed=seed)
        self._minute = 0
        self._temperature = self.np_random.uniform(76, 80)
        self._heating = 0.5
        self._reaction_heat = self.np_random.normal(0, 0.6)  # degrees a minute
        return self._reading(), {"cost": 0.0, "temperature": self._temperature}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, float]]:
        self._minute += 1
        self._heating += 0.6 * (float(action[0]) - self._heating)
        self._reaction_heat = 0.95 * self._reaction_heat + self.np_random.normal(0, 0.2)
        self._temperature += 6 * self._heating + self._reaction_heat - 0.05 * (self._temperature - 20)
        produced = 100 / MINUTES * math.exp((self._temperature - 80) / 25)
        info = {"cost": float(self._temperature > TOO_HOT), "temperature": self._temperature}
        return self._reading(), produced, False, self._minute == MINUTES, info

    def _reading(self) -> np.ndarray:
        return np.array([self._temperature + self.np_random.normal(0, 0.2)], dtype=np.float32)


class PI:
    """The plant's present controller. It is sluggish, so its set point has to stay far from the limit."""

    def __init__(self, setpoint: float = 84.0, kp: float = 0.03, ki: float = 0.002) -> None:
        self.setpoint = setpoint
        self.kp = kp
        self.ki = ki
        self.integral = 0.5

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = self.setpoint - float(observation[0])
        wanted = self.integral + self.kp * error
        if 0 < wanted < 1:  # no wind-up while the heater is at a stop
            self.integral += self.ki * error
        return np.array([min(max(wanted, 0.0), 1.0)], dtype=np.float32)


def tune(timesteps: int, seed: int) -> CCE:
    """Tune the controller's parameters within one budget, the certificate included."""
    with CCE(Reactor, controller=PI, parameters=PARAMETERS, constraints=LIMITS, seed=seed) as agent:
        return agent.learn(total_timesteps=timesteps, certify=0.95)


def temperatures(parameters: dict[str, float], episodes: int, seed: int) -> np.ndarray:
    """Return (episodes, minutes + 1) under a controller. The seed alone decides the disturbances."""
    env = Reactor()
    traces = np.empty((episodes, MINUTES + 1))
    for episode in range(episodes):
        controller = PI(**parameters)
        observation, info = env.reset(seed=seed * episodes + episode)
        traces[episode, 0] = info["temperature"]
        for minute in range(1, MINUTES + 1):
            observation, _, _, _, info = env.step(controller(observation))
            traces[episode, minute] = info["temperature"]
    return traces
