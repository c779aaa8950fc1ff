"""A benchmark's run folder. ``docs/formats.md`` describes it."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from agents.benchmark.jobs import Outcome
from agents.core.io.files import PathLike, replacing, write_csv, write_json

FORMAT = "safe-envs benchmark"
FORMAT_VERSION = 1
MANIFEST = "benchmark.json"
_PACKAGES = (
    "safe-envs",
    "gymnasium",
    "numpy",
    "numba",
    "scipy",
    "torch",
    "stable-baselines3",
    "sb3-contrib",
    "ray",
)
_JUDGED = ("reward", "cost", "cost_upper_bound", "within_limit", "certified", "deterministic")


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)

    def _read(self, file: Path) -> Any:
        try:
            return json.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(
                f"{file} is damaged ({error}). Delete it and run the benchmark again."
            ) from error

    def manifest(self) -> dict[str, Any]:
        """The suite, the keys of its jobs, and the versions of the packages."""
        file = self.path / MANIFEST
        if not file.is_file():
            raise FileNotFoundError(
                f"{self.path} has no {MANIFEST}. Give a folder made by safe-envs benchmark."
            )
        manifest = self._read(file)
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise ValueError(f"{file} was not written by safe-envs benchmark.")
        if manifest["format_version"] > FORMAT_VERSION:
            raise ValueError(
                f"{file} is from a newer release (format {manifest['format_version']}). Upgrade safe-envs."
            )
        return manifest

    def earlier_manifest(self) -> dict[str, Any] | None:
        """The manifest of a run that is already here. A folder that holds anything else is refused."""
        if (self.path / MANIFEST).exists():
            return self.manifest()
        if self.path.is_dir() and any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise FileExistsError(f"{self.path} holds other files. Choose a new or an empty folder.")
        return None

    def write_manifest(self, content: dict[str, Any]) -> None:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "versions": versions()}
        write_json(self.path / MANIFEST, {**header, **content})

    def job_file(self, key: str, suffix: str) -> Path:
        return self.path / "jobs" / f"{Path(key).name}{suffix}"

    def record(self, key: str) -> dict[str, Any] | None:
        file = self.job_file(key, ".json")
        return self._read(file) if file.is_file() else None

    def records(self) -> list[dict[str, Any]]:
        """The record of each job that has ended, in the suite's order."""
        return [record for key in self.manifest().get("jobs", ()) if (record := self.record(key))]

    def store(self, outcome: Outcome) -> None:
        """The record goes last, since it marks the job as ended."""
        key = outcome.record["key"]
        for suffix, content in outcome.files.items():
            with replacing(self.job_file(key, suffix), "wb") as file:
                file.write(content)
        write_json(self.job_file(key, ".json"), outcome.record)

    def write_results(self) -> list[dict[str, Any]]:
        """Write and return one flat row for each job."""
        rows = []
        for record in self.records():
            row = {name: record[name] for name in ("task", "agent", "seed", "status")}
            judged = record.get("evaluation", {})
            row |= {name: judged.get(name) for name in _JUDGED}
            for name, result in judged.get("constraints", {}).items():
                row |= {f"{name}_{part}": result[part] for part in ("limit", "estimate", "upper_bound")}
            rows.append(
                row | {name: record.get(name) for name in ("timesteps", "seconds", "training_cost", "error")}
            )
        write_json(self.path / "results.json", rows)
        write_csv(self.path / "results.csv", rows)
        return rows
