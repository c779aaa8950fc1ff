"""Constraints of a CMDP: a limit on the mean, the chance of excess, or the CVaR of an episode's value."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np

from agents.base import checks
from agents.rollouts.episodes import Trajectory

EpisodeFunction = Callable[[Trajectory], float]


class Unstated(str):
    """The default of ``of``. It reads as ``"cost"``, unless the constraint has a reported cost's name."""


_UNSTATED = Unstated("cost")


def check_range(name: str, bounds: object) -> tuple[float, float]:
    """Check for a pair of the least and the greatest value."""
    if not isinstance(bounds, list | tuple | np.ndarray) or len(bounds) != 2:
        raise TypeError(f"{name} must be a pair (least, greatest), not {bounds!r}.")
    low = checks.number(f"the least value in {name}", bounds[0])
    return low, checks.number(f"the greatest value in {name}", bounds[1], at_least=low)


def apply(function: EpisodeFunction, trajectories: list[Trajectory], name: str) -> np.ndarray:
    """Call a user's function on each episode, and check that it returns one finite number."""
    values = np.array([function(trajectory) for trajectory in trajectories])
    if values.shape != (len(trajectories),) or values.dtype.kind not in "biuf":
        raise ValueError(f"The function for {name} must return one number for an episode.")
    if not np.isfinite(values).all():
        raise ValueError(f"The function for {name} returned NaN or an infinite value.")
    return values.astype(float)


@dataclass(frozen=True)
class Constraint:
    """The base class of :class:`Mean`, :class:`Chance` and :class:`CVaR`.

    Attributes:
        of: The value of an episode: ``"cost"`` for its total cost, a name for the total of that named
            cost, or a function of the :class:`Trajectory`. The default is the named cost that has the
            constraint's own name, if one is reported, and otherwise ``"cost"``.
        range: The least and the greatest that value can be. A cost's comes from the environment.
    """

    _: KW_ONLY
    of: str | EpisodeFunction = _UNSTATED
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.of, str) or callable(self.of)):
            raise TypeError(f"of= must be a cost's name or a function of a trajectory, not {self.of!r}.")
        if self.range is not None:
            object.__setattr__(self, "range", check_range("range", self.range))
        object.__setattr__(self, "limit", checks.number("limit", self.limit))  # type: ignore[attr-defined]

    @property
    def cost_key(self) -> str | None:
        """The ``info`` key whose total is bounded; None for a function."""
        if not isinstance(self.of, str):
            return None
        return "cost" if self.of == "cost" else f"cost_{self.of}"

    @property
    def edge(self) -> float:
        """The episode's value about which it is decided whether the limit holds."""
        return self.limit  # type: ignore[attr-defined]

    @property
    def deciding_share(self) -> float:
        """The share of episodes that decide whether the limit holds."""
        return 1.0

    def pivot(self, values: np.ndarray) -> float:
        """Return the ``t`` of :meth:`terms` to train with, given recent episodes. Only a CVaR has one."""
        return 0.0

    def terms(self, values: np.ndarray, t: float | None = None) -> np.ndarray:
        """Convert each episode's value to a term, such that the terms' mean estimates the statistic."""
        return values

    def deviation(self, terms: np.ndarray) -> float:
        """Return the standard deviation of a term for a policy at the limit, given a sample of terms."""
        return float(terms.std()) if len(terms) else 0.0

    def step_costs(self, so_far: np.ndarray, costs: np.ndarray, value_at_risk: float = 0.0) -> np.ndarray:
        """Return per-step costs that sum to the episode's term, up to a constant, for a policy gradient.

        Args:
            so_far: The cost's total before each step.
            costs: Each step's cost, discounted as in that total.
            value_at_risk: For a CVaR, its present estimate.
        """
        return costs

    def training_costs(
        self, so_far: np.ndarray, costs: np.ndarray, recent: np.ndarray, replayed: bool = False
    ) -> np.ndarray:
        """Return :meth:`step_costs` as a policy is to learn from them.

        Args:
            recent: The values of its recent episodes.
            replayed: Whether the steps are those of earlier policies.
        """
        return self.step_costs(so_far, costs, self.pivot(recent))


@dataclass(frozen=True)
class Mean(Constraint):
    """Limit the expected value of an episode: ``E[value] <= limit``.

    Args:
        limit: The greatest mean allowed.
    """

    limit: float


@dataclass(frozen=True)
class Chance(Constraint):
    """Limit the probability of a bad episode: ``P(value > threshold) <= limit``.

    Args:
        threshold: An episode is bad if its value is above this.
        limit: The greatest share of bad episodes allowed.
    """

    threshold: float
    limit: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("threshold", self.threshold)
        checks.number("the limit of a chance", self.limit, at_least=0, at_most=1)

    @property
    def edge(self) -> float:
        return self.threshold

    @property
    def deciding_share(self) -> float:
        return self.limit

    def terms(self, values: np.ndarray, t: float | None = None) -> np.ndarray:
        return (values > self.threshold).astype(float)

    def deviation(self, terms: np.ndarray) -> float:
        """It is known, however few bad episodes the sample holds."""
        return math.sqrt(self.limit * (1 - self.limit))

    def step_costs(self, so_far: np.ndarray, costs: np.ndarray, value_at_risk: float = 0.0) -> np.ndarray:
        return self.terms(so_far + costs) - self.terms(so_far)

    def training_costs(
        self, so_far: np.ndarray, costs: np.ndarray, recent: np.ndarray, replayed: bool = False
    ) -> np.ndarray:
        """Count each costly step past the threshold too, since a chance of 1 has no gradient.

        Their weight falls to 0 as the chance falls to its limit, so the optimum does not move. Replayed steps
        keep it all: most of the costly ones come from a time when every episode was bad.
        """
        chance = 1.0 if replayed or not len(recent) else float(self.terms(recent).mean())
        weight = (chance - self.limit) / (1 - self.limit) if chance > self.limit else 0.0
        return self.step_costs(so_far, costs) + weight * ((so_far > self.threshold) & (costs > 0))


@dataclass(frozen=True)
class CVaR(Constraint):
    """Limit the conditional value at risk: the mean value of the worst episodes.

    In Rockafellar and Uryasev's (2000) form, ``CVaR = min over t of E[t + max(value - t, 0) / tail]``. The
    minimum is at the value at risk, the ``1 - tail`` quantile.

    Args:
        tail: The share of episodes, those with the greatest values, that is averaged.
        limit: The greatest such average allowed.
    """

    tail: float
    limit: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("tail", self.tail, above=0, at_most=1)

    @property
    def deciding_share(self) -> float:
        return self.tail

    def pivot(self, values: np.ndarray) -> float:
        """Return the value at risk, but no more than the limit.

        No policy within the limit has a higher one, and above it there may be no gradient.
        """
        return min(self.value_at_risk(values), self.limit) if len(values) else 0.0

    def value_at_risk(self, values: np.ndarray) -> float:
        """Return the sample's value at risk. With any other ``t`` the terms' mean exceeds the CVaR."""
        return float(np.quantile(values, 1 - self.tail, method="inverted_cdf"))

    def terms(self, values: np.ndarray, t: float | None = None) -> np.ndarray:
        """Return ``t + max(value - t, 0) / tail``, by default with the sample's value at risk as ``t``."""
        t = self.value_at_risk(values) if t is None else t
        return t + np.maximum(values - t, 0) / self.tail

    def step_costs(self, so_far: np.ndarray, costs: np.ndarray, value_at_risk: float = 0.0) -> np.ndarray:
        return self.terms(so_far + costs, value_at_risk) - self.terms(so_far, value_at_risk)


AnyConstraint = Mean | Chance | CVaR
_KINDS: dict[str, type[AnyConstraint]] = {"mean": Mean, "chance": Chance, "cvar": CVaR}


def require_step_costs(constraints: Mapping[str, Constraint]) -> None:
    """Raise if a constraint is on a function of the whole episode, which no policy gradient here can use."""
    for name, constraint in constraints.items():
        if constraint.cost_key is None:
            raise ValueError(
                f"A gradient needs a cost that is paid step by step, and the constraint {name!r} is a "
                "function of the whole episode. State it with safe_envs.CMDPWrapper, or use agents.CCE."
            )


def kind(constraint: Constraint) -> str:
    """Return ``"mean"``, ``"chance"`` or ``"cvar"``."""
    return next(name for name, cls in _KINDS.items() if isinstance(constraint, cls))


def encode(constraint: Constraint) -> dict[str, Any]:
    """Convert a constraint to JSON values. A function, which no file can hold, leaves ``of`` null."""
    stored = {field.name: getattr(constraint, field.name) for field in fields(constraint)}
    return {**stored, "kind": kind(constraint), "of": None if callable(constraint.of) else constraint.of}


def decode(stored: Mapping[str, Any]) -> AnyConstraint | None:
    """Undo :func:`encode`. Returns None for a constraint whose function has to be given back."""
    arguments = dict(stored)
    cls = _KINDS[arguments.pop("kind")]
    return None if arguments["of"] is None else cls(**arguments)


def limits_key(constraints: Iterable[Mapping[str, Any]], cost_gamma: float) -> str:
    """Return the key of a set of encoded limits in a file's ``error_left``. Names and ranges do not count."""
    limits = [
        [each["kind"], each["of"] or "", *(float(each.get(key, 0)) for key in ("limit", "threshold", "tail"))]
        for each in constraints
    ]
    return json.dumps([float(cost_gamma), *sorted(limits)])
