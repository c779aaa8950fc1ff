import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import agents

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method.py"


@pytest.mark.slow
def test_a_users_method_trains_loads_and_is_benchmarked(tmp_path, seed):
    def command(*words):
        line = [sys.executable, "-m", "agents.cli", *words, "--json"]
        return json.loads(subprocess.run(line, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)

    shutil.copy(EXAMPLE, tmp_path)
    agent, task = "own_method:Augmented", "CarNavigation-v0"
    trained = command("train", agent, task, "--timesteps", "2e5", "--seed", str(seed), "--out", "run")
    assert trained["evaluation"]["reward"] > 10  # a random policy has under 2
    assert command("evaluate", "run", "--episodes", "10")["agent"] == "augmented"
    with pytest.raises(agents.SavedFileError, match="Import the module that defines own_method:Augmented"):
        agents.load(tmp_path / "run")
    options = "--timesteps", "5000", "--seeds", "1", "--episodes", "10", "--workers", "1", "--no-gifs"
    assert command("benchmark", "--agent", agent, "--task", task, *options)["results"][0]["status"] == "done"
