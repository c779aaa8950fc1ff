"""The agent that users make. The algorithm is in :mod:`agents.sac.learner`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from agents.learning.settings import records_arguments
from agents.policies.controllers import ControlLaw, CorrectionSize
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import EPISODE_CAP, FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.sac import migrations
from agents.sac.learner import SACLearner
from agents.sac.settings import PAPER, SACSettings
from agents.simulators.actions import action_layout
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike
from agents.training.agent import Agent


def _check_actions(space: Space) -> None:
    layout = action_layout(space)
    if layout.sizes:
        raise ValueError(
            f"SACLagrangian takes real-valued actions, and {space} has discrete ones. "
            "Use PPOLagrangian or CCE, which take any action space."
        )
    if not layout.bounded.all():
        raise ValueError(
            f"SACLagrangian squashes actions into their bounds, and {space} lacks some. "
            "Give the Box a finite low and high, or use PPOLagrangian."
        )


class SACLagrangian(Agent):
    """Soft actor-critic with a Lagrange multiplier for each limit: off-policy, for when steps are dear.

    It takes bounded real-valued actions, and keeps limits on means, chances and CVaRs of costs. It needs no
    torch. The other arguments are those of every :class:`Agent`, but ``deterministic`` is True by default.
    ``preset="paper"`` is the published update, without our scaling, easing in, margin or snapshots.

    >>> agent = SACLagrangian("SafePendulum-v0", seed=0, validation=0).learn(total_timesteps=300)
    >>> agent.predict(agent.observation_space.sample())[0].shape
    (1,)
    """

    name = "sac-lagrangian"
    method = "SAC-Lagrangian"
    settings_type = SACSettings
    takes_controller = True
    presets: ClassVar = {"default": {}, "paper": PAPER}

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
        deterministic: bool = True,
        workers: int = 1,
        ray_address: str | None = None,
        hidden: Sequence[int] | None = None,
        critic_hidden: Sequence[int] | None = None,
        layer_norm: bool | None = None,
        normalize: bool | None = None,
        learning_rate: float | None = None,
        alpha_learning_rate: float | None = None,
        anneal: bool | None = None,
        gamma: float | None = None,
        n_steps: int | None = None,
        tau: float | None = None,
        batch_size: int | None = None,
        updates_per_step: float | None = None,
        policy_delay: int | None = None,
        learning_starts: int | None = None,
        num_envs: int | None = None,
        buffer_size: int = 1_000_000,
        buffer_megabytes: int | None = None,
        initial_std: float | None = None,
        target_entropy: float | None = None,
        final_noise: float | None = None,
        ease_in: float | None = None,
        validation: float | None = None,
        snapshots: bool | None = None,
        safety: float | None = None,
        episode_cap: int = EPISODE_CAP,
        window: float | None = None,
        multiplier_lr: float | None = None,
        action_repeat: int = 1,
    ) -> None:
        super().__init__(env, deterministic=deterministic, **self._given_arguments("deterministic"))

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> SACLearner:
        _check_actions(sampler.problem.action_space)
        return SACLearner(sampler, rng, self.settings)

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        if version == 3:
            migrations.migrate(stored)
