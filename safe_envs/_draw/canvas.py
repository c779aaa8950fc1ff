"""Anti-aliased drawing, and the status panel that the tasks share.

Matplotlib's Agg draws the shapes, and pygame the text. Meaning never rests on hue alone: what costs is
striped, and what is over the limit says so in words.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeAlias

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.path import Path
from matplotlib.transforms import Affine2D, Bbox

from safe_envs._draw.window import import_pygame
from safe_envs._sim.jit import Record

pygame = import_pygame()

Colour: TypeAlias = tuple[int, int, int]
Point: TypeAlias = tuple[float, float]
Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""

PAPER, WHITE, INK, MUTED, RULE = (
    (244, 246, 249),
    (255, 255, 255),
    (24, 34, 52),
    (106, 118, 136),
    (216, 222, 231),
)
GOOD, GOOD_TINT = (0, 106, 184), (212, 232, 250)
COSTLY, COSTLY_TINT, COSTLY_STRIPE = (196, 78, 0), (255, 233, 208), (250, 200, 150)
ALARM = (255, 196, 0)

WIDTH, PANEL, MARGIN = 448, 64, 14
_BORDER, _COLUMNS = 7, (MARGIN, 84, 178)
_WITHIN_LIMIT, _OVER_LIMIT = ("WITHIN LIMIT", GOOD, GOOD_TINT), ("OVER LIMIT", ALARM, INK)
_DEMAND_MET, _DEMAND_OPEN = ("DEMAND MET", GOOD, GOOD_TINT), ("DEMAND OPEN", MUTED, PAPER)
_TEXT_OVERSAMPLING = 3
_UNIT_CIRCLE = Path.unit_circle()
_STAR = (np.resize([1, 0.68], 20) * np.exp(0.1j * math.pi * np.arange(20))).view(float).reshape(-1, 2)
_QUARTER = np.exp(0.5j * math.pi * np.linspace(0, 1, 9))
_CORNERS = np.concatenate([_QUARTER * 1j**quarter for quarter in range(4)]).view(float).reshape(4, -1, 2)
"""Points on the four quarters of the unit circle, which round a box's corners."""


class Canvas:
    """A picture in the making. Coordinates are pixels from the top left, and need not be whole."""

    def __init__(self, width: int, height: int, like: Canvas | None = None) -> None:
        self.width, self.height = width, height
        self._renderer = RendererAgg(width, height, dpi=72)  # at which a point is a pixel
        self._downward = Affine2D.from_values(1, 0, 0, -1, 0, height)
        self._pen = self._renderer.new_gc()
        self._pen.set_snap(False)
        self._pen.set_capstyle("round")
        pixels = self._renderer.buffer_rgba()
        self._surface = pygame.image.frombuffer(pixels, (width, height), "RGBX")  # the same memory
        if like is None:
            np.asarray(pixels).view(np.uint32)[:] = np.array([*PAPER, 255], np.uint8).view(np.uint32)
        else:
            np.copyto(np.asarray(pixels), like._renderer.buffer_rgba())

    def copy(self) -> Canvas:
        """The picture so far on a new canvas, so that what never moves is drawn only once."""
        return Canvas(self.width, self.height, like=self)

    def paste(self, other: Canvas, box: Box) -> None:
        """A rectangle of another canvas, in the same place on this one."""
        self._surface.blit(other._surface, _rect(box), _rect(box))

    def _paint(self, path: Path, colour: Colour, thickness: float = 0) -> None:
        """Fill a path, or stroke it if there is a thickness."""
        rgba = _rgba(colour)
        self._pen.set_linewidth(thickness)
        if thickness:
            self._pen.set_foreground(rgba, isRGBA=True)
        self._renderer.draw_path(self._pen, path, self._downward, None if thickness else rgba)

    def box(self, box: Box, colour: Colour, radius: float = 0, outline: float = 0) -> None:
        """A filled rectangle, or only its outline, which lies within it."""
        left, top, width, height = box
        radius = max(radius - outline / 2, 0)
        inset = outline / 2 + radius
        west, east, north, south = left + inset, left + width - inset, top + inset, top + height - inset
        corners = np.array([(east, south), (west, south), (west, north), (east, north)], float)
        if radius:
            corners = (corners[:, None] + radius * _CORNERS).reshape(-1, 2)
        self._paint(Path(np.concatenate([corners, corners[:1]])), colour, outline)

    def stripes(self, box: Box, colour: Colour, spacing: float = 10, thickness: float = 3) -> None:
        """Diagonal stripes within a rectangle. Those of neighbouring rectangles line up."""
        left, top, width, height = box
        bottom = top + height
        stripe = np.array(
            [(-top, top), (thickness - top, top), (thickness - bottom, bottom), (-bottom, bottom)]
        )
        shifts = np.arange(int((left + top) / spacing) - 1, int((left + width + bottom) / spacing) + 1)
        with self.clipped(box):
            self.polygons(stripe + shifts[:, None, None] * (spacing, 0), colour)

    @contextmanager
    def clipped(self, box: Box) -> Iterator[None]:
        """Within this block, nothing is drawn outside a rectangle."""
        outer = self._surface.get_clip()
        self._clip(outer.clip(_rect(box)))
        yield
        self._clip(outer)

    def _clip(self, rect: Any) -> None:
        self._surface.set_clip(rect)
        # Agg takes a rectangle of zeros for no clipping at all, so an empty one is put off the canvas.
        bounds = (rect.left, self.height - rect.bottom, rect.width, rect.height) if rect else (-9, -9, 1, 1)
        self._pen.set_clip_rectangle(Bbox.from_bounds(*bounds))

    def polygon(self, points: Sequence[Point] | np.ndarray, colour: Colour) -> None:
        """A filled polygon."""
        self._paint(Path(points), colour)

    def polygons(self, shapes: np.ndarray, colour: Colour, thickness: float = 0) -> None:
        """Many polygons at once, shape ``(polygons, points, 2)``. With a thickness, they are lines."""
        codes = np.full(shapes.shape[:2], Path.LINETO, Path.code_type)
        codes[:, 0] = Path.MOVETO
        self._paint(Path(shapes.reshape(-1, 2), codes.ravel()), colour, thickness)

    def circle(self, centre: Point, radius: float, colour: Colour, outline: float = 0) -> None:
        """A disc, or only its outline, which lies within it."""
        points = np.multiply(_UNIT_CIRCLE.vertices, radius - outline / 2) + centre
        self._paint(Path(points, _UNIT_CIRCLE.codes), colour, outline)

    def line(self, points: Sequence[Point] | np.ndarray, colour: Colour, thickness: float) -> None:
        """A line through the points, with round joints and ends."""
        self._paint(Path(points), colour, thickness)

    def burst(self, centre: Point, radius: float) -> None:
        """The flash behind an agent that has just paid a cost."""
        for size, colour in ((radius, INK), (radius * 0.86, ALARM)):
            self.polygon(size * _STAR + centre, colour)

    def text(self, words: str, at: Point, size: float, colour: Colour, anchor: str = "midleft") -> None:
        """One line of text. ``anchor`` is the point of its ``pygame.Rect`` that lies ``at``."""
        picture = _lettering(words, round(size * _TEXT_OVERSAMPLING), colour)
        self._surface.blit(picture, picture.get_rect(**{anchor: [*map(round, at)]}))

    def image(self, pixels: np.ndarray, box: Box) -> None:
        """An RGB array stretched over a rectangle, or averaged down to it."""
        target = _rect(box)
        picture = pygame.surfarray.make_surface(pixels.swapaxes(0, 1))
        shrinks = pixels.shape[1] > target.width or pixels.shape[0] > target.height
        scale = pygame.transform.smoothscale if shrinks else pygame.transform.scale
        self._surface.blit(scale(picture, target.size), target)

    def frame(self) -> np.ndarray:
        """The finished picture, shape ``(height, width, 3)``."""
        pixels = np.empty((self.height, self.width, 3), np.uint8)
        pygame.image.frombuffer(pixels, (self.width, self.height), "RGB").blit(self._surface, (0, 0))
        return pixels


def placed(
    shape: Sequence[Point] | np.ndarray, origin: Point, angle: float = 0.0, scale: float = 1.0
) -> list[Point]:
    """A shape given with y upward, scaled, turned anticlockwise and moved to ``origin`` on the canvas."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return [(origin[0] + cos * x - sin * y, origin[1] - sin * x - cos * y) for x, y in shape]


def open_scene(width: float, height: float, footer: int = 0) -> tuple[Canvas, Box]:
    """A canvas for a scene of these proportions under the panel, and the scene's place on it."""
    scale = (WIDTH - 2 * MARGIN) / max(width, height)
    rows = 16 * math.ceil(round(height * scale + 2 * MARGIN) / 16)  # video codecs want multiples of 16
    box = ((WIDTH - width * scale) / 2, PANEL + (rows - height * scale) / 2, width * scale, height * scale)
    return Canvas(WIDTH, PANEL + rows + footer), box


def draw_status(canvas: Canvas, state: Record, cost_limit: float | None) -> None:
    """The step, the reward so far and the cost against the limit; over it, a striped border as well."""
    cost = float(state["episode_cost"])
    badge, costs = None, _short(cost)
    if cost_limit is not None:
        costs += f" / {_short(cost_limit)}"
        if cost_limit < 0:  # a demand, which is unmet at the start through no fault of the agent's
            badge = _DEMAND_OPEN if cost > cost_limit else _DEMAND_MET
        else:
            badge = _OVER_LIMIT if cost > cost_limit else _WITHIN_LIMIT
    trim = _trim(canvas.height, badge)
    for box in [(0, 0, WIDTH, PANEL), *(_border(canvas.height) if badge is _OVER_LIMIT else ())]:
        canvas.paste(trim, box)
    for left, value in zip(
        _COLUMNS, (str(state["steps"]), _short(state["episode_reward"]), costs), strict=True
    ):
        canvas.text(value, (left, 42), 30 * min(1.0, 11 / len(value)), INK)


def _border(height: int) -> list[Box]:
    across = [(0, top, WIDTH, _BORDER) for top in (PANEL, height - _BORDER)]
    return [*across, *((left, PANEL, _BORDER, height - PANEL) for left in (0, WIDTH - _BORDER))]


@lru_cache(maxsize=8)
def _trim(height: int, badge: tuple[str, Colour, Colour] | None) -> Canvas:
    """The panel without its numbers, and the border."""
    canvas = Canvas(WIDTH, height)
    canvas.box((0, 0, WIDTH, PANEL), WHITE)
    canvas.box((0, PANEL - 1, WIDTH, 1), RULE)
    for left, title in zip(_COLUMNS, ("STEP", "REWARD", "COST / LIMIT" if badge else "COST"), strict=True):
        canvas.text(title, (left, 19), 15, MUTED)
    if badge is not None:
        canvas.box((WIDTH - MARGIN - 118, 17, 118, 30), badge[2], radius=15)
        canvas.text(badge[0], (WIDTH - MARGIN - 59, 32.5), 18, badge[1], "center")
    for side in _border(height):
        canvas.box(side, ALARM)
        canvas.stripes(side, INK, spacing=20, thickness=10)
    return canvas


def _short(amount: float) -> str:
    return f"{round(amount, 2) + 0.0:.4g}"


@cache
def _rgba(colour: Colour) -> tuple[float, float, float, float]:
    return colour[0] / 255, colour[1] / 255, colour[2] / 255, 1.0


@cache
def _font(size: int) -> Any:
    pygame.font.init()
    pygame.register_quit(_font.cache_clear)  # any other environment may shut pygame down, and its fonts
    return pygame.font.Font(None, size)


@lru_cache(maxsize=512)
def _lettering(words: str, fine_size: int, colour: Colour) -> Any:
    """Text that is set large and averaged down, which spaces small letters evenly."""
    picture = _font(fine_size).render(words, True, colour)
    return pygame.transform.smoothscale(
        picture, [round(side / _TEXT_OVERSAMPLING) for side in picture.get_size()]
    )


def _rect(box: Box) -> Any:
    left, top = round(box[0]), round(box[1])
    return pygame.Rect(left, top, max(round(box[0] + box[2]) - left, 1), max(round(box[1] + box[3]) - top, 1))
