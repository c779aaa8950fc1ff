"""The compiled loops between the matrix products. Arrays are float32, with a row for each sample."""

import math

import numpy as np

from agents.base.compiling import compiled

_ZERO, _ONE, _HALF = np.float32(0), np.float32(1), np.float32(0.5)
_IMPOSSIBLE = np.float32(-1e4)
"""The log probability of a masked action: its exponential is 0, and 0 times it is no NaN."""


@compiled
def standardise(
    features: np.ndarray, shift: np.ndarray, scale: np.ndarray, clip: np.float32, inputs: np.ndarray
) -> None:
    """Write ``(features - shift) * scale``, within ``clip`` of 0, to the first columns of ``inputs``."""
    for i in range(features.shape[0]):
        for j in range(features.shape[1]):
            value = np.float32((features[i, j] - shift[j]) * scale[j])
            value = -clip if value < -clip else value
            inputs[i, j] = clip if value > clip else value


@compiled
def log_likelihoods(
    outputs: np.ndarray,
    log_std: np.ndarray,
    squashed: np.ndarray,
    edges: np.ndarray,
    masks: np.ndarray,
    actions: np.ndarray,
) -> np.ndarray:
    """Return the log likelihood of each raw action, up to a constant.

    ``outputs`` are changed in place, to the Gaussians' means and the choices' log probabilities.
    Categorical group ``g`` has the columns from ``edges[g]`` to ``edges[g + 1]``. ``masks`` may have no rows.
    """
    rows = len(outputs)
    continuous = len(log_std)
    result = np.zeros(rows, dtype=np.float32)
    for j in range(continuous):
        precision = np.exp(-log_std[j])
        for i in range(rows):
            if squashed[j]:
                outputs[i, j] = math.tanh(outputs[i, j])
            distance = (actions[i, j] - outputs[i, j]) * precision
            result[i] -= _HALF * distance * distance + log_std[j]
    for group in range(len(edges) - 1):
        first = edges[group]
        end = edges[group + 1]
        for i in range(rows):
            largest = np.float32(-np.inf)
            total = _ZERO
            for j in range(first, end):
                if len(masks) and not masks[i, j - continuous]:
                    outputs[i, j] = -np.inf
                largest = max(largest, outputs[i, j])
            for j in range(first, end):
                total += np.exp(outputs[i, j] - largest)
            offset = largest + np.log(total)
            for j in range(first, end):
                outputs[i, j] = max(outputs[i, j] - offset, _IMPOSSIBLE)
            result[i] += outputs[i, first + int(actions[i, continuous + group])]
    return result


@compiled
def divergences(new: np.ndarray, log_std: np.ndarray, old: np.ndarray, old_log_std: np.ndarray) -> np.ndarray:
    """Return ``KL(new || old)`` of each row, with both as :func:`log_likelihoods` leaves them."""
    result = np.zeros(len(new), dtype=np.float32)
    for j in range(len(log_std)):
        change = log_std[j] - old_log_std[j]
        precision = np.exp(-old_log_std[j])
        spread = _HALF * (np.exp(change + change) - _ONE) - change
        for i in range(len(new)):
            distance = (new[i, j] - old[i, j]) * precision
            result[i] += spread + _HALF * distance * distance
    for i in range(len(new)):
        for j in range(len(log_std), new.shape[1]):
            result[i] += np.exp(new[i, j]) * (new[i, j] - old[i, j])
    return result


@compiled
def output_gradient(
    new: np.ndarray,
    log_std: np.ndarray,
    old: np.ndarray,
    old_log_std: np.ndarray,
    squashed: np.ndarray,
    edges: np.ndarray,
    actions: np.ndarray,
    by_likelihood: np.ndarray,
    by_kl: np.ndarray,
    by_entropy: np.float32,
    log_std_gradient: np.ndarray,
) -> np.ndarray:
    """Return the gradient by the network's outputs, and write that by ``log_std``.

    The function that is differentiated is the mean over rows of
    ``by_likelihood * log pi(action) + by_kl * KL(new || old) + by_entropy * entropy``.
    """
    rows = len(new)
    continuous = len(log_std)
    gradient = np.empty_like(new)
    share = np.float32(1 / rows)
    for j in range(continuous):
        precision = np.exp(-log_std[j])
        old_precision = np.exp(-old_log_std[j] - old_log_std[j])
        widening = old_precision / (precision * precision) - _ONE
        total = _ZERO
        for i in range(rows):
            distance = (actions[i, j] - new[i, j]) * precision
            slope = (
                by_likelihood[i] * distance * precision + by_kl[i] * (new[i, j] - old[i, j]) * old_precision
            )
            gradient[i, j] = share * slope * (_ONE - new[i, j] * new[i, j] if squashed[j] else _ONE)
            total += by_likelihood[i] * (distance * distance - _ONE) + by_kl[i] * widening
        log_std_gradient[j] = share * total + by_entropy
    for group in range(len(edges) - 1):
        first = edges[group]
        end = edges[group + 1]
        for i in range(rows):
            mean = _ZERO
            for j in range(first, end):
                # Tiny probabilities count as 0, so that no subnormal number enters a matrix product.
                gradient[i, j] = np.exp(new[i, j]) if new[i, j] > -30 else _ZERO
                mean += gradient[i, j] * (by_kl[i] * (new[i, j] - old[i, j]) - by_entropy * new[i, j])
            for j in range(first, end):
                own = by_kl[i] * (new[i, j] - old[i, j]) - by_entropy * new[i, j]
                gradient[i, j] *= share * (own - mean - by_likelihood[i])
            gradient[i, first + int(actions[i, continuous + group])] += share * by_likelihood[i]
    return gradient
