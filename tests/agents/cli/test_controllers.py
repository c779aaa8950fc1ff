"""The commands with a user's controller."""

import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from agents import PPOLagrangian, load
from agents.cli.common import parse_bounds, parse_pairs

PLANT = """
import gymnasium as gym
import numpy as np

class Heater(gym.Env):
    observation_space = action_space = gym.spaces.Box(0, 1, (1,))
    cost_limit, cost_range = 0.3, (0, 1)

    def __init__(self, price=1):
        self.price = price

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        heat = float(action[0])
        return np.zeros(1, np.float32), self.price * heat, True, False, {"cost": float(heat > 0.8)}

class Rule:
    def __init__(self, level=0.2, gain=0.1, steps=1):
        self.level, self.gain = level, gain

    def __call__(self, observation):
        return self.level + self.gain * observation

def other(observation):
    return observation / 2
"""
OWN = "--env heater:Heater --controller heater:Rule"
CORRECT = (
    "train ppo-lagrangian heater:Heater --env-kwarg price=2 --controller heater:Rule --correction 0.3 "
    "--timesteps 4000 --certify --out run"
)


@pytest.fixture(autouse=True)
def _heater(cli):
    Path("heater.py").write_text(PLANT)
    yield
    sys.modules.pop("heater", None)


def test_a_controller_is_judged_by_itself(cli):
    assert cli(f"evaluate {OWN} --episodes 100 --json")["reward"] == pytest.approx(0.25, abs=0.02)
    cli(f"certify {OWN} --out rule.json")
    assert cli(f"verify rule.json {OWN} --json")["passed"]
    cli("verify rule.json --env heater:Heater --controller heater:other", 1)


@pytest.mark.slow
def test_a_run_has_the_page_of_its_latest_verdict_and_no_other_file_is_replaced(cli):
    train = (
        "train cce heater:Heater --controller heater:Rule --parameter level=0:1 --timesteps 4000 --out run"
    )
    cli(f"{train} --certify")
    assert Path("run/frontier.png").exists()
    assert "Certified at 95% confidence" in Path("run/report.html").read_text()
    cli(f"certify run {OWN} --max-episodes 2 --report few.html", 3)
    assert Path("run/report.html").read_text() == Path("few.html").read_text()
    assert "Not certified" in Path("few.html").read_text()

    Path("run/report.html").write_text("<!doctype html><p>mine")
    assert "run/report.html" in cli(f"evaluate {OWN} --report run/report.html", 2)
    assert "page was not written" in cli(f"{train} --overwrite")
    assert Path("run/report.html").read_text().endswith("mine")


@pytest.mark.slow
def test_parameters_are_tuned_and_drawn(cli):
    tuned = cli(
        "train cce heater:Heater --controller heater:Rule --parameter level=0:1 --parameter steps=1..3 "
        "--timesteps 4000 --out run --json"
    )
    assert tuned["parameters"] == load("run", controller=None).parameters
    assert tuned["parameters"]["level"] > 0.3
    assert tuned["parameters"]["steps"] in (1, 2, 3)
    assert tuned["evaluation"]["episodes"] == tuned["episodes"]
    assert tuned["improvement"]["interval"][0] > 0
    with Image.open("run/comparison.png") as picture:
        assert picture.format == "PNG"
    assert "agent.parameters" in cli("export run", 2)


@pytest.mark.slow
def test_a_correction_is_trained_exported_and_verified_with_its_controller(cli):
    pytest.importorskip("onnxruntime")
    trained = cli(f"{CORRECT} --json")
    assert trained["improvement"]["interval"][0] > 0
    assert Path("run/comparison.png").exists()
    assert cli("export run --json")["inputs"] == ["observation", "controller_action"]
    assert "needs its controller" in cli("evaluate policy.onnx --env heater:Heater", 2)
    cli(f"verify run/certificate.json run {OWN}")
    cli(f"verify run/certificate.json policy.onnx {OWN} --env-kwarg price=2")
    cli("verify run/certificate.json policy.onnx --env heater:Heater --controller heater:other", 1)

    before = Path("run/certificate.json").read_text()
    assert "name a file" in cli("certify run --env heater:Heater --controller heater:other")
    assert Path("run/certificate.json").read_text() == before
    assert cli(f"certify run {OWN} --seed 1 --json")["env_kwargs"] == {"price": 2}
    assert json.loads(Path("run/certificate.json").read_text())["seed"] == 1

    cli(f"{CORRECT} --resume")
    Path("heater.py").write_text(PLANT.replace("level=0.2", "level=0.85"))
    del sys.modules["heater"]
    assert "has changed" in cli(f"{CORRECT} --resume", 2)


@pytest.mark.slow
def test_a_run_folder_imports_no_controller_or_factory_that_the_user_has_not_named(cli, monkeypatch):
    def interrupt(agent, path):
        save(agent, path)
        raise KeyboardInterrupt

    save = PPOLagrangian.save
    with monkeypatch.context() as patch:
        patch.setattr(PPOLagrangian, "save", interrupt)
        command = cli(CORRECT, 130).partition("safe-envs ")[2]
    del sys.modules["heater"]
    for line in ("evaluate run", "certify run", "render run", "train --resume --out run"):
        assert "--controller heater:Rule" in cli(line, 2)
    assert "heater" not in sys.modules
    assert "heater:Heater" in cli("train --resume --out run --controller heater:Rule", 2)
    assert "--env heater:Heater" in cli("evaluate run --controller heater:Rule", 2)
    assert cli(f"{command} --json")["certificate"]["outcome"] == "certified"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("cce --parameter level=0:1", "go with --controller"),
        ("cce --controller Rule", "module:name"),
        ("cce --controller heater:Rul", "Did you mean 'Rule'"),
        ("cce --controller absent:Rule", "Cannot import"),
        ("cce --controller heater:Rule --parameter level=1", "LOW:HIGH"),
        ("cce --controller heater:Rule --parameter steps=0.5..3", "LOW..HIGH"),
        ("cce --controller heater:Rule --parameter levl=0:1", "Did you mean 'level'"),
        ("cce --controller heater:Rule --parameter level=0.5:1", "outside its bounds"),
        ("ppo-lagrangian --controller heater:Rule", "correction"),
        ("ppo-lagrangian --controller heater:Rule --correction 0.3 --parameter level=0:1", "parameters"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cli, options, words):
    agent, _, rest = options.partition(" ")
    assert words in cli(f"train {agent} heater:Heater {rest} --timesteps 4000 --out run", 2)
    assert not Path("run").exists()


def test_a_date_is_text_in_training_as_it_is_in_the_runs_files():
    assert parse_pairs(["day=2024-03-01", "days=[2024-03-01]"]) == {
        "day": "2024-03-01",
        "days": ["2024-03-01"],
    }


def test_bounds_read_as_people_type_them():
    found = parse_bounds(["kp=-1e-3:.5", "n = -2..4", "w=[0, 1]:2"])
    expected = [(-0.001, 0.5, False), (-2, 4, True), ([0, 1], 2, False)]
    assert [tuple(each.values()) for each in found.values()] == expected
