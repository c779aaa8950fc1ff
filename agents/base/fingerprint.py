"""Hash data: numbers, strings, arrays and tensors, in containers and in plain objects."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

_ATOMS = (str, bytes, int, float, complex, range, type(None))


def _attributes(value: object) -> dict[str, Any]:
    return {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
    }


def _write(tokens: list[bytes], value: Any, skip: Collection[str], outer: tuple[int, ...]) -> None:
    if hasattr(value, "detach"):  # a tensor of torch
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _ATOMS):
        tokens.append(repr(value).encode())
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        tokens.append(f"{value.dtype.str}{value.shape}".encode() + value.tobytes())
    elif id(value) not in outer:
        parts: Iterable[tuple[Any, Any]]
        if type(value) in (list, tuple):  # the usual case, and far quicker to test than Collection
            kind, parts = "sequence", enumerate(value)
        elif isinstance(value, Mapping):
            kind, parts = "mapping", value.items()
        elif isinstance(value, Collection):
            ordered = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            kind, parts = "sequence", enumerate(ordered)
        elif callable(value):
            kind, parts = getattr(value, "__name__", type(value).__name__), ()
        else:
            kind, parts = type(value).__name__, _attributes(value).items()
        tokens.append(f"{kind}(".encode())
        outer = (*outer, id(value))
        for key, part in parts:
            if key not in skip:
                tokens.append(repr(key).encode())
                _write(tokens, part, skip, outer)
        tokens.append(b")")


def digest(data: Any, *, skip: Collection[str] = ()) -> str:
    """Return a SHA-256 hash that is the same in any process. A function counts by its name alone.

    Args:
        skip: Keys and attributes to leave out.
    """
    tokens: list[bytes] = []
    _write(tokens, data, skip, ())
    return hashlib.sha256(b",".join([*tokens, b""])).hexdigest()
