"""Any object with Stable-Baselines3's ``predict``, as a policy."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import Space

from agents.core import spaces
from agents.core.agent import Agent
from agents.core.policy import Noise, Policy


class _Predictor(Policy):
    def __init__(self, model: Any, action_space: Space) -> None:
        self._model, self._action_space = model, action_space
        self.begin_episodes()

    def begin_episodes(self) -> None:
        self._state, self._first = None, True

    def choose(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> np.ndarray:
        rows = spaces.batch_size(observations)
        actions, self._state = self._model.predict(
            observations,
            state=self._state,
            episode_start=np.full(rows, self._first),
            deterministic=noise is None,
        )
        self._first = False
        actions, shape = np.asarray(actions), (rows, *(self._action_space.shape or ()))
        if actions.size != np.prod(shape):
            raise ValueError(
                f"predict returned shape {actions.shape} for a batch of {rows} observations; "
                f"this environment needs {shape}."
            )
        return actions.reshape(shape)


def as_policy(model: Any, observation_space: Space, action_space: Space) -> Policy:
    """The policy of one of our agents or of another model, once it is known to fit the spaces."""
    if not callable(getattr(model, "predict", None)):
        raise TypeError(
            f"Expected an agent with a predict method, not {type(model).__name__}. "
            "Read a saved one with agents.load."
        )
    if isinstance(model, Agent):
        model._check_spaces(observation_space, action_space)
        return model.policy
    theirs = getattr(model, "action_space", None)
    if isinstance(theirs, Space) and not spaces.compatible(theirs, action_space):
        raise ValueError(
            f"The model acts in {theirs}, but this environment's action space is {action_space}."
        )
    return _Predictor(model, action_space)


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """SB3 samples from torch's global generator. Seed it for a while, then put it back as it was."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    with torch.random.fork_rng():
        torch.manual_seed(seed % 2**63)
        yield
