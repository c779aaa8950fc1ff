"""What a benchmark is made of: tasks, agent specs, the protocol, the suite, and its jobs."""

import hashlib
import json
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym

from agents.base import checks
from agents.evaluation.sequential_test import MAX_EPISODES
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import FROM_ENV, CostLimit

BUDGETS = ("timesteps", "seconds")
Table = dict[str, Any]
"""Values by name, as TOML and JSON hold them."""
Reference = str | Table
"""``"module:name"`` for that object, or ``{call = "module:name", ...}`` for what it returns for the rest."""

_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*")
# The settings of an agent whose values are code, which a suite can only refer to.
_CODE_SETTINGS = ("utility", "features", "objective", "constraints", "controller")


def dereference(value: object) -> Any:
    """Replace each :data:`Reference` in a value by its object."""
    if isinstance(value, str) and _IMPORT_PATH.fullmatch(value):
        try:
            return pkgutil.resolve_name(value)
        except (ImportError, AttributeError) as error:
            raise ValueError(f"Cannot import {value!r}: {error}.") from error
    if not isinstance(value, Mapping):
        return value
    return _callable(value)() if "call" in value else {key: dereference(each) for key, each in value.items()}


def _callable(reference: object) -> Callable[..., Any]:
    """Return what a reference calls, with its arguments bound."""
    arguments = dict(reference) if isinstance(reference, Mapping) else {"call": reference}
    function = dereference(arguments.pop("call", None))
    if not callable(function):
        raise ValueError(f'Expected "module:name" or {{ call = "module:name", ... }}, not {reference!r}.')
    return partial(function, **dereference(arguments))


def _with_code(settings: Mapping[str, object]) -> Table:
    """Import the settings that are code. A utility's class stands for its instance."""
    built: Table = {
        name: dereference(value) if name in _CODE_SETTINGS else value for name, value in settings.items()
    }
    if isinstance(built.get("utility"), type):
        built["utility"] = built["utility"]()
    for name in _CODE_SETTINGS:
        if isinstance(built.get(name), str):
            raise ValueError(f'{name} must be "module:name", not {built[name]!r}.')
    return built


@dataclass(frozen=True)
class Published:
    """A result from elsewhere, which a report sets beside ours. ``steps`` is its training budget."""

    agent: str
    reward: float
    cost: float
    steps: int
    source: str


@dataclass(frozen=True)
class Task:
    """An environment, its limits, and what agents are scored by: its reward, a utility or an objective.

    Attributes:
        scenarios: By name, arguments that are added to ``kwargs``. Every limit must hold in each.
        cost_limit, cost_range: These replace the environment's own. The limit ``"none"`` turns it off.
        constraints: Further constraints by name.
        utility: A utility of the occupancy measure, as :class:`VPG` takes it.
        utility_settings: The other arguments of ``VPG`` that define it, such as ``features`` and ``gamma``.
        objective: A function of a trajectory, as :class:`CCE` takes it.
        timesteps, seconds, episodes, seeds: These replace the suite's, for this task.
        swept_from: The name of the task of which a sweep made this one, by changing its limit.
    """

    id: str
    name: str
    kwargs: Table = field(default_factory=dict)
    scenarios: dict[str, Table] = field(default_factory=dict, kw_only=True)
    cost_limit: float | dict[str, float] | Literal["none"] | None = None
    cost_range: Sequence[float] | dict[str, Sequence[float]] | None = None
    constraints: Reference | None = None
    utility: Reference | None = None
    utility_settings: Table = field(default_factory=dict)
    objective: Reference | None = None
    timesteps: int | None = None
    seconds: float | None = None
    episodes: int | None = None
    seeds: list[int] | None = None
    published: list[Published] = field(default_factory=list)
    swept_from: str | None = None

    def __post_init__(self) -> None:
        if self.utility is not None and self.objective is not None:
            raise ValueError(f"{self.name} has a utility and an objective. Make it two tasks.")
        if self.utility_settings and self.utility is None:
            raise ValueError(f"{self.name} has utility_settings and no utility.")

    @property
    def limit(self) -> CostLimit:
        """The ``cost_limit`` argument of an agent or of ``evaluate``."""
        if self.cost_limit is None:
            return FROM_ENV
        return None if self.cost_limit == "none" else self.cost_limit

    @property
    def scored_by(self) -> Literal["reward", "utility", "objective"]:
        if self.utility is not None:
            return "utility"
        return "reward" if self.objective is None else "objective"

    def in_each_scenario(self, make: Callable[["Task"], gym.Env]) -> dict[str, Callable[[], gym.Env]]:
        """Return the scenarios as functions that make each one's environment from a task."""
        return {
            name: partial(make, replace(self, kwargs=self.kwargs | own))
            for name, own in self.scenarios.items()
        }

    def built_constraints(self) -> dict[str, AnyConstraint] | None:
        return _with_code({"constraints": self.constraints})["constraints"]

    def goal_arguments(self) -> Table:
        """Return the arguments with which ``VPG`` pursues the utility, or ``CCE`` the objective."""
        if self.utility is not None:
            return _with_code({**self.utility_settings, "utility": self.utility})
        return {} if self.objective is None else _with_code({"objective": self.objective})

    def identity(self) -> Table:
        """Return what results depend on, apart from the protocol."""
        always = ("id", "name", "kwargs", "cost_limit", "cost_range")
        return _identity(
            self, always, ("scenarios", "constraints", "utility", "utility_settings", "objective")
        )


@dataclass(frozen=True)
class AgentSpec:
    """An agent: one of our names or ``module:Class``, with the arguments for its constructor.

    Attributes:
        per_task: Further settings, by a task's name.
        wrappers: Gymnasium wrappers through which this agent meets each task, the innermost first.
        swept_from: The name of the spec of which a sweep made this one, by changing its settings.
    """

    agent: str
    name: str
    settings: Table = field(default_factory=dict)
    per_task: dict[str, Table] = field(default_factory=dict)
    wrappers: list[Reference] = field(default_factory=list)
    swept_from: str | None = None

    def on(self, task: Task) -> "AgentSpec":
        """Return the spec with its settings for one task."""
        own = self.per_task.get(task.swept_from or task.name, {})
        return replace(self, settings=self.settings | own, per_task={})

    def built_settings(self) -> Table:
        return _with_code(self.settings)

    def built_wrappers(self) -> list[Callable[[gym.Env], gym.Env]]:
        return [_callable(reference) for reference in self.wrappers]

    def identity(self) -> Table:
        """Return what results depend on."""
        return _identity(self, ("agent", "name", "settings", "per_task"), ("wrappers",))


def _identity(entry: Task | AgentSpec, always: Sequence[str], if_given: Sequence[str]) -> Table:
    """Keys are hashes of this. A new field counts only if given, so that stored jobs keep their keys."""
    stated = asdict(entry)
    return {name: stated[name] for name in always} | {name: stated[name] for name in if_given if stated[name]}


@dataclass(frozen=True)
class Protocol:
    """How a job is trained and evaluated, whatever its agent. ``docs/benchmarking.md`` describes each key."""

    timesteps: int | None = None
    seconds: float | None = None
    episodes: int = 10_000
    confidence: float = 0.95
    evaluation_seed: int = 0
    curve_episodes: int = 0

    def __post_init__(self) -> None:
        if (self.timesteps is None) == (self.seconds is None):
            raise ValueError("A suite needs exactly one budget: timesteps or seconds.")
        if self.seconds is not None:
            checks.number("seconds", self.seconds, above=0)
            if self.curve_episodes:
                raise ValueError("curve_episodes would eat into a budget of seconds; use timesteps.")
        checks.number("confidence", self.confidence, at_least=0.5, below=1)
        for name, least, most in (
            ("timesteps", 1, None),
            ("episodes", 2, MAX_EPISODES),
            ("evaluation_seed", 0, None),
            ("curve_episodes", 0, MAX_EPISODES),
        ):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, checks.count(name, value, at_least=least, at_most=most))

    def on(self, task: Task) -> "Protocol":
        """Return the protocol with the task's own budget and number of episodes, where it has them."""
        protocol = self if task.episodes is None else replace(self, episodes=task.episodes)
        if task.timesteps is None and task.seconds is None:
            return protocol
        return replace(protocol, timesteps=task.timesteps, seconds=task.seconds)


@dataclass(frozen=True)
class Suite:
    """Agents x tasks x seeds, with any sweep already multiplied out.

    Attributes:
        folder: Searched, as the working folder is, for the modules and files that agents and tasks name.
        timeout: The seconds after which a job fails.
    """

    name: str
    agents: list[AgentSpec]
    tasks: list[Task]
    seeds: list[int]
    protocol: Protocol
    x_axis: str = "timesteps"
    folder: Path = Path()
    timeout: float | None = None
    gifs: bool = True
    tensorboard: bool = False

    def seeds_on(self, task: Task) -> list[int]:
        return task.seeds or self.seeds


@dataclass(frozen=True)
class Job:
    """One agent on one task with one seed. The first four fields are as the suite states them.

    Attributes:
        env_kwargs: The task's arguments with the content of its files, where the environment can take that.
        files: A hash of the content of each file that an argument names.
    """

    spec: AgentSpec
    task: Task
    seed: int
    protocol: Protocol
    env_kwargs: Table | None = None
    files: dict[str, str] = field(default_factory=dict)
    filmed: bool = False
    timeout: float | None = None

    @cached_property
    def key(self) -> str:
        """The name of its files. It changes with anything that the suite states about the job."""
        stated = [self.effective_spec.identity(), self.task.identity(), self.seed, asdict(self.protocol)]
        return f"{slug(self.task.name)}_{slug(self.spec.name)}_{self.seed}_{digest(stated)[:8]}"

    @property
    def effective_spec(self) -> AgentSpec:
        return self.spec.on(self.task)

    @property
    def effective_task(self) -> Task:
        return self.task if self.env_kwargs is None else replace(self.task, kwargs=self.env_kwargs)

    @property
    def training_timeout(self) -> float | None:
        """Without a ``timeout``, only a budget of seconds tells how long is too long."""
        if self.timeout is None and self.protocol.seconds is not None:
            return 3 * self.protocol.seconds + 90  # the 90 are for importing and compiling
        return self.timeout


def slug(name: str) -> str:
    """Return a part of a file name that is safe everywhere."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "x"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def show(value: object) -> str:
    """Format a setting's value as it stands in a name."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def describe(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={show(value)}" for name, value in settings.items())
