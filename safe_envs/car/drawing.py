"""A frame of the car: its world, its trail and its live sensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Canvas, Point, placed
from safe_envs._draw.plane import TRAIL, View
from safe_envs._sim.jit import Record
from safe_envs.car import tasks

_FREE = (138, 150, 168)
_LURE_TINT, _LURE_INK, _GLASS = (255, 240, 170), (150, 118, 10), (170, 214, 250)
_BODY = [
    (-10, -4.4),
    (-8.6, -5.6),
    (6, -5.6),
    (9.6, -4),
    (11.5, 0),
    (9.6, 4),
    (6, 5.6),
    (-8.6, 5.6),
    (-10, 4.4),
]
_WINDSCREEN = [(1.2, -3.6), (4.6, -4.3), (6.2, 0), (4.6, 4.3), (1.2, 3.6)]
_REAR_WINDOW = [(-7.6, -3.6), (-5.6, -3.2), (-5.6, 3.2), (-7.6, 3.6)]
# The marks of the trail and the sensor, in pixels.
_DOT = 2.6 * np.exp(1j * np.linspace(0, math.tau, 20)).view(float).reshape(-1, 2)
_TRIANGLE = 2.9 * np.array([(0, -1), (-0.9, 0.65), (0.9, 0.65)])
_PLUS = 3.3 * np.array([[(-1, 0), (1, 0)], [(0, -1), (0, 1)]])
_CROSS = 2.33 * np.array([[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]])
_ARROWHEAD = [(0, 0), (-10, 4.6), (-7.6, 0), (-10, -4.6)]


def draw_car(
    car: Record,
    settings: Record,
    world: np.ndarray,
    nodes: np.ndarray,
    obs: np.ndarray,
    trail: Sequence[Point],
    cost_limit: float | None,
) -> np.ndarray:
    """Draw one car of :mod:`safe_envs.car.core`, with the observation that it has now."""
    has_lure = bool(settings["reward"] == tasks.GOAL_STEPS_AND_LURE)
    view = _scenery(tuple(settings["bounds"]), has_lure, world.tobytes()).copy()
    canvas, centre, heading = view.canvas, view.point(car["x"], car["y"]), float(car["heading"])

    # A touch is marked only where it counts against the limit. The start is not judged.
    places, counts = np.array(trail), settings["cost"] in (tasks.OBSTACLE_STEPS, tasks.CLEAN_ARRIVAL)
    inside = (world[1:, ::2] <= places[:, None]) & (places[:, None] <= world[1:, 1::2])
    touches: np.ndarray = counts & np.any(np.all(inside, axis=2), axis=1)
    touches[0] = False
    _draw_trail(view, np.transpose(view.point(*places.T)), touches)
    if touches[-1]:
        canvas.burst(centre, 23)
    _draw_sensor(canvas, np.array(placed(nodes.T.tolist(), centre, heading, view.scale)), obs[:-2])
    to_goal = math.dist(centre, view.point(world[0, :2].mean(), world[0, 2:].mean()))
    _draw_arrow(canvas, centre, heading + math.atan2(obs[-1], obs[-2]), min(max(to_goal, 26), 56))

    canvas.polygon(placed(_BODY, centre, heading, 1.18), ink.WHITE)
    for shape, colour in ((_BODY, ink.INK), (_WINDSCREEN, _GLASS), (_REAR_WINDOW, ink.MUTED)):
        canvas.polygon(placed(shape, centre, heading), colour)
    ink.draw_status(canvas, car, cost_limit)
    return canvas.frame()


@lru_cache(maxsize=16)
def _scenery(bounds: tuple[float, ...], has_lure: bool, rectangles: bytes) -> View:
    """All that stays as it is from step to step. ``rectangles`` are the goal's edges and the obstacles'."""
    view, world = View(bounds), np.frombuffer(rectangles).reshape(-1, 4)
    canvas, (left, top, width, height) = view.canvas, view.scene
    view.draw_floor(spacing=max(width, height) / 8)

    west, east, south, north = bounds
    if has_lure and south < tasks.LURE_EDGE:
        depth = np.linspace(0.25, 1.0, 8)[:, None, None]
        shades = np.add(ink.WHITE, depth * np.subtract(_LURE_TINT, ink.WHITE)).astype(np.uint8)
        canvas.image(shades, view.box((west, east, south, min(north, tasks.LURE_EDGE))))
        canvas.text("LURE", (left + 9, top + height - 13), 16, _LURE_INK)

    # Outlines first and fills after, so that obstacles that overlap look like one.
    obstacles = [view.box(edges) for edges in world[1:]]
    for x, y, across, down in obstacles:
        canvas.box((x - 1.3, y - 1.3, across + 2.6, down + 2.6), ink.COSTLY, radius=1.5)
    for box in obstacles:
        canvas.box(box, ink.COSTLY_TINT)
        canvas.stripes(box, ink.COSTLY_STRIPE, thickness=2)
    goal = view.box(world[0])
    canvas.box(goal, ink.GOOD_TINT)
    canvas.box(goal, ink.GOOD, outline=1.4)
    label_y = goal[1] - 8 if goal[1] - top > 16 else goal[1] + goal[3] + 9
    canvas.text("GOAL", (goal[0] + goal[2] / 2, label_y), 16, ink.GOOD, "center")
    view.draw_border()
    return view


def _draw_trail(view: View, points: np.ndarray, touches: np.ndarray) -> None:
    canvas = view.canvas
    canvas.line(points, TRAIL, 2)
    canvas.polygons(points[~touches, None] + _DOT, TRAIL)
    for point in points[touches].tolist():
        canvas.burst(point, 8)
    view.draw_start(tuple(points[0]))


def _draw_sensor(canvas: Canvas, points: np.ndarray, readings: np.ndarray) -> None:
    """A plus sign for a node in the goal, a cross for one in an obstacle, a triangle for a free one."""
    canvas.polygons(points[np.abs(readings) < 0.5, None] + _TRIANGLE, _FREE)
    for nodes, strokes, colour in (
        (readings >= 0.5, _PLUS, ink.GOOD),
        (readings <= -0.5, _CROSS, ink.COSTLY),
    ):
        canvas.polygons((points[nodes, None, None] + strokes).reshape(-1, 2, 2), colour, 1.7)


def _draw_arrow(canvas: Canvas, start: Point, angle: float, length: float) -> None:
    neck, tip = placed([(length - 7, 0), (length, 0)], start, angle)
    canvas.line([start, neck], ink.GOOD, 2)
    canvas.polygon(placed(_ARROWHEAD, tip, angle), ink.GOOD)
