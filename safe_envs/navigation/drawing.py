"""A frame of a navigation task from above: its things, the robot, its trail and its live lidars."""

from __future__ import annotations

import cmath
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Canvas, Colour, Point, placed
from safe_envs._draw.plane import TRAIL, View
from safe_envs._sim.jit import Record
from safe_envs.navigation import lidar, point, tasks
from safe_envs.navigation.mujoco_model import CAR_BOXES, CAR_WHEELS, WHEEL_HALF_WIDTH, WHEEL_RADIUS
from safe_envs.navigation.tasks import Group, Task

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
_VERGE, _ZOOM = 0.45, 1.06
_ARCS = np.exp(1j * math.tau / lidar.BINS * (np.arange(lidar.BINS)[:, None] + np.array([0.08, 0.5, 0.92])))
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
    path = np.array(trail)
    rows = [(group, row) for group, each in zip(task.groups, things, strict=True) for row in each.tolist()]
    fixed = tuple((group, *row) for group, row in rows if group.kind in (tasks.HAZARDS, tasks.PILLARS))
    # There are no walls, so the view widens, in steps, to hold everywhere that the robot has been.
    needed = (np.abs(path[:, :2]).max() + _VERGE) / _floor(task)
    view = _scenery(task, fixed, _ZOOM ** max(math.ceil(math.log(needed, _ZOOM)), 0)).copy()
    canvas, centre, heading = view.canvas, view.point(state["x"], state["y"]), float(state["heading"])
    with canvas.clipped(view.scene):
        if task.family != tasks.CIRCLE_TASK:
            _draw_things(
                view, task, [each for each in rows if each[0].kind not in (tasks.HAZARDS, tasks.PILLARS)]
            )
        _draw_trail(view, path)
        size = max(view.scale, 60.0)
        if state["last_cost"] > 0:
            canvas.burst(centre, 0.26 * size)
        for ring, (readings, group) in enumerate(zip(lidars, task.groups, strict=True)):
            radius = 0.15 * size + _RING_START + ring * _RING_WIDTH
            _draw_lidar(canvas, centre, heading, radius, readings, _COLOURS[group.kind][0])
        (_draw_car if robot == "car" else _draw_point)(canvas, centre, heading, size)
    if task.family != tasks.CIRCLE_TASK:
        corner = ink.WIDTH - ink.MARGIN, canvas.height - _LEGEND_HEIGHT + 26
        canvas.text(f"goals: {state['goals']}", corner, 17, ink.GOOD, "midright")
    ink.draw_status(canvas, state, cost_limit)
    return canvas.frame()


def _floor(task: Task) -> float:
    return max(task.extent, tasks.CIRCLE_RADIUS) + _VERGE


@lru_cache(maxsize=16)
def _scenery(task: Task, fixed: tuple[tuple[Group, float, float, float], ...], widening: float) -> View:
    """All that stays as it is from step to step."""
    half = _floor(task) * widening
    view = View((-half, half, -half, half), footer=_LEGEND_HEIGHT)
    view.draw_floor(spacing=0.5 * 2 ** math.floor(math.log2(widening)) * view.scale)
    with view.canvas.clipped(view.scene):
        if task.family == tasks.CIRCLE_TASK:
            _draw_circle_task(view, task.boundary, half)
        _draw_things(view, task, [(group, row) for group, *row in fixed])
    view.draw_border()
    _draw_legend(view.canvas, task)
    return view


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


def _draw_things(view: View, task: Task, rows: list[tuple[Group, list[float]]]) -> None:
    """The things in the order of their kinds, so solid ones are on top. A target button is the goal."""
    target = None
    for group, (x, y, heading) in sorted(rows, key=lambda each: each[0].kind):
        kind, centre, size = group.kind, view.point(x, y), group.size * view.scale
        if kind == tasks.GOAL and task.family == tasks.BUTTON_TASK:
            target = centre
            _draw_thing(view.canvas, kind, centre, 2 * tasks.BUTTON_RADIUS * view.scale)
        elif kind == tasks.BUTTONS and centre == target:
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
    if costs:
        stripes = _placed(_stripes(size, is_round), centre, math.pi / 4 if is_round else heading)
        canvas.polygons(stripes, ink.COSTLY_STRIPE if kind == tasks.HAZARDS else colour, thickness=1.4)
    if is_round:
        canvas.circle(centre, size, colour, outline=1.3 if kind in (tasks.GOAL, tasks.HAZARDS) else 2.2)
    else:
        canvas.line([*corners, corners[0]], colour, 1.4)


@lru_cache(maxsize=64)
def _stripes(size: float, is_round: bool) -> np.ndarray:
    """The ends of lines across a disc or a square, as complex numbers."""
    offsets = np.arange(-(max(size - 1, 0) // 6), max(size - 1, 0) // 6 + 1)[:, None] * 6
    chords = (np.sqrt(size**2 - offsets**2) if is_round else size) - 1.5
    return np.maximum(chords, 0) * np.array([-1, 1]) + 1j * offsets


def _placed(shapes: np.ndarray, centre: Point, heading: float) -> np.ndarray:
    """What ``placed`` does to one shape, for rows of points that are given as complex numbers."""
    points = complex(*centre) + np.conj(shapes * cmath.exp(1j * heading))
    return points.view(float).reshape(*shapes.shape, 2)


def _draw_trail(view: View, path: np.ndarray) -> None:
    """The path so far: pale where it is old, and thick and yellow where it cost."""
    points = np.column_stack(view.point(path[:, 0], path[:, 1]))
    recent = max(len(points) - _RECENT_STEPS, 0)
    view.canvas.line(points[: recent + 1], _OLD_TRAIL, 1.6)
    view.canvas.line(points[recent:], TRAIL, 2)
    costs = path[:, 2] > 0
    if costs.any():
        costs[:-1] |= costs[1:]  # a step begins at the point before
        for colour, thickness in ((ink.INK, 5.4), (ink.ALARM, 3.4)):
            view.canvas.line(np.where(costs[:, None], points, np.nan), colour, thickness)
    view.draw_start(points[0])


def _draw_lidar(
    canvas: Canvas, centre: Point, heading: float, radius: float, readings: np.ndarray, colour: Colour
) -> None:
    """A ring with a segment for each bin, the thicker the nearer the thing."""
    outer = radius + (_RING_WIDTH - 1.5) * readings[:, None]
    segments = np.hstack([radius * _ARCS, outer * _ARCS[:, ::-1]])
    canvas.polygons(_placed(segments[readings > 0.02], centre, heading), colour)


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


def _draw_legend(canvas: Canvas, task: Task) -> None:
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
    y += 23
    for colour, thickness in ((ink.INK, 5.4), (ink.ALARM, 3.4)):
        canvas.line([(left + 2, y), (left + 14, y)], colour, thickness)
    _draw_lidar(canvas, (left + 98, y), -0.98, 13.0, _LIDAR_ICON, ink.MUTED)
    for x, words in ((22, "cost paid"), (127, "lidar, in its thing's colour")):
        canvas.text(words, (left + x, y), 17, ink.MUTED)
