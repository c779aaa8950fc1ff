"""Make and train any agent under a suite's budget: ours, a Stable-Baselines3 class, or a user's own."""

import inspect
import pkgutil
import sys
import time
import typing
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import safe_envs
from agents.base import checks
from agents.benchmark.specs import AgentSpec, Protocol, Task
from agents.benchmark.task_env import BudgetSpent, TrainingEnv, TrainingLog
from agents.registry import agent_class
from agents.rollouts.sampler import Sampler, draw_seeds
from agents.simulators.cases import Cases
from agents.simulators.envs import EnvFactory
from agents.training.agent import Agent
from agents.training.candidates import InfeasibleWarning
from agents.training.logger import Row

_CURVE_EVALUATIONS = 40
_ENDLESS = 10**9


class Entrant(typing.Protocol):
    """What a benchmark needs of an agent, once it is made."""

    def learn(self, total_timesteps: int, /) -> object: ...

    def predict(
        self, observation: Any, *, state: Any, episode_start: Any, deterministic: bool
    ) -> tuple[Any, Any]: ...


AgentClass = Callable[..., Entrant]


@dataclass(frozen=True)
class TrainingRun:
    """An agent after training.

    Attributes:
        history: All that was logged: a row for each iteration of ours, or each episode of another agent.
        on_task: Rows with the task's own rewards and costs, which a wrapped agent's history lacks.
        measured: With ``curve_episodes``, rows from start states that all agents share.
        seconds, cpu_seconds: Training's time on the clock, and on this process's processors.
    """

    agent: Entrant
    history: list[Row]
    on_task: list[Row]
    measured: list[Row]
    timesteps: int
    cost: float
    seconds: float
    cpu_seconds: float


def resolve(spec: AgentSpec) -> AgentClass:
    """Return the agent's class. The names of an outside agent's settings are checked."""
    if not {":", "."} & set(spec.agent):
        return agent_class(spec.agent)
    module, _, name = spec.agent.rpartition(":" if ":" in spec.agent else ".")
    try:
        home = pkgutil.resolve_name(module)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {module!r} for the agent {spec.name!r}: {error}.") from error
    cls = getattr(home, name, None)
    if not callable(cls):
        classes = [known for known, value in vars(home).items() if callable(value)]
        cls = getattr(home, checks.choice(f"class in {module}", name, classes))
    parameters = inspect.signature(cls).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for setting in spec.settings:
            checks.choice(f"setting of {spec.name}", setting, parameters)
    return cls


def is_ours(cls: AgentClass) -> typing.TypeGuard[type[Agent]]:
    return isinstance(cls, type) and issubclass(cls, Agent)


def _is_sb3(cls: AgentClass) -> bool:
    sb3 = sys.modules.get("stable_baselines3.common.base_class")
    return sb3 is not None and sb3.BaseAlgorithm in getattr(cls, "__mro__", ())


def _arguments(cls: AgentClass, spec: AgentSpec, task: Task, seed: int) -> dict[str, Any]:
    """An agent is given the task's utility, objective or constraints if it has an argument of that name."""
    parameters = inspect.signature(cls).parameters
    arguments: dict[str, Any] = {"seed": seed}
    if task.scored_by in parameters and task.scored_by not in spec.settings:
        arguments |= task.goal_arguments()
    if task.constraints is not None and (is_ours(cls) or "constraints" in parameters):
        arguments["constraints"] = task.built_constraints()
    return arguments | spec.built_settings()


def make_ours(
    cls: type[Agent], spec: AgentSpec, task: Task, seed: int, log: TrainingLog | None = None
) -> Agent:
    """Make one of our agents, under the limits by which it will be judged."""
    arguments = _arguments(cls, spec, task, seed)
    if task.cost_limit is not None:
        arguments.setdefault("cost_limit", task.limit)
    elif "utility" in arguments:  # with a utility, VPG takes no limit unless it is given one
        with gym.make(task.id, **task.kwargs) as env:
            arguments.setdefault("cost_limit", safe_envs.get_cost_limit(env))
    make = partial(TrainingEnv, spec, log=log or TrainingLog())
    if task.scenarios:
        arguments["scenarios"] = task.in_each_scenario(make) if spec.wrappers else task.scenarios
    if spec.wrappers:
        return cls(partial(make, task), **arguments)
    return cls(task.id, **{"env_kwargs": task.kwargs, **arguments})


def train(spec: AgentSpec, task: Task, seed: int, protocol: Protocol, stack: ExitStack) -> TrainingRun:
    """Make an agent and train it. ``stack`` closes the agent and its environments."""
    cls = resolve(spec)
    if not is_ours(cls):
        return _train_outside(cls, spec, task, seed, protocol, stack)
    _warm_up(cls, spec, task)
    log = TrainingLog()
    agent = stack.enter_context(make_ours(cls, spec, task, seed, log))
    curve = None
    if protocol.curve_episodes and not spec.wrappers:
        factory = stack.enter_context(closing(EnvFactory(task.id, task.kwargs, Cases(task.scenarios))))
        curve = _SharedStarts(Sampler(factory, agent.learner.problem), protocol)

    log.restart()
    cpu_start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=InfeasibleWarning):  # the results say so
        agent.learn(protocol.timesteps, total_seconds=protocol.seconds, callback=curve)
    on_task = agent.history
    if spec.wrappers and agent.history:  # like the history, it leaves out the validation at the end
        on_task = [row for row in log.rows if row["timesteps"] <= agent.history[-1]["timesteps"]]
    return TrainingRun(
        agent,
        history=agent.history,
        on_task=on_task,
        measured=curve.rows if curve else [],
        timesteps=agent.num_timesteps,
        cost=log.cost if spec.wrappers else agent.total_cost,
        seconds=log.seconds - (curve.seconds if curve else 0),
        cpu_seconds=time.process_time() - cpu_start - (curve.cpu_seconds if curve else 0),
    )


def _warm_up(cls: type[Agent], spec: AgentSpec, task: Task) -> None:
    """Run one iteration of an agent that is thrown away, so that compiling is on nobody's clock."""
    spec = replace(spec, settings={**spec.settings, "validation": 0})
    with make_ours(cls, spec, task, seed=0) as spare:
        spare.learn(total_seconds=60, callback=lambda *_: False)


class _SharedStarts:
    """A callback that measures the curve from start states that all agents share, off the budget."""

    def __init__(self, sampler: Sampler, protocol: Protocol) -> None:
        self.rows: list[Row] = []
        self.seconds = self.cpu_seconds = 0.0
        self._sampler = sampler
        self._interval = (protocol.timesteps or 0) / _CURVE_EVALUATIONS
        self._rng = np.random.default_rng(protocol.evaluation_seed)
        self._seeds = draw_seeds(self._rng, protocol.curve_episodes)

    def __call__(self, agent: Agent, row: Row) -> None:
        if row["timesteps"] < len(self.rows) * self._interval:
            return
        start, cpu_start = time.perf_counter(), time.process_time()
        batch = self._sampler.run(agent.learner.behaviour(self._rng), self._seeds)
        self.rows.append(
            {**row, **self._sampler.problem.summary(batch), "seconds": row["seconds"] - self.seconds}
        )
        self.seconds += time.perf_counter() - start
        self.cpu_seconds += time.process_time() - cpu_start


def _train_outside(
    cls: Any, spec: AgentSpec, task: Task, seed: int, protocol: Protocol, stack: ExitStack
) -> TrainingRun:
    log = TrainingLog(max_timesteps=protocol.timesteps or np.inf)
    env = stack.enter_context(TrainingEnv(spec, task, log))
    arguments = _arguments(cls, spec, task, seed)
    if _is_sb3(cls):
        policies = [name for name in cls.policy_aliases if name.startswith("Mlp")]
        policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else policies[0]
        agent = cls(env=env, **{"policy": policy, "device": "cpu", **arguments})
    else:
        agent = cls(env, **arguments)
    if callable(getattr(agent, "close", None)):
        stack.callback(agent.close)

    log.start, cpu_start = time.perf_counter(), time.process_time()
    with suppress(BudgetSpent):
        if protocol.seconds is None:
            agent.learn(protocol.timesteps)
        else:
            log.max_seconds = protocol.seconds
            _learn_for_seconds(agent, log)
    cpu_seconds = time.process_time() - cpu_start
    return TrainingRun(agent, log.rows, log.rows, [], log.timesteps, log.cost, log.seconds, cpu_seconds)


def _learn_for_seconds(agent: Any, log: TrainingLog) -> None:
    """The steps are not known ahead, so schedules such as DQN's epsilon have to follow the clock."""

    def follow_the_clock(*_steps: int) -> None:
        agent._current_progress_remaining = max(1 - log.seconds / log.max_seconds, 0.0)

    if _is_sb3(type(agent)):
        agent._update_current_progress_remaining = follow_the_clock
    if "total_seconds" in inspect.signature(agent.learn).parameters:
        agent.learn(_ENDLESS, total_seconds=log.max_seconds)
    else:
        agent.learn(_ENDLESS)
