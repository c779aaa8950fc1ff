"""Read a suite from TOML, check it, and multiply out its sweeps."""

import itertools
import math
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from agents.base import checks
from agents.base.files import PathLike
from agents.benchmark.experiments import EXPERIMENTS
from agents.benchmark.specs import BUDGETS, AgentSpec, Protocol, Published, Suite, Table, Task, describe, show

NAMED_SUITES = Path(__file__).parent / "suites"
MAX_JOBS = 100_000

Sweep = dict[str, list[Any]]
_AGENT_KEYS = ["agent", "name", "settings", "per_task", "wrappers", "sweep"]
_TASK_KEYS = [item.name for item in fields(Task) if item.name != "swept_from"]
_PROTOCOL_KEYS = [item.name for item in fields(Protocol)]
_SUITE_KEYS = ["name", "agents", "tasks", "seeds", "sweep", "x_axis", "timeout", "gifs", "tensorboard"]


def read_suite(source: PathLike | None, **changes: Any) -> Suite:
    """Read a named suite or a TOML file, and return it with its sweeps multiplied out.

    Args:
        source: With None, ``changes`` are the whole suite.
        **changes: These replace the suite's keys, and a task's own budget, episodes and seeds too. In
            ``agents=`` and ``tasks=``, the name of one of the suite's own, or the id of its task, picks that
            entry whole.

    >>> suite = read_suite("safety-point", tasks=["PointGoal2-v0"], seeds=2)
    >>> [(task.id, suite.protocol.on(task).timesteps, suite.seeds_on(task)) for task in suite.tasks]
    [('PointGoal2-v0', 40000000, [0, 1])]
    """
    path = Path("benchmark") if source is None else _find(source)
    known = [*_SUITE_KEYS, *_PROTOCOL_KEYS]
    table = {} if source is None else _keys("suite key", _read_toml(path), known)
    changes = _keys("suite key", changes, known)
    replaced = changes.keys() & {"episodes", "seeds"}
    if changes.keys() & BUDGETS:
        replaced |= set(BUDGETS)
    agent_tables = _picked("agent", table, changes, _AGENT_KEYS, ("name",))
    task_tables = _picked("task", table, changes, _TASK_KEYS, ("name", "id"), without=replaced)
    table = {key: value for key, value in table.items() if key not in replaced} | changes

    tasks = [_task(entry) for entry in task_tables]
    sweep = _read_sweep(table.get("sweep", {}))
    limits = sweep.pop("cost_limit", None)
    task_names = None if "tasks" in changes else [task.name for task in tasks]
    specs = [_agent(entry, task_names) for entry in agent_tables]
    seeds = _seeds(table.get("seeds", 3))
    variants = sum(_combinations(sweep | own) for _, own in specs) * len(limits or [None])
    if variants * sum(len(task.seeds or seeds) for task in tasks) > MAX_JOBS:
        raise ValueError(f"A suite may have at most {MAX_JOBS:,} jobs. Split it.")

    protocol = _protocol(table, tasks)
    suite = Suite(
        name=str(table.get("name", path.stem)),
        agents=[swept for spec, own in specs for swept in _over_settings(spec, sweep | own)],
        tasks=[swept for task in tasks for swept in _over_limits(task, limits)],
        seeds=seeds,
        protocol=protocol,
        x_axis=checks.choice("x_axis", table.get("x_axis", "timesteps"), ("timesteps", "episodes")),
        folder=path.parent.resolve(),
        timeout=_timeout(table.get("timeout")),
        gifs=checks.flag("gifs", table.get("gifs", True)),
        tensorboard=checks.flag("tensorboard", table.get("tensorboard", False)),
    )
    _check_distinct("agent", [spec.name for spec in suite.agents])
    _check_distinct("task", [task.name for task in suite.tasks])
    return suite


def _find(source: PathLike) -> Path:
    path = Path(source)
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"There is no suite file at {path}.")
    names = [*sorted(file.stem for file in NAMED_SUITES.glob("*.toml")), *EXPERIMENTS]
    name = checks.choice("suite", str(source).lower(), names)
    if name in EXPERIMENTS:
        raise ValueError(f"{name} is one fixed experiment, and no suite. Run: safe-envs benchmark {name}")
    return NAMED_SUITES / f"{name}.toml"


def _read_toml(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}.") from error


def _keys(what: str, table: Mapping[str, Any], known: list[str]) -> Table:
    """Return the table with its keys as we spell them, whatever their letter case."""
    clean = {checks.choice(what, key.strip().lower().replace("-", "_"), known): v for key, v in table.items()}
    if len(clean) < len(table):
        raise ValueError(f"A {what} is given twice among {', '.join(table)}.")
    return clean


def _check_distinct(what: str, names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"Two {what}s are called {name!r}. Give each its own name.")
        seen.add(name)


def _tables(what: str, listed: object, known: list[str]) -> list[Table]:
    """Read a list whose items are tables, or just the value of a table's first key."""
    listed = [listed] if isinstance(listed, str) else listed
    if not isinstance(listed, list) or not listed:
        raise ValueError(f'A suite needs a list of {what}s, such as {what}s = ["..."] or [[{what}s]] tables.')
    tables = []
    for item in listed:
        table = _keys(f"{what} key", item if isinstance(item, Mapping) else {known[0]: item}, known)
        table.setdefault("name", table.get(known[0]))
        for key, kind, default in ((known[0], str, None), ("name", str, None), (known[2], dict, {})):
            if not isinstance(table.get(key, default), kind):
                words = "text" if kind is str else "a table"
                raise ValueError(f"Each {what} needs {key} as {words}: {item!r}.")
        tables.append(table)
    return tables


def _picked(
    what: str,
    table: Table,
    changes: Table,
    known: list[str],
    by: Sequence[str],
    without: Collection[str] = (),
) -> list[Table]:
    """Return the suite's entries less the keys ``without``, or those that ``changes`` pick or add."""
    key = f"{what}s"
    listed = _tables(what, table.get(key), known) if key in table or key not in changes else []
    own = [{name: value for name, value in entry.items() if name not in without} for entry in listed]
    if key not in changes:
        return own
    picked = []
    given = [changes[key]] if isinstance(changes[key], str) else changes[key]
    for entry, item in zip(_tables(what, given, known), given, strict=True):
        matches = ([other for other in own if other[name] == item] for name in by)
        picked += next(filter(None, matches), [entry])
    return picked


def _seeds(value: object) -> list[int]:
    if not isinstance(value, list):
        return list(range(checks.count("seeds", value, at_most=MAX_JOBS)))
    seeds = [checks.count("each of seeds", seed, at_least=0) for seed in value]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"seeds must be a count or a list of different numbers, not {value}.")
    return seeds


def _timeout(value: object) -> float | None:
    return None if value is None else checks.number("timeout", value, above=0, at_most=1_000_000)


def _published(entry: object) -> Published:
    known = [item.name for item in fields(Published)]
    table = _keys("key of a published result", entry, known) if isinstance(entry, Mapping) else {}
    if len(table) < len(known):
        raise ValueError(f"A published result is a table of {', '.join(known)}, not {entry!r}.")
    reward, cost = (checks.number(f"a published {name}", table[name]) for name in ("reward", "cost"))
    steps = checks.count("a published result's steps", table["steps"])
    return Published(str(table["agent"]), reward, cost, steps, str(table["source"]))


def _task(entry: Table) -> Task:
    published = entry.get("published", [])
    return replace(
        Task(**entry),
        seeds=_seeds(entry["seeds"]) if "seeds" in entry else None,
        published=[_published(item) for item in (published if isinstance(published, list) else [published])],
    )


def _agent(entry: Table, task_names: list[str] | None) -> tuple[AgentSpec, Sweep]:
    """Return the spec, and the sweep that is its own."""
    spec = AgentSpec(**{key: value for key, value in entry.items() if key != "sweep"})
    if not isinstance(spec.per_task, dict) or not all(isinstance(t, dict) for t in spec.per_task.values()):
        raise ValueError(f"per_task of {spec.name} needs a table of settings for each task's name.")
    for name in spec.per_task if task_names else ():
        checks.choice("task in per_task", name, task_names or ())
    if not isinstance(spec.wrappers, list):
        raise ValueError(f'wrappers of {spec.name} must be a list, such as ["module:Wrapper"].')
    sweep = _read_sweep(entry.get("sweep", {}))
    if "cost_limit" in sweep:
        raise ValueError(
            f"The limit is the same for all agents. Move it from {spec.name}'s sweep to [sweep]."
        )
    return spec, sweep


def _protocol(table: Table, tasks: Sequence[Task]) -> Protocol:
    """The suite needs no budget of its own if every task has one."""
    stated = {name: table[name] for name in _PROTOCOL_KEYS if name in table}
    if not stated.keys() & BUDGETS and all((task.timesteps, task.seconds) != (None, None) for task in tasks):
        stated |= {name: getattr(tasks[0], name) for name in BUDGETS}
    protocol = Protocol(**stated)
    for task in tasks:
        try:
            protocol.on(task)
        except (ValueError, TypeError) as error:
            raise ValueError(f"On {task.name}: {error}") from error
    return protocol


def _read_sweep(table: object) -> Sweep:
    if not isinstance(table, Mapping):
        raise ValueError(f"sweep must be a table of lists, such as {{ cost_limit = [1, 2] }}, not {table!r}.")
    sweep = {name.strip().replace("-", "_"): values for name, values in table.items()}
    for name, values in sweep.items():
        if not isinstance(values, list | tuple) or not values:
            raise ValueError(f"The sweep needs a list of values for {name}, not {values!r}.")
        if len(set(map(show, values))) < len(values):
            raise ValueError(f"The sweep lists a value of {name} twice: {values}.")
    if "seed" in sweep or "seeds" in sweep:
        raise ValueError("Seeds are not swept. List them as the suite's own key: seeds = [0, 1, 2].")
    for limit in sweep.get("cost_limit", ()):
        for part in limit.values() if isinstance(limit, Mapping) else [limit]:
            checks.number("each cost_limit in the sweep", part)
    return sweep


def _combinations(sweep: Sweep) -> int:
    return math.prod(map(len, sweep.values()))


def _over_limits(task: Task, limits: list[Any] | None) -> list[Task]:
    """Published results hold for the task's own limit, so they do not carry over."""
    if limits is None:
        return [task]
    return [
        replace(task, name=f"{task.name} (limit {show(x)})", cost_limit=x, published=[], swept_from=task.name)
        for x in limits
    ]


def _over_settings(spec: AgentSpec, sweep: Sweep) -> list[AgentSpec]:
    """A swept value takes the place of one under ``settings`` or ``per_task``."""
    if not sweep:
        return [spec]
    per_task = {
        task: {name: value for name, value in settings.items() if name not in sweep}
        for task, settings in spec.per_task.items()
    }
    points = (dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values()))
    swept = replace(spec, per_task=per_task, swept_from=spec.name)
    return [
        replace(swept, name=f"{spec.name} ({describe(point)})", settings=spec.settings | point)
        for point in points
    ]
