import csv
import errno
import os
import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from agents import CCE, load
from agents.base import archive, files
from agents.base.files import locked_folder, replacing
from agents.training import logger
from tests.toys import Walk

FIXTURES = Path(__file__).parents[2] / "fixtures"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes, links and pipes")


@posix_only
def test_a_folder_on_a_drive_without_locks_is_written_with_a_warning(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.warns(UserWarning, match="cannot be locked"), locked_folder(tmp_path) as folder:
        assert folder == tmp_path


@pytest.mark.parametrize(("refusals", "skipped"), [(1, 0), (2, 1)])
def test_a_refused_rename_does_not_end_a_run(tmp_path, monkeypatch, recwarn, refusals, skipped):
    rename, errors = Path.replace, [PermissionError("in use")] * refusals

    def rename_unless_open(draft, target):
        if errors:
            raise errors.pop()
        return rename(draft, target)

    monkeypatch.setattr(Path, "replace", rename_unless_open)
    monkeypatch.setattr(files, "_RENAME_PAUSES", [0])
    CCE(Walk, cost_limit=9, seed=0).learn(3000, checkpoint=tmp_path / "agent.npz")
    assert load(tmp_path / "agent.npz").finished
    assert sum("skipped" in str(warning.message) for warning in recwarn) == skipped
    assert [file.name for file in tmp_path.iterdir()] == ["agent.npz"]


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    with locked_folder(tmp_path / "run") as folder:
        with pytest.raises(FileExistsError, match="Another command is writing"), locked_folder(folder):
            pass
        with locked_folder(tmp_path / "other"):
            pass
    with locked_folder(folder):
        assert all(entry.name.startswith(".") for entry in folder.iterdir())


@pytest.mark.slow
def test_a_killed_writer_leaves_no_lock_behind(tmp_path):
    script = (
        "import sys; from agents.base.files import locked_folder\n"
        "with locked_folder(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(FileExistsError), locked_folder(tmp_path):
            pass
        writer.kill()
    with locked_folder(tmp_path) as folder:
        assert folder == tmp_path


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_symbolic_link(tmp_path, mode):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(mode)
    link.symlink_to("real")
    with replacing(link) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        file.write("new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", mode)


@posix_only
def test_a_read_only_file_and_a_pipe_are_left_alone(tmp_path):
    (kept := tmp_path / "kept").write_text("old")
    kept.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        files.write_json(kept, 1)
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(FileExistsError, match="pipe"):
        files.write_json(pipe, 1)
    assert (kept.read_text(), pipe.is_fifo()) == ("old", True)


@pytest.mark.parametrize("kind", [archive.AGENT, files.CERTIFICATE, files.ONNX, files.GIF, files.PNG])
def test_a_file_replaces_only_its_own_kind_or_an_empty_file(tmp_path, kind):
    shutil.copyfile(FIXTURES / "v1/cce.npz", tmp_path / archive.AGENT.name)
    shutil.copyfile(FIXTURES / "v1/certificate.json", tmp_path / files.CERTIFICATE.name)
    shutil.copyfile(FIXTURES / "v2/certificates/policy.onnx", tmp_path / files.ONNX.name)
    shutil.copyfile(FIXTURES / "v1/run/run.json", tmp_path / "run.json")
    Image.new("P", (1, 1)).save(tmp_path / files.GIF.name, "GIF")
    Image.new("P", (1, 1)).save(tmp_path / files.PNG.name, "PNG")
    np.savez(tmp_path / "measurements.npz", header=np.arange(3))
    (tmp_path / "notes").write_text("{ mine")
    (tmp_path / "empty").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in before:
        if path.name in (kind.name, "empty"):
            files.write_json(path, "new", kind)
        else:
            with pytest.raises(FileExistsError, match=f"is not {kind.name}"):
                files.write_json(path, "new", kind)
    changed = {path.name for path in tmp_path.iterdir() if path.read_bytes() != before[path]}
    assert changed == {kind.name, "empty"}


def test_a_checkpoint_belongs_to_its_run(tmp_path):
    path = tmp_path / "agent.npz"
    archive.check_checkpoint(path, "first")
    archive.write(path, {"run_id": "first"})
    archive.check_checkpoint(path, "first")
    archive.check_checkpoint(path, "second", overwrite=True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        archive.check_checkpoint(path, "second")
    path.write_text("mine")
    with pytest.raises(FileExistsError, match="not a saved agent"):
        archive.check_checkpoint(path, "second", overwrite=True)


def test_files_without_a_run_id_each_get_a_lasting_one():
    paths = [FIXTURES / name for name in ("v1/cce.npz", "v2/cce.npz", "v2/run/agent.npz")]
    ids = [archive.stored_run_id(path) for path in paths]
    assert ids == [archive.read(path)["run_id"] for path in paths]
    assert len(set(ids)) == 3


def test_a_large_array_is_not_held_to_the_limit_on_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**18)
    buffer = np.arange(2**19, dtype=np.float32)
    archive.write(tmp_path / "agent.npz", {"buffer": buffer})
    with pytest.raises(archive.SavedFileError, match="past the limit"):
        archive.write(tmp_path / "agent.npz", {"zeros": np.zeros(2**19, np.uint8)})
    np.testing.assert_array_equal(archive.read(tmp_path / "agent.npz")["buffer"], buffer)


def log_rows(folder, history, rows, *arguments):
    """Log the rows after the history, and return the file as it is before the logs close."""
    with ExitStack() as stack:
        log = logger.open_logs(stack, folder, history, *arguments)[0]
        for row in rows:
            history.append(row)
            log(row)
        with (folder / "history.csv").open() as file:
            return list(csv.DictReader(file))


def test_a_history_belongs_to_its_run(tmp_path):
    rows = [{"timesteps": 1, "seconds": 0.1}, {"timesteps": 2, "seconds": 0.2, "late": 5}]
    assert [row["late"] for row in log_rows(tmp_path, [], rows, "first")] == ["", "5"]
    for history in ([], [{"timesteps": 1, "seconds": 0.11}]):
        with pytest.raises(FileExistsError, match="another run"):
            log_rows(tmp_path, history, rows, "second")
    assert len(log_rows(tmp_path, [], rows[:1], "first")) == 1  # resumed from before its first row
    log_rows(tmp_path, [], rows, "second", True)
    with pytest.raises(FileExistsError, match="another run"):
        log_rows(tmp_path, [], rows, "first")


@pytest.mark.parametrize("run", ["v1/run", "v1/run-midway", "v2/run"])
def test_a_history_without_a_run_id_is_continued_by_its_own_agent_alone(tmp_path, run):
    shutil.copyfile(FIXTURES / run / "history.csv", tmp_path / "history.csv")
    other, own = (archive.read(FIXTURES / name) for name in ("v2/cce.npz", f"{run}/agent.npz"))
    with pytest.raises(FileExistsError, match="another run"):
        logger.check_logs(tmp_path, other["history"], other["run_id"])
    rows = len(own["history"])
    assert len(log_rows(tmp_path, own["history"], own["history"][-1:], own["run_id"])) == rows + 1


@pytest.mark.parametrize("seconds_to_save", [0.001, 0.3, 40.0])
def test_checkpoints_take_at_most_a_twentieth_of_the_time(monkeypatch, seconds_to_save):
    clock = {"training": 0.0, "saving": 0.0}
    monkeypatch.setattr(logger.time, "monotonic", lambda: sum(clock.values()))
    save = logger.rate_limited(lambda: clock.update(saving=clock["saving"] + seconds_to_save))
    for _ in range(20_000):
        save()
        clock["training"] += 0.25
    share = (clock["saving"] - seconds_to_save) / sum(clock.values())  # the last is not yet paid for
    assert 0.7 * min(seconds_to_save, 1 / 20) < share <= 1 / 20
