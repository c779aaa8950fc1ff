"""The update of each baseline: PPO and TRPO on a penalised reward, and CPO."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import stable_baselines3
from stable_baselines3.common.utils import FloatSchedule

from agents.base import checks
from agents.baselines.cpo_step import MAX_CONSTRAINTS
from agents.baselines.on_policy import BaselineLearner, Experience
from agents.baselines.settings import (
    CPOSettings,
    PenaltySettings,
    PPOSettings,
    TRPOSettings,
    TrustRegionSettings,
)
from agents.baselines.trust_region import CPOModel, TRPOModel
from agents.learning.costs import CostTracker
from agents.learning.learner import Plan
from agents.learning.statistics import centred
from agents.rollouts.constraints import Mean, require_step_costs
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler
from agents.simulators.actions import action_layout


class _PenalisedLearner(BaselineLearner):
    """Trains on the reward less a fixed price for each cost."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: PenaltySettings) -> None:
        self._prices = {} if settings.penalty is None else _prices(sampler.problem, settings.penalty)
        keys = tuple(dict.fromkeys([*sampler.problem.cost_keys, *self._prices]))
        sampler.problem = replace(sampler.problem, cost_keys=keys)
        super().__init__(sampler, rng, settings, costs=0)

    def signals(self, rollouts: EpisodeBatch) -> list[np.ndarray]:
        return [rollouts.rewards - sum(price * rollouts.costs[key] for key, price in self._prices.items())]


def _prices(problem: CMDP, penalty: float | Mapping[str, float]) -> dict[str, float]:
    """Return the penalty by ``info`` key, checked against the costs that the environment reports."""
    names = problem.cost_names
    known = ["cost", *names] if "cost" in problem.cost_keys else list(names)
    if not known:
        raise ValueError(
            "A penalty needs a cost. Wrap the environment in safe_envs.CMDPWrapper to give it one."
        )
    if not isinstance(penalty, Mapping):
        if len(names) > 1:
            raise ValueError(
                f"The environment has several costs ({', '.join(names)}), and one penalty would add them up. "
                f"Give a dict such as penalty={{{names[0]!r}: {penalty:g}}}."
            )
        penalty = {known[0]: penalty}
    return {
        str(Mean(0, of=checks.choice("cost", name, known)).cost_key): price for name, price in penalty.items()
    }


class PPOLearner(_PenalisedLearner):
    """Runs Stable-Baselines3's PPO update."""

    settings: PPOSettings

    def make_model(self, **arguments: Any) -> Any:
        return stable_baselines3.PPO(
            n_epochs=self.settings.epochs, clip_range=self.settings.clip_range, **arguments
        )

    def update(
        self, experience: Experience, rollouts: EpisodeBatch, plan: Plan, progress: float
    ) -> dict[str, float]:
        share = self.lr_fraction(progress)
        self.model.lr_schedule = FloatSchedule(share * self.settings.learning_rate)
        self.model.ent_coef = share * self.settings.entropy
        self.model.train()
        return {"kl": float(self.model.logger.name_to_value["train/approx_kl"])}


class _TrustRegionLearner(BaselineLearner):
    settings: TrustRegionSettings
    model_type: type[TRPOModel] = TRPOModel

    def make_model(self, **arguments: Any) -> Any:
        settings = self.settings
        return self.model_type(
            cg_max_steps=settings.cg_steps,
            cg_damping=settings.cg_damping,
            line_search_max_iter=settings.backtracks,
            n_critic_updates=settings.epochs,
            **arguments,
        )


class TRPOLearner(_PenalisedLearner, _TrustRegionLearner):
    """Runs sb3-contrib's TRPO update."""

    settings: TRPOSettings

    def update(
        self, experience: Experience, rollouts: EpisodeBatch, plan: Plan, progress: float
    ) -> dict[str, float]:
        if not centred(experience.objective).any():  # TRPO's step would divide by zero
            return {"kl": 0.0}
        dimensions = max(action_layout(self.problem.action_space).continuous_dims, 1)
        return {
            "kl": self.model.step_within(self.lr_fraction(progress) * self.settings.target_kl, dimensions)
        }


class CPOLearner(_TrustRegionLearner):
    """Takes CPO's constrained step (``cpo_step.py``), with a critic for each limit."""

    saved: ClassVar = {"costs": "_costs"}
    settings: CPOSettings
    model_type = CPOModel

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: CPOSettings) -> None:
        limits = len(sampler.problem.constraints)
        if limits > MAX_CONSTRAINTS:
            raise ValueError(f"CPO takes at most {MAX_CONSTRAINTS} limits, not {limits}. Use PPOLagrangian.")
        require_step_costs(sampler.problem.constraints)
        super().__init__(sampler, rng, settings, costs=limits)
        self._costs = CostTracker(self.problem, published=True)  # each step is fitted to one batch
        self.memory["margins"] = np.zeros(limits)

    def signals(self, rollouts: EpisodeBatch) -> list[np.ndarray]:
        """Return the reward and each limit's step costs. These are not discounted: their advantages are."""
        problem = self.problem
        self._costs.record(problem.values(rollouts).T, rollouts.lengths)
        discounts = np.maximum(self.limit_discounts ** np.arange(len(rollouts.rewards))[:, None, None], 1e-30)
        costs = np.zeros((*rollouts.rewards.shape, len(problem.constraints)))
        for limit, constraint in enumerate(problem.constraints.values()):
            costs[..., limit] = discounts[..., limit] * rollouts.costs[str(constraint.cost_key)]
        step_costs = self._costs.step_costs(costs.cumsum(axis=0) - costs, costs) / discounts
        return [rollouts.rewards, *np.moveaxis(step_costs, 2, 0)]

    def update(
        self, experience: Experience, rollouts: EpisodeBatch, plan: Plan, progress: float
    ) -> dict[str, float]:
        estimated = self._costs.excess(plan, progress)
        excess = estimated.amount
        # A step fitted to a batch lowers the cost by less than it predicts there. The margin makes that up.
        margins = np.clip(self.memory["margins"] + self.settings.margin_rate * excess, 0, estimated.deviation)
        self.memory["margins"] = margins
        self.model.target_kl = self.lr_fraction(progress) * self.settings.target_kl
        columns = self.model.step_actor(excess + margins, len(rollouts))
        self.model.fit_critic()
        return columns
