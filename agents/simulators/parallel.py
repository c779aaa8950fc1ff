"""The process pool: local processes, or a Ray cluster.

:class:`Workers` keep environments between calls, for training and evaluation. :func:`run_tasks` runs
independent tasks that may crash or hang, for benchmarks. Either way a worker has the caller's working
directory, import path and own modules (:mod:`agents.base.user_modules`).
"""

import atexit
import faulthandler
import logging
import multiprocessing
import multiprocessing.connection
import multiprocessing.util
import os
import socket
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import cloudpickle

from agents.base import checks
from agents.simulators.worker import (
    SECONDS_BETWEEN_CHECKS,
    Caller,
    Closeable,
    Failure,
    Host,
    WorkerDiedError,
    WorkerProcess,
    decode_answer,
    encode_request,
    give_back,
    loads_in_caller,
    take_process,
    working_directory,
)

Item = TypeVar("Item")
Result = TypeVar("Result")
Deadline = Callable[[float | None], AbstractContextManager[object]]
"""``with deadline(seconds):`` ends a task's process if the block takes longer. None sets no deadline."""


@dataclass(frozen=True)
class Pool:
    """``workers`` local processes, or that many actors on the cluster at ``ray_address``."""

    workers: int = 1
    ray_address: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "workers", checks.count("workers", self.workers, at_most=10_000))

    @property
    def in_process(self) -> bool:
        """Whether no other process is used. A ``multiprocessing.Pool``'s workers may start none."""
        return self.ray_address is None and (self.workers == 1 or multiprocessing.current_process().daemon)


def _check_address(address: str) -> None:
    """Refuse a wrong address. Ray would try it for minutes, or take it as an order to start a cluster."""
    if address == "auto":
        return
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"A Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except OSError as error:
        raise ConnectionError(f"No Ray cluster answers at {address} ({error}). Start one first.") from error


def connect(address: str) -> ModuleType:
    """Join the Ray cluster at ``address`` unless already connected, and return the ``ray`` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = checks.require("ray", "ray", "Running on a cluster")
    if not ray.is_initialized():
        _check_address(str(address))
        ray.init(address=address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    return ray


def _close_actors(ray: ModuleType, actors: Sequence[Any]) -> list[bytes]:
    if not ray.is_initialized():
        return []
    return ray.get([actor.answer.remote(encode_request("close")) for actor in actors])


class Workers:
    """The workers of a pool, each with its own copy of ``held``.

    They are taken at the first call, and again at the first after :meth:`release`. Each time they get
    ``held`` and the user's modules as those are then. A copy is closed on release, or else when this object
    is dropped or the program ends.
    """

    def __init__(self, pool: Pool, held: Closeable) -> None:
        self.count = pool.workers
        self._address = pool.ray_address
        self._held = held
        self._processes: list[WorkerProcess] = []
        self._actors: list[Any] = []

    def call(self, function: Callable[..., Result], calls: Sequence[tuple[object, ...]]) -> list[Result]:
        """Run ``function(held, *calls[i])`` in worker ``i``, all at once, and return the results in order.

        An exception in a worker is raised here, with the worker's traceback as a note.
        """
        if len(calls) > self.count:
            raise ValueError(f"{len(calls)} calls cannot run at once on {self.count} workers.")
        directory = working_directory()
        requests = [encode_request("call", directory, function, *call) for call in calls]
        if self._address is not None:
            return self._call_actors(connect(self._address), requests)
        if not self._processes or self._processes[0].connection.closed:
            caller = Caller(same_machine=True)
            hold = encode_request("hold", caller, cloudpickle.dumps(self._held))
            self._processes = [take_process(caller) for _ in range(self.count)]
            self._exchange([hold] * self.count)
        return self._exchange(requests)

    def release(self) -> None:
        """Close the workers' copies, and let the workers go."""
        if self._actors:
            self._actors = []
            atexit.unregister(self._close_actors)
            for answer in self._close_actors() or ():
                decode_answer(answer)
        self._processes = [process for process in self._processes if process.usable]
        try:
            self._exchange([encode_request("close")] * len(self._processes))
        finally:
            while self._processes:
                give_back(self._processes.pop())

    def _exchange(self, requests: Sequence[bytes]) -> list[Any]:
        """Send each of the first processes its request, then gather the results."""
        processes = self._processes[: len(requests)]
        try:
            for process, request in zip(processes, requests, strict=True):
                process.send(request)
            answers = [process.receive() for process in processes]
        except BaseException as error:  # answers may be left in the pipes, so none can be used again
            for process in self._processes:
                process.disconnect()
            while self._processes:
                self._processes.pop().end()
            if isinstance(error, WorkerDiedError):
                error.add_note("Run with workers=1 to see why.")
            raise
        return [decode_answer(answer) for answer in answers]

    def _call_actors(self, ray: ModuleType, requests: Sequence[bytes]) -> list[Any]:
        if not self._actors:
            hold = encode_request("hold", Caller(same_machine=False), cloudpickle.dumps(self._held))
            host = ray.remote(max_restarts=3, max_task_retries=3, scheduling_strategy="SPREAD")(Host)
            self._actors = [host.remote(hold) for _ in range(self.count)]
            self._close_actors = multiprocessing.util.Finalize(self, _close_actors, (ray, self._actors))
            atexit.register(self._close_actors)  # after Ray's own handler, and so it runs before that
        pairs = zip(self._actors, requests, strict=False)
        answers = ray.get([actor.answer.remote(request) for actor, request in pairs])
        return [decode_answer(answer) for answer in answers]


@dataclass(frozen=True)
class TaskResult(Generic[Result]):
    """The last value that a task yielded, if any, and what stopped it, if it did not reach its end.

    A missed deadline is a ``TimeoutError`` whose message is where the task was stuck.
    """

    value: Result | None
    error: BaseException | None


class _Task:
    """A task in its worker, advanced one ``yield`` at a time."""

    def __init__(self, pickled: bytes, stacks: Path) -> None:
        self._pickled = pickled
        self._stacks = stacks
        self._steps: Iterator[object] | None = None

    def advance(self) -> bytes | None:
        """Return the next value as its pickle, or None at the end."""
        if self._steps is None:
            function, item = cloudpickle.loads(self._pickled)
            self._steps = function(item, self._deadline)
        for value in self._steps:
            return cloudpickle.dumps(value)
        return None

    @contextmanager
    def _deadline(self, seconds: float | None) -> Iterator[None]:
        """Write down where the process is stuck and end it, even from within compiled code."""
        with self._stacks.open("w") as stacks:
            if seconds is not None:
                faulthandler.dump_traceback_later(seconds, exit=True, file=stacks)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()

    def close(self) -> None:
        if isinstance(self._steps, Generator):
            self._steps.close()
        self._stacks.unlink(missing_ok=True)


class _RunningTask:
    """A task on a local process of its own, so that when the process dies it takes only that task with it."""

    def __init__(self, caller: Caller, pickled: bytes) -> None:
        self.process = take_process(caller)
        self.value: bytes | None = None
        self.error: BaseException | None = None
        descriptor, name = tempfile.mkstemp(prefix="safe-envs-")
        os.close(descriptor)
        self._stacks = Path(name)
        self._advance = encode_request("call", caller.directory, _Task.advance)
        self._send(encode_request("hold", caller, cloudpickle.dumps(_Task(pickled, self._stacks))))

    def _send(self, request: bytes) -> None:
        self._awaited = request
        self.process.send(request)

    def receive(self) -> bool:
        """Wait for the worker's answer, and ask for the next value. Return whether the task has ended."""
        try:
            value = decode_answer(self.process.receive())
        except (Exception, SystemExit) as error:
            stacks = self._stacks.read_text(errors="replace") if self._stacks.exists() else ""
            self.error = TimeoutError(stacks) if stacks else error
            self.stop()
            return True
        if value is None and self._awaited is self._advance:
            self._stacks.unlink(missing_ok=True)
            give_back(self.process)
            return True
        self.value = value
        self._send(self._advance)
        return False

    def stop(self) -> None:
        self.process.end()
        self._stacks.unlink(missing_ok=True)


def run_tasks(
    pool: Pool, function: Callable[[Item, Deadline], Iterator[Result]], items: Sequence[Item]
) -> Generator[tuple[Item, TaskResult[Result]], None, None]:
    """Run ``function(item, deadline)`` for each item in a worker process, and yield the results as they come.

    The function is a generator, and the last value that it yields is its result. So what it has achieved
    outlives a later crash or hang. On Ray a task takes one of the cluster's processors, whatever
    ``pool.workers`` is, and runs again if its process or its node dies before it has yielded.
    """
    if pool.ray_address is not None:
        yield from _run_tasks_on_ray(connect(pool.ray_address), function, items)
        return
    caller = Caller(same_machine=True)
    waiting = deque(items)
    running: dict[_RunningTask, Item] = {}
    try:
        while waiting or running:
            while waiting and len(running) < pool.workers:
                item = waiting.popleft()
                running[_RunningTask(caller, cloudpickle.dumps((function, item)))] = item
            connections = [task.process.connection for task in running]
            ready = multiprocessing.connection.wait(connections, SECONDS_BETWEEN_CHECKS)
            for task in list(running):
                if (task.process.connection in ready or not task.process.usable) and task.receive():
                    yield running.pop(task), TaskResult(_unpickled(task.value), task.error)
    finally:
        for task in running:
            task.process.disconnect()  # all first, so that they wind down together
        for task in running:
            task.stop()


def _unpickled(value: bytes | None) -> Any:
    return None if value is None else loads_in_caller(value)


def _run_on_node(caller: Caller, pickled: bytes) -> tuple[bytes | None, Failure | None]:
    """Run a task in a child of one of Ray's processes, which can then tell a crash from a missed deadline."""
    task = _RunningTask(caller, pickled)
    while not task.receive():
        pass
    if isinstance(task.error, WorkerDiedError) and task.value is None:
        raise task.error
    return task.value, None if task.error is None else Failure(task.error)


def _run_tasks_on_ray(
    ray: ModuleType, function: Callable[[Item, Deadline], Iterator[Result]], items: Sequence[Item]
) -> Iterator[tuple[Item, TaskResult[Result]]]:
    caller = ray.put(Caller(same_machine=False))
    remote = ray.remote(num_cpus=1, max_retries=3, retry_exceptions=[WorkerDiedError])(_run_on_node)
    running = {remote.remote(caller, cloudpickle.dumps((function, item))): item for item in items}
    try:
        while running:
            (reference,), _ = ray.wait(list(running))
            try:
                value, failure = ray.get(reference)
                result = TaskResult(_unpickled(value), None if failure is None else failure.exception())
            except ray.exceptions.RayError as error:
                result = TaskResult(None, error)
            yield running.pop(reference), result
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
