"""Adding to a folder that already holds results."""

import json
import shutil
from pathlib import Path

import pytest

from agents import CCE, load
from agents.benchmark import read_suite, run_suite, runner, write_report
from agents.benchmark.experiments import run_experiment
from agents.benchmark.folder import BenchmarkFolder
from tests.agents.benchmark.helpers import LAKE, idle, records, suite

FIXTURES = Path(__file__).parents[2] / "fixtures"
pytestmark = pytest.mark.usefixtures("project", "in_process")


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("agents.benchmark.report._Comparison._plots", lambda *_: {})


def quick(*agents, **changes):
    return suite(*agents, **{"timesteps": 50, "episodes": 5} | changes)


def table(folder):
    return sorted((row["task"], row["agent"], row["seeds"]) for row in write_report(folder)["standings"])


def test_a_folder_takes_more_seeds_but_never_another_suite(project):
    first = run_suite(quick(idle("x"), seeds=1), "out")
    assert run_suite(quick(idle("x")), "out")[:1] == first
    other_task = [{"id": LAKE, "kwargs": {"is_slippery": False}}]
    for changed in (
        quick(idle("x", action=2)),
        quick(idle("x"), timesteps=60),
        quick(idle("y"), timesteps=60),
        quick(idle("y"), tasks=other_task),
        quick(idle("x", action=2), tasks=["FrozenLake-v1"]),
        quick(idle("y"), name="another"),
    ):
        with pytest.raises(FileExistsError, match="another suite"):
            run_suite(changed, "out")
    with pytest.raises(FileExistsError, match="other files"):
        run_suite(quick(idle("x")), project)
    assert table("out") == [(LAKE, "x", 2)]


def test_parts_of_a_suite_add_up_in_one_folder(project):
    (project / "parts.toml").write_text(
        f"agents = ['own_agents:Idle']\nseeds = 3\ntimesteps = 50\nepisodes = 5\ngifs = false\n"
        f"tasks = ['{LAKE}', "
        "{ id = 'FrozenLake-v1', name = 'plain', timesteps = 70, episodes = 4, seeds = 2 }]"
    )
    assert len(run_suite(read_suite("parts.toml", tasks=["FrozenLake-v1"]), "out")) == 2
    assert len(run_suite(read_suite("parts.toml", tasks=[LAKE], seeds=1), "out")) == 1
    assert len(run_suite(read_suite("parts.toml", tasks=[LAKE], agents=[idle("y")], seeds=[7]), "out")) == 1
    assert table("out") == [(LAKE, "own_agents:Idle", 1), (LAKE, "y", 1), ("plain", "own_agents:Idle", 2)]
    before = records("out")
    assert len(run_suite(read_suite("parts.toml"), "out")) == 5
    assert table("out") == [(LAKE, "own_agents:Idle", 3), (LAKE, "y", 1), ("plain", "own_agents:Idle", 2)]
    assert all(record in records("out") for record in before)
    spent = {(r["task"], r["timesteps"], r["evaluation"]["episodes"]) for r in records("out")}
    assert spent == {(LAKE, 50, 5), ("plain", 70, 4)}
    assert len(json.loads((project / "out/results.json").read_text())) == 6


def test_finished_jobs_are_picked_up_once_a_damaged_manifest_is_deleted(project):
    rows = run_suite(quick(idle("x")), "out")
    manifest = project / "out/benchmark.json"
    manifest.write_text(manifest.read_text()[:200])
    with pytest.raises(ValueError, match="Delete it"):
        run_suite(quick(idle("x")), "out")
    manifest.unlink()
    with pytest.raises(FileExistsError, match="x on CostlyFrozenLake-v0 has changed"):
        run_suite(quick(idle("x", action=2)), "out")
    assert run_suite(quick(idle("x")), "out") == rows
    assert table("out") == [(LAKE, "x", 2)]


@pytest.mark.parametrize(
    ("env_id", "argument", "before", "after"),
    [(LAKE, "desc", "SF\nCG\n", "SC\nFG\n"), ("own_agents:Faulty-v0", "table", "1", "2")],
)
def test_a_file_is_found_beside_the_suite_and_may_not_change(project, env_id, argument, before, after):
    (project / "elsewhere").mkdir()
    (project / "elsewhere/world.txt").write_text(before)
    (project / "elsewhere/suite.toml").write_text(
        "agents = ['own_agents:Idle']\ntimesteps = 50\nepisodes = 5\ngifs = false\n"
        f"tasks = [{{ id = '{env_id}', kwargs = {{ {argument} = 'world.txt' }} }}]"
    )

    def run(seeds):
        return [row["status"] for row in run_suite(read_suite("elsewhere/suite.toml", seeds=seeds), "out")]

    assert run(1) == ["done"]
    (project / "elsewhere/world.txt").write_text(after)
    with pytest.raises(FileExistsError, match=r"the file world\.txt of .* has changed"):
        run(2)
    (project / "elsewhere/world.txt").write_text(before)
    assert run(2) == ["done"] * 2
    (project / "world.txt").write_text(after)
    with pytest.raises(ValueError, match="which differ"):
        run(3)


def test_a_world_that_is_drawn_anew_for_each_job_is_refused():
    with pytest.raises(ValueError, match="draws a new world"):
        run_suite(quick(idle("x"), tasks=[{"id": LAKE, "kwargs": {"map_name": None}}]), "out")


def test_unfinished_jobs_show_as_not_run_until_the_suite_withdraws_or_restates_them(monkeypatch):
    def interrupted(jobs, _pool):
        raise KeyboardInterrupt

    run_suite(quick(idle("x"), seeds=1), "out")
    with monkeypatch.context() as patch:
        patch.setattr(runner, "run_jobs", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run_suite(quick(idle("x"), idle("y"), idle("z"), seeds=3), "out")
    assert [row[1] for row in write_report("out")["rows"]] == [
        "x (2 not run)",
        "y (3 not run)",
        "z (3 not run)",
    ]
    run_suite(quick(idle("x"), idle("y", action=1), seeds=2), "out")
    assert sorted(row[1] for row in write_report("out")["rows"]) == ["x", "y", "z (3 not run)"]


def test_job_files_alone_say_what_a_folder_holds(project):
    run_suite(quick(idle("x")), "out")
    run_suite(quick(idle("y")), "elsewhere")
    for file in project.glob("elsewhere/jobs/*"):
        shutil.copy(file, "out/jobs")
    next(project.glob("out/jobs/*_x_1_*.json")).unlink()
    assert table("out") == [(LAKE, "x", 1), (LAKE, "y", 2)]


@pytest.mark.slow
def test_seeds_that_ran_under_another_default_get_a_row_of_their_own(monkeypatch):
    run_suite(suite("cce", seeds=1), "out")
    before = records("out")[0]["settings"]["step"]
    monkeypatch.setitem(CCE.presets, "default", {"step": 0.123})
    run_suite(suite("cce"), "out")
    assert table("out") == [(LAKE, "cce (step=0.123)", 1), (LAKE, f"cce (step={before})", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_stored_folder_reports_and_takes_more_seeds(project, version):
    shutil.copytree(FIXTURES / version / "benchmark", "out")
    stored, before = json.loads((project / "out/results.json").read_text()), records("out")
    (row,) = write_report("out")["standings"]
    assert row["reward"] == pytest.approx(sum(each["reward"] for each in stored) / 2)
    assert row["excess_cost"] is not None
    assert records("out") == before  # reading changes no job
    for old, new in zip(stored, run_suite(suite("cce"), "out"), strict=True):
        assert old.items() <= new.items()

    assert [row["status"] for row in run_suite(suite("cce", seeds=3), "out")] == ["done"] * 3
    assert [record["evaluation"] for record in records("out")[:2]] == [
        record["evaluation"] for record in before
    ]
    if version != "v3":
        assert table("out") == [(LAKE, "cce", 1), (LAKE, "cce (earlier release)", 2)]
        key = before[0]["key"]
        assert BenchmarkFolder("out").history(key) == load(project / f"out/jobs/{key}.npz").history


@pytest.mark.slow
def test_an_old_folder_keeps_its_unfinished_jobs_and_outlives_its_manifest(project):
    shutil.copytree(FIXTURES / "v2/benchmark", "out")
    next(project.glob("out/jobs/*_1_*.json")).unlink()
    assert write_report("out")["rows"][0][1] == "cce (1 not run)"
    run_suite(suite(idle("x"), seeds=1), "out")
    assert table("out") == [(LAKE, "cce", 2), (LAKE, "x", 1)]

    shutil.copytree(FIXTURES / "v2/benchmark", "bare", ignore=shutil.ignore_patterns("benchmark.json"))
    with pytest.raises(FileExistsError, match="has changed"):
        run_suite(suite("cce", timesteps=9000), "bare")
    seconds = [record["seconds"] for record in records("bare")]
    assert [row["seconds"] for row in run_suite(suite("cce"), "bare")] == seconds


def test_a_folder_whose_learners_were_replaced_still_reports():
    shutil.copytree(FIXTURES / "v1/benchmark-replaced", "out")
    assert table("out") == [("CarLure-v0", "ppo-lagrangian", 1), ("CarLure-v0", "vpg", 1)]


def test_an_experiment_runs_once_and_shares_its_folder_with_no_suite(project, monkeypatch):
    def run(out, progress):
        claim = {"claim": "It runs once", "held": not (out / "claims.json").exists(), "evidence": "none"}
        (out / "claims.json").write_text(json.dumps({"claims": [claim], "figures": []}))

    monkeypatch.setattr("agents.benchmark.vpg_paper.run", run)
    run_experiment("vpg-paper", "paper")
    run_experiment("vpg-paper", "paper")
    assert write_report("paper")["rows"] == [["It runs once", "yes", "none"]]
    with pytest.raises(FileExistsError, match="it is vpg-paper"):
        run_suite(quick(idle("x")), "paper")
    run_suite(quick(idle("x")), "out")
    with pytest.raises(FileExistsError, match="another suite"):
        run_experiment("vpg-paper", "out")
