"""``safe-envs demo``."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli.common import Json, Seed, print_json, print_table


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the page and the agents.")] = Path("runs/demo"),
    seed: Seed = 0,
    scale: Annotated[float, typer.Option(help="Multiplies every training budget.")] = 1.0,
    as_json: Json = False,
) -> None:
    """Tune a controller, train agents on the car, the lake and two robot tasks, and draw them on one page."""
    from agents.demo import run_demo, story

    summary = run_demo(out, seed, scale)
    if as_json:
        print_json(summary)
        return
    print_table(story.COLUMNS, map(story.cells, summary["results"]))
    print("\nMeans of fresh episodes; random policies sampled their actions.")
    print(story.tuning_sentence(summary["tuning"]))
    if summary["left_out"]:
        print(f"Left out: {summary['left_out']}")
    print(f"Open the pictures in a browser: {summary['page']}")
