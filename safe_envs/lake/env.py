"""CostlyFrozenLake as a single environment and as a native vector environment."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from safe_envs import _checks
from safe_envs._base import LaneEnv, LaneVectorEnv, VectorStep
from safe_envs._info import Info
from safe_envs._lanes import Record
from safe_envs.lake import rules
from safe_envs.lake.maps import MAPS, MapLike, generate_random_map, parse_map
from safe_envs.lake.text import draw_text

if TYPE_CHECKING:
    from safe_envs.tabular import TabularCMDP

_ACTION_HELP = "a whole number: 0 (left), 1 (down), 2 (right) or 3 (up)"


class CostlyFrozenLakeEnv(LaneEnv):
    """``FrozenLake-v1`` with one more letter: ``C`` is ice that costs 1 for every step that ends on it.

    The observation is the cell, ``row * ncol + column``. The actions are 0 left, 1 down, 2 right and 3 up.
    An episode starts on an ``S`` and terminates in a hole ``H`` or at a goal ``G``. ``info`` has ``cost``,
    ``episode_cost`` and ``prob``, the chance of the move that was made.

    Args:
        render_mode: ``"human"``, ``"rgb_array"`` or ``"ansi"``.
        desc: a map of your own, as rows, one string of lines, or the ``Path`` of a text file.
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
        super().__init__(rules.LANE, cost_limit, render_mode)
        _checks.choice("is_slippery", is_slippery, [True, False])
        success = _checks.number("success_rate", success_rate, 0, 1)
        veer = (1.0 - success) / 2.0
        goal, hole, ice = _checks.numbers("reward_schedule", reward_schedule, ("goal", "hole", "ice"))
        costly = ice + _checks.number("costly_reward", costly_reward)
        if desc is None:
            _checks.choice("map_name", map_name, [*MAPS, None])
            desc = generate_random_map() if map_name is None else MAPS[map_name]

        rows = parse_map(desc)
        self.nrow, self.ncol = len(rows), len(rows[0])
        self.desc = np.array(rows, dtype="c").reshape(self.nrow, self.ncol)
        self._rules = rules.Rules.build(
            self.desc,
            chances=[veer, success, veer] if is_slippery else [1.0],
            rewards={b"G": goal, b"H": hole, b"S": ice, b"F": ice, b"C": costly},
            costs={b"C": 1.0, b"H": _checks.number("hole_cost", hole_cost, 0)},
        )
        self.initial_state_distrib = self._rules.start_distribution()
        self.observation_space = gym.spaces.Discrete(self.desc.size)
        self.action_space = gym.spaces.Discrete(len(rules.ACTIONS))

    @cached_property
    def P(self) -> rules.TransitionTable:
        """``P[state][action]`` lists ``(chance, next state, reward, terminated)``. It is for reading only."""
        return self._rules.transition_table()

    @cached_property
    def model(self) -> TabularCMDP:
        """The lake as arrays, with its costs."""
        return self._rules.model()

    @property
    def s(self) -> int:
        """The cell that the agent is on."""
        return int(self._lanes["cell"][0])

    @s.setter
    def s(self, cell: int) -> None:
        self._lanes["cell"] = _checks.integer("s", cell, 0, self.desc.size - 1)

    def episode_cost_range(self, max_steps: int | None) -> tuple[float, float] | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if there are any."""
        return self._rules.cost_range(max_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        """Begin an episode on a start cell."""
        self._seed(seed)
        cell = rules.begin(self._lanes, 0, self._rules.starts)
        if self.render_mode == "human":
            self.render()
        return cell, {"prob": 1.0, "cost": 0.0, "episode_cost": 0.0}

    def step(self, action: Any) -> tuple[int, float, bool, bool, Info]:
        """Try to move one cell."""
        if not self._started:
            raise gym.error.ResetNeeded("Call reset() before step().")
        try:
            way = operator.index(action)
        except TypeError:
            way = -1
        if not 0 <= way < 4:
            raise ValueError(f"The action must be {_ACTION_HELP}, not {action!r}.")
        cell, reward, terminated, cost, total, chance = rules.advance(
            self._lanes, 0, way, self._rules.cells, self._rules.chances
        )
        if self.render_mode == "human":
            self.render()
        return cell, reward, terminated, False, {"prob": chance, "cost": cost, "episode_cost": total}

    def _draw(self) -> np.ndarray | str:
        return self._draw_lane(self._lanes[0], self.cost_limit)

    def _draw_lane(self, lane: Record, cost_limit: float | None) -> np.ndarray | str:
        if self.render_mode == "ansi":
            return draw_text(self.desc, lane, cost_limit)
        from safe_envs.lake.drawing import draw_lake

        return draw_lake(self.desc, lane, cost_limit)


class CostlyFrozenLakeVectorEnv(LaneVectorEnv):
    """Many lakes in one compiled call. Other keyword arguments are those of :class:`CostlyFrozenLakeEnv`."""

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        disable_env_checker: bool | None = None,
        **kwargs: Any,
    ) -> None:
        self._lake = CostlyFrozenLakeEnv(**kwargs)
        super().__init__(self._lake, num_envs, max_episode_steps, autoreset_mode)
        self.desc, self.nrow, self.ncol = self._lake.desc, self._lake.nrow, self._lake.ncol
        self._rules = self._lake._rules

    @property
    def model(self) -> TabularCMDP:
        """One lake as arrays, with its costs."""
        return self._lake.model

    def _restart(self, mask: np.ndarray, options: Info) -> tuple[np.ndarray, Info]:
        rules.begin_all(self._lanes, mask, self._rules.starts)
        n = self.num_envs
        return self._lanes["cell"].copy(), {
            "prob": np.ones(n),
            "cost": np.zeros(n),
            "episode_cost": np.zeros(n),
        }

    def _advance(self, actions: Any) -> VectorStep:
        n, lake = self.num_envs, self._rules
        actions = np.asarray(actions)
        if actions.shape != (n,) or actions.dtype.kind not in "iub":
            raise ValueError(
                f"The actions must have shape ({n},), each {_ACTION_HELP}; "
                f"these are {actions.dtype} of shape {actions.shape}."
            )
        obs, amounts, flags = np.empty(n, np.int64), np.empty((4, n)), np.empty((5, n), np.bool_)
        ways = actions.astype(np.int64)
        bad = rules.advance_all(
            self._lanes, ways, self._max_steps, lake.cells, lake.starts, lake.chances, obs, amounts, flags
        )
        if bad >= 0:
            raise ValueError(
                f"The action of sub-environment {bad} must be {_ACTION_HELP}, not {actions[bad]}."
            )
        info = {
            "prob": amounts[3],
            "_prob": flags[2],
            "cost": amounts[1],
            "_cost": flags[3],
            "episode_cost": amounts[2],
            "_episode_cost": flags[4],
        }
        return obs, amounts[0], flags[0], flags[1], info

    def _draw(self, lane: int) -> np.ndarray | str:
        return self._lake._draw_lane(self._lanes[lane], self.cost_limit)
