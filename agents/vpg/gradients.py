"""Algorithm 1 of the paper: estimate a utility's policy gradient at a fixed policy, from episodes."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from agents.base import checks
from agents.learning.nn import Network
from agents.policies.network import NetworkPolicy
from agents.policies.table import TablePolicy
from agents.rollouts.problem import CMDP, state_problem
from agents.rollouts.sampler import Sampler, draw_seeds
from agents.simulators.envs import EnvFactory, EnvLike
from agents.training.agent import Agent
from agents.vpg.estimators import make_estimator
from agents.vpg.features import Bins, FeatureFunction, Features, check_features, make_features
from agents.vpg.objective import Objective
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.settings import PARAMETRIZATIONS, TableSettings, VPGSettings, discount
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.critics import make_critic
from agents.vpg.tabular.table import TableIndex, TableLike, by_parameters, policy_table
from agents.vpg.utilities import Reward, UtilityLike, as_utility


def gradient_estimates(
    env: EnvLike,
    policy: Agent | TableLike = None,
    utility: UtilityLike | None = None,
    *,
    episodes: int,
    batch_episodes: int = 100,
    gamma: float | None = None,
    estimator: str = "saddle_point",
    critic: str | None = None,
    baseline: bool = True,
    parametrization: str | None = None,
    features: Bins | FeatureFunction | None = None,
    features_from: str | None = None,
    seed: int | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Run Algorithm 1, and yield its running estimate of the gradient after each batch.

    With no utility, ``critic="monte_carlo"`` and ``baseline=False``, this is REINFORCE. The arguments that
    are not described here mean what they do in :class:`VPG`.

    Args:
        policy: An agent. With Discrete spaces also probabilities of shape (states, actions), or None for the
            uniform policy.
        episodes: How many to play in all.
        batch_episodes: How many go into one update of z and x.
        critic: ``"monte_carlo"`` takes Q from sampled returns, as the paper does, and is a network's only
            choice. A table's default is ``"td"``, which counts transitions.
        parametrization: What the gradient is by: a table's logits (``"softmax"``) or probabilities
            (``"direct"``), or the parameters of the agent's network (``"network"``). The default is
            ``"softmax"`` with Discrete spaces and no features, and ``"network"`` otherwise.

    Yields:
        The episodes so far, and the estimate. A table's has shape (states, actions). A network's is a vector:
        each layer of ``agent.policy`` in turn, its weights in row order and its biases; then ``log_std``.
    """
    episodes = checks.count("episodes", episodes)
    batch_episodes = checks.count("batch_episodes", batch_episodes, at_most=100_000)
    rng = np.random.default_rng(checks.seed_or_entropy(seed))
    goal = Reward() if utility is None else as_utility(utility)
    check_features(goal, features, features_from)
    settings = VPGSettings(estimator=estimator, critic=critic or "td", baseline=baseline)
    pseudo_reward = make_estimator(settings, goal, memory=1.0)

    with closing(EnvFactory(env, env_kwargs)) as factory:
        spaces = factory.observation_space, factory.action_space
        is_finite = all(isinstance(space, Discrete) for space in spaces) and features is None
        parametrization = parametrization or ("softmax" if is_finite else "network")
        checks.choice("parametrization", parametrization, (*PARAMETRIZATIONS, "network"))
        uses_masks = parametrization == "network" and isinstance(policy, Agent) and policy.action_masks
        problem = state_problem(factory, cost_limit=None, action_masks=uses_masks)
        gamma = discount(gamma, has_utility=utility is not None, has_time_limit=problem.has_time_limit)
        feature_map: Features | None = None
        if goal.reads_measure:
            feature_map = (
                TableIndex(*spaces) if is_finite else make_features(features, features_from, *spaces)
            )
        objective = Objective(goal, feature_map, gamma)
        sampler = objective.sampler(Sampler(factory, problem))
        objective.check(sampler.problem)

        gradient: _TableGradient | _NetworkGradient
        if parametrization == "network":
            if critic == "td":
                raise ValueError('A network\'s gradient takes sampled returns. Use critic="monte_carlo".')
            gradient = _NetworkGradient(_network_of(policy, problem), objective, settings.baseline)
        elif features is not None:
            raise ValueError('features= goes with a network. Leave it out, or use parametrization="network".')
        else:
            table_settings = TableSettings(
                critic=settings.critic, baseline=baseline, parametrization=parametrization
            )
            gradient = _TableGradient(policy, sampler.problem, table_settings, gamma)

        x = np.zeros(())
        total_weight = 0
        while (played := sampler.counter.episodes) < episodes:
            size = min(batch_episodes, episodes - played)
            batch = sampler.run(gradient.policy, draw_seeds(rng, size), record=True)
            occupancy = gradient.observe(EpisodeSteps(batch, sampler.problem.horizon))
            z = pseudo_reward.update(occupancy)  # B.1
            # B.2, with beta near 2 / t, so that x forgets the early and inexact z.
            weight = size * (played + size)
            total_weight += weight
            x = x + weight / total_weight * (gradient.under(z) - x)
            yield played + size, x


def estimate_gradient(
    env: EnvLike, policy: Agent | TableLike = None, utility: UtilityLike | None = None, **options: Any
) -> np.ndarray:
    """Return the last estimate of :func:`gradient_estimates`, which has the same arguments."""
    ((_, last),) = deque(gradient_estimates(env, policy, utility, **options), maxlen=1)
    return last


class _TableGradient:
    """The policy gradient of a table, from one of the tabular learner's critics."""

    def __init__(self, policy: TableLike, problem: CMDP, settings: TableSettings, gamma: float) -> None:
        index = TableIndex(problem.observation_space, problem.action_space)
        self._table = policy_table(policy, index.shape)
        self._critic = make_critic(settings, index, problem.horizon)
        self._parametrization = settings.parametrization
        self._gamma = gamma
        self.policy = TablePolicy(index.observation_space, index.action_space, self._table)

    def observe(self, steps: EpisodeSteps) -> Occupancy:
        self._critic.observe(steps, self._table)
        self._critic.evaluate(self._table)
        return self._critic.occupancy(self._gamma)

    def under(self, z: PseudoReward) -> np.ndarray:
        return by_parameters(self._critic.gradient(z, self._gamma), self._table, self._parametrization)


def _network_of(agent: object, problem: CMDP) -> NetworkPolicy:
    """Return an agent's network, after checking that it fits the task and has a policy gradient."""
    policy = agent.policy if isinstance(agent, Agent) else None
    if not isinstance(policy, NetworkPolicy):
        raise ValueError(
            "A table needs Discrete spaces and no features. For any other gradient, policy must be an agent "
            "with a network, such as PPOLagrangian(env)."
        )
    if (policy.observation_space, policy.action_space) != (problem.observation_space, problem.action_space):
        raise ValueError(
            f"The agent is for {policy.observation_space} and {policy.action_space}, but the environment has "
            f"{problem.observation_space} and {problem.action_space}."
        )
    layout = policy.layout
    lacks_noise = layout.continuous_dims and policy.log_std is None
    if lacks_noise or (layout.sizes and policy.head in ("tanh", "argmax")):
        raise ValueError("This agent's network does not sample its actions, so it has no policy gradient.")
    return policy


class _NetworkGradient:
    """The policy gradient of a network (3.2): the sum of ``gamma ** t * return * grad log pi(a | s)``."""

    def __init__(self, policy: NetworkPolicy, objective: Objective, baseline: bool) -> None:
        self.policy = policy
        self._objective = objective
        self._baseline = baseline

    def observe(self, steps: EpisodeSteps) -> Occupancy:
        self._steps = steps
        return self._objective.occupancy(steps)

    def under(self, z: PseudoReward) -> np.ndarray:
        steps, gamma = self._steps, self._objective.gamma
        returns = steps.returns_to_go(self._objective.rewards(z, steps), gamma)
        if self._baseline:
            # The other episodes' mean return at the same time does not depend on this episode's actions.
            others = np.bincount(steps.time)[steps.time] - 1
            sums = np.bincount(steps.time, returns)[steps.time]
            returns = returns - (sums - returns) / np.maximum(others, 1)
        return self._weighted_scores(steps, steps.discounts(gamma) * returns / steps.episodes)

    def _weighted_scores(self, steps: EpisodeSteps, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of ``sum(weights * log pi(a | s))`` by backpropagation."""
        policy = self.policy
        widths = [weight.shape[-2] for weight in policy.weights] + [policy.layout.outputs]
        network = Network(widths, policy.activation, np.random.default_rng(0), last_gain=0)
        network.set_layers(policy.weights, policy.biases)
        outputs = network.forward(policy.inputs(steps.take(steps.batch.observations)))
        by_outputs, by_log_std = self._scores(steps, outputs)
        network.backward((weights[:, None] * by_outputs).astype(np.float32))
        return np.concatenate([network.gradient, weights @ by_log_std])

    def _scores(self, steps: EpisodeSteps, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of each step's ``log pi(a | s)`` by the outputs, and by ``log_std``."""
        policy, layout = self.policy, self.policy.layout
        continuous = layout.continuous_dims
        actions = steps.take(steps.batch.raw_actions).reshape(len(steps), -1)
        by_outputs = np.zeros(outputs.shape)
        by_log_std = np.zeros((len(steps), continuous))
        if continuous and policy.log_std is not None:
            means = policy.gaussian.mode(outputs[:, :continuous])
            std = np.exp(policy.log_std)
            noise = (actions[:, :continuous] - means) / std
            by_outputs[:, :continuous] = noise / std * np.where(policy.gaussian.squashed, 1 - means**2, 1)
            by_log_std = noise**2 - 1
        if layout.sizes:
            masks = None if steps.batch.masks is None else steps.take(steps.batch.masks)
            by_outputs[:, continuous:] = -policy.categorical.probabilities(outputs[:, continuous:], masks)
            first_columns = continuous + np.cumsum([0, *layout.sizes[:-1]])
            by_outputs[
                np.arange(len(steps))[:, None], first_columns + actions[:, continuous:].astype(int)
            ] += 1
        return by_outputs, by_log_std
