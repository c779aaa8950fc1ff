"""The agent: a utility, a learner picked by the spaces, and what a saved file keeps of them."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from agents.core import checks, spaces
from agents.core.agent import Agent
from agents.core.io import archive
from agents.core.learner import Learner
from agents.core.rollout.factory import EnvLike
from agents.core.rollout.sampler import Sampler
from agents.vpg import utilities
from agents.vpg.features import Bins, FeatureFunction
from agents.vpg.settings import PRESETS, VPGSettings
from agents.vpg.tabular.learner import TabularLearner
from agents.vpg.utilities import Utility, UtilityLike, as_utility

_USERS_OWN = "the user's own"


def _checked_features(features: Any) -> Bins | FeatureFunction | None:
    if features is None or isinstance(features, Bins) or (callable(features) and features is not Bins):
        return features
    raise TypeError(
        f"features must be Bins(space) or a function of (observations, actions), not {features!r}."
    )


class VPG(Agent):
    """The variational policy gradient (Zhang, Koppel, Bedi, Szepesvari and Wang, 2020).

    It maximises a concave utility of the policy's occupancy, under cost limits if there are any, from
    ``reset`` and ``step`` alone. The policy is a table if observations and actions are Discrete, and
    otherwise a network, which needs torch to train but not to act.

    Args:
        env: An id, an environment, a vector environment, or a function that makes one.
        utility: A :class:`Utility`, or a torch function of the occupancy measure. Without one, the agent
            maximises the task's reward under the task's limit. With one, it takes on no limit unless given
            ``cost_limit``.
        features: What the measure of a network's utility sums: :class:`Bins`, or a function from batches of
            observations and actions to (steps, d). The default is a grid over the observation space.
        **arguments: Those of :class:`Agent`, and changes to :class:`VPGSettings` such as ``gamma``.
    """

    name = "vpg"
    settings_type = VPGSettings
    presets = PRESETS

    def __init__(
        self,
        env: EnvLike,
        *,
        utility: UtilityLike | None = None,
        features: Bins | FeatureFunction | None = None,
        **arguments: Any,
    ) -> None:
        self.utility: Utility | None = None if utility is None else as_utility(utility)
        self.features = _checked_features(features)
        self._missing: set[str] = set()
        if features is not None and not (self.utility and self.utility.reads_measure):
            raise ValueError("features= goes with a utility that reads them, such as utility=Entropy().")
        super().__init__(env, **arguments)

    def _takes_env_limit(self) -> bool:
        return self.utility is None

    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        if self._missing:
            name = min(self._missing)
            raise ValueError(f"No file can hold this agent's {name}. Give it back: load(path, {name}=...).")
        finite = isinstance(self.observation_space, Discrete) and isinstance(self.action_space, Discrete)
        if finite and self.features is None:
            return TabularLearner(sampler, rng, self.settings, self.utility)
        checks.require("torch", "baselines", "VPG with a neural policy")
        from agents.vpg.neural import NeuralLearner

        return NeuralLearner(sampler, rng, self.settings, self.utility, self.features)

    def _own_arguments(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"utility": None, "features": None}
        if self.utility is not None:
            stored["utility"] = utilities.encode(self.utility) or _USERS_OWN
        if isinstance(bins := self.features, Bins):
            space = spaces.encode(bins.space)
            stored["features"] = {"space": space, "bins": bins.shape, "dimensions": bins.dimensions}
        elif self.features is not None:
            stored["features"] = _USERS_OWN
        return stored | dict.fromkeys(self._missing, _USERS_OWN)

    def _restore_own_arguments(self, stored: dict[str, Any], given: dict[str, Any]) -> None:
        self.utility, self.features = None, None
        with archive.error_context("The saved file"):
            utility, bins = stored["utility"], stored["features"]
            if utility not in (None, _USERS_OWN):
                self.utility = utilities.decode(utility)
            if bins not in (None, _USERS_OWN):
                self.features = Bins(**{**bins, "space": spaces.decode(bins["space"])})
        self._missing = {name for name in ("utility", "features") if stored[name] == _USERS_OWN}
        for name, check in (("utility", as_utility), ("features", _checked_features)):
            if (value := given.pop(name, None)) is None:
                continue
            if stored[name] is None:
                raise ValueError(
                    f"This agent was trained with no {name}. For another goal, make a new agent."
                )
            setattr(self, name, check(value))
            self._missing.discard(name)
