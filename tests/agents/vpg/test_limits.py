"""Chances, CVaRs, masks and noiseless policies for the table, against exact values."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

from agents import VPG, Chance, CVaR, Mean
from agents.exact import Problem
from agents.policies.table import TablePolicy
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from agents.vpg import Entropy, TableSettings
from agents.vpg.occupancy import PseudoReward
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.constraints import Lagrangian
from agents.vpg.tabular.table import Masks, TableIndex, by_parameters
from tests.agents.vpg.tasks import LAKE, Bandit

REWARDS = np.array([[0, 1.0], [0, 0.6], [0, 0.3]])
COSTS = np.array([[0, 2.0], [-1, 1.0], [1, 1.0]])


class Stages(gym.Env):
    """Three choices in a row. The last always costs 1, so it is there that earlier ones cross a threshold."""

    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.stage = 0
        return 0, {"cost": 0.0}

    def step(self, action):
        self.stage += 1
        pair = self.stage - 1, action
        return self.stage, REWARDS[pair], self.stage == 3, False, {"cost": COSTS[pair]}


def exactly(constraint, table, gamma=1.0):
    """The expected reward, and the bounded statistic, over all eight paths."""
    paths = np.array(list(itertools.product((0, 1), repeat=3)))
    chances, totals = table[range(3), paths].prod(axis=1), COSTS[range(3), paths] @ gamma ** np.arange(3)
    reward = chances @ REWARDS[range(3), paths].sum(axis=1)
    if isinstance(constraint, Chance):
        return reward, chances @ (totals > constraint.threshold)
    return reward, min(p + chances @ np.maximum(totals - p, 0) / constraint.tail for p in totals)


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["td", "monte_carlo"])
@pytest.mark.parametrize(
    ("constraint", "gamma"),
    [
        (Chance(2, 0.1), 1),
        (Chance(0, 0.1), 1),
        (Chance(-0.5, 0.1), 1),
        (CVaR(0.4, 5), 1),
        (CVaR(0.4, 2.6), 0.5),
    ],
    ids=str,
)
def test_a_risk_and_its_gradient_are_the_exact_ones(constraint, gamma, critic):
    factory, logits = EnvFactory(Stages), np.log([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5], [0.5, 0.5]])
    problem = state_problem(factory, constraints={"risk": constraint}, cost_gamma=gamma, episode_cap=3)
    spaces, table = (factory.observation_space, factory.action_space), np.exp(logits)
    rollouts = Sampler(factory, problem).run(TablePolicy(*spaces, table), np.arange(3000), record=True)
    lagrangian = Lagrangian(TableSettings(critic=critic), TableIndex(*spaces), problem, 1.0)
    lagrangian.observe(EpisodeSteps(rollouts, 3), table)
    tolerance = (
        1e-5 if critic == "td" else 0.06 / getattr(constraint, "tail", 1)
    )  # the counted model of this task is exact
    assert lagrangian.evaluate(table)[0] == pytest.approx(exactly(constraint, table, gamma)[1], abs=tolerance)

    def risk(change):
        weights = np.exp(logits + change.reshape(4, 2))
        return exactly(constraint, weights / weights.sum(axis=1, keepdims=True), gamma)[1]

    differences = [(risk(step) - risk(-step)) / 2e-6 for step in 1e-6 * np.eye(8)]
    gradient = by_parameters(-lagrangian.gradient(PseudoReward(), np.ones(1)), table, "softmax")
    np.testing.assert_allclose(gradient.ravel(), differences, atol=tolerance)


def test_a_chance_is_of_the_plain_total_beside_a_discounted_mean():
    limits = {"risk": Chance(2, 0.1), "mean": Mean(1)}
    factory, table = EnvFactory(Stages), np.array([[0.7, 0.3], [0.4, 0.6], [0.5, 0.5], [0.5, 0.5]])
    problem = state_problem(factory, constraints=limits, cost_gamma=0.5, episode_cap=3)
    spaces = factory.observation_space, factory.action_space
    episodes = Sampler(factory, problem).run(TablePolicy(*spaces, table), np.arange(200), record=True)
    lagrangian = Lagrangian(TableSettings(), TableIndex(*spaces), problem, 1.0)
    lagrangian.observe(EpisodeSteps(episodes, 3), table)
    mean = (table[:3] * COSTS).sum(axis=1) @ 0.5 ** np.arange(3)
    assert lagrangian.evaluate(table) == pytest.approx([exactly(limits["risk"], table)[1], mean])


def test_a_chance_keeps_episodes_whole_however_soon_the_discounts_fade():
    terms = {"constraints": {"risk": Chance(2, 0.1), "mean": Mean(1)}, "cost_gamma": 0.1}
    agent = VPG(LAKE, utility=Entropy(), gamma=0.1, **terms)
    assert agent.learner.problem.horizon == 100


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["td", "monte_carlo"])
@pytest.mark.parametrize("constraint", [Chance(2, 0.1), CVaR(0.4, 3)], ids=str)
def test_a_risk_is_held_near_the_best_policy(constraint, critic, seed):
    grid = np.linspace(0, 1, 21)
    outcomes = [exactly(constraint, np.array([[1 - p, p], [1 - q, q], [0, 1]])) for p in grid for q in grid]
    best = max(reward for reward, risk in outcomes if risk <= constraint.limit + 1e-9)
    agent = VPG(Stages, constraints={"risk": constraint}, critic=critic, episode_cap=3, seed=seed)
    reward, risk = exactly(constraint, agent.learn(total_episodes=6000).action_probabilities(np.arange(3)))
    assert risk <= constraint.limit
    assert reward > 0.88 * best


@pytest.mark.slow
def test_the_noiseless_policy_is_the_one_held_to_the_limit(seed):
    lake = {"desc": ["SCF", "FCF", "FHG"], "max_episode_steps": 40}
    problem = Problem(LAKE, env_kwargs=lake, cost_limit=1.7)
    agent = VPG(LAKE, env_kwargs=lake, cost_limit=1.7, deterministic=True, seed=seed)
    greedy = agent.learn(total_episodes=20_000).predict(np.arange(9), deterministic=True)[0]
    outcome = problem.evaluate(np.eye(4)[greedy])
    assert outcome.cost <= 1.7
    assert outcome.reward > 0


@pytest.mark.slow
@pytest.mark.parametrize("critic", ["td", "monte_carlo"])
def test_without_noise_the_best_arm_within_the_limit_is_chosen(critic, seed):
    # With noise the best is mostly the last arm, which alone breaks the limit.
    bandit = Bandit([0, 0.7, 1], a=[0, 0.6, 1])
    settings = {"critic": critic, "deterministic": True, "episode_cap": 1, "seed": seed}
    agent = VPG(bandit, cost_limit=0.9, **settings).learn(total_episodes=2000)
    assert agent.predict(5, deterministic=True)[0] == 6


class Doors(Bandit):
    """The best arm is open half of the time, and the second best never."""

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        self.mask = np.array([1, 1, 0, self.np_random.random() < 0.5], dtype=np.int8)
        return observation, {**info, "action_mask": self.mask}

    def step(self, action):
        assert self.mask[action - 5]
        *outcome, info = super().step(action)
        return *outcome, {**info, "action_mask": self.mask}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"critic": "monte_carlo"}, {"parametrization": "direct"}, {"deterministic": True}],
    ids=str,
)
def test_the_best_open_door_is_taken(settings, seed):
    agent = VPG(
        Doors([-3, -2, 5, -1], a=[0] * 4),
        cost_limit=None,
        action_masks=True,
        episode_cap=1,
        seed=seed,
        **settings,
    )
    policy = agent.learn(total_episodes=1000).policy
    chances = policy.probabilities(np.full(2, 5), np.array([[1, 1, 0, 1], [1, 1, 0, 0]], dtype=bool))
    assert chances[0].argmax() == 3
    assert chances[1].argmax() == 1
    assert agent.history[-1]["reward"] > -2.05


def test_the_gradient_under_masks_is_that_of_finite_differences():
    rng, masks = np.random.default_rng(0), Masks(4)
    for _ in range(2):
        masks.observe(rng.integers(3, size=30), (rng.random((30, 4)) < 0.5) | (np.arange(4) == 0))
    table, by_policy = rng.dirichlet(np.ones(4), 4), rng.normal(size=(4, 4))
    steps = 1e-7 * np.eye(16).reshape(16, 4, 4)
    differences = [
        np.vdot(by_policy, masks.policy(table + h) - masks.policy(table - h)) / 2e-7 for h in steps
    ]
    np.testing.assert_allclose(masks.by_table(by_policy, table).ravel(), differences, atol=1e-5)
    np.testing.assert_allclose(masks.policy(table).sum(axis=1), 1)


@pytest.mark.slow
def test_taxi_is_learned_without_an_illegal_move(seed):
    agent = VPG("Taxi-v4", action_masks=True, updates=5, seed=seed).learn(total_episodes=400)
    assert agent.history[0]["reward"] >= -200  # an illegal pick-up costs 10, a step 1
    assert Problem("Taxi-v4").evaluate(agent.policy.table).reward > 6
