"""The baselines' iteration: play whole episodes, estimate advantages, and hand them to an SB3 update.

Episodes come from the sampler that every agent uses, played by a NumPy copy of the actor. SB3's own
collector cuts episodes at a fixed step, which would bias the cost estimate and break an exact resume.
"""

import math
import sys
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, flatdim, flatten_space
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import RolloutBufferSamples

from agents.actor_critic.settings import MAX_BATCH_NUMBERS
from agents.base import spaces
from agents.base.state import Declaration
from agents.baselines.networks import ACTIVATIONS, MultiCriticPolicy, isolated
from agents.baselines.settings import BaselineSettings
from agents.learning.learner import Learner, Plan
from agents.learning.returns import critic_inputs, discounted_sums, generalized_advantages
from agents.learning.statistics import ObservationNormalizer, centred, moving_magnitude, safe_divisor
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.rollouts.episodes import EpisodeBatch, join
from agents.rollouts.sampler import Sampler
from agents.simulators.actions import action_layout

_BATCH_STEPS = (2000, 16_000)
_BATCH_SHARE = 1 / 80
"""Between those bounds, a batch is this share of the steps taken so far."""
_MIN_OBSERVATION_STD = 0.01
"""A feature that has hardly varied yet must not swamp the others when it does."""
_MIN_EPISODES = 4
"""Fewer say nothing of a cost's deviation."""
_MIN_ITERATIONS = 25
"""A small budget gets smaller batches, so that the policy still takes so many steps."""
_RETURN_SIZE_RATE = 0.1
"""The weight of one batch in the critic's units."""


@dataclass
class Experience:
    """The steps of one batch, in the place of SB3's ``RolloutBuffer``.

    Attributes:
        values, returns: (steps, signals), in the critic's units.
        advantages: (steps, signals), in the signals' own units.
        objective: (steps,): the advantages that the update is to raise.
    """

    inputs: torch.Tensor
    raw_actions: torch.Tensor
    log_probs: torch.Tensor
    values: np.ndarray
    returns: np.ndarray
    advantages: np.ndarray
    objective: np.ndarray
    rng: np.random.Generator

    def get(self, batch_size: int | None = None) -> Iterator[RolloutBufferSamples]:
        """Yield shuffled minibatches of equal size, or with None the whole batch."""
        objective = centred(self.objective)
        advantages = torch.tensor(objective / safe_divisor(objective.std()), dtype=torch.float32)
        values = torch.tensor(self.values, dtype=torch.float32)
        returns = torch.tensor(self.returns, dtype=torch.float32)
        order = torch.from_numpy(self.rng.permutation(len(values)))
        for rows in order.tensor_split(len(order) // (batch_size or len(order))):
            yield RolloutBufferSamples(
                observations=self.inputs.index_select(0, rows),
                actions=self.raw_actions[rows],
                old_values=values[rows].flatten(),
                old_log_prob=self.log_probs[rows],
                advantages=advantages[rows],
                returns=returns[rows].flatten(),
            )


class BaselineLearner(Learner):
    """Plays a batch of whole episodes in each iteration, and calls :meth:`update`.

    Args:
        costs: How many costs have a critic. The reward and those costs are called the *signals*.

    Attributes:
        model: The Stable-Baselines3 algorithm.
        network: Its policy.
        limit_discounts: (costs,): the discount in the total that each limit bounds.
        memory: The arrays that change in training, outside the networks. A subclass adds its own.
    """

    saved: ClassVar[Declaration] = {"network": "network", "memory": "memory", "normalizer": "_normalizer"}

    def __init__(
        self, sampler: Sampler, rng: np.random.Generator, settings: BaselineSettings, costs: int
    ) -> None:
        super().__init__(sampler, rng)
        self.settings = settings
        problem = self.problem
        self._features = flatdim(problem.observation_space)
        self._check_task()
        gamma = settings.gamma or (1.0 if problem.horizon <= 100 else 0.99)
        self.limit_discounts = np.array([problem.discount(name) for name in problem.constraints][:costs])
        self._discounts = np.minimum(gamma, np.append(1, self.limit_discounts))

        flat = cast(Box, flatten_space(problem.observation_space))
        wide = (flat.low < -1) | (flat.high > 1)
        self._normalizer = ObservationNormalizer(wide & settings.normalize, _MIN_OBSERVATION_STD)
        self.memory: dict[str, np.ndarray] = {
            "return_sizes": np.zeros(1 + costs),
            "episode_length": np.array(float(problem.horizon)),
            "steps": np.array(0),
        }
        with isolated(rng):
            self.model = self._set_up(1 + costs)
        self.network: MultiCriticPolicy = self.model.policy

    @abstractmethod
    def make_model(self, **arguments: Any) -> Any:
        """Make the SB3 algorithm, given the arguments that all share."""

    @abstractmethod
    def update(
        self, experience: Experience, rollouts: EpisodeBatch, plan: Plan, progress: float
    ) -> dict[str, float]:
        """Train :attr:`model` on the batch. Returns the algorithm's own columns of the history."""

    @abstractmethod
    def signals(self, rollouts: EpisodeBatch) -> list[np.ndarray]:
        """Return the reward, and then each cost that has a critic, as (steps, episodes)."""

    def _check_task(self) -> None:
        layout = action_layout(self.problem.action_space)
        remedy = "Use agents.PPOLagrangian or CCE."
        if self.problem.action_masks:
            raise ValueError(f"Stable-Baselines3's policies take no action masks. {remedy}")
        if layout.continuous_dims and layout.sizes:
            raise ValueError(
                f"Stable-Baselines3's policies take no actions that mix real numbers and choices. {remedy}"
            )
        steps = max(self.settings.batch_steps or _BATCH_STEPS[0], self.problem.horizon)
        self.settings.check_sizes(self._features, steps, self.settings.critic_hidden)

    def _set_up(self, signals: int) -> Any:
        """Build the model with no environment of its own, as SB3 does when it loads one."""
        settings = self.settings
        layout = action_layout(self.problem.action_space)
        squash = settings.squash and bool(layout.continuous_dims and layout.bounded.all())
        model = self.make_model(
            policy=MultiCriticPolicy,
            env=None,
            n_steps=1,
            learning_rate=settings.learning_rate,
            normalize_advantage=False,
            device="cpu",
            policy_kwargs={
                "net_arch": {"pi": list(settings.hidden), "vf": list(settings.critic_hidden)},
                "activation_fn": ACTIVATIONS[settings.activation],
                "log_std_init": math.log(settings.initial_std),
                "observed": self._features,
                "signals": signals,
                "squash": squash,
            },
            _init_setup_model=False,
        )
        model.n_envs = 1
        model.observation_space = Box(-np.inf, np.inf, (self._features + 1 + signals,))
        if layout.continuous_dims:
            model.action_space = Box(-1, 1, (layout.continuous_dims,))
        elif layout.discrete:
            model.action_space = Discrete(layout.outputs)
        else:
            model.action_space = MultiDiscrete([*layout.sizes])
        model._setup_model()
        model.set_logger(Logger(folder=None, output_formats=[]))
        return model

    def iteration_episodes(self, plan: Plan) -> int:
        length = float(self.memory["episode_length"])
        # The budget must cover a batch whose episodes all run to the horizon, however short they have been.
        most = sys.maxsize if plan.episodes is None else plan.episodes // _MIN_ITERATIONS
        if (steps := self.settings.batch_steps) is not None:
            return max(min(math.ceil(steps / length), most), math.ceil(steps / self.problem.horizon))
        steps = np.clip(self.memory["steps"] * _BATCH_SHARE, *_BATCH_STEPS)
        episodes = min(int(min(steps, MAX_BATCH_NUMBERS / self._features) / length), most)
        # Few distinct sizes, so that the vector environments are used again.
        return max(episodes - episodes % 16 if episodes > 32 else episodes, _MIN_EPISODES)

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        seeds = self.sampler.draw_seeds(self.rng, self.iteration_episodes(plan))
        rollouts = join(list(self.sampler.stream(self.policy(), seeds, record=True)), len(seeds))
        steps = int(rollouts.lengths.sum())
        self.memory["steps"] = np.array(self.memory["steps"] + steps)
        self.memory["episode_length"] = np.array(steps / len(seeds))
        with isolated(self.rng):
            experience = self.model.rollout_buffer = self._experience(rollouts)
            self.model.batch_size = max(steps // self.settings.minibatches, 1)
            columns = self.update(experience, rollouts, plan, progress)
        return {**self.problem.summary(rollouts), **columns}

    def lr_fraction(self, progress: float) -> float:
        """Return the size of the policy's step now, as a share of its first."""
        return 1 - 0.95 * progress if self.settings.anneal else 1.0

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        normalizer = self._normalizer
        if not normalizer.selected.any():
            return features
        normalizer.update(features)
        return (features - normalizer.shift.astype(np.float32)) * normalizer.scale

    def _critic_units(self, signals: np.ndarray, active: np.ndarray) -> np.ndarray:
        """Return the size of each signal's returns, so that one learning rate suits any units."""
        returns = discounted_sums(signals, self._discounts)[active]
        before = self.memory["return_sizes"]
        after = moving_magnitude(before, np.sqrt((returns**2).mean(axis=0)), _RETURN_SIZE_RATE)
        self.memory["return_sizes"] = after
        self.network.rescale_critic(before / safe_divisor(after))
        return safe_divisor(after)

    def _experience(self, rollouts: EpisodeBatch) -> Experience:
        active = rollouts.active
        time = active.nonzero()[0]
        signals = np.stack(self.signals(rollouts), axis=2)
        units = self._critic_units(signals, active)

        observations = spaces.map_leaves(lambda x: x[:-1][active], rollouts.observations)
        features = self._standardised(spaces.features(self.problem.observation_space, observations))
        totals = (signals.cumsum(axis=0) - signals)[active] / units
        elapsed, so_far = critic_inputs(time, self.problem.horizon, totals)
        inputs = torch.from_numpy(np.hstack([features, elapsed, so_far], dtype=np.float32))
        raw_actions = torch.from_numpy(rollouts.raw_actions[active])
        with torch.no_grad():
            outputs, log_probs, _ = self.network.evaluate_actions(inputs, raw_actions)

        values = np.zeros_like(signals)
        values[active] = outputs.numpy() * units
        # Nothing follows the last step, however it came: the task is the total up to the time limit.
        following = np.concatenate([values[1:], np.zeros_like(values[:1])])
        advantages = generalized_advantages(
            signals, values, following, self._discounts, self.settings.gae_lambda
        )[active]
        returns = outputs.numpy() + advantages / units
        advantages[:, 1:] *= self.limit_discounts ** time[:, None]  # late steps count less in a limit
        return Experience(
            inputs, raw_actions, log_probs, outputs.numpy(), returns, advantages, advantages[:, 0], self.rng
        )

    def hyperparameters(self) -> dict[str, Any]:
        return {"gamma": float(self._discounts[0])}

    def policy(self) -> NetworkPolicy:
        normalizer = self._normalizer
        scaled = normalizer.selected.any()
        return NetworkPolicy(
            self.problem.observation_space,
            self.problem.action_space,
            activation=self.settings.activation,
            shift=normalizer.shift.astype(np.float32) if scaled else None,
            scale=normalizer.scale if scaled else None,
            **self.network.export_actor(),
        )

    def adopt(self, policy: Policy) -> None:
        assert isinstance(policy, NetworkPolicy)
        self.network.import_actor(policy)
        if policy.shift is not None and policy.scale is not None:
            self._normalizer.shift = policy.shift
            self._normalizer.scale = policy.scale
