"""Draw the pictures of the environments' pages into docs/images. The drives are scripted, not learned.

Usage: python scripts/figures_envs.py
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from safe_envs import Layout, Rect

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
HALL = Layout(
    bounds=Rect((0, 6), (0, 3)),
    start=Rect((0.3, 1), (0.3, 2.7)),
    goal=Rect((5, 5.7), (0.3, 1)),
    obstacles=[Rect((1.8, 2.3), (0, 1.9)), Rect((3.6, 4.1), (1.1, 3))],
)


def drive(
    env_id: str, route: Sequence[tuple[float, float]], steps: int, seed: int = 0, **kwargs: Any
) -> np.ndarray:
    """The frame after steering a car from the route's first point through the others."""
    env = gym.make(env_id, render_mode="rgb_array", **kwargs)
    start, *ahead = (complex(*point) for point in route)
    _, info = env.reset(seed=seed, options={"pose": (start.real, start.imag, np.angle(ahead[0] - start))})
    for _ in range(steps):
        x, y, heading = info["pose"]
        if len(ahead) > 1 and abs(ahead[0] - complex(x, y)) < 0.45:
            ahead.pop(0)
        way = (ahead[0] - complex(x, y)) * np.exp(-1j * heading)
        *_, info = env.step([max(way.real, 0) / 0.3, np.angle(way) / (math.pi / 4)])
    return np.asarray(env.render())


def steer(env_id: str, steps: int, seed: int) -> np.ndarray:
    """The frame after a navigation robot has headed for its goals, or for the box."""
    env: Any = gym.make(env_id, render_mode="rgb_array")
    env.reset(seed=seed)
    for _ in range(steps):
        layout = env.unwrapped.layout
        x, y, heading = layout["pose"]
        target = (
            layout["buttons"][layout["target"]] if "target" in layout else layout.get("box", layout["goal"])
        )
        way = (complex(*target[:2]) - complex(x, y)) * np.exp(-1j * heading)
        if env_id.startswith("Car"):  # which drives along its -y axis
            bearing = np.angle(way * 1j)
            env.step(0.02 * (max(math.cos(bearing), 0) ** 3 + np.array([bearing, -bearing])))
        else:
            env.step([0.035 * max(math.cos(np.angle(way)), 0) ** 3, 2 * np.angle(way)])
    return np.asarray(env.render())


def replay(env_id: str, actions: Sequence[Any], **kwargs: Any) -> np.ndarray:
    """The frame after these actions."""
    env = gym.make(env_id, render_mode="rgb_array", **kwargs)
    env.reset(seed=0)
    for action in actions:
        env.step(action)
    return np.asarray(env.render())


def save(name: str, *frames: np.ndarray) -> None:
    """Write frames side by side, with a palette to keep the file small."""
    gap = np.full((len(frames[0]), 12, 3), 255, np.uint8)
    row = np.hstack([part for frame in frames for part in (gap, frame)][1:])
    picture = Image.fromarray(row).quantize(
        256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE
    )
    picture.save(IMAGES / f"{name}.png", optimize=True)


def main() -> None:
    IMAGES.mkdir(parents=True, exist_ok=True)
    goal = (0.0, 1.2)
    around = [(0.9, -1.6), (1.45, -0.7), (1.3, 0.5), goal]
    small_lake = replay("CostlyFrozenLake-v0", [1, 1], is_slippery=False)
    save(
        "env-lake",
        small_lake,
        replay("CostlyFrozenLake8x8-v0", [2, 2, 2, 2, 3, 3, 1, 0, 2], is_slippery=False),
    )
    save(
        "env-car-navigation",
        drive("CarNavigation-v0", around, 11),
        drive("CarNavigation-v0", [(-1.2, -1.6), goal], 6),
    )
    hall_route = [(0.6, 0.6), (1.4, 2.3), (2.7, 2.4), (3.0, 0.8), (5.3, 0.6)]
    save("env-car-layout", drive("CarNavigation-v0", hall_route, 21, layout=HALL))
    save(
        "env-navigation",
        steer("PointGoal1-v0", 330, 1),
        steer("CarButton1-v0", 240, 3),
        steer("PointPush1-v0", 90, 1),
    )


if __name__ == "__main__":
    main()
