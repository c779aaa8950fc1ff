"""One worker of the process pool: what it is sent, how it answers, and how it starts and ends."""

import _thread
import enum
import io
import multiprocessing
import multiprocessing.util
import os
import pickle
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, Protocol

import cloudpickle
import gymnasium as gym

from agents.base.user_modules import Source, install_modules, snapshot_modules

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SECONDS_TO_CLOSE = 10.0
"""How long a worker that is told to end may take to close its simulators, before it is killed."""
SECONDS_BETWEEN_CHECKS = 0.5
"""A dead worker's pipe stays open if its simulator's child process has it, so waiting alone would hang."""


class Closeable(Protocol):
    def close(self) -> None: ...


class WorkerDiedError(RuntimeError):
    """A worker process ended without an answer."""


def working_directory() -> str:
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return ""


class Caller:
    """What a worker takes over from the process that uses it, as it is now."""

    def __init__(self, *, same_machine: bool) -> None:
        self.directory = working_directory()
        self.import_path = list(sys.path)
        self.modules = snapshot_modules()
        self.registry = _pickled_registry()
        self.environment = {**os.environ, **_ONE_THREAD} if same_machine else None

    def imitate(self) -> None:
        _change_directory(self.directory)
        if self.environment is None:
            sys.path += [folder for folder in self.import_path if folder not in sys.path]
        else:
            sys.path[:] = self.import_path
            os.environ.clear()
            os.environ.update(self.environment)
        install_modules(self.modules)
        warnings.filterwarnings("ignore", ".*Overriding environment")  # an import registers its ids again
        for env_id, pickled in self.registry.items():
            with suppress(Exception):  # only a simulator that makes this id will miss it
                gym.registry[env_id] = cloudpickle.loads(pickled)


def _pickled_registry() -> dict[str, bytes]:
    """Return Gymnasium's registry, which holds the ids that the user's script has registered."""
    pickles = {}
    for env_id, spec in gym.registry.items():
        module, name = (getattr(spec.entry_point, key, "") for key in ("__module__", "__name__"))
        if name and module != "__main__" and getattr(sys.modules.get(module), name, None) is spec.entry_point:
            spec = replace(spec, entry_point=f"{module}:{name}")  # so that it is imported only if it is made
        with suppress(Exception):
            pickles[env_id] = cloudpickle.dumps(spec)
    return pickles


def _change_directory(directory: str) -> None:
    with suppress(OSError):  # another machine may not have it
        os.chdir(directory)


class Failure:
    """An exception on its way from a worker. Pickle would call its ``__init__`` with the wrong arguments."""

    def __init__(self, error: BaseException) -> None:
        self.name = type(error).__name__
        self.message = str(error)
        self.traceback = "".join(traceback.format_exception(error))
        self.pickles = []
        for form in (error, (type(error), error.args, vars(error)), (type(error), (self.message,), {})):
            with suppress(Exception):
                self.pickles.append(cloudpickle.dumps(form))

    def exception(self) -> BaseException:
        """Return the first form that gives the same message here, or else a ``RuntimeError`` that has it."""
        error: BaseException = RuntimeError(f"{self.name}: {self.message}")
        for pickled in self.pickles:
            with suppress(Exception):
                candidate = loads_in_caller(pickled)
                if isinstance(candidate, tuple):
                    kind, arguments, attributes = candidate
                    candidate = kind.__new__(kind)
                    candidate.args = arguments
                    vars(candidate).update(attributes)
                if str(candidate) == self.message:
                    error = candidate
                    break
        error.add_note(f"In a worker process:\n{self.traceback}")
        return error


def encode_request(method: str, *arguments: object) -> bytes:
    """Encode a call of a method of :class:`Host`."""
    return cloudpickle.dumps((method, arguments))


class _CallersUnpickler(pickle.Unpickler):
    """Leaves the script's own classes alone.

    cloudpickle sends those by value, and reading one back overwrites the original with the worker's copy,
    whose methods see a copy of the script's globals. Later changes to the real ones would be ignored.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name != "_class_setstate":
            return found

        def fill_if_new(cls: type, state: object) -> type:
            # A class that is new here arrives as a skeleton, with no method yet.
            has_methods = any(
                getattr(part, "__module__", None) == cls.__module__ for part in vars(cls).values()
            )
            return cls if has_methods and not issubclass(cls, enum.Enum) else found(cls, state)

        return fill_if_new


def loads_in_caller(pickled: bytes) -> Any:
    """Unpickle what a worker has sent."""
    return _CallersUnpickler(io.BytesIO(pickled)).load()


def decode_answer(answer: bytes) -> Any:
    """Decode what a worker answered: return its result, or raise its exception."""
    result = loads_in_caller(answer)
    if isinstance(result, Failure):
        raise result.exception()
    return result


class Host:
    """The worker's side, in a local process or a Ray actor. It holds a copy of the caller's object."""

    def __init__(self, first_request: bytes | None = None) -> None:
        self._pickled = b""
        self._held: Closeable | None = None
        self._directory = ""
        if first_request is not None:  # so that an actor that Ray restarts has it again
            decode_answer(self.answer(first_request))

    def answer(self, request: bytes) -> bytes:
        try:
            method, arguments = cloudpickle.loads(request)
            return cloudpickle.dumps(getattr(self, method)(*arguments))
        except BaseException as error:
            return cloudpickle.dumps(Failure(error))

    def hold(self, caller: Caller, pickled: bytes) -> None:
        self.close()
        caller.imitate()
        self._pickled = pickled
        self._directory = caller.directory

    def call(self, directory: str, function: Callable[..., object], *arguments: object) -> object:
        if directory != self._directory:  # only if the caller has moved, since a simulator may have too
            _change_directory(directory)
            self._directory = directory
        if self._held is None:
            self._held = cloudpickle.loads(self._pickled)
        return function(self._held, *arguments)

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            held.close()


def _serve(connection: Connection, lifeline: Connection, start_method: str | None) -> None:
    """Answer requests in a local worker, until the parent closes the pipes or dies."""
    multiprocessing.current_process().daemon = False  # a daemon may not start processes, and a simulator may
    multiprocessing.set_start_method(start_method, force=True)
    busy, dismissed = threading.Event(), threading.Event()

    def watch_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        dismissed.set()
        _thread.interrupt_main()
        time.sleep(_SECONDS_TO_CLOSE)
        os._exit(1)

    def interrupt(*_: object) -> None:
        if busy.is_set() and dismissed.is_set():  # a plain Ctrl-C is the parent's to deal with
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=watch_parent, daemon=True).start()
    host = Host()
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while not dismissed.is_set():
            request = connection.recv_bytes()
            busy.set()
            answer = host.answer(request)
            busy.clear()
            connection.send_bytes(answer)
    busy.clear()
    host.close()


class WorkerProcess:
    """The parent's side of a local worker."""

    def __init__(self) -> None:
        from joblib.externals.loky.backend import get_context

        context = get_context("loky")  # which, unlike "spawn", does not run the user's script again
        self.connection, their_connection = context.Pipe()
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (their_connection, their_lifeline, multiprocessing.get_start_method(allow_none=True))
        self._process = context.Process(target=_serve, args=arguments, daemon=True, env=_ONE_THREAD)
        self._process.start()
        their_connection.close()
        their_lifeline.close()
        self.sources: dict[str, Source] = {}
        """The user's modules that it may have imported."""
        _started.add(self)
        # Unlike atexit, this also runs in a multiprocessing child, and before daemons are terminated.
        self.end = multiprocessing.util.Finalize(
            self, _end, (self._process, self.connection, self._lifeline), exitpriority=0
        )

    @property
    def usable(self) -> bool:
        return not self.connection.closed and self._process.is_alive()

    def disconnect(self) -> None:
        self.connection.close()
        self._lifeline.close()

    def send(self, request: bytes) -> None:
        with suppress(ConnectionError):  # it has died, which receive reports
            self.connection.send_bytes(request)

    def receive(self) -> bytes:
        with suppress(EOFError, ConnectionError):
            while not self.connection.poll(SECONDS_BETWEEN_CHECKS) and self._process.is_alive():
                pass
            if self.connection.poll():
                return self.connection.recv_bytes()
        self.end()
        raise WorkerDiedError(f"A worker process died, with exit code {self._process.exitcode}.")


def _end(process: multiprocessing.Process, *pipes: Connection) -> None:
    """Let a worker close what it holds, and wait for it to end."""
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    while process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.005)  # join(timeout) waits on a pipe, which a simulator's child process may keep open
    process.terminate()
    process.join()


_started: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()
_idle: list[WorkerProcess] = []
"""Starting a process takes a second or two, so those that were released wait here for the next use."""


def _disown_processes() -> None:
    """After a fork the workers are still the parent's. The child starts its own."""
    for process in _started:
        process.disconnect()
    _idle.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_processes)


def take_process(caller: Caller) -> WorkerProcess:
    """Return an idle process that has no other version of the caller's modules, or else a new one."""
    sources = {name: snapshot.source for name, snapshot in caller.modules.items() if snapshot.source}
    while _idle:
        process = _idle.pop()
        if process.usable and all(sources.get(name) == source for name, source in process.sources.items()):
            break
        process.end()
    else:
        process = WorkerProcess()
    process.sources = sources
    return process


def give_back(process: WorkerProcess) -> None:
    """Keep a process that holds nothing for the next use."""
    _idle.append(process)
