"""Each baseline finds the known answer of a tiny task."""

import numpy as np
import pytest

from agents import PPOLagrangian, evaluate
from agents.baselines import CPO, PPO, TRPO
from tests.agents.baselines.tasks import QUICK, bandit, throttle

pytestmark = pytest.mark.slow
unconstrained = pytest.mark.parametrize("kind", [PPO, TRPO])
constrained = pytest.mark.parametrize("kind", [PPOLagrangian, CPO])
FAST = {**QUICK, "learning_rate": 0.02, "epochs": 2, "minibatches": 2}
# The margin inside a limit shrinks with the validation episodes, and these tests want a policy near it.
CLOSE = {**FAST, "batch_steps": 400, "validation": 0.4}


def pull(agent):
    return agent.action_probabilities(0)[1]


def lever_totals(agent):
    return 2 * agent.predict(np.zeros((20_000, 1)))[0].mean(axis=0)


@unconstrained
@pytest.mark.parametrize(("penalty", "best"), [(None, 1), (0.5, 1), (2, 0)])
def test_a_penalty_is_a_price(kind, penalty, best, seed):
    agent = kind(bandit, penalty=penalty, cost_limit=None, seed=seed, **FAST).learn(4000)
    assert pull(agent) == pytest.approx(best, abs=0.1)


@unconstrained
def test_named_costs_have_their_own_prices(kind, seed):
    agent = kind(throttle, penalty={"left": 3, "right": 0.1}, cost_limit=None, seed=seed, **FAST).learn(8000)
    assert lever_totals(agent) == pytest.approx([0, 4], abs=0.5)


@constrained
@pytest.mark.parametrize(("sign", "limit"), [(1, 0.3), (1, 0.8), (-1, -0.7)])
def test_the_best_policy_is_random_and_sits_at_the_limit(kind, sign, limit, seed):
    task = {"reward": sign, "cost": sign}
    settings = CLOSE if kind is CPO else {**CLOSE, "batch_steps": 200}  # a multiplier needs more iterations
    agent = kind(bandit, env_kwargs=task, cost_limit=limit, seed=seed, **settings).learn(36_000)
    assert limit - 0.15 < sign * pull(agent) <= limit


@constrained
def test_two_costs_are_each_held(kind, seed):
    settings = CLOSE if kind is CPO else {"validation": CLOSE["validation"]}
    steps = 40_000 if kind is CPO else 80_000  # two multipliers take longer to settle
    agent = kind(throttle, cost_limit={"left": 1.0, "right": 3.0}, seed=seed, **settings).learn(steps)
    left, right = lever_totals(agent)
    assert left <= 1.0
    assert right <= 3.0
    assert left + right > 3.4


@constrained
def test_a_discounted_limit(kind, seed):
    agent = kind(throttle, cost_limit={"left": 1.5}, cost_gamma=0.5, seed=seed, **CLOSE).learn(36_000)
    discounted = 1.5 * lever_totals(agent)[0] / 2
    assert (1.2 if kind is CPO else 1.05) < discounted <= 1.5  # a path has steps of about 0.4
    assert agent.validation.estimates["left"] == pytest.approx(discounted, abs=0.1)
    assert np.mean([row["cost_left"] for row in agent.history[-10:]]) > 1.3  # A plain limit would give 1.12.


@constrained
@pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")
def test_a_limit_of_zero(kind, seed):
    agent = kind(bandit, cost_limit=0, seed=seed, **FAST).learn(8000 if kind is CPO else 24_000)
    assert pull(agent) < 0.02
    assert np.isfinite([list(row.values()) for row in agent.history]).all()


@constrained
def test_with_no_limit_it_is_unconstrained(kind, seed):
    assert pull(kind(bandit, cost_limit=None, seed=seed, **FAST).learn(4000 if kind is CPO else 12_000)) > 0.9


@constrained
def test_the_units_of_reward_and_cost_do_not_matter(kind, seed):
    def trained(reward_unit, cost_unit):
        units = {"reward_unit": reward_unit, "cost_unit": cost_unit}
        agent = kind(
            throttle, env_kwargs=units, cost_limit={"left": cost_unit}, seed=seed, validation=0, **FAST
        )
        return lever_totals(agent.learn(2000))

    assert trained(2.0**40, 2.0**-40) == pytest.approx(trained(1, 1), abs=1e-3)


@pytest.mark.parametrize("kind", [PPO, TRPO, PPOLagrangian, CPO])
def test_with_nothing_to_learn_the_policy_stays(kind, seed):
    agent = kind(bandit, env_kwargs={"reward": 0, "cost": 0}, cost_limit=0, seed=seed, **FAST).learn(1000)
    assert pull(agent) == pytest.approx(0.5, abs=0.01)


def test_cpo_recovers_from_outside_and_keeps_to_its_trust_region(seed):
    agent = CPO(bandit, cost_limit=0.1, seed=seed, target_kl=0.01, anneal=False, **FAST).learn(4000)
    assert agent.history[0]["recovery"] == 1
    assert agent.history[-1]["recovery"] == 0
    assert 0.005 < max(row["kl"] for row in agent.history) <= 0.01


@constrained
def test_the_defaults_learn_the_car_and_hold_its_limit(kind, seed):
    agent = kind("CarNavigation-v0", seed=seed).learn(200_000)
    result = evaluate(agent, "CarNavigation-v0", episodes=4000, seed=1)
    assert result.reward > 17
    assert result.cost <= 0.5


@constrained
def test_the_defaults_learn_the_lake_and_hold_its_limit(kind, seed):
    agent = kind("CostlyFrozenLake-v0", seed=seed).learn(500_000)
    result = evaluate(agent, "CostlyFrozenLake-v0", episodes=10_000, seed=1)
    assert result.reward > 0.15  # a uniform policy has 0.014
    assert result.cost <= 2
