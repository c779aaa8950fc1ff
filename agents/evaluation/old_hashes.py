"""The hashes by which older files know a user's code: certificates before format 3, agents before format 4.

They crawl all that the code can reach. This module is only for reading those files, and must never change
what it computes.
"""

import copy
import dis
import hashlib
import importlib.util
import inspect
import logging
import pickle
import random
import sys
import tokenize
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np

from agents.base.code_text import is_users_file, is_users_module
from agents.base.seeds import preserved_globals, seed_globals
from agents.evaluation.external import EvaluatedPolicy, TrainedAgent, identity_of
from agents.evaluation.predictors import NORMALIZER_SETTINGS, Predictor, SB3Model
from agents.policies.controllers import Controller, ControllerPolicy, Parameters
from agents.policies.onnx import OnnxCorrection, with_controller
from agents.policies.policy import Policy

Path = tuple[Any, ...]
PartsOf = Callable[[Any], Mapping[Any, Any] | None]

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, PurePath, range)
_NAMED = (type, types.ModuleType, logging.Logger, np.ufunc)
_GYMNASIUM_GENERATOR = ("_np_random", "_np_random_seed")


def _is_torch(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), kind, ()))


def _is_generator(value: Any) -> bool:
    kinds = (np.random.Generator, np.random.BitGenerator, np.random.RandomState, random.Random)
    is_seeded = isinstance(value, kinds) and not isinstance(value, random.SystemRandom)
    return is_seeded or _is_torch(value, "Generator")


def _names(code: types.CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, types.CodeType) for name in _names(part)]
    return [*code.co_names, *inner]


def _function_parts(function: types.FunctionType) -> dict[str, Any]:
    """Return what a function refers to, short of the functions of other modules."""
    parts = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    foreign = [
        name
        for name, part in parts.items()
        if inspect.isroutine(part) and getattr(part, "__module__", None) != function.__module__
    ]
    parts = {name: part for name, part in parts.items() if part is not None and name not in foreign}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell may be empty
            parts[name] = cell.cell_contents
    return parts | vars(function) | {"defaults": (function.__defaults__, function.__kwdefaults__)}


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """Return the parts of a value by name or position; None if it is a leaf."""
    if isinstance(value, np.ndarray):
        return dict(enumerate(value.flat)) if value.dtype == object else None
    if isinstance(value, _SCALARS + _NAMED) or _is_torch(value, "Tensor") or _is_generator(value):
        return None
    if isinstance(value, dict):
        return {**value, **getattr(value, "__dict__", {})}
    if isinstance(value, list | tuple | deque):
        return None if all(isinstance(part, _SCALARS) for part in value) else dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=repr)))
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return {"self": value.__self__, "function": getattr(value, "__func__", value.__name__)}
    if isinstance(value, partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if hasattr(type(value), "py_func") or "py_func" in getattr(value, "__dict__", ()):  # compiled by Numba
        return {"function": value.py_func}
    kind = type(value)
    slots = [n for base in kind.__mro__ for n, v in vars(base).items() if inspect.ismemberdescriptor(v)]
    parts = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    parts |= getattr(value, "__dict__", {})
    return {k: v for k, v in parts.items() if not isinstance(getattr(kind, k, None), cached_property)} or None


def _walk(root: Any, parts_of: PartsOf) -> Iterator[tuple[Path, Any, bool]]:
    """Yield each value within ``root``: its path, itself, and whether it is a leaf.

    The walk enters containers, attributes, closures and the globals that a function names. It leaves out
    cached properties and Gymnasium's generator.
    """
    stack: list[tuple[Path, Any]] = [((), root)]
    seen: dict[int, Any] = {}
    while stack:
        path, value = stack.pop()
        if id(value) in seen:
            continue
        parts = parts_of(value)
        yield path, value, parts is None
        if parts is not None:
            seen[id(value)] = value
            stack += [((*path, key), part) for key, part in parts.items() if key not in _GYMNASIUM_GENERATOR]


def _source(value: Any) -> str:
    """Return a function's or a class's text, which unlike its bytecode is the same in every Python."""
    try:
        return inspect.getsource(value)
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):  # no file, or one that is not its source
        return value.__code__.co_code.hex() if hasattr(value, "__code__") else ""


def _leaf_bytes(value: Any) -> bytes:
    if _is_torch(value, "Tensor"):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return f"{value.dtype.str}{value.shape}".encode() + value.tobytes()
    if isinstance(value, list | tuple | deque):
        return repr(list(value)).encode()
    if isinstance(value, _NAMED):
        return getattr(value, "__name__", "").encode()
    if isinstance(value, _SCALARS):
        return repr(value).encode()
    if type(value).__name__ == "MjData":  # MuJoCo's scratch space and timers
        return b""
    if type(value).__module__ != "builtins" and hasattr(value, "__dict__"):
        return type(value).__name__.encode()
    try:
        return pickle.dumps(value)
    except Exception:  # a lock, a file, a handle to native code: known only to equal itself
        return type(value).__name__.encode()


def _digest(root: Any, parts_of: PartsOf = _parts) -> str:
    hasher = hashlib.sha256()
    for path, value, is_leaf in _walk(root, parts_of):
        hasher.update(repr((len(path), path[-1:])).encode())
        if is_leaf and not _is_generator(value):
            hasher.update(_leaf_bytes(value))
        elif isinstance(value, types.FunctionType):
            constants = [c for c in value.__code__.co_consts if isinstance(c, int | float | str)]
            hasher.update(repr((_source(value), constants, _names(value.__code__))).encode())
        elif not isinstance(value, dict | list | tuple):
            hasher.update(type(value).__qualname__.encode())
    return hasher.hexdigest()


def code_digest(code: object, *arguments: object) -> str:
    """Hash a function, a class or an instance with its arguments, in a way that any process repeats.

    This enters the user's own classes and modules: their methods, class attributes and constants. An
    environment that the code holds counts by its class's name alone, since playing changes it.
    """
    enter_code = _entering_users_code(str(getattr(code, "__module__", "")).partition(".")[0])

    def parts_of(value: Any) -> Mapping[Any, Any] | None:
        return None if isinstance(value, gym.Env | gym.vector.VectorEnv) else enter_code(value)

    return _digest([code, *arguments], parts_of)


def _entering_users_code(home: str) -> PartsOf:
    """Return a way to take values apart that enters the user's classes and modules, and those of ``home``."""
    is_users = partial(is_users_module, home=home)

    def parts_of(value: Any) -> Mapping[Any, Any] | None:
        if isinstance(value, type):
            classes = [cls for cls in reversed(value.__mro__) if is_users(cls.__module__)]
            return {
                (cls.__qualname__, name): part for cls in classes for name, part in _class_parts(cls)
            } or None
        if isinstance(value, types.ModuleType) and is_users(value.__name__):
            return {name: part for name, part in vars(value).items() if not name.startswith("__")} or None
        if isinstance(value, TrainedAgent):
            of_agent = {
                "policy": _identity(value.policy, False, False)["sha256"],
                "noiseless": value.deterministic,
            }
            overridden = {} if value.predicts_by_policy() else {"predict": value.predict.__code__.co_code}  # type: ignore[attr-defined]
            return of_agent | overridden
        parts = _parts(value)
        if isinstance(value, types.FunctionType) and parts is not None:
            # Of a module that the code names, only what it names in it counts.
            own = {
                name: part
                for name, part in parts.items()
                if not (isinstance(part, types.ModuleType) and name in value.__globals__)
            }
            return {**own, **_imported_parts(value, is_users)}
        if is_users(type(value).__module__) and not isinstance(value, _SCALARS):
            state = {"content": _leaf_bytes(value)} if parts is None else parts
            return {**state, "__class__": type(value)}
        return parts

    return parts_of


def _class_parts(cls: type) -> Iterator[tuple[str, object]]:
    """Yield the methods and the attributes that a class itself defines, less Python's bookkeeping."""
    for name, part in vars(cls).items():
        for holder in ("__func__", "fget", "func"):  # static and class methods, and properties
            if isinstance(part, staticmethod | classmethod | property | cached_property):
                part = getattr(part, holder, part)
        is_bookkeeping = name.startswith(("__", "_abc_")) or inspect.ismemberdescriptor(part)
        if isinstance(part, types.FunctionType) or not is_bookkeeping:
            yield name, part


def _imported_parts(function: types.FunctionType, is_users: Callable[[object], bool]) -> dict[str, object]:
    """Return what a function takes from the user's other modules: helpers, and values as ``config.GAIN``."""
    names = _names(function.__code__)
    parts: dict[str, object] = {}
    namespaces = {"": function.__globals__}
    for name in _imports(function.__code__):
        with suppress(ImportError, ValueError):  # It may be optional, or relative.
            if (spec := importlib.util.find_spec(name)) is not None and is_users_file(spec.origin or ""):
                namespaces[f"{name}."] = vars(importlib.import_module(name))
    waiting = list(namespaces.items())
    while waiting:
        prefix, namespace = waiting.pop()
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            if not isinstance(value, types.ModuleType):
                if prefix or (inspect.isroutine(value) and is_users(getattr(value, "__module__", None))):
                    parts[prefix + name] = value
            elif is_users(value.__name__) and f"{value.__name__}." not in namespaces:
                namespaces[f"{value.__name__}."] = vars(value)
                waiting.append((f"{value.__name__}.", vars(value)))
            else:
                parts[prefix + name] = value.__name__
    return parts


def _imports(code: types.CodeType) -> list[str]:
    """Return the modules that a function imports in its body."""
    return [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]


class OldController(Controller):
    """A controller with the hash of older files, which covers all that an instance holds."""

    def digest(self, parameters: Parameters) -> str:
        if self.has_one_memory:  # Overwrite what it keeps of its last call.
            if (space := copy.deepcopy(self.observation_space)) is not None:
                with suppress(Exception), preserved_globals(space):  # It may refuse an arbitrary observation.
                    seed_globals(0, space)
                    self.start_episode({})(space.sample())
            self.start_episode({})
        values = self.defaults() | dict(parameters)
        plain = {
            name: x.tolist() if isinstance(x, np.ndarray | np.generic) else x for name, x in values.items()
        }
        return code_digest(self._base, self._positional, sorted(plain.items()))


def _identity(policy: Policy, deterministic: bool, action_masks: bool) -> dict[str, str]:
    if isinstance(policy, SB3Model):
        return {"sha256": _digest(policy.parts(NORMALIZER_SETTINGS))}
    if isinstance(policy, Predictor):
        policy.start_episode()
        return {"sha256": code_digest(policy.model)}
    if isinstance(code := policy.user_code, Controller):
        controller = OldController(code.source, code.observation_space)
        if isinstance(policy, OnnxCorrection):
            return dict.fromkeys(
                ["sha256", "export_sha256"], with_controller(policy.graph_digest, controller)
            )
        policy = policy.with_user_code(controller)
    return identity_of(policy, deterministic, action_masks, _digest)


def old_identity(evaluated: EvaluatedPolicy, format_version: int) -> dict[str, str]:
    """Return a policy's hashes as a certificate of that format has them. Format 1 covers less."""
    policy = evaluated.policy
    if format_version == 1 and isinstance(policy, SB3Model):
        return {"sha256": _digest(policy.parts(("obs_rms", "norm_obs", "clip_obs")))}
    if format_version == 1 and isinstance(policy, Predictor | ControllerPolicy):
        model = policy.model if isinstance(policy, Predictor) else policy.controller.source
        return {"sha256": _digest([model, getattr(type(model), "predict", type(model).__call__)])}
    return _identity(policy, evaluated.deterministic, evaluated.action_masks)
