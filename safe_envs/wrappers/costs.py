"""How costs are named, declared and kept in ``info``. The wrappers share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.limits import CostLimit, CostRange

_Value = TypeVar("_Value")

PLAIN = ""
"""The name of a cost that has none."""


class Transition(NamedTuple):
    """One step, as a cost function sees it. In a vector environment each field is a batch.

    ``obs`` and ``action`` are copies from before the step, which the environment cannot have changed.
    """

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    info: dict[str, Any]


Cost: TypeAlias = Callable[[Transition], Any] | str
Ranges: TypeAlias = Sequence[float] | Mapping[str, Sequence[float]]


def cost_key(name: str) -> str:
    """The ``info`` key of a step's cost. ``"episode_"`` before it gives the key of the running total."""
    return f"cost_{name}" if name else "cost"


def reported_keys(info: Info) -> list[str]:
    """The keys of the costs in ``info``: the plain one, and each named one that has its running total."""
    return [
        key for key in info if key == "cost" or (str(key).startswith("cost_") and f"episode_{key}" in info)
    ]


def read_cost(info: Info, name: str = PLAIN) -> Any:
    """A cost from ``info``. A missing cost is an error, never a zero."""
    key = cost_key(name)
    if key not in info:
        raise ValueError(
            f"The environment's info has no {key!r}, only {sorted(map(str, info))}. "
            "Give it that cost with safe_envs.CMDPWrapper."
        )
    return info[key]


def without_costs(info: Info) -> Info:
    """A copy of ``info`` without its costs, their running totals and their masks."""
    stale = {prefix + key for key in reported_keys(info) for prefix in ("", "_", "episode_", "_episode_")}
    return {key: value for key, value in info.items() if key not in stale}


def cost_entries(costs: dict[str, Any], totals: dict[str, Any]) -> Info:
    """The ``info`` entries for a step's costs and the episode's totals, both by name."""
    entries = {"cost": sum(costs.values()), "episode_cost": sum(totals.values())}
    for name in costs:
        entries[cost_key(name)], entries[f"episode_{cost_key(name)}"] = costs[name], totals[name]
    return entries


def by_name(value: _Value | Mapping[str, _Value]) -> dict[str, _Value]:
    """A dict by name as it is, and one value under the name ``PLAIN``."""
    return dict(value) if isinstance(value, Mapping) else {PLAIN: value}


def label(name: str) -> str:
    """How a message refers to a cost."""
    return f"The cost {name!r}" if name else "The cost"


def as_float(name: str, value: Any) -> float:
    """A step's cost as a NumPy float: from a number, a boolean, or an array that holds one of them."""
    if not isinstance(value, float | int):
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "fiub":
            raise ValueError(f"{label(name)} must be one number for each step, not {value!r}.")
        value = array.item()
    if not math.isfinite(value):
        raise ValueError(f"{label(name)} must be finite, not {value} (NaN and infinity cannot be summed).")
    return np.float64(value)


class CostModel:
    """The checked arguments of a CMDP wrapper."""

    def __init__(self, cost: Any, cost_limit: Any, cost_range: Any, step_cost_range: Any) -> None:
        self.costs: dict[str, Cost] = by_name(cost)
        if isinstance(cost, Mapping) and not (cost and all(isinstance(name, str) and name for name in cost)):
            raise ValueError(f"cost needs at least one entry, each with a name in text, not {cost!r}.")
        for name, source in self.costs.items():
            if not (callable(source) or isinstance(source, str)):
                raise TypeError(
                    f"{label(name)} must be a function of the transition or an info key, not {source!r}."
                )
        self.relays = any(isinstance(key, str) and "cost" in key for key in self.costs.values())
        self.limit: CostLimit | None = self._shaped(self._for_each("cost_limit", cost_limit, _checks.number))
        self._ranges = self._for_each("cost_range", cost_range, _checks.interval)
        self._step_ranges = self._for_each("step_cost_range", step_cost_range, _checks.interval)

    def episode_range(self, max_steps: int | None) -> CostRange | None:
        """The declared ranges, and for the other costs what their step ranges add up to."""
        ranges = {}
        if max_steps is not None:
            for name, (low, high) in self._step_ranges.items():  # an episode may end after one step
                ranges[name] = min(low, low * max_steps), max(high, high * max_steps)
        return self._shaped(ranges | self._ranges)

    def measure(self, name: str, transition: Transition) -> Any:
        """What the function or the ``info`` key of a cost gives, unchecked."""
        source = self.costs[name]
        if not isinstance(source, str):
            return source(transition)
        if source not in transition.info:
            raise ValueError(
                f"{label(name)} is to be read from info[{source!r}], but the environment's info has only "
                f"{sorted(map(str, transition.info))}."
            )
        return transition.info[source]

    def check_step_range(self, name: str, least: float, greatest: float) -> None:
        """Refuse a cost outside its declared range, since confidence bounds rest on that range."""
        low, high = self._step_ranges.get(name, (-math.inf, math.inf))
        if least < low or greatest > high:
            raise ValueError(
                f"{label(name)} was {least if least < low else greatest} in one step, outside its "
                f"step_cost_range of ({low:g}, {high:g}). Widen the range."
            )

    def _for_each(self, argument: str, value: Any, check: Callable[[str, Any], _Value]) -> dict[str, _Value]:
        if value is None:
            return {}
        if not isinstance(value, Mapping):
            if len(self.costs) > 1:
                raise ValueError(
                    f"There are several costs, so {argument} must be a dict by name, with keys among "
                    f"{list(self.costs)}, not {value!r}."
                )
            return {name: check(argument, value) for name in self.costs}
        if PLAIN in self.costs:
            raise ValueError(f"{argument} is a dict by name, but the cost has no name: make cost a dict too.")
        for name in value:
            _checks.choice(f"cost in {argument}", name, self.costs)
        return {name: check(f"{argument}[{name!r}]", value[name]) for name in self.costs if name in value}

    @staticmethod
    def _shaped(values: dict[str, Any]) -> Any:
        return values.get(PLAIN, values or None)
