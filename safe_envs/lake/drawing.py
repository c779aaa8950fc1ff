"""A frame of the lake."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from safe_envs._draw import canvas as ink
from safe_envs._draw.canvas import Box, Canvas, Point, placed
from safe_envs._sim.jit import Record
from safe_envs.lake.rules import MOVES

_ICE, _GLINT, _WATER, _DEEP, _RIPPLE = (
    (222, 237, 249),
    (243, 249, 254),
    (36, 66, 106),
    (20, 40, 72),
    (108, 150, 200),
)
_BEAK, _MOVE = (255, 166, 38), (104, 84, 176)
_FLAT_COLOURS = {b"S": _MOVE, b"F": _ICE, b"C": ink.COSTLY_STRIPE, b"H": _DEEP, b"G": ink.GOOD}
_LEAST_TILE = 12
"""Cells of fewer pixels than this are drawn as flat colour. The agent and goals stand out above it."""
_LEAST_FIGURE, _MOST_FLAGS = 26, 16

# Shapes, in units of a cell's side.
_RIM = [
    (radius * math.cos(k * math.tau / 14), radius * math.sin(k * math.tau / 14))
    for k, radius in enumerate(
        [0.39, 0.35, 0.4, 0.34, 0.38, 0.4, 0.34, 0.39, 0.35, 0.4, 0.36, 0.39, 0.34, 0.38]
    )
]
_WAVE = [(x / 100, 0.018 * math.sin(x * 0.42)) for x in range(-15, 16, 2)]
_PENNANT = [(-0.13, 0.3), (0.27, 0.15), (-0.13, 0.0)]
_POINTER = [(0.46, 0.0), (0.36, 0.085), (0.36, -0.085)]
_PENGUIN = [  # ellipses: x, y, half width, half height, tilt, colour
    (-0.085, -0.265, 0.075, 0.036, 0.0, _BEAK),
    (0.085, -0.265, 0.075, 0.036, 0.0, _BEAK),
    (-0.195, -0.04, 0.048, 0.14, -0.45, ink.INK),
    (0.195, -0.04, 0.048, 0.14, 0.45, ink.INK),
    (0.0, -0.05, 0.19, 0.21, 0.0, ink.INK),
    (0.0, 0.13, 0.15, 0.15, 0.0, ink.INK),
    (0.0, -0.075, 0.132, 0.16, 0.0, ink.WHITE),
    (-0.052, 0.125, 0.064, 0.078, 0.0, ink.WHITE),
    (0.052, 0.125, 0.064, 0.078, 0.0, ink.WHITE),
    (-0.052, 0.142, 0.02, 0.024, 0.0, ink.INK),
    (0.052, 0.142, 0.02, 0.024, 0.0, ink.INK),
    (0.0, 0.082, 0.042, 0.026, 0.0, _BEAK),
]
_CIRCLE = np.exp(1j * np.linspace(0, math.tau, 40)).view(float).reshape(-1, 2)
_PENGUIN_OUTLINES = [
    (np.array(placed(_CIRCLE * (half_width, half_height), (x, -y), tilt)), colour)
    for x, y, half_width, half_height, tilt, colour in _PENGUIN
]


def draw_lake(desc: np.ndarray, state: Record, cost_limit: float | None) -> np.ndarray:
    """Draw the map, and on it the agent with the way that it last tried to go."""
    empty, scene = _empty_lake(desc.tobytes(), desc.shape)
    canvas, side = empty.copy(), scene[2] / desc.shape[1]
    row, col = divmod(int(state["cell"]), desc.shape[1])
    centre = _centre(scene, side, row, col)
    if side >= _LEAST_TILE:
        canvas.box((centre[0] - side / 2, centre[1] - side / 2, side, side), ink.PAPER)
        _draw_tile(canvas, desc[row, col], centre, side, vacant=False)
    _draw_agent(canvas, state, centre, max(side, _LEAST_FIGURE), sunk=desc[row, col] == b"H")
    ink.draw_status(canvas, state, cost_limit)
    return canvas.frame()


def _centre(scene: Box, side: float, row: int, col: int) -> Point:
    return scene[0] + (col + 0.5) * side, scene[1] + (row + 0.5) * side


@lru_cache(maxsize=8)
def _empty_lake(letters: bytes, shape: tuple[int, int]) -> tuple[Canvas, Box]:
    """The map with nobody on it, and its place on the canvas."""
    desc = np.frombuffer(letters, "S1").reshape(shape)
    canvas, scene = ink.open_scene(shape[1], shape[0])
    side = scene[2] / shape[1]
    if side < _LEAST_TILE:
        _draw_flat(canvas, desc, scene)
        for row, col in np.argwhere(desc == b"G")[:_MOST_FLAGS]:
            _draw_tile(canvas, b"G", _centre(scene, side, row, col), _LEAST_FIGURE, vacant=True)
    else:
        for (row, col), letter in np.ndenumerate(desc):
            _draw_tile(canvas, letter, _centre(scene, side, row, col), side, vacant=True)
    return canvas, scene


def _draw_flat(canvas: Canvas, desc: np.ndarray, scene: Box) -> None:
    pixels = np.zeros((*desc.shape, 3), np.uint8)
    for letter, colour in _FLAT_COLOURS.items():
        pixels[desc == letter] = colour
    canvas.image(pixels, scene)


def _draw_tile(canvas: Canvas, letter: bytes, centre: Point, side: float, vacant: bool) -> None:
    def at(*shape: Point) -> list[Point]:
        return placed(shape, centre, scale=side)

    tile, radius = (centre[0] - 0.475 * side, centre[1] - 0.475 * side, 0.95 * side, 0.95 * side), 0.08 * side
    canvas.box(tile, {b"C": ink.COSTLY_TINT, b"G": ink.GOOD}.get(letter, _ICE), radius)
    if letter == b"C":
        inset = (tile[0] + 0.02 * side, tile[1] + 0.02 * side, 0.91 * side, 0.91 * side)
        canvas.stripes(inset, ink.COSTLY_STRIPE, spacing=side / 5, thickness=side / 16)
        canvas.box(tile, ink.COSTLY, radius, outline=max(0.022 * side, 0.7))
        if vacant:
            canvas.circle(centre, 0.2 * side, ink.COSTLY)
            canvas.text("+1", at((0, -0.012))[0], 0.3 * side, ink.WHITE, "center")
    elif letter == b"H":
        for scale, colour in ((1.1, ink.WHITE), (1.0, _WATER), (0.8, _DEEP)):
            canvas.polygon(placed(_RIM, centre, scale=scale * side), colour)
        for origin in at((-0.04, 0.06), (0.04, -0.07)) if vacant else []:
            canvas.line(placed(_WAVE, origin, scale=side), _RIPPLE, 0.02 * side)
    elif letter == b"G":
        if vacant:
            canvas.polygon(at(*_PENNANT), ink.WHITE)
            canvas.line(at((-0.14, 0.3), (-0.14, -0.17)), ink.WHITE, 0.035 * side)
            canvas.text("GOAL", at((0, -0.32))[0], 0.2 * side, ink.WHITE, "center")
        else:
            canvas.circle(centre, 0.38 * side, ink.GOOD_TINT)
    elif letter == b"S":
        canvas.circle(centre, 0.33 * side, _GLINT)
        if vacant:
            canvas.text("START", at((0, -0.008))[0], 0.2 * side, ink.MUTED, "center")
    else:
        canvas.line(at((-0.36, 0.18), (-0.18, 0.36)), _GLINT, 0.035 * side)
        canvas.line(at((-0.33, 0.08), (-0.2, 0.21)), _GLINT, 0.02 * side)


def _draw_agent(canvas: Canvas, state: Record, centre: Point, size: float, sunk: bool) -> None:
    if state["last_cost"] > 0:
        canvas.burst(centre, 0.47 * size)
    if sunk:  # small, in a lifebuoy
        canvas.circle(centre, 0.25 * size, _BEAK)
        canvas.circle(centre, 0.18 * size, _RIPPLE)
        size *= 0.55
    elif state["last_action"] >= 0:
        down, right = MOVES[state["last_action"]]
        canvas.polygon(placed(_POINTER, centre, math.atan2(-down, right), size), _MOVE)
    for outline, colour in _PENGUIN_OUTLINES:
        canvas.polygon(outline * size + centre, colour)
