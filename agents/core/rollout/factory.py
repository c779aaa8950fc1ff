"""Turns what a user calls an environment (an id, an object, a vector, a factory) into batches of any size."""

import copy
import importlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

import safe_envs
from agents.core import checks
from agents.core.rollout.adapter import Adapter, ListAdapter, VectorAdapter, takes_seed_lists

EnvLike = str | gym.Env | VectorEnv | Callable[..., gym.Env | VectorEnv]

_CACHED_BATCHES = 4


def check_id(env_id: str) -> None:
    """Refuse an id that is not registered, and name the nearest one."""
    module, _, name = env_id.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise ValueError(f"The environment id {env_id!r} names a module that is missing.") from error
    if not any(name in (known, known.rpartition("-v")[0]) for known in gym.registry):
        checks.choice("environment", name, gym.registry)


def _make_by_id(env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
    """``gym.make``, but a mistyped argument gets the nearest right one."""
    try:
        return gym.make(env_id, **kwargs)
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        spec = gym.registry.get(env_id.rpartition(":")[2])
        if unknown and unknown[1] in kwargs and spec and isinstance(spec.entry_point, str):
            known = inspect.signature(load_env_creator(spec.entry_point)).parameters
            checks.choice(f"argument of {env_id}", unknown[1], [*known, "max_episode_steps"])
        raise


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    raise TypeError


def _spec_arguments(env: gym.Env) -> dict[str, Any] | None:
    """The arguments of ``gym.make`` that give this environment again, if it is just what ``make`` gave."""
    layer = env
    while type(layer) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
        layer = layer.env  # type: ignore[attr-defined]
    if layer is not env.unwrapped or layer.spec is None or layer.spec.id not in gym.registry:
        return None
    arguments = {**layer.spec.kwargs, "max_episode_steps": safe_envs.get_time_limit(env) or -1}
    arguments.pop("render_mode", None)
    return arguments


class EnvFactory:
    """Makes batches of one environment, natively vectorised where it has such a form.

    Attributes:
        env: One instance, single or vector, from which spaces and limits are read.
        id, kwargs: What ``gym.make`` needs to build it again; ``id`` is None where nothing can.
        num_envs: The only batch size there is, or None if any can be made.
    """

    def __init__(self, env: EnvLike, env_kwargs: Mapping[str, Any] | None = None) -> None:
        if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
            raise TypeError(f"env_kwargs must be a dict of arguments for gym.make, not {env_kwargs!r}.")
        self._given = env, env_kwargs
        self.id: str | None = None
        self.kwargs = dict(env_kwargs or {})
        self.num_envs: int | None = None
        self._make: Callable[[], Any] | None = None
        self._owned: list[Any] = []
        self._singles: list[gym.Env] = []
        self._batches: dict[int, VectorAdapter] = {}
        self._fixed: Adapter | None = None

        if isinstance(env, str):
            check_id(env)
            self.id, self._make = env, partial(_make_by_id, env, self.kwargs)
        elif isinstance(env, gym.Env | VectorEnv):
            if self.kwargs:
                raise ValueError("env_kwargs goes with an id or a factory; this environment is already made.")
        elif callable(env):
            self._make = partial(env, **self.kwargs)
        else:
            raise TypeError(
                "The environment must be an id, a Gymnasium environment, a Gymnasium vector environment "
                f"or a function that makes one, not {type(env).__name__}."
            )
        self.env: Any = env if self._make is None else self._build()
        adopt: Any = self._adopt_vector if isinstance(self.env, VectorEnv) else self._adopt_single
        adopt(self.env)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker makes its own environments. It lacks the ids that the user's script registered."""
        return _remade, (gym.registry.get(str(self.id).rpartition(":")[2]), *self._given)

    def _build(self) -> Any:
        env = self._make()  # type: ignore[misc]
        if not isinstance(env, gym.Env | VectorEnv):
            raise TypeError(f"The factory must return a Gymnasium environment, not {type(env).__name__}.")
        if any(env.unwrapped is other.unwrapped for other in self._owned[:1]):
            raise ValueError("The factory must make a new environment at each call, or pass the environment.")
        self._owned.append(env)
        return env

    def _adopt_vector(self, env: VectorEnv) -> None:
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.num_envs, self.native = env.num_envs, False
        plain = type(env) is SyncVectorEnv
        self._fixed = ListAdapter(env.envs) if plain else VectorAdapter(env, takes_seed_lists(env))  # type: ignore[attr-defined]

    def _adopt_single(self, env: gym.Env) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        spec, arguments = env.unwrapped.spec, _spec_arguments(env)
        self.native = False
        if spec is not None and arguments is not None:
            if self.id is None:
                self.id, self.kwargs = spec.id, arguments
            if spec.vector_entry_point is not None:
                self._make_native = partial(gym.make_vec, spec.id, **arguments)
                self.native = self._native_form_works()
        if self._make is None and not self.native:
            try:
                self._make = partial(copy.deepcopy, copy.deepcopy(env))
            except (TypeError, RuntimeError):  # it holds a lock, a socket or the like
                self.num_envs, self._fixed = 1, ListAdapter([env])

    def _native_form_works(self) -> bool:
        try:
            probe = self._make_native(num_envs=2)
        except TypeError:  # another project's vector form may take fewer arguments than its single one
            return False
        works = takes_seed_lists(probe)
        probe.close()
        return works

    def batch(self, size: int) -> Adapter:
        """A batch of ``size`` sub-environments. Where :attr:`num_envs` is set, that is the only size."""
        if self._fixed is not None:
            return self._fixed
        if not self.native:
            self._singles += [self._build() for _ in range(size - len(self._singles))]
            return ListAdapter(self._singles[:size])
        batch = self._batches.pop(size, None) or VectorAdapter(self._make_native(num_envs=size))
        self._batches[size] = batch
        if len(self._batches) > _CACHED_BATCHES:
            self._batches.pop(next(iter(self._batches))).env.close()
        return batch

    def recipe(self) -> dict[str, Any] | None:
        """The id and arguments as JSON values, or None if a file cannot hold this environment."""
        try:
            kwargs = json.loads(json.dumps(self.kwargs, default=_plain_value))
        except TypeError:
            return None
        return None if self.id is None else {"id": self.id, "kwargs": kwargs}

    def close(self) -> None:
        """Close the environments made here. The user's own stay open."""
        for env in [*self._owned, *(batch.env for batch in self._batches.values())]:
            env.close()
        self._owned, self._singles, self._batches = [], [], {}


def _remade(spec: EnvSpec | None, *given: Any) -> EnvFactory:
    if spec is not None:
        gym.registry[spec.id] = spec
    return EnvFactory(*given)


def recipe_arguments(recipe: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The id and the arguments for ``gym.make`` that :meth:`EnvFactory.recipe` stored."""
    kwargs = json.loads(
        json.dumps(recipe["kwargs"]), object_hook=lambda d: Path(d["$path"]) if "$path" in d else d
    )
    return recipe["id"], kwargs
