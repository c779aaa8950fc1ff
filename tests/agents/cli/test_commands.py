import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image

from agents import CCE, evaluate, load
from agents.base import archive
from agents.base.files import locked_folder
from agents.cli import app, main
from agents.cli.common import limit_arguments, parse_pairs
from tests.toys import fingerprint

BRIEF = "train cce CarNavigation-v0 --timesteps 2e4 --eval-episodes 200 --out run"
TRAIN = f"{BRIEF} --cost-limit 20"  # which any policy keeps, so that so short a run exits with 0
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.slow
def test_train_evaluate_and_render(cli):
    trained = cli(f"{BRIEF} --set hidden=[4] --env-kwarg n_circles=2 --cost-limit 3 --json")
    agent = load("run")
    assert (agent.settings.hidden, agent.num_timesteps) == ((4,), trained["timesteps"])
    judged = cli("evaluate run --episodes 300 --seed 5 --json")
    expected = evaluate(agent, "CarNavigation-v0", 300, seed=5, cost_limit=3, env_kwargs={"n_circles": 2})
    assert (judged["reward"], judged["cost_upper_bound"]) == (expected.reward, expected.cost_upper_bound)
    assert judged["constraints"]["cost"]["limit"] == 3
    assert "over the limit" in cli("evaluate run --episodes 50 --cost-limit -1", 4)
    assert "made for CarNavigation-v0" in cli("evaluate run --env CostlyFrozenLake-v0", 2)

    assert (
        cli("render run --episodes 1 --json")["frames"] == Image.open("CarNavigation-v0.gif").n_frames == 31
    )
    assert (
        cli("render CostlyFrozenLake-v0 --out lake.gif --json")["frames"]
        >= Image.open("lake.gif").n_frames
        > 3
    )


def test_an_unreachable_limit_is_said_in_the_output(cli):
    assert "No policy that keeps the limit was found" in cli(f"{BRIEF} --cost-limit -1", 4)


@pytest.mark.slow
def test_a_run_is_replaced_only_when_asked_and_only_by_a_good_request(cli):
    cli(TRAIN)
    before = Path("run/agent.npz").read_bytes()
    assert "--overwrite" in cli(f"{TRAIN} --seed 1", 2)
    assert "seed=0" in cli(f"{TRAIN} --seed 1 --resume", 2)
    assert "too small" in cli(f"{TRAIN} --overwrite --timesteps 5", 2)
    cli(f"{TRAIN} --resume")
    assert Path("run/agent.npz").read_bytes() == before
    cli(f"{TRAIN} --seed 1 --overwrite")
    assert load("run").seed == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_a_run_that_is_interrupted_and_then_killed_ends_as_an_unbroken_one(cli):
    line = (
        "train cce CarNavigation-v0 --timesteps 2e6 --eval-episodes 0 --set hidden=[4] --set episodes=1 --out"
    )
    for stop, status, options in ((signal.SIGINT, 130, ""), (signal.SIGKILL, -9, "--resume")):
        saved = load("run").num_timesteps if options else 0
        process = subprocess.Popen(
            [sys.executable, "-m", "agents.cli", *f"{line} run {options}".split()],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while process.poll() is None and not (
            Path("run/agent.npz").exists() and load("run").num_timesteps > saved
        ):
            time.sleep(0.1)
        process.send_signal(stop)
        assert process.wait() == status
    cli("train --resume --out run --eval-episodes 0")
    cli(f"{line} whole")
    assert fingerprint(load("run")) == fingerprint(load("whole"))
    with Path("run/history.csv").open() as file:
        assert [int(row["iteration"]) for row in csv.DictReader(file)] == list(
            range(1, len(load("whole").history) + 1)
        )


def test_a_run_folder_of_format_1_resumes(cli):
    shutil.copytree(FIXTURES / "v1/run", "run")
    before = load("run").history
    assert cli(f"{BRIEF} --set hidden=[2] --resume --json")["timesteps"] > before[-1]["timesteps"]
    assert load("run").history[: len(before)] == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train", "Name an agent"),
        ("train cce CarLure-v0 --env-kwarg circles=3", "Did you mean 'n_circles'"),
        ("train cce CarLure-v0 --set seed=3", "use --seed"),
        ("train cce CarLure-v0 --confidence 0.99", "go with --certify"),
        ("train cce CarLure-v0 --certify --timesteps 100", "too small to train and to certify"),
        ("train cce CarLure-v0 --certify --cost-limit none", "no limit to certify"),
        ("certify absent", "no saved agent"),
        ("benchmark", "Name a suite"),
        ("benchmark --agent json:JSONDecodr --task CarLure-v0 --seconds 1", "Did you mean 'JSONDecoder'"),
        ("solve CostlyFrozenLake-v0 --map absent.txt", "absent.txt: No such file"),
        ("train cee CarNavigation-v0", "Did you mean 'cce'"),
        ("train cce CarNavigation-v9", "Did you mean"),
        ("train cce CarNavigation-v0 --timesteps nan", "total_timesteps"),
        ("train cce CarNavigation-v0 --timesteps 1e5 --episodes 1e4", "exactly one budget"),
        ("train cce CarNavigation-v0 --set population", "NAME=VALUE"),
        ("train cce CarNavigation-v0 --env-kwarg colour=red", "colour"),
        ("train cce CarNavigation-v0 --cost-limit high", "cost_limit"),
        ("train cce CarNavigation-v0 --out file/run", "Cannot write"),
        ("train cce Pendulum-v1 --cost-limit 1", "CMDPWrapper"),
        ("train --resume --out absent", "no run to resume"),
        ("evaluate absent", "no saved agent"),
        ("evaluate file", "not a saved agent"),
        ("render CarNavigation-v0 --out car.mp4", ".gif"),
        ("render absent.npz", "no saved agent"),
        ("benchmark absent.toml", "no suite file"),
        ("benchmark vpg-paper --seeds 2", "fixed experiment"),
        ("report .", "benchmark.json"),
        ("demo --out file/demo", "Cannot write"),
        ("demo --scale nan", "scale"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_leaves_nothing(cli, line, words):
    Path("file").write_text("text")
    message = cli(line, 2)
    assert words in message
    assert message.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == ["file"]


def test_help_imports_nothing_heavy():
    script = "import sys, agents.cli; print(*{'numpy', 'gymnasium', 'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_every_command_that_prints_a_result_has_json(cli):
    names = [command.name or command.callback.__name__ for command in app.registered_commands]
    assert len(names) == 13
    assert [name for name in names if "--json" not in cli(f"{name} --help")] in ([], ["play"])


def test_option_values_read_as_people_type_them():
    pairs = ["a=3", "b-c = [1, 2]", "d=True", "e=.5", "f=paper", "g=None"]
    assert parse_pairs(pairs) == {"a": 3, "b_c": [1, 2], "d": True, "e": 0.5, "f": "paper", "g": None}
    assert limit_arguments(["top-speed=1", "x=2"]) == {"cost_limit": {"top-speed": 1, "x": 2}}
    assert limit_arguments(["none"]) == {"cost_limit": None}


@pytest.mark.slow
def test_train_certify_and_verify(cli):
    trained = cli("train cce CostlyFrozenLake-v0 --episodes 2000 --cost-limit 20 --certify --out run --json")
    assert (trained["certificate"]["outcome"], trained["evaluation"]) == ("certified", None)
    assert cli("verify run/certificate.json run").startswith("verified: certified")
    assert "not a certificate" in cli("certify run --out run/agent.npz", 2)
    cli("train cce CostlyFrozenLake-v0 --episodes 1000 --eval-episodes 0 --out other")
    cli("verify run/certificate.json other", 1)
    assert cli("certify run --out again.json --json")["outcome"] == "certified"
    assert cli("verify again.json run/agent.npz --json")["passed"]
    cli("certify run --max-episodes 3", 3)
    cli("verify run/certificate.json run", 3)
    assert "is later" in cli("train --resume --out run", 3)
    assert "not a certificate" in cli("verify run/run.json run", 2)


PLANT = """
import gymnasium
from tests.agents.evaluation.plants import Plant

class Own(Plant):
    def luck(self):
        if self.risk < 0:
            raise ValueError("the user's own")
        return super().luck()

gymnasium.register("Own-v0", entry_point="own_plant:Own")
"""


@pytest.fixture
def forget_plant(cli):
    def forget():
        sys.modules.pop("own_plant", None)
        gym.registry.pop("Own-v0", None)

    Path("own_plant.py").write_text(PLANT)
    yield forget
    forget()


def test_a_users_environment_keeps_its_module_and_arguments(cli, forget_plant):
    cli("train cce own_plant:Own-v0 --episodes 200 --eval-episodes 0 --out run")
    CCE("Own-v0", env_kwargs={"risk": 1}).save("plant.npz")
    for option in ("", "--env own_plant:Own-v0"):
        forget_plant()
        output = cli(f"evaluate plant.npz --episodes 70 {option}", 4)
        assert ("own_plant:Own-v0 with risk=1" in output, "over the limit" in output) == (True, True)
    assert cli("evaluate plant.npz --episodes 70 --env own_plant:Own --env-kwarg risk=0 --json")["cost"] == 0
    with pytest.raises(ValueError, match="the user's own"):  # with its traceback
        main("evaluate plant.npz --env-kwarg risk=-1".split())  # noqa: SIM905


def outcome_in(path):
    return json.loads(Path(path).read_text())["outcome"]


@pytest.mark.slow
def test_no_command_exits_with_0_on_a_violated_result(cli, forget_plant):
    pytest.importorskip("onnx")
    cli("train cce own_plant:Own-v0 --env-kwarg risk=1 --episodes 200 --eval-episodes 100 --out run", 4)
    assert "violate its limits" in cli("export run --deterministic", 4)
    cli("evaluate run --episodes 100", 4)
    cli("certify run --out copy.json", 4)
    assert outcome_in("run/certificate.json") == "violated"
    verified = cli("verify copy.json run --json", 4)
    assert (verified["reproduced"], verified["outcome"]) == (True, "violated")
    cli("train --resume --out run --eval-episodes 0", 4)


@pytest.mark.slow
def test_a_folders_certificate_is_the_latest_on_the_runs_own_terms(cli, forget_plant, monkeypatch):
    cli("train ppo-lagrangian own_plant:Own-v0 --env-kwarg risk=0 --episodes 2000 --certify --out run")
    before = Path("run/certificate.json").read_bytes()
    for trial, status in (("--cost-limit -1", 4), ("--env-kwarg risk=1", 4), ("--deterministic", 0)):
        assert "name a file with --out" in cli(f"certify run {trial}", status)
        cli(f"evaluate run --episodes 100 {trial}", status)
        assert "own limits" in cli(f"certify run {trial} --out run/certificate.json", 2)
    assert Path("run/certificate.json").read_bytes() == before

    monkeypatch.setattr(sys.modules["own_plant"].Own, "luck", lambda self: -1.0)  # the simulator changes
    assert "replaced the certificate" in cli("evaluate run --episodes 100", 4)
    cli("train --resume --out run", 4)
    assert outcome_in("run/certificate.json") == "violated"


def test_a_checkpoints_result_is_not_its_folders_certificate(cli):
    shutil.copytree(FIXTURES / "v1/run-midway", "run")
    cli("certify run --max-episodes 3", 3)
    assert not Path("run/certificate.json").exists()
    shutil.copyfile(FIXTURES / "v2/run/certificate.json", "run/certificate.json")
    cli("train --resume --out run --eval-episodes 0")
    assert not Path("run/certificate.json").exists()


def test_export_refuses_a_policy_that_samples_and_says_that_a_run_is_unfinished(cli):
    pytest.importorskip("onnx")
    line = f"export {FIXTURES / 'v2/ppo-lagrangian.npz'}"
    assert "--deterministic" in cli(line, 2)
    assert not Path("policy.onnx").exists()
    warning = cli(f"{line} --deterministic --json")["warning"]
    assert "unfinished" in warning
    assert "does not carry over" in warning


def test_a_finished_run_folder_of_version_1_opens_whole(cli):
    shutil.copytree(FIXTURES / "v2/run", "run")
    before = {path: path.read_bytes() for path in Path("run").glob("[ach]*")}
    assert cli("verify run/certificate.json run --json")["passed"]
    assert cli("evaluate run --episodes 50 --json")["constraints"]["cost"]["limit"] == 2
    resumed = cli("train --resume --out run --json")
    assert resumed["certificate"]["outcome"] == "certified"
    assert len(load("run").history) == before[Path("run/history.csv")].count(b"\n") - 1
    assert all(path.read_bytes() == content for path, content in before.items())


def test_another_programs_run_json_is_kept(cli):
    Path("run").mkdir()
    Path("run/run.json").write_text('{"mine": 1}')
    assert "not a run's manifest" in cli(TRAIN, 2)
    assert Path("run/run.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    "change",
    [
        {"agent": "own", "class": "run.code:Own"},
        {"env": {"id": "run.code:Own-v0", "kwargs": {}}},
        {"env": {"id": "Own-v0", "kwargs": {}, "module": "run.code"}},
    ],
)
def test_code_that_comes_with_a_run_folder_is_not_imported(cli, change):
    shutil.copytree(FIXTURES / "v2/run", "run")
    Path("run/code.py").write_text("open('imported', 'w').close()")
    if "env" in change:
        Path("other.json").write_text(
            json.dumps(json.loads(Path("run/certificate.json").read_text()) | change)
        )
        assert "not imported" in cli("verify other.json run", 2)
    archive.write("run/agent.npz", archive.read("run/agent.npz") | change)
    for line in ("evaluate run", "certify run/agent.npz", "train --resume --out run"):
        assert "not imported" in cli(line, 2)
    assert not Path("imported").exists()


@pytest.mark.slow
def test_a_run_stopped_before_its_first_checkpoint_resumes_with_its_options(cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CCE, "save", interrupt)
        command = cli(TRAIN, 130).partition("safe-envs ")[2]
    with locked_folder("run"):
        assert "Another command" in cli(command, 2)
    assert cli(f"{command} --json")["evaluation"]["episodes"] == 200
