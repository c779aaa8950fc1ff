"""Start a policy over discrete actions by following a controller, whose choice ends its observation."""

import numpy as np
from gymnasium import Space
from scipy.special import softmax

from agents.base import spaces
from agents.learning.nn import Network
from agents.learning.statistics import ObservationNormalizer
from agents.simulators.actions import action_layout

_FOLLOWED = 0.95
"""The probability of the controller's choice. The rest explores."""
_ROWS, _STEPS, _LEARNING_RATE = 128, 400, 0.01
"""Enough to fit dozens of choices, in a twentieth of a second."""


def follow_controller(
    network: Network,
    normalizer: ObservationNormalizer,
    action_space: Space,
    activation: str,
    rng: np.random.Generator,
) -> None:
    """Fit a new network to repeat the controller's choices, whatever else it observes.

    This is behaviour cloning on made-up choices, so it takes no step in the environment and suits any
    encoding of them. Continuous outputs stay at zero. The normaliser's scale is fixed for those inputs.

    Raises:
        ValueError: The network is too narrow to tell the choices apart.
    """
    layout = action_layout(action_space)
    rows = max(_ROWS, *layout.sizes)
    choices = np.column_stack([rng.permutation(rows) % size for size in layout.sizes])
    if layout.discrete:
        raw_actions = choices[:, 0]
    else:
        raw_actions = np.hstack([np.zeros((rows, layout.continuous_dims)), choices])
    encoded = spaces.features(action_space, layout.to_actions(raw_actions))
    inputs = np.zeros((rows, len(normalizer.shift)), dtype=np.float32)
    inputs[:, -encoded.shape[1] :] = encoded
    is_choice = np.ptp(inputs, axis=0) > 0
    columns = inputs[:, is_choice]
    spread = np.maximum(columns.std(axis=0), np.ptp(columns, axis=0) / 4)  # so that no input passes 4
    normalizer.selected = normalizer.selected & ~is_choice
    normalizer.shift[is_choice] = columns.mean(axis=0)
    normalizer.scale[is_choice] = 1 / spread
    inputs = np.where(is_choice, (inputs - normalizer.shift) * normalizer.scale, 0).astype(np.float32)

    # Inputs after the observation, such as a multiplier, start with no say either.
    further = (0, len(network.weights[0]) - len(is_choice))
    inputs, is_choice = np.pad(inputs, ((0, 0), further)), np.pad(is_choice, further)

    edges = np.cumsum([layout.continuous_dims, *layout.sizes])
    groups = [slice(start, start + size) for start, size in zip(edges[:-1], layout.sizes, strict=True)]
    targets = np.zeros((rows, layout.outputs), dtype=np.float32)
    for group, size, chosen in zip(groups, layout.sizes, choices.T, strict=True):
        targets[:, group] = (1 - _FOLLOWED) / size + _FOLLOWED * np.eye(size)[chosen]

    # A second network does the fitting, so that the first one's optimiser stays fresh.
    widths = [*(len(weight) for weight in network.weights), layout.outputs]
    clone = Network(widths, activation, rng, last_gain=0, extra=network.extra.tolist())
    clone.weights[0][~is_choice] = 0
    for step in range(_STEPS):
        logits = clone.forward(inputs)
        by_logits = targets.copy()  # the gradient of the log likelihood is targets - probabilities
        for group in groups:
            by_logits[:, group] -= softmax(logits[:, group], axis=1)
        clone.backward(by_logits / np.float32(rows))
        clone.adam_step(_LEARNING_RATE * (1 - step / _STEPS))

    logits = clone.forward(inputs)
    if (np.column_stack([logits[:, group].argmax(axis=1) for group in groups]) != choices).any():
        raise ValueError("The policy is too narrow to follow the controller's choices. Widen hidden.")
    network.parameters[:] = clone.parameters
