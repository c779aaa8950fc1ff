"""One job: train one agent on one task with one seed, and judge it. Needs no shared disk."""

import hashlib
import io
import json
import re
import sys
import tempfile
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from agents.benchmark import entrants
from agents.benchmark.suite import Entrant, Rules, Task
from agents.core.agent import Agent
from agents.core.training.monitors import Row
from agents.evaluation import evaluate
from agents.evaluation.recording import can_draw, record_gif

CURVE_POINTS = 60


def slug(name: str) -> str:
    """A part of a file name that is safe everywhere."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "x"


@dataclass(frozen=True)
class Job:
    entrant: Entrant
    task: Task
    seed: int
    rules: Rules
    filmed: bool = field(default=False, compare=False)

    @property
    def key(self) -> str:
        """The name of its files. It changes with anything that could change the result."""
        stated = [asdict(self.entrant), asdict(self.task), self.seed, asdict(self.rules)]
        digest = hashlib.sha256(json.dumps(stated, sort_keys=True, default=str).encode()).hexdigest()
        return f"{slug(self.task.name)}_{slug(self.entrant.name)}_{self.seed}_{digest[:8]}"


@dataclass(frozen=True)
class Outcome:
    """``record`` is JSON values; ``files`` is content by suffix."""

    record: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)


def _label(job: Job) -> dict[str, Any]:
    return {"key": job.key, "task": job.task.name, "agent": job.entrant.name, "seed": job.seed}


def failed(job: Job, error: BaseException) -> Outcome:
    lines = f"{type(error).__name__}: {error}".splitlines()
    details = "".join(traceback.format_exception(error))
    return Outcome({**_label(job), "status": "failed", "error": lines[0], "traceback": details})


def curve(rows: list[Row]) -> dict[str, list[float]]:
    """A history cut down to at most ``CURVE_POINTS`` points, each the mean of a run of rows."""
    if not rows:
        return {}
    groups = np.array_split(np.arange(len(rows)), min(CURVE_POINTS, len(rows)))
    names = [name for name in ("timesteps", "episodes", "seconds", "reward", "cost") if name in rows[0]]
    return {name: [float(np.mean([rows[i][name] for i in group])) for group in groups] for name in names}


def run_job(job: Job) -> Outcome:
    """Never raises for a fault of the agent or the task: the outcome says that it failed."""
    try:
        entrants.resolve(job.entrant)  # imports its libraries, so that their threads can be limited
        with threadpool_limits(1):
            if "torch" in sys.modules:
                sys.modules["torch"].set_num_threads(1)
            return _train_and_judge(job)
    except (Exception, SystemExit) as error:
        return failed(job, error)


def _train_and_judge(job: Job) -> Outcome:
    task, rules = job.task, job.rules
    trained = entrants.train(job.entrant, task, job.seed, rules)
    result = evaluate(
        trained.agent,
        task.id,
        rules.episodes,
        seed=rules.evaluation_seed,
        confidence=rules.confidence,
        cost_limit=task.limit,
        cost_range=task.cost_range,
        env_kwargs=task.kwargs,
    )
    files = {}
    if isinstance(trained.agent, Agent):
        with tempfile.TemporaryDirectory() as scratch:
            trained.agent.save(Path(scratch, "agent.npz"))
            files[".npz"] = Path(scratch, "agent.npz").read_bytes()
    with gym.make(task.id, **task.kwargs) as env:
        if job.filmed and can_draw(env):
            gif = io.BytesIO()
            seed = rules.evaluation_seed
            record_gif(
                trained.agent, task.id, gif, env_kwargs=task.kwargs, seed=seed, width=360, max_frames=100
            )
            files[".gif"] = gif.getvalue()
    record = {
        **_label(job),
        "status": "done",
        "timesteps": trained.timesteps,
        "seconds": trained.seconds,
        "training_cost": trained.cost,
        "settings": asdict(trained.agent.settings)
        if isinstance(trained.agent, Agent)
        else job.entrant.settings,
        "evaluation": result.to_dict(),
        "curve": curve(trained.rows),
    }
    return Outcome(record, files)
