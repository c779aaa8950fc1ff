"""Penalised proximal policy optimisation, P3O (Zhang, Shen, Yang, Chen, Yuan, Wang and Tao, 2022).

With ``r`` the likelihood ratio and ``d`` the cost target, each iteration minimises

    L = L_R + kappa * sum over the limits of max(0, L_C)
    L_R = mean(-min(r A_R, clip(r) A_R))
    L_C = mean(max(r A_C, clip(r) A_C)) + (1 - gamma) (J_C - d)

Limits here are on an episode's total, so one over its length stands for ``1 - gamma``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from agents.actor_critic.learner import ActorCritic, ActorCriticLearner
from agents.actor_critic.networks import Minibatch, Slopes
from agents.actor_critic.ppo_lagrangian import clipped_objective, clipped_slopes
from agents.actor_critic.settings import PAPER, ActorCriticSettings
from agents.base import checks
from agents.learning.costs import Excess
from agents.learning.settings import records_arguments
from agents.learning.statistics import safe_divisor
from agents.policies.controllers import ControlLaw, CorrectionSize
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike


@dataclass(frozen=True, kw_only=True)
class P3OSettings(ActorCriticSettings):
    """The settings of :class:`P3O`.

    Attributes:
        kappa: The penalty factor. The penalty is exact once it exceeds every limit's optimal multiplier.
    """

    kappa: float = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("kappa", checks.number, above=0)


class P3OLearner(ActorCriticLearner):
    """Minimises the loss above. It learns no multiplier."""

    settings: P3OSettings

    def update_multipliers(self, excess: Excess) -> np.ndarray:
        """Return the penalty's slope at the start of the update, for the history alone."""
        return np.where(excess.amount > 0, self.ease * self.settings.kappa, 0)

    def surrogate(self, minibatch: Minibatch) -> Slopes:
        """Return the derivative of ``-L``."""
        ratio = minibatch.ratio
        clip_range = self.settings.clip_range
        slopes = clipped_slopes(ratio, minibatch.reward_advantage, clip_range)
        kappas = (self.ease * self.settings.kappa).tolist()
        excesses = self.excess.amount / self.excess.length / safe_divisor(self.advantage_stds[1:])
        for advantage, excess, kappa in zip(minibatch.cost_advantages.T, excesses, kappas, strict=True):
            # The advantage's mean over the batch is 0, so taking it off removes only a minibatch's noise.
            cost_loss = (-clipped_objective(ratio, -advantage, clip_range) - advantage).mean() + excess
            if cost_loss > 0:
                slopes += kappa * clipped_slopes(ratio, -advantage, clip_range)
        return Slopes(ratio=slopes)


class P3O(ActorCritic):
    """Penalised PPO (Zhang et al., 2022): an exact ReLU penalty in place of a learned multiplier.

    The arguments up to ``ray_address`` are those of every :class:`Agent`, and the rest are its settings.
    """

    name = "p3o"
    settings_type = P3OSettings
    learner_type = P3OLearner
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}, "paper": {**PAPER, "kappa": 20.0}}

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
        kappa: float | None = None,
    ) -> None:
        super().__init__(env, **self._given_arguments())
