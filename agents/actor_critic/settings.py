"""The actor-critics' settings, and how those left at None follow the budget and the time limit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import flatdim

from agents.base import checks
from agents.learning.learner import Plan
from agents.learning.nn import MLPLayout
from agents.learning.returns import lookahead
from agents.learning.settings import Settings
from agents.learning.window import EASE_IN
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler
from agents.simulators.actions import action_layout

MAX_BATCH_NUMBERS = 2**28
"""The most features, over all its steps, that one batch may hold: a gibibyte."""
MAX_PARAMETERS = 2**24
"""With their gradients and Adam's moments, so many weights take a quarter of a gibibyte."""

_ASSUMED_STEPS, _ASSUMED_NATIVE_STEPS = 200_000, 2_000_000
"""The steps that a budget of seconds is taken to pay for, without a native vector form and with one."""
_SHORT_EPISODE = 64
_MIN_ITERATIONS = 8
_ITERATIONS_WANTED = 250
"""A multiplier needs about so many updates to settle. Batches shrink to allow them, down to a small one."""
_SMALL_BATCH_EPISODES, _SMALL_BATCH_STEPS = 16, (512, 2000)
"""A small batch holds so many episodes, within those steps. Fewer would miss a sparse reward."""
_ENTROPY, _DISCRETE_ENTROPY = 0.015, 0.08
"""With much less, a softmax soon all but stops trying other actions, and no multiplier can move it."""
_GAE_LAMBDA, _GAE_SHARE = 0.92, 1 / 8
"""At the least; or so that an advantage rests on real rewards for this share of the look ahead."""
CRITIC_WIDTHS = ((32, 32), (64, 64))


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(Settings):
    """The settings that the actor-critics share with the baselines, which have other defaults.

    Attributes:
        hidden, critic_hidden: The widths of the policy's hidden layers, and of the critic's.
        activation: ``"relu"`` or ``"tanh"``.
        squash: Whether a tanh keeps the mean of a bounded continuous action inside its bounds.
        initial_std: The first deviation of a continuous action, whose bounds count as -1 and 1.
        normalize: Whether to standardise observations by their running mean and deviation.
        batch_steps: The steps to aim for in one iteration.
        gamma: The discount with which an action is credited. It never changes what a limit means.
        gae_lambda: The weight of generalised advantage estimation (Schulman et al., 2016).
        epochs: The optimiser's passes over each batch.
        minibatches: Its steps in each pass.
        learning_rate: Adam's first step size.
        anneal: Whether the policy's steps and the entropy bonus shrink over the run.
    """

    hidden: tuple[int, ...] = (64, 64)
    critic_hidden: tuple[int, ...] | None = None
    activation: str = "relu"
    squash: bool = False
    initial_std: float | None = None
    normalize: bool = True
    batch_steps: int | None = None
    gamma: float | None = None
    gae_lambda: float | None = None
    epochs: int | None = None
    minibatches: int | None = None
    learning_rate: float | None = None
    anneal: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("hidden", checks.layer_sizes)
        self.check("critic_hidden", checks.layer_sizes, optional=True)
        self.check("activation", checks.choice, known=("tanh", "relu"))
        self.check("initial_std", checks.number, optional=True, at_least=0.01, at_most=100)
        self.check("batch_steps", checks.count, optional=True, at_least=2)
        self.check("gae_lambda", checks.number, optional=True, at_least=0, at_most=1)
        for name in ("epochs", "minibatches"):
            self.check(name, checks.count, optional=True)
        for name in ("gamma", "learning_rate"):
            self.check(name, checks.number, optional=True, above=0, at_most=1)
        for name in ("squash", "normalize", "anneal"):
            self.check(name, checks.flag)

    def check_sizes(self, features: int, batch_steps: int, critic_hidden: tuple[int, ...]) -> None:
        """Refuse a batch or networks that would not fit in memory, for observations of so many features."""
        if batch_steps * features > MAX_BATCH_NUMBERS:
            raise ValueError(
                f"A batch of {batch_steps:,} steps with {features:,} features each is past the limit of "
                f"{MAX_BATCH_NUMBERS:,} numbers. Lower batch_steps, or use smaller observations."
            )
        weights = MLPLayout([features, *self.hidden]).size + MLPLayout([features, *critic_hidden]).size
        if weights > MAX_PARAMETERS:
            raise ValueError(
                f"The networks would have over {MAX_PARAMETERS:,} weights. Narrow hidden and critic_hidden."
            )


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OnPolicySettings):
    """A setting left at None follows the budget, the time limit and the kind of action, never the task.

    Attributes:
        ease_in: The share of an agent's first run over which the limits are eased in, so that it learns the
            task first and pays more cost meanwhile. With 0 they apply from the start. None is 0.4, or 0 with
            a controller.
        final_std: A bound on a continuous action's deviation falls from ``initial_std`` to this. None is
            0.25. With ``deterministic=True`` it is 0.07, so that the multiplier comes to answer to the
            noiseless policy that will be deployed.
        num_envs: The sub-environments that share a batch's steps. An object or a vector environment has
            its own number.
        clip_range: How far from 1 a likelihood ratio may move and still be rewarded.
        target_kl: The mean KL divergence that one iteration should not pass. The learning rate falls while
            iterations do and rises while they do not, and an iteration ends at three times this. A run of
            over 200 iterations aims lower, down to a quarter.
        entropy: The first weight of the entropy bonus.
        published: Whether to update as the method's paper does, with nothing of ours: see the manual.
    """

    ease_in: float | None = None
    final_std: float | None = None
    num_envs: int | None = None
    clip_range: float = 0.2
    target_kl: float = 0.03
    entropy: float | None = None
    published: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("ease_in", checks.number, optional=True, at_least=0, below=1)
        self.check("final_std", checks.number, optional=True, at_least=0.01, at_most=100)
        self.check("published", checks.flag)
        self.check("num_envs", checks.count, optional=True, at_most=100_000)
        for name in ("clip_range", "target_kl"):
            self.check(name, checks.number, above=0)
        self.check("entropy", checks.number, optional=True, at_least=0)

    def critic_widths(self, horizon: int) -> tuple[int, ...]:
        """Return the critic's hidden widths. Credit over a long episode rests on it, so it is wider there."""
        if self.critic_hidden is not None:
            return self.critic_hidden
        return CRITIC_WIDTHS[horizon > 100]

    def first_std(self, problem: CMDP) -> float:
        """Return ``initial_std``, or its default. A correction explores less, since the plant works."""
        return self.initial_std or (0.3 if problem.has_controller else 0.6)

    def last_std(self, problem: CMDP) -> float:
        """Return ``final_std``, or its default."""
        return self.final_std or (0.07 if problem.deterministic else 0.25)

    def max_std(self, problem: CMDP, progress: float) -> float:
        """Return the bound on a continuous action's deviation at this point of a run."""
        if self.published:
            return math.inf
        first = self.first_std(problem)
        # The square keeps the noise for the first half: a policy with little of it finds no new behaviour.
        return first * min(self.last_std(problem) / first, 1) ** (progress**2 * self.anneal)

    def ignored(self) -> dict[str, str]:
        return super().ignored() | ({"final_std": "with published=True"} if self.published else {})


PAPER = {
    "published": True,
    # No margin inside the limit, no choice among snapshots, and no other help.
    "validation": 0.0,
    "ease_in": 0.0,
    "anneal": False,
    # One backbone for all three, so that they compare: PPO's usual sizes for continuous control.
    "hidden": (64, 64),
    "critic_hidden": (64, 64),
    "activation": "tanh",
    "batch_steps": 2048,
    "epochs": 10,
    "minibatches": 32,
    "learning_rate": 3e-4,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "entropy": 0.0,
    "target_kl": 0.02,
}
"""What ``preset="paper"`` sets for every actor-critic."""


class Schedule(NamedTuple):
    """One run's settings, with none left open. Its order is that of the stored list.

    Attributes:
        horizon: The time limit, or without one the longest episode so far.
        steps: Those of each sub-environment in an iteration.
        iterations: About how many the run will have.
    """

    horizon: int
    num_envs: int
    steps: int
    iterations: int
    epochs: int
    minibatches: int
    learning_rate: float
    gamma: float
    gae_lambda: float
    entropy: float
    ease_in: float

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.steps

    def as_settings(self) -> dict[str, float]:
        """Return the values that have the name of a setting."""
        names = ("batch_steps", "num_envs", "epochs", "minibatches", "learning_rate", "gamma", "gae_lambda")
        return {name: getattr(self, name) for name in (*names, "entropy", "ease_in")}


def _budget_in_steps(sampler: Sampler, plan: Plan, horizon: int) -> int:
    if plan.timesteps is None:
        return _ASSUMED_NATIVE_STEPS if sampler.factory.native else _ASSUMED_STEPS
    if plan.unit == "episodes" and plan.episodes is not None:
        # The plan's guess at the steps may rest on another length than the one that sizes a batch.
        return max(plan.episodes * horizon, 1)
    return max(plan.timesteps, 1)


def _batch_shape(
    settings: ActorCriticSettings, sampler: Sampler, budget: int, horizon: int, lr_scale: float
) -> tuple[int, int]:
    """Return the sub-environments, and the steps of each. A batch grows as the root of the budget."""
    factory = sampler.factory
    wanted = 3.6 * lr_scale**1.5 * math.sqrt(budget)
    small = float(np.clip(_SMALL_BATCH_EPISODES * horizon, *_SMALL_BATCH_STEPS))
    affordable = min(max(budget / _ITERATIONS_WANTED, small), budget / _MIN_ITERATIONS)
    in_memory = MAX_BATCH_NUMBERS // flatdim(sampler.problem.observation_space)
    batch = settings.batch_steps or max(min(wanted, affordable, in_memory), 64)

    # Each sub-environment plays about 70 episodes in a run, and enough steps in a batch to assign credit.
    widest = min(512 if factory.native else 64, batch / min(horizon, _SHORT_EPISODE))
    width = max(min(max(budget / horizon / 70, 16), widest), 1)
    num_envs = factory.num_envs or settings.num_envs or 2 ** round(math.log2(width))
    steps = max(int(batch / num_envs), 1)
    if horizon <= min(_SHORT_EPISODE, 2 * steps):  # episodes that run to the limit then restart all at once
        steps = horizon * max(round(steps / horizon), 1)
    return num_envs, steps


def choose_schedule(settings: ActorCriticSettings, sampler: Sampler, plan: Plan, horizon: int) -> Schedule:
    """Fill in the settings that were left at None.

    A larger budget buys larger batches and a longer look ahead. One that holds few episodes makes more
    passes over each batch, with smaller steps. The rules interpolate between settings that were tuned on
    episodes of 30 to 1,000 steps, at budgets of 0.3 to 40 million.

    Args:
        horizon: The time limit, or without one the longest episode so far.
    """
    budget = _budget_in_steps(sampler, plan, horizon)
    # Credit over a short episode is precise, and bears larger steps on larger batches.
    lr_scale = float(np.interp(horizon, (30, 200), (1.5, 1.0)))
    num_envs, steps = _batch_shape(settings, sampler, budget, horizon, lr_scale)
    batch = num_envs * steps

    epochs = int(np.clip(round(2 * (18_000 / max(budget / horizon, 1)) ** 0.6), 2, 10))
    has_choices = action_layout(sampler.problem.action_space).sizes
    ahead = lookahead(horizon, budget, settings.action_repeat)
    chosen = Schedule(
        horizon=horizon,
        num_envs=num_envs,
        steps=steps,
        iterations=max(round(budget / batch), 1),
        epochs=epochs,
        minibatches=int(np.clip(batch // 128, 1, max(batch // 1024, min(4 * epochs, 16)))),
        learning_rate=0.002 * lr_scale * (2 / epochs) ** 0.75,
        gamma=1 - 1 / ahead,
        gae_lambda=max(_GAE_LAMBDA, 1 - 1 / (_GAE_SHARE * ahead)),
        entropy=_DISCRETE_ENTROPY if has_choices else _ENTROPY,
        ease_in=0.0 if sampler.problem.has_controller else EASE_IN,  # a controller knows the task already
    )
    names = ("epochs", "minibatches", "learning_rate", "gamma", "gae_lambda", "entropy", "ease_in")
    given = {name: getattr(settings, name) for name in names if getattr(settings, name) is not None}
    return chosen._replace(**given)
