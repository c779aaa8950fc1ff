"""Sweeps that stop early give what products of matrices over the whole horizon do."""

import numpy as np
import pytest

from agents.vpg.kernels import value_sweep, visit_sweep


@pytest.mark.parametrize("has_trap", [False, True])
@pytest.mark.parametrize("gamma", [1.0, 0.9])
def test_a_horizon_far_past_every_ending(has_trap, gamma):
    rng, horizon = np.random.default_rng(0), 600
    model, rewards = 0.6 * rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2))
    start, policy = np.eye(4)[0], rng.dirichlet(np.ones(2), 4)
    if has_trap:  # Only an action that is never taken leads to a state in which episodes go on.
        model[..., 3], policy[0] = 0, (1, 0)
        model[3], model[0, 1] = np.eye(4)[3], np.eye(4)[3]
    visits = [start]
    for _ in range(horizon - 1):
        visits.append(np.einsum("s,sa,sat->t", visits[-1], policy, model))
    expected, values = np.zeros((4, 2)), np.zeros(4)
    for time in reversed(range(horizon)):
        q = rewards + gamma * model @ values
        values = (policy * q).sum(axis=1)
        expected += gamma**time * visits[time][:, None] * q

    pairs, next_states = model.reshape(8, 4).nonzero()
    edges = pairs.copy(), next_states.copy(), model.reshape(8, 4)[pairs, next_states]
    found = visit_sweep(start, policy, *edges, horizon)
    assert found == pytest.approx(np.array(visits), abs=1e-15)
    assert not found[200:].any()
    assert value_sweep(found, policy, *edges, rewards, gamma) == pytest.approx(expected, rel=1e-12)
