"""Two of Gymnasium's classic control tasks, each given a cost by :class:`CMDPWrapper` and nothing else."""

from __future__ import annotations

from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv

from safe_envs.wrappers.cmdp import RegisteredCMDP
from safe_envs.wrappers.costs import Transition

CART_ZONE = 0.1
PENDULUM_SPEED = 6.0


def _off_centre(t: Transition) -> bool:
    return abs(t.next_obs[0]) > CART_ZONE


def _too_fast(t: Transition) -> bool:
    return abs(t.next_obs[2]) > PENDULUM_SPEED


class SafeCartPole(RegisteredCMDP):
    """``CartPole-v1``, at a cost of 1 for each step that ends with the cart over 0.1 from the centre."""

    metadata = CartPoleEnv.metadata

    def __init__(self, cost_limit: float | None = 25.0, **kwargs: Any) -> None:
        super().__init__(CartPoleEnv(**kwargs), _off_centre, cost_limit, step_cost_range=(0, 1))


class SafePendulum(RegisteredCMDP):
    """``Pendulum-v1``, at a cost of 1 for each step that ends at over 6 radians a second."""

    metadata = PendulumEnv.metadata

    def __init__(self, cost_limit: float | None = 1.0, **kwargs: Any) -> None:
        super().__init__(PendulumEnv(**kwargs), _too_fast, cost_limit, step_cost_range=(0, 1))
