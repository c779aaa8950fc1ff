"""Making and training any agent under a suite's budget: ours, an SB3 class, or a user's own."""

import inspect
import pkgutil
import sys
import time
import warnings
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from agents.benchmark.suite import Entrant, Rules, Task
from agents.catalog import agent_class
from agents.core import checks
from agents.core.agent import Agent
from agents.core.rollout.factory import EnvFactory
from agents.core.rollout.sampler import Sampler, draw_seeds
from agents.core.training.monitors import Row
from agents.core.training.validation import InfeasibleWarning

_PROBES = 40
_ENDLESS = 10**9


@dataclass
class Trained:
    """An agent after training. Each row has timesteps, episodes, seconds, reward and, if any, cost."""

    agent: Any
    rows: list[Row]
    timesteps: int
    seconds: float
    cost: float


def resolve(entrant: Entrant) -> Any:
    """The entrant's class, with the names of its settings checked."""
    if not {":", "."} & set(entrant.agent):
        return agent_class(entrant.agent)
    module, _, name = entrant.agent.rpartition(":" if ":" in entrant.agent else ".")
    try:
        home = pkgutil.resolve_name(module)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import {module!r} for the agent {entrant.name!r}: {error}.") from error
    classes = [known for known, value in vars(home).items() if callable(value)]
    cls = getattr(home, name, None)
    if not callable(cls):
        cls = getattr(home, checks.choice(f"class in {module}", name, classes))
    parameters = inspect.signature(cls).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        for setting in entrant.settings:
            checks.choice(f"setting of {entrant.name}", setting, parameters)
    return cls


def is_ours(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, Agent)


def make_ours(cls: type[Agent], entrant: Entrant, task: Task, seed: int) -> Agent:
    arguments = {"env_kwargs": task.kwargs, "seed": seed, **entrant.settings}
    if task.cost_limit is not None:
        arguments.setdefault("cost_limit", task.cost_limit)
    return cls(task.id, **arguments)


def warm_up(cls: type[Agent], entrant: Entrant, task: Task) -> None:
    """One iteration of an agent that is thrown away, so that compiling is on nobody's clock."""
    spare = make_ours(cls, replace(entrant, settings={**entrant.settings, "validation": 0}), task, seed=0)
    spare.learn(total_seconds=60, callback=lambda *_: False)


def train(entrant: Entrant, task: Task, seed: int, rules: Rules) -> Trained:
    cls = resolve(entrant)
    if is_ours(cls):
        warm_up(cls, entrant, task)
        return _train_ours(make_ours(cls, entrant, task, seed), task, rules)
    return _train_other(cls, entrant, task, seed, rules)


def _train_ours(agent: Agent, task: Task, rules: Rules) -> Trained:
    """With ``curve_episodes``, the curve comes from start states that all agents share, off the budget."""
    probes: list[Row] = []
    probing = 0.0
    with closing(EnvFactory(task.id, task.kwargs)) as factory, warnings.catch_warnings():
        warnings.simplefilter("ignore", InfeasibleWarning)  # the results say so
        sampler = Sampler(factory, agent._ready_learner().problem)
        rng = np.random.default_rng(rules.evaluation_seed)
        seeds = draw_seeds(rng, rules.curve_episodes)

        def probe(_agent: Agent, row: Row) -> None:
            nonlocal probing
            if row["timesteps"] * _PROBES >= len(probes) * (rules.timesteps or 0):
                start = time.perf_counter()
                rollouts = sampler.run(agent._ready_learner().behaviour(rng), seeds)
                probes.append(
                    {**row, **sampler.problem.summary(rollouts), "seconds": row["seconds"] - probing}
                )
                probing += time.perf_counter() - start

        start = time.perf_counter()
        agent.learn(rules.timesteps, total_seconds=rules.seconds, callback=probe if len(seeds) else None)
        seconds = time.perf_counter() - start - probing
    return Trained(agent, probes or agent.history, agent.num_timesteps, seconds, agent.total_cost)


class _BudgetSpent(BaseException):
    """Ends another agent's ``learn``. Not an Exception, so that its own handlers let it pass."""


@dataclass
class _Ledger:
    rules: Rules
    start: float = field(default_factory=time.perf_counter)
    timesteps: int = 0
    cost: float = 0.0
    rows: list[Row] = field(default_factory=list)

    def __deepcopy__(self, memo: Any) -> "_Ledger":
        return self  # copies of the environment draw on the same budget

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.start


class _Metered(gym.Wrapper):
    """Counts what an agent takes from the environment, and refuses the step past the budget."""

    def __init__(self, env: gym.Env, ledger: _Ledger) -> None:
        super().__init__(env)
        self._ledger = ledger
        self._totals = {"reward": 0.0, "cost": 0.0}

    def reset(self, **kwargs: Any) -> Any:
        self._totals = {"reward": 0.0, "cost": 0.0}
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        ledger, rules = self._ledger, self._ledger.rules
        if ledger.timesteps >= (rules.timesteps or np.inf) or ledger.seconds >= (rules.seconds or np.inf):
            raise _BudgetSpent
        outcome = _, reward, terminated, truncated, info = self.env.step(action)
        cost = float(info.get("cost", 0.0))
        ledger.timesteps += 1
        ledger.cost += cost
        self._totals["reward"] += float(reward)
        self._totals["cost"] += cost
        if terminated or truncated:
            counts = {
                "timesteps": ledger.timesteps,
                "episodes": len(ledger.rows) + 1,
                "seconds": ledger.seconds,
            }
            ledger.rows.append({**counts, **self._totals})
        return outcome


def _train_other(cls: Any, entrant: Entrant, task: Task, seed: int, rules: Rules) -> Trained:
    ledger = _Ledger(rules)
    with _Metered(gym.make(task.id, **task.kwargs), ledger) as env:
        if task.cost_limit is not None:
            env.cost_limit = task.cost_limit  # type: ignore[attr-defined]
        arguments = {"seed": seed, **entrant.settings}
        sb3 = sys.modules.get("stable_baselines3.common.base_class")
        if sb3 is not None and sb3.BaseAlgorithm in getattr(cls, "__mro__", ()):
            policies = [name for name in cls.policy_aliases if name.startswith("Mlp")]
            policy = "MultiInputPolicy" if isinstance(env.observation_space, gym.spaces.Dict) else policies[0]
            agent = cls(env=env, **{"policy": policy, "device": "cpu", **arguments})
        else:
            agent = cls(env, **arguments)
        ledger.start = time.perf_counter()
        with suppress(_BudgetSpent):
            agent.learn(rules.timesteps or _ENDLESS)
    return Trained(agent, ledger.rows, ledger.timesteps, ledger.seconds, ledger.cost)
