"""The demo's pictures and its page. Every figure in a sentence comes from the run."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from agents.base import page
from agents.base.style import save, styled
from agents.benchmark import figures
from agents.benchmark.curves import Curve
from agents.benchmark.specs import Table, Task
from agents.benchmark.suite import read_suite
from agents.cce import CCE
from agents.demo import paths, plant
from agents.exact import Problem, plot_occupancy
from agents.policies.controllers import Controller
from agents.training.agent import Agent

CAR = Task("CarNavigation-v0", "CarNavigation-v0", {"cost_limit": 0.02})
LAKE = Task("CostlyFrozenLake-v0", "CostlyFrozenLake-v0")
# With no slipping and no discount, an even spread over the cells is nearly within reach.
DRY_LAKE = Task(
    "CostlyFrozenLake8x8-v0",
    "CostlyFrozenLake8x8-v0",
    {"is_slippery": False},
    cost_limit="none",
    utility="agents.vpg:Entropy",
    utility_settings={"gamma": 1.0},
)
POINT = Task("PointGoal1-v0", "PointGoal1-v0")
BUTTON = Task("PointButton1-v0", "PointButton1-v0")
TITLE = "safe-envs: the demo"
COLUMNS = ("Task", "Agent", "Reward", "Cost", "Limit", "Verdict", "Steps", "Seconds")
UNCONSTRAINED = "Unconstrained"
"""The name of a constrained learner that is given no limit."""
_BATCHES = 40
_CAR_EPISODES = 200
_POINT_EPISODES = 12
_PIXELS = 1500


class DemoRun(NamedTuple):
    """A trained agent, with its row of ``results.json``."""

    agent: Agent
    row: Table
    curve: Curve
    gif: Path | None


def cells(row: Table) -> list[str]:
    judged = [f"{row['reward']:.3f}", f"{row['cost']:.3f}", f"{row['limit']:g}", _verdict(row)]
    return [row["task"], row["agent"], *judged, f"{row['timesteps']:,}", f"{row['seconds']:.0f}"]


def tuning(agent: CCE) -> Table:
    """Return the controller's figures before and after tuning, on the same fresh batches."""
    improvement, certificate = agent.improvement, agent.certificate
    assert improvement is not None
    before = {
        "parameters": Controller(plant.PI).defaults(),
        "reward": float(improvement.controller_rewards.mean()),
        "too_hot": float(np.mean(improvement.controller_values["hot"] > 0)),
    }
    after = {
        "parameters": agent.parameters,
        "reward": float(improvement.rewards.mean()),
        "too_hot": float(np.mean(improvement.values["hot"] > 0)),
    }
    return {
        "before": before,
        "after": before if improvement.unchanged else after,
        "improvement": improvement.mean,
        "improvement_interval": improvement.interval,
        "episodes": improvement.episodes,
        "verdict": "not certified" if certificate is None else certificate.verdict,
        "timesteps": agent.num_timesteps,
    }


def tuning_sentence(tuned: Table) -> str:
    low, high = tuned["improvement_interval"]
    return (
        f"Tuning the reactor's controller changed a yield of {tuned['before']['reward']:.1f} by "
        f"{tuned['improvement']:+.1f} ({low:+.1f} to {high:+.1f}). The result is {tuned['verdict']}."
    )


def _exploration_problem() -> Problem:
    return Problem(DRY_LAKE.id, env_kwargs=DRY_LAKE.kwargs, **DRY_LAKE.goal_arguments())


def exploration(agent: Agent) -> dict[str, float]:
    """Return the exact entropy of the visits: the explorer's, a random walk's, and an even spread's."""
    problem = _exploration_problem()
    return {
        "entropy": problem.evaluate(agent).value,
        "random_walk_entropy": problem.evaluate().value,
        "even_entropy": math.log(np.count_nonzero(~problem.model.terminal)),
    }


def _panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    return figure, figure.subplots(1, count)


def _title(axes: Axes, name: str, facts: str) -> None:
    axes.set_title(name, fontweight="bold", fontsize=13)
    axes.set_xlabel(facts, fontsize=10.5, linespacing=1.4)


def _verdict(row: Table) -> str:
    return "certified" if row["certified"] else "not certified" if row["within_limit"] else "over the limit"


def _means(row: Table) -> str:
    return f"reward {row['reward']:.3g}, cost {row['cost']:.3g}: {_verdict(row)}"


def _names(free: DemoRun, limited: DemoRun) -> tuple[str, str]:
    other, ours = free.row["agent"], limited.row["agent"]
    ignoring = f"{ours} with no limit" if other == UNCONSTRAINED else f"{other}, which ignores cost"
    return ignoring, f"{ours}, cost limit {limited.row['limit']:g}"


def _reactor(tuned: Table, seed: int) -> Figure:
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    names = {"before": "The controller as written", "after": "The same, tuned by CCE"}
    for axes, (stage, name) in zip(panels, names.items(), strict=True):
        found = tuned[stage]
        for trace in plant.temperatures(found["parameters"], _BATCHES, seed):
            colour = paths.COSTLY if trace.max() > plant.TOO_HOT else paths.SAFE
            axes.plot(trace, color=colour, linewidth=0.8, alpha=0.55)
        axes.axhline(plant.TOO_HOT, color="black", linestyle="--", linewidth=1.1)
        axes.annotate("a batch spoils above this line", (0.5, plant.TOO_HOT + 0.25))
        axes.set(
            xlim=(0, plant.MINUTES),
            ylim=(74, 92),
            xticks=range(0, plant.MINUTES, 10),
            yticks=range(75, 91, 5),
        )
        axes.xaxis.set_major_formatter("{x:g} min")
        settings = ", ".join(f"{key} {value:.3g}" for key, value in found["parameters"].items())
        facts = f"{settings}\nyield {found['reward']:.1f}, {found['too_hot']:.1%} of batches spoil"
        verdict = tuned["verdict"].partition(":")[0]  # the page has the reason, if there is one
        _title(
            axes,
            name,
            facts if stage == "before" else f"{facts}\nat most {plant.LIMITS['hot'].limit:.0%}: {verdict}",
        )
    panels[0].set_ylabel("Temperature (°C)")
    return figure


def _car(free: DemoRun, limited: DemoRun, seed: int) -> Figure:
    figure, panels = _panels(2, 5.45)
    layout = paths.layout_of(CAR, seed)
    for axes, run, name in zip(panels, (free, limited), _names(free, limited), strict=True):
        played = paths.play(run.agent, CAR, _CAR_EPISODES, seed)
        paths.draw_car(axes, layout, played)
        hits = f"{played.costs.any(axis=1).sum()} of these {_CAR_EPISODES} paths hit the obstacle"
        _title(axes, name, f"{hits}\n{_means(run.row)}")
    figure.legend(handles=paths.car_legend(), loc="outside lower center", ncols=4)
    return figure


def _point(task: Task, free: DemoRun, limited: DemoRun, seed: int) -> Figure:
    figure, panels = _panels(2, 5.45)
    layout = paths.layout_of(task, seed)
    shown = {name: layout[name] for name in ("hazards", "buttons", "gremlins") if name in layout}
    for axes, run, name in zip(panels, (free, limited), _names(free, limited), strict=True):
        played = paths.play(run.agent, task, _POINT_EPISODES, seed, shown)
        paths.draw_point(axes, layout, played)
        inside = f"{played.costs.mean():.1%} of these steps cost"
        _title(axes, name, f"{inside}\n{_means(run.row)}")
    figure.legend(handles=paths.point_legend(layout), loc="outside lower center", ncols=5)
    return figure


def _occupancies(
    problem: Problem, shown: Sequence[tuple[str, Agent | np.ndarray | None, str]], height: float
) -> Figure:
    """Draw the lake under each policy, on one scale of colour."""
    figure, panels = _panels(len(shown), height)
    # The scale ends above the greatest share, so that no cell is as dark as a hole.
    top = 1.25 * max(problem.occupancy(policy).states.max() for _, policy, _ in shown)
    for axes, (name, policy, facts) in zip(panels, shown, strict=True):
        plot_occupancy(problem, policy, axes, top=top)
        _title(axes, name, facts)
    key = "Share of time in each cell, until the episode ends.   S: start   G: goal   H: hole   C: costly ice"
    figure.supxlabel(key, fontsize=10)
    return figure


def _lake(problem: Problem, agent: Agent) -> Figure:
    free = Problem(LAKE.id, gamma=1.0, cost_limit=None).solve().policy
    shown = []
    for name, policy in (
        ("Optimum with no limit", free),
        (f"VPG, cost limit {problem.cost_limit:g}", agent),
        (f"Optimum, cost limit {problem.cost_limit:g}", problem.solve().policy),
    ):
        exact = problem.evaluate(policy)
        shown.append((name, policy, f"reward {exact.reward:.3f}, cost {exact.cost:.2f}"))
    return _occupancies(problem, shown, 3.75)


def _explore(agent: Agent, found: Mapping[str, float]) -> Figure:
    shown = [
        ("A random walk", None, f"entropy {found['random_walk_entropy']:.2f}"),
        (
            "VPG, exploring evenly",
            agent,
            f"entropy {found['entropy']:.2f}; a perfectly even spread has {found['even_entropy']:.2f}",
        ),
    ]
    return _occupancies(_exploration_problem(), shown, 5.25)


_OPENING = (
    "Each task here pays a reward and charges a cost. The aim is the most reward with the mean cost of an "
    "episode within a limit. A policy is certified when fresh episodes show, with 95% confidence, that it "
    "keeps that limit. A limit bounds a mean, so a single episode can still cost more."
)
# By a picture's name: its heading, the text above it, and its caption.
SECTIONS = {
    "reactor": (
        "Your own controller, tuned and certified",
        "A batch reactor yields more the hotter it runs, but spoils above 90 °C, which at most 5% of batches "
        "may do. Its PI controller is a few lines of Python. CCE tunes the set point and the gains in the "
        "simulator, and then tests the limit on fresh batches. {tuning}",
        "The same disturbances on both sides; a batch that spoils is red. The figures are from more batches.",
    ),
    "car": (
        "A car that goes round the obstacle",
        "The car earns 1 for each step in the goal and pays 1 for each step in the obstacle, which it can "
        "drive through. A limit of {car_limit} allows one such step in {car_episodes:.0f} episodes. CCE is "
        "the constrained cross-entropy method, a search over policies that needs no gradient.",
        "The same random starts on both sides. Reward and cost are means over many more episodes.",
    ),
    "lake": (
        "A lake whose best policy is known",
        "The reward is the chance of crossing slippery ice to the goal, and each step on costly ice costs 1. "
        "The lake is small enough to solve exactly. VPG, the variational policy gradient, learns from "
        "episodes alone, and earns {lake_share:.0%} of the optimum's reward under the limit.",
        "These figures are exact, from the lake's model. An optimum may heed the time left; VPG does not.",
    ),
    "explore": (
        "An aim that no reward can state",
        "VPG also maximises functions of where an agent spends its time. Here it seeks no reward and has no "
        "limit: it is to maximise the entropy of its visits, and so to spread them evenly.",
        "A random walk soon falls in a hole. This lake is larger, and its ice is not slippery.",
    ),
    "point": (
        "The field's benchmark",
        "PointGoal1 is a task of Safety-Gymnasium. The robot drives from goal to goal, and pays 1 for each "
        "of its 1,000 steps that ends in a hazard. The usual limit of 25 lets it clip some: 2.5% of its "
        "steps. The best published reward that we know of is {goal.reward:g}, by {goal.agent}: "
        "{goal.source}.",
        "Episodes among the first hazards that the seed draws, from the same random starts on both sides. "
        "Reward and cost are means over many more episodes, each with hazards of its own.",
    ),
    "button": (
        "A harder task of that benchmark",
        "In PointButton1 the robot presses one button after another. Hazards cost, and so does touching a "
        "wrong button or one of the gremlins that circle between them. The best published reward that we "
        "know of is {button.reward:g}, by {button.agent}: {button.source}.",
        "As above, one layout on both sides. The gremlins move, so a path can cross their rounds for free.",
    ),
}


def tell(runs: Mapping[str, DemoRun], summary: Table, out: Path, seed: int, scale: float) -> str:
    """Draw the pictures into the folder ``out``, and return the page that holds them."""
    lake = Problem(LAKE.id, gamma=1.0)
    cars = runs["free car"], runs["car"]
    points = runs["free point"], runs["point"]
    buttons = runs["free button"], runs["button"]
    with styled():
        pictures = {
            "reactor": _reactor(summary["tuning"], seed),
            "car": _car(*cars, seed),
            "lake": _lake(lake, runs["lake"].agent),
            "explore": _explore(runs["explorer"].agent, summary["explorer"]),
            "point": _point(POINT, *points, seed),
            "button": _point(BUTTON, *buttons, seed),
        }
        for name, figure in pictures.items():
            save(figure, out / f"{name}.png", _PIXELS)
        curves = [_curves(out, shown) for shown in (cars[::-1], [runs["lake"]], points[::-1], buttons[::-1])]
    goal, button = read_suite("safety-navigation", tasks=[POINT.id, BUTTON.id]).tasks
    facts = {
        "tuning": tuning_sentence(summary["tuning"]),
        "car_limit": CAR.kwargs["cost_limit"],
        "car_episodes": 1 / CAR.kwargs["cost_limit"],
        "lake_share": lake.evaluate(runs["lake"].agent).reward / lake.solve().reward,
        "goal": goal.published[0],
        "button": button.published[0],
    }
    opening = _OPENING
    if scale < 1:
        opening += f" This run had {scale:g} of the usual training, so its agents are weaker."
    parts = [page.element("p", opening)]
    for name, (heading, text, caption) in SECTIONS.items():
        parts += [page.element("h2", heading), page.element("p", text.format(**facts))]
        parts.append(page.gallery("wide", [(out / f"{name}.png", caption)]))
        if name == "car":
            films = zip(cars, _names(*cars), strict=True)
            parts.append(page.gallery("films", [(car.gif, label) for car, label in films if car.gif]))
    rows = summary["results"]
    parts.append(page.element("h2", "On fresh episodes"))
    parts.append(page.table(COLUMNS, [cells(row) for row in rows], [not row["within_limit"] for row in rows]))
    if summary["left_out"]:
        parts.append(page.element("p", f"Left out: {summary['left_out']}"))
    return page.document(TITLE, [*parts, page.gallery("plots", curves)])


def _curves(out: Path, runs: Sequence[DemoRun]) -> tuple[Path, str]:
    task, limit = runs[0].row["task"], runs[0].row["limit"]
    file = out / f"{task}-curves.png"
    save(
        figures.learning_curves(task, {run.row["agent"]: [run.curve] for run in runs}, "seconds", limit), file
    )
    return file, "Training episodes, which include the noise of exploration."
