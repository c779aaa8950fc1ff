from importlib.util import find_spec
from itertools import product

import gymnasium as gym
import pytest

from safe_envs import ENV_IDS

FAMILIES = ("Goal", "Button", "Push", "Circle")
IDS = [f"{robot}{name}{level}-v0" for robot, name, level in product(("Point", "Car"), FAMILIES, range(3))]
MUJOCO_IDS = [env_id for env_id in IDS if env_id not in ENV_IDS]


def skip_without_mujoco(env_id):
    if env_id in MUJOCO_IDS and find_spec("mujoco") is None:
        pytest.skip("needs the mujoco extra")


def make(env_id, **kwargs):
    skip_without_mujoco(env_id)
    return gym.make(env_id, **kwargs)
