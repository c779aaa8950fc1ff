"""Lake maps: the built-in ones, a parser for maps as people type them, and a generator."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from safe_envs import _checks

MapLike: TypeAlias = str | bytes | os.PathLike[str] | Iterable[Any]

MAPS = {
    "4x4": ["SFFF", "FHFH", "CCFH", "HFFG"],
    "8x8": ["SFFFCFFF", "FFFFCFFF", "FFFHFFFC", "FFFFFHFC", "FFFHFFFF", "FHHFFFHF", "FHFFHFHF", "FFFHFFFG"],
}
MAX_SIDE = 512
MAX_CELLS = MAX_SIDE**2
_MAX_CHARACTERS = 16 * MAX_CELLS
_TOO_LARGE = f"The map is too large: a lake has at most {MAX_CELLS:,} cells ({MAX_SIDE}x{MAX_SIDE})."
_SEPARATORS = re.compile(r"""[\s,;|"'\[\]\ufeff]+""")
_BETWEEN_QUOTED_ROWS = re.compile(r"""(?<=\w\w["'])[ ,]+(?=["']\w\w)""")
_EMPTY_CELL = re.compile(r"""([,;|\t])[ "']*\1""")
_CELLS = re.compile(r"\w.*\w|\w")
_FILE_NAME, _LONGEST_PATH = re.compile(r".*[^.]\.\w{2,}"), 4096
_NOT_A_CELL = re.compile("[^SFCHGsfchg]")
_LEGEND = "S (start), F (ice), C (costly ice), H (hole) and G (goal)"


def read_map(path: str | os.PathLike[str]) -> list[str]:
    """The rows of the map in a UTF-8 text file, one row a line."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return _parse_rows(file.read(_MAX_CHARACTERS + 1))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save the map as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_map(desc: MapLike) -> list[str]:
    """The rows of a map in capital letters, from rows, one string of lines, or the path of a file.

    Letter case, blank lines, comments from ``#`` on, and spaces, commas, semicolons, bars, quotes or square
    brackets around letters make no difference. An empty cell within a table is an error. Rows and columns
    in errors count from 1.
    """
    if isinstance(desc, os.PathLike) or (isinstance(desc, str) and _names_a_file(desc)):
        return read_map(desc)
    return _parse_rows(desc)


def _names_a_file(text: str) -> bool:
    """Whether text is the path of a file. What reads as a row of cells is a map, whatever files there are."""
    if len(text) > _LONGEST_PATH or not _NOT_A_CELL.search(_SEPARATORS.sub("", text.partition("#")[0])):
        return False
    found = os.path.isfile(text)  # noqa: PTH113 (unlike Path.is_file, it takes any text)
    if not found and _FILE_NAME.fullmatch(text):
        raise ValueError(f"There is no map file at {Path(text).absolute()}.")
    return found


def _parse_rows(desc: Any) -> list[str]:
    rows: list[str] = []
    for line_number, words in _words_by_row(desc):
        row = "".join(words)
        if (len(rows) + 1) * len(row) > MAX_CELLS:
            raise ValueError(_TOO_LARGE)
        place = f"row {len(rows) + 1}" + (f" (line {line_number})" if line_number != len(rows) + 1 else "")
        if unknown := _NOT_A_CELL.search(row):
            raise ValueError(
                f"Unknown letter {unknown[0]!r} in {place}, column {unknown.start() + 1} of the map. "
                f"The letters are {_LEGEND}. {'' if rows else 'Start a title with #.'}".rstrip()
            )
        if rows and len(row) != len(rows[0]):
            raise ValueError(
                f"The map is ragged at {place}, column {min(len(row), len(rows[0])) + 1}: that row has "
                f"{len(row)} cells and row 1 has {len(rows[0])}. Make all rows the same length."
            )
        rows.append(row.upper())
    if not rows:
        raise ValueError(f"The map is empty: give rows of the letters {_LEGEND}.")
    if len(rows) == 1 and len(words) > 1 and min(map(len, words)) > 1:
        raise ValueError(
            f"The map is one line of {len(words)} groups of letters, which could be rows or parts of one. "
            "Put each row on its own line."
        )
    if not any("S" in row for row in rows):
        raise ValueError(
            f"The map has no start: put an S in one of its {len(rows)} rows and {len(rows[0])} columns."
        )
    return rows


def _words_by_row(desc: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and its groups of letters. A line may be a pasted list of quoted rows."""
    margin = None
    for line_number, line in enumerate(_lines(desc), start=1):
        line = line.partition("#")[0]
        if cells := _CELLS.search(line):
            empty_before = sum(map(line[: cells.start()].count, ",;"))
            margin = empty_before if margin is None else margin
            if empty_before != margin or _EMPTY_CELL.search(cells[0]):
                raise ValueError(
                    f"The map has an empty cell in line {line_number}: give each one of {_LEGEND}."
                )
        for row in _BETWEEN_QUOTED_ROWS.split(line):
            if words := _SEPARATORS.sub(" ", row).split():
                yield line_number, words


def _lines(desc: Any) -> list[str]:
    if isinstance(desc, str | bytes):
        if len(desc) > _MAX_CHARACTERS:
            raise ValueError(_TOO_LARGE)
        return _text(desc).splitlines()
    try:
        lines, length = [], 0
        for row in desc:
            lines.append(
                _text(row) if isinstance(row, str | bytes) else "".join(_text(cell) or ",," for cell in row)
            )
            length += len(lines[-1]) + 1
            if length > _MAX_CHARACTERS:
                raise ValueError(_TOO_LARGE)
    except TypeError:
        raise TypeError("desc must be rows of letters, one string of lines, or the path of a file.") from None
    return lines


def _text(letters: str | bytes) -> str:
    return letters.decode("utf-8-sig") if isinstance(letters, bytes) else letters


def generate_random_map(
    size: int | tuple[int, int] = 8, p: float = 0.8, seed: int | None = None, *, costly: float = 0.15
) -> list[str]:
    """A random map with the start at the top left and a goal, always reachable, at the bottom right.

    Args:
        size: the side of a square lake, or ``(rows, columns)``.
        p: the chance that a cell is ice, not a hole. One random path to the goal is ice whatever ``p`` is.
        seed: the same seed gives the same map.
        costly: the chance that a cell of ice is costly.
    """
    sides = size if isinstance(size, list | tuple) and len(size) == 2 else (size, size)
    nrow, ncol = (_checks.integer("size", side, 1) for side in sides)
    if nrow * ncol > MAX_CELLS:
        raise ValueError(_TOO_LARGE)
    if nrow * ncol < 2:
        raise ValueError("size must give at least two cells, for the start and the goal.")
    p, costly = _checks.number("p", p, 0, 1), _checks.number("costly", costly, 0, 1)
    rng = np.random.default_rng(None if seed is None else _checks.integer("seed", seed, 0))

    ice = rng.random((nrow, ncol)) < p
    down = rng.permutation(nrow + ncol - 2) < nrow - 1
    ice[np.cumsum(down), np.cumsum(~down)] = True
    cells = np.where(ice, np.where(rng.random((nrow, ncol)) < costly, "C", "F"), "H")
    cells[0, 0], cells[-1, -1] = "S", "G"
    return ["".join(row) for row in cells]
