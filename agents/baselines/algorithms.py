"""The baselines as agents. Nothing here imports torch until a learner is made."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np

from agents.base import checks
from agents.baselines import settings
from agents.learning.learner import Learner
from agents.learning.migrations import new_tracker
from agents.learning.settings import records_arguments
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike
from agents.training.agent import Agent


def _learners(agent: Agent) -> ModuleType:
    for module in ("torch", "stable_baselines3", "sb3_contrib"):
        checks.require(module, "baselines", f"Training {type(agent).__name__}")
    from agents.baselines import learners

    return learners


class _Baseline(Agent):
    @property
    def method(self) -> str:
        return f"{type(self).__name__} on Stable-Baselines3"

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        if version > 2:
            return
        if version == 1:
            learner = stored["learner"]
            learner["moments"] = dict(zip(("mean", "variance", "count"), learner["moments"], strict=True))
        elif (learner := stored["learner"]) is not None:
            memory = learner["memory"]
            learner["normalizer"] = {
                "moments": learner.pop("moments"),
                "shift": memory.pop("shift"),
                "scale": memory.pop("scale"),
            }


class _PenalisedBaseline(_Baseline):
    """Without a penalty nothing heeds the cost, so the environment's limit plays no part."""

    def _takes_env_limit(self) -> bool:
        return self.settings.penalty is not None


class PPO(_PenalisedBaseline):
    """Proximal policy optimisation (Schulman et al., 2017), with Stable-Baselines3's update.

    It ignores cost, unless ``penalty=`` gives it a fixed price. A limit then serves only to choose among
    snapshots. The arguments are those of :class:`Agent`, and the settings those of :class:`PPOSettings`.
    """

    name = "ppo"
    settings_type = settings.PPOSettings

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
        critic_hidden: tuple[int, ...] = (32, 32),
        activation: str = "relu",
        squash: bool = False,
        initial_std: float = 0.8,
        normalize: bool = True,
        batch_steps: int | None = None,
        gamma: float | None = None,
        gae_lambda: float = 0.92,
        epochs: int = 3,
        minibatches: int = 2,
        learning_rate: float = 0.004,
        anneal: bool = True,
        penalty: float | Mapping[str, float] | None = None,
        clip_range: float = 0.2,
        entropy: float = 0.005,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        return _learners(self).PPOLearner(sampler, rng, self.settings)


class TRPO(_PenalisedBaseline):
    """Trust region policy optimisation (Schulman et al., 2015), with sb3-contrib's update.

    ``penalty=`` works as for :class:`PPO`. ``preset="paper"`` has the settings of Wen and Topcu (2018).
    The arguments are those of :class:`Agent`, and the settings those of :class:`TRPOSettings`.
    """

    name = "trpo"
    settings_type = settings.TRPOSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}, "paper": settings.PAPER}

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
        hidden: tuple[int, ...] | None = None,
        action_repeat: int = 1,
        critic_hidden: tuple[int, ...] = (32, 32),
        activation: str | None = None,
        squash: bool | None = None,
        initial_std: float | None = None,
        normalize: bool | None = None,
        batch_steps: int | None = None,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        epochs: int = 3,
        minibatches: int = 2,
        learning_rate: float = 0.004,
        anneal: bool | None = None,
        target_kl: float | None = None,
        cg_steps: int | None = None,
        cg_damping: float | None = None,
        backtracks: int | None = None,
        penalty: float | Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        return _learners(self).TRPOLearner(sampler, rng, self.settings)


class CPO(_Baseline):
    """Constrained policy optimisation (Achiam et al., 2017) with its recovery step, for up to 8 limits.

    ``preset="paper"`` has the settings of Wen and Topcu (2018). The arguments are those of :class:`Agent`,
    and the settings those of :class:`CPOSettings`.
    """

    name = "cpo"
    settings_type = settings.CPOSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "default": {},
        "paper": {**settings.PAPER, "margin_rate": 0.0},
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
        hidden: tuple[int, ...] | None = None,
        action_repeat: int = 1,
        critic_hidden: tuple[int, ...] = (32, 32),
        activation: str | None = None,
        squash: bool | None = None,
        initial_std: float | None = None,
        normalize: bool | None = None,
        batch_steps: int | None = None,
        gamma: float | None = None,
        gae_lambda: float | None = None,
        epochs: int = 3,
        minibatches: int = 2,
        learning_rate: float = 0.004,
        anneal: bool | None = None,
        target_kl: float | None = None,
        cg_steps: int | None = None,
        cg_damping: float | None = None,
        backtracks: int | None = None,
        margin_rate: float | None = None,
    ) -> None:
        super().__init__(env, **self._given_arguments())

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        return _learners(self).CPOLearner(sampler, rng, self.settings)

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        super()._migrate(stored, version)
        if version == 3 and (learner := stored["learner"]) is not None:
            learner["costs"] = new_tracker(len(learner["memory"]["margins"]))
