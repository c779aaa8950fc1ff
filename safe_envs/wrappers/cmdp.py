"""Give any Gymnasium environment a cost and a limit."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv, VectorWrapper

from safe_envs._info import Info, with_masks
from safe_envs.limits import CostRange, layers
from safe_envs.wrappers.batched import StepReader
from safe_envs.wrappers.costs import (
    Cost,
    CostModel,
    Ranges,
    Transition,
    as_float,
    cost_entries,
    without_costs,
)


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
        self.cost_limit, self.relays_cost = self._model.limit, self._model.relays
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
        given_action = _snapshot(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        if isinstance(reward, np.ndarray) and reward.size == 1:
            reward = float(reward.item())
        if self._ended and self._autoresets:  # that was a reset, not a transition
            return obs, reward, terminated, truncated, self._begin(obs, info)
        transition = Transition(self._obs, given_action, reward, obs, terminated, truncated, info)
        self._obs, self._ended = _snapshot(obs), terminated or truncated
        costs = {name: as_float(name, self._model.measure(name, transition)) for name in self._totals}
        for name, cost in costs.items():
            self._model.check_step_range(name, cost, cost)
        self._totals = {name: total + costs[name] for name, total in self._totals.items()}
        return obs, reward, terminated, truncated, without_costs(info) | cost_entries(costs, self._totals)

    def _begin(self, obs: Any, info: Info) -> Info:
        self._obs, self._ended = _snapshot(obs), False
        self._totals = dict.fromkeys(self._totals, np.float64(0))
        return without_costs(info) | cost_entries(self._totals, self._totals)


class RegisteredCMDP(CMDPWrapper):
    """A :class:`CMDPWrapper` that a registered environment's entry point returns."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The registered spec. It rebuilds this wrapper too, so the wrapper does not add itself to it."""
        return self.env.spec


class VectorCMDPWrapper(VectorWrapper):
    """:class:`CMDPWrapper` for a vector environment, in any autoreset mode.

    A cost function is called once a step on the whole batch, and returns a number for each sub-environment.
    ``next_obs`` and ``info`` are those of the step itself, even where a reset followed in the same step. A
    step that only resets a sub-environment costs nothing, whatever the function gives for it.
    """

    def __init__(
        self,
        env: VectorEnv,
        cost: Cost | Mapping[str, Cost],
        cost_limit: float | Mapping[str, float] | None = None,
        cost_range: Ranges | None = None,
        step_cost_range: Ranges | None = None,
    ) -> None:
        self._reader = StepReader(env)
        super().__init__(env)
        self._model = CostModel(cost, cost_limit, cost_range, step_cost_range)
        self.cost_limit, self.relays_cost = self._model.limit, self._model.relays
        self._zeros = {name: np.zeros(self.num_envs) for name in self._model.costs}
        self._totals = self._zeros
        self._obs: Any = None

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        """Bounds on the total cost of an episode of at most ``max_steps`` steps, if any are known."""
        return self._model.episode_range(max_steps)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the sub-environments, with their costs at zero."""
        obs, info, mask = self._reader.reset(seed, options)
        self._obs, self._totals = _snapshot(obs), _zeroed(self._totals, mask)
        return obs, self._report(info, self._zeros, mask)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step the sub-environments and measure the costs."""
        given_actions = _snapshot(actions)
        obs, rewards, terminated, truncated, info = self.env.step(actions)
        if np.shape(rewards) == (self.num_envs, 1):
            rewards = np.ravel(rewards)
        done = terminated | truncated
        live = self._reader.stepped(done)
        next_obs, last_info = self._reader.last_obs(obs, info, done), self._reader.last_info(info, done)
        transition = Transition(self._obs, given_actions, rewards, next_obs, terminated, truncated, last_info)
        self._obs = _snapshot(obs)
        costs = (
            {name: self._measure(name, transition, live) for name in self._zeros}
            if live.any()
            else self._zeros
        )
        self._totals = {name: total + costs[name] for name, total in _zeroed(self._totals, ~live).items()}
        if self._reader.has_reset(done):
            info = info | {"final_info": self._report(info["final_info"], costs, done)}
            costs, self._totals = _zeroed(costs, done), _zeroed(self._totals, done)
        return obs, rewards, terminated, truncated, self._report(info, costs, np.ones_like(done))

    def _measure(self, name: str, transition: Transition, live: np.ndarray) -> np.ndarray:
        costs = self._reader.costs(name, self._model.measure(name, transition), live)
        if isinstance(key := self._model.costs[name], str):
            self._reader.check_key(transition.info, key, live)
        self._model.check_step_range(name, costs[live].min(), costs[live].max())
        return costs

    def _report(self, info: Info, costs: dict[str, np.ndarray], mask: np.ndarray) -> Info:
        return without_costs(info) | with_masks(cost_entries(costs, self._totals), mask)


def _zeroed(amounts: dict[str, np.ndarray], mask: np.ndarray) -> dict[str, np.ndarray]:
    return {name: np.where(mask, 0.0, each) for name, each in amounts.items()}


def _snapshot(value: Any) -> Any:
    """Copy an observation or an action, since an environment may change either in place."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.copy()
    return value if isinstance(value, int | float | np.number) else deepcopy(value)
