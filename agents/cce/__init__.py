"""The constrained cross-entropy method (Wen and Topcu, 2018): as an agent, and as a plain optimiser."""

from agents.cce.agent import CCE
from agents.cce.optimizer import Optimizer
from agents.cce.settings import CCESettings

__all__ = ["CCE", "CCESettings", "Optimizer"]
