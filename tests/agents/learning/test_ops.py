import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.base.state import Stateful
from agents.learning.multipliers import PID
from agents.learning.nn import MLPLayout
from agents.learning.returns import discounted_sums, generalized_advantages
from agents.learning.statistics import RunningMoments, moving_magnitude
from agents.rollouts.constraints import Chance, CVaR, Mean


@pytest.mark.slow
@given(st.integers(0, 1000), st.floats(0.5, 1), st.floats(0, 1))
def test_advantages_agree_with_sb3_across_episodes_and_past_the_segment(seed, gamma, gae_lambda):
    import torch
    from gymnasium.spaces import Discrete
    from stable_baselines3.common.buffers import RolloutBuffer

    rng = np.random.default_rng(seed)
    rewards, values, ended = rng.normal(size=(7, 3)), rng.normal(size=(8, 3)), rng.random((7, 3)) < 0.3
    buffer = RolloutBuffer(7, Discrete(1), Discrete(1), "cpu", gae_lambda, gamma, n_envs=3)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[1:] = rewards, values[:-1], ended[:-1]
    buffer.compute_returns_and_advantage(torch.tensor(values[-1]), dones=ended[-1])
    ours = generalized_advantages(rewards, values[:-1], values[1:], gamma * ~ended, gae_lambda)
    assert ours == pytest.approx(buffer.advantages, abs=1e-4)


def test_each_signal_has_its_own_discount():
    assert discounted_sums(np.ones((3, 2)), np.array([1, 0.5])).tolist() == [[3, 1.75], [2, 1.5], [1, 1]]


def test_a_magnitude_starts_at_its_first_sighting_and_outlives_a_batch_of_zeros():
    assert moving_magnitude(np.array([0, 4, 4.0]), np.array([2, 0, 2.0]), 0.5).tolist() == [2, 4, 3]


def test_pid_by_hand():
    pid = PID(2, kp=2, ki=0.5, kd=4, smoothing=0.5)
    assert pid.update(np.array([1.0, -1.0])).tolist() == [2 * 0.5 + 0.5 + 4 * 0.5, 2 * -0.5]
    # A falling cost gets no derivative term, and slack in the past has left no debt in the integral.
    assert pid.update(np.array([0.0, 1.0])).tolist() == [2 * 0.25 + 0.5, 2 * 0.25 + 0.5 + 4 * 0.75]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from([0, 1e9]))
def test_running_moments_are_those_of_all_rows_whatever_their_offset(sizes, offset):
    rows, moments = offset + np.random.default_rng(0).normal(size=(sum(sizes), 2)), RunningMoments(2)
    for part in np.split(rows, np.cumsum(sizes)[:-1]):
        moments.update(part)
    assert moments.mean == pytest.approx(rows.mean(axis=0))
    assert moments.variance == pytest.approx(rows.var(axis=0), abs=1e-5)


def test_a_layout_splits_one_vector_or_a_population_and_joins_it_again():
    layout, vector = MLPLayout([2, 1, 2]), np.arange(7)
    weights, biases = layout.split(vector)
    assert [array.tolist() for array in (*weights, *biases)] == [[[0], [1]], [[3, 4]], [2], [5, 6]]
    assert layout.join(weights, biases).tolist() == vector.tolist()
    assert layout.split(np.array([vector, -vector]))[1][1].tolist() == [[5, 6], [-5, -6]]


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=8), st.integers(-2, 2))
def test_step_costs_add_up_to_an_episodes_term_for_costs_of_either_sign(costs, level):
    costs, total = np.array(costs, dtype=float), sum(costs)
    so_far = costs.cumsum() - costs
    assert Mean(1).step_costs(so_far, costs).sum() == total
    assert Chance(level, 0.1).step_costs(so_far, costs).sum() == (total > level) - (level < 0)
    assert CVaR(0.25, 1).step_costs(so_far, costs, level).sum() == 4 * (
        max(total - level, 0) - max(-level, 0)
    )


class Inner(Stateful):
    saved = ("_counts",)

    def __init__(self):
        self._counts = np.zeros(2)


class Outer(Inner):
    saved, resizable = ("inner",), ("log",)

    def __init__(self):
        super().__init__()
        self.inner, self.log = Inner(), np.zeros(0)


def test_declared_state_is_a_copy_that_covers_bases_and_parts_and_checks_shapes():
    first, second = Outer(), Outer()
    first._counts[0], first.inner._counts[1], first.log = 1, 2, np.ones(3)
    state = first.state()
    first._counts[0] = 9
    second.restore(state)
    assert [a.tolist() for a in (second._counts, second.inner._counts, second.log)] == [
        [1, 0],
        [0, 2],
        [1] * 3,
    ]
    with pytest.raises(ValueError, match="shape"):
        second.restore({**state, "counts": np.zeros(3)})
