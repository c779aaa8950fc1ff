"""The commands with scenarios, and choosing again under another limit."""

import json
import sys
from pathlib import Path

import pytest

from agents import load
from agents.cli.common import parse_scenarios

PLANT = """
import gymnasium as gym
import numpy as np

class Kiln(gym.Env):
    observation_space = action_space = gym.spaces.Box(0, 1, (1,))
    cost_limit, cost_range = 0.5, (0, 2)

    def __init__(self, wear=1):
        self.wear = wear

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        heat = float(action[0])
        return np.zeros(1, np.float32), heat, True, False, {"cost": self.wear * heat}

def rule(observation, level=0.05):
    return [level]

def hot(observation):
    return [0.4]
"""
OWN = "--env kiln:Kiln --controller kiln:rule"
TRAIN = (
    "train cce kiln:Kiln --controller kiln:rule --parameter level=0:1 --timesteps 5000 --certify --out run"
)
SCENARIOS = "--scenario new --scenario worn:wear=2"


@pytest.fixture(autouse=True)
def _kiln(cli):
    Path("kiln.py").write_text(PLANT)
    yield
    sys.modules.pop("kiln", None)


def test_a_limit_must_hold_in_each_scenario(cli):
    hot = "--env kiln:Kiln --controller kiln:hot"
    cli(f"certify {hot}")
    found = cli(f"certify {hot} {SCENARIOS} --out hot.json --json", 4)
    assert (found["worst_scenario"], found["scenarios"]["worn"]["cost"]) == ("worn", pytest.approx(0.8))
    cli(f"verify hot.json {hot}", 4)
    assert "wer" in cli(f"evaluate {hot} --scenario worn:wer=2", 2)


def test_scenarios_read_as_people_type_them():
    found = parse_scenarios(["new", "adult#9: patients=[1, 2]", "adult#9:start=06:30"])
    assert found == {"new": {}, "adult#9": {"patients": [1, 2], "start": "06:30"}}
    for text in ("wear=2", "worn:wear", ":wear=2"):
        with pytest.raises(ValueError, match="NAME:KEY=VALUE"):
            parse_scenarios([text])


@pytest.mark.slow
def test_later_commands_play_a_runs_scenarios_and_only_those_replace_its_certificate(cli):
    assert 0.05 < cli(f"{TRAIN} {SCENARIOS} --json")["parameters"]["level"] <= 0.25
    cli(f"verify run/certificate.json run {OWN}")
    cli(f"{TRAIN} --resume")
    assert list(cli(f"certify run {OWN} --seed 1 --json")["scenarios"]) == ["new", "worn"]
    assert "was not played" in cli(f"certify run {OWN} --seed 2 --scenario new")
    assert json.loads(Path("run/certificate.json").read_text())["seed"] == 1


@pytest.mark.slow
def test_select_replaces_the_runs_agent_and_results_only_once_it_has_chosen(cli):
    trained = cli(f"{TRAIN} --json")
    before = {path: path.read_bytes() for path in Path("run").glob("*.*")}
    assert "--controller kiln:rule" in cli("select run --env kiln:Kiln", 2)
    assert "--env kiln:Kiln" in cli("select run --controller kiln:rule", 2)
    assert "episodes" in cli(f"select run {OWN} --cost-limit 0.2 --episodes 0 --certify", 2)
    assert {path: path.read_bytes() for path in before} == before

    chosen = cli(f"select run {OWN} --cost-limit 0.2 --episodes 2000 --certify --json")
    assert chosen["parameters"]["level"] <= 0.2 < trained["parameters"]["level"]
    assert load("run", controller=None).constraints["cost"].limit == 0.2
    assert json.loads(Path("run/certificate.json").read_text())["limits"]["cost"]["limit"] == 0.2
    cli(f"verify run/certificate.json run {OWN}")
    assert Path("run/history.csv").read_bytes() == before[Path("run/history.csv")]

    stored = json.loads(Path("run/certificate.json").read_text())
    Path("run/certificate.json").write_text(json.dumps(stored | {"outcome": "violated"}))
    cli(f"select run {OWN} --episodes 200", 4)  # It keeps the policy, and so the later verdict on it.
