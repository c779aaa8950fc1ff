"""Plot a frontier: the reward against each limited quantity, with the limit and the chosen policy."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import IO, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from agents.base.files import PNG, PathLike, replacing

_PATH, _INCUMBENT, _LIMIT, _CHOSEN = "#0072B2", "#555555", "#D55E00", "#009E73"
_PANELS_IN_A_ROW = 3
_STATISTICS = {"mean": "mean of", "chance": "share of bad episodes:", "cvar": "CVaR of"}


def draw_frontier(
    path: PathLike | IO[bytes],
    points: Sequence[Any],
    incumbent: Any,
    limits: Mapping[str, float],
    kinds: Mapping[str, str],
) -> None:
    """Write a PNG with a panel for each limit. The arguments are the fields of a ``Frontier``."""
    columns = min(len(limits), _PANELS_IN_A_ROW)
    rows = math.ceil(len(limits) / columns)
    figure = Figure(figsize=(max(4.4 * columns, 6.4), 3.6 * rows + 0.9), layout="constrained")
    figure.suptitle("What safety costs: policies from cautious to bold, on fresh episodes")
    for place, (name, limit) in enumerate(limits.items()):
        ax = figure.add_subplot(rows, columns, place + 1)
        _scatter(ax, name, points, color=_PATH, marker="o", label="candidates, with 95% intervals")
        if incumbent is not None:
            _scatter(ax, name, [incumbent], color=_INCUMBENT, marker="s", label="before training")
        for point in [*points, incumbent]:
            if point is not None and point.chosen:
                style: dict[str, Any] = {"marker": "*", "markersize": 17, "color": _CHOSEN, "zorder": 4}
                ax.plot(point.estimates[name], point.objective, linestyle="", label="returned", **style)
        ax.axvline(limit, color=_LIMIT, linestyle="--", label="limit")
        ax.axvspan(limit, ax.get_xlim()[1], color=_LIMIT, alpha=0.07, linewidth=0)
        ax.set_xlim(right=ax.dataLim.x1)
        ax.set_xlabel(f"{_STATISTICS[kinds[name]]} {name}", parse_math=False)
        ax.set_ylabel("reward" if _is_reward(points[0]) else "objective")
        ax.spines[["top", "right"]].set_visible(False)
        if kinds[name] == "chance":
            ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize="small"
    )
    with replacing(path, "wb", PNG) if isinstance(path, str | os.PathLike) else nullcontext(path) as file:
        figure.savefig(file, format="png", dpi=120)


def _is_reward(point: Any) -> bool:
    return math.isclose(point.objective, point.reward, rel_tol=1e-6, abs_tol=1e-9)


def _scatter(ax: Axes, name: str, points: Sequence[Any], **style: Any) -> None:
    """Draw points with a thin line for each interval. An objective other than the reward has none."""
    x, y = np.array([(point.estimates[name], point.objective) for point in points]).T
    lines = {"color": style["color"], "alpha": 0.3, "linewidth": 1}
    ax.hlines(y, *np.transpose([point.intervals[name] for point in points]), **lines)
    if all(map(_is_reward, points)):
        ax.vlines(x, *np.transpose([point.reward_interval for point in points]), **lines)
    ax.plot(x, y, linestyle="", **style)
