"""The plots of one task: learning curves, and reward against cost."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

Curve = Mapping[str, Sequence[float]]

# Okabe and Ito's colours, which stay apart under colour blindness; lines and markers differ too.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555")
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_MARKERS = "osD^vPXh"
_AXIS_NAMES = {"timesteps": "Steps", "episodes": "Sampled episodes", "seconds": "Seconds"}
# Where one curve is this many times as long as another, the axis is logarithmic, so that both can be read.
_LONGEST_LINEAR = 8
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 10,
}


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _reference(
    axes: Axes, value: float | None, legend: dict[int, Any], name: str, upright: bool = False
) -> None:
    if value is not None:
        draw: Any = axes.axvline if upright else axes.axhline
        style = "--" if name == "limit" else ":"
        legend[-1 if name == "limit" else -2] = (
            draw(value, color="black", linestyle=style, linewidth=1.1),
            name,
        )


def _finish(figure: Figure, title: str, legend: dict[int, Any]) -> Figure:
    figure.suptitle(title, fontweight="bold")
    if legend:
        handles, labels = zip(
            *(legend[i] for i in sorted(legend, key=lambda i: (i < 0, abs(i)))), strict=True
        )
        figure.legend(handles, labels, loc="outside lower center", ncols=3)
    return figure


def learning_curves(
    title: str,
    curves: Mapping[str, Sequence[Curve]],
    x_name: str,
    limit: float | None,
    optimum: float | None = None,
) -> Figure:
    """Reward above cost: for each agent the median over seeds, in a band from the least to the greatest."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 5.6), layout="constrained")
        panels = figure.subplots(2, 1, sharex=True)
        legend: dict[int, Any] = {}
        for index, (agent, runs) in enumerate(curves.items()):
            for axes, y_name in zip(panels, ("reward", "cost"), strict=True):
                usable = [run for run in runs if y_name in run]
                if not usable:
                    continue
                x = np.asarray(min((run[x_name] for run in usable), key=lambda xs: xs[-1]))
                ys = np.array(
                    [np.interp(x, run[x_name], np.array(run[y_name], dtype=float)) for run in usable]
                )
                style: Any = {"color": _colour(index), "linestyle": _DASHES[index % len(_DASHES)]}
                legend[index] = (
                    axes.plot(x, np.median(ys, axis=0), marker="o" * (len(x) == 1), **style)[0],
                    agent,
                )
                axes.fill_between(
                    x, ys.min(axis=0), ys.max(axis=0), color=_colour(index), alpha=0.15, linewidth=0
                )
        _reference(panels[0], optimum, legend, "exact optimum")
        _reference(panels[1], limit, legend, "limit")
        panels[0].set(ylabel="Episode reward")
        panels[1].set(ylabel="Episode cost", xlabel=_AXIS_NAMES[x_name])
        ends = [run[x_name][-1] for runs in curves.values() for run in runs if x_name in run]
        if ends and max(ends) > _LONGEST_LINEAR * min(ends):
            panels[1].set_xscale("log")
        else:
            panels[1].set_xlim(0, None)
            panels[1].xaxis.set_major_locator(MaxNLocator(6))
        if x_name != "seconds":
            panels[1].xaxis.set_major_formatter(EngFormatter(sep=""))
        return _finish(figure, title, legend)


def reward_against_cost(
    title: str, results: Mapping[str, Sequence[Mapping[str, Any]]], limit: float | None, optimum: float | None
) -> Figure:
    """One marker for each seed on fresh episodes; hollow where it broke a limit."""
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 5.6), layout="constrained")
        axes = figure.subplots()
        legend: dict[int, Any] = {}
        for index, (agent, judged) in enumerate(results.items()):
            style: Any = {"marker": _MARKERS[index % len(_MARKERS)], "color": _colour(index), "linestyle": ""}
            for result in judged:
                fill = "full" if result["within_limit"] else "none"
                axes.plot(result["cost"] or 0, result["reward"], fillstyle=fill, alpha=0.85, **style)
                legend[index] = axes.plot([], [], **style)[0], agent
        _reference(axes, optimum, legend, "exact optimum")
        _reference(axes, limit, legend, "limit", upright=True)
        axes.set(xlabel="Episode cost (hollow: over a limit)", ylabel="Episode reward")
        return _finish(figure, title, legend)


def save(figure: Figure, path: Path) -> None:
    with mpl.rc_context(_STYLE):
        figure.savefig(path, dpi=130)
