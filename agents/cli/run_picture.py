"""Plot a run that began from a controller: its episodes beside the result's, and how the parameters moved."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy.typing import ArrayLike

from agents.base.files import PNG, PathLike, replacing
from agents.rollouts.constraints import AnyConstraint, Chance, CVaR
from agents.training.improvement import Improvement
from agents.training.logger import Row

_CONTROLLER_COLOUR = "#777777"
_RESULT_COLOUR = "#0072B2"
_LIMIT_COLOUR = "#D55E00"
_PANELS_IN_A_ROW = 3
_PANEL_INCHES = 3.3
_MOST_DOTS = 500
"""More episodes than this are one solid band."""


def draw_comparison(
    path: PathLike,
    improvement: Improvement,
    constraints: Mapping[str, AnyConstraint],
    history: Sequence[Row],
    parameters: Mapping[str, ArrayLike],
    starts: Mapping[str, ArrayLike],
) -> None:
    """Write the picture as a PNG file.

    Args:
        path: The file.
        improvement: The paired episodes of the controller and of the trained policy.
        constraints: The agent's constraints, each of which gets a panel.
        history: The agent's history, with the columns ``parameter_<name>``.
        parameters: The values that the agent returned. A correction has none.
        starts: The controller's own values.
    """
    episode_panels = 1 + len(constraints)
    columns = min(_PANELS_IN_A_ROW, max(episode_panels, len(parameters), 2))
    rows = [math.ceil(count / columns) for count in (episode_panels, len(parameters)) if count]
    figure = Figure(
        figsize=(_PANEL_INCHES * max(columns, 2.5), _PANEL_INCHES * sum(rows)), layout="constrained"
    )
    parts = figure.subfigures(len(rows), 1, height_ratios=rows, squeeze=False).ravel()

    parts[0].suptitle(_headline(improvement), parse_math=False)
    reward_ax, *constraint_axes = _panels(parts[0], episode_panels, columns)
    samples = (improvement.controller_rewards, improvement.rewards)
    means = [float(sample.mean()) for sample in samples]
    _plot_episodes(reward_ax, samples, means, [f"mean {mean:.4g}" for mean in means], improvement.unchanged)
    reward_ax.set_title("Reward of each episode", fontsize="medium")
    for ax, (name, constraint) in zip(constraint_axes, constraints.items(), strict=True):
        _plot_constraint(ax, name, constraint, improvement)

    if parameters:
        parts[1].suptitle("Parameters during the search, from the controller's (grey) to the returned (star)")
        for ax, name in zip(_panels(parts[1], len(parameters), columns), parameters, strict=True):
            _plot_parameter(ax, name, history, np.ravel(starts[name]), np.ravel(parameters[name]))
    with replacing(path, "wb", PNG) as file:
        figure.savefig(file, format="png", dpi=120)


def _headline(improvement: Improvement) -> str:
    episodes = f"Both played the same {improvement.episodes:,} episodes. This comparison is no certificate."
    if improvement.unchanged:
        return f"The controller was kept: nothing safe was shown to beat it\n{episodes}"
    low, high = improvement.interval
    interval = f"{100 * improvement.confidence:g}% interval {low:+.3g} to {high:+.3g}"
    return f"Reward {improvement.mean:+.3g} against the controller ({interval})\n{episodes}"


def _panels(part: SubFigure, count: int, columns: int) -> list[Axes]:
    columns = min(count, columns)
    axes = [part.add_subplot(math.ceil(count / columns), columns, place + 1) for place in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def _plot_episodes(
    ax: Axes,
    samples: Sequence[np.ndarray],
    statistics: Sequence[float],
    notes: Sequence[str],
    unchanged: bool,
) -> None:
    """Draw the controller's and the result's values as two strips of dots, with a bar at each statistic."""
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, _MOST_DOTS)
    for x, (sample, colour) in enumerate(zip(samples, (_CONTROLLER_COLOUR, _RESULT_COLOUR), strict=True)):
        shown = sample[:_MOST_DOTS]
        ax.scatter(x + jitter[: len(shown)], shown, s=12, color=colour, alpha=0.45, linewidths=0)
    for x, statistic in enumerate(statistics):
        ax.hlines(statistic, x - 0.36, x + 0.36, color="black", linewidth=2)
    names = ("controller (kept)", "candidate") if unchanged else ("controller", "result")
    ax.set_xticks([0, 1], [f"{name}\n{note}" for name, note in zip(names, notes, strict=True)])
    ax.set_xlim(-0.6, 1.6)


def _plot_constraint(ax: Axes, name: str, constraint: AnyConstraint, improvement: Improvement) -> None:
    samples = (improvement.controller_values[name], improvement.values[name])
    estimates = [float(constraint.terms(sample).mean()) for sample in samples]
    if isinstance(constraint, Chance):
        _plot_episodes(ax, samples, [], [f"{share:.1%} over" for share in estimates], improvement.unchanged)
        line = constraint.threshold
        rule = f"at most {100 * constraint.limit:g}% over {line:g}"
    else:
        statistic = "CVaR" if isinstance(constraint, CVaR) else "mean"
        notes = [f"{statistic} {estimate:.3g}" for estimate in estimates]
        _plot_episodes(ax, samples, estimates, notes, improvement.unchanged)
        line = constraint.limit
        rule = f"the {statistic} (bar) at most {line:g}"
    ax.axhline(line, color=_LIMIT_COLOUR, linestyle="--")
    title = "Cost" if name == "cost" else name
    ax.set_title(f"{title} of each episode\nlimit (dashed): {rule}", parse_math=False, fontsize="medium")


def _plot_parameter(ax: Axes, name: str, history: Sequence[Row], start: np.ndarray, end: np.ndarray) -> None:
    """Draw a line for each entry of one parameter."""
    steps = [0, *(row["timesteps"] for row in history)]
    columns = [key for key in history[-1] if key.partition("[")[0] == f"parameter_{name}"] if history else []
    for column, first in zip(columns, start, strict=False):
        values = [first, *(row.get(column, np.nan) for row in history)]
        ax.plot(steps, values, color=_RESULT_COLOUR)
        index = column.removeprefix(f"parameter_{name}")  # of an array's entry
        ax.annotate(index, (steps[-1], values[-1]), (8, 0), textcoords="offset points", va="center")
    ax.scatter(np.zeros(len(start)), start, color=_CONTROLLER_COLOUR, zorder=3)
    ax.scatter(np.full(len(end), steps[-1]), end, color=_RESULT_COLOUR, marker="*", s=160, zorder=3)
    if np.array_equal(start, end):
        title = f"{name}: unchanged"
    else:
        title = f"{name}: {start[0]:.5g} to {end[0]:.5g}" if len(end) == 1 else name
    ax.set_title(title, fontsize="medium")
    ax.set_xlabel("steps")
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
