import json

import pytest

from agents.cli import main

LAKE = "CostlyFrozenLake-v0"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["solve", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("options", "reward"),
    [
        ([], 0.3312),
        (["--limit", "0"], 0.1332),
        (["--cost-limit", "None"], 0.7442),
        (["--gamma", "0.95", "--cost-gamma", "0.95", "--horizon", "none"], 0.1439),
        (["--horizon", "5"], 0),
        (["--env-kwarg", "is_slippery=false"], 1),
    ],
)
def test_the_optimum_as_json(run, options, reward):
    status, out, _ = run(LAKE, "--json", *options)
    assert status == 0
    assert json.loads(out)["reward"] == pytest.approx(reward, abs=5e-5)


def test_a_map_saved_on_windows_gives_the_same_optimum(run, tmp_path):
    (tmp_path / "lake.txt").write_bytes(b"\xef\xbb\xbfs f f f\r\nf h f h\r\n\r\nc c f h\r\nh f f g\r\n")
    assert run(LAKE, "--map", tmp_path / "lake.txt", "--json")[1] == run(LAKE, "--json")[1]


@pytest.mark.slow
def test_the_table_the_frontier_and_the_plot(run, tmp_path):
    _, out, _ = run(LAKE, "--frontier", "3", "--plot", tmp_path / "new" / "best.png")
    assert all(figure in out for figure in ("0.331243", "0.133239", "0.74419"))
    assert (tmp_path / "new" / "best.png").read_bytes().startswith(b"\x89PNG")
    assert len(json.loads(run(LAKE, "--frontier", "3", "--json")[1])["frontier"]) == 3


def test_entropy_takes_on_no_limit(run):
    result = json.loads(run(LAKE, "--entropy", "--json")[1])
    assert (result["limit"], result["gamma"]) == (None, 0.95)
    assert result["value"] == pytest.approx(2.0754, abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([LAKE, "--limit", "-1"], "the least cost possible is 0"),
        ([LAKE, "--limit", "nan"], "finite"),
        ([LAKE, "--limit", "1,5"], "--cost-limit takes a number"),
        ([LAKE, "--horizon", "2.5"], "whole number"),
        ([LAKE, "--gamma", "0"], "gamma must be above 0"),
        ([LAKE, "--frontier", "0"], "at least 2"),
        ([LAKE, "--map", "missing.txt"], "missing.txt"),
        ([LAKE, "--map", "ragged.txt"], "ragged.txt"),
        ([LAKE, "--plot", "best.jpg"], ".png"),
        (["Taxi-v4", "--map", "lake.txt"], "--map goes with a lake"),
        (["Taxi-v4", "--plot", "best.png"], "Only a lake"),
        (["Pendulum-v1"], "no finite model"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lake.txt").write_text("SG")
    (tmp_path / "ragged.txt").write_text("SFF\nFG")
    status, out, error = run(*arguments)
    assert (status, out) == (2, "")
    assert message in error
