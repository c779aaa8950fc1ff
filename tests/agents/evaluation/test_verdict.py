import json

import gymnasium as gym
import numpy as np
import pytest

from agents import CCE, Chance, Mean, evaluate
from safe_envs import CMDPWrapper
from tests.toys import Constant, Dials, Walk, dials

LAKE = "CostlyFrozenLake-v0"


def gamble(chance, size):
    return CMDPWrapper(Dials(), cost=lambda t: size * (t.info["luck"] < chance), cost_limit=1.0)


@pytest.mark.slow
def test_the_means_match_the_lakes_own_table():
    """Always moving down, worked out from Gymnasium's ``P`` format by stepping a distribution."""
    env = gym.make(f"safe_envs:{LAKE}").unwrapped
    where, reward, cost = {0: 1.0}, 0.0, 0.0
    for _ in range(100):
        following = dict.fromkeys(range(16), 0.0)
        for state, mass in where.items():
            for p, successor, paid, ended in env.P[state][1]:
                reward += mass * p * paid
                cost += mass * p * (successor in (8, 9))
                following[successor] += mass * p * (not ended)
        where = following
    result = evaluate(Constant(1), LAKE, 20_000, seed=0, confidence=0.999)
    assert result.reward_interval[0] < reward < result.reward_interval[1] < reward + 0.01
    assert result.cost_interval[0] < cost < result.cost_upper_bound < cost + 0.1
    assert result.share_over_limit == np.mean(result.episode_costs > 2)
    assert result.certified
    assert result.verdict == "certified at 99.9% confidence"


def test_a_cost_too_rare_to_be_seen_is_not_certified():
    result = evaluate(Constant([0, 0]), gamble(1e-3, 2000), 50, seed=0, cost_range=(0, 2000))
    assert (result.cost, result.within_limit, result.certified) == (0, True, False)
    assert result.cost_upper_bound == pytest.approx(2000 * (1 - 0.05 ** (1 / 50)))


def test_without_a_range_nothing_is_certified():
    result = evaluate(Constant([0, 0]), gamble(0.1, 1), 300, seed=0)
    assert result.cost_upper_bound < 1
    assert (result.approximate, result.certified) == (True, False)
    assert "approximate" in str(result)


def test_a_range_that_an_episode_breaks_is_an_error():
    with pytest.raises(ValueError, match="outside its declared range"):
        evaluate(Constant([0, 0]), gamble(0.5, 3), 50, seed=0, cost_range=(0, 1))


def test_each_limit_is_tested_at_the_whole_level_and_all_must_hold():
    result = evaluate(Constant([0, 10]), dials(left=1, right=9), 100, seed=0)
    assert result.constraints["left"].upper_bound == pytest.approx(10 * (1 - 0.05 ** (1 / 100)))
    assert [c.certified for c in result.constraints.values()] == [True, False]
    assert (result.certified, result.share_over_limit, result.cost) == (False, 1, 10)
    assert 10 <= result.cost_upper_bound < 11


def test_a_chance_needs_no_range_and_a_function_takes_its_own():
    constraints = {"risk": Chance(0, 0.2), "left": Mean(3, of=lambda t: t.actions[0, 0], range=(0, 10))}
    result = evaluate(Constant([2, 0]), gamble(0.1, 5), 400, seed=0, cost_limit=None, constraints=constraints)
    assert [c.method for c in result.constraints.values()] == ["binomial", "betting"]
    assert result.certified
    assert json.loads(json.dumps(result.to_dict()))["constraints"]["left"]["estimate"] == 2


def test_a_discounted_limit_by_hand():
    result = evaluate(
        Constant(0), Walk(cost=1.0), 50, seed=0, cost_limit=3, cost_range=(1, 9), cost_gamma=0.5
    )
    assert set(result.episode_costs) == {1, 2 - 0.5**8}
    assert set(result.episode_rewards) == {1, 9}


def test_episodes_cut_off_at_the_cap_rule_out_a_certificate():
    env = CMDPWrapper(gym.make("Pendulum-v1").unwrapped, cost=lambda t: 0.0, cost_limit=1, cost_range=(0, 1))
    result = evaluate(Constant([0.0]), env, 2, seed=0, episode_cap=50)
    assert (result.capped_episodes, result.mean_length, result.certified) == (2, 50, False)


def test_no_cost_is_never_a_silent_zero():
    result = evaluate(Constant(0), "CartPole-v1", 5, seed=0)
    assert np.isnan(result.cost)
    assert not result.certified
    with pytest.raises(ValueError, match="CMDPWrapper"):
        evaluate(Constant(0), "CartPole-v1", 5, cost_limit=1)


@pytest.mark.slow
def test_the_result_says_how_the_policy_acted():
    agent = CCE(LAKE, seed=0)  # uniform, so that its most likely action is always the first
    sampled, greedy = (evaluate(agent, LAKE, 500, seed=0, deterministic=flag) for flag in (False, True))
    assert greedy.constraints == evaluate(Constant(0), LAKE, 500, seed=0).constraints
    assert "not for the agent's default of sampling" in greedy.verdict
    assert sampled.cost != greedy.cost
    assert ("most likely" in str(greedy), "most likely" in str(sampled)) == (True, False)


def test_an_sb3_model_is_judged_repeatably_and_our_agent_by_sb3():
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = PPO("MlpPolicy", gym.make(f"safe_envs:{LAKE}"), seed=0)
    before = torch.get_rng_state()
    assert evaluate(model, LAKE, 200, seed=1) == evaluate(model, LAKE, 200, seed=1)
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(ValueError, match="action space"):
        evaluate(model, "CarNavigation-v0")
    assert evaluate_policy(CCE(Dials(), seed=0), Monitor(Dials()), 3) == (10, 0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"episodes": 0},
        {"episodes": 10**9},
        {"confidence": 95},
        {"seed": "a"},
        {"deterministic": "no"},
        {"cost_range": (3, 1)},
        {"cost_range": 3},
        {"cost_limit": "2"},
    ],
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises((ValueError, TypeError), match=next(iter(arguments))):
        evaluate(Constant(0), LAKE, **arguments)
