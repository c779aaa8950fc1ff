"""Exact answers on a finite task: a policy's value and gradient, the optimum, and plots of a lake."""

from agents.exact.linear import InfeasibleLimitError
from agents.exact.plots import plot_map, plot_occupancy, plot_policy, plot_pseudo_reward
from agents.exact.problem import Outcome, Problem

__all__ = [
    "InfeasibleLimitError",
    "Outcome",
    "Problem",
    "plot_map",
    "plot_occupancy",
    "plot_policy",
    "plot_pseudo_reward",
]
