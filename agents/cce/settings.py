"""The settings of the CCE agent, and its presets."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from agents.base import checks
from agents.cce.optimizer import EliteSettings
from agents.learning.settings import Settings

MAX_AUTOMATIC_POPULATION = 50
METHODS = {
    "fitted_elites": "constrained cross-entropy on fitted models",
    "paired_elites": "constrained cross-entropy on mirrored pairs",
    "elites": "constrained cross-entropy, Algorithm 1",
    "pairs": "mirrored evolution strategies on a Lagrangian",
}
_DEFAULTS_BY_UPDATE: dict[str, dict[str, Any]] = {
    "fitted_elites": {
        "deviation": 1.0,
        "final_deviation": 0.33,
        "step": 0.6,
        "final_step": 0.6,
        "elite_fraction": 0.05,
        "validation": 0.25,
    },
    "elites": {
        "population": 50,
        "hidden": (16, 16),
        "deviation": 0.95,
        "step": 0.7,
        "elite_fraction": 0.2,
        "init_scale": 0.0,
        "normalize_observations": False,
    },
}
TABLE_DEFAULTS: dict[str, Any] = {
    # A narrower search no longer changes the action of a saturated softmax, and stays with its first finds.
    "deviation": 0.95,
    "final_deviation": 0.7,
    "step": 0.5,
    "final_step": 0.14,
}
TUNING_DEFAULTS: dict[str, Any] = {"update": "fitted_elites", "ease_in": 0.0}
NETWORK_ONLY = ("hidden", "activation", "init_scale", "stochastic", "normalize_observations")
_ELITES_ONLY = ("growth", "step_decay", "mixing", "mixing_decay", "smoothing", "objective_floor", "bound")
_IGNORED = {
    "fitted_elites": (*_ELITES_ONLY, "ease_in"),
    "paired_elites": _ELITES_ONLY,
    "pairs": (*_ELITES_ONLY, "elite_fraction"),
    "elites": ("ease_in", "final_deviation", "final_step"),
}


@dataclass(frozen=True, kw_only=True)
class CCESettings(Settings, EliteSettings):
    """Parameters are searched in units of ``1 / sqrt(fan_in)``, so deviations suit any network.

    For a table the unit is 4 logits, and for a controller an eighth of each parameter's range.
    A table has a step from 0.5 to 0.14, and a deviation from 0.95 to 0.7.

    Attributes:
        update: ``"fitted_elites"``, a controller's default, is the paper's elite rule on models of every
            episode, with ``elite_fraction=0.05``, ``validation=0.25``,
            a step of 0.6 and a deviation from 1 to 0.33.
            ``"paired_elites"`` is the same rule on estimates from mirrored pairs.
            ``"elites"`` is its Algorithm 1 unaided, by default with ``population=50``,
            ``hidden=(16, 16)``, ``deviation=0.95``, ``step=0.7``,
            ``elite_fraction=0.2``, ``init_scale=0`` and ``normalize_observations=False``.
            ``"pairs"`` is mirrored evolution strategies on a Lagrangian.
            That and ``"paired_elites"`` are the *paired* updates.
            ``growth``, ``step_decay``, ``mixing``, ``mixing_decay``, ``smoothing`` and
            ``objective_floor`` serve ``"elites"`` alone.
        population: Policies in an iteration. None takes 7 to 50 as the budget allows, or for
            ``"fitted_elites"`` 8 to 400, in fours.
        episodes: Episodes for each policy. None takes 1 to 8 as the budget allows, or for
            ``"fitted_elites"`` 1.
        common_starts: Whether policies that are compared play the same episodes.
        deviation, final_deviation: The first deviation. Except with ``"elites"``, it falls geometrically to
            the second.
        step, final_step: alpha. Except with ``"elites"``, it changes linearly to the second.
        ease_in: If paired, the share of an agent's first run over which the limits come into force, so that
            it learns the task first. With 0, a controller's default, or if the untrained policy breaks a
            limit, they are in force from the start.
        bound: With ``"elites"``, every parameter stays within plus or minus this.
        averaging: The returned policy averages the mean over about this share of the run.
        hidden, activation: The network. Discrete observations with Discrete actions get a table instead.
            With more than 32 inputs, and episodes so long that one for each weight would take a million
            steps, the default is a linear policy: ``hidden=()``.
        init_scale: The deviation with which the hidden layers of the first mean are drawn. None means
            1, or 0 if there are more inputs than the first layer has units.
        stochastic: Whether discrete actions are sampled. None means yes for a table, no for a network.
        normalize_observations: Standardise the network's inputs by running means and deviations. None
            does so unless the space of every input is [-1, 1] or [0, 1] already.
        gamma: The discount in the default objective. It never changes what a limit means.
    """

    safety: float = 3.5
    update: str = "paired_elites"
    population: int | None = None  # type: ignore[assignment]
    episodes: int | None = None
    elite_fraction: float = 0.25
    common_starts: bool = True
    deviation: float = 0.75
    final_deviation: float = 0.25
    step: float = 0.9
    final_step: float = 0.25
    ease_in: float = 0.15
    bound: float = 10.0
    averaging: float = 0.02
    hidden: tuple[int, ...] = (32, 16)
    activation: str = "relu"
    init_scale: float | None = None
    stochastic: bool | None = None
    normalize_observations: bool | None = None
    gamma: float = 1.0

    def __post_init__(self) -> None:
        checks.choice("update", self.update, METHODS)
        Settings.__post_init__(self)
        EliteSettings.__post_init__(self)
        checks.choice("activation", self.activation, ("relu", "tanh"))
        self.check("episodes", checks.count, optional=True)
        self.check("ease_in", checks.number, at_least=0, at_most=1)
        self.check("init_scale", checks.number, optional=True, at_least=0)
        self.check("hidden", checks.layer_sizes)
        self.check("common_starts", checks.flag)
        for name in ("stochastic", "normalize_observations"):
            self.check(name, checks.flag, optional=True)
        for name in ("deviation", "final_deviation", "bound"):
            self.check(name, checks.number, above=0)
        for name in ("final_step", "gamma"):
            self.check(name, checks.number, above=0, at_most=1)
        self.check("averaging", checks.number, at_least=0, at_most=1)

    def _check_population(self, least: int = 2) -> None:
        if self.population is not None:
            super()._check_population(least if self.update == "elites" else 3)

    @classmethod
    def _base(cls, preset: Mapping[str, Any], changes: Mapping[str, Any]) -> Mapping[str, Any]:
        update = checks.choice("update", changes.get("update", preset.get("update", cls.update)), METHODS)
        return {**_DEFAULTS_BY_UPDATE.get(update, {}), **preset}

    def optimizer_settings(self) -> dict[str, Any]:
        """Return the settings that :class:`Optimizer` takes, with a population where that was left open."""
        own = {field.name: getattr(self, field.name) for field in fields(EliteSettings)}
        return own | {"population": self.population or MAX_AUTOMATIC_POPULATION}

    def ignored(self) -> dict[str, str]:
        return dict.fromkeys(_IGNORED[self.update], f'with update="{self.update}"')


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
