import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from agents.cce import Optimizer
from agents.cce.elites import at_most, elite_weights


def search(objective, constraints, start, limits=(), iterations=300, **settings):
    optimizer = Optimizer(start, 2.0, limits, **{"seed": 0, **settings})
    for _ in range(iterations):
        x = optimizer.ask()
        optimizer.tell(objective(x.T), np.transpose(constraints(x.T)))
    return optimizer


def test_with_no_limit_it_finds_the_peak():
    found = search(lambda x: -((x - 3) ** 2).sum(axis=0), lambda x: [], np.zeros(5))
    np.testing.assert_allclose(found.mean, 3, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_from_an_infeasible_start_it_reaches_the_edge_of_the_disc(seed):
    found = search(lambda x: x[0] + x[1], lambda x: [(x**2).sum(axis=0)], [6, 5], [2], seed=seed)
    assert found.best_is_feasible
    assert found.best_objective == pytest.approx(2, abs=1e-3)
    np.testing.assert_allclose(found.mean, 1, atol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_with_two_active_constraints_it_agrees_with_slsqp(seed):
    def objective(x):
        return -((x[0] - 2) ** 2) - (x[1] - 1) ** 2

    def constraints(x):
        return np.array([x[0] ** 2 - x[1], 100 * (x[0] + x[1] - 2)])

    exact = minimize(
        lambda x: -objective(x), [0, 0], constraints={"type": "ineq", "fun": lambda x: -constraints(x)}
    )
    np.testing.assert_allclose(constraints(exact.x), 0, atol=1e-4)
    np.testing.assert_allclose(
        search(objective, constraints, [0, 0], [0, 0], seed=seed).best, exact.x, atol=1e-3
    )


def test_samples_stay_within_bounds():
    found = search(lambda x: x[0] - x[1], lambda x: [], [0, 0], bounds=(-1, [0.5, 9]), iterations=80)
    np.testing.assert_allclose(found.best, [0.5, -1])


def test_two_updates_follow_equation_3_and_its_schedules():
    settings = {
        "step": 0.5,
        "step_decay": 1,
        "mixing": 0.4,
        "mixing_decay": 0.5,
        "growth": 1,
        "objective_floor": 0,
    }
    optimizer = Optimizer([1.0, -2.0], [0.5, 3.0], [0], population=10, seed=0, **settings)
    eta = np.array([[1, -2], [1.25, 13]])
    for level in (1, 2):
        x = optimizer.ask()
        assert len(x) == 10 * level
        g = np.arange(1.0, len(x) + 1)
        h = np.where(g == g.max(), 1.0, -1.0)  # the best sample is infeasible
        optimizer.tell(g, h)
        weights = g * (h < 0) * (g >= g.max() - 2 * level)
        statistics = np.array([x, x**2]).swapaxes(1, 2)
        alpha, mixing = 0.5 / level, 0.4 / level**0.5
        elite = statistics @ weights / weights.sum()
        eta = alpha * elite + (1 - alpha) * (mixing * statistics.mean(axis=2) + (1 - mixing) * eta)
        np.testing.assert_allclose([optimizer.mean, optimizer.mean**2 + optimizer.deviation**2], eta)


@pytest.mark.parametrize(
    ("excess", "expected"),
    [
        ([5, 1, 2, 4, 3], [0, 2, 3, 0, 0]),  # none feasible: the two least violating, weighted by G
        ([-1, 1, 2, 4, 3], [1, 2, 0, 0, 0]),  # one feasible is fewer than rho * n
        ([-9, 0, 2, -1, 3], [0, 2, 0, 4, 0]),  # enough: the best two feasible
        ([1, 1, 1, 1, 1], [1, 1, 1, 1, 1]),  # a tie is never broken by G
        ([0.5, 1, 9, 1, 9], [1, 1.5, 0, 1.5, 0]),  # two share the last place, at their mean G of 3
    ],
)
def test_the_elite_rule_by_hand(excess, expected):
    weights = elite_weights(np.arange(1.0, 6), np.array(excess, dtype=float), 0.4, 0)
    np.testing.assert_allclose(weights, np.array(expected) / sum(expected))


def test_the_smoothed_indicator_is_continuous():
    assert at_most(np.array([0, 1, 1.05, 1.1, 2]), 1, 0.1) == pytest.approx([1, 1, 0.5, 0, 0])


values = st.lists(st.sampled_from([-3, -1e-9, 0, 1e-9, 1, 1e6]), min_size=6, max_size=6)


@given(values, values, values, st.sampled_from([0, 1e-6, 0.5]), st.floats(0.01, 1))
def test_any_finite_values_keep_the_distribution_finite(g, first, second, smoothing, fraction):
    optimizer = Optimizer([0], 1, [0, 0], population=6, smoothing=smoothing, elite_fraction=fraction, seed=0)
    x = optimizer.ask()
    optimizer.tell(g, np.transpose([first, second]))
    assert abs(optimizer.mean[0]) <= abs(x).max()
    assert 0 < optimizer.deviation[0] < np.inf


def test_a_bad_tell_changes_nothing():
    optimizer = Optimizer([0], 1, [0], population=3, seed=0, objective_floor=0)
    with pytest.raises(ValueError, match="ask"):
        optimizer.tell([1, 2, 3], [0, 0, 0])
    optimizer.ask()
    for g, h, words in [
        ([1, 2], [0, 0, 0], "objective must have shape"),
        ([1, 2, np.nan], [0, 0, 0], "finite"),
        ([1, 2, 3], [], "constraints must have shape"),
        ([1, 2, -3], [0, 0, 0], "objective_floor"),
    ]:
        with pytest.raises(ValueError, match=words):
            optimizer.tell(g, h)
    optimizer.tell([1, 2, 3], [0, 0, 0])
    assert (optimizer.iteration, optimizer.best_objective) == (1, 3)
