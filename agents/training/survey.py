"""Measure the policies of a path on shared fresh episodes, and rank them by reward and risk."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from agents.evaluation import strata
from agents.evaluation.ranges import term_ranges
from agents.evaluation.sample import Sample
from agents.learning.learner import Learner
from agents.policies.controllers import ControllerPolicy
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance
from agents.rollouts.sampler import Sampler
from agents.training.risks import Aim, Risks

_PRICE_OF_RISK = 0.25
"""The share of the whole range of scores that a standard error of margin is worth. So a margin is all but
required, unless only a policy that gives the task up has it."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A policy and the episodes that it has played.

    Attributes:
        scores: The objective in the first episodes, whose seeds all entries share.
    """

    policy: Policy
    sampler: Sampler
    scores: np.ndarray
    sample: Sample | None = None

    def with_episodes(self, sample: Sample, scores: Any = ()) -> "Entry":
        """Return the entry with further episodes. Those on shared seeds have ``scores``, and come first."""
        joined = sample if self.sample is None else Sample.join([self.sample, sample])
        return Entry(self.policy, self.sampler, np.append(self.scores, scores), joined)

    @property
    def steps(self) -> int:
        """The steps that it has played."""
        return 0 if self.sample is None else int(self.sample.lengths.sum())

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
        ranges: Those of each constraint's terms, where they are known.
    """

    def __init__(
        self, learner: Learner, sampler: Sampler, path: Sequence[Policy], others: Sequence[Policy]
    ) -> None:
        self.entries = [Entry(policy, sampler, np.empty(0)) for policy in (*path, *others)]
        self.playing = 0
        self.has_objective = learner.scores_trajectories
        self.ranges = list(term_ranges(sampler.problem, sampler.factory.env).values())
        self._on_path = len(path)
        self._learner = learner
        self._sampler = sampler
        self._problem = sampler.problem
        self._shared_seeds = np.empty(0, dtype=np.int64)
        self._risks: Risks | None = None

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

    def play_shared(self, number: int, episodes: int) -> None:
        """Have an entry play so many more of the episodes that all share, in which scenarios take turns."""
        played, turn = len(self.entries[number].scores), max(len(self._problem.scenarios), 1)
        if (turns := math.ceil((played + episodes - len(self._shared_seeds)) / turn)) > 0:
            self._shared_seeds = np.append(
                self._shared_seeds, self.draw_seeds(turns * turn).reshape(turn, -1).T
            )
        self.add(number, *self.play(number, self._shared_seeds[played : played + episodes]))

    def add(self, number: int, sample: Sample, scores: Any = ()) -> None:
        """Count episodes that an entry has played."""
        self.entries[number] = self.entries[number].with_episodes(sample, scores)
        self._risks = None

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

    def paired(self, entry: Entry, read: Callable[[Entry], np.ndarray]) -> tuple[float, float]:
        """Return a mean and its standard error, less the luck that the longest run shows in its seeds."""
        longest, size = max(self.entries, key=lambda each: len(each.scores)), len(entry.scores)
        if not size:
            return -math.inf, math.inf
        reference = read(longest)[: len(longest.scores)]
        gains = read(entry)[:size] - reference[:size]
        return reference.mean() + gains.mean(), math.sqrt(
            reference.var() / len(reference) + gains.var() / size
        )

    def score(self, number: int) -> float:
        """Return an entry's objective, or -inf if it has played no shared episode."""
        return float(self.paired(self.entries[number], lambda entry: entry.scores)[0])

    @property
    def risks(self) -> Risks:
        """What the entries' episodes say of each limit."""
        self._risks = self._risks or self.risks_of(self.entries)
        return self._risks

    def risks_of(self, entries: Sequence[Entry]) -> Risks:
        """Return the :attr:`risks` if the entries were these."""
        moments = np.stack([entry.moments for entry in entries], axis=-1)
        lows = np.array([span[0] if span else 0.0 for span in self.ranges])
        is_chance = np.array([isinstance(each, Chance) for each in self._problem.constraints.values()], bool)
        return Risks(moments, self._on_path, self._problem.limits, lows, is_chance)

    def ranked(self, numbers: Sequence[int], wanted: float, aim: Aim | None = None) -> list[int]:
        """Sort by score, less a price for any margin short of ``wanted``. Those over a limit come last."""
        scale = np.ptp(np.concatenate([[0], *(entry.scores for entry in self.entries)])) or 1

        def standing(number: int) -> tuple[float, float]:
            shortfall = max(wanted - self.risks.margin(number, aim), 0)
            return self.entries[number].excess, _PRICE_OF_RISK * scale * shortfall - self.score(number)

        return sorted(numbers, key=standing)

    def state(self) -> dict[str, Any]:
        """Return the episodes so far, as arrays and JSON values."""
        entries = [
            {"scores": each.scores, "sample": each.sample and each.sample._asdict()} for each in self.entries
        ]
        return {"entries": entries, "seeds": self._shared_seeds}

    def restore(self, state: dict[str, Any]) -> None:
        """Invert :meth:`state`."""
        self._shared_seeds, self._risks = state["seeds"], None
        self.entries = [
            replace(entry, scores=stored["scores"], sample=stored["sample"] and Sample(**stored["sample"]))
            for entry, stored in zip(self.entries, state["entries"], strict=True)
        ]
