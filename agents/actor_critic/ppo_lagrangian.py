"""PPO-Lagrangian (Ray, Achiam and Amodei, 2019), with PI multipliers (Stooke, Achiam and Abbeel, 2020).

It solves ``max J_R subject to J_C <= d`` by seeking a saddle point of ``J_R - lambda (J_C - d)``. Here ``d``
is the *cost target*: the user's limit, less a margin that lets fresh episodes confirm it
(:meth:`Plan.cost_target`), but never so low that no episode could reach it
(:meth:`ConstraintEstimator.excess`). Each iteration:

1. Collects a rollout, and estimates ``J_C`` and the advantages ``A_R`` and ``A_C`` (``learner.py``).
2. Sets ``lambda`` by PI control of ``J_C - d``: :meth:`PPOLagrangianLearner.update_multipliers`.
3. Forms ``A = (A_R - lambda A_C) / (1 + lambda)``: :meth:`PPOLagrangianLearner.combine_advantages`.
4. Ascends PPO's clipped objective of ``A``, :func:`clipped_objective`, by :func:`clipped_slopes`.
5. Fits the critic to the returns of the reward and of each cost.
"""

from abc import abstractmethod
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

_INTEGRAL_RANGE = (-4.0, 4.0)
"""Against wind-up: the integral term scales the first multiplier by at most 55, up or down."""


def clipped_objective(ratio: np.ndarray, advantage: np.ndarray, clip_range: float) -> np.ndarray:
    """Return each sample's term of PPO's objective (Schulman et al., 2017). The loss is minus their mean.

    There is no autograd here, so what trains is the derivative below. A test holds the two together.
    """
    return np.minimum(ratio * advantage, ratio.clip(1 - clip_range, 1 + clip_range) * advantage)


def clipped_slopes(ratio: np.ndarray, advantage: np.ndarray, clip_range: float) -> np.ndarray:
    """Return the derivative of :func:`clipped_objective` by ``ratio``: the advantage, or 0 where clipped."""
    return np.where((ratio - 1) * np.sign(advantage) < clip_range, advantage, 0)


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


@dataclass(frozen=True, kw_only=True)
class PPOLagrangianSettings(ActorCriticSettings):
    """The multiplier weighs standardised advantages, so no gain depends on the units of reward or cost.

    Attributes:
        first_multiplier: Where each multiplier starts. A PI controller then sets its logarithm, on the
            error :attr:`Excess.relative`.
        proportional: That controller's proportional gain. None takes 1.5 to 3, the more the more episodes a
            batch holds.
        integral: Its integral gain over a whole run.
        smoothing: The weight of the newest error in the average that the proportional term reads.
        max_multiplier: The most that a cost may weigh against the reward, so that it cannot drown it.
        multiplier_lr: With ``published``, the step size of gradient ascent on ``J_C - d`` in its own units,
            which then replaces the controller.
    """

    first_multiplier: float = 0.5
    smoothing: float = 0.2
    proportional: float | None = None
    integral: float = 12.0
    max_multiplier: float = 7.0
    multiplier_lr: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("first_multiplier", "max_multiplier", "multiplier_lr"):
            self.check(name, checks.number, above=0)
        self.check("smoothing", checks.number, above=0, at_most=1)
        self.check("proportional", checks.number, optional=True, at_least=0)
        self.check("integral", checks.number, at_least=0)
        if self.proportional == self.integral == 0:
            raise ValueError("With proportional and integral both 0, no limit is held. Make one positive.")

    def ignored(self) -> dict[str, str]:
        if not self.published:
            return super().ignored() | {"multiplier_lr": "without published=True"}
        of_controller = ("smoothing", "proportional", "integral", "max_multiplier", "ease_in")
        return super().ignored() | dict.fromkeys(of_controller, "with published=True")


class PPOLagrangianLearner(ClippedLearner):
    """PPO on the Lagrangian's advantage, with a multiplier for each limit."""

    saved: ClassVar[Declaration] = {"pid": "_pid"}
    settings: PPOLagrangianSettings

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: PPOLagrangianSettings) -> None:
        super().__init__(sampler, rng, settings)
        limits = len(self.multipliers)
        # The gains depend on the run's schedule, so update_multipliers sets them.
        self._pid = PID(limits, kp=0, ki=0, smoothing=settings.smoothing, integral_range=_INTEGRAL_RANGE)
        self.multipliers[:] = settings.first_multiplier

    def update_multipliers(self, excess: Excess) -> np.ndarray:
        """Drive ``J_C - d`` to 0. The controller sets ``log lambda``, since tasks need sizes far apart."""
        settings = self.settings
        if settings.published:
            return np.maximum(
                self.multipliers + settings.multiplier_lr * (excess.estimate - excess.target), 0
            )

        pid = self._pid
        pid.kp = self._proportional_gain()
        pid.ki = settings.integral / self.schedule.iterations
        earlier_integral = pid.integral
        wanted = settings.first_multiplier * np.exp(pid.update(excess.relative))
        bound = self.ease * settings.max_multiplier
        with np.errstate(divide="ignore"):
            log_bound = np.log(bound / settings.first_multiplier)
        most_integral = pid.most_integral(log_bound, excess.is_precise(self.schedule.batch_episodes))
        pid.integral = np.minimum(pid.integral, np.maximum(earlier_integral, most_integral))
        return np.minimum(wanted, bound)

    def combine_advantages(self, reward: np.ndarray, costs: np.ndarray, excess: Excess) -> np.ndarray:
        multipliers = self.multipliers.astype(np.float32)
        return (reward - costs.dot(multipliers)) / (1 + multipliers.sum())

    def _proportional_gain(self) -> float:
        if self.settings.proportional is not None:
            return self.settings.proportional
        # The gain multiplies the noise of the cost's estimate, which falls as a batch holds more episodes.
        return float(np.interp(self.schedule.batch_episodes, (32, 64), (1.5, 3.0)))

    def hyperparameters(self) -> dict[str, Any]:
        chosen = super().hyperparameters()
        return chosen | {"proportional": self._proportional_gain()} if self._schedule else chosen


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
        "paper": {**PAPER, "first_multiplier": 1.0},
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
        target_kl: float = 0.03,
        entropy: float | None = None,
        sharpening: float = 0.05,
        survival: float = 0.6,
        published: bool = False,
        first_multiplier: float = 0.5,
        smoothing: float = 0.2,
        proportional: float | None = None,
        integral: float = 12.0,
        max_multiplier: float = 7.0,
        multiplier_lr: float = 0.01,
    ) -> None:
        super().__init__(env, **self._given_arguments())
