"""The objective and the reward bonuses of the ``exploration`` suite, for tasks with Discrete observations."""

from collections import Counter
from typing import SupportsFloat

import gymnasium as gym
import numpy as np

from agents.benchmark.specs import Table
from agents.rollouts.episodes import Trajectory


def states_visited(trajectory: Trajectory) -> float:
    """Return the number of different states in an episode."""
    return float(len(np.unique(trajectory.observations)))


class CountBonus(gym.RewardWrapper):
    """Pays ``1 / sqrt(visits to the new state)`` in place of the reward. The counts outlive an episode."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._visits: Counter[int] = Counter()
        self._state = 0

    def step(self, action: int) -> tuple[int, SupportsFloat, bool, bool, Table]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._state = int(observation)
        self._visits[self._state] += 1
        return observation, self.reward(reward), terminated, truncated, info

    def reward(self, reward: SupportsFloat) -> float:
        return self._visits[self._state] ** -0.5


class FirstVisitBonus(CountBonus):
    """Pays 1 for each state that is new in the episode, so that the return is ``states_visited`` less one."""

    def reset(self, *, seed: int | None = None, options: Table | None = None) -> tuple[int, Table]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._visits = Counter([int(observation)])
        return observation, info

    def reward(self, reward: SupportsFloat) -> float:
        return float(self._visits[self._state] == 1)
