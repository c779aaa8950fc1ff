"""Convert action masks, in any form that Gymnasium or sb3-contrib uses, to flat rows of booleans."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, MultiBinary, Tuple

from agents.base import spaces


class Leaf(Protocol):
    """One array of an action: its keys in the Dicts and Tuples, and the size of each choice in it."""

    @property
    def path(self) -> spaces.Path: ...
    @property
    def space(self) -> Space: ...
    @property
    def sizes(self) -> tuple[int, ...]: ...


class Layout(Protocol):
    """What a mask's reader needs of an ``ActionLayout``."""

    space: Space
    sizes: tuple[int, ...]
    discrete: bool

    @property
    def leaves(self) -> Sequence[Leaf]: ...


def _numbers(mask: object) -> np.ndarray | None:
    """Return the mask as one array of numbers, or None if it has parts."""
    if isinstance(mask, list | tuple) and not all(
        isinstance(entry, int | float | np.generic) for entry in mask
    ):
        return None
    array = np.asarray(mask)
    return array if array.dtype.kind in "biuf" else None


def _flags(array: np.ndarray) -> np.ndarray:
    """Convert zeros and ones to booleans, and refuse any other number."""
    flags = array.astype(bool)
    if array.dtype != bool and (flags != array).any():
        raise ValueError(
            f"An action mask holds 1 or True for an allowed action and 0 or False for another, not {array}."
        )
    return flags


def _groups(mask: object) -> list[object]:
    """Return the innermost arrays of nested tuples, in order."""
    if isinstance(mask, list | tuple | np.ndarray) and _numbers(mask) is None and np.iterable(mask):
        return [group for part in mask for group in _groups(part)]
    return [mask]


def _read_leaf(leaf: Leaf, mask: object) -> np.ndarray:
    """Convert the mask of one leaf of the action space to flat flags."""
    total = sum(leaf.sizes)
    if mask is None:
        return np.ones(total, dtype=bool)
    if not total:
        raise ValueError(f"{leaf.space} has real numbers, which cannot be masked. Give None as its mask.")
    arrays = [_numbers(group) for group in _groups(mask)]
    if len(arrays) == len(leaf.sizes) > 1:
        arrays = [
            np.ones(n) if group is None else array
            for group, array, n in zip(_groups(mask), arrays, leaf.sizes, strict=True)
        ]
    found = [array for array in arrays if array is not None]
    if len(found) < len(arrays):
        raise ValueError(f"The action mask for {leaf.space} must hold numbers, not {mask!r}.")
    lengths = tuple(array.size for array in found)
    if lengths in (leaf.sizes, (total,)):
        return _flags(np.concatenate([array.ravel() for array in found]))
    if isinstance(leaf.space, MultiBinary) and lengths == (len(leaf.sizes),):
        if found[0].dtype != np.int8 or not np.isin(found[0], (0, 1, 2)).all():
            raise ValueError(
                f"A mask with one entry for each switch of {leaf.space} is Gymnasium's: an int8 array "
                "where 0 forces off, 1 forces on and 2 leaves the choice. Otherwise give two flags for each "
                "switch: whether it may be off, and whether it may be on."
            )
        return np.stack([found[0] != 1, found[0] != 0], axis=-1).ravel()
    parts = f", flat or as arrays of lengths {leaf.sizes}" if len(leaf.sizes) > 1 else ""
    raise ValueError(
        f"The action mask for {leaf.space} needs {total} entries{parts}, "
        f"but has {lengths[0] if len(lengths) == 1 else lengths}."
    )


def _leaf_masks(space: Space, mask: object) -> list[object]:
    """Split a nested mask into one for each leaf of the space, in order."""
    if not isinstance(space, Dict | Tuple):
        return [mask]
    given: list[object]
    if mask is None:
        given = [None] * len(space)
    elif isinstance(space, Dict) and isinstance(mask, Mapping) and mask.keys() <= space.keys():
        given = [mask.get(key) for key in space]
    elif isinstance(space, Tuple) and isinstance(mask, list | tuple) and len(mask) == len(space):
        given = list(mask)
    else:
        raise ValueError(f"The action mask {mask!r} does not have the parts of {space}.")
    parts = zip(spaces.parts(space), given, strict=True)
    return [found for (_, part), own in parts for found in _leaf_masks(part, own)]


def _check_some_allowed(layout: Layout, masks: np.ndarray) -> np.ndarray:
    """Return the masks, or raise if one rules out a whole group."""
    starts = [0, *accumulate(layout.sizes[:-1])]
    some = np.logical_or.reduceat(masks, starts, axis=-1)
    if not some.all():
        group = np.argwhere(~some)[0, -1]
        where = f" in choice {group} of {layout.space}" if len(starts) > 1 else ""
        raise ValueError(
            f"The action mask allows no action{where}. While an episode goes on it must allow one: "
            "add an action that does nothing, or end the episode."
        )
    return masks


def read_one(layout: Layout, mask: object) -> np.ndarray:
    """Convert one mask; see :meth:`ActionLayout.read_mask`."""
    if mask is None:
        raise ValueError("The action mask is None. To allow every action, give a mask of ones.")
    flat = _numbers(mask)
    total = sum(layout.sizes)
    if flat is not None and flat.size == total:
        return _check_some_allowed(layout, _flags(flat.ravel()))
    if flat is not None and layout.leaves[0].path:
        raise ValueError(f"A flat action mask for {layout.space} needs {total} entries, but has {flat.size}.")
    masks = zip(layout.leaves, _leaf_masks(layout.space, mask), strict=True)
    return _check_some_allowed(layout, np.concatenate([_read_leaf(leaf, own) for leaf, own in masks]))


def _row(masks: Any, row: int, rows: int) -> Any:
    """Take one row of a batch. In a vector environment's info, ``_key`` tells which rows have ``key``."""
    if isinstance(masks, Mapping):
        own = [key for key in masks if not (str(key).startswith("_") and key[1:] in masks)]
        return {
            key: _row(masks[key], row, rows) for key in own if f"_{key}" not in masks or masks[f"_{key}"][row]
        }
    if isinstance(masks, tuple):
        return tuple(_row(part, row, rows) for part in masks)
    if masks is None:
        return None
    if not bool(np.iterable(masks)) or len(masks) != rows:
        raise ValueError(f"A batch of {rows} observations needs {rows} action masks, not {masks!r}.")
    return masks[row]


def read_batch(layout: Layout, masks: object, needed: np.ndarray) -> np.ndarray:
    """Convert a batch of masks; see :meth:`ActionLayout.read_masks`."""
    shape = (len(needed), sum(layout.sizes))
    if isinstance(masks, tuple) and layout.discrete:  # as a vector environment's call() returns them
        masks = list(masks)
    if isinstance(masks, list) and all(getattr(mask, "shape", None) == shape[1:] for mask in masks):
        masks = np.array(masks)
    if isinstance(masks, np.ndarray) and masks.shape == shape and masks.dtype.kind in "biuf":
        return _check_some_allowed(layout, _flags(np.where(needed[:, None], masks, True)))
    result = np.ones(shape, dtype=bool)
    for row in np.flatnonzero(needed).tolist():
        result[row] = read_one(layout, _row(masks, row, len(needed)))
    return result
