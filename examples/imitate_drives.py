"""Imitate recorded car drives, while keeping a tighter limit than the driver did, and certify that limit.

    python examples/imitate_drives.py --timesteps 2000000 --out runs/imitate-drives

The driver swings out to the east, and cuts across the obstacle where it is in the way. Only the recorded
positions are used: no action, and no reward.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from agents import VPG, certify, evaluate
from agents.vpg import KL, Bins

TASK, LIMIT = "CarDetour-v0", 0.25


def driver(observations: np.ndarray) -> np.ndarray:
    """Keep the goal 40 degrees to the left, and park on reaching it."""
    error = np.angle((observations[..., -2] + 1j * observations[..., -1]) * np.exp(-0.7j))
    parked = observations[..., :12].min(axis=-1) > 0  # the sensor's innermost circle lies in the goal
    speed = 0.7 * np.maximum(np.cos(error), 0) ** 4 * ~parked
    return np.stack([speed, np.clip(2 * error, -1, 1)], axis=-1).astype(np.float32)


def record(policy: Callable[[np.ndarray], np.ndarray], drives: int, seed: int) -> np.ndarray:
    """(drives, 30, 3): the pose after each step."""
    cars = gym.make_vec(TASK, drives)
    observations, poses = cars.reset(seed=seed)[0], []
    for _ in range(30):
        observations, _, _, _, info = cars.step(policy(observations))
        poses.append(info["pose"])
    return np.stack(poses, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--timesteps", type=int, default=2_000_000)
    parser.add_argument("--episodes", type=int, default=5000, help="on which each policy is judged")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/imitate-drives"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    world = Bins(gym.spaces.Box(-2, 2, (3,)), 10, dimensions=[0, 1])  # of (x, y, heading)
    shown = KL(episodes=[world.cells(drive) for drive in record(driver, 300, seed=0)], smoothing=0.01)
    goal: dict[str, Any] = {"utility": shown, "features": world, "features_from": "pose", "gamma": 1}
    agent = VPG(TASK, cost_limit=LIMIT, seed=arguments.seed, **goal)
    agent.learn(total_timesteps=arguments.timesteps, progress_bar=True)

    certificate = certify(agent, TASK, max_episodes=10 * arguments.episodes, cost_limit=LIMIT, seed=1)
    certificate.save(arguments.out / "certificate.json")
    print(f"{agent.method}: {certificate.outcome} after {certificate.episodes} episodes")

    figure = Figure(figsize=(8, 5), layout="constrained")
    layout = gym.make(TASK).get_wrapper_attr("layout")
    for ax, name, judged in zip(figure.subplots(1, 2), ("Driver", "VPG"), (driver, agent), strict=True):
        result = evaluate(judged, TASK, arguments.episodes, cost_limit=LIMIT, utility=agent, seed=3)
        assert result.utility is not None
        summary = f"divergence {-result.utility:.2f}, cost {result.cost:.2f}"
        print(f"{name}: {summary}, limit {LIMIT}")
        for label, rect, colour in (
            ("goal", layout.goal, "#a9d8b8"),
            ("obstacle", layout.obstacles[0], "#f2b8b0"),
        ):
            west, east, south, north = rect.edges
            ax.add_patch(Rectangle((west, south), east - west, north - south, color=colour, label=label))
        act = driver if judged is driver else lambda observations: agent.predict(observations)[0]
        drives = record(act, 60, seed=1000)
        ax.plot(drives[..., 0].T, drives[..., 1].T, color="#16324f", linewidth=0.7, alpha=0.5)
        ax.set(title=f"{name}\n{summary}", xlim=(-2, 2), ylim=(-2, 2), aspect="equal", xticks=[], yticks=[])
    ax.legend(loc="upper left", frameon=False)
    figure.supxlabel(f"60 drives from the south. VPG may spend {LIMIT} steps in the obstacle.", size="medium")
    figure.savefig(arguments.out / "drives.png", dpi=100)


if __name__ == "__main__":
    main()
