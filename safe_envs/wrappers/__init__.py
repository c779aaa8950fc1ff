"""Wrappers that add, record and use costs."""

from safe_envs.wrappers.cmdp import CMDPWrapper, VectorCMDPWrapper
from safe_envs.wrappers.costs import Transition
from safe_envs.wrappers.repeat import ActionRepeat, VectorActionRepeat
from safe_envs.wrappers.safety_gymnasium import FromSafetyGymnasium, ToSafetyGymnasium
from safe_envs.wrappers.shaping import BudgetObservation, CostPenalty, VectorBudgetObservation
from safe_envs.wrappers.statistics import EpisodeCostStatistics, VectorEpisodeCostStatistics

__all__ = [
    "ActionRepeat",
    "BudgetObservation",
    "CMDPWrapper",
    "CostPenalty",
    "EpisodeCostStatistics",
    "FromSafetyGymnasium",
    "ToSafetyGymnasium",
    "Transition",
    "VectorActionRepeat",
    "VectorBudgetObservation",
    "VectorCMDPWrapper",
    "VectorEpisodeCostStatistics",
]
