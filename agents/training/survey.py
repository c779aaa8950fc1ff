"""Measure the policies of a path on shared fresh episodes, and rank them by reward and risk.

These figures only choose. Nothing that a certificate claims rests on them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from agents.evaluation import bounds, strata
from agents.evaluation.ranges import term_ranges
from agents.evaluation.sample import Sample
from agents.evaluation.sequential_test import lost_cost
from agents.learning.learner import Learner
from agents.policies.controllers import ControllerPolicy
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance, CVaR
from agents.rollouts.sampler import Sampler
from agents.training.candidates import Validation
from agents.training.frontier import Point

PRIORS = (0.1, 1.0)
"""What the two ends of a path are expected to use of each limit, up to a factor that all its episodes give.
This weighs as much as half a bad episode, so it decides only where few of those have been seen."""
_TIE = 0.35
"""Where no policy has the margin that is wanted, those within so many standard errors of the safest tie."""
_FEW_EVENTS = 10
"""Where a limit allows fewer events than this in the whole sample, an estimate within it says little."""
_Z_95 = 1.96

Aim = Callable[[int, float], tuple[Any, Any]]
"""From a constraint's number and the deviation of its terms, to the mean that further episodes must keep
under, and how many those are. Each is one number, or one for each scenario."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A policy and the episodes that it has played.

    Attributes:
        prior: The share of each limit that it is expected to use.
        scores: The objective in the first episodes, whose seeds all entries share.
    """

    policy: Policy
    prior: float
    sampler: Sampler
    scores: np.ndarray
    sample: Sample | None = None

    def with_episodes(self, sample: Sample, scores: Any = ()) -> "Entry":
        """Return the entry with further episodes. Those on shared seeds have ``scores``, and come first."""
        joined = sample if self.sample is None else Sample.join([self.sample, sample])
        return Entry(self.policy, self.prior, self.sampler, np.append(self.scores, scores), joined)

    @cached_property
    def moments(self) -> np.ndarray:
        """The count, the mean and the variance of the terms, each (constraints, scenarios)."""
        problem = self.sampler.problem
        moments = np.zeros((3, len(problem.constraints), max(len(problem.scenarios), 1)))
        if self.sample is not None:
            scenarios = self.sampler.scenario_of(self.sample.seeds)
            for scenario in np.unique(scenarios):
                terms = problem.terms(self.sample.values[:, scenarios == scenario])
                moments[0, :, scenario] = terms.shape[1]
                moments[1:, :, scenario] = terms.mean(axis=1), terms.var(axis=1)
        return moments

    @property
    def estimates(self) -> np.ndarray:
        """Each constraint's estimate in its worst scenario; -inf with no episodes."""
        counts, means, _ = self.moments
        return np.where(counts > 0, means, -np.inf).max(axis=1)

    @property
    def excess(self) -> float:
        """By how much the estimates pass their limits, in all, as shares of those."""
        limits = self.sampler.problem.limits
        return float((np.maximum(self.estimates - limits, 0) / np.where(limits, np.abs(limits), 1)).sum())


class Survey:
    """The entries of one selection, and what their episodes say.

    Args:
        learner: Scores episodes.
        sampler: Plays the policies as they will be deployed.
        path, others: The policies from cautious to bold, and those that they are up against.

    Attributes:
        playing: The entry that played last.
        has_objective: Whether the learner's objective reads more than the rewards.
    """

    def __init__(
        self, learner: Learner, sampler: Sampler, path: Sequence[Policy], others: Sequence[Policy]
    ) -> None:
        priors = [*np.geomspace(*PRIORS, len(path)), *[np.mean(PRIORS)] * len(others)]
        self.entries = [
            Entry(policy, float(prior), sampler, np.empty(0))
            for policy, prior in zip([*path, *others], priors, strict=True)
        ]
        self._path_length = len(path)
        self.playing = 0
        self.has_objective = learner.scores_trajectories
        self._learner = learner
        self._sampler = sampler
        self._problem = sampler.problem
        self._ranges = list(term_ranges(sampler.problem, sampler.factory.env).values())

    def play(self, number: int, seeds: np.ndarray, by_episode: bool = False) -> tuple[Sample, np.ndarray]:
        """Play an entry as it will act in use. Return the episodes, and scores whose mean is their objective.

        Args:
            by_episode: Let the scores vary as the episodes do, even if the objective is not the reward. As a
                utility is no mean over episodes, they are then the jackknife's pseudo-values.
        """
        self.playing, score, size = number, self._learner.score, len(seeds)
        options = {"record": self.has_objective, "deterministic": self._problem.deterministic}
        batch = self._sampler.run(self.entries[number].policy, seeds, **options)
        sample = Sample.of(seeds, batch, self._problem)
        if not self.has_objective:
            deviations = sample.rewards
        elif by_episode and size > 1:
            deviations = (1 - size) * np.array(
                [score(batch.take(np.arange(size) != left)) for left in range(size)]
            )
        else:
            deviations = np.zeros(size)
        return sample, score(batch) + deviations - deviations.mean()

    def play_together(self, numbers: Sequence[int], seeds: np.ndarray) -> None:
        """Have these entries play the same episodes. If the budget runs out first, none of them counts."""
        for number, episodes in [(number, self.play(number, seeds)) for number in numbers]:
            self.add(number, *episodes)

    def catch_up(self, number: int) -> None:
        """Have an entry play the shared episodes that it has missed."""
        longest = self.entries[self.longest()[0]]
        assert longest.sample is not None
        self.play_together(
            [number], longest.sample.seeds[len(self.entries[number].scores) : len(longest.scores)]
        )

    def add(self, number: int, sample: Sample, scores: Any = ()) -> None:
        """Count episodes that an entry has played."""
        self.entries[number] = self.entries[number].with_episodes(sample, scores)

    def longest(self) -> list[int]:
        """Return the entries that have played every shared episode."""
        most = max(len(entry.scores) for entry in self.entries)
        return [number for number, entry in enumerate(self.entries) if len(entry.scores) == most]

    def pairs(self, *numbers: int) -> Any:
        """Return the shared episodes of two entries, with their scores as rewards; None if there are none."""
        entries = [self.entries[number] for number in numbers]
        if not (size := min(len(entry.scores) for entry in entries)):
            return None
        return tuple(each.sample.take(slice(size))._replace(rewards=each.scores[:size]) for each in entries)  # type: ignore[union-attr]

    def is_tuned(self, number: int) -> bool:
        """Return whether an entry is a controller with values for its parameters."""
        return isinstance(self.entries[number].policy, ControllerPolicy)

    def risk(self, number: int) -> tuple[float, float]:
        """Return what orders entries from cautious to bold: how near a limit they come, then their score."""
        limits = self._problem.limits
        nearness = (self.entries[number].estimates - limits) / np.where(limits, np.abs(limits), 1)
        return float(nearness.max()) if len(self.entries[number].scores) else math.inf, self.score(number)

    def draw_seeds(self, episodes: int) -> np.ndarray:
        """Return the seeds of fresh episodes."""
        return self._sampler.draw_seeds(self._learner.rng, episodes, evenly=True)

    def evenly(self, sample: Sample) -> Sample:
        """Return as many of the episodes as give each scenario the same share, the scenarios taking turns."""
        groups = strata.split(sample.seeds, len(self._problem.scenarios))
        size = min(map(len, groups))
        return sample.take(np.stack([group[:size] for group in groups], axis=1).ravel())

    def _paired(self, entry: Entry, read: Callable[[Entry], np.ndarray]) -> tuple[float, float]:
        """Return a mean and its standard error, less the luck that the longest run shows in its seeds."""
        longest, size = self.entries[self.longest()[0]], len(entry.scores)
        if not size:
            return -math.inf, math.inf
        reference = read(longest)[: len(longest.scores)]
        gains = read(entry)[:size] - reference[:size]
        return reference.mean() + gains.mean(), math.sqrt(
            reference.var() / len(reference) + gains.var() / size
        )

    def score(self, number: int) -> float:
        """Return an entry's objective, or -inf if it has played no shared episode."""
        return float(self._paired(self.entries[number], lambda entry: entry.scores)[0])

    def _posterior(self, entry: Entry, row: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        """Return a constraint's least term, and by scenario the mean above that, its weight and dispersion.

        Terms are taken for a scaled Poisson count, whose variance is the mean times a *dispersion*. That
        covers rare failures and smooth costs alike, and gives a sample of zeros its due uncertainty.
        """
        constraint = list(self._problem.constraints.values())[row]
        counts, means, variances = np.stack([each.moments[:, row] for each in self.entries], axis=1)
        low = min((self._ranges[row] or (0.0,))[0], means.min())
        span, total = max(constraint.limit - low, 1e-12), (counts * (means - low)).sum()
        usual = (counts * variances).sum() / total if total else span
        usual = 1.0 if isinstance(constraint, Chance) else max(usual, 1e-18)

        priors = np.array([[each.prior] for each in self.entries]) * span
        seen, expected = ((counts * each)[: self._path_length].sum(axis=0) for each in (means - low, priors))
        level = (seen + usual / 2) / (expected + usual / 2)

        counts, means, variances = entry.moments[:, row]
        totals = counts * (means - low)
        dispersion = (counts * variances + usual**2) / (totals + usual)
        weight = counts + dispersion / 2 / (entry.prior * span * level)
        return low, (totals + dispersion / 2) / weight, weight, dispersion

    def margin(self, entry: Entry, aim: Aim | None = None) -> float:
        """Return by how many standard errors an entry is inside its nearest limit, or inside its ``aim``."""
        margins = [math.inf]
        for row, limit in enumerate(self._problem.limits):
            low, mean, weight, dispersion = self._posterior(entry, row)
            bound, further = (limit, math.inf) if aim is None else aim(row, np.sqrt(dispersion * mean).max())
            room = bound - low + dispersion / 2 / further  # with a continuity correction
            distance = 2 * (np.sign(room) * np.sqrt(np.abs(room)) - np.sqrt(mean))
            margins.append((distance / np.sqrt(dispersion * (1 / weight + 1 / further))).min())
        return float(min(margins))

    def ranked(self, numbers: Sequence[int], wanted: float, aim: Aim | None = None) -> list[int]:
        """Sort by score the entries that have the ``wanted`` margin, then the rest by their shortfall."""
        margins = np.array([self.margin(self.entries[number], aim) for number in numbers])
        excess = np.array([self.entries[number].excess for number in numbers])
        enough = min(wanted, margins[excess == excess.min()].max() - _TIE)
        order = np.lexsort(
            (-np.array(list(map(self.score, numbers))), np.maximum(enough - margins, 0), excess)
        )
        return [numbers[place] for place in order]

    # Reports

    def validation(self, number: int) -> Validation | None:
        """Return the report on an entry, or None if it has no limit or has not played."""
        entry, problem = self.entries[number], self._problem
        if entry.sample is None or not problem.constraints:
            return None
        doubts = unseen_cost(self._sampler, int(entry.sample.capped.sum())) + self._too_rare(entry)
        return Validation(
            feasible=not (entry.excess or doubts),
            objective=self.score(number) if len(entry.scores) else float(entry.sample.rewards.mean()),
            estimates=dict(zip(problem.constraints, entry.estimates.tolist(), strict=True)),
            episodes=entry.sample.size,
            doubt=next(iter(doubts), None),
        )

    def _too_rare(self, entry: Entry) -> list[str]:
        """Return a doubt for each limit on events so rare that these episodes may have missed a breach."""
        assert entry.sample is not None
        doubts = []
        for row, (name, constraint) in enumerate(self._problem.constraints.items()):
            episodes, estimate = int(entry.moments[0, row].min()), entry.estimates[row]
            is_event = (
                self._ranges[row] == (0, 1)
                and np.isin(constraint.terms(entry.sample.values[row]), (0, 1)).all()
            )
            if isinstance(constraint, CVaR):
                unclear = episodes * constraint.tail < 1
            elif is_event and episodes * constraint.limit < _FEW_EVENTS:
                unclear = bounds.binomial(round(estimate * episodes), episodes, 0.05) > constraint.limit
            else:
                unclear = not episodes
            if unclear and estimate <= constraint.limit:
                doubts.append(
                    f"{episodes} episodes are too few for events as rare as {name} allows; "
                    "use learn(certify=0.95) or agents.certify"
                )
        return doubts

    def point(self, number: int, chosen: bool) -> Point:
        """Return an entry that has played shared episodes as a point of the frontier."""
        entry = self.entries[number]
        assert entry.sample is not None
        reward, error = self._paired(entry, lambda each: each.sample.rewards)  # type: ignore[union-attr]
        intervals = {}
        for row, (name, estimate) in enumerate(zip(self._problem.constraints, entry.estimates, strict=True)):
            low, _, _, dispersion = self._posterior(entry, row)
            counts, means, _ = entry.moments[:, row]
            worst = np.where(counts > 0, means, -np.inf).argmax()
            # The score interval of a Poisson mean
            step = _Z_95**2 * dispersion[worst] / counts[worst] / 2
            half = math.sqrt(step**2 + 2 * step * max(estimate - low, 0))
            high = (self._ranges[row] or (low, math.inf))[1]
            intervals[name] = float(estimate + step - half), float(min(estimate + step + half, high))
        return Point(
            reward=float(reward),
            reward_interval=(float(reward - _Z_95 * error), float(reward + _Z_95 * error)),
            objective=self.score(number),
            estimates=dict(zip(self._problem.constraints, entry.estimates.tolist(), strict=True)),
            intervals=intervals,
            episodes=entry.sample.size,
            parameters=dict(entry.policy.parameters[0]) if self.is_tuned(number) else None,  # type: ignore[attr-defined]
            chosen=chosen,
        )

    def state(self) -> list[dict[str, Any]]:
        """Return each entry's episodes, as arrays and JSON values."""
        return [
            {"scores": each.scores, "sample": each.sample and each.sample._asdict()} for each in self.entries
        ]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """Invert :meth:`state`."""
        self.entries = [
            replace(entry, scores=stored["scores"], sample=stored["sample"] and Sample(**stored["sample"]))
            for entry, stored in zip(self.entries, state, strict=True)
        ]


def unseen_cost(sampler: Sampler, capped: int) -> list[str]:
    """Return the doubts about lost cost. A learner may cut episodes where a discount leaves none."""
    problem = sampler.problem
    return lost_cost(sampler, capped if problem.cost_gamma**problem.horizon > 1e-4 else 0)
