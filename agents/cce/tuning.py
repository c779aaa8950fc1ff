"""Tune a controller's keyword arguments, by the elite rule on models of every episode so far."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.cce import models
from agents.cce.gaussian import Gaussian
from agents.cce.learner import PopulationLearner
from agents.cce.models import GROUP, Limit, Models, Samples
from agents.cce.parameterizations import Parameterization
from agents.cce.settings import CCESettings
from agents.learning.costs import CostTracker
from agents.learning.learner import Plan
from agents.policies.policy import Policy
from agents.rollouts.constraints import AnyConstraint, Chance, EpisodeFunction
from agents.rollouts.sampler import Sampler

_ITERATIONS = 30
"""With few parameters. Each moves the mean about one deviation, so more of them take more iterations."""
_GROUPS = (2, 12, 100)
"""In an iteration: at least, under a budget of seconds, and at most."""
_REPLAYED = 0.3
"""The share of groups that play a seed which has broken a chance. Fresh seeds seldom show the safer way."""
_WIDEST = 3.0
"""The deviation while all samples tie, at which they reach most of each parameter's range."""
_RECENT, _FEWEST_RECENT = 0.25, 48
"""The share of the episodes that stand for the present search, and their least number."""
_BOLDNESS = (-3.5, -1.7, -0.9, -0.4, 0.0, 0.5, 1.0)
"""Of the path's points; 0 is the cost target, and 1 the limit. Models flatter the point that they choose."""
_RESERVE = 0.4
"""Few parameters are soon fitted. Episodes then gain more in the certificate, which allows a bolder point."""
_PATH_SPREADS = (1.0, 0.5, 0.25)
"""The elite rule finds each point in so many rounds, with these shares of the last deviation."""


class Trials(Stateful):
    """The episodes that the search has played, as many of the latest as a fit takes.

    Attributes:
        vectors, seeds: The sample that played each episode, and its seed.
        replayed: Whether that seed was chosen for having broken a chance.
        outcomes: (episodes, 1 + constraints): the objective and each constraint's value. NaN if it diverged.
        deviation, targets: The latest iteration's deviation, and its cost targets.
    """

    saved: ClassVar[Declaration] = ("deviation", "targets")
    resizable: ClassVar[Declaration] = ("vectors", "seeds", "replayed", "outcomes")

    def __init__(self, dimension: int, constraints: int) -> None:
        self._capacity = models.capacity(dimension)
        self.vectors = np.zeros((0, dimension))
        self.seeds = np.zeros(0, dtype=np.int64)
        self.replayed = np.zeros(0, dtype=bool)
        self.outcomes = np.zeros((0, 1 + constraints))
        self.deviation = 1.0
        self.targets = np.zeros(constraints)

    def restore(self, state: Mapping[str, Any] | None) -> None:
        if state is not None:  # A file of format 3 has no episodes.
            super().restore(state)

    def __len__(self) -> int:
        return len(self.seeds)

    def add(self, **new: np.ndarray) -> None:
        """Append episodes, in whole groups."""
        for name in self.resizable:
            setattr(self, name, np.concatenate([getattr(self, name), new[name]])[-self._capacity :])

    def recent(self, values: np.ndarray) -> np.ndarray:
        """Return the ``values``, (episodes,), of the latest fresh episodes that have an outcome."""
        values = values[~self.replayed & np.isfinite(values)]
        return values[-max(round(_RECENT * len(values)), _FEWEST_RECENT) :]

    def tamed(self, values: np.ndarray, *marks: float) -> np.ndarray:
        """Clip ``values`` to a few times the range of the recent ones and the ``marks``.

        An unstable gain can lose any amount, and would decide the fit long after the search has left it.
        """
        recent = np.append(self.recent(values), marks)
        if not recent.size:
            return values
        return np.clip(values, recent.min() - 2 * np.ptp(recent), recent.max() + 2 * np.ptp(recent))


class TuningLearner(PopulationLearner):
    """The elite rule on fitted models: see :mod:`agents.cce.models`.

    The search starts with its constraints at their limits, where bad episodes show which way is safer, and
    ends at their targets. The last models give the best parameters for any level of risk: the path.
    """

    saved: ClassVar[Declaration] = {"trials": "_trials", "costs": "_costs"}
    models_scenarios = True

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        parameterization: Parameterization,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng, settings, parameterization, objective)
        assert parameterization.extent is not None
        self._extent = parameterization.extent
        self._constraints = list(self.problem.constraints.values())
        self._trials = Trials(parameterization.size, len(self._constraints))
        self._costs = CostTracker(self.problem)
        self.least_reserve = _RESERVE if parameterization.size <= models.FEW_PARAMETERS else 0.0

    def _make_search(self, mean: np.ndarray) -> Gaussian:
        return Gaussian(mean)

    def end(self) -> None:
        """Forget the episodes. The next call of ``learn`` may meet a changed plant."""
        self._trials = Trials(self.parameterization.size, len(self._constraints))

    def begin(self, plan: Plan) -> None:
        super().begin(plan)
        self.end()

    def episodes_each(self, plan: Plan) -> int:
        return self.settings.episodes or 1

    def population(self, plan: Plan) -> int:
        if self.settings.population is not None:
            return GROUP * math.ceil(self.settings.population / GROUP)
        least, usual, most = _GROUPS
        if plan.episodes is None:
            return GROUP * usual
        iterations = _ITERATIONS * math.sqrt(max(self.parameterization.size / models.FEW_PARAMETERS, 1))
        return GROUP * int(
            np.clip(plan.episodes / (GROUP * self.episodes_each(plan) * iterations), least, most)
        )

    def update(self, plan: Plan, progress: float) -> dict[str, float]:
        deviation = self.deviation(progress)
        if self._all_tie():
            deviation = max(deviation, _WIDEST)

        # 1. Sample groups of two mirrored pairs.
        groups = self.population(plan) // GROUP
        offsets = self.search.draw(self.rng, groups * GROUP // 2, deviation).reshape(groups, GROUP // 2, -1)
        vectors = np.clip(self.search.mean + np.hstack([offsets, -offsets]), -self._extent, self._extent)
        vectors = np.repeat(vectors, self.episodes_each(plan), axis=0).reshape(-1, len(self._extent))

        # 2. Play them, and fit G and H to all episodes so far.
        seeds, replayed = self._seeds(len(vectors) // GROUP)
        parts = [self.play(vectors[part], seeds[part, None]) for part in (~replayed, replayed) if part.any()]
        outcomes = np.hstack([np.where(x.diverged, np.nan, [x.objectives, *x.values]) for x in parts]).T
        self._trials.add(vectors=vectors, seeds=seeds, replayed=replayed, outcomes=outcomes)
        self._trials.deviation = deviation
        self._costs.record(parts[0].values.T, np.ones(len(parts[0].diverged)))
        self._trials.targets = self._costs.target(plan)

        # 3 and 4. Choose the elites among virtual samples, and move the mean towards them.
        mean = self.search.mean
        elites = self._models().elite_mean(mean, 1.0, self.settings.elite_fraction, 1 - progress, self.rng)
        self.search.mean = mean + self.step(progress) * (elites - mean)
        return self.columns(parts[0], deviation)

    def path(self) -> list[Policy]:
        """Return the best parameters by the last models at each level of risk, from cautious to bold."""
        if not len(self._trials):
            return [self.policy()]
        fitted = self._models()
        policies = {}
        for boldness in _BOLDNESS:
            vector, rng = self.search.mean, np.random.default_rng(0)
            for spread in _PATH_SPREADS:
                vector = fitted.elite_mean(vector, spread, self.settings.elite_fraction, boldness, rng)
            policies[tuple(self.parameterization.columns(vector).values())] = self.parameterization.policy(
                vector
            )
        return list(policies.values())

    def _seeds(self, groups: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a seed for each sample of so many groups, and whether it is a replay. Replays come last."""
        if not self.settings.common_starts:
            return self.sampler.draw_seeds(self.rng, GROUP * groups), np.zeros(GROUP * groups, dtype=bool)
        trials = self._trials
        failed = np.zeros(len(trials), dtype=bool)
        for constraint, values in zip(self._constraints, trials.outcomes.T[1:], strict=True):
            if isinstance(constraint, Chance):
                failed |= (values > constraint.threshold) & ~trials.replayed
        replays = self.rng.choice(trials.seeds[failed], int(_REPLAYED * groups) if failed.any() else 0)
        seeds = np.concatenate([self.sampler.draw_seeds(self.rng, groups - len(replays)), replays])
        return np.repeat(seeds, GROUP), np.repeat(np.arange(groups) >= groups - len(replays), GROUP)

    def _limit(self, constraint: AnyConstraint, values: np.ndarray, target: float) -> Limit:
        """Return a constraint as a bound on the mean of some terms. A value of NaN stays NaN."""
        recent = self._trials.recent(values)
        if not recent.size:
            return Limit(values, target, constraint.limit)
        if isinstance(constraint, Chance):
            if constraint.terms(recent[-_FEWEST_RECENT:]).mean() > (1 + constraint.limit) / 2:
                # Where most episodes are bad a chance is flat, but their values may show the way back.
                edge = constraint.threshold
                return Limit(self._trials.tamed(values, edge), edge, edge)
            return Limit(
                np.where(np.isnan(values), np.nan, constraint.terms(values)), target, constraint.limit
            )
        terms = constraint.terms(self._trials.tamed(values, constraint.limit), constraint.pivot(recent))
        return Limit(terms, target, constraint.limit)

    def _limits(self) -> list[Limit]:
        return list(map(self._limit, self._constraints, self._trials.outcomes.T[1:], self._trials.targets))

    def _all_tie(self) -> bool:
        """Return whether no sample has yet differed from its group in the objective, or in a broken limit."""
        if not len(self._trials):
            return False
        objective = self._trials.outcomes[:, 0].reshape(-1, GROUP)
        return not (np.ptp(objective, axis=1) > 0).any() or any(map(_is_flat_and_broken, self._limits()))

    def _models(self) -> Models:
        trials = self._trials
        objective = trials.outcomes[:, 0]
        limits = self._limits()
        if (diverged := np.isnan(objective)).any():
            limits.append(Limit(diverged.astype(float), 0, 0))
        limits = [limit for limit in limits if not _is_flat_and_broken(limit)]
        samples = Samples(trials.vectors, self.sampler.scenario_of(trials.seeds), trials.replayed)
        return Models(
            self.search.mean, self._trials.deviation, self._extent, samples, trials.tamed(objective), limits
        )


def _is_flat_and_broken(limit: Limit) -> bool:
    """Return whether every episode has the same term, over the limit. Nothing then shows the way back."""
    terms = limit.terms[np.isfinite(limit.terms)]
    return bool(terms.size and terms.min() == terms.max() > limit.limit)
