"""Any number of lakes on the compiled rules."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
import numpy as np

from safe_envs._info import Info
from safe_envs._sim.simulator import Simulator, VectorStep, bad_action, vector_step, whole_actions
from safe_envs.lake import rules
from safe_envs.lake.text import draw_text

ACTION_HELP = "a whole number: 0 (left), 1 (down), 2 (right) or 3 (up)"


class LakeSimulator(Simulator):
    """Holds the map and the tables that :mod:`safe_envs.lake.rules` works on."""

    def __init__(self, desc: np.ndarray, tables: rules.LakeTables, as_text: bool) -> None:
        super().__init__(rules.STATE)
        self.observation_space = gym.spaces.Discrete(desc.size)
        self.action_space = gym.spaces.Discrete(len(rules.ACTIONS))
        self._desc, self._tables, self._as_text = desc, tables, as_text

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        return self._tables.cost_range(max_steps)

    def reset(self, mask: np.ndarray, options: None) -> tuple[np.ndarray, Info]:
        rules.reset_all(self.states, mask, self._tables.starts)
        return self.states["cell"].copy(), {"prob": np.ones(len(mask)), **self._zero_costs()}

    def step(self, actions: Any, max_steps: int) -> VectorStep:
        n, lake = len(self.states), self._tables
        actions = whole_actions(actions, n, ACTION_HELP)
        obs, amounts, flags = np.empty(n, np.int64), np.empty((4, n)), np.empty((5, n), np.bool_)
        ways = actions.astype(np.int64)
        bad = rules.step_all(
            self.states, ways, max_steps, lake.cells, lake.starts, lake.chances, obs, amounts, flags
        )
        if bad >= 0:
            raise bad_action(actions, bad, ACTION_HELP)
        return vector_step(obs, amounts, flags, "prob", amounts[3])

    def draw(self, env_index: int, cost_limit: float | None) -> np.ndarray | str:
        if self._as_text:
            return draw_text(self._desc, self.states[env_index], cost_limit)
        from safe_envs.lake.drawing import draw_lake

        return draw_lake(self._desc, self.states[env_index], cost_limit)
