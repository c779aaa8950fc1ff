"""Where jobs run: in local processes, or on a Ray cluster. Outcomes come back as they finish."""

import hashlib
import io
import os
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from agents.benchmark.jobs import Job, Outcome, failed, run_job
from agents.core.rollout.workers import connect

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def _end_with_parent(parent: int) -> None:
    """Keep a worker from training on after the command was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _new_worker() -> Any:
    return ProcessPoolExecutor(1, env=_ONE_THREAD, initializer=_end_with_parent, initargs=(os.getpid(),))


def run_locally(jobs: Sequence[Job], workers: int) -> Iterator[tuple[Job, Outcome]]:
    """Each worker is a pool of its own, so that a process that dies takes only its own job with it."""
    waiting = list(reversed(jobs))
    idle = [_new_worker() for _ in range(min(workers, len(jobs)))]
    running: dict[Any, tuple[Job, Any]] = {}
    try:
        while waiting or running:
            while waiting and idle:
                job, worker = waiting.pop(), idle.pop()
                running[worker.submit(run_job, job)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                error = future.exception()
                if isinstance(error, KeyboardInterrupt):
                    raise error
                if error is not None:
                    worker.shutdown(kill_workers=True)
                idle.append(worker if error is None else _new_worker())
                yield job, future.result() if error is None else failed(job, error)
    finally:
        for worker in [*idle, *(worker for _, worker in running.values())]:
            worker.shutdown(kill_workers=True)


def pack_modules(folders: Sequence[Path]) -> bytes:
    """A zip of the user's imported modules that lie in these folders, for machines that lack them."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, module in sorted(sys.modules.items()):
            file = Path(getattr(module, "__file__", None) or "")
            if file.suffix != ".py" or name.partition(".")[0] in ("agents", "safe_envs"):
                continue
            inner = name.replace(".", "/") + ("/__init__.py" if file.stem == "__init__" else ".py")
            if any(folder / inner == file for folder in folders):
                archive.write(file, inner)
    return buffer.getvalue()


_unpacked: dict[str, Any] = {}


def _run_with_modules(job: Job, modules: bytes) -> Outcome:
    digest = hashlib.sha256(modules).hexdigest()
    if digest not in _unpacked:
        _unpacked[digest] = tempfile.TemporaryDirectory()
        zipfile.ZipFile(io.BytesIO(modules)).extractall(_unpacked[digest].name)
        sys.path.insert(0, _unpacked[digest].name)
    return run_job(job)


def run_on_ray(jobs: Sequence[Job], address: str, modules: bytes) -> Iterator[tuple[Job, Outcome]]:
    """One processor for each job. Ray runs a job again elsewhere if its worker or its node dies."""
    ray = connect(address)
    remote = ray.remote(num_cpus=1, max_retries=3)(_run_with_modules)
    running = {remote.remote(job, modules): job for job in jobs}
    try:
        while running:
            (reference,), _ = ray.wait(list(running))
            job = running.pop(reference)
            try:
                outcome = ray.get(reference)
            except ray.exceptions.RayError as error:
                outcome = failed(job, error)
            yield job, outcome
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
