import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit

from agents.cce.models import GROUP, Limit, Models, Samples, capacity, logistic, ridge


@pytest.mark.slow
@given(rows=st.integers(1, 12), columns=st.integers(1, 12), seed=st.integers(0, 99))
def test_ridge_agrees_with_least_squares_on_the_stacked_system(rows, columns, seed):
    rng = np.random.default_rng(seed)
    terms, values, roots = rng.normal(size=(rows, columns)), rng.normal(size=rows), rng.random(rows)
    stacked = np.vstack([terms * roots[:, None], np.eye(columns)]), np.append(values * roots, [0] * columns)
    assert ridge(terms, values, roots**2) == pytest.approx(np.linalg.lstsq(*stacked, rcond=None)[0])


@pytest.mark.parametrize(("rows", "columns", "scale"), [(200, 3, 1), (5, 20, 1), (200, 3, 100)])
def test_logistic_finds_the_same_optimum_as_scipy_even_on_separable_data(rows, columns, scale):
    rng = np.random.default_rng(0)
    terms, weights = scale * rng.normal(size=(rows, columns)), rng.random(rows)
    bad = (terms[:, 0] + rng.logistic(size=rows) > 1).astype(float)

    def loss(x):
        chances = np.clip(expit(terms @ x - 3), 1e-300, 1 - 1e-16)
        return x @ x / 2 - weights @ stats.bernoulli.logpmf(bad, chances)

    found = logistic(terms, bad, weights, -3)
    assert loss(found) < optimize.minimize(loss, found, method="Nelder-Mead").fun + 0.01


def draw(groups, dimension, rng):
    offsets = rng.normal(size=(groups, GROUP // 2, dimension))
    return np.hstack([offsets, -offsets]).reshape(-1, dimension)


def best_point(vectors, objective, limits=(), scenarios=0, replayed=False, boldness=0.0):
    """Apply the elite rule until it has converged."""
    rows, dimension = vectors.shape
    samples = Samples(vectors, np.broadcast_to(scenarios, rows), np.broadcast_to(replayed, rows))
    models = Models(np.zeros(dimension), 1.0, np.full(dimension, 9.0), samples, objective, limits)
    point, rng = np.zeros(dimension), np.random.default_rng(0)
    for spread in 0.7 ** np.arange(12):
        point = models.elite_mean(point, spread, 0.05, boldness, rng)
    return point


def test_the_luck_that_a_group_shares_and_the_units_leave_the_optimum_where_it_is():
    rng = np.random.default_rng(0)
    x = draw(200, 2, rng)
    objective = -((x[:, 0] + x[:, 1] - 1) ** 2) - (x[:, 1] + 0.5) ** 2
    luck = 1e4 * rng.normal(size=200).repeat(GROUP)
    assert best_point(x, 1e-9 * (objective + luck)) == pytest.approx([1.5, -0.5], abs=0.05)


def test_a_rare_large_loss_counts_in_full():
    """A greater x wins 49 episodes of 50, and loses on average."""
    x = draw(500, 1, np.random.default_rng(0))
    is_unlucky = np.arange(len(x)) // GROUP % 50 == 0
    assert best_point(x, x[:, 0] * np.where(is_unlucky, -200, 1)) < -1


@pytest.mark.parametrize(("boldness", "chance"), [(0, 0.05), (1, 0.2)])
def test_the_limit_binds_in_the_worst_scenario_and_replays_do_not_raise_its_level(boldness, chance):
    rng = np.random.default_rng(0)
    x = draw(4000, 1, rng)
    scenarios, replayed = rng.integers(4, size=4000).repeat(GROUP), (rng.random(4000) < 0.3).repeat(GROUP)
    logits = 2 * x[:, 0] + np.where(replayed, 0, np.where(scenarios == 2, -2, -5))
    limit = Limit((rng.random(len(x)) < expit(logits)).astype(float), target=0.05, limit=0.2)
    (best,) = best_point(x, x[:, 0], [limit], scenarios, replayed, boldness)
    assert expit(2 * best - 2) == pytest.approx(chance, rel=0.25)


def test_scenarios_count_alike_in_the_objective_however_often_they_were_played():
    x = draw(1000, 1, np.random.default_rng(0))
    scenarios = (np.arange(1000) % 10 == 0).astype(int).repeat(GROUP)
    assert best_point(x, -((x[:, 0] - 2 * scenarios) ** 2), scenarios=scenarios) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("dimension", [1, 16, 17, 1000, 100_000])
def test_a_fit_takes_whole_groups_and_bounded_memory(dimension):
    assert capacity(dimension) % GROUP == 0
    assert 64 <= capacity(dimension) <= max(64, 2**19 / dimension)
