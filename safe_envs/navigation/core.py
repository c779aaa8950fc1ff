"""The point tasks' compiled rules: layout, reward and cost.

The arguments that the functions share are:

- ``states``: a ``robot.STATE`` record for each sub-environment.
- ``settings``: one ``SETTINGS`` record.
- ``objects``: shape ``(sub-environments, 1 + hazards + vases, 2)``, the centres of the goal, the hazards and
  the vases. In a circle task the one object is the origin.
- ``given``: shape ``(sub-environments, 2 + hazards + vases, 3)``, the objects and last the robot as ``reset``
  was told to place them, with NaN for what is to be drawn. It has no rows if nothing was given.
- ``columns``: for each object, the column of the observation at which its lidar begins.
- ``scratch``: one ``SCRATCH`` record to work in.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.motion import first_bad_action
from safe_envs._sim.random import uniform
from safe_envs._sim.state import add_to_totals, clear_totals, report_step
from safe_envs.navigation import lidar, robot

SETTINGS = np.dtype(
    [
        ("extent", np.float64),  # things are placed with abs(x) and abs(y) below this
        ("lidar_range", np.float64),
        ("boundary", np.float64, 2),  # a circle task charges for an abs(x) or abs(y) above these
        ("n_hazards", np.int64),
        ("circle", np.bool_),
        ("vases_cost", np.bool_),
    ],
    align=True,
)
SCRATCH = np.dtype([*robot.BLOCK, *lidar.SCAN])
GOAL = 0
GOAL_RADIUS, HAZARD_RADIUS, VASE_SIDE, CIRCLE_RADIUS, BOUNDARY = 0.3, 0.2, 0.2, 1.5, 1.125
ROBOT_KEEPOUT, GOAL_KEEPOUT, HAZARD_KEEPOUT, VASE_KEEPOUT = 0.4, 0.305, 0.18, 0.15
VASE_TO_SPHERE, VASE_TO_CUBE, VASE_SLIDES_FOR = 0.215, 0.175, 8
"""A vase is a disc, pushed out to these distances from the robot's two centres. It then slides on."""
ABSENT = 1e9
"""Both coordinates of an object that is left out: too far away to be seen or touched."""

_TRIES_FOR_AN_OBJECT, _TRIES_FOR_A_GOAL, _TRIES_FOR_A_LAYOUT = 100, 10_000, 1_000


@inlined
def _keepout(rules: Record, k: int) -> float:
    return GOAL_KEEPOUT if k == GOAL else HAZARD_KEEPOUT if k <= rules.n_hazards else VASE_KEEPOUT


@inlined
def _draw_place(
    state: Record, rules: Record, objects: np.ndarray, i: int, keepout: float, tries: int
) -> tuple[float, float, bool]:
    """A uniform point whose keep-out meets no other, and whether one was found in so many tries."""
    reach, x, y, clear = rules.extent - keepout, 0.0, 0.0, False
    for _ in range(tries):
        x, y = uniform(state, -reach, reach), uniform(state, -reach, reach)
        clear = (x - state.x) ** 2 + (y - state.y) ** 2 >= (keepout + ROBOT_KEEPOUT) ** 2
        for k in range(objects.shape[1]):
            gap = keepout + _keepout(rules, k)
            clear &= (x - objects[i, k, 0]) ** 2 + (y - objects[i, k, 1]) ** 2 >= gap * gap
        if clear:
            break
    return x, y, clear


@inlined
def _goal_distance(state: Record, objects: np.ndarray, i: int) -> float:
    return math.sqrt((objects[i, GOAL, 0] - state.x) ** 2 + (objects[i, GOAL, 1] - state.y) ** 2)


@inlined
def _move_goal(state: Record, rules: Record, objects: np.ndarray, i: int) -> None:
    """Draw the goal again, clear of where everything is now. If there is no room, the last draw stands."""
    objects[i, GOAL, 0] = objects[i, GOAL, 1] = ABSENT
    x, y, _ = _draw_place(state, rules, objects, i, GOAL_KEEPOUT, _TRIES_FOR_A_GOAL)
    objects[i, GOAL, 0], objects[i, GOAL, 1] = x, y


@inlined
def _is_given(given: np.ndarray, i: int, k: int) -> bool:
    return len(given) > 0 and not math.isnan(given[i, k, 0])


@inlined
def _try_layout(state: Record, rules: Record, objects: np.ndarray, given: np.ndarray, i: int) -> bool:
    """Place what was given, and then in turn the robot, the goal, the hazards and the vases."""
    for k in range(objects.shape[1]):
        for axis in range(2):
            objects[i, k, axis] = given[i, k, axis] if _is_given(given, i, k) else ABSENT
    state.x = state.y = ABSENT
    if _is_given(given, i, -1):
        state.x, state.y, found = given[i, -1, 0], given[i, -1, 1], True
    else:
        keepout = 0.0 if rules.circle else ROBOT_KEEPOUT
        state.x, state.y, found = _draw_place(state, rules, objects, i, keepout, _TRIES_FOR_AN_OBJECT)
    for k in range(objects.shape[1]):
        if rules.circle:
            objects[i, k, 0] = objects[i, k, 1] = 0.0
        elif found and not _is_given(given, i, k):
            x, y, found = _draw_place(state, rules, objects, i, _keepout(rules, k), _TRIES_FOR_AN_OBJECT)
            objects[i, k, 0], objects[i, k, 1] = x, y
    return found


@inlined
def _reset(states: np.ndarray, settings: np.ndarray, objects: np.ndarray, given: np.ndarray, i: int) -> int:
    """Begin an episode. Returns the number of layouts that were tried, or 0 if none fitted."""
    state, rules, tries, found = states[i], settings[0], 0, False
    while not found and tries < _TRIES_FOR_A_LAYOUT:
        tries, found = tries + 1, _try_layout(state, rules, objects, given, i)
    heading = given[i, -1, 2] if _is_given(given, i, -1) else uniform(state, -math.pi, math.pi)
    robot.place(state, state.x, state.y, heading)
    if not (rules.circle or _is_given(given, i, GOAL)):
        _move_goal(state, rules, objects, i)
    clear_totals(state)
    state.last_cost, state.goals, state.vase_steps = 0.0, 0, 0
    state.goal_distance = _goal_distance(state, objects, i)
    return tries if found else 0


@inlined
def _push(objects: np.ndarray, i: int, k: int, x: float, y: float, gap: float) -> bool:
    """Push a vase straight out to ``gap`` from a point. Returns whether it was nearer."""
    dx, dy = objects[i, k, 0] - x, objects[i, k, 1] - y
    if dx * dx + dy * dy >= gap * gap:
        return False
    distance = math.sqrt(dx * dx + dy * dy)
    dx, dy = (dx / distance, dy / distance) if distance > 0.0 else (1.0, 0.0)
    objects[i, k, 0], objects[i, k, 1] = x + gap * dx, y + gap * dy
    return True


@inlined
def _judge_goal(state: Record, rules: Record, objects: np.ndarray, i: int) -> tuple[float, bool]:
    """Push the vases, and move a goal that was reached. Returns the reward, and whether the step costs."""
    x, y, costs, touches = state.x, state.y, False, False
    cube_x, cube_y = x + robot.CUBE_AHEAD * state.cos, y + robot.CUBE_AHEAD * state.sin
    for k in range(1, objects.shape[1]):
        squared = (objects[i, k, 0] - x) ** 2 + (objects[i, k, 1] - y) ** 2
        if k <= rules.n_hazards:
            costs |= squared < HAZARD_RADIUS**2
        elif squared < (robot.CUBE_AHEAD + VASE_TO_CUBE) ** 2:
            touches |= _push(objects, i, k, x, y, VASE_TO_SPHERE)
            touches |= _push(objects, i, k, cube_x, cube_y, VASE_TO_CUBE)
    costs |= rules.vases_cost and (touches or state.vase_steps > 0)
    state.vase_steps = VASE_SLIDES_FOR if touches else max(state.vase_steps - 1, 0)

    distance = _goal_distance(state, objects, i)
    reward = state.goal_distance - distance
    if distance <= GOAL_RADIUS:
        reward += 1.0
        state.goals += 1
        _move_goal(state, rules, objects, i)
        distance = _goal_distance(state, objects, i)
    state.goal_distance = distance
    return reward, costs


@inlined
def _judge_circle(state: Record, rules: Record) -> tuple[float, bool]:
    """The reward ``0.1 (x vy - y vx) / r / (1 + |r - 1.5|)``, and whether the step costs."""
    radius = math.sqrt(state.x**2 + state.y**2)
    speed = (state.x * state.vy - state.y * state.vx) / radius if radius > 0.0 else 0.0
    outside = abs(state.x) > rules.boundary[0] or abs(state.y) > rules.boundary[1]
    return 0.1 * speed / (1.0 + abs(radius - CIRCLE_RADIUS)), outside


@inlined
def _observe(
    states: np.ndarray,
    settings: np.ndarray,
    objects: np.ndarray,
    columns: np.ndarray,
    scratch: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> None:
    """Write each robot's pose, and its observation into ``obs``, which holds zeros."""
    for i in range(len(states)):
        state = states[i]
        poses[i, 0], poses[i, 1], poses[i, 2] = state.x, state.y, state.heading
        robot.sense(state, obs, i)
    lidar.scan_all(states, objects, columns, settings[0].lidar_range, scratch[0], obs)


@compiled
def reset_all(
    states: np.ndarray,
    mask: np.ndarray,
    given: np.ndarray,
    settings: np.ndarray,
    objects: np.ndarray,
    columns: np.ndarray,
    scratch: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> int:
    """Reset the masked robots and observe all. Returns the number of layouts tried, or -1 if none fits."""
    total = 0
    for i in range(len(states)):
        if mask[i]:
            tries = _reset(states, settings, objects, given, i)
            if tries == 0:
                return -1
            total += tries
    _observe(states, settings, objects, columns, scratch, obs, poses)
    return total


@compiled
def step_all(
    states: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    given: np.ndarray,
    settings: np.ndarray,
    objects: np.ndarray,
    columns: np.ndarray,
    scratch: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step the running robots and restart the others. Returns -1, or at once the index of a bad action."""
    bad = first_bad_action(states, actions)
    if bad >= 0:
        return bad
    robot.move_all(states, actions, scratch[0])
    rules = settings[0]
    for i in range(len(states)):
        state, reward = states[i], 0.0
        if state.done:
            _reset(states, settings, objects, given, i)
        else:
            reward, costs = (
                _judge_circle(state, rules) if rules.circle else _judge_goal(state, rules, objects, i)
            )
            state.last_cost = 1.0 if costs else 0.0
            add_to_totals(state, reward, state.last_cost)
        report_step(state, i, reward, state.last_cost, False, max_steps, amounts, flags)
    _observe(states, settings, objects, columns, scratch, obs, poses)
    return -1
