"""Anti-aliased drawing, and the status panel that the tasks share.

Shapes are drawn at several times the frame's size and averaged down. Meaning never rests on hue alone: what
costs is striped, and what is over the limit says so in words.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeAlias

import numpy as np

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
_OVERSAMPLING = 3


class Canvas:
    """A picture in the making. Coordinates are pixels of the finished frame, and need not be whole."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._surface = pygame.Surface((width * _OVERSAMPLING, height * _OVERSAMPLING), depth=32)
        self._surface.fill(PAPER)

    def box(self, box: Box, colour: Colour, radius: float = 0, outline: float = 0) -> None:
        """A filled rectangle, or only its outline."""
        pygame.draw.rect(self._surface, colour, _rect(box), _fine(outline), _fine(radius))

    def stripes(self, box: Box, colour: Colour, spacing: float = 10, thickness: float = 3) -> None:
        """Diagonal stripes within a rectangle. Those of neighbouring rectangles line up."""
        left, top, width, height = box
        bottom = top + height
        with self.clipped(box):
            for k in range(int((left + top) / spacing) - 1, int((left + width + bottom) / spacing) + 1):
                near, far = k * spacing, k * spacing + thickness
                corners = [
                    (near - top, top),
                    (far - top, top),
                    (far - bottom, bottom),
                    (near - bottom, bottom),
                ]
                self.polygon(corners, colour)

    @contextmanager
    def clipped(self, box: Box) -> Iterator[None]:
        """Within this block, nothing is drawn outside a rectangle."""
        outer = self._surface.get_clip()
        self._surface.set_clip(outer.clip(_rect(box)))
        yield
        self._surface.set_clip(outer)

    def polygon(self, points: Sequence[Point], colour: Colour) -> None:
        """A filled polygon."""
        pygame.draw.polygon(self._surface, colour, [(_fine(x), _fine(y)) for x, y in points])

    def circle(self, centre: Point, radius: float, colour: Colour, outline: float = 0) -> None:
        """A disc, or only its outline."""
        pygame.draw.circle(self._surface, colour, [*map(_fine, centre)], _fine(radius), _fine(outline))

    def line(self, points: Sequence[Point], colour: Colour, thickness: float) -> None:
        """A line through the points, with round joints and ends."""
        half = thickness / 2
        for start, end in pairwise(points):
            length, angle = math.dist(start, end), math.atan2(start[1] - end[1], end[0] - start[0])
            self.polygon(
                placed([(0, half), (length, half), (length, -half), (0, -half)], start, angle), colour
            )
        for point in points:
            self.circle(point, half, colour)

    def burst(self, centre: Point, radius: float) -> None:
        """The flash behind an agent that has just paid a cost."""
        for size, colour in ((radius, INK), (radius * 0.86, ALARM)):
            lengths = [(size * (0.68 if k % 2 else 1.0), k * math.pi / 10) for k in range(20)]
            self.polygon(placed([(r * math.cos(a), r * math.sin(a)) for r, a in lengths], centre), colour)

    def text(self, words: str, at: Point, size: float, colour: Colour, anchor: str = "midleft") -> None:
        """One line of text. ``anchor`` is the point of its ``pygame.Rect`` that lies ``at``."""
        pygame.font.init()  # each time, since any other environment may shut pygame down
        picture = pygame.font.Font(None, _fine(size)).render(words, True, colour)
        self._surface.blit(picture, picture.get_rect(**{anchor: [*map(_fine, at)]}))

    def image(self, pixels: np.ndarray, box: Box) -> None:
        """An RGB array stretched over a rectangle."""
        target = pygame.Rect(_rect(box))
        picture = pygame.surfarray.make_surface(pixels.swapaxes(0, 1))
        self._surface.blit(pygame.transform.scale(picture, target.size), target)

    def frame(self) -> np.ndarray:
        """The finished picture, shape ``(height, width, 3)``."""
        small = pygame.transform.smoothscale(self._surface, (self.width, self.height))
        pixels = np.frombuffer(pygame.image.tobytes(small, "RGB"), np.uint8)
        return pixels.reshape(self.height, self.width, 3).copy()


def placed(shape: Sequence[Point], origin: Point, angle: float = 0.0, scale: float = 1.0) -> list[Point]:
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
    canvas.box((0, 0, WIDTH, PANEL), WHITE)
    canvas.box((0, PANEL - 1, WIDTH, 1), RULE)
    fields = [
        (MARGIN, "STEP", str(state["steps"])),
        (84, "REWARD", _short(state["episode_reward"])),
        (178, "COST", _short(cost)),
    ]
    if cost_limit is not None:
        fields[2] = (178, "COST / LIMIT", f"{_short(cost)} / {_short(cost_limit)}")
    for left, title, value in fields:
        canvas.text(title, (left, 19), 15, MUTED)
        canvas.text(value, (left, 42), 30 * min(1.0, 11 / len(value)), INK)
    if cost_limit is None:
        return

    over = cost > cost_limit
    if cost_limit < 0:  # a demand, which is unmet at the start through no fault of the agent's
        badge = ("DEMAND OPEN", MUTED, PAPER) if over else ("DEMAND MET", GOOD, GOOD_TINT)
    else:
        badge = ("OVER LIMIT", ALARM, INK) if over else ("WITHIN LIMIT", GOOD, GOOD_TINT)
    canvas.box((WIDTH - MARGIN - 118, 17, 118, 30), badge[2], radius=15)
    canvas.text(badge[0], (WIDTH - MARGIN - 59, 32.5), 18, badge[1], "center")
    if over and cost_limit >= 0:
        rows, edge = canvas.height - PANEL, 7
        across = [(0, top, WIDTH, edge) for top in (PANEL, canvas.height - edge)]
        for side in across + [(left, PANEL, edge, rows) for left in (0, WIDTH - edge)]:
            canvas.box(side, ALARM)
            canvas.stripes(side, INK, spacing=20, thickness=10)


def _short(amount: float) -> str:
    return f"{round(amount, 2) + 0.0:.4g}"


def _fine(length: float) -> int:
    return round(length * _OVERSAMPLING)


def _rect(box: Box) -> tuple[int, int, int, int]:
    left, top = _fine(box[0]), _fine(box[1])
    return left, top, max(_fine(box[0] + box[2]) - left, 1), max(_fine(box[1] + box[3]) - top, 1)
