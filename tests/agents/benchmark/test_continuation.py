"""Adding to a folder that already holds results."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from agents import CCE, load
from agents.benchmark import read_suite, run_suite, write_report
from agents.benchmark.folder import RunFolder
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


@pytest.mark.slow
def test_new_seeds_and_tasks_keep_the_folders_settings_when_a_default_changes(monkeypatch):
    run_suite(suite("cce", seeds=1), "out")
    monkeypatch.setitem(CCE.presets, "default", {"step": 0.123})
    tasks = [LAKE, {"id": LAKE, "name": "dry", "kwargs": {"is_slippery": False}}]
    run_suite(suite("cce", {"agent": "cce", "name": "new"}, tasks=tasks), "out")
    steps = {(record["agent"], record["settings"]["step"] == 0.123) for record in records("out")}
    assert steps == {("cce", False), ("new", True)}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_folder_reports_and_takes_more_seeds_with_its_own_settings(project, version):
    shutil.copytree(FIXTURES / version / "benchmark", "out")
    stored, before = json.loads((project / "out/results.json").read_text()), records("out")
    assert write_report("out")["standings"][0]["reward"] == pytest.approx(
        sum(r["reward"] for r in stored) / 2
    )
    assert run_suite(suite("cce"), "out") == stored

    assert [row["status"] for row in run_suite(suite("cce", seeds=3), "out")] == ["done"] * 3
    assert records("out")[:2] == before
    old, _, new = (load(file) for file in sorted(project.glob("out/jobs/*.npz")))
    assert asdict(new.settings) == asdict(old.settings)
    assert new.settings.update == before[0]["settings"]["update"]
    assert table("out") == [(LAKE, "cce", 3)]
    assert RunFolder("out").history(before[0]["key"]) == old.history


@pytest.mark.slow
def test_seeds_of_a_replaced_learner_get_a_row_of_their_own(project):
    shutil.copytree(FIXTURES / "v1/benchmark-replaced", "out")
    agents = [{"agent": name, "settings": {"hidden": [4]}} for name in ("ppo-lagrangian", "vpg")]
    task = "CarLure-v0"
    assert table("out") == [(task, "ppo-lagrangian", 1), (task, "vpg", 1)]
    rows = run_suite(suite(*agents, tasks=[task], timesteps=20_000, episodes=20), "out")
    assert [row["status"] for row in rows] == ["done"] * 4
    names = ["ppo-lagrangian", "ppo-lagrangian (earlier release)", "vpg", "vpg (earlier release)"]
    assert table("out") == [(task, name, 1) for name in names]
    assert len({row["method"] for row in rows}) == 4
