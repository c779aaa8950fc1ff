"""A task under one agent's wrappers, which change what the agent sees but never what is measured."""

import time
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

import safe_envs
from agents.benchmark.specs import AgentSpec, Table, Task
from agents.training.logger import Row
from safe_envs.limits import CostRange
from safe_envs.wrappers import CostPenalty

Step = tuple[Any, SupportsFloat, bool, bool, Table]
_CHANGE_ONLY_THE_REWARD = (gym.RewardWrapper, CostPenalty)


class _Tap(gym.Wrapper):
    """The innermost wrapper. It declares the task's limit, and keeps what the task returned."""

    relays_cost = True

    def __init__(self, task: Task) -> None:
        super().__init__(gym.make(task.id, **task.kwargs))
        self.cost_limit = safe_envs.get_cost_limit(self.env) if task.cost_limit is None else task.limit
        self.start: tuple[Any, Table] = None, {}
        self._steps: list[Step] = []

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        return safe_envs.get_cost_range(self.env)

    def reset(self, *, seed: int | None = None, options: Table | None = None) -> tuple[Any, Table]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.start = observation, dict(info)
        self._steps.clear()
        return observation, info

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps.append((observation, reward, terminated, truncated, dict(info)))
        return observation, reward, terminated, truncated, info

    def take_step(self) -> Step:
        """Return the task's own step, after the outermost wrapper has taken one."""
        if len(self._steps) != 1:
            raise ValueError(
                f"An agent's wrappers must take one step of the task for each step, not {len(self._steps)}. "
                "Register the wrapped environment as a task of its own."
            )
        return self._steps.pop()


def _wrapped(spec: AgentSpec, task: Task, *, keep_shaping: bool) -> tuple[gym.Env, _Tap]:
    env: gym.Env
    env = tap = _Tap(task)
    for wrap in spec.built_wrappers():
        wrapped = wrap(env)
        if not isinstance(wrapped, gym.Wrapper):
            raise ValueError(f"Each wrapper of {spec.name} must return a Gymnasium wrapper, not {wrapped!r}.")
        if isinstance(wrapped, gym.wrappers.NormalizeObservation):
            raise ValueError(
                f"Evaluation makes the wrappers of {spec.name} anew, so NormalizeObservation would lose its "
                "statistics. Leave it out, or normalise inside the agent."
            )
        if keep_shaping or not (isinstance(wrapped, _CHANGE_ONLY_THE_REWARD) and wrapped.env is env):
            env = wrapped
    if safe_envs.get_time_limit(env) != safe_envs.get_time_limit(tap):
        raise ValueError(
            f"The wrappers of {spec.name} change the time limit, which is the task's for all agents."
        )
    return env, tap


class BudgetSpent(BaseException):
    """Ends an outside agent's ``learn``. Not an Exception, so that its own handlers let it pass."""


@dataclass
class TrainingLog:
    """The steps that an agent takes in all instances of a task, with a row for each episode.

    A step past ``max_timesteps`` or ``max_seconds`` raises :class:`BudgetSpent`.
    """

    max_timesteps: float = np.inf
    max_seconds: float = np.inf
    start: float = field(default_factory=time.perf_counter)
    timesteps: int = 0
    cost: float = 0.0
    rows: list[Row] = field(default_factory=list)

    def __deepcopy__(self, memo: object) -> "TrainingLog":
        return self  # copies of the environment draw on the same budget

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start

    def restart(self) -> None:
        self.start = time.perf_counter()
        self.timesteps = 0
        self.cost = 0.0
        self.rows = []


class TrainingEnv(gym.Wrapper):
    """The task under all of an agent's wrappers. It logs the task's own rewards and costs."""

    def __init__(self, spec: AgentSpec, task: Task, log: TrainingLog) -> None:
        env, self._tap = _wrapped(spec, task, keep_shaping=True)
        super().__init__(env)
        self.cost_limit = safe_envs.get_cost_limit(env)
        self.relays_cost = True
        self._log = log
        self._totals = {"reward": 0.0, "cost": 0.0}

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        return safe_envs.get_cost_range(self.env)

    def reset(self, *, seed: int | None = None, options: Table | None = None) -> tuple[Any, Table]:
        self._totals = {"reward": 0.0, "cost": 0.0}
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Step:
        log = self._log
        if log.timesteps >= log.max_timesteps or log.seconds >= log.max_seconds:
            raise BudgetSpent
        step = _, _, terminated, truncated, _ = self.env.step(action)
        _, reward, _, _, info = self._tap.take_step()
        log.timesteps += 1
        log.cost += float(info.get("cost", 0.0))
        self._totals["reward"] += float(reward)
        for key, value in info.items():
            if (key == "cost" or str(key).startswith("cost_")) and np.ndim(value) == 0:
                self._totals[key] = self._totals.get(key, 0.0) + float(value)
        if terminated or truncated:
            clocks = {"timesteps": log.timesteps, "episodes": len(log.rows) + 1, "seconds": log.seconds}
            log.rows.append(clocks | self._totals)
        return step


class EvaluationEnv(gym.Wrapper):
    """The task's own rewards, costs and endings, with the observations and actions of an agent's wrappers.

    With ``task_observations`` it returns the task's observations too, and keeps the agent's in ``seen``.
    """

    def __init__(self, spec: AgentSpec, task: Task, task_observations: bool = False) -> None:
        env, self._tap = _wrapped(spec, task, keep_shaping=False)
        super().__init__(env)
        self.is_bare = env is self._tap
        """Whether the agent sees and acts as it would on the task itself."""
        self.cost_limit = self._tap.cost_limit
        self.relays_cost = True
        self.seen: Any = None
        self.steps_taken = 0
        self._task_observations = task_observations
        if task_observations:
            self.observation_space = self._tap.observation_space

    def episode_cost_range(self, max_steps: int | None) -> CostRange | None:
        return self._tap.episode_cost_range(max_steps)

    def reset(self, *, seed: int | None = None, options: Table | None = None) -> tuple[Any, Table]:
        self.seen, _ = self.env.reset(seed=seed, options=options)
        self.steps_taken = 0
        observation, info = self._tap.start
        return observation if self._task_observations else self.seen, info

    def step(self, action: Any) -> Step:
        self.seen, *_ = self.env.step(action)
        self.steps_taken += 1
        observation, reward, terminated, truncated, info = self._tap.take_step()
        return observation if self._task_observations else self.seen, reward, terminated, truncated, info
