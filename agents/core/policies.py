"""A released import path. New code imports from :mod:`agents.toolkit`."""

from agents.core.policy import NetworkPolicy, TablePolicy

__all__ = ["NetworkPolicy", "TablePolicy"]
