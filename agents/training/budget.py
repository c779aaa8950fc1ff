"""How much a call of ``learn`` may spend, in steps, episodes or seconds, and how much it has spent."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from agents.base import checks
from agents.rollouts.sampler import StepCounter


class BudgetError(ValueError):
    """The budget is too small to train, or to certify."""


def read_budget(timesteps: float | None, episodes: float | None, seconds: float | None) -> tuple[str, float]:
    """Return the unit and the amount of the one budget that a user has given."""
    amounts = {"timesteps": timesteps, "episodes": episodes, "seconds": seconds}
    units = [unit for unit, amount in amounts.items() if amount is not None]
    if len(units) != 1:
        raise ValueError("Give exactly one budget: total_timesteps, total_episodes or total_seconds.")
    if seconds is not None:
        return "seconds", checks.number("total_seconds", seconds, above=0)
    return units[0], checks.count(f"total_{units[0]}", amounts[units[0]])


def least_amount(fits: Callable[[int], bool], too_small: float) -> int | None:
    """Return an amount that ``fits`` while the one below it does not, or None if none is in sight."""
    low = math.floor(too_small)
    high = 2 * low + 1
    while not fits(high):
        if high > 10**15:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high


class Budget:
    """An amount to spend from now on, as a step counter and the clock measure it.

    Args:
        unit: ``"timesteps"``, ``"episodes"`` or ``"seconds"``.
        earlier: The :meth:`reading` at which an interrupted run stopped.
    """

    def __init__(
        self, unit: str, amount: float, counter: StepCounter, earlier: Mapping[str, float] | None = None
    ) -> None:
        self.unit = unit
        self.amount = amount
        self._counter = counter
        self._zero = {name: now - (earlier or {}).get(name, 0) for name, now in self._now().items()}

    def _now(self) -> dict[str, float]:
        counter = self._counter
        return {"timesteps": counter.timesteps, "episodes": counter.episodes, "seconds": time.perf_counter()}

    def reading(self) -> dict[str, float]:
        """Return what has been spent, in each unit."""
        return {name: now - self._zero[name] for name, now in self._now().items()}

    @property
    def spent(self) -> float:
        return self.reading()[self.unit]

    @property
    def remaining(self) -> float:
        return max(self.amount - self.spent, 0)

    def per_episode(self, length: float) -> float:
        """Return what an episode of that length takes of this budget. Time is not known ahead, and is 0."""
        return {"timesteps": length, "episodes": 1, "seconds": 0}[self.unit]

    def affordable_episodes(self, amount: float, length: float) -> int:
        """Return the episodes that ``amount`` pays for, at that length or at the pace so far."""
        if self.unit == "seconds":
            reading = self.reading()
            episodes = reading["episodes"] or reading["timesteps"] / length
            return int(amount * episodes / reading["seconds"])
        return int(amount // self.per_episode(length))

    @contextmanager
    def stopping_at(self, amount: float) -> Iterator[None]:
        """Under a budget of steps, have the sampler abandon episodes before ``spent`` passes ``amount``."""
        if self.unit == "timesteps":
            self._counter.ceiling = self._zero["timesteps"] + amount
        try:
            yield
        finally:
            self._counter.ceiling = math.inf

    def state(self) -> dict[str, Any]:
        """Return the budget and what has been spent, for a saved file."""
        return {"budget": {"unit": self.unit, "amount": self.amount}, "spent": self.reading()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], counter: StepCounter) -> "Budget":
        """Go on from a :meth:`state`."""
        return cls(state["budget"]["unit"], state["budget"]["amount"], counter, state["spent"])
