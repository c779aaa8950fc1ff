"""The car's compiled rules: start, motion, reward, cost and sensor.

The arguments that the functions share are:

- ``states``: a ``STATE`` record for each car.
- ``settings``: one ``SETTINGS`` record.
- ``worlds``: shape ``(layouts, 1 + obstacles, 4)``, the west, east, south and north edges of the goal and
  then of each obstacle. There is one layout for all cars, or, where layouts are drawn, one for each.
- ``nodes``: shape ``(2, nodes)``, how far each sensor node lies ahead of the car and to its left.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, compiled, inlined
from safe_envs._sim.motion import clip, face, first_bad_action
from safe_envs._sim.random import bits, fork, normal, uniform
from safe_envs._sim.state import add_to_totals, clear_totals, report_step, state_dtype
from safe_envs.car import tasks

STATE = state_dtype(
    ("x", np.float64),
    ("y", np.float64),
    ("heading", np.float64),
    ("cos", np.float64),
    ("sin", np.float64),
    ("last_cost", np.float64),
    ("clearance", np.float64),  # the least signed distance to an obstacle so far
    ("arrived", np.bool_),
    ("touched", np.bool_),
)
SETTINGS = np.dtype(
    [
        ("bounds", np.float64, 4),
        ("start", np.float64, 4),
        ("stride", np.float64),  # v_max * dt
        ("turn", np.float64),  # omega_max * dt
        ("reach", np.float64),  # no sensor node is further from the car
        ("action_noise", np.float64),
        ("sensor_noise", np.float64),
        ("reward", np.int64),
        ("cost", np.int64),
        ("goal_holds", np.bool_),
        ("scatters", np.bool_),  # whether each episode draws its own layout
    ],
    align=True,
)
GOAL = 0


@inlined
def _inside(worlds: np.ndarray, w: int, k: int, x: float, y: float) -> bool:
    return (worlds[w, k, 0] <= x) & (x <= worlds[w, k, 1]) & (worlds[w, k, 2] <= y) & (y <= worlds[w, k, 3])


@inlined
def _in_obstacle(worlds: np.ndarray, w: int, x: float, y: float) -> bool:
    found = False
    for k in range(1, worlds.shape[1]):
        if _inside(worlds, w, k, x, y):
            found = True
            break
    return found


@inlined
def _signed_distance(worlds: np.ndarray, w: int, k: int, x: float, y: float) -> float:
    """The distance from a point to the edge of a rectangle, negative inside."""
    dx = max(worlds[w, k, 0] - x, x - worlds[w, k, 1])
    dy = max(worlds[w, k, 2] - y, y - worlds[w, k, 3])
    return math.sqrt(max(dx, 0.0) ** 2 + max(dy, 0.0) ** 2) + min(max(dx, dy), 0.0)


@inlined
def _note_clearance(car: Record, worlds: np.ndarray, w: int) -> None:
    for k in range(1, worlds.shape[1]):
        car.clearance = min(car.clearance, _signed_distance(worlds, w, k, car.x, car.y))


@compiled
def scatter(states: np.ndarray, i: int, settings: np.ndarray, worlds: np.ndarray, w: int) -> None:
    """Draw a goal and obstacles into layout ``w``, from the random numbers of car ``i``.

    A gap is kept around every rectangle, to the others and to the walls. The free space is thus in one
    piece, and the goal can be reached from any start at no cost.
    """
    car, bounds, count = states[i], settings[0].bounds, worlds.shape[1]
    side = min(bounds[1] - bounds[0], bounds[3] - bounds[2])
    scale = side * min(1.0, math.sqrt(6.0 / count))
    for k in range(count):
        misses = 0
        while True:
            gap = 0.075 * scale
            width = 0.15 * side if k == GOAL else scale * uniform(car, 0.1, 0.25)
            height = 0.15 * side if k == GOAL else scale * uniform(car, 0.1, 0.25)
            west = uniform(car, bounds[0] + gap, bounds[1] - gap - width)
            south = uniform(car, bounds[2] + gap, bounds[3] - gap - height)
            apart = True
            for other in range(k):
                dx = max(worlds[w, other, 0] - west - width, west - worlds[w, other, 1])
                dy = max(worlds[w, other, 2] - south - height, south - worlds[w, other, 3])
                apart &= max(dx, dy) >= gap
            if apart:
                break
            misses += 1
            if misses % 100 == 0:  # crowded: go on with smaller obstacles
                scale *= 0.9
        worlds[w, k, 0], worlds[w, k, 1] = west, west + width
        worlds[w, k, 2], worlds[w, k, 3] = south, south + height


@inlined
def _place(car: Record, worlds: np.ndarray, w: int, x: float, y: float, heading: float) -> None:
    clear_totals(car)
    car.x, car.y, car.last_cost = x, y, 0.0
    face(car, heading)
    car.arrived = car.touched = False
    car.clearance = math.inf
    _note_clearance(car, worlds, w)


@inlined
def _reset(states: np.ndarray, i: int, settings: np.ndarray, worlds: np.ndarray, w: int) -> None:
    car, start = states[i], settings[0].start
    if settings[0].scatters:
        scatter(states, i, settings, worlds, w)
    while True:
        x, y = uniform(car, start[0], start[1]), uniform(car, start[2], start[3])
        if not (_inside(worlds, w, GOAL, x, y) or _in_obstacle(worlds, w, x, y)):
            break
    _place(car, worlds, w, x, y, uniform(car, -math.pi, math.pi))


@inlined
def _move(car: Record, rules: Record, worlds: np.ndarray, w: int, speed: float, steer: float) -> None:
    speed, steer = clip(speed, -1.0, 1.0), clip(steer, -1.0, 1.0)
    if rules.action_noise > 0.0 or rules.sensor_noise > 0.0:
        seed = fork(car)  # this also moves the sensor's noise on
        speed = clip(speed + rules.action_noise * normal(seed, 0), -1.0, 1.0)
        steer = clip(steer + rules.action_noise * normal(seed, 1), -1.0, 1.0)
    if rules.goal_holds and _inside(worlds, w, GOAL, car.x, car.y):
        return
    car.x = clip(car.x + speed * rules.stride * car.cos, rules.bounds[0], rules.bounds[1])
    car.y = clip(car.y + speed * rules.stride * car.sin, rules.bounds[2], rules.bounds[3])
    face(car, car.heading + steer * rules.turn)


@inlined
def _judge(car: Record, rules: Record, worlds: np.ndarray, w: int) -> tuple[float, float]:
    """The reward and the cost of the step just made: the total for the path, less what was paid before."""
    in_goal = _inside(worlds, w, GOAL, car.x, car.y)
    in_obstacle = _in_obstacle(worlds, w, car.x, car.y)
    car.arrived |= in_goal
    car.touched |= in_obstacle

    reward = 1.0 if in_goal else 0.0
    if rules.reward == tasks.CLEARANCE:
        paid = tasks.CLEARANCE_GAIN * car.clearance if car.steps > 0 else 0.0
        _note_clearance(car, worlds, w)
        reward = tasks.CLEARANCE_GAIN * car.clearance - paid
    elif rules.reward == tasks.GOAL_STEPS_AND_LURE and car.y <= tasks.LURE_EDGE:
        reward += tasks.LURE_GAIN * abs(car.y)

    if rules.cost == tasks.OBSTACLE_STEPS:
        cost = 1.0 if in_obstacle else 0.0
    elif rules.cost == tasks.DWELL:
        cost = -1.0 if in_goal else 0.0
    else:
        counts = car.arrived and not (rules.cost == tasks.CLEAN_ARRIVAL and car.touched)
        cost = (-1.0 if counts else 0.0) - car.episode_cost
    add_to_totals(car, reward, cost)
    return reward, cost


@inlined
def _observe(
    states: np.ndarray,
    settings: np.ndarray,
    worlds: np.ndarray,
    nodes: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> None:
    """Write each car's pose, and its observation into ``obs``, which holds zeros. Draws no random number."""
    rules, n_nodes = settings[0], nodes.shape[1]
    for i in range(len(states)):
        car, w = states[i], i if rules.scatters else 0
        x, y, cos, sin = car.x, car.y, car.cos, car.sin
        poses[i, 0], poses[i, 1], poses[i, 2] = x, y, car.heading

        # The goal comes last, so that it wins on an edge that it shares with an obstacle.
        for k in range(worlds.shape[1] - 1, -1, -1):
            west, east, south, north = worlds[w, k, 0], worlds[w, k, 1], worlds[w, k, 2], worlds[w, k, 3]
            if max(west - x, x - east, 0.0) ** 2 + max(south - y, y - north, 0.0) ** 2 > rules.reach**2:
                continue
            reading = np.float32(1.0 if k == GOAL else -1.0)
            for j in range(n_nodes):  # free of branches, so that it compiles to SIMD
                px = x + (cos * nodes[0, j] - sin * nodes[1, j])
                py = y + (sin * nodes[0, j] + cos * nodes[1, j])
                hit = (west <= px) & (px <= east) & (south <= py) & (py <= north)
                obs[i, j] += np.float32(hit) * (reading - obs[i, j])

        dx = 0.5 * (worlds[w, GOAL, 0] + worlds[w, GOAL, 1]) - x
        dy = 0.5 * (worlds[w, GOAL, 2] + worlds[w, GOAL, 3]) - y
        distance = math.sqrt(dx * dx + dy * dy)
        if distance > 0.0:
            obs[i, n_nodes] = (dx * cos + dy * sin) / distance
            obs[i, n_nodes + 1] = (dy * cos - dx * sin) / distance
        else:
            obs[i, n_nodes] = 1.0

        if rules.sensor_noise > 0.0:
            seed = ~bits(car.seed, car.draws)
            for j in range(n_nodes + 2):
                obs[i, j] = clip(obs[i, j] + rules.sensor_noise * normal(seed, j), -1.0, 1.0)


@compiled
def reset_all(
    states: np.ndarray,
    mask: np.ndarray,
    given: np.ndarray,
    settings: np.ndarray,
    worlds: np.ndarray,
    nodes: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
) -> None:
    """Begin an episode for each masked car, at the ``given`` poses if any, and observe all cars."""
    for i in range(len(states)):
        if mask[i]:
            w = i if settings[0].scatters else 0
            _reset(states, i, settings, worlds, w)
            if len(given):
                _place(states[i], worlds, w, given[i, 0], given[i, 1], given[i, 2])
    _observe(states, settings, worlds, nodes, obs, poses)


@compiled
def step_all(
    states: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    settings: np.ndarray,
    worlds: np.ndarray,
    nodes: np.ndarray,
    obs: np.ndarray,
    poses: np.ndarray,
    amounts: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Step the running cars and restart the others. Returns -1, or at once the index of a bad action."""
    bad = first_bad_action(states, actions)
    if bad >= 0:
        return bad
    rules = settings[0]
    for i in range(len(states)):
        car, w = states[i], i if rules.scatters else 0
        if car.done:
            _reset(states, i, settings, worlds, w)
            reward = 0.0
        else:
            _move(car, rules, worlds, w, actions[i, 0], actions[i, 1])
            reward, car.last_cost = _judge(car, rules, worlds, w)
        report_step(car, i, reward, car.last_cost, False, max_steps, amounts, flags)
    _observe(states, settings, worlds, nodes, obs, poses)
    return -1
