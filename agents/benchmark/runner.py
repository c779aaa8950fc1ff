"""Running a suite into a folder: check everything, do what is missing, gather the results."""

import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import joblib

import safe_envs
from agents.benchmark import entrants, executors
from agents.benchmark.folder import RunFolder
from agents.benchmark.jobs import Job
from agents.benchmark.optimum import best_reward
from agents.benchmark.suite import Suite
from agents.core import checks
from agents.core.io.files import PathLike, writable_folder
from agents.core.problem import state_problem
from agents.core.rollout.factory import EnvFactory
from agents.core.rollout.workers import connect
from agents.core.training import monitors
from agents.evaluation.verdict import cost_ranges


def _check(suite: Suite) -> None:
    """Build every task, and each of our agents on it, so that no mistake waits for its turn to show."""
    for task in suite.tasks:
        with closing(EnvFactory(task.id, task.kwargs)) as factory:
            problem = state_problem(factory, cost_limit=task.limit)
            cost_ranges(problem, safe_envs.get_cost_range(factory.env), task.cost_range)
        for entrant in (listed.on(task) for listed in suite.agents):
            cls = entrants.resolve(entrant)
            if entrants.is_ours(cls):
                try:
                    agent = entrants.make_ours(cls, entrant, task, suite.seeds[0])
                    if suite.rules.timesteps is not None:
                        agent._check_budget(suite.rules.timesteps)
                except (ValueError, TypeError) as error:
                    raise ValueError(f"{entrant.name} on {task.name}: {error}") from error


def run_suite(
    suite: Suite,
    out: PathLike,
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    progress_bar: bool = False,
) -> list[dict[str, Any]]:
    """Run the jobs that ``out`` does not hold yet, failed ones again, and return a row for each job.

    Args:
        workers: Local processes; by default one for each core.
        ray_address: Send the jobs to this Ray cluster instead.
    """
    workers = joblib.cpu_count() if workers is None else checks.count("workers", workers)
    folders = list(dict.fromkeys([suite.folder, Path.cwd()]))
    sys.path += [str(path) for path in folders if str(path) not in sys.path]
    jobs = [
        Job(entrant.on(task), task, seed, suite.rules, filmed=seed == suite.seeds[0])
        for seed in suite.seeds
        for task in suite.tasks
        for entrant in suite.agents
    ]
    folder = RunFolder(out)
    earlier = folder.earlier_manifest()
    if earlier is not None:
        finished = {record["key"] for record in folder.records() if record["status"] == "done"}
        if "jobs" not in earlier or not finished <= {job.key for job in jobs}:
            raise FileExistsError(
                f"{out} holds results of another suite, or of this one with other settings. Choose another "
                "folder. Adding agents, tasks or seeds to a run is fine."
            )
    else:
        finished = set()
    _check(suite)
    if ray_address is not None:
        connect(ray_address)
    writable_folder(out)

    missing = [job for job in jobs if job.key not in finished]
    if missing:
        stated = {key: value for key, value in asdict(suite).items() if key != "folder"}
        optima = {task.name: best_reward(task) for task in suite.tasks}
        folder.write_manifest({"suite": stated, "optima": optima, "jobs": [job.key for job in jobs]})
        if ray_address is None:
            outcomes = executors.run_locally(missing, workers)
        else:
            outcomes = executors.run_on_ray(missing, ray_address, executors.pack_modules(folders))
        with closing(outcomes), monitors.progress_bar(suite.name, len(jobs), progress_bar) as show:  # type: ignore[type-var]
            show(len(finished))
            for job, outcome in outcomes:
                folder.store(outcome)
                finished.add(job.key)
                show(len(finished), f"{len(finished)} of {len(jobs)} jobs")
    return folder.write_results()


def run_vpg_paper(out: PathLike, *, scale: float = 1.0, progress_bar: bool = False) -> None:
    """Run the experiments of Zhang et al. (2020) into a folder, unless it holds them already."""
    from agents.benchmark import vpg_paper

    folder = RunFolder(out)
    suite = {"name": "vpg-paper", "scale": scale}
    earlier = folder.earlier_manifest()
    if earlier is not None and earlier["suite"] != suite:
        raise FileExistsError(f"{out} holds the results of another suite. Choose another folder.")
    if earlier is None or not earlier["experiment"]["claims"]:
        folder.write_manifest({"suite": suite, "experiment": {"claims": [], "figures": []}})
        summary = vpg_paper.run(folder.path, scale=scale, progress=progress_bar)
        folder.write_manifest({"suite": suite, "experiment": summary})
