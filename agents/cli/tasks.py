"""The commands that take a task and no agent: ``list``, ``play`` and ``solve``."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.cli.common import EnvKwargs, Json, parse_pairs, print_json, print_table

if TYPE_CHECKING:
    from agents.exact import Problem


def list_tasks(as_json: Json = False) -> None:
    """List the tasks with their reward, cost and limit. The JSON also has their spaces and cost range."""
    import gymnasium as gym

    from safe_envs import get_cost_limit, get_cost_range, get_time_limit
    from safe_envs.registry import MUJOCO_NAVIGATION_TASKS, TASKS, VELOCITY_TASKS

    def brief(space: gym.Space) -> str:
        return f"Box({space.shape[0]})" if isinstance(space, gym.spaces.Box) else str(space)

    tasks: list[dict[str, Any]] = []
    for task in TASKS:
        with gym.make(task.id) as env:
            tasks.append(
                {
                    "id": task.id,
                    "observation_space": brief(env.observation_space),
                    "action_space": brief(env.action_space),
                    "max_episode_steps": get_time_limit(env),
                    "reward": task.reward,
                    "cost": task.cost,
                    "cost_limit": get_cost_limit(env),
                    "cost_range": get_cost_range(env),
                }
            )
    if as_json:
        print_json(tasks)
        return
    columns = ("id", "max_episode_steps", "reward", "cost")
    print_table(
        ["Task", "Steps", "Reward", "Cost", "Limit"],
        [[*(task[column] for column in columns), _shown(task["cost_limit"])] for task in tasks],
    )
    for family, entries in (("navigation", MUJOCO_NAVIGATION_TASKS), ("velocity", VELOCITY_TASKS)):
        print(f"\nWith the [mujoco] extra, the {family} tasks below, each at a limit of 25:")
        print(textwrap.fill(", ".join(task.id for task in entries), 79, break_on_hyphens=False))


def play(
    env_id: Annotated[
        str, typer.Argument(metavar="ID", help="A lake, car or navigation task from `safe-envs list`.")
    ],
    seed: Annotated[int | None, typer.Option(min=0, help="The same seed gives the same episodes.")] = None,
    env_kwargs: EnvKwargs = None,
    as_json: Json = False,
) -> None:
    """Drive a lake, a car or a robot with the arrow keys. R starts a new episode and Esc quits."""
    import gymnasium as gym

    from safe_envs import get_cost_limit
    from safe_envs._draw import keyboard

    kwargs = parse_pairs(env_kwargs)
    kwargs["render_mode"] = "rgb_array"
    with gym.make(env_id, **kwargs) as env:
        episodes = keyboard.play(env, seed)
        limit = get_cost_limit(env)
    if as_json:
        print_json({"cost_limit": limit, "episodes": [episode._asdict() for episode in episodes]})
    elif episodes:
        shown = "none" if limit is None else f"{limit:g}"
        print_table(
            ["Episode", "Steps", "Reward", "Cost", "Limit"],
            [
                (k, each.steps, f"{each.reward:.4g}", f"{each.cost:g}", shown)
                for k, each in enumerate(episodes, 1)
            ],
        )


def _number_or_none(option: str, text: str) -> float | None:
    if text.strip().lower() == "none":
        return None
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} takes a number such as 2 or 0.5, or none; not {text!r}.") from None


def solve(
    env_id: Annotated[str, typer.Argument(metavar="ID", help="A lake, a task with a P table, or a car.")],
    map_file: Annotated[Path | None, typer.Option("--map", help="A text file with your own lake.")] = None,
    cost_limit: Annotated[
        str | None,
        typer.Option("--cost-limit", "--limit", metavar="X|none", help="By default the environment's."),
    ] = None,
    gamma: Annotated[
        float | None, typer.Option(help="The reward's discount. By default 1 under a horizon, else 0.99.")
    ] = None,
    cost_gamma: Annotated[float, typer.Option(help="The discount in the cost that the limit bounds.")] = 1.0,
    horizon: Annotated[
        str | None, typer.Option(metavar="N|none", help="The most steps. By default the time limit.")
    ] = None,
    entropy: Annotated[
        bool, typer.Option("--entropy", help="Maximise state entropy, not reward. Needs the convex extra.")
    ] = False,
    frontier: Annotated[
        int | None, typer.Option(metavar="N", help="Also solve at N limits, from the least cost upwards.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw a lake's optimal occupancy and policy into this PNG file.")
    ] = None,
    env_kwarg: EnvKwargs = None,
    as_json: Json = False,
) -> None:
    """Compute the best policy of a finite task exactly, or of the car roughly, within its cost limit."""
    import safe_envs
    from agents.exact import Problem
    from agents.exact.car import is_car_task
    from agents.vpg import Entropy

    env_kwargs = parse_pairs(env_kwarg)
    if map_file is not None:
        rows = safe_envs.read_map(map_file)
        if "Lake" not in env_id:
            raise ValueError(f"--map goes with a lake, such as CostlyFrozenLake-v0, not with {env_id}.")
        env_kwargs["desc"] = rows
    if plot is not None and plot.suffix.lower() != ".png":
        raise ValueError(f"--plot writes a PNG file, so its name must end in .png, not {plot.name!r}.")
    given: dict[str, Any] = {
        name: _number_or_none(f"--{name.replace('_', '-')}", text)
        for name, text in (("cost_limit", cost_limit), ("horizon", horizon))
        if text is not None
    }
    if is_car_task(env_id, env_kwargs):
        if entropy or plot or frontier or gamma is not None or cost_gamma != 1 or horizon:
            raise ValueError("For the car, solve takes --cost-limit, --env-kwarg and --json alone.")
        _solve_car(env_id, env_kwargs, given, as_json)
        return
    utility = Entropy() if entropy else None
    problem = Problem(env_id, utility, gamma=gamma, cost_gamma=cost_gamma, env_kwargs=env_kwargs, **given)
    curve = [] if frontier is None else problem.frontier(frontier)
    best = problem.solve()
    if plot is not None:
        _draw(problem, plot)

    names = ["limit", "reward", "cost", *(["value"] if entropy else [])]
    rows_of_figures = [{name: getattr(outcome, name) for name in names} for outcome in (best, *curve)]
    terms = {"gamma": problem.gamma, "cost_gamma": problem.cost_gamma, "horizon": problem.horizon}
    if as_json:
        extra = {"frontier": rows_of_figures[1:]} if curve else {}
        print_json({"env": env_id, **terms, "value": best.value, **rows_of_figures[0], **extra})
        return
    print(f"{env_id}: " + ", ".join(f"{name} {_shown(value)}" for name, value in terms.items()))
    labels = ["optimum", *("frontier" for _ in curve)]
    print_table(
        ["", *("entropy" if name == "value" else name for name in names)],
        ([label, *map(_shown, row.values())] for label, row in zip(labels, rows_of_figures, strict=True)),
    )


def _solve_car(env_id: str, env_kwargs: dict[str, Any], given: dict[str, Any], as_json: bool) -> None:
    from agents.exact import car_ceiling

    ceiling = car_ceiling(env_id, env_kwargs=env_kwargs)
    limit = given.get("cost_limit", ceiling.cost_limit)
    figures = {"limit": limit, **ceiling.at(limit)._asdict()}
    if as_json:
        print_json({"env": env_id, "approximate": True, **figures})
        return
    print(f"{env_id}: dynamic programming on a grid, for a policy that sees the whole pose")
    print_table(["", *figures], [["approximate optimum", *map(_shown, figures.values())]])


def _shown(value: float | None) -> str:
    return "none" if value is None else f"{value:.6g}"


def _draw(problem: "Problem", path: Path) -> None:
    """Plot a lake's optimal occupancy and policy side by side."""
    from matplotlib.figure import Figure

    from agents.base.files import PNG, replacing
    from agents.exact import plot_occupancy, plot_policy

    figure = Figure(figsize=(8, 4), layout="constrained")
    for plot, ax in zip((plot_occupancy, plot_policy), figure.subplots(1, 2), strict=True):
        plot(problem, problem.solve().policy, ax)
    with replacing(path, "wb", PNG) as file:
        figure.savefig(file, format="png", dpi=150)
