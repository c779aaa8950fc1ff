"""The variational policy gradient with a network: PPO-Lagrangian, with the pseudo-reward as its reward.

Each iteration collects a rollout, and then:

1. Estimates the policy's occupancy measure from the rollout's features.
2. Estimates the pseudo-reward z, the gradient of the utility there (Theorem 3.1): :meth:`rewards`.
3. Estimates the advantages under z, weighted by ``gamma ** t`` (3.2): :meth:`advantages`.
4. Updates the policy by PPO, or by plain gradient ascent (4.1): :meth:`update_policy`.
"""

from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from agents.actor_critic.networks import Batch, Minibatch, Slopes
from agents.actor_critic.ppo_lagrangian import PPOLagrangianLearner, PPOLagrangianSettings
from agents.actor_critic.settings import Schedule
from agents.base.state import Declaration
from agents.learning.learner import Plan
from agents.learning.statistics import safe_divisor
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.sampler import Sampler
from agents.vpg.estimators import make_estimator
from agents.vpg.objective import Objective
from agents.vpg.settings import PAPER_STEP_SIZE, NetworkSettings
from agents.vpg.steps import BufferSteps, EpisodeSteps, SampledSteps

_MIN_BATCH_EPISODES = 8
"""Fewer give too rough an occupancy to take a gradient at."""
_LENGTHS_KEPT = 64
"""So many of the latest episodes tell how long a typical one is."""
_MAX_PLAIN_STEP = 0.1
"""The longest default step of plain ascent, in the parameters' Euclidean norm. A network's gradient grows
with its weights, so a constant step size diverges. On the car 0.03 is slower, and 0.3 is unstable."""
_DIVERGED_STEP = 30.0
"""A step this long is several times the length of all initial weights of the default network."""


def _ppo_settings(settings: NetworkSettings, objective: Objective | None) -> PPOLagrangianSettings:
    """Translate VPG's settings to those of PPO-Lagrangian."""
    values = {field.name: getattr(settings, field.name) for field in fields(PPOLagrangianSettings)}
    monte_carlo = settings.critic == "monte_carlo"
    values["gamma"] = settings.credit_gamma
    if settings.credit_gamma is None and objective is not None and (objective.gamma < 1 or monte_carlo):
        values["gamma"] = objective.gamma
    if monte_carlo:
        values["gae_lambda"] = 1.0
    if settings.updates:
        values["epochs"] = settings.updates
    if settings.ascent == "adaptive" and settings.step_size:
        values["learning_rate"] = min(settings.step_size, 1.0)
    return PPOLagrangianSettings(**values)


class NetworkLearner(PPOLagrangianLearner):
    """Improves a network by the steps above. With no objective and default settings it is PPO-Lagrangian."""

    saved: ClassVar[Declaration] = {"pseudo_reward": "_estimator"}
    resizable: ClassVar[Declaration] = {"lengths": "_lengths"}

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        settings: NetworkSettings,
        objective: Objective | None,
    ) -> None:
        super().__init__(sampler, rng, _ppo_settings(settings, objective))
        self.scores_trajectories = objective is not None and objective.features is not None
        self._vpg = settings
        self._objective = objective
        self._memory = settings.estimator_memory
        if self._memory is None:
            self._memory = 0.9 if settings.estimator == "saddle_point" else 0.5
        self._estimator = make_estimator(settings, objective.utility, self._memory) if objective else None
        self._lengths = np.zeros(0)
        self._seeks_reward = not self.scores_trajectories  # features pay a pseudo-reward in every episode

    # The pseudo-reward

    def rewards(self, rollout: RolloutBuffer) -> np.ndarray:
        if self._objective is None or self._estimator is None:
            return super().rewards(rollout) if self._vpg.baseline else rollout.rewards
        steps = self._steps(rollout, self._objective.gamma)
        occupancy = self._objective.occupancy(steps)
        z = self._estimator.update(occupancy)
        self._utility = float(self._objective.utility.value(occupancy))
        return steps.spread(self._objective.rewards(z, steps))

    def _steps(self, buffer: RolloutBuffer, gamma: float) -> SampledSteps:
        """Flatten a rollout. It amounts to its sum of ``gamma ** t`` over that of a typical episode."""
        horizon = self.problem.horizon
        if buffer.rollouts is not None:
            return EpisodeSteps(buffer.rollouts, horizon)
        kept = max(_LENGTHS_KEPT, len(buffer.lengths))
        self._lengths = np.append(self._lengths, buffer.lengths)[-kept:]
        lengths = self._lengths.astype(int) if len(self._lengths) else np.array([horizon])
        discounts = gamma ** np.arange(horizon)
        typical = discounts.cumsum()[lengths - 1].mean()
        episodes = discounts[buffer.time[:-1][buffer.active]].sum() / typical
        return BufferSteps(buffer, self.policy(), max(episodes, 1e-300), horizon)

    def advantages(
        self, rollout: RolloutBuffer, signals: np.ndarray, values: np.ndarray, progress: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weigh the reward's advantage at step t by ``gamma ** t``, as a discounted objective requires."""
        advantages, returns = super().advantages(rollout, signals, values, progress)
        if not self._vpg.baseline:
            advantages = returns.copy()
        if self._objective is not None and self._objective.gamma < 1:
            advantages[..., 0] *= self._objective.gamma ** rollout.time[:-1]
        return advantages, returns

    # Plain ascent (update 4.1)

    def standardise(self, advantages: np.ndarray, rollout: RolloutBuffer) -> np.ndarray:
        """For plain ascent, leave advantages uncentred and in the objective's units, summed by episode."""
        standardised = super().standardise(advantages, rollout)
        if self._vpg.ascent != "plain":
            return standardised
        stds = safe_divisor(self.advantage_stds)
        return advantages * (stds[0] / stds) * len(advantages) / len(rollout.lengths)

    def update_policy(self, batch: Batch, minibatches: list[np.ndarray], progress: float) -> float:
        if self._vpg.ascent != "plain":
            return super().update_policy(batch, minibatches, progress)
        network = self.actor.network
        for _ in range(self.settings.epochs or 1):
            whole = Minibatch(self.actor, batch, np.arange(len(batch.inputs)))
            kl = float(whole.kl.mean())
            # PPO-Lagrangian divides the Lagrangian's advantage by this, and update 4.1 does not.
            scale = float(1 + self.multipliers.sum())
            whole.backward(Slopes(self.surrogate(whole).ratio * scale), 0.0)
            step = self._plain_step_size(network.gradient) * network.gradient
            if not np.linalg.norm(step.astype(float)) < _DIVERGED_STEP:
                raise ValueError(
                    f"Plain ascent has diverged with step_size={self._vpg.step_size}. Leave step_size out: "
                    f"no step is then longer than {_MAX_PLAIN_STEP}."
                )
            network.parameters += step
        return kl

    def _plain_step_size(self, gradient: np.ndarray) -> float:
        """Return the user's step size, or else the paper's, shortened where the gradient is long."""
        if self._vpg.step_size is not None:
            return self._vpg.step_size
        length = float(np.linalg.norm(gradient.astype(float)))
        return min(PAPER_STEP_SIZE, _MAX_PLAIN_STEP / max(length, 1e-300))

    # What the training loop asks for

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        row = super().iterate(plan, progress)
        return {**row, "utility": row["reward"] if self._objective is None else self._utility}

    def iteration_steps(self, plan: Plan) -> int | None:
        """Return None where an iteration needs whole episodes."""
        settings = self._vpg
        # A user's vector environment may keep all its episodes at one stage, which would bias the occupancy.
        in_lockstep = self._objective is not None and self.sampler.factory.num_envs is not None
        if (
            settings.batch_episodes
            or settings.critic == "monte_carlo"
            or settings.ascent == "plain"
            or in_lockstep
        ):
            return None
        return super().iteration_steps(plan)

    def iteration_episodes(self, plan: Plan) -> int:
        least = _MIN_BATCH_EPISODES if self._objective else 1
        return self._vpg.batch_episodes or max(super().iteration_episodes(plan), least)

    def make_schedule(self, plan: Plan) -> Schedule:
        schedule = super().make_schedule(plan)
        if self._vpg.batch_episodes is None or plan.episodes is None:
            return schedule
        return schedule._replace(iterations=max(plan.episodes // self._vpg.batch_episodes, 1))

    def hyperparameters(self) -> dict[str, Any]:
        chosen = super().hyperparameters()
        if "gamma" in chosen:
            chosen["credit_gamma"] = chosen.pop("gamma")
        chosen["gamma"] = self._objective.gamma if self._objective else 1.0
        if self._objective is not None:
            chosen["estimator_memory"] = self._memory
        if self._vpg.ascent == "plain":
            chosen |= {
                "step_size": self._vpg.step_size or PAPER_STEP_SIZE,
                "updates": self.settings.epochs or 1,
            }
        elif "epochs" in chosen:
            chosen |= {"step_size": chosen["learning_rate"], "updates": chosen["epochs"]}
        return chosen

    def score(self, rollouts: EpisodeBatch) -> float:
        if self._objective is None:
            return super().score(rollouts)
        return self._objective.score(rollouts, self.problem.horizon)
