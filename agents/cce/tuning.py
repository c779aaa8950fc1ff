"""Tune a controller's keyword arguments."""

import math
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.cce.learner import PairLearner
from agents.cce.parameterizations import Parameterization
from agents.cce.settings import CCESettings
from agents.learning.learner import Plan
from agents.rollouts.constraints import Chance, EpisodeFunction
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.sampler import Sampler

# A run that expects less than one failure at its target cannot measure its margin. It keeps one in the
# parameters instead: its samples stay further apart, and one that fails counts for more. Each pair below
# has the value for the first of _FEW_FAILURES or fewer, and that for the second or more.
_FEW_FAILURES = (0.8, 1.6)
_LEAST_DEVIATION = (0.35, 0.0)
_SPLIT_WEIGHT = (0.5, 0.2)


class FailedEpisodes(Stateful):
    """The seeds of recent episodes in which a sample broke one chance constraint.

    A rare failure is mostly decided by the episode: a hot day, a strong gust. Fresh episodes meet one too
    seldom to steer a small budget, so the search plays these seeds again. Replays show which way is safer,
    and how many of the seeds still fail. That number, over all recent fresh seeds, estimates the chance.
    """

    saved: ClassVar[Declaration] = {"drawn": "drawn", "window_start": "_window_start"}
    resizable: ClassVar[Declaration] = {
        "seeds": "seeds",
        "found_at": "_found_at",
        "priorities": "_priorities",
        "failing": "_failing",
    }

    _MOST_FAILING = 18
    """The window ends after so many failing seeds, so that a few iterations replay them all."""
    _LEAST_PRIORITY = 0.05
    """A seed that has stopped failing is still replayed at times, in case the search grows bolder."""
    _RATE = 0.5
    """The newest replay's weight in what is known of a seed."""

    def __init__(self, limit: float) -> None:
        self._longest_window = 2 * self._MOST_FAILING / limit if limit else math.inf
        self.drawn = 0
        self._window_start = 0
        self.seeds = np.zeros(0, dtype=np.int64)
        self._found_at = np.zeros(0, dtype=np.int64)
        self._priorities = np.zeros(0)
        self._failing = np.zeros(0)

    def chance(self) -> float:
        """Estimate the probability that the search's mean fails on a fresh episode."""
        # The search has fitted itself to these very seeds, so a few failures stand for one more unseen.
        failing = float(self._failing.sum())
        return (failing + min(failing, 1)) / max(self.drawn - self._window_start, 1)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw indices of :attr:`seeds`, most often those that have failed lately."""
        weights = self._priorities + self._LEAST_PRIORITY
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def update(self, indices: np.ndarray, failures: np.ndarray, split: float) -> None:
        """Take in replays.

        Args:
            failures: For each, how many samples of the pair failed.
            split: The share of a failure of the mean that it counts as, if only one of them did.
        """
        for index, count in zip(indices, failures, strict=True):
            self._priorities[index] += self._RATE * (count / 2 - self._priorities[index])
            self._failing[index] += self._RATE * ((0, split, 1)[count] - self._failing[index])

    def add(self, seeds: np.ndarray, failures: np.ndarray, split: float) -> None:
        """Take in fresh episodes, as in :meth:`update`, and forget the seeds that have left the window."""
        new = np.flatnonzero(failures)
        found_at = np.concatenate([self._found_at, self.drawn + new])
        failing = np.concatenate([self._failing, np.where(failures[new] == 1, split, 1)])
        self.drawn += len(seeds)

        surplus = found_at[np.cumsum(failing[::-1])[::-1] > self._MOST_FAILING]
        earliest = max(self.drawn - self._longest_window, surplus.max(initial=-1) + 1)
        self._window_start = int(max(self._window_start, earliest))
        kept = found_at >= self._window_start
        self.seeds = np.concatenate([self.seeds, seeds[new]])[kept]
        self._priorities = np.concatenate([self._priorities, failures[new] / 2])[kept]
        self._found_at = found_at[kept]
        self._failing = failing[kept]


class TuningLearner(PairLearner):
    """The paired search for few parameters and few episodes. It replays those that broke a chance."""

    saved: ClassVar[Declaration] = {"failed": "_failed"}

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        parameterization: Parameterization,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng, settings, parameterization, objective)
        self._failed = {
            name: FailedEpisodes(constraint.limit)
            for name, constraint in self.problem.constraints.items()
            if isinstance(constraint, Chance) and settings.common_starts
        }

    def mean_copies(self, population: int) -> int:
        needs_copies = len(self._failed) < len(self.problem.constraints)
        return super().mean_copies(population) if needs_copies else 0

    def population(self, plan: Plan) -> int:
        """A few pairs span a few parameters, so the budget goes to more iterations than for a network."""
        if self.settings.population is not None:
            return self.settings.population
        pairs = 6 if plan.episodes is None else int(np.clip(round(0.17 * math.sqrt(plan.episodes)), 3, 24))
        return 2 * pairs + self.mean_copies(2 * pairs)

    def iteration_episodes(self, plan: Plan) -> int:
        return super().iteration_episodes(plan) + self.population(plan) * len(self._failed)

    def _targets(self, plan: Plan, progress: float) -> np.ndarray:
        """Return each constraint's cost target, were it a chance."""
        limits = self.problem.limits
        return plan.cost_target(limits, np.sqrt(np.abs(limits * (1 - limits))), progress)

    def _visible_failures(self, plan: Plan, progress: float) -> float:
        """Return how many of the whole run's fresh seeds a policy on its rarest target would fail."""
        if plan.episodes is None or not self._failed:
            return math.inf
        each = self.episodes_each(plan)
        to_come = (1 - progress) * plan.episodes * each / (each + len(self._failed)) / 2
        targets = dict(zip(self.problem.constraints, self._targets(plan, progress), strict=True))
        return min(targets[name] * (failed.drawn + to_come) for name, failed in self._failed.items())

    def final_deviation(self, plan: Plan, progress: float) -> float:
        least = np.interp(self._visible_failures(plan, progress), _FEW_FAILURES, _LEAST_DEVIATION)
        return max(self.settings.final_deviation, min(float(least), self.settings.deviation))

    def estimate_constraints(
        self, samples: np.ndarray, seeds: np.ndarray, batch: EpisodeBatch, plan: Plan, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        problem = self.problem
        pairs = len(samples) // 2
        replays = {
            name: self._replay(samples, name) for name, each in self._failed.items() if len(each.seeds)
        }
        constraints, errors = super().estimate_constraints(samples, seeds, batch, plan, progress)

        targets = self._targets(plan, progress)
        split = float(np.interp(self._visible_failures(plan, progress), _FEW_FAILURES, _SPLIT_WEIGHT))
        fresh = problem.terms(problem.values(batch))[:, : seeds.size].astype(int)
        for row, name in enumerate(problem.constraints):
            if (failed := self._failed.get(name)) is None:
                continue
            if name in replays:
                indices, excess = replays[name]
                failed.update(indices, np.count_nonzero(excess, axis=0), split)
                # The worse of a pair counts as one more failure, even where both fail.
                constraints[row] += (excess > excess[::-1]).ravel() / seeds.shape[1]
            failed.add(seeds[:pairs].ravel(), fresh[row].reshape(2, -1).sum(axis=0), split)
            # The error is relative, since a rare event's standard deviation dwarfs any miss of its target.
            relative_error = (failed.chance() - targets[row]) / max(targets[row], 1e-9)
            errors[row] = self.settings.max_error * min(relative_error, 1)
        return constraints, errors

    def _replay(self, samples: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Play each pair on a failed seed.

        Returns:
            The seeds' indices, and how far each episode was over the threshold, (2, pairs).
        """
        chance = self.problem.constraints[name]
        assert isinstance(chance, Chance)
        indices = self._failed[name].sample(self.rng, len(samples) // 2)
        seeds = np.tile(self._failed[name].seeds[indices], 2)[:, None]
        batch = self.sampler.run(self.parameterization.policy(samples), seeds)
        values = self.problem.values(batch)[list(self.problem.constraints).index(name)]
        return indices, np.maximum(values - chance.threshold, 0).reshape(2, -1)
