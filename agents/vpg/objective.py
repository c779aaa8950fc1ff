"""Estimate a utility, and each step's pseudo-reward, from sampled steps."""

import copy
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from agents.rollouts.constraints import Mean
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler
from agents.vpg.features import Features
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.steps import EpisodeSteps, SampledSteps
from agents.vpg.utilities import Utility

_NEGLIGIBLE_DISCOUNT = 1e-4
"""Episodes are cut off at this discount, where the rest is far smaller than the sampling error."""


@dataclass(frozen=True)
class Objective:
    """A utility with its discount and its features, which are None if it reads reward and costs alone."""

    utility: Utility
    features: Features | None
    gamma: float

    @property
    def cost_keys(self) -> tuple[str, ...]:
        """The ``info`` keys of the costs that the utility reads."""
        return tuple(str(Mean(0, of=name).cost_key) for name in self.utility.cost_names)

    def sampler(self, sampler: Sampler) -> Sampler:
        """Return a sampler that reads those costs too, and stops where no step counts (the paper's K)."""
        problem = sampler.problem
        slowest = max([self.gamma, *map(problem.discount, problem.constraints)])
        counted = math.ceil(math.log(_NEGLIGIBLE_DISCOUNT, slowest)) if slowest < 1 else problem.horizon
        own = copy.copy(sampler)
        own.problem = replace(
            problem,
            horizon=min(problem.horizon, counted),
            cost_keys=tuple(dict.fromkeys([*problem.cost_keys, *self.cost_keys])),
        )
        return own

    def check(self, problem: CMDP) -> None:
        """Raise before any episode is played if the utility does not fit the task."""
        shape = self.features.shape if self.features else (1,)
        if shape is not None:
            costs = {key.removeprefix("cost_"): 0.0 for key in problem.cost_keys}
            measure = np.full(shape, 1 / math.prod(shape))
            self.utility.pseudo_reward(Occupancy(measure, self.gamma, 0.0, costs, problem.horizon))

    def occupancy(self, steps: SampledSteps) -> Occupancy:
        """Estimate the occupancy by Monte Carlo: each discounted sum, divided by the number of episodes."""
        measure = self.features.measure(steps, self.gamma) if self.features else np.zeros(1)
        return steps.occupancy(measure, self.gamma)

    def rewards(self, z: PseudoReward, steps: SampledSteps) -> np.ndarray:
        """Return the pseudo-reward of each step."""
        of_features = self.features.rewards(steps, z.table) if self.features else 0.0
        return z.combine(of_features, steps.rewards, steps.costs)

    def score(self, rollouts: EpisodeBatch, horizon: int) -> float:
        """Return the utility of the occupancy of these episodes."""
        return float(self.utility.value(self.occupancy(EpisodeSteps(rollouts, horizon))))


class UtilityEstimator:
    """Estimates the utility from all episodes added so far. From few, a concave one is underestimated."""

    def __init__(self, objective: Objective, horizon: int) -> None:
        self.cost_keys = objective.cost_keys
        self._objective = objective
        self._horizon = horizon
        self._episodes = 0

    def add(self, rollouts: EpisodeBatch) -> None:
        """Add recorded episodes to the estimate."""
        new = self._objective.occupancy(EpisodeSteps(rollouts, self._horizon))
        share = len(rollouts) / (self._episodes + len(rollouts))
        self.occupancy: Occupancy = self.occupancy.towards(new, share) if self._episodes else new
        self._episodes += len(rollouts)

    def state(self) -> dict[str, Any]:
        return {"episodes": self._episodes, "occupancy": asdict(self.occupancy) if self._episodes else None}

    def restore(self, state: dict[str, Any]) -> None:
        self._episodes = state["episodes"]
        if self._episodes:
            self.occupancy = Occupancy(**state["occupancy"])

    def value(self) -> float:
        return float(self._objective.utility.value(self.occupancy))
