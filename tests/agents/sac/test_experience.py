"""The replay buffer's transitions, against a plain loop over the same episodes."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box

from agents import Chance, CVaR, Mean, SACLagrangian
from agents.sac.replay import ReplayBuffer

GAMMA = 0.5


class Counter(gym.Env):
    """Shows its time and its episode's length. Step ``t`` pays ``t`` and costs 2. At 7 it is truncated."""

    observation_space = Box(0, 100, (2,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.length = self.np_random.integers(1, 10)
        return np.float32([0, self.length]), {"cost": 0.0}

    def step(self, action):
        self.time += 1
        observation = np.float32([self.time, self.length])
        return observation, float(self.time), self.time == self.length, self.time == 7, {"cost": 2.0}


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [130, 1000], ids=["wrapped", "roomy"])
def test_n_step_transitions_stay_within_one_episode(buffer_size):
    limits = {"mean": Mean(100), "chance": Chance(5, 0.5), "tail": CVaR(0.1, 9)}
    settings = {"normalize": False, "learning_starts": 1000, "validation": 0, "num_envs": 3}
    agent = SACLagrangian(Counter, constraints=limits, seed=0, buffer_size=buffer_size, **settings)
    experience = agent.learn(total_timesteps=400).learner.experience
    assert (len(experience.replay) < experience.replay.added) == (buffer_size == 130)
    (batch,) = experience.batches(1, 500, GAMMA, 3, np.random.default_rng(0))

    spans = set()
    for state, _, returns, discounts, next_state, _ in zip(*batch, strict=True):
        start, end, length = int(state[0]), int(next_state[0]), state[1]
        assert next_state[1] == length
        spans.add(end - start)
        expected = np.zeros(4)
        for time in range(start + 1, end + 1):
            total = 2 * time
            # The value at risk is past the CVaR's limit, so the limit stands for it.
            tail_cost = (max(total - 9, 0) - max(total - 2 - 9, 0)) / 0.1
            expected += GAMMA ** (time - start - 1) * np.array([time, 2, total > 5, tail_cost])
        np.testing.assert_allclose(returns, expected, rtol=1e-5)
        goes_on = end != length
        within_time = goes_on and end != 7
        np.testing.assert_allclose(
            discounts, GAMMA ** (end - start) * np.array([goes_on] * 2 + [within_time] * 2)
        )
    assert spans == {1, 2, 3}


def test_the_buffer_keeps_to_its_megabytes():
    buffer = ReplayBuffer(features=17, actions=6, limits=1, max_steps=10**9, megabytes=2)
    assert 0.99 * 2**21 < buffer._rows.nbytes <= 2**21
    assert buffer.state()["rows"].size == 0
    with pytest.raises(ValueError, match="Raise it, or use smaller observations"):
        ReplayBuffer(features=10**5, actions=1, limits=1, max_steps=10**6, megabytes=128)


def test_a_chance_is_of_the_plain_total_beside_a_discounted_mean():
    limits = {"mean": Mean(100), "chance": Chance(5, 0.5)}
    agent = SACLagrangian(
        Counter, constraints=limits, cost_gamma=0.5, seed=0, learning_starts=1000, validation=0
    )
    replay = agent.learn(total_timesteps=400).learner.experience.replay
    steps, _ = replay.sample(500, 1, np.random.default_rng(0))
    assert steps.time.max() == 6
    np.testing.assert_allclose(steps.totals, np.stack([4 * (1 - 0.5**steps.time), 2 * steps.time], axis=2))
