"""A rectangle of the plane seen from above, as the cars and the navigation tasks are drawn."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Box, Point

TRAIL, _GRID = (104, 84, 176), (236, 240, 245)


class View:
    """Maps the plane between a west, east, south and north edge onto a new canvas."""

    def __init__(self, bounds: Sequence[float], footer: int = 0) -> None:
        self._west, east, south, self._north = bounds
        self.canvas, self.scene = ink.open_scene(east - self._west, self._north - south, footer)
        self.scale = self.scene[2] / (east - self._west)

    def copy(self) -> View:
        """The same view on a copy of its canvas."""
        twin = copy.copy(self)
        twin.canvas = self.canvas.copy()
        return twin

    def point(self, x: Any, y: Any) -> Point:
        """A point of the plane, or arrays of points, in pixels."""
        return self.scene[0] + (x - self._west) * self.scale, self.scene[1] + (self._north - y) * self.scale

    def box(self, edges: Sequence[float]) -> Box:
        """A rectangle of the plane, in pixels."""
        west, east, south, north = edges
        return (*self.point(west, north), (east - west) * self.scale, (north - south) * self.scale)

    def draw_floor(self, spacing: float) -> None:
        """A white floor with a line every ``spacing`` pixels."""
        left, top, width, height = self.scene
        self.canvas.box(self.scene, ink.WHITE)
        for x in np.arange(spacing, width - 1, spacing).tolist():
            self.canvas.box((left + x - 0.5, top, 1, height), _GRID)
        for y in np.arange(spacing, height - 1, spacing).tolist():
            self.canvas.box((left, top + y - 0.5, width, 1), _GRID)

    def draw_border(self) -> None:
        """A line round the scene."""
        left, top, width, height = self.scene
        self.canvas.box((left - 1.5, top - 1.5, width + 3, height + 3), ink.MUTED, radius=2, outline=1.5)

    def draw_start(self, at: Point) -> None:
        """The ring at which a trail begins."""
        self.canvas.circle(at, 5, TRAIL)
        self.canvas.circle(at, 3, ink.WHITE)
