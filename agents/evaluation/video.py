"""A GIF of a policy at work."""

from collections.abc import Mapping
from contextlib import closing
from typing import IO, Any

import gymnasium as gym
import numpy as np
from PIL import Image

from agents.base.seeds import draw_seeds, narrowed
from agents.evaluation.external import EvaluatedPolicy, evaluated_policy
from agents.policies.controllers import Controller, ControllerPolicy
from agents.rollouts.plain_loop import LoopSettings, isolated, run_episode
from agents.simulators.env_spec import check_id
from agents.simulators.envs import EnvFactory
from agents.simulators.simulator import Simulator

MAX_FRAMES = 1000
_PAUSE_MS = 700


def can_draw(env: gym.Env) -> bool:
    return "rgb_array" in env.metadata.get("render_modes", ())


class _Camera(gym.Wrapper):
    """Takes a frame after each reset and each step.

    Attributes:
        durations: How long each frame shows, in milliseconds.
    """

    def __init__(self, env: gym.Env, width: int | None) -> None:
        super().__init__(env)
        self._width = width
        self.frames: list[Image.Image] = []
        self.durations: list[int] = []

    def _capture(self) -> None:
        image = Image.fromarray(np.asarray(self.render()))
        if self._width is not None:
            image.thumbnail((self._width, 4 * self._width), Image.Resampling.LANCZOS)
        self.frames.append(image.quantize(255, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE))
        self.durations.append(max(20, round(1000 / self.metadata.get("render_fps", 10))))

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self._capture()
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._capture()
        return result


def record_gif(
    agent: Any,
    env_id: str,
    file: IO[bytes],
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    episodes: int = 3,
    seed: int = 0,
    deterministic: bool = False,
    width: int | None = None,
    max_frames: int = MAX_FRAMES,
) -> dict[str, Any]:
    """Write episodes of ``agent``, or of random actions if it is None. Returns what the GIF shows."""
    check_id(env_id)
    with gym.make(env_id, **(env_kwargs or {})) as plain:
        if not can_draw(plain):
            raise ValueError(f"{env_id} has no rgb_array render mode, so it cannot be drawn.")
    rewards, costs = [], []
    with closing(EnvFactory(env_id, {**(env_kwargs or {}), "render_mode": "rgb_array"})) as factory:
        camera = _Camera(factory.env, width)
        if agent is None:
            at_random = Controller(lambda _: camera.action_space.sample())
            evaluated = EvaluatedPolicy(ControllerPolicy(at_random, camera.action_space), False, False)
        else:
            evaluated = evaluated_policy(agent, factory.simulator(), deterministic)
        # Agents that are filmed with one seed meet the same starts.
        starts = draw_seeds(np.random.default_rng(seed).spawn(1)[0], episodes).tolist()
        with isolated(factory.simulator()):
            for start in starts if factory.wide_seeds else map(narrowed, starts):
                if (frames_left := max_frames - len(camera.frames)) < 1:
                    break
                settings = LoopSettings(
                    frames_left - 1, (), evaluated.deterministic, evaluated.action_masks, True
                )
                episode = run_episode(Simulator(camera), evaluated.policy, start, settings)
                camera.durations[-1] = _PAUSE_MS
                rewards.append(sum(episode.rewards))
                costs.append(float(sum(info.get("cost", np.nan) for info in episode.infos)))

    first, *others = camera.frames
    first.save(file, "GIF", save_all=True, append_images=others, duration=camera.durations, loop=0)
    return {"frames": len(camera.frames), "rewards": rewards, "costs": costs}
