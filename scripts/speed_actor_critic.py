"""PPO-Lagrangian's speed and memory against SB3's default PPO, and what a second core and a worker gain."""

import argparse
import math
import resource
import sys
import time
from collections.abc import Callable
from itertools import product
from typing import Any

import gymnasium as gym
from speed_peer import ppo_steps_per_second
from threadpoolctl import threadpool_limits

from agents import CCE, PPOLagrangian

TASK = "CarNavigation-v0"


class Slow(gym.Wrapper):
    """Keeps the processor busy for a millisecond in every step."""

    def step(self, action: Any) -> Any:
        until = time.perf_counter() + 1e-3
        while time.perf_counter() < until:
            pass
        return self.env.step(action)


def rate(agent: Any, steps: float, clock: Callable[[], float], timed_steps: float = math.inf) -> float:
    """Training steps a second, once the agent has compiled its code and started its workers."""
    agent.learn(total_seconds=60, callback=lambda *_: False)
    start, before = clock(), agent.num_timesteps
    agent.learn(steps, callback=lambda *_: agent.num_timesteps - before < timed_steps)
    return (agent.num_timesteps - before) / (clock() - start)


def one_core() -> None:
    with threadpool_limits(1):
        ours = rate(PPOLagrangian(TASK, seed=0, validation=0), 6e6, time.process_time)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
        peer = ppo_steps_per_second(TASK)
    print(f"One core: {ours:,.0f} steps/s, {ours / peer:.0f} times SB3's {peer:,.0f}, in {megabytes:.0f} MB")


def two_cores() -> None:
    rates = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            rates.append(
                rate(PPOLagrangian(TASK, seed=0, validation=0, batch_steps=15_360), 1e6, time.perf_counter)
            )
    print(f"A second core: {rates[1] / rates[0]:.2f} times one")


def workers() -> None:
    def make() -> gym.Env:
        return Slow(gym.make(f"safe_envs:{TASK}"))

    # The batch follows the budget, and a wider one shares each exchange with a worker among more steps.
    for cls, budget in product((PPOLagrangian, CCE), (6000, 300_000)):
        agents = (cls(make, seed=0, validation=0, workers=n) for n in (1, 2))
        one, two = (rate(agent, budget, time.perf_counter, timed_steps=12_000) for agent in agents)
        print(f"{cls.__name__}, {budget:,} steps of 1 ms: two workers are {two / one:.2f} times one")


if __name__ == "__main__":
    parts = {"one-core": one_core, "two-cores": two_cores, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    for name in parser.parse_args().part or parts:
        parts[name]()
