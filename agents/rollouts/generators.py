"""Find a simulator's random generators, to see that several instances do not draw from copies of one.

No replay can show that: if the draws decide only a rare event, the copies all miss it alike.
"""

import pickle
import random
import sys
from collections import deque
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from agents.base.code_text import class_members, references

_LEAVES = (int, float, str, bytes, type(None), np.generic, np.ndarray, ModuleType)
_SEEDED_BY_US = ("observation_space", "action_space", "_observation_space", "_action_space")


def _state(value: Any) -> bytes | None:
    if isinstance(value, np.random.Generator):
        value = value.bit_generator
    if isinstance(value, np.random.BitGenerator):
        return pickle.dumps(value.state)
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state(legacy=False))
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return pickle.dumps(value.getstate())
    is_torch = isinstance(value, getattr(sys.modules.get("torch"), "Generator", ()))
    return value.get_state().numpy().tobytes() if is_torch else None


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, FunctionType):
        return references(value)
    if isinstance(value, type):
        return dict(class_members(value))
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, MethodType) or hasattr(type(value), "__self__"):
        return {"self": value.__self__, "function": getattr(value, "__func__", None)}
    slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
    return {**slots, **getattr(value, "__dict__", {}), "class": type(value)}


def find_generators(root: object) -> dict[str, bytes]:
    """Return the state of each generator that ``root`` holds or its code names, by its path."""
    found: dict[str, bytes] = {}
    seen: dict[int, Any] = {}
    waiting: list[tuple[str, Any]] = [("", root)]
    while waiting:
        path, value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if (state := _state(value)) is not None:
            found[path] = state
        elif not type(value).__module__.startswith("agents.") or hasattr(value, "source"):
            waiting += [
                (f"{path}.{key}", part)
                for key, part in _parts(value).items()
                if not isinstance(part, _LEAVES) and key not in (*_SEEDED_BY_US, "spec", "_cached_spec")
            ]
    return found
