"""Features, whose expected discounted sum takes the place of the occupancy measure for a network."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from numpy.typing import ArrayLike

from agents.base import checks, spaces
from agents.vpg.steps import SampledSteps
from agents.vpg.utilities import Utility

MAX_CELLS = 2**20
_DEFAULT_CELLS = 256
_MAX_DEFAULT_DIMENSIONS = 8
"""With two cells along each of more dimensions, a grid would pass the default number."""

FeatureFunction = Callable[[Any, Any], ArrayLike]
"""Maps batches of observations and of actions, in Gymnasium's batched form, to each step's features."""


class Features(Protocol):
    """A feature map: from steps to an occupancy's measure, and from a pseudo-reward back to the steps."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the measure; None where only a step can tell it."""

    def measure(self, steps: SampledSteps, gamma: float) -> np.ndarray:
        """Return the mean over episodes of ``sum(gamma ** t * features[t])``."""

    def rewards(self, steps: SampledSteps, table: np.ndarray | float) -> np.ndarray:
        """Return the inner product of ``table`` and each step's features."""


def _entries(leaf: Space) -> np.ndarray:
    """Return three rows: each entry's low and high bound, and its number of values (0 if continuous)."""
    if isinstance(leaf, Box):
        return np.array([leaf.low.ravel(), leaf.high.ravel(), np.zeros(leaf.low.size)], dtype=float)
    if isinstance(leaf, MultiBinary):
        return _entries(MultiDiscrete(np.full(leaf.shape, 2)))
    if not isinstance(leaf, Discrete | MultiDiscrete):
        raise TypeError(f"Bins needs a Box or a finite space, such as env.observation_space, not {leaf!r}.")
    values = np.ravel(leaf.n if isinstance(leaf, Discrete) else leaf.nvec)
    low = np.ravel(leaf.start) - 0.5
    return np.array([low, low + values, values])


class Bins:
    """A regular grid over a space, whose cells a utility sees as states.

    Args:
        space: The observation space, or one of its shape with tighter bounds. The entries of a Dict or a
            Tuple are taken in order.
        bins: The cells along each dimension: one number or one for each. The default is a cell for each
            value of a discrete entry, and about 256 in all over the real ones.
        dimensions: Which entries of the observation to use. The default is all.
        clip: Whether an observation outside the bounds counts to the nearest cell. If not, it counts to none.

    Attributes:
        shape: The cells along each dimension; ``occupancy.states.reshape(bins.shape)`` is the grid.

    >>> Bins(Box(0, 1, (2,)), [4, 2]).cells([[0.1, 0.9], [0.6, 0.2]])
    array([1, 4])
    """

    def __init__(
        self,
        space: Space,
        bins: int | Sequence[int] | None = None,
        dimensions: Sequence[int] | None = None,
        *,
        clip: bool = True,
    ) -> None:
        self.space = space
        self.clip = checks.flag("clip", clip)
        entries = np.hstack([_entries(leaf) for _, leaf in spaces.leaves(space)])
        if dimensions is not None and (np.ndim(dimensions) != 1 or len(dimensions) == 0):
            raise TypeError(f"dimensions must be a list of indices such as [0, 1], not {dimensions!r}.")
        self.dimensions = [
            checks.count("each of dimensions", index, at_least=0, at_most=entries.shape[1] - 1)
            for index in (range(entries.shape[1]) if dimensions is None else dimensions)
        ]
        self._low, high, values = entries[:, self.dimensions]
        self._width = high - self._low
        if not (usable := (self._width > 0) & (self._width < 1e30)).all():
            raise ValueError(
                f"Bins needs finite, distinct bounds, which entry {self.dimensions[usable.argmin()]} of the "
                "observation lacks. Pass a Box with such bounds, or leave the entry out with dimensions=."
            )
        if bins is None:
            continuous = max(np.sum(values == 0), 1)
            along_each = max(round(_DEFAULT_CELLS ** (1 / continuous)), 2)
            counts = list(np.where(values > 0, values, along_each))
        else:
            counts = list(np.ravel(bins)) if np.ndim(bins) else [bins] * len(values)
        self.shape = tuple(checks.count("bins", count) for count in counts)
        if len(self.shape) != len(values):
            raise ValueError(f"bins has {len(self.shape)} numbers for {len(values)} dimensions.")
        if math.prod(self.shape) > MAX_CELLS:
            raise ValueError(
                f"The grid has more than the limit of {MAX_CELLS:,} cells. Use fewer bins or dimensions."
            )

    def cells(self, observations: Any) -> np.ndarray:
        """Return the cell of each observation in a batch or a list, such as an episode; -1 for none."""
        if isinstance(observations, list) and observations and self.space.shape is None:
            observations = spaces.map_leaves(lambda *steps: np.array(steps), *observations)
        places = (self._rows(self.space, observations)[:, self.dimensions] - self._low) / self._width
        indices = np.clip(places * self.shape, 0, np.subtract(self.shape, 1)).astype(np.int64)
        cells = np.ravel_multi_index(tuple(indices.T), self.shape)
        return cells if self.clip else np.where(((places >= 0) & (places <= 1)).all(axis=1), cells, -1)

    def encode(self) -> dict[str, Any]:
        """Return the grid as arrays and JSON values, for a saved file."""
        space = spaces.encode(self.space)
        return {"space": space, "bins": self.shape, "dimensions": self.dimensions, "clip": self.clip}

    @classmethod
    def decode(cls, stored: dict[str, Any]) -> "Bins":
        """Rebuild a grid from the result of :meth:`encode`."""
        return cls(
            spaces.decode(stored["space"]),
            stored["bins"],
            stored["dimensions"],
            clip=stored.get("clip", True),
        )

    def _rows(self, space: Space, batch: Any) -> np.ndarray:
        if space.shape is None:
            if not isinstance(batch, Mapping | tuple):
                raise ValueError(f"These bins take a list of observations in {space}, not {type(batch)}.")
            return np.hstack([self._rows(part, batch[key]) for key, part in spaces.parts(space)])
        rows = np.asarray(batch, dtype=float)
        if not rows.ndim or rows.shape[1:] != space.shape or not np.isfinite(rows).all():
            raise ValueError(
                f"These bins take a batch of finite observations of shape {space.shape}, "
                f"not an array of shape {rows.shape}."
            )
        return rows.reshape(len(rows), -1)


def _default_bins(space: Space) -> Bins:
    """Return the grid over a whole observation space, if that has few enough continuous entries."""
    continuous = sum(leaf.low.size for _, leaf in spaces.leaves(space) if isinstance(leaf, Box))
    if continuous <= _MAX_DEFAULT_DIMENSIONS:
        return Bins(space)
    raise ValueError(
        f"There is no default grid over observations in {space}. Say what the utility is a function of: "
        "features=Bins(space, dimensions=[...]), or features=lambda observations, actions: ..."
    )


def _inputs(steps: SampledSteps, info_key: str | None) -> Any:
    return steps.take(steps.batch.observations) if info_key is None else steps.info(info_key)


def _shapes(space: Space) -> list[tuple[object, ...]]:
    return [(path, leaf.shape) for path, leaf in spaces.leaves(space)]


class BinFeatures:
    """One indicator for each cell, or for each cell and action if the actions are Discrete."""

    def __init__(self, bins: Bins, info_key: str | None, observations: Space, actions: Space) -> None:
        if info_key is None and _shapes(bins.space) != _shapes(observations):
            raise ValueError(f"The bins are for shape {bins.space.shape or bins.space}, not {observations}.")
        self._bins = bins
        self._info_key = info_key
        cells = math.prod(bins.shape)
        self.shape: tuple[int, ...] = (cells, int(actions.n)) if isinstance(actions, Discrete) else (cells,)

    def _entries(self, steps: SampledSteps) -> np.ndarray:
        """Return each step's place in the flat measure, counted from 1. A step in no cell has 0."""
        entries = self._bins.cells(_inputs(steps, self._info_key))
        if len(self.shape) == 2:
            entries = entries * self.shape[1] + steps.take(steps.batch.raw_actions)
        return np.maximum(entries + 1, 0)

    def measure(self, steps: SampledSteps, gamma: float) -> np.ndarray:
        sums = np.bincount(self._entries(steps), steps.discounts(gamma), math.prod(self.shape) + 1)
        return sums[1:].reshape(self.shape) / steps.episodes

    def rewards(self, steps: SampledSteps, table: np.ndarray | float) -> np.ndarray:
        return np.append(0.0, np.broadcast_to(table, self.shape))[self._entries(steps)]


class FunctionFeatures:
    """A user's function from batches of observations and actions to a vector or a matrix for each step."""

    shape: tuple[int, ...] | None = None

    def __init__(self, function: FeatureFunction, info_key: str | None) -> None:
        self._function = function
        self._info_key = info_key

    def _rows(self, steps: SampledSteps) -> np.ndarray:
        rows = np.asarray(self._function(_inputs(steps, self._info_key), steps.actions()), dtype=float)
        if rows.ndim not in (2, 3) or len(rows) != len(steps):
            raise ValueError(
                f"features(observations, actions) is given {len(steps)} steps at once and must return a "
                f"vector or a matrix for each, such as shape ({len(steps)}, d), not {rows.shape}."
            )
        if not np.isfinite(rows).all():
            raise ValueError("features(observations, actions) returned NaN or an infinite value.")
        return rows

    def measure(self, steps: SampledSteps, gamma: float) -> np.ndarray:
        return np.tensordot(steps.discounts(gamma), self._rows(steps), 1) / steps.episodes

    def rewards(self, steps: SampledSteps, table: np.ndarray | float) -> np.ndarray:
        return (self._rows(steps) * table).reshape(len(steps), -1).sum(axis=1)


def as_features(features: object) -> Bins | FeatureFunction:
    """Return a user's ``features=``, or raise if it is neither a grid nor a function."""
    if isinstance(features, Bins) or (callable(features) and features is not Bins):
        return features
    raise TypeError(
        f"features must be Bins(space) or a function of (observations, actions), not {features!r}."
    )


def check_features(utility: Utility | None, features: object, features_from: object) -> None:
    """Raise unless a user's ``features=`` and ``features_from=`` go with each other and with the utility."""
    if features is not None:
        as_features(features)
        if utility is None or not utility.reads_measure:
            raise ValueError("features= goes with a utility that reads them, such as utility=Entropy().")
    if features_from is not None and (features is None or not isinstance(features_from, str)):
        raise ValueError('features_from is a key of info, such as "pose", and goes with features=.')


def make_features(
    features: Bins | FeatureFunction | None, info_key: str | None, observations: Space, actions: Space
) -> Features:
    """Make the feature map for a user's ``features=``. The default is a grid over the observation space."""
    if callable(features):
        return FunctionFeatures(features, info_key)
    return BinFeatures(features or _default_bins(observations), info_key, observations, actions)
