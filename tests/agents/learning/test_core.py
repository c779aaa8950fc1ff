"""The constraint core by itself: totals against a plain loop, and multipliers in a loop with a toy plant."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from agents import Chance, CVaR, Mean, PPOLagrangian
from agents.learning.costs import CostTracker
from agents.learning.migrations import add_inputs
from agents.learning.multipliers import Multipliers
from agents.learning.nn import Network
from agents.learning.window import Window, fold_inputs
from agents.policies.network import NetworkPolicy
from agents.rollouts.collector import Collector
from agents.rollouts.problem import CMDP
from tests.agents.sac.test_experience import Counter

AT_THE_LIMIT = SimpleNamespace(timesteps=None, cost_target=lambda limits, deviations, least: limits)


def tracker_of(constraint):
    space = Box(-1, 1, (1,))
    return CostTracker(CMDP(space, space, 1, True, {"cost": constraint}, 1.0, ("cost",), ()))


def test_each_limit_has_its_own_discount_and_its_totals_go_on_across_rollouts():
    limits = {"mean": Mean(100), "chance": Chance(5, 0.5), "tail": CVaR(0.5, 9)}
    learner = PPOLagrangian(Counter, constraints=limits, cost_gamma=0.5, seed=0).learner
    tracker, collector = CostTracker(learner.problem), Collector(learner.sampler, learner.rng)
    for _ in range(8):
        rollout = collector.collect(learner.policy(), 4, 3)
        totals = tracker.observe(rollout)[1]
        discounted = 4 * (1 - 0.5**rollout.time)  # every step costs 2
        np.testing.assert_allclose(totals, np.stack([discounted, 2 * rollout.time, discounted], axis=2))
    assert len(tracker.lengths) > 10
    np.testing.assert_allclose(tracker.totals[:, 1], 2 * tracker.lengths)


@pytest.mark.slow
@given(st.lists(st.lists(st.integers(-2, 3), min_size=1, max_size=6), min_size=8, max_size=12))
@pytest.mark.parametrize("constraint", [Mean(1), Chance(1, 0.2), Chance(-1, 0.2), CVaR(0.3, 2)])
def test_the_steps_of_whole_episodes_give_the_estimate_that_the_episodes_give(constraint, episodes):
    tracker = tracker_of(constraint)
    tracker.record(np.array([[sum(costs)] for costs in episodes], float), np.array([*map(len, episodes)]))
    before = np.concatenate([np.cumsum(costs) - costs for costs in episodes])[:, None].astype(float)
    from_steps = tracker.estimate_from_steps(before, np.concatenate(episodes)[:, None].astype(float))
    assert from_steps == pytest.approx(tracker.excess(AT_THE_LIMIT, 0).estimate, abs=1e-9)


@pytest.mark.parametrize(("size", "period"), [(16, 4), (8, 6)])
def test_an_event_counts_in_full_though_most_batches_have_none(size, period):
    """One event in every few batches is over a limit of 1%, rare or not: the errors must say so."""
    tracker, errors = tracker_of(Chance(0, 0.01)), []
    for batch in range(60):
        tracker.record(np.eye(size, 1) * (batch % period == 0), np.ones(size))
        errors += [tracker.excess(AT_THE_LIMIT, batch / 250).relative]
    assert np.mean(errors) > 0.4


@pytest.mark.parametrize(("period", "is_over"), [(55, True), (450, False)])
def test_a_run_of_few_episodes_moves_a_multiplier_the_right_way(period, is_over):
    """The target allows one bad episode in 133. Quiet spells must not outvote the few that come."""
    tracker, errors = tracker_of(Chance(0, 0.05)), []
    plan = SimpleNamespace(timesteps=450, cost_target=lambda limits, *_: 0.15 * limits)
    for episode in range(450):
        tracker.record(np.full((1, 1), float(episode % period == 20)), np.ones(1))
        errors += [tracker.excess(plan, episode / 450).relative]
    assert (np.mean(errors) > 0) == is_over


@pytest.mark.parametrize("needed", [0.05, 0.5, 5])
def test_the_multiplier_finds_the_price_at_which_a_lagging_policy_is_on_target(needed):
    """The policy follows the multiplier with a lag, and a fifth of its episodes are bad at ``needed``."""
    rng, tracker, multipliers = np.random.default_rng(0), tracker_of(Chance(0, 0.2)), Multipliers(1)
    learned, chances = 0.0, []
    for progress in np.linspace(0, 1, 250):
        chances.append(1 / (1 + 4 * np.exp(2 * (learned - np.log(needed)))))
        tracker.record((rng.random((64, 1)) < chances[-1]).astype(float), np.ones(64))
        learned += 0.2 * (np.log(multipliers.control(tracker.excess(AT_THE_LIMIT, progress))[0]) - learned)
    assert np.mean(chances[-50:]) == pytest.approx(0.2, abs=0.02)


def test_a_path_runs_from_cautious_to_bold_through_the_policy_at_the_centre():
    window = Window(2, 0.7, np.random.default_rng(0))
    assert (np.diff(window.path(), axis=0) < 0).all()
    assert window.inputs().tolist() in window.path().tolist()
    assert window.inputs(window.draw(100)).max() < window.path().max()


def test_a_folded_network_and_one_with_added_inputs_give_the_same_outputs():
    rng, space = np.random.default_rng(0), Box(-9, 9, (3,))
    observations, seen = rng.normal(size=(4, 3)).astype("f4"), rng.normal(size=(4, 2)).astype("f4")
    wide, narrow = (Network([inputs, 6, 3], "relu", rng, 1) for inputs in (5, 3))
    population = NetworkPolicy(
        space, space, *fold_inputs(wide.weights, wide.biases, seen), "relu", "gaussian"
    )
    assert population.outputs(observations) == pytest.approx(
        wide.forward(np.hstack([observations, seen])), 1e-4
    )

    state = narrow.state()
    add_inputs(state, after=2, count=2, width=6)
    wide.restore(state)
    inputs = np.insert(observations, [2, 2], seen, axis=1)
    assert wide.forward(inputs) == pytest.approx(narrow.forward(observations), 1e-5)
