"""Policies in NumPy alone. Every agent hands out one of these, however it was trained."""

from agents.core.policy.actions import ActionLayout, ActionScale, action_layout
from agents.core.policy.base import Noise, Policy
from agents.core.policy.distributions import softmax
from agents.core.policy.network import NetworkPolicy
from agents.core.policy.stored import StoredPolicy, decode, encode
from agents.core.policy.table import TablePolicy

__all__ = [
    "ActionLayout",
    "ActionScale",
    "NetworkPolicy",
    "Noise",
    "Policy",
    "StoredPolicy",
    "TablePolicy",
    "action_layout",
    "decode",
    "encode",
    "softmax",
]
