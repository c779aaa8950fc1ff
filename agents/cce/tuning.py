"""Tune a controller's keyword arguments: their parameterisation, and the learner that searches it."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from agents.base import checks
from agents.base.state import Declaration, Stateful
from agents.cce.learner import PairLearner
from agents.cce.parameterizations import Parameterization
from agents.cce.settings import CCESettings
from agents.learning.learner import Plan
from agents.policies.controllers import Controller, ControllerPolicy
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance, EpisodeFunction
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.sampler import Sampler

Bounds = tuple[ArrayLike, ArrayLike] | range
"""``(low, high)`` for a real parameter, or a ``range`` for an integer one."""

_UNITS_IN_RANGE = 8  # the first samples then stay near a start that already works
_LEAST_INTEGER_UNIT = 0.5  # in steps of the range; any less, and the first samples would seldom differ
_LOGARITHMIC_RATIO = 100  # positive bounds so far apart say that the order of magnitude is unknown
_DIGITS = 4  # the printed numbers are then the very ones that were certified

# A run that expects less than one failure at its target cannot measure its margin. It keeps one in the
# parameters instead: its samples stay further apart, and one that fails counts for more. Each pair below
# has the value for the first of _FEW_FAILURES or fewer, and that for the second or more.
_FEW_FAILURES = (0.8, 1.6)
_LEAST_DEVIATION = (0.35, 0.0)
_SPLIT_WEIGHT = (0.5, 0.2)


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


class FailedEpisodes(Stateful):
    """The seeds of recent episodes in which a sample broke one chance constraint.

    A rare failure is mostly decided by the episode: a hot day, a strong gust. Fresh episodes meet one too
    seldom to steer a small budget, so the search plays these seeds again. Replays show which way is safer,
    and how many of the seeds still fail. That number, over all recent fresh seeds, estimates the chance.
    """

    saved: ClassVar[Declaration] = {"drawn": "drawn", "window_start": "_window_start"}
    resizable: ClassVar[Declaration] = {
        "seeds": "seeds",
        "found_at": "_found_at",
        "priorities": "_priorities",
        "failing": "_failing",
    }

    _MOST_FAILING = 18
    """The window ends after so many failing seeds, so that a few iterations replay them all."""
    _LEAST_PRIORITY = 0.05
    """A seed that has stopped failing is still replayed at times, in case the search grows bolder."""
    _RATE = 0.5
    """The newest replay's weight in what is known of a seed."""

    def __init__(self, limit: float) -> None:
        self._longest_window = 2 * self._MOST_FAILING / limit if limit else math.inf
        self.drawn = 0
        self._window_start = 0
        self.seeds = np.zeros(0, dtype=np.int64)
        self._found_at = np.zeros(0, dtype=np.int64)
        self._priorities = np.zeros(0)
        self._failing = np.zeros(0)

    def chance(self) -> float:
        """Estimate the probability that the search's mean fails on a fresh episode."""
        # The search has fitted itself to these very seeds, so a few failures stand for one more unseen.
        failing = float(self._failing.sum())
        return (failing + min(failing, 1)) / max(self.drawn - self._window_start, 1)

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw indices of :attr:`seeds`, most often those that have failed lately."""
        weights = self._priorities + self._LEAST_PRIORITY
        return rng.choice(len(weights), count, p=weights / weights.sum())

    def update(self, indices: np.ndarray, failures: np.ndarray, split: float) -> None:
        """Take in replays.

        Args:
            failures: For each, how many samples of the pair failed.
            split: The share of a failure of the mean that it counts as, if only one of them did.
        """
        for index, count in zip(indices, failures, strict=True):
            self._priorities[index] += self._RATE * (count / 2 - self._priorities[index])
            self._failing[index] += self._RATE * ((0, split, 1)[count] - self._failing[index])

    def add(self, seeds: np.ndarray, failures: np.ndarray, split: float) -> None:
        """Take in fresh episodes, as in :meth:`update`, and forget the seeds that have left the window."""
        new = np.flatnonzero(failures)
        found_at = np.concatenate([self._found_at, self.drawn + new])
        failing = np.concatenate([self._failing, np.where(failures[new] == 1, split, 1)])
        self.drawn += len(seeds)

        surplus = found_at[np.cumsum(failing[::-1])[::-1] > self._MOST_FAILING]
        earliest = max(self.drawn - self._longest_window, surplus.max(initial=-1) + 1)
        self._window_start = int(max(self._window_start, earliest))
        kept = found_at >= self._window_start
        self.seeds = np.concatenate([self.seeds, seeds[new]])[kept]
        self._priorities = np.concatenate([self._priorities, failures[new] / 2])[kept]
        self._found_at = found_at[kept]
        self._failing = failing[kept]


class TuningLearner(PairLearner):
    """The paired search for few parameters and few episodes. It replays those that broke a chance."""

    saved: ClassVar[Declaration] = {"failed": "_failed"}

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: CCESettings,
        parameterization: Parameterization,
        objective: EpisodeFunction | None,
    ) -> None:
        super().__init__(sampler, rng, settings, parameterization, objective)
        self._failed = {
            name: FailedEpisodes(constraint.limit)
            for name, constraint in self.problem.constraints.items()
            if isinstance(constraint, Chance) and settings.common_starts
        }

    def mean_copies(self, population: int) -> int:
        needs_copies = len(self._failed) < len(self.problem.constraints)
        return super().mean_copies(population) if needs_copies else 0

    def population(self, plan: Plan) -> int:
        """A few pairs span a few parameters, so the budget goes to more iterations than for a network."""
        if self.settings.population is not None:
            return self.settings.population
        pairs = 6 if plan.episodes is None else int(np.clip(round(0.17 * math.sqrt(plan.episodes)), 3, 24))
        return 2 * pairs + self.mean_copies(2 * pairs)

    def iteration_episodes(self, plan: Plan) -> int:
        return super().iteration_episodes(plan) + self.population(plan) * len(self._failed)

    def _targets(self, plan: Plan, progress: float) -> np.ndarray:
        """Return each constraint's cost target, were it a chance."""
        limits = self.problem.limits
        return plan.cost_target(limits, np.sqrt(np.abs(limits * (1 - limits))), progress)

    def _visible_failures(self, plan: Plan, progress: float) -> float:
        """Return how many of the whole run's fresh seeds a policy on its rarest target would fail."""
        if plan.episodes is None or not self._failed:
            return math.inf
        each = self.episodes_each(plan)
        to_come = (1 - progress) * plan.episodes * each / (each + len(self._failed)) / 2
        targets = dict(zip(self.problem.constraints, self._targets(plan, progress), strict=True))
        return min(targets[name] * (failed.drawn + to_come) for name, failed in self._failed.items())

    def final_deviation(self, plan: Plan, progress: float) -> float:
        least = np.interp(self._visible_failures(plan, progress), _FEW_FAILURES, _LEAST_DEVIATION)
        return max(self.settings.final_deviation, min(float(least), self.settings.deviation))

    def estimate_constraints(
        self, samples: np.ndarray, seeds: np.ndarray, batch: EpisodeBatch, plan: Plan, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        problem = self.problem
        pairs = len(samples) // 2
        replays = {
            name: self._replay(samples, name) for name, each in self._failed.items() if len(each.seeds)
        }
        constraints, errors = super().estimate_constraints(samples, seeds, batch, plan, progress)

        targets = self._targets(plan, progress)
        split = float(np.interp(self._visible_failures(plan, progress), _FEW_FAILURES, _SPLIT_WEIGHT))
        fresh = problem.terms(problem.values(batch))[:, : seeds.size].astype(int)
        for row, name in enumerate(problem.constraints):
            if (failed := self._failed.get(name)) is None:
                continue
            if name in replays:
                indices, excess = replays[name]
                failed.update(indices, np.count_nonzero(excess, axis=0), split)
                # The worse of a pair counts as one more failure, even where both fail.
                constraints[row] += (excess > excess[::-1]).ravel() / seeds.shape[1]
            failed.add(seeds[:pairs].ravel(), fresh[row].reshape(2, -1).sum(axis=0), split)
            # The error is relative, since a rare event's standard deviation dwarfs any miss of its target.
            relative_error = (failed.chance() - targets[row]) / max(targets[row], 1e-9)
            errors[row] = self.settings.max_error * min(relative_error, 1)
        return constraints, errors

    def _replay(self, samples: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Play each pair on a failed seed.

        Returns:
            The seeds' indices, and how far each episode was over the threshold, (2, pairs).
        """
        chance = self.problem.constraints[name]
        assert isinstance(chance, Chance)
        indices = self._failed[name].sample(self.rng, len(samples) // 2)
        seeds = np.tile(self._failed[name].seeds[indices], 2)[:, None]
        batch = self.sampler.run(self.parameterization.policy(samples), seeds)
        values = self.problem.values(batch)[list(self.problem.constraints).index(name)]
        return indices, np.maximum(values - chance.threshold, 0).reshape(2, -1)
