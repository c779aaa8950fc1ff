"""Share compiled work among threads, up to as many as BLAS may use, which ``OMP_NUM_THREADS`` sets."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def allowed_threads() -> int:
    """Return how many threads BLAS may use now."""
    return max((library.num_threads for library in _blas().lib_controllers), default=2)


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Keep BLAS to one thread, and yield how many it was allowed.

    Products this small gain nothing from its threads, and their rounding would depend on them.
    """
    threads = allowed_threads()
    with _blas().limit(limits=1):
        yield threads


def split_evenly(items: int, workers: int) -> list[slice]:
    """Split so many items into runs of nearly equal length, one for each worker that gets any."""
    edges = np.linspace(0, items, min(workers, items) + 1).round().astype(int).tolist()
    return [slice(start, end) for start, end in pairwise(edges)]


def side_by_side(functions: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """Call functions that share no state, on up to so many threads, and return their results."""
    if min(threads, len(functions)) < 2:
        return [function() for function in functions]
    with ThreadPoolExecutor(threads - 1) as helpers:
        pending = [helpers.submit(function) for function in functions[1:]]
        return [functions[0](), *(each.result() for each in pending)]
