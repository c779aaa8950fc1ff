"""The settings of :class:`VPG`: those that both learners share, a table's, and a network's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from agents.actor_critic.ppo_lagrangian import PPOLagrangianSettings
from agents.base import checks
from agents.learning.settings import Settings

PARAMETRIZATIONS = ("softmax", "direct")
PAPER_STEP_SIZE = 0.1
"""Of plain ascent in the paper's Appendix C.4."""
MEMORY = 0.8
"""The weight that earlier batches keep in a table's baseline, and in the variance of its objective."""


def discount(gamma: float | None, *, has_utility: bool, has_time_limit: bool) -> float:
    """Return the objective's discount: ``gamma`` if it is given, or else the default for the task."""
    if gamma is not None:
        return checks.number("gamma", gamma, above=0, at_most=1)
    if has_utility:
        return 0.95
    return 1.0 if has_time_limit else 0.99


@dataclass(frozen=True, kw_only=True)
class VPGSettings(Settings):
    """The settings of a table and of a network alike. The learner chooses those that are left as None.

    Attributes:
        gamma: The discount in the objective, never in a limit. By default 0.95 with a utility; for the
            task's own reward 1 under a time limit and 0.99 without one.
        estimator: Where the pseudo-reward comes from: ``"plug_in"`` takes the utility's gradient at the
            estimated occupancy; ``"saddle_point"`` is Algorithm 1.
        estimator_memory: The weight that earlier batches keep in that occupancy, or in the saddle point's
            step sizes.
        dual_step_size: The saddle point's step in z.
        critic: Where Q comes from: ``"td"`` or ``"monte_carlo"``. For a table, ``"td"`` is a model: it
            counts every transition, and takes the values to which batch TD converges.
        baseline: Whether to subtract a state's value from sampled returns.
        parametrization: ``"softmax"``, or for a table ``"direct"``: probabilities, projected after each step.
        ascent: ``"adaptive"`` is Adam with a falling step size; ``"plain"`` is update 4.1.
        step_size: The first step size. Plain ascent's is 0.1 by default, and a network's plain steps are then
            shortened to a length of at most 0.1.
        batch_episodes: The whole episodes in one iteration.
        updates: For each batch: a table's gradient steps, or a network's passes over the batch.
    """

    gamma: float | None = None
    estimator: str = "plug_in"
    estimator_memory: float | None = None
    dual_step_size: float = 0.5
    critic: str = "td"
    baseline: bool = True
    parametrization: str = "softmax"
    ascent: str = "adaptive"
    step_size: float | None = None
    batch_episodes: int | None = None
    updates: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("gamma", checks.number, optional=True, above=0, at_most=1)
        self.check("estimator", checks.choice, known=("plug_in", "saddle_point"))
        self.check("estimator_memory", checks.number, optional=True, at_least=0, at_most=1)
        self.check("dual_step_size", checks.number, above=0)
        self.check("critic", checks.choice, known=("td", "monte_carlo"))
        self.check("baseline", checks.flag)
        self.check("parametrization", checks.choice, known=PARAMETRIZATIONS)
        self.check("ascent", checks.choice, known=("adaptive", "plain"))
        self.check("step_size", checks.number, optional=True, above=0)
        self.check("batch_episodes", checks.count, optional=True, at_most=100_000)
        self.check("updates", checks.count, optional=True)

    def ignored(self) -> dict[str, str]:
        reasons = super().ignored()
        if self.estimator == "plug_in":
            reasons["dual_step_size"] = 'with estimator="plug_in"'
        return reasons

    def method(self, *, has_utility: bool, has_limit: bool) -> str:
        """Name the algorithm that these settings run."""
        as_published = ("saddle_point", "monte_carlo", False, "plain")
        if (self.estimator, self.critic, self.baseline, self.ascent) != as_published:
            name = self._optimizer_name(has_limit)
            return f"{name}, {self.estimator.replace('_', '-')} pseudo-reward" if has_utility else name
        name = "Algorithm 1 (Monte Carlo, plain ascent)" if has_utility else "REINFORCE"
        if not has_limit:
            return name
        choice = " and a choice of snapshot" if self.snapshots and self.validation else ""
        return f"{name}, plus a multiplier{choice} that the paper lacks"

    def _optimizer_name(self, has_limit: bool) -> str:
        raise NotImplementedError


class TableChoices(NamedTuple):
    """The values of a table's settings that may be left as None."""

    step_size: float
    updates: int
    iterations: int
    estimator_memory: float


@dataclass(frozen=True, kw_only=True)
class TableSettings(VPGSettings):
    """The settings of :class:`VPG` on a task with Discrete observations and actions.

    Attributes:
        exploration: Scales the fading floor on the probabilities. With 0 there is next to none.
        iterations: The batches in a run, if every episode ran to the time limit: 40, or 400 with Monte Carlo.
    """

    validation: float = 0.12
    exploration: float = 1.0
    iterations: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("exploration", checks.number, at_least=0, at_most=1)
        self.check("iterations", checks.count, optional=True)

    @property
    def has_model(self) -> bool:
        """Whether Q comes from a model that counts transitions."""
        return self.critic == "td"

    def choices(self) -> TableChoices:
        """Fill in the settings that are None."""
        # Adam moves each parameter by about this much, and a logit has further to go than a probability.
        step_size = 0.2 if self.parametrization == "softmax" else 0.05
        if self.ascent == "plain":
            step_size = PAPER_STEP_SIZE
        if self.has_model:
            # A model evaluates any policy, so one batch serves many steps, and its estimates need no mean.
            usual = TableChoices(step_size, 20, 40, estimator_memory=0.0)
        else:
            usual = TableChoices(step_size, 1, 400, estimator_memory=0.5)
        if self.estimator == "saddle_point":
            usual = usual._replace(estimator_memory=0.99)
        given = {name: getattr(self, name) for name in usual._fields if getattr(self, name) is not None}
        return usual._replace(**given)

    def ignored(self) -> dict[str, str]:
        reasons = super().ignored()
        if self.has_model:
            reasons["baseline"] = 'on a table with critic="td"'
        if self.batch_episodes:
            reasons["iterations"] = "beside batch_episodes"
        return reasons

    def _optimizer_name(self, has_limit: bool) -> str:
        critic = "model-based" if self.has_model else "Monte Carlo"
        gradient = "natural" if self.has_model and self.ascent == "adaptive" else "policy"
        return f"{critic} {gradient} gradient on a table" + (" with a multiplier" if has_limit else "")


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(VPGSettings, PPOLagrangianSettings):
    """The settings of :class:`VPG` on any other task: also all those of ``PPOLagrangian``.

    ``hidden`` sets ``critic_hidden`` too, unless both are given.

    Attributes:
        credit_gamma: The discount with which an action is credited, which ``PPOLagrangian`` calls ``gamma``.
            By default the objective's, if that is below 1.
    """

    credit_gamma: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("credit_gamma", checks.number, optional=True, above=0, at_most=1)
        if self.parametrization == "direct":
            raise ValueError(
                'parametrization="direct" needs Discrete observations and actions, and no features.'
            )

    @classmethod
    def _base(cls, preset: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
        base = super()._base(preset, changes)
        return {**base, "critic_hidden": changes["hidden"]} if "hidden" in changes else base

    def ignored(self) -> dict[str, str]:
        reasons = super().ignored()
        if self.critic == "monte_carlo":
            reasons["gae_lambda"] = 'with critic="monte_carlo"'
        if self.ascent == "plain":
            of_adam = ("anneal", "entropy", "minibatches")
            reasons |= dict.fromkeys(of_adam, 'with ascent="plain"')
        elif self.step_size:
            reasons["learning_rate"] = "beside step_size"
        if self.updates:
            reasons["epochs"] = "beside updates"
        if self.batch_episodes:
            reasons |= dict.fromkeys(("batch_steps", "num_envs"), "beside batch_episodes")
        return reasons

    def _optimizer_name(self, has_limit: bool) -> str:
        if self.ascent == "adaptive":
            return "PPO-Lagrangian" if has_limit else "PPO"
        critic = "Monte Carlo" if self.critic == "monte_carlo" else "actor-critic"
        return f"{critic} policy gradient on a network" + (" with a multiplier" if has_limit else "")


_PAPER = {
    "estimator": "saddle_point",
    "critic": "monte_carlo",
    "baseline": False,
    "ascent": "plain",
    "batch_episodes": 10,
    "updates": 1,
}
TABLE_PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**_PAPER, "exploration": 0.0},
}
NETWORK_PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {**_PAPER, "window": 0.0, "ease_in": 0.0},
}
