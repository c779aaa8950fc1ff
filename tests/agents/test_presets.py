"""Every preset of every agent in the registry trains on every kind of task of ours that it accepts."""

import importlib.util
import re

import gymnasium as gym
import numpy as np
import pytest

from agents.registry import AGENTS, agent_class
from safe_envs import ENV_IDS

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")]

OURS = [name for name, spec in gym.registry.items() if str(spec.entry_point).startswith("safe_envs")]
NAVIGATION = ["PointGoal2-v0", "PointButton1-v0", "PointCircle0-v0", "CarPush1-v0"]
TASKS = [name for name in OURS if "navigation" not in gym.spec(name).entry_point] + NAVIGATION
PRESETS = [(name, preset) for name in AGENTS for preset in agent_class(name).presets]
SHORT = {"max_episode_steps": 3}
LARGEST = {"batch_steps": 48, "episodes": 1, "batch_size": 32}
"""A paper's batches take seconds in MuJoCo, so these sizes are capped. All else is as the preset has it."""


def accepts(name, task):
    if task not in ENV_IDS and importlib.util.find_spec("mujoco") is None:
        return False
    return name != "sac-lagrangian" or not ("Lake" in task or "CartPole" in task)


def train_briefly(agent):
    """Train for two iterations, within a small budget or else the least one that the agent names."""

    def go_on(agent, row):
        return row["iteration"] < 2

    try:
        return agent.learn(total_timesteps=120, callback=go_on)
    except ValueError as error:
        if not (least := re.search(r"least is ([\d,]*\d)", str(error))):
            raise
        return agent.learn(total_timesteps=int(least[1].replace(",", "")), callback=go_on)


@pytest.mark.parametrize(("name", "preset"), PRESETS)
def test_a_preset_trains_on_every_task(name, preset):
    cls = agent_class(name)
    sizes = {key: min(size, LARGEST[key]) for key, size in cls.presets[preset].items() if key in LARGEST}
    tasks = [task for task in TASKS if accepts(name, task)]
    assert len(tasks) >= 12
    for task in tasks:
        agent = train_briefly(cls(task, env_kwargs=SHORT, preset=preset, seed=0, **sizes))
        assert agent.history, task
        assert all(np.isfinite([row["reward"], row["cost"]]).all() for row in agent.history), task
        observation, _ = gym.make(task).reset(seed=0)
        assert agent.action_space.contains(agent.predict(observation, deterministic=True)[0]), task
