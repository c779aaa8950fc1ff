"""A policy that holds each of its actions for several steps."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space

from agents.base import checks, spaces
from agents.policies.distributions import Noise
from agents.policies.policy import Policy, check_no_nan, decode_policy, encode_policy


class Hold(NamedTuple):
    """For each row, the raw action that is being held, and for how many more steps."""

    raw_actions: np.ndarray
    steps_left: np.ndarray


@dataclass(eq=False)
class HeldPolicy(Policy):
    """Asks ``policy`` once in ``steps`` steps, or sooner if a mask forbids the action that it holds."""

    kind = "held"

    policy: Policy
    steps: int
    _batch_hold: Hold | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.observation_space = self.policy.observation_space
        self.action_space = self.policy.action_space

    def state_dict(self) -> dict[str, Any]:
        return {"policy": encode_policy(self.policy), "steps": self.steps}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Space, action_space: Space) -> Self:
        policy = decode_policy(state["policy"], observation_space, action_space)
        return cls(policy, checks.count("action_repeat", state["steps"]))

    @property
    def is_random(self) -> bool:
        return self.policy.is_random

    @property
    def members(self) -> int:
        return self.policy.members

    def take(self, members: np.ndarray) -> "HeldPolicy":
        return replace(self, policy=self.policy.take(members))

    def to_actions(self, choices: Any) -> Any:
        return self.policy.to_actions(choices)

    def advance(
        self, hold: Hold | None, observations: Any, noise: Noise | None, masks: np.ndarray | None
    ) -> Hold:
        """Return the hold after one more step. Its raw actions are that step's. None starts all episodes."""
        if hold is None:
            raw_actions = self.policy.sample(observations, noise, masks)
            return Hold(raw_actions, np.full(len(raw_actions), self.steps - 1))
        keeps = hold.steps_left > 0
        if masks is not None:  # Every step then draws noise, so that no row's depends on the other rows.
            keeps &= self.layout.allows(masks, self.to_actions(hold.raw_actions))
        elif keeps.all():
            return Hold(hold.raw_actions, hold.steps_left - 1)
        raw_actions = self.policy.sample(observations, noise, masks)
        if keeps.any():
            raw_actions = np.where(keeps, hold.raw_actions.T, raw_actions.T).T
        return Hold(raw_actions, np.where(keeps, hold.steps_left, self.steps) - 1)

    def start_batch(self) -> None:
        self._batch_hold = None
        self.policy.start_batch()

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        self._batch_hold = self.advance(self._batch_hold, observations, noise, masks)
        return self._batch_hold.raw_actions

    def start_episode(self) -> list[Hold | None]:
        return [None]

    def act(self, observation: Any, state: list[Hold | None], noise: Noise | None, mask: Any = None) -> Any:
        batch, _ = spaces.as_batch(self.observation_space, observation)
        masks = None if mask is None else self.layout.read_mask(mask)[None]
        state[0] = hold = self.advance(state[0], batch, noise, masks)
        check_no_nan(hold.raw_actions, observation)
        return spaces.first_row(self.to_actions(hold.raw_actions.copy()))


def held(policy: Policy, steps: int) -> Policy:
    """Return the policy that holds each action for so many steps. It may do so already."""
    return policy if steps == 1 or isinstance(policy, HeldPolicy) else HeldPolicy(policy, steps)


def deciding(policy: Policy) -> Policy:
    """Undo :func:`held`."""
    return policy.policy if isinstance(policy, HeldPolicy) else policy
