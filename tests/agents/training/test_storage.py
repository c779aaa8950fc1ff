import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents import CCE, VPG, Mean, SavedFileError, evaluate, load
from agents.base import archive
from tests.toys import dials, fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::agents.InfeasibleWarning")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "agent.npz"
    CCE("CarNavigation-v0", seed=0, hidden=[3]).learn(4000).save(path)
    return path


@pytest.mark.slow
def test_the_file_holds_no_pickle_and_acts_without_torch(saved):
    with np.load(saved, allow_pickle=False) as members:
        assert all(members[name].dtype != object for name in members)
    script = "import sys; sys.modules['torch'] = None; import agents; "
    script += "print(agents.load(sys.argv[1]).predict([.5] * 62)[0])"
    output = subprocess.check_output([sys.executable, "-c", script, saved], text=True)
    assert output.strip() == str(load(saved).predict([0.5] * 62)[0])


@pytest.mark.slow
@settings(max_examples=200)
@given(st.data())
def test_a_file_with_changed_bytes_is_refused_or_unharmed(saved, data):
    content = bytearray(saved.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    if data.draw(st.booleans()):
        del content[place:]
    else:
        content[place] ^= data.draw(st.integers(1, 255))
    damaged = saved.with_name("damaged.npz")
    damaged.write_bytes(content)
    try:
        agent = load(damaged)
    except SavedFileError as error:
        message = str(error)
    else:
        message = str(damaged)
        assert fingerprint(agent) == fingerprint(load(saved))
    assert str(damaged) in message


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.data(), st.sampled_from([None, -1, "x", [], {}, 1e99, np.zeros(2), np.array(["a"])]))
def test_a_file_with_a_changed_value_is_refused_or_acts(saved, data, junk):
    content = archive.read(saved)
    holder, key = data.draw(st.sampled_from(list(places(content))))
    holder[key] = junk
    changed = saved.with_name("changed.npz")
    changed.unlink(missing_ok=True)
    archive.write(changed, content)
    try:
        agent = load(changed)
    except SavedFileError:
        return
    assert agent.action_space.contains(agent.predict(np.zeros(62))[0])


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    archive.write(tmp_path / "new.npz", {**archive.read(saved), "format_version": 99})
    with pytest.raises(SavedFileError, match=r"version 99.*Upgrade"):
        load(tmp_path / "new.npz")


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**22)
    with zipfile.ZipFile(tmp_path / "big.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as members:
        for part in range(5):
            members.writestr(f"array_{part}.npy", bytes(2**20))
    with pytest.raises(SavedFileError, match="past the limit of 4 MiB"):
        load(tmp_path / "big.npz")


def test_other_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array([{}]))
    with pytest.raises(SavedFileError, match="not a saved agent"):
        load(tmp_path / "pickled.npz")
    with pytest.raises(FileNotFoundError, match="no saved agent"):
        load(tmp_path / "absent.npz")


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path = tmp_path / "agent.npz"
    path.write_bytes(old := saved.read_bytes())

    def fill_the_disk(file, *arguments, **options):
        file.write(b"half")
        raise OSError("No space left")

    monkeypatch.setattr(np.lib.format, "write_array", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        load(saved).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def test_the_wrong_environment_or_class_is_refused(saved):
    with pytest.raises(ValueError, match="made for CarNavigation-v0"):
        load(saved, env="CostlyFrozenLake-v0")
    with pytest.raises(ValueError, match="made for CarNavigation-v0"):
        evaluate(load(saved), "Pendulum-v1")
    with pytest.raises(ValueError, match="holds a 'cce' agent"):
        VPG.load(saved)
    with pytest.raises(TypeError, match="utility"):
        load(saved, utility=None)


@pytest.mark.slow
def test_what_no_file_can_hold_is_asked_back(tmp_path):
    own = {
        "constraints": {"sum": Mean(7, of=lambda t: t.actions.sum())},
        "env": dials(left=3),
        "objective": lambda t: t.actions[0, 1],
    }
    agent = CCE(**own, seed=0).learn(total_episodes=200)
    agent.save(tmp_path / "agent.npz")
    for name in own:
        partial = load(tmp_path, **{key: value for key, value in own.items() if key != name})
        assert partial.predict([1.0])[0].tolist() == agent.predict([1.0])[0].tolist()
        with pytest.raises(ValueError, match=f"{name}="):
            partial.learn(total_episodes=200)
    assert fingerprint(load(tmp_path, **own).learn(total_episodes=200)) == fingerprint(
        agent.learn(total_episodes=200)
    )


def test_a_map_file_travels_with_the_agent(tmp_path):
    (tmp_path / "lake.txt").write_text("SFC\nFFG\n")
    env = gym.make("safe_envs:CostlyFrozenLake-v0", desc=tmp_path / "lake.txt")
    CCE(env, seed=0).save(tmp_path / "agent.npz")
    assert load(tmp_path).learn(total_episodes=100).num_episodes > 50
