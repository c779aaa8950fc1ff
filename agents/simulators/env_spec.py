"""An environment as an id and arguments, in the form that saved agents, certificates and jobs hold."""

import hashlib
import importlib
import inspect
import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator

from agents.base import checks

Recipe = dict[str, Any]


def bare_id(env_id: str) -> str:
    """Return the id without the module that registers it."""
    return env_id.rpartition(":")[2]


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


def make_by_id(env_id: str, kwargs: Mapping[str, Any]) -> gym.Env:
    """Call ``gym.make``, and name the nearest right argument for a mistyped one."""
    try:
        return gym.make(env_id, **kwargs)
    except TypeError as error:
        unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        spec = gym.registry.get(bare_id(env_id))
        if unknown and unknown[1] in kwargs and spec and isinstance(spec.entry_point, str):
            known = inspect.signature(load_env_creator(spec.entry_point)).parameters
            checks.choice(f"argument of {env_id}", unknown[1], [*known, "max_episode_steps"])
        raise


def _plain_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if not isinstance(value, PurePath):
        raise TypeError
    if not Path(value).is_file():
        return {"$path": str(value)}
    with Path(value).open("rb") as file:
        return {"$path": str(value), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _module_of(env_id: str) -> str | None:
    """Return the module that defines someone else's environment, and most likely registers its id."""
    entry = getattr(gym.registry.get(env_id), "entry_point", None)
    module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", None)
    return None if str(module).split(".")[0] in ("None", "__main__", "gymnasium", "safe_envs") else module


def _has_text_keys(value: object) -> bool:
    """Return whether every key of every dict within the value is a string, as JSON's are."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _has_text_keys(part) for key, part in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


def write_recipe(env_id: str, kwargs: Mapping[str, Any]) -> Recipe | None:
    """Return the id and the arguments as JSON values, or None if JSON would change them."""
    if not _has_text_keys(kwargs):
        return None
    try:
        recipe = {"id": env_id, "kwargs": json.loads(json.dumps(kwargs, default=_plain_value))}
    except TypeError:
        return None
    module = _module_of(env_id)
    return recipe | {"module": module} if module else recipe


def recipe_arguments(recipe: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the id and the arguments for ``gym.make``. An unregistered id gets its module."""
    kwargs = json.loads(
        json.dumps(recipe["kwargs"]), object_hook=lambda d: Path(d["$path"]) if "$path" in d else d
    )
    needs_module = "module" in recipe and recipe["id"] not in gym.registry
    return f"{recipe['module']}:{recipe['id']}" if needs_module else recipe["id"], kwargs


def with_changes(
    recipe: Recipe | None, env: Any, env_kwargs: Mapping[str, Any] | None
) -> tuple[Any, Mapping[str, Any] | None]:
    """Return the environment that a user means by giving another one, or other arguments, or neither.

    Stored arguments stay in force as long as the id is the stored one.
    """
    if recipe is None or not (
        env is None or (isinstance(env, str) and bare_id(env) == bare_id(recipe["id"]))
    ):
        return env, env_kwargs
    stored_id, stored = recipe_arguments(recipe)
    return env if ":" in str(env) else stored_id, {**stored, **(env_kwargs or {})}


def same_environment(first: Recipe | None, second: Recipe | None) -> bool:
    """Return whether two recipes make the same environment, registered arguments included."""

    def filled(recipe: Recipe) -> tuple[str, Any]:
        name = bare_id(recipe["id"])
        spec = gym.registry.get(name)
        defaults = {**spec.kwargs, "max_episode_steps": spec.max_episode_steps or -1} if spec else {}
        plain = json.loads(json.dumps(defaults, default=repr))
        return name, {key: x for key, x in recipe["kwargs"].items() if key not in plain or plain[key] != x}

    return filled(first) == filled(second) if first and second else first == second


def describe(env_id: str, kwargs: Mapping[str, Any]) -> str:
    """Return the id and its arguments in one line."""
    arguments = ", ".join(f"{name}={value!r}" for name, value in kwargs.items())
    return (
        f"{env_id} with {arguments if len(arguments) < 200 else arguments[:200] + '...'}"
        if kwargs
        else env_id
    )
