"""The default search: cross-entropy over mirrored pairs, ranked with a multiplier for each constraint.

With thousands of parameters and a few noisy episodes for each sample, a fitted variance shrinks through
noise alone, and a test of ``H <= d`` mostly measures the luck of the start. So the two samples of a pair
meet the same luck and are compared only with each other, and the deviation follows a schedule.
Knows nothing of RL.
"""

from typing import Any

import numpy as np

# The multiplier's logarithm is under proportional-integral control. Its error is the excess over the aim
# in deviations of one episode's cost, so these gains hold for costs of any scale.
_PROPORTIONAL, _INTEGRAL, _LARGEST_ERROR = 6.0, 0.03, 0.25
# This many deviations inside its aim, a multiplier starts to vanish, so that a slack limit steers nothing.
_SLACK = 1.0
_LOG_RANGE = (-5.0, 4.0)
_SPREAD_RATE = 0.05
_CANCELLED = 0.25
# A cost that swings from far over its aim to far under it, or back, shortens the steps; calm restores them.
_AFTER_A_SWING, _RECOVERY = 0.6, 1.005
_STATE = ("mean", "_integral", "_spreads", "_sides", "_damping")


class PairedSearch:
    def __init__(self, mean: np.ndarray, limits: np.ndarray, rng: np.random.Generator) -> None:
        self.mean = mean.astype(np.float32)
        self._limits, self._rng = limits, rng
        self._integral = np.zeros(len(limits))
        self._spreads = np.zeros(1 + len(limits))
        self._sides = np.zeros(len(limits))
        self._damping = 1.0
        self._offsets = np.zeros((0, len(mean)), dtype=np.float32)
        self.multipliers = np.zeros(len(limits))

    def ask(self, pairs: int, deviation: float) -> np.ndarray:
        """(2 * pairs, dimension): the first sample of every pair, then the mirror image of each."""
        self._offsets = self._rng.standard_normal((pairs, len(self.mean)), dtype=np.float32)
        self._offsets *= deviation
        return np.concatenate([self.mean + self._offsets, self.mean - self._offsets])

    def tell(self, objective: np.ndarray, constraints: np.ndarray, errors: np.ndarray, step: float) -> None:
        """Move the mean towards the better sample of each pair, the more the greater its lead.

        Args:
            objective, constraints: (samples,) and (limits, samples).
            errors: For each constraint, how far the mean's own value is over its aim, in deviations.
        """
        pairs = len(self._offsets)
        values = np.vstack([objective, constraints])
        leads = values[:, :pairs] - values[:, pairs:]
        self._spreads += _SPREAD_RATE * ((leads**2).mean(axis=1) - self._spreads)
        units = np.sqrt(np.where(self._spreads > 0, self._spreads, 1))

        sides = np.where(np.abs(errors) > _LARGEST_ERROR, np.sign(errors), self._sides)
        swung = (sides * self._sides < 0).any()
        self._sides, self._damping = sides, min(self._damping * (_AFTER_A_SWING if swung else _RECOVERY), 1.0)

        slack = np.minimum(errors + _SLACK, 0)
        errors = np.clip(errors, -_LARGEST_ERROR, _LARGEST_ERROR)
        self._integral = np.clip(self._integral + _INTEGRAL * errors, *_LOG_RANGE)
        self.multipliers = np.exp(self._integral + _PROPORTIONAL * (errors + slack)) * units[0] / units[1:]
        lead = leads[0] - self.multipliers @ leads[1:]

        # With a sparse objective, many iterations say nothing about it. Inside every aim, following the cost
        # alone would then only lead to doing nothing: wait if the objective has ever varied, or else wander.
        if not leads[0].any() and (errors < 0).all():
            if self._spreads[0] > 0:
                return
            lead = np.zeros(pairs)
        # While all samples miss a demand (a negative limit) alike, the objective would only lead away from
        # it. Then, as when nothing differs at all, take the first of each pair: a random step.
        alike = np.ptp(constraints, axis=1) == 0
        if not lead.any() or (alike & (self._limits < 0) & (constraints[:, 0] > self._limits)).any():
            lead, leads = np.ones(pairs), np.zeros_like(leads)
        # Steps have one length, except where objective and constraints all but cancel: at an optimum.
        pulls = np.linalg.norm(leads, axis=1) * np.concatenate([[1], self.multipliers])
        weights = lead / max(np.linalg.norm(lead), _CANCELLED * np.linalg.norm(pulls)) / np.sqrt(pairs)
        self.mean = self.mean + (self._damping * step * weights).astype(np.float32) @ self._offsets

    def state(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in _STATE}

    def restore(self, state: dict[str, Any]) -> None:
        for name in _STATE:
            setattr(self, name, state[name.lstrip("_")])
