"""Parts of the migrations that several families of agents share. Only data changes."""

from typing import Any

import numpy as np

from agents.learning.multipliers import FIRST, LOG_RANGE

Stored = dict[str, Any]


def new_tracker(limits: int, latest: np.ndarray | None = None) -> Stored:
    """Return the state of a cost tracker that has seen no episode."""
    return {
        **{key: np.zeros(limits) for key in ("least", "carried")},
        **{key: np.zeros((0, limits)) for key in ("totals", "running")},
        "lengths": np.zeros(0),
        "progress": 1.0,  # so that none of the run counts as having passed before the next estimate
        "batch": 0,
        "longest": 0,
        "latest": latest,
    }


def multipliers_at(values: np.ndarray) -> Stored:
    """Return the state of multipliers that have settled on these values. A 0 has not started yet."""
    integral = np.log(np.clip(np.where(values > 0, values, FIRST), *np.exp(LOG_RANGE)))
    pid = {"integral": integral, "smoothed": np.zeros_like(integral)}
    return {"values": np.array(values), "pid": pid}


def add_inputs(network: Stored, after: int, count: int, width: int) -> None:
    """Give a stored network ``count`` more inputs, with zero weights. ``width`` is its first layer's."""
    for key in ("parameters", "mean", "square"):
        network[key] = np.insert(network[key], after * width, np.zeros(count * width))
