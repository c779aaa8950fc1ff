"""Environments and policies small enough to work out by hand."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from agents.policies.held import deciding
from safe_envs import CMDPWrapper


class Dials(gym.Env):
    """One step. The action is two settings in [0, 10]; the reward is their sum."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(0, 10, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, dtype=np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return (
            np.ones(1, dtype=np.float32),
            float(action.sum()),
            True,
            False,
            {"luck": self.np_random.random()},
        )


def dials(**limits):
    """Each dial costs its setting, so the optimum is at the limits."""
    costs = {"left": lambda t: t.action[0], "right": lambda t: t.action[1]}
    return CMDPWrapper(
        Dials(), cost=costs, cost_limit=limits or None, cost_range=dict.fromkeys(costs, (0, 10))
    )


class Walk(gym.Env):
    """Lasts 1 or 9 steps with equal chance. Every step pays 1 and costs ``cost``."""

    observation_space = spaces.Discrete(10, start=3)
    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, cost=0.5, log=None):
        self.cost, self.log = cost, log

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, self.np_random.choice([1, 9])
        return 3, {"cost": 0.0}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        if self.log is not None:
            self.log.append(action)
        return (
            3 + self.time,
            1.0,
            bool(self.time == self.length),
            False,
            {"cost": self.cost, "time": self.time},
        )


class Constant:
    """Takes one action, through SB3's interface."""

    def __init__(self, action):
        self.action = np.asarray(action, dtype=np.float32 if np.ndim(action) else int)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.repeat(self.action[None], len(observation), axis=0), None


def untimed(history):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in history]


def fingerprint(agent):
    """All of a result that must repeat exactly."""
    policy = deciding(agent.policy)
    arrays = [policy.table] if hasattr(policy, "table") else [*policy.weights, *policy.biases]
    return (
        [array.tobytes() for array in arrays],
        untimed(agent.history),
        agent.num_timesteps,
        agent.validation,
    )
