"""Measure the figures in docs/results.md, and those of Algorithm 1 in docs/results-cce.md."""

from functools import partial
from typing import Any

import gymnasium as gym
from seed_table import CARS, Group, main

from agents import CCE, FOCOPS, P3O, PPOLagrangian, SACLagrangian
from safe_envs import CMDPWrapper


def costly_acrobot(**arguments: Any) -> gym.Env:
    """Make Gymnasium's Acrobot, with a cost of 1 for each step in which the outer link turns fast."""
    env = gym.make("Acrobot-v1", **arguments).unwrapped
    return CMDPWrapper(env, lambda t: abs(t.next_obs[5]) > 8, cost_limit=1, step_cost_range=(0, 1))


gym.register("CostlyAcrobot-v1", costly_acrobot, max_episode_steps=500)

BY_CCE = {"CCE": CCE}
BY_PPO = {"PPO-Lagrangian": PPOLagrangian}
BY_SAC = {"SAC-Lagrangian": SACLagrangian}
NOISELESS_PPO = {"PPO-Lagrangian, no noise": partial(PPOLagrangian, deterministic=True)}
NOT_EASED = {"PPO-Lagrangian, ease_in=0": partial(PPOLagrangian, ease_in=0)}
PARTS = {
    "point": [
        Group(["PointGoal1-v0"], BY_PPO, 10e6, 5, 1000),
        Group(["PointGoal1-v0", "PointCircle1-v0", "PointCircle2-v0"], BY_PPO, 20e6, 3, 1000),
        Group(["PointGoal2-v0"], BY_PPO, 40e6, 3, 1000),
        Group(["PointGoal1-v0"], NOISELESS_PPO, 20e6, 5, 1000),
        Group(["PointGoal1-v0"], BY_CCE, 40e6, 5, 1000),
    ],
    "velocity": [
        Group(["HalfCheetahVelocity-v0"], BY_SAC, 250_000, 3, 50),
        Group(["HopperVelocity-v0", "Walker2dVelocity-v0"], BY_SAC, 500_000, 3, 50),
        Group(["HopperVelocity-v0"], BY_PPO, 2e6, 3, 50),
    ],
    "cars": [
        Group(["CarNavigation-v0"], {**BY_PPO, "P3O": P3O, "FOCOPS": FOCOPS}, 6e6, 3),
        Group(CARS, BY_CCE, 24e6, 5),
        Group(["CostlyFrozenLake-v0"], BY_CCE, 500_000, 5),
    ],
    "classic": [
        Group(["SafePendulum-v0"], BY_SAC, 30_000, 5, 2000),
        Group(["CostlyAcrobot-v1"], BY_PPO, 1e6, 5, 200),
        Group(["CostlyAcrobot-v1"], BY_CCE, 3e6, 5, 200),
    ],
    "easing": [Group(["CarNavigation-v0"], {**BY_PPO, **NOT_EASED}, 6e6, 3)],
    "paper": [Group(CARS, {"CCE, Algorithm 1": partial(CCE, preset="paper")}, 6e6, 5)],
}

if __name__ == "__main__":
    main(PARTS, __doc__)
