"""Check the actions of a controller or an outside model, and clip real ones to their space."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from operator import getitem, index
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from agents.base import spaces

_REALS = (float, np.floating)
_FEW = 16
"""Up to so many numbers are compared faster by Python than by NumPy."""


@dataclass
class Clips:
    """The number of actions that were clipped."""

    count: int = 0


_clips: ContextVar[Clips | None] = ContextVar("clips", default=None)


@contextmanager
def counting_clips() -> Iterator[Clips]:
    """Count the actions that :func:`checked_action` clips by more than rounding, until the block ends."""
    token = _clips.set(clips := Clips())
    try:
        yield clips
    finally:
        _clips.reset(token)


def checked_action(space: Space, action: Any, rows: int | None = None) -> Any:
    """Return an action, or a batch of ``rows``, in the form and within the bounds of the space, or raise.

    An array that is right as it is gets passed on as the very object, as the user's own loop would.
    """
    if rows is None and (right := _plainly_right(space, action)) is not None:
        return right
    outside = np.zeros(rows or 1, dtype=bool)
    try:
        parts = [
            _checked_array(leaf, reduce(getitem, path, action), rows, outside)
            for path, leaf in spaces.leaves(space)
        ]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"The policy returned {action!r}, which is no action in {space}: {error}."
        ) from error
    if (clips := _clips.get()) is not None:
        clips.count += int(outside.sum())
    return spaces.assemble(space, iter(parts))


def _plainly_right(space: Any, action: Any) -> Any:
    """Return an action that is of a usual form and within its space, as most are, or else None."""
    kind, given = type(space), type(action)
    if kind is Dict and given is dict:
        parts = {}
        for key, part in space.spaces.items():
            parts[key] = right = _plainly_right(part, action.get(key))
            if right is None:
                return None
        return parts
    if kind is Discrete:
        is_integer = given is int or given is space.dtype.type
        return action if is_integer and 0 <= index(action) - index(space.start) < index(space.n) else None
    if kind is not Box or space.dtype.kind != "f" or len(shape := space.shape) != 1 or shape[0] > _FEW:
        return None
    if given is np.ndarray and action.shape == shape and action.dtype.kind == "f":
        values = action.tolist()
    elif given is list and len(action) == shape[0] and all(isinstance(x, _REALS) for x in action):
        values = action
    else:
        return None
    low, high = space.low.tolist(), space.high.tolist()
    for i, value in enumerate(values):
        if not (low[i] <= value <= high[i] and math.isfinite(value)):
            return None
    return np.array(action, space.dtype) if given is list else action


def _checked_array(space: Any, action: Any, rows: int | None, outside: np.ndarray) -> Any:
    """Return one leaf of an action, and mark in ``outside`` the rows that were clipped."""
    shape = space.shape if rows is None else (rows, *space.shape)
    array = np.asarray(action)
    if array.dtype.kind not in "biuf" or array.size != math.prod(shape):
        raise ValueError(f"it must be numbers of shape {shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("it holds NaN or an infinity")
    is_as_given = array is action and array.dtype.kind == space.dtype.kind
    dtype = array.dtype if is_as_given else space.dtype
    if array.shape != shape:
        array = array.reshape(shape)
    if dtype.kind != "f" and array.dtype.kind == "f" and (array % 1).any():
        raise ValueError("it must be whole numbers")
    if isinstance(space, Box):
        inside = np.minimum(np.maximum(array, space.low), space.high)
        if (inside != array).any():
            outside |= (np.abs(array - inside) > 1e-6 * np.abs(inside)).reshape(len(outside), -1).any(axis=1)
            array = np.asarray(inside)
    else:
        start, size = (
            (0, 2) if isinstance(space, MultiBinary) else (space.start, getattr(space, "nvec", None))
        )
        if ((array < start) | (array >= start + (space.n if size is None else size))).any():
            raise ValueError("it is not one of the choices")
    array = array.astype(dtype, copy=False)
    return array[()] if isinstance(space, Discrete) and rows is None else array
