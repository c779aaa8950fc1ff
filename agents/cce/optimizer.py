"""Algorithm 1 of Wen and Topcu (2018), as an ask-and-tell optimiser that knows nothing of RL."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from agents.base import checks
from agents.base.state import Declaration
from agents.cce.elites import elite_weights, violation
from agents.cce.gaussian import Gaussian

MAX_POPULATION = 1_000_000


@dataclass(frozen=True, kw_only=True)
class EliteSettings:
    """The settings of Algorithm 1. Iterations are counted from l = 1.

    Attributes:
        population, growth: The l-th population has ``population * l ** growth`` samples.
        elite_fraction: rho.
        step, step_decay: alpha is ``step * l ** -step_decay``.
        mixing, mixing_decay: lambda, the plain sample moments' weight, is
            ``mixing * l ** -mixing_decay``.
        smoothing: epsilon of the smoothed indicator; 0 makes it sharp.
        objective_floor: The weights need a positive objective, so this lower bound is subtracted from it.
            By default it is the least value seen so far.
    """

    population: int = 200
    growth: float = 0.0
    elite_fraction: float = 0.2
    step: float = 0.3
    step_decay: float = 0.0
    mixing: float = 0.0
    mixing_decay: float = 0.6
    smoothing: float = 0.0
    objective_floor: float | None = None

    def __post_init__(self) -> None:
        self._check_population()
        for name in ("elite_fraction", "step"):
            checks.number(name, getattr(self, name), above=0, at_most=1)
        for name in ("growth", "step_decay", "mixing", "mixing_decay"):
            checks.number(name, getattr(self, name), at_least=0, at_most=1)
        checks.number("smoothing", self.smoothing, at_least=0)
        if self.objective_floor is not None:
            checks.number("objective_floor", self.objective_floor)

    def _check_population(self, least: int = 2) -> None:
        population = checks.count("population", self.population, at_least=least, at_most=MAX_POPULATION)
        object.__setattr__(self, "population", population)


def _finite(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> np.ndarray:
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers only.")
    if shape is None:
        return array
    if array.ndim and array.shape != shape:
        raise ValueError(f"{name} must be one number or have shape {shape}, not {array.shape}.")
    return np.broadcast_to(array, shape).copy()


class Optimizer(Gaussian):
    """Maximises ``objective(x)`` subject to ``constraints(x) <= limits``, with a diagonal Gaussian.

    Args:
        mean, deviation: The first Gaussian. The deviation is one number, or one for each coordinate.
        limits: One for each constraint. With none, this is plain cross-entropy search.
        bounds: ``(low, high)``, to which samples are clipped.
        **settings: See :class:`EliteSettings`.

    Attributes:
        best, best_objective, best_is_feasible: The best feasible sample told so far, or else the least
            violating one. Where evaluations are noisy, trust ``mean`` instead.

    >>> optimizer = Optimizer(mean=[3.0], limits=[1], seed=0)  # the greatest x with x ** 2 <= 1
    >>> for _ in range(40):
    ...     x = optimizer.ask()[:, 0]
    ...     optimizer.tell(x, x**2)
    >>> optimizer.best.round(2)
    array([1.])
    """

    saved: ClassVar[Declaration] = {
        "deviation": "deviation",
        "iteration": "iteration",
        "least_seen": "_least_seen",
    }

    def __init__(
        self,
        mean: ArrayLike,
        deviation: ArrayLike = 1.0,
        limits: ArrayLike = (),
        *,
        bounds: tuple[ArrayLike, ArrayLike] | None = None,
        seed: int | np.random.Generator | None = None,
        **settings: Any,
    ) -> None:
        for name in settings:
            checks.choice("setting", name, [field.name for field in fields(EliteSettings)])
        self.settings = EliteSettings(**settings)
        super().__init__(_finite("mean", mean))
        if self.mean.ndim != 1 or not self.mean.size:
            raise ValueError(f"mean must be a vector, not of shape {self.mean.shape}.")
        self.deviation = _finite("deviation", deviation, self.mean.shape)
        if (self.deviation <= 0).any():
            raise ValueError("deviation must be above 0.")
        self.limits = _finite("limits", limits).ravel()
        self._bounds = None
        if bounds is not None:
            low, high = self._bounds = [_finite("bounds", side, self.mean.shape) for side in bounds]
            if (low > high).any():
                raise ValueError("bounds must be (low, high), with low <= high.")
        is_generator = isinstance(seed, np.random.Generator)
        self._rng = np.random.default_rng(seed if is_generator else checks.seed_or_entropy(seed))
        self.iteration = 0
        self._least_seen = math.inf
        self._samples: np.ndarray | None = None
        self.best, self.best_objective, self._best_excess = self.mean.copy(), -math.inf, math.inf

    @property
    def best_is_feasible(self) -> bool:
        return self._best_excess == 0

    @property
    def population(self) -> int:
        """The number of samples that the next :meth:`ask` returns."""
        return math.ceil(self.settings.population * (self.iteration + 1) ** self.settings.growth)

    def _sample(self, rng: np.random.Generator) -> np.ndarray:
        samples = self.mean + self.draw(rng, self.population, self.deviation)
        return samples if self._bounds is None else np.clip(samples, *self._bounds, out=samples)

    def ask(self) -> np.ndarray:
        """Samples to evaluate, of shape (population, dimension)."""
        self._samples = self._sample(self._rng)
        return self._samples.copy()

    def tell(self, objective: ArrayLike, constraints: ArrayLike = ()) -> None:
        """Update from the last samples' objective (population,) and constraints (population, limits)."""
        if self._samples is None:
            raise ValueError("Call ask() before each tell().")
        samples, settings, size = self._samples, self.settings, len(self._samples)
        g, h = _finite("objective", objective), _finite("constraints", constraints)
        if g.shape != (size,):
            raise ValueError(f"objective must have shape ({size},), a value for each sample, not {g.shape}.")
        wanted = (size, len(self.limits))
        if h.shape != wanted and not (len(self.limits) < 2 and h.shape == (size * len(self.limits),)):
            raise ValueError(f"constraints must have shape {wanted}, a column for each limit, not {h.shape}.")
        h = h.reshape(wanted)
        weights = elite_weights(
            self._positive(g), violation(h, self.limits), settings.elite_fraction, settings.smoothing
        )
        self._remember_best(samples, g, h)

        # Equation 3, for the moments of x - mean: the same update, with no cancellation in the variance.
        self.iteration += 1
        alpha = settings.step * self.iteration**-settings.step_decay
        mixing = settings.mixing * self.iteration**-settings.mixing_decay
        weights = alpha * weights + (1 - alpha) * mixing / size
        offsets = samples - self.mean
        first = self._move(weights, offsets)
        second = weights @ offsets**2 + (1 - alpha) * (1 - mixing) * self.deviation**2
        self.deviation = np.sqrt(np.maximum(second - first**2, 0))
        self._samples = None

    def _positive(self, objective: np.ndarray) -> np.ndarray:
        floor = self.settings.objective_floor
        if floor is None:
            floor = self._least_seen = min(self._least_seen, float(objective.min()))
        elif objective.min() < floor:
            raise ValueError(
                f"An objective of {objective.min():g} is below objective_floor={floor:g}. Lower it."
            )
        shifted = objective - floor
        return np.maximum(shifted, 1e-9 * shifted.max() or 1.0)

    def _remember_best(self, samples: np.ndarray, objective: np.ndarray, constraints: np.ndarray) -> None:
        excess = np.maximum(constraints - self.limits, 0).sum(axis=1)
        i = np.lexsort((-objective, excess))[0]
        if (excess[i], -objective[i]) < (self._best_excess, -self.best_objective):
            self.best, self.best_objective = samples[i].copy(), float(objective[i])
            self._best_excess = float(excess[i])
