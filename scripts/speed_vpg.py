"""Tabular VPG's training steps a second on the lake, against SB3's PPO with its defaults, on one core."""

import time

from speed_peer import ppo_steps_per_second
from threadpoolctl import threadpool_limits

from agents import VPG

LAKE = "CostlyFrozenLake-v0"


def vpg_steps_per_second(episodes: int = 100_000) -> float:
    """Steps for each second of processor time, validation included, after a short run that compiles."""
    VPG(LAKE, seed=0).learn(total_episodes=1000)
    start = time.process_time()
    agent = VPG(LAKE, seed=0).learn(total_episodes=episodes)
    return agent.num_timesteps / (time.process_time() - start)


def main() -> None:
    with threadpool_limits(1):
        ours, peer = vpg_steps_per_second(), ppo_steps_per_second(LAKE)
    print(f"VPG {ours:,.0f} steps/s, PPO {peer:,.0f} steps/s: {ours / peer:,.0f} times")


if __name__ == "__main__":
    main()
