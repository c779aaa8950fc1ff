"""What the figure scripts share: train over seeds, judge each run on fresh episodes, print a table."""

import argparse
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from agents import InfeasibleWarning, evaluate
from agents.core.agent import Agent

CARS = [f"Car{name}-v0" for name in ("Navigation", "Lure", "Clearance", "Dwell", "SafeArrival")]


class Group(NamedTuple):
    """Every variant on every task. A variant makes an agent from a task and ``seed=``."""

    tasks: Sequence[str]
    variants: Mapping[str, Callable[..., Agent]]
    steps: float
    seeds: int
    judged_episodes: int = 20_000


def _run(task: str, make: Callable[..., Agent], group: Group, seed: int) -> list[float]:
    warnings.simplefilter("ignore", InfeasibleWarning)
    agent = make(task, seed=seed)
    start = time.process_time()
    agent.learn(group.steps)
    seconds = time.process_time() - start
    result = evaluate(agent, task, group.judged_episodes, seed=1000 + seed)
    return [result.reward, result.cost, result.within_limit, result.certified, seconds]


def _row(task: str, variant: str, group: Group, workers: int) -> str:
    calls = (delayed(_run)(task, group.variants[variant], group, seed) for seed in range(group.seeds))
    reward, cost, kept, certified, seconds = np.transpose(Parallel(workers)(calls))
    return (
        f"| `{task}` | {variant} | {group.steps / 1e6:g}M | {np.median(reward):.4g} | {reward.min():.3g} to "
        f"{reward.max():.3g} | {np.median(cost):.3g} | {kept.sum():.0f}/{group.seeds} | "
        f"{certified.sum():.0f}/{group.seeds} | {np.median(seconds):.0f} |"
    )


def main(parts: Mapping[str, Sequence[Group]], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    print("| Task | Variant | Steps | Median reward | Range | Median cost | Kept | Certified | Seconds |")
    for group in (group for part in options.parts for group in parts[part]):
        for task in group.tasks:
            for variant in group.variants:
                print(_row(task, variant, group, options.workers), flush=True)
