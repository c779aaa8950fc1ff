"""Tiny tasks whose best policies are known by hand."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

QUICK = {"hidden": (8,), "critic_hidden": (8,), "batch_steps": 200}


class Throttle(gym.Env):
    """Two levers in [0, 2], two steps. Each pays its setting as reward, and as a cost of its own name."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(0, 2, (2,))

    def __init__(self, reward_unit=1.0, cost_unit=1.0):
        self.units = reward_unit, cost_unit

    def _info(self, left, right):
        left, right = float(left) * self.units[1], float(right) * self.units[1]
        return {"cost": left + right, "cost_left": left, "cost_right": right}

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), self._info(0, 0)

    def step(self, action):
        reward = float(action.sum()) * self.units[0]
        return np.zeros(1, np.float32), reward, False, False, self._info(*action)


class Bandit(gym.Env):
    """One step. Arm 1 pays a reward of 1 at a cost of 1, and arm 0 nothing: the best reward is the limit."""

    observation_space = Discrete(1)
    action_space = Discrete(2)

    def __init__(self, reward=1.0, cost=1.0):
        self.reward, self.cost = reward, cost

    def reset(self, *, seed=None, options=None):
        return 0, {"cost": 0.0}

    def step(self, action):
        return 0, self.reward * float(action), True, False, {"cost": self.cost * float(action)}


def throttle(**units):
    return TimeLimit(Throttle(**units), 2)


def bandit(**payoffs):
    return TimeLimit(Bandit(**payoffs), 1)
