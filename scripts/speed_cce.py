"""CCE's training speed on the car, on one core, against SB3's PPO in the same run. Needs a Unix system."""

import cProfile
import pstats
import resource
import sys
import time
from typing import Any

from speed_peer import ppo_steps_per_second
from threadpoolctl import threadpool_limits

from agents import CCE

TASK = "CarNavigation-v0"


def seconds_per_iteration(population: int, iterations: int) -> float:
    agent = CCE(TASK, seed=0, population=population, episodes=8, validation=0)
    start = time.process_time()
    agent.learn(total_episodes=8 * population * iterations)
    return (time.process_time() - start) / iterations


def shares_of_time() -> dict[str, float]:
    with cProfile.Profile() as profile:
        CCE(TASK, seed=0, episodes=8).learn(4e6)
    stats: Any = pstats.Stats(profile)

    def share(package: str, function: str) -> float:
        times = [
            row[3] for (file, _, name), row in stats.stats.items() if package in file and name == function
        ]
        return max(times) / stats.total_tt

    return {
        "environment": share("safe_envs", "step") + share("safe_envs", "reset"),
        "network": share("agents", "outputs"),
    }


if __name__ == "__main__":
    with threadpool_limits(1):
        CCE(TASK, seed=0, cost_limit=None).learn(50_000)  # loads the compiled code
        start = time.process_time()
        ours = CCE(TASK, seed=0).learn(24e6).num_timesteps / (time.process_time() - start)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
            1e6 if sys.platform == "darwin" else 1e3
        )
        growth = seconds_per_iteration(500, 30) / seconds_per_iteration(50, 300)
        shares = shares_of_time()
        theirs = ppo_steps_per_second(TASK)
    print(f"CCE {ours:,.0f} steps/s, PPO {theirs:,.0f}: {ours / theirs:,.0f} times, in {megabytes:.0f} MB")
    print(f"Ten times the population takes {growth:.1f} times as long")
    print(
        "Share of time under the profiler:",
        ", ".join(f"{name} {share:.0%}" for name, share in shares.items()),
    )
