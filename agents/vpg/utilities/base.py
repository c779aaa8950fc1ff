"""Base classes: a utility, a sum of utilities, a torch function, and a utility with a Fenchel conjugate."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from agents.base import checks
from agents.vpg.occupancy import Occupancy, PseudoReward

if TYPE_CHECKING:
    from cvxpy import Expression
    from torch import Tensor

TorchFunction = Callable[["Tensor"], "Tensor"]
Statistic = TypeVar("Statistic", float, np.ndarray)


class Utility(ABC):
    """A concave function of a policy's :class:`Occupancy`, to be maximised.

    A subclass defines :meth:`value` and :meth:`gradient`. Utilities add, and scale by numbers from 0 up.

    Attributes:
        cost_names: The named costs that it reads. The plain cost is always there if it is reported.
        reads_measure: False if it depends on reward and costs alone, and so needs no features.
    """

    cost_names: tuple[str, ...] = ()
    reads_measure = True
    __array_ufunc__ = None  # so that a NumPy number on the left defers to __rmul__

    @abstractmethod
    def value(self, occupancy: Occupancy) -> float:
        """Return the utility of this occupancy: the paper's F."""

    @abstractmethod
    def gradient(self, occupancy: Occupancy) -> np.ndarray | PseudoReward:
        """Return the derivative by ``occupancy.measure``, of its shape or with one value for each state.

        A utility that also reads the reward or a cost returns a :class:`PseudoReward`.
        """

    def expression(self, occupancy: Occupancy) -> "Expression":
        """Return :meth:`value` for an occupancy of cvxpy expressions. Only the exact optimum needs this."""
        raise ValueError(
            f"The optimum of {self!r} needs it in cvxpy's terms: give its class an expression(occupancy) "
            "method. Without one, Problem.gap_bound(policy) still bounds the distance to the optimum."
        )

    def pseudo_reward(self, occupancy: Occupancy) -> PseudoReward:
        """Return :meth:`gradient` as a :class:`PseudoReward`, after checking its shape and values."""
        gradient = self.gradient(occupancy)
        z = gradient if isinstance(gradient, PseudoReward) else PseudoReward(gradient)
        table = np.asarray(z.table, dtype=float)
        shape = occupancy.measure.shape
        if len(shape) == 2 and table.shape == shape[:1]:
            table = table[:, None]
        by_state = len(shape) >= 2 and table.shape == (shape[0], 1)
        if table.shape not in (shape, ()) and not by_state:
            raise ValueError(
                f"The gradient of {self!r} has shape {table.shape}, but the measure has {shape}."
            )
        if not np.isfinite(table.sum() + z.reward + sum(z.costs.values())):
            raise ValueError(
                f"The gradient of {self!r} is NaN or infinite. Parts of a measure can be exactly 0, "
                "so add a small number inside any logarithm or root."
            )
        return PseudoReward(table, z.reward, z.costs)

    @property
    def terms(self) -> Sequence[tuple[float, "Utility"]]:
        """The weights and parts of which this is the sum."""
        return [(1.0, self)]

    def __add__(self, other: "UtilityLike") -> "Utility":
        return Sum([*self.terms, *as_utility(other).terms])

    def __radd__(self, other: "UtilityLike | int") -> "Utility":
        # The built-in sum() starts from 0.
        return self if isinstance(other, int) and other == 0 else as_utility(other) + self

    def __mul__(self, weight: float) -> "Utility":
        if checks.number("A utility's weight", weight) < 0:
            raise ValueError(
                f"A utility's weight must be at least 0, not {weight}: the negative of a concave function "
                "is not concave. The distances to a demonstration are negated already."
            )
        return Sum([(weight * own, part) for own, part in self.terms])

    __rmul__ = __mul__

    def __neg__(self) -> "Utility":
        return -1 * self

    def __sub__(self, other: "UtilityLike") -> "Utility":
        return self + -as_utility(other)

    def __repr__(self) -> str:
        return type(self).__name__


class Sum(Utility):
    """A weighted sum of utilities."""

    def __init__(self, terms: Sequence[tuple[float, Utility]]) -> None:
        self._terms = [(float(weight), part) for weight, part in terms]
        self.cost_names = tuple(name for _, part in terms for name in part.cost_names)
        self.reads_measure = any(part.reads_measure for _, part in terms)

    @property
    def terms(self) -> Sequence[tuple[float, Utility]]:
        return self._terms

    def value(self, occupancy: Occupancy) -> float:
        return sum(weight * float(part.value(occupancy)) for weight, part in self.terms)

    def gradient(self, occupancy: Occupancy) -> PseudoReward:
        return sum((weight * part.pseudo_reward(occupancy) for weight, part in self.terms), PseudoReward())

    def expression(self, occupancy: Occupancy) -> "Expression":
        return sum(weight * part.expression(occupancy) for weight, part in self.terms)

    def __repr__(self) -> str:
        return " + ".join(
            repr(part) if weight == 1 else f"{weight:g} * {part!r}" for weight, part in self.terms
        )


class TorchUtility(Utility):
    """A function from the measure, as a torch tensor, to one number. Autograd supplies the gradient."""

    def __init__(self, function: TorchFunction) -> None:
        checks.require("torch", "baselines", "A utility given as a function")
        self._function = function

    def _call(self, occupancy: Occupancy) -> tuple["Tensor", "Tensor"]:
        import torch

        measure = torch.tensor(occupancy.measure, dtype=torch.float64, requires_grad=True)
        with torch.enable_grad():
            result = self._function(measure)
        if not (isinstance(result, torch.Tensor) and result.numel() == 1 and result.requires_grad):
            raise TypeError(
                f"The utility {self!r} must compute one number from its argument with torch operations, "
                f"not {result!r}."
            )
        return result, measure

    def value(self, occupancy: Occupancy) -> float:
        result, _ = self._call(occupancy)
        return result.item()

    def gradient(self, occupancy: Occupancy) -> np.ndarray:
        import torch

        result, measure = self._call(occupancy)
        (gradient,) = torch.autograd.grad(result, measure)
        return gradient.numpy()

    def __repr__(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)


UtilityLike = Utility | TorchFunction


def as_utility(utility: object) -> Utility:
    """Return a utility as it is, and wrap a torch function as one."""
    if isinstance(utility, Utility):
        return utility
    if isinstance(utility, type):
        raise TypeError(f"Pass an instance of the utility, {utility.__name__}(), not its class.")
    if not callable(utility):
        raise TypeError(
            f"A utility is an agents.vpg.Utility, such as Entropy(), or a torch function; not {utility!r}."
        )
    return TorchUtility(utility)


class DualUtility(Utility, Generic[Statistic]):
    """A utility ``F = f(u)`` of a statistic ``u`` that is linear in the occupancy, with f's conjugate.

    F's own conjugate is minus infinity off the subspace ``z = lift(y)`` and ``f*(y)`` on it, so Algorithm 1
    moves the dual variable ``y``. ``like`` is any occupancy with the task's shapes and discount.
    """

    @abstractmethod
    def statistic(self, occupancy: Occupancy) -> Statistic:
        """Return u."""

    @abstractmethod
    def lift(self, y: Statistic, like: Occupancy) -> PseudoReward:
        """Return the pseudo-reward whose total is ``<y, u>`` for every occupancy."""

    @abstractmethod
    def function(self, u: Statistic, like: Occupancy) -> float:
        """Return f(u)."""

    @abstractmethod
    def slope(self, u: Statistic, like: Occupancy) -> Statistic:
        """Return a supergradient of f at u."""

    @abstractmethod
    def conjugate(self, y: Statistic, like: Occupancy) -> float:
        """Return ``f*(y) = inf_u <y, u> - f(u)``, for a y that :meth:`project` leaves alone."""

    @abstractmethod
    def conjugate_slope(self, y: Statistic, like: Occupancy) -> Statistic:
        """Return a supergradient of f* at y."""

    @abstractmethod
    def project(self, y: Statistic, like: Occupancy) -> Statistic:
        """Return the nearest y at which f* is finite: the projection in update B.1."""

    def dual_scale(self, y: Statistic) -> Statistic | float:
        """Return the size of a large change in y, which is the unit of ``dual_step_size``."""
        return 1.0

    def precondition(self, direction: Statistic, norms: Statistic) -> Statistic:
        """Return AdaGrad's step, given the root of each entry's summed squared directions."""
        return direction / norms

    @abstractmethod
    def arguments(self) -> dict[str, object]:
        """Return the constructor's arguments as arrays and JSON values."""

    def value(self, occupancy: Occupancy) -> float:
        return float(self.function(self.statistic(occupancy), occupancy))

    def gradient(self, occupancy: Occupancy) -> PseudoReward:
        return self.lift(self.slope(self.statistic(occupancy), occupancy), occupancy)

    def __repr__(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self.arguments().items() if isinstance(v, str | float))
        return f"{type(self).__name__}({', '.join(shown)})"


def real_array(name: str, value: ArrayLike, dimensions: Sequence[int]) -> np.ndarray:
    """Copy a user's array, and check that it is finite and has one of the given numbers of axes."""
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers.") from error
    if array.ndim not in dimensions or array.size == 0:
        raise ValueError(
            f"{name} must have {' or '.join(map(str, dimensions))} axes, not shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers only.")
    return array


def broadcast_shape(name: str, shape: tuple[int, ...], like: Occupancy) -> tuple[int, ...]:
    """Return the shape in which values for each state, or for each entry, broadcast over the measure."""
    full = like.measure.shape
    if shape not in (full, full[:1]):
        fitting = " or ".join(map(str, dict.fromkeys([full[:1], full])))
        raise ValueError(f"{name} is for shape {shape}, but this task needs {fitting}.")
    return shape + (1,) * (len(full) - len(shape))


def project_to_simplex(points: np.ndarray, floor: float | np.ndarray = 0.0) -> np.ndarray:
    """Return the nearest distributions, along the last axis, with no probability under ``floor``."""
    size = points.shape[-1]
    descending = -np.sort(-points, axis=-1) - floor
    shifts = (descending.cumsum(axis=-1) - (1 - size * floor)) / np.arange(1, size + 1)
    return np.maximum(points - shifts.max(axis=-1, keepdims=True), floor)


def cvxpy() -> ModuleType:
    """Import cvxpy, or raise an error that names the extra to install."""
    return checks.require("cvxpy", "convex", "The optimum of a concave utility")
