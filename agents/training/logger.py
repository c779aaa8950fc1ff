"""Report on a training run: a CSV history and TensorBoard events."""

import csv
import importlib.util
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agents.base.files import check_replaceable, replacing, write_csv

Row = dict[str, float]
Log = Callable[[Row], None]

HISTORY_FILE = "history.csv"
RUN_ID_FILE = ".run_id"
"""Names the run that wrote the history beside it."""

_LEAST_INTERVAL = 1.0
"""Seconds between checkpoints, however small the file."""
_MOST_TIME_SHARE = 1 / 20
"""The share of a run's time that checkpoints may take."""


def rate_limited(task: Callable[[], None]) -> Callable[[], None]:
    """Return a function that runs ``task`` on its first call, and later only when that is affordable.

    The task runs at most once a second. A slower one waits until it has taken a twentieth of the time.
    """
    due = 0.0

    def run_if_due() -> None:
        nonlocal due
        start = time.monotonic()
        if start >= due:
            task()
            due = start + max(_LEAST_INTERVAL, (time.monotonic() - start) / _MOST_TIME_SHARE)

    return run_if_due


@contextmanager
def _csv_log(folder: Path, history: list[Row], run_id: str) -> Iterator[Log]:
    """Yield a function that appends the latest row of ``history`` to the CSV file.

    The first call rewrites the whole file, which drops the rows that an interrupted run logged past its
    last checkpoint. So does a row with a new column.
    """
    path = folder / HISTORY_FILE
    columns: list[str] = []

    def rewrite() -> None:
        with replacing(folder / RUN_ID_FILE) as file:
            file.write(run_id)
        columns[:] = write_csv(path, history)

    def log(row: Row) -> None:
        if row.keys() - columns:
            rewrite()
            return
        with path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, columns).writerow(row)

    yield log
    if history:
        rewrite()


@contextmanager
def tensorboard_log(folder: Path, first_step: int) -> Iterator[Log]:
    """Yield a function that logs a row to TensorBoard. Earlier events past ``first_step`` are dropped."""
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    writer = EventFileWriter(str(folder / "tensorboard"))
    # This tells TensorBoard to drop what an interrupted run logged past its last checkpoint.
    writer.add_event(Event(step=first_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def log(row: Row) -> None:
        summary = Summary(value=[Summary.Value(tag=key, simple_value=value) for key, value in row.items()])
        writer.add_event(Event(wall_time=time.time(), step=int(row["timesteps"]), summary=summary))

    try:
        yield log
    finally:
        writer.close()


def check_logs(folder: Path, history: list[Row], run_id: str, overwrite: bool = False) -> None:
    """Raise unless the run may write its history to ``folder``.

    Raises:
        FileExistsError: The folder holds another run's history, and ``overwrite`` is false.
    """
    path = folder / HISTORY_FILE
    check_replaceable(path)
    if overwrite or not path.exists() or not path.stat().st_size:
        return
    stamp = folder / RUN_ID_FILE
    has_own_stamp = stamp.is_file() and stamp.read_bytes() == run_id.encode()
    if not (has_own_stamp or _begins_alike(path, history)):
        raise FileExistsError(
            f"{path} is the history of another run. Choose another log_dir=, or pass overwrite=True."
        )


def _begins_alike(path: Path, history: list[Row]) -> bool:
    """Return whether the file starts with the history's first row, whose wall-clock seconds identify a run.

    This recognises a history that has no run id beside it.
    """
    if not history:
        return False
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first = next(csv.DictReader(file))
        return all(float(first[key]) == history[0][key] for key in ("timesteps", "seconds"))
    except (StopIteration, KeyError, TypeError, ValueError, csv.Error):
        return False


def open_logs(
    stack: ExitStack, folder: Path, history: list[Row], run_id: str = "", overwrite: bool = False
) -> list[Log]:
    """Open the CSV log in ``folder``, and TensorBoard's if it is installed.

    Args:
        stack: Closes the logs.
        folder: The user's ``log_dir``.
        history: The agent's rows so far. The caller appends each new row to it before logging that.
        run_id: The agent's run id.
        overwrite: Replace another run's history; see :func:`check_logs`.

    Returns:
        Functions to call with each new row.
    """
    check_logs(folder, history, run_id, overwrite)
    folder = folder.absolute()  # a simulator may change the working directory
    logs = [stack.enter_context(_csv_log(folder, history, run_id))]
    if importlib.util.find_spec("tensorboard") is not None:
        first_step = int(history[-1]["timesteps"]) if history else 0
        logs.append(stack.enter_context(tensorboard_log(folder, first_step)))
    return logs
