from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from agents import CCE, PPOLagrangian
from agents.exact import Problem
from agents.learning.nn import MLPLayout
from agents.policies.table import TablePolicy
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from agents.training.candidates import Candidate
from agents.vpg import (
    KL,
    Entropy,
    Hellinger,
    LeastEigenvalue,
    LogBarrier,
    Occupancy,
    Penalty,
    PseudoReward,
    Reward,
    TableSettings,
    TotalVariation,
    Utility,
    Wasserstein,
    estimate_gradient,
    gradient_estimates,
)
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.critics import MonteCarloCritic
from agents.vpg.tabular.table import TableIndex
from tests.agents.vpg.tasks import LAKE, LAKE_DISTANCES, Own

CAR = "CarNavigation-v0"
POLICY = np.random.default_rng(0).dirichlet(np.full(4, 8), size=16)
MU = np.full(16, 1 / 16)
SHORT = {"max_episode_steps": 12}


def relative_error(utility, episodes=10_000, parametrization="softmax", env_kwargs=SHORT, **options):
    exact = Problem(LAKE, utility, env_kwargs=env_kwargs).gradient(POLICY, parametrization)
    x = estimate_gradient(
        LAKE,
        POLICY,
        utility,
        episodes=episodes,
        parametrization=parametrization,
        env_kwargs=env_kwargs,
        seed=0,
        **options,
    )
    return np.linalg.norm(x - exact) / np.linalg.norm(exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    "utility",
    [
        Entropy(),
        Entropy("pairs"),
        KL(MU),
        Hellinger(MU),
        TotalVariation(MU),
        Wasserstein(MU, LAKE_DISTANCES),
        Reward() + LogBarrier(1, 0.5),
        LogBarrier(0.1, knee=0.2),
        Penalty(0.1),
        LeastEigenvalue(np.random.default_rng(0).normal(size=(16, 3))),
        Entropy() + 0.5 * Reward(),
    ],
    ids=repr,
)
def test_estimates_have_the_exact_gradients_direction_and_length(utility):
    assert relative_error(utility) < 0.15


def test_the_plug_in_estimate_is_the_exact_gradient_too():
    assert relative_error(Entropy() + Reward() + LogBarrier(1, 0.5), estimator="plug_in") < 0.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "utility",
    [Own(Entropy()), Own(1000 * KL(MU)) + Reward(), Own(Reward() + LogBarrier(1, 0.5)), Own(Reward(MU))],
    ids=repr,
)
def test_algorithm_1_needs_no_conjugate(utility):
    assert relative_error(utility, 6000) < 0.15


class Steep(Utility):
    """A barrier with no value past its budget, which is little above the policy's cost."""

    reads_measure = False
    budget = 1.5 * Problem(LAKE, Reward(), env_kwargs=SHORT).occupancy(POLICY).cost()

    def value(self, occupancy):
        return np.log(self.budget - occupancy.cost())

    def gradient(self, occupancy):
        return PseudoReward(costs={"cost": -1 / (self.budget - occupancy.cost())})


def test_algorithm_1_stays_inside_a_utilitys_domain():
    assert relative_error(Steep()) < 0.25


def with_parameters(policy, vector):
    """The network whose parameters are ``vector``, in the order of a gradient estimate."""
    layout = MLPLayout([len(policy.weights[0]), *map(len, policy.biases)])
    weights, biases = layout.split(vector.astype(np.float32))
    log_std = None if policy.log_std is None else vector[layout.size :].astype(np.float32)
    return replace(policy, weights=weights, biases=biases, log_std=log_std)


def finite_differences(value, agent, size):
    """Give the agent random parameters, and differentiate ``value(policy)`` by them."""
    vector = np.random.default_rng(0).normal(0, 0.5, size)
    policy = with_parameters(agent.policy, vector)
    agent.state.returned = Candidate(policy)
    ahead, behind = (
        np.array([value(with_parameters(policy, vector + step)) for step in h * np.eye(size)])
        for h in (1e-3, -1e-3)
    )
    return (ahead - behind) / 2e-3


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "baseline"), [("tanh", True), ("relu", False)])
def test_a_networks_gradient_on_the_lake_is_the_exact_one(activation, baseline):
    problem = Problem(LAKE, Entropy(), env_kwargs=SHORT)
    agent = PPOLagrangian(LAKE, hidden=(3,), activation=activation)
    exact = finite_differences(lambda p: problem.evaluate(p.probabilities(np.arange(16))).value, agent, 67)
    options = {"episodes": 40_000, "batch_episodes": 1000, "baseline": baseline, "env_kwargs": SHORT}
    x = estimate_gradient(LAKE, agent, Entropy(), parametrization="network", seed=0, **options)
    assert np.linalg.norm(x - exact) < 0.15 * np.linalg.norm(exact)


class OneStep(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 0.0, True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["squashed", "mixed"])
def test_a_gaussian_networks_gradient_is_that_of_quadrature(kind):
    line = gym.spaces.Box(-1, 1, (1,), np.float32)
    space = line if kind == "squashed" else gym.spaces.Tuple([line, gym.spaces.MultiDiscrete([2, 3])])
    quantiles = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    utility = Entropy()

    def features(observations, actions):
        if kind == "squashed":
            return np.hstack([actions**2, 1 + actions])
        return np.hstack([actions[0] ** 2, 1 + actions[0], actions[1]])

    def value(policy):
        start = np.ones((1, 1), np.float32)
        mean = policy.gaussian.mode(policy.outputs(start)[:, :1])[0]
        actions = np.clip(mean + np.exp(policy.log_std) * quantiles, -1, 1)
        measure = [np.mean(actions**2), 1 + actions.mean()]
        if kind == "mixed":
            probabilities = policy.probabilities(start)[0]
            measure += [probabilities[1], probabilities[2:] @ np.arange(3)]
        return utility.value(Occupancy(np.array(measure), 0.95))

    agent = PPOLagrangian(lambda: OneStep(space), hidden=(), squash=kind == "squashed")
    exact = finite_differences(value, agent, 3 if kind == "squashed" else 13)
    options = {"episodes": 10_000, "batch_episodes": 500, "features": features, "seed": 0}
    x = estimate_gradient(lambda: OneStep(space), agent, utility, **options)
    assert np.linalg.norm(x - exact) < 0.15 * np.linalg.norm(exact)


@pytest.mark.slow
@pytest.mark.parametrize("parametrization", ["softmax", "direct"])
@pytest.mark.parametrize("baseline", [True, False])
def test_monte_carlo_values_give_the_exact_gradient(parametrization, baseline):
    options = {"critic": "monte_carlo", "baseline": baseline, "batch_episodes": 2000}
    assert relative_error(Entropy(), 80_000, parametrization, **options) < 0.15


@pytest.mark.parametrize("critic", ["td", "monte_carlo"])
def test_undiscounted_values_stop_at_the_time_limit(critic):
    lake = {"desc": ["SFG"], "max_episode_steps": 3}
    x = estimate_gradient(LAKE, episodes=40_000, batch_episodes=2000, critic=critic, env_kwargs=lake, seed=0)
    np.testing.assert_allclose(x, Problem(LAKE, env_kwargs=lake).gradient(), atol=0.003)


def test_the_linear_case_is_reinforce():
    source = EnvFactory(LAKE, {"costly_reward": -0.4})
    problem = state_problem(source)
    policy = TablePolicy(source.observation_space, source.action_space, POLICY)
    rollouts = Sampler(source, problem).run(policy, np.arange(30), record=True)
    expected = np.zeros((16, 4))
    for episode in rollouts.trajectories():
        discounted = episode.rewards * 0.9 ** np.arange(len(episode.rewards))
        for time, (state, action) in enumerate(zip(episode.observations, episode.actions, strict=False)):
            expected[state] += discounted[time:].sum() * (np.eye(4)[action] - POLICY[state]) / 30

    critic = MonteCarloCritic(
        TableSettings(baseline=False), TableIndex(source.observation_space, source.action_space)
    )
    critic.observe(EpisodeSteps(rollouts, 100), POLICY)
    by_table = critic.gradient(PseudoReward(reward=1.0), 0.9)
    assert expected.any()
    np.testing.assert_allclose(
        POLICY * (by_table - (POLICY * by_table).sum(axis=1)[:, None]), expected, atol=1e-12
    )


@pytest.mark.slow
def test_squared_error_falls_as_one_over_n():
    exact = Problem(LAKE, Entropy(), env_kwargs=SHORT).gradient()
    errors = {1000: 0.0, 16_000: 0.0}
    for seed in range(6):
        running = dict(
            gradient_estimates(LAKE, None, Entropy(), episodes=16_000, env_kwargs=SHORT, seed=seed)
        )
        errors = {n: total + np.square(running[n] - exact).sum() for n, total in errors.items()}
    assert 8 < errors[1000] / errors[16_000] < 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"env": "CarNavigation-v0"}, "needs Discrete spaces"),
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"policy": np.ones((16, 4))}, "sum to 1"),
        ({"policy": np.eye(4)}, r"shape \(4, 4\)"),
        ({"critic": "mc"}, "Unknown critic"),
        ({"gamma": 0}, "gamma must be above 0"),
        ({"parametrization": "network"}, "an agent with a network"),
        ({"parametrization": "network", "critic": "td"}, "monte_carlo"),
        ({"env": CAR, "policy": CCE(CAR)}, "does not sample"),
        ({"env": CAR, "policy": PPOLagrangian("SafePendulum-v0")}, "The agent is for"),
        ({"utility": Entropy(), "features": np.cos, "parametrization": "direct"}, "goes with a network"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_gradient(**{"env": LAKE, "episodes": 10, **arguments})
