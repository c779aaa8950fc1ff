"""Step many sub-environments at once: those of a vector environment, or single ones in a list."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

import safe_envs
from agents.base import spaces
from agents.base.seeds import narrowed
from agents.base.spaces import map_leaves
from agents.simulators.actions import ActionLayout
from agents.simulators.simulator import (
    Simulator,
    Snapshots,
    checked_copy,
    copy_info,
    missing_cost,
    missing_mask,
    not_finite,
    read_cost,
    read_number,
)


class BatchStep(NamedTuple):
    """One step of every sub-environment. Where an episode ends, the values are its last transition's.

    ``task_steps`` is how many steps the environments took in all, if not one for each that was active.
    """

    observations: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    costs: list[np.ndarray]
    infos: Any
    task_steps: int | None = None


class BatchedEnv(Protocol):
    can_restart: bool
    """Whether :meth:`restart` works. If not, sub-environments start their episodes all together."""

    def reset(self, seeds: list[int]) -> Any:
        """Start one episode in each sub-environment, and return the observations."""

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        """Start new episodes where ``which`` is true, from those ``seeds``. Returns all observations."""

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        """Advance the active sub-environments. What is returned for the others means nothing.

        With ``keep_infos`` the infos are copies, which later steps cannot change.
        """

    def action_masks(self, which: np.ndarray) -> list[Any]:
        """Return the mask of each sub-environment where ``which`` is true, as the environment has it."""


def read_masks(batch: BatchedEnv, layout: ActionLayout, active: np.ndarray) -> np.ndarray:
    """Return the actions that are allowed now, (sub-environments, logits). An idle one allows all."""
    masks = np.ones((len(active), sum(layout.sizes)), dtype=bool)
    found = batch.action_masks(active)
    masks[active] = layout.read_masks(found, len(found))
    return masks


def _check_finite(batch: Any, rows: Any = slice(None), name: str = "observation") -> None:
    """Raise if those rows of a batch of observations hold NaN or an infinity."""
    if isinstance(batch, np.ndarray):
        if batch.dtype.kind == "f" and not math.isfinite(batch.sum()):  # one pass, where all is well
            for row in batch[rows]:
                if not np.isfinite(row).all():
                    raise not_finite(np.asarray(row), name)
    elif isinstance(batch, dict | tuple):
        for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
            _check_finite(part, rows, f"{name}[{key!r}]")


def _has_indices(space: gym.Space) -> bool:
    kinds = (gym.spaces.Discrete, gym.spaces.MultiDiscrete)
    return any(isinstance(leaf, kinds) for _, leaf in spaces.leaves(space))


def sub_env_info(infos: Any, env_index: int) -> dict[str, Any]:
    """Return one sub-environment's ``info`` out of :attr:`BatchStep.infos`."""
    if isinstance(infos, list):
        return infos[env_index]
    own = {
        key: sub_env_info(value, env_index) if isinstance(value, Mapping) else value[env_index]
        for key, value in infos.items()
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][env_index])
    }
    return own.get("final_info", own)


def takes_seed_lists(env: VectorEnv) -> bool:
    """Return whether each sub-environment takes its own seed. Gymnasium's native CartPole's do not."""
    try:
        env.reset(seed=[0] * env.num_envs)  # type: ignore[arg-type]
    except (gym.error.Error, TypeError, AssertionError):
        return False
    return True


def _step_losslessly(env: VectorEnv, actions: Any) -> Any:
    """Step, but widen an array of ``info`` where Gymnasium would cast a value to the first one's type."""
    base: Any = env.unwrapped

    def add_info(infos: dict[str, Any], info: dict[str, Any], env_index: int) -> dict[str, Any]:
        for key in info.keys() & infos.keys():
            held, new = infos[key], info[key]
            is_whole = isinstance(held, np.ndarray) and held.dtype.kind in "biu"
            if is_whole and isinstance(new, int | float | np.number | np.ndarray):
                infos[key] = held.astype(np.result_type(held, np.asarray(new)), copy=False)
        return type(base)._add_info(base, infos, info, env_index)

    vars(base)["_add_info"] = add_info
    try:
        return env.step(actions)
    finally:
        del vars(base)["_add_info"]


class VectorBatch:
    """A vector environment in any autoreset mode. A sub-environment that has finished idles on, unread."""

    def __init__(
        self, env: VectorEnv, seed_lists: bool = True, wide_seeds: bool = True, *, ours: bool = False
    ) -> None:
        """``ours`` marks a native vector form, which keeps the contract and reuses no buffer."""
        self.env = env
        self.seed_lists = seed_lists
        self._wide_seeds = wide_seeds
        self.ours = ours
        self._checks_indices = not ours and _has_indices(env.single_observation_space)
        self._mode = safe_envs.get_autoreset_mode(env)
        self._batches_itself = not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._ended = np.zeros(env.num_envs, dtype=bool)
        self._cost_kinds: dict[str, bool] = {}
        # A choice of autoreset modes comes with masked resets. Vector wrappers lose their place in one.
        self.can_restart = seed_lists and env is env.unwrapped and hasattr(env, "autoreset_mode")
        self._infos: Any = {}
        self._restart: tuple[np.ndarray, Any] | None = None

    def reset(self, seeds: list[int]) -> Any:
        self._ended[:], self._restart = False, None
        seeds = seeds if self._wide_seeds or None in seeds else list(map(narrowed, seeds))
        observations, self._infos = self.env.reset(seed=seeds if self.seed_lists else seeds[0])  # type: ignore[arg-type]
        if not isinstance(self._infos, Mapping):
            raise ValueError(
                "A vector environment's info must be a dict of arrays, not a list. "
                "Pass the environment without DictInfoToList."
            )
        if not self.ours:
            checked_copy(self.env.single_observation_space, spaces.first_row(observations))
        return self._checked(observations)

    def _checked(self, observations: Any, rows: Any = slice(None)) -> Any:
        _check_finite(observations, rows)
        if self._checks_indices:
            spaces.check_indices(
                self.env.single_observation_space, map_leaves(itemgetter(rows), observations)
            )
        return observations

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        self._ended = self._ended & ~which
        seeds = seeds if self._wide_seeds else list(map(narrowed, seeds))
        observations, infos = self.env.reset(seed=seeds, options={"reset_mask": which.copy()})  # type: ignore[arg-type]
        self._restart = which.copy(), infos
        return self._checked(observations, which)

    def action_masks(self, which: np.ndarray) -> list[Any]:
        indices = np.flatnonzero(which).tolist()
        if "action_mask" in self._infos:
            restarted, first = self._restart or (np.zeros_like(which), None)
            infos = [sub_env_info(first if restarted[i] else self._infos, i) for i in indices]
            if not all("action_mask" in info for info in infos):
                raise missing_mask()
            return [info["action_mask"] for info in infos]
        base: Any = self.env.unwrapped
        if hasattr(base, "action_masks"):
            masks = base.action_masks()
        elif hasattr(base, "call") and all(base.call("has_wrapper_attr", "action_masks")):
            masks = base.call("action_masks")
        else:
            raise missing_mask()
        return [masks[i] for i in indices]

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        if not self.ours:
            actions = map_leaves(np.array, actions)  # The environment may change them in place.
        if self._mode is AutoresetMode.DISABLED and self._ended.any():
            self.env.reset(options={"reset_mask": self._ended})
        outcome = self.env.step(actions) if self._batches_itself else _step_losslessly(self.env, actions)
        if len(outcome) != 5:
            raise ValueError(
                "A vector environment's step must return (observations, rewards, terminated, truncated, "
                f'infos), not {len(outcome)} values. Put a cost in infos["cost"].'
            )
        observations, rewards, terminated, truncated, infos = outcome
        if keep_infos and not self.ours:
            infos = copy_info(infos, self.env)
        self._infos, self._restart = infos, None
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
        rewards = np.array(rewards, dtype=float).reshape(len(active))
        return BatchStep(self._checked(observations, active), rewards, terminated, truncated, costs, infos)

    def _with_final(self, observations: Any, final: np.ndarray) -> Any:
        observations = map_leaves(np.array, observations)
        for env_index in np.flatnonzero(self._ended):
            map_leaves(
                lambda batch, one, env_index=env_index: batch.__setitem__(env_index, one),
                observations,
                final[env_index],
            )
        return observations

    def _cost(self, infos: dict[str, Any], key: str, needed: np.ndarray) -> np.ndarray:
        if self.ours and key in infos:
            return infos[key].astype(float)
        present = infos.get(f"_{key}", key in infos)
        if np.count_nonzero(needed > present):
            raise missing_cost(key)
        if key not in infos:
            return np.zeros(len(needed))
        is_float = infos[key].dtype.kind == "f"
        if self._batches_itself and self._cost_kinds.setdefault(key, is_float) != is_float:
            raise ValueError(
                f'info["{key}"] is an integer at some steps and a float at others, and a vector environment '
                "then drops the fractions. Report it as a float, as safe_envs.CMDPWrapper does."
            )
        return infos[key].astype(float).reshape(len(needed))


class VectorRow(Simulator):
    """One sub-environment of a vector environment, for the plain loop. The others take the same actions."""

    def __init__(self, batch: VectorBatch, index: int) -> None:
        self.env = batch.env
        self.observation_space = batch.env.single_observation_space
        self.action_space = batch.env.single_action_space
        self.snapshots = Snapshots(self.observation_space)
        self._batch = batch
        # Where one seed starts all sub-environments, an episode can be played again only in the same one.
        self._index = index if batch.seed_lists else 0
        self._active = np.arange(batch.env.num_envs) == self._index

    def _read(self, observations: Any) -> Any:
        observation = map_leaves(itemgetter(self._index), observations)
        self.snapshot = self.snapshots.take(observation)
        return observation

    def reset(self, seed: int | None) -> Any:
        # The others get other seeds, so that a simulator which they share shows in a replay.
        seeds: list[Any] = [seed if active or seed is None else seed ^ 1 for active in self._active]
        observations = self._batch.reset(seeds)
        self.info = sub_env_info(self._batch._infos, self._index)
        return self._read(observations)

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        step = self._batch.step(
            spaces.stack(self.action_space, [action] * len(self._active)), self._active, ()
        )
        self.info = sub_env_info(step.infos, self._index)
        reward = read_number(step.rewards[self._index], "the reward")
        terminated, truncated = step.terminated[self._index], step.truncated[self._index]
        return self._read(step.observations), reward, bool(terminated), bool(truncated)

    def action_mask(self) -> Any:
        return self._batch.action_masks(self._active)[0]


class ListBatch:
    """Single environments side by side. Only those whose episode goes on are stepped."""

    can_restart = True

    def __init__(self, envs: Sequence[gym.Env], wide_seeds: bool = True) -> None:
        self._space = envs[0].observation_space
        self._snapshots = Snapshots(self._space)
        self._simulators = [Simulator(env, self._snapshots) for env in envs]
        self._wide_seeds = wide_seeds
        self._checks_indices = _has_indices(self._space)

    def _observations(self) -> Any:
        batch = self._snapshots.stack([simulator.snapshot for simulator in self._simulators])
        if self._checks_indices:
            batch = spaces.check_indices(self._space, batch)
        return batch

    def reset(self, seeds: list[int]) -> Any:
        return self.restart(np.ones(len(seeds), dtype=bool), seeds)

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        for index in np.flatnonzero(which).tolist():
            self._simulators[index].reset(seeds[index] if self._wide_seeds else narrowed(seeds[index]))
        return self._observations()

    def action_masks(self, which: np.ndarray) -> list[Any]:
        return [self._simulators[index].action_mask() for index in np.flatnonzero(which).tolist()]

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        size = len(self._simulators)
        rewards = np.zeros(size)
        costs = [np.zeros(size) for _ in cost_keys]
        terminated = np.zeros(size, dtype=bool)
        truncated = np.zeros(size, dtype=bool)
        infos: list[dict[str, Any]] = [{}] * size
        actions = map_leaves(np.array, actions)  # An environment may change its action in place.
        nested = not isinstance(actions, np.ndarray)
        for index in active.nonzero()[0].tolist():
            simulator = self._simulators[index]
            action = map_leaves(itemgetter(index), actions) if nested else actions[index]
            _, rewards[index], terminated[index], truncated[index] = simulator.step(action)
            infos[index] = copy_info(simulator.info, simulator.env) if keep_infos else dict(simulator.info)
            for key, cost in zip(cost_keys, costs, strict=True):
                cost[index] = read_cost(simulator.info, key)
        return BatchStep(self._observations(), rewards, terminated, truncated, costs, infos)
