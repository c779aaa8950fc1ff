"""Checks of users' arguments. Each returns the plain Python value or names the argument at fault."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np


class MissingExtraError(ImportError, gym.error.DependencyNotInstalled):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}: install safe-envs with its [{extra}] extra."
        ) from error


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    _check_span(name, float(value), low, high)
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    if number(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, not {value}.")
    return float(value)


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    _check_span(name, int(value), low, high)
    return int(value)


def numbers(name: str, value: Any, parts: tuple[str, ...]) -> tuple[float, ...]:
    """One finite number for each of ``parts``."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple) or len(value) != len(parts):
        raise ValueError(f"{name} must be {len(parts)} numbers ({', '.join(parts)}), not {value!r}.")
    return tuple(number(f"{name} ({part})", item) for part, item in zip(parts, value, strict=True))


def interval(name: str, value: Any) -> tuple[float, float]:
    """A pair ``(low, high)`` in that order."""
    low, high = numbers(name, value, ("low", "high"))
    if low > high:
        raise ValueError(f"{name} must go from low to high, not from {low:g} to {high:g}.")
    return low, high


def choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not among ``choices``, pointing to the nearest one."""
    known = list(choices)
    if value not in known:
        nearest = get_close_matches(str(value).lower(), map(str, known), n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise ValueError(f"Unknown {name} {value!r}: choose from {', '.join(map(repr, known))}.{hint}")


def _check_span(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        span = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {span}, not {value}.")
