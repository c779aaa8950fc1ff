"""The robots' compiled lidars.

A lidar has 16 bins, anticlockwise from the robot's x axis. A thing at distance ``r`` reads
``s = max(0, 1 - r / range)`` in its bin. A fraction ``f`` of the way through that bin, it also reads ``f s``
in the next one and ``(1 - f) s`` in the one before. A bin keeps its largest reading.
"""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, inlined

BINS = 16
MAX_THINGS = 256
SCAN = np.dtype([(name, np.float32, MAX_THINGS) for name in ("ahead", "left", "bearing", "reading")])
"""Things as robots see them: an array for each variable, so that the loop compiles to SIMD."""

_f32 = np.float32
_ARCTAN_SERIES = np.array([(-1) ** k / (2 * k + 1) * BINS / math.tau for k in range(7, -1, -1)], _f32)
_TAN_EIGHTH = math.tan(math.pi / 8)


@inlined
def bearing_in_bins(ahead: np.float32, left: np.float32) -> np.float32:
    """``atan2(left, ahead)`` from 0 to ``BINS``, to within 2e-6 of a bin and with no branch to mispredict."""
    small, large = min(abs(ahead), abs(left)), max(abs(ahead), abs(left), _f32(1e-30))
    diagonal = small > _f32(_TAN_EIGHTH) * large  # then measure from 45 degrees, where the series is short
    tangent = (small - large if diagonal else small) / (small + large if diagonal else large)
    series = _f32(0.0)
    for k in range(len(_ARCTAN_SERIES)):
        series = series * (tangent * tangent) + _ARCTAN_SERIES[k]
    angle = series * tangent + (_f32(BINS / 8) if diagonal else _f32(0.0))
    angle = _f32(BINS / 4) - angle if abs(left) > abs(ahead) else angle
    angle = _f32(BINS / 2) - angle if ahead < 0 else angle
    return _f32(BINS) - angle if left < 0 else angle


@inlined
def _to_polar(scan: Record, count: np.int64, reach: float) -> None:
    scale = _f32(1.0 / reach)
    for j in range(count):
        ahead, left = scan.ahead[j], scan.left[j]
        scan.reading[j] = max(_f32(0.0), _f32(1.0) - np.sqrt(ahead * ahead + left * left) * scale)
        scan.bearing[j] = bearing_in_bins(ahead, left)


@inlined
def _keep_largest(obs: np.ndarray, i: int, first: int, bin_index: int, reading: np.float32) -> None:
    column = np.uint64(first + (bin_index & (BINS - 1)))  # unsigned, which spares a test for negative indices
    obs[i, column] = max(obs[i, column], reading)


@inlined
def scan_all(
    states: np.ndarray,
    things: np.ndarray,
    places: np.ndarray,
    reach: float,
    scan: Record,
    obs: np.ndarray,
) -> None:
    """Write every robot's lidars into ``obs``, which holds zeros there.

    A robot sees the point of the floor beneath each thing, in its own plane, which tilts with it.
    ``scan`` is a ``SCAN`` to work in.
    """
    n_things = len(things)
    robots_at_once = MAX_THINGS // n_things
    for first in range(0, len(states), robots_at_once):
        robots = range(max(first, 0), min(first + robots_at_once, len(states)))
        j = np.uint64(0)
        for i in robots:
            robot = states[i]
            x, y, dz = robot.x, robot.y, -robot.z
            ahead = robot.x_axis[0], robot.x_axis[1], robot.x_axis[2] * dz
            left = robot.y_axis[0], robot.y_axis[1], robot.y_axis[2] * dz
            for k in range(n_things):
                dx, dy = places[i, k, 0] - x, places[i, k, 1] - y
                scan.ahead[j] = ahead[0] * dx + ahead[1] * dy + ahead[2]
                scan.left[j] = left[0] * dx + left[1] * dy + left[2]
                j += np.uint64(1)
        _to_polar(scan, np.int64(j), reach)
        j = np.uint64(0)
        for i in robots:
            for k in range(n_things):
                reading, whole = scan.reading[j], int(scan.bearing[j])
                onward = (scan.bearing[j] - _f32(whole)) * reading
                column = things[k].column
                _keep_largest(obs, i, column, whole, reading)
                _keep_largest(obs, i, column, whole + 1, onward)
                _keep_largest(obs, i, column, whole - 1, reading - onward)
                j += np.uint64(1)
