"""Hypothesis strategies for spaces, and policies and masks for them."""

from itertools import pairwise

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatdim
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import strategies as st

from agents.policies.network import NetworkPolicy
from agents.simulators.actions import action_layout

LEAVES = [
    Discrete(3, start=-1),
    Discrete(1),
    Discrete(4, start=2, dtype=np.int32),
    MultiDiscrete([2, 5], start=[1, -3]),
    MultiDiscrete([[2, 3], [4, 2]], dtype=np.uint8),
    MultiBinary(3),
    MultiBinary([2, 2]),
    Box(-1, 1, (2, 3)),
    Box(2, 7, (1,), np.float16),
    Box(np.array([2, -np.inf, 0.0]), np.array([7, np.inf, np.inf]), dtype=np.float64),
    Box(-2, 3, (2,), np.int8),
    Box(0, 9, (), np.int64),
    Box(0, 255, (2,), np.uint8),
    Box(-1000, 5000, (1,), np.int32),
    Box(0, 1, (2,), np.bool_),
]
any_space = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("cab"), inner, min_size=1).map(lambda d: Dict(list(d.items())))
    ),
    max_leaves=4,
)


def batch_of(space, rows, seed=0):
    """Random elements, batched."""
    space.seed(seed)
    return concatenate(space, [space.sample() for _ in range(rows)], create_empty_array(space, rows))


def rows_of(space, batch):
    return list(iterate(batch_space(space, 1), batch))


def random_network(observations, actions, rng, sampling=True, activation="tanh", **fields):
    layout = action_layout(actions)
    shapes = list(pairwise([flatdim(observations), 8, layout.outputs]))
    weights = [(rng.normal(size=shape) / shape[0] ** 0.5).astype(np.float32) for shape in shapes]
    biases = [rng.normal(size=shape[1]).astype(np.float32) for shape in shapes]
    log_std = np.zeros(layout.continuous_dims, np.float32) if sampling and layout.continuous_dims else None
    head = layout.head(sampling)
    return NetworkPolicy(observations, actions, weights, biases, activation, head, log_std, **fields)


def random_masks(sizes, rows, rng):
    """About half of the actions, and at least one in each group."""
    groups = [
        (rng.random((rows, n)) < 0.3) | (rng.integers(n, size=(rows, 1)) == np.arange(n)) for n in sizes
    ]
    return np.hstack(groups)
