"""What sets each baseline apart: the signals it reads, and the update that it runs on a batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import stable_baselines3
from stable_baselines3.common.utils import FloatSchedule

from agents.baselines import estimates
from agents.baselines.cpo_step import MAX_CONSTRAINTS
from agents.baselines.on_policy import Experience, OnPolicyLearner
from agents.baselines.trust_region import CPOModel, TRPOModel
from agents.core import checks
from agents.core.constraints import Mean
from agents.core.learner import Plan
from agents.core.problem import Problem
from agents.core.rollout.episodes import Rollouts
from agents.core.rollout.sampler import Sampler


class _Penalised(OnPolicyLearner):
    """Trains on the reward less a fixed price for each cost."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: Any) -> None:
        self._prices = {} if settings.penalty is None else _prices(sampler.problem, settings.penalty)
        keys = tuple(dict.fromkeys([*sampler.problem.cost_keys, *self._prices]))
        sampler.problem = replace(sampler.problem, cost_keys=keys)
        super().__init__(sampler, rng, settings, cost_keys=[])

    def objective(self, rollouts: Rollouts) -> np.ndarray:
        return rollouts.rewards - sum(price * rollouts.costs[key] for key, price in self._prices.items())


def _prices(problem: Problem, penalty: float | Mapping[str, float]) -> dict[str, float]:
    """The penalty by ``info`` key, checked against the costs that the environment reports."""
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


class _Constrained(OnPolicyLearner):
    """Has a critic for each limit, and knows how far each cost is from where it should be."""

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: Any) -> None:
        constraints = sampler.problem.constraints
        for name, constraint in constraints.items():
            if not isinstance(constraint, Mean) or constraint.cost_key is None:
                raise ValueError(
                    f"PPO-Lagrangian and CPO bound only the mean total of a cost that is paid step by step, "
                    f"and the constraint {name!r} is not of that kind. Use agents.CCE, which takes any kind."
                )
        super().__init__(sampler, rng, settings, [str(c.cost_key) for c in constraints.values()])
        self.memory["deviations"] = np.zeros(len(constraints))

    def excess(self, rollouts: Rollouts, plan: Plan, progress: float) -> np.ndarray:
        """Each mean episode cost less its target, which is inside the limit by what validation will ask."""
        costs = self.problem.values(rollouts)
        self.memory["deviations"] = estimates.follow(self.memory["deviations"], costs.std(axis=1), 0.2)
        return costs.mean(axis=1) - plan.aim(self.problem.limits, self.memory["deviations"], progress)


class _Clipped(OnPolicyLearner):
    def make_model(self, **arguments: Any) -> Any:
        return stable_baselines3.PPO(
            n_epochs=self.settings.epochs, clip_range=self.settings.clip_range, **arguments
        )

    def update(
        self, experience: Experience, rollouts: Rollouts, plan: Plan, progress: float
    ) -> dict[str, float]:
        share = self.step_share(progress)
        self.model.lr_schedule = FloatSchedule(share * self.settings.learning_rate)
        self.model.ent_coef = share * self.settings.entropy
        self.model.train()
        return {"kl": float(self.model.logger.name_to_value["train/approx_kl"])}


class _TrustRegion(OnPolicyLearner):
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


class PPOLearner(_Penalised, _Clipped):
    pass


class TRPOLearner(_Penalised, _TrustRegion):
    def update(
        self, experience: Experience, rollouts: Rollouts, plan: Plan, progress: float
    ) -> dict[str, float]:
        if not estimates.centred(experience.objective).any():  # TRPO's step would divide by zero
            return {"kl": 0.0}
        self.model.target_kl = self.step_share(progress) * self.settings.target_kl
        self.model.train()
        return {"kl": float(self.model.logger.name_to_value["train/kl_divergence_loss"])}


class CPOLearner(_Constrained, _TrustRegion):
    model_type = CPOModel

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: Any) -> None:
        limits = len(sampler.problem.constraints)
        if limits > MAX_CONSTRAINTS:
            raise ValueError(f"CPO takes at most {MAX_CONSTRAINTS} limits, not {limits}. Use PPOLagrangian.")
        super().__init__(sampler, rng, settings)
        self.memory["margins"] = np.zeros(limits)

    def update(
        self, experience: Experience, rollouts: Rollouts, plan: Plan, progress: float
    ) -> dict[str, float]:
        excess = self.excess(rollouts, plan, progress)
        # A step fitted to a batch lowers the cost by less than it predicts there. The margin makes that up.
        margins = self.memory["margins"] + self.settings.margin_rate * excess
        margins = self.memory["margins"] = np.clip(margins, 0, self.memory["deviations"])
        self.model.target_kl = self.step_share(progress) * self.settings.target_kl
        columns = self.model.step_actor(excess + margins, len(rollouts))
        self.model.fit_critic()
        return columns
