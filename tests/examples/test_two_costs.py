import re
import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_both_agents_balance_the_pole_with_a_certificate(monkeypatch, capsys, seed):
    monkeypatch.setattr(sys, "argv", ["two_costs.py", "--timesteps", "250000", "--seed", str(seed)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/two_costs.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output.count("verdict certified at 95% confidence") == 2
    assert all(float(reward) > 90 for reward in re.findall(r"reward +([\d.]+)", output))
