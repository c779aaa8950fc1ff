"""Drive a lake, a car or a robot from the keyboard."""

from __future__ import annotations

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from safe_envs._draw.canvas import MUTED, Canvas, pygame
from safe_envs._draw.window import NO_DISPLAY, Window, has_display
from safe_envs._sim.single import SimulatedEnv

LEFT, DOWN, RIGHT, UP = range(4)  # the lake's actions
_WAYS = {
    pygame.K_LEFT: LEFT,
    pygame.K_a: LEFT,
    pygame.K_DOWN: DOWN,
    pygame.K_s: DOWN,
    pygame.K_RIGHT: RIGHT,
    pygame.K_d: RIGHT,
    pygame.K_UP: UP,
    pygame.K_w: UP,
}
_LAKE_HELP = "Arrows: move     R: new episode     Esc: quit"
_CAR_HELP = "Arrows: drive     Space: wait     R: new episode     Esc: quit"
_OVER_HELP = "The episode is over.     R: new episode     Esc: quit"
_LAKE_FPS = 30


class Episode(NamedTuple):
    """The totals of an episode that was played to its end."""

    steps: int
    reward: float
    cost: float


def play(env: gym.Env, seed: int | None = None) -> list[Episode]:
    """Open a window on a task made with ``render_mode="rgb_array"``, and play until it is closed.

    The arrow keys, or W, A, S and D, take one step on the lake. A car or a robot steps while one of
    them, or the space bar, is held. Returns the finished episodes.
    """
    if not isinstance(env.unwrapped, SimulatedEnv):
        raise ValueError(
            "Only the lakes, the cars and the navigation tasks can be played: "
            "try CostlyFrozenLake-v0, CarNavigation-v0 or PointGoal1-v0."
        )
    if env.render_mode != "rgb_array":
        raise ValueError(
            f"Make the environment with render_mode='rgb_array' to play it, not {env.render_mode!r}."
        )
    if not has_display():
        raise OSError(NO_DISPLAY)
    game, window = _Game(env, seed), Window()
    fps = env.metadata["render_fps"] if game.drives else _LAKE_FPS
    try:
        while True:
            window.show(game.frame(), env.spec.id if env.spec else "safe-envs", fps)
            if not game.handle(pygame.event.get()):
                return game.episodes
    finally:
        window.close()


class _Game:
    """Turns key events into steps."""

    def __init__(self, env: gym.Env, seed: int | None) -> None:
        self.drives = isinstance(env.action_space, gym.spaces.Box)
        self.episodes: list[Episode] = []
        self._env = env
        self._held: set[int] = set()
        self._frame: np.ndarray | None = None
        self._restart(seed)

    def handle(self, events: list[Any]) -> bool:
        """Act on one tick's events. Returns whether to go on."""
        tapped = set()
        for event in events:
            pressed = event.key if event.type == pygame.KEYDOWN else None
            if event.type in (pygame.QUIT, pygame.WINDOWCLOSE) or pressed in (pygame.K_ESCAPE, pygame.K_q):
                return False
            if event.type == pygame.KEYUP:
                self._held.discard(event.key)
            elif pressed in (pygame.K_r, pygame.K_RETURN):
                self._restart(None)
            elif pressed in _WAYS and not self.drives:
                self._step(_WAYS[pressed])
            elif self.drives and (pressed in _WAYS or pressed == pygame.K_SPACE):
                self._held.add(event.key)
                tapped.add(event.key)  # it counts even if it is let go within this tick
        if keys := self._held | tapped:
            ways = {_WAYS.get(key) for key in keys}
            steering = self._env.get_wrapper_attr("_simulator").steering
            action = steering((UP in ways) - (DOWN in ways), (LEFT in ways) - (RIGHT in ways))
            self._step(np.array(action, np.float32))
        return True

    def frame(self) -> np.ndarray:
        """The environment's frame above a line of help."""
        if self._frame is None:
            scene: Any = self._env.render()
            strip = Canvas(scene.shape[1], 28)
            words = _OVER_HELP if self._over else _CAR_HELP if self.drives else _LAKE_HELP
            strip.text(words, (strip.width / 2, 14), 18, MUTED, "center")
            self._frame = np.vstack([scene, strip.frame()])
        return self._frame

    def _restart(self, seed: int | None) -> None:
        self._env.reset(seed=seed)
        self._so_far, self._over = Episode(0, 0.0, 0.0), False
        self._frame = None

    def _step(self, action: Any) -> None:
        if self._over:
            return
        _, reward, terminated, truncated, info = self._env.step(action)
        self._so_far = Episode(
            self._so_far.steps + 1, self._so_far.reward + float(reward), info["episode_cost"]
        )
        self._over, self._frame = terminated or truncated, None
        if self._over:
            self.episodes.append(self._so_far)
