"""From rollouts to minibatches: store steps, standardise them, and form n-step transitions."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from agents.base import spaces
from agents.base.state import Stateful
from agents.learning.statistics import RunningMoments
from agents.learning.window import Window
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.problem import CMDP
from agents.sac.costs import CriticCosts
from agents.sac.replay import ReplayBuffer, Steps
from agents.sac.settings import SACSettings

_INPUT_CLIP = 10.0
"""Standardised features are clipped here, as in Stable-Baselines3's ``VecNormalize``."""
_LEAST_FEATURE_STD = 1e-8
_ROWS_AT_ONCE = 2048
"""Several minibatches are prepared together, which spreads NumPy's overhead over them."""


class Transitions(NamedTuple):
    """A minibatch of n-step transitions. Its *signals* are the reward and then each limit's step cost.

    Attributes:
        states, next_states: (rows, features + window + context): what the critics read besides the action.
            The actor does not read the context.
        actions: (rows, actions).
        returns: (rows, signals): the discounted sum of the signals of the n steps.
        discounts: (rows, signals): the weight of the next state's value; 0 where nothing follows.
        offsets: (rows,): the place in the window of multipliers for which each row is replayed.
    """

    states: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    next_states: np.ndarray
    offsets: np.ndarray


class ExperienceReplay(Stateful):
    """The replay buffer, and the running statistics that make learning independent of the task's units.

    Steps are stored as they came and standardised when they are drawn, so old ones never go stale.

    Attributes:
        shift, scale, clip: The networks read ``(features - shift) * scale``, within ``clip`` of 0.
    """

    saved: ClassVar = {
        "replay": "replay",
        "feature_moments": "_feature_moments",
        "reward_moments": "_reward_moments",
        "origin": "_origin",
        "shift": "shift",
        "scale": "scale",
        "scaling_is_fixed": "_scaling_is_fixed",
        "reward_shift": "_reward_shift",
        "has_terminations": "_has_terminations",
    }

    def __init__(
        self, problem: CMDP, action_dims: int, costs: CriticCosts, window: Window, settings: SACSettings
    ) -> None:
        self._window = window
        self._space = problem.observation_space
        self._costs = costs
        self._horizon = problem.horizon
        self._normalize = settings.normalize
        features = flatdim(self._space)
        self.replay = ReplayBuffer(
            features, action_dims, len(problem.constraints), settings.buffer_size, settings.buffer_megabytes
        )
        self._feature_moments = RunningMoments(features)
        self._reward_moments = RunningMoments(1)
        # Features are stored less the first ones, so that float32 keeps small changes of a large reading.
        self._origin = np.zeros(features)
        self.shift = np.zeros(features)
        self.scale = np.ones(features, dtype=np.float32)
        self._scaling_is_fixed = False
        self.clip = _INPUT_CLIP if settings.normalize else None
        self._reward_shift = 0.0
        self._has_terminations = False

    @property
    def reward_unit(self) -> float:
        """What rewards are divided by: their standard deviation, or their size if they never vary."""
        moments = self._reward_moments
        return math.sqrt(moments.variance[0]) or abs(float(moments.mean[0])) or 1.0

    def add(
        self,
        rollout: RolloutBuffer,
        costs: np.ndarray,
        totals: np.ndarray,
        update_scaling: bool,
        has_learned: bool,
    ) -> int:
        """Store a rollout's steps, and return their number.

        Args:
            costs, totals: From :meth:`CostTracker.observe`.
            update_scaling: Whether the features' standardisation takes them in.
            has_learned: Whether the critics have been updated yet.
        """

        def rows(array: np.ndarray) -> np.ndarray:
            """Turn (T, N, ...) into a row for each step taken, one environment after another."""
            return array[: len(rollout.active)].swapaxes(0, 1)[rollout.active.T]

        def features(observations: Any) -> np.ndarray:
            return spaces.features(self._space, spaces.map_leaves(rows, observations), np.float64)

        seen = features(rollout.observations)
        if len(self.replay) == 0:
            self._origin = seen[0]
        continues = ~rollout.ended
        continues[-1] = False
        steps = Steps(
            features=seen - self._origin,
            next_features=features(rollout.next_observations()) - self._origin,
            actions=rows(rollout.raw_actions),
            costs=rows(costs),
            totals=rows(totals),
            rewards=rows(rollout.rewards),
            time=rows(rollout.time),
            terminated=rows(rollout.terminated),
            ended=rows(rollout.ended & ~rollout.cut),
            continues=rows(continues),
        )
        self.replay.add(steps)
        self._costs.observe(steps.costs)
        self._has_terminations |= bool((rollout.terminated & (rollout.time[:-1] + 1 < self._horizon)).any())
        if not self._normalize:
            return len(seen)

        if update_scaling and not self._scaling_is_fixed:
            self._feature_moments.update(seen)
            self.shift, self.scale = self._feature_moments.shift_and_scale(_LEAST_FEATURE_STD)
        self._reward_moments.update(steps.rewards[:, None])
        # Centring spares the critics a large constant. Once episodes can end, a shift that went on moving
        # would change what ending is worth, so it stays; at 0 if no critic has got used to another.
        if not self._has_terminations:
            self._reward_shift = float(self._reward_moments.mean[0])
        elif not has_learned:
            self._reward_shift = 0.0
        return len(seen)

    def set_scaling(self, shift: np.ndarray, scale: np.ndarray) -> None:
        """Take an adopted policy's scaling. If no statistics lie behind it here, it stays for good."""
        self.shift = shift
        self.scale = scale
        self._scaling_is_fixed = self._feature_moments.count == 0

    def batches(
        self, count: int, size: int, gamma: float, n_steps: int, rng: np.random.Generator
    ) -> Iterator[Transitions]:
        """Yield ``count`` minibatches of ``size`` transitions, drawn uniformly."""
        at_once = max(_ROWS_AT_ONCE // size, 1)
        for done in range(0, count, at_once):
            rows = size * min(at_once, count - done)
            transitions = self._transitions(*self.replay.sample(rows, n_steps, rng), gamma)
            for start in range(0, rows, size):
                yield Transitions(*(array[start : start + size] for array in transitions))

    def _transitions(self, steps: Steps, lengths: np.ndarray, gamma: float) -> Transitions:
        """Fold runs of consecutive steps, (n, rows, ...), into one transition each."""
        first = Steps(*(array[0] for array in steps))
        last = Steps(*(array[-1] for array in steps))
        rewards = (steps.rewards - self._reward_shift) / self.reward_unit
        signals = np.concatenate([rewards[..., None], self._costs.step_costs(steps)], axis=2)
        delays = np.arange(len(signals))[:, None]
        returns = np.einsum("nr,nrs->rs", gamma**delays * (delays < lengths), signals)

        # Values go on past a time limit, which no policy can see, unless they depend on the episode's past.
        stops_at_time_limit = np.append(False, self._costs.has_history)
        is_over = np.where(stops_at_time_limit, last.ended[:, None], last.terminated[:, None])
        discounts = gamma**lengths
        # After a termination the true reward is 0 for ever, which the shift has moved like any other.
        value_of_ending = -self._reward_shift / self.reward_unit / (1 - gamma)
        returns[:, 0] += discounts * last.terminated * value_of_ending
        offsets = self._window.draw(len(lengths))  # anew at every replay, so all steps serve all multipliers
        seen = self._window.inputs(offsets)
        return Transitions(
            states=self._states(first.features, seen, first.time, first.totals),
            actions=first.actions,
            returns=returns.astype(np.float32),
            discounts=(discounts[:, None] * (1 - is_over)).astype(np.float32),
            next_states=self._states(last.next_features, seen, last.time + 1, last.totals + last.costs),
            offsets=offsets,
        )

    def _states(
        self, features: np.ndarray, multipliers: np.ndarray, time: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        context = self._costs.context(time, totals)
        return np.concatenate([self._standardised(features), multipliers, context], axis=1)

    def _standardised(self, features: np.ndarray) -> np.ndarray:
        inputs = (features + (self._origin - self.shift).astype(np.float32)) * self.scale
        return inputs if self.clip is None else inputs.clip(-self.clip, self.clip)
