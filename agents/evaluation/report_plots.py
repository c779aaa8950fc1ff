"""The figures of a result's page: the episodes' values, each scenario against a limit, single episodes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from matplotlib.transforms import offset_copy

from agents.base.style import COLOURS
from agents.evaluation.playback import episode_bar

_FINE, _OVER, _GREY = COLOURS[0], COLOURS[1], COLOURS[-1]
_MOST_SCENARIOS = 25
_DPI = 110
_GAP = 7
"""Pixels between texts."""

Signals = Mapping[str, np.ndarray]
"""Series over an episode's steps, by their label."""


def _png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    return file.getvalue()


def short(label: str, most: int = 28) -> str:
    """Return a user's name on one line, cut to fit a figure."""
    label = " ".join(label.split())
    return label if len(label) <= most else f"{label[: most - 1]}…"


def histogram(quantity: str, values: np.ndarray, limit: Mapping[str, Any]) -> bytes:
    """Plot how many episodes had each value. The scale is logarithmic, so that a single one shows."""
    figure = Figure(figsize=(5.2, 2.9), layout="constrained")
    ax, bar = figure.add_subplot(), episode_bar(limit)
    # Bins are closed on the right, and one ends at the bar, so that none holds both kinds of episode.
    width = (max(values.max(), bar) - min(values.min(), bar)) / 30
    bins, counts = np.unique(np.ceil((values - bar) / width), return_counts=True)
    for chosen, colour, words in ((bins <= 0, _FINE, "at most"), (bins > 0, _OVER, "above")):
        label = f"{words} {bar:g}: {counts[chosen].sum():,} episodes"
        ax.bar(bar + (bins[chosen] - 0.5) * width, counts[chosen], 0.9 * width, color=colour)
        ax.plot([], [], "s", color=colour, label=label)
    ax.axvline(bar, color=_GREY, linestyle="--", linewidth=1)
    ax.set(yscale="log", ylim=(0.7, 1.5 * len(values)), xlabel=short(quantity, 60), ylabel="episodes")
    ax.yaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    figure.legend(loc="outside upper center", ncols=2, fontsize="small")
    return _png(figure)


def scenario_chart(name: str, results: Mapping[str, Any]) -> bytes:
    """Plot each scenario's ``ConstraintResult`` against the limit, the worst at the top."""
    worst = sorted(results.items(), key=lambda item: -item[1].estimate)[:_MOST_SCENARIOS]
    figure = Figure(figsize=(6.4, 1.3 + 0.27 * len(worst)), layout="constrained")
    ax, first = figure.add_subplot(), worst[0][1]
    for y, (_, each) in enumerate(worst):
        colour = _FINE if each.certified else _OVER if each.violated else _GREY
        bound = each.lower_bound if each.violated else each.upper_bound
        ax.plot([each.estimate, bound], [y, y], color=colour, marker="|", markevery=[1])
        ax.plot(each.estimate, y, "o", color=colour, clip_on=False)
    for colour, label in ((_FINE, "certified"), (_OVER, "violated"), (_GREY, "undecided")):
        ax.plot([], [], "o", color=colour, label=label)
    ax.axvline(first.limit, color="black", linestyle="--", linewidth=1, label="limit")
    ax.set_yticks(range(len(worst)), [short(scenario) for scenario, _ in worst])
    ax.set(ylim=(len(worst) - 0.5, -0.5), xlabel=f"{short(name)}: the estimate (dot) and its bound (tick)")
    if first.kind == "chance":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=4, fontsize="small")
    return _png(figure)


def episode_grid(titles: Sequence[str], episodes: Sequence[Signals], paid: Sequence[np.ndarray]) -> bytes:
    """Plot a column for each episode and a row for each signal. Steps that ``paid`` a cost are shaded."""
    labels = list(episodes[0])
    figure = Figure(figsize=(1.4 + 2.5 * len(episodes), 0.9 + 0.95 * len(labels)), dpi=_DPI)
    figure.set_layout_engine("none")
    axes = figure.subplots(len(labels), len(episodes), squeeze=False)
    for column, (title, signals, costly) in enumerate(zip(titles, episodes, paid, strict=True)):
        axes[0, column].set_title(title, fontsize="medium", y=1)
        axes[-1, column].set_xlabel("step")
        for ax, label in zip(axes[:, column], labels, strict=True):
            _plot_signal(ax, signals[label], costly, _GREY if column == 0 else _FINE)
    _arrange(figure, axes, ["\n".join(map(short, label.splitlines())) for label in labels])
    return _png(figure)


def _arrange(figure: Figure, axes: np.ndarray, labels: Sequence[str]) -> None:
    """Give all panels one x axis and each row one scale and a label, and leave room for the texts.

    With dozens of panels, Matplotlib's shared axes and constrained layout take longer than the drawing.
    """
    steps = max(ax.dataLim.x1 for ax in axes.flat)
    for row in axes:
        extremes = np.ravel([ax.dataLim.intervaly for ax in row])
        corners = [(x, y) for x in (0, steps) for y in extremes[np.isfinite(extremes)].tolist() or [0]]
        for ax in row:
            ax.update_datalim(corners)
            ax.autoscale()
            ax.label_outer()
    ticks = max(ax.bbox.x0 - ax.yaxis.get_tightbbox().x0 for ax in axes[:, 0]) + _GAP
    for ax, label in zip(axes[:, 0], labels, strict=True):
        ax.set_ylabel(label, rotation=0, ha="right", va="center")
        ax.yaxis.set_label_coords(0, 0.5, offset_copy(ax.transAxes, x=-ticks, units="dots"))
    left = ticks + max(ax.yaxis.label.get_window_extent().width for ax in axes[:, 0]) + _GAP
    top = max(ax.title.get_window_extent().height for ax in axes[0]) + 3 * _GAP
    width, height = figure.bbox.size
    figure.subplots_adjust(
        left / width, 0.5 * _DPI / height, 1 - 2 * _GAP / width, 1 - top / height, 0.08, 0.25
    )


def _plot_signal(ax: Axes, series: np.ndarray, costly: np.ndarray, colour: str) -> None:
    steps = len(costly)
    if len(series) > steps:  # It has a value before each step and after the last.
        ax.plot(series, color=colour, linewidth=1.2)
    else:
        ax.stairs(series, baseline=None, color=colour, linewidth=1.2)
    starts, ends = np.flatnonzero(np.diff(costly, prepend=False, append=False)).reshape(-1, 2).T
    spans = list(zip(starts, ends - starts, strict=True))
    ax.broken_barh(spans, (0, 1), transform=ax.get_xaxis_transform(), color=_OVER, alpha=0.18, linewidth=0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(3))
    ax.tick_params(labelsize="small")
