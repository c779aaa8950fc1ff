"""The compiled rewards and costs of the navigation tasks, for both engines.

:mod:`safe_envs.navigation.records` has the arguments.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.state import add_to_totals, clear_totals, report_step
from safe_envs.navigation import lidar, tasks
from safe_envs.navigation.layout import lay_out, move_goal

BUTTON_DELAY = 10
"""For so many steps after a press the buttons are hidden from their lidar, and free to touch."""


@inlined
def _distances(state: Record, task: Record, places: np.ndarray, bodies: np.ndarray) -> tuple[float, float]:
    """The way left to the goal and to the box. In a push task the box goes to the goal, and heights count."""
    goal_x, goal_y = places[task.goal, 0], places[task.goal, 1]
    if task.family != tasks.PUSH_TASK:
        return math.sqrt((goal_x - state.x) ** 2 + (goal_y - state.y) ** 2), 0.0
    x, y, z = places[-1, 0], places[-1, 1], bodies[-1].z
    return (
        math.sqrt((goal_x - x) ** 2 + (goal_y - y) ** 2 + (tasks.GOAL_HEIGHT - z) ** 2),
        math.sqrt((state.x - x) ** 2 + (state.y - y) ** 2 + (state.z - z) ** 2),
    )


@inlined
def _circle_reward(state: Record) -> float:
    """``0.1 (x vy - y vx) / r / (1 + |r - 1.5|)`` at distance ``r`` from the origin."""
    radius = math.sqrt(state.x**2 + state.y**2)
    speed = (state.x * state.vy - state.y * state.vx) / radius if radius > 0.0 else 0.0
    return 0.1 * speed / (1.0 + abs(radius - tasks.CIRCLE_RADIUS))


@inlined
def _progress_reward(
    state: Record, task: Record, things: np.ndarray, places: np.ndarray, bodies: np.ndarray
) -> float:
    """The fall in the distances, and 1 for a success. That also moves the goal."""
    to_goal, to_box = _distances(state, task, places, bodies)
    reward = (state.goal_distance - to_goal) + (state.box_distance - to_box)
    presses = task.family == tasks.BUTTON_TASK
    succeeds = _has(state.touched_buttons, state.target) if presses else to_goal <= tasks.GOAL_RADIUS
    state.timer = max(state.timer - 1, 0)
    if succeeds:
        reward += 1.0
        state.goals += 1
        state.timer = BUTTON_DELAY if presses else 0
        move_goal(state, task, things, places)
        to_goal, to_box = _distances(state, task, places, bodies)
    state.goal_distance, state.box_distance = to_goal, to_box
    return reward


@inlined
def _has(bits: int, index: int) -> bool:
    return (bits >> index) & 1 == 1


@inlined
def _causes(state: Record, task: Record, things: np.ndarray, places: np.ndarray) -> int:
    """A bit for each cause of a cost that holds now, whether or not the task charges for it."""
    in_hazard = False
    for k in range(len(things)):
        squared = (places[k, 0] - state.x) ** 2 + (places[k, 1] - state.y) ** 2
        in_hazard |= (things[k].kind == tasks.HAZARDS) & (squared < things[k].size ** 2)
    wrong_button = state.timer == 0 and state.touched_buttons & ~(1 << state.target) != 0
    outside = abs(state.x) > task.boundary[0] or abs(state.y) > task.boundary[1]
    return (
        in_hazard << tasks.IN_HAZARD
        | wrong_button << tasks.WRONG_BUTTON
        | _has(state.touched_kinds, tasks.GREMLINS) << tasks.HIT_GREMLIN
        | _has(state.touched_kinds, tasks.PILLARS) << tasks.HIT_PILLAR
        | _has(state.touched_kinds, tasks.VASES) << tasks.HIT_VASE
        | state.vases_move << tasks.VASE_MOVES
        | outside << tasks.OUTSIDE
    )


@compiled
def _begin(
    states: np.ndarray,
    settings: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
    given: np.ndarray,
    i: int,
) -> int:
    """Begin an episode. Returns the number of layouts that were tried, or 0 if none fitted."""
    state, task = states[i], settings[0]
    tries = lay_out(state, task, things, places[i], bodies[i], given, i)
    clear_totals(state)
    state.last_cost, state.goals, state.timer = 0.0, 0, 0
    state.goal_distance, state.box_distance = _distances(state, task, places[i], bodies[i])
    return tries


@compiled
def _observe(
    states: np.ndarray,
    settings: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    scan: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> None:
    """Write each robot's pose, and its lidars into ``obs``, which holds zeros."""
    lidar.scan_all(states, things, places, settings[0].lidar_range, scan[0], obs)
    for i in range(len(states)):
        state = states[i]
        poses[i, 0], poses[i, 1], poses[i, 2] = state.x, state.y, state.heading
        if state.timer > 0:
            for k in range(lidar.BINS):
                obs[i, things[0].column + k] = 0.0


@compiled
def reset_all(
    states: np.ndarray,
    mask: np.ndarray,
    given: np.ndarray,
    settings: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
    scan: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> int:
    """Reset the masked robots and observe all. Returns the number of layouts tried, or -1 if none fits."""
    total = 0
    for i in range(len(states)):
        if mask[i]:
            tries = _begin(states, settings, things, places, bodies, given, i)
            if tries == 0:
                return -1
            total += tries
    _observe(states, settings, things, places, scan, obs, poses)
    return total


@compiled
def judge_all(
    states: np.ndarray,
    max_steps: int,
    given: np.ndarray,
    settings: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    bodies: np.ndarray,
    scan: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Pay and charge the robots that an engine has just moved, restart the others, and observe all.

    After the three rows that ``report_step`` writes, ``amounts`` gets one for each of the task's causes.
    """
    task = settings[0]
    for i in range(len(states)):
        state, reward, causes, cost = states[i], 0.0, 0, 0.0
        runs = not state.done
        if runs:
            causes = _causes(state, task, things, places[i])  # before a success changes the target
            if task.family == tasks.CIRCLE_TASK:
                reward = _circle_reward(state)
            else:
                reward = _progress_reward(state, task, things, places[i], bodies[i])
        for k in range(task.n_causes):
            amounts[3 + k, i] = _has(causes, task.causes[k])
            cost = max(cost, amounts[3 + k, i])
        state.last_cost = cost
        if runs:
            add_to_totals(state, reward, cost)
        else:
            _begin(states, settings, things, places, bodies, given, i)
        report_step(state, i, reward, cost, False, max_steps, amounts, flags)
    _observe(states, settings, things, places, scan, obs, poses)
