"""Compiled arithmetic for things that move in a plane."""

from __future__ import annotations

import math

import numpy as np

from safe_envs._sim.jit import Record, inlined

_COS_SERIES = np.array([(-1) ** k / math.factorial(2 * k) for k in range(8, 0, -1)])
_SIN_SERIES = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(8, 0, -1)])
_HALF_PI_ROUNDING = math.cos(math.pi / 2.0)  # the true half pi, less the float nearest to it
_QUARTER_TURNS = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]])


@inlined
def clip(value: float, low: float, high: float) -> float:
    """The nearest number from ``low`` to ``high``."""
    return min(max(value, low), high)


@inlined
def _wrap(heading: float) -> float:
    """The same direction within ``[-pi, pi)``."""
    if not -math.pi <= heading < math.pi:
        heading = heading - math.copysign(math.tau, heading) if abs(heading) < 9.0 else heading % math.tau
        if heading >= math.pi:
            heading -= math.tau
    return heading


@inlined
def cos_sin(angle: float) -> tuple[float, float]:
    """The cosine and sine of an angle from -pi to pi, to within 2e-16.

    The C library's pair would take a quarter of a step's time. This one has no branch to mispredict: it
    sums Taylor series about the nearest quarter turn.
    """
    quarters = np.rint(angle * (2.0 / math.pi))
    rest = (angle - quarters * (math.pi / 2.0)) - quarters * _HALF_PI_ROUNDING
    square, cos, sin = rest * rest, 0.0, 0.0
    for k in range(len(_COS_SERIES)):
        cos, sin = cos * square + _COS_SERIES[k], sin * square + _SIN_SERIES[k]
    cos, sin = 1.0 + square * cos, rest + rest * square * sin
    turns = int(quarters) & 3
    along, across = _QUARTER_TURNS[turns, 0], _QUARTER_TURNS[turns, 1]
    return along * cos - across * sin, across * cos + along * sin


@inlined
def face(state: Record, heading: float) -> None:
    """Set a state's ``heading``, and with it its ``cos`` and ``sin``."""
    state.heading = _wrap(heading)
    state.cos, state.sin = cos_sin(state.heading)


@inlined
def first_bad_action(states: np.ndarray, actions: np.ndarray) -> int:
    """The first running sub-environment whose two controls are not both finite, or -1."""
    for i in range(len(states)):
        if not (math.isfinite(actions[i, 0]) and math.isfinite(actions[i, 1])) and not states[i].done:
            return i
    return -1
