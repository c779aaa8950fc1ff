"""Hash the text of a user's code: its source, that of their code which it names, and the constants it reads.

Constants are numbers, strings and tuples of these. A name to which the code itself assigns is its state, and
does not count. Nor does what lies in lists, arrays, files or other objects: actions show any change there.
"""

import ast
import dataclasses
import dis
import enum
import functools
import importlib.util
import inspect
import linecache
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from agents.base import fingerprint

_CONSTRUCTORS = ("__init__", "__post_init__")
_ACTING_DUNDERS = (*_CONSTRUCTORS, "__call__", "__getattr__", "__getitem__")


@functools.cache
def is_users_file(file: str) -> bool:
    """Return whether a file is Python source that is neither installed nor of the standard library."""
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    standard = path.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return path.suffix == ".py" and not installed and not standard


def is_users_module(name: object, home: str = "__main__") -> bool:
    """Return whether a module is the user's own. Any in the package ``home`` is."""
    package = str(name).partition(".")[0]
    if package in ("agents", "safe_envs", "builtins", "functools"):
        return False
    module = sys.modules.get(str(name))
    # A package without an __init__.py has only its folder to tell by.
    file = getattr(module, "__file__", None) or next(
        (f"{folder}/_.py" for folder in getattr(module, "__path__", ())), None
    )
    return package in (home, "__main__") or (isinstance(file, str) and is_users_file(file))


@functools.lru_cache(maxsize=1024)
def _operands(code: CodeType) -> dict[str, set[str]]:
    """Return the names that a function and those within it use, by the instruction that uses them."""
    found: dict[str, set[str]] = defaultdict(set)
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, str):
            found[instruction.opname].add(instruction.argval)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            for operation, names in _operands(inner).items():
                found[operation] |= names
    return found


def _names(function: FunctionType, *operations: str) -> set[str]:
    return {name for operation in operations for name in _operands(function.__code__).get(operation, ())}


def _attributes_read(function: FunctionType) -> set[str]:
    return _names(function, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


def references(function: FunctionType, home: str = "__main__") -> dict[str, Any]:
    """Return what a function reads from its closure, from its module and from the user's other modules."""
    found = {name: function.__globals__.get(name) for name in _names(function, "LOAD_GLOBAL", "LOAD_NAME")}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # A cell may be empty.
            found[name] = cell.cell_contents
    for name in _names(function, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # It may be optional, or relative.
            if (spec := importlib.util.find_spec(name)) is not None and is_users_file(spec.origin or ""):
                found[f"import {name}"] = importlib.import_module(name)
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    found |= {f"default {place}": value for place, value in enumerate(defaults)}

    modules, entered = list(found.values()), set()
    for module in modules:
        if (
            isinstance(module, ModuleType)
            and module not in entered
            and is_users_module(module.__name__, home)
        ):
            entered.add(module)
            for name in _attributes_read(function) & vars(module).keys():
                found[f"{module.__name__}.{name}"] = vars(module)[name]
                modules.append(vars(module)[name])
    return {name: found[name] for name in sorted(found) if not name.startswith("__")}


def class_members(cls: type, home: str = "__main__") -> Iterator[tuple[str, Any]]:
    """Yield the methods and attributes that a class has from the user's code, its bases' included."""
    for base in cls.__mro__:
        for name, member in vars(base).items() if is_users_module(base.__module__, home) else ():
            is_generated = name == "__init__" and dataclasses.is_dataclass(base)
            if (name in _ACTING_DUNDERS and not is_generated) or not name.startswith(("__", "_abc_")):
                if isinstance(member, staticmethod | classmethod):
                    yield name, member.__func__
                elif isinstance(member, property | functools.cached_property):
                    yield name, member.fget if isinstance(member, property) else member.func
                else:
                    yield name, member


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[int, list[ast.FunctionDef | ast.Lambda]]:
    """Return a file's functions by their first line."""
    found = defaultdict(list)
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                found[min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])].append(node)
    return found


def _syntax(node: Any) -> Any:
    """Return a syntax tree as plain values, less docstrings and the empty fields that Pythons differ in."""
    if isinstance(node, list):
        is_prose = [isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node]
        return [_syntax(each) for each, skipped in zip(node, is_prose, strict=True) if not skipped]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = [
        (name, _syntax(part)) for name, part in ast.iter_fields(node) if part is not None and part != []
    ]
    return [type(node).__name__, fields]


def _bytecode(code: CodeType) -> list[Any]:
    constants = [_bytecode(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _source(code: CodeType) -> Any:
    """Return a function's syntax, which no comment or version of Python changes, or else its bytecode."""
    linecache.checkcache(code.co_filename)
    nodes = _definitions("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:  # Of several lambdas on a line, it is the one whose body ends last with its own.
        end = max((line or 0, column or 0) for _, line, _, column in code.co_positions())
        nodes = [node for node in nodes if (node.end_lineno or 0, node.end_col_offset or 0) >= end]
        nodes.sort(key=lambda node: (node.end_lineno, node.end_col_offset))
    return _syntax(nodes[0]) if nodes else _bytecode(code)


def _constant(value: Any, containers: Any = tuple) -> Any:
    """Return a constant in a form that is the same on any machine, or None for anything else."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and isinstance(value, containers)):
        value = value.tolist()
    if isinstance(value, int | float):
        return f"{value:.12g}"
    if isinstance(value, str):
        return None if os.path.isabs(value) else value  # noqa: PTH117 - where a project lies is no part of it
    if not isinstance(value, containers):
        return None
    held: Any = value
    parts = held.items() if isinstance(value, dict) else enumerate(held)
    return [(_constant(key), _constant(part, containers)) for key, part in parts]


class _Text:
    """Gathers the functions that some code reaches, and the values that they may read."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._seen: dict[int, Any] = {}
        self._functions: list[FunctionType] = []
        self._foreign: list[str] = []
        self._variables: list[tuple[str, Any]] = []
        self._attributes: list[tuple[str, Any]] = []

    def add(self, value: Any) -> None:
        """Take in whatever code a value is or has."""
        if id(value) in self._seen or isinstance(value, ModuleType):
            return
        self._seen[id(value)] = value
        wrapped = inspect.getattr_static(value, "py_func", inspect.getattr_static(value, "__wrapped__", None))
        if callable(wrapped):  # Numba, a cache or another decorator
            self.add(wrapped)
        if isinstance(value, functools.partial):
            self._variables.append(("arguments", (value.args, tuple(sorted(value.keywords.items())))))
            self.add(value.func)
        elif isinstance(value, MethodType):
            self.add(value.__self__)
            self.add(value.__func__)
        elif isinstance(value, FunctionType) and is_users_module(value.__module__, self._home):
            self._functions.append(value)
            for name, part in references(value, self._home).items():
                self._variables.append((name, part))
                self.add(part)
        elif isinstance(value, type):
            for name, member in class_members(value, self._home):
                self._attributes.append((name, member))
                self.add(member)
        elif isinstance(value, np.ufunc) or inspect.isroutine(value):
            self._foreign.append(getattr(value, "__name__", ""))
        else:
            self.add(type(value))

    def parts(self, instance: object) -> list[Any]:
        """Return the source and the constants, with those among the attributes of ``instance``."""
        functions = self._functions
        acting = [each for each in functions if each.__name__ not in _CONSTRUCTORS]
        read = {name for each in functions for name in _attributes_read(each)}
        assigned = {name for each in functions for name in _names(each, "STORE_ATTR", "STORE_GLOBAL")}
        rebound = {
            name
            for each in functions
            for name in _names(each, "STORE_GLOBAL")
            | (_names(each, "STORE_DEREF") & set(each.__code__.co_freevars))
        }
        settings = {name for each in acting for name in _attributes_read(each)}
        settings -= {name for each in acting for name in _names(each, "STORE_ATTR")}
        values = [
            (name, value)
            for name, value in self._variables
            if name.rpartition(".")[2] not in (assigned if "." in name else rebound)
        ]
        values += [(name, value) for name, value in self._attributes if name in read - assigned]
        values += [(name, inspect.getattr_static(instance, name, None)) for name in sorted(settings)]
        constants = [(name, found) for name, value in values if (found := _constant(value)) is not None]
        return [[_source(each.__code__) for each in functions], self._foreign, constants]


def text_digest(code: Any, *arguments: object) -> str:
    """Hash the text of a function, a class or an instance, and the arguments that it is called with."""
    base = code.func if isinstance(code, functools.partial) else code
    text = _Text(str(getattr(base, "__module__", "")).partition(".")[0])
    text.add(code)
    instance = base.__self__ if isinstance(base, MethodType) else None if isinstance(base, type) else base
    given = _constant(arguments, tuple | list | dict | np.ndarray)
    return fingerprint.digest([getattr(base, "__name__", type(base).__name__), text.parts(instance), given])
