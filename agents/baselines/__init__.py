"""Baselines built on Stable-Baselines3 and sb3-contrib, behind the same calls as every other agent.

Training needs the ``[baselines]`` extra. Importing this package, and acting with a saved baseline, do not.
"""

from typing import TYPE_CHECKING, Any

from agents.base import checks
from agents.baselines.algorithms import CPO, PPO, TRPO

if TYPE_CHECKING:
    from agents.baselines.vec_env import VecEnvAdapter

__all__ = ["CPO", "PPO", "TRPO", "VecEnvAdapter"]


def __getattr__(name: str) -> Any:
    """Import the adapter on first use, since it needs Stable-Baselines3."""
    if name != "VecEnvAdapter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    checks.require("stable_baselines3", "baselines", name)
    from agents.baselines.vec_env import VecEnvAdapter

    return VecEnvAdapter
