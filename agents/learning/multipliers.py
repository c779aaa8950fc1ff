"""Lagrange multipliers: PI control of their logarithms, or else plain dual ascent."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.learning.costs import Excess

LOG_RANGE = (-4.0, 4.0)
"""Of a controlled multiplier. At either end, the cost or the reward has next to no say."""
FIRST = 0.5
_PROPORTIONAL_GAIN = 1.5
_INTEGRAL_GAIN = 12.0
"""Over a whole run. A lasting error takes a multiplier through its range in about half of one."""
_SMOOTHING, _SMOOTHED_SHARE = 0.2, 0.02
"""The proportional term reads the mean error of about five updates, since one is noisy. They may not make up
more than this share of a run, or the lag would set off swings."""


class Ceiling(NamedTuple):
    """The logarithm of the most that a multiplier may be, which rises over a run.

    A policy that is still noisy, or has not learned the task, breaks a limit at any price. Under a huge one
    it would give the task up.

    Attributes:
        first, eased_in, last: At the start, once easing in is over, and at the end.
        lateness: The power of the run's progress by which it goes from the second to the third.
    """

    first: float = 0.0
    eased_in: float = 2.0
    last: float = LOG_RANGE[1]
    lateness: float = 2.0

    def at(self, eased: float, progress: float) -> float:
        """Return it, given how far easing in and the run have come, each from 0 to 1."""
        late_rise = (self.last - self.eased_in) * progress**self.lateness
        return self.first + (self.eased_in - self.first) * eased + late_rise


class PID(Stateful):
    """PID control of one multiplier for each limit (Stooke, Achiam and Abbeel, 2020, Algorithm 2).

    With ``e`` the error, ``s`` its moving average and ``I`` the integral, :meth:`update` returns
    ``I + kp * s + kd * max(change in s, 0)``. The caller makes a multiplier of that: its positive part, or
    its exponential.

    Args:
        limits: How many multipliers.
        kp, ki, kd: The proportional, integral and derivative gains, for one update.
        smoothing: The weight of the newest error in ``s``; with 1, ``s`` is ``e``.
        integral_range: What ``I`` is clipped to, against wind-up.
    """

    saved: ClassVar[Declaration] = {"integral": "integral", "smoothed": "smoothed"}

    def __init__(
        self,
        limits: int,
        kp: float,
        ki: float,
        kd: float = 0.0,
        *,
        smoothing: float = 1.0,
        integral_range: tuple[float, float] = (0.0, math.inf),
    ) -> None:
        self.kp = kp
        self.ki = ki
        self.kd = kd
        self.smoothing = smoothing
        self._integral_range = integral_range
        self.integral = np.zeros(limits)
        self.smoothed = np.zeros(limits)

    def update(self, error: np.ndarray) -> np.ndarray:
        """Return the control, (limits,), given how far each cost is over its target."""
        smoothed = (1 - self.smoothing) * self.smoothed + self.smoothing * error
        rise = np.maximum(smoothed - self.smoothed, 0)
        self.smoothed = smoothed
        self.integral = np.clip(self.integral + self.ki * error, *self._integral_range)
        return self.integral + self.kp * smoothed + self.kd * rise


class Multipliers(Stateful):
    """One Lagrange multiplier for each limit, in units in which 1 weighs the cost like the reward.

    A PI controller on :attr:`Excess.relative` sets the logarithm, since tasks need sizes far apart.

    Args:
        smoothing: See :class:`PID`.
        first: Where the multipliers start.
        integral_gain: Over a whole run.

    Attributes:
        values: (limits,).
    """

    saved: ClassVar[Declaration] = {"values": "values", "pid": "_pid"}

    def __init__(
        self,
        limits: int,
        smoothing: float = _SMOOTHING,
        first: float = FIRST,
        ceiling: Ceiling | None = None,
        integral_gain: float = _INTEGRAL_GAIN,
    ) -> None:
        self.values = np.full(limits, first)
        self._ceiling = ceiling or Ceiling()
        self._smoothing = smoothing
        self._integral_gain = integral_gain
        self._pid = PID(
            limits,
            _PROPORTIONAL_GAIN,
            0,
            smoothing=smoothing,
            integral_range=(LOG_RANGE[0], self._ceiling.last),
        )
        self._pid.integral[:] = math.log(first)

    def control(self, excess: Excess, eased: float = 1.0) -> np.ndarray:
        """Move the multipliers so that each cost comes to its target, and return them.

        Args:
            eased: How far easing in has come, from 0 to 1.
        """
        self._pid.ki = min(self._integral_gain * excess.share, _PROPORTIONAL_GAIN / 3)  # more would swing
        self._pid.smoothing = float(np.clip(excess.share / _SMOOTHED_SHARE, self._smoothing, 1))
        ceiling = self._ceiling.at(eased, excess.progress)
        self.values = np.exp(np.minimum(self._pid.update(excess.relative), ceiling))
        self._pid.integral = np.minimum(self._pid.integral, ceiling)
        return self.values

    def ascend(self, excess: Excess, rate: float, most: float = math.inf) -> np.ndarray:
        """Take a step of projected dual ascent on ``J_C - d`` in its own units, as the papers do."""
        self.values = np.clip(self.values + rate * (excess.estimate - excess.target), 0, most)
        return self.values

    def rest(self) -> np.ndarray:
        """Set the multipliers to 0 and return them. They will start again from the foot of their range."""
        self._pid.integral = np.full(len(self.values), LOG_RANGE[0])
        self.values = np.zeros(len(self.values))
        return self.values
