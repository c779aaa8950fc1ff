import csv
import json
import subprocess
import sys
import time

import pytest

from agents import evaluate, load
from agents.base.files import locked_folder
from agents.benchmark import read_suite, run_suite, write_report
from agents.benchmark.specs import AgentSpec, Job, Protocol, Task
from tests.agents.benchmark.helpers import LAKE, Page, idle, records, suite
from tests.toys import Constant

pytestmark = pytest.mark.slow


def test_every_kind_of_agent_meets_the_same_budget_and_episodes(project, in_process):
    sb3 = {"agent": "stable_baselines3:A2C", "settings": {"n_steps": 500}}
    rows = run_suite(suite("cce", sb3, idle("down", action=1), seeds=1, gifs=True), "out")
    assert [row["status"] for row in rows] == ["done"] * 3
    assert rows[0]["timesteps"] <= rows[1]["timesteps"] == rows[2]["timesteps"] == 8000
    for row, agent in ((rows[0], load(next(project.glob("out/jobs/*.npz")))), (rows[2], Constant(1))):
        assert row["cost"] == evaluate(agent, LAKE, 300, seed=0).cost
    assert json.loads((project / "out/results.json").read_text()) == rows
    manifest = json.loads((project / "out/benchmark.json").read_text())
    assert manifest["optima"][LAKE] == pytest.approx(0.3312, abs=1e-4)
    assert all("gymnasium" in record["versions"] for record in records("out"))
    assert (
        sum(source.startswith("data:image/gif") for source in Page(write_report("out")["page"]).sources) == 3
    )


def test_a_budget_of_seconds_stops_an_agent_that_would_never_stop(project, in_process):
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
    line = f"benchmark --agent cce --task {LAKE} --seeds 4 --timesteps 1e5 --episodes 100 --workers 1"
    command = [sys.executable, "-m", "agents.cli", *line.split(), "--no-gifs", "--out", "out", "--json"]
    process = subprocess.Popen(command)

    def finished():
        files = {path: path.read_bytes() for path in project.glob("out/jobs/*.json")}
        return {path: content for path, content in files.items() if json.loads(content)["status"] == "done"}

    while not finished() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    before = finished()
    assert 0 < len(before) < 4
    assert "not run" in write_report("out")["rows"][0][1]

    results = json.loads(subprocess.check_output(command))["results"]
    assert [row["status"] for row in results] == ["done"] * 4
    assert before == {path: path.read_bytes() for path in before}  # a second run would change its seconds


def test_curves_can_come_from_shared_start_states_off_the_budget(project, in_process):
    paper = {"agent": "cce", "settings": {"preset": "paper"}}
    plain, probed = (
        run_suite(suite(paper, seeds=1, timesteps=90_000, curve_episodes=n), f"out{n}")[0] for n in (0, 9)
    )
    assert {**plain, "seconds": 0} == {**probed, "seconds": 0}
    curves = [json.loads(next(project.glob(f"out{n}/jobs/*.json")).read_text())["curve"] for n in (0, 9)]
    assert curves[0]["cost"] != curves[1]["cost"]


def faulty(name, **kwargs):
    return {"id": "own_agents:Faulty-v0", "name": name, "kwargs": kwargs}


def test_a_hang_fails_its_own_job_and_a_broken_renderer_loses_only_the_gif(project):
    tasks = [faulty("first step", hang=1), faulty("later", hang=20)]
    tasks += [faulty(fault, render=fault) for fault in ("raise", "crash")]
    stated = suite(idle("x"), tasks=tasks, seeds=1, timesteps=30, episodes=2, timeout=1.5, gifs=True)
    rows = run_suite(stated, "out", workers=1)
    assert [row["status"] for row in rows] == ["failed", "failed", "done", "done"]
    assert all("timeout of 1.5 seconds" in row["error"] for row in rows[:2])
    assert "own_agents.py" in next(r["traceback"] for r in records("out") if r["task"] == "later")
    assert [(row["reward"], row["note"][:6]) for row in rows[2:]] == [(3, "No GIF")] * 2
    assert "no OpenGL here" in rows[2]["note"]


def test_only_a_budget_of_seconds_has_a_timeout_by_default():
    def timeout(protocol, **given):
        return Job(AgentSpec("cce", "cce"), Task(LAKE, LAKE), 0, protocol, **given).training_timeout

    assert timeout(Protocol(seconds=1)) == 93
    assert timeout(Protocol(seconds=1), timeout=500) == 500
    assert timeout(Protocol(timesteps=1)) is None


def test_a_second_command_on_the_folder_is_refused(project):
    with locked_folder("out"), pytest.raises(FileExistsError, match="Another command"):
        run_suite(suite(idle("x")), "out")
    assert not list(project.glob("out/[!.]*"))


def test_a_job_keeps_its_whole_history_and_tensorboard_gets_it_if_asked(project, in_process):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run_suite(suite("vpg", seeds=1, timesteps=60_000), "out")
    assert not (project / "out/tensorboard").exists()
    (record,) = records("out")
    history = load(project / f"out/jobs/{record['key']}.npz").history
    with (project / f"out/jobs/{record['key']}.csv").open() as file:
        assert [{name: float(text) for name, text in row.items()} for row in csv.DictReader(file)] == history
    assert 0 < record["cpu_seconds"] < 2 * record["seconds"]

    run_suite(suite("vpg", seeds=1, timesteps=60_000, tensorboard=True), "out")
    assert records("out") == [record]
    events = EventAccumulator(str(project / "out/tensorboard" / record["key"])).Reload().Scalars("multiplier")
    assert [event.step for event in events] == [row["timesteps"] for row in history]
    assert [event.value for event in events] == pytest.approx([row["multiplier"] for row in history])
