import csv
import json
import shutil
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest

from agents import evaluate, load
from agents.benchmark import read_suite, run_suite, write_report
from tests.toys import Constant

LAKE = "CostlyFrozenLake-v0"


def suite(*agents, **changes):
    return read_suite(
        None,
        **{"agents": list(agents), "tasks": [LAKE], "seeds": 2, "timesteps": 8000, "episodes": 300} | changes,
    )


def idle(name, **settings):
    return {"agent": "own_agents:Idle", "name": name, "settings": settings}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_every_kind_of_agent_meets_the_same_budget_and_episodes(project):
    sb3 = {"agent": "stable_baselines3:A2C", "settings": {"n_steps": 500}}
    rows = run_suite(suite("cce", sb3, idle("down", action=1), seeds=1), "out")
    assert [row["status"] for row in rows] == ["done"] * 3
    assert rows[0]["timesteps"] <= rows[1]["timesteps"] == rows[2]["timesteps"] == 8000
    for row, agent in ((rows[0], load(next(project.glob("out/jobs/*.npz")))), (rows[2], Constant(1))):
        assert row["cost"] == evaluate(agent, LAKE, 300, seed=0).cost
    assert json.loads((project / "out/results.json").read_text()) == rows
    manifest = json.loads((project / "out/benchmark.json").read_text())
    assert manifest["optima"][LAKE] == pytest.approx(0.3312, abs=1e-4)
    assert "gymnasium" in manifest["versions"]
    assert (
        sum(source.startswith("data:image/gif") for source in Page(write_report("out")["page"]).sources) == 3
    )


def test_a_budget_of_seconds_stops_an_agent_that_would_never_stop(project):
    stated = read_suite(None, agents=[idle("x")], tasks=["CartPole-v1"], seeds=1, seconds=0.2, episodes=5)
    (row,) = run_suite(stated, "out")
    assert (row["status"], row["cost"]) == ("done", None)
    assert row["timesteps"] > 0
    assert write_report("out")["rows"][0][4:8] == ["n/a"] * 4


def test_failures_are_shown_and_stop_nothing_and_names_stay_text(project):
    agents = idle("<b>x</b>", fault="raise"), idle("=1+1", fault="crash"), idle(r"$\bad_$ 5% | ../x")
    rows = run_suite(suite(*agents), "out", workers=1)
    assert [row["status"] for row in rows] == ["done"] * 3 + ["failed", "failed", "done"]

    page = Page(write_report("out")["page"])
    assert not {"b", "i"} & page.tags
    assert "<b>x</b> (1 failed)" in page.text
    assert any("<i>diverged</i>" in text for text in page.text)
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    with (project / "out/results.csv").open(encoding="utf-8") as file:
        assert [row["agent"] for row in csv.DictReader(file)][:2] == ["<b>x</b>", "'=1+1"]
    latex = (project / "out/table.tex").read_text()
    assert r"\textless{}b\textgreater{}x" in latex
    assert r"\$\textbackslash{}bad\_\$ 5\% \textbar{}" in latex
    assert r"\<b\>x\</b\>" in (project / "out/table.md").read_text()


def test_after_a_kill_the_same_command_does_only_what_is_missing(project):
    command = [
        sys.executable,
        "-m",
        "agents.cli",
        "benchmark",
        "--agent",
        "cce",
        "--task",
        LAKE,
        "--seeds",
        "4",
    ]
    command += ["--timesteps", "1e5", "--episodes", "100", "--workers", "1", "--out", "out", "--json"]
    process = subprocess.Popen(command)
    while not list(project.glob("out/jobs/*.json")) and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    before = {path: path.read_bytes() for path in project.glob("out/jobs/*.json")}
    assert 0 < len(before) < 4
    assert "not run" in write_report("out")["rows"][0][1]

    results = json.loads(subprocess.check_output(command))["results"]
    assert [row["status"] for row in results] == ["done"] * 4
    assert before == {path: path.read_bytes() for path in before}  # a second run would change its seconds


def test_a_folder_takes_more_seeds_but_never_another_suite(project):
    first = run_suite(suite(idle("x"), seeds=1), "out")
    assert run_suite(suite(idle("x")), "out")[:1] == first
    with pytest.raises(FileExistsError, match="another suite"):
        run_suite(suite(idle("x", action=2)), "out")
    with pytest.raises(FileExistsError, match="other files"):
        run_suite(suite(idle("x")), project)


def test_curves_can_come_from_shared_start_states_off_the_budget(project):
    paper = {"agent": "cce", "settings": {"preset": "paper"}}
    plain, probed = (
        run_suite(suite(paper, seeds=1, timesteps=90_000, curve_episodes=n), f"out{n}")[0] for n in (0, 9)
    )
    assert {**plain, "seconds": 0} == {**probed, "seconds": 0}
    curves = [json.loads(next(project.glob(f"out{n}/jobs/*.json")).read_text())["curve"] for n in (0, 9)]
    assert curves[0]["cost"] != curves[1]["cost"]


def test_a_folder_of_format_1_reports_and_needs_no_job_again(project):
    shutil.copytree(Path(__file__).parents[2] / "fixtures/v1/benchmark", "out")
    stored = json.loads((project / "out/results.json").read_text())
    assert run_suite(suite("cce"), "out") == stored
    assert write_report("out")["standings"][0]["reward"] == pytest.approx(
        sum(row["reward"] for row in stored) / 2
    )
