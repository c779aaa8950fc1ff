import pytest

from agents.benchmark import read_suite, run_suite
from agents.benchmark.suite import NAMED_SUITES

CLEAN = """\
seeds = 2
timesteps = 20000
tasks = ["CarNavigation-v0"]
[[agents]]
agent = "cce"
settings = { hidden = [4] }
"""


def write(folder, text):
    (folder / "suite.toml").write_bytes(text.encode())
    return folder / "suite.toml"


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "# My suite\n" + CLEAN.replace("seeds = 2", "Seeds=[0, 1]").replace("[[agents]]", "[[AGENTS]]"),
        CLEAN.replace("20000", "2e4").replace('["CarNavigation-v0"]', '"CarNavigation-v0"'),
    ],
)
def test_a_file_as_people_type_it_reads_as_a_clean_one(tmp_path, typed):
    assert read_suite(write(tmp_path, typed)) == read_suite(write(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("settings", "setings", "Did you mean 'settings'"),
        ('"cce"', '"cee"', "Did you mean 'cce'"),
        ("hidden", "hiden", "cce on CarNavigation-v0: .*Did you mean 'hidden'"),
        ("CarNavigation", "CarNavigaton", "Did you mean 'CarNavigation-v0'"),
        ('"cce"', '"own_agents:Idel"', "Did you mean 'Idle'"),
        ('"cce"', '"own_agents:Idle"', "Unknown setting of own_agents:Idle 'hidden'"),
        ('"cce"', '"absent:Idle"', "Cannot import 'absent'"),
        ("settings", "per_task.CarNav", "Did you mean 'CarNavigation-v0'"),
        ("settings = { hidden", "per_task.CarNavigation-v0 = { hiden", "Did you mean 'hidden'"),
        ("20000", "20,000", "line 2"),
        ("20000", "200", "too small"),
        ("20000", "nan", "timesteps"),
        ("seeds = 2", "seconds = 2", "exactly one budget"),
        ("seeds = 2", "seeds = [1, 1]", "different numbers"),
        ("seeds = 2", "seeds = 1e9", "at most"),
        ('["CarNavigation-v0"]', '["CarLure-v0", "CarLure-v0"]', "Two tasks"),
        ('["CarNavigation-v0"]', "[]", "list of tasks"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", cost_range = [1, 0] }]', "cost_range"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(project, old, new, words):
    with pytest.raises(ValueError, match=words):
        run_suite(read_suite(write(project, CLEAN.replace(old, new))), "out")
    assert not (project / "out").exists()


def test_named_suites_read_and_take_changes():
    assert all(read_suite(path.stem).agents for path in NAMED_SUITES.glob("*.toml"))
    rules = read_suite("quick", timesteps=5000).rules
    assert (rules.timesteps, rules.seconds) == (5000, None)
    with pytest.raises(ValueError, match="Did you mean 'quick'"):
        read_suite("quik")
