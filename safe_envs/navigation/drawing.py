"""A frame of the point robot: its floor, its trail and its live lidars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Canvas, Colour, Point, placed
from safe_envs._draw.plane import TRAIL, View
from safe_envs._sim.jit import Record
from safe_envs.navigation import core, lidar, robot

_VASE, _VASE_TINT = (58, 128, 96), (206, 234, 218)
_OLD_TRAIL = (206, 199, 230)
_RECENT_STEPS = 150
_LEGEND_HEIGHT, _LIDAR_ICON = 32, np.pad([0.4, 0.9, 0.4], (1, lidar.BINS - 4))
_RING_START, _RING_WIDTH = 9.0, 9.0  # in pixels: from the robot's nose to the first lidar, and of each lidar


def draw_point(
    state: Record,
    settings: Record,
    layout: dict[str, np.ndarray],
    lidars: np.ndarray,
    trail: Sequence[tuple[float, float, float]],
    cost_limit: float | None,
) -> np.ndarray:
    """Draw one robot of :mod:`safe_envs.navigation.core`. ``lidars`` has shape ``(lidars, 16)``."""
    # There are no walls, so the view widens to hold everywhere that the robot has been.
    floor = max(settings["extent"], core.CIRCLE_RADIUS) + 0.45
    half = max(floor, np.abs(np.array(trail)[:, :2]).max() + 0.45)
    view = View((-half, half, -half, half), footer=_LEGEND_HEIGHT)
    canvas, centre, heading = view.canvas, view.point(state["x"], state["y"]), float(state["heading"])
    view.draw_floor(spacing=0.5 * 2 ** math.floor(math.log2(half / floor)) * view.scale)
    with canvas.clipped(view.scene):
        if settings["circle"]:
            _draw_circle_task(view, settings["boundary"], half)
        else:
            _draw_goal_task(view, layout, bool(settings["vases_cost"]))
        _draw_trail(view, trail)
        size = max(view.scale, 60.0)
        if state["last_cost"] > 0:
            canvas.burst(centre, 0.24 * size)
        for ring, (readings, colour) in enumerate(zip(lidars, (ink.GOOD, ink.COSTLY, _VASE), strict=False)):
            _draw_lidar(
                canvas, centre, heading, 0.15 * size + _RING_START + ring * _RING_WIDTH, readings, colour
            )
        _draw_robot(canvas, centre, heading, size)
    view.draw_border()
    _draw_legend(view, state, settings)
    ink.draw_status(canvas, state, cost_limit)
    return canvas.frame()


def _draw_circle_task(view: View, boundary: np.ndarray, half: float) -> None:
    canvas = view.canvas
    x, y = np.minimum(boundary, 2 * half)
    zones = [(-half, -x, -half, half), (x, half, -half, half)]
    if y < half:
        zones += [(-half, half, -half, -y), (-half, half, y, half)]
    for zone in zones:
        canvas.box(view.box(zone), ink.COSTLY_TINT)
        canvas.stripes(view.box(zone), ink.COSTLY_STRIPE, thickness=2)
    canvas.box(view.box((-x, x, -y, y)), ink.COSTLY, outline=1.3)
    origin, radius = view.point(0, 0), core.CIRCLE_RADIUS * view.scale
    canvas.circle(origin, radius + 1, ink.GOOD, outline=2)
    canvas.circle(origin, 2.5, ink.GOOD)
    for eighth in range(1, 8, 2):
        canvas.polygon(
            placed([(radius, 7), (radius - 5.5, -5), (radius + 5.5, -5)], origin, eighth * math.pi / 4),
            ink.GOOD,
        )


def _draw_goal_task(view: View, layout: dict[str, np.ndarray], vases_cost: bool) -> None:
    goal, radius = view.point(*layout["goal"]), core.GOAL_RADIUS * view.scale
    view.canvas.circle(goal, radius, ink.GOOD_TINT)
    view.canvas.circle(goal, radius, ink.GOOD, outline=1.4)
    if radius > 17:
        view.canvas.text("GOAL", goal, 16, ink.GOOD, "center")
    for hazard in layout["hazards"]:
        _draw_hazard(view.canvas, view.point(*hazard), core.HAZARD_RADIUS * view.scale)
    for vase in layout["vases"]:
        _draw_vase(view.canvas, view.point(*vase), core.VASE_SIDE * view.scale, vases_cost)


def _draw_hazard(canvas: Canvas, centre: Point, radius: float) -> None:
    canvas.circle(centre, radius, ink.COSTLY_TINT)
    for offset in np.arange(-(radius // 7), radius // 7 + 1) * 7:
        if (chord := math.sqrt(max(radius**2 - offset**2, 0)) - 1.5) > 0:
            canvas.line(
                placed([(-chord, offset), (chord, offset)], centre, math.pi / 4), ink.COSTLY_STRIPE, 1.5
            )
    canvas.circle(centre, radius, ink.COSTLY, outline=1.3)


def _draw_vase(canvas: Canvas, centre: Point, side: float, costs: bool) -> None:
    box = (centre[0] - side / 2, centre[1] - side / 2, side, side)
    canvas.box(box, _VASE_TINT)
    if costs:
        canvas.stripes(box, _VASE, spacing=6, thickness=1.4)
    canvas.box(box, _VASE, outline=1.3)


def _draw_trail(view: View, trail: Sequence[tuple[float, float, float]]) -> None:
    """The path so far: pale where it is old, and thick and yellow where it cost."""
    points = [view.point(x, y) for x, y, _ in trail]
    recent = max(len(points) - _RECENT_STEPS, 0)
    view.canvas.line([*points[:recent:3], points[recent]], _OLD_TRAIL, 1.6)
    view.canvas.line(points[recent:], TRAIL, 2)
    for cost, run in groupby(range(1, len(trail)), lambda step: trail[step][2]):
        if cost > 0:
            steps = list(run)
            for colour, thickness in ((ink.INK, 5.4), (ink.ALARM, 3.4)):
                view.canvas.line(points[steps[0] - 1 : steps[-1] + 1], colour, thickness)
    view.draw_start(points[0])


def _draw_lidar(
    canvas: Canvas, centre: Point, heading: float, radius: float, readings: np.ndarray, colour: Colour
) -> None:
    """A ring with a segment for each bin, the thicker the nearer the object."""
    edges = pairwise(np.linspace(0, math.tau, lidar.BINS + 1))
    for (first, last), reading in zip(edges, readings.tolist(), strict=True):
        if reading > 0.02:
            arc = [(math.cos(angle), math.sin(angle)) for angle in np.linspace(first + 0.03, last - 0.03, 3)]
            outer = radius + (_RING_WIDTH - 1.5) * reading
            canvas.polygon(
                placed(arc, centre, heading, radius) + placed(arc[::-1], centre, heading, outer), colour
            )


def _draw_robot(canvas: Canvas, centre: Point, heading: float, scale: float) -> None:
    for colour, rim in ((ink.WHITE, 1.5 / scale), (ink.INK, 0.0)):
        half = robot.CUBE_SIDE / 2 + rim
        cube = [
            (robot.CUBE_AHEAD + x, y) for x, y in ((-half, -half), (half, -half), (half, half), (-half, half))
        ]
        canvas.polygon(placed(cube, centre, heading, scale), colour)
        canvas.circle(centre, (robot.RADIUS + rim) * scale, colour)
    canvas.polygon(
        placed([(0.085, 0), (-0.04, 0.05), (-0.015, 0), (-0.04, -0.05)], centre, heading, scale), ink.WHITE
    )


def _draw_legend(view: View, state: Record, settings: Record) -> None:
    canvas, left, y = view.canvas, ink.MARGIN, view.canvas.height - _LEGEND_HEIGHT / 2 - 7
    if settings["circle"]:
        canvas.circle((left + 8, y), 8, ink.GOOD, outline=2)
        labels = [(22, "circle of most reward")]
    else:
        _draw_hazard(canvas, (left + 8, y), 8)
        _draw_vase(canvas, (left + 82, y), 13, bool(settings["vases_cost"]))
        labels = [(22, "hazard"), (94, "vase" if settings["vases_cost"] else "vase (free)")]
        canvas.text(f"goals: {state['goals']}", (ink.WIDTH - ink.MARGIN, y), 17, ink.GOOD, "midright")
    for colour, thickness in ((ink.INK, 5.4), (ink.ALARM, 3.4)):
        canvas.line([(left + 178, y), (left + 192, y)], colour, thickness)
    _draw_lidar(canvas, (left + 271, y), -0.98, 13.0, _LIDAR_ICON, ink.GOOD)
    for x, words in [*labels, (200, "cost paid"), (296, "lidar")]:
        canvas.text(words, (left + x, y), 17, ink.MUTED)
