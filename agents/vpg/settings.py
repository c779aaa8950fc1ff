"""The settings of :class:`VPG`, and the discount that goes with a task."""

from dataclasses import dataclass
from typing import Any

from agents.core import checks
from agents.core.settings import Settings

ESTIMATORS = ("plug_in", "saddle_point")
CRITICS = ("td", "monte_carlo")
PARAMETRIZATIONS = ("softmax", "direct")


def discount(gamma: float | None, *, has_utility: bool, has_time_limit: bool) -> float:
    """The user's gamma, or else the default."""
    if gamma is not None:
        return checks.number("gamma", gamma, above=0, at_most=1)
    if has_utility:
        return 0.95
    return 1.0 if has_time_limit else 0.99


@dataclass(frozen=True, kw_only=True)
class VPGSettings(Settings):
    """Where the default is None, the learner chooses by the task and the budget.

    Attributes:
        gamma: The discount in the objective, never in a limit. By default 0.95 with a utility; for the
            task's own reward 1 under a time limit and 0.99 without one.
        estimator: Where the pseudo-reward comes from: ``"plug_in"`` takes the utility's gradient at the
            estimated occupancy; ``"saddle_point"`` is Algorithm 1.
        critic: Where Q comes from: ``"td"`` (temporal differences) or ``"monte_carlo"``.
        baseline: Whether Monte Carlo returns have a state's value subtracted.
        parametrization: Of a table: ``"softmax"``, or ``"direct"`` for projected probabilities.
        ascent: ``"adaptive"`` is Adam with a falling step size; ``"plain"`` is update 4.1.
        step_size: The first step size.
        batch_episodes: The episodes in one iteration.
        updates: For each batch: a table's gradient steps, or a network's passes over the batch.
        exploration: Scales the fading floor on a table's probabilities. With 0 there is next to none.
        hidden: The widths of the networks' hidden layers.
    """

    validation: float = 0.12
    gamma: float | None = None
    estimator: str = "plug_in"
    critic: str = "td"
    baseline: bool = True
    parametrization: str = "softmax"
    ascent: str = "adaptive"
    step_size: float | None = None
    batch_episodes: int | None = None
    updates: int | None = None
    exploration: float = 1.0
    hidden: tuple[int, ...] = (64, 64)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check("gamma", checks.number, optional=True, above=0, at_most=1)
        checks.choice("estimator", self.estimator, ESTIMATORS)
        checks.choice("critic", self.critic, CRITICS)
        self.check("baseline", checks.flag)
        checks.choice("parametrization", self.parametrization, PARAMETRIZATIONS)
        checks.choice("ascent", self.ascent, ("adaptive", "plain"))
        self.check("step_size", checks.number, optional=True, above=0)
        self.check("batch_episodes", checks.count, optional=True, at_most=100_000)
        self.check("updates", checks.count, optional=True)
        self.check("exploration", checks.number, at_least=0, at_most=1)
        self.check("hidden", checks.layer_sizes)


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "estimator": "saddle_point",
        "critic": "monte_carlo",
        "baseline": False,
        "ascent": "plain",
        "step_size": 0.1,
        "batch_episodes": 10,
        "updates": 1,
        "exploration": 0.0,
    },
}
