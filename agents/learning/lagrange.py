"""Feedback control of Lagrange multipliers, and a bound on them that eases a limit in."""

import math
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful

_MIN_EPISODES = 8
"""The episodes that the first policy's cost is averaged over."""
_MAX_WAIT = 0.35
"""A task may have no reward at all, and its limits must still be kept."""
_TOLERATED = 2
_TOLERATED_AFTER_SEARCH = 20
"""In multiples of the limit. A reward that the first episodes did not meet is easily lost again."""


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
        self._smoothing = smoothing
        self._integral_range = integral_range
        self.integral = np.zeros(limits)
        self.smoothed = np.zeros(limits)

    def update(self, error: np.ndarray) -> np.ndarray:
        """Return the control, (limits,), given how far each cost is over its target."""
        smoothed = (1 - self._smoothing) * self.smoothed + self._smoothing * error
        rise = np.maximum(smoothed - self.smoothed, 0)
        self.smoothed = smoothed
        self.integral = np.clip(self.integral + self.ki * error, *self._integral_range)
        return self.integral + self.kp * smoothed + self.kd * rise

    def most_integral(self, bound: np.ndarray, is_precise: np.ndarray) -> np.ndarray:
        """Return how far the integral may rise without winding up, if the control is cut at ``bound``.

        With a precise error it leaves room for the proportional term. With a noisy one it must not: it would
        rest in the batches that happen to be over the target, and fall in all the others.
        """
        return bound - is_precise * self.kp * np.maximum(self.smoothed, 0)


class EaseIn(Stateful):
    """Lets an agent learn the task before its limits apply in full.

    Under a limit from the first step, doing nothing is the first feasible policy that an agent finds, and it
    may never leave it. So each multiplier is bounded by a share of its maximum, which:

    - is 0 until a quarter of the episodes meet a reward, for at most 35% of the run;
    - then rises to 1 as a cube, which leaves the multiplier near 0 for a good while;
    - jumps to 1 once a typical episode costs more than :meth:`_tolerated_costs`. The reward is then being
      bought with cost, and the way back grows longer.

    Args:
        limits: (limits,): each limit on an episode's total cost; for a chance, its threshold.
    """

    saved: ClassVar[Declaration] = {
        "start": "_start",
        "rewarded": "_rewarded",
        "searched": "_searched",
        "over": "_over",
    }
    resizable: ClassVar[Declaration] = {"first_costs": "_first_costs"}

    def __init__(self, limits: np.ndarray) -> None:
        self._limits = limits
        self._start = 0.0
        self._rewarded = False
        self._searched = False
        self._over = np.zeros(len(limits), dtype=bool)
        self._first_costs: np.ndarray | None = None

    def update(
        self, progress: float, duration: float, rewarded: np.ndarray, costs: np.ndarray, ends_early: bool
    ) -> np.ndarray:
        """Return the share of its maximum that each multiplier may have now, (limits,).

        Args:
            progress: From 0 to 1 over the run.
            duration: The share of the run after which the limits apply in full. With 0 they do at once.
                After a wait for a reward, the rise takes at least as long as the wait.
            rewarded: (episodes,): for each of the latest episodes, whether it met any reward.
            costs: (limits, episodes): their total costs.
            ends_early: Whether any episode has ended before the time limit.
        """
        if duration == 0:
            self.finish()
        if self._over.all():
            return np.ones(len(self._over))

        if not self._rewarded:
            self._start = min(progress, _MAX_WAIT)
        if len(rewarded):
            self._rewarded = self._rewarded or bool(rewarded.mean() >= 0.25)
            self._searched = self._searched or not self._rewarded
            self._over |= np.median(costs, axis=1) > self._tolerated_costs(ends_early)
        if self._first_costs is None and len(rewarded) >= _MIN_EPISODES:
            self._first_costs = costs.mean(axis=1)
        # A reward that took long to find takes about as long to learn.
        ramp = (progress - self._start) / max(duration - self._start, self._start)
        if ramp >= 1:
            self.finish()
        return np.where(self._over, 1, ramp**3)

    def _tolerated_costs(self, ends_early: bool) -> np.ndarray:
        """Return the most that learning the task may cost in an episode, (limits,): a multiple of the limit.

        While there is a reward to find or an ending to master, twice the first policy's cost is tolerated
        too, since a start far over the limit is no habit that the agent has learned.
        """
        multiple = _TOLERATED_AFTER_SEARCH if self._searched else _TOLERATED
        tolerated = self._limits + (multiple - 1) * np.abs(self._limits)
        if self._rewarded and not ends_early:
            return tolerated
        if self._first_costs is None:
            return np.full(len(tolerated), np.inf)
        return np.maximum(tolerated, self._first_costs + np.abs(self._first_costs))

    def finish(self) -> None:
        """Apply the limits in full from now on."""
        self._over[:] = True
