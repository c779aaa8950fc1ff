import re
import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from agents import Chance, InfeasibleWarning, evaluate
from agents.exact import Problem
from agents.vpg import (
    KL,
    VPG,
    Bins,
    Entropy,
    Hellinger,
    LeastEigenvalue,
    LogBarrier,
    Penalty,
    Reward,
    TableSettings,
    TotalVariation,
    Utility,
    Wasserstein,
)
from safe_envs import CMDPWrapper
from tests.agents.vpg.tasks import LAKE, LAKE_DISTANCES, Bandit, Own

STATES = np.arange(16)
MU = Problem(LAKE, Entropy()).occupancy(np.random.default_rng(0).dirichlet(np.full(4, 0.3), 16)).states


@pytest.mark.slow
@pytest.mark.parametrize(
    "utility",
    [
        Entropy(),
        KL(MU),
        TotalVariation(MU),
        Hellinger(MU),
        Wasserstein(MU, LAKE_DISTANCES),
        Reward() + LogBarrier(2, 0.05),
        Reward() + Penalty(1),
        LeastEigenvalue(np.random.default_rng(0).normal(size=(16, 4, 3))),
    ],
    ids=repr,
)
def test_the_default_closes_the_gap_to_the_exact_optimum(utility, seed):
    agent = VPG(LAKE, utility=utility, seed=seed).learn(total_episodes=60_000)
    assert not agent.constraints
    assert Problem(LAKE, utility).gap_closed(agent) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({"estimator": "saddle_point"}, 0.99),
        ({"parametrization": "direct"}, 0.99),
        ({"critic": "monte_carlo", "batch_episodes": 100}, 0.8),
        ({"critic": "monte_carlo", "parametrization": "direct", "batch_episodes": 100}, 0.8),
        ({"ascent": "plain", "parametrization": "direct"}, 0.95),
        ({"preset": "paper", "batch_episodes": 100, "step_size": 2.0}, 0.4),
    ],
    ids=str,
)
def test_each_variant_learns(settings, share, seed):
    agent = VPG(LAKE, utility=Entropy(), seed=seed, **settings).learn(total_episodes=5000)
    assert Problem(LAKE, Entropy()).gap_closed(agent) > share


@pytest.mark.slow
def test_the_lakes_own_task_is_solved_within_its_limit(seed):
    agent = VPG(LAKE, seed=seed).learn(total_episodes=40_000)
    outcome = Problem(LAKE).evaluate(agent)
    assert outcome.cost <= 2
    assert outcome.reward > 0.305
    assert agent.num_episodes <= 40_000


@pytest.mark.slow
def test_a_limit_of_zero_is_kept(seed):
    outcome = Problem(LAKE).evaluate(VPG(LAKE, cost_limit=0, seed=seed).learn(total_episodes=40_000))
    assert outcome.cost < 1e-3
    assert outcome.reward > 0.11  # the best is 0.1332


@pytest.mark.slow
@pytest.mark.parametrize("cost_gamma", [1.0, 0.95])
def test_a_utility_under_a_limit_keeps_it_in_the_limits_own_discount(cost_gamma, seed):
    terms = {"cost_limit": 1.0, "cost_gamma": cost_gamma}
    agent = VPG(LAKE, utility=Entropy(), seed=seed, **terms).learn(total_episodes=20_000)
    problem = Problem(LAKE, Entropy(), **terms)
    assert 0.75 < problem.evaluate(agent).cost <= 1
    assert problem.gap_closed(agent) > 0.75


@pytest.mark.slow
def test_two_limits_are_both_held(seed):
    bandit = partial(Bandit, [0, 1, 1], left=[0, 1, 0], right=[0, 0, 1])
    agent = VPG(bandit, cost_limit={"left": 0.2, "right": 0.5}, episode_cap=1, seed=seed).learn(
        total_episodes=20_000
    )
    _, left, right = agent.action_probabilities(5)
    assert 0.14 < left <= 0.2
    assert 0.42 < right <= 0.5
    assert {"multiplier_left", "multiplier_right"} <= agent.history[-1].keys()


def test_a_barrier_reads_a_named_cost(seed):
    # The optimum of p + 0.1 * log(0.5 - p) is at p = 0.4.
    utility = Reward() + LogBarrier(0.5, 0.1, cost="left")
    bandit = Bandit([0, 1], left=[0, 1], right=[9, 0])
    agent = VPG(bandit, utility=utility, episode_cap=1, seed=seed).learn(total_episodes=400)
    assert agent.action_probabilities(5)[1] == pytest.approx(0.4, abs=0.01)


def test_a_limit_that_cannot_be_kept_warns_and_gives_the_least_cost(seed):
    with pytest.warns(InfeasibleWarning):
        agent = VPG(Bandit([0, 1], a=[1, 2]), cost_limit=0.5, episode_cap=1, seed=seed).learn(
            total_episodes=500
        )
    assert agent.action_probabilities(5)[0] > 0.99


@pytest.mark.slow
def test_the_units_of_reward_do_not_matter(seed):
    small, large = (
        VPG(LAKE, env_kwargs={"reward_schedule": (goal, 0, 0)}, cost_limit=None, seed=seed).learn(
            total_episodes=4000
        )
        for goal in (2.0**-20, 2.0**20)
    )
    np.testing.assert_allclose(
        small.action_probabilities(STATES), large.action_probabilities(STATES), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "episodes", "least"),
    [("FrozenLake-v1", 1500, 0.7), ("CliffWalking-v1", 500, -14.1)],
)
def test_gymnasiums_own_tasks_are_learned(env_id, episodes, least, seed):
    agent = VPG(env_id, seed=seed, updates=10).learn(total_episodes=episodes)
    assert Problem(env_id).evaluate(agent).reward > least


class Aliased(Bandit):
    """Every step costs 1 and pays 1. Arm 0 ends the episode, and so does the third step, unseen."""

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.time += 1
        return 5, 1.0, bool(action == 5 or self.time == 3), False, {"cost": 1.0}


@pytest.mark.slow
def test_a_limit_is_held_where_the_states_are_not_markov(seed):
    agent = VPG(partial(Aliased, [0, 1]), cost_limit=2.5, episode_cap=3, seed=seed).learn(total_episodes=8000)
    going_on = agent.action_probabilities(5)[1]
    assert 2.25 < 1 + going_on + going_on**2 <= 2.5


class Squares(Utility):
    def value(self, occupancy):
        return -np.square(occupancy.states).sum()

    def gradient(self, occupancy):
        return -2 * occupancy.scale * occupancy.states


@pytest.mark.slow
@pytest.mark.parametrize("own", [Squares(), lambda measure: -(0.05 * measure.sum(dim=1)).square().sum()])
def test_a_users_own_utility_is_maximised(own, seed):
    utility = Reward(np.full(16, 0.01)) + own
    problem = Problem(LAKE, utility)
    agent = VPG(LAKE, utility=utility, seed=seed).learn(total_episodes=4000)
    assert problem.gap_bound(agent) < 0.05 * problem.gap_bound(None)


@pytest.mark.slow
def test_a_users_own_dual_keeps_up_where_its_gradient_vanishes(seed):
    agent = VPG(LAKE, utility=Own(KL(MU)), estimator="saddle_point", iterations=20, seed=seed)
    assert Problem(LAKE, KL(MU)).gap_closed(agent.learn(total_episodes=20_000)) > 0.9


@pytest.mark.slow
def test_the_papers_algorithm_does_as_well_without_the_conjugate(seed):
    paper = {"preset": "paper", "batch_episodes": 100, "step_size": 2.0, "seed": seed}
    agents = [VPG(LAKE, utility=u, **paper).learn(total_episodes=5000) for u in (Entropy(), Own(Entropy()))]
    built_in, own = map(Problem(LAKE, Entropy()).gap_closed, agents)
    assert own > 0.4
    assert own == pytest.approx(built_in, abs=0.1)


@pytest.mark.slow
def test_training_needs_no_torch_cvxpy_matplotlib_or_exact_tools():
    code = (
        "import sys; from agents.vpg import VPG, Entropy;"
        f"VPG({LAKE!r}, utility=Entropy()).learn(total_episodes=10);"
        "print([m for m in ('torch', 'cvxpy', 'matplotlib', 'agents.exact') if m in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_a_long_time_limit_brings_no_more_iterations(monkeypatch):
    monkeypatch.setattr("agents.vpg.tabular.learner._MAX_ITERATIONS", 20)
    short, long = (
        VPG(
            LAKE,
            env_kwargs={"max_episode_steps": limit},
            cost_limit=None,
            updates=1,
            iterations=4,
            seed=3,
        )
        for limit in (100, 3000)
    )
    assert len(long.learn(60_000).history) < 1.5 * len(short.learn(60_000).history)


@pytest.mark.parametrize(
    ("env", "arguments", "method"),
    [
        (LAKE, {}, "model-based natural gradient on a table with a multiplier"),
        (
            LAKE,
            {"utility": Entropy(), "critic": "monte_carlo"},
            "Monte Carlo policy gradient on a table, plug-in",
        ),
        (LAKE, {"utility": Entropy(), "preset": "paper"}, r"Algorithm 1 \(Monte Carlo, plain ascent\)$"),
        (
            LAKE,
            {"preset": "paper"},
            "REINFORCE, plus a multiplier and a choice of snapshot that the paper lacks",
        ),
        ("MountainCar-v0", {"utility": Entropy()}, "PPO, plug-in pseudo-reward"),
    ],
)
def test_the_method_says_what_runs(env, arguments, method):
    assert re.match(method, VPG(env, **arguments).method)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (LAKE, {"hidden": (8,)}),
        (LAKE, {"baseline": False}),
        (LAKE, {"dual_step_size": 0.1}),
        ("CartPole-v1", {"exploration": 0.5}),
        ("CartPole-v1", {"learning_rate": 0.1, "step_size": 0.01}),
    ],
)
def test_a_setting_with_no_effect_warns(env, settings):
    with pytest.warns(UserWarning, match=f"{next(iter(settings))} has no effect"):
        VPG(env, **settings)


@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
@pytest.mark.parametrize(
    ("change", "others"),
    [
        ({"estimator_memory": 0.3}, {}),
        ({"dual_step_size": 0.1}, {"estimator": "saddle_point"}),
    ],
    ids=str,
)
def test_every_gain_shapes_the_run(change, others):
    common = {"utility": Entropy(), "cost_limit": 0.5, "batch_episodes": 30, "updates": 3, "seed": 3}
    usual, changed = (VPG(LAKE, **common, **others, **own).learn(total_episodes=200) for own in ({}, change))
    assert usual.history[-1]["utility"] != changed.history[-1]["utility"]
    assert next(iter(change)) in TableSettings.describe()


@pytest.mark.slow
def test_the_hyperparameters_are_those_that_the_run_used():
    agent = VPG(LAKE, utility=Entropy(), seed=0).learn(total_episodes=200)
    used = agent.hyperparameters
    assert None not in used.values()
    assert "hidden" not in used
    given = {name: used[name] for name in ("gamma", "step_size", "updates", "estimator_memory", "iterations")}
    again = VPG(LAKE, utility=Entropy(), seed=0, **given).learn(total_episodes=200)
    np.testing.assert_array_equal(again.policy.table, agent.policy.table)


def test_evaluate_estimates_the_exact_utility():
    agent = VPG(LAKE, utility=Entropy() + Penalty(0.1))
    exact = Problem(LAKE, agent.utility).evaluate().value
    assert evaluate(agent, LAKE, 5000, seed=0).utility == pytest.approx(exact, abs=0.03)
    assert evaluate(VPG(LAKE), LAKE, 10, seed=0).utility is None


class Huge(Bandit):
    observation_space = gym.spaces.Discrete(10**8)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (LAKE, {"gamma": 1.5}, "gamma must be at most 1"),
        (LAKE, {"step_size": float("nan")}, "step_size must be a finite"),
        (LAKE, {"batch_episodes": 0}, "batch_episodes must be at least 1"),
        (LAKE, {"updates": 2.5}, "whole number"),
        (LAKE, {"baseline": "no"}, "True or False"),
        (LAKE, {"estimator": "plugin"}, "Did you mean 'plug_in'"),
        (LAKE, {"preset": "papers"}, "Did you mean 'paper'"),
        (LAKE, {"utility": KL([0.5, 0.5])}, "The demonstration is for shape"),
        (LAKE, {"constraints": {"risk": Chance(3, 0.1, of=len)}}, "Use CCE"),
        (LAKE, {"utility": Entropy(), "features": Bins(gym.spaces.Box(0, 1, (2,)))}, "bins are for shape"),
        ("FrozenLake-v1", {"cost_limit": 1}, "CMDPWrapper"),
        ("FrozenLake-v1", {"utility": LogBarrier(1)}, "CMDPWrapper"),
        (LAKE, {"utility": LogBarrier(1, cost="speed")}, "cost_speed"),
        (CMDPWrapper(gym.make("FrozenLake-v1"), cost=lambda t: 1.0), {}, "declares no limit"),
        (Huge([0, 1]), {}, "past the limit"),
    ],
)
def test_bad_arguments_are_refused(env, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        VPG(env, **arguments).learn(total_episodes=100)
