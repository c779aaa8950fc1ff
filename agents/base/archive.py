"""Read and write a saved agent: a NumPy ``.npz`` archive with no pickle. See ``docs/formats.md``."""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from agents.base.files import FileKind, PathLike, check_replaceable, replacing, writable_folder

FORMAT = "safe-envs agent"
FORMAT_VERSION = 4
MAX_UNPACKED_BYTES = 2**29
"""The most by which a file may grow when it is unpacked. This stops a small file from filling the memory."""
_LARGE_ARRAY_BYTES = 2**20
"""Larger arrays, such as a replay buffer, are not compressed: floats shrink little, and that slowly."""


class SavedFileError(ValueError):
    """A saved agent cannot be read."""


def write(path: PathLike, content: Mapping[str, object]) -> None:
    """Write nested dicts and lists of arrays and JSON values, atomically.

    Raises:
        FileExistsError: The path holds a file that is not a saved agent.
    """
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise TypeError(f"A {type(value).__name__} cannot be saved without pickle.")
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    header = json.dumps({"format": FORMAT, "format_version": FORMAT_VERSION, **content}, default=set_aside)
    arrays["header"] = np.frombuffer(header.encode(), dtype=np.uint8)
    with replacing(path, "wb", AGENT) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            if name == "header" or array.nbytes <= _LARGE_ARRAY_BYTES:
                member.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)
        _check_growth(path, archive, file.tell())


def read(path: PathLike) -> dict[str, Any]:
    """Return what :func:`write` was given, with the keys ``format``, ``format_version`` and ``run_id``.

    Raises:
        SavedFileError: The file is damaged, too large, or from a newer release.
    """
    with _opened(path) as archive:
        text = _read_array(archive, "header").tobytes()
        header = _parse_header(text)
        if header["format_version"] > FORMAT_VERSION:
            raise SavedFileError(
                f"{path} has format version {header['format_version']}, newer than the version "
                f"{FORMAT_VERSION} that this release reads. Upgrade safe-envs."
            )
        arrays = {name: _read_array(archive, name) for name in _array_names(archive)}
        content = json.loads(text, object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)
        return content | {"run_id": _run_id(header)}


def stored_run_id(path: PathLike) -> str | None:
    """Return the run id of the agent saved at ``path``, or None if none is. Reads the header alone."""
    try:
        with _opened(path) as archive:
            return _run_id(_parse_header(_read_array(archive, "header").tobytes()))
    except (FileNotFoundError, SavedFileError):
        return None


AGENT = FileKind("a saved agent", lambda path: stored_run_id(path) is not None)


def check_checkpoint(path: PathLike, run_id: str, overwrite: bool = False) -> None:
    """Raise unless the run may write its checkpoints to ``path``.

    Raises:
        FileExistsError: The file is not a saved agent, or is another run's and ``overwrite`` is false.
    """
    check_replaceable(path, AGENT)
    if not overwrite and stored_run_id(path) not in (None, run_id):
        raise FileExistsError(
            f"{path} holds the agent of another run. Go on with that one by load({str(path)!r}).resume(), "
            "choose another checkpoint=, or pass overwrite=True."
        )
    writable_folder(Path(path).parent)


@contextmanager
def error_context(path: PathLike) -> Iterator[None]:
    """Report any error in decoding a file's content as a :class:`SavedFileError`."""
    try:
        yield
    except (SavedFileError, ImportError):
        raise
    except Exception as error:
        raise SavedFileError(
            f"{path} is damaged or is not a saved agent ({type(error).__name__}: {error}). "
            "Restore it from a copy, or train again."
        ) from error


@contextmanager
def _opened(path: PathLike) -> Iterator[zipfile.ZipFile]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no saved agent at {path}.")
    with Path(path).open("rb") as file, error_context(path), zipfile.ZipFile(file) as archive:
        _check_growth(path, archive, Path(path).stat().st_size)
        yield archive


def _check_growth(path: PathLike, archive: zipfile.ZipFile, packed_bytes: int) -> None:
    growth = sum(member.file_size for member in archive.infolist()) - packed_bytes
    if growth > MAX_UNPACKED_BYTES:
        raise SavedFileError(
            f"{path} would unpack to {growth >> 20} MiB more than its size, "
            f"past the limit of {MAX_UNPACKED_BYTES >> 20} MiB."
        )


def _array_names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name != "header.npy"]


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _parse_header(text: bytes) -> dict[str, Any]:
    header = json.loads(text)
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    return header


def _run_id(header: Mapping[str, Any]) -> str:
    """Return the header's run id. Formats 1 and 2 have none, and get one from how the run began.

    The first row of a history holds wall-clock seconds, so two runs differ in it even with one seed.
    """
    if header.get("run_id"):
        return str(header["run_id"])
    beginning = [header.get("agent"), header.get("seed"), (header.get("history") or [])[:1]]
    return hashlib.sha256(json.dumps(beginning).encode()).hexdigest()[:32]
