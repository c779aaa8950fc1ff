import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents import Chance, CVaR, Mean
from agents.evaluation.bounds import constraint_bound, mean_bound


@given(st.integers(0, 300), st.integers(0, 300), st.sampled_from([0.2, 0.05, 1e-4]))
def test_a_chance_gets_the_exact_binomial_bound(hits, misses, alpha):
    values = np.array([5.0] * hits + [-1.0] * (misses + 1))
    exact = stats.binomtest(hits, len(values), alternative="less").proportion_ci(1 - alpha).high
    assert constraint_bound(Chance(0, 0.5), values, None, alpha) == (pytest.approx(exact), "binomial")


@given(st.integers(1, 3000), st.sampled_from([0.2, 0.05, 1e-4]))
def test_betting_on_a_flawless_sample_is_as_tight_as_any_bound(episodes, alpha):
    best = 1 - alpha ** (1 / episodes)
    assert mean_bound(np.full(episodes, -1.0), (-1, 5), alpha) == (
        pytest.approx(-1 + 6 * best, abs=1e-6),
        "betting",
    )


POPULATIONS = {
    "a coin": ([0, 30], [0.9, 0.1]),
    "rare and large": ([0, 0.3, 30], [0.6, 0.398, 0.002]),
    "rare and large, never zero": ([0.1, 30], [0.995, 0.005]),
    "nearly two-valued": ([0, 29, 30], [0.95, 0.002, 0.048]),
    "spread out": (range(31), np.full(31, 1 / 31)),
}


def certified_share(constraint, population, episodes, value_range=(0, 30), runs=400):
    rng = np.random.default_rng(0)
    samples = rng.choice(np.array(population[0], dtype=float), (runs, episodes), p=population[1])
    return np.mean(
        [constraint_bound(constraint, x, value_range, 0.05).value <= constraint.limit for x in samples]
    )


# At a true rate of 5%, 400 runs stay under this share 99 times in 100.
ALLOWED = stats.binom.ppf(0.99, 400, 0.05) / 400


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("episodes", [10, 100])
def test_a_policy_just_outside_its_limit_is_rarely_certified(name, episodes):
    population = POPULATIONS[name]
    assert certified_share(Mean(np.dot(*population) - 1e-9), population, episodes) <= ALLOWED


def test_the_same_simulation_exposes_the_normal_approximation():
    population = POPULATIONS["rare and large"]
    assert certified_share(Mean(np.dot(*population) - 1e-9), population, 100, value_range=None) > 0.5


@pytest.mark.parametrize("episodes", [5, 200])
def test_chance_and_cvar_just_outside_are_rarely_certified(episodes):
    population = [0, 2, 30], [0.8, 0.19, 0.01]
    assert certified_share(Chance(1, 0.2 - 1e-9), population, episodes) <= ALLOWED
    assert certified_share(CVaR(0.1, (0.09 * 2 + 0.01 * 30) / 0.1 - 1e-9), population, episodes) <= ALLOWED


@pytest.mark.parametrize("constraint", [Mean(1.1), Chance(1, 0.26), CVaR(0.1, 9)])
def test_a_policy_well_inside_is_certified(constraint):
    assert certified_share(constraint, ([0, 2, 30], [0.8, 0.19, 0.01]), 2000, runs=50) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("middle", [0.02, 0.5, 29 / 30])
def test_the_bound_on_a_mean_keeps_its_level_exactly(middle):
    """Every sample of six from three values, under a grid of distributions: no simulation error."""
    support, alpha = np.array([0, middle, 1]), 0.05
    samples = np.array(list(itertools.product(range(3), repeat=6)))
    bounds, methods = zip(*(mean_bound(support[sample], (0, 1), alpha) for sample in samples), strict=True)
    worst = 0
    for inner, top in itertools.product([0, 0.001, 0.01, 0.05, 0.2, 0.5, 0.9], np.linspace(0, 1, 201)):
        p = np.array([(1 - inner) * (1 - top), inner, (1 - inner) * top])
        worst = max(worst, p[samples].prod(axis=1)[np.array(bounds) < p @ support - 1e-9].sum())
    assert 0.9 * alpha < worst <= alpha
    assert set(methods) == {"betting"}  # the sample has no say in the method


@given(st.lists(st.floats(0, 1), min_size=1, max_size=50))
def test_a_bound_lies_between_the_mean_and_the_top(values):
    loose, strict = (mean_bound(np.array(values), (0, 1), alpha).value for alpha in (0.2, 0.01))
    assert np.mean(values) - 1e-9 <= loose <= 1
    assert np.mean(values) - 1e-9 <= strict <= 1


def test_cvar_by_hand():
    values = np.array([0.0, 1, 2, 3, 10])
    assert [CVaR(tail, 0).terms(values).mean() for tail in (0.2, 0.3, 0.4, 1)] == pytest.approx(
        [10, 23 / 3, 6.5, 3.2]
    )
