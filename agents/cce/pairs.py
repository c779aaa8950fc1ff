"""The search over mirrored pairs, and its two weightings. Knows nothing of RL.

With thousands of parameters and a few noisy episodes for each sample, a fitted variance shrinks through
noise alone, and a test of ``H <= d`` mostly measures the luck of the start. So the two samples of a pair
meet the same luck and are compared only with each other, and the deviation follows a schedule.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from agents.base.state import Declaration
from agents.cce.elites import elite_weights, violation
from agents.cce.gaussian import Gaussian
from agents.learning.multipliers import PID
from agents.learning.statistics import moving_magnitude, safe_divisor

# Dimensions for each pair. In more, random offsets are nearly orthogonal and equally long.
_ORTHOGONAL_UP_TO = 4
_TIE_WEIGHT = 0.15
"""The objective's weight in breaking a tie of cost: well under that of a real difference."""
_TIE_BREAKING_ERRORS = (0.75, 3.0)
"""In deviations of an episode's cost. Nearer its target, the mean needs the cost's undivided pull to settle
inside. Further off, the objective would outvote the few pairs that show a way back."""
_PAIRS_UNTIL_RETREAT = 64  # a cost that differs in one pair of ten is then missed once in a thousand times


@dataclass(frozen=True)
class Gains:
    """The settings of a paired search. :class:`CCESettings` explains each."""

    elite_fraction: float
    first_threshold: float
    kp: float
    ki: float
    max_error: float
    scale_rate: float
    retreat: float


def _orthonormalized(offsets: np.ndarray) -> np.ndarray:
    """Make random rows orthonormal, in blocks of as many as there are columns.

    An iteration then no longer probes one direction twice and misses another (Choromanski et al., 2018).
    """
    count, dimension = offsets.shape
    blocks = []
    for start in range(0, count, dimension):
        q, r = np.linalg.qr(offsets[start : start + dimension].T)
        blocks.append((q * np.sign(np.diag(r))).T)
    return np.vstack(blocks)


class PairedSearch(Gaussian, ABC):
    """Mirrored sampling, with a PI controller for each limit. A subclass turns its output into weights.

    Attributes:
        controls: (limits,) the PI controllers' latest outputs: thresholds or multipliers.
    """

    saved: ClassVar[Declaration] = {
        "mean_squares": "_mean_squares",
        "controller": "_pid",
        "pairs_alike": "_saturated_pairs",
    }
    control_name: ClassVar[str]
    _integral_range: ClassVar[tuple[float, float]]
    _easing_range: ClassVar[tuple[float, float]]
    """The cap on a PI controller's output, at a strictness of 0 and just below 1."""

    def __init__(self, mean: np.ndarray, limits: np.ndarray, gains: Gains, rng: np.random.Generator) -> None:
        super().__init__(mean.astype(np.float32))
        self.controls = np.zeros(len(limits))
        self._gains = gains
        self._rng = rng
        self._pid = PID(len(limits), gains.kp, gains.ki, integral_range=self._integral_range)
        self._mean_squares = np.zeros(1 + len(limits))  # of the pairs' differences: objective, constraints
        self._saturated_pairs = 0
        self._offsets = np.zeros((0, len(mean)), dtype=np.float32)

    def ask(self, pairs: int, deviation: float) -> np.ndarray:
        """Return (2 * pairs, dimension): the first sample of every pair, then the mirror image of each."""
        self._offsets = self.draw(self._rng, pairs, deviation)
        if len(self.mean) <= _ORTHOGONAL_UP_TO * pairs:
            self._offsets = _orthonormalized(self._offsets) * (deviation * len(self.mean) ** 0.5)
        return np.concatenate([self.mean + self._offsets, self.mean - self._offsets])

    def tell(
        self,
        objective: np.ndarray,
        constraints: np.ndarray,
        errors: np.ndarray,
        step: float,
        strictness: float = 1.0,
    ) -> None:
        """Move the mean by ``step`` times the weighted sum of the pairs' offsets.

        Args:
            objective: (samples,).
            constraints: (limits, samples).
            errors: (limits,) the mean's own excess over each cost target, in standard deviations of one
                episode.
            strictness: From 0, where the limits hardly count, to 1. It caps the PI controllers' outputs.
        """
        pairs = len(self._offsets)
        values = np.vstack([objective, constraints])
        differences = values[:, :pairs] - values[:, pairs:]
        squares = (differences**2).mean(axis=1)
        self._mean_squares = moving_magnitude(self._mean_squares, squares, self._gains.scale_rate)
        estimates = differences / np.sqrt(safe_divisor(self._mean_squares))[:, None]

        weights = self._weights(estimates, self._control(self._pid_output(errors, strictness)), errors)

        # Where the objective is flat, the cost alone would lead to doing nothing. It steers only if it must.
        over_target = (errors > 0) & (strictness == 1)
        if not squares[0] and not over_target.any():
            weights = np.zeros(pairs)
        # On a plateau, take a random step if the objective has never varied or a target is missed.
        if not weights.any() and (not self._mean_squares[0] or over_target.any()):
            weights = np.ones(pairs)
        # The norm is that of a plain average, so a step is no shorter where few pairs differ.
        weights = weights / safe_divisor(np.linalg.norm(weights) * np.sqrt(pairs))

        # A cost that is far over its target and has stopped differing within pairs is a sign of saturated
        # actions, from which no sample shows the way back. Shrinking the mean desaturates them.
        stopped_differing = (squares[1:] == 0) & (self._mean_squares[1:] > 0)
        saturated = (stopped_differing & over_target & (errors > self._gains.max_error)).any()
        self._saturated_pairs = self._saturated_pairs + pairs if saturated else 0
        if self._gains.retreat and self._saturated_pairs >= _PAIRS_UNTIL_RETREAT:
            self.mean = self.mean * (1 - self._gains.retreat)
        else:
            self._move(step * weights, self._offsets)

    def _pid_output(self, errors: np.ndarray, strictness: float) -> np.ndarray:
        output = self._pid.update(np.clip(errors, -self._gains.max_error, self._gains.max_error))
        if strictness == 1:
            return output
        cap = np.interp(strictness, (0, 1), self._easing_range)
        # The integral must not wind up behind the cap.
        most_proportional = self._gains.kp * self._gains.max_error
        self._pid.integral = np.minimum(self._pid.integral, max(cap - most_proportional, 0))
        return np.minimum(output, cap)

    @abstractmethod
    def _control(self, output: np.ndarray) -> np.ndarray:
        """Set :attr:`controls` from the PI controllers' output. Returns what :meth:`_weights` needs."""

    @abstractmethod
    def _weights(self, estimates: np.ndarray, controls: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Return (pairs,): the weight of each pair's first sample less that of its mirror image.

        ``estimates`` is (1 + limits, pairs): the first sample's objective and constraints less its mirror
        image's, each row over its running root mean square.
        """


class PairedElites(PairedSearch):
    """The elite rule of Wen and Topcu (2018, equation 2) on paired estimates, with equal weights.

    Those estimates are relative, so a threshold stands for each limit. It starts at ``first_threshold``
    and falls while the mean is over its cost target, until too few samples are within it and the safest
    lead.
    """

    control_name = "threshold"
    _integral_range = (-1.5, 1.0)  # the threshold then passes from nearly every sample to nearly none
    _easing_range = (-1.5, 1.0)

    def _control(self, output: np.ndarray) -> np.ndarray:
        self.controls = self._gains.first_threshold - output
        return self.controls

    def _weights(self, estimates: np.ndarray, controls: np.ndarray, errors: np.ndarray) -> np.ndarray:
        samples = np.hstack([estimates, -estimates])
        positive = samples[0] - samples[0].min() + 1
        objective, costs = samples[0], samples[1:]
        # A cost that is rare, or that nearly every episode pays, ties in most pairs, and a threshold below 0
        # would leave the objective no say. So it breaks ties where it goes with a lower cost, and on the
        # long way back to a limit, where the task would otherwise be unlearned.
        least, most = _TIE_BREAKING_ERRORS
        breaks_ties = (costs @ objective < 0) | ((least < errors) & (errors < most))
        costs = np.where((costs == 0) & breaks_ties[:, None], -_TIE_WEIGHT * objective, costs)
        excess = violation(costs.T, controls)
        weights = elite_weights(positive, excess, self._gains.elite_fraction, 0.0, equal=True)
        first, mirrored = np.split(weights, 2)
        return first - mirrored


class MirroredStrategies(PairedSearch):
    """Mirrored evolution strategies (Salimans et al., 2017) on ``objective - multipliers @ constraints``.

    A multiplier is ``exp(integral + kp * error)``, in units of the paired differences.
    """

    control_name = "multiplier"
    _integral_range = (-5.0, 4.0)  # from a cost that hardly counts to one that is all that counts
    _easing_range = (-3.0, 1.0)

    def _control(self, output: np.ndarray) -> np.ndarray:
        multipliers = np.exp(output)
        scales = np.sqrt(safe_divisor(self._mean_squares))
        self.controls = multipliers * scales[0] / scales[1:]
        return multipliers

    def _weights(self, estimates: np.ndarray, controls: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return estimates[0] - controls @ estimates[1:]
