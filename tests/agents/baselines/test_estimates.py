import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.baselines import estimates


@given(st.integers(0, 1000), st.floats(0.5, 1), st.floats(0, 1))
def test_advantages_agree_with_sb3_where_every_episode_ends(seed, gamma, weight):
    import torch
    from gymnasium.spaces import Discrete
    from stable_baselines3.common.buffers import RolloutBuffer

    signals, values = np.random.default_rng(seed).normal(size=(2, 7, 3, 1))
    buffer = RolloutBuffer(7, Discrete(1), Discrete(1), "cpu", weight, gamma, n_envs=3)
    buffer.rewards[:], buffer.values[:] = signals[..., 0], values[..., 0]
    buffer.compute_returns_and_advantage(torch.full((3,), 99.0), dones=np.ones(3))
    ours = estimates.advantages(signals, values, np.array([gamma]), weight)
    assert ours[..., 0] == pytest.approx(buffer.advantages, abs=1e-4)


def test_each_signal_has_its_own_discount():
    returns = estimates.advantages(np.ones((3, 1, 2)), np.zeros((3, 1, 2)), np.array([1, 0.5]), 1.0)
    assert returns[:, 0].tolist() == [[3, 1.75], [2, 1.5], [1, 1]]


def test_a_magnitude_starts_at_its_first_sighting_and_outlives_a_batch_of_zeros():
    assert estimates.follow(np.array([0, 4, 4.0]), np.array([2, 0, 2.0]), 0.5).tolist() == [2, 4, 3]


def test_pid_by_hand():
    pid = estimates.PID(kp=2, ki=0.5, kd=4, integral=np.zeros(2), smoothed=np.zeros(2))
    assert pid.update(np.array([1.0, -1.0])).tolist() == [2 * 0.5 + 0.5 + 4 * 0.5, 0]
    # A falling cost gets no derivative term, and slack in the past has left no debt in the integral.
    assert pid.update(np.array([0.0, 1.0])).tolist() == [2 * 0.25 + 0.5, 2 * 0.25 + 0.5 + 4 * 0.75]
