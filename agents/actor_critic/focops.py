"""First-order constrained optimisation in policy space, FOCOPS (Zhang, Vuong and Ross, 2020).

The best policy in a trust region is in proportion to ``pi_old * exp((A_R - nu A_C) / lambda)``. With ``r``
the likelihood ratio and ``d`` the cost target, each iteration:

1. Moves the multiplier: ``nu <- clip(nu + alpha (J_C - d), 0, nu_max)``, or by default by PI control.
2. Projects that policy onto the network, by minimising
   ``L = mean((KL(pi || pi_old) - r (A_R - nu A_C) / lambda) * [KL <= delta])``.
3. Stops once the mean KL divergence passes ``delta``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from agents.actor_critic import migrations
from agents.actor_critic.lagrangian import LagrangianLearner, LagrangianSettings
from agents.actor_critic.learner import ActorCritic
from agents.actor_critic.networks import Minibatch, Slopes
from agents.actor_critic.settings import PAPER
from agents.base import checks
from agents.learning.settings import records_arguments
from agents.policies.controllers import ControlLaw, CorrectionSize
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike


@dataclass(frozen=True, kw_only=True)
class FOCOPSSettings(LagrangianSettings):
    """The settings of :class:`FOCOPS`.

    Attributes:
        temperature: lambda. The lower it is, the greedier the policy that an update aims for.
        target_kl: delta. A state whose KL divergence passes it is left alone, and an iteration ends once the
            mean does.
    """

    temperature: float = 1.5
    target_kl: float = 0.02

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("temperature", checks.number, above=0)

    def ignored(self) -> dict[str, str]:
        return super().ignored() | {"clip_range": "in FOCOPS, which clips no ratio"}


class FOCOPSLearner(LagrangianLearner):
    """Takes the three steps above."""

    dual_ascent = (0.0, 2.0)
    settings: FOCOPSSettings

    def surrogate(self, minibatch: Minibatch) -> Slopes:
        """Return the derivatives of ``-L``."""
        advantage = minibatch.reward_advantage - minibatch.cost_advantages.dot(self.multipliers)
        if not self.settings.published:  # so that a large multiplier turns the step, and does not lengthen it
            advantage /= 1 + self.multipliers.sum()
        within = (minibatch.kl <= self.settings.target_kl).astype(np.float32)
        return Slopes(ratio=within * advantage / self.settings.temperature, kl=-within)

    def stops_early(self, kl: float) -> bool:
        return kl > self.settings.target_kl


class FOCOPS(ActorCritic):
    """FOCOPS (Zhang, Vuong and Ross, 2020): a first-order step towards the best policy in a trust region.

    The arguments up to ``ray_address`` are those of every :class:`Agent`, and the rest are its settings.
    """

    name = "focops"
    settings_type = FOCOPSSettings
    learner_type = FOCOPSLearner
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
        temperature: float = 1.5,
        window: float | None = None,
        multiplier_lr: float | None = None,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        super()._migrate(stored, version)
        if version == 3:
            settings = stored["settings"]
            migrations.add_window(stored, settings["nu_rate"] if settings.get("published") else None)
