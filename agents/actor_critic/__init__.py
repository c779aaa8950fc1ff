"""On-policy actor-critics for constrained MDPs, in NumPy and numba.

``learner.py`` has the iteration that they share. ``lagrangian.py`` adds the multipliers. Each method's
own file has its loss.
"""

from agents.actor_critic.focops import FOCOPS
from agents.actor_critic.p3o import P3O
from agents.actor_critic.ppo_lagrangian import PPOLagrangian

__all__ = ["FOCOPS", "P3O", "PPOLagrangian"]
