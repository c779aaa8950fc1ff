"""The variational policy gradient: policies for goals that are no sum of rewards."""

from agents.vpg.agent import VPG
from agents.vpg.features import Bins
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.settings import VPGSettings
from agents.vpg.tabular.estimators import estimate_gradient, gradient_estimates
from agents.vpg.utilities import (
    KL,
    Entropy,
    Hellinger,
    LeastEigenvalue,
    LogBarrier,
    Penalty,
    Reward,
    TotalVariation,
    Utility,
)

__all__ = [
    "KL",
    "VPG",
    "Bins",
    "Entropy",
    "Hellinger",
    "LeastEigenvalue",
    "LogBarrier",
    "Occupancy",
    "Penalty",
    "PseudoReward",
    "Reward",
    "TotalVariation",
    "Utility",
    "VPGSettings",
    "estimate_gradient",
    "gradient_estimates",
]
