"""What the actor-critics with a learned multiplier share: its control, and the window about it."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agents.actor_critic.learner import ActorCriticLearner
from agents.actor_critic.settings import ActorCriticSettings
from agents.base.state import Declaration
from agents.learning.costs import Excess
from agents.learning.multipliers import Ceiling, Multipliers
from agents.learning.window import MultiplierSettings
from agents.rollouts.sampler import Sampler

_CEILING_WITH_NOISE = Ceiling(eased_in=1.5, lateness=4.0)
"""Noise that is deployed keeps some cost at any price. Under a multiplier over about 10 such a policy gives
the task up, so this ceiling passes that only when the learning rate has fallen."""


@dataclass(frozen=True, kw_only=True)
class LagrangianSettings(ActorCriticSettings, MultiplierSettings):
    """The multiplier weighs standardised advantages, so nothing depends on the units of reward or cost."""


class LagrangianLearner(ActorCriticLearner):
    """An actor-critic with a Lagrange multiplier for each limit.

    Attributes:
        dual_ascent: Where the paper's multiplier starts, and the most that it may be.
    """

    saved: ClassVar[Declaration] = {"control": "_control"}
    dual_ascent = (1.0, math.inf)
    settings: LagrangianSettings

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: LagrangianSettings) -> None:
        super().__init__(sampler, rng, settings, settings.window)
        ceiling = Ceiling() if self.problem.deterministic else _CEILING_WITH_NOISE
        self._control = Multipliers(len(self.multipliers), ceiling=ceiling)
        if settings.multiplier_lr is not None:
            self._control.values[:] = self.dual_ascent[0]
        self.multipliers = self._control.values.copy()

    def update_multipliers(self, excess: Excess) -> np.ndarray:
        """Drive ``J_C - d`` to 0."""
        if self.settings.multiplier_lr is not None:
            return self._control.ascend(excess, self.settings.multiplier_lr, self.dual_ascent[1])
        if self.waits:
            return self._control.rest()
        return self._control.control(excess, float(self.ease.min(initial=1)))

    def entropy_weight(self) -> float:
        """Shrink the bonus with the reward's share, unless the noise is only training's and buys a margin."""
        return self.schedule.entropy / (
            1 if self.problem.deterministic else 1 + float(self.multipliers.sum())
        )
