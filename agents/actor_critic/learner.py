"""The iteration that every on-policy actor-critic shares. :meth:`ActorCriticLearner.iterate` is all of it."""

from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import flatdim

from agents.actor_critic.costs import ConstraintEstimator, Excess
from agents.actor_critic.networks import Batch, Minibatch, PolicyNetwork, Recorder, Slopes, ValueNetwork
from agents.actor_critic.settings import ActorCriticSettings, Schedule, choose_schedule
from agents.base import spaces
from agents.base.state import Declaration
from agents.learning.lagrange import EaseIn
from agents.learning.learner import Learner, Plan
from agents.learning.nn import minibatch_rows, single_threaded_blas
from agents.learning.returns import RewardOffset, critic_inputs, generalized_advantages
from agents.learning.settings import Settings
from agents.learning.statistics import centred, moving_magnitude, safe_divisor
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.rollouts.buffer import Ending, RolloutBuffer
from agents.rollouts.collector import Collector
from agents.rollouts.sampler import Sampler, draw_seeds
from agents.training import migrations
from agents.training.agent import Agent

_FINAL_LR_FRACTION = 0.02
"""Annealing ends at this share of the first learning rate, so that the multiplier can still act."""
_ADVANTAGE_STD_RATE = 0.05
"""The weight of one batch in an advantage's deviation. A batch with no rare event must not inflate noise."""
_KL_STOP = 3.0
"""An update ends early at this multiple of ``target_kl``. Lesser overshoots only lower the learning rate."""
_LR_BACKOFF = 1.15
"""Halves the learning rate in five iterations whose KL divergence is over the target."""
_MIN_KL_FRACTION = 0.25
"""The KL target falls to this share at the least, which still lets the multiplier act."""
_FULL_KL_ITERATIONS = 200
"""A run of up to so many iterations needs the whole KL target. A longer one gains by smaller steps."""
_SHORT_RUN = 400
"""In iterations. A longer run keeps up with the fading noise, and needs small last steps to settle."""
_BOUND_PENALTY = 0.1
"""Against advantages of about 1: it brings a saturated mean back, and yields to any real gradient."""
_EASE_IN_EPISODES = 32
"""Easing in judges the policy by so many of the latest episodes."""
_NOISE_FADES = (0.4, 0.75)
_EASE_WHILE_NOISY = 0.4
"""With ``deterministic=True``, the share of its maximum that a multiplier may have until the noise fades.
Much of the cost before that is the noise's, and a policy that backs away from it gives up reward in vain."""


def _side_by_side(first: Callable[[], float], second: Callable[[], None], threads: int) -> float:
    """Run two functions that share no state, on two cores if allowed. Returns the result of the first."""
    if threads < 2:
        second()
        return first()
    with ThreadPoolExecutor(1) as helper:
        pending = helper.submit(second)
        result = first()
        pending.result()
    return result


def _lr_change(kl: float, target_kl: float) -> float:
    """Return a factor for the learning rate. How far a step moves a policy depends on the task."""
    if kl > target_kl:
        return 1 / _LR_BACKOFF
    return _LR_BACKOFF if kl < target_kl / 3 else _LR_BACKOFF**0.25


def _steps_taken(active: np.ndarray, array: np.ndarray) -> np.ndarray:
    """Flatten an array of shape (T or T + 1, N, ...) to a row for each step that was taken."""
    rows = array[: len(active)].reshape(active.size, *array.shape[2:])
    return rows if active.all() else rows[np.flatnonzero(active)]


class ActorCriticLearner(Learner):
    """An on-policy actor-critic. A method supplies :meth:`surrogate`, and perhaps :meth:`update_multipliers`.

    Arrays with a column for the reward and then one for each limit's per-step cost are called ``signals``.

    Attributes:
        settings: The agent's.
        schedule: This run's sizes and rates, with none left open.
        actor, critic: The policy network and the value network.
        excess: Where this iteration's policy stands to each limit and to its target.
        ease: (limits,): the share of its maximum that a multiplier should have now, while limits ease in.
        multipliers: (limits,): the latest result of :meth:`update_multipliers`.
        advantage_stds: (1 + limits,): the deviations by which advantages are divided.
    """

    saved: ClassVar[Declaration] = {
        "actor": "actor",
        "critic": "critic",
        "collector": "_collector",
        "costs": "_costs",
        "advantage_sizes": "advantage_stds",
        "multipliers": "multipliers",
        "schedule": "_schedule",
        "step_ceiling": "_lr_scale",
        "longest": "_longest_episode",
        "ending": "_ending",
        "ease_in": "_ease_in",
        "reward_offset": "_reward_offset",
    }
    excess: Excess

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: ActorCriticSettings) -> None:
        super().__init__(sampler, rng)
        self.settings = settings
        problem = self.problem
        limits = len(problem.constraints)
        features = flatdim(problem.observation_space)
        critic_hidden = settings.critic_widths(problem.horizon)
        settings.check_sizes(features, settings.batch_steps or 64, critic_hidden)

        self._critic_width = features + 3 + 2 * limits  # see _critic_inputs
        self._costs = ConstraintEstimator(problem, carries_over=not settings.published)
        self._collector = Collector(sampler, rng)
        self.actor = PolicyNetwork(problem, settings, rng)
        self.critic = ValueNetwork([self._critic_width, *critic_hidden, 1 + limits], settings.activation, rng)
        self.advantage_stds = np.zeros(1 + limits)
        self.multipliers = np.zeros(limits)
        self._ease_in = EaseIn(self._costs.limits_on_totals)
        self.ease = np.ones(limits)
        self._reward_offset = RewardOffset()
        self._schedule: Schedule | None = None
        self._lr_scale = 1.0
        self._longest_episode = 0
        self._ending: Ending = "time limit"

    # What a method supplies

    @abstractmethod
    def surrogate(self, minibatch: Minibatch) -> Slopes:
        """Return the derivatives of the objective that the policy ascends on these steps."""

    def update_multipliers(self, excess: Excess) -> np.ndarray:
        """Return this iteration's multipliers, (limits,). A method that has none leaves them at 0."""
        return self.multipliers

    def rewards(self, rollout: RolloutBuffer) -> np.ndarray:
        """Return the rewards to learn from, (T, N). By default, the environment's less their offset."""
        if self.settings.published:
            return rollout.rewards
        return self._reward_offset.removed(rollout, self.schedule.gamma)

    def stops_early(self, kl: float) -> bool:
        """Return whether to end this iteration's update, given a minibatch's mean KL divergence."""
        return kl > self.settings.target_kl * (1 if self.settings.published else _KL_STOP)

    # An iteration

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        with single_threaded_blas() as threads:  # its allowance goes to the two networks
            rollout, recorder = self._collect(plan)
            kl = self._train(rollout, recorder, plan, progress, threads)
        if not np.isfinite(self.actor.network.parameters).all():
            raise ValueError("The policy's weights became NaN or infinite. Lower learning_rate.")
        stds = safe_divisor(self.advantage_stds)
        return {
            **self._costs.summary(rollout),
            "kl": kl,
            **self.problem.columns("multiplier", self.multipliers),
            **self.problem.columns("price", self.multipliers * stds[0] / stds[1:]),
        }

    def _train(
        self, rollout: RolloutBuffer, recorder: Recorder, plan: Plan, progress: float, threads: int
    ) -> float:
        """Update the multipliers and both networks from one rollout. Returns the policy's KL divergence."""
        rows = partial(_steps_taken, rollout.active)
        estimator = self._costs
        estimator.observe(rollout)

        # 1. Estimate the advantages of the reward and of each cost.
        step_costs = estimator.step_costs(rollout)
        learned_costs = step_costs if self.settings.published else estimator.smoothed(rollout, step_costs)
        signals = np.stack([self.rewards(rollout), *learned_costs], axis=2)
        inputs = recorder.inputs
        inputs[..., self.actor.features :] = self._critic_inputs(rollout)
        values = self.critic.values(inputs.reshape(-1, inputs.shape[2])).reshape(*inputs.shape[:2], -1)
        advantages, returns = self.advantages(rollout, signals, values, progress)
        advantages = self.standardise(rows(advantages), rollout)
        value_targets = self.critic.standardise(rows(returns))

        # 2. Move the multipliers by how far each cost is over its target.
        mean_step_costs = np.array([rows(costs).mean() for costs in step_costs])
        self.excess = estimator.excess(
            rollout,
            mean_step_costs,
            self.advantage_stds[1:],
            plan,
            progress,
            self._tightening(plan, progress),
        )
        self.ease = self._update_ease(progress)
        multipliers = self.update_multipliers(self.excess)
        self.multipliers = np.asarray(multipliers, dtype=float).reshape(len(step_costs))

        # 3. Ascend the surrogate objective, and fit the critic on the same minibatches.
        inputs = rows(inputs)
        masks = None if rollout.masks is None else rows(rollout.masks)
        batch = self.actor.batch(inputs, rows(recorder.outputs), rows(rollout.raw_actions), masks, advantages)
        minibatches = []
        for _ in range(self.schedule.epochs):
            minibatches += minibatch_rows(len(inputs), self.schedule.minibatches, self.rng)
        critic_lr = self.schedule.learning_rate * self.lr_fraction(progress)
        kl = _side_by_side(
            lambda: self.update_policy(batch, minibatches, progress),
            lambda: self.critic.fit(inputs, value_targets, minibatches, critic_lr),
            threads,
        )
        if progress < self.settings.normalize_until:
            self.actor.update_normalizer(spaces.map_leaves(rows, rollout.observations))
        return kl

    def _collect(self, plan: Plan) -> tuple[RolloutBuffer, Recorder]:
        """Play the present policy. The recorder has its inputs and outputs at all T + 1 observations."""
        self._schedule = self._schedule or self.make_schedule(plan)
        if self.iteration_steps(plan) is None:
            seeds = draw_seeds(self.rng, self.iteration_episodes(plan))
            episodes = self.sampler.run(self.policy(), seeds, record=True)
            rollout = RolloutBuffer.of(episodes, self.problem.cost_gamma)
            recorder = None
        else:
            sizes = self.schedule
            recorder = Recorder(self.actor, sizes.steps + 1, sizes.num_envs, self._critic_width)
            rollout = self._collector.collect(recorder, sizes.num_envs, sizes.steps)

        # With no time limit, the longest episode so far stands for one.
        longest = int(rollout.lengths.max(initial=0))
        if not self.problem.has_time_limit and longest > 1.25 * self._longest_episode:
            self._longest_episode = longest
            self._schedule = self.make_schedule(plan)
        lengths = rollout.time[:-1][rollout.terminated] + 1
        if not self._ends_early and (lengths < self.schedule.horizon).any():
            self._ending = rollout.early_ending()
            self._schedule = self.make_schedule(plan)

        # The very first batch is normalised by its own statistics, while the outputs are still near zero.
        if self.actor.awaits_first_observations:
            rows = partial(_steps_taken, rollout.active)
            self.actor.update_normalizer(spaces.map_leaves(rows, rollout.observations))
            recorder = None
        if recorder is None:
            recorder = Recorder(self.actor, len(rollout.time), rollout.time.shape[1], self._critic_width)
        for time in range(recorder.recorded, len(rollout.time)):
            recorder.record(spaces.map_leaves(itemgetter(time), rollout.observations))
        return rollout, recorder

    def _update_ease(self, progress: float) -> np.ndarray:
        totals = self._costs.episodes[-_EASE_IN_EPISODES:]
        unrewarded = self._reward_offset.value * self._costs.lengths[-_EASE_IN_EPISODES:]
        rewarded = ~np.isclose(totals[:, 0], unrewarded, rtol=1e-9, atol=0)
        costs = np.array(self._costs.constrained_totals(totals)).reshape(len(self.ease), len(totals))
        duration = self._ease_in_share
        ease = self._ease_in.update(progress, duration, rewarded, costs, self._ends_early)
        if self.problem.deterministic and duration:
            return np.minimum(ease, np.interp(progress, _NOISE_FADES, (_EASE_WHILE_NOISY, 1)))
        return ease

    def _tightening(self, plan: Plan, progress: float) -> float:
        """Return the share of a certificate's margin that applies now. It comes after easing in.

        That margin is wide. A policy that is still learning the task would meet it by doing nothing.
        """
        eased = self._ease_in_share
        if plan.tightened is None or eased == 0:
            return 1.0
        duration = min(eased, 1 - eased) / 2
        return float(np.clip((progress - eased) / duration, 0, 1))

    @property
    def _ease_in_share(self) -> float:
        return self.settings.ease_in_share(self.problem, self.schedule.iterations, self._ends_early)

    @property
    def _ends_early(self) -> bool:
        return self._ending != "time limit"

    def _critic_inputs(self, rollout: RolloutBuffer) -> np.ndarray:
        """Return what the critic reads besides the observation, (T + 1, N, 3 + 2 * limits)."""
        horizon = self.schedule.horizon
        units = np.where(self.critic.return_std > 0, self.critic.return_std, np.inf)  # inf: no scale yet
        reward_so_far = rollout.totals[..., 0] - self._reward_offset.value * rollout.time
        totals = [reward_so_far, *self._costs.constrained_totals(rollout.totals)]
        scaled_totals = (np.stack(totals, axis=2) / units).astype(np.float32)
        elapsed, so_far = critic_inputs(rollout.time, horizon, scaled_totals)
        # A steady signal's value is in proportion to the discounted number of steps that remain.
        remaining = np.cumsum(self.schedule.gamma ** np.arange(horizon + 1))[::-1]
        remaining = (2 * remaining / remaining[0] - 1).take(rollout.time, mode="clip")
        columns = [elapsed, remaining[..., None], so_far / 2]
        for term, unit in zip(self._costs.terms(rollout.totals), units[1:], strict=True):
            columns.append(np.tanh((term / unit).astype(np.float32))[..., None])
        return np.concatenate(columns, axis=2, dtype=np.float32)

    def advantages(
        self, rollout: RolloutBuffer, signals: np.ndarray, values: np.ndarray, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Estimate generalised advantages. Nothing is bootstrapped past an episode's end or time limit.

        Args:
            rollout: Of T steps and N sub-environments.
            signals: (T, N, 1 + limits).
            values: (T + 1, N, 1 + limits): the critic's.
            progress: From 0 to 1 over the run.

        Returns:
            The advantages and the returns, both shaped like ``signals``.
        """
        gamma = self.schedule.gamma
        # Where the collector cut an episode, its last step only lends its value to the steps before.
        signals = np.where(rollout.cut[..., None], values[:-1], signals)
        # Falling over saves cost. At first, charge it the usual cost of the steps that it missed.
        if progress < self.settings.survival and rollout.terminated.any():
            usual = values[:-1][rollout.active].mean(axis=0)
            failed = rollout.terminated & (signals[..., 0] < usual[0])  # reaching a goal is worth more
            missed = np.maximum(1 - (rollout.time[:-1][failed] + 1) / self.schedule.horizon, 0)
            fading = 1 - progress / self.settings.survival
            signals[failed, 1:] += fading * gamma * np.outer(missed, np.maximum(usual[1:], 0))
        discounts = gamma * (rollout.active & ~rollout.ended)[..., None]
        advantages = generalized_advantages(
            signals, values[:-1], values[1:], discounts, self.schedule.gae_lambda
        )
        return advantages, advantages + values[:-1]

    def standardise(self, advantages: np.ndarray, rollout: RolloutBuffer) -> np.ndarray:
        """Centre each column of ``advantages``, (steps, 1 + limits), and divide by its running deviation."""
        advantages = centred(np.asfortranarray(advantages))
        stds = advantages.std(axis=0)
        rate = 1 if self.settings.published else _ADVANTAGE_STD_RATE
        self.advantage_stds = moving_magnitude(self.advantage_stds, stds, rate)
        return np.ascontiguousarray(advantages / safe_divisor(self.advantage_stds))

    def update_policy(self, batch: Batch, minibatches: list[np.ndarray], progress: float) -> float:
        """Take a step of Adam up :meth:`surrogate` for each array of rows. Returns the last one's mean KL."""
        settings = self.settings
        network = self.actor.network
        lr_fraction = self.lr_fraction(progress)
        # A run with many epochs starts at a cautious learning rate, and has few iterations to spare.
        max_lr_scale = max(self.schedule.epochs / 2, 1)
        # Under a bound on the KL divergence, fading noise shortens the steps by itself. Annealing them too
        # would leave the policy of a short run as far from the limit as the early noise had pushed it.
        noise_fades = self.problem.deterministic and len(network.extra) > 0
        anneals = not noise_fades or self.schedule.iterations > _SHORT_RUN
        lr_scale = min(self._lr_scale, max_lr_scale * (lr_fraction if anneals else 1))
        entropy_weight = lr_fraction * self.schedule.entropy
        if self.problem.deterministic and len(self.actor.edges) > 1:
            entropy_weight -= settings.sharpening * progress**2
        bound_penalty = 0.0 if settings.published else _BOUND_PENALTY
        max_log_std = np.float32(np.log(settings.max_std(self.problem, progress, self._ends_early)))

        for rows in minibatches:
            minibatch = Minibatch(self.actor, batch, rows)
            kl = float(minibatch.kl.sum()) / len(rows)
            if self.stops_early(kl):
                break
            minibatch.backward(self.surrogate(minibatch), entropy_weight, bound_penalty)
            network.adam_step(lr_scale * self.schedule.learning_rate)
            np.minimum(network.extra, max_log_std, out=network.extra)

        if not settings.published:
            lr_scale *= _lr_change(kl, self._kl_fraction(progress) * settings.target_kl)
            self._lr_scale = float(np.clip(lr_scale, _FINAL_LR_FRACTION, max_lr_scale))
        return kl

    def _kl_fraction(self, progress: float) -> float:
        """Return the share of ``target_kl`` at which the learning rate aims."""
        fraction = min(_FULL_KL_ITERATIONS / self.schedule.iterations, 1.0)
        # As the noise vanishes so does the gradient's signal, and steps of a fixed KL would wander.
        if self.problem.deterministic:
            fraction = min(fraction, self.lr_fraction(progress))
        return max(fraction, _MIN_KL_FRACTION)

    def lr_fraction(self, progress: float) -> float:
        """Return the annealed learning rate, as a share of the first."""
        return 1 - (1 - _FINAL_LR_FRACTION) * progress if self.settings.anneal else 1.0

    # What the training loop asks for

    @property
    def schedule(self) -> Schedule:
        assert self._schedule is not None, "there is no schedule outside a run"
        return Schedule(*self._schedule)  # a restored one is a list

    def make_schedule(self, plan: Plan) -> Schedule:
        """Choose a run's sizes and rates. Changes nothing."""
        horizon = self._longest_episode or self.problem.horizon
        return choose_schedule(self.settings, self.sampler, plan, horizon, self._ending)

    def begin(self, plan: Plan) -> None:
        self._schedule = self.make_schedule(plan)
        self._lr_scale = 1.0
        self._collector.forget()

    def end(self) -> None:
        self._schedule = None
        self._ease_in.finish()
        self._collector.forget()

    def iteration_steps(self, plan: Plan) -> int | None:
        sizes = self.schedule if self._schedule else self.make_schedule(plan)
        return None if plan.unit == "episodes" else sizes.batch_steps  # such a budget takes whole episodes

    def iteration_episodes(self, plan: Plan) -> int:
        sizes = self.schedule if self._schedule else self.make_schedule(plan)
        return max(round(sizes.batch_steps / sizes.horizon), 2)

    def hyperparameters(self) -> dict[str, Any]:
        if self._schedule is None:
            return {}
        return self.schedule.as_settings() | {
            "critic_hidden": self.settings.critic_widths(self.problem.horizon),
            "initial_std": self.settings.first_std(self.problem),
            "final_std": self.settings.last_std(self._ends_early),
            "ease_in": self._ease_in_share,
        }

    def policy(self) -> NetworkPolicy:
        return self.actor.policy()

    def adopt(self, policy: Policy) -> None:
        assert isinstance(policy, NetworkPolicy)
        self.actor.adopt(policy)
        self._ease_in.finish()  # that policy has learned the task
        self._collector.forget()


class ActorCritic(Agent):
    """An agent that trains with an :class:`ActorCriticLearner`. Set ``name`` and ``learner_type``."""

    settings_type: ClassVar[type[Settings]] = ActorCriticSettings
    learner_type: ClassVar[type[ActorCriticLearner]]
    takes_controller = True

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> ActorCriticLearner:
        return self.learner_type(sampler, rng, self.settings)

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        migrations.migrate_actor_critic(stored, version)
