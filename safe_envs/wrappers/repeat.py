"""Hold each action for several steps, and lose none of their costs."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from safe_envs import _checks
from safe_envs._info import Info
from safe_envs.limits import CostRange, get_cost_range
from safe_envs.wrappers.batched import StepReader, merged_info
from safe_envs.wrappers.costs import as_float

_FINAL_KEYS = ("final_obs", "_final_obs", "final_info", "_final_info")
_WRAP_MEMBERS = "Wrap each of them: gymnasium.make_vec(id, n, 'sync', wrappers=[partial(ActionRepeat, k=k)])."


def _cost_keys(info: Info) -> list[str]:
    return [key for key in info if key == "cost" or str(key).startswith("cost_")]


class _Repeat:
    """What both forms of the wrapper declare.

    Attributes:
        num_repeats: the steps for which an action is held.
        has_masks: whether the environment has shown an action mask, which may end a hold sooner.
    """

    env: Any
    num_repeats: int
    has_masks = False
    relays_cost = True

    @property
    def shortest_hold(self) -> int:
        """The fewest steps that one of this wrapper's takes while the episode goes on."""
        return 1 if self.has_masks else self.num_repeats

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        """The range of the environment beneath, for an episode's total cost does not change."""
        return get_cost_range(self.env)


class ActionRepeat(_Repeat, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Takes each action ``k`` times, and sums the rewards, ``info["cost"]`` and each ``info["cost_<name>"]``.

    The observation and the rest of ``info`` are the last step's. The end of the episode ends a hold, and so
    does an action mask that forbids the action; with other spaces than ``Discrete`` and ``MultiDiscrete``,
    any change of the mask does. For a vector environment the result is a :class:`VectorActionRepeat`.

    >>> env = ActionRepeat(gym.make("CarNavigation-v0"), 4)
    >>> _ = env.reset(seed=0, options={"pose": (0, 0, 0)})  # in the obstacle
    >>> float(env.step([0, 0])[4]["cost"])
    4.0
    """

    def __new__(cls, env: gym.Env | VectorEnv | None = None, *args: Any, **kwargs: Any) -> Any:
        if cls is ActionRepeat and isinstance(env, VectorEnv):
            return VectorActionRepeat(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, env: gym.Env, k: int) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, k=k)
        gym.Wrapper.__init__(self, env)
        self.num_repeats = _checks.integer("k", k, 1)
        self.has_masks = env.has_wrapper_attr("action_masks")
        self._mask: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the environment."""
        obs, info = self.env.reset(seed=seed, options=options)
        self.has_masks |= "action_mask" in info
        self._read_mask(info)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        """Step the environment until the hold ends."""
        total, costs, first_mask = 0.0, dict[str, float](), self._mask
        for _ in range(self.num_repeats):
            # The environment may change its action in place.
            obs, reward, terminated, truncated, info = self.env.step(deepcopy(action))
            total += np.asarray(reward).item()
            for key in _cost_keys(info):
                costs[key] = costs.get(key, 0.0) + as_float(key[len("cost_") :], info[key])
            if terminated or truncated:
                break
            self._read_mask(info)
            if self.has_masks and not self._may_hold(action, first_mask):
                break
        return obs, total, terminated, truncated, info | costs

    def _read_mask(self, info: Info) -> None:
        if "action_mask" in info:
            self._mask = deepcopy(info["action_mask"])
        elif self.has_masks:
            self._mask = deepcopy(self.env.get_wrapper_attr("action_masks")())

    def _may_hold(self, action: Any, first_mask: Any) -> bool:
        space = self.action_space
        if not isinstance(space, Discrete | MultiDiscrete):
            return data_equivalence(self._mask, first_mask, exact=True)
        sizes = np.ravel(space.n if isinstance(space, Discrete) else space.nvec)
        flags = np.concatenate([np.ravel(part) for part in self._mask])
        return bool(flags[sizes.cumsum() - sizes + np.ravel(action - space.start).astype(int)].all())


class VectorActionRepeat(_Repeat, VectorWrapper):
    """:class:`ActionRepeat` for a vector environment, in any autoreset mode.

    A vector environment steps all its members. So one whose episode ends within a hold steps on unread, and
    is then reset by ``reset_mask``. Put wrappers that keep statistics outside this one.
    """

    def __init__(self, env: VectorEnv, k: int) -> None:
        self._reader = StepReader(env)
        super().__init__(env)
        self.num_repeats = _checks.integer("k", k, 1)
        base = env.unwrapped
        if not (isinstance(base, SyncVectorEnv | AsyncVectorEnv) or hasattr(base, "autoreset_mode")):
            raise ValueError(f"{type(base).__name__} cannot reset single sub-environments. {_WRAP_MEMBERS}")

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        """Reset the sub-environments."""
        obs, info, _ = self._reader.reset(seed, options)
        base: Any = self.env.unwrapped
        has_method = hasattr(base, "call") and any(base.call("has_wrapper_attr", "action_masks"))
        if "action_mask" in info or has_method:
            raise ValueError(f"A mask cannot end the hold in one sub-environment alone. {_WRAP_MEMBERS}")
        return obs, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step the sub-environments ``k`` times, and reset the finished ones as the autoreset mode says."""
        resetting = self._reader.resetting
        obs, rewards, terminated, truncated, info = self._hold(actions, ~resetting)
        done = terminated | truncated
        self._reader.stepped(done)
        finals = {}
        if self._reader.has_reset(done):
            final_obs = np.full(self.num_envs, None, dtype=object)
            for i, row in enumerate(iterate(self.observation_space, obs)):
                final_obs[i] = row if done[i] else None
            final_info = info | {key: mask & done for key, mask in info.items() if key.startswith("_")}
            finals = dict(zip(_FINAL_KEYS, (final_obs, done.copy(), final_info, done.copy()), strict=True))
            resetting = done
        if resetting.any():
            first_obs, first_info = self.env.reset(options={"reset_mask": resetting.copy()})
            obs = _merged_obs(obs, first_obs, resetting)
            info = merged_info(info, first_info, resetting)
            for key in _cost_keys(info):
                info[key] = np.where(resetting, 0.0, info[key])
        return obs, rewards, terminated, truncated, info | finals

    def _hold(self, actions: Any, live: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Return the sums over the live sub-environments' steps, with the rest as at each one's last."""
        reader = self._reader
        total, costs = np.zeros(self.num_envs), dict[str, np.ndarray]()
        terminated, truncated = np.zeros((2, self.num_envs), dtype=bool)
        last_obs, last_info = None, dict[str, Any]()
        for _ in range(self.num_repeats):
            obs, rewards, ended, cut, info = self.env.step(deepcopy(actions))
            done = ended | cut
            obs, info = reader.last_obs(obs, info, done), reader.last_info(info, done)
            info = {key: value for key, value in info.items() if key not in _FINAL_KEYS}
            total += np.where(live, np.ravel(rewards), 0.0)
            for key in _cost_keys(info):
                costs[key] = costs.get(key, 0.0) + reader.costs(key[len("cost_") :], info[key], live)
            if last_obs is None or live.all():
                last_obs, last_info = deepcopy(obs) if done.any() else obs, info
            else:
                last_obs, last_info = _merged_obs(last_obs, obs, live), merged_info(last_info, info, live)
            terminated |= ended & live
            truncated |= cut & live
            live = live & ~done
            if reader.mode is AutoresetMode.DISABLED and done.any():
                self.env.reset(options={"reset_mask": done.copy()})
            if not live.any():
                break
        return last_obs, total, terminated, truncated, last_info | costs


def _merged_obs(obs: Any, new: Any, rows: np.ndarray) -> Any:
    """A batch of observations with those rows taken from a new one."""
    if isinstance(obs, dict):
        return {key: _merged_obs(part, new[key], rows) for key, part in obs.items()}
    if isinstance(obs, tuple):
        return tuple(_merged_obs(part, new_part, rows) for part, new_part in zip(obs, new, strict=True))
    return np.where(rows.reshape(-1, *[1] * (np.ndim(obs) - 1)), new, obs)
