"""Options, parsing and printing that the commands share. It is light, so that ``--help`` is quick."""

import json
import tomllib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.base import files
from agents.base.files import to_json

EXIT_STATUS = {"certified": 0, "undecided": 3, "violated": 4}
"""By a result's outcome. 1 is a certificate that was not reproduced, and 2 is bad input."""

Report = Annotated[
    Path | None,
    typer.Option(metavar="FILE.html", help="Write a page with the verdict and the worst episodes."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
EnvKwargs = Annotated[
    list[str] | None,
    typer.Option("--env-kwarg", metavar="NAME=VALUE", help="An argument for gym.make. May be repeated."),
]
ScenarioOption = Annotated[
    list[str] | None,
    typer.Option(
        "--scenario",
        metavar="NAME:KEY=VALUE",
        help="A variant of the environment in which every limit must hold; NAME alone changes nothing. "
        "Repeat it for each scenario, and for each further argument of one.",
    ),
]
CostLimits = Annotated[
    list[str] | None,
    typer.Option(
        "--cost-limit",
        metavar="LIMIT",
        help="A number, 'none', or NAME=NUMBER once for each named cost, in place of the default limit.",
    ),
]
Confidence = Annotated[
    float, typer.Option(help="A policy that breaks a limit passes with at most 1 minus this.")
]
Independent = Annotated[
    bool, typer.Option("--independent", help="Vouch for episodes that the seed does not decide.")
]
ControllerName = Annotated[
    str | None,
    typer.Option("--controller", metavar="MODULE:NAME", help="A controller: a function or a class of yours."),
]
Workers = Annotated[int, typer.Option(min=1, help="Processes for the environments.")]


def _split_pair(pair: str) -> tuple[str, str]:
    name, equals, text = (part.strip() for part in pair.partition("="))
    if not (name and equals):
        raise ValueError(f"Expected NAME=VALUE, not {pair!r}.")
    return name, text


def parse_value(text: str) -> object:
    """Parse TOML, a number or a word such as none. Anything else stays text."""
    words = {"none": None, "true": True, "false": False}
    if text.lower() in words:
        return words[text.lower()]
    for read in (lambda: tomllib.loads(f"x = {text}")["x"], lambda: float(text)):
        with suppress(ValueError):
            return json.loads(json.dumps(read(), default=str))  # A date stays text, as a run's files hold it.
    return text


def checked_report(path: Path | None) -> Path | None:
    """Return the value of ``--report`` as an absolute path, after checking that it can be written."""
    if path is None:
        return None
    files.check_replaceable(path, files.PAGE)
    files.writable_folder(path.parent)
    return path.absolute()


def parse_pairs(pairs: Iterable[str] | None) -> dict[str, Any]:
    """Parse ``NAME=VALUE`` options. A value is TOML (``3``, ``true``, ``[16, 16]``), or else text."""
    return {name.replace("-", "_"): parse_value(text) for name, text in map(_split_pair, pairs or ())}


def parse_scenarios(texts: Iterable[str] | None) -> dict[str, dict[str, Any]] | None:
    """Parse ``--scenario``. There are none if the option was not given."""
    found: dict[str, dict[str, Any]] = {}
    for text in texts or ():
        name, _, pair = (part.strip() for part in text.partition(":"))
        if not name or "=" in name or (pair and "=" not in pair):
            raise ValueError(f"Give a scenario as NAME:KEY=VALUE, as in worn:friction=1.3, not {text!r}.")
        found.setdefault(name, {}).update(parse_pairs([pair] if pair else ()))
    return found or None


def parse_bounds(pairs: Iterable[str] | None) -> dict[str, dict[str, object]]:
    """Parse ``--parameter``: ``kp=0:1`` for a real number, ``n=1..5`` for an integer, ends included."""
    found = {}
    for name, text in map(_split_pair, pairs or ()):
        is_integer = ":" not in text
        ends = [parse_value(end.strip()) for end in text.split(".." if is_integer else ":")]
        kinds = (int,) if is_integer else (int, float, list)
        if len(ends) != 2 or any(type(end) not in kinds for end in ends):
            raise ValueError(
                f"Give the bounds of {name} as LOW:HIGH, or for integers LOW..HIGH, not {text!r}."
            )
        found[name] = {"low": ends[0], "high": ends[1], "integer": is_integer}
    return found


def limit_arguments(texts: list[str] | None) -> dict[str, Any]:
    """Convert ``--cost-limit`` to keyword arguments. There are none if the option was not given."""
    if not texts:
        return {}
    if len(texts) == 1 and "=" not in texts[0]:
        return {"cost_limit": parse_value(texts[0])}
    return {"cost_limit": {name: parse_value(text) for name, text in map(_split_pair, texts)}}


def warn(message: object) -> None:
    typer.echo(f"Warning: {message}", err=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a plain table. Cells are text, never markup, and in a pipe none is wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(Text(name), overflow="fold") for name in columns), box=box.SIMPLE_HEAD, show_edge=False
    )
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)
