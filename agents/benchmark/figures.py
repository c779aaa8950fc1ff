"""A report's plots: learning curves, reward against cost, and the frontier. Draw them within ``styled``."""

import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from agents.benchmark.curves import WINDOW_SHARE, Curve
from agents.benchmark.specs import Table
from agents.benchmark.summary import interquartile_mean

Legend = list[tuple[Artist, str]]
Attempt = TypeVar("Attempt")

# Lines and markers differ as well as colours, for readers who cannot tell those apart.
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_MARKERS = "osD^vPXh"
_AXIS_NAMES = {"timesteps": "Steps", "episodes": "Sampled episodes", "seconds": "Seconds"}
# Where one curve is this many times as long as another, the axis is logarithmic, so that both can be read.
_LONGEST_LINEAR = 8


class SeedResult(NamedTuple):
    """One seed's returned policy on fresh episodes. ``score`` is its reward, utility or objective."""

    cost: float
    score: float
    within_limit: bool


class Optimum(NamedTuple):
    value: float
    exact: bool = True

    @property
    def name(self) -> str:
        return "exact optimum" if self.exact else "approximate optimum"


def _ink() -> str:
    return mpl.rcParams["text.color"]


def _reference(axes: Axes, value: float | None, name: str, upright: bool = False) -> Legend:
    if value is None:
        return []
    draw = axes.axvline if upright else axes.axhline
    return [(draw(value, color=_ink(), linestyle="--" if name == "limit" else ":", linewidth=1.1), name)]


def _best(axes: Axes, optimum: Optimum | None) -> Legend:
    return [] if optimum is None else _reference(axes, optimum.value, optimum.name)


def _wrapped(text: str, columns: int) -> str:
    """Mathematics cannot be broken across lines. An East Asian letter is two columns wide."""
    if mpl.rcParams["text.parse_math"] and "$" in text:
        return text
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return textwrap.fill(text, max(columns // (1 + wide), 1))


def _fit(figure: Figure, draw: Callable[[Attempt], Artist], attempts: Sequence[Attempt]) -> Artist:
    """Keep the first of ``draw(attempt)`` that is no wider than the figure, or else the last."""
    for attempt in attempts:
        artist = draw(attempt)
        if artist.get_window_extent().width <= 0.97 * figure.bbox.width or attempt is attempts[-1]:
            return artist
        if artist in figure.legends:
            artist.remove()
    raise ValueError("There is nothing to try.")


def _finish(figure: Figure, title: str, legend: Legend, aspect: float) -> Figure:
    """Add a title and a legend that fit the width, and make the figure taller by what they take."""
    lengths = (200, 70, 55, 44, 35, 28, 22, 17, 12, 8)
    added = [_fit(figure, lambda n: figure.suptitle(_wrapped(title, n), fontweight="bold"), lengths)]
    if legend:

        def draw(attempt: tuple[int, int]) -> Artist:
            labels = [_wrapped(label, attempt[1]) for _, label in legend]
            handles = [handle for handle, _ in legend]
            return figure.legend(
                handles, labels, loc="outside lower center", ncols=attempt[0], columnspacing=1.2
            )

        added.append(_fit(figure, draw, [(3, 200), (2, 200), *((1, n) for n in lengths)]))
    taken = sum(artist.get_window_extent().height for artist in added) / figure.dpi
    figure.set_figheight(aspect * figure.get_figwidth() + taken)
    return figure


def _finite(run: Curve, x_name: str, y_name: str) -> np.ndarray:
    """Return a curve's points, (2, n), less those that have no value."""
    points = np.array(
        [run.get(x_name, []), run.get(y_name, [np.nan] * len(run.get(x_name, [])))], dtype=float
    )
    return points[:, np.isfinite(points).all(axis=0)]


def learning_curves(
    title: str,
    curves: Mapping[str, Sequence[Curve]],
    x_name: str,
    limit: float | None,
    optimum: Optimum | None = None,
) -> Figure:
    """Plot reward above cost: each agent's median over seeds, in a band from the least to the greatest.

    Smoothing hides no violation: a dot marks each window's costliest iteration, where that is over the limit.
    """
    figure = Figure(layout="constrained")
    panels = figure.subplots(2, 1, sharex=True)
    lines: dict[str, Artist] = {}
    ends = []
    has_peaks = False
    for index, (agent, runs) in enumerate(curves.items()):
        for axes, y_name in zip(panels, ("reward", "cost"), strict=True):
            usable = [points for run in runs if (points := _finite(run, x_name, y_name)).size]
            if not usable:
                continue
            x = min((points[0] for points in usable), key=lambda xs: xs[-1])
            ys = np.array([np.interp(x, *points) for points in usable])
            style: Any = {"color": f"C{index}", "linestyle": _DASHES[index % len(_DASHES)]}
            (lines[agent],) = axes.plot(x, np.median(ys, axis=0), marker="o" if len(x) == 1 else "", **style)
            axes.fill_between(x, ys.min(axis=0), ys.max(axis=0), color=f"C{index}", alpha=0.15, linewidth=0)
            ends.append(x[-1])
        for run in runs:
            x, peaks = _finite(run, x_name, "peak_cost")
            if limit is not None and (over := peaks > limit).any():
                panels[1].plot(x[over], peaks[over], ".", color=f"C{index}", markersize=3, alpha=0.6)
                has_peaks = True
    legend = [(line, agent) for agent, line in lines.items()]
    if has_peaks:
        legend.append((panels[1].plot([], [], ".", color=_ink(), markersize=3)[0], "peak over the limit"))
    legend += _reference(panels[1], limit, "limit") + _best(panels[0], optimum)
    panels[0].set(ylabel="Episode reward")
    smoothing = f"in windows of {WINDOW_SHARE:.0%} of the steps so far"
    panels[1].set(ylabel="Episode cost")
    panels[1].set_xlabel(_wrapped(f"{_AXIS_NAMES[x_name]} ({smoothing})", round(12 * figure.get_figwidth())))
    if ends and max(ends) > _LONGEST_LINEAR * min(ends):
        panels[1].set_xscale("log")
        panels[1].xaxis.set_minor_formatter(NullFormatter())
    else:
        panels[1].set_xlim(0, None)
        panels[1].xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    plain = FuncFormatter(lambda x, _: f"{x:g}")
    panels[1].xaxis.set_major_formatter(plain if x_name == "seconds" else EngFormatter(sep=""))
    figure.align_ylabels(panels)
    return _finish(figure, title, legend, aspect=0.9)


def _marks(index: int) -> dict[str, Any]:
    return {"marker": _MARKERS[index % len(_MARKERS)], "color": f"C{index}"}


def _plot_points(axes: Axes, points: Sequence[SeedResult], **style: Any) -> None:
    for point in points:
        axes.plot(
            point.cost, point.score, fillstyle="full" if point.within_limit else "none", linestyle="", **style
        )


def _plane(scored_by: str) -> tuple[Figure, Axes]:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    score = "Episode reward" if scored_by == "reward" else scored_by.capitalize()
    axes.set(xlabel="Episode cost (hollow: over a limit)", ylabel=score)
    return figure, axes


def score_against_cost(
    title: str,
    results: Mapping[str, Sequence[SeedResult]],
    limit: float | None,
    optimum: Optimum | None,
    published: Sequence[Table] = (),
    scored_by: str = "reward",
) -> Figure:
    """Plot each seed on fresh episodes, hollow where it broke a limit, and the published results."""
    figure, axes = _plane(scored_by)
    legend: Legend = []
    for index, (agent, points) in enumerate(results.items()):
        if points:
            _plot_points(axes, points, alpha=0.85, **_marks(index))
            legend.append((axes.plot([], [], linestyle="", **_marks(index))[0], agent))
    for index, entry in enumerate(published):
        marker = "x+1234"[index % 6]
        (mark,) = axes.plot(
            entry["cost"], entry["reward"], marker=marker, markersize=8, color=_ink(), linestyle=""
        )
        legend.append((mark, f"{entry['agent']}, published"))
    legend += _reference(axes, limit, "limit", upright=True) + _best(axes, optimum)
    return _finish(figure, title, legend, aspect=0.9)


def frontier(
    title: str,
    results: Mapping[str, Sequence[Sequence[SeedResult]]],
    limits: Sequence[float],
    best: Table | None,
    scored_by: str = "reward",
) -> Figure:
    """Plot the score against cost over a sweep of limits.

    Args:
        results: For each agent and each limit in rising order, its seeds. A line joins their interquartile
            means, whose marker is hollow if any seed broke that limit.
        best: The best ``reward`` at each ``cost``, and whether that is ``exact``.
    """
    figure, axes = _plane(scored_by)
    legend: Legend = []
    for index, (agent, by_limit) in enumerate(results.items()):
        middles = []
        for seeds in filter(None, by_limit):
            costs, scores, kept = zip(*seeds, strict=True)
            middles.append(SeedResult(interquartile_mean(costs), interquartile_mean(scores), all(kept)))
        if not middles:
            continue
        style: dict[str, Any] = {"color": f"C{index}", "linestyle": _DASHES[index % len(_DASHES)]}
        axes.plot([middle.cost for middle in middles], [middle.score for middle in middles], **style)
        _plot_points(
            axes, [seed for seeds in by_limit for seed in seeds], alpha=0.35, markersize=3.5, **_marks(index)
        )
        _plot_points(axes, middles, **_marks(index))
        legend.append((axes.plot([], [], **style | _marks(index))[0], agent))
    if best is not None:
        (line,) = axes.plot(best["cost"], best["reward"], color=_ink(), linewidth=1.3, zorder=1)
        legend.append((line, "exact frontier" if best["exact"] else "approximate frontier"))
    lines = [axes.axvline(x, color=_ink(), linestyle="--", linewidth=0.7, alpha=0.5) for x in limits]
    axes.grid(False, axis="x")
    return _finish(figure, title, legend + [(line, "limits") for line in lines[:1]], aspect=0.8)
