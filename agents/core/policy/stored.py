"""Policies as arrays and JSON values, which a file can hold."""

from collections.abc import Mapping
from typing import Any

from agents.core.policy.network import NetworkPolicy
from agents.core.policy.table import TablePolicy

StoredPolicy = TablePolicy | NetworkPolicy


def encode(policy: StoredPolicy) -> dict[str, Any]:
    """The policy, without its spaces, as arrays and JSON values."""
    if isinstance(policy, TablePolicy):
        return {"kind": "table", "table": policy.table}
    names = ("weights", "biases", "activation", "head", "log_std", "shift", "scale", "clip")
    return {"kind": "network", **{name: getattr(policy, name) for name in names}}


def decode(stored: Mapping[str, Any], observation_space: Any, action_space: Any) -> StoredPolicy:
    """The inverse of :func:`encode`."""
    kinds: dict[str, Any] = {"table": TablePolicy, "network": NetworkPolicy}
    fields = dict(stored)
    return kinds[fields.pop("kind")](observation_space, action_space, **fields)
