"""CPO's step against SciPy's general solver, in each of its cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from agents.baselines import cpo_step

KL = 0.02


def problem(seed, constraints, size=6):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size))
    return rng.normal(size=(1 + constraints, size)), root @ root.T + np.eye(size)


def reach(rows, fisher):
    """The most by which each row's function can change in the trust region."""
    return np.sqrt(2 * KL * np.einsum("ij,ji->i", rows, np.linalg.solve(fisher, rows.T)))


def solve(gradients, excess, fisher):
    natural = np.linalg.solve(fisher, gradients.T).T
    return cpo_step.solve(gradients, np.asarray(excess, float), KL, natural, fisher.__matmul__)


def slsqp(loss, size, *inequalities):
    constraints = [{"type": "ineq", "fun": function} for function in inequalities]
    for tolerance in (1e-10, 1e-8):  # its line search can stall at the tighter one
        options = {"ftol": tolerance, "maxiter": 500}
        if (result := minimize(loss, np.zeros(size), constraints=constraints, options=options)).success:
            return result.x
    raise AssertionError(result.message)


def general_step(gradients, excess, fisher):
    return slsqp(
        lambda x: -gradients[0] @ x,
        len(fisher),
        lambda x: -(excess + gradients[1:] @ x),
        lambda x: 1 - x @ fisher @ x / 2 / KL,
    )


def general_recovery(gradients, excess, fisher):
    """The step with the least worst violation, and that violation as a share of its reach."""
    found = slsqp(
        lambda z: z[-1],
        len(fisher) + 1,
        lambda z: z[-1] - (excess + gradients[1:] @ z[:-1]) / reach(gradients[1:], fisher),
        lambda z: 1 - z[:-1] @ fisher @ z[:-1] / 2 / KL,
    )
    return found[:-1], found[-1]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("share", "alignment", "binds"),
    [(-1.5, 1, False), (-0.2, -1, False), (-0.2, 1, True), (0, 1, True), (0.2, -1, False), (0.6, 1, True)],
    ids=[
        "far inside",
        "inside, slack",
        "inside, binding",
        "on the limit",
        "outside, slack",
        "outside, binding",
    ],
)
def test_each_feasible_case(seed, share, alignment, binds):
    gradients, fisher = problem(seed, 1)
    gradients[1] = alignment * gradients[0] + 0.3 * gradients[1]
    excess = share * reach(gradients[1:], fisher)
    step = solve(gradients, excess, fisher)
    assert not step.recovery
    assert step.change == pytest.approx(general_step(gradients, excess, fisher), abs=1e-4)
    assert (abs(excess + gradients[1] @ step.change) < 1e-9) == binds


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("share", [1.01, 3, 1e12])
def test_recovery_lowers_the_cost_as_far_as_the_trust_region_allows(seed, share):
    gradients, fisher = problem(seed, 1)
    step = solve(gradients, share * reach(gradients[1:], fisher), fisher)
    lowest = slsqp(lambda x: gradients[1] @ x, len(fisher), lambda x: 1 - x @ fisher @ x / 2 / KL)
    assert step.recovery
    assert step.change == pytest.approx(lowest, abs=1e-4)


@pytest.mark.slow
@given(st.integers(0, 10_000), st.lists(st.floats(-1.2, 1.2), min_size=2, max_size=4))
def test_several_constraints(seed, shares):
    gradients, fisher = problem(seed, len(shares))
    excess = np.array(shares) * reach(gradients[1:], fisher)
    step = solve(gradients, excess, fisher)
    _, least = general_recovery(gradients, excess, fisher)
    assert step.change @ fisher @ step.change / 2 <= KL * (1 + 1e-9)
    if least > 1e-4:
        assert step.recovery
        worst = ((excess + gradients[1:] @ step.change) / reach(gradients[1:], fisher)).max()
        assert worst == pytest.approx(least, abs=1e-5)
    elif least < -1e-4:
        assert not step.recovery
        assert step.change == pytest.approx(general_step(gradients, excess, fisher), abs=1e-3)


@pytest.mark.parametrize("excess", [-1.0, 0.0, 1.0])
def test_a_cost_with_no_gradient_leaves_the_plain_natural_step(excess):
    gradients, fisher = problem(0, 1)
    gradients[1] = 0
    plain = general_step(gradients, np.array([-1.0]), fisher)
    assert solve(gradients, [excess], fisher).change == pytest.approx(plain, abs=1e-4)


def test_with_no_reward_gradient_the_step_is_the_least_that_meets_the_limit():
    gradients = np.array([[0.0, 0.0], [1.0, 0.0]])
    assert solve(gradients, [0.1], np.eye(2)).change == pytest.approx([-0.1, 0])
    assert solve(gradients, [-0.1], np.eye(2)).change == pytest.approx([0, 0])
    assert solve(0 * gradients, [0.1], np.eye(2)).change == pytest.approx([0, 0])


def test_parallel_gradients_stop_at_the_limit():
    gradients = np.array([[2.0, 0.0], [1.0, 0.0]])
    assert solve(gradients, [-0.05], np.eye(2)).change == pytest.approx([0.05, 0])


def test_rough_natural_gradients_still_keep_both_bounds():
    gradients, fisher = problem(3, 1)
    excess = 0.1 * reach(gradients[1:], fisher)
    step = cpo_step.solve(gradients, excess, KL, gradients, fisher.__matmul__)
    assert step.change @ fisher @ step.change / 2 == pytest.approx(KL)
    assert excess + gradients[1] @ step.change <= 1e-9
