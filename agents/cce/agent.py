"""The CCE agent. The algorithm is in :mod:`agents.cce.learner`."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from agents.base.spaces import is_tabular
from agents.base.state import Declaration, Stateful
from agents.cce.controller_parameters import Bounds, ControllerParameters, decode_bounds, encode_bounds
from agents.cce.learner import EliteLearner, PairLearner
from agents.cce.migrations import migrate
from agents.cce.parameterizations import Parameterization, network_is_too_dear, table_or_network
from agents.cce.settings import METHODS, NETWORK_ONLY, PRESETS, TABLE_DEFAULTS, TUNING_DEFAULTS, CCESettings
from agents.cce.tuning import TuningLearner
from agents.learning.learner import Learner
from agents.learning.settings import records_arguments
from agents.policies.controllers import ControlLaw, ControllerPolicy
from agents.rollouts.constraints import AnyConstraint, EpisodeFunction, apply
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP, EPISODE_CAP, FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike
from agents.training import acting
from agents.training.agent import Agent

_LEARNERS: dict[str, type[TuningLearner | PairLearner | EliteLearner]] = {
    "fitted_elites": TuningLearner,
    "paired_elites": PairLearner,
    "pairs": PairLearner,
    "elites": EliteLearner,
}


class CCE(Agent):
    """The constrained cross-entropy method: a search over policies that needs no gradient.

    The default is the elite rule of Wen and Topcu (2018), on better estimates than the paper's: from models
    of every episode for a controller, and from mirrored pairs for a network or a table.
    A setting that is None follows the preset, the update and the kind of policy.

    >>> agent = CCE("CostlyFrozenLake-v0", cost_limit=None, seed=0).learn(total_episodes=100)
    >>> agent.method
    'constrained cross-entropy on mirrored pairs'

    Args:
        env: As for every :class:`Agent`, whose other arguments it takes, with the settings below.
            ``preset="paper"`` is the paper's Algorithm 1, unaided.
        objective: A function of a :class:`Trajectory`, whose mean is maximised. By default the total reward.
        controller: A function of the observation, or a class of such functions, to tune.
        parameters: The bounds of the controller's keyword arguments that are tuned, from their defaults:
            ``(low, high)``, or a ``range`` for an integer. An array keeps its default's shape. Positive
            bounds a factor of 100 or more apart are searched on a logarithmic scale.
    """

    name = "cce"
    settings_type: ClassVar[type[CCESettings]] = CCESettings
    presets = PRESETS
    takes_controller = True
    settings: CCESettings

    @records_arguments
    def __init__(
        self,
        env: EnvLike,
        *,
        objective: EpisodeFunction | None = None,
        controller: ControlLaw | None = None,
        parameters: Mapping[str, Bounds] | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        scenarios: Scenarios | None = None,
        records: Sequence[Any] | None = None,
        held_out: float = HELD_OUT,
        cost_limit: CostLimit = FROM_ENV,
        constraints: Mapping[str, AnyConstraint] | None = None,
        cost_gamma: float = 1.0,
        seed: int | None = None,
        preset: str = "default",
        deterministic: bool | None = None,
        action_masks: bool = False,
        workers: int = 1,
        ray_address: str | None = None,
        # The search
        update: Literal["fitted_elites", "paired_elites", "elites", "pairs"] | None = None,
        population: int | None = None,
        episodes: int | None = None,
        elite_fraction: float | None = None,
        common_starts: bool | None = None,
        deviation: float | None = None,
        step: float | None = None,
        averaging: float | None = None,
        gamma: float = 1.0,
        # The policy
        hidden: Sequence[int] | None = None,
        activation: Literal["relu", "tanh"] | None = None,
        init_scale: float | None = None,
        stochastic: bool | None = None,
        normalize_observations: bool | None = None,
        # The schedules of every update but "elites"
        final_deviation: float | None = None,
        final_step: float | None = None,
        ease_in: float | None = None,
        # update="elites"
        growth: float = 0.0,
        step_decay: float | None = None,
        mixing: float | None = None,
        mixing_decay: float = 0.6,
        smoothing: float | None = None,
        objective_floor: float | None = None,
        bound: float = 10.0,
        # Model selection
        validation: float | None = None,
        snapshots: bool | None = None,
        safety: float = 3.5,
        episode_cap: int = EPISODE_CAP,
        action_repeat: int = 1,
    ) -> None:
        self._objective = objective
        self._has_objective = objective is not None
        if parameters is not None and controller is None:
            raise ValueError("parameters= are the bounds of a controller's arguments. Pass controller= too.")
        self._bounds = dict(parameters) if isinstance(parameters, Mapping) else parameters
        super().__init__(env, **self._given_arguments("objective", "parameters"))

    @property
    def parameters(self) -> dict[str, Any]:
        """The tuned values by name, as keyword arguments for the controller. They are plain numbers."""
        policy = self.policy
        if not isinstance(policy, ControllerPolicy) or self._bounds is None:
            raise AttributeError(
                "Only a CCE with controller= has parameters. A network's are in agent.policy."
            )
        values = dict(policy.parameters[0])
        if not values:  # The controller was returned unchanged.
            acting.check_has_controller(policy)
            values = policy.controller.defaults()
        return {name: copy.deepcopy(values[name]) for name in self._bounds}

    @property
    def method(self) -> str:
        """What the chosen update is called in reports."""
        return METHODS[self.settings.update]

    def _tunes_controller(self) -> bool:
        return self._bounds is not None or self.controller is not None

    def _build_settings(self, preset: str, changes: Mapping[str, Any], time_limit: int | None) -> CCESettings:
        if changes.get("update") == "fitted_elites" and not self._tunes_controller():
            raise ValueError('update="fitted_elites" tunes a controller. Pass controller= and parameters=.')
        defaults: Mapping[str, Any] = {}
        if self._tunes_controller():
            defaults = TUNING_DEFAULTS
            for name in [name for name in NETWORK_ONLY if changes.get(name) is not None]:
                warnings.warn(f"The setting {name} has no effect with a controller.", stacklevel=5)
        elif is_tabular(self.observation_space, self.action_space):
            defaults = TABLE_DEFAULTS
        elif time_limit and network_is_too_dear(self.observation_space, self.action_space, time_limit):
            defaults = {"hidden": ()}
        presets = dict(self.presets)
        if changes.get("update") != "elites":
            presets["default"] = {**defaults, **presets["default"]}
        return self.settings_type.build(presets, preset, changes)

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        if self._has_objective:
            self._check_objective()
        problem = sampler.problem
        parameterization: Parameterization
        if problem.controller is None:
            parameterization = table_or_network(problem, self.settings)
        else:
            parameterization = ControllerParameters(problem.controller, problem.action_space, self._bounds)
        learner_type = _LEARNERS[self.settings.update]
        return learner_type(sampler, rng, self.settings, parameterization, self._objective)

    def _check_objective(self) -> None:
        if self._objective is None:
            raise ValueError(
                "No file can hold this agent's objective. Give it back: load(path, objective=...)."
            )
        if not callable(self._objective):
            raise TypeError(f"objective must be a function of a trajectory, not {self._objective!r}.")
        if self.settings.gamma != 1:
            raise ValueError("gamma discounts the default objective only. Discount inside your own instead.")

    def utility_estimator(self, problem: CMDP) -> "MeanObjective | None":
        return None if self._objective is None else MeanObjective(self._objective)

    def _own_arguments(self) -> dict[str, Any]:
        return {
            "has_objective": self._has_objective,
            "parameters": self._bounds and encode_bounds(self._bounds),
        }

    def _restore_own_arguments(self, stored: dict[str, Any], given: dict[str, Any]) -> None:
        self._objective = given.pop("objective", None)
        self._has_objective = stored.get("has_objective") is True or self._objective is not None
        self._bounds = stored.get("parameters") and decode_bounds(stored["parameters"])

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        migrate(stored, version)


class MeanObjective(Stateful):
    """Average a user's objective over the episodes of an evaluation, which reports it as ``utility``."""

    resizable: ClassVar[Declaration] = ("_values",)
    cost_keys = ()

    def __init__(self, objective: EpisodeFunction) -> None:
        self._objective = objective
        self._values: list[float] = []

    def add(self, batch: EpisodeBatch) -> None:
        self._values.extend(apply(self._objective, batch.trajectories(), "the objective"))

    def value(self) -> float:
        return float(np.mean(self._values))
