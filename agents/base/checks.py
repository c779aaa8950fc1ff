"""Check users' arguments. Each function returns a plain value, or raises an error that names the argument."""

from typing import SupportsInt, cast

import numpy as np

from safe_envs import _checks

# The checks that environments need too are written once, in the package that imports no other.
MissingExtraError = _checks.MissingExtraError
require = _checks.require
number = _checks.number
choice = _checks.choice


def count(name: str, value: object, *, at_least: int = 1, at_most: int | None = None) -> int:
    """Check for a whole number within bounds. ``3e6`` is one; ``2.5`` is not."""
    number(name, value, at_least=at_least, at_most=at_most)
    whole = int(cast(SupportsInt, value))
    if value != whole:
        raise ValueError(f"{name} must be a whole number, not {value}.")
    return whole


def flag(name: str, value: object) -> bool:
    """Check for True or False. What merely converts to one, such as the text ``"false"``, is refused."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def layer_sizes(name: str, value: object) -> tuple[int, ...]:
    """Check the widths of a network's hidden layers."""
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of layer widths such as [30, 30], not {value!r}.")
    return tuple(count(f"each width in {name}", width) for width in value)


def seed_or_entropy(seed: object) -> int:
    """Return the user's seed, or for None a fresh one that can be recorded and used again."""
    if seed is None:
        return int(np.random.default_rng().integers(2**32))
    return count("seed", seed, at_least=0)
