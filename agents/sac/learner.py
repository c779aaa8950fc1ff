"""SAC-Lagrangian: soft actor-critic (Haarnoja et al., 2018), with a critic and a multiplier for each limit.

Each iteration plays some steps, stores them, and moves the multipliers by the costs of recent episodes.
It then takes gradient steps on minibatches ``(s, a, r, c, s')`` from the replay buffer:

1. ``y_r = r + gamma * (min_i Q'_r,i(s', a') - alpha * log pi(a' | s'))``, with ``a' ~ pi(s')``, and
   ``y_c = c + gamma * mean_i Q'_c,i(s', a')``;
2. both critics minimise ``(Q_i(s, a) - y)^2``;
3. the actor maximises ``min_i Q_r,i(s, a) - lambda . mean_i Q_c,i(s, a) - alpha * log pi(a | s)``, with
   ``a ~ pi(s)``;
4. the temperature ``alpha`` moves the entropy towards its target;
5. the target networks ``Q'`` follow the critics.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import flatdim

from agents.learning.learner import Learner, Plan
from agents.learning.nn import single_threaded_blas
from agents.policies.policy import Policy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.collector import Collector
from agents.rollouts.sampler import Sampler, draw_seeds
from agents.sac.costs import EpisodeCosts
from agents.sac.experience import ExperienceReplay, Transitions
from agents.sac.multipliers import Multipliers
from agents.sac.networks import (
    ActionSample,
    SquashedGaussianActor,
    SquashedGaussianPolicy,
    Temperature,
    TwinCritics,
)
from agents.sac.settings import MOST_ENTROPY, SACSchedule, SACSettings, make_schedule

_LAST_LR_FRACTION = 0.1
"""Small late steps settle the policy, so that the episodes which steer the multipliers are about it."""
_NOISE_FADES = (0.4, 0.8)
"""The progress over which exploration falls to ``final_noise``: from the first snapshot to the late ones."""
_HELD_NOISE = 0.5
"""The share of the noise's variance that lasts for a rollout, at first, where episodes end in an outcome.
Reaching one takes the same push for many steps, which independent noise averages away."""
_TIGHTENS = (0.7, 1.15)
"""In multiples of ``ease_in``: when the cost targets move from the limits to a margin inside them."""
_NORMALIZE_UNTIL = 0.4
"""From the first snapshot on the features' scaling is fixed, so that the critics fit every snapshot."""
_N_STEPS = 3
"""Where episodes can end, the outcome has to travel back over many steps. Elsewhere one step is unbiased."""
_ENTROPY_FALLS = (0.3, 0.8)
_EXTRA_ENTROPY = 1.5
"""Nats more at first. Wide exploration finds a landing or a gait, and fine control needs little noise."""
_EXTRA_ENTROPY_IF_TERMINATES = 1.0
"""The entropy bonus is paid for each step, so a large one rewards putting off the end of an episode."""
_CRITIC_HEAD_START = 1000
"""Updates for which an actor that starts well waits. Untrained critics would lead it astray."""


class SACLearner(Learner):
    """The algorithm in this module's docstring. Rewards and costs are scaled by :class:`ExperienceReplay`."""

    saved: ClassVar = {
        "actor": "actor",
        "critics": "critics",
        "temperature": "temperature",
        "multipliers": "multipliers",
        "experience": "experience",
        "costs": "costs",
        "collector": "_collector",
        "updates": "_updates",
        "updates_due": "_updates_due",
        "schedule": "_schedule",
        "progress": "_progress",
        "warm_start": "_warm_start",
    }

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: SACSettings) -> None:
        super().__init__(sampler, rng)
        problem = self.problem
        self.settings = settings
        self._features = flatdim(problem.observation_space)
        self._initial_std = settings.first_std(problem.has_controller)
        self.actor = SquashedGaussianActor(
            problem.observation_space, problem.action_space, settings.hidden, self._initial_std, rng
        )
        self.costs = EpisodeCosts(problem, settings.normalize)
        self.experience = ExperienceReplay(problem, self.actor.action_dims, self.costs, settings)
        inputs = self._features + self.costs.context_size + self.actor.action_dims
        self._critic_hidden = settings.critic_widths(inputs)
        limits = len(problem.constraints)
        self.critics = TwinCritics([inputs, *self._critic_hidden, 1 + limits], settings.layer_norm, rng)
        self.temperature = Temperature()
        self.multipliers = Multipliers(limits)
        self._collector = Collector(sampler, rng)
        self._updates = 0
        self._updates_due = 0.0
        self._progress = 1.0  # of the last iteration; at 1, none of this run has passed since
        self._warm_start = problem.has_controller
        self._schedule: Any = None  # a file gives a SACSchedule back as a list

    # The algorithm

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        self._schedule = schedule = self._scheduled(plan)
        maturity = schedule.maturity(progress)
        with single_threaded_blas():
            rollout = self._collect(plan, schedule, progress)
            steps = self.experience.add(rollout, maturity < _NORMALIZE_UNTIL, self._updates > 0)
            if self.experience.replay.added >= schedule.learning_starts:
                self._updates_due += steps * self._updates_per_step(schedule)
            updates = int(self._updates_due)
            self._updates_due -= updates

            self.update_multipliers(plan, schedule, progress, steps, updates)
            if updates:
                self.train(updates, progress)

        if not np.isfinite(self.actor.network.parameters).all():
            raise ValueError("The policy's weights became NaN or infinite. Lower learning_rate.")
        prices = self.multipliers.values * self.experience.reward_unit / self.costs.units
        return {
            **self.costs.summary(),
            "alpha": self.temperature.alpha * self.experience.reward_unit,
            **self.problem.columns("multiplier", self.multipliers.values),
            **self.problem.columns("price", prices),  # the multipliers in reward for a unit of cost
        }

    def update_multipliers(
        self, plan: Plan, schedule: SACSchedule, progress: float, steps: int, updates: int
    ) -> None:
        """Move the multipliers, after an iteration's steps and before its updates."""
        easing = schedule.maturity(progress) / schedule.ease_in if schedule.ease_in else np.inf
        tightening = float(np.interp(easing, _TIGHTENS, (0, 1)))
        violations = self.costs.violations(plan, progress, schedule.window_steps, tightening)
        if self.settings.multiplier_rate is None:
            share = max(progress - self._progress, 0)
            self.multipliers.control(violations, steps, share, easing, progress)
        else:
            self.multipliers.ascend(violations, self.settings.multiplier_rate * updates)
        self._progress = progress

    def train(self, updates: int, progress: float) -> None:
        """Take so many gradient steps on the critics, and one in ``policy_delay`` on the rest."""
        settings = self.settings
        lr_fraction = 1 - (1 - _LAST_LR_FRACTION) * progress if settings.anneal else 1.0
        learning_rate = lr_fraction * settings.learning_rate
        first_extra = _EXTRA_ENTROPY_IF_TERMINATES if self.experience.has_terminations else _EXTRA_ENTROPY
        extra_entropy = np.interp(progress, _ENTROPY_FALLS, (first_extra, 0)) if settings.anneal else 0
        target_entropy = min(settings.target_entropy + extra_entropy, MOST_ENTROPY)
        batches = self.experience.batches(updates, settings.batch_size, self._gamma, self._n_steps, self.rng)
        for batch in batches:
            next_noise, noise = self.rng.standard_normal((2, *batch.actions.shape), dtype=np.float32)
            targets = self.td_targets(batch, next_noise)
            self.critic_gradients(batch, targets)
            for critic in self.critics.networks:
                critic.adam_step(learning_rate)
            self._updates += 1
            if self._updates % settings.policy_delay:
                continue
            self.critics.update_targets(1 - (1 - settings.tau) ** settings.policy_delay)
            if not (self._warm_start and self._updates < _CRITIC_HEAD_START):
                sample = self.actor_gradient(batch, noise)
                self.actor.network.adam_step(learning_rate)
                entropy = -float(sample.log_probs.mean()) / self.actor.action_dims
                self.temperature.update(target_entropy - entropy, settings.alpha_learning_rate)
        if settings.normalize:
            self.critics.rescale(targets)

    def td_targets(self, batch: Transitions, noise: np.ndarray) -> np.ndarray:
        """Return the critics' targets ``y``, (rows, 1 + limits).

        The reward takes the lesser of the two critics, against overestimation. A cost takes their mean: the
        greater would compound into a cost where there is none, and the multiplier corrects a bias anyway.
        """
        sample = self.actor.sample(batch.next_states[:, : self._features], noise)
        inputs = np.concatenate([batch.next_states, sample.actions], axis=1)
        first, second = (target.forward(inputs) * self.critics.scales for target in self.critics.targets)
        values = (first + second) / 2
        np.maximum(values[:, 1:], self.costs.least_values, out=values[:, 1:])
        values[:, 0] = np.minimum(first[:, 0], second[:, 0]) - self.temperature.alpha * sample.log_probs
        return batch.returns + batch.discounts * values

    def critic_gradients(self, batch: Transitions, targets: np.ndarray) -> None:
        """Set each critic's gradient to that of ``-mean(sum(((Q(s, a) - y) / scales)^2)) / 2``."""
        inputs = np.concatenate([batch.states, batch.actions], axis=1)
        for critic in self.critics.networks:
            errors = targets / self.critics.scales - critic.forward(inputs)
            critic.backward(errors / len(errors))

    def actor_gradient(self, batch: Transitions, noise: np.ndarray) -> ActionSample:
        """Set the actor's gradient to that of ``mean(min Q_r - lambda . mean Q_c - alpha * log pi)``.

        Where no cost is negative, a negative value is noise. It counts as 0, here and in the targets.
        """
        rows, action_dims = noise.shape
        sample = self.actor.sample(batch.states[:, : self._features], noise)
        inputs = np.concatenate([batch.states, sample.actions], axis=1)
        first, second = self.critics.networks
        first_values = first.forward(inputs)
        second_values = second.forward(inputs)

        # The objective is linear in the critics' outputs: a weight for each signal, shared between the two.
        weights = (np.append(1, -self.multipliers.values) * self.critics.scales / rows).astype(np.float32)
        weights = np.tile(weights, (rows, 1))
        weights[:, 1:] *= (first_values + second_values)[:, 1:] > self.costs.least_values
        first_share = np.full_like(weights, 0.5)
        first_share[:, 0] = first_values[:, 0] < second_values[:, 0]
        by_inputs = first.input_gradient(first_share * weights)
        by_inputs += second.input_gradient((1 - first_share) * weights)
        self.actor.backward(sample, by_inputs[:, -action_dims:], by_log_probs=-self.temperature.alpha / rows)
        return sample

    def _collect(self, plan: Plan, schedule: SACSchedule, progress: float) -> RolloutBuffer:
        policy = self.policy()
        if self.problem.deterministic:  # so that the multipliers come to answer to the noiseless policy
            noise_scale = float(np.interp(progress, _NOISE_FADES, (1, self.settings.final_noise)))
            policy = replace(policy, noise_scale=noise_scale)
        if plan.unit == "episodes":
            episodes = self.sampler.run(policy, draw_seeds(self.rng, 1), record=True)
            return RolloutBuffer.of(episodes, self.problem.cost_gamma)
        if self.experience.ending == "outcome" and not self._warm_start:
            share = float(np.interp(schedule.maturity(progress), _NOISE_FADES, (_HELD_NOISE, 0)))
            policy = policy.with_held_noise(share, schedule.num_envs, self.rng)
        return self._collector.collect(policy, schedule.num_envs, schedule.steps)

    def _updates_per_step(self, schedule: SACSchedule) -> float:
        return self.settings.update_rate(schedule.updates_per_step, self.experience.ending)

    @property
    def _gamma(self) -> float:
        return self.settings.discount(self.problem.horizon, self.experience.ending)

    @property
    def _n_steps(self) -> int:
        return self.settings.n_steps or (_N_STEPS if self.experience.has_terminations else 1)

    # What the training loop asks of a learner

    def _scheduled(self, plan: Plan) -> SACSchedule:
        """Return the schedule of the run under way, or else the one for a run with this plan."""
        if self._schedule is not None:
            return SACSchedule(*self._schedule)
        return make_schedule(
            self.settings, plan, self.sampler, self.experience.replay.added, self._warm_start
        )

    def begin(self, plan: Plan) -> None:
        self.end()
        self._schedule = self._scheduled(plan)

    def end(self) -> None:
        self._schedule = None
        self._progress = 1.0
        self._collector.forget()

    def iteration_steps(self, plan: Plan) -> int | None:
        """A budget of episodes is kept by playing whole ones."""
        schedule = self._scheduled(plan)
        return None if plan.unit == "episodes" else schedule.num_envs * schedule.steps

    def iteration_episodes(self, plan: Plan) -> int:
        return 1

    def hyperparameters(self) -> dict[str, Any]:
        chosen = {"critic_hidden": self._critic_hidden, "initial_std": self._initial_std}
        if self._schedule is None:
            return chosen
        schedule = SACSchedule(*self._schedule)
        schedule = schedule._replace(updates_per_step=self._updates_per_step(schedule))
        scheduled = {
            name: value for name, value in schedule._asdict().items() if hasattr(self.settings, name)
        }
        return chosen | scheduled | {"gamma": self._gamma, "n_steps": self._n_steps}

    def policy(self) -> SquashedGaussianPolicy:
        return self.actor.policy(self.experience.shift, self.experience.scale, self.experience.clip)

    def adopt(self, policy: Policy) -> None:
        assert isinstance(policy, SquashedGaussianPolicy)
        self.actor.adopt(policy)
        self.experience.set_scaling(np.array(policy.shift), np.array(policy.scale))
        self._warm_start |= self.experience.replay.added == 0  # a loaded policy, under other limits
        self._collector.forget()
