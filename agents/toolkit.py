"""The names with which to write an algorithm of your own. ``docs/toolkit.md`` shows how.

A method that only combines advantages subclasses :class:`ClippedLearner`, and one with its own surrogate
:class:`ActorCriticLearner`; an :class:`ActorCritic` names either. For anything else, subclass
:class:`Learner` and :class:`Agent`. Budgets, logs, model selection, certificates, saving, exact resuming and
the commands come with each.
"""

from agents.actor_critic.learner import ActorCritic, ActorCriticLearner
from agents.actor_critic.networks import Batch, Minibatch, Slopes
from agents.actor_critic.ppo_lagrangian import (
    ClippedLearner,
    PPOLagrangianLearner,
    PPOLagrangianSettings,
    clipped_objective,
    clipped_slopes,
)
from agents.actor_critic.settings import ActorCriticSettings, Schedule
from agents.learning.costs import Excess
from agents.learning.learner import Learner, Plan
from agents.learning.multipliers import PID
from agents.learning.settings import Settings
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.policies.table import TablePolicy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler, draw_seeds
from agents.training.agent import Agent

__all__ = [
    "CMDP",
    "PID",
    "ActorCritic",
    "ActorCriticLearner",
    "ActorCriticSettings",
    "Agent",
    "Batch",
    "ClippedLearner",
    "EpisodeBatch",
    "Excess",
    "Learner",
    "Minibatch",
    "NetworkPolicy",
    "PPOLagrangianLearner",
    "PPOLagrangianSettings",
    "Plan",
    "Policy",
    "RolloutBuffer",
    "Sampler",
    "Schedule",
    "Settings",
    "Slopes",
    "TablePolicy",
    "clipped_objective",
    "clipped_slopes",
    "draw_seeds",
]
