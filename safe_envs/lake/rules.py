"""The lake's rules as tables. The compiled step, the ``P`` table and the model are all read from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from safe_envs._lanes import add_to_totals, clear_totals, compiled, lane_dtype, uniform

if TYPE_CHECKING:
    from safe_envs.tabular import TabularCMDP

ACTIONS = ("Left", "Down", "Right", "Up")
MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""The change of row and column for each action."""

LANE = lane_dtype(("cell", np.int64), ("last_action", np.int64), ("last_cost", np.float64))
CELL = np.dtype(
    [("neighbours", np.int32, 4), ("reward", np.float64), ("cost", np.float64), ("terminal", np.bool_)],
    align=True,
)
TransitionTable = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


@dataclass(frozen=True, eq=False)
class Rules:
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
    ) -> Rules:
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


@compiled
def _direction(action: int, outcome: int, outcomes: int) -> int:
    """The middle outcome goes as meant, and its neighbours a quarter turn to either side."""
    return (action + outcome - outcomes // 2) & 3


@compiled
def begin(lanes: np.ndarray, i: int, starts: np.ndarray) -> int:
    """Begin an episode in lane ``i``. Returns its start cell."""
    lane = lanes[i]
    clear_totals(lane)
    lane.cell = starts[int(uniform(lane, 0.0, len(starts)))]
    lane.last_action = -1
    lane.last_cost = 0.0
    return lane.cell


@compiled
def advance(
    lanes: np.ndarray, i: int, action: int, cells: np.ndarray, chances: np.ndarray
) -> tuple[int, float, bool, float, float, float]:
    """Step lane ``i``. Returns the cell, reward, termination, cost, episode cost and the move's chance."""
    lane = lanes[i]
    if cells[lane.cell].terminal:
        return lane.cell, 0.0, True, 0.0, lane.episode_cost, 1.0
    outcome = 0
    if len(chances) == 3:
        luck = uniform(lane, 0.0, 1.0)
        outcome = int(luck >= chances[0]) + int(luck >= chances[0] + chances[1])
    lane.cell = cells[lane.cell].neighbours[_direction(action, outcome, len(chances))]
    cell = cells[lane.cell]
    add_to_totals(lane, cell.reward, cell.cost)
    lane.last_action = action
    lane.last_cost = cell.cost
    return lane.cell, cell.reward, cell.terminal, cell.cost, lane.episode_cost, chances[outcome]


@compiled
def begin_all(lanes: np.ndarray, mask: np.ndarray, starts: np.ndarray) -> None:
    """Begin an episode in each masked lane."""
    for i in range(len(lanes)):
        if mask[i]:
            begin(lanes, i, starts)


@compiled
def advance_all(
    lanes: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    cells: np.ndarray,
    starts: np.ndarray,
    chances: np.ndarray,
    obs: np.ndarray,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step the running lanes and restart the others. Returns -1, or a lane with a bad action, untouched.

    The rows of ``amounts`` get the reward, cost, episode cost and chance. The rows of ``flags`` get
    termination, truncation, and from there on ``True``, for the masks of ``info``.
    """
    for i in range(len(lanes)):
        if not 0 <= actions[i] < 4 and not lanes[i].done:
            return i
    for i in range(len(lanes)):
        if lanes[i].done:
            step = (begin(lanes, i, starts), 0.0, False, 0.0, 0.0, 1.0)
        else:
            step = advance(lanes, i, actions[i], cells, chances)
        obs[i], amounts[0, i], flags[0, i], amounts[1, i], amounts[2, i], amounts[3, i] = step
        flags[1, i] = lanes[i].steps >= max_steps
        lanes[i].done = flags[0, i] | flags[1, i]
    for row in range(2, len(flags)):
        for i in range(len(lanes)):
            flags[row, i] = True
    return -1
