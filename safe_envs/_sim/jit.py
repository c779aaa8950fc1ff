"""How the simulators are compiled.

Numba renews cached code only when the file of the ``compiled`` function changes. After editing something that
it uses from another file, delete the ``*.nbi`` files under ``__pycache__``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
from numba.extending import register_jitable

Record: TypeAlias = Any
"""One element of a structured array. Compiled code reads and writes its fields as attributes."""

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The simulators allocate nothing, so they do without Numba's runtime and its atomic reference counts.
_OPTIONS = {"error_model": "numpy", "forceinline": True, "_nrt": False}


def compiled(function: _Function) -> _Function:
    """Compile on the first call, and keep the machine code on disk if there is anywhere to write it."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(function, **_OPTIONS)


def inlined(function: _Function) -> _Function:
    """Compile only as a part of the ``compiled`` functions that call it, which is quicker."""
    return register_jitable(**_OPTIONS)(function)
