"""Where the search's mean stands to its limits, from noisy episodes and with little delay."""

from typing import Any

import numpy as np

from agents.core.learner import Plan
from agents.core.problem import Problem

_PROBE_EPISODES = 640
_POPULATION_EPISODES = 1000
_LONGEST_DELAY = 5


class CostGauge:
    """The population has many episodes but is not the mean; the probes are the mean but have few.

    So the population's latest cost gives the movement, and a longer run of probes corrects its level.
    Probes alone would lag so far that the multiplier swings.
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
        window = -(-_PROBE_EPISODES // probes.shape[1])
        self._probes = np.hstack([self._probes, probes])[:, -window * probes.shape[1] :]
        self._population = np.column_stack([self._population, population.mean(axis=1)])[:, -window:]
        latest = self._population[:, -min(-(-_POPULATION_EPISODES // population.shape[1]), _LONGEST_DELAY) :]

        terms = self._problem.terms(self._probes)
        estimate = terms.mean(axis=1) + latest.mean(axis=1) - self._population.mean(axis=1)
        aim = plan.aim(self._problem.limits, terms.std(axis=1), progress)
        return (estimate - aim) / (np.maximum(terms.std(axis=1), population.std(axis=1)) + 1e-12)

    def state(self) -> dict[str, Any]:
        return {"probes": self._probes, "population": self._population}

    def restore(self, state: dict[str, Any]) -> None:
        self._probes, self._population = state["probes"], state["population"]
