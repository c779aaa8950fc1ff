"""Run a suite into a folder: check everything, plan what is missing, run it, and gather the results."""

import json
import sys
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import joblib

from agents.base import checks
from agents.base.files import PathLike, locked_folder, to_json, write_csv, write_json
from agents.base.progress import show_progress_bar
from agents.benchmark import preflight
from agents.benchmark.folder import BenchmarkFolder, JobOutput, Manifest, Record
from agents.benchmark.jobs import failed, run_jobs, timed_out
from agents.benchmark.optimum import add_optima
from agents.benchmark.specs import Job, Suite, Table, show
from agents.benchmark.summary import result_rows
from agents.simulators.parallel import Pool, connect
from agents.training import logger


def run_suite(
    suite: Suite,
    out: PathLike,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress_bar: bool = False,
) -> list[Table]:
    """Run the jobs that ``out`` does not hold yet, and failed ones again.

    Args:
        suite: From :func:`read_suite`.
        out: The run folder. It keeps the other agents, tasks and seeds of a suite of the same name.
        workers: Local processes; by default one for each core.
        ray_address: Send the jobs to this Ray cluster instead.

    Returns:
        The suite's rows of ``results.json``, one for each job: ``task``, ``agent``, ``seed``, ``status``, and
        ``reward``, ``cost``, ``within_limit`` and ``certified`` on fresh episodes, among others.

    Raises:
        FileExistsError: The folder holds something else, or another command is writing to it.
    """
    pool = Pool(joblib.cpu_count() if workers is None else workers, ray_address)
    if suite.tensorboard:
        checks.require("tensorboard", "baselines", "Writing TensorBoard's files")
    folders = list(dict.fromkeys([suite.folder, Path.cwd()]))
    sys.path += [str(path) for path in folders if str(path) not in sys.path]
    folder = BenchmarkFolder(out)
    folder.check_usable()
    jobs = _jobs(suite, folders)
    finished = {record.key for record in _kept_records(folder, suite, jobs) if record.status == "done"}
    unchecked = [job for job in jobs if job.key not in finished and job.env_kwargs is not None]
    for job in {(job.task.name, job.spec.name): job for job in unchecked}.values():
        preflight.check_agent(job)
    if ray_address is not None:
        connect(ray_address)

    with locked_folder(folder.path):
        planned = _plan(folder, suite, jobs)
        missing = [job for job in jobs if planned[job.key].status != "done"]
        with (
            closing(_run(missing, pool)) as outputs,
            show_progress_bar(suite.name, len(jobs), progress_bar) as show_progress,
        ):
            show_progress(len(jobs) - len(missing))
            for ended, (record, files) in enumerate(outputs, len(jobs) - len(missing) + 1):
                folder.store(JobOutput(replace(record, position=planned[record.key].position), files))
                if suite.tensorboard:
                    _write_tensorboard(folder, record.key)
                show_progress(ended, f"{ended} of {len(jobs)} jobs")
        if suite.tensorboard:
            for job in jobs:
                _write_tensorboard(folder, job.key)
        rows = _write_results(folder)
    return [rows[job.key] for job in jobs]


def _jobs(suite: Suite, folders: Sequence[Path]) -> list[Job]:
    """List the jobs seed by seed, so that an unfinished run compares like with like."""
    by_seed: dict[int, list[Job]] = {}
    for task in suite.tasks:
        seeds = suite.seeds_on(task)
        job = Job(suite.agents[0], task, seeds[0], suite.protocol.on(task), timeout=suite.timeout)
        try:
            env_kwargs, files = preflight.read_task(task, folders, job.training_timeout)
        except preflight.Stuck:  # its jobs will fail, and the others run
            env_kwargs, files = None, {}
        for seed in seeds:
            filmed = suite.gifs and seed == seeds[0]
            job = replace(job, seed=seed, env_kwargs=env_kwargs, files=files, filmed=filmed)
            by_seed.setdefault(seed, []).extend(replace(job, spec=spec) for spec in suite.agents)
    return [job for jobs in by_seed.values() for job in jobs]


def _kept_records(folder: BenchmarkFolder, suite: Suite, jobs: Sequence[Job]) -> list[Record]:
    """Return the folder's records that stay beside the suite's jobs. All finished ones do.

    Raises:
        FileExistsError: A name would come to mean two things.
    """

    def refusal(reason: str) -> FileExistsError:
        return FileExistsError(
            f"{folder.path} holds results of another suite, or of this one with other settings: {reason}. "
            "Choose another folder. Adding agents, tasks or seeds to a run is fine."
        )

    manifest = folder.manifest() or Manifest(suite.name)
    if manifest.experiment:
        raise refusal(f"it is {manifest.name}")
    keys = {job.key for job in jobs}
    by_task = {job.task.name: job for job in jobs}
    by_agent = {job.spec.name: job for job in jobs}
    kept = []
    for record in folder.records(jobs):
        same_task, same_agent = by_task.get(record.task), by_agent.get(record.agent)
        is_stated = same_task is not None and same_agent is not None
        conflict = _conflict(record, same_task, same_agent)
        if conflict is None and not is_stated and manifest.name != suite.name:
            conflict = f"it is {manifest.name}"
        if conflict is not None and record.status == "done":
            raise refusal(conflict)
        is_withdrawn = record.status == "pending" and is_stated and record.key not in keys  # fewer seeds now
        if conflict is None and not is_withdrawn:
            kept.append(record)
    return kept


def _conflict(record: Record, same_task: Job | None, same_agent: Job | None) -> str | None:
    """Say how the suite's task or agent of a record's name differs from the record's, if it does."""
    old = record.job
    if same_task is not None and same_task.env_kwargs is not None:
        for argument, content in old.files.items():
            if same_task.files.get(argument) != content:
                return f"the file {old.task.kwargs[argument]} of {record.task} has changed since they ran"
    if same_task is not None and same_agent is not None:
        if replace(same_task, spec=same_agent.spec, seed=old.seed).key != record.key:
            return f"{record.agent} on {record.task} has changed"
    elif same_task is not None:
        if same_task.protocol != old.protocol or not _alike(same_task.task.identity(), old.task.identity()):
            return f"the task {record.task}, its budget or its evaluation has changed"
    elif same_agent is not None:
        new_agent, old_agent = (replace(job.spec, per_task={}).identity() for job in (same_agent, old))
        if not _alike(new_agent, old_agent):
            return f"the agent {record.agent} has changed"
    return None


def _alike(stated: Table, stored: Table) -> bool:
    return json.loads(to_json(stated)) == json.loads(to_json(stored))


def _plan(folder: BenchmarkFolder, suite: Suite, jobs: Sequence[Job]) -> dict[str, Record]:
    """Give each job a file, drop the unfinished ones that the suite replaces, and return all by key."""
    planned = {record.key: record for record in _kept_records(folder, suite, jobs)}
    manifest = replace(folder.manifest() or Manifest(suite.name), name=suite.name, x_axis=suite.x_axis)
    manifest.published |= {task.name: [asdict(entry) for entry in task.published] for task in suite.tasks}
    solved = {record.task for record in planned.values() if record.status == "done"} & manifest.optima.keys()
    tasks = {job.task.name: job.effective_task for job in jobs if job.env_kwargs is not None}
    all_tasks = {record.task: record.job.task for record in planned.values()} | tasks
    add_optima(
        manifest, [task for task in tasks.values() if task.name not in solved], list(all_tasks.values())
    )
    folder.write_manifest(manifest)

    stored = {record.key for record in folder.records()}
    for key in stored - planned.keys():
        folder.job_file(key, ".json").unlink()
    next_position = max((record.position + 1 for record in planned.values()), default=0)
    for position, job in enumerate(jobs, next_position):
        planned.setdefault(job.key, Record(job.key, job, position=position))
    for key in planned.keys() - stored:
        folder.store(JobOutput(planned[key]))
    return planned


def _run(jobs: Sequence[Job], pool: Pool) -> Generator[JobOutput, None, None]:
    for job in jobs:
        if job.env_kwargs is None:
            yield failed(job, timed_out(job, "The environment hung before its second step."))
    yield from run_jobs([job for job in jobs if job.env_kwargs is not None], pool)


def _write_results(folder: BenchmarkFolder) -> dict[str, Table]:
    """Write ``results.json`` and ``results.csv``, and return their rows by key."""
    records = [record for record in folder.records() if record.status != "pending"]
    rows = result_rows(records)
    write_json(folder.path / "results.json", rows)
    cells = [{k: show(v) if isinstance(v, list | dict) else v for k, v in row.items()} for row in rows]
    write_csv(folder.path / "results.csv", cells)
    return {record.key: row for record, row in zip(records, rows, strict=True)}


def _write_tensorboard(folder: BenchmarkFolder, key: str) -> None:
    """Write from the stored history, so that it needs no shared disk and can be asked for afterwards."""
    target = folder.path / "tensorboard" / key
    if target.exists() or not (history := folder.history(key)):
        return
    with tempfile.TemporaryDirectory(prefix=".tensorboard-", dir=folder.path) as draft:
        with logger.tensorboard_log(Path(draft), 0) as log:
            for row in history:
                log(row)
        target.parent.mkdir(exist_ok=True)
        Path(draft, "tensorboard").rename(target)
