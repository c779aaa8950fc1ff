"""The iteration that every on-policy actor-critic shares. :meth:`ActorCriticLearner.iterate` is all of it."""

from abc import abstractmethod
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import flatdim

from agents.actor_critic import migrations
from agents.actor_critic.networks import Batch, Minibatch, PolicyNetwork, Recorder, Slopes, ValueNetwork
from agents.actor_critic.settings import ActorCriticSettings, Schedule, choose_schedule
from agents.base import spaces
from agents.base.state import Declaration
from agents.base.threads import side_by_side, single_threaded_blas
from agents.learning.costs import CostTracker, Excess
from agents.learning.learner import Learner, Plan
from agents.learning.nn import minibatch_rows
from agents.learning.returns import RewardOffset, critic_inputs, generalized_advantages
from agents.learning.settings import Settings
from agents.learning.statistics import centred, moving_magnitude, safe_divisor
from agents.learning.window import PATH_SNAPSHOTS, Window, eased, spread_input_weights
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.collector import Collector
from agents.rollouts.constraints import require_step_costs
from agents.rollouts.sampler import Sampler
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
_BOUND_PENALTY = 0.1
"""Against advantages of about 1: it brings a saturated mean back, and yields to any real gradient."""
_SHARPENING = 0.05
"""With ``deterministic=True``, the last weight of an entropy penalty: ``final_std`` for discrete actions. It
has the reward's share, since under a high multiplier the noise buys a margin."""
_NORMALIZE_UNTIL = 0.4
"""From this progress on, the scaling of observations is fixed."""
_REWARDED = (0.25, 32)
"""A reward counts as found once this share of so many recent episodes have met it."""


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
        waits: Whether the limits wait for a reward to be found. ``ease`` is then 0.
        window: The offsets of each episode's multipliers from these, if the networks see them.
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
        "eases_in": "_eases_in",
        "waited": "_waited",
        "seeks_reward": "_seeks_reward",
        "reward_offset": "_reward_offset",
        "window": "window",
    }
    resizable: ClassVar[Declaration] = {"rewarded": "_rewarded"}
    snapshots_on_path = PATH_SNAPSHOTS
    excess: Excess

    def __init__(
        self, sampler: Sampler, rng: np.random.Generator, settings: ActorCriticSettings, window: float = 0.0
    ) -> None:
        super().__init__(sampler, rng)
        self.settings = settings
        problem = self.problem
        require_step_costs(problem.constraints)
        limits = len(problem.constraints)
        critic_hidden = settings.critic_widths(problem.horizon)
        settings.check_sizes(flatdim(problem.observation_space), settings.batch_steps or 64, critic_hidden)

        self.window = Window(limits, window, rng)
        self._costs = CostTracker(problem, settings.published)
        self._collector = Collector(sampler, rng, self.window.start)
        self.actor = PolicyNetwork(problem, settings, rng, self.window.size)
        self._critic_width = self.actor.inputs + 3 + 2 * limits  # see _critic_inputs
        widths = [self._critic_width, *critic_hidden, 1 + limits]
        self.critic = ValueNetwork(widths, settings.activation, rng, rescales=not settings.published)
        spread_input_weights(self.critic.network.weights[0], slice(self.actor.features, self.actor.inputs))
        self.advantage_stds = np.zeros(1 + limits)
        self.multipliers = np.zeros(limits)
        self.ease = np.ones(limits)
        self.waits = False
        self._waited = 0.0
        self._eases_in = True
        self._seeks_reward = True
        self._rewarded = np.zeros(0, dtype=bool)
        self._reward_offset = RewardOffset()
        self._schedule: Schedule | None = None
        self._lr_scale = 1.0
        self._longest_episode = 0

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

    def entropy_weight(self) -> float:
        """Return the weight of the entropy bonus, before annealing."""
        return self.schedule.entropy

    def stops_early(self, kl: float) -> bool:
        """Return whether to end this iteration's update, given the mean KL divergence."""
        return kl > self.settings.target_kl * (1 if self.settings.published else _KL_STOP)

    # An iteration

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        with single_threaded_blas() as threads:  # its allowance goes to the two networks
            self._schedule = self._schedule or self.make_schedule(plan)
            self.window.begin_rollout(progress)
            rollout, recorder, offsets = self._collect(plan)
            kl = self._train(rollout, recorder, offsets, plan, progress, threads)
        if not np.isfinite(self.actor.network.parameters).all():
            raise ValueError("The policy's weights became NaN or infinite. Lower learning_rate.")
        stds = safe_divisor(self.advantage_stds)
        return {
            **self._costs.summary(),
            "kl": kl,
            **self.problem.columns("multiplier", self.multipliers),
            **self.problem.columns("price", self.multipliers * stds[0] / stds[1:]),
        }

    def _train(
        self,
        rollout: RolloutBuffer,
        recorder: Recorder,
        offsets: np.ndarray,
        plan: Plan,
        progress: float,
        threads: int,
    ) -> float:
        """Update the multipliers and both networks from one rollout. Returns the policy's KL divergence."""
        rows = partial(_steps_taken, rollout.active)
        published = self.settings.published
        steers = rollout.active & self.window.steers(offsets)
        costs, totals = self._costs.observe(rollout, steers)

        # 1. Estimate the advantages of the reward and of each cost.
        step_costs = self._costs.step_costs(totals[:-1], costs)
        signals = np.concatenate([self.rewards(rollout)[..., None], step_costs], axis=2)
        inputs = recorder.inputs
        inputs[..., self.actor.inputs :] = 0 if published else self._critic_inputs(rollout, totals)
        values = self.critic.values(inputs.reshape(-1, inputs.shape[2])).reshape(*inputs.shape[:2], -1)
        if published:
            self._bootstrap_time_limits(rollout, inputs, signals)
        advantages, returns = self.advantages(rollout, signals, values, progress)
        advantages = self.standardise(rows(advantages), rollout)
        value_targets = self.critic.standardise(rows(returns))

        # 2. Move the multipliers by how far each cost is over its target.
        estimate = None
        if rollout.stationary and steers.any() and not published:
            before, paid = _steps_taken(steers, totals), _steps_taken(steers, costs)
            estimate = self._costs.estimate_from_steps(before, paid)
        self.excess = self._costs.excess(plan, progress, estimate)
        self.waits = self._waits_for_reward(rollout, progress)
        if self.waits:
            self._waited = progress
        self.ease[:] = eased(progress - self._waited, self.schedule.ease_in)
        multipliers = self.update_multipliers(self.excess)
        self.multipliers = np.asarray(multipliers, dtype=float).reshape(len(self.ease))
        if self.window.size:
            # With these, the formula for the window's centre gives each step the advantage of its own place.
            factors, total = np.exp(rows(offsets))[:, None], self.multipliers.sum()
            advantages[:, 1:] *= factors
            advantages *= (1 + total) / (1 + total * factors)

        # 3. Ascend the surrogate objective, and fit the critic on the same minibatches.
        inputs = rows(inputs)
        masks = None if rollout.masks is None else rows(rollout.masks)
        batch = self.actor.batch(inputs, rows(recorder.outputs), rows(rollout.raw_actions), masks, advantages)
        minibatches = []
        for _ in range(self.schedule.epochs):
            minibatches += minibatch_rows(len(inputs), self.schedule.minibatches, self.rng)
        critic_lr = self.schedule.learning_rate * self.lr_fraction(progress)
        fit_actor = partial(self.update_policy, batch, minibatches, progress)
        fit_critic = partial(self.critic.fit, inputs, value_targets, minibatches, critic_lr)
        kl, _ = side_by_side([fit_actor, fit_critic], threads)
        if published or progress < _NORMALIZE_UNTIL:
            self.actor.update_normalizer(spaces.map_leaves(rows, rollout.observations))
        return kl

    def _collect(self, plan: Plan) -> tuple[RolloutBuffer, Recorder, np.ndarray]:
        """Play the present policy.

        Returns:
            The rollout, the actor's inputs and outputs at all T + 1 observations, and each step's offset.
        """
        window = self.window
        if self.iteration_steps(plan) is None:
            seeds = self.sampler.draw_seeds(self.rng, self.iteration_episodes(plan))
            drawn = window.draw(len(seeds))
            policy = self.actor.policy(window.inputs(drawn)) if window.size else self.policy()
            episodes = self.sampler.run(policy, seeds.reshape(policy.members, -1), record=True)
            rollout = RolloutBuffer.of(episodes, self.problem.cost_gamma)
            offsets = np.broadcast_to(drawn, rollout.time.shape)
            recorder = None
        else:
            sizes = self.schedule
            recorder = Recorder(self.actor, sizes.steps + 1, sizes.num_envs, self._critic_width, window)
            rollout = self._collector.collect(recorder, sizes.num_envs, sizes.steps)
            offsets = np.array([*window.played, window.offsets])

        # With no time limit, the longest episode so far stands for one.
        longest = int(rollout.lengths.max(initial=0))
        if not self.problem.has_time_limit and longest > 1.25 * self._longest_episode:
            self._longest_episode = longest
            self._schedule = self.make_schedule(plan)

        # The very first batch is normalised by its own statistics, while the outputs are still near zero.
        if self.actor.awaits_first_observations:
            rows = partial(_steps_taken, rollout.active)
            self.actor.update_normalizer(spaces.map_leaves(rows, rollout.observations))
            recorder = None
        if recorder is None:
            recorder = Recorder(self.actor, len(offsets), offsets.shape[1], self._critic_width, window)
        for time in range(recorder.recorded, len(offsets)):
            recorder.record(spaces.map_leaves(itemgetter(time), rollout.observations), offsets[time])
        return rollout, recorder, offsets[:-1]

    def _waits_for_reward(self, rollout: RolloutBuffer, progress: float) -> bool:
        """Return whether the limits are to wait, for at most 1.5 ``ease_in``, until a reward is found.

        Before that, a limit only teaches the agent to do nothing.
        """
        share, episodes = _REWARDED
        unrewarded = self._reward_offset.value * rollout.lengths
        rewarded = ~np.isclose(rollout.episodes[:, 0], unrewarded, rtol=1e-9, atol=0)
        self._rewarded = np.append(self._rewarded, rewarded)[-episodes:]
        if not len(self._rewarded):
            return False
        self._seeks_reward &= bool(self._rewarded.mean() < share)
        ease_in = self.schedule.ease_in
        return self._seeks_reward and progress < min(1.5 * ease_in, 1 - ease_in)

    def _critic_inputs(self, rollout: RolloutBuffer, totals: np.ndarray) -> np.ndarray:
        """Return what the critic reads besides the actor's inputs, (T + 1, N, 3 + 2 * limits)."""
        horizon = self.schedule.horizon
        units = np.where(self.critic.return_std > 0, self.critic.return_std, np.inf)  # inf: no scale yet
        reward_so_far = rollout.totals[..., :1] - self._reward_offset.value * rollout.time[..., None]
        scaled_totals = (np.concatenate([reward_so_far, totals], axis=2) / units).astype(np.float32)
        elapsed, so_far = critic_inputs(rollout.time, horizon, scaled_totals)
        # A steady signal's value is in proportion to the discounted number of steps that remain.
        remaining = np.cumsum(self.schedule.gamma ** np.arange(horizon + 1))[::-1]
        remaining = (2 * remaining / remaining[0] - 1).take(rollout.time, mode="clip")
        terms = np.tanh((self._costs.terms(totals) / units[1:]).astype(np.float32))
        return np.concatenate([elapsed, remaining[..., None], so_far / 2, terms], axis=2, dtype=np.float32)

    def _bootstrap_time_limits(self, rollout: RolloutBuffer, inputs: np.ndarray, signals: np.ndarray) -> None:
        """Add the next state's value where a time limit ended an episode, for a critic without a clock."""
        truncated = rollout.ended & ~rollout.terminated
        if truncated.any():
            following = inputs[:-1][truncated]
            observations = spaces.map_leaves(itemgetter(truncated), rollout.next_observations())
            following[:, : self.actor.features] = self.policy().inputs(observations)
            signals[truncated] += self.schedule.gamma * self.critic.values(following)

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
        lr_scale = min(self._lr_scale, max_lr_scale * lr_fraction)
        entropy_weight = lr_fraction * self.entropy_weight()
        if self.problem.deterministic and len(self.actor.edges) > 1 and not settings.published:
            entropy_weight -= _SHARPENING * progress**2 / (1 + float(self.multipliers.sum()))
        bound_penalty = 0.0 if settings.published else _BOUND_PENALTY
        max_log_std = np.float32(np.log(settings.max_std(self.problem, progress)))

        for index, rows in enumerate(minibatches):
            # The papers judge the whole batch, and only between epochs.
            if settings.published and index % (len(minibatches) // self.schedule.epochs) == 0:
                kl = float(Minibatch(self.actor, batch, np.arange(len(batch.inputs))).kl.mean())
            minibatch = Minibatch(self.actor, batch, rows)
            if not settings.published:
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
        schedule = choose_schedule(self.settings, self.sampler, plan, horizon)
        return schedule if self._eases_in else schedule._replace(ease_in=0.0)

    def begin(self, plan: Plan) -> None:
        self._schedule = self.make_schedule(plan)
        self._lr_scale = 1.0
        self._waited = 0.0
        self._collector.forget()

    def end(self) -> None:
        self._schedule = None
        self._eases_in = False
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
            "final_std": self.settings.last_std(self.problem),
        }

    def policy(self) -> NetworkPolicy:
        return self.actor.policy(self.window.inputs())

    def path(self) -> list[Policy] | None:
        return list(map(self.actor.policy, self.window.path())) if self.window.size else None

    def adopt(self, policy: Policy) -> None:
        assert isinstance(policy, NetworkPolicy)
        self.actor.adopt(policy)
        self._eases_in = False  # that policy has learned the task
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
        migrations.migrate(stored, version)
