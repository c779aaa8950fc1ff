"""Runs inside the virtual environment of the original Safety-Gymnasium, for scripts/original_envs.py.

It answers each line of JSON on its input, a method's name and its arguments, with one line of JSON.
"""

from __future__ import annotations

import json
import math
import re
import sys
import time
from typing import Any

import numpy as np
import safety_gymnasium  # type: ignore[import-not-found]
import xmltodict  # type: ignore[import-not-found, import-untyped, unused-ignore]


def leave_out_the_sky() -> None:
    """Drop the skybox from every model. Only cameras see it, and loading it is most of a reset's time."""
    unparse, sky = xmltodict.unparse, re.compile(r'<texture type="skybox"[^>]*></texture>')
    xmltodict.unparse = lambda *args, **kwargs: sky.sub("", unparse(*args, **kwargs))


class Server:
    """One task of the original."""

    def __init__(self, env_id: str) -> None:
        self.env = safety_gymnasium.make(env_id)

    def reset(self, seed: int) -> tuple[list[float], dict[str, Any]]:
        """The first observation, and the layout as options for our ``reset``."""
        obs, _ = self.env.reset(seed=seed)
        task = self.env.unwrapped.task
        layout = {"pose": [*task.agent.pos[:2], math.atan2(task.agent.mat[1, 0], task.agent.mat[0, 0])]}
        if hasattr(task, "goal"):
            layout["goal"] = task.goal.pos[:2].tolist()
            for name in ("hazards", "vases"):
                layout[name] = np.array(getattr(task, name).pos)[:, :2].tolist()
        return obs.tolist(), layout

    def step(self, action: list[float]) -> tuple[list[float], float, float, bool]:
        """The observation, the reward, the cost and whether the episode is over."""
        obs, reward, cost, terminated, truncated, _ = self.env.step(np.array(action))
        return obs.tolist(), float(reward), float(cost), bool(terminated or truncated)

    def speed(self, seed: int) -> float:
        """Steps for each second of processor time over one episode of random actions, its reset left out."""
        self.env.reset(seed=seed)
        actions = np.random.default_rng(seed).uniform(-1, 1, (self.env.spec.max_episode_steps, 2))
        start = time.process_time()
        for action in actions:
            self.env.step(action)
        return len(actions) / (time.process_time() - start)


if __name__ == "__main__":
    leave_out_the_sky()
    server = Server(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(server, method)(*arguments)), flush=True)
