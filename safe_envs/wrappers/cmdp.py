"""Give any Gymnasium environment a cost and a limit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from safe_envs.limits import CostRange, layers
from safe_envs.wrappers.costs import Cost, CostModel, Info, Transition, as_float

Ranges = Sequence[float] | Mapping[str, Sequence[float]]


class CMDPWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds ``info["cost"]`` and ``info["episode_cost"]``, and replaces any cost and limit beneath it.

    Named costs also get ``info["cost_<name>"]`` and ``info["episode_cost_<name>"]``, and the two plain keys
    hold their sums.

    Args:
        env: any single environment.
        cost: a function of the :class:`Transition`, the name of an ``info`` key, or a dict of either by name.
        cost_limit: the bound on the expected total of an episode; for named costs, a dict by name.
        cost_range: the least and the greatest total of an episode, which confidence bounds need.
        step_cost_range: the least and the greatest cost of one step. It gives a ``cost_range`` that follows
            the time limit, and a cost outside it is an error.
    """

    def __init__(
        self,
        env: gym.Env,
        cost: Cost | Mapping[str, Cost],
        cost_limit: float | Mapping[str, float] | None = None,
        cost_range: Ranges | None = None,
        step_cost_range: Ranges | None = None,
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"CMDPWrapper takes a single Gymnasium environment, not {env!r}. "
                "For a vector environment there is VectorCMDPWrapper."
            )
        gym.utils.RecordConstructorArgs.__init__(
            self,
            cost=cost,
            cost_limit=cost_limit,
            cost_range=cost_range,
            step_cost_range=step_cost_range,
            _disable_deepcopy=True,
        )
        gym.Wrapper.__init__(self, env)
        self._model = CostModel(cost, cost_limit, cost_range, step_cost_range)
        self.cost_limit = self._model.limit
        self._totals = dict.fromkeys(self._model.costs, 0.0)
        self._obs: Any = None
        self._ended = False
        self._autoresets = any(isinstance(layer, gym.wrappers.Autoreset) for layer in layers(env))

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if any are known."""
        return self._model.episode_range(max_steps)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the environment, with every cost at zero."""
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self._begin(obs, info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Step the environment and measure the costs."""
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._ended and self._autoresets:  # that was a reset, not a transition
            return obs, reward, terminated, truncated, self._begin(obs, info)
        transition = Transition(self._obs, action, reward, obs, terminated, truncated, info)
        self._obs, self._ended = snapshot(obs), terminated or truncated
        costs = {name: as_float(name, self._model.measure(name, transition)) for name in self._totals}
        for name, cost in costs.items():
            self._model.check_step_range(name, cost, cost)
        self._totals = {name: total + costs[name] for name, total in self._totals.items()}
        return obs, reward, terminated, truncated, self._model.report(info, costs, self._totals)

    def _begin(self, obs: Any, info: Info) -> Info:
        self._obs, self._ended = snapshot(obs), False
        self._totals = dict.fromkeys(self._totals, 0.0)
        return self._model.report(info, self._totals, self._totals)


def snapshot(obs: Any) -> Any:
    """A copy of an observation, since an environment may write the next one into the same array."""
    return obs.copy() if isinstance(obs, np.ndarray) else deepcopy(obs)
