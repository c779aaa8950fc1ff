"""Snapshots give back what plain copies would, in whichever way they are kept."""

import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.utils.env_checker import data_equivalence

from agents.base import spaces
from agents.simulators.simulator import NotFiniteError, Snapshots

PAIR = Dict(level=Box(0, 1, (2, 3)), flow=Box(0, 1, (1,), np.float64))


@pytest.mark.parametrize(
    "space", [Box(0, 1, (3,)), Box(0, 1, (200,)), PAIR, Dict(a=PAIR), Tuple([PAIR, Discrete(3)]), Discrete(3)]
)
@pytest.mark.parametrize("widened", [(), (0,), (1,), (3, 4)])
def test_snapshots_agree_with_deep_copies(space, widened):
    space.seed(0)
    snapshots, taken, copies = Snapshots(space), [], []
    for step in range(7):
        observation = spaces.map_leaves(lambda x: np.array(x, order="F"), space.sample())
        if step in widened:
            observation = spaces.map_leaves(lambda x: x.astype(float), observation)
        copies.append(copy.deepcopy(observation))
        taken.append(snapshots.take(observation, from_reset=step == 0))
        spaces.map_leaves(lambda x: x.fill(0), observation)  # as a simulator that reuses its arrays does

    assert data_equivalence(list(map(snapshots.observation, taken)), copies, exact=True)
    assert data_equivalence(snapshots.stack(taken), spaces.stack(space, copies), exact=True)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"flow": np.array([np.nan])}, NotFiniteError, r"NaN as observation\['flow'\]"),
        ({"level": np.zeros((3, 2), np.float32)}, ValueError, r"shape \(3, 2\)"),
        ({"flow": None}, ValueError, "has None"),
    ],
)
def test_a_late_fault_is_refused(change, error, words):
    snapshots = Snapshots(PAIR)
    for _ in range(3):
        snapshots.take(PAIR.sample())
    with pytest.raises(error, match=words):
        snapshots.take(PAIR.sample() | change)
