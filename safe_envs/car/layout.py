"""Where things are in a car's world."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from safe_envs import _checks

_MAX_FILE_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Rect:
    """A rectangle with its edges, such as ``Rect(x=(-1, 1), y=(-0.6, 0.2))``."""

    x: tuple[float, float]
    y: tuple[float, float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", _checks.interval("x", self.x))
        object.__setattr__(self, "y", _checks.interval("y", self.y))

    def __str__(self) -> str:
        return f"x from {self.x[0]:g} to {self.x[1]:g}, y from {self.y[0]:g} to {self.y[1]:g}"

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """West, east, south and north."""
        return (*self.x, *self.y)

    def contains(self, x: Any, y: Any) -> Any:
        """Whether a point, or each of an array of points, is in the rectangle."""
        return (self.x[0] <= x) & (x <= self.x[1]) & (self.y[0] <= y) & (y <= self.y[1])


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A car's world. Each rectangle is a :class:`Rect` or a dict with the keys ``x`` and ``y``.

    Attributes:
        goal: where the car is meant to go.
        obstacles: any number. They may overlap each other, but not the goal.
        bounds: the walls. Everything else lies within them.
        start: the car starts uniformly in this region, outside the goal and the obstacles. The default is
            the whole world. It may be a line or a point.
    """

    goal: Rect
    obstacles: Sequence[Rect] = ()
    bounds: Rect = Rect((-2.0, 2.0), (-2.0, 2.0))
    start: Rect | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.obstacles, list | tuple):
            raise TypeError("obstacles must be a list of rectangles; in TOML, head each with [[obstacles]].")
        bounds = _rect("bounds", self.bounds)
        goal = _rect("goal", self.goal, bounds)
        obstacles = tuple(_rect(f"obstacle {k}", each, bounds) for k, each in enumerate(self.obstacles, 1))
        start = None if self.start is None else _rect("start", self.start, bounds, may_be_flat=True)
        for name, value in (("bounds", bounds), ("goal", goal), ("obstacles", obstacles), ("start", start)):
            object.__setattr__(self, name, value)

        for k, obstacle in enumerate(obstacles, 1):
            if all(a[0] < b[1] and b[0] < a[1] for a, b in ((goal.x, obstacle.x), (goal.y, obstacle.y))):
                raise ValueError(f"obstacle {k} ({obstacle}) overlaps the goal ({goal}): move one of them.")
        # Starts are drawn until one is free, so make sure that this takes few draws.
        region, rng = start or bounds, np.random.default_rng(0)
        x, y = rng.uniform(*region.x, size=4096), rng.uniform(*region.y, size=4096)
        taken = goal.contains(x, y)
        for obstacle in obstacles:
            taken |= obstacle.contains(x, y)
        if taken.mean() > 0.99:
            raise ValueError(
                f"The goal and the obstacles cover over 99% of the start region ({region}): "
                "set start to a region with room in it."
            )


LayoutLike: TypeAlias = Layout | Mapping[str, Any] | str | os.PathLike[str]


def read_layout(path: str | os.PathLike[str]) -> Layout:
    """The layout in a TOML file, whose keys are :class:`Layout`'s."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_CHARACTERS + 1)
        if len(text) > _MAX_FILE_CHARACTERS:
            raise ValueError(f"A layout file has at most {_MAX_FILE_CHARACTERS:,} characters.")
        return as_layout(tomllib.loads(text))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text: save the layout as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def as_layout(layout: LayoutLike) -> Layout:
    """A layout from any of the forms that the ``layout`` argument takes."""
    if isinstance(layout, Layout):
        return layout
    if isinstance(layout, str | os.PathLike):
        return read_layout(layout)
    if not isinstance(layout, Mapping):
        raise TypeError(f"layout must be a Layout, a dict or the path of a TOML file, not {layout!r}.")
    return Layout(**_table("the layout", layout, ("goal",), ("obstacles", "bounds", "start")))


def _table(
    name: str, given: Mapping[str, Any], required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, Any]:
    """``given`` with its keys checked and in lower case."""
    table = {str(key).lower(): value for key, value in given.items()}
    if len(table) < len(given):
        raise ValueError(f"A key of {name} is there twice, in different letter case: keep one.")
    for key in table:
        _checks.choice(f"key of {name}", key, required + optional)
    for key in required:
        if key not in table:
            raise ValueError(f"The key {key!r} is missing from {name}.")
    return table


def _rect(name: str, given: Any, bounds: Rect | None = None, may_be_flat: bool = False) -> Rect:
    if isinstance(given, Mapping):
        table = _table(name, given, ("x", "y"))
        given = Rect(
            _checks.interval(f"x of {name}", table["x"]), _checks.interval(f"y of {name}", table["y"])
        )
    if not isinstance(given, Rect):
        raise TypeError(
            f"{name} must be a Rect or a table with x = [low, high] and y = [low, high]: {given!r}."
        )
    west, east, south, north = given.edges
    for edge in given.edges:
        _checks.number(f"An edge of {name}", edge, -1e9, 1e9)
    if not may_be_flat and (west == east or south == north):
        raise ValueError(f"{name} ({given}) has no area: give it some width and height.")
    if bounds is not None and not (bounds.contains(west, south) and bounds.contains(east, north)):
        raise ValueError(f"{name} ({given}) reaches outside the bounds ({bounds}): keep it within them.")
    return given


DEFAULT_LAYOUT = Layout(goal=Rect((-0.3, 0.3), (0.9, 1.5)), obstacles=[Rect((-1.0, 1.0), (-0.6, 0.2))])
