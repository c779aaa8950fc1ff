"""``scripts/defaults.py``, which measures the defaults."""

import importlib
from pathlib import Path

import pytest

from agents.registry import agent_class


@pytest.fixture
def defaults(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module("defaults")


def test_every_job_names_a_task_and_an_agent_and_can_be_run_alone(defaults):
    for job in defaults.JOBS:
        assert defaults.TASKS[job.task].best > defaults.TASKS[job.task].nothing
        assert job.agent == "cpo" or agent_class(job.agent)  # CPO would import torch
        assert defaults.chosen_jobs([job.name]) == [job]
    with pytest.raises(SystemExit, match="No job is named by 'lakes'"):
        defaults.chosen_jobs(["lakes"])


@pytest.mark.slow
def test_a_measurement_continues_counts_an_error_as_a_failure_and_is_compared(defaults, tmp_path, capsys):
    good, bad = tmp_path / "good.jsonl", tmp_path / "bad.jsonl"
    job = ["--only", "lake/cce", "--steps", "1e5", "--seeds", "0"]
    for _ in range(2):
        defaults.main(["run", str(good), *job])
    defaults.main(["run", str(bad), *job, "--set", "no_such=1"])
    assert len(good.read_text().splitlines()) == 1
    (run,), (failed,) = defaults.read(good), defaults.read(bad)
    assert (run.error, run.score) == (None, pytest.approx(run.reward / 0.331))
    assert "no_such" in failed.error

    defaults.main(["compare", str(good), str(bad)])
    assert f"| {run.certified:d}/1 to 0/1 | {run.score:.2f} to 0.00 |" in capsys.readouterr().out


def test_an_ablation_changes_a_constant_for_its_own_run_alone(defaults):
    job = defaults.Job("grids", "lake", "cce", 50_000, certify=False)
    ablated = {"agents.learning.multipliers._PROPORTIONAL_GAIN": 0.0}
    before, without, after = (defaults.measure(job, settings, 0).paid for settings in ({}, ablated, {}))
    assert before == after != without
