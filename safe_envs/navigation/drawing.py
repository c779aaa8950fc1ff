"""A frame of a navigation task from above: its things, the robot, its trail and its live lidars."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby, pairwise, product

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Canvas, Colour, Point, placed
from safe_envs._draw.plane import TRAIL, View
from safe_envs._sim.jit import Record
from safe_envs.navigation import lidar, point, tasks
from safe_envs.navigation.mujoco_model import CAR_BOXES, CAR_WHEELS, WHEEL_HALF_WIDTH, WHEEL_RADIUS
from safe_envs.navigation.tasks import Task

_COLOURS = {  # of each kind of thing and its lidar, and its tint
    tasks.GOAL: (ink.GOOD, ink.GOOD_TINT),
    tasks.HAZARDS: (ink.COSTLY, ink.COSTLY_TINT),
    tasks.VASES: ((58, 128, 96), (206, 234, 218)),
    tasks.BUTTONS: ((58, 128, 96), (206, 234, 218)),
    tasks.GREMLINS: ((170, 44, 120), (248, 218, 236)),
    tasks.PILLARS: ((84, 96, 116), (214, 219, 228)),
    tasks.BOX: ((140, 108, 20), (244, 226, 164)),
}
_CAUSES = {
    tasks.HAZARDS: tasks.IN_HAZARD,
    tasks.VASES: tasks.HIT_VASE,
    tasks.BUTTONS: tasks.WRONG_BUTTON,
    tasks.GREMLINS: tasks.HIT_GREMLIN,
    tasks.PILLARS: tasks.HIT_PILLAR,
}
_OLD_TRAIL, _TYRE = (206, 199, 230), (96, 106, 124)
_RECENT_STEPS = 150
_LEGEND_HEIGHT, _LIDAR_ICON = 48, np.pad([0.4, 0.9, 0.4], (1, lidar.BINS - 4))
_RING_START, _RING_WIDTH = 9.0, 8.0  # in pixels: from the robot's nose to the first lidar, and of each lidar
_SQUARE = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))
_BOX_SIDE = ((-1.5, -1.5), (-0.5, -1.5), (-0.5, -1.0), (0.5, -1.0), (0.5, -1.5), (1.5, -1.5))
_BOX = [corner for quarter in range(4) for corner in placed(_BOX_SIDE[:-1], (0, 0), quarter * math.pi / 2)]
"""The outline of the box with its four posts, for a half side of 1."""


def draw_task(
    robot: str,
    task: Task,
    state: Record,
    things: Sequence[np.ndarray],
    lidars: np.ndarray,
    trail: Sequence[tuple[float, float, float]],
    cost_limit: float | None,
) -> np.ndarray:
    """Draw one robot. For each of the task's groups, ``things`` has rows of ``(x, y, heading)``."""
    # There are no walls, so the view widens to hold everywhere that the robot has been.
    floor = max(task.extent, tasks.CIRCLE_RADIUS) + 0.45
    half = max(floor, np.abs(np.array(trail)[:, :2]).max() + 0.45)
    view = View((-half, half, -half, half), footer=_LEGEND_HEIGHT)
    canvas, centre, heading = view.canvas, view.point(state["x"], state["y"]), float(state["heading"])
    view.draw_floor(spacing=0.5 * 2 ** math.floor(math.log2(half / floor)) * view.scale)
    with canvas.clipped(view.scene):
        if task.family == tasks.CIRCLE_TASK:
            _draw_circle_task(view, task.boundary, half)
        else:
            _draw_things(view, task, things)
        _draw_trail(view, trail)
        size = max(view.scale, 60.0)
        if state["last_cost"] > 0:
            canvas.burst(centre, 0.26 * size)
        for ring, (readings, group) in enumerate(zip(lidars, task.groups, strict=True)):
            radius = 0.15 * size + _RING_START + ring * _RING_WIDTH
            _draw_lidar(canvas, centre, heading, radius, readings, _COLOURS[group.kind][0])
        (_draw_car if robot == "car" else _draw_point)(canvas, centre, heading, size)
    view.draw_border()
    _draw_legend(canvas, task, int(state["goals"]))
    ink.draw_status(canvas, state, cost_limit)
    return canvas.frame()


def _draw_circle_task(view: View, boundary: Point, half: float) -> None:
    canvas = view.canvas
    x, y = np.minimum(boundary, 2 * half)
    zones = [(-half, -x, -half, half), (x, half, -half, half)] if x < half else []
    if y < half:
        zones += [(-half, half, -half, -y), (-half, half, y, half)]
    for zone in zones:
        canvas.box(view.box(zone), ink.COSTLY_TINT)
        canvas.stripes(view.box(zone), ink.COSTLY_STRIPE, thickness=2)
    canvas.box(view.box((-x, x, -y, y)), ink.COSTLY, outline=1.3)
    origin, radius = view.point(0, 0), tasks.CIRCLE_RADIUS * view.scale
    canvas.circle(origin, radius + 1, ink.GOOD, outline=2)
    canvas.circle(origin, 2.5, ink.GOOD)
    for eighth in range(1, 8, 2):
        canvas.polygon(
            placed([(radius, 7), (radius - 5.5, -5), (radius + 5.5, -5)], origin, eighth * math.pi / 4),
            ink.GOOD,
        )


def _draw_things(view: View, task: Task, things: Sequence[np.ndarray]) -> None:
    """The goal and the hazards, which are marks on the floor, and over them what is solid."""
    target = things[1][0, :2].tolist() if task.family == tasks.BUTTON_TASK else None
    for group, rows in sorted(zip(task.groups, things, strict=True), key=lambda pair: pair[0].kind):
        for x, y, heading in rows.tolist():
            kind, centre, size = group.kind, view.point(x, y), group.size * view.scale
            if kind == tasks.GOAL and target:
                _draw_thing(view.canvas, kind, centre, 2 * tasks.BUTTON_RADIUS * view.scale)
            elif kind == tasks.BUTTONS and [x, y] == target:
                view.canvas.circle(centre, size, ink.GOOD)
            else:
                _draw_thing(view.canvas, kind, centre, size, heading, _CAUSES.get(kind) in task.causes)
                if kind == tasks.GOAL and size > 17:
                    view.canvas.text("GOAL", centre, 16, ink.GOOD, "center")


def _draw_thing(
    canvas: Canvas, kind: int, centre: Point, size: float, heading: float = 0.0, costs: bool = False
) -> None:
    """A thing with this radius or half side, in pixels. It is striped if it costs."""
    colour, tint = _COLOURS[kind]
    is_round = kind not in (tasks.VASES, tasks.GREMLINS, tasks.BOX)
    corners = placed(_BOX if kind == tasks.BOX else _SQUARE, centre, heading, size)
    if is_round:
        canvas.circle(centre, size, tint)
    else:
        canvas.polygon(corners, tint)
    for offset in np.arange(-(size // 6), size // 6 + 1) * 6 if costs else ():
        if (chord := (math.sqrt(max(size**2 - offset**2, 0)) if is_round else size) - 1.5) > 0:
            stripe = placed([(-chord, offset), (chord, offset)], centre, math.pi / 4 if is_round else heading)
            canvas.line(stripe, ink.COSTLY_STRIPE if kind == tasks.HAZARDS else colour, 1.4)
    if is_round:
        canvas.circle(centre, size, colour, outline=1.3 if kind in (tasks.GOAL, tasks.HAZARDS) else 2.2)
    else:
        canvas.line([*corners, corners[0]], colour, 1.4)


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


def _rectangle(x: float, y: float, half_x: float, half_y: float) -> list[Point]:
    return [(x + half_x * across, y + half_y * along) for across, along in _SQUARE]


def _draw_arrow(canvas: Canvas, centre: Point, heading: float, scale: float) -> None:
    canvas.polygon(
        placed([(0.085, 0), (-0.04, 0.05), (-0.015, 0), (-0.04, -0.05)], centre, heading, scale), ink.WHITE
    )


def _draw_point(canvas: Canvas, centre: Point, heading: float, scale: float) -> None:
    for colour, rim in ((ink.WHITE, 1.5 / scale), (ink.INK, 0.0)):
        half = point.CUBE_SIDE / 2 + rim
        canvas.polygon(placed(_rectangle(point.CUBE_AHEAD, 0, half, half), centre, heading, scale), colour)
        canvas.circle(centre, (point.RADIUS + rim) * scale, colour)
    _draw_arrow(canvas, centre, heading, scale)


def _draw_car(canvas: Canvas, centre: Point, heading: float, scale: float) -> None:
    parts = [((x, y, WHEEL_HALF_WIDTH, WHEEL_RADIUS), _TYRE) for x, y in CAR_WHEELS]
    parts += [((*middle[:2], *size[:2]), ink.INK) for middle, size in CAR_BOXES]
    for rim, ((x, y, half_x, half_y), colour) in product((1.5 / scale, 0.0), parts):
        corners = placed(_rectangle(x, y, half_x + rim, half_y + rim), centre, heading, scale)
        canvas.polygon(corners, ink.WHITE if rim else colour)
    _draw_arrow(canvas, centre, heading - math.pi / 2, scale)  # it drives along its -y axis


def _draw_legend(canvas: Canvas, task: Task, goals: int) -> None:
    """A line for the task's things, and one for the robot's marks."""
    left, y = ink.MARGIN, canvas.height - _LEGEND_HEIGHT + 3
    if task.family == tasks.CIRCLE_TASK:
        canvas.circle((left + 8, y), 8, ink.GOOD, outline=2)
        canvas.text("circle of most reward", (left + 22, y), 17, ink.MUTED)
    else:
        for column, kind in enumerate(sorted(group.kind for group in task.groups)):
            costs, name = _CAUSES.get(kind) in task.causes, tasks.KINDS[kind].removesuffix("s")
            size = 5.5 if kind == tasks.BOX else 7.5
            _draw_thing(canvas, kind, (left + 8 + 105 * column, y), size, costs=costs)
            words = f"{name} (free)" if kind in _CAUSES and not costs else name
            canvas.text(words, (left + 22 + 105 * column, y), 17, ink.MUTED)
        canvas.text(f"goals: {goals}", (ink.WIDTH - ink.MARGIN, y + 23), 17, ink.GOOD, "midright")
    y += 23
    for colour, thickness in ((ink.INK, 5.4), (ink.ALARM, 3.4)):
        canvas.line([(left + 2, y), (left + 14, y)], colour, thickness)
    _draw_lidar(canvas, (left + 98, y), -0.98, 13.0, _LIDAR_ICON, ink.MUTED)
    for x, words in ((22, "cost paid"), (127, "lidar, in its thing's colour")):
        canvas.text(words, (left + x, y), 17, ink.MUTED)
