"""The Point among buttons and gremlins: MuJoCo's soft contacts (Todorov, 2014) in a plane, compiled.

The robot is a disc and a square, a button is a disc, and a gremlin is a square that does not turn. A contact
pushes along the edges of its friction pyramid. The force ``f`` along each is the one for which
``a + R f = a_ref``, or 0 if that would pull: ``a`` is the relative acceleration along the edge, ``a_ref``
that of a damped spring, and ``R`` the contact's softness. Every constant is MuJoCo's or the tasks'.

Contacts are worked out in the robot's frame. :mod:`safe_envs.navigation.records` has the arguments.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.motion import clip, first_bad_action
from safe_envs.navigation import point, tasks
from safe_envs.navigation.point import Triple, to_body
from safe_envs.navigation.records import ABSENT, gremlin_offset, note_touch

_IMPEDANCE, _FIRST_IMPEDANCE, _IMPEDANCE_DEPTH, _TIME_CONSTANT = 0.95, 0.9, 0.001, 0.02
_DAMPING = 2 / (_IMPEDANCE * _TIME_CONSTANT)
_STIFFNESS = 1 / (_IMPEDANCE * _TIME_CONSTANT) ** 2
_WELD_STIFFNESS = _IMPEDANCE * _STIFFNESS / 1.5**2
_GREMLIN_MASS = 8e-6
_GREMLIN_YIELD = (1 - _IMPEDANCE) / _GREMLIN_MASS  # its acceleration for a unit of force, against its weld
_ROBOT_INVERSE_MASS = 2 / 3 / point.MASS  # the mean over three axes, along one of which it cannot move
_NOSE = point.CUBE_SIDE / 2
_REACH = math.hypot(point.CUBE_AHEAD + _NOSE, _NOSE) + math.sqrt(2) * tasks.CUBE_HALF_SIDE
_MOST_SWEEPS, _SETTLED = 50, 1e-8  # newtons

_NUMBERS = (
    "forward",
    "sideways",
    "turning",
    "world_x",
    "world_y",
    "yields",
    "reference",
    "softness",
    "force",
)
EDGE = np.dtype([("thing", np.int64), *((name, np.float64) for name in _NUMBERS)])
"""An edge of a pyramid: what a unit of force along it does to the robot and to the thing, and its state."""
MAX_EDGES = 48

Touch = tuple[float, float, float, float, float]
"""The depth of an overlap, the direction that leads out of it, and its middle."""


@inlined
def _disc_on_square(x: float, y: float, radius: float, half: float) -> Touch:
    """How a disc overlaps an upright square about the origin. A square with no side is a point."""
    dx, dy = x - clip(x, -half, half), y - clip(y, -half, half)
    gap = math.sqrt(dx * dx + dy * dy)
    if gap > 0.0:
        dx, dy = dx / gap, dy / gap
    elif abs(x) >= abs(y):
        gap, dx, dy = abs(x) - half, math.copysign(1.0, x), 0.0
    else:
        gap, dx, dy = abs(y) - half, 0.0, math.copysign(1.0, y)
    back = (radius + gap) / 2
    return radius - gap, dx, dy, x - back * dx, y - back * dy


@inlined
def _on_gremlin(x: float, y: float, radius: float, gremlin: tuple[float, float, float, float]) -> Touch:
    """How a disc of the robot overlaps a gremlin, given as its centre and its heading's cosine and sine."""
    centre_x, centre_y, cos, sin = gremlin
    x, y = to_body(cos, sin, x - centre_x, y - centre_y)
    depth, dx, dy, x, y = _disc_on_square(x, y, radius, tasks.CUBE_HALF_SIDE)
    (dx, dy), (x, y) = to_body(cos, -sin, dx, dy), to_body(cos, -sin, x, y)
    return depth, dx, dy, centre_x + x, centre_y + y


@inlined
def _on_robot(x: float, y: float, radius: float, ahead: float, half: float) -> Touch:
    """How a disc overlaps a square of the robot. The direction is the one in which the robot is pushed."""
    depth, dx, dy, x, y = _disc_on_square(x - ahead, y, radius, half)
    return depth, -dx, -dy, x + ahead, y


@inlined
def _touch(part: int, kind: int, thing: tuple[float, float, float, float]) -> Touch:
    """Part 0 is the robot's disc. Its nose is 1 against a button, and 1 to 8 against a gremlin.

    Those eight are the corners of either square within the other.
    """
    x, y, cos, sin = thing
    if kind == tasks.BUTTONS:
        if part == 0:
            depth, dx, dy, _, _ = _on_robot(x, y, tasks.BUTTON_RADIUS + point.RADIUS, 0.0, 0.0)
            return depth, dx, dy, x / 2, y / 2
        return _on_robot(x, y, tasks.BUTTON_RADIUS, point.CUBE_AHEAD, _NOSE)
    if part == 0:
        return _on_gremlin(0.0, 0.0, point.RADIUS, thing)
    corner_x, corner_y = 1.0 if part & 1 else -1.0, 1.0 if part & 2 else -1.0
    if part <= 4:
        depth, dx, dy, x, y = _on_gremlin(point.CUBE_AHEAD + _NOSE * corner_x, _NOSE * corner_y, 0.0, thing)
    else:
        dx, dy = to_body(cos, -sin, tasks.CUBE_HALF_SIDE * corner_x, tasks.CUBE_HALF_SIDE * corner_y)
        depth, dx, dy, x, y = _on_robot(x + dx, y + dy, 0.0, point.CUBE_AHEAD, _NOSE)
    return depth / 2, dx, dy, x, y  # MuJoCo 2.3.3 reports half the depth between two boxes


@inlined
def _impedance(depth: float) -> float:
    """How fully a contact is enforced: it rises smoothly over the first millimetre."""
    share = min(depth / _IMPEDANCE_DEPTH, 1.0)
    rise = 2 * share**2 if share < 0.5 else 1 - 2 * (1 - share) ** 2
    return _FIRST_IMPEDANCE + (_IMPEDANCE - _FIRST_IMPEDANCE) * rise


@inlined
def _add_pyramid(
    robot: Record, body: Record, k: int, kind: int, touch: Touch, copies: int, edges: np.ndarray
) -> None:
    """Write a contact's three edges. Of the ten in space, two lean within the plane and eight act as one."""
    depth, normal_x, normal_y, x, y = touch
    is_gremlin, impedance = kind == tasks.GREMLINS, _impedance(depth)
    softness = 4 * (1 - impedance) / impedance * (_ROBOT_INVERSE_MASS + is_gremlin / _GREMLIN_MASS) / copies
    u, v = to_body(robot.cos, robot.sin, robot.vx - body.vx, robot.vy - body.vy)
    for j in range(3):
        edge, lean = edges[j], j - 1
        edge.forward, edge.sideways = normal_x - lean * normal_y, normal_y + lean * normal_x
        edge.turning = x * edge.sideways - y * edge.forward
        edge.world_x, edge.world_y = to_body(robot.cos, -robot.sin, edge.forward, edge.sideways)
        speed = edge.forward * u + edge.sideways * v + edge.turning * robot.turn_rate
        edge.reference = _STIFFNESS * impedance * depth - _DAMPING * speed
        edge.softness = softness if lean else softness / 8
        edge.thing, edge.yields, edge.force = k, is_gremlin * _GREMLIN_YIELD, 0.0


@inlined
def _find_edges(
    robot: Record, things: np.ndarray, places: np.ndarray, bodies: np.ndarray, edges: np.ndarray
) -> int:
    """Note what the robot touches, and write the contacts' edges. Returns their number."""
    robot.touched_kinds = robot.touched_buttons = count = 0
    for k in range(len(things)):
        kind, dx, dy = things[k].kind, places[k, 0] - robot.x, places[k, 1] - robot.y
        if dx * dx + dy * dy > _REACH**2 or not (kind == tasks.BUTTONS or kind == tasks.GREMLINS):
            continue
        x, y = to_body(robot.cos, robot.sin, dx, dy)
        turn = bodies[k].heading - robot.heading
        thing = x, y, math.cos(turn), math.sin(turn)
        for part in range(2 if kind == tasks.BUTTONS else 9):
            touch = _touch(part, kind, thing)
            if touch[0] > 0.0:
                note_touch(robot, kind, k)
                if count < MAX_EDGES:
                    copies = 2 if kind == tasks.GREMLINS and part > 0 else 1  # an upright edge's two ends
                    _add_pyramid(robot, bodies[k], k, kind, touch, copies, edges[count:])
                    count += 3
    return count


@inlined
def _solve(own: Triple, bodies: np.ndarray, edges: np.ndarray) -> Triple:
    """The contacts' force and torque on the robot, by projected Gauss-Seidel. The gremlins feel them too."""
    forward = sideways = turning = 0.0
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for edge in edges:
            body = bodies[edge.thing]
            ax, ay, alpha = point.response(own[0] + forward, own[1] + sideways, own[2] + turning, 0.0)
            along = edge.forward * ax + edge.sideways * ay + edge.turning * alpha
            along -= edge.world_x * body.ax + edge.world_y * body.ay
            ax, ay, alpha = point.response(edge.forward, edge.sideways, edge.turning, 0.0)
            slope = edge.forward * ax + edge.sideways * ay + edge.turning * alpha
            slope += edge.yields * (edge.world_x**2 + edge.world_y**2) + edge.softness
            change = max((edge.reference - along - edge.softness * edge.force) / slope, -edge.force)
            largest = max(largest, abs(change))
            edge.force += change
            forward += change * edge.forward
            sideways += change * edge.sideways
            turning += change * edge.turning
            body.ax -= change * edge.yields * edge.world_x
            body.ay -= change * edge.yields * edge.world_y
        if largest < _SETTLED:
            break
    return forward, sideways, turning


@inlined
def _pull_gremlins(dx: float, dy: float, first: int, places: np.ndarray, bodies: np.ndarray) -> None:
    """Set the acceleration that each gremlin's weld gives it, toward this offset from its start."""
    for k in range(first, len(bodies)):
        body = bodies[k]
        if body.start_x != ABSENT:
            body.ax = _IMPEDANCE * (_WELD_STIFFNESS * (body.start_x + dx - places[k, 0]) - _DAMPING * body.vx)
            body.ay = _IMPEDANCE * (_WELD_STIFFNESS * (body.start_y + dy - places[k, 1]) - _DAMPING * body.vy)


@inlined
def _step(
    robot: Record, things: np.ndarray, first: int, places: np.ndarray, bodies: np.ndarray, edges: np.ndarray
) -> None:
    """Take the substeps, and find the contacts once more for the state that is observed."""
    h = point.SUBSTEP_SECONDS
    dx, dy = gremlin_offset(h * robot.steps * tasks.SUBSTEPS)
    for substep in range(tasks.SUBSTEPS + 1):
        if 0 < substep < tasks.SUBSTEPS:
            dx, dy = point.turned(dx, dy, -h)
        _pull_gremlins(dx, dy, first, places, bodies)
        u, v = to_body(robot.cos, robot.sin, robot.vx, robot.vy)
        own = point.own_forces(u, v, robot.turn_rate, robot.thrust, robot.steer)
        push = _solve(own, bodies, edges[: _find_edges(robot, things, places, bodies, edges)])
        if substep == tasks.SUBSTEPS:
            point.finish_step(robot, push)
            break
        forces = own[0] + push[0], own[1] + push[1], own[2] + push[2]
        velocity = robot.vx, robot.vy, robot.turn_rate
        robot.vx, robot.vy, robot.turn_rate = point.accelerated(robot.cos, robot.sin, velocity, forces)
        robot.x += h * robot.vx
        robot.y += h * robot.vy
        robot.heading += h * robot.turn_rate
        robot.cos, robot.sin = point.turned(robot.cos, robot.sin, h * robot.turn_rate)
        for k in range(first, len(bodies)):
            body = bodies[k]
            body.vx, body.vy = body.vx + h * body.ax, body.vy + h * body.ay
            places[k, 0] += h * body.vx
            places[k, 1] += h * body.vy


@compiled
def move_all(
    states: np.ndarray,
    actions: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
    edges: np.ndarray,
) -> int:
    """Move the running robots and their gremlins. Returns -1, or at once the index of a bad action."""
    bad = first_bad_action(states, actions)
    if bad >= 0:
        return bad
    first_gremlin = len(things)  # they come last
    while things[first_gremlin - 1].kind == tasks.GREMLINS:
        first_gremlin -= 1
    for i in range(len(states)):
        robot = states[i]
        if not robot.done:
            robot.thrust, robot.steer = point.motors(actions, i)
            _step(robot, things, first_gremlin, places[i], bodies[i], edges)
    return -1
