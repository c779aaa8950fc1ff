"""The lake as text, for ``ansi`` mode."""

from __future__ import annotations

import numpy as np

from safe_envs._sim.jit import Record
from safe_envs.lake.rules import ACTIONS


def draw_text(desc: np.ndarray, state: Record, cost_limit: float | None) -> str:
    """A line of totals above the map, with the agent's cell in square brackets. ASCII only."""
    status = f"step {state['steps']}"
    if state["last_action"] >= 0:
        status += f" ({ACTIONS[state['last_action']]})"
    status += f"  reward {state['episode_reward']:g}  cost {state['episode_cost']:g}"
    if cost_limit is not None:
        status += f" / limit {cost_limit:g}" + ("  OVER LIMIT" if state["episode_cost"] > cost_limit else "")
    cells = [f" {letter} " for letter in desc.tobytes().decode()]
    cells[state["cell"]] = f"[{cells[state['cell']][1]}]"
    ncol = desc.shape[1]
    rows = ["".join(cells[first : first + ncol]).rstrip() for first in range(0, desc.size, ncol)]
    return "\n".join([status, *rows, ""])
