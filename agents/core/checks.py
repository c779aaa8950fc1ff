"""Checks of users' arguments. Each returns the clean value or raises an error that names the argument."""

import difflib
import importlib
import math
from collections.abc import Iterable
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np


class MissingExtraError(ImportError):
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
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """A finite real number within the given bounds."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    result = float(value)
    if not math.isfinite(result):
        raise ValueError(f"{name} must be a finite number, not {result}.")
    for words, bound, holds in (
        ("above", above, above is None or result > above),
        ("at least", at_least, at_least is None or result >= at_least),
        ("below", below, below is None or result < below),
        ("at most", at_most, at_most is None or result <= at_most),
    ):
        if not holds:
            raise ValueError(f"{name} must be {words} {bound:,}, not {value}.")
    return result


def count(name: str, value: Any, *, at_least: int = 1, at_most: int | None = None) -> int:
    """A whole number. ``3e6`` is one; ``2.5`` is not."""
    number(name, value, at_least=at_least, at_most=at_most)
    if value != int(value):
        raise ValueError(f"{name} must be a whole number, not {value}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """True or False, and nothing that merely converts to one, such as the text ``"false"``."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def layer_sizes(name: str, value: Any) -> tuple[int, ...]:
    """The widths of a network's hidden layers."""
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of layer widths such as [30, 30], not {value!r}.")
    return tuple(count(f"each width in {name}", width) for width in value)


def choice(what: str, value: Any, known: Iterable[str]) -> str:
    """One of the known names. The error suggests the nearest."""
    names = list(known)
    if isinstance(value, str) and value in names:
        return value
    by_lower = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(value).lower(), by_lower, n=1, cutoff=0.5)
    hint = f" Did you mean {by_lower[nearest[0]]!r}?" if nearest else ""
    listing = f" Known: {', '.join(names)}." if 0 < len(names) <= 30 else ""
    raise ValueError(f"Unknown {what} {value!r}.{hint}{listing}")


def seed_or_entropy(seed: Any) -> int:
    """The user's seed, or a fresh one that can be recorded and used again."""
    if seed is None:
        return int(np.random.default_rng().integers(2**32))
    return count("seed", seed, at_least=0)
