"""A batch of lanes, each of which plays one episode: over a vector environment or over single ones."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from agents.core.spaces import map_leaves


class Step(NamedTuple):
    """One step of every lane. Where an episode ends, the values are those of its last transition."""

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    costs: list[np.ndarray]
    infos: Any


class Adapter(Protocol):
    def reset(self, seeds: list[int]) -> Any:
        """Start one episode in each lane, and return the observations."""

    def step(self, actions: np.ndarray, active: np.ndarray, cost_keys: Sequence[str]) -> Step:
        """Advance the active lanes. What is returned for the others means nothing."""


def missing_cost(key: str) -> ValueError:
    return ValueError(
        f'The environment does not report info["{key}"] at every step, so no limit on it can be kept. '
        "Wrap it in safe_envs.CMDPWrapper to give it a cost, or pass cost_limit=None."
    )


def sub_env_info(infos: Any, lane: int) -> dict[str, Any]:
    """One lane's ``info`` out of :attr:`Step.infos`."""
    if isinstance(infos, list):
        return infos[lane]
    own = {
        key: sub_env_info(value, lane) if isinstance(value, Mapping) else value[lane]
        for key, value in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][lane])
    }
    return own.get("final_info", own)


def takes_seed_lists(env: VectorEnv) -> bool:
    """Whether each sub-environment can be given its own seed. Gymnasium's native CartPole cannot."""
    try:
        env.reset(seed=[0] * env.num_envs)  # type: ignore[arg-type]
    except (gym.error.Error, TypeError, AssertionError):
        return False
    return True


class VectorAdapter:
    """Lanes of a vector environment in any autoreset mode. A lane that has finished idles on, unread."""

    def __init__(self, env: VectorEnv, seed_lists: bool = True) -> None:
        self.env = env
        self._seed_lists = seed_lists
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._ended = np.zeros(env.num_envs, dtype=bool)
        self._cost_kinds: dict[str, bool] = {}

    def reset(self, seeds: list[int]) -> Any:
        self._ended[:] = False
        return self.env.reset(seed=seeds if self._seed_lists else seeds[0])[0]  # type: ignore[arg-type]

    def step(self, actions: np.ndarray, active: np.ndarray, cost_keys: Sequence[str]) -> Step:
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self.env.reset(options={"reset_mask": self._ended})
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        if self._mode is not AutoresetMode.NEXT_STEP:
            self._ended = terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            observations = self._with_final(observations, infos["final_obs"])
            costs = [
                np.where(
                    self._ended,
                    self._cost(infos["final_info"], key, active & self._ended),
                    self._cost(infos, key, active & ~self._ended),
                )
                for key in cost_keys
            ]
        else:
            costs = [self._cost(infos, key, active) for key in cost_keys]
        return Step(observations, np.array(rewards, dtype=float), terminated, truncated, costs, infos)

    def _with_final(self, observations: Any, final: np.ndarray) -> Any:
        observations = map_leaves(np.array, observations)
        for lane in np.flatnonzero(self._ended):
            map_leaves(lambda batch, one, lane=lane: batch.__setitem__(lane, one), observations, final[lane])
        return observations

    def _cost(self, infos: dict[str, Any], key: str, needed: np.ndarray) -> np.ndarray:
        present = infos.get(f"_{key}", key in infos)
        if np.count_nonzero(needed > present):
            raise missing_cost(key)
        if key not in infos:
            return np.zeros(len(needed))
        is_float = infos[key].dtype.kind == "f"
        if self._cost_kinds.setdefault(key, is_float) != is_float:
            raise ValueError(
                f'info["{key}"] is an integer at some steps and a float at others, and a vector environment '
                "then drops the fractions. Report it as a float, as safe_envs.CMDPWrapper does."
            )
        return infos[key].astype(float)


class ListAdapter:
    """Lanes of single environments. Only those whose episode goes on are stepped."""

    def __init__(self, envs: Sequence[gym.Env]) -> None:
        self._envs = envs
        self._space = envs[0].observation_space
        self._latest: list[Any] = []

    def _observations(self) -> Any:
        if isinstance(self._space, gym.spaces.Box | gym.spaces.Discrete):
            return np.array(self._latest, dtype=self._space.dtype)
        empty: Any = create_empty_array(self._space, len(self._latest))
        return concatenate(self._space, self._latest, empty)

    def reset(self, seeds: list[int]) -> Any:
        self._latest = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        return self._observations()

    def step(self, actions: np.ndarray, active: np.ndarray, cost_keys: Sequence[str]) -> Step:
        size = len(self._envs)
        rewards, costs = np.zeros(size), [np.zeros(size) for _ in cost_keys]
        terminated, truncated = np.zeros(size, dtype=bool), np.zeros(size, dtype=bool)
        infos: list[dict[str, Any]] = [{}] * size
        for lane in np.flatnonzero(active).tolist():
            outcome = self._envs[lane].step(actions[lane])
            self._latest[lane], rewards[lane], terminated[lane], truncated[lane], info = outcome
            infos[lane] = dict(info)
            for key, cost in zip(cost_keys, costs, strict=True):
                if key not in info:
                    raise missing_cost(key)
                try:
                    cost[lane] = info[key]
                except (TypeError, ValueError) as error:
                    raise ValueError(f'info["{key}"] must be a number, not {info[key]!r}.') from error
        return Step(self._observations(), rewards, terminated, truncated, costs, infos)
