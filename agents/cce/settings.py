"""The settings of the CCE agent, and its presets."""

from dataclasses import dataclass, fields
from typing import Any

from agents.cce.optimizer import EliteSettings
from agents.core import checks
from agents.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class CCESettings(Settings, EliteSettings):
    """Parameters are searched in units of ``1 / sqrt(fan_in)``, so deviations suit any network.

    ``growth``, ``elite_fraction``, ``step_decay``, ``mixing``, ``mixing_decay``, ``smoothing`` and
    ``objective_floor`` are those of :class:`EliteSettings`, and serve the ``"elites"`` update alone.

    Attributes:
        update: ``"pairs"`` (mirrored pairs and a multiplier) or ``"elites"`` (the paper's Algorithm 1).
        population: Policies in an iteration. With pairs, one in twelve is the mean itself, whose cost
            steers the multiplier.
        episodes: Episodes for each policy. None takes 1 to 8, as the budget allows.
        common_starts: Whether policies that are compared play the same episodes.
        deviation, final_deviation: The first deviation; with pairs it falls geometrically to the second.
        step, final_step: alpha; with pairs it falls linearly to the second.
        bound: With elites, every parameter stays within plus or minus this.
        averaging: The returned policy averages the mean over about this share of the run.
        hidden, activation: The network. Discrete observations with Discrete actions get a table instead.
        stochastic: Whether Discrete actions are sampled. None means yes for a table, no for a network.
        normalize_observations: Standardise the network's inputs by running means and deviations.
        gamma: The discount in the default objective. It never changes what a limit means.
    """

    safety: float = 3.5
    update: str = "pairs"
    population: int = 50
    episodes: int | None = None
    common_starts: bool = True
    deviation: float = 0.95
    final_deviation: float = 0.13
    step: float = 0.7
    final_step: float = 0.14
    bound: float = 10.0
    averaging: float = 0.02
    hidden: tuple[int, ...] = (16, 16)
    activation: str = "relu"
    stochastic: bool | None = None
    normalize_observations: bool = False
    gamma: float = 1.0

    def __post_init__(self) -> None:
        Settings.__post_init__(self)
        EliteSettings.__post_init__(self)
        if checks.choice("update", self.update, ("pairs", "elites")) == "pairs":
            self.check("population", checks.count, at_least=3)
        checks.choice("activation", self.activation, ("relu", "tanh"))
        self.check("episodes", checks.count, optional=True)
        self.check("hidden", checks.layer_sizes)
        self.check("stochastic", checks.flag, optional=True)
        for name in ("common_starts", "normalize_observations"):
            self.check(name, checks.flag)
        for name in ("deviation", "final_deviation", "bound"):
            self.check(name, checks.number, above=0)
        for name in ("final_step", "gamma"):
            self.check(name, checks.number, above=0, at_most=1)
        self.check("averaging", checks.number, at_least=0, at_most=1)

    def of_elites(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(EliteSettings)}


PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # The supplement gives the population, the episodes, rho and the network. The rest it leaves open.
    "paper": {
        "update": "elites",
        "population": 40,
        "episodes": 10,
        "elite_fraction": 0.2,
        "hidden": (30, 30),
        "stochastic": False,
        "common_starts": False,
        "deviation": 2.0,
        "step": 0.2,
        "step_decay": 0.1,
        "mixing": 0.1,
        "smoothing": 1e-6,
        "averaging": 0.0,
        "snapshots": False,
        "validation": 0.02,
    },
}
