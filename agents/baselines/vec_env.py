"""A Gymnasium vector environment as a Stable-Baselines3 ``VecEnv``."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

import safe_envs
from agents.base import checks
from agents.base.spaces import map_leaves


class VecEnvAdapter(VecEnv):
    """Lets any Stable-Baselines3 algorithm train on a Gymnasium vector environment, in any autoreset mode.

    As SB3 expects, a sub-environment resets in the step that ends its episode. That step's info is the
    last of the old episode, with ``terminal_observation``; the new one's is in ``reset_infos``.

    Args:
        env: A vector environment, such as ``gym.make_vec("safe_envs:CarNavigation-v0", 64)``.
        bootstrap: Whether to report a time limit as ``TimeLimit.truncated``, past which SB3 adds the
            critic's value. With False it is reported as the episode's end.

    Warns:
        UserWarning: The environment resets in the next step and cannot reset one sub-environment alone.
            SB3 then sees the resetting step, which has no reward, as the first of the new episode.
    """

    def __init__(self, env: VectorEnv, *, bootstrap: bool = True) -> None:
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"VecEnvAdapter takes a Gymnasium vector environment, not {type(env).__name__}. "
                "Make one with gymnasium.make_vec."
            )
        self.env = env
        self._bootstrap = checks.flag("bootstrap", bootstrap)
        self._mode = safe_envs.get_autoreset_mode(env)
        self._resets_here = self._mode is AutoresetMode.DISABLED
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resets_here = _resets_singly(env)
            if not self._resets_here:
                warnings.warn(
                    f"{env} cannot reset one sub-environment alone, so each later episode begins with an "
                    "idle step. To avoid that, make it with same-step autoreset.",
                    stacklevel=2,
                )
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = {**env.metadata, **self.metadata}

    def reset(self) -> Any:
        if not all(data_equivalence(options, self._options[0]) for options in self._options):
            raise ValueError("A vector environment takes the same reset options for every sub-environment.")
        # Gymnasium, like SB3, gives sub-environment i the seed plus i.
        seed = None if self._seeds[0] is None else int(self._seeds[0])
        observations, infos = self.env.reset(seed=seed, options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = _split(infos, np.arange(self.num_envs))
        return map_leaves(np.array, observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, batched = self.env.step(self._actions)
        observations, rewards = map_leaves(np.array, observations), np.array(rewards, dtype=np.float32)
        dones = terminated | truncated
        timed_out = truncated & ~terminated & self._bootstrap
        ended = np.flatnonzero(dones)
        infos = _split(batched, np.arange(self.num_envs))

        if self._mode is AutoresetMode.SAME_STEP:
            for index in ended:
                first = self.reset_infos[index] = infos[index]
                infos[index] = {**first.pop("final_info", {}), "terminal_observation": first.pop("final_obs")}
        else:
            for index in ended:
                infos[index]["terminal_observation"] = _rows(observations, index)
            if self._resets_here and len(ended):
                fresh, batched = _reset_some(self.env, dones)
                map_leaves(lambda old, new: old.__setitem__(ended, new[ended]), observations, fresh)
                for index, info in zip(ended, _split(batched, ended), strict=True):
                    self.reset_infos[index] = info
        for info, flag in zip(infos, timed_out.tolist(), strict=True):
            info["TimeLimit.truncated"] = flag
        return observations, rewards, dones, infos

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> list[Any]:
        return list(self.env.render() or [None] * self.num_envs)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The sub-environments of a native vector environment share its attributes."""
        core: Any = self.env.unwrapped
        values = core.get_attr(attr_name) if _has_parts(core) else [getattr(core, attr_name)] * self.num_envs
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        core: Any = self._whole(indices)
        if _has_parts(core):
            core.set_attr(attr_name, [value] * self.num_envs)
        else:
            setattr(core, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        core: Any = self._whole(indices)
        if _has_parts(core):
            return list(core.call(method_name, *args, **kwargs))
        return [getattr(core, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _whole(self, indices: VecEnvIndices) -> VectorEnv:
        if list(self._get_indices(indices)) != list(range(self.num_envs)):
            raise ValueError(
                "A vector environment changes all its sub-environments at once. Leave out indices."
            )
        return self.env.unwrapped


def _has_parts(env: VectorEnv) -> bool:
    return isinstance(env, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv)


def _rows(observations: Any, rows: Any) -> Any:
    return map_leaves(lambda leaf: copy.copy(leaf[rows]), observations)


def _reset_some(env: VectorEnv, mask: np.ndarray) -> Any:
    """Reset the sub-environments in ``mask``, and no wrapper's record of the others.

    Gymnasium's vector wrappers, such as ``RecordEpisodeStatistics`` and ``NormalizeReward``, clear their
    arrays for all sub-environments at any reset. So the others' rows of every such array are put back.
    """
    kept, layer = [], env
    while isinstance(layer, VectorWrapper):
        arrays = {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}
        kept += [(layer, name, rows[~mask]) for name, rows in arrays.items() if rows.shape[:1] == mask.shape]
        layer = layer.env
    result = env.reset(options={"reset_mask": mask.copy()})
    for layer, name, rows in kept:
        now = getattr(layer, name)
        if isinstance(now, np.ndarray) and now.flags.writeable and now.shape == (len(mask), *rows.shape[1:]):
            now[~mask] = rows
    return result


def _resets_singly(env: VectorEnv) -> bool:
    """Whether a reset with a mask leaves the others be. Gymnasium's native CartPole ignores the mask."""
    others = np.arange(env.num_envs) > 0
    env.reset()
    before = _rows(env.step(copy.deepcopy(env.action_space).sample())[0], others)
    try:
        after = _rows(env.reset(options={"reset_mask": ~others})[0], others)
    except (AssertionError, ValueError):  # NormalizeObservation refuses
        return False
    return data_equivalence(before, after, exact=True)


def _split(infos: Mapping[str, Any], indices: np.ndarray) -> list[dict[str, Any]]:
    """The info of each of these sub-environments. Key by key is much faster than one by one."""
    split: list[dict[str, Any]] = [{} for _ in indices]
    for key, values in infos.items():
        if key.startswith("_") and key[1:] in infos:
            continue
        present = np.flatnonzero(infos[f"_{key}"][indices]) if f"_{key}" in infos else np.arange(len(indices))
        if isinstance(values, Mapping):
            column: Any = _split(values, indices[present])
        else:
            column = np.asarray(values)[indices[present]]
            column = column.tolist() if column.ndim == 1 else column
        for position, value in zip(present.tolist(), column, strict=True):
            split[position][key] = value
    return split
