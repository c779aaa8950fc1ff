"""Map the vectors that CCE searches to a controller's keyword arguments, and back."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from agents.base import checks
from agents.cce.parameterizations import Parameterization
from agents.policies.controllers import Controller, ControllerPolicy
from agents.policies.policy import Policy

Bounds = tuple[ArrayLike, ArrayLike] | range
"""``(low, high)`` for a real parameter, or a ``range`` for an integer one."""

_UNITS_IN_RANGE = 8  # the first samples then stay near a start that already works
_LEAST_INTEGER_UNIT = 0.5  # in steps of the range; any less, and the first samples would seldom differ
_LOGARITHMIC_RATIO = 100  # positive bounds so far apart say that the order of magnitude is unknown
_DIGITS = 4  # the printed numbers are then the very ones that were certified


def _numbers(value: object, what: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # a ragged list
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not array.size or not np.isfinite(array).all():
        raise ValueError(f"{what} must be a finite number or an array of those, not {value!r}.")
    return array.astype(float)


class _Parameter:
    """One keyword argument, as one coordinate of the search for each of its entries.

    A coordinate is 0 in the middle of the bounds, and ``-extent`` and ``extent`` at their ends.
    """

    def __init__(self, name: str, default: Any, bounds: Bounds) -> None:
        self.name = name
        self.default = default
        start = _numbers(default, f"The default of {name}")
        self.shape = start.shape
        self._range = bounds if isinstance(bounds, range) else None
        if self._range is None:
            self._low, self._high = self._real_bounds(bounds)
            is_inside = bool(((self._low <= start) & (start <= self._high)).all())
            self._is_logarithmic = (self._low > 0) & (self._high >= _LOGARITHMIC_RATIO * self._low)
            low, high = self._warped(self._low), self._warped(self._high)
            self._unit = (high - low) / _UNITS_IN_RANGE
        else:
            if len(self._range) < 2:
                raise ValueError(f"{bounds!r} leaves {name} no choice. A range excludes its end.")
            is_inside = all(x.is_integer() and int(x) in self._range for x in start.flat)
            # The search is over the index, and every index owns an interval of the same width.
            low, high = np.full(self.shape, -0.5), np.full(self.shape, len(self._range) - 0.5)
            self._unit = np.maximum((high - low) / _UNITS_IN_RANGE, _LEAST_INTEGER_UNIT)
        if not is_inside:
            raise ValueError(
                f"The default {name}={default!r} is outside its bounds, {bounds!r}. Widen them, or start "
                f"elsewhere with functools.partial(controller, {name}=...)."
            )
        self._middle = (low + high) / 2
        self.extent = np.ravel((high - low) / 2 / self._unit)

    def _real_bounds(self, bounds: object) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise TypeError(
                f"The bounds of {self.name} must be (low, high), or a range for integers, not {bounds!r}."
            )
        sides = [_numbers(side, f"A bound of {self.name}") for side in bounds]
        if any(side.shape not in ((), self.shape) for side in sides):
            raise ValueError(
                f"Each bound of {self.name} must be one number, or have the default's shape, {self.shape}."
            )
        low, high = (np.broadcast_to(side, self.shape) for side in sides)
        if (low >= high).any():
            raise ValueError(f"The bounds of {self.name} must have low < high, not {bounds!r}.")
        return low, high

    def _warped(self, values: np.ndarray) -> np.ndarray:
        return np.log(values, out=np.array(values), where=self._is_logarithmic)

    def coordinates(self, value: ArrayLike) -> np.ndarray:
        """Return the coordinates of a value, flat: the inverse of :meth:`value`."""
        values = np.array(value, dtype=float)
        if self._range is None:
            position = self._warped(values)
        else:
            position = (values - self._range.start) / self._range.step
        return np.ravel((position - self._middle) / self._unit)

    def value(self, coordinates: np.ndarray) -> Any:
        """Return the argument: an array where the default is one, and otherwise Python numbers or lists."""
        position = np.asarray(self._middle + self._unit * coordinates.reshape(self.shape))
        if self._range is None:
            values = np.exp(position, out=position, where=self._is_logarithmic)
            size = np.where(self._is_logarithmic, values, self._high - self._low)
            decimals = _DIGITS - 1 - np.floor(np.log10(size)).astype(int)
            rounded = [
                round(x, n) for x, n in zip(values.ravel().tolist(), decimals.ravel().tolist(), strict=True)
            ]
            values = np.clip(np.reshape(rounded, self.shape), self._low, self._high)
        else:
            index = np.clip(np.rint(position), 0, len(self._range) - 1).astype(int)
            values = self._range.start + self._range.step * index
        return np.asarray(values) if isinstance(self.default, np.ndarray) else values.tolist()


class ControllerParameters(Parameterization):
    """The keyword arguments of a controller, within their bounds. The search starts at their defaults."""

    def __init__(
        self, controller: Controller, action_space: Space, bounds: Mapping[str, Bounds] | None
    ) -> None:
        bounds = _checked_names(controller, bounds)
        self._controller = controller
        self._action_space = action_space
        defaults = controller.defaults()
        self._parameters = [_Parameter(name, defaults[name], each) for name, each in bounds.items()]
        self.extent = np.concatenate([parameter.extent for parameter in self._parameters])
        self.size = len(self.extent)
        self._splits = np.cumsum([len(parameter.extent) for parameter in self._parameters])[:-1]

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        return self.vector(ControllerPolicy(self._controller, self._action_space))

    def _arguments(self, vector: np.ndarray) -> dict[str, Any]:
        parts = zip(self._parameters, np.split(vector.astype(float), self._splits), strict=True)
        return {parameter.name: parameter.value(part) for parameter, part in parts}

    def policy(self, vectors: np.ndarray) -> ControllerPolicy:
        members = [self._arguments(vector) for vector in np.atleast_2d(vectors)]
        return ControllerPolicy(self._controller, self._action_space, members)

    def vector(self, policy: Policy) -> np.ndarray:
        assert isinstance(policy, ControllerPolicy)
        values = policy.parameters[0]
        return np.concatenate(
            [each.coordinates(values.get(each.name, each.default)) for each in self._parameters]
        )

    def describe(self, vector: np.ndarray) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._arguments(vector).items())

    def columns(self, vector: np.ndarray) -> dict[str, float]:
        return {
            f"parameter_{name}{list(index) if index else ''}": float(entry)
            for name, value in self._arguments(vector).items()
            for index, entry in np.ndenumerate(value)
        }


def _checked_names(controller: Controller, bounds: Mapping[str, Bounds] | None) -> Mapping[str, Bounds]:
    """Raise unless ``bounds`` is a dict of some of the controller's keyword arguments that have defaults."""
    if not controller.takes_parameters:
        raise TypeError(
            "CCE tunes the keyword arguments of a function or a class, and this controller is an instance. "
            "Pass its class, or functools.partial(Class, ...) to start from other values."
        )
    defaults = controller.defaults()
    if not isinstance(bounds, Mapping) or not bounds:
        raise TypeError(
            "CCE needs parameters={name: (low, high)}, the bounds of the controller's keyword arguments that "
            f"it is to tune. Those with a default are: {', '.join(defaults) or 'none'}."
        )
    for name in bounds:
        if name not in defaults and (name in inspect.signature(controller.source).parameters or not defaults):
            raise ValueError(
                f"The controller has no default for {name!r} to start from. Give it one, or pass "
                f"functools.partial(controller, {name}=...)."
            )
        checks.choice("parameter", name, list(defaults))
    return bounds


def encode_bounds(bounds: Mapping[str, Bounds]) -> list[list[Any]]:
    """Return the bounds as JSON values, in their order, which is that of the search's coordinates."""
    return [
        [name, each.start, each.stop, each.step]
        if isinstance(each, range)
        else [name, *(np.asarray(side, dtype=float).tolist() for side in each)]
        for name, each in bounds.items()
    ]


def decode_bounds(stored: list[list[Any]]) -> dict[str, Bounds]:
    """Invert :func:`encode_bounds`."""
    return {
        name: range(*numbers) if len(numbers) == 3 else (numbers[0], numbers[1]) for name, *numbers in stored
    }
