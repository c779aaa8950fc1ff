"""The search over mirrored pairs, and its two weightings. Knows nothing of RL.

With thousands of parameters and a few noisy episodes for each sample, a fitted variance shrinks through
noise alone, and a test of ``H <= d`` mostly measures the luck of the start. So the two samples of a pair
meet the same luck and are compared only with each other, and the deviation follows a schedule.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration
from agents.cce.elites import elite_weights, violation
from agents.cce.gaussian import Gaussian
from agents.learning.statistics import moving_magnitude, safe_divisor

_SCALE_RATE = 0.05
"""The newest iteration's weight in the running size of the pairs' differences."""
_RETREAT = 0.1
_PAIRS_UNTIL_RETREAT = 64  # a cost that differs in one pair of ten is then missed once in a thousand times
_THRESHOLD, _THRESHOLD_SLOPE = 1.2, 0.8
"""A limit's threshold at a multiplier of 1, and its fall with the logarithm of that. Over the multiplier's
range it goes from passing every sample to passing none."""


class PairedSearch(Gaussian, ABC):
    """Mirrored sampling. A subclass weights the pairs, given a Lagrange multiplier for each limit."""

    saved: ClassVar[Declaration] = {"mean_squares": "_mean_squares", "pairs_alike": "_saturated_pairs"}

    def __init__(self, mean: np.ndarray, limits: int, rng: np.random.Generator) -> None:
        super().__init__(mean.astype(np.float32))
        self._rng = rng
        self._mean_squares = np.zeros(1 + limits)  # of the pairs' differences: objective, constraints
        self._saturated_pairs = 0
        self._offsets = np.zeros((0, len(mean)), dtype=np.float32)

    def ask(self, pairs: int, deviation: float) -> np.ndarray:
        """Return (2 * pairs, dimension): the first sample of every pair, then the mirror image of each."""
        self._offsets = self.draw(self._rng, pairs, deviation)
        return np.concatenate([self.mean + self._offsets, self.mean - self._offsets])

    def tell(
        self,
        objective: np.ndarray,
        constraints: np.ndarray,
        multipliers: np.ndarray,
        step: float,
        is_over: bool,
    ) -> None:
        """Move the mean by ``step`` times the weighted sum of the pairs' offsets.

        Args:
            objective: (samples,).
            constraints: (limits, samples).
            multipliers: (limits,), in units in which 1 weighs a constraint like the objective.
            is_over: Whether the mean misses a cost target that is in force.
        """
        pairs = len(self._offsets)
        values = np.vstack([objective, constraints])
        differences = values[:, :pairs] - values[:, pairs:]
        squares = (differences**2).mean(axis=1)
        self._mean_squares = moving_magnitude(self._mean_squares, squares, _SCALE_RATE)
        estimates = differences / np.sqrt(safe_divisor(self._mean_squares))[:, None]

        # A cost that is over its target and has stopped differing is a sign of saturated actions, from which
        # no sample shows the way back. Shrinking the mean desaturates them.
        is_saturated = is_over and self._mean_squares[1:].any() and not squares[1:].any()
        self._saturated_pairs = self._saturated_pairs + pairs if is_saturated else 0
        if self._saturated_pairs >= _PAIRS_UNTIL_RETREAT:
            self.mean = self.mean * (1 - _RETREAT)
            return

        # A limit that is kept, and on which every pair ties, leaves the choice to the objective.
        weights = self._weights(estimates, np.where((squares[1:] > 0) | is_over, multipliers, 1.0))
        # Where the objective is flat, the cost alone would lead to doing nothing. It steers only if it must.
        if not squares[0] and not is_over:
            weights = np.zeros(pairs)
        # On a plateau, take a random step if the objective has never varied or a target is missed.
        if not weights.any() and (not self._mean_squares[0] or is_over):
            weights = np.ones(pairs)
        # The norm is that of a plain average, so a step is no shorter where few pairs differ.
        self._move(step * weights / safe_divisor(np.linalg.norm(weights) * np.sqrt(pairs)), self._offsets)

    @abstractmethod
    def _weights(self, estimates: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """Return (pairs,): the weight of each pair's first sample less that of its mirror image.

        ``estimates`` is (1 + limits, pairs): the first sample's objective and constraints less its mirror
        image's, each row over its running root mean square.
        """


class PairedElites(PairedSearch):
    """The elite rule of Wen and Topcu (2018, equation 2) on paired estimates, with equal weights.

    Those estimates are relative, so a threshold stands for each limit: how much costlier than its mirror
    image a sample may be. It falls as the multiplier rises, until too few samples pass and the safest lead.
    """

    def __init__(
        self, mean: np.ndarray, limits: int, rng: np.random.Generator, elite_fraction: float
    ) -> None:
        super().__init__(mean, limits, rng)
        self._elite_fraction = elite_fraction

    def _weights(self, estimates: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        samples = np.hstack([estimates, -estimates])
        objective, costs = samples[0], samples[1:]
        excess = violation(costs.T, _THRESHOLD - _THRESHOLD_SLOPE * np.log(multipliers))
        weights = elite_weights(
            objective - objective.min() + 1, excess, self._elite_fraction, 0.0, equal=True
        )
        first, mirrored = np.split(weights, 2)
        return first - mirrored


class MirroredStrategies(PairedSearch):
    """Mirrored evolution strategies (Salimans et al., 2017) on ``objective - multipliers @ constraints``."""

    def _weights(self, estimates: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        return estimates[0] - multipliers @ estimates[1:]
