"""``safe-envs benchmark`` and ``safe-envs report``."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli.common import Json, print_json, print_table


def show_report(summary: dict[str, Any], as_json: bool, **more: Any) -> None:
    if as_json:
        print_json({**summary, **more})
    else:
        print_table(summary["columns"], summary["rows"])
        for name, title in (("violation", "Violation during training"), ("published", "Published results")):
            if name in summary:
                print(f"\n{title}")
                print_table(**summary[name])
        print(f"\nReport: {summary['page']}")


def benchmark(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="A TOML file, or quick, safety-navigation, safety-velocity, cce-paper, vpg-paper, "
            "equal-samples, equal-seconds, exploration."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: runs/SUITE]")] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(help="One of the suite's, or another name or module:Class. May be repeated."),
    ] = None,
    task: Annotated[
        list[str] | None, typer.Option(help="One of the suite's, or another id. May be repeated.")
    ] = None,
    seeds: Annotated[int | None, typer.Option(help="The number of seeds.")] = None,
    timesteps: Annotated[float | None, typer.Option(help="Each job's budget in steps.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Each job's budget in seconds.")] = None,
    episodes: Annotated[
        float | None, typer.Option(help="Fresh episodes on which each job is judged.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(
            help="A job fails if its training, or its evaluation, takes this many seconds. "
            "[default: for training under a budget of seconds, 3 times that plus 90; otherwise none]"
        ),
    ] = None,
    gifs: Annotated[bool | None, typer.Option(help="Film each agent's first seed. [default: gifs]")] = None,
    tensorboard: Annotated[
        bool | None, typer.Option(help="Write each job's history for TensorBoard.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Local processes. [default: one a core]")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run agents x tasks x seeds and write a report. Run again, it does only what is missing.

    The exit status is 1 if a job failed.
    """
    from agents.benchmark import read_suite, run_suite, write_report
    from agents.benchmark.experiments import EXPERIMENTS, run_experiment

    stated = {
        "agents": agent,
        "tasks": task,
        "seeds": seeds,
        "episodes": episodes,
        "timesteps": timesteps,
        "seconds": seconds,
        "timeout": timeout,
        "gifs": gifs,
        "tensorboard": tensorboard,
    }
    changes = {name: value for name, value in stated.items() if value is not None}
    if suite is None and not (agent and task):
        raise ValueError("Name a suite, as in: safe-envs benchmark quick. Or give --agent and --task.")
    out = out or Path("runs", Path(suite or "benchmark").stem)
    results = []
    try:
        if suite is not None and suite.lower() in EXPERIMENTS:
            if changes or ray:
                raise ValueError(f"{suite} is one fixed experiment; it takes --out and --json alone.")
            run_experiment(suite.lower(), out, progress_bar=True)
        else:
            results = run_suite(
                read_suite(suite, **changes), out, workers=workers, ray_address=ray, progress_bar=True
            )
    except KeyboardInterrupt:
        print("Stopped. The same command goes on with what is missing.", file=sys.stderr)
        raise typer.Exit(130) from None
    show_report(write_report(out), as_json, results=results)
    failures = [row for row in results if row["status"] == "failed"]
    for row in failures:
        print(f"Failed: {row['agent']} on {row['task']}, seed {row['seed']}: {row['error']}", file=sys.stderr)
    if failures:
        raise typer.Exit(1)


def report(
    run: Annotated[Path, typer.Argument(help="A folder made by safe-envs benchmark.")],
    out: Annotated[Path | None, typer.Option(help="Where to write. [default: the run folder]")] = None,
    style: Annotated[str | None, typer.Option(help="A matplotlib style: its name, or a file.")] = None,
    width: Annotated[float | None, typer.Option(help="Each figure's width in inches. [default: 5.2]")] = None,
    math: Annotated[bool, typer.Option("--math", help="Set $...$ in names as mathematics.")] = False,
    as_json: Json = False,
) -> None:
    """Write a benchmark's HTML page, its figures, and its table as Markdown and LaTeX."""
    from agents.benchmark import write_report

    show_report(write_report(run, out, style=style, width=width, math=math), as_json)
