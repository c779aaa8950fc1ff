import os
import subprocess
import sys

import gymnasium as gym
import numpy as np

from safe_envs import ENV_IDS

NATIVE_IDS = [env_id for env_id in ENV_IDS if not env_id.startswith("Safe")]
"""The tasks whose single form is compiled too. The classic ones are Gymnasium's."""
LAKE, CAR = "CostlyFrozenLake-v0", "CarNavigation-v0"


def assert_same(a, b):
    """Equal to the last bit, through dicts, tuples and arrays of objects."""
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_same(a[key], b[key])
    elif isinstance(a, tuple | list) or getattr(a, "dtype", None) == np.dtype(object):
        for x, y in zip(a, b, strict=True):
            assert_same(x, y)
    else:
        assert np.asarray(a).dtype == np.asarray(b).dtype
        assert np.array_equal(a, b), (a, b)


def run_episode(env, seed=0, policy=None):
    """The reset and every step of one episode, by default with seeded random actions."""
    env.action_space.seed(seed)
    history = [env.reset(seed=seed)]
    while len(history) == 1 or not any(history[-1][2:4]):
        history.append(env.step(policy(history[-1][0]) if policy else env.action_space.sample()))
    return history


def run_python(code, cwd, **variables):
    """Run code in a new process. A variable set to None is removed from its environment."""
    environment = {name: value for name, value in (os.environ | variables).items() if value is not None}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result


class Counter(gym.Env):
    """Counts up to ``length`` in one reused array, and reports a tenth of the count as ``info["heat"]``."""

    observation_space = gym.spaces.Box(0, 100, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.count = length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, 1.0, bool(self.count[0] == self.length), False, {"heat": float(self.count[0]) / 10}
