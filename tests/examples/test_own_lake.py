import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_lake.py"


@pytest.mark.slow
def test_the_example_learns_its_lake_and_plots_it(tmp_path):
    command = [sys.executable, EXAMPLE, "--episodes", "10000", "--out", "plots"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    (best, _), (reward, cost) = (
        map(float, pair) for pair in re.findall(r"reward (\S+), cost ([\d.]+)", printed)
    )
    assert 0.5 * best < reward <= best
    assert cost <= 1
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["gap.png", "occupancy.png"]
