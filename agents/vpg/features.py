"""The features whose expected discounted sum stands in for the occupancy where states are not finite."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete

from agents.core import checks
from agents.vpg.steps import Steps

MAX_CELLS = 2**20
_DEFAULT_CELLS = 256
_MOST_DEFAULT_DIMENSIONS = 8

FeatureFunction = Callable[[Any, np.ndarray], Any]


class Bins:
    """A regular grid over a Box, whose cells a utility sees as states.

    Args:
        space: The observation space, or a Box of its shape with tighter bounds. An observation outside
            the bounds counts to the nearest cell.
        bins: The cells along each dimension: one number or one for each. The default gives about 256 in all.
        dimensions: Which entries of the flattened observation to use. The default is all.

    Attributes:
        shape: The cells along each dimension; ``occupancy.states.reshape(bins.shape)`` is the grid.
    """

    def __init__(
        self, space: Box, bins: int | Sequence[int] | None = None, dimensions: Sequence[int] | None = None
    ) -> None:
        if not isinstance(space, Box):
            raise TypeError(f"Bins needs a Box, such as env.observation_space, not {space!r}.")
        self.space = space
        if dimensions is not None and (np.ndim(dimensions) != 1 or len(dimensions) == 0):
            raise TypeError(f"dimensions must be a list of indices such as [0, 1], not {dimensions!r}.")
        self.dimensions = [
            checks.count("each of dimensions", index, at_least=0, at_most=space.low.size - 1)
            for index in (range(space.low.size) if dimensions is None else dimensions)
        ]
        self._low, high = (bound.ravel()[self.dimensions].astype(float) for bound in (space.low, space.high))
        self._width = high - self._low
        if not (usable := (self._width > 0) & (self._width < 1e30)).all():
            raise ValueError(
                f"Bins needs finite, distinct bounds, which entry {self.dimensions[usable.argmin()]} of the "
                "observation lacks. Pass a Box with such bounds, or leave the entry out with dimensions=."
            )
        size = len(self.dimensions)
        given: Any = max(round(_DEFAULT_CELLS ** (1 / size)), 2) if bins is None else bins
        self.shape = tuple(checks.count("bins", n) for n in (given if np.ndim(given) else [given] * size))
        if len(self.shape) != size:
            raise ValueError(f"bins has {len(self.shape)} numbers for {size} dimensions.")
        if math.prod(self.shape) > MAX_CELLS:
            raise ValueError(
                f"The grid has more than the limit of {MAX_CELLS:,} cells. Use fewer bins or dimensions."
            )

    def cells(self, observations: Any) -> np.ndarray:
        """The cell of each of a batch of observations, such as a recorded episode."""
        rows = np.asarray(observations, dtype=float)
        if rows.shape[1:] != self.space.shape or not np.isfinite(rows).all():
            raise ValueError(
                f"These bins take a batch of finite observations of shape {self.space.shape}, "
                f"not an array of shape {rows.shape}."
            )
        places = (rows.reshape(len(rows), -1)[:, self.dimensions] - self._low) / self._width * self.shape
        indices = np.clip(places, 0, np.subtract(self.shape, 1)).astype(np.int64)
        return np.ravel_multi_index(tuple(indices.T), self.shape)


def default_bins(space: Space) -> Bins:
    if isinstance(space, Box) and space.low.size <= _MOST_DEFAULT_DIMENSIONS:
        return Bins(space)
    raise ValueError(
        f"There is no default grid over observations in {space}. Say what the utility is a function of: "
        "features=Bins(space, dimensions=[...]), or features=lambda observations, actions: ..."
    )


class BinFeatures:
    """One indicator for each cell, or for each cell and action if the actions are Discrete."""

    def __init__(self, bins: Bins, observation_space: Space, action_space: Space) -> None:
        if bins.space.shape != observation_space.shape:
            raise ValueError(f"The bins are for shape {bins.space.shape}, not for {observation_space}.")
        self._bins = bins
        actions = (int(action_space.n),) if isinstance(action_space, Discrete) else ()
        self.shape = (math.prod(bins.shape), *actions)

    def _entries(self, steps: Steps) -> np.ndarray:
        cells = self._bins.cells(steps.take(steps.rollouts.observations))
        return (
            cells if len(self.shape) == 1 else cells * self.shape[1] + steps.take(steps.rollouts.raw_actions)
        )

    def measure(self, steps: Steps, gamma: float) -> np.ndarray:
        sums = np.bincount(self._entries(steps), steps.discounts(gamma), math.prod(self.shape))
        return sums.reshape(self.shape) / steps.episodes

    def pay(self, steps: Steps, table: Any) -> np.ndarray:
        return np.broadcast_to(table, self.shape).ravel()[self._entries(steps)]


class FunctionFeatures:
    """A user's function from batches of observations and actions to a vector or a matrix for each step."""

    def __init__(self, function: FeatureFunction) -> None:
        self._function = function

    def _rows(self, steps: Steps) -> np.ndarray:
        observations, actions = steps.take(steps.rollouts.observations), steps.take(steps.rollouts.actions)
        rows = np.asarray(self._function(observations, actions), dtype=float)
        if rows.ndim not in (2, 3) or len(rows) != len(steps):
            raise ValueError(
                f"features(observations, actions) is given {len(steps)} steps at once and must return a "
                f"vector or a matrix for each, such as shape ({len(steps)}, d), not {rows.shape}."
            )
        if not np.isfinite(rows).all():
            raise ValueError("features(observations, actions) returned NaN or an infinite value.")
        return rows

    def measure(self, steps: Steps, gamma: float) -> np.ndarray:
        return np.tensordot(steps.discounts(gamma), self._rows(steps), 1) / steps.episodes

    def pay(self, steps: Steps, table: Any) -> np.ndarray:
        return (self._rows(steps) * table).reshape(len(steps), -1).sum(axis=1)
