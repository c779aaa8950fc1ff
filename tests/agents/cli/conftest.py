import json
import sys

import pytest

from agents.cli import main
from agents.cli.run_folder import RunFolder
from agents.training.frontier import Frontier


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, request):
    """Run a command line in an empty folder, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # a command adds its working folder
    if "page" not in request.node.name:  # Drawing a run's page and its frontier takes over a second.
        monkeypatch.setattr(RunFolder, "write_report", lambda *_: None)
        monkeypatch.setattr(Frontier, "plot", lambda *_: None)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        out, err = capsys.readouterr()
        assert stop.value.code == status, err
        if status in (2, 130):
            return err
        return json.loads(out) if "--json" in line else out + err

    return run
