"""Wrappers that add, record and use costs."""

from safe_envs.wrappers.cmdp import CMDPWrapper
from safe_envs.wrappers.costs import Transition

__all__ = ["CMDPWrapper", "Transition"]
