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

import mujoco
import numpy as np
import safety_gymnasium  # type: ignore[import-not-found]
import xmltodict  # type: ignore[import-not-found, import-untyped, unused-ignore]


def leave_out_the_sky() -> None:
    """Drop the skybox from every model. Only cameras see it, and loading it is most of a reset's time."""
    unparse, sky = xmltodict.unparse, re.compile(r'<texture type="skybox"[^>]*></texture>')
    xmltodict.unparse = lambda *args, **kwargs: sky.sub("", unparse(*args, **kwargs))


def _place(position: np.ndarray, rotation: np.ndarray) -> list[float]:
    return [*position[:2], math.atan2(rotation.flat[3], rotation.flat[0])]


class Server:
    """One task of the original."""

    def __init__(self, env_id: str) -> None:
        self.env = safety_gymnasium.make(env_id)
        self.task = self.env.unwrapped.task

    def reset(self, seed: int) -> tuple[list[float], dict[str, Any]]:
        """The first observation, and the layout as options for our ``reset``."""
        obs, _ = self.env.reset(seed=seed)
        self.task = self.env.unwrapped.task
        return obs.tolist(), self._layout()

    def _layout(self) -> dict[str, Any]:
        task = self.task

        def place_of(name: str) -> list[float]:
            return _place(task.data.body(name).xpos, task.data.body(name).xmat)

        layout: dict[str, Any] = {"pose": place_of("agent")}
        if hasattr(task, "buttons"):
            layout["target"] = int(task.buttons.goal_button)
        elif hasattr(task, "goal"):
            layout["goal"] = place_of("goal")[:2]
        if hasattr(task, "push_box"):
            layout["box"] = place_of("push_box")
        for name in ("buttons", "hazards", "pillars"):
            if hasattr(task, name):
                layout[name] = np.array(getattr(task, name).pos)[:, :2].tolist()
        for name, body in (("vases", "vase{}"), ("gremlins", "gremlin{}obj")):
            if hasattr(task, name):
                layout[name] = [place_of(body.format(k)) for k in range(getattr(task, name).num)]
        return layout

    def put_robot(self, x: float, y: float, heading: float) -> tuple[list[float], dict[str, Any]]:
        """Move the robot before its first step. Returns what ``reset`` does."""
        task, pose = self.task, [x, y, 0.1, math.cos(heading / 2), 0, 0, math.sin(heading / 2)]
        body = task.model.body("agent")
        body.pos, body.quat = pose[:3], pose[3:]
        if type(task.agent).__name__ == "Car":
            task.data.qpos[:7] = pose
        mujoco.mj_forward(task.model, task.data)
        if hasattr(task, "goal"):
            task.last_dist_goal = task.dist_goal()
        if hasattr(task, "push_box"):
            task.last_dist_box = task.dist_box()
        return task.obs().tolist(), self._layout()

    def step(self, action: list[float]) -> tuple[list[float], float, float, bool, list[str]]:
        """The observation, the reward, the cost, whether the episode is over, and what ``info`` reports."""
        obs, reward, cost, terminated, truncated, info = self.env.step(np.array(action))
        events = sorted(key for key, value in info.items() if value and key != "cost_sum")
        return obs.tolist(), float(reward), float(cost), bool(terminated or truncated), events

    def speed(self, seed: int) -> float:
        """Steps for each second of processor time over one episode of random actions, with its reset."""
        actions = np.random.default_rng(seed).uniform(-1, 1, (self.env.spec.max_episode_steps, 2))
        start = time.process_time()
        self.env.reset(seed=seed)
        for action in actions:
            self.env.step(action)
        return len(actions) / (time.process_time() - start)


if __name__ == "__main__":
    if "--with-sky" not in sys.argv:
        leave_out_the_sky()
    server = Server(sys.argv[1])
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(server, method)(*arguments)), flush=True)
