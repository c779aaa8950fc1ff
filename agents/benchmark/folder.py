"""A benchmark's run folder, which ``docs/formats.md`` describes.

The job files are the one truth: each states its job, and how far that has got. The manifest adds only what a
report shows beside the results, and can be made again.
"""

import csv
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Literal, NamedTuple

from agents.base import archive
from agents.base.files import PathLike, replacing, write_json
from agents.benchmark.curves import Curve, Violation, learning_curve, training_violation
from agents.benchmark.specs import AgentSpec, Job, Protocol, Table, Task
from agents.training.logger import Row

FORMAT = "safe-envs benchmark"
FORMAT_VERSION = 3
MANIFEST = "benchmark.json"
_KEY = re.compile(r"[a-z0-9-]+_[a-z0-9-]+_\d+_[0-9a-f]{8}")
_REPORTED = {"results.csv", "results.json", "report.html", "figures", "table.md", "table.tex"}


@dataclass(frozen=True)
class Record:
    """A job and its result: the content of ``jobs/KEY.json``.

    Attributes:
        position: Jobs are listed in the order in which they were first planned.
        release: The format of the release that ran it. Seeds of different releases are never averaged.
        method, settings, versions: What really ran, with which settings and which packages.
        training_cost: All the cost paid while learning.
        evaluation: :meth:`Evaluation.to_dict` of the returned policy on fresh episodes.
    """

    key: str
    job: Job
    status: Literal["pending", "failed", "done"] = "pending"
    position: int = 0
    release: int = FORMAT_VERSION
    method: str | None = None
    settings: Table = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    timesteps: int | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    training_cost: float | None = None
    violation: Violation | None = None
    evaluation: Table = field(default_factory=dict)
    curve: Curve = field(default_factory=dict)
    error: str | None = None
    traceback: str | None = None
    note: str | None = None

    @property
    def task(self) -> str:
        return self.job.task.name

    @property
    def agent(self) -> str:
        return self.job.spec.name

    def to_json(self) -> Table:
        job = self.job
        stated = {"agent": asdict(job.spec), "task": asdict(job.task), "protocol": asdict(job.protocol)}
        del stated["task"]["published"]  # the manifest has them
        stored = {"key": self.key, "task": self.task, "agent": self.agent, "seed": job.seed}
        stored |= {item.name: getattr(self, item.name) for item in fields(self)}
        stored |= {"job": stated, "files": job.files, "violation": self.violation and asdict(self.violation)}
        return {name: value for name, value in stored.items() if value is not None and value != {}}

    @classmethod
    def from_json(cls, stored: Table) -> "Record":
        stated = stored["job"]
        spec = AgentSpec(**stated["agent"])
        task = Task(**stated["task"] | {"published": []})
        job = Job(spec, task, stored["seed"], Protocol(**stated["protocol"]), files=stored.get("files", {}))
        violation = Violation(**stored["violation"]) if "violation" in stored else None
        known = {item.name: stored[item.name] for item in fields(cls) if item.name in stored}
        return replace(cls(**known), job=job, violation=violation)


class JobOutput(NamedTuple):
    """What a job sends back: its record, and the content of its other files by suffix."""

    record: Record
    files: Mapping[str, bytes] = {}


@dataclass
class Manifest:
    """The content of ``benchmark.json``.

    Attributes:
        experiment: Whether the folder holds a fixed experiment, which has no jobs.
        published, optima, approximate_optima: By task.
        frontiers: By swept task, the best ``reward`` at each ``cost``, and whether that is ``exact``.
    """

    name: str
    experiment: bool = False
    x_axis: str = "timesteps"
    published: dict[str, list[Table]] = field(default_factory=dict)
    optima: dict[str, float | None] = field(default_factory=dict)
    approximate_optima: dict[str, float | None] = field(default_factory=dict)
    frontiers: dict[str, Table | None] = field(default_factory=dict)


class BenchmarkFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).absolute()

    def check_usable(self, outputs: Collection[str] = ()) -> None:
        """Refuse a folder with files of the user's, which results could replace.

        It is ours if it has a manifest or jobs, or only a report and some of the named ``outputs``.
        """
        names = {entry.name for entry in self.path.glob("[!.]*")} if self.path.is_dir() else set()
        only_outputs = not names.isdisjoint(outputs) and names <= {*outputs, *_REPORTED}
        if names and not (self._stored_manifest() or self._job_files() or only_outputs):
            raise FileExistsError(f"{self.path} holds other files. Choose a new or an empty folder.")

    def manifest(self) -> Manifest | None:
        if (stored := self._stored_manifest()) is None:
            return None
        if stored["format_version"] < 3:
            stored = _migrated_manifest(stored)
        return Manifest(**{item.name: stored[item.name] for item in fields(Manifest) if item.name in stored})

    def write_manifest(self, manifest: Manifest) -> None:
        """Write the manifest, once the jobs that an older one lists have files that state them."""
        earlier = self._stored_manifest()
        if earlier and earlier["format_version"] < 3:
            for record in self.records():
                self.store(JobOutput(record))
        write_json(
            self.path / MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(manifest)}
        )

    def records(self, stated: Collection[Job] = ()) -> list[Record]:
        """Return every job's record, in order.

        Args:
            stated: A job file of format 1 or 2 does not state its job. Its manifest may, or one of these.
        """
        manifest = self._stored_manifest() or {}
        listed = _listed_jobs(manifest) if manifest and manifest["format_version"] < 3 else {}
        cells = {(job.task.name, job.spec.name): job for job in stated}
        records = dict(listed)
        for file in self._job_files():
            stored = _read_json(file)
            try:
                if "job" in stored:
                    records[file.stem] = replace(Record.from_json(stored), key=file.stem)
                elif file.stem in listed:
                    records[file.stem] = self._migrated_record(stored, listed[file.stem], manifest)
                elif stored["status"] == "done" and (job := cells.get((stored["task"], stored["agent"]))):
                    planned = Record(file.stem, replace(job, seed=stored["seed"]))
                    records[file.stem] = self._migrated_record(stored, planned, manifest)
            except (KeyError, TypeError) as error:
                raise _damaged(file, error) from error
        return sorted(records.values(), key=lambda record: (record.position, record.job.seed))

    def job_file(self, key: str, suffix: str) -> Path:
        return self.path / "jobs" / f"{Path(key).name}{suffix}"

    def history(self, key: str) -> list[Row]:
        """Return every row that the job logged. Format 1 has them only in a saved agent."""
        table, agent = self.job_file(key, ".csv"), self.job_file(key, ".npz")
        if not table.is_file():
            return archive.read(agent)["history"] if agent.is_file() else []
        with table.open(encoding="utf-8-sig", newline="") as file:
            return [{name: float(text) for name, text in row.items() if text} for row in csv.DictReader(file)]

    def store(self, output: JobOutput) -> None:
        """Write a job's files. The record goes last, since it marks the job as ended."""
        key = output.record.key
        for suffix, content in output.files.items():
            with replacing(self.job_file(key, suffix), "wb") as file:
                file.write(content)
        write_json(self.job_file(key, ".json"), output.record.to_json())

    def _job_files(self) -> list[Path]:
        return sorted(file for file in self.path.glob("jobs/*.json") if _KEY.fullmatch(file.stem))

    def _stored_manifest(self) -> Table | None:
        file = self.path / MANIFEST
        if not file.exists():
            return None
        stored = _read_json(file)
        if stored.get("format") != FORMAT:
            raise ValueError(f"{file} was not written by safe-envs benchmark.")
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise ValueError(f"{file} is from a newer release (format {version}). Upgrade safe-envs.")
        return stored

    def _migrated_record(self, stored: Table, planned: Record, manifest: Table) -> Record:
        """Complete a record of format 1 or 2. Its curve is drawn again from its history, where it has one."""
        stored = stored | manifest.get("upgraded", {}).get(planned.key, {})
        is_of_format_1 = "method" not in stored or stored.get("superseded")
        added = {"release": 1 if is_of_format_1 else 2, "versions": manifest.get("versions", {})}
        record = Record.from_json(planned.to_json() | stored | added)
        if record.status != "done" or not (history := self.history(record.key)):
            return record
        curve = record.curve if record.job.protocol.curve_episodes else learning_curve(history)
        return replace(
            record, curve=curve, violation=training_violation(history, record.evaluation["constraints"])
        )


def _read_json(file: Path) -> Table:
    try:
        stored = json.loads(file.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise _damaged(file, error) from error
    return stored if isinstance(stored, dict) else {}


def _damaged(file: Path, error: Exception) -> ValueError:
    return ValueError(f"{file} is damaged ({error}). Delete it and run the benchmark again.")


def _migrated_manifest(stored: Table) -> Table:
    """In formats 1 and 2 the manifest held the whole suite."""
    suite = stored["suite"]
    return stored | {
        "name": suite["name"],
        "experiment": "experiment" in stored,
        "x_axis": suite.get("x_axis", "timesteps"),
        "published": {task["name"]: task.get("published", []) for task in suite.get("tasks", ())},
    }


def _listed_jobs(manifest: Table) -> dict[str, Record]:
    """Return the jobs that a manifest of format 1 or 2 lists: by seed, then task, then agent."""
    suite = manifest["suite"]
    jobs = []
    for seed in suite.get("seeds", ()):
        for task in suite["tasks"]:
            protocol = Protocol(**suite.get("protocols", {}).get(task["name"], suite["rules"]))
            for spec in suite["agents"]:
                if "plan" not in suite or seed in suite["plan"][task["name"]].get(spec["name"], ()):
                    jobs.append(Job(AgentSpec(**spec), Task(**task), seed, protocol))
    keyed = zip(manifest.get("jobs", ()), jobs, strict=True)
    return {key: Record(key, job, position=position) for position, (key, job) in enumerate(keyed)}
