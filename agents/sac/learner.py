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

Each replayed step draws its ``lambda`` anew from the window of multipliers, and ``s`` includes its offset.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import flatdim

from agents.base.threads import single_threaded_blas
from agents.learning.costs import CostTracker
from agents.learning.learner import Learner, Plan
from agents.learning.multipliers import Ceiling, Multipliers
from agents.learning.window import PATH_SNAPSHOTS, Window, eased
from agents.policies.distributions import Noise
from agents.policies.policy import Policy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.collector import Collector
from agents.rollouts.constraints import require_step_costs
from agents.rollouts.sampler import Sampler
from agents.sac.costs import CriticCosts
from agents.sac.experience import ExperienceReplay, Transitions
from agents.sac.networks import (
    ActionSample,
    SquashedGaussianActor,
    SquashedGaussianPolicy,
    Temperature,
    TwinCritics,
)
from agents.sac.settings import MOST_ENTROPY, PRICE, SACSchedule, SACSettings, make_schedule

_LAST_LR_FRACTION = 0.1
"""Small late steps settle the policy, so that the episodes which steer the multipliers are about it."""
_NOISE_FADES = (0.4, 0.8)
"""The progress over which exploration falls to ``final_noise``: from the first snapshot to the late ones."""
_NORMALIZE_UNTIL = 0.4
"""From the first snapshot on the features' scaling is fixed, so that the critics fit every snapshot."""
_ENTROPY_FALLS = (0.3, 0.8)
_EXTRA_ENTROPY = 1.0
"""Nats more at first. Wide exploration finds a landing or a gait, and fine control needs little noise."""
_FIRST_MULTIPLIER = 5.0
"""It keeps a limit from the start, unless easing in holds it down."""
_CEILING = Ceiling(first=-4.0, last=6.0)
"""Costs are all but free at first, so that the buffer shows where they are. A rare one needs a high price."""
_CRITIC_HEAD_START = 1000
"""Updates for which an actor that starts well waits. Untrained critics would lead it astray."""


class _Explorer(Policy):
    """Plays the actor in training: each sub-environment under the multipliers of its own episode."""

    def __init__(self, actor: SquashedGaussianActor, policy: SquashedGaussianPolicy, window: Window) -> None:
        self._actor = actor
        self._policy = policy
        self._window = window

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        assert noise is not None
        inputs = np.hstack([self._policy.inputs(observations), self._window.inputs(self._window.step())])
        scaled_noise = self._policy.noise_scale * noise.normal(self._actor.action_dims)
        return self._actor.sample(inputs, scaled_noise).actions

    def to_actions(self, raw_actions: np.ndarray) -> Any:
        return self._policy.to_actions(raw_actions)


class SACLearner(Learner):
    """The algorithm in this module's docstring. Rewards and costs are scaled by :class:`ExperienceReplay`."""

    saved: ClassVar = {
        "actor": "actor",
        "critics": "critics",
        "temperature": "temperature",
        "multipliers": "multipliers",
        "experience": "experience",
        "costs": "costs",
        "tracker": "_tracker",
        "control": "_control",
        "window": "window",
        "collector": "_collector",
        "updates": "_updates",
        "updates_due": "_updates_due",
        "schedule": "_schedule",
        "warm_start": "_warm_start",
    }
    snapshots_on_path = PATH_SNAPSHOTS

    def __init__(self, sampler: Sampler, rng: np.random.Generator, settings: SACSettings) -> None:
        super().__init__(sampler, rng)
        problem = self.problem
        self.settings = settings
        require_step_costs(problem.constraints)
        limits = len(problem.constraints)
        ascends = settings.multiplier_lr is not None
        self.window = Window(limits, settings.window, rng)
        self._initial_std = settings.first_std(problem.has_controller)
        spaces = problem.observation_space, problem.action_space
        self.actor = SquashedGaussianActor(*spaces, settings.hidden, self._initial_std, self.window.size, rng)
        self._tracker = CostTracker(problem, published=ascends)
        self.costs = CriticCosts(problem, self._tracker, settings.normalize)
        self.experience = ExperienceReplay(problem, self.actor.action_dims, self.costs, self.window, settings)
        inputs = flatdim(problem.observation_space) + self.costs.context_size + self.actor.action_dims
        self._critic_hidden = settings.critic_widths(inputs)
        widths = [inputs + self.window.size, *self._critic_hidden, 1 + limits]
        self.critics = TwinCritics(widths, settings.layer_norm, rng)
        self.temperature = Temperature()
        self._actor_inputs = flatdim(problem.observation_space) + self.window.size
        self._price = 1.0 if ascends else PRICE
        self._control = Multipliers(limits, first=_FIRST_MULTIPLIER, ceiling=_CEILING)
        if ascends:
            self._control.values[:] = 0
        self.multipliers = self._control.values.copy()
        self._collector = Collector(sampler, rng, self.window.start)
        self._updates = 0
        self._updates_due = 0.0
        self._warm_start = problem.has_controller
        self._schedule: Any = None  # a file gives a SACSchedule back as a list

    # The algorithm

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        self._schedule = schedule = self._scheduled(plan)
        ease = eased(progress, schedule.ease_in)
        with single_threaded_blas():
            self.window.begin_rollout(progress)
            rollout, offsets = self._collect(plan, schedule, progress)
            costs, totals = self._tracker.observe(rollout, self.window.steers(offsets))
            update_scaling = schedule.maturity(progress) < _NORMALIZE_UNTIL
            steps = self.experience.add(rollout, costs, totals, update_scaling, self._updates > 0)
            if self.experience.replay.added >= schedule.learning_starts:
                self._updates_due += steps * schedule.updates_per_step
            updates = int(self._updates_due)
            self._updates_due -= updates

            excess = self._tracker.excess(plan, progress)
            if self.settings.multiplier_lr is not None:
                self.multipliers = self._control.ascend(excess, self.settings.multiplier_lr * updates)
            else:
                self.multipliers = self._control.control(excess, ease)
            if updates:
                self.train(updates, progress)

        if not np.isfinite(self.actor.network.parameters).all():
            raise ValueError("The policy's weights became NaN or infinite. Lower learning_rate.")
        prices = self._price * self.multipliers * self.experience.reward_unit / self.costs.units
        return {
            **self._tracker.summary(),
            "alpha": self.temperature.alpha * self.experience.reward_unit,
            **self.problem.columns("multiplier", self.multipliers),
            **self.problem.columns("price", prices),  # the multipliers in reward for a unit of cost
        }

    def train(self, updates: int, progress: float) -> None:
        """Take so many gradient steps on the critics, and one in ``policy_delay`` on the rest."""
        settings = self.settings
        lr_fraction = 1 - (1 - _LAST_LR_FRACTION) * progress if settings.anneal else 1.0
        learning_rate = lr_fraction * settings.learning_rate
        extra_entropy = np.interp(progress, _ENTROPY_FALLS, (_EXTRA_ENTROPY, 0)) if settings.anneal else 0
        target_entropy = min(settings.target_entropy + extra_entropy, MOST_ENTROPY)
        gamma = self._gamma
        batches = self.experience.batches(
            updates, settings.batch_size, gamma, settings.return_steps(gamma), self.rng
        )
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
        sample = self.actor.sample(batch.next_states[:, : self._actor_inputs], noise)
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
        sample = self.actor.sample(batch.states[:, : self._actor_inputs], noise)
        inputs = np.concatenate([batch.states, sample.actions], axis=1)
        first, second = self.critics.networks
        first_values = first.forward(inputs)
        second_values = second.forward(inputs)

        # The objective is linear in the critics' outputs: a weight for each signal, shared between the two.
        multipliers = self._price * np.outer(np.exp(batch.offsets), self.multipliers)
        weights = np.column_stack([np.ones(rows), -multipliers])
        weights = (weights * self.critics.scales / rows).astype(np.float32)
        weights[:, 1:] *= (first_values + second_values)[:, 1:] > self.costs.least_values
        first_share = np.full_like(weights, 0.5)
        first_share[:, 0] = first_values[:, 0] < second_values[:, 0]
        by_inputs = first.input_gradient(first_share * weights)
        by_inputs += second.input_gradient((1 - first_share) * weights)
        self.actor.backward(sample, by_inputs[:, -action_dims:], by_log_probs=-self.temperature.alpha / rows)
        return sample

    def _collect(
        self, plan: Plan, schedule: SACSchedule, progress: float
    ) -> tuple[RolloutBuffer, np.ndarray]:
        """Return a rollout, and the offset of each step's multipliers."""
        # Without noise in deployment it fades in training, so that the multipliers answer to that policy.
        last_noise = self.settings.final_noise if self.problem.deterministic else 1
        noise_scale = float(np.interp(progress, _NOISE_FADES, (1, last_noise)))
        if plan.unit == "episodes":
            offsets = self.window.draw(1)
            policy = replace(self._policy_at(self.window.inputs(offsets[0])), noise_scale=noise_scale)
            episodes = self.sampler.run(policy, self.sampler.draw_seeds(self.rng, 1), record=True)
            return RolloutBuffer.of(episodes, self.problem.cost_gamma), offsets
        explorer = _Explorer(self.actor, replace(self.policy(), noise_scale=noise_scale), self.window)
        rollout = self._collector.collect(explorer, schedule.num_envs, schedule.steps)
        return rollout, np.array(self.window.played)

    @property
    def _gamma(self) -> float:
        return self.settings.discount(self._tracker.horizon)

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
        scheduled = {
            name: value for name, value in schedule._asdict().items() if hasattr(self.settings, name)
        }
        return chosen | scheduled | {"gamma": self._gamma, "n_steps": self.settings.return_steps(self._gamma)}

    def _policy_at(self, window_inputs: np.ndarray) -> SquashedGaussianPolicy:
        experience = self.experience
        return self.actor.policy(window_inputs, experience.shift, experience.scale, experience.clip)

    def policy(self) -> SquashedGaussianPolicy:
        return self._policy_at(self.window.inputs())

    def path(self) -> list[Policy] | None:
        return list(map(self._policy_at, self.window.path())) if self.window.size else None

    def adopt(self, policy: Policy) -> None:
        assert isinstance(policy, SquashedGaussianPolicy)
        self.actor.adopt(policy)
        self.experience.set_scaling(np.array(policy.shift), np.array(policy.scale))
        self._warm_start |= self.experience.replay.added == 0  # a loaded policy, under other limits
        self._collector.forget()
