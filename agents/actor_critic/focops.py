"""First-order constrained optimisation in policy space, FOCOPS (Zhang, Vuong and Ross, 2020).

The best policy in a trust region is in proportion to ``pi_old * exp((A_R - nu A_C) / lambda)``. With ``r``
the likelihood ratio and ``d`` the cost target, each iteration:

1. Moves the multiplier: ``nu <- clip(nu + alpha (J_C - d), 0, nu_max)``.
2. Projects that policy onto the network, by minimising
   ``L = mean((KL(pi || pi_old) - r (A_R - nu A_C) / lambda) * [KL <= delta])``.
3. Stops once the mean KL divergence passes ``delta``.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from agents.actor_critic.costs import Excess
from agents.actor_critic.learner import ActorCritic, ActorCriticLearner
from agents.actor_critic.networks import Minibatch, Slopes
from agents.actor_critic.settings import PAPER, ActorCriticSettings
from agents.base import checks
from agents.base.state import Declaration
from agents.learning.lagrange import PID
from agents.learning.settings import records_arguments
from agents.policies.controllers import ControlLaw, CorrectionSize
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvLike

_SMOOTHING = 0.2
"""The proportional term reads the mean error of about five iterations, since one is noisy."""


@dataclass(frozen=True, kw_only=True)
class FOCOPSSettings(ActorCriticSettings):
    """The settings of :class:`FOCOPS`.

    Attributes:
        temperature: lambda. The lower it is, the greedier the policy that an update aims for.
        target_kl: delta. A state whose KL divergence passes it is left alone, and an iteration ends once the
            mean does.
        nu_rate: The step size of the multiplier nu over a whole run, on the error :attr:`Excess.relative`.
            With ``published`` it is alpha: the step size in one iteration, on ``J_C - d`` in its own units.
        nu_max: The greatest that nu may be.
        proportional: The gain of a proportional term in nu, which the paper lacks. It damps the cycle in
            which nu and the cost chase each other (Stooke, Achiam and Abbeel, 2020).
    """

    temperature: float = 1.5
    target_kl: float = 0.02
    nu_rate: float = 20.0
    nu_max: float = 5.0
    proportional: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("temperature", "nu_rate", "nu_max"):
            self.check(name, checks.number, above=0)
        self.check("proportional", checks.number, at_least=0)

    def ignored(self) -> dict[str, str]:
        return super().ignored() | {"clip_range": "in FOCOPS, which clips no ratio"}


class FOCOPSLearner(ActorCriticLearner):
    """Takes the three steps above."""

    saved: ClassVar[Declaration] = {"pid": "_pid"}
    settings: FOCOPSSettings

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: FOCOPSSettings) -> None:
        super().__init__(sampler, rng, settings)
        self._pid = PID(len(self.multipliers), kp=settings.proportional, ki=0, smoothing=_SMOOTHING)

    def update_multipliers(self, excess: Excess) -> np.ndarray:
        """Take step 1, which is the controller's integral term, and add the proportional one."""
        settings = self.settings
        pid = self._pid
        if settings.published:
            pid.ki = settings.nu_rate
            nu = pid.update(excess.estimate - excess.target)
        else:
            pid.ki = settings.nu_rate / self.schedule.iterations
            nu = pid.update(excess.relative)
        bound = self.ease * settings.nu_max
        most_integral = pid.most_integral(bound, excess.is_precise(self.schedule.batch_episodes))
        pid.integral = np.clip(most_integral, 0, pid.integral)
        return np.clip(nu, 0, bound)

    def surrogate(self, minibatch: Minibatch) -> Slopes:
        """Return the derivatives of ``-L``."""
        advantage = minibatch.reward_advantage - minibatch.cost_advantages.dot(self.multipliers)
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
        "paper": {**PAPER, "nu_rate": 0.01, "nu_max": 2.0, "proportional": 0.0},
    }

    @records_arguments
    def __init__(
        self,
        env: EnvLike,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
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
        validation: float = 0.08,
        snapshots: bool = True,
        safety: float = 2.5,
        episode_cap: int = EPISODE_CAP,
        action_repeat: int = 1,
        hidden: tuple[int, ...] = (64, 64),
        critic_hidden: tuple[int, ...] | None = None,
        activation: str = "relu",
        squash: bool = False,
        initial_std: float | None = None,
        normalize: bool = True,
        batch_steps: int | None = None,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        epochs: int | None = None,
        minibatches: int | None = None,
        learning_rate: float | None = None,
        anneal: bool = True,
        ease_in: float | None = None,
        largest_std: float = 0.6,
        final_std: float | None = None,
        normalize_until: float = 0.4,
        num_envs: int | None = None,
        clip_range: float = 0.2,
        target_kl: float = 0.02,
        entropy: float | None = None,
        sharpening: float = 0.05,
        survival: float = 0.6,
        published: bool = False,
        temperature: float = 1.5,
        nu_rate: float = 20.0,
        nu_max: float = 5.0,
        proportional: float = 1.0,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        super()._migrate(stored, version)
        if (learner := stored["learner"]) is not None:
            nu = learner["multipliers"]
            learner["pid"] = {"integral": nu, "smoothed": np.zeros_like(nu)}
