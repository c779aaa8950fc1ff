"""Decorators that compile the learners' inner loops with Numba, on first use and with a cache on disk."""

from collections.abc import Callable
from typing import TypeVar

from safe_envs._sim.jit import cached_njit

_Function = TypeVar("_Function", bound=Callable[..., object])


def compiled(function: _Function) -> _Function:
    """Compile for speed. Products and sums may be fused, which rounds differently from NumPy."""
    return cached_njit(function, nogil=True, error_model="numpy", fastmath={"contract", "arcp", "nsz"})


def compiled_with_sums(function: _Function) -> _Function:
    """As :func:`compiled`, and a sum may be reordered, so that it can use vector instructions."""
    fastmath = {"contract", "arcp", "nsz", "reassoc"}
    return cached_njit(function, nogil=True, error_model="numpy", fastmath=fastmath)


def compiled_in_place(function: _Function) -> _Function:
    """As :func:`compiled`, for a function that makes no array, and so needs no counts of references."""
    options = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}, "forceinline": True}
    return cached_njit(function, nogil=True, _nrt=False, **options)


def compiled_strictly(function: _Function) -> _Function:
    """Compile with NumPy's rounding, and inline the function where other compiled code calls it."""
    return cached_njit(function, nogil=True, error_model="numpy", forceinline=True)
