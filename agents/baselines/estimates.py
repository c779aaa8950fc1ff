"""The arithmetic between a batch of episodes and an update, in NumPy alone."""

from dataclasses import dataclass

import numpy as np


def advantages(signals: np.ndarray, values: np.ndarray, discounts: np.ndarray, weight: float) -> np.ndarray:
    """Generalised advantage estimates of whole episodes, for several signals at once.

    ``signals`` and ``values`` are (steps, episodes, signals), and zero past an episode's end. Nothing
    follows the last step, however it came: the task is the total up to the time limit.
    """
    result = signals - values
    result[:-1] += discounts * values[1:]
    for step in range(len(result) - 2, -1, -1):
        result[step] += discounts * weight * result[step + 1]
    return result


def centred(values: np.ndarray) -> np.ndarray:
    """Each column less its mean. One that varies by rounding alone becomes zero, not noise to scale up."""
    varies = np.ptp(values, axis=0) > 1e-6 * np.abs(values).max(axis=0)
    return (values - values.mean(axis=0)) * varies


def follow(size: np.ndarray, observed: np.ndarray, rate: float) -> np.ndarray:
    """Move running magnitudes toward new ones. Zero means not seen yet, and never replaces a magnitude."""
    moved = np.where(size > 0, size + rate * (observed - size), observed)
    return np.where(observed > 0, moved, size)


def unit(size: np.ndarray) -> np.ndarray:
    """Magnitudes by which it is safe to divide."""
    return np.where(size > 0, size, 1.0)


@dataclass
class PID:
    """Lagrange multipliers under PID control (Stooke et al., 2020, Algorithm 2), one for each limit.

    The proportional and derivative terms read a smoothed error, since a batch's mean cost is noisy.
    """

    kp: float
    ki: float
    kd: float
    integral: np.ndarray
    smoothed: np.ndarray

    def update(self, error: np.ndarray) -> np.ndarray:
        """The multipliers, given how far each cost is above its target."""
        change = (error - self.smoothed) / 2
        self.smoothed = self.smoothed + change
        self.integral = np.maximum(self.integral + self.ki * error, 0)
        return np.maximum(self.kp * self.smoothed + self.integral + self.kd * np.maximum(change, 0), 0)
