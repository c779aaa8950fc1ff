"""Policies in NumPy alone: tables, perceptrons, and the distributions of their actions."""

from agents.core.policy.policies import (
    ActionScale,
    NetworkPolicy,
    Noise,
    Policy,
    StoredPolicy,
    TablePolicy,
    decode,
    encode,
    softmax,
)

__all__ = [
    "ActionScale",
    "NetworkPolicy",
    "Noise",
    "Policy",
    "StoredPolicy",
    "TablePolicy",
    "decode",
    "encode",
    "softmax",
]
