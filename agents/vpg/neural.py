"""The variational policy gradient with a neural policy. NumPy plays the episodes, and torch learns."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete, flatdim

from agents.core import spaces
from agents.core.learner import Plan
from agents.core.policy import NetworkPolicy
from agents.core.rollout.sampler import Sampler
from agents.vpg.features import BinFeatures, Bins, FeatureFunction, FunctionFeatures, default_bins
from agents.vpg.learner import VariationalLearner
from agents.vpg.networks import Network, Standardizer
from agents.vpg.pseudo_rewards import PlugIn, SaddlePoint
from agents.vpg.settings import VPGSettings
from agents.vpg.steps import Steps
from agents.vpg.tabular.ascent import Multipliers
from agents.vpg.utilities import Utility

_CLIP = 0.2
"""How far a batch may move an action's likelihood ratio from 1 (Schulman et al., 2017)."""
_TRACE = 0.95
"""The lambda of TD(lambda)."""
_MINIBATCHES = 8
_LARGE_BATCH = 8192
_ACTOR_STEP, _CRITIC_STEP = 2e-3, 3e-3
_FIRST_LOG_STD = -0.5


@contextmanager
def _one_thread() -> Iterator[None]:
    """More threads do not speed up such small networks, and would make a result depend on their number."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


class NeuralLearner(VariationalLearner):
    """An actor-critic on the pseudo-reward. The critic has an output for it and for each limited cost."""

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: VPGSettings,
        utility: Utility | None,
        features: Bins | FeatureFunction | None,
    ) -> None:
        super().__init__(sampler, rng, settings, utility)
        observation_space, action_space = self.problem.observation_space, self.problem.action_space
        if settings.parametrization == "direct":
            raise ValueError(
                'parametrization="direct" needs Discrete observations and actions, and no features.'
            )
        if not self.utility.reads_measure:
            self.try_utility((1,))
        elif callable(features):
            self.features = FunctionFeatures(features)
        else:
            grid = BinFeatures(features or default_bins(observation_space), observation_space, action_space)
            self.features = grid
            self.try_utility(grid.shape)

        self._discrete = isinstance(action_space, Discrete)
        self._gammas = np.array([self.gamma] + [self.problem.cost_gamma] * len(self.limited))
        self._inputs = Standardizer(observation_space)
        size, hidden, outputs = self._inputs.size, settings.hidden, flatdim(action_space)
        log_std = [] if self._discrete else [_FIRST_LOG_STD] * outputs
        self._actor = Network([size, *hidden, outputs], rng, extra=log_std)
        self._critic = Network([size + 1, *hidden, len(self._gammas)], rng)
        self._value_units = np.zeros(len(self._gammas))
        self._returns_by_time = np.zeros((self.problem.horizon, len(self._gammas) + 1))
        self._pseudo_reward = (
            SaddlePoint(self.utility, memory=0.9)
            if settings.estimator == "saddle_point"
            else PlugIn(self.utility, memory=0.5)
        )
        self._multipliers = Multipliers(self.problem.limits, proportional=1.5, integral=0.1)
        self.parts = {
            "inputs": self._inputs,
            "actor": self._actor,
            "critic": self._critic,
            "pseudo_reward": self._pseudo_reward,
            "multipliers": self._multipliers,
        }

    def iteration_episodes(self, plan: Plan) -> int:
        """Both the batch and the number of iterations grow with the budget."""
        if self.settings.batch_episodes is not None:
            return self.settings.batch_episodes
        horizon = self.problem.horizon
        steps = 4096 if plan.episodes is None else min(6 * math.sqrt(plan.episodes * horizon), 65_536)
        return max(round(steps / horizon), 8)

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        steps = self.play(self.iteration_episodes(plan))
        occupancy = self.sampled_occupancy(steps)
        paid = self.paid(self._pseudo_reward.update(occupancy), steps)
        costs = self.problem.values(steps.rollouts)
        self._multipliers.observe(steps.totals(paid, self.gamma), costs)
        multipliers = self._multipliers.update(costs.mean(axis=1), plan, progress)
        signals = np.column_stack([paid, *(steps.costs[name] for name in self.limited)])
        with _one_thread():
            self._improve(steps, signals, np.concatenate([[1], -multipliers]), progress)
        return self.row(steps, occupancy, multipliers)

    def _improve(self, steps: Steps, signals: np.ndarray, weights: np.ndarray, progress: float) -> None:
        """Ascend ``signals @ weights``, where ``signals`` is (steps, 1 + limits)."""
        settings, adaptive = self.settings, self.settings.ascent == "adaptive"
        rows = spaces.features(self.problem.observation_space, steps.take(steps.rollouts.observations))
        choices = torch.from_numpy(steps.take(steps.rollouts.raw_actions))
        with torch.no_grad():
            played = self._log_likelihoods(_tensor((rows - self._inputs.shift) * self._inputs.scale), choices)
        self._inputs.observe(rows)
        # Only the critic sees the time: a value is a total up to the horizon.
        inputs = np.empty((len(rows), self._inputs.size + 1), dtype=np.float32)
        inputs[:, :-1] = (rows - self._inputs.shift) * self._inputs.scale
        inputs[:, -1] = 4 * steps.time / self.problem.horizon - 2
        timed = _tensor(inputs)

        advantages, targets = self._advantages(steps, signals, timed)
        gains = (advantages * self._gammas ** steps.time[:, None]) @ weights
        if adaptive:
            gains = (gains - gains.mean()) / (gains.std() + 1e-30)
        else:
            gains = gains * len(steps) / steps.episodes
        columns = timed, choices, played, _tensor(gains), _tensor(targets)

        fading = 1.02 - progress if adaptive else 1.0
        step_size = fading * (settings.step_size or _ACTOR_STEP)
        parts = min(_MINIBATCHES, math.ceil(len(steps) / 128)) if adaptive else 1
        passes = settings.updates or ((2 if len(steps) > _LARGE_BATCH else 3) if adaptive else 1)
        for done in range(passes):
            for part in torch.from_numpy(self.rng.permutation(len(steps))).chunk(parts):
                seen, chosen, before, gain, target = (column.index_select(0, part) for column in columns)
                ratio = (self._log_likelihoods(seen[:, :-1], chosen) - before).clamp(max=10).exp()
                surrogate = torch.minimum(ratio * gain, ratio.clamp(1 - _CLIP, 1 + _CLIP) * gain)
                self._actor.ascend(surrogate.mean(), step_size, adaptive)
                if done < max(passes - 1, 1):
                    self._critic.ascend(
                        -(self._critic(seen)[0] - target).square().mean(), fading * _CRITIC_STEP
                    )

    def _advantages(
        self, steps: Steps, signals: np.ndarray, timed: torch.Tensor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each signal's advantage, and the critic's targets in its own units."""
        returns = steps.tails(signals, self._gammas)
        # Much of a value is just the time left. The mean return at each time takes that off the network.
        sums = steps.spread(np.column_stack([returns, np.ones(len(steps))]))[:-1].sum(axis=1)
        self._returns_by_time *= 0.5
        self._returns_by_time[: len(sums)] += sums
        by_time = self._returns_by_time[steps.time]
        usual = by_time[:, :-1] / by_time[:, -1:]
        with torch.no_grad():
            values = usual + self._critic(timed)[0].numpy() * self._value_units
        if self.settings.critic == "td":
            errors = signals + self._gammas * steps.take(steps.spread(values), later=1) - values
            returns = values + steps.tails(errors, self._gammas * _TRACE)
        sizes = np.sqrt(np.square(returns - usual).mean(axis=0))
        self._value_units = np.where(self._value_units > 0, 0.9 * self._value_units + 0.1 * sizes, sizes)
        advantages = returns - values if self.settings.baseline else returns
        return advantages, (returns - usual) / np.maximum(self._value_units, 1e-30)

    def _log_likelihoods(self, inputs: torch.Tensor, choices: torch.Tensor) -> torch.Tensor:
        """Up to a constant."""
        outputs, log_std = self._actor(inputs)
        if self._discrete:
            return outputs.log_softmax(dim=1).gather(1, choices[:, None])[:, 0]
        return -0.5 * ((choices - outputs) * (-log_std).exp()).square().sum(dim=1) - log_std.sum()

    def policy(self) -> NetworkPolicy:
        *layers, log_std = self._actor.arrays
        return NetworkPolicy(
            self.problem.observation_space,
            self.problem.action_space,
            weights=layers[::2],
            biases=layers[1::2],
            activation="relu",
            head="softmax" if self._discrete else "gaussian",
            log_std=None if self._discrete else log_std,
            shift=self._inputs.shift,
            scale=self._inputs.scale,
        )

    def adopt(self, policy: Any) -> None:
        layers = [array for layer in zip(policy.weights, policy.biases, strict=True) for array in layer]
        self._actor.assign([*layers, np.zeros(0) if self._discrete else policy.log_std])
        self._inputs.shift, self._inputs.scale = policy.shift, policy.scale

    def state(self) -> dict[str, Any]:
        own = {"value_units": self._value_units, "returns_by_time": self._returns_by_time.copy()}
        return {**super().state(), **own}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._value_units = state["value_units"].reshape(self._gammas.shape)
        self._returns_by_time[:] = state["returns_by_time"]
