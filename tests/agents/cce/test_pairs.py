from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents.cce.gaussian import Gaussian
from agents.cce.pairs import MirroredStrategies, PairedElites

ELITES = partial(PairedElites, elite_fraction=0.25)
HIGH = np.exp([4.0])


def asked(kind):
    search = kind(np.zeros(3), 1, np.random.default_rng(0))
    return search, search.ask(4, 1.0)


def step_towards(samples, elites):
    """From a mean of zero: a weight of 1 / sqrt(4 * pairs with an elite) on each such pair."""
    return samples[elites].sum(axis=0) / np.sqrt(4 * len(elites))


# Four pairs. The differences are (4, 3, 2, 1) in the objective and (1, -1, -1, 1) in the cost.
OBJECTIVE = np.array([4.0, 3, 2, 1, 0, 0, 0, 0])
COST = np.array([[1.0, 0, 0, 1, 0, 1, 1, 0]])


@pytest.mark.parametrize(
    ("multiplier", "elites"),
    [
        (0.2, [0, 1]),  # a threshold of 2.5: all are within it, and the best lead
        (4, [1, 2]),  # 0.1: the best of the cheaper sample of each pair
        (30, [1, 2, 4, 7]),  # -1.5: none is within it, and those tie as the safest
    ],
)
def test_the_mean_moves_to_the_best_samples_within_the_threshold(multiplier, elites):
    search, samples = asked(ELITES)
    search.tell(OBJECTIVE, COST, np.array([multiplier]), 0.5, False)
    assert search.mean == pytest.approx(0.5 * step_towards(samples, elites), abs=1e-6)


def test_with_too_few_within_the_threshold_the_safest_lead_whatever_they_earn():
    search, samples = asked(ELITES)
    search.tell(OBJECTIVE, np.array([[9.0, 3, 0, 1, 0, 0, 0, 0]]), HIGH, 1.0, True)
    assert search.mean == pytest.approx(step_towards(samples, [4, 5]), abs=1e-6)


def test_evolution_strategies_follow_the_gradient_of_the_lagrangian():
    search = MirroredStrategies(np.zeros(2), 1, np.random.default_rng(0))
    samples = search.ask(20_000, 1.0)
    search.tell(3 * samples[:, 0], 50 * samples[None, :, 1], np.array([2.0]), 1.0, False)
    assert search.mean[1] / search.mean[0] == pytest.approx(-2, rel=0.05)


@pytest.mark.parametrize("kind", [ELITES, MirroredStrategies])
@given(
    units=st.tuples(*[st.sampled_from([2.0**-30, 1, 2.0**30])] * 2),
    luck=st.lists(st.integers(-99, 99), min_size=4, max_size=4),
    multiplier=st.floats(0.02, 50),
)
def test_units_and_the_luck_that_a_pair_shares_change_nothing(kind, units, luck, multiplier):
    (plain, _), (other, _) = asked(kind), asked(kind)
    plain.tell(OBJECTIVE, COST, np.array([multiplier]), 0.5, False)
    other.tell(
        units[0] * (OBJECTIVE + luck * 2), units[1] * (COST - luck * 2), np.array([multiplier]), 0.5, False
    )
    assert other.mean == pytest.approx(plain.mean, abs=1e-6)


@pytest.mark.parametrize("kind", [ELITES, MirroredStrategies])
@pytest.mark.parametrize(
    ("has_varied", "is_over", "moves"), [(True, False, False), (True, True, True), (False, False, True)]
)
def test_on_a_plateau_it_wanders_only_if_it_is_lost(kind, has_varied, is_over, moves):
    search, _ = asked(kind)
    search.tell(OBJECTIVE * has_varied, np.zeros((1, 8)), HIGH, 0.5, is_over)
    before = search.mean
    search.ask(4, 1.0)
    search.tell(np.zeros(8), np.zeros((1, 8)), HIGH, 0.5, is_over)
    assert (search.mean != before).any() == moves


@pytest.mark.parametrize("kind", [ELITES, MirroredStrategies])
@pytest.mark.parametrize(("is_over", "moves"), [(False, False), (True, True)])
def test_where_the_objective_is_flat_only_a_missed_aim_lets_the_cost_steer(kind, is_over, moves):
    search, _ = asked(kind)
    search.tell(OBJECTIVE, COST, HIGH, 0.5, is_over)
    before = search.mean
    search.ask(4, 1.0)
    search.tell(np.zeros(8), COST, HIGH, 0.5, is_over)
    assert (search.mean != before).any() == moves


@pytest.mark.parametrize("kind", [ELITES, MirroredStrategies])
def test_it_retreats_once_a_missed_limit_has_long_shown_no_difference(kind):
    search, _ = asked(kind)
    search.tell(OBJECTIVE, COST, HIGH, 0.5, True)
    shrunk = []
    for is_over in [*[True] * 17, False]:
        before = search.mean
        search.ask(4, 1.0)
        search.tell(OBJECTIVE, np.ones((1, 8)), HIGH, 0.5, is_over)
        shrunk.append(np.allclose(search.mean, 0.9 * before))
    assert shrunk == [False] * 15 + [True, True, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_offsets_are_numpys_own_numbers(dtype):
    ours, theirs = np.random.default_rng(0), np.random.default_rng(0)
    offsets = Gaussian(np.zeros(3001, dtype)).draw(ours, 51, 1.0)
    assert offsets == pytest.approx(theirs.standard_normal((51, 3001), dtype), rel=1e-6)
    assert ours.random() == theirs.random()
