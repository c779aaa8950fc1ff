import importlib
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import pytest

from agents import CCE, VPG, PPOLagrangian, evaluate
from agents.baselines import PPO
from agents.policies.table import TablePolicy
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators.envs import EnvFactory
from agents.simulators.parallel import Pool, Workers
from agents.simulators.worker import WorkerDiedError
from tests.toys import Walk, fingerprint

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")]


class Held:
    """Leaves a file in ``folder`` for each process that closes it."""

    def __init__(self, folder=None):
        self.folder = folder

    def close(self):
        if self.folder is not None:
            (self.folder / str(os.getpid())).touch()


def in_worker(function):
    workers = Workers(Pool(1), Held())
    try:
        return workers.call(lambda held: function(), [()])[0]
    finally:
        workers.release()


def trained(kind, workers):
    env_id = "RegisteredByAScript-v0"
    gym.register(env_id, Walk, max_episode_steps=9)
    try:
        return fingerprint(kind(env_id, cost_limit=3, seed=0, workers=workers).learn(4000))
    finally:
        del gym.registry[env_id]


@pytest.mark.parametrize("kind", [CCE, VPG, PPOLagrangian, PPO])
def test_every_agent_gives_the_result_of_one_process(kind):
    assert trained(kind, 2) == trained(kind, 1)


def test_workers_inside_a_users_own_joblib_give_that_result_too():
    assert joblib.Parallel(2)([joblib.delayed(trained)(CCE, 2)]) == [trained(CCE, 1)]


class TwoArgumentsError(Exception):
    def __init__(self, code, text):
        super().__init__(f"{text} (code {code})")
        self.code = code


class PrefixError(Exception):
    def __init__(self, text):
        super().__init__(f"solver: {text}")


class LockedError(Exception):
    def __init__(self, text):
        super().__init__(text)
        self.lock = threading.Lock()


class LockedMessageError(LockedError):
    def __str__(self):
        return f"locked: {self.lock.locked()}"


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: FileNotFoundError(2, "no map", "a.txt"), FileNotFoundError, "[Errno 2] no map: 'a.txt'"),
        (lambda: TwoArgumentsError(7, "diverged"), TwoArgumentsError, "diverged (code 7)"),
        (lambda: PrefixError("diverged"), PrefixError, "solver: diverged"),
        (lambda: LockedError("diverged"), LockedError, "diverged"),
        (lambda: LockedMessageError(""), RuntimeError, "LockedMessageError: locked: False"),
        (lambda: SystemExit("no licence"), SystemExit, "no licence"),
    ],
)
def test_an_exception_arrives_with_its_message_and_traceback(make, kind, message):
    def solve():
        raise make()

    with pytest.raises(kind) as caught:
        in_worker(solve)
    assert str(caught.value) == message
    assert "in solve" in caught.value.__notes__[-1]


def child_exit_code():
    child = multiprocessing.Process(target=sys.exit, args=(5,))
    child.start()
    child.join()
    return child.exitcode


def test_a_simulator_may_start_a_process():
    assert in_worker(child_exit_code) == 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_workers_of_its_own_and_leaves_the_parents_alone():
    parents = in_worker(os.getpid)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(in_worker, os.getpid).result() != parents
    assert in_worker(os.getpid) == parents


def test_a_worker_follows_the_callers_directory_and_environment(tmp_path, monkeypatch):
    in_worker(os.getpid)  # so that the worker is older than the changes
    monkeypatch.setenv("PLANT_AMBIENT", "40")
    workers = Workers(Pool(1), Held())
    assert workers.call(lambda held: os.environ["PLANT_AMBIENT"], [()]) == ["40"]
    monkeypatch.chdir(tmp_path)
    assert workers.call(lambda held: Path.cwd(), [()]) == [Path.cwd()]
    workers.call(lambda held: os.chdir(".."), [()])
    assert workers.call(lambda held: Path.cwd(), [()]) == [Path.cwd().parent]  # a simulator's own move stands
    workers.release()


PLANT = """
import functools, threading

MISSING = object()
LOCK = threading.Lock()
CONFIG = ALIAS = {"wind": 0}
GAIN = 1

class Base:
    ambient = 20

class Plant(Base):
    @functools.cached_property
    def size(self):
        return 3

    @property
    def threshold(self):
        return 30 * GAIN

    def cost(self):
        return 0

def read(argument=MISSING):
    assert argument is MISSING and CONFIG is ALIAS
    with LOCK:
        return Plant.ambient, CONFIG["wind"], Plant().threshold, Plant().cost(), Plant().size
"""


def test_the_users_modules_arrive_as_they_are_each_time(tmp_path, monkeypatch):
    def read():
        return importlib.import_module("site_a.plant").read()  # by a string, as an id's entry point is

    file = tmp_path / "site_a/plant.py"
    file.parent.mkdir()
    file.write_text(PLANT)
    monkeypatch.syspath_prepend(tmp_path)
    plant = importlib.import_module("site_a.plant")
    try:
        file.write_text(PLANT.replace("30 * GAIN", "999 * GAIN"))  # edited, and not reloaded
        assert in_worker(read) == read() == (20, 0, 30, 0, 3)
        plant.Plant.ambient = 40
        plant.CONFIG["wind"] = 5
        plant.GAIN = 2
        plant.Plant.cost = lambda self: 1
        assert in_worker(read) == read() == (40, 5, 60, 1, 3)
        del plant.Plant.ambient
        assert in_worker(read) == read() == (20, 5, 60, 1, 3)
        importlib.reload(plant)
        assert in_worker(read) == read() == (20, 0, 999, 0, 3)
    finally:
        del sys.modules["site_a"], sys.modules["site_a.plant"]


NATIVE = """
import ctypes, importlib.resources, tempfile

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
HANDLE = libc.malloc(8)
FOLDER = tempfile.mkdtemp(dir=__path__[0])
LATE_HANDLE = START = None
PUMPS = int(importlib.resources.files(__name__).joinpath("pumps.txt").read_text())

def read():
    global LATE_HANDLE
    LATE_HANDLE = LATE_HANDLE or libc.malloc(10**8)
    return (HANDLE, LATE_HANDLE, FOLDER), (PUMPS, START)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs libc")
def test_a_worker_reads_a_packages_data_and_keeps_its_own_handles(tmp_path, monkeypatch):
    (tmp_path / "kiln").mkdir()
    (tmp_path / "kiln/__init__.py").write_text(NATIVE)
    (tmp_path / "kiln/pumps.txt").write_text("2")
    monkeypatch.syspath_prepend(tmp_path)
    kiln = importlib.import_module("kiln")
    try:
        kiln.PUMPS, kiln.START = 3, 1_709_251_200
        own, _ = kiln.read()
        handles, settings = in_worker(kiln.read)
    finally:
        del sys.modules["kiln"]
    assert settings == (3, 1_709_251_200)
    assert not set(handles) & set(own)


VENDOR = """
from tests.toys import Walk
from vendor import prices

class Plant(Walk):
    bonus = 0.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.bonus + prices.PRICE, *rest
"""


def test_workers_know_an_id_and_an_installed_packages_settings_that_a_script_set(tmp_path, monkeypatch):
    package = tmp_path / "site-packages/vendor"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(VENDOR)
    (package / "prices.py").write_text("PRICE = 0.0")
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setitem(gym.registry, "Sold-v0", gym.envs.registration.EnvSpec("Sold-v0", "vendor:Plant"))
    vendor = importlib.import_module("vendor")
    vendor.Plant.bonus, vendor.prices.PRICE = 1.0, 2.0
    try:
        one, two = (
            evaluate(lambda _: 0, lambda: gym.make("Sold-v0"), 8, seed=0, workers=n).reward for n in (1, 2)
        )
    finally:
        del sys.modules["vendor"], sys.modules["vendor.prices"]
    assert one == two >= 3


def test_workers_play_short_episodes_that_have_no_time_limit_as_far_as_the_budget_goes():
    played = []
    for workers in (1, 2):
        factory = EnvFactory(Walk)
        sampler = Sampler(factory, state_problem(factory, episode_cap=50), pool=Pool(workers))
        sampler.counter.ceiling = 1000
        policy = TablePolicy(factory.observation_space, factory.action_space, np.full((10, 2), 0.5))
        jobs = [(policy, seed) for seed in range(300)]
        episodes, _ = sampler.run_plain(jobs, sampler.loop_settings(record=False, deterministic=False))
        sampler.release()
        played.append(([episode.actions for episode in episodes], sampler.counter.timesteps))
    assert played[0] == played[1]
    assert played[1][1] == 1000
    assert sum(len(episode) for episode in episodes if episode.worker is not None) > 950


def test_copies_are_closed_on_release_and_when_another_worker_dies(tmp_path):
    workers = Workers(Pool(2), Held(tmp_path))
    ids = workers.call(lambda held: str(os.getpid()), [(), ()])
    assert len({str(os.getpid()), *ids}) == 3
    assert not list(tmp_path.iterdir())
    workers.release()
    for name in ids:
        (tmp_path / name).unlink()

    ids = workers.call(lambda held: str(os.getpid()), [(), ()])
    with pytest.raises(WorkerDiedError, match="exit code 3"):
        workers.call(lambda held: os._exit(3), [()])
    assert [file.name for file in tmp_path.iterdir()] == ids[1:]


@pytest.mark.parametrize("ending", ["", "os._exit(0)"])
def test_copies_are_closed_however_the_program_ends(ending):
    script = f"""
import os
from agents.simulators.parallel import Pool, Workers
class Held:
    def close(self): print("closed", flush=True)
workers = Workers(Pool(1), Held())
workers.call(id, [()])
{ending}"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["closed"]
