"""Action distributions: a diagonal Gaussian for continuous actions, and categoricals for discrete ones."""

from collections.abc import Sequence

import numpy as np

from agents.base.compiling import compiled_strictly

MASKED_LOGIT = np.finfo(np.float32).min / 2
"""The logit of a masked action. Its probability is exactly 0, and unlike -inf it makes no NaN."""


class Noise:
    """The random numbers with which a policy samples, one row for each sub-environment.

    Sub-environments that play the same episode get the same numbers. Members of a population are thus
    compared under common random numbers, and a result does not depend on the split over processes.

    Args:
        rng: The source of the numbers.
        episodes: The number of distinct episodes in the batch.
        episode_of_row: The episode that each row plays. By default each row has its own.
    """

    def __init__(self, rng: np.random.Generator, episodes: int, episode_of_row: np.ndarray | None = None):
        self.rng = rng
        self._episodes = episodes
        self._rows = slice(None) if episode_of_row is None else episode_of_row

    def uniform(self, size: int | None = None) -> np.ndarray:
        """Draw from [0, 1), in the shape (rows,) or (rows, size)."""
        return self.rng.random(self._episodes if size is None else (self._episodes, size))[self._rows]

    def ahead(self, steps: int, size: int, uniform: bool) -> np.ndarray:
        """Draw what so many calls of :meth:`uniform` or :meth:`normal` would: (steps, rows, size)."""
        shape = (steps, self._episodes, size)
        numbers = self.rng.random(shape) if uniform else self.rng.standard_normal(shape, dtype=np.float32)
        return numbers[:, self._rows]

    def normal(self, size: int) -> np.ndarray:
        """Draw standard normal float32 numbers, in the shape (rows, size)."""
        return self.rng.standard_normal((self._episodes, size), dtype=np.float32)[self._rows]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Convert logits to probabilities along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@compiled_strictly
def draw(probabilities: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """Sample indices by inverting the CDF. An index of probability 0 is never drawn.

    Args:
        probabilities: Shape (n, draws). They need not be normalised.
        uniform: Shape (draws,), from [0, 1).
    """
    cumulative, indices = probabilities.copy(), np.zeros(len(uniform), np.int64)
    for k in range(1, len(cumulative)):
        for i in range(len(uniform)):
            cumulative[k, i] += cumulative[k - 1, i]
    # Rounding can leave the sum below 1. Dividing by it keeps trailing zeros out of reach.
    for k in range(len(cumulative) - 1):
        for i in range(len(uniform)):
            indices[i] += cumulative[k, i] / cumulative[-1, i] <= uniform[i]
    return indices


class DiagGaussian:
    """A Gaussian with a diagonal covariance, about a network's continuous outputs.

    Args:
        squashed: For each dimension, whether its mean passes through tanh first.
        log_std: For each dimension, the log standard deviation; or None for no noise.
    """

    def __init__(self, squashed: np.ndarray, log_std: np.ndarray | None) -> None:
        self.squashed = squashed
        self._all_squashed = bool(squashed.all())
        self._any_squashed = bool(squashed.any())
        self._std = None if log_std is None else np.exp(log_std)

    def mode(self, outputs: np.ndarray) -> np.ndarray:
        """Return the means, (rows, dimensions)."""
        if self._all_squashed:
            return np.tanh(outputs)
        return np.where(self.squashed, np.tanh(outputs), outputs) if self._any_squashed else outputs

    def sample(self, outputs: np.ndarray, noise: Noise) -> np.ndarray:
        """Sample ``mode + exp(log_std) * N(0, 1)``, (rows, dimensions)."""
        if self._std is None:
            return self.mode(outputs)
        return self.mode(outputs) + self._std * noise.normal(outputs.shape[1])


class Categorical:
    """Independent categorical distributions, whose groups of logits lie side by side in a row.

    Args:
        sizes: The number of actions in each group.

    Attributes:
        columns: (groups, largest size) where each group's logits are in the row.
        present: The same shape: false where ``columns`` only pads a smaller group.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        counts = np.array(sizes)[:, None]
        within = np.arange(counts.max())
        self.present = within < counts
        self.columns = np.where(self.present, counts.cumsum(axis=0) - counts + within, 0)
        self._ragged = not self.present.all()

    def _grouped(self, logits: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """Arrange logits as (rows, groups, largest size), where masked actions and padding never win."""
        if masks is not None:
            logits = np.where(masks, logits, MASKED_LOGIT)
        if self._ragged:
            return np.where(self.present, logits[:, self.columns], -np.inf)
        return logits.reshape(len(logits), *self.columns.shape)

    def mode(self, logits: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """Return the index of each group's largest allowed logit, (rows, groups). The first wins a tie."""
        return self._grouped(logits, masks).argmax(axis=2)

    def sample(self, logits: np.ndarray, noise: Noise, masks: np.ndarray | None = None) -> np.ndarray:
        """Sample an index from the softmax of each group's allowed logits, (rows, groups)."""
        # With the actions on the first axis, each reduction runs over whole rows: several times faster.
        weights = np.ascontiguousarray(self._grouped(logits, masks).transpose(2, 0, 1))
        weights = np.exp(weights - np.maximum.reduce(weights))
        uniform = noise.uniform(len(self.columns))
        return draw(weights.reshape(len(weights), -1), uniform.ravel()).reshape(uniform.shape)

    def probabilities(
        self, logits: np.ndarray, masks: np.ndarray | None = None, greedy: bool = False
    ) -> np.ndarray:
        """Return each action's probability in its group, (rows, sum(sizes)); one-hot if ``greedy``."""
        grouped = self._grouped(logits.astype(np.float64), masks)
        if greedy:
            is_mode = grouped.argmax(axis=2)[..., None] == np.arange(grouped.shape[2])
            return is_mode[:, self.present].astype(np.float64)
        return softmax(grouped)[:, self.present]
