"""What the tabular and the neural learner share: the objective, the batches and the saved parts."""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from agents.core.constraints import Mean
from agents.core.learner import Learner
from agents.core.rollout.episodes import Rollouts
from agents.core.rollout.sampler import Sampler, draw_seeds
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.settings import VPGSettings, discount
from agents.vpg.steps import Steps
from agents.vpg.utilities import Reward, Utility

_NEGLIGIBLE = 1e-4


class Features(Protocol):
    """The sums that make up an occupancy's measure."""

    def measure(self, steps: Steps, gamma: float) -> np.ndarray:
        """The mean over episodes of the discounted sum of features."""

    def pay(self, steps: Steps, table: Any) -> np.ndarray:
        """For each step, the inner product of ``table`` and the step's features."""


def sampler_for(sampler: Sampler, utility: Utility, gamma: float) -> Sampler:
    """A sampler that reads the utility's costs, and stops where no later step counts (the paper's K)."""
    problem = sampler.problem
    keys = [str(Mean(0, of=name).cost_key) for name in utility.cost_names]
    slowest = max(gamma, problem.cost_gamma) if problem.constraints else gamma
    counted = math.ceil(math.log(_NEGLIGIBLE, slowest)) if slowest < 1 else problem.horizon
    problem = replace(
        problem,
        horizon=min(problem.horizon, counted),
        cost_keys=tuple(dict.fromkeys([*problem.cost_keys, *keys])),
    )
    return Sampler(sampler.factory, problem, sampler.tally)


class VariationalLearner(Learner):
    """Ascends ``F(occupancy) - multipliers @ costs`` along the policy gradient of a pseudo-reward.

    Attributes:
        limited: The name of the cost under each limit.
        parts: By name, every object with a ``state`` and a ``restore`` of its own.
    """

    features: Features
    parts: dict[str, Any]

    def __init__(
        self, sampler: Sampler, rng: np.random.Generator, settings: VPGSettings, utility: Utility | None
    ) -> None:
        has_time_limit = sampler.problem.has_time_limit
        self.gamma = discount(settings.gamma, has_utility=utility is not None, has_time_limit=has_time_limit)
        super().__init__(sampler if utility is None else sampler_for(sampler, utility, self.gamma), rng)
        self.settings, self.utility = settings, utility or Reward()
        self.scores_trajectories = self.utility.reads_measure
        self.limited: list[str] = []
        for name, constraint in self.problem.constraints.items():
            if not (isinstance(constraint, Mean) and isinstance(constraint.of, str)):
                raise ValueError(
                    f"VPG keeps limits on the expected total of a cost, and the constraint {name!r} is of "
                    "another kind. Use CCE for a chance, a CVaR or a function of the trajectory."
                )
            self.limited.append(constraint.of)

    def try_utility(self, shape: tuple[int, ...]) -> None:
        """Let a utility that does not fit the task say so before any episode is played."""
        costs = {key.removeprefix("cost_"): 0.0 for key in self.problem.cost_keys}
        measure = np.full(shape, 1 / math.prod(shape))
        self.utility.pseudo_reward(Occupancy(measure, self.gamma, 0.0, costs, self.problem.horizon))

    def play(self, episodes: int) -> Steps:
        rollouts = self.sampler.run(self.policy(), draw_seeds(self.rng, episodes), record=True)
        return Steps(rollouts, self.problem.horizon)

    def sampled_occupancy(self, steps: Steps) -> Occupancy:
        measure = self.features.measure(steps, self.gamma) if self.utility.reads_measure else np.zeros(1)
        return steps.occupancy(measure, self.gamma)

    def paid(self, z: PseudoReward, steps: Steps) -> np.ndarray:
        """The pseudo-reward of each step."""
        visits = self.features.pay(steps, z.table) if self.utility.reads_measure else 0.0
        return z.combine(visits, steps.rewards, steps.costs)

    def score(self, rollouts: Rollouts) -> float:
        return float(self.utility.value(self.sampled_occupancy(Steps(rollouts, self.problem.horizon))))

    def row(self, steps: Steps, occupancy: Occupancy, multipliers: np.ndarray) -> dict[str, float]:
        """One iteration's columns of the history."""
        return {
            **self.problem.summary(steps.rollouts),
            "utility": float(self.utility.value(occupancy)),
            **self.problem.columns("multiplier", multipliers),
        }

    def state(self) -> dict[str, Any]:
        return {name: part.state() for name, part in self.parts.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self.parts.items():
            part.restore(state[name])
