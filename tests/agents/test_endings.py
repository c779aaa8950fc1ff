"""How far an agent looks ahead follows what the end of an episode means."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from agents import PPOLagrangian, SACLagrangian, load


class Walk(gym.Env):
    """Every step pays the same, and may end the episode by chance."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, reward, chance):
        self.reward, self.chance = reward, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {"cost": 0.0}

    def step(self, action):
        ends = self.np_random.random() < self.chance
        return np.zeros(1, np.float32), self.reward, ends, False, {"cost": 0.0}


@pytest.mark.parametrize(
    ("reward", "chance", "lookaheads"),
    [(1.0, 0, (100, 50)), (-1.0, 0, (100, 50)), (1.0, 0.1, (150, 100)), (-1.0, 0.1, (250, 200))],
    ids=["paid to the time limit", "charged to the time limit", "failure", "outcome"],
)
def test_the_discount_follows_the_ending_and_is_saved(reward, chance, lookaheads, tmp_path):
    def make():
        return TimeLimit(Walk(reward, chance), 500)

    for kind, lookahead in zip((PPOLagrangian, SACLagrangian), lookaheads, strict=True):
        agent = kind(make, cost_limit=None, seed=0).learn(300)
        assert agent.hyperparameters["gamma"] == pytest.approx(1 - 1 / lookahead)
        agent.save(tmp_path / f"{kind.name}.npz")
        loaded = load(tmp_path / f"{kind.name}.npz", env=make)
        loaded.learn(300, callback=lambda agent, row: False)
        assert loaded.hyperparameters["gamma"] == agent.hyperparameters["gamma"]


@pytest.mark.parametrize(("given", "used"), [(None, 1.0), (0.3, 0.3)])
def test_an_outcome_gets_more_updates_unless_their_number_is_given(given, used):
    settings = {"cost_limit": None, "seed": 0, "updates_per_step": given}
    agent = SACLagrangian(lambda: TimeLimit(Walk(-1.0, 0.1), 500), **settings)
    agent.learn(180_000, callback=lambda agent, row: False)
    assert agent.hyperparameters["updates_per_step"] == used
