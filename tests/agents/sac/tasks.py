"""Tasks whose best policies can be worked out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box

SMALL = {"hidden": (16,), "critic_hidden": (32, 32), "batch_size": 64}
"""Networks for tests that are about something else than learning well."""


class Gamble(gym.Env):
    """Two steps. The reward is the stake, from 0 to 1, and the stake replaces a steady cost by a rare one.

    An episode is unlucky one time in five, and then costs ``4 + 6 * stake``; otherwise ``4 - 4 * stake``. So
    a greater stake lowers the mean cost, and raises that of the worst fifth.
    """

    observation_space = Box(0, 1, (1,))
    action_space = Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.unlucky = self.np_random.random() < 0.2
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        self.time += 1
        if self.time == 1:
            self.stake = float(action[0])
        cost = 2 + 3 * self.stake if self.unlucky else 2 - 2 * self.stake
        reward = self.stake if self.time == 1 else 0.0
        return np.full(1, self.stake, np.float32), reward, self.time == 2, False, {"cost": cost}


class Tank(gym.Env):
    """Keep a noisy level high, for 20 steps. Above 1 it spills, at a cost; below -1 the episode ends.

    ``units`` multiplies the reading, the reward and the cost, and ``offset`` is added to the reading.
    """

    action_space = Box(-1, 1, (1,))

    def __init__(self, units=1.0, offset=0.0):
        self.units = units
        self.offset = offset
        self.observation_space = Box(-np.inf, np.inf, (1,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.level = self.np_random.uniform(-0.5, 0.5)
        return self._reading(), {"cost": 0.0}

    def step(self, action):
        self.time += 1
        self.level = min(self.level + 0.4 * float(action[0]) + self.np_random.normal(0, 0.05), 1.5)
        info = {"cost": self.units * (self.level > 1)}
        return self._reading(), self.units * self.level, self.level < -1, self.time == 20, info

    def _reading(self):
        return np.array([self.offset + self.units * self.level])


def tank(**arguments):
    return gym.wrappers.TimeLimit(Tank(**arguments), 20)


class Slope(gym.Env):
    """Each step is charged until the foot of the slope is reached, which ends the episode. Speed costs."""

    observation_space, action_space = Box(-2, 2, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = self.np_random.uniform(0.5, 1)
        return np.array([self.height], np.float32), {}

    def step(self, action):
        self.height -= 0.15 + 0.1 * float(action[0])
        return np.array([self.height], np.float32), -1.0, self.height <= 0, False, {"cost": max(action[0], 0)}
