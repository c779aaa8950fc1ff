"""PPO-Lagrangian (Ray, Achiam and Amodei, 2019), with PI multipliers (Stooke, Achiam and Abbeel, 2020).

It solves ``max J_R subject to J_C <= d`` by seeking a saddle point of ``J_R - lambda (J_C - d)``. Here ``d``
is the *cost target*: the user's limit, less a margin that lets fresh episodes confirm it
(:meth:`Plan.cost_target`), but never so low that no episode could reach it
(:meth:`CostTracker.excess`). Each iteration:

1. Collects a rollout, and estimates ``J_C`` and the advantages ``A_R`` and ``A_C`` (``learner.py``).
2. Sets ``lambda`` by PI control of ``J_C - d``: :meth:`LagrangianLearner.update_multipliers`.
3. Forms ``A = (A_R - lambda A_C) / (1 + lambda)``: :meth:`PPOLagrangianLearner.combine_advantages`.
4. Ascends PPO's clipped objective of ``A``, :func:`clipped_objective`, by :func:`clipped_slopes`.
5. Fits the critic to the returns of the reward and of each cost.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from agents.actor_critic import migrations
from agents.actor_critic.lagrangian import LagrangianLearner, LagrangianSettings
from agents.actor_critic.learner import ActorCritic, ActorCriticLearner
from agents.actor_critic.networks import Minibatch, Slopes
from agents.actor_critic.settings import PAPER
from agents.learning.costs import Excess
from agents.learning.settings import records_arguments
from agents.learning.statistics import safe_divisor
from agents.policies.controllers import ControlLaw, CorrectionSize
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike


def clipped_objective(ratio: np.ndarray, advantage: np.ndarray, clip_range: float) -> np.ndarray:
    """Return each sample's term of PPO's objective (Schulman et al., 2017). The loss is minus their mean.

    There is no autograd here, so what trains is the derivative below. A test holds the two together.
    """
    return np.minimum(ratio * advantage, ratio.clip(1 - clip_range, 1 + clip_range) * advantage)


def clipped_slopes(ratio: np.ndarray, advantage: np.ndarray, clip_range: float) -> np.ndarray:
    """Return the derivative of :func:`clipped_objective` by ``ratio``: the advantage, or 0 where clipped."""
    return advantage * ((ratio - 1) * np.sign(advantage) < clip_range)


class ClippedLearner(ActorCriticLearner):
    """PPO on one advantage, which a method makes from those of the reward and the costs."""

    @abstractmethod
    def combine_advantages(self, reward: np.ndarray, costs: np.ndarray, excess: Excess) -> np.ndarray:
        """Return the advantage that PPO is to raise, (samples,).

        Args:
            reward: (samples,): the reward's standardised advantage.
            costs: (samples, limits): each cost's.
            excess: Each cost's estimate, limit and target in this iteration.
        """

    def surrogate(self, minibatch: Minibatch) -> Slopes:
        advantage = self.combine_advantages(
            minibatch.reward_advantage, minibatch.cost_advantages, self.excess
        )
        return Slopes(ratio=clipped_slopes(minibatch.ratio, advantage, self.settings.clip_range))


PPOLagrangianSettings = LagrangianSettings


class PPOLagrangianLearner(LagrangianLearner, ClippedLearner):
    """PPO on the Lagrangian's advantage."""

    def standardise(self, advantages: np.ndarray, rollout: RolloutBuffer) -> np.ndarray:
        """As published, a cost's advantage is centred and keeps its units."""
        standardised = super().standardise(advantages, rollout)
        if self.settings.published:
            standardised[:, 1:] *= safe_divisor(self.advantage_stds[1:])
            self.advantage_stds[1:] = 1
        return standardised

    def combine_advantages(self, reward: np.ndarray, costs: np.ndarray, excess: Excess) -> np.ndarray:
        multipliers = self.multipliers.astype(np.float32)
        return (reward - costs.dot(multipliers)) / (1 + multipliers.sum())


class PPOLagrangian(ActorCritic):
    """PPO with a cost critic and a Lagrange multiplier for each limit on a mean, a chance or a CVaR.

    The arguments up to ``ray_address`` are those of every :class:`Agent`, and the rest are its settings.

    >>> agent = PPOLagrangian("CarNavigation-v0", seed=0).learn(total_timesteps=30_000)
    >>> agent.predict(agent.observation_space.sample())[0].shape
    (2,)
    """

    name = "ppo-lagrangian"
    method = "PPO-Lagrangian on segments"
    settings_type = PPOLagrangianSettings
    learner_type = PPOLagrangianLearner
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "default": {},
        "paper": {**PAPER, "window": 0.0, "multiplier_lr": 0.01},
    }

    @records_arguments
    def __init__(
        self,
        env: EnvLike,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        scenarios: Scenarios | None = None,
        records: Sequence[Any] | None = None,
        held_out: float = HELD_OUT,
        cost_limit: CostLimit = FROM_ENV,
        constraints: Mapping[str, AnyConstraint] | None = None,
        cost_gamma: float = 1.0,
        controller: ControlLaw | None = None,
        correction: CorrectionSize | None = None,
        seed: int | None = None,
        preset: str = "default",
        deterministic: bool | None = None,
        action_masks: bool = False,
        workers: int = 1,
        ray_address: str | None = None,
        validation: float | None = None,
        snapshots: bool = True,
        safety: float = 2.5,
        episode_cap: int = EPISODE_CAP,
        hidden: tuple[int, ...] | None = None,
        action_repeat: int = 1,
        critic_hidden: tuple[int, ...] | None = None,
        activation: str | None = None,
        squash: bool = False,
        initial_std: float | None = None,
        normalize: bool = True,
        batch_steps: int | None = None,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        epochs: int | None = None,
        minibatches: int | None = None,
        learning_rate: float | None = None,
        anneal: bool | None = None,
        ease_in: float | None = None,
        final_std: float | None = None,
        num_envs: int | None = None,
        clip_range: float = 0.2,
        target_kl: float | None = None,
        entropy: float | None = None,
        published: bool | None = None,
        window: float | None = None,
        multiplier_lr: float | None = None,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        super()._migrate(stored, version)
        if version == 3:
            settings = stored["settings"]
            migrations.add_window(stored, settings["multiplier_lr"] if settings.get("published") else None)
