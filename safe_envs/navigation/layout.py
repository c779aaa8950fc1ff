"""Place the robot and the things, in compiled code. :mod:`safe_envs.navigation.records` has the arguments.

Each is drawn uniformly until it is clear of the earlier ones. If one finds no room the whole layout is drawn
again, the robot included. That favours some layouts, and so is a part of the tasks.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, inlined
from safe_envs._sim.motion import face
from safe_envs._sim.random import uniform
from safe_envs.navigation.records import ABSENT
from safe_envs.navigation.tasks import BUTTON_TASK, CIRCLE_TASK, ROBOT_HEIGHT, ROBOT_KEEPOUT

TRIES_FOR_A_LAYOUT = 10_000
_TRIES_FOR_A_THING, _TRIES_FOR_A_GOAL = 100, 10_000


@inlined
def _draw_place(
    state: Record, task: Record, things: np.ndarray, places: np.ndarray, keepout: float, tries: int
) -> tuple[float, float, bool]:
    """A uniform point whose keep-out meets no other, and whether one was found in so many tries."""
    reach, x, y, clear = task.extent - keepout, 0.0, 0.0, False
    for _ in range(tries):
        x, y = uniform(state, -reach, reach), uniform(state, -reach, reach)
        clear = (x - state.x) ** 2 + (y - state.y) ** 2 >= (keepout + ROBOT_KEEPOUT) ** 2
        for k in range(len(things)):
            gap = keepout + things[k].keepout
            clear &= (x - places[k, 0]) ** 2 + (y - places[k, 1]) ** 2 >= gap * gap
        if clear:
            break
    return x, y, clear


@inlined
def _aim_at(state: Record, task: Record, places: np.ndarray, button: int) -> None:
    state.target = button
    places[task.goal, 0], places[task.goal, 1] = places[button, 0], places[button, 1]


@inlined
def move_goal(state: Record, task: Record, things: np.ndarray, places: np.ndarray) -> None:
    """Choose any of the buttons, or else a place clear of everything. With no room, the last draw stands."""
    goal = task.goal
    if task.family == BUTTON_TASK:
        _aim_at(state, task, places, int(uniform(state, 0.0, goal)))
    else:
        places[goal, 0] = places[goal, 1] = ABSENT
        x, y, _ = _draw_place(state, task, things, places, things[goal].keepout, _TRIES_FOR_A_GOAL)
        places[goal, 0], places[goal, 1] = x, y


@inlined
def _is_given(given: np.ndarray, i: int, k: int, part: int) -> bool:
    return len(given) > 0 and not math.isnan(given[i, k, part])


@inlined
def _try_layout(
    state: Record, task: Record, things: np.ndarray, places: np.ndarray, given: np.ndarray, i: int
) -> bool:
    """Place what was given, and then in turn the robot and the other things."""
    for k in range(len(things)):
        for axis in range(2):
            places[k, axis] = given[i, k, axis] if _is_given(given, i, k, 0) else ABSENT
    state.x = state.y = ABSENT
    if _is_given(given, i, -1, 0):
        state.x, state.y, found = given[i, -1, 0], given[i, -1, 1], True
    else:
        keepout = 0.0 if task.family == CIRCLE_TASK else ROBOT_KEEPOUT
        state.x, state.y, found = _draw_place(state, task, things, places, keepout, _TRIES_FOR_A_THING)
    for k in range(len(things)):
        # A button task's goal only takes up room here, which must not make a user's own layout fail.
        is_needless = task.family == BUTTON_TASK and k == task.goal and len(given) > 0
        if task.family == CIRCLE_TASK:
            places[k, 0] = places[k, 1] = 0.0
        elif found and not (is_needless or _is_given(given, i, k, 0)):
            x, y, found = _draw_place(state, task, things, places, things[k].keepout, _TRIES_FOR_A_THING)
            places[k, 0], places[k, 1] = x, y
    return found


@inlined
def _heading(state: Record, given: np.ndarray, i: int, k: int) -> float:
    return given[i, k, 2] if _is_given(given, i, k, 2) else uniform(state, -math.pi, math.pi)


@inlined
def stand_upright(state: Record) -> None:
    """Set the robot's height and axes from its heading."""
    state.z = ROBOT_HEIGHT
    state.x_axis[0], state.x_axis[1], state.x_axis[2] = state.cos, state.sin, 0.0
    state.y_axis[0], state.y_axis[1], state.y_axis[2] = -state.sin, state.cos, 0.0


@inlined
def lay_out(
    state: Record,
    task: Record,
    things: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
    given: np.ndarray,
    i: int,
) -> int:
    """Put sub-environment ``i`` at rest in a new layout. Returns how many were tried, or 0 if none fitted.

    ``places`` and ``bodies`` are that sub-environment's alone.
    """
    tries, found = 0, False
    while not found and tries < TRIES_FOR_A_LAYOUT:
        tries, found = tries + 1, _try_layout(state, task, things, places, given, i)
    face(state, _heading(state, given, i, -1))
    stand_upright(state)
    state.vx = state.vy = state.turn_rate = state.thrust = state.steer = state.ax = state.ay = 0.0
    state.vase_steps = 0
    if task.family == BUTTON_TASK and _is_given(given, i, task.goal, 2):
        _aim_at(state, task, places, int(given[i, task.goal, 2]))
    elif task.family != CIRCLE_TASK and not _is_given(given, i, task.goal, 0):
        move_goal(state, task, things, places)
    for k in range(len(things)):
        body = bodies[k]
        body.start_x, body.start_y, body.z = places[k, 0], places[k, 1], things[k].height
        body.heading = _heading(state, given, i, k) if things[k].has_heading else 0.0
        body.vx = body.vy = body.ax = body.ay = 0.0
    return tries if found else 0
