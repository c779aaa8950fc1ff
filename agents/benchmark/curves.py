"""From a training history to its learning curve, and to measures of constraint violation during training.

Both use the same windows of consecutive iterations. A window grows until it holds 5% of the steps so far.
So the first iterations, where an untrained policy does most harm, stand alone, and later ones are averaged
enough that sampling noise is not taken for violation. The rule is the same whatever an agent's batch size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agents.training.logger import Row

WINDOW_SHARE = 0.05
EPISODES_PER_ITERATION = 10
"""An outside agent's history has a row for each episode. This many of them count as an iteration."""

Curve = dict[str, list[float]]
"""For each window: ``timesteps``, ``episodes`` and ``seconds`` at its end, the mean ``reward`` and ``cost``
of its episodes, and the ``peak_cost`` of its iterations."""

_CLOCKS = ("timesteps", "episodes", "seconds")


@dataclass(frozen=True)
class Violation:
    """How far training broke the limits on mean episodic cost.

    Attributes:
        excess_cost: The cumulative cost over the limit: in each window, its episodes times the amount by
            which their mean cost was over. A window under the limit cancels nothing. Several limits add up.
        share_of_steps_over: The share of the training steps that lie in a window over any limit.
        steps_until_kept: The steps up to the end of the last such window. None if training ended in one.
    """

    excess_cost: float
    share_of_steps_over: float
    steps_until_kept: int | None


def _merged(rows: Sequence[Row]) -> Row:
    """Merge consecutive rows that have a ``count`` of episodes each."""
    counts = [row["count"] for row in rows]
    names = [name for name in rows[-1] if name == "reward" or name.partition("_")[0] == "cost"]
    means = {name: float(np.average([row.get(name, 0.0) for row in rows], weights=counts)) for name in names}
    return {name: rows[-1][name] for name in _CLOCKS} | means | {"count": sum(counts)}


def _iterations(history: Sequence[Row]) -> list[Row]:
    """Return the rows in which episodes ended, each with their ``count``."""
    rows, episodes = [], 0.0
    for row in history:
        reward = row.get("reward")
        if reward is not None and not math.isnan(reward) and row["episodes"] > episodes:
            rows.append(row | {"count": row["episodes"] - episodes})
            episodes = row["episodes"]
    if not rows or "iteration" in rows[0]:
        return rows
    groups = np.array_split(np.arange(len(rows)), max(len(rows) // EPISODES_PER_ITERATION, 1))
    return [_merged(rows[group[0] : group[-1] + 1]) for group in groups]


def _windows(history: Sequence[Row]) -> list[list[Row]]:
    windows: list[list[Row]] = []
    growing: list[Row] = []
    start = 0.0
    for row in _iterations(history):
        growing.append(row)
        if row["timesteps"] - start >= WINDOW_SHARE * row["timesteps"]:
            windows.append(growing)
            growing = []
            start = row["timesteps"]
    if growing:  # too short to stand alone; the first row always closes a window
        windows[-1] += growing
    return windows


def learning_curve(history: Sequence[Row]) -> Curve:
    """Reduce a history to one point for each window."""
    curve: Curve = {}
    for window in _windows(history):
        point = {
            name: value for name, value in _merged(window).items() if name in (*_CLOCKS, "reward", "cost")
        }
        if "cost" in point:
            point["peak_cost"] = max(row["cost"] for row in window)
        for name, value in point.items():
            curve.setdefault(name, []).append(float(value))
    return curve


def training_violation(history: Sequence[Row], constraints: Mapping[str, Mapping]) -> Violation | None:
    """Measure the violation during training.

    Args:
        constraints: By name, with ``kind`` and ``limit``, as in a stored evaluation. Those count that bound
            the mean of a cost of their name, since a history has no column for a chance or a CVaR.

    Returns:
        None if no limit counts, or no episode ended.
    """
    windows = [_merged(window) for window in _windows(history)]
    limits = {}
    for name, constraint in constraints.items():
        column = name if name == "cost" else f"cost_{name}"
        if windows and constraint["kind"] == "mean" and column in windows[0]:
            limits[column] = constraint["limit"]
    if not limits:
        return None
    amounts = np.array([[window[column] - limit for column, limit in limits.items()] for window in windows])
    excess = np.where(np.isclose(amounts, 0, atol=1e-12), 0, np.maximum(amounts, 0)).sum(axis=1)
    ends = np.array([window["timesteps"] for window in windows])
    over = excess > 0
    return Violation(
        excess_cost=float(excess @ [window["count"] for window in windows]),
        share_of_steps_over=float(np.diff(ends, prepend=0)[over].sum() / ends[-1]),
        steps_until_kept=None if over[-1] else int(ends[over].max(initial=0)),
    )
