"""Returns-to-go, advantages and a critic's inputs. Time is the first axis."""

from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.rollouts.buffer import RolloutBuffer

_LOOKAHEAD_RANGE = (10, 200)


def lookahead(horizon: int, budget: float, action_repeat: int) -> float:
    """Return the steps over which an action is credited, ``1 / (1 - gamma)``, given the budget in steps.

    It is half an episode, so that putting an ending off does not pay. Each further step adds noise, which a
    small budget cannot average away. The most is in the task's own steps, of which one here may hold several.
    """
    least, most = _LOOKAHEAD_RANGE
    return float(max(min(horizon / 2, np.sqrt(budget) / 3, most / action_repeat), least))


def discounted_sums(values: np.ndarray, discounts: float | np.ndarray) -> np.ndarray:
    """Return ``G[t] = values[t] + discounts[t] * G[t + 1]``, with nothing after the last step.

    ``discounts`` broadcasts to the shape of ``values``. A zero in it ends an episode.
    """
    sums = np.array(values)
    discounts = np.broadcast_to(discounts, values.shape)
    for time in range(len(sums) - 2, -1, -1):
        sums[time] += discounts[time] * sums[time + 1]
    return sums


def generalized_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    discounts: float | np.ndarray,
    gae_lambda: float | np.ndarray,
) -> np.ndarray:
    """Estimate generalised advantages (Schulman et al., 2016, equation 16).

    ``delta[t] = rewards[t] + discounts[t] * next_values[t] - values[t]``, and
    ``A[t] = delta[t] + discounts[t] * gae_lambda[t] * A[t + 1]``. All arguments broadcast to one shape.
    Where an episode ends, a zero discount counts nothing after it, and a zero ``gae_lambda`` bootstraps.
    """
    return discounted_sums(rewards - values + discounts * next_values, discounts * gae_lambda)


def critic_inputs(time: np.ndarray, horizon: int, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what a critic needs besides the observation, where a task is a total up to a time limit.

    The reward still to come depends on the time, and a chance or a CVaR on the cost so far.

    Args:
        time: (...): the steps that the episode has taken.
        horizon: The time limit, or a typical length.
        totals: (..., signals): the reward and each cost so far, in units of their returns' size.

    Returns:
        The time, (..., 1), from -1 at the start to 1 at the horizon; and the totals, compressed.
    """
    return 2 * np.minimum(time[..., None] / horizon, 2) - 1, np.arcsinh(totals)


class RewardOffset(Stateful):
    """Takes a constant out of every step's reward, without changing the task.

    Where all episodes are equally long, such a constant changes no advantage, but a critic that has to fit it
    misses the rest. The constant is the median of the first rollout. An episode that ends early also loses
    that of the steps that it missed, which makes this potential-based shaping (Ng, Harada and Russell, 1999).
    If the first episodes differ in length, the constant is part of the task, and stays.

    Attributes:
        value: The constant.
    """

    saved: ClassVar[Declaration] = {"value": "value", "longest": "_longest"}

    def __init__(self) -> None:
        self.value = 0.0
        self._longest: int | None = None

    def removed(self, rollout: RolloutBuffer, gamma: float) -> np.ndarray:
        """Return the rollout's rewards, (T, N), less the constant, for a learner that discounts by gamma."""
        steps_taken = rollout.time[:-1] + 1
        finished = rollout.ended & ~rollout.cut
        if self._longest is None and len(np.unique(steps_taken[finished])) <= 1:
            self.value = float(np.median(rollout.rewards[rollout.active]))
        self._longest = max(self._longest or 0, int(steps_taken[rollout.active].max()))
        if self.value == 0:
            return rollout.rewards

        rewards = np.where(rollout.active, rollout.rewards - self.value, 0)
        missed = self._longest - steps_taken[finished]
        discounted = missed if gamma == 1 else gamma * (1 - gamma**missed) / (1 - gamma)
        rewards[finished] -= self.value * discounted
        return rewards
