"""Play the scenarios of one of our tasks side by side, in its native vector form."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.simulators.batched_env import BatchedEnv, BatchStep
from agents.simulators.cases import Cases
from agents.simulators.simulator import missing_mask


class ScenarioBatch:
    """Sub-environments that each play the scenario which their seed names.

    Args:
        batches: One of the full size for each scenario. All of its rows step, and only its own are read.
    """

    can_restart = True

    def __init__(self, batches: Sequence[BatchedEnv], cases: Cases) -> None:
        self._batches = batches
        self._cases = cases

    def _rows_by_scenario(self, which: np.ndarray) -> list[tuple[BatchedEnv, np.ndarray]]:
        found = [(batch, which & (self._scenarios == number)) for number, batch in enumerate(self._batches)]
        return [(batch, rows) for batch, rows in found if rows.any()]

    def reset(self, seeds: list[int]) -> Any:
        self._scenarios = np.resize(self._cases.scenario_of(np.array(seeds)), len(seeds))
        firsts = np.array([batch.reset(seeds) for batch in self._batches])
        self._observations = firsts[self._scenarios, np.arange(len(seeds))]
        return self._observations

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        self._scenarios = np.where(which, self._cases.scenario_of(np.array(seeds)), self._scenarios)
        self._observations = self._observations.copy()
        for batch, rows in self._rows_by_scenario(which):
            self._observations[rows] = batch.restart(rows, seeds)[rows]
        return self._observations

    def action_masks(self, which: np.ndarray) -> list[Any]:
        raise missing_mask()

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        self._observations = observations = self._observations.copy()
        rewards, *costs = np.zeros((1 + len(cost_keys), len(active)))
        terminated, truncated = np.zeros((2, len(active)), dtype=bool)
        infos: dict[str, np.ndarray] = {}
        for batch, rows in self._rows_by_scenario(active):
            step, own = batch.step(actions, rows, cost_keys), rows.nonzero()[0]
            infos = {key: np.zeros_like(part) for key, part in step.infos.items() if key not in infos} | infos
            wholes = observations, rewards, terminated, truncated, *costs, *(infos[key] for key in step.infos)
            for whole, part in zip(wholes, (*step[:4], *step.costs, *step.infos.values()), strict=True):
                whole[own] = part[own]
        return BatchStep(observations, rewards, terminated, truncated, costs, infos)
