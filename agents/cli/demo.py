"""``safe-envs demo``."""

from pathlib import Path
from typing import Annotated

import typer

from agents.cli.common import Json, Seed, print_json, print_table

_FORMATS = {
    "task": "",
    "agent": "",
    "reward": ".3f",
    "cost": ".3f",
    "limit": "g",
    "verdict": "",
    "seconds": ".0f",
}


def demo(
    out: Annotated[Path, typer.Option(help="The folder for curves, GIFs and agents.")] = Path("runs/demo"),
    seed: Seed = 0,
    scale: Annotated[float, typer.Option(help="Multiplies every training budget.")] = 1.0,
    as_json: Json = False,
) -> None:
    """Train CCE on the car, VPG on the lake and PPO on both, and compare them on fresh episodes."""
    from agents.benchmark.demo import EPISODES, run_demo

    summary = run_demo(out, seed, scale)
    if as_json:
        print_json(summary)
        return
    print_table(
        [name.capitalize() for name in _FORMATS],
        [[format(row[name], form) for name, form in _FORMATS.items()] for row in summary["results"]],
    )
    print(f"\nMeans of {EPISODES:,} fresh episodes; random policies sampled their actions.")
    if summary["left_out"]:
        print(f"Left out: {summary['left_out']}")
    print(f"Learning curves, GIFs and agents are in {out}")
