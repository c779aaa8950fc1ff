"""CCE's iteration: sample a population, play it as one batch, update the search distribution."""

from abc import abstractmethod
from typing import Any

import numpy as np

from agents.cce.families import Networks, family_for
from agents.cce.gauge import CostGauge
from agents.cce.optimizer import Optimizer
from agents.cce.pairs import PairedSearch
from agents.cce.settings import CCESettings
from agents.core.constraints import EpisodeFunction, apply
from agents.core.learner import Learner, Plan
from agents.core.policy import StoredPolicy
from agents.core.rollout.episodes import Rollouts, totals
from agents.core.rollout.sampler import Sampler, draw_seeds

_ITERATIONS_WANTED = 600
_MOST_EPISODES = 8
_PROBE_SHARE = 1 / 12


class PopulationLearner(Learner):
    """What both updates share. ``self.search`` has the distribution's ``mean``."""

    search: Any

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng)
        self.settings, self._objective = settings, objective
        self.scores_trajectories = objective is not None
        self.family = family_for(self.problem, settings)
        self._normalizer = (
            self.family if isinstance(self.family, Networks) and settings.normalize_observations else None
        )
        self._average = np.zeros(self.family.size)
        self._progress = 0.0

    def episodes_each(self, plan: Plan) -> int:
        if self.settings.episodes is not None:
            return self.settings.episodes
        if plan.episodes is None:
            return _MOST_EPISODES // 2 if self.sampler.factory.native else 1
        return int(
            np.clip(plan.episodes // (self.settings.population * _ITERATIONS_WANTED), 1, _MOST_EPISODES)
        )

    def begin(self, plan: Plan) -> None:
        self._progress = 0.0

    def _objectives(self, rollouts: Rollouts) -> np.ndarray:
        if self._objective is None:
            return totals(rollouts.rewards, self.settings.gamma)
        return apply(self._objective, rollouts.trajectories(), "the objective")

    def score(self, rollouts: Rollouts) -> float:
        return float(self._objectives(rollouts).mean())

    def play(self, samples: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
        """Each sample's objective, the constraint values (limits, samples * episodes), and a summary."""
        record = self.scores_trajectories or self._normalizer is not None
        rollouts = self.sampler.run(self.family.policy(samples), seeds, record=record)
        if self._normalizer is not None:
            self._normalizer.observe(rollouts)
        objectives = self._objectives(rollouts).reshape(seeds.shape).mean(axis=1)
        values = self.problem.values(rollouts)
        row = {**self.problem.summary(rollouts), "objective": float(objectives.mean())}
        return objectives, values, row

    @abstractmethod
    def update(self, plan: Plan, progress: float) -> dict[str, float]: ...

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        row = self.update(plan, progress)
        window, elapsed = self.settings.averaging, progress - self._progress
        rate = elapsed / window if 0 < elapsed < window else 1.0
        self._average, self._progress = self._average + rate * (self.search.mean - self._average), progress
        return row

    def policy(self) -> StoredPolicy:
        return self.family.policy(self._average)

    def adopt(self, policy: StoredPolicy) -> None:
        self._average = self.family.parameters(policy).astype(float)
        self.search.mean = self._average.astype(self.search.mean.dtype)

    def state(self) -> dict[str, Any]:
        moments = self._normalizer and self._normalizer.moments
        return {"average": self._average, "progress": self._progress, "moments": moments}

    def restore(self, state: dict[str, Any]) -> None:
        self._average, self._progress = state["average"].reshape(self.family.size), state["progress"]
        if self._normalizer is not None:
            self._normalizer.moments = state["moments"]


class EliteLearner(PopulationLearner):
    """The paper's algorithm."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings = self.settings
        bounds = -settings.bound, settings.bound
        self.search = Optimizer(
            self._average,
            settings.deviation,
            self.problem.limits,
            bounds=bounds,
            seed=self.rng,
            **settings.of_elites(),
        )

    def iteration_episodes(self, plan: Plan) -> int:
        return self.search.population * self.episodes_each(plan)

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        samples = self.search.ask()
        shape = len(samples), self.episodes_each(plan)
        rows = 1 if self.settings.common_starts else shape[0]
        seeds = np.broadcast_to(draw_seeds(self.rng, rows * shape[1]).reshape(rows, -1), shape)
        objectives, values, row = self.play(samples, seeds)
        constraints = [self.problem.terms(own).mean(axis=1) for own in np.split(values, len(samples), axis=1)]
        self.search.tell(objectives, constraints)
        return {**row, "deviation": float(self.search.deviation.mean())}

    def behaviour(self, rng: np.random.Generator) -> StoredPolicy:
        return self.family.policy(self.search._sample(rng))

    def state(self) -> dict[str, Any]:
        return {**super().state(), "search": self.search._state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.search._restore(state["search"])


class PairLearner(PopulationLearner):
    """Mirrored pairs, beside a few *probes*: copies of the mean, which tell where it stands to the limits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        population = self.settings.population
        probes = max(1, round(population * _PROBE_SHARE)) if self.problem.constraints else 0
        self._pairs = (population - probes) // 2
        self._probes = population - 2 * self._pairs
        self._gauge = CostGauge(self.problem)
        self.search = PairedSearch(self._average, self.problem.limits, self.rng)

    def iteration_episodes(self, plan: Plan) -> int:
        return self.settings.population * self.episodes_each(plan)

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        settings, problem, paired = self.settings, self.problem, 2 * self._pairs
        deviation = settings.deviation * (settings.final_deviation / settings.deviation) ** progress
        step = settings.step + (settings.final_step - settings.step) * progress
        samples = np.vstack([self.search.ask(self._pairs, deviation), *[self.search.mean] * self._probes])
        seeds = draw_seeds(self.rng, self.iteration_episodes(plan)).reshape(settings.population, -1)
        if settings.common_starts:
            seeds[self._pairs : paired] = seeds[: self._pairs]
        objectives, values, row = self.play(samples, seeds)

        sampled, probed = np.split(values, [seeds[:paired].size], axis=1)
        # A CVaR's terms turn on a quantile, which the whole population estimates better than one sample.
        terms = problem.terms(sampled)
        constraints = terms.reshape(len(terms), *seeds[:paired].shape).mean(axis=2)
        errors = self._gauge.errors(terms, probed, plan, progress)
        self.search.tell(objectives[:paired], constraints, errors, step)
        return {**row, "deviation": deviation, **problem.columns("multiplier", self.search.multipliers)}

    def state(self) -> dict[str, Any]:
        return {**super().state(), "search": self.search.state(), "gauge": self._gauge.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.search.restore(state["search"])
        self._gauge.restore(state["gauge"])
