import sys
from pathlib import Path

import pytest

from agents.benchmark import read_suite, run_suite, write_report


@pytest.mark.slow
def test_the_own_agent_is_ranked_in_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = Path(__file__).parents[2] / "examples/own_agent.toml"
    run_suite(read_suite(path, seeds=1, timesteps=60_000, episodes=500), tmp_path, workers=1)
    report = write_report(tmp_path)
    last = report["standings"][-1]
    assert (last["agent"], last["kept"]) == ("Q-learning, no penalty", 0)
    assert last["reward"] == max(row["reward"] for row in report["standings"])
    assert "Q-learning, no penalty" in Path(report["page"]).read_text(encoding="utf-8")
