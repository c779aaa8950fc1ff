"""The variational policy gradient with a table of action probabilities.

Each iteration plays a batch of episodes, and then repeats:

1. Estimate the policy's occupancy measure, lambda.
2. Estimate the pseudo-reward z, which is the gradient of the utility F at lambda (Theorem 3.1).
3. Take the ordinary policy gradient of ``V(theta; z) - multipliers @ costs`` (3.2).
4. Step along it, and project onto the tables (4.1).
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from agents.base.state import Declaration
from agents.learning.costs import CostTracker
from agents.learning.learner import Learner, Plan
from agents.learning.statistics import safe_divisor
from agents.policies.policy import Policy
from agents.policies.table import TablePolicy
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.sampler import Sampler
from agents.vpg.estimators import make_estimator
from agents.vpg.objective import Objective
from agents.vpg.settings import TableSettings
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.constraints import Lagrangian, TableMultipliers
from agents.vpg.tabular.table import Ascent, Masks, TableIndex

_MIN_BATCH_EPISODES = 5
"""Fewer give no usable standard deviation of an episode's cost."""
_MAX_BATCH_STEPS = 2_000_000
"""Bounds the memory that one recorded batch takes."""
_MAX_ITERATIONS = 200
"""With a model, batches grow so that there are about so many at most, however early episodes end."""
_OFFSET_RATE = 0.1
"""The weight of one batch in the correction of the model's costs by those of real episodes."""
_TAIL_EPISODES = 5
"""A batch should hold so many episodes from the tail that a chance or a CVaR is about."""


class _Batch(NamedTuple):
    """One iteration's episodes.

    Attributes:
        steps: Those of the policy that explores.
        terms: (limits, episodes): their terms of each limit.
        deployed_terms: The same for the policy that will be returned, which may be the greedy one.
    """

    steps: EpisodeSteps
    terms: np.ndarray
    deployed_terms: np.ndarray


class TabularLearner(Learner):
    """Improves a table by the steps above.

    With ``deterministic=True`` the multipliers answer to the costs of the greedy policy, and so swing between
    greedy policies on either side of a limit. With a model, the learner keeps the best one that it passes.
    """

    saved: ClassVar[Declaration] = {
        "table": "_table",
        "incumbent": "_best_greedy",
        "visits": "_visits",
        "lengths": "_lengths",
        "cost_offsets": "_cost_offsets",
        "lagrangian": "_lagrangian",
        "pseudo_reward": "_estimator",
        "ascent": "_ascent",
        "multipliers": "_multipliers",
        "masks": "_masks",
        "costs": "_costs",
    }

    def __init__(
        self, sampler: Sampler, rng: np.random.Generator, settings: TableSettings, objective: Objective
    ) -> None:
        super().__init__(sampler, rng)
        problem = self.problem
        self.scores_trajectories = objective.features is not None
        self._settings = settings
        self._choices = settings.choices()
        self._objective = objective
        self._index = TableIndex(problem.observation_space, problem.action_space)
        n_states, n_actions = self._index.shape

        self._table = np.full((n_states, n_actions), 1 / n_actions)
        self._estimator = make_estimator(settings, objective.utility, self._choices.estimator_memory)
        self._lagrangian = Lagrangian(settings, self._index, problem, objective.gamma)
        self._multipliers = TableMultipliers(problem)
        self._costs = CostTracker(problem)
        self._ascent = Ascent(settings, self._index.shape)
        self._masks = Masks(n_actions)
        self._best_greedy: np.ndarray | None = None
        self._visits = np.zeros(n_states)
        self._cost_offsets = np.zeros(len(problem.constraints))
        self._lengths: list[float] = [problem.horizon, problem.horizon]  # the latest mean and longest
        self._latest_batch_episodes: int | None = None

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        problem, objective = self.problem, self._objective
        batch = self._collect(plan)
        targets = self._costs.target(plan)
        allowed = self._masks.allowed(self._index.shape)
        self._rank_best_greedy(batch, targets)

        # The updates share the progress since the last batch.
        moments = np.linspace(min(self._costs.progress, progress), progress, self._choices.updates + 1)[1:]
        for update, moment in enumerate(moments.tolist()):
            greedy_costs = self._greedy_costs(batch, targets) if problem.deterministic else None
            costs = self._lagrangian.evaluate(self._masks.policy(self._table))
            occupancy = self._lagrangian.critic.occupancy(objective.gamma)
            z = self._estimator.update(occupancy)

            if update == 0 and problem.constraints:  # the table is still the one that played the batch
                returns = batch.steps.totals(objective.rewards(z, batch.steps), objective.gamma)
                self._multipliers.observe(returns, batch.terms)
                if not problem.deterministic:
                    self._update_offsets(costs, batch.terms)
            deployed_costs = costs if greedy_costs is None else greedy_costs
            excess = self._costs.excess(plan, moment, deployed_costs + self._cost_offsets)
            multipliers = self._multipliers.update(excess)
            if update == 0:
                utility = float(objective.utility.value(occupancy))
                row = {"utility": utility, **problem.columns("multiplier", multipliers)}

            gradient = self._masks.by_table(self._lagrangian.gradient(z, multipliers), self._table)
            step = self._ascent.step(self._table, gradient, occupancy.measure.sum(axis=1), progress)
            self._table = self._ascent.project(self._table, step, allowed, self._visits, progress)
        return {**problem.summary(batch.steps.batch), **row}

    def _update_offsets(self, costs: np.ndarray, terms: np.ndarray) -> None:
        """Track what real episodes cost beyond the estimate: a model is biased if states are not Markov."""
        self._cost_offsets += _OFFSET_RATE * (terms.mean(axis=1) - costs - self._cost_offsets)

    # Collecting a batch

    def iteration_episodes(self, plan: Plan) -> int:
        episodes = self._batch_episodes(plan)
        return episodes + self._greedy_episodes(episodes)

    def _batch_episodes(self, plan: Plan) -> int:
        """Choose the size of a batch from the budget, unless the user has set it."""
        settings = self._settings
        if settings.batch_episodes is not None:
            return settings.batch_episodes
        tails = [constraint.deciding_share or 1 for constraint in self.problem.constraints.values()]
        for_tails = math.ceil(_TAIL_EPISODES / min(tails, default=1))
        if plan.episodes is None or plan.timesteps is None:  # a budget of seconds
            return max(256 if self.sampler.factory.native else 8, min(for_tails, 1024))

        episodes = plan.episodes // self._choices.iterations
        longest = self.problem.horizon
        if settings.has_model:
            # Sweeps take as long as the time limit, so their number must not grow with it too.
            mean_length, longest_seen = self._lengths
            episodes = max(episodes, int(plan.timesteps / mean_length) // _MAX_ITERATIONS)
            longest = min(longest, 4 * int(longest_seen))
        episodes = max(episodes, min(for_tails, plan.episodes // 40))  # a rare tail still leaves 40 batches
        return max(min(episodes, _MAX_BATCH_STEPS // longest), _MIN_BATCH_EPISODES)

    def _greedy_episodes(self, episodes: int) -> int:
        """Return how many further episodes are played without noise, to measure the greedy policy's costs."""
        return math.ceil(episodes / 4) if self.problem.deterministic and self.problem.constraints else 0

    def _collect(self, plan: Plan) -> _Batch:
        """Play this iteration's episodes, and show them to the critics."""
        episodes = self._batch_episodes(plan)
        steps = self._play(self.behaviour(self.rng), episodes)
        deployed, greedy_terms = steps, None
        if greedy_episodes := self._greedy_episodes(episodes):
            deployed = self._play(self.policy(), greedy_episodes, deterministic=True)
            greedy_terms = self._observe(deployed)
        self._costs.record(self.problem.values(deployed.batch).T, deployed.batch.lengths)
        terms = self._observe(steps)  # last, since a Monte Carlo critic keeps only the latest batch
        self._lengths = [len(steps) / episodes, len(steps.batch.rewards)]
        self._latest_batch_episodes = episodes
        return _Batch(steps, terms, terms if greedy_terms is None else greedy_terms)

    def _play(self, policy: Policy, episodes: int, deterministic: bool = False) -> EpisodeSteps:
        seeds = self.sampler.draw_seeds(self.rng, episodes)
        batch = self.sampler.run(policy, seeds, record=True, deterministic=deterministic)
        return EpisodeSteps(batch, self.problem.horizon)

    def _observe(self, steps: EpisodeSteps) -> np.ndarray:
        """Show episodes to the critics. Returns their terms of each limit, (limits, episodes)."""
        states = self._index.states(steps)
        self._visits = self._visits + np.bincount(states, minlength=len(self._table))
        if steps.batch.masks is not None:
            self._masks.observe(states, steps.take(steps.batch.masks))
        self._lagrangian.observe(steps, self._masks.policy(self._table))
        return self.problem.terms(self.problem.values(steps.batch))

    # The greedy policy, for deterministic=True

    def _rank_best_greedy(self, batch: _Batch, targets: np.ndarray) -> None:
        """Rank the best greedy policy so far anew, now that the model has seen another batch."""
        if not (self.problem.deterministic and self._settings.has_model):
            return
        if self._best_greedy is None:
            self._best_greedy = self._table
        costs = self._lagrangian.evaluate(self._masks.greedy_policy(self._best_greedy))
        self._update_offsets(costs, batch.deployed_terms)
        self._best_rank = self._rank(costs, batch, targets)

    def _greedy_costs(self, batch: _Batch, targets: np.ndarray) -> np.ndarray:
        """Estimate the costs of the table's greedy policy. With a model, keep it if it is the best so far."""
        if not self._settings.has_model:
            return batch.deployed_terms.mean(axis=1)
        costs = self._lagrangian.evaluate(self._masks.greedy_policy(self._table))
        rank = self._rank(costs, batch, targets)
        if rank <= self._best_rank:
            self._best_rank = rank
            self._best_greedy = self._table
        return costs

    def _rank(self, costs: np.ndarray, batch: _Batch, targets: np.ndarray) -> tuple[float, float]:
        """Rank the policy that was just evaluated: least excess over the targets, and then most utility."""
        utility = self._objective.utility.value(self._lagrangian.critic.occupancy(self._objective.gamma))
        excess = np.maximum(costs + self._cost_offsets - targets, 0) / safe_divisor(batch.terms.std(axis=1))
        return round(excess.sum(), 9), -utility

    # What the training loop asks for

    def policy(self) -> TablePolicy:
        table = self._table if self._best_greedy is None else self._best_greedy
        return TablePolicy(self._index.observation_space, self._index.action_space, table)

    def behaviour(self, rng: np.random.Generator) -> TablePolicy:
        return TablePolicy(self._index.observation_space, self._index.action_space, self._table)

    def adopt(self, policy: Policy) -> None:
        states = self._index.observation_space.start + np.arange(len(self._table))
        self._table = policy.probabilities(states)
        self._best_greedy = None

    def score(self, rollouts: EpisodeBatch) -> float:
        return self._objective.score(rollouts, self.problem.horizon)

    def hyperparameters(self) -> dict[str, float]:
        chosen = {"gamma": self._objective.gamma, **self._choices._asdict()}
        if self._latest_batch_episodes is not None:
            chosen["batch_episodes"] = self._latest_batch_episodes
        return chosen
