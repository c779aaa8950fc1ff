"""Approximate the optimum of the car's navigation task by dynamic programming over poses.

The value is computed on a grid and interpolated. Its greedy policy then drives in the environment itself,
so the result is one that a policy really reaches, up to sampling error, and the true optimum may be a little
higher. That policy sees the whole pose and the time left, which the car's sensor does not give.
"""

import inspect
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import safe_envs
from agents.base import checks
from agents.rollouts.problem import FROM_ENV, Default
from agents.simulators.envs import EnvFactory
from safe_envs.car.env import CarEnv

MAX_VALUES = 2**26
"""The largest ``time limit * poses``."""
_PRICES = (0.001, 0.2, 0.6, 3.0)
"""The rewards lost for a step in an obstacle, one for each policy. Mixtures of those fill in between."""


class CeilingPoint(NamedTuple):
    """The mean totals of one policy, and the standard error of the reward."""

    cost: float
    reward: float
    standard_error: float


@dataclass(frozen=True)
class CarCeiling:
    """An approximate optimum at every limit.

    Attributes:
        points: Policies in the order of their cost.
        cost_limit: The environment's.
    """

    points: tuple[CeilingPoint, ...]
    cost_limit: float | None

    def at(self, cost_limit: float | Default | None = FROM_ENV) -> CeilingPoint:
        """Return the best mixture of two policies, one drawn for each episode, that is within the limit."""
        limit = self.cost_limit if cost_limit is FROM_ENV else cost_limit
        limit = math.inf if limit is None else checks.number("cost_limit", limit)
        within = [point for point in self.points if point.cost <= limit]
        if not within:
            raise ValueError(
                f"No policy was found that keeps a limit of {limit:g}: "
                f"the least cost is {self.points[0].cost:.4g}. Raise the limit to that or more."
            )
        mixtures = []
        for under, over in product(within, self.points[len(within) :]):
            share = (limit - under.cost) / (over.cost - under.cost)
            mixtures.append(CeilingPoint(*(a + share * (b - a) for a, b in zip(under, over, strict=True))))
        return max([*within, *mixtures], key=lambda point: point.reward)


def car_ceiling(
    env_id: str = "CarNavigation-v0",
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    grid: tuple[int, int] = (61, 24),
    episodes: int = 10_000,
    seed: int = 0,
) -> CarCeiling:
    """Approximate the optimum of a car that earns 1 for a step in the goal and pays 1 in an obstacle.

    Args:
        env_id, env_kwargs: A navigation task without noise, with any fixed layout, speed and turn rate.
        grid: The points along each side of the world, and the headings.
        episodes: The random starts from which each policy is measured.

    Returns:
        Policies of different costs, whose ``at(limit)`` is the best mixture within a limit.

    >>> round(car_ceiling(grid=(21, 12), episodes=200).at(0.5).reward)
    24
    """
    from agents.exact import car_sweeps

    side, headings = (checks.count("each of grid", count, at_least=4) for count in grid)
    episodes = checks.count("episodes", episodes, at_least=2, at_most=100_000)
    with closing(EnvFactory(env_id, env_kwargs)) as factory:
        world, motion, horizon = _read(factory.env)
        limit = safe_envs.get_cost_limit(factory.env)
    if horizon * side * side * headings > MAX_VALUES:
        raise ValueError(
            f"{horizon:,} steps times {side * side * headings:,} poses is past the limit of "
            f"{MAX_VALUES:,}. Use a coarser grid or a shorter time limit."
        )
    points = []
    with closing(gym.make_vec(env_id, episodes, **(env_kwargs or {}))) as cars:
        for price in _PRICES:
            values = car_sweeps.backward_induction(world, *motion, price, horizon, side, headings)
            _, info = cars.reset(seed=seed)
            costs, returns = np.zeros(episodes), np.zeros(episodes)
            for following in values:
                actions = car_sweeps.greedy_actions(world, *motion, price, following, info["pose"])
                _, rewards, _, _, info = cars.step(actions)
                costs += info["cost"]
                returns += rewards
            standard_error = float(returns.std() / math.sqrt(episodes))
            points.append(CeilingPoint(float(costs.mean()), float(returns.mean()), standard_error))
    return CarCeiling(tuple(sorted(points)), limit if isinstance(limit, float) else None)


def is_car_task(env_id: str, env_kwargs: Mapping[str, Any] | None = None) -> bool:
    """Return whether this id is one of the car's."""
    with closing(EnvFactory(env_id, env_kwargs)) as factory:
        return isinstance(factory.env.unwrapped, CarEnv)


def _read(env: gym.Env | gym.vector.VectorEnv) -> tuple[np.ndarray, tuple[float, float], int]:
    """Return the edges of walls, goal and obstacles; a step's greatest move and turn; the time limit."""
    car = env.unwrapped
    horizon = safe_envs.get_time_limit(env)
    if not isinstance(car, CarEnv) or env.spec is None or env.spec.additional_wrappers:
        raise ValueError("Only a car task has this ceiling. For a finite task, use agents.exact.Problem.")
    given = {name: p.default for name, p in inspect.signature(CarEnv).parameters.items()} | env.spec.kwargs
    drawn = given["n_obstacles"] is not None and given["layout_seed"] is None
    noisy = given["action_noise"] or given["sensor_noise"]
    if given["task"] != "navigation" or drawn or noisy or horizon is None:
        raise ValueError(
            "The car's ceiling is for the navigation task, with one layout, a time limit and no noise, "
            "as in CarNavigation-v0."
        )
    world = np.array([rect.edges for rect in (car.layout.bounds, car.layout.goal, *car.layout.obstacles)])
    motion = float(given["v_max"] * given["dt"]), float(given["omega_max"] * given["dt"])
    return world.astype(float), motion, horizon
