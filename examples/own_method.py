"""A multiplier rule of your own: the augmented Lagrangian, on PPO-Lagrangian's surrogate.

From this folder it works wherever one of our agents does:

    safe-envs train own_method:Augmented CarNavigation-v0 --set penalty=3
    safe-envs benchmark --agent own_method:Augmented --task CarNavigation-v0 --timesteps 1e6
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agents import toolkit


@dataclass(frozen=True, kw_only=True)
class AugmentedSettings(toolkit.ActorCriticSettings):
    penalty: float = 1.0


class AugmentedLearner(toolkit.ActorCriticLearner):
    saved = ("duals",)  # with that, a run resumes exactly

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.duals = np.zeros(len(self.problem.limits))

    def update_multipliers(self, excess: toolkit.Excess) -> np.ndarray:
        multipliers = np.maximum(self.duals + self.settings.penalty * excess.relative, 0)
        self.duals += 0.05 * (multipliers - self.duals)
        return multipliers

    def surrogate(self, minibatch: toolkit.Minibatch) -> toolkit.Slopes:
        advantage = minibatch.reward_advantage - minibatch.cost_advantages @ self.multipliers
        return toolkit.Slopes(toolkit.clipped_slopes(minibatch.ratio, advantage, self.settings.clip_range))


class Augmented(toolkit.ActorCritic):
    name = "augmented"
    settings_type = AugmentedSettings
    learner_type = AugmentedLearner
