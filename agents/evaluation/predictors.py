"""Judge other people's models that have Stable-Baselines3's ``predict``, as they act in use."""

import copy
import sys
from typing import Any, Self

import numpy as np
from gymnasium import Space

from agents.base import fingerprint, spaces
from agents.base.code_text import text_digest
from agents.policies.controllers import reset_method
from agents.policies.distributions import Noise
from agents.policies.outside_actions import checked_action
from agents.policies.policy import Policy
from agents.simulators.simulator import Simulator
from safe_envs.limits import layers

_LOST_NORMALIZER = (
    "the model was trained under VecNormalize, whose statistics are not attached; load it with "
    "env=VecNormalize.load(...), or judge model.policy on an environment that scales observations itself"
)
_ONE_NOISE = "state-dependent exploration draws its noise once for all episodes; pass deterministic=True"
NORMALIZER_SETTINGS = ("obs_rms", "norm_obs", "clip_obs", "epsilon", "norm_obs_keys")
"""The attributes of ``VecNormalize`` that decide what a model sees."""


def is_stock(model: object) -> bool:
    """Return whether ``predict`` is SB3's or sb3-contrib's own, so that we know how it draws its noise."""
    home = getattr(getattr(type(model), "predict", None), "__module__", "").split(".")[0]
    return home in ("stable_baselines3", "sb3_contrib") and "predict" not in vars(model)


def _is_algorithm(model: object) -> bool:
    base_class = sys.modules.get("stable_baselines3.common.base_class")
    return isinstance(model, getattr(base_class, "BaseAlgorithm", ()))


class Predictor(Policy):
    """``actions, state = model.predict(observations, state, episode_start, deterministic)``.

    Attributes:
        independent_rows: Whether the model says that it treats the rows of a batch apart.
    """

    def __init__(self, model: Any, observation_space: Space, action_space: Space) -> None:
        self.model = model
        self.observation_space = observation_space
        self.action_space = action_space
        self.independent_rows = getattr(model, "independent_rows", False) is True
        self._reset = reset_method(model) is not None
        self.start_batch()

    @property
    def user_code(self) -> object:
        return self.model

    def with_user_code(self, code: object) -> Self:
        policy = copy.copy(self)
        policy.model = code
        return policy

    def start_batch(self) -> None:
        self._state: object = None
        self._is_first = True

    def start_episode(self) -> None:
        self.start_batch()
        if self._reset:
            self.model.reset()

    def _predict(self, observations: Any, noise: Noise | None, masks: np.ndarray | None) -> Any:
        actions, self._state = self.model.predict(
            observations,
            state=self._state,
            episode_start=np.full(spaces.batch_size(observations), self._is_first),
            deterministic=noise is None,
            **({} if masks is None else {"action_masks": masks}),
        )
        self._is_first = False
        return actions

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        actions = self._predict(observations, noise, masks)
        return checked_action(self.action_space, actions, rows=spaces.batch_size(observations))

    def act(self, observation: Any, state: None, noise: Noise | None, mask: Any = None) -> Any:
        masks = None if mask is None else self.layout.read_mask(mask)[None]
        return spaces.first_row(
            self.sample(spaces.stack(self.observation_space, [observation]), noise, masks)
        )

    def digest(self) -> str:
        """Hash the text of the model's code."""
        return text_digest(self.model)


class SB3Model(Predictor):
    """An algorithm of Stable-Baselines3, or its policy. Observations pass its frozen ``VecNormalize``."""

    def __init__(self, model: Any, simulator: Simulator) -> None:
        super().__init__(model, simulator.observation_space, simulator.action_space)
        self.independent_rows = is_stock(model)
        # DQN tosses one coin for a whole batch, and draws from its own action space. Here each episode does.
        self._exploration = getattr(model, "exploration_rate", None) if is_stock(model) else None
        self._env_normalizes = any(hasattr(layer, "obs_rms") for layer in layers(simulator.env))

    @property
    def _normalizer(self) -> Any:
        return self.model.get_vec_normalize_env() if _is_algorithm(self.model) else None

    def _predict(self, observations: Any, noise: Noise | None, masks: np.ndarray | None) -> Any:
        if (normalizer := self._normalizer) is not None:
            observations = normalizer.normalize_obs(observations)
        if self._exploration is None or noise is None:
            return super()._predict(observations, noise, masks)
        greedy = super()._predict(observations, None, masks)
        space: Any = self.action_space
        explores = noise.uniform() < self._exploration
        return np.where(explores, space.start + (noise.uniform() * space.n).astype(int), greedy)

    def _lost_normalizer(self) -> bool:
        """Return whether the model was trained on normalised observations, and no longer has the statistics.

        Under ``VecNormalize`` a model keeps the raw observation beside the last one that it saw. An
        off-policy algorithm keeps one in any case, so there it shows only if the one that it saw cannot
        have come from the environment.
        """
        raw = getattr(self.model, "_last_original_obs", None)
        if raw is None or self._normalizer is not None:
            return False
        if not hasattr(self.model, "replay_buffer"):
            return True
        seen, space = self.model._last_obs, self.model.observation_space
        if seen is None:
            return False
        pairs = [(raw[key], seen[key]) for key in raw] if isinstance(raw, dict) else [(raw, seen)]
        is_recast = any(before.dtype != after.dtype for before, after in pairs)
        return is_recast or (
            space.contains(spaces.first_row(raw)) and not space.contains(spaces.first_row(seen))
        )

    def doubts(self, deterministic: bool) -> list[str]:
        """Return the reasons to doubt that the model acts here as it will in use."""
        if not deterministic and getattr(self.model, "use_sde", False):
            return [_ONE_NOISE]
        if self._lost_normalizer():
            return [_LOST_NORMALIZER]
        trained_on = getattr(getattr(getattr(self.model, "env", None), "unwrapped", None), "envs", [])[:1]
        return [
            f"the model was trained behind {type(layer).__name__}, which this environment lacks; "
            "pass the environment that training updated"
            for env in trained_on
            for layer in layers(env)
            if hasattr(layer, "obs_rms") and not self._env_normalizes
        ]

    def digest(self) -> str:
        """Hash the network's weights, and all else that decides the actions."""
        return fingerprint.digest(self.parts(NORMALIZER_SETTINGS))

    def parts(self, normalizer_settings: tuple[str, ...]) -> list[object]:
        """Return what decides the actions, with these attributes of any ``VecNormalize``."""
        network = self.model.policy if _is_algorithm(self.model) else self.model
        scaling = [getattr(self._normalizer, name, None) for name in normalizer_settings]
        return [
            type(self.model),
            str(network),
            dict(network.state_dict()),
            self._exploration or 0.0,
            scaling,
        ]


def as_predictor(model: object, simulator: Simulator) -> Predictor:
    """Return a model with a ``predict`` method as a policy, if it acts in the simulator's action space."""
    theirs = getattr(model, "action_space", None)
    if isinstance(theirs, Space) and not spaces.compatible(theirs, simulator.action_space):
        raise ValueError(
            f"The model acts in {theirs}, but this environment's action space is {simulator.action_space}."
        )
    if _is_algorithm(model) or is_stock(model):
        return SB3Model(model, simulator)
    return Predictor(model, simulator.observation_space, simulator.action_space)
