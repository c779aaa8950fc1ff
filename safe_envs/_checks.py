"""Checks of users' arguments. Each returns the plain Python value or names the argument at fault."""

from __future__ import annotations

import importlib
import math
import operator
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from types import ModuleType
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

_Choice = TypeVar("_Choice")
_RELATIONS = {"above": operator.gt, "at least": operator.ge, "below": operator.lt, "at most": operator.le}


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


def number(
    name: str,
    value: Any,
    at_least: float | None = None,
    at_most: float | None = None,
    *,
    above: float | None = None,
    below: float | None = None,
) -> float:
    """A finite real number within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    _check_bounds(name, value, above, at_least, below, at_most)
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    return number(name, value, above=0)


def integer(name: str, value: Any, at_least: int, at_most: int | None = None) -> int:
    """An integer of any size within the given bounds. A float is not one."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    _check_bounds(name, int(value), None, at_least, None, at_most)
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


def choice(what: str, value: Any, known: Iterable[_Choice]) -> _Choice:
    """One of the known values. The error suggests the nearest, and lists them if they are few."""
    choices = list(known)
    if not isinstance(value, np.ndarray) and value in choices:
        return value
    by_lower = {str(each).lower(): each for each in choices}
    nearest = get_close_matches(str(value).lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    listing = f" Known: {', '.join(map(str, choices))}." if 0 < len(choices) <= 30 else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint}{listing}")


def _check_bounds(name: str, value: Any, *bounds: float | None) -> None:
    for (words, holds), bound in zip(_RELATIONS.items(), bounds, strict=True):
        if bound is not None and not holds(value, bound):
            raise ValueError(f"{name} must be {words} {bound:,}, not {value}.")
