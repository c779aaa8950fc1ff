"""A report's plots: learning curves, reward against cost, and the frontier. Draw them within ``styled``."""

import textwrap
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator, NullFormatter

from agents.benchmark.statistics import interquartile_mean

Curve = Mapping[str, Sequence[float]]
Judged = Mapping[str, Any]
Legend = list[tuple[Any, str]]

# Lines and markers differ as well as colours, for readers who cannot tell those apart.
_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2)))
_MARKERS = "osD^vPXh"
_AXIS_NAMES = {"timesteps": "Steps", "episodes": "Sampled episodes", "seconds": "Seconds"}
# Where one curve is this many times as long as another, the axis is logarithmic, so that both can be read.
_LONGEST_LINEAR = 8


class Optimum(NamedTuple):
    reward: float
    exact: bool = True

    @property
    def name(self) -> str:
        return "exact optimum" if self.exact else "approximate optimum"


def _ink() -> Any:
    return mpl.rcParams["text.color"]


def _reference(axes: Axes, value: float | None, name: str, upright: bool = False) -> Legend:
    if value is None:
        return []
    draw: Any = axes.axvline if upright else axes.axhline
    return [(draw(value, color=_ink(), linestyle="--" if name == "limit" else ":", linewidth=1.1), name)]


def _best(axes: Axes, optimum: Optimum | None) -> Legend:
    return [] if optimum is None else _reference(axes, optimum.reward, optimum.name)


def _wrapped(text: str, columns: int) -> str:
    """Mathematics cannot be broken across lines. An East Asian letter is two columns wide."""
    if mpl.rcParams["text.parse_math"] and "$" in text:
        return text
    wide = any(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return textwrap.fill(text, max(columns // (1 + wide), 1))


def _fit(figure: Figure, draw: Any, attempts: Sequence[Any]) -> Any:
    """The first of ``draw(attempt)`` that is no wider than the figure, or else the last."""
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

        def draw(attempt: tuple[int, int]) -> Any:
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
    """A curve's points, (2, n), less those that have no value."""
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
    """Reward above cost: for each agent the median over seeds, in a band from the least to the greatest."""
    figure = Figure(layout="constrained")
    panels = figure.subplots(2, 1, sharex=True)
    lines, ends = {}, []
    for index, (agent, runs) in enumerate(curves.items()):
        for axes, y_name in zip(panels, ("reward", "cost"), strict=True):
            usable = [points for run in runs if (points := _finite(run, x_name, y_name)).size]
            if not usable:
                continue
            x = min((points[0] for points in usable), key=lambda xs: xs[-1])
            ys = np.array([np.interp(x, *points) for points in usable])
            style: Any = {"color": f"C{index}", "linestyle": _DASHES[index % len(_DASHES)]}
            (lines[agent],) = axes.plot(x, np.median(ys, axis=0), marker="o" * (len(x) == 1), **style)
            axes.fill_between(x, ys.min(axis=0), ys.max(axis=0), color=f"C{index}", alpha=0.15, linewidth=0)
            ends.append(x[-1])
    legend = [(line, agent) for agent, line in lines.items()]
    legend += _reference(panels[1], limit, "limit") + _best(panels[0], optimum)
    panels[0].set(ylabel="Episode reward")
    panels[1].set(ylabel="Episode cost", xlabel=_AXIS_NAMES[x_name])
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


def _seeds(axes: Axes, judged: Sequence[Judged], **style: Any) -> None:
    for result in judged:
        fill: Any = "full" if result["within_limit"] else "none"
        axes.plot(result["cost"] or 0, result["reward"], fillstyle=fill, linestyle="", **style)


def _plane() -> tuple[Figure, Axes]:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="Episode cost (hollow: over a limit)", ylabel="Episode reward")
    return figure, axes


def reward_against_cost(
    title: str,
    results: Mapping[str, Sequence[Judged]],
    limit: float | None,
    optimum: Optimum | None,
    published: Sequence[Mapping[str, Any]] = (),
) -> Figure:
    """One marker for each seed on fresh episodes, hollow where it broke a limit, and published results."""
    figure, axes = _plane()
    legend: Legend = []
    for index, (agent, judged) in enumerate(results.items()):
        _seeds(axes, judged, alpha=0.85, **_marks(index))
        legend += [(axes.plot([], [], linestyle="", **_marks(index))[0], agent)] * bool(judged)
    for index, entry in enumerate(published):
        style: Any = {"marker": "x+1234"[index % 6], "markersize": 8, "color": _ink(), "linestyle": ""}
        legend.append((axes.plot(entry["cost"], entry["reward"], **style)[0], f"{entry['agent']}, published"))
    legend += _reference(axes, limit, "limit", upright=True) + _best(axes, optimum)
    return _finish(figure, title, legend, aspect=0.9)


def frontier(
    title: str,
    results: Mapping[str, Sequence[Sequence[Judged]]],
    limits: Sequence[float],
    best: Mapping[str, Any] | None,
) -> Figure:
    """Reward against cost over a sweep of limits.

    Args:
        results: For each agent and each limit in rising order, its seeds. A line joins their interquartile
            means, whose marker is hollow if any seed broke that limit.
        best: The best ``reward`` at each ``cost``, and whether that is ``exact``.
    """
    figure, axes = _plane()
    legend: Legend = []
    for index, (agent, by_limit) in enumerate(results.items()):
        middles = [
            {name: interquartile_mean([seed[name] or 0 for seed in seeds]) for name in ("cost", "reward")}
            | {"within_limit": all(seed["within_limit"] for seed in seeds)}
            for seeds in by_limit
            if seeds
        ]
        style: dict[str, Any] = {"color": f"C{index}", "linestyle": _DASHES[index % len(_DASHES)]}
        axes.plot(*([middle[name] for middle in middles] for name in ("cost", "reward")), **style)
        _seeds(
            axes, [seed for seeds in by_limit for seed in seeds], alpha=0.35, markersize=3.5, **_marks(index)
        )
        _seeds(axes, middles, **_marks(index))
        legend += [(axes.plot([], [], **style | _marks(index))[0], agent)] * bool(middles)
    if best is not None:
        (line,) = axes.plot(best["cost"], best["reward"], color=_ink(), linewidth=1.3, zorder=1)
        legend.append((line, "exact frontier" if best["exact"] else "approximate frontier"))
    lines = [axes.axvline(x, color=_ink(), linestyle="--", linewidth=0.7, alpha=0.5) for x in limits]
    axes.grid(False, axis="x")
    return _finish(figure, title, legend + [(line, "limits") for line in lines[:1]], aspect=0.8)
