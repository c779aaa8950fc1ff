"""Compile kernels with Numba, and cache the machine code under a hash of all the source that went into it."""

from __future__ import annotations

import ast
import hashlib
import importlib.util
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, TypeVar, cast

import numba
from numba.extending import register_jitable

Record: TypeAlias = Any
"""One element of a structured array. Compiled code reads and writes its fields as attributes."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The simulators allocate nothing, so they do without Numba's runtime and its atomic reference counts.
_OPTIONS = {"error_model": "numpy", "forceinline": True, "_nrt": False}


def compiled(function: _Function) -> _Function:
    """Compile a simulator's kernel on its first call."""
    return cast(_Function, _refuse_to_run) if numba.config.DISABLE_JIT else cached_njit(function, **_OPTIONS)


def _refuse_to_run(*arguments: object) -> NoReturn:
    raise RuntimeError("This environment runs only as compiled code: unset NUMBA_DISABLE_JIT.")


def inlined(function: _Function) -> _Function:
    """Compile only as a part of the ``compiled`` functions that call it, which is quicker."""
    return register_jitable(**_OPTIONS)(function)


def cached_njit(function: _Function, **options: object) -> _Function:
    """Return ``numba.njit(function, cache=True)``, with a cache that an upgrade cannot leave stale.

    Numba checks only the function's own file. But the machine code also holds the functions and constants
    that this file imports, and pip leaves the cache in place. Numba names the cache's files after the
    function, so it is shown a name that ends in a hash of all those sources.
    """
    name = function.__qualname__
    try:
        function.__qualname__ = f"{name}-{_source_hash(function.__code__.co_filename, function.__module__)}"
        kernel = numba.njit(function, cache=True, **options)
    except (OSError, ImportError, RuntimeError):  # the sources cannot be found, or the cache not written
        kernel = numba.njit(function, **options)
    finally:
        function.__qualname__ = name
    kernel.__qualname__ = name
    return kernel


@cache
def _source_hash(file: str, module: str) -> str:
    digest = hashlib.sha256()
    for path in sorted(source_files(Path(file), module)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def source_files(file: Path, module: str) -> set[Path]:
    """Return a module's file and all that it imports, directly or not, from its package and from ours."""
    file = file.absolute()
    depth = module.count(".") + (file.name == "__init__.py")
    roots = {"safe_envs": Path(__file__).absolute().parents[2], module.partition(".")[0]: file.parents[depth]}

    def locate(name: str) -> Path | None:
        parts = name.split(".")
        if parts[0] not in roots:
            return None
        stem = roots[parts[0]].joinpath(*parts)
        return next(
            (path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None
        )

    found = {file}
    waiting = [(file, module)]
    while waiting:
        for name in _imported_names(*waiting.pop()):
            if locate(name) is None:  # a function or a constant, and not a submodule
                name = name.rpartition(".")[0]
            path = locate(name)
            if path is not None and path not in found:
                found.add(path)
                waiting.append((path, name))
    return found


@cache
def _imported_names(file: Path, module: str) -> list[str]:
    """Return the full names that a module imports as globals, which are all that compiled code can use."""
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]

    def names(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            for child in ast.iter_child_nodes(node):
                yield from names(child)

    return list(names(ast.parse(file.read_bytes())))
