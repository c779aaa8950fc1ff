import sys

import pytest

OWN_AGENTS = '''
import os
import pathlib

import numpy as np


class Idle:
    """Always moves left. `fault` is "raise" or "crash" for seed 1; `once` is a file that allows one crash."""

    def __init__(self, env, seed, action=0, fault=None, once=None):
        self.env, self.seed, self.action, self.fault, self.once = env, seed, action, fault, once

    def learn(self, total_timesteps):
        if self.seed == 1 and self.fault == "raise":
            raise RuntimeError("<i>diverged</i>")
        if self.seed == 1 and self.fault == "crash":
            os._exit(9)
        if self.once and not pathlib.Path(self.once).exists():
            pathlib.Path(self.once).touch()
            os.kill(os.getpid(), 9)
        self.env.reset(seed=self.seed)
        while True:  # pays no heed to the budget
            if any(self.env.step(self.action)[2:4]):
                self.env.reset()

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return np.full(len(observation), self.action), None
'''


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's working folder, with a module of their own."""
    (tmp_path / "own_agents.py").write_text(OWN_AGENTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("own_agents", None)
