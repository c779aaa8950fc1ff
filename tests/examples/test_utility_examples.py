import json
import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, seed):
    """Runs an example. Returns (utility, cost) of the policy that it compares with, and then of VPG."""

    def run(name, picture, timesteps, episodes):
        options = f"--timesteps {timesteps} --episodes {episodes} --seed {seed}".split()
        monkeypatch.setattr(sys, "argv", [name, *options, "--out", str(tmp_path)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
        assert json.loads((tmp_path / "certificate.json").read_text())
        found = re.findall(r": \w+ ([\d.]+).*, cost ([\d.]+)", capsys.readouterr().out)
        return [tuple(map(float, pair)) for pair in found]

    return run


def test_the_imitator_follows_the_driver_at_less_cost(run):
    (floor, drivers_cost), (divergence, cost) = run("imitate_drives.py", "drives.png", 150_000, 200)
    assert floor < 0.05
    assert divergence < 1.2  # an untrained policy's is 2
    assert cost < drivers_cost / 3


def test_the_explorer_spreads_further_than_a_random_policy(run):
    (random, _), (explorer, _) = run("explore_floor.py", "floor.png", 100_000, 8)
    assert 0 < explorer < random
