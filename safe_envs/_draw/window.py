"""The window of ``human`` mode. Each environment has its own, so closing one leaves the others open."""

from __future__ import annotations

import logging
import os
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

NO_DISPLAY = (
    "There is no display to open a window on. Use render_mode='rgb_array' to get frames, "
    "or `safe-envs render` to write a GIF."
)
NOT_PYGAME_CE = (
    "A window needs pygame-ce, but plain pygame was installed over it. "
    "Run `pip uninstall pygame pygame-ce`, then `pip install pygame-ce`."
)


def import_pygame() -> ModuleType:
    """Import pygame without its greeting, which would land in the middle of a program's output."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    import pygame

    return pygame


def has_display() -> bool:
    """Whether a window would be seen. An invisible SDL driver counts only if it was asked for by name."""
    pygame = import_pygame()
    try:
        pygame.display.init()
    except pygame.error:
        return False
    driver = pygame.display.get_driver()
    return driver not in ("dummy", "offscreen") or os.environ.get("SDL_VIDEODRIVER") == driver


class Window:
    """Shows frames at a steady rate. It opens with the first frame; a copy or a pickle of it is closed."""

    def __init__(self) -> None:
        self._window: Any = None
        self._clock: Any = None
        self._headless = False

    def __reduce__(self) -> tuple[type[Window], tuple[()]]:
        return Window, ()

    def show(self, frame: np.ndarray, title: str, fps: float) -> None:
        """Put up an RGB frame, no sooner than ``1 / fps`` seconds after the last."""
        if self._headless:
            return
        if not has_display():
            # Logged, not raised: Gymnasium's checker tries every render mode, on servers too.
            logging.getLogger("safe_envs").warning(NO_DISPLAY)
            self._headless = True
            return
        pygame = import_pygame()
        if not getattr(pygame, "IS_CE", False):
            raise gym.error.DependencyNotInstalled(NOT_PYGAME_CE)
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        surface = self._surface()
        if surface is None:
            self._window = None  # let go of a dead window before a new one can take its address
            self._window, self._clock = pygame.Window(title, picture.get_size()), pygame.time.Clock()
            surface = self._window.get_surface()
        pygame.event.pump()
        self._clock.tick(fps)
        surface.blit(picture, (0, 0))
        self._window.flip()

    def close(self) -> None:
        """Close the window if it is open."""
        if self._surface() is not None:
            self._window.destroy()
        self._window = None

    def _surface(self) -> Any:
        if self._window is None:
            return None
        try:
            return self._window.get_surface()
        except import_pygame().error:  # Gymnasium's own environments shut all of pygame down as they close
            return None
