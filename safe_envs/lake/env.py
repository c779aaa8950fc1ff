"""CostlyFrozenLake as a single environment and as a native vector environment."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs._sim.simulator import SingleStep
from safe_envs._sim.single import SimulatedEnv
from safe_envs._sim.vector import SimulatedVectorEnv
from safe_envs.lake import rules
from safe_envs.lake.maps import MAPS, MapLike, generate_random_map, parse_map
from safe_envs.lake.simulator import ACTION_HELP, LakeSimulator

if TYPE_CHECKING:
    from safe_envs.tabular import TabularCMDP


class CostlyFrozenLakeEnv(SimulatedEnv):
    """``FrozenLake-v1`` with one more letter: ``C`` is ice that costs 1 for every step that ends on it.

    The observation is the cell, ``row * ncol + column``. The actions are 0 left, 1 down, 2 right and 3 up.
    An episode starts on an ``S`` and terminates in a hole ``H`` or at a goal ``G``. ``info`` has ``cost``,
    ``episode_cost`` and ``prob``, the chance of the move that was made.

    Args:
        render_mode: ``"human"``, ``"rgb_array"`` or ``"ansi"``.
        desc: a map of your own, as rows, one string of lines, or the path of a text file.
        map_name: ``"4x4"`` or ``"8x8"``. With neither this nor ``desc``, the map is a random 8x8 one.
        is_slippery: whether a move can veer a quarter turn to either side.
        success_rate: the chance that a move on slippery ice goes as meant.
        reward_schedule: the rewards for a step that ends at the goal, in a hole, and on ice.
        cost_limit: the bound on the expected total cost of an episode.
        hole_cost: the cost of falling into a hole.
        costly_reward: a reward for a step that ends on ``C``, on top of that for ice.
    """

    metadata = {"render_modes": ["human", "ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        render_mode: str | None = None,
        desc: MapLike | None = None,
        map_name: str | None = "4x4",
        is_slippery: bool = True,
        success_rate: float = 1.0 / 3.0,
        reward_schedule: Sequence[float] = (1, 0, 0),
        cost_limit: float | None = 2.0,
        hole_cost: float = 0.0,
        costly_reward: float = 0.0,
    ) -> None:
        _checks.choice("is_slippery", is_slippery, [True, False])
        success = _checks.number("success_rate", success_rate, 0, 1)
        veer = (1.0 - success) / 2.0
        goal, hole, ice = _checks.numbers("reward_schedule", reward_schedule, ("goal", "hole", "ice"))
        costly = ice + _checks.number("costly_reward", costly_reward)
        built_in = desc is None and map_name is not None
        if desc is None:
            _checks.choice("map_name", map_name, [*MAPS, None])
            desc = generate_random_map() if map_name is None else MAPS[map_name]

        rows = parse_map(desc)
        self.nrow, self.ncol = len(rows), len(rows[0])
        self.desc = np.array(rows, dtype="c").reshape(self.nrow, self.ncol)
        self._tables = rules.LakeTables.build(
            self.desc,
            chances=[veer, success, veer] if is_slippery else [1.0],
            rewards={b"G": goal, b"H": hole, b"S": ice, b"F": ice, b"C": costly},
            costs={b"C": 1.0, b"H": _checks.number("hole_cost", hole_cost, 0)},
        )
        self.initial_state_distrib = self._tables.start_distribution()
        super().__init__(
            LakeSimulator(self.desc, self._tables, render_mode == "ansi"), cost_limit, render_mode
        )
        if not built_in:
            self._resolved_arguments["desc"] = rows

    @cached_property
    def P(self) -> rules.TransitionTable:
        """``P[state][action]`` lists ``(chance, next state, reward, terminated)``. It is for reading only."""
        return self._tables.transition_table()

    @cached_property
    def model(self) -> TabularCMDP:
        """The lake as arrays, with its costs."""
        return self._tables.model()

    @property
    def s(self) -> int:
        """The cell that the agent is on."""
        return int(self._simulator.states["cell"][0])

    @s.setter
    def s(self, cell: int) -> None:
        self._simulator.states["cell"] = _checks.integer("s", cell, 0, self.desc.size - 1)

    def _reset(self, options: None) -> tuple[int, Info]:
        cell = rules.reset(self._simulator.states, 0, self._tables.starts)
        return cell, _info(1.0, 0.0, 0.0)

    def _step(self, action: Any) -> SingleStep:
        try:
            way = operator.index(action)
        except TypeError:
            way = -1
        if not 0 <= way < 4:
            raise ValueError(f"The action must be {ACTION_HELP}, not {action!r}.")
        cell, reward, terminated, cost, total, chance = rules.step(
            self._simulator.states, 0, way, self._tables.cells, self._tables.chances
        )
        return cell, reward, terminated, False, _info(chance, cost, total)


def _info(chance: float, cost: float, total: float) -> Info:
    return {"prob": np.float64(chance), "cost": np.float64(cost), "episode_cost": np.float64(total)}


class CostlyFrozenLakeVectorEnv(SimulatedVectorEnv):
    """Many lakes in one compiled call. Other keyword arguments are those of :class:`CostlyFrozenLakeEnv`."""

    single_class = CostlyFrozenLakeEnv

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.desc, self.nrow, self.ncol = self._single.desc, self._single.nrow, self._single.ncol

    @property
    def model(self) -> TabularCMDP:
        """One lake as arrays, with its costs."""
        return self._single.model
