import json
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from agents import evaluate, load
from agents.demo import paths, plant, run_demo
from agents.demo.story import CAR, POINT
from tests.agents.benchmark.helpers import Page
from tests.toys import Constant


@pytest.mark.slow
def test_the_demo_without_torch_ends_with_one_page_and_says_what_it_left_out(tmp_path):
    script = "import sys; sys.modules['torch'] = None; import agents.cli; agents.cli.main()"
    (tmp_path / "torch.py").write_text("raise ImportError('for the workers too')")
    search = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-c", script, "demo", "--scale", "0.02"]
    output = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": search}, text=True
    )
    assert "Left out: PPO" in output
    assert "[baselines]" in output
    out = tmp_path / "runs/demo"
    summary = json.loads((out / "results.json").read_text())
    assert [(row["agent"], row["limit"]) for row in summary["results"]] == [
        *[("CCE", 0.02), ("Unconstrained", 0.02), ("VPG", 2)],
        *[("PPO-Lagrangian", 25), ("Unconstrained", 25)] * 2,
    ]
    assert summary["explorer"]["entropy"] > summary["explorer"]["random_walk_entropy"]
    tuned = load(out / "reactor-controller.npz", controller=plant.PI)
    assert summary["tuning"]["after"]["parameters"] == tuned.parameters
    assert tuned.certificate.verdict in output
    page = Page(out / "demo.html")
    assert all(
        f"{row['reward']:.3f}" in output and f"{row['reward']:.3f}" in page.text for row in summary["results"]
    )
    assert sorted(source[:14] for source in page.sources) == ["data:image/gif"] * 2 + ["data:image/png"] * 10
    car, agent = summary["results"][0], load(out / f"{CAR.id}-CCE.npz")
    assert evaluate(agent, CAR.id, car["episodes"], seed=0, env_kwargs=CAR.kwargs).reward == car["reward"]


@pytest.mark.parametrize("name", ["results.json", "car.png", "demo.html", "CarNavigation-v0-CCE.npz"])
def test_the_demo_replaces_no_file_of_the_users(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="no part of a demo"):
        run_demo(tmp_path, seed=0, scale=0.02)
    assert (tmp_path / name).read_text() == "mine"


def test_the_cars_drawn_paths_are_the_seeds_own_episodes_with_their_costs():
    ahead = paths.play(Constant(np.array([1.0, 0.0])), CAR, 40, seed=1)
    turning = paths.play(Constant(np.array([1.0, 1.0])), CAR, 40, seed=1)
    with gym.make(CAR.id) as env:
        starts = [env.reset(seed=40 + index)[1]["pose"][:2] for index in range(40)]
    np.testing.assert_allclose([ahead.places[:, 0], turning.places[:, 0]], [starts] * 2)
    (obstacle,) = paths.layout_of(CAR, 1).obstacles
    assert ahead.costs.any()
    np.testing.assert_array_equal(ahead.costs, obstacle.contains(*ahead.places[:, 1:].transpose(2, 0, 1)))


@pytest.mark.slow
def test_the_robots_red_steps_lie_in_the_hazards_that_are_drawn():
    hazards = paths.layout_of(POINT, 0)["hazards"]
    played = paths.play(Constant(np.array([1.0, 0.5])), POINT, 12, seed=0, options={"hazards": hazards})
    nearest = np.linalg.norm(played.places[:, 1:, None] - hazards, axis=-1).min(axis=-1)
    assert played.costs.any()
    np.testing.assert_array_equal(played.costs > 0, nearest <= paths.HAZARD_RADIUS)
