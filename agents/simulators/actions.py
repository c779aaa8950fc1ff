"""Lay out any action space as continuous dimensions and categorical groups, and decode raw actions."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import ArrayLike

from agents.base import spaces
from agents.simulators import masks as mask_forms

MOST_LOGITS = 32
"""An integer Box with more values than this in some entry is continuous and rounded, not categorical."""

_LARGEST_EXACT_INTEGER = 2.0**53
# A bound this large stands for none: environments use their dtype's extreme in place of infinity.
_INTEGER_INFINITY = np.float64(2**31 - 1)
_FLOAT_INFINITY = np.float64(1e30)
# A ufunc takes an array sooner than a Python number, which matters for a single row.
_MINUS_ONE = np.array(-1, np.float32)
_ONE = np.array(1, np.float32)


class ActionScale:
    """Rescale continuous raw actions from [-1, 1] to a Box: ``clip(centre + radius * raw, low, high)``.

    A dimension that lacks a bound is clipped but not scaled. For a Box of integers the result is rounded.
    """

    def __init__(self, space: Box) -> None:
        self._dtype = space.dtype
        self._shape = (-1, *space.shape)
        self.rounds = space.dtype.kind != "f"
        self.low, self.high = space.low.ravel(), space.high.ravel()
        if self.rounds:
            self.low = np.clip(self.low.astype(float), -_LARGEST_EXACT_INTEGER, _LARGEST_EXACT_INTEGER)
            self.high = np.clip(self.high.astype(float), -_LARGEST_EXACT_INTEGER, _LARGEST_EXACT_INTEGER)
        infinity = _INTEGER_INFINITY if self.rounds else _FLOAT_INFINITY
        self.bounded = (self.low > -infinity) & (self.high < infinity)
        low = np.where(self.bounded, self.low, -1)
        high = np.where(self.bounded, self.high, 1)
        self.centre = high / 2 + low / 2
        self.radius = high / 2 - low / 2
        self._is_unit = bool((self.low == -1).all() and (self.high == 1).all())

    def __call__(self, raw_actions: np.ndarray) -> np.ndarray:
        if self._is_unit:
            actions = np.minimum(np.maximum(raw_actions, _MINUS_ONE), _ONE)
        else:
            actions = np.minimum(np.maximum(self.centre + self.radius * raw_actions, self.low), self.high)
        if self.rounds:
            actions = np.rint(actions)
        return actions.astype(self._dtype, copy=False).reshape(self._shape)


class ActionOffset:
    """Convert indices from 0, one for each entry of a discrete space, to ``start + index``."""

    def __init__(self, space: Space, sizes: ArrayLike, start: ArrayLike) -> None:
        self._dtype = space.dtype
        self._shape = (-1, *(space.shape or ()))
        self.sizes = tuple(int(size) for size in np.ravel(sizes))
        self.start = np.ravel(start).astype(np.int64)
        self._from_zero = not self.start.any()

    def __call__(self, indices: np.ndarray) -> np.ndarray:
        actions = indices if self._from_zero else indices.astype(np.int64, copy=False) + self.start
        return actions.astype(self._dtype, copy=False).reshape(self._shape)


def _decoder(space: Space) -> ActionScale | ActionOffset:
    """Choose how one leaf of an action space is decoded."""
    if isinstance(space, Discrete):
        return ActionOffset(space, space.n, space.start)
    if isinstance(space, MultiDiscrete):
        return ActionOffset(space, space.nvec, space.start)
    if isinstance(space, MultiBinary):
        return ActionOffset(space, np.full(space.shape, 2), np.zeros(space.shape))
    assert isinstance(space, Box)
    if space.dtype.kind != "f":
        sizes = space.high.astype(float) - space.low.astype(float) + 1
        if sizes.max() <= MOST_LOGITS:
            return ActionOffset(space, sizes, space.low)
    return ActionScale(space)


@dataclass(frozen=True)
class ActionLeaf:
    """One array of an action: its keys in the Dicts and Tuples, and its columns of a raw action."""

    path: spaces.Path
    space: Space
    decode: ActionScale | ActionOffset
    columns: slice

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.decode.sizes if isinstance(self.decode, ActionOffset) else ()


class ActionLayout:
    """The columns of a network's outputs, and of a raw action, for an action space.

    A network's last layer holds the means of the continuous dimensions, and then each group's logits. For a
    Discrete, raw actions are indices of shape (rows,). For any other space they have the shape
    (rows, continuous_dims + len(sizes)): the continuous values, and then each group's index from 0. Both
    follow the order of the space's leaves.

    Attributes:
        continuous_dims: The number of entries in Boxes of floats and in wide Boxes of integers.
        sizes: The size of each categorical group: one for a Discrete, and one for each entry of a
            MultiDiscrete, a MultiBinary or a Box of integers with at most 32 values an entry.
        outputs: ``continuous_dims + sum(sizes)``.
        bounded: For each continuous dimension, whether it has both bounds, and so is scaled from [-1, 1].
        discrete: Whether the space is one Discrete.

    >>> from gymnasium.spaces import Dict
    >>> layout = action_layout(Dict(fan=MultiDiscrete([3, 2]), valve=Box(0, 10, (1,))))
    >>> layout.continuous_dims, layout.sizes, layout.outputs
    (1, (3, 2), 6)
    >>> layout.to_actions(np.array([[0.5, 2, 0]], dtype=np.float32))
    {'fan': array([[2, 0]]), 'valve': array([[7.5]], dtype=float32)}
    """

    def __init__(self, space: Space) -> None:
        spaces.check_actions(space)
        self.space = space
        self.discrete = isinstance(space, Discrete)
        found = [(path, leaf, _decoder(leaf)) for path, leaf in spaces.leaves(space)]
        scales = [decode for _, _, decode in found if isinstance(decode, ActionScale)]
        self.bounded = np.array([flag for scale in scales for flag in scale.bounded], dtype=bool)
        self.continuous_dims = len(self.bounded)
        self.leaves: list[ActionLeaf] = []
        next_column = {ActionScale: 0, ActionOffset: self.continuous_dims}
        for path, leaf, decode in found:
            first = next_column[type(decode)]
            end = first + math.prod(map(int, leaf.shape or ()))
            self.leaves.append(ActionLeaf(path, leaf, decode, slice(first, end)))
            next_column[type(decode)] = end
        self.sizes = tuple(size for leaf in self.leaves for size in leaf.sizes)
        self.outputs = self.continuous_dims + sum(self.sizes)

    def head(self, sampling: bool) -> str:
        """Return the ``head`` of a :class:`NetworkPolicy` that samples, or of a deterministic one."""
        if self.continuous_dims:
            return "gaussian" if sampling else "tanh"
        return "softmax" if sampling else "argmax"

    def to_actions(self, raw_actions: np.ndarray) -> Any:
        """Decode raw actions to a batch in the space's dtypes: an array, or dicts and tuples of arrays."""
        if not self.leaves[0].path:
            return self.leaves[0].decode(raw_actions)
        arrays = (leaf.decode(raw_actions[:, leaf.columns]) for leaf in self.leaves)
        return spaces.assemble(self.space, arrays)

    def allows(self, masks: np.ndarray, actions: Any) -> np.ndarray:
        """Return whether each row of :meth:`read_masks` allows that row of the environment's actions."""
        choices = [
            np.reshape(reduce(getitem, leaf.path, actions), (len(masks), -1)).astype(int) - leaf.decode.start
            for leaf in self.leaves
            if isinstance(leaf.decode, ActionOffset)
        ]
        flags = np.hstack(choices) + np.cumsum(self.sizes) - self.sizes
        return np.logical_and.reduce(np.take_along_axis(masks, flags, axis=1), axis=1)

    def check_maskable(self) -> None:
        """Raise if the space has no discrete actions to mask."""
        if not self.sizes:
            raise ValueError(
                f"Action masks need actions to choose among, and {self.space} has only real numbers "
                f"(as is a Box of integers with over {MOST_LOGITS} values). "
                "Leave out action_masks, or make the actions Discrete or MultiDiscrete."
            )

    def read_mask(self, mask: object) -> np.ndarray:
        """Convert one environment's mask to a bool row of ``sum(sizes)``, true where an action is allowed.

        It is one flat array, as in sb3-contrib, or what the space's ``sample(mask=)`` takes in Gymnasium:
        a tuple of arrays for a MultiDiscrete, and a dict or tuple of masks for a Dict or Tuple, where
        a part that is None or left out is unrestricted.
        """
        self.check_maskable()
        return mask_forms.read_one(self, mask)

    def read_masks(self, masks: object, rows: int, needed: np.ndarray | None = None) -> np.ndarray:
        """Convert the masks of a batch to bool (rows, sum(sizes)).

        They are one array, a list with each row's mask, or dicts and tuples of batched arrays. A row
        where ``needed`` is false, as after an episode's last step, is not read, and allows everything.
        """
        self.check_maskable()
        return mask_forms.read_batch(self, masks, np.ones(rows, dtype=bool) if needed is None else needed)


def action_layout(space: Space) -> ActionLayout:
    """Return the layout of an action space. Raises ValueError, with the remedy, for a space that has none."""
    return ActionLayout(space)
