"""SAC's Lagrange multipliers: PI control of their logarithms, eased in, or else plain dual ascent."""

import math
from typing import ClassVar

import numpy as np

from agents.base.state import Stateful
from agents.sac.costs import CLEAR_VIOLATION, Violations

_LEAST_MULTIPLIER = 0.03
_EASED_MULTIPLIER = 20.0
_MOST_MULTIPLIER = 300.0
_FIRST_MULTIPLIER = 0.3
_FIRST_MULTIPLIER_WITHOUT_EASING = 10.0
"""Tasks have needed 1 to 30. A start at the upper end is safe, and one below the lower is no hindrance."""
_CAP_TIMES = (0.0, 0.5, 1.0, 1.6)
_CAPS = (_LEAST_MULTIPLIER, 3.0, _EASED_MULTIPLIER, _MOST_MULTIPLIER)
"""The cap while easing in. Its last part comes slowly: a policy that is still learning fails at any price,
and a huge multiplier would have it follow the noise in the cost critic."""
_INTEGRAL_GAIN = 8.0
"""Over a whole run: a limit that is always kept takes the multiplier through its range once."""
_STEP_PER_EVENT = 0.5
"""The most by which a multiplier's logarithm moves for each event more, or fewer, than the target allows."""
_PROPORTIONAL_GAINS = (1.0, 0.3)
"""For a precise estimate, where it damps the swings of policy and multiplier, and for a noisy one."""
_LEAST_ERROR = -1.0
_MOST_ERROR = 4.0
"""A cost can be over its target by far more than under it. A tighter bound would discount rare events."""
_STOPS_FALLING = (0.8, 0.9)
"""The progress over which a cost under its target ceases to lower a multiplier.

A multiplier falls until the policy breaks the limit, and rises once episodes have shown that. A run must not
end between the two, since a small budget's validation can check little more than the last policy."""


class Multipliers(Stateful):
    """One Lagrange multiplier for each limit: the price of a usual cost, in deviations of a step's reward."""

    saved: ClassVar = {"values": "values", "log_integral": "_log_integral", "started": "_started"}

    def __init__(self, limits: int) -> None:
        self.values = np.zeros(limits)
        self._log_integral = np.zeros(limits)
        self._started = False

    def control(
        self, violations: Violations, steps: int, share: float, easing: float, progress: float
    ) -> None:
        """Set the multipliers' logarithms by PI control (Stooke, Achiam and Abbeel, 2020).

        Args:
            steps, share: The steps since the last call, and their share of the run.
            easing: The progress in multiples of ``ease_in``, which sets a cap on the multipliers.
            progress: From 0 to 1 over this run.
        """
        if not self._started:
            first = _FIRST_MULTIPLIER if easing < 1 else _FIRST_MULTIPLIER_WITHOUT_EASING
            self._log_integral[:] = math.log(first)
            self._started = True
        cap = math.exp(np.interp(easing, _CAP_TIMES, np.log(_CAPS)))
        least_error = np.interp(progress, _STOPS_FALLING, (_LEAST_ERROR, 0))
        errors = np.clip(violations.relative, least_error, _MOST_ERROR)
        # A rare event comes or stays away by luck, so a multiplier moves only as fast as evidence comes in.
        most = _STEP_PER_EVENT * steps * violations.evidence * np.abs(violations.relative)
        integral = self._log_integral + np.clip(_INTEGRAL_GAIN * share * errors, -most, most)
        # A quiet spell must not wind the integral down to where a few events cannot bring it back.
        floors = np.clip(violations.free_multipliers, _LEAST_MULTIPLIER, _EASED_MULTIPLIER)
        ceiling = max(cap, _FIRST_MULTIPLIER)
        self._log_integral = np.minimum(np.maximum(integral, np.log(floors)), math.log(ceiling))
        gains = np.interp(violations.noise, (1 / CLEAR_VIOLATION, 1), _PROPORTIONAL_GAINS)
        log_values = self._log_integral + gains * errors
        self.values = np.minimum(np.exp(log_values), cap)

    def ascend(self, violations: Violations, rate: float) -> None:
        """Take a step of projected dual ascent: ``lambda = max(lambda + rate * (J_c - target), 0)``."""
        self.values = np.maximum(self.values + rate * violations.absolute, 0)
