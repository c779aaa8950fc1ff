"""One actor-critic on NumPy and numba, and the constrained methods that are short files on it."""

from agents.actor_critic.focops import FOCOPS
from agents.actor_critic.p3o import P3O
from agents.actor_critic.ppo_lagrangian import PPOLagrangian

__all__ = ["FOCOPS", "P3O", "PPOLagrangian"]
