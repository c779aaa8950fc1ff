"""The constrained cross-entropy method (Wen and Topcu, 2018), one iteration at a time.

Every iteration has the four steps of the paper's Algorithm 1:

1. Sample parameter vectors from a Gaussian.
2. Play the policy of each, to estimate its objective G and its constraints H.
3. Choose the elites: the best feasible samples, or if too few are feasible, the least violating ones.
4. Move the Gaussian towards the elites.

:class:`EliteLearner` is the algorithm as published, :class:`PairLearner` the default for a network or a
table, and :mod:`.tuning` has that for a controller. Steps 3 and 4 know nothing of RL: see :mod:`.optimizer`,
:mod:`.pairs` and :mod:`.models`.
"""

import math
import warnings
from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np

from agents.base.state import Declaration
from agents.cce.gaussian import Gaussian
from agents.cce.optimizer import Optimizer
from agents.cce.pairs import MirroredStrategies, PairedElites, PairedSearch
from agents.cce.parameterizations import Parameterization
from agents.cce.settings import MAX_AUTOMATIC_POPULATION, CCESettings
from agents.learning.costs import CostTracker, Excess
from agents.learning.learner import Learner, Plan
from agents.learning.multipliers import Multipliers
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance, EpisodeFunction, apply
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.rollouts.sampler import Sampler

_ITERATIONS_WANTED = 600  # with fewer, another iteration gains more than another episode for each sample
_MOST_EPISODES = 8
_MEAN_SHARE = 1 / 12  # of the population: copies of the mean, which measure its cost
_OFFSET_RATE = 0.1  # the newest iteration's weight in their offset from the population
_INTEGRAL_GAIN = 32.0  # The multiplier that is needed rises all through a run, and a slower one stays behind.
_SEVERITY_WEIGHT = 0.1  # enough to break ties, and too little to outweigh one failure
_LEAST_POPULATION = 7  # three pairs and the mean


class Played(NamedTuple):
    """A population's episodes. One that diverged has the worst objective and values of the others.

    Attributes:
        objectives: (samples,): each sample's mean.
        values: (constraints, episodes), as :meth:`CMDP.values`.
        diverged: (episodes,): whether the environment returned NaN or an infinity.
    """

    objectives: np.ndarray
    values: np.ndarray
    diverged: np.ndarray
    batch: EpisodeBatch


class PopulationLearner(Learner):
    """The parts that all updates share: playing a population, and averaging the search's mean.

    Args:
        parameterization: Turns the search's vectors into policies.
        objective: A function of a trajectory, or None for the total reward.
    """

    saved: ClassVar[Declaration] = {
        "search": "search",
        "average": "_average",
        "progress": "_progress",
        "moments": "_moments",
    }
    search: Gaussian

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        parameterization: Parameterization,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng)
        self.settings = settings
        self.parameterization = parameterization
        self.scores_trajectories = objective is not None
        self._objective = objective
        self._moments = parameterization.moments
        self._average = parameterization.initial(rng)
        self._progress = 0.0
        self._has_warned = False
        self._sizes: dict[str, int] = {}
        self.search = self._make_search(self._average)

    @abstractmethod
    def _make_search(self, mean: np.ndarray) -> Gaussian:
        """Return the first search distribution."""

    @abstractmethod
    def population(self, plan: Plan) -> int:
        """Return the number of policies in the next iteration."""

    @abstractmethod
    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        """Play one population and move the search. Returns the iteration's columns of the history."""

    def begin(self, plan: Plan) -> None:
        self._progress = 0.0
        self._has_warned = False

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        self._sizes = {"population": self.population(plan), "episodes": self.episodes_each(plan)}
        row = self.update(plan, progress)
        if (extent := self.parameterization.extent) is not None:
            self.search.mean = self.search.mean.clip(-extent, extent).astype(self.search.mean.dtype)

        # The returned policy is a moving average of the mean, which removes the jitter of the last steps.
        elapsed = progress - self._progress
        rate = elapsed / self.settings.averaging if 0 < elapsed < self.settings.averaging else 1.0
        self._average = self._average + rate * (self.search.mean - self._average)
        self._progress = progress
        return row | self.parameterization.columns(self._average)

    def play(self, samples: np.ndarray, seeds: np.ndarray) -> Played:
        """Play each sample on its row of ``seeds``."""
        batch = self.sampler.run(
            self.parameterization.policy(samples),
            seeds,
            record=self.scores_trajectories or self._moments is not None,
            deterministic=self.problem.deterministic,
            may_diverge=True,
        )
        self.parameterization.observe(batch)
        diverged = np.zeros(len(batch), dtype=bool) if batch.diverged is None else batch.diverged
        objectives, values = np.zeros(len(batch)), np.zeros((len(self.problem.constraints), len(batch)))
        if not diverged.all():
            batch = batch.take(~diverged) if diverged.any() else batch
            objectives[~diverged], values[:, ~diverged] = self._objectives(batch), self.problem.values(batch)
            objectives[diverged] = objectives[~diverged].min()
            values[:, diverged] = values[:, ~diverged].max(axis=1, keepdims=True)
        if diverged.any():
            first = int(diverged.argmax())
            self._warn_of_divergence(samples[first // seeds.shape[1]], seeds.flat[first])
        return Played(objectives.reshape(seeds.shape).mean(axis=1), values, diverged, batch)

    def _warn_of_divergence(self, sample: np.ndarray, seed: int) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"The environment returned NaN or an infinity with {self.parameterization.describe(sample)}, "
                f"in the episode of seed {seed}. Such samples lose, and the search goes on. If these values "
                "ought to work, mend the simulator; otherwise narrow the bounds in parameters=.",
                stacklevel=2,
            )

    def columns(self, played: Played, deviation: float) -> dict[str, float]:
        """Return the columns of the history that every update has."""
        objective = float(played.objectives.mean())
        return {**self.problem.summary(played.batch), "objective": objective, "deviation": deviation}

    def deviation(self, progress: float) -> float:
        """Return the scheduled deviation, which falls geometrically."""
        first, last = self.settings.deviation, self.settings.final_deviation
        return first * (last / first) ** progress

    def step(self, progress: float) -> float:
        """Return the scheduled step size, which changes linearly."""
        return self.settings.step + (self.settings.final_step - self.settings.step) * progress

    def _objectives(self, batch: EpisodeBatch) -> np.ndarray:
        if self._objective is None:
            return totals(batch.rewards, self.settings.gamma)
        return apply(self._objective, batch.trajectories(), "the objective")

    def score(self, rollouts: EpisodeBatch) -> float:
        return float(self._objectives(rollouts).mean())

    def episodes_each(self, plan: Plan) -> int:
        """Return the episodes that each policy plays: as many as leave some hundreds of iterations."""
        if self.settings.episodes is not None:
            return self.settings.episodes
        if plan.episodes is None:
            return _MOST_EPISODES // 2 if self.sampler.factory.native else 1
        population = self.settings.population or MAX_AUTOMATIC_POPULATION
        return int(np.clip(plan.episodes // (population * _ITERATIONS_WANTED), 1, _MOST_EPISODES))

    def iteration_episodes(self, plan: Plan) -> int:
        return self.population(plan) * self.episodes_each(plan)

    def hyperparameters(self) -> dict[str, Any]:
        return self._sizes | self.parameterization.hyperparameters()

    def policy(self) -> Policy:
        return self.parameterization.policy(self._average)

    def adopt(self, policy: Policy) -> None:
        self._average = self.parameterization.vector(policy).astype(float)
        self.search.mean = self._average.astype(self.search.mean.dtype)


class EliteLearner(PopulationLearner):
    """Algorithm 1 as published: independent samples, absolute estimates, and a fitted variance."""

    search: Optimizer

    def _make_search(self, mean: np.ndarray) -> Optimizer:
        settings = self.settings
        extent = self.parameterization.extent
        bound = settings.bound if extent is None else extent
        return Optimizer(
            mean,
            settings.deviation,
            self.problem.limits,
            bounds=(-bound, bound),
            seed=self.rng,
            **settings.optimizer_settings(),
        )

    def population(self, plan: Plan) -> int:
        return self.search.population

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        problem = self.problem

        # 1. Sample.
        samples = self.search.ask()

        # 2. Estimate G and H.
        episodes = self.episodes_each(plan)
        if self.settings.common_starts:
            seeds = np.tile(self.sampler.draw_seeds(self.rng, episodes), (len(samples), 1))
        else:
            seeds = self.sampler.draw_seeds(self.rng, len(samples) * episodes).reshape(len(samples), episodes)
        played = self.play(samples, seeds)
        values_by_sample = np.split(played.values, len(samples), axis=1)
        constraints = [problem.terms(values).mean(axis=1) for values in values_by_sample]

        # 3 and 4. Choose the elites (equation 2), and fit the Gaussian to them (equation 3).
        self.search.tell(played.objectives, constraints)
        return self.columns(played, float(self.search.deviation.mean()))

    def behaviour(self, rng: np.random.Generator) -> Policy:
        return self.parameterization.policy(self.search._sample(rng))


class PairLearner(PopulationLearner):
    """The same steps on mirrored pairs. Copies of the mean play beside them, to measure its own cost."""

    saved: ClassVar[Declaration] = {
        "costs": "_costs",
        "multipliers": "_multipliers",
        "offset": "_offset",
        "eases_in": "_eases_in",
    }
    search: PairedSearch

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        parameterization: Parameterization,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng, settings, parameterization, objective)
        self._costs = CostTracker(self.problem)
        # The threshold sets the speed of the cost and not its level, so any lag would set off swings.
        self._multipliers = Multipliers(
            len(self.problem.constraints), smoothing=1.0, integral_gain=_INTEGRAL_GAIN
        )
        self._offset = np.zeros(len(self.problem.constraints))
        self._eases_in: bool | None = None if settings.ease_in else False
        """None until the untrained policy has played."""

    def _make_search(self, mean: np.ndarray) -> PairedSearch:
        limits = len(self.problem.constraints)
        if self.settings.update == "pairs":
            return MirroredStrategies(mean, limits, self.rng)
        return PairedElites(mean, limits, self.rng, self.settings.elite_fraction)

    def population(self, plan: Plan) -> int:
        """By default, a small budget goes to about as many iterations as each has policies."""
        if self.settings.population is not None or plan.episodes is None:
            return self.settings.population or MAX_AUTOMATIC_POPULATION
        fitted = round(0.8 * math.sqrt(plan.episodes / (self.settings.episodes or 1)))
        return min(max(fitted, _LEAST_POPULATION), MAX_AUTOMATIC_POPULATION)

    def adopt(self, policy: Policy) -> None:
        super().adopt(policy)
        self.end()

    def end(self) -> None:
        self._eases_in = False  # A later run starts from a policy that has learnt the task.

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        problem, deviation = self.problem, self.deviation(progress)

        # 1. Sample mirrored pairs, and fill the population up with the mean.
        population = self.population(plan)
        copies = max(1, round(population * _MEAN_SHARE)) if problem.constraints else 0
        pairs = max((population - copies) // 2, 1)
        paired = 2 * pairs
        samples = self.search.ask(pairs, deviation)
        means = np.tile(self.search.mean, (population - paired, 1))

        # 2. Estimate G and H. The two samples of a pair play the same episodes.
        seeds = self.sampler.draw_seeds(self.rng, population * self.episodes_each(plan))
        seeds = seeds.reshape(population, -1)
        if self.settings.common_starts:
            seeds[pairs:paired] = seeds[:pairs]
        played = self.play(np.vstack([samples, means]), seeds)
        sample_values, mean_values = np.split(played.values, [seeds[:paired].size], axis=1)
        constraints = self._terms(sample_values).reshape(-1, paired, seeds.shape[1]).mean(axis=2)

        # The mean's own cost sets the multipliers.
        excess = self._excess(sample_values, mean_values, plan, progress)
        if self._eases_in is None:
            # Limits that the untrained policy keeps reward doing nothing. Others are part of the task.
            self._eases_in = bool((excess.estimate <= excess.limit).all())
        eased = min(progress / self.settings.ease_in, 1) if self._eases_in else 1
        multipliers = self._multipliers.control(excess, eased)

        # 3 and 4. Choose the elites, and move the mean towards them.
        is_over = eased == 1 and bool((excess.estimate > excess.target).any())
        self.search.tell(played.objectives[:paired], constraints, multipliers, self.step(progress), is_over)
        return self.columns(played, deviation) | problem.columns("multiplier", multipliers)

    def _excess(
        self, sample_values: np.ndarray, mean_values: np.ndarray, plan: Plan, progress: float
    ) -> Excess:
        """Estimate the mean's cost, with the population's as a control variate.

        The mean plays few episodes, and an average over iterations would lag until the multipliers swing. So
        only its offset from the population is averaged, and added to the population's latest cost.
        """
        costs = self._costs
        if not mean_values.size:
            return costs.excess(plan, progress)
        is_first = not len(costs.totals)
        costs.record(mean_values.T, np.ones(mean_values.shape[1]))
        population, own = (costs.terms(values.T).mean(axis=0) for values in (sample_values, mean_values))
        self._offset = self._offset + (1 if is_first else _OFFSET_RATE) * (own - population - self._offset)
        # The mean's own episodes bound the estimate. If nothing is random, they are exact.
        error = 3 * costs.terms(costs.totals).std(axis=0) / math.sqrt(mean_values.shape[1])
        return costs.excess(plan, progress, np.clip(population + self._offset, own - error, own + error))

    def _terms(self, values: np.ndarray) -> np.ndarray:
        """Return the terms of the samples' episodes. A CVaR's quantile is that of them all."""
        terms = self.problem.terms(values)
        for row, constraint in enumerate(self.problem.constraints.values()):
            if isinstance(constraint, Chance):
                # Where every episode fails a chance is flat, so milder failures count for a little less.
                ranks = np.unique(values[row], return_inverse=True)[1]
                terms[row] *= 1 + _SEVERITY_WEIGHT * ranks / len(ranks)
        return terms
