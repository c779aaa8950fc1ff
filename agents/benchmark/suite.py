"""A suite: agents, tasks, seeds and a budget, read from TOML and checked."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from agents.core import checks
from agents.core.io.files import PathLike
from agents.core.problem import FROM_ENV

NAMED_SUITES = Path(__file__).parent / "suites"
MAX_JOBS = 100_000


@dataclass(frozen=True)
class Task:
    """An environment. ``cost_limit`` and ``cost_range`` replace its own."""

    id: str
    name: str
    kwargs: dict[str, Any] = field(default_factory=dict)
    cost_limit: Any = None
    cost_range: Any = None

    @property
    def limit(self) -> Any:
        return FROM_ENV if self.cost_limit is None else self.cost_limit


@dataclass(frozen=True)
class Entrant:
    """An agent: one of our names or ``module:Class``, with the arguments for its constructor."""

    agent: str
    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    per_task: dict[str, Any] = field(default_factory=dict)

    def on(self, task: Task) -> "Entrant":
        """The entrant with its settings for one task."""
        return Entrant(self.agent, self.name, self.settings | self.per_task.get(task.name, {}))


@dataclass(frozen=True)
class Rules:
    """What is the same for every job. ``docs/benchmarking.md`` describes each key."""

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
        for name, least in (("timesteps", 1), ("episodes", 2), ("evaluation_seed", 0), ("curve_episodes", 0)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checks.count(name, getattr(self, name), at_least=least))


@dataclass(frozen=True)
class Suite:
    """``folder`` is searched for the modules that agents and tasks name, as the working folder is."""

    name: str
    agents: list[Entrant]
    tasks: list[Task]
    seeds: list[int]
    rules: Rules
    x_axis: str = "timesteps"
    folder: Path = Path()


def _keys(what: str, table: Mapping[str, Any], known: list[str]) -> dict[str, Any]:
    """The table with its keys as we spell them, whatever their letter case."""
    clean = {checks.choice(what, key.strip().lower().replace("-", "_"), known): v for key, v in table.items()}
    if len(clean) < len(table):
        raise ValueError(f"A {what} is given twice among {', '.join(table)}.")
    return clean


def _entries(what: str, listed: Any, cls: Any) -> list[Any]:
    """A list whose items are tables, or just the value of the tables' first key."""
    known = [item.name for item in fields(cls)]
    listed = [listed] if isinstance(listed, str) else listed
    if not isinstance(listed, list) or not listed:
        raise ValueError(f'A suite needs a list of {what}s, such as {what}s = ["..."] or [[{what}s]] tables.')
    entries: list[Any] = []
    for item in listed:
        table = _keys(f"{what} key", item if isinstance(item, Mapping) else {known[0]: item}, known)
        table.setdefault("name", table.get(known[0]))
        for key, kind in ((known[0], str), ("name", str), (known[2], dict)):
            if not isinstance(table.get(key, {}), kind):
                raise ValueError(
                    f"Each {what} needs {key} as {'text' if kind is str else 'a table'}: {item!r}."
                )
        if any(entry.name == table["name"] for entry in entries):
            raise ValueError(f"Two {what}s are called {table['name']!r}. Give each its own name.")
        entries.append(cls(**table))
    return entries


def _seeds(value: Any) -> list[int]:
    if not isinstance(value, list):
        return list(range(checks.count("seeds", value, at_most=MAX_JOBS)))
    seeds = [checks.count("each of seeds", seed, at_least=0) for seed in value]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be a count or a list of different numbers, not {value}.")
    return seeds


def read_suite(source: PathLike | None, **changes: Any) -> Suite:
    """A named suite or a TOML file. ``changes`` replace its keys; with no source they are the whole suite."""
    table: dict[str, Any] = {}
    path = Path("benchmark" if source is None else source)
    if source is not None:
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise FileNotFoundError(f"There is no suite file at {path}.")
            names = [*sorted(file.stem for file in NAMED_SUITES.glob("*.toml")), "vpg-paper"]
            path = NAMED_SUITES / f"{checks.choice('suite', str(source).lower(), names)}.toml"
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from error

    rule_names = [item.name for item in fields(Rules)]
    known = ["name", "agents", "tasks", "seeds", "x_axis", *rule_names]
    table, changes = _keys("suite key", table, known), _keys("suite key", changes, known)
    if changes.keys() & {"timesteps", "seconds"}:
        table = {key: value for key, value in table.items() if key not in ("timesteps", "seconds")}
    table |= changes
    suite = Suite(
        name=str(table.get("name", path.stem)),
        agents=_entries("agent", table.get("agents"), Entrant),
        tasks=_entries("task", table.get("tasks"), Task),
        seeds=_seeds(table.get("seeds", 3)),
        rules=Rules(**{name: table[name] for name in rule_names if name in table}),
        x_axis=checks.choice("x_axis", table.get("x_axis", "timesteps"), ("timesteps", "episodes")),
        folder=path.parent.resolve(),
    )
    for entrant in suite.agents:
        tables = entrant.per_task
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ValueError(f"per_task of {entrant.name} needs a table of settings for each task's name.")
        for name in () if "tasks" in changes else tables:
            checks.choice("task in per_task", name, [task.name for task in suite.tasks])
    if len(suite.agents) * len(suite.tasks) * len(suite.seeds) > MAX_JOBS:
        raise ValueError(f"A suite may have at most {MAX_JOBS:,} jobs. Split it.")
    return suite
