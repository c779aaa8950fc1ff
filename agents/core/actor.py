"""The side of an agent that acts: a policy, and the environment that it was made for."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from agents.core import spaces
from agents.core.policy import Noise, StoredPolicy
from agents.core.rollout.factory import recipe_arguments


class Actor(ABC):
    observation_space: Space
    action_space: Space
    _recipe: dict[str, Any] | None
    _predict_rng: np.random.Generator

    @property
    @abstractmethod
    def policy(self) -> StoredPolicy:
        """The policy that :meth:`predict` follows."""

    @property
    def env_id(self) -> str | None:
        """The id from which, with :attr:`env_kwargs`, ``gym.make`` builds the environment, if any does."""
        return self._recipe["id"] if self._recipe else None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return recipe_arguments(self._recipe)[1] if self._recipe else {}

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, None]:
        """The action for one observation, or the actions for a batch, with Stable-Baselines3's signature.

        A random policy samples, as it did in validation. ``deterministic`` takes the most likely action.
        """
        batch, single = spaces.as_batch(self.observation_space, observation)
        policy = self.policy
        noise = None if deterministic else Noise(self._predict_rng, spaces.batch_size(batch))
        actions = policy.to_actions(policy.choose(batch, noise))
        return (actions[0] if single else actions), None

    def action_probabilities(self, observation: Any) -> np.ndarray:
        """For Discrete actions: shape (actions,) for one observation, (rows, actions) for a batch."""
        if not isinstance(self.action_space, Discrete):
            raise ValueError(f"Only Discrete actions have probabilities; these are {self.action_space}.")
        batch, single = spaces.as_batch(self.observation_space, observation)
        probabilities = self.policy.probabilities(batch)
        return probabilities[0] if single else probabilities

    def _check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Refuse an environment in which this agent cannot act."""
        if (
            not spaces.compatible(self.observation_space, observation_space)
            or self.action_space != action_space
        ):
            raise ValueError(
                f"The agent was made for {self.env_id or 'an environment'} with observation space "
                f"{self.observation_space} and action space {self.action_space}, but this environment has "
                f"{observation_space} and {action_space}. Use the environment it was trained on."
            )
