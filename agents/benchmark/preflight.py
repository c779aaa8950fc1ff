"""Before any job runs: read the files that tasks name, and build each task and each of our agents."""

import hashlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import safe_envs
from agents.benchmark import training
from agents.benchmark.jobs import make_scorer
from agents.benchmark.specs import Job, Table, Task, digest
from agents.benchmark.task_env import EvaluationEnv
from agents.evaluation.ranges import cost_ranges
from agents.rollouts.problem import state_problem
from agents.simulators.cases import Cases
from agents.simulators.envs import EnvFactory


class Stuck(BaseException):
    """An environment did not answer in time. Not an Exception, so that its own handlers let it pass."""


@contextmanager
def _alarm(seconds: float | None) -> Iterator[None]:
    """Raise :class:`Stuck` after that long, where the system has an alarm to give."""
    usable = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if seconds is None or not usable:
        yield
        return

    def ring(*_: object) -> None:
        raise Stuck

    handler, timer = signal.signal(signal.SIGALRM, ring), signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _named_file(value: object, folders: Sequence[Path]) -> Path | None:
    """Return the file that an argument names. Text counts as a name only if it has a suffix or a folder."""
    if not isinstance(value, str | os.PathLike):
        return None
    path = Path(value)
    if isinstance(value, str) and not (path.suffix or len(path.parts) > 1):
        return None
    # Unlike Path.is_file, this takes any text, such as a whole map, without raising.
    found = [folder / path for folder in folders if os.path.isfile(folder / path)]  # noqa: PTH113
    if len(found) > 1 and not found[0].samefile(found[1]) and found[0].read_bytes() != found[1].read_bytes():
        raise ValueError(f"{value} could be {found[0]} or {found[1]}, which differ. Give its full path.")
    return found[0] if found else None


def read_task(task: Task, folders: Sequence[Path], timeout: float | None) -> tuple[Table, dict[str, str]]:
    """Build and check the task. Returns a job's ``env_kwargs`` and ``files``.

    Raises:
        Stuck: The environment hangs as it is made, or in its first step.
    """
    paths = {name: path for name, value in task.kwargs.items() if (path := _named_file(value, folders))}
    kwargs = task.kwargs | {k: str(p) if isinstance(task.kwargs[k], str) else p for k, p in paths.items()}
    with _alarm(timeout), closing(EnvFactory(task.id, kwargs, Cases(task.scenarios))) as factory:
        problem = state_problem(factory, cost_limit=task.limit, constraints=task.built_constraints())
        cost_ranges(problem, safe_envs.get_cost_range(factory.env), task.cost_range)
        if task.scored_by != "reward":
            make_scorer(replace(task, kwargs=kwargs)).close()
    inlined = safe_envs.inline_files(task.id, kwargs)
    if digest(inlined) != digest(safe_envs.inline_files(task.id, kwargs)):
        raise ValueError(f"{task.name} draws a new world each time it is made. State one in its kwargs.")
    files = {}
    for name, path in paths.items():
        if not isinstance(inlined[name], str | os.PathLike):
            files[name] = digest(inlined[name])
        else:  # the environment wants the path, and reads it anew in each job
            with path.open("rb") as file:
                files[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return inlined, files


def check_agent(job: Job) -> None:
    """Raise now what the job would raise for a mistaken name, setting, wrapper or budget."""
    spec, task = job.effective_spec, job.effective_task
    cls = training.resolve(spec)
    try:
        if spec.wrappers:
            EvaluationEnv(spec, task).close()
        if training.is_ours(cls):
            with training.make_ours(cls, spec, task, job.seed) as agent:
                if job.protocol.timesteps is not None:
                    agent.check_budget(job.protocol.timesteps)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{spec.name} on {task.name}: {error}") from error
