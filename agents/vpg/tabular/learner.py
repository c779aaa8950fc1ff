"""The variational policy gradient with a table of action probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np

from agents.core.learner import Plan
from agents.core.policy import StoredPolicy, TablePolicy, softmax
from agents.core.rollout.sampler import Sampler
from agents.vpg.learner import VariationalLearner
from agents.vpg.occupancy import PseudoReward
from agents.vpg.pseudo_rewards import PlugIn, SaddlePoint
from agents.vpg.settings import VPGSettings
from agents.vpg.steps import Steps
from agents.vpg.tabular.ascent import Adam, Multipliers
from agents.vpg.tabular.critics import Table, make_critic
from agents.vpg.tabular.table import by_parameters
from agents.vpg.utilities import Utility
from agents.vpg.utilities.simplex import project_to_simplex

_LEAST_PROBABILITY = 1e-12
_FLOOR_FADING = 16
"""By the end of a run the floor on probabilities has fallen by e to this power."""
_OFFSET_MEMORY = 0.9
_REPLAY_MARGIN = 0.65
"""The TD critic knows the cost better than validation will, so training can aim closer to the limit."""


class TabularLearner(VariationalLearner):
    """Each iteration plays a batch, shows it to the critic, and takes one or more gradient steps."""

    features: Table

    def __init__(
        self, sampler: Sampler, rng: np.random.Generator, settings: VPGSettings, utility: Utility | None
    ) -> None:
        super().__init__(sampler, rng, settings, utility)
        self.features = Table(self.problem)
        shape = self.features.shape
        self.try_utility(shape)
        self._table = np.full(shape, 1 / shape[1])
        self._visits = np.zeros(shape[0])
        self._cost_offsets = np.zeros(len(self.limited))

        # The TD critic speaks for any policy, so a batch serves several steps and its estimates need no mean.
        self._replays = settings.critic == "td"
        self._updates = settings.updates or (20 if self._replays else 1)
        self._critic = make_critic(settings.critic, self.features, self.problem.horizon, settings.baseline)
        self._pseudo_reward = (
            SaddlePoint(self.utility, memory=0.99)
            if settings.estimator == "saddle_point"
            else PlugIn(self.utility, memory=0.0 if self._replays else 0.5)
        )
        self._adam = Adam(self._table, momentum=0.5, memory=0.98)
        self._multipliers = Multipliers(
            self.problem.limits, proportional=1.0, integral=0.02 if self._replays else 0.05
        )
        self.parts = {
            "critic": self._critic,
            "pseudo_reward": self._pseudo_reward,
            "adam": self._adam,
            "multipliers": self._multipliers,
        }

    def iteration_episodes(self, plan: Plan) -> int:
        if self.settings.batch_episodes is not None:
            return self.settings.batch_episodes
        if plan.episodes is None:
            return 256 if self.sampler.factory.native else 8
        iterations = 40 if self._replays else 400
        most = 2_000_000 // self.problem.horizon
        return max(min(plan.episodes // iterations, most), 5)

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        steps = self.play(self.iteration_episodes(plan))
        self._critic.observe(steps, self._table)
        self._visits = self._visits + np.bincount(self.features.states(steps), minlength=len(self._table))
        for update in range(self._updates):
            self._critic.follow(self._table)
            occupancy = self._critic.occupancy(self.gamma)
            z = self._pseudo_reward.update(occupancy)
            multipliers = self._next_multipliers(z, None if update else steps, plan, progress)
            if not update:
                row = self.row(steps, occupancy, multipliers)
            self._ascend(self._gradient(z, multipliers), occupancy.measure.sum(axis=1), progress)
        return row

    def _next_multipliers(
        self, z: PseudoReward, fresh: Steps | None, plan: Plan, progress: float
    ) -> np.ndarray:
        if not self.limited:
            return np.zeros(0)
        occupancy = self._critic.occupancy(self.problem.cost_gamma)
        costs = np.array([occupancy.costs[name] for name in self.limited])
        if fresh is not None:
            sampled = self.problem.values(fresh.rollouts)
            self._multipliers.observe(fresh.totals(self.paid(z, fresh), self.gamma), sampled)
            # Where the states are not Markov, the TD critic is biased. Real episodes have the last word.
            self._cost_offsets += (1 - _OFFSET_MEMORY) * (sampled.mean(axis=1) - costs - self._cost_offsets)
        if self._replays:
            plan = replace(plan, margin=_REPLAY_MARGIN * plan.margin)
        return self._multipliers.update(costs + self._cost_offsets, plan, progress)

    def _gradient(self, z: PseudoReward, multipliers: np.ndarray) -> np.ndarray:
        """The Lagrangian's gradient by the table. The limits have a discount of their own."""
        fines = [PseudoReward(costs={name: -m}) for name, m in zip(self.limited, multipliers, strict=True)]
        if not fines or self.problem.cost_gamma == self.gamma:
            return self._critic.gradient(sum(fines, z), self.gamma)
        of_limits = self._critic.gradient(sum(fines, PseudoReward()), self.problem.cost_gamma)
        return self._critic.gradient(z, self.gamma) + of_limits

    def _ascend(self, gradient: np.ndarray, visits: np.ndarray, progress: float) -> None:
        settings, table = self.settings, self._table
        direct = settings.parametrization == "direct"
        if settings.ascent == "plain":
            step = (settings.step_size or 0.1) * by_parameters(gradient, table, settings.parametrization)
        else:
            if self._replays:
                # The natural gradient is the advantage. It does not vanish with an action's probability.
                advantages = gradient - (table * gradient).sum(axis=1, keepdims=True)
                gradient = advantages / np.maximum(visits, 1e-200)[:, None]
            else:
                gradient = by_parameters(gradient, table, settings.parametrization)
            size = settings.step_size or (0.05 if direct else 0.2)
            step = size * (1.01 - progress) * self._adam.direction(gradient)

        # The floor keeps every action in use until its value is known, so that none dies on a plateau.
        fading = np.minimum((1 + self._visits) ** -0.25, np.exp(-_FLOOR_FADING * progress**1.5))
        floor = np.maximum(settings.exploration * fading / table.shape[1], _LEAST_PROBABILITY)[:, None]
        if direct:
            self._table = project_to_simplex(table + step, floor)
        else:
            raised = np.maximum(softmax(np.log(table) + step), floor)
            self._table = raised / raised.sum(axis=1, keepdims=True)

    def policy(self) -> TablePolicy:
        return TablePolicy(self.problem.observation_space, self.problem.action_space, self._table)  # type: ignore[arg-type]

    def adopt(self, policy: StoredPolicy) -> None:
        self._table = policy.probabilities(np.arange(len(self._table)) + self.features.first_state)

    def state(self) -> dict[str, Any]:
        own = {"table": self._table, "visits": self._visits, "cost_offsets": self._cost_offsets.copy()}
        return {**super().state(), **own}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._table = state["table"].reshape(self._table.shape)
        self._visits = state["visits"].reshape(self._visits.shape)
        self._cost_offsets[:] = state["cost_offsets"]
