"""sb3-contrib's TRPO with a cheaper Fisher matrix, and CPO as that TRPO with another step."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from sb3_contrib import TRPO
from sb3_contrib.common.utils import conjugate_gradient_solver, flat_grad
from stable_baselines3.common.distributions import kl_divergence
from torch.nn.utils import parameters_to_vector

from agents.baselines import cpo_step
from agents.learning.statistics import centred, safe_divisor

_FISHER_STEPS = 600
"""The sample for the Fisher matrix. It only shapes a direction, so a small one does."""


class TRPOModel(TRPO):
    """Estimates the Fisher matrix from a sample of the batch, as Schulman et al. (2015) advise.

    The gradient and the line search use every step, which sb3-contrib's ``sub_sampling_factor`` gives up.
    Needs a :class:`MultiCriticPolicy` as its policy and an :class:`Experience` as its buffer.
    """

    policy: Any
    rollout_buffer: Any
    _dimensions = 1

    def step_within(self, target_kl: float, dimensions: int) -> float:
        """Take one step of TRPO. Returns its KL divergence, summed over a Gaussian's ``dimensions``.

        sb3-contrib's line search takes their mean, so it is given that share of the bound and the curvature.
        """
        self.target_kl = target_kl / dimensions
        self._dimensions = dimensions
        self.train()
        return dimensions * float(self.logger.name_to_value["train/kl_divergence_loss"])

    def hessian_vector_product(self, *arguments: Any, **options: Any) -> torch.Tensor:
        return super().hessian_vector_product(*arguments, **options) / self._dimensions

    def _compute_actor_grad(self, kl_div: torch.Tensor, policy_objective: torch.Tensor) -> Any:
        parameters = self.policy.actor_parameters()
        shapes = [parameter.shape for parameter in parameters]
        return parameters, flat_grad(policy_objective, parameters), self._kl_gradient(parameters), shapes

    def _kl_gradient(self, parameters: list[torch.nn.Parameter]) -> torch.Tensor:
        """Return the KL divergence's gradient. Differentiating it again gives Fisher-vector products."""
        inputs = self.rollout_buffer.inputs
        inputs = inputs[torch.randperm(len(inputs))[:_FISHER_STEPS]]
        with torch.no_grad():
            fixed = copy(self.policy.get_distribution(inputs))
        kl = kl_divergence(fixed, self.policy.get_distribution(inputs)).sum() / len(inputs)
        return flat_grad(kl, parameters, create_graph=True, retain_graph=True)


class CPOModel(TRPOModel):
    """In place of ``train``, call :meth:`step_actor` and :meth:`fit_critic`."""

    def step_actor(self, excess: np.ndarray, episodes: int) -> dict[str, float]:
        """Take one constrained step. ``excess`` is how far each mean episode cost is above its limit."""
        batch = self.rollout_buffer
        parameters = self.policy.actor_parameters()
        advantages = centred(batch.advantages)
        # The surrogates predict the change in each episode total, in units of its advantages' deviation.
        units = safe_divisor(advantages.std(axis=0)) * len(advantages) / episodes
        weights = torch.tensor(advantages / units / episodes, dtype=torch.float32)
        excess = excess / units[1:]

        def surrogates() -> tuple[torch.Tensor, Any]:
            distribution = self.policy.get_distribution(batch.inputs)
            ratios = torch.exp(distribution.log_prob(batch.raw_actions) - batch.log_probs)
            return (ratios - 1) @ weights, copy(distribution)

        changes, before = surrogates()
        gradients = [flat_grad(change, parameters, retain_graph=True) for change in changes]
        curvature = partial(self.hessian_vector_product, parameters, self._kl_gradient(parameters))
        natural = [
            conjugate_gradient_solver(curvature, gradient / gradient.norm(), self.cg_max_steps)
            if gradient.norm() > 0
            else gradient
            for gradient in gradients
        ]
        step = cpo_step.solve(
            torch.stack(gradients).double().numpy(),
            excess,
            self.target_kl,
            torch.stack(natural).double().numpy(),
            lambda vector: curvature(torch.tensor(vector, dtype=torch.float32)).numpy(),
        )

        with torch.no_grad():
            start = parameters_to_vector(parameters)
            change = torch.tensor(step.change, dtype=torch.float32)
            for attempt in range(self.line_search_max_iter):
                _assign(parameters, start + self.line_search_shrinking_factor**attempt * change)
                changes, after = surrogates()
                kl = kl_divergence(before, after).sum().item() / len(advantages)
                if kl <= self.target_kl and acceptable(changes.numpy(), excess, step.recovery):
                    break
            else:
                _assign(parameters, start)
                kl = 0.0
        return {"kl": kl, "recovery": float(step.recovery)}

    def fit_critic(self) -> None:
        for _ in range(self.n_critic_updates):
            for samples in self.rollout_buffer.get(self.batch_size):
                values = self.policy.predict_values(samples.observations).flatten()
                self.policy.optimizer.zero_grad()
                torch.nn.functional.mse_loss(values, samples.returns).backward()
                self.policy.optimizer.step()


def acceptable(changes: np.ndarray, excess: np.ndarray, recovery: bool) -> bool:
    """Return whether the line search accepts these predicted ``changes`` in the reward and each cost.

    No cost may pass its limit, or rise if it is past it. Reward may be given up only to get back inside.
    A recovery may have to trade one cost for another, and needs only to lower one that is too high.
    """
    if recovery:
        return bool((changes[1:][excess > 0] < 0).any())
    return bool((changes[1:] <= np.maximum(-excess, 0)).all() and (changes[0] > 0 or (excess > 0).any()))


def _assign(parameters: list[torch.nn.Parameter], vector: torch.Tensor) -> None:
    for parameter, part in zip(parameters, vector.split([p.numel() for p in parameters]), strict=True):
        parameter.copy_(part.view_as(parameter))
