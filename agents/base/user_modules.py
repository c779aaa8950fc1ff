"""Give a worker process the caller's modules, as they are now.

A fresh interpreter would import them with their defaults, and lose whatever the script has set since:
``Plant.ambient = 40``, an entry of a config dict, a patched method. So a worker imports a module, and then
takes over each value that differs. It keeps its own where a value belongs to one process: a lock or a loaded
library, which cannot be pickled, and a pointer or a temporary folder, which every import makes anew.

The user's own modules travel with their source. Of the installed ones, only the simulator's are followed.

cloudpickle's ``register_pickle_by_value`` does less: it misses a class that an id names by a string, skips
what an import does (``gym.register``), and fails on a module that holds one unpicklable value.
"""

import functools
import importlib.util
import inspect
import pickletools
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import cloudpickle

from agents.base.code_text import is_users_file

_NOT_THE_USERS = ("__main__", "__mp_main__", "agents", "safe_envs")  # cloudpickle sends the script itself
_LARGE_PACKAGE = 50
"""A package with more imported modules is a library, such as Gymnasium, and is not followed as a whole."""
_ADDRESSES = range(2**41, 2**48, 8)
"""Where a 64-bit process keeps things, and neither a plant's numbers nor timestamps are."""
_EMPTY = [None, *map(cloudpickle.dumps, (None, 0, [], {}))]
"""The pickles of a value that an import leaves for the first use to fill."""

AttributePath = tuple[str, ...]


@dataclass(frozen=True)
class Source:
    """The code of a module. ``search_path`` is a package's ``__path__``."""

    file: str | None
    text: bytes
    search_path: tuple[str, ...] | None


@dataclass(frozen=True)
class ModuleSnapshot:
    """A module's source unless it is installed, and each value as its ``id`` and its pickle, if any."""

    source: Source | None
    values: dict[AttributePath, tuple[int, bytes | None]]


_sources: dict[str, tuple[ModuleSpec | None, Source]] = {}
"""Each source as it was first read, so that editing the file during a run changes nothing until a reload."""
_installed: set[str] = set()
"""The installed modules that are followed."""


def follow_modules_of(objects: Sequence[object]) -> None:
    """Have workers take over the settings in the installed packages that define these objects."""
    classes = [cls for each in objects for cls in (each if isinstance(each, type) else type(each)).__mro__]
    functions = [each for each in objects if isinstance(each, FunctionType)]
    for name in {str(definition.__module__) for definition in [*classes, *functions]}:
        package = name.partition(".")[0]
        if package not in _NOT_THE_USERS and package not in sys.stdlib_module_names:
            members = [other for other in list(sys.modules) if other.partition(".")[0] == package]
            _installed.update(members if len(members) <= _LARGE_PACKAGE else [name])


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


def _settings(name: str, is_installed: bool) -> dict[AttributePath, object]:
    """Return the values of a module that a script may have set: of an installed one, only the public ones."""
    values = dict(_values(sys.modules[name], name))
    if not is_installed:
        return values
    return {
        path: value
        for path, value in values.items()
        if not isinstance(value, ModuleType) and not any(x[0] == "_" != x[1:2] for x in path)
    }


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


def _labels(pickled: bytes | None) -> set[object]:
    """Return the integers and the strings in a pickle, which is what handles, ports and paths are."""
    operations = pickletools.genops(pickled) if pickled else ()
    kinds = ("BININT", "LONG1", "SHORT_BINUNICODE")
    return {value for operation, value, _ in operations if operation.name.startswith(kinds)}


def snapshot_modules() -> dict[str, ModuleSnapshot]:
    """Return, by name, the user's own imported modules and the installed ones that are followed."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    own, installed = set(), set()
    for name, module in modules.items():
        file = vars(module).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] in _NOT_THE_USERS:
            continue
        if is_users_file(file):
            own.add(name)
            # Its packages too, since one without an __init__.py has no file by which to tell.
            while (name := name.rpartition(".")[0]) in modules and not vars(modules[name]).get("__file__"):
                own.add(name)
        elif name in _installed and file.endswith(".py"):
            installed.add(name)
    snapshots = {}
    with warnings.catch_warnings(action="ignore"):
        for name in sorted(own | installed):
            values = {path: (id(x), _pickled(x)) for path, x in _settings(name, name in installed).items()}
            with suppress(OSError):  # the file is gone, or is inside an archive
                source = None if name in installed else _source(name, modules[name])
                snapshots[name] = ModuleSnapshot(source, values)
    return snapshots


class _Loader(SourceFileLoader):
    """Python's own loader, with the caller's source in place of the file's, and the caller's values."""

    def get_code(self, fullname: str) -> CodeType | None:
        source = _importer.snapshots[fullname].source
        return super().get_code(fullname) if source is None else self.source_to_code(source.text, self.path)

    def exec_module(self, module: ModuleType) -> None:
        _importer.depth += 1
        try:
            super().exec_module(module)
            _importer.imported.append(self.name)
        finally:
            _importer.depth -= 1
        while not _importer.depth and _importer.imported:  # not sooner: a value may need a half-imported one
            _importer.take_over_values(_importer.imported.pop(0))


class _Importer(MetaPathFinder):
    """Imports modules from their snapshots when they are needed. A package brings its imported submodules."""

    def __init__(self) -> None:
        self.snapshots: Mapping[str, ModuleSnapshot] = {}
        self.imported: list[str] = []
        self.depth = 0
        self._objects: dict[int, object] = {}
        """By the caller's ``id``, so that two names for one object still are."""
        self._as_imported: dict[str, dict[AttributePath, bytes | None]] = {}
        self._as_imported_elsewhere: dict[str, dict[AttributePath, bytes | None]] = {}

    def install(self, snapshots: Mapping[str, ModuleSnapshot]) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self.snapshots = snapshots
        self._objects = {}
        for name in [name for name in snapshots if name in sys.modules]:
            self.take_over_values(name)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.snapshots:
            return None
        if (source := self.snapshots[name].source) is None:
            spec = PathFinder.find_spec(name, path)
            if spec is not None and type(spec.loader) is SourceFileLoader:
                spec.loader = _Loader(name, spec.loader.path)
            return spec
        folders = None if source.search_path is None else list(source.search_path)
        if source.file is None:  # a package without an __init__.py
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = folders
            return PathFinder.find_spec(name, path) or spec
        loader = _Loader(name, source.file)
        return importlib.util.spec_from_file_location(
            name, source.file, loader=loader, submodule_search_locations=folders
        )

    def take_over_values(self, name: str) -> None:
        module, snapshot = sys.modules[name], self.snapshots[name]
        if not (wanted := snapshot.values):
            return
        values = _settings(name, snapshot.source is None)
        present = {path: _pickled(value) for path, value in values.items()}
        self._as_imported.setdefault(name, present)
        for path, (identity, pickled) in wanted.items():
            if pickled is None or pickled == present.get(path) or self._is_handle(name, path, pickled):
                continue
            with suppress(Exception):  # like a value that cannot be pickled, it stays as it is here
                if identity not in self._objects:
                    self._objects[identity] = cloudpickle.loads(pickled)
                setattr(_owner(module, path), path[-1], self._objects[identity])
        for path in present.keys() - wanted.keys():  # an earlier caller set it
            is_definition = any(other[: len(path)] == path for other in wanted)
            if not is_definition and not isinstance(values[path], ModuleType):
                with suppress(AttributeError, TypeError):
                    delattr(_owner(module, path), path[-1])

    def _is_handle(self, name: str, path: AttributePath, callers: bytes) -> bool:
        """Return whether a value that differs from the caller's belongs to its process, and is no setting."""
        imported = self._as_imported[name].get(path)
        if imported in _EMPTY:
            return any(isinstance(label, int) and label in _ADDRESSES for label in _labels(callers))
        here = _labels(imported)
        if here == _labels(callers) or path[-1] == "__code__":
            return False
        if name not in self._as_imported_elsewhere:
            from joblib.externals.loky import ProcessPoolExecutor

            sources = {other: ModuleSnapshot(each.source, {}) for other, each in self.snapshots.items()}
            with ProcessPoolExecutor(1) as pool:
                answer = pool.submit(_import_afresh, name, sources)
                self._as_imported_elsewhere[name] = {} if answer.exception() else answer.result()
        elsewhere = self._as_imported_elsewhere[name]
        return path in elsewhere and here != _labels(elsewhere[path])


def _import_afresh(name: str, sources: Mapping[str, ModuleSnapshot]) -> dict[AttributePath, bytes | None]:
    install_modules(sources)
    return {path: _pickled(value) for path, value in _values(importlib.import_module(name), name)}


def _owner(module: ModuleType, path: AttributePath) -> object:
    """Return the object that has the last attribute of ``path``."""
    owner: object = module
    for name in path[:-1]:
        owner = getattr(owner, name) if name in ("__func__", "fget") else inspect.getattr_static(owner, name)
    return owner


_importer = _Importer()
install_modules = _importer.install
"""In a worker: make the modules, whether imported already or later, what their snapshots say."""
