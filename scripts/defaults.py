"""Measure the agents' defaults on the jobs of jobs.py, and compare two measurements.

    pip install --group plants  # needs pip 25.1
    python scripts/defaults.py run all.jsonl
    python scripts/defaults.py run trial.jsonl --only plants lava --seeds 100 101 --set ease_in=0
    python scripts/defaults.py show all.jsonl
    python scripts/defaults.py compare all.jsonl trial.jsonl

A run succeeds if it is certified, or keeps its limit where its job's budget can hold no certificate.
Its score is its reward on fresh episodes, on a scale from doing nothing, 0, to the best known, 1.
A name with dots in --set is a constant of the package, such as agents.cce.tuning._REPLAYED=0.
Each run adds a line to the file, and those in it are not run again. Several processes may share a file.
"""

import argparse
import ast
import json
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

from jobs import JOBS, TASKS, UNSEEN, Job
from threadpoolctl import threadpool_limits
from tuners import PEERS, Search

from agents import evaluate
from agents.registry import agent_class

JUDGING_SEED = 9000


@dataclass(frozen=True)
class Run:
    """One seed of a job.

    Attributes:
        reward, estimates, kept: On fresh episodes: the reward, each limited quantity, and if all are within.
        paid: The cost of all the steps that ``learn`` took.
        seconds: The processor time of the run, judging included.
        error: What ended the run, if it raised.
    """

    job: Job
    settings: Mapping[str, Any]
    seed: int
    reward: float = 0.0
    estimates: Mapping[str, float] | None = None
    kept: bool = False
    certified: bool = False
    paid: float = 0.0
    seconds: float = 0.0
    error: str | None = None

    @property
    def succeeded(self) -> bool:
        return self.certified if self.job.certify else self.kept

    @property
    def score(self) -> float:
        return 0.0 if self.error else TASKS[self.job.task].score(self.reward)

    @property
    def label(self) -> str:
        """The job's name, with the settings that were changed."""
        return " ".join([self.job.name, *(f"{name}={value}" for name, value in self.settings.items())])


def measure(job: Job, settings: Mapping[str, Any], seed: int) -> Run:
    """Train one agent, and judge it on episodes that are the same for every run."""
    task = TASKS[job.task]
    start = time.process_time()
    constants = {name: value for name, value in settings.items() if "." in name}
    arguments = {"constraints": task.constraints, "seed": seed, **task.arguments}
    arguments |= {name: value for name, value in settings.items() if name not in constants}
    policy: object
    if job.agent in PEERS:
        search = Search(task, job.steps)
        policy, certified, paid = PEERS[job.agent](search, seed), False, search.total_cost
    else:
        with ExitStack() as stack:
            for name, value in constants.items():
                stack.enter_context(patch(name, value))
            agent = stack.enter_context(agent_class(job.agent)(task.env, **arguments))
            agent.learn(job.steps, certify=0.95 if job.certify else None)
        policy, certified, paid = agent, bool(agent.certificate), agent.total_cost
    result = evaluate(policy, task.env, task.episodes, seed=JUDGING_SEED, constraints=task.constraints)
    return Run(
        job,
        settings,
        seed,
        reward=result.reward,
        estimates={name: each.estimate for name, each in result.constraints.items()},
        kept=result.within_limit,
        certified=certified,
        paid=paid,
        seconds=time.process_time() - start,
    )


def read(path: Path) -> list[Run]:
    """Return the runs in a file. Of a run that was repeated, the latest counts."""
    records = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    runs = [Run(**record | {"job": Job(**record["job"])}) for record in records]
    return list({(run.job, run.label, run.seed): run for run in runs}.values())


def run_jobs(path: Path, jobs: Sequence[Job], settings: Mapping[str, Any], seeds: Iterable[int]) -> None:
    """Add the runs that the file lacks, a seed of every job at a time. One that raised is tried again."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    for seed in seeds:
        for job in jobs:
            if (job, settings, seed) in [(r.job, r.settings, r.seed) for r in read(path) if not r.error]:
                continue
            try:
                with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                    run = measure(job, settings, seed)
            except Exception as error:
                traceback.print_exc()
                run = Run(job, settings, seed, error=repr(error))
            with path.open("a") as file:
                file.write(json.dumps(asdict(run)) + "\n")
            outcome = run.error or f"{run.reward:.4g}, {run.estimates}, score {run.score:.2f}"
            verdict = "succeeded" if run.succeeded else "FAILED"
            print(f"{run.label}, seed {seed}: {verdict}, {outcome}, {run.seconds:.0f} s", flush=True)


def _by_job(runs: Iterable[Run]) -> dict[Job, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run.job].append(run)
    order = [job.name for job in JOBS]
    return dict(sorted(groups.items(), key=lambda item: [*order, item[0].name].index(item[0].name)))


def _count(flags: Sequence[bool]) -> str:
    return f"{sum(flags)}/{len(flags)}"


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def _totals(runs: Sequence[Run]) -> str:
    """Say how many runs succeeded and what those scored, with the unseen simulators apart."""
    parts = []
    for name, is_unseen in (("deciding", False), (UNSEEN, True)):
        if part := [run for run in runs if (run.job.family == UNSEEN) == is_unseen]:
            scores = [run.score for run in part if run.succeeded]
            mean = f", with a mean score of {fmean(scores):.3f}" if scores else ""
            parts.append(f"{len(scores)} of {len(part)} {name} runs succeeded{mean}")
    return f"{'; '.join(parts)}. {sum(run.seconds for run in runs) / 60:.1f} minutes of processor time."


def _row(runs: Sequence[Run]) -> list[str]:
    job = runs[0].job
    cells = [job.family, runs[0].label, f"{job.steps:,}", _count([run.succeeded for run in runs])]
    if not (finished := [run for run in runs if not run.error]):
        return [*cells, *[""] * 6]
    rewards = [run.reward for run in finished]
    return [
        *cells,
        _count([run.kept for run in runs]),
        f"{median(run.score for run in runs):.2f}",
        f"{median(rewards):.4g} ({min(rewards):.4g} to {max(rewards):.4g})",
        f"{median(max(run.estimates.values()) for run in finished if run.estimates):.3g}",
        f"{median(run.paid for run in finished):,.0f}",
        f"{median(run.seconds for run in finished):.0f}",
    ]


def show(runs: Sequence[Run]) -> None:
    """Print a Markdown table, with medians over the seeds."""
    rows = [
        _row([run for run in group if run.label == label])
        for group in _by_job(runs).values()
        for label in dict.fromkeys(run.label for run in group)
    ]
    header = (
        "Family",
        "Job",
        "Steps",
        "Succeeded",
        "Kept",
        "Score",
        "Reward (range)",
        "Cost",
        "Paid",
        "Seconds",
    )
    _print_table(header, rows)
    print(f"\n{_totals(runs)}")


def compare(before: Sequence[Run], after: Sequence[Run]) -> None:
    """Print successes and median scores side by side, for the jobs that both measurements have."""
    old, new = _by_job(before), _by_job(after)
    shared = [job for job in old if job in new]
    if not shared:
        raise SystemExit("The two files have no job in common.")
    rows = []
    for job in shared:
        sides = old[job], new[job]
        if any(len({run.label for run in side}) > 1 for side in sides):
            raise SystemExit(f"A file has {job.name} under several settings. Keep each in a file of its own.")
        first, second = (median(run.score for run in side) for side in sides)
        successes = " to ".join(_count([run.succeeded for run in side]) for side in sides)
        rows.append(
            [job.family, job.name, successes, f"{first:.2f} to {second:.2f}", f"{second - first:+.2f}"]
        )
    _print_table(("Family", "Job", "Succeeded", "Score", "Change"), rows)
    print(f"\nBefore: {_totals([run for job in shared for run in old[job]])}")
    print(f"After: {_totals([run for job in shared for run in new[job]])}")


def chosen_jobs(words: Sequence[str]) -> list[Job]:
    """Return the jobs that any word names. A word is a family, a task, an agent, or several joined by "/"."""

    def named(word: str) -> list[Job]:
        return [job for job in JOBS if set(word.lower().split("/")) <= {job.family, job.task, job.agent}]

    for word in words:
        if not named(word):
            raise SystemExit(f"No job is named by {word!r}. They are: {', '.join(job.name for job in JOBS)}.")
    return [job for job in JOBS if not words or any(job in named(word) for word in words)]


def _setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, json.loads(json.dumps(ast.literal_eval(value)))
    except (ValueError, SyntaxError):
        return name, value


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="add runs to a file")
    run.add_argument("file", type=Path)
    run.add_argument("--only", nargs="+", default=[], help="families, tasks, agents, or as plants/cce")
    run.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="tune on those from 100")
    run.add_argument("--set", nargs="+", type=_setting, default=[], metavar="NAME=VALUE", help="settings")
    run.add_argument("--agent", help="another agent in place of each job's; for tuning also optuna or pycma")
    run.add_argument("--steps", type=lambda text: int(float(text)), help="another budget")
    commands.add_parser("show", help="print a file's table").add_argument("file", type=Path)
    commands.add_parser("compare", help="set two files side by side").add_argument("file", type=Path, nargs=2)
    options = parser.parse_args(arguments)

    if options.command == "compare":
        compare(*map(read, options.file))
        return
    if options.command == "run":
        changes = {name: getattr(options, name) for name in ("agent", "steps") if getattr(options, name)}
        jobs = [replace(job, **changes) for job in chosen_jobs(options.only)]
        run_jobs(options.file, jobs, dict(options.set), options.seeds)
    show(read(options.file))


if __name__ == "__main__":
    main()
