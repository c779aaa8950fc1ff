"""SAC's networks: a tanh-squashed Gaussian actor, its temperature, and twin critics with target networks."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import flatdim

from agents.base.state import Stateful
from agents.learning.nn import ADAM, Network, adam, rescale_outputs
from agents.learning.window import fold_inputs
from agents.policies.distributions import Noise
from agents.policies.network import NetworkPolicy, compile_single_row
from agents.policies.policy import SingleRow
from agents.simulators.actions import action_layout

LOG_STD_RANGE = (-5.0, 1.0)
"""The actor's log deviation before the tanh. A second tanh keeps it in this range, with a gradient."""
_LOG_STD_CENTRE = (LOG_STD_RANGE[1] + LOG_STD_RANGE[0]) / 2
_LOG_STD_RADIUS = (LOG_STD_RANGE[1] - LOG_STD_RANGE[0]) / 2
_LAST_GAIN = 0.01
"""The critics' first values are all but zero."""
_LEAST_VALUE_SCALE = 0.25
"""In units of one step's reward or cost. The values of a rare cost would otherwise be scaled up as noise."""
_RESCALING_RATE = 0.2
"""One minibatch's deviation is noisy, so a scale follows about five iterations' of them."""
_FIRST_ALPHA = 0.1
"""A tenth of a deviation of one step's reward for a nat, so that the reward leads from the start."""
_LOG_ALPHA_RANGE = (-15.0, 10.0)
"""Against wind-up while the target entropy is out of reach."""


def _network(widths: list[int], activation: str, rng: np.random.Generator, last_gain: float) -> Network:
    """Make a network whose first ReLUs bend at different places, and not all where the input is zero.

    With few inputs that matters: behind a layer norm, zero biases would hide the input's length.
    """
    network = Network(widths, activation, rng, last_gain)
    if len(widths) > 2:
        network.biases[0][:] = rng.normal(0, 0.5, widths[1])
    return network


def _log_std(outputs: np.ndarray) -> np.ndarray:
    return _LOG_STD_CENTRE + _LOG_STD_RADIUS * np.tanh(outputs)


@dataclass(frozen=True, eq=False)
class SquashedGaussianPolicy(NetworkPolicy):
    """Acts by ``tanh(mean + std * noise)``, or with no noise by ``tanh(mean)``.

    The base class's layers give the mean. The deviation comes from a second head on the last hidden layer.

    Attributes:
        std_weight, std_bias: That head, (hidden width, actions) and (actions,).
        noise_scale: A factor on the deviation. Only training plays with another than 1.
    """

    kind = "squashed-gaussian"

    std_weight: np.ndarray = field(kw_only=True)
    std_bias: np.ndarray = field(kw_only=True)
    noise_scale: float = field(default=1.0, kw_only=True)

    def state_dict(self) -> dict[str, Any]:
        own = {"std_weight": self.std_weight, "std_bias": self.std_bias, "noise_scale": self.noise_scale}
        return super().state_dict() | own

    def check(self) -> None:
        super().check()
        for array, like in [(self.std_weight, self.weights[-1]), (self.std_bias, self.biases[-1])]:
            if array.shape != like.shape or not np.isfinite(array).all():
                raise ValueError("its deviations do not fit its network")

    @property
    def is_random(self) -> bool:
        return True

    @cached_property
    def single_row(self) -> SingleRow:
        """The network's shortcut knows no deviations, so it serves only the noiseless action."""
        noiseless = compile_single_row(self)
        return lambda observation, rng: noiseless(observation, None) if noiseless and rng is None else None

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        if noise is None:
            return super().sample(observations, None)
        hidden = self.inputs(observations)
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            hidden = np.maximum(hidden @ weight + bias, 0)
        mean = hidden @ self.weights[-1] + self.biases[-1]
        std = self.noise_scale * np.exp(_log_std(hidden @ self.std_weight + self.std_bias))
        return np.tanh(mean + std * noise.normal(mean.shape[1]))


class ActionSample(NamedTuple):
    """Actions drawn by the reparameterisation trick, ``tanh(mean + std * noise)``.

    Attributes:
        actions: (rows, actions), within [-1, 1].
        log_probs: (rows,): the log density of each row of actions.
        log_stds, offsets: (rows, actions): the log deviations, and ``std * noise``.
    """

    actions: np.ndarray
    log_probs: np.ndarray
    log_stds: np.ndarray
    offsets: np.ndarray


class SquashedGaussianActor(Stateful):
    """The policy being trained. Its network gives each action's mean, and then each one's deviation."""

    saved: ClassVar = {"network": "network"}

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        hidden: tuple[int, ...],
        initial_std: float,
        window_size: int,
        rng: np.random.Generator,
    ) -> None:
        self._observation_space = observation_space
        self._action_space = action_space
        self.action_dims = action_layout(action_space).continuous_dims
        widths = [flatdim(observation_space) + window_size, *hidden, 2 * self.action_dims]
        self.network = _network(widths, "relu", rng, last_gain=0.0)  # the first mean action is exactly zero
        std_output = math.atanh((math.log(initial_std) - _LOG_STD_CENTRE) / _LOG_STD_RADIUS)
        self.network.biases[-1][self.action_dims :] = std_output

    def sample(self, inputs: np.ndarray, noise: np.ndarray) -> ActionSample:
        """Draw an action for each row of features and multipliers, given standard normal ``noise``."""
        outputs = self.network.forward(inputs)
        log_stds = _log_std(outputs[:, self.action_dims :])
        offsets = np.exp(log_stds) * noise
        unsquashed = outputs[:, : self.action_dims] + offsets
        # Haarnoja et al. (2018), Appendix C, with log(1 - tanh(u)^2) in a form that cannot overflow.
        size = np.abs(unsquashed)
        log_slopes = 2 * (math.log(2) - size - np.log1p(np.exp(-2 * size)))
        log_densities = -0.5 * noise**2 - log_stds - 0.5 * math.log(2 * math.pi) - log_slopes
        return ActionSample(np.tanh(unsquashed), np.einsum("ij->i", log_densities), log_stds, offsets)

    def backward(self, sample: ActionSample, by_actions: np.ndarray, by_log_probs: float) -> None:
        """Set the network's gradient, given an objective's by the latest sample's actions and log densities.

        The noise is held fixed. ``by_log_probs`` is the same for every row.
        """
        actions = sample.actions
        by_mean = by_actions * (1 - actions**2) + 2 * by_log_probs * actions
        by_log_std = by_mean * sample.offsets - by_log_probs
        log_std_slope = _LOG_STD_RADIUS - (sample.log_stds - _LOG_STD_CENTRE) ** 2 / _LOG_STD_RADIUS
        self.network.backward(np.concatenate([by_mean, by_log_std * log_std_slope], axis=1))

    def policy(
        self, window_inputs: np.ndarray, shift: np.ndarray, scale: np.ndarray, clip: float | None
    ) -> SquashedGaussianPolicy:
        """Return a copy of the policy under these multipliers, which standardises features as given."""
        weights, biases = fold_inputs(self.network.weights, self.network.biases, window_inputs)
        *hidden_weights, last_weight = weights
        *hidden_biases, last_bias = biases
        mean_weight, std_weight = np.hsplit(last_weight, 2)
        mean_bias, std_bias = np.hsplit(last_bias, 2)
        return SquashedGaussianPolicy(
            self._observation_space,
            self._action_space,
            weights=[weight.copy() for weight in (*hidden_weights, mean_weight)],
            biases=[bias.copy() for bias in (*hidden_biases, mean_bias)],
            activation="relu",
            head="tanh",
            shift=shift.copy(),
            scale=scale.copy(),
            clip=clip,
            std_weight=std_weight.copy(),
            std_bias=std_bias.copy(),
        )

    def adopt(self, policy: SquashedGaussianPolicy) -> None:
        """Take over the weights of an earlier :meth:`policy`."""
        weights = [*policy.weights[:-1], np.hstack([policy.weights[-1], policy.std_weight])]
        biases = [*policy.biases[:-1], np.hstack([policy.biases[-1], policy.std_bias])]
        self.network.set_layers(weights, biases)


class Temperature(Stateful):
    """The weight ``alpha`` of the entropy, tuned by Adam on its logarithm (Haarnoja et al., 2018)."""

    saved: ClassVar = {"log_alpha": "_log_alpha", "mean": "_mean", "square": "_square", "steps": "_steps"}

    def __init__(self) -> None:
        self._log_alpha = np.array([math.log(_FIRST_ALPHA)], dtype=np.float32)
        self._mean = np.zeros(1, dtype=np.float32)
        self._square = np.zeros(1, dtype=np.float32)
        self._steps = 0

    @property
    def alpha(self) -> float:
        return math.exp(self._log_alpha[0])

    def update(self, shortfall: float, learning_rate: float) -> None:
        """Raise ``alpha`` if the entropy falls short of its target, and lower it otherwise."""
        self._steps += 1
        gradient = np.array([shortfall], dtype=np.float32)
        adam(self._log_alpha, gradient, self._mean, self._square, self._steps, learning_rate, *ADAM)
        self._log_alpha[0] = min(max(self._log_alpha[0], _LOG_ALPHA_RANGE[0]), _LOG_ALPHA_RANGE[1])


class TwinCritics(Stateful):
    """Two Q-networks and their target networks. Each has an output for the reward and one for each cost.

    Attributes:
        scales: (outputs,): a value is the network's output times its scale. See :meth:`rescale`.
    """

    saved: ClassVar = {
        "first": "_first",
        "second": "_second",
        "first_target": "_first_target",
        "second_target": "_second_target",
        "scales": "scales",
    }

    def __init__(self, widths: list[int], layer_norm: bool, rng: np.random.Generator) -> None:
        activation = "layer_norm_relu" if layer_norm else "relu"
        self._first = _network(widths, activation, rng, _LAST_GAIN)
        self._second = _network(widths, activation, rng, _LAST_GAIN)
        self._first_target = _network(widths, activation, rng, _LAST_GAIN)
        self._second_target = _network(widths, activation, rng, _LAST_GAIN)
        self.update_targets(tau=1.0)
        self.scales = np.ones(widths[-1], dtype=np.float32)

    @property
    def networks(self) -> tuple[Network, Network]:
        return self._first, self._second

    @property
    def targets(self) -> tuple[Network, Network]:
        return self._first_target, self._second_target

    def update_targets(self, tau: float) -> None:
        """Move the target networks the share ``tau`` of the way to the trained ones (Polyak averaging)."""
        for network, target in zip(self.networks, self.targets, strict=True):
            target.parameters += tau * (network.parameters - target.parameters)

    def rescale(self, target_values: np.ndarray) -> None:
        """Move ``scales`` towards the deviation of some targets, and keep all values as they are.

        This is PopArt (van Hasselt et al., 2016) without the shift. The outputs share their hidden layers,
        and it gives each the same say in them, however large its values grow.
        """
        wanted = np.maximum(target_values.std(axis=0), _LEAST_VALUE_SCALE)
        growth = (wanted / self.scales) ** _RESCALING_RATE
        self.scales = self.scales * growth
        for network in (*self.networks, *self.targets):
            rescale_outputs(network.weights[-1], network.biases[-1], 1, growth)
