"""Hash data: numbers, strings, arrays and tensors, in containers and in plain objects."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np


def _attributes(value: object) -> dict[str, Any]:
    return {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


def _tokens(value: Any, skip: Collection[str], outer: tuple[int, ...]) -> Iterator[bytes]:
    if hasattr(value, "detach"):  # a tensor of torch
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.str}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, str | bytes | int | float | complex | range | None):
        yield repr(value).encode()
    elif id(value) not in outer:
        if isinstance(value, Mapping):
            kind, parts = "mapping", value
        elif isinstance(value, Collection):
            ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            kind, parts = "sequence", dict(enumerate(ordered))
        elif callable(value):
            kind, parts = getattr(value, "__name__", type(value).__name__), {}
        else:
            kind, parts = type(value).__name__, _attributes(value)
        yield f"{kind}(".encode()
        for key, part in parts.items():
            if key not in skip:
                yield repr(key).encode()
                yield from _tokens(part, skip, (*outer, id(value)))
        yield b")"


def digest(data: Any, *, skip: Collection[str] = ()) -> str:
    """Return a SHA-256 hash that is the same in any process. A function counts by its name alone.

    Args:
        skip: Keys and attributes to leave out.
    """
    hasher = hashlib.sha256()
    for token in _tokens(data, skip, ()):
        hasher.update(token + b",")
    return hasher.hexdigest()
