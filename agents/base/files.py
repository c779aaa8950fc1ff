"""Write files atomically, without losing what is already there."""

import csv
import json
import os
import re
import shutil
import stat
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

PathLike = str | os.PathLike[str]
LOCK_FILE = ".lock"
CERTIFICATE_FORMAT = "safe-envs certificate"
_RENAME_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)
"""Seconds before each new try. Windows refuses a rename while a virus scanner or a viewer has the file."""


class FileKind(NamedTuple):
    """A kind of file: its name in messages, and a test of a file's content."""

    name: str
    matches: Callable[[Path], bool]


def _starts_with(pattern: bytes) -> Callable[[Path], bool]:
    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(64)) is not None

    return matches


def json_kind(name: str, format_name: str) -> FileKind:
    """Return the kind of the JSON objects whose key ``format`` has the value ``format_name``."""

    def matches(path: Path) -> bool:
        if not _starts_with(rb"(\xef\xbb\xbf)?\s*\{")(path):  # spares reading a large file of another kind
            return False
        try:
            return json.loads(path.read_bytes()).get("format") == format_name
        except ValueError:
            return False

    return FileKind(name, matches)


CERTIFICATE = json_kind("a certificate", CERTIFICATE_FORMAT)
PAGE = FileKind("a page of safe-envs", _starts_with(rb"<!doctype html>\s+<!-- safe-envs -->"))
GIF = FileKind("a GIF", _starts_with(rb"GIF8[79]a"))
PNG = FileKind("a PNG image", _starts_with(rb"\x89PNG"))
# ONNX has no magic number. A model starts with its IR version, and then one of its next six protobuf fields.
ONNX = FileKind("an ONNX file", _starts_with(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]"))


def writable_folder(path: PathLike) -> Path:
    """Create the folder and check that it can be written to, before any long work depends on that."""
    folder = Path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another."
        ) from error
    return folder


@contextmanager
def locked_folder(path: PathLike) -> Iterator[Path]:
    """Create the folder and lock it against other writers, until the block or the process ends.

    Raises:
        FileExistsError: Another command, or another block in this one, is writing there.

    Warns:
        UserWarning: The file system has no locks, as some network drives do not.
    """
    import filelock  # it imports asyncio, which is slow

    folder = writable_folder(path)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / LOCK_FILE).acquire(blocking=False))
        except filelock.Timeout:
            raise FileExistsError(
                f"Another command is writing to {folder}. Wait until it ends, or choose another folder."
            ) from None
        except (OSError, NotImplementedError) as error:
            warnings.warn(
                f"{folder} cannot be locked ({error}). Let no other command write there.", stacklevel=3
            )
        yield folder


def check_replaceable(path: PathLike, kind: FileKind | None = None) -> None:
    """Raise unless a new file may take the place of ``path``. Call it before long work, too.

    Args:
        path: A file that need not exist.
        kind: The kind of the new file. It may replace only an empty file, or one of the same kind.

    Raises:
        IsADirectoryError: The path is a folder.
        PermissionError: The file is read-only.
        FileExistsError: The file is of another kind, or is a device or a pipe.
    """
    target = Path(path)
    if not target.exists():
        return
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder. Give the name of a file.")
    if not target.is_file():
        raise FileExistsError(f"{target} is a device or a pipe. Give the name of a file.")
    status = target.stat()
    # A rename ignores the file's own permissions, and so does os.access for the superuser.
    if not (os.access(target, os.W_OK) and status.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)):
        raise PermissionError(f"{target} is read-only. Choose another name, or make it writable.")
    if kind is not None and status.st_size and not kind.matches(target):
        raise FileExistsError(f"{target} exists and is not {kind.name}. Choose another name, or delete it.")


@contextmanager
def replacing(path: PathLike, mode: str = "w", kind: FileKind | None = None) -> Iterator[IO[Any]]:
    """Open a temporary file that atomically replaces ``path`` when the block ends without an error.

    The old file's permissions are kept, and a symbolic link goes on pointing at the new file.

    Args:
        path: The file to write. Its folder is created if necessary.
        mode: ``"w"`` for UTF-8 text or ``"wb"`` for bytes.
        kind: See :func:`check_replaceable`.
    """
    check_replaceable(path, kind)
    target = Path(path).resolve()
    draft = writable_folder(target.parent) / f".{target.name}.{uuid.uuid4().hex[:8]}.tmp"
    try:
        with draft.open(mode) if "b" in mode else draft.open(mode, encoding="utf-8", newline="") as file:
            if target.exists():  # before any content, which may be private
                _copy_permissions(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, target: Path) -> None:
    for pause in _RENAME_PAUSES:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    draft.replace(target)


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only the superuser may give a file away
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    with suppress(OSError):  # some file systems have no modes
        shutil.copymode(source, destination)


def to_json(value: object, indent: int = 1) -> str:
    """Return strict JSON, in which a NaN or an infinity is null and a path is its text."""
    finite = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    return json.dumps(finite, indent=indent)


def write_json(path: PathLike, value: object, kind: FileKind | None = None) -> None:
    """Write :func:`to_json` of the value atomically. See :func:`check_replaceable` for ``kind``."""
    with replacing(path, kind=kind) as file:
        file.write(to_json(value))


def cell(value: object) -> object:
    """Escape a CSV cell that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def write_csv(path: PathLike, rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Write the rows atomically under the union of their keys, and return those keys."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with replacing(path) as file:
        writer = csv.writer(file)
        writer.writerow(map(cell, columns))
        writer.writerows([cell(row.get(column)) for column in columns] for row in rows)
    return columns
