import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from agents import Chance, CVaR, Mean
from agents.evaluation.sequences import ConfidenceSequence
from agents.learning.learner import TightenedLimits

SUPPORT, ODDS = np.array([0.0, 2, 30]), [0.8, 0.19, 0.01]
TRUE = {Mean: ((), 0.68), Chance: ((1,), 0.2), CVaR: ((0.1,), (0.09 * 2 + 0.01 * 30) / 0.1)}


def share_ever(constraint, question, runs, looks=(64, 128, 256, 512, 1024), alpha=0.05):
    samples = np.random.default_rng(0).choice(SUPPORT, (runs, looks[-1]), p=ODDS)
    return np.mean(
        [
            any(getattr(ConfidenceSequence(constraint, x[:n], (0, 30), alpha), question) for n in looks)
            for x in samples
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", TRUE)
@pytest.mark.parametrize(("question", "offset"), [("kept", -1e-9), ("broken", 0)])
def test_a_policy_on_its_limit_is_rarely_ever_shown_to_be_on_the_wrong_side(kind, question, offset):
    arguments, true = TRUE[kind]
    share = share_ever(kind(*arguments, true + offset), question, runs=150)
    assert share <= stats.binom.ppf(0.99, 150, 0.05) / 150


@pytest.mark.parametrize("kind", TRUE)
@pytest.mark.parametrize(("question", "factor"), [("kept", 2), ("broken", 0.4)])
def test_a_clear_case_is_settled(kind, question, factor):
    arguments, true = TRUE[kind]
    assert share_ever(kind(*arguments, factor * true), question, runs=10, looks=(3000,)) == 1


@pytest.mark.parametrize(
    ("constraint", "true"),
    [(Mean(0), lambda p: p), (CVaR(0.5, 0), lambda p: min(2 * p, 1))],
)
def test_looking_after_every_episode_keeps_the_level_exactly(constraint, true):
    """The chance of ever crossing, summed over all paths of a coin. The bets depend on the counts alone."""
    alpha, steps = 0.3, 24
    for p, question in itertools.product((0.1, 0.35), ("kept", "broken")):
        if isinstance(constraint, CVaR) and question == "kept":  # whose pivots depend on the order
            continue
        limited = type(constraint)(*[0.5] * isinstance(constraint, CVaR), true(p))
        mass, crossed = np.ones(1), 0.0
        for n in range(1, steps + 1):
            mass = np.convolve(mass, [1 - p, p])
            stops = [
                getattr(ConfidenceSequence(limited, 1.0 * (np.arange(n) < k), (0, 1), alpha), question)
                for k in range(n + 1)
            ]
            crossed, mass = crossed + mass[stops].sum(), np.where(stops, 0, mass)
        assert 0 < crossed <= alpha


@given(st.lists(st.floats(0, 1), min_size=1, max_size=200), st.floats(-0.1, 1.1), st.booleans())
def test_the_bounds_agree_with_the_answers(values, limit, is_cvar):
    evidence = ConfidenceSequence(CVaR(0.3, limit) if is_cvar else Mean(limit), np.array(values), (0, 1), 0.2)
    lower = evidence.lower_bound()
    assert (evidence.upper_bound() <= limit) == evidence.kept
    assert (lower is not None) == evidence.broken
    assert lower is None or limit <= lower <= max(values)


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [(Chance(0, 0.01), [1] + [0] * 199), (Mean(0.2), [0, 0, 1]), (Mean(0.6), [0.5])],
)
def test_the_episodes_needed_are_those_in_which_a_like_sample_settles_it(constraint, pattern):
    def evidence(episodes):
        return ConfidenceSequence(
            constraint, np.resize(np.array(pattern, dtype=float), episodes), (0, 1), 0.05
        )

    needed = evidence(len(pattern)).episodes_needed()
    before, after = evidence(int(0.8 * needed)), evidence(int(1.2 * needed))
    assert (before.kept or before.broken, after.kept or after.broken) == (False, True)


@pytest.mark.parametrize(("constraint", "high", "deviation"), [(Chance(0, 0.01), 1, 0), (Mean(25), 1000, 15)])
def test_a_policy_on_target_is_certified_in_about_the_planned_episodes(constraint, high, deviation):
    growth = (np.log(20) + 1.3) / 1500
    (target,) = TightenedLimits((constraint,), ((0, high),), growth).values([deviation])
    events = np.arange(100_000) < target * 100_000
    values = target + deviation * np.array([-1.0, 1.0]) if deviation else events
    assert 1000 < ConfidenceSequence(constraint, values, (0, high), 0.05).episodes_needed() < 1700
