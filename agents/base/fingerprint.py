"""Hash all that a Python object holds. This is how a certificate recognises its policy."""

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
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import PurePath
from typing import Any

import gymnasium as gym
import numpy as np

from agents.base.user_modules import is_users_file

Path = tuple[Any, ...]
PartsOf = Callable[[Any], Mapping[Any, Any] | None]

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype, PurePath, range)
_NAMED = (type, types.ModuleType, logging.Logger, np.ufunc)
_NOT_STATE = (
    "observation_space",
    "action_space",
    "_observation_space",
    "_action_space",
    "spec",
    "_cached_spec",
)
_GYMNASIUM_GENERATOR = ("_np_random", "_np_random_seed")


def _is_torch(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), kind, ()))


def generator_state(value: Any) -> bytes | None:
    """Return the state of a random generator of NumPy, Python or torch; None for anything else."""
    if isinstance(value, np.random.Generator):
        value = value.bit_generator
    if isinstance(value, np.random.BitGenerator):
        return pickle.dumps(value.state)
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state(legacy=False))
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return pickle.dumps(value.getstate())
    return value.get_state().numpy().tobytes() if _is_torch(value, "Generator") else None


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
    if isinstance(value, _SCALARS + _NAMED) or _is_torch(value, "Tensor") or generator_state(value):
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


def walk(
    root: Any, skip: Collection[str] = (), parts_of: PartsOf = _parts
) -> Iterator[tuple[Path, Any, bool]]:
    """Yield each value within ``root``: its path, itself, and whether it is a leaf.

    The walk enters containers, attributes, closures and the globals that a function names. It leaves out
    cached properties, and the parts named in ``skip``.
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
            stack += [((*path, key), part) for key, part in parts.items() if key not in skip]


def _source(value: Any) -> str:
    """Return a function's or a class's text, which unlike its bytecode is the same in every Python."""
    try:
        return inspect.getsource(value)
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):  # no file, or one that is not its source
        return value.__code__.co_code.hex() if hasattr(value, "__code__") else ""


def _leaf_bytes(value: Any, portable: bool) -> bytes:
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
    if portable and type(value).__module__ != "builtins" and hasattr(value, "__dict__"):
        return type(value).__name__.encode()
    try:
        return pickle.dumps(value)
    except Exception:  # a lock, a file, a handle to native code: known only to equal itself
        local = "" if portable or hasattr(value, "__dict__") else id(value)
        return f"{type(value).__name__}{local}".encode()


def digest(
    root: Any, *, skip: Collection[str] = (), portable: bool = False, parts_of: PartsOf = _parts
) -> str:
    """Hash all that ``root`` holds, apart from the states of random generators, with SHA-256.

    Args:
        portable: Hash the code of functions too, and nothing that differs from process to process.
        parts_of: Gives the parts of a value, or None for a leaf.
    """
    hasher = hashlib.sha256()
    for path, value, is_leaf in walk(root, (*skip, *_GYMNASIUM_GENERATOR), parts_of):
        hasher.update(repr((len(path), path[-1:])).encode())
        if is_leaf and generator_state(value) is None:
            hasher.update(_leaf_bytes(value, portable))
        elif isinstance(value, types.FunctionType):
            constants = [c for c in value.__code__.co_consts if isinstance(c, int | float | str)]
            code = _source(value) if portable else value.__code__.co_code
            hasher.update(repr((code, constants, _names(value.__code__))).encode())
        elif not isinstance(value, dict | list | tuple):
            hasher.update(type(value).__qualname__.encode())
    return hasher.hexdigest()


def code_digest(code: object, *arguments: object) -> str:
    """Hash a function, a class or an instance with its arguments, in a way that any process repeats.

    Beyond :func:`digest`, this enters the user's own classes and modules: their methods, class attributes and
    constants. An object with a method ``fingerprint_parts`` says itself what counts. An environment that the
    code holds counts by its class's name alone, since playing changes it.
    """
    enter_code = _entering_users_code(str(getattr(code, "__module__", "")).partition(".")[0])

    def parts_of(value: Any) -> Mapping[Any, Any] | None:
        return None if isinstance(value, gym.Env | gym.vector.VectorEnv) else enter_code(value)

    return digest([code, *arguments], portable=True, parts_of=parts_of)


def state_digest(root: object) -> str:
    """Hash all that an environment and the user's code behind it hold now, to compare in this process."""
    return digest(root, skip=_NOT_STATE, parts_of=_entering_users_code())


def generator_states(root: object) -> dict[str, bytes]:
    """Return the state of each random generator that ``root`` or its code refers to, by its path."""
    leaves = (
        (path, value) for path, value, is_leaf in walk(root, _NOT_STATE, _entering_users_code()) if is_leaf
    )
    states = {".".join(map(str, path)): generator_state(value) for path, value in leaves}
    return {path: state for path, state in states.items() if state is not None}


def _entering_users_code(home: str = "__main__") -> PartsOf:
    """Return a way to take values apart that enters the user's classes and modules, and those of ``home``."""

    def is_users(module_name: object) -> bool:
        package = str(module_name).partition(".")[0]
        if package in ("agents", "safe_envs", "builtins", "functools"):
            return False
        module = sys.modules.get(str(module_name))
        # A package without an __init__.py has only its folder to tell by.
        file = getattr(module, "__file__", None) or next(
            (f"{p}/_.py" for p in getattr(module, "__path__", ())), None
        )
        return package in (home, "__main__") or (isinstance(file, str) and is_users_file(file))

    def parts_of(value: Any) -> Mapping[Any, Any] | None:
        if isinstance(value, type):
            classes = [cls for cls in reversed(value.__mro__) if is_users(cls.__module__)]
            return {
                (cls.__qualname__, name): part for cls in classes for name, part in _class_parts(cls)
            } or None
        if isinstance(value, types.ModuleType) and is_users(value.__name__):
            return {name: part for name, part in vars(value).items() if not name.startswith("__")} or None
        if hasattr(type(value), "fingerprint_parts"):
            return value.fingerprint_parts()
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
            state = {"content": _leaf_bytes(value, portable=True)} if parts is None else parts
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
