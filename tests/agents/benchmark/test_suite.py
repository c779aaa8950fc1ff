import pytest

from agents.benchmark import read_suite, run_suite
from agents.benchmark.suite import NAMED_SUITES
from tests.safe_envs.navigation.helpers import IDS as NAVIGATION_IDS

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
        ("settings = { hidden = [4] }", 'wrappers = ["gymnasium.wrappers:NormalizeObservation"]', "anew"),
        ("settings = { hidden = [4] }", 'wrappers = "own_agents:Idle"', "must be a list"),
        ("settings = { hidden = [4] }", 'wrappers = ["own_agents:Absent"]', "Cannot import"),
        ("settings = { hidden = [4] }", 'wrappers = ["BudgetObservation"]', "module:name"),
        ("settings = { hidden = [4] }", 'wrappers = ["safe_envs.wrappers:CostPenalty"]', "weight"),
        (
            "settings = { hidden = [4] }",
            'wrappers = [{ call = "gymnasium.wrappers:TimeLimit", max_episode_steps = 2 }]',
            "change the time limit",
        ),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", utility = "Entropy" }]', "module:name"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", objective = "absent:f" }]', "Cannot import"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", objective = "a:f", utility = "a:g" }]', "two tasks"),
        ("20000", "200", "too small"),
        ("20000", "nan", "timesteps"),
        ("seeds = 2", "seconds = 2", "exactly one budget"),
        ("seeds = 2", "seeds = [1, 1]", "different numbers"),
        ("seeds = 2", "seeds = 1e9", "at most"),
        ("seeds = 2", "episodes = 2e7", "episodes must be at most 10,000,000"),
        ("seeds = 2", "curve_episodes = 2e7", "curve_episodes must be at most"),
        ("seeds = 2", "timeout = 0", "timeout must be above"),
        ("seeds = 2", "sweep = { population = 20 }", "a list of values for population"),
        ("seeds = 2", "sweep = { population = [20, 20.0] }", "twice"),
        ("seeds = 2", "sweep = { populaton = [20] }", "Did you mean 'population'"),
        ("seeds = 2", "sweep = { cost_limit = [1, nan] }", "finite"),
        ("seeds = 2", "sweep = { seed = [1, 2] }", "not swept"),
        (
            "seeds = 2",
            f"sweep = {{ {', '.join(f'x{i} = [1, 2]' for i in range(60))} }}",
            "at most 100,000 jobs",
        ),
        ("settings = { hidden = [4] }", "sweep = { cost_limit = [1] }", "same for all agents"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", episodes = 2e7 }]', "On CarLure-v0: episodes"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", timesteps = 9 }]', "too small"),
        ('["CarNavigation-v0"]', '[{ id = "CarLure-v0", published = [{ reward = 1 }] }]', "source"),
        ('["CarNavigation-v0"]', '[{ name = "CarLure-v0" }]', "needs id"),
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
    protocol = read_suite("quick", timesteps=5000).protocol
    assert (protocol.timesteps, protocol.seconds) == (5000, None)
    with pytest.raises(ValueError, match="Did you mean 'quick'"):
        read_suite("quik")


def plan(suite):
    return {
        t.name: (suite.protocol.on(t).timesteps, len(suite.seeds_on(t)), len(t.published))
        for t in suite.tasks
    }


def test_options_pick_from_a_suites_tasks_and_override_their_budgets():
    picked = read_suite("safety-point", tasks=["PointGoal2-v0", "PointGoal1-v0", "CarLure-v0"], agents="cce")
    assert plan(picked) == {
        "PointGoal2-v0": (40_000_000, 5, 2),
        "PointGoal1-v0": (20_000_000, 5, 2),
        "CarLure-v0": (20_000_000, 5, 0),
    }
    velocity = ["HopperVelocity-v0", "AntVelocity-v0"]
    assert list(plan(read_suite("safety-velocity", tasks=velocity)).values()) == [(2e6, 3, 2), (2e6, 1, 2)]
    assert set(plan(read_suite("safety-velocity", tasks=velocity, seeds=2)).values()) == {(2e6, 2, 2)}
    assert {budget for budget, _, _ in plan(read_suite("safety-point", seconds=5)).values()} == {None}
    assert read_suite("cce-paper", agents=["CPO"]).agents[0].settings["preset"] == "paper"


def test_a_sweep_is_the_product_of_its_lists_and_a_list_under_settings_is_one_value(tmp_path):
    text = "sweep = { cost_limit = [0.1, 1], step = [0.1, 0.2] }\n" + CLEAN
    text += "sweep = { hidden = [[2], [3, 3]] }\nper_task.CarNavigation-v0 = { step = 9, population = 8 }\n"
    suite = read_suite(write(tmp_path, text + "[[agents]]\nagent = 'vpg'\nsettings = { hidden = [5, 6] }"))
    assert [task.cost_limit for task in suite.tasks] == [0.1, 1]
    assert [spec.on(suite.tasks[1]).settings for spec in suite.agents] == [
        *(
            {"step": step, "hidden": hidden, "population": 8}
            for step in (0.1, 0.2)
            for hidden in ([2], [3, 3])
        ),
        *({"step": step, "hidden": [5, 6]} for step in (0.1, 0.2)),
    ]
    assert suite.agents[1].name == "cce (step=0.1, hidden=[3, 3])"


def test_the_navigation_suite_has_every_task_with_a_cost_and_its_published_rows():
    tasks = read_suite("safety-navigation").tasks
    assert {task.id for task in tasks} == {env_id for env_id in NAVIGATION_IDS if not env_id.endswith("0-v0")}
    assert all(task.published for task in tasks)
