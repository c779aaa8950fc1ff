"""The policy and value networks, and the backward pass from a surrogate loss to the policy's weights."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from gymnasium.spaces import Box, flatdim, flatten_space

from agents.actor_critic import kernels
from agents.actor_critic.following import follow_controller
from agents.actor_critic.settings import ActorCriticSettings
from agents.base import spaces
from agents.base.state import Declaration, Stateful
from agents.learning.nn import Network, rescale_outputs
from agents.learning.statistics import ObservationNormalizer, moving_magnitude, safe_divisor
from agents.learning.window import Window, fold_inputs, spread_input_weights
from agents.policies.distributions import Noise
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.rollouts.problem import CMDP
from agents.simulators.actions import action_layout

_NO_MASKS = np.ones((0, 0), dtype=bool)
_OBSERVATION_CLIP = 10.0
"""The bound on a standardised observation, as in Stable-Baselines3's ``VecNormalize``."""
_MAX_LOG_RATIO = 10
"""Keeps a likelihood ratio, and its products, far from overflow in float32."""
_NORMALIZER_ROWS = 1024
"""About so many rows of a batch update the normaliser. More would take time and change little."""
_BOUND_SLACK = 1.5
"""A mean so many deviations past its action's bound loses next to nothing, and 7% of samples explore."""
_POPART_RATE = 0.1
"""The weight of one batch in the mean and the deviation of returns."""


class Slopes(NamedTuple):
    """The derivatives of each sample's term of a surrogate objective, whose mean the policy ascends.

    Attributes:
        ratio: By the sample's likelihood ratio: (samples,), or one number.
        kl: By its KL divergence: the same.
    """

    ratio: np.ndarray | float
    kl: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Batch:
    """The steps of one iteration, a row each, as the policy that collected them saw them.

    Attributes:
        inputs: The standardised observations, the multipliers, and then the critic's further inputs.
        actions: The raw actions.
        masks: The action masks, if there are any.
        advantages: The reward's and then each limit's, standardised.
        distributions: The means and log probabilities from which each action was drawn.
        log_std: The log deviation of each continuous dimension.
        log_likelihoods: Of the actions, up to a constant.
    """

    inputs: np.ndarray
    actions: np.ndarray
    masks: np.ndarray | None
    advantages: np.ndarray
    distributions: np.ndarray
    log_std: np.ndarray
    log_likelihoods: np.ndarray


class PolicyNetwork(Stateful):
    """The actor: a network with a Gaussian or a softmax for each part of the action.

    Attributes:
        network: Its ``extra`` parameters are the log deviations of the continuous dimensions.
        features: The size of a flattened observation.
        inputs: That, and the window's inputs after it.
        squashed: For each continuous dimension, whether its mean passes through a tanh.
        clipped: For each, whether its samples are clipped to bounds that its mean may pass.
        edges: The output at which each categorical group starts, and then the number of outputs.
    """

    saved: ClassVar[Declaration] = {
        "network": "network",
        "normalizer": "_normalizer",
        "clip": "_clip",
        "frozen": "_normalizer_frozen",
    }

    def __init__(
        self, problem: CMDP, settings: ActorCriticSettings, rng: np.random.Generator, window_size: int = 0
    ) -> None:
        self._observation_space = observation_space = problem.observation_space
        self._action_space = action_space = problem.action_space
        self._activation = settings.activation
        self.features = flatdim(observation_space)
        self.inputs = self.features + window_size

        layout = action_layout(action_space)
        # The "tanh" head also makes choices greedy, so only a wholly continuous action is squashed.
        squash = settings.squash and not layout.sizes and layout.bounded.all()
        self._head = "tanh" if squash else layout.head(sampling=True)
        self.squashed = np.full(layout.continuous_dims, squash)
        self.clipped = layout.bounded & ~self.squashed
        self.edges = np.cumsum([layout.continuous_dims, *layout.sizes])
        widths = [self.inputs, *settings.hidden, layout.outputs]
        log_std = [math.log(settings.first_std(problem))] * layout.continuous_dims
        last_gain = 0 if problem.has_controller else 0.01  # a correction starts at exactly zero
        self.network = Network(widths, settings.activation, rng, last_gain, extra=log_std)
        spread_input_weights(self.network.weights[0], slice(self.features, self.inputs))

        flat = cast(Box, flatten_space(observation_space))
        span = flat.high.astype(float) - flat.low.astype(float)
        # A bounded feature that has hardly varied yet must not swamp the others when it does.
        min_std = np.where(span < 1e30, np.clip(span / 10, 1e-8, 0.1), 1e-8)
        self._normalizer = ObservationNormalizer(np.full(self.features, settings.normalize), min_std)
        self._clip = _OBSERVATION_CLIP if settings.normalize else None
        self._normalizer_frozen = not settings.normalize
        if problem.has_controller and layout.sizes:
            follow_controller(self.network, self._normalizer, action_space, settings.activation, rng)

    @property
    def awaits_first_observations(self) -> bool:
        """Whether the normaliser is in use, and has seen nothing yet."""
        return not self._normalizer_frozen and self._normalizer.moments.count == 0

    def update_normalizer(self, observations: Any) -> None:
        """Update the mean and the deviation of observations from a batch of them."""
        if self._normalizer_frozen:
            return
        # The stride is odd, so that it does not pick the same sub-environments at every step.
        stride = (spaces.batch_size(observations) // _NORMALIZER_ROWS) | 1
        sample = spaces.map_leaves(lambda rows: rows[::stride], observations)
        self._normalizer.update(spaces.features(self._observation_space, sample, np.float64))

    def log_likelihoods(
        self, outputs: np.ndarray, actions: np.ndarray, masks: np.ndarray | None
    ) -> np.ndarray:
        """Return ``log pi(action)`` up to a constant. ``outputs`` become the distributions' parameters."""
        masks = _NO_MASKS if masks is None else masks
        return kernels.log_likelihoods(outputs, self.network.extra, self.squashed, self.edges, masks, actions)

    def batch(
        self,
        inputs: np.ndarray,
        outputs: np.ndarray,
        raw_actions: np.ndarray,
        masks: np.ndarray | None,
        advantages: np.ndarray,
    ) -> Batch:
        """Make a batch of steps that this policy took, from what a :class:`Recorder` kept of them."""
        actions = raw_actions.reshape(len(inputs), -1).astype(np.float32)
        likelihoods = self.log_likelihoods(outputs, actions, masks)
        log_std = self.network.extra.copy()
        return Batch(inputs, actions, masks, advantages.astype(np.float32), outputs, log_std, likelihoods)

    def policy(self, window_inputs: np.ndarray) -> NetworkPolicy:
        """Return a copy that acts as this network does now under these multipliers, or one for each row."""
        weights, biases = fold_inputs(self.network.weights, self.network.biases, window_inputs)
        return NetworkPolicy(
            self._observation_space,
            self._action_space,
            weights=weights,
            biases=biases,
            activation=self._activation,
            head=self._head,
            log_std=self.network.extra.copy() if len(self.squashed) else None,
            shift=self._normalizer.shift,
            scale=self._normalizer.scale,
            clip=self._clip,
        )

    def adopt(self, policy: NetworkPolicy) -> None:
        """Take over a policy's weights. If it was trained elsewhere, its normalisation stays for good."""
        self.network.set_layers(policy.weights, policy.biases)
        if policy.log_std is not None:
            self.network.extra[:] = policy.log_std
        if policy.shift is not None and policy.scale is not None:
            self._normalizer.shift = policy.shift
            self._normalizer.scale = policy.scale
        self._clip = policy.clip
        if self._normalizer.moments.count == 0:
            self._normalizer_frozen = True


class Recorder(Policy):
    """Acts for a :class:`PolicyNetwork`, and keeps its inputs and outputs for the update.

    Attributes:
        inputs: (steps, sub-environments, columns). The columns after the actor's are the critic's.
        outputs: (steps, sub-environments, outputs).
        recorded: The steps so far.
    """

    def __init__(self, actor: PolicyNetwork, steps: int, num_envs: int, columns: int, window: Window) -> None:
        self._network = actor.network
        self._window = window
        self._policy = policy = actor.policy(window.inputs())
        self._shift = np.asarray(policy.shift, dtype=policy.input_dtype)
        self._scale = np.asarray(policy.scale, dtype=policy.input_dtype)
        self._clip = np.float32(policy.clip or np.inf)
        self.inputs = np.empty((steps, num_envs, columns), dtype=np.float32)
        self.outputs = np.empty((steps, num_envs, policy.layout.outputs), dtype=np.float32)
        self.recorded = 0

    def record(self, observations: Any, offsets: np.ndarray) -> np.ndarray:
        """Return the network's outputs for the next step's observations and multipliers."""
        inputs = self.inputs[self.recorded]
        outputs = self.outputs[self.recorded]
        features = spaces.features(self._policy.observation_space, observations, self._policy.input_dtype)
        kernels.standardise(np.ascontiguousarray(features), self._shift, self._scale, self._clip, inputs)
        end = len(self._network.weights[0])
        inputs[:, features.shape[1] : end] = self._window.inputs(offsets)
        outputs[:] = self._network.forward(inputs[:, :end])
        self.recorded += 1
        return outputs

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        return self._policy.sample_from(self.record(observations, self._window.step()), noise, masks)

    def to_actions(self, raw_actions: np.ndarray) -> Any:
        return self._policy.to_actions(raw_actions)


class Minibatch:
    """Some steps of a batch under the present policy: all that a surrogate objective is a function of.

    Attributes:
        ratio: (samples,): ``pi(a | s) / pi_old(a | s)``.
        reward_advantage: (samples,), standardised.
        cost_advantages: (samples, limits), standardised.
    """

    def __init__(self, actor: PolicyNetwork, batch: Batch, rows: np.ndarray) -> None:
        self._actor = actor
        self._old_log_std = batch.log_std
        self._actions = batch.actions.take(rows, 0)
        self._old = batch.distributions.take(rows, 0)
        self._new = actor.network.forward(batch.inputs.take(rows, 0)[:, : actor.inputs])
        masks = None if batch.masks is None else batch.masks.take(rows, 0)
        log_ratio = actor.log_likelihoods(self._new, self._actions, masks) - batch.log_likelihoods.take(rows)
        self.ratio = np.exp(np.minimum(np.maximum(log_ratio, -_MAX_LOG_RATIO), _MAX_LOG_RATIO))
        advantages = batch.advantages.take(rows, 0)
        self.reward_advantage = advantages[:, 0]
        self.cost_advantages = advantages[:, 1:]

    @cached_property
    def kl(self) -> np.ndarray:
        """(samples,): ``KL(pi || pi_old)`` in each state."""
        return kernels.divergences(self._new, self._actor.network.extra, self._old, self._old_log_std)

    def backward(self, slopes: Slopes, entropy: float, bound_penalty: float = 0.0) -> None:
        """Set the policy's gradient to that of the mean over samples of the whole objective.

        That is ``surrogate + entropy * H(pi) - bound_penalty * overshoot ** 2 / 2``. The overshoot is how far
        a mean lies past its action's bounds, where all samples are clipped alike and no gradient leads back.
        """
        network = self._actor.network
        by_log_likelihood = np.multiply(slopes.ratio, self.ratio, dtype=np.float32)  # the chain rule
        by_outputs = kernels.output_gradient(
            self._new,
            network.extra,
            self._old,
            self._old_log_std,
            self._actor.squashed,
            self._actor.edges,
            self._actions,
            by_log_likelihood,
            np.full(len(self.ratio), slopes.kl, dtype=np.float32),
            np.float32(entropy),
            network.extra_gradient,
        )
        if bound_penalty and len(network.extra):
            bound = np.where(self._actor.clipped, 1 + _BOUND_SLACK * np.exp(network.extra), np.inf)
            means = self._new[:, : len(bound)]
            overshoot = means - np.minimum(np.maximum(means, -bound), bound)
            by_outputs[:, : len(bound)] -= bound_penalty / len(means) * overshoot
        network.backward(by_outputs)


class ValueNetwork(Stateful):
    """The critic: a network with one output for the reward's value, and one for each limit's.

    It is fitted to standardised returns, so that one learning rate suits any units. When their mean or
    deviation moves, the last layer is rescaled so that no value changes (PopArt; van Hasselt et al., 2016).
    That layer starts at zero, so a reward or a cost that has never been seen has no advantage.

    Attributes:
        return_std: The running deviation of each output's returns; 0 until they have varied.
    """

    saved: ClassVar[Declaration] = {"network": "network", "mean": "_return_mean", "deviation": "return_std"}

    def __init__(
        self, widths: Sequence[int], activation: str, rng: np.random.Generator, rescales: bool = True
    ) -> None:
        self.network = Network(widths, activation, rng, last_gain=0)
        self._rescales = rescales
        self._return_mean = np.zeros(widths[-1])
        self.return_std = np.full(widths[-1], 0.0 if rescales else 1.0)

    def values(self, inputs: np.ndarray) -> np.ndarray:
        """Return the values, (rows, outputs), in the units of the reward and the costs."""
        return self.network.outputs(inputs) * self.return_std + self._return_mean

    def standardise(self, returns: np.ndarray) -> np.ndarray:
        """Update the scale from ``returns``, (rows, outputs), and return them as targets for :meth:`fit`."""
        if not self._rescales:
            return ((returns - self._return_mean) / safe_divisor(self.return_std)).astype(np.float32)
        columns = np.ascontiguousarray(returns.T)
        rate = np.where(self.return_std > 0, _POPART_RATE, 1)
        mean = self._return_mean + rate * (columns.mean(axis=1) - self._return_mean)
        residuals = columns - mean[:, None]
        std = moving_magnitude(self.return_std, np.sqrt(np.square(residuals).mean(axis=1)), _POPART_RATE)

        unit = safe_divisor(std)
        last_layer = self.network.weights[-1], self.network.biases[-1]
        rescale_outputs(*last_layer, self.return_std, unit, self._return_mean - mean)
        self._return_mean = mean
        self.return_std = std
        return np.ascontiguousarray((residuals / unit[:, None]).T, dtype=np.float32)

    def fit(
        self, inputs: np.ndarray, targets: np.ndarray, minibatches: Iterable[np.ndarray], learning_rate: float
    ) -> None:
        """Minimise ``mean((V - target) ** 2) / 2``, with a step of Adam for each array of rows."""
        for rows in minibatches:
            errors = targets.take(rows, 0) - self.network.forward(inputs.take(rows, 0))
            self.network.backward(errors / np.float32(len(rows)))
            self.network.adam_step(learning_rate)
