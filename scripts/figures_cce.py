"""Measure CCE's figures in docs/results.md. Each run is judged on 20,000 fresh episodes."""

import argparse
import time
import warnings
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from agents import CCE, InfeasibleWarning, evaluate
from agents.cce.settings import PRESETS

CARS = [f"Car{name}-v0" for name in ("Navigation", "Lure", "Clearance", "Dwell", "SafeArrival")]
BOTH: dict[str, dict[str, Any]] = {"default": {}, "paper": {"preset": "paper"}}
PAPER = PRESETS["paper"]
WITHOUT: dict[str, dict[str, Any]] = {
    "default": {},
    "paper's update": {name: PAPER[name] for name in PAPER.keys() - {"hidden", "snapshots", "validation"}},
    "own starts": {"common_starts": False},
    "fixed deviation and step": {"final_deviation": 0.95, "final_step": 0.7},
    "paper's network": {"hidden": PAPER["hidden"]},
    "no averaging": {"averaging": 0},
    "no margin or choice": {"validation": 0},
}
# Each part is a list of (tasks, variants, steps, seeds, episodes judged).
PARTS: dict[str, list[tuple[list[str], dict[str, dict[str, Any]], float, int, int]]] = {
    "default": [(CARS, {"default": {}}, 24e6, 10, 20_000)],
    "paper": [(CARS, {"paper": BOTH["paper"]}, 6e6, 5, 20_000)],
    "others": [
        (["CarDetour-v0", "CarClutter-v0", "CostlyFrozenLake-v0"], BOTH, 6e6, 3, 20_000),
        (["SafeCartPole-v0", "SafePendulum-v0"], BOTH, 1e6, 3, 500),
    ],
    "differences": [(["CarNavigation-v0"], WITHOUT, 4e6, 5, 20_000)],
}


def run(task: str, settings: dict[str, Any], steps: float, seed: int, episodes: int) -> list[float]:
    warnings.simplefilter("ignore", InfeasibleWarning)
    agent = CCE(task, seed=seed, **settings)
    start = time.process_time()
    agent.learn(steps)
    seconds = time.process_time() - start
    result = evaluate(agent, task, episodes, seed=1000 + seed)
    return [result.reward, result.cost, result.within_limit, result.certified, seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    print("| Task | Variant | Steps | Median reward | Range | Median cost | Kept | Certified | Seconds |")
    for tasks, variants, steps, seeds, episodes in (group for part in options.parts for group in PARTS[part]):
        for task, (name, settings) in ((task, variant) for task in tasks for variant in variants.items()):
            calls = (delayed(run)(task, settings, steps, seed, episodes) for seed in range(seeds))
            reward, cost, kept, certified, seconds = np.transpose(Parallel(options.workers)(calls))
            print(
                f"| `{task}` | {name} | {steps / 1e6:g}M | {np.median(reward):.4g} | {reward.min():.3g} to "
                f"{reward.max():.3g} | {np.median(cost):.3g} | {kept.sum():.0f}/{seeds} | "
                f"{certified.sum():.0f}/{seeds} | {np.median(seconds):.0f} |",
                flush=True,
            )
