"""Send the user's own modules to a worker process by value, as they are now.

A fresh interpreter would import them with their defaults, and lose whatever the script has set since:
``Plant.ambient = 40``, an entry of a config dict, a patched method. So a worker runs a module's source, and
then takes over each value that differs from what that gave. A value that cannot be pickled, such as a lock or
a loaded library, stays as the worker's own import made it. Installed packages are imported as usual.

cloudpickle's ``register_pickle_by_value`` does less: it misses a class that an id names by a string, skips
what an import does (``gym.register``), and fails on a module that holds one unpicklable value.
"""

import functools
import inspect
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import cloudpickle

_NOT_THE_USERS = ("__main__", "__mp_main__", "agents", "safe_envs")  # cloudpickle sends the script itself
_MISSING = object()

AttributePath = tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """The code of a module. ``search_path`` is a package's ``__path__``."""

    file: str | None
    text: bytes
    search_path: tuple[str, ...] | None


@dataclass(frozen=True)
class ModuleSnapshot:
    """A module's source, and each of its values as its ``id`` and its pickle (None if it has none)."""

    source: Source
    values: dict[AttributePath, tuple[int, bytes | None]]


_sources: dict[str, tuple[ModuleSpec | None, Source]] = {}
"""Each source as it was first read, so that editing the file during a run changes nothing until a reload."""


@functools.cache
def is_users_file(file: str) -> bool:
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    standard = path.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return path.suffix == ".py" and not installed and not standard


def _source(name: str, module: ModuleType) -> Source:
    spec, source = _sources.get(name, (None, None))
    if source is None or spec is not module.__spec__:
        file = vars(module).get("__file__")
        search_path = tuple(module.__path__) if "__path__" in vars(module) else None
        source = Source(file, Path(file).read_bytes() if file else b"", search_path)
        _sources[name] = module.__spec__, source
    return source


def _values(owner: object, module: str, path: AttributePath = ()) -> Iterator[tuple[AttributePath, object]]:
    """Yield the values in a module, looking inside the classes and functions that it defines."""
    for name, value in list(vars(owner).items()):
        here = (*path, name)
        inside, definition = here, value
        if isinstance(value, staticmethod | classmethod):
            inside, definition = (*here, "__func__"), value.__func__
        elif isinstance(value, property):
            inside, definition = (*here, "fget"), value.fget
        is_definition = isinstance(definition, type | FunctionType)
        if is_definition and (definition.__module__, definition.__qualname__) == (module, ".".join(here)):
            if isinstance(definition, type):
                yield from _values(definition, module, here)
            else:
                for part in ("__code__", "__defaults__", "__kwdefaults__"):
                    yield (*inside, part), getattr(definition, part)
        elif is_definition or not name.startswith("__"):
            yield here, value


@functools.lru_cache(maxsize=10_000)
def _pickled_code(code: CodeType, file: str) -> bytes:
    """Code is most of a module, and never changes. Equal code in another ``file`` is other code."""
    return cloudpickle.dumps(code)


def _pickled(value: object) -> bytes | None:
    if isinstance(value, CodeType):
        return _pickled_code(value, value.co_filename)
    try:
        return cloudpickle.dumps(value)
    except Exception:
        return None


def snapshot_modules() -> dict[str, ModuleSnapshot]:
    """Return, by name, every imported module that is neither installed nor part of this library."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    names = set()
    for name, module in modules.items():
        file = vars(module).get("__file__")
        if isinstance(file, str) and name.partition(".")[0] not in _NOT_THE_USERS and is_users_file(file):
            names.add(name)
            # Its packages too, since one without an __init__.py has no file by which to tell.
            while (name := name.rpartition(".")[0]) in modules and not vars(modules[name]).get("__file__"):
                names.add(name)
    snapshots = {}
    with warnings.catch_warnings(action="ignore"):
        for name in sorted(names):
            values = {path: (id(value), _pickled(value)) for path, value in _values(modules[name], name)}
            with suppress(OSError):  # the file is gone, or is inside an archive
                snapshots[name] = ModuleSnapshot(_source(name, modules[name]), values)
    return snapshots


class _Importer(MetaPathFinder, Loader):
    """Imports modules from their snapshots when they are needed. A package brings its imported submodules."""

    def __init__(self) -> None:
        self._snapshots: Mapping[str, ModuleSnapshot] = {}
        self._objects: dict[int, object] = {}
        """By the caller's ``id``, so that two names for one object still are."""
        self._imported: list[str] = []
        self._depth = 0

    def install(self, snapshots: Mapping[str, ModuleSnapshot]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self._snapshots = snapshots
        self._objects = {}
        for name in [name for name in snapshots if name in sys.modules]:
            self._take_over_values(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._snapshots:
            return None
        source = self._snapshots[name].source
        spec = ModuleSpec(name, self, origin=source.file)
        spec.has_location = source.file is not None
        if source.search_path is not None:
            spec.submodule_search_locations = list(source.search_path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        source = self._snapshots[name].source
        self._depth += 1
        try:
            exec(compile(source.text, source.file or name, "exec", dont_inherit=True), vars(module))
            self._imported.append(name)
        finally:
            self._depth -= 1
        while self._depth == 0 and self._imported:  # not sooner: a value may need a half-imported module
            self._take_over_values(self._imported.pop(0))

    def _take_over_values(self, name: str) -> None:
        module, wanted = sys.modules[name], self._snapshots[name].values
        present = dict(_values(module, name))
        for path, (identity, pickled) in wanted.items():
            if pickled is None:
                continue
            value = present.get(path, _MISSING)
            with suppress(Exception):  # like a value that cannot be pickled, it stays as it is here
                if value is _MISSING or _pickled(value) != pickled:
                    if identity not in self._objects:
                        self._objects[identity] = cloudpickle.loads(pickled)
                    setattr(_owner(module, path), path[-1], self._objects[identity])
        for path in present.keys() - wanted.keys():  # an earlier caller set it
            is_definition = any(other[: len(path)] == path for other in wanted)
            if not is_definition and not isinstance(present[path], ModuleType):
                with suppress(AttributeError, TypeError):
                    delattr(_owner(module, path), path[-1])


def _owner(module: ModuleType, path: AttributePath) -> object:
    """Return the object that has the last attribute of ``path``."""
    owner: object = module
    for name in path[:-1]:
        owner = getattr(owner, name) if name in ("__func__", "fget") else inspect.getattr_static(owner, name)
    return owner


install_modules = _Importer().install
"""In a worker: make the modules, whether imported already or later, what their snapshots say."""
