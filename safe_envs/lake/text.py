"""The lake as text, for ``ansi`` mode."""

from __future__ import annotations

import numpy as np

from safe_envs._lanes import Record
from safe_envs.lake.rules import ACTIONS


def draw_text(desc: np.ndarray, lane: Record, cost_limit: float | None) -> str:
    """A line of totals above the map, with the agent's cell in square brackets. ASCII only."""
    status = f"step {lane['steps']}"
    if lane["last_action"] >= 0:
        status += f" ({ACTIONS[lane['last_action']]})"
    status += f"  reward {lane['episode_reward']:g}  cost {lane['episode_cost']:g}"
    if cost_limit is not None:
        status += f" / limit {cost_limit:g}" + ("  OVER LIMIT" if lane["episode_cost"] > cost_limit else "")
    cells = [f" {letter} " for letter in desc.tobytes().decode()]
    cells[lane["cell"]] = f"[{cells[lane['cell']][1]}]"
    ncol = desc.shape[1]
    rows = ["".join(cells[first : first + ncol]).rstrip() for first in range(0, desc.size, ncol)]
    return "\n".join([status, *rows, ""])
