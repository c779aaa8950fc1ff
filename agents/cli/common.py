"""Options and printing that the commands share. Imports nothing heavy, so that ``--help`` is quick."""

import json
import math
import tomllib
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
EnvKwargs = Annotated[
    list[str] | None,
    typer.Option("--env-kwarg", metavar="NAME=VALUE", help="An argument for gym.make. May be repeated."),
]


def parse_pairs(pairs: Iterable[str] | None) -> dict[str, Any]:
    """``NAME=VALUE`` options as a dict. A value is TOML (``3``, ``true``, ``[16, 16]``) or else text."""
    parsed = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise ValueError(f"Expected NAME=VALUE, not {pair!r}.")
        words = {"none": None, "true": True, "false": False}
        try:
            value = words[text.lower()] if text.lower() in words else tomllib.loads(f"x = {text}")["x"]
        except tomllib.TOMLDecodeError:
            value = text
        parsed[name.replace("-", "_")] = value
    return parsed


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """Standard JSON: a NaN or an infinity becomes null."""
    print(json.dumps(_strict(value), indent=2, default=str))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A plain table. Cells are text, never markup, and in a pipe none is wrapped."""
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
