"""The compiled forward pass gives what NumPy's does."""

from itertools import pairwise

import numpy as np
import pytest
from gymnasium.spaces import Box

from agents.policies import single_row
from agents.policies.lanes import ROWS
from agents.policies.network import NetworkPolicy, flat_network


@pytest.mark.parametrize("widths", [(1, 1), (3, 16, 2), (32, 17, 33, 5), (61, 64, 15, 20)])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("is_compiled", [True, False])
def test_any_widths_and_rows_give_numpys_outputs(widths, activation, is_compiled):
    rng = np.random.default_rng(0)
    weights = [rng.normal(0, 0.3, (2, *shape)).astype(np.float32) for shape in pairwise(widths)]
    biases = [rng.normal(0, 1, (2, width)).astype(np.float32) for width in widths[1:]]
    policy = NetworkPolicy(
        Box(-9, 9, widths[:1]), Box(-1, 1, widths[-1:]), weights, biases, activation, "tanh"
    )
    observations = rng.normal(0, 1, (2 * ROWS, widths[0])).astype(np.float32)
    expected = policy.outputs(observations)[ROWS:]

    network, first_rows = flat_network(policy), set()
    forward = single_row.forward if is_compiled else single_row.forward.py_func
    for rows in range(1, ROWS + 1):
        assert all(single_row.set_input(network, row, observations[ROWS + row]) for row in range(rows))
        assert forward(network, 1, rows)
        assert network.units[:rows, : widths[-1]] == pytest.approx(expected[:rows], abs=2e-5)
        first_rows.add(network.units[0, : widths[-1]].tobytes())
    assert len(first_rows) == 1 or not is_compiled  # A row's rounding does not depend on its neighbours.


def test_tanh_is_numpys_for_small_and_large_numbers():
    numbers = np.concatenate([np.linspace(-20, 20, 4001), [1e-30, -1e-9, 1e38, -np.inf]])
    found = np.array([single_row._tanh(number) for number in numbers])
    assert found == pytest.approx(np.tanh(numbers), rel=1e-9, abs=0)
    assert np.abs(found.astype(np.float32)).max() == 1
