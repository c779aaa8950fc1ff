"""The VPG agent: it holds the utility, and picks the tabular or the network learner by the task's spaces."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from agents.base import archive
from agents.base.spaces import is_tabular
from agents.learning.learner import Learner
from agents.learning.settings import records_arguments
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import CMDP, EPISODE_CAP, FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.simulators.cases import HELD_OUT, Scenarios
from agents.simulators.envs import EnvLike
from agents.training.agent import Agent
from agents.vpg import migrations, utilities
from agents.vpg.features import Bins, FeatureFunction, Features, as_features, check_features, make_features
from agents.vpg.network import NetworkLearner
from agents.vpg.objective import Objective, UtilityEstimator
from agents.vpg.settings import (
    NETWORK_PRESETS,
    TABLE_PRESETS,
    NetworkSettings,
    TableSettings,
    VPGSettings,
    discount,
)
from agents.vpg.tabular.learner import TabularLearner
from agents.vpg.tabular.table import TableIndex
from agents.vpg.utilities import Reward, Utility, UtilityLike, as_utility

_USERS_OWN = "the user's own"
"""Stands in a saved file for a utility or features that are code."""


class VPG(Agent):
    """Maximises a concave utility of the policy's occupancy measure, under cost limits if there are any.

    The utility's gradient is the policy gradient of a pseudo-reward (Zhang, Koppel, Bedi, Szepesvari and
    Wang, 2020). The defaults are not that paper's algorithm, and :attr:`method` names what runs:

    - The pseudo-reward is the utility's gradient at the estimated occupancy: the plug-in gradient.
    - With Discrete observations and actions the policy is a table, and learning is model-based: it counts
      transitions, and steps along the natural gradient in the counted model. See :class:`TableSettings`.
    - Otherwise it is a network, trained by PPO-Lagrangian on the pseudo-reward. With no utility, it is
      ``PPOLagrangian``. See :class:`NetworkSettings`.

    ``preset="paper"`` is the paper's Algorithm 1, with Monte Carlo returns and plain ascent. Under a limit,
    the environment's too, it adds a Lagrange multiplier and a choice of snapshot that the paper lacks.

    >>> from agents.vpg import Entropy
    >>> agent = VPG("CostlyFrozenLake-v0", utility=Entropy(), seed=0).learn(total_episodes=200)
    >>> agent.method
    'model-based natural gradient on a table, plug-in pseudo-reward'

    Args:
        env: An id, an environment, a vector environment, or a function that makes one.
        utility: A :class:`Utility`, or a torch function of the occupancy measure. Without one, the agent
            maximises the task's reward under the task's limit. With one, it takes on no limit unless given
            ``cost_limit``.
        features: What the measure of a network's utility sums: :class:`Bins`, or a function from batches of
            observations and actions to (steps, d). The default is a grid over the observation space.
        features_from: A key of ``info``, such as ``"pose"``. The features then read what each step reports
            there in place of the observation. The policy does not see it.
    """

    name = "vpg"
    settings_type = VPGSettings
    presets = TABLE_PRESETS  # a network's have the same names
    settings: TableSettings | NetworkSettings

    @records_arguments
    def __init__(
        self,
        env: EnvLike,
        *,
        utility: UtilityLike | None = None,
        features: Bins | FeatureFunction | None = None,
        features_from: str | None = None,
        # Those of every agent
        env_kwargs: Mapping[str, Any] | None = None,
        scenarios: Scenarios | None = None,
        records: Sequence[Any] | None = None,
        held_out: float = HELD_OUT,
        cost_limit: CostLimit = FROM_ENV,
        constraints: Mapping[str, AnyConstraint] | None = None,
        cost_gamma: float = 1.0,
        seed: int | None = None,
        preset: str = "default",
        deterministic: bool = False,
        action_masks: bool = False,
        workers: int = 1,
        ray_address: str | None = None,
        validation: float | None = None,
        snapshots: bool = True,
        safety: float = 2.5,
        episode_cap: int = EPISODE_CAP,
        action_repeat: int = 1,
        # VPGSettings
        gamma: float | None = None,
        estimator: str | None = None,
        estimator_memory: float | None = None,
        dual_step_size: float = 0.5,
        critic: str | None = None,
        baseline: bool | None = None,
        parametrization: str = "softmax",
        ascent: str | None = None,
        step_size: float | None = None,
        batch_episodes: int | None = None,
        updates: int | None = None,
        # TableSettings
        exploration: float | None = None,
        iterations: int | None = None,
        # NetworkSettings
        credit_gamma: float | None = None,
        hidden: tuple[int, ...] | None = None,
        critic_hidden: tuple[int, ...] | None = None,
        activation: str = "relu",
        squash: bool = False,
        initial_std: float | None = None,
        ease_in: float | None = None,
        final_std: float | None = None,
        normalize: bool = True,
        batch_steps: int | None = None,
        num_envs: int | None = None,
        gae_lambda: float | None = None,
        epochs: int | None = None,
        minibatches: int | None = None,
        learning_rate: float | None = None,
        anneal: bool = True,
        clip_range: float = 0.2,
        target_kl: float = 0.03,
        entropy: float | None = None,
        published: bool = False,
        window: float | None = None,
        multiplier_lr: float | None = None,
    ) -> None:
        self.utility: Utility | None = None if utility is None else as_utility(utility)
        check_features(self.utility, features, features_from)
        self.features = features
        self.features_from = features_from
        self._not_restored: set[str] = set()  # after load, the user's code that has not been given back
        super().__init__(env, **self._given_arguments("utility", "features", "features_from"))

    def _build_settings(
        self, preset: str, changes: Mapping[str, Any], time_limit: int | None
    ) -> TableSettings | NetworkSettings:
        """Build a table's settings or a network's. One of the other learner's is dropped, with a warning."""
        finite = is_tabular(self.observation_space, self.action_space)
        is_table = finite and self.features is None
        own, other = (TableSettings, NetworkSettings) if is_table else (NetworkSettings, TableSettings)
        changes = {name: value for name, value in changes.items() if value is not None}
        own_names = {field.name for field in fields(own)}
        for field in fields(other):
            if field.name not in own_names and changes.pop(field.name, field.default) != field.default:
                form = "a table" if is_table else "a network"
                warnings.warn(f"The setting {field.name} has no effect on {form}.", stacklevel=5)
        if is_table:
            return TableSettings.build(TABLE_PRESETS, preset, changes)
        return NetworkSettings.build(NETWORK_PRESETS, preset, changes)

    @property
    def method(self) -> str:
        """What really runs, in a few words."""
        has_utility = self.utility is not None or "utility" in self._not_restored
        return self.settings.method(has_utility=has_utility, has_limit=bool(self.constraints))

    def _takes_env_limit(self) -> bool:
        return self.utility is None

    def _objective(self, problem: CMDP) -> Objective:
        features: Features | None
        if self.utility is None or not self.utility.reads_measure:
            features = None
        elif isinstance(self.settings, TableSettings):
            features = TableIndex(self.observation_space, self.action_space)
        else:
            features = make_features(
                self.features, self.features_from, self.observation_space, self.action_space
            )
        gamma = discount(
            self.settings.gamma, has_utility=self.utility is not None, has_time_limit=problem.has_time_limit
        )
        return Objective(self.utility or Reward(), features, gamma)

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        if self._not_restored:
            name = min(self._not_restored)
            raise ValueError(f"No file can hold this agent's {name}. Give it back: load(path, {name}=...).")
        objective = self._objective(sampler.problem)
        if self.utility is not None:
            sampler = objective.sampler(sampler)
        objective.check(sampler.problem)
        settings = self.settings
        if isinstance(settings, TableSettings):
            return TabularLearner(sampler, rng, settings, objective)
        is_plain_ppo = self.utility is None and settings.gamma is None and settings.critic == "td"
        return NetworkLearner(sampler, rng, settings, None if is_plain_ppo else objective)

    def utility_estimator(self, problem: CMDP) -> UtilityEstimator | None:
        if self.utility is None or self._not_restored:
            return None
        return UtilityEstimator(self._objective(problem), problem.horizon)

    # Saving and loading

    @classmethod
    def _stored_settings_type(cls, stored: dict[str, Any]) -> type[TableSettings | NetworkSettings]:
        return TableSettings if stored["policy"]["kind"] == "table" else NetworkSettings

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        migrations.migrate(stored, version)

    def _own_arguments(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"utility": None, "features": None, "features_from": self.features_from}
        if self.utility is not None:
            stored["utility"] = utilities.encode(self.utility) or _USERS_OWN
        if self.features is not None:
            stored["features"] = self.features.encode() if isinstance(self.features, Bins) else _USERS_OWN
        return stored | dict.fromkeys(self._not_restored, _USERS_OWN)

    def _restore_own_arguments(self, stored: dict[str, Any], given: dict[str, Any]) -> None:
        self.utility = self.features = None
        with archive.error_context("The saved file"):
            self.features_from = stored["features_from"]
            if stored["utility"] not in (None, _USERS_OWN):
                self.utility = utilities.decode(stored["utility"])
            if stored["features"] not in (None, _USERS_OWN):
                self.features = Bins.decode(stored["features"])

        self._not_restored = set()
        for name in ("utility", "features"):
            if given.get(name) is not None and stored[name] is None:
                raise ValueError(
                    f"This agent was trained with no {name}. For another goal, make a new agent."
                )
            if given.get(name) is None and stored[name] == _USERS_OWN:
                self._not_restored.add(name)
        if (utility := given.pop("utility", None)) is not None:
            self.utility = as_utility(utility)
        if (features := given.pop("features", None)) is not None:
            self.features = as_features(features)
