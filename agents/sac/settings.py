"""SAC's settings, and the values of those left at None."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from agents.base import checks
from agents.learning.learner import Plan
from agents.learning.window import EASE_IN, MultiplierSettings
from agents.rollouts.sampler import Sampler

_STEPS_IF_UNKNOWN = 100_000
"""The budget that is assumed under one of seconds."""
_ITERATIONS_WANTED = 400
"""Often enough for the multipliers and the behaviour to keep up; seldom enough to cost no time."""
_LEAST_STEPS = 8
"""An n-step return stops where its rollout does, so a rollout must be several times as long."""
_FEW_INPUTS = 12
"""Up to so many features and actions, critics of 64 x 64 have been enough."""
CRITIC_WIDTHS = ((64, 64), (128, 128))
_LOOKAHEAD_SHARE, _LOOKAHEAD_RANGE = 1 / 8, (10, 100)
"""The share of the time limit that the critics look ahead, and the range of that in steps."""
_BACKUPS = 12
"""An n-step return is as long as it takes for about so many backups to span the look ahead."""
PRICE = 2.0
"""At a multiplier of 1, a usual cost is worth so many deviations of a step's reward."""
MOST_ENTROPY = 0.5
"""In nats for each action. The uniform distribution on [-1, 1] has 0.69, which no Gaussian's tanh reaches."""

PAPER: dict[str, Any] = {
    "hidden": (256, 256),
    "critic_hidden": (256, 256),
    "layer_norm": False,
    "normalize": False,
    "learning_rate": 3e-4,
    "alpha_learning_rate": 3e-4,
    "anneal": False,
    "gamma": 0.99,
    "n_steps": 1,
    "tau": 0.005,
    "batch_size": 256,
    "updates_per_step": 1.0,
    "policy_delay": 1,
    "num_envs": 1,
    "target_entropy": -1.0,
    "final_noise": 1.0,
    "window": 0.0,
    "multiplier_lr": 1e-5,
    "buffer_megabytes": 2**14,
    "ease_in": 0.0,
    "validation": 0.0,
    "snapshots": False,
    "safety": 0.0,
}
"""SAC as in Haarnoja et al. (2018), with plain dual ascent on the multipliers and none of our help."""


@dataclass(frozen=True, kw_only=True)
class SACSettings(MultiplierSettings):
    """A setting left at None follows the budget and the episodes, never the task's name.

    Attributes:
        hidden, critic_hidden: The widths of the actor's hidden layers, and of each critic's.
        layer_norm: Whether the critics normalise their hidden layers, which keeps values from diverging.
        normalize: Whether observations, rewards, costs and values are scaled by running statistics.
        learning_rate, alpha_learning_rate: Adam's step size for the networks, and for the temperature.
        anneal: Whether the step size falls to a tenth over the run, and the entropy starts above its target.
        gamma: The critics' discount. It never changes what a limit means.
        n_steps: The steps of real rewards in a target. None takes 1 to 3, the more the higher ``gamma``.
        tau: The share of the way that the target networks move for each update.
        batch_size: The transitions in a minibatch.
        updates_per_step: Updates of the critics for each step of the environment.
        policy_delay: Updates of the critics for each one of the actor.
        learning_starts: The steps before the first update.
        num_envs: The environments that are stepped side by side. A given object has its own number.
        buffer_size, buffer_megabytes: The replay buffer keeps as many of the latest steps as both allow.
        initial_std: The first deviation of an action before the tanh. None takes 0.8, or 0.3 for a
            correction to a controller.
        target_entropy: The entropy to keep, in nats for each action, whose bounds count as -1 and 1.
        final_noise: With ``deterministic=True``, the share of the policy's noise with which training plays
            towards its end.
        ease_in: The share of an agent's first run over which a ceiling on the multipliers rises, so that the
            task is learned first. 0 keeps the limits from the start. None takes 0.4, or 0 with a controller.
    """

    hidden: tuple[int, ...] = (64, 64)
    critic_hidden: tuple[int, ...] | None = None
    layer_norm: bool = True
    normalize: bool = True
    learning_rate: float = 1e-3
    alpha_learning_rate: float = 3e-3
    anneal: bool = True
    gamma: float | None = None
    n_steps: int | None = None
    tau: float = 0.01
    batch_size: int = 128
    updates_per_step: float | None = None
    policy_delay: int = 2
    learning_starts: int | None = None
    num_envs: int | None = None
    buffer_size: int = 1_000_000
    buffer_megabytes: int = 128
    initial_std: float | None = None
    target_entropy: float = -2.0
    final_noise: float = 0.3
    ease_in: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("hidden", checks.layer_sizes)
        self.check("critic_hidden", checks.layer_sizes, optional=True)
        for name in ("layer_norm", "normalize", "anneal"):
            self.check(name, checks.flag)
        for name in ("learning_rate", "alpha_learning_rate", "tau"):
            self.check(name, checks.number, above=0, at_most=1)
        self.check("gamma", checks.number, optional=True, at_least=0, below=1)
        self.check("n_steps", checks.count, optional=True, at_most=100)
        self.check("batch_size", checks.count, at_least=2, at_most=65_536)
        self.check("updates_per_step", checks.number, optional=True, above=0, at_most=100)
        self.check("policy_delay", checks.count)
        self.check("learning_starts", checks.count, optional=True, at_least=0)
        self.check("num_envs", checks.count, optional=True, at_most=1024)
        self.check("buffer_size", checks.count, at_least=self.batch_size)
        self.check("buffer_megabytes", checks.count)
        self.check("initial_std", checks.number, optional=True, at_least=0.01, at_most=2)
        self.check("target_entropy", checks.number, at_least=-10, at_most=MOST_ENTROPY)
        self.check("final_noise", checks.number, at_least=0, at_most=1)
        self.check("ease_in", checks.number, optional=True, at_least=0, at_most=1)

    def critic_widths(self, inputs: int) -> tuple[int, ...]:
        """Return ``critic_hidden``. Few inputs need no wide critic, and a narrow one is twice as fast."""
        if self.critic_hidden is not None:
            return self.critic_hidden
        return CRITIC_WIDTHS[inputs > _FEW_INPUTS]

    def discount(self, horizon: int) -> float:
        """Return ``gamma``. These critics' errors compound, so they look less far than on-policy ones."""
        lookahead = float(np.clip(_LOOKAHEAD_SHARE * horizon, *_LOOKAHEAD_RANGE))
        return 1 - 1 / lookahead if self.gamma is None else self.gamma

    def return_steps(self, gamma: float) -> int:
        """Return ``n_steps``."""
        return self.n_steps or int(np.clip(round(1 / (1 - gamma) / _BACKUPS), 1, 3))

    def first_std(self, has_controller: bool) -> float:
        """Return ``initial_std``. From nothing, actions are about uniform; a controller's are dithered."""
        return self.initial_std or (0.3 if has_controller else 0.8)


class SACSchedule(NamedTuple):
    """One run's values of the settings that may be None.

    Attributes:
        steps: An iteration's steps in each environment.
        budget: The steps of the run, or a guess at them.
        earlier_steps: The steps of the agent's earlier runs.
    """

    num_envs: int
    updates_per_step: float
    learning_starts: int
    ease_in: float
    steps: int
    budget: int
    earlier_steps: int

    def maturity(self, progress: float) -> float:
        """Return the progress over all the agent's runs."""
        return (self.earlier_steps + progress * self.budget) / (self.earlier_steps + self.budget)


def make_schedule(
    settings: SACSettings, plan: Plan, sampler: Sampler, earlier_steps: int, warm_start: bool
) -> SACSchedule:
    """Choose the settings that were left at None, from the budget and the time limit.

    Args:
        earlier_steps: The steps of the agent's earlier runs.
        warm_start: Whether it began with a controller or a trained policy, and so knows the task.
    """
    horizon = sampler.problem.horizon
    budget = _STEPS_IF_UNKNOWN if plan.timesteps is None else max(plan.timesteps, 1)
    chosen: dict[str, Any] = {
        # Several environments share the policy's time, but each should still play many episodes.
        "num_envs": int(np.clip(budget / horizon / 25, 1, 8)),
        # A small budget says that steps are dear, and a large one that time is.
        "updates_per_step": float(np.clip(math.sqrt(30_000 / (earlier_steps + budget)), 0.25, 1)),
        "learning_starts": int(np.clip(budget / 50, 200, 5000)),
        "ease_in": 0.0 if warm_start else EASE_IN,
    }
    chosen |= {name: getattr(settings, name) for name in chosen if getattr(settings, name) is not None}
    if earlier_steps:
        chosen["ease_in"] = 0.0
    chosen["num_envs"] = sampler.factory.num_envs or chosen["num_envs"]
    iteration = int(np.clip(min((earlier_steps + budget) / _ITERATIONS_WANTED, budget / 50), 32, 500))
    steps = max(iteration // chosen["num_envs"], _LEAST_STEPS)
    return SACSchedule(**chosen, steps=steps, budget=budget, earlier_steps=earlier_steps)
