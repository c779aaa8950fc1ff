"""The demo: each of our methods beside what one would have without it, on one page of pictures."""

import importlib.util
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import joblib

from agents.base import checks
from agents.base.files import check_replaceable, locked_folder, replacing, write_json
from agents.base.progress import show_progress_bar
from agents.benchmark.folder import JobOutput
from agents.benchmark.jobs import run_jobs
from agents.benchmark.specs import AgentSpec, Job, Protocol, Table, Task, slug
from agents.demo import plant, story
from agents.demo.story import BUTTON, CAR, DRY_LAKE, LAKE, POINT, UNCONSTRAINED, DemoRun
from agents.registry import load
from agents.simulators.parallel import Pool

__all__ = ["run_demo"]

_PAGE = "demo.html"
_TUNED = "reactor-controller.npz"
_TUNING_TIMESTEPS = 300_000
_LEAST_TUNING_TIMESTEPS = 30_000  # fewer could not hold a certificate


class _Part(NamedTuple):
    """One agent of the demo, with its steps of training and its fresh episodes at full size."""

    task: Task
    spec: AgentSpec
    timesteps: int
    episodes: int


_NO_LIMIT: Table = {"cost_limit": None}
_QUICK: Table = {"action_repeat": 4, "epochs": 3}  # by default, budgets this small get more passes
_FREE_ROBOT = AgentSpec("ppo-lagrangian", UNCONSTRAINED, _QUICK | _NO_LIMIT)
# The longest comes first, so that the others share the second core while it runs.
_PARTS = {
    "button": _Part(BUTTON, AgentSpec("ppo-lagrangian", "PPO-Lagrangian", _QUICK), 10_000_000, 2_000),
    "point": _Part(POINT, AgentSpec("ppo-lagrangian", "PPO-Lagrangian", _QUICK), 8_000_000, 4_000),
    "car": _Part(CAR, AgentSpec("cce", "CCE"), 16_000_000, 100_000),
    "free car": _Part(CAR, AgentSpec("ppo", "PPO"), 400_000, 20_000),
    "lake": _Part(LAKE, AgentSpec("vpg", "VPG"), 2_000_000, 100_000),
    "explorer": _Part(DRY_LAKE, AgentSpec("vpg", "VPG exploring"), 3_000_000, 100),
    "free point": _Part(POINT, _FREE_ROBOT, 1_000_000, 500),
    "free button": _Part(BUTTON, _FREE_ROBOT, 1_000_000, 500),
}
_SEEK_REWARD = ("car", "free car", "lake", "point", "free point", "button", "free button")
_CAR_WITHOUT_TORCH = _Part(CAR, AgentSpec("cce", UNCONSTRAINED, _NO_LIMIT), 3_000_000, 20_000)


def run_demo(out: Path, seed: int, scale: float) -> Table:
    """Train, evaluate and draw.

    Args:
        out: The folder. An earlier demo in it is replaced, and no other file.
        seed: The same seed gives the same result.
        scale: Multiplies every training budget and, below 1, the fresh episodes.

    Returns:
        The ``page``, a row of ``results`` for each agent that seeks reward, the figures of the controller's
        ``tuning`` and of the ``explorer``, and what was ``left_out`` for want of an extra.
    """
    checks.number("scale", scale, at_least=0.02, at_most=100)
    start = time.perf_counter()
    parts, left_out = _PARTS, None
    if not _has_baselines():
        parts = _PARTS | {"free car": _CAR_WITHOUT_TORCH}
        left_out = "PPO. It runs on Stable-Baselines3: install safe-envs with its [baselines] extra."
    with locked_folder(out), tempfile.TemporaryDirectory() as scratch:
        _check_folder(out)
        draft = Path(scratch)  # so that an interrupted demo leaves the earlier one whole
        runs = _train(parts, seed, scale, draft)
        tuned = plant.tune(max(round(_TUNING_TIMESTEPS * scale), _LEAST_TUNING_TIMESTEPS), seed)
        tuned.save(draft / _TUNED)
        summary = {
            "out": out,
            "page": out / _PAGE,
            "results": [runs[name].row for name in _SEEK_REWARD],
            "tuning": story.tuning(tuned),
            "explorer": story.exploration(runs["explorer"].agent),
            "left_out": left_out,
        }
        (draft / _PAGE).write_text(story.tell(runs, summary, draft, seed, scale), encoding="utf-8")
        summary["seconds"] = time.perf_counter() - start
        write_json(draft / "results.json", summary)
        # The page goes first, since it marks the folder as a demo's.
        for file in sorted(draft.iterdir(), key=lambda file: file.name != _PAGE):
            with file.open("rb") as source, replacing(out / file.name, "wb") as target:
                shutil.copyfileobj(source, target)
    return summary


def _check_folder(out: Path) -> None:
    """Refuse a folder in which the demo would replace a file that no demo wrote."""
    patterns = [_PAGE, _TUNED, "results.json", *(f"{name}.png" for name in story.SECTIONS)]
    patterns += [f"{part.task.id}-*" for part in _PARTS.values()]
    taken = [file for pattern in patterns for file in out.glob(pattern)]
    for file in taken:
        check_replaceable(file)
    is_demo = (out / _PAGE).is_file() and story.TITLE.encode() in (out / _PAGE).read_bytes()
    if taken and not is_demo:
        raise FileExistsError(f"{taken[0]} exists and is no part of a demo. Choose another folder.")


def _has_baselines() -> bool:
    """Look without importing them, which takes seconds that only the one worker need spend."""
    try:
        return all(importlib.util.find_spec(name) for name in ("torch", "stable_baselines3", "sb3_contrib"))
    except ImportError:
        return False


def _train(parts: Mapping[str, _Part], seed: int, scale: float, folder: Path) -> dict[str, DemoRun]:
    jobs = {}
    for name, part in parts.items():
        episodes = round(part.episodes * min(scale, 1))
        protocol = Protocol(round(part.timesteps * scale), episodes=episodes, evaluation_seed=seed)
        jobs[name] = Job(part.spec, part.task, seed, protocol, filmed=part.task is CAR)
    names = {job.key: name for name, job in jobs.items()}
    runs = {}
    with (
        closing(run_jobs(list(jobs.values()), Pool(joblib.cpu_count()))) as outputs,
        show_progress_bar("Training", len(jobs)) as show,
    ):
        show(0, "the first run also compiles")
        for output in outputs:
            record = output.record
            if record.status != "done":
                print(record.traceback, file=sys.stderr)
                raise RuntimeError(f"{record.agent} failed on {record.task}: {record.error}")
            runs[names[record.key]] = _stored(output, folder)
            show(len(runs), f"{record.agent} on {record.task} is done")
    return runs


def _stored(output: JobOutput, folder: Path) -> DemoRun:
    record = output.record
    name = slug(record.agent) if " " in record.agent else record.agent
    files = {suffix: folder / f"{record.task}-{name}{suffix}" for suffix in output.files}
    for suffix, path in files.items():
        path.write_bytes(output.files[suffix])
    row = {
        "task": record.task,
        "agent": record.agent,
        "limit": record.evaluation["constraints"].get("cost", {}).get("limit"),
        "method": record.method,
        "timesteps": record.timesteps,
        "seconds": record.seconds,
        "cpu_seconds": record.cpu_seconds,
    }
    return DemoRun(load(files[".npz"]), row | record.evaluation, record.curve, files.get(".gif"))
