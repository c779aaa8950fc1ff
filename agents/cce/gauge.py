"""Where the search's mean stands to its limits, from noisy episodes and with little delay."""

import math
from typing import Any

import numpy as np

from agents.core.learner import Plan
from agents.core.problem import Problem

_PROBE_EPISODES = 640
_POPULATION_EPISODES = 1000
_LONGEST_DELAY = 5
_LONGEST_MEMORY = 0.125
"""As a share of the run. The population's offset from the mean shrinks as the deviation does."""
_PROOF = 3.0
"""The standard errors by which the latest probes must contradict the estimate to overrule it."""
_LEAST_NOISE = 0.3
"""As a share of the population's spread. A cost with no noise needs a margin too, for the search's jitter."""


class CostGauge:
    """The population has many episodes but is not the mean; the probes are the mean but have few.

    So the population's latest cost gives the movement, and a longer run of probes corrects its level.
    Probes alone would lag so far that the multiplier swings. Where costs have little noise, though, the
    latest probes say it all.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._probes = np.zeros((len(problem.constraints), 0))
        self._population = np.zeros((len(problem.constraints), 0))

    def errors(self, population: np.ndarray, probes: np.ndarray, plan: Plan, progress: float) -> np.ndarray:
        """How far the mean is over each aim, in deviations of an episode.

        Args:
            population: The samples' constraint terms, (limits, episodes).
            probes: The mean's constraint values, (limits, episodes).
        """
        if not len(probes):
            return np.zeros(0)
        count = probes.shape[1]
        window = math.ceil(_PROBE_EPISODES / count)
        if plan.episodes is not None:
            iterations = plan.episodes / (population.shape[1] + count)
            window = min(window, max(round(_LONGEST_MEMORY * iterations), _LONGEST_DELAY))
        self._probes = np.hstack([self._probes, probes])[:, -window * count :]
        self._population = np.column_stack([self._population, population.mean(axis=1)])[:, -window:]
        delay = min(math.ceil(_POPULATION_EPISODES / population.shape[1]), _LONGEST_DELAY)

        terms = self._problem.terms(self._probes)
        movement = self._population[:, -delay:].mean(axis=1) - self._population.mean(axis=1)
        estimate, noise = terms.mean(axis=1) + movement, terms.std(axis=1)
        if count > 1 and terms.shape[1] % count == 0:
            by_iteration = terms.reshape(len(terms), -1, count)
            noise = np.sqrt(by_iteration.var(axis=2, ddof=1).mean(axis=1))
            now, doubt = by_iteration[:, -1].mean(axis=1), _PROOF * noise / math.sqrt(count)
            estimate = np.clip(estimate, now - doubt, now + doubt)
        spread = population.std(axis=1)
        aim = plan.aim(self._problem.limits, np.maximum(noise, _LEAST_NOISE * spread), progress)
        return (estimate - aim) / (np.maximum(noise, spread) + 1e-12)

    def state(self) -> dict[str, Any]:
        return {"probes": self._probes, "population": self._population}

    def restore(self, state: dict[str, Any]) -> None:
        self._probes, self._population = state["probes"], state["population"]
