"""The base class of policies, and their form in a saved file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space

from agents.base import spaces
from agents.policies.distributions import Noise
from agents.simulators.actions import ActionLayout, action_layout

SingleRow = Callable[[Any, np.random.Generator | None], Any]
"""From an observation and a generator (None for no noise) to the action, or to None if it cannot tell."""
_KINDS: dict[str, type["Policy"]] = {}
"""The classes that a saved file can name."""


def no_shortcut(observation: Any, rng: np.random.Generator | None) -> None:
    """Stand in for :attr:`Policy.single_row` where a policy has none."""


def check_no_nan(raw_actions: Any, observation: Any) -> None:
    """Raise if the raw actions for this observation hold NaN."""
    if isinstance(raw_actions, np.ndarray) and raw_actions.dtype.kind == "f" and np.isnan(raw_actions).any():
        raise ValueError(
            f"The policy's action is NaN for the observation {observation!r}, which overflows it."
        )


class Policy(ABC):
    """Maps a batch of observations to *raw actions*, and raw actions to the environment's actions.

    A raw action is what a learner differentiates: indices from 0, and real numbers before they are
    clipped and scaled from [-1, 1] to their bounds. :class:`ActionLayout` gives its shape.

    A policy may be a population: its parameters then have a leading axis of ``members``, and a batch
    holds the same number of rows for each member, one member after another.

    A subclass with a ``kind``, :meth:`state_dict` and :meth:`from_state_dict` can be saved, chosen among
    snapshots and certified.
    """

    kind: ClassVar[str]
    """The class's name in saved files and certificates."""
    observation_space: Space
    action_space: Space
    independent_rows: bool = True
    """Whether :meth:`sample` takes a batch and treats its rows apart. If not, only :meth:`act` is used."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            _KINDS[cls.kind] = cls

    def state_dict(self) -> dict[str, Any]:
        """Return all that decides the actions, as arrays and JSON values. A certificate hashes this."""
        raise NotImplementedError(f"{type(self).__name__} needs a state_dict to be saved or certified.")

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Space, action_space: Space) -> Self:
        """Rebuild a policy from its :meth:`state_dict`. Raise if that does not fit the spaces."""
        raise NotImplementedError(f"{cls.__name__} needs a from_state_dict to be loaded.")

    @property
    def is_random(self) -> bool:
        """Whether noise can change an action."""
        return True

    def probabilities(self, observations: Any, masks: np.ndarray | None = None) -> np.ndarray:
        """Return the probability of each discrete action, (rows, actions)."""
        raise NotImplementedError(f"{type(self).__name__} does not state its probabilities.")

    @property
    def members(self) -> int:
        return 1

    def take(self, members: np.ndarray) -> "Policy":
        """Return the population of the given members."""
        return self

    @property
    def user_code(self) -> object:
        """The user's function, class or model behind the policy, which no file holds. Mostly None."""
        return None

    def with_user_code(self, code: Any) -> Self:
        """Return the policy with other :attr:`user_code`: None to send it away, or the user's once more."""
        return self

    def start_batch(self) -> None:  # noqa: B027 - only a recurrent model has anything to do
        """Forget the last batch of episodes, before the first call of :meth:`sample` for the next."""

    def start_episode(self) -> Any:
        """Return the state in which the policy starts an episode. One without memory has None."""
        return None

    def act(self, observation: Any, state: Any, noise: Noise | None, mask: Any = None) -> Any:
        """Return the environment's action for one observation. ``predict`` and the plain loop call this.

        Args:
            observation: As the environment returned it.
            state: What :meth:`start_episode` gave. A policy with memory changes it in place.
            noise: The random numbers for one row, or None to take the most likely action.
            mask: The environment's action mask, in any form that it may have, or None.
        """
        rng = None if noise is None else noise.rng
        if mask is None and (action := self.single_row(observation, rng)) is not None:
            return action
        batch, _ = spaces.as_batch(self.observation_space, observation)
        masks = None if mask is None else self.layout.read_mask(mask)[None]
        raw_actions = self.sample(batch, noise, masks)
        check_no_nan(raw_actions, observation)
        return spaces.first_row(self.to_actions(raw_actions))

    @cached_property
    def single_row(self) -> SingleRow:
        """A shortcut for :meth:`act` without a mask, which gives None for any observation that it leaves."""
        return no_shortcut

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "single_row"}

    @cached_property
    def layout(self) -> ActionLayout:
        """How raw actions and masks are laid out."""
        return action_layout(self.action_space)

    @abstractmethod
    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        """Sample a raw action for each row, or with no noise take the most likely one.

        ``masks`` is bool, (rows, sum(layout.sizes)): an action where it is false is never chosen.
        """

    def to_actions(self, choices: Any) -> Any:
        """Convert raw actions from :meth:`sample` to the environment's, in Gymnasium's batched form."""
        return choices


def encode_policy(policy: Policy) -> dict[str, Any]:
    """Return the policy's kind and its :meth:`Policy.state_dict`, for a saved file."""
    return {"kind": policy.kind, **policy.state_dict()}


def decode_policy(stored: Mapping[str, Any], observation_space: Space, action_space: Space) -> Policy:
    """Rebuild a policy from the result of :func:`encode_policy`. Its class must have been imported."""
    state = dict(stored)
    return _KINDS[state.pop("kind")].from_state_dict(state, observation_space, action_space)
