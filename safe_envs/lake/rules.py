"""The lake's rules as tables. The compiled step, the ``P`` table and the model are all read from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from safe_envs._sim.jit import compiled, inlined
from safe_envs._sim.random import uniform
from safe_envs._sim.state import add_to_totals, clear_totals, report_step, state_dtype

if TYPE_CHECKING:
    from safe_envs.tabular import TabularCMDP

ACTIONS = ("Left", "Down", "Right", "Up")
MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""The change of row and column for each action."""

STATE = state_dtype(("cell", np.int64), ("last_action", np.int64), ("last_cost", np.float64))
CELL = np.dtype(
    [("neighbours", np.int32, 4), ("reward", np.float64), ("cost", np.float64), ("terminal", np.bool_)],
    align=True,
)
TransitionTable = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


@dataclass(frozen=True, eq=False)
class LakeTables:
    """A lake, ready to be stepped.

    Attributes:
        cells: for each cell, its neighbour in each direction and what a step that ends on it brings.
        starts: the start cells.
        chances: of veering to one side, going as meant and veering to the other; ``[1.0]`` on firm ice.
    """

    cells: np.ndarray
    starts: np.ndarray
    chances: np.ndarray

    @classmethod
    def build(
        cls, desc: np.ndarray, chances: list[float], rewards: dict[bytes, float], costs: dict[bytes, float]
    ) -> LakeTables:
        """Lay out the tables of a map, given each letter's reward and cost."""
        nrow, ncol = desc.shape
        letters = desc.ravel()
        row, col = np.divmod(np.arange(desc.size), ncol)
        cells = np.zeros(desc.size, CELL)
        for way, (down, right) in enumerate(MOVES):
            cells["neighbours"][:, way] = (row + down).clip(0, nrow - 1) * ncol + (col + right).clip(
                0, ncol - 1
            )
        for field, amounts in (("reward", rewards), ("cost", costs)):
            for letter, amount in amounts.items():
                cells[field][letters == letter] = amount
        cells["terminal"] = (letters == b"H") | (letters == b"G")
        return cls(cells, np.flatnonzero(letters == b"S"), np.array(chances))

    def start_distribution(self) -> np.ndarray:
        """The chance of starting in each cell."""
        return np.bincount(self.starts, minlength=len(self.cells)) / len(self.starts)

    def cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on an episode's cost: every step on costly ice, but the last may end in a hole."""
        costs = self.cells["cost"]
        repeatable = float(costs[~self.cells["terminal"]].max())
        if repeatable > 0 and max_steps is None:
            return None
        return 0.0, repeatable * ((max_steps or 1) - 1) + float(costs.max())

    def transition_table(self) -> TransitionTable:
        """The lake in the form of ``FrozenLake-v1``'s ``P``."""
        chances = self.chances.tolist()
        rewards, terminal = self.cells["reward"].tolist(), self.cells["terminal"].tolist()
        return {
            state: {
                action: [(1.0, state, 0.0, True)]
                if terminal[state]
                else [(p, end, rewards[end], terminal[end]) for p, end in zip(chances, ends, strict=True)]
                for action, ends in enumerate(by_action)
            }
            for state, by_action in enumerate(self._destinations().tolist())
        }

    def model(self) -> TabularCMDP:
        """The lake as sparse arrays."""
        from safe_envs.tabular import from_outcomes

        ends = self._destinations()
        acts = ~self.cells["terminal"][:, None, None]
        return from_outcomes(
            pairs=np.arange(ends.size) // len(self.chances),
            chances=np.broadcast_to(self.chances, ends.shape).ravel(),
            next_states=ends.ravel(),
            rewards=(self.cells["reward"][ends] * acts).ravel(),
            costs=(self.cells["cost"][ends] * acts).ravel(),
            terminated=self.cells["terminal"][ends].ravel(),
            start=self.start_distribution(),
            n_actions=len(ACTIONS),
        )

    def _destinations(self) -> np.ndarray:
        """Where each outcome of each action leads, shape ``(cells, 4, outcomes)``."""
        outcomes = len(self.chances)
        ways = [[_direction(action, k, outcomes) for k in range(outcomes)] for action in range(len(ACTIONS))]
        ends = self.cells["neighbours"][:, ways]
        stuck = np.flatnonzero(self.cells["terminal"])
        ends[stuck] = stuck[:, None, None]
        return ends


@inlined
def _direction(action: int, outcome: int, outcomes: int) -> int:
    """The middle outcome goes as meant, and its neighbours a quarter turn to either side."""
    return (action + outcome - outcomes // 2) & 3


@compiled
def reset(states: np.ndarray, i: int, starts: np.ndarray) -> int:
    """Begin an episode in sub-environment ``i``. Returns its start cell."""
    state = states[i]
    clear_totals(state)
    state.cell = starts[int(uniform(state, 0.0, len(starts)))]
    state.last_action = -1
    state.last_cost = 0.0
    return state.cell


@compiled
def step(
    states: np.ndarray, i: int, action: int, cells: np.ndarray, chances: np.ndarray
) -> tuple[int, float, bool, float, float, float]:
    """Step sub-environment ``i``. Returns the cell, reward, termination, cost, episode cost and chance."""
    state = states[i]
    if cells[state.cell].terminal:
        return state.cell, 0.0, True, 0.0, state.episode_cost, 1.0
    outcome = 0
    if len(chances) == 3:
        luck = uniform(state, 0.0, 1.0)
        outcome = int(luck >= chances[0]) + int(luck >= chances[0] + chances[1])
    state.cell = cells[state.cell].neighbours[_direction(action, outcome, len(chances))]
    cell = cells[state.cell]
    add_to_totals(state, cell.reward, cell.cost)
    state.last_action = action
    state.last_cost = cell.cost
    return state.cell, cell.reward, cell.terminal, cell.cost, state.episode_cost, chances[outcome]


@compiled
def reset_all(states: np.ndarray, mask: np.ndarray, starts: np.ndarray) -> None:
    """Begin an episode in each masked sub-environment."""
    for i in range(len(states)):
        if mask[i]:
            reset(states, i, starts)


@compiled
def step_all(
    states: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    cells: np.ndarray,
    starts: np.ndarray,
    chances: np.ndarray,
    obs: np.ndarray,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step the running episodes and restart the others. Returns -1, or at once the index of a bad action.

    The last row of ``amounts`` gets the chance of each move.
    """
    for i in range(len(states)):
        if not 0 <= actions[i] < 4 and not states[i].done:
            return i
    for i in range(len(states)):
        if states[i].done:
            outcome = (reset(states, i, starts), 0.0, False, 0.0, 0.0, 1.0)
        else:
            outcome = step(states, i, actions[i], cells, chances)
        obs[i], reward, terminated, cost, _, amounts[3, i] = outcome
        report_step(states[i], i, reward, cost, terminated, max_steps, amounts, flags)
    return -1
