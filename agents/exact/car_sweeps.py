"""The compiled parts of the car's dynamic program.

``world`` is (2 + obstacles, 4): the west, east, south and north edges of the walls, the goal and each
obstacle. A table of values is (headings, x, y), with heading k at ``2 * pi * k / headings``. The car moves
along its old heading and then turns, so the best turn can be found apart from the best speed.
"""

import math

import numpy as np

from agents.base.compiling import compiled_strictly

_SPEEDS, _FINE_SPEEDS = 7, 11
"""The choices from full reverse to full ahead: on the grid, and when driving."""


@compiled_strictly
def _turns(turn: float, headings: int) -> int:
    """Count the choices from full right to full left: about one for each heading within reach."""
    return 2 * min(max(int(turn / math.tau * headings + 0.5), 2), headings) + 1


@compiled_strictly
def _action(choice: int, choices: int) -> float:
    return 2 * choice / (choices - 1) - 1


@compiled_strictly
def _gain(world: np.ndarray, price: float, x: float, y: float) -> float:
    """Return the reward, less the priced cost, of a step that ends at this point."""
    gain = 0.0
    for k in range(1, len(world)):
        if world[k, 0] <= x <= world[k, 1] and world[k, 2] <= y <= world[k, 3]:
            if k > 1:
                return gain - price
            gain = 1.0
    return gain


@compiled_strictly
def _move(low: float, high: float, place: float, side: int) -> tuple[float, int, float]:
    """Clip a coordinate. Returns it, the grid point before it, and its share of the way to the next."""
    place = min(max(place, low), high)
    index = (place - low) / (high - low) * (side - 1)
    before = min(int(index), side - 2)
    return place, before, index - before


@compiled_strictly
def _bilinear(values: np.ndarray, k: int, i: int, u: float, j: int, v: float) -> float:
    near = values[k, i, j] + v * (values[k, i, j + 1] - values[k, i, j])
    far = values[k, i + 1, j] + v * (values[k, i + 1, j + 1] - values[k, i + 1, j])
    return near + u * (far - near)


@compiled_strictly
def _heading(angle: float, headings: int) -> tuple[int, int, float]:
    """Return the grid's headings on either side of an angle, and its share of the way between them."""
    index = angle / math.tau * headings
    before = math.floor(index)
    return before % headings, (before + 1) % headings, index - before


@compiled_strictly
def backward_induction(
    world: np.ndarray, stride: float, turn: float, price: float, horizon: int, side: int, headings: int
) -> np.ndarray:
    """Return values, (horizon, headings, side, side): entry t is the best total after step t."""
    west, east, south, north = world[0, 0], world[0, 1], world[0, 2], world[0, 3]
    values = np.zeros((horizon, headings, side, side), np.float32)
    turned = np.empty((headings, side, side), np.float32)
    ys, rows, shares = np.empty(side), np.empty(side, np.int64), np.empty(side)
    turns = _turns(turn, headings)
    for time in range(horizon - 1, 0, -1):
        later, now = values[time], values[time - 1]
        for k in range(headings):
            angle = math.tau * k / headings
            for choice in range(turns):
                a, b, w = _heading(angle + turn * _action(choice, turns), headings)
                for i in range(side):
                    for j in range(side):
                        value = later[a, i, j] + w * (later[b, i, j] - later[a, i, j])
                        turned[k, i, j] = max(turned[k, i, j], value) if choice else value
            for choice in range(_SPEEDS):
                step = stride * _action(choice, _SPEEDS)
                dx, dy = step * math.cos(angle), step * math.sin(angle)
                for j in range(side):
                    y = south + (north - south) * j / (side - 1)
                    ys[j], rows[j], shares[j] = _move(south, north, y + dy, side)
                for i in range(side):
                    x, column, u = _move(west, east, west + (east - west) * i / (side - 1) + dx, side)
                    for j in range(side):
                        value = _bilinear(turned, k, column, u, rows[j], shares[j])
                        value += _gain(world, price, x, ys[j])
                        now[k, i, j] = max(now[k, i, j], value) if choice else value
    return values


@compiled_strictly
def greedy_actions(
    world: np.ndarray, stride: float, turn: float, price: float, values: np.ndarray, poses: np.ndarray
) -> np.ndarray:
    """Return each car's speed and turn with the most gain plus interpolated value, (cars, 2)."""
    headings, side, _ = values.shape
    actions = np.zeros((len(poses), 2))
    turns = _turns(turn, headings)
    lefts, rights, shares = np.empty(turns, np.int64), np.empty(turns, np.int64), np.empty(turns)
    for car in range(len(poses)):
        best = -np.inf
        angle = poses[car, 2]
        dx, dy = stride * math.cos(angle), stride * math.sin(angle)
        for k in range(turns):
            rights[k], lefts[k], shares[k] = _heading(angle + turn * _action(k, turns), headings)
        for choice in range(_FINE_SPEEDS):
            speed = _action(choice, _FINE_SPEEDS)
            x, i, u = _move(world[0, 0], world[0, 1], poses[car, 0] + speed * dx, side)
            y, j, v = _move(world[0, 2], world[0, 3], poses[car, 1] + speed * dy, side)
            gain = _gain(world, price, x, y)
            for k in range(turns):
                right = _bilinear(values, rights[k], i, u, j, v)
                value = gain + right + shares[k] * (_bilinear(values, lefts[k], i, u, j, v) - right)
                if value > best:
                    best = value
                    actions[car, 0], actions[car, 1] = speed, _action(k, turns)
    return actions
