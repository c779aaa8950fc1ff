import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog

import safe_envs
from agents.exact import InfeasibleLimitError, Problem
from agents.policies.distributions import softmax
from agents.vpg import (
    KL,
    Entropy,
    Hellinger,
    LeastEigenvalue,
    LogBarrier,
    Penalty,
    Reward,
    TotalVariation,
    Wasserstein,
)
from safe_envs.tabular import TabularCMDP

LAKE = "CostlyFrozenLake-v0"
POLICY = np.random.default_rng(0).dirichlet(np.ones(4), size=16)
DISCOUNTED = {"gamma": 0.95, "cost_gamma": 0.95}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "terms", "optima"),
    [
        (LAKE, {}, {0: 0.1332, 1: 0.2724, 2: 0.3312, 4: 0.4291, None: 0.7442}),
        (LAKE, DISCOUNTED, {0: 0.0490, 1: 0.1079, 2: 0.1439, 4: 0.1805, None: 0.1805}),
        ("CostlyFrozenLake8x8-v0", {}, {4: 0.3434, None: 0.9132}),
    ],
)
def test_the_known_optima(env_id, terms, optima):
    for limit, optimum in optima.items():
        best = Problem(env_id, cost_limit=limit, **terms).solve()
        assert best.reward == pytest.approx(optimum, abs=5e-5)
        assert best.feasible


def test_gymnasiums_tables():
    assert Problem("FrozenLake-v1").solve().reward == pytest.approx(0.7442, abs=5e-5)
    assert Problem("CliffWalking-v1", horizon=50).solve().reward == -13
    assert Problem("CliffWalking-v1").solve().reward == pytest.approx(-(1 - 0.99**13) / 0.01)
    assert Problem("Taxi-v4").solve().reward == pytest.approx(7.93)


def random_model(rng, states=5, actions=3):
    moves = rng.dirichlet(np.full(states, 0.5), size=states * actions)
    continuing = sparse.csr_array(moves * (rng.random(moves.shape) < 0.9))
    rewards, costs = rng.normal(size=(2, states, actions))
    start = rng.dirichlet(np.ones(states))
    return TabularCMDP(sparse.csr_array(moves), continuing, rewards, costs, start, np.zeros(states, bool))


@pytest.mark.slow
@given(st.integers(0, 10_000), st.sampled_from([(0.9, 0.9, None), (1, 1, 6), (0.7, 1, 6), (1, 0.8, 1)]))
def test_the_optimum_equals_a_general_solvers(seed, terms):
    gamma, cost_gamma, horizon = terms
    rng = np.random.default_rng(seed)
    model, limit, steps = random_model(rng), rng.normal(-1, 2), horizon or 1
    leaving, arriving = np.kron(np.eye(5), np.ones(3)), model.continuing.toarray().T
    balance = np.kron(np.eye(steps), leaving) - np.kron(np.eye(steps, k=-1) if horizon else gamma, arriving)
    reference = linprog(
        -np.kron(gamma ** np.arange(steps), model.rewards.ravel()),
        [np.kron(cost_gamma ** np.arange(steps), model.costs.ravel())],
        [limit],
        balance,
        np.pad(model.start, (0, 5 * (steps - 1))),
    )
    problem = Problem(model, gamma=gamma, cost_gamma=cost_gamma, horizon=horizon, cost_limit=limit)
    if reference.status == 2:
        with pytest.raises(InfeasibleLimitError):
            problem.solve()
    else:
        assert reference.status == 0
        assert problem.solve().reward == pytest.approx(-reference.fun, abs=1e-6)
        assert problem.solve().feasible


def test_an_occupancy_worked_by_hand():
    lake = {"desc": ["SCG"], "is_slippery": False}
    right = np.tile([0.0, 0, 1, 0], (3, 1))
    outcome = Problem(LAKE, gamma=0.5, cost_limit=None, env_kwargs=lake).evaluate(right)
    np.testing.assert_allclose(outcome.occupancy.states, [0.5, 0.25, 0])
    assert (outcome.reward, outcome.cost) == (0.5, 1.0)


def test_values_agree_with_played_episodes():
    envs, rng = gym.make_vec(LAKE, 20_000), np.random.default_rng(0)
    problem = Problem(LAKE)
    timed = problem.solve().policy
    states, going, totals = envs.reset(seed=0)[0], np.ones(20_000), np.zeros(2)
    for policy in timed:
        actions = (policy.cumsum(axis=1)[states, :3] < rng.random((20_000, 1))).sum(axis=1)
        states, rewards, terminated, _, info = envs.step(actions)
        totals += np.array([rewards, info["cost"]]) @ going / 20_000
        going *= ~terminated
    assert totals == pytest.approx([problem.solve().reward, 2.0], rel=0.04)


@pytest.mark.parametrize("terms", [{}, {"horizon": 7}, {"gamma": 1.0}], ids=str)
@pytest.mark.parametrize("parametrization", ["softmax", "direct"])
def test_the_gradient_matches_finite_differences(terms, parametrization):
    problem = Problem(LAKE, Entropy() + 2 * Reward() + LogBarrier(3, 0.2), **terms)
    direction = np.random.default_rng(1).normal(size=(16, 4))
    direction -= direction.mean(axis=1, keepdims=True)

    def value(step):
        direct = parametrization == "direct"
        moved = POLICY + step * direction if direct else softmax(np.log(POLICY) + step * direction)
        return problem.evaluate(moved).value

    slope = np.vdot(problem.gradient(POLICY, parametrization), direction)
    assert slope == pytest.approx((value(1e-6) - value(-1e-6)) / 2e-6, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "utility",
    [
        Entropy(),
        Entropy("pairs"),
        Reward() + LogBarrier(2, 0.05),
        LogBarrier(-1, knee=2) + 9 * Reward(),
        Reward(np.arange(16) / 99) + Penalty(1),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "terms", [{}, {"cost_limit": 0.5, "horizon": 15}, {"cost_limit": 0, **DISCOUNTED}], ids=str
)
def test_the_convex_optimum_has_no_better_tangent(utility, terms):
    problem = Problem(LAKE, utility, **terms)
    best = problem.solve()
    assert best.feasible
    # The bound grows as the square root of the solver's own gap, which may be 5e-5.
    assert abs(problem.gap_bound(best.policy)) < 5e-5**0.5


@pytest.mark.parametrize("distance", [KL, TotalVariation, Hellinger])
def test_imitations_optimum_is_the_demonstrators_occupancy(distance):
    shown = Problem(LAKE, Entropy()).occupancy(POLICY)
    assert shown.pairs.sum() < 0.5  # most episodes end in a hole
    best = Problem(LAKE, distance(shown.pairs, smoothing=1e-8)).solve()
    np.testing.assert_allclose(best.occupancy.pairs, shown.pairs, atol=1e-4)


def test_the_least_eigenvalues_optimum_worked_by_hand():
    # Two actions that both stay put: x * 1 and (2 - x) * 4 meet at 1.6.
    stay = sparse.csr_array(np.ones((2, 1)))
    model = TabularCMDP(stay, stay, np.zeros((1, 2)), np.zeros((1, 2)), np.ones(1), np.zeros(1, bool))
    best = Problem(model, LeastEigenvalue([[[1, 0], [0, 2]]]), gamma=0.5).solve()
    assert best.value == pytest.approx(1.6, abs=1e-6)


@pytest.mark.slow
def test_the_wasserstein_optimum_worked_by_hand():
    # On a line of three states, the walker starts at 0 and can reach 1 but never 2, where mu lies.
    moves = sparse.csr_array(np.eye(3)[[0, 1, 0, 1, 2, 2]])
    model = TabularCMDP(moves, moves, np.zeros((3, 2)), np.zeros((3, 2)), np.eye(3)[0], np.zeros(3, bool))
    line = np.abs(np.subtract.outer(range(3), range(3)))
    best = Problem(model, Wasserstein([0, 0, 1], line), gamma=0.75).solve()
    assert best.value == pytest.approx(-(0.25 * 2 + 0.75 * 1), abs=1e-6)
    assert best.policy[:2, 1] == pytest.approx(1, abs=1e-5)


@pytest.mark.slow
def test_a_demonstration_that_a_policy_gave_is_at_no_wasserstein_distance():
    shown = Problem(LAKE, Entropy()).occupancy(POLICY).states
    problem = Problem(LAKE, Wasserstein(shown, 1 - np.eye(16)))
    assert problem.evaluate().value < -0.04
    assert problem.solve().value == pytest.approx(0, abs=1e-6)


def test_the_gap_bound_is_no_less_than_the_gap():
    problem = Problem(LAKE, Entropy())
    assert problem.gap_bound(POLICY) >= problem.solve().value - problem.evaluate(POLICY).value > 0.1
    assert problem.gap_closed(None) == 0
    assert problem.gap_closed(problem.solve().policy) == pytest.approx(1)


@pytest.mark.slow
def test_the_frontier_is_concave_from_the_least_cost_to_the_free_optimum():
    rewards = [outcome.reward for outcome in Problem(LAKE).frontier(8)]
    assert (rewards[0], rewards[-1]) == pytest.approx((0.1332, 0.7442), abs=5e-5)
    assert (np.diff(rewards) > 0).all()
    assert (np.diff(rewards, 2) < 1e-9).all()
    assert Problem(LAKE).frontier([2])[0].reward == pytest.approx(0.3312, abs=5e-5)


@pytest.mark.parametrize("utility", [None, Entropy()])
def test_a_limit_that_nothing_meets_names_the_least_cost(utility):
    trapped = {"desc": ["CCC", "CSC", "CCG"], "is_slippery": False, "max_episode_steps": 5}
    with pytest.raises(InfeasibleLimitError, match="the least cost possible is 1") as caught:
        Problem(LAKE, utility, cost_limit=0.5, env_kwargs=trapped).solve()
    assert caught.value.least_cost == pytest.approx(1)


@pytest.mark.slow
def test_a_64_by_64_lake_is_solved():
    lake = {"desc": safe_envs.generate_random_map(64, 0.97, seed=0)}
    best = Problem(LAKE, gamma=0.99, cost_gamma=0.99, cost_limit=5, horizon=None, env_kwargs=lake).solve()
    assert best.cost == pytest.approx(5)
    assert best.reward > 0.02


def test_a_time_limit_is_dropped_only_where_it_hardly_matters():
    assert Problem(LAKE, **DISCOUNTED).horizon is None
    assert Problem(LAKE, Entropy()).horizon is None
    assert Problem(LAKE, gamma=0.99, cost_gamma=0.99).horizon == 100
    assert Problem(LAKE, gamma=0.95).horizon == 100  # its limit is on the undiscounted cost
    assert Problem(LAKE, Entropy()).evaluate(POLICY).cost == pytest.approx(
        Problem(LAKE).evaluate(POLICY).cost
    )


EVERY_START = {"gamma": 0.8, "cost_gamma": 0.8, "env_kwargs": {"desc": ["SSSS", "SHSH", "SSSH", "HSSG"]}}


@pytest.mark.slow
def test_exact_ascent_closes_the_gap_as_one_over_t():
    problem = Problem(LAKE, Reward(), **EVERY_START)
    softmax_gaps = problem.solve().value - problem.ascend(400, 200)
    assert softmax_gaps[100] / softmax_gaps[400] == pytest.approx(4, rel=0.25)


def test_exact_ascent_is_geometric_for_a_strongly_concave_utility():
    problem = Problem(LAKE, Entropy("pairs"), **EVERY_START)
    gaps = (problem.solve().value - problem.ascend(50, 0.5, parametrization="direct"))[::10]
    assert (gaps > 0).all()
    assert (gaps[1:] / gaps[:-1] < 0.2).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Problem("CarNavigation-v0"), "no finite model"),
        (lambda: Problem("CostlyFrozenLak-v0"), "Did you mean"),
        (lambda: Problem(LAKE, gamma=float("nan")), "finite"),
        (lambda: Problem(LAKE, cost_limit={"a": 1}), "cost_limit must be a number"),
        (lambda: Problem(LAKE, horizon=0), "horizon must be at least 1"),
        (lambda: Problem(LAKE, horizon=10**9), "past the limit"),
        (lambda: Problem(LAKE, horizon=None), "equal and below 1"),
        (lambda: Problem("CliffWalking-v1", gamma=1), "give a horizon"),
        (lambda: Problem(LAKE, Entropy(), horizon=10_000).solve(), "past the limit"),
        (lambda: Problem(LAKE, Entropy()).frontier(), "cost_gamma equal to gamma"),
        (lambda: Problem(LAKE).frontier(1), "at least 2"),
        (lambda: Problem(LAKE).evaluate(np.ones((16, 4))), "sum to 1"),
        (lambda: Problem(LAKE).evaluate(np.full((3, 16, 4), 0.25)), "for 3 steps"),
        (lambda: Problem(LAKE).gradient(None, "natural"), "Unknown parametrization"),
        (lambda: Problem(LAKE, lambda measure: measure.sum()).solve(), "gap_bound"),
        (lambda: Problem(LAKE, Reward(np.zeros(16))).gap_closed(None), "no gap"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
