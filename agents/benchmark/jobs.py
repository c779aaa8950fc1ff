"""Run jobs: train one agent on one task with one seed, evaluate it, and film it. Needs no shared disk."""

import io
import json
import platform
import sys
import tempfile
import traceback
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from threadpoolctl import threadpool_limits

from agents.base.files import to_json, write_csv
from agents.base.spaces import map_leaves
from agents.benchmark import training
from agents.benchmark.curves import learning_curve, training_violation
from agents.benchmark.folder import JobOutput, Record
from agents.benchmark.specs import Job, Table, Task
from agents.benchmark.task_env import EvaluationEnv
from agents.benchmark.training import Entrant, TrainingRun
from agents.cce import CCE
from agents.evaluation.judge import evaluate
from agents.evaluation.video import can_draw, record_gif
from agents.simulators.parallel import Deadline, Pool, run_tasks
from agents.training.agent import Agent
from agents.vpg import VPG

_PACKAGES = "safe-envs gymnasium numpy numba scipy torch stable-baselines3 sb3-contrib ray mujoco".split()  # noqa: SIM905


def run_jobs(jobs: Sequence[Job], pool: Pool) -> Generator[JobOutput, None, None]:
    """Run each job in a worker process, and yield the outputs as they come. A failure stops no other job."""
    with closing(run_tasks(pool, run_job, jobs)) as results:
        for job, result in results:
            error = result.error
            if isinstance(error, TimeoutError):
                error = timed_out(job, str(error))
            if result.value is None:
                yield failed(job, error or RuntimeError("The job gave no result."))
            elif error is not None and job.filmed and ".gif" not in result.value.files:
                yield _without_gif(result.value, error)
            else:
                yield result.value


def run_job(job: Job, deadline: Deadline) -> Iterator[JobOutput]:
    """Yield the output as soon as the agent is evaluated, and again once it is filmed.

    It never raises for a fault of the agent or the task: the record says that the job failed.
    """
    warnings.filterwarnings("ignore", "The setting .* has no effect")  # the command has said so, once
    with ExitStack() as stack:
        try:
            with deadline(job.training_timeout):
                training.resolve(job.spec)  # imports its libraries, so that their threads can be limited
                threadpool_limits(1)
                if "torch" in sys.modules:
                    sys.modules["torch"].set_num_threads(1)
                run = training.train(job.effective_spec, job.effective_task, job.seed, job.protocol, stack)
            with deadline(job.timeout):
                output = _output(job, run, _evaluate(job, run.agent))
        except (Exception, SystemExit) as error:
            yield failed(job, error)
            return
        yield output
        if job.filmed:
            try:
                with deadline(job.training_timeout):
                    output = JobOutput(output.record, {**output.files, **_film(job, run.agent)})
            except (Exception, SystemExit) as error:
                output = _without_gif(output, error)
            yield output


def make_scorer(task: Task) -> Agent:
    """Return an untrained agent with the task's utility or objective, by which ``evaluate`` scores others."""
    cls = VPG if task.scored_by == "utility" else CCE
    return cls(task.id, env_kwargs=task.kwargs, cost_limit=None, seed=0, **task.goal_arguments())


def _needs_wrappers(job: Job) -> bool:
    """Whether the agent has wrappers that change more than its reward, and so are part of its policy."""
    if not job.spec.wrappers:
        return False
    with closing(EvaluationEnv(job.spec, job.effective_task)) as env:
        return not env.is_bare


def _evaluate(job: Job, agent: Entrant) -> Table:
    task, protocol = job.effective_task, job.protocol
    on_fresh_episodes = partial(
        evaluate, episodes=protocol.episodes, seed=protocol.evaluation_seed, confidence=protocol.confidence
    )
    # Only the task's limits count. An agent's settings may have set it others to train under.
    own_limits = dict.fromkeys(agent.constraints) if isinstance(agent, Agent) else {}
    limits: Table = {
        "cost_limit": task.limit,
        "cost_range": task.cost_range,
        "constraints": own_limits | (task.built_constraints() or {}),
    }
    with ExitStack() as stack:
        scorer = None if task.scored_by == "reward" else stack.enter_context(make_scorer(task))
        if not _needs_wrappers(job):
            return on_fresh_episodes(
                agent, task.id, env_kwargs=task.kwargs, scenarios=task.scenarios, utility=scorer, **limits
            ).to_dict()
        make = partial(EvaluationEnv, job.spec)
        evaluation = on_fresh_episodes(
            agent, partial(make, task), scenarios=task.in_each_scenario(make), **limits
        ).to_dict()
        if scorer is not None:  # it reads the task's observations, which the agent does not see
            env = stack.enter_context(EvaluationEnv(job.spec, task, task_observations=True))
            scored = on_fresh_episodes(_ThroughWrappers(agent, env), env, cost_limit=None, utility=scorer)
            evaluation["utility"] = scored.utility
    return evaluation


class _ThroughWrappers:
    """An agent as a controller of the task, which acts on what its wrappers make of the observation."""

    def __init__(self, agent: Entrant, env: EvaluationEnv) -> None:
        self._agent = agent
        self._env = env
        self._state: object = None

    def __call__(self, observation: object) -> Any:
        batch = map_leaves(lambda part: np.asarray(part)[None], self._env.seen)
        starts = np.array([self._env.steps_taken == 0])
        actions, self._state = self._agent.predict(
            batch, state=self._state, episode_start=starts, deterministic=False
        )
        return map_leaves(lambda rows: rows[0], actions)


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _output(job: Job, run: TrainingRun, evaluation: Table) -> JobOutput:
    agent = run.agent
    with tempfile.TemporaryDirectory() as scratch:
        write_csv(Path(scratch, "history.csv"), run.history)
        if isinstance(agent, Agent):
            agent.save(Path(scratch, "agent.npz"))
        files = {file.suffix: file.read_bytes() for file in Path(scratch).iterdir()}
    settings = asdict(agent.settings) if isinstance(agent, Agent) else job.effective_spec.settings
    record = Record(
        job.key,
        job,
        status="done",
        method=agent.method if isinstance(agent, Agent) else type(agent).__name__,
        settings=json.loads(to_json(settings)),
        versions=_versions(),
        timesteps=run.timesteps,
        seconds=run.seconds,
        cpu_seconds=run.cpu_seconds,
        training_cost=run.cost,
        violation=training_violation(run.on_task, evaluation["constraints"]),
        evaluation=evaluation,
        curve=learning_curve(run.measured or run.on_task),
    )
    return JobOutput(record, files)


def _film(job: Job, agent: Entrant) -> dict[str, bytes]:
    task = job.effective_task
    with gym.make(task.id, **task.kwargs) as env:
        if not can_draw(env) or _needs_wrappers(job):
            return {}
    gif = io.BytesIO()
    seed = job.protocol.evaluation_seed
    record_gif(agent, task.id, gif, env_kwargs=task.kwargs, seed=seed, width=360, max_frames=100)
    return {".gif": gif.getvalue()}


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _without_gif(output: JobOutput, error: BaseException) -> JobOutput:
    return JobOutput(replace(output.record, note=f"No GIF. {_first_line(error)}"), output.files)


def failed(job: Job, error: BaseException) -> JobOutput:
    details = "".join(traceback.format_exception(error))
    return JobOutput(Record(job.key, job, status="failed", error=_first_line(error), traceback=details))


def timed_out(job: Job, stacks: str) -> TimeoutError:
    return TimeoutError(
        f"The job passed its timeout of {job.training_timeout:g} seconds. If it is slow and not stuck, give "
        f"it longer with --timeout, or timeout in the suite.\n{stacks}"
    )
