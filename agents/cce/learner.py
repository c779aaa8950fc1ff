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

from agents.base.state import Declaration, Stateful
from agents.cce.gaussian import Gaussian
from agents.cce.optimizer import Optimizer
from agents.cce.pairs import Gains, MirroredStrategies, PairedElites, PairedSearch
from agents.cce.parameterizations import Parameterization
from agents.cce.settings import MAX_AUTOMATIC_POPULATION, CCESettings
from agents.learning.learner import Learner, Plan
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance, EpisodeFunction, apply
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler

_ITERATIONS_WANTED = 600  # with fewer, another iteration gains more than another episode for each sample
_MOST_EPISODES = 8
# Enough to find a sparse reward. After many more the policy has saturated, and no sample shows a safer way.
_EASING_ITERATIONS = 100
_LONGEST_EASING = 0.2  # as a share of a short run, which needs the rest to come within its limits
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
        "estimator": "_violation_estimator",
        "eases_in": "_eases_in",
        "eased_iterations": "_eased_iterations",
        "eased_share": "_eased_share",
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
        self._violation_estimator = ViolationEstimator(self.problem, settings.cost_window)
        self._eases_in = settings.ease_in != 0
        self._eased_iterations = 0
        self._eased_share = 0.0

    def _make_search(self, mean: np.ndarray) -> PairedSearch:
        settings = self.settings
        gains = Gains(
            elite_fraction=settings.elite_fraction,
            first_threshold=settings.first_threshold,
            kp=settings.kp,
            ki=settings.ki,
            max_error=settings.max_error,
            scale_rate=settings.scale_rate,
            retreat=settings.retreat,
        )
        search_type = PairedElites if settings.update == "paired_elites" else MirroredStrategies
        return search_type(mean, self.problem.limits, gains, self.rng)

    def population(self, plan: Plan) -> int:
        """By default, a small budget goes to about as many iterations as each has policies."""
        if self.settings.population is not None or plan.episodes is None:
            return self.settings.population or MAX_AUTOMATIC_POPULATION
        fitted = round(0.8 * math.sqrt(plan.episodes / (self.settings.episodes or 1)))
        return min(max(fitted, _LEAST_POPULATION), MAX_AUTOMATIC_POPULATION)

    def adopt(self, policy: Policy) -> None:
        super().adopt(policy)
        self._eases_in = False  # A later run starts from a policy that has learnt the task.

    def mean_copies(self, population: int) -> int:
        """Return the least number of the population's policies that are the mean itself."""
        return max(1, round(population * self.settings.mean_share)) if self.problem.constraints else 0

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        settings = self.settings
        deviation = self.deviation(progress)

        # 1. Sample mirrored pairs, and fill the population up with the mean.
        population = self.population(plan)
        pairs = max((population - self.mean_copies(population)) // 2, 1)
        paired = 2 * pairs
        samples = self.search.ask(pairs, deviation)
        means = np.tile(self.search.mean, (population - paired, 1))

        # 2. Estimate G and H. The two samples of a pair play the same episodes.
        seeds = self.sampler.draw_seeds(self.rng, population * self.episodes_each(plan)).reshape(
            population, -1
        )
        if settings.common_starts:
            seeds[pairs:paired] = seeds[:pairs]
        played = self.play(np.vstack([samples, means]), seeds)
        constraints, errors = self._estimate_constraints(seeds[:paired], played.values, plan, progress)

        # 3 and 4. Choose the elites, and move the mean towards them.
        strictness = self._strictness(played.values, seeds[:paired].size, progress)
        self.search.tell(played.objectives[:paired], constraints, errors, self.step(progress), strictness)
        return {
            **self.columns(played, deviation),
            **self.problem.columns(self.search.control_name, self.search.controls),
        }

    def _estimate_constraints(
        self, seeds: np.ndarray, values: np.ndarray, plan: Plan, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ``constraints`` and ``errors`` of :meth:`PairedSearch.tell`.

        ``values`` are those of the samples on their ``seeds``, and then those of the mean.
        """
        sample_values, mean_values = np.split(values, [seeds.size], axis=1)
        # A CVaR's terms turn on a quantile, which the whole population estimates better than one sample.
        terms = self.problem.terms(sample_values)
        errors = self._violation_estimator.update(terms, mean_values, plan, progress)
        for row, constraint in enumerate(self.problem.constraints.values()):
            if isinstance(constraint, Chance):
                # Where every episode fails a chance is flat, so milder failures count for a little less.
                ranks = np.unique(sample_values[row], return_inverse=True)[1]
                terms[row] *= 1 + _SEVERITY_WEIGHT * ranks / seeds.size
        return terms.reshape(len(terms), *seeds.shape).mean(axis=2), errors

    def _strictness(self, values: np.ndarray, sampled: int, progress: float) -> float:
        """Return how far the limits are in force, from 0 to 1. ``sampled`` episodes precede the mean's."""
        if self._eases_in and not self._eased_iterations:
            # Limits that the untrained policy keeps reward doing nothing. Others are part of the task.
            if sampled < values.shape[1]:
                values = values[:, sampled:]
            keeps = self.problem.terms(values).mean(axis=1) <= self.problem.limits
            self._eases_in = bool(keeps.size and keeps.all())
        if not self._eases_in:
            return 1.0
        if self.settings.ease_in is None:
            strictness = max(progress / _LONGEST_EASING, self._eased_iterations / _EASING_ITERATIONS)
        else:
            strictness = progress / self.settings.ease_in
        self._eased_iterations += 1
        self._eased_share = progress
        self._eases_in = strictness < 1
        return min(strictness, 1.0)

    def hyperparameters(self) -> dict[str, Any]:
        chosen = {"ease_in": self._eased_share} if self.settings.ease_in is None else {}
        return super().hyperparameters() | chosen


class ViolationEstimator(Stateful):
    """Estimate how far the search's mean is over each cost target, with the population as a control variate.

    The mean plays few episodes, so an average of them alone lags until the PI controller swings. The
    estimate is that average, over about ``window`` episodes, plus how far the population's latest cost is
    from its own average over the same iterations.
    """

    resizable: ClassVar[Declaration] = {"of_mean": "_mean_values", "of_population": "_population_costs"}

    _POPULATION_EPISODES = 1000
    """The episodes that make up the population's latest cost, unless they take over ``_LONGEST_DELAY``."""
    _LONGEST_DELAY = 5
    """In iterations."""
    _LONGEST_MEMORY = 0.125
    """As a share of the run. The population's offset from the mean shrinks as the deviation does."""
    _CONTRADICTION = 3.0
    """The standard errors by which the mean's latest episodes must contradict the estimate to overrule it."""
    _LEAST_NOISE = 0.3
    """As a share of the population's spread. A cost with no noise needs a margin too, for the jitter."""

    def __init__(self, problem: CMDP, window: int) -> None:
        self._problem = problem
        self._window = window
        self._mean_values = np.zeros((len(problem.constraints), 0))
        self._population_costs = np.zeros((len(problem.constraints), 0))

    def update(
        self, sample_terms: np.ndarray, mean_values: np.ndarray, plan: Plan, progress: float
    ) -> np.ndarray:
        """Take in one iteration.

        Args:
            sample_terms: The constraints' terms in the samples' episodes, (limits, episodes).
            mean_values: The constraints' values in the mean's episodes, (limits, episodes).

        Returns:
            (limits,): the mean's excess over each cost target, in standard deviations of one episode.
        """
        limits, episodes = mean_values.shape
        if not mean_values.size:
            return np.zeros(limits)
        window = math.ceil(self._window / episodes)
        if plan.episodes is not None:
            iterations = plan.episodes / (sample_terms.shape[1] + episodes)
            window = min(window, max(round(self._LONGEST_MEMORY * iterations), self._LONGEST_DELAY))
        self._mean_values = np.hstack([self._mean_values, mean_values])[:, -window * episodes :]
        population_costs = np.column_stack([self._population_costs, sample_terms.mean(axis=1)])[:, -window:]
        self._population_costs = population_costs

        delay = min(math.ceil(self._POPULATION_EPISODES / sample_terms.shape[1]), self._LONGEST_DELAY)
        movement = population_costs[:, -delay:].mean(axis=1) - population_costs.mean(axis=1)
        terms = self._problem.terms(self._mean_values)
        estimate = terms.mean(axis=1) + movement
        noise = terms.std(axis=1)
        if episodes > 1 and terms.shape[1] % episodes == 0:
            by_iteration = terms.reshape(limits, -1, episodes)
            noise = np.sqrt(by_iteration.var(axis=2, ddof=1).mean(axis=1))
            latest = by_iteration[:, -1].mean(axis=1)
            tolerance = self._CONTRADICTION * noise / math.sqrt(episodes)
            estimate = np.clip(estimate, latest - tolerance, latest + tolerance)

        spread = sample_terms.std(axis=1)
        deviations = np.maximum(noise, self._LEAST_NOISE * spread)
        target = plan.cost_target(self._problem.limits, deviations, progress)
        # A cost with a heavy tail has a standard deviation many times its limit, beside which any excess
        # looks small. The mean absolute deviation is scaled here to equal it for a Gaussian.
        pooled = [terms, sample_terms]
        robust = [np.abs(x - x.mean(axis=1, keepdims=True)).mean(axis=1) for x in pooled]
        scale = np.minimum(np.maximum(noise, spread), math.sqrt(math.pi / 2) * np.maximum(*robust))
        return (estimate - target) / (scale + 1e-12)
