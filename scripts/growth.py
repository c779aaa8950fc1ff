"""How the work grows with the size of a task, in seconds of processor time on one core.

python scripts/growth.py [PART ...]
"""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

from threadpoolctl import threadpool_limits

import safe_envs
from agents import CCE, VPG, evaluate

LAKE, CAR = "CostlyFrozenLake-v0", "CarNavigation-v0"


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def vpg_time_limit() -> None:
    """Episodes last about 20 steps under any of these limits. Ten times the limit may cost ten times."""
    VPG(LAKE, cost_limit=None, seed=0).learn(total_episodes=100)  # compiles
    for limit in (100, 1000, 10_000):
        agent = VPG(LAKE, env_kwargs={"max_episode_steps": limit}, seed=0)
        seconds = timed(agent.learn, 300_000)[1]
        print(f"tabular VPG, time limit {limit:,}: {agent.num_timesteps / seconds:,.0f} steps a second")


def evaluate_length() -> None:
    """Ten times the steps should take about ten times as long."""
    agent = CCE(CAR, seed=0)
    evaluate(agent, CAR, 10, seed=0)  # compiles
    short, long = (
        timed(evaluate, agent, CAR, 200, env_kwargs={"max_episode_steps": steps}, seed=0)[1]
        for steps in (1000, 10_000)
    )
    print(f"evaluate, 200 episodes: {short:.2f} s at 1,000 steps, {long / short:.1f} times that at 10,000")


def cce_large_lake() -> None:
    """The largest lake should be usable, or refused at once."""
    lake = {"desc": safe_envs.generate_random_map(512, 0.97, seed=0)}
    tracemalloc.start()
    start = time.process_time()
    try:
        outcome = f"{CCE(LAKE, env_kwargs=lake, seed=0).learn(total_seconds=15).num_timesteps:,} steps"
    except ValueError as error:
        outcome = f"refused ({error})"
    seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"CCE, 512x512 lake: {outcome} in {seconds:.1f} s, with at most {peak / 2**20:,.0f} MiB allocated")


def cce_small_budget() -> None:
    """The population should fit a small budget, or a warning should say that it does not."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agent = CCE("MountainCarContinuous-v0", seed=0).learn(100_000)
    share = agent.history[-1]["timesteps"] / 100_000
    print(
        f"CCE, MountainCarContinuous-v0, 100,000 steps: {len(agent.history)} updates from {share:.0%} of them"
    )
    for warning in caught:
        print(f"  warned: {warning.message}")


def main() -> None:
    parts = {p.__name__: p for p in (vpg_time_limit, evaluate_length, cce_large_lake, cce_small_budget)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    names = parser.parse_args().parts or list(parts)
    if unknown := [name for name in names if name not in parts]:
        parser.error(f"unknown part {unknown[0]!r}; the parts are {', '.join(parts)}")
    with threadpool_limits(1):
        for name in names:
            parts[name]()


if __name__ == "__main__":
    main()
