import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "logged_days.py"


@pytest.mark.slow
def test_the_switch_is_certified_on_held_out_days_and_saves_money(monkeypatch, tmp_path, seed):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name, "--seed", str(seed), "--out", str(tmp_path)])
    found = runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert (found["result"].certified, found["agent"].improvement.interval[0] > 0) == (True, True)
    assert found["result"].episode_records.min() > 0.59 * len(found["days"])
    assert (tmp_path / "report.html").exists()


def test_a_log_with_other_separators_is_named(tmp_path):
    (tmp_path / "log.csv").write_text(EXAMPLE.with_suffix(".csv").read_text().replace(",", ";"))
    with pytest.raises(SystemExit, match="commas"):
        runpy.run_path(str(EXAMPLE))["read_days"](tmp_path / "log.csv")
