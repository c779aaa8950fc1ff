"""Running the same function on many inputs: in local processes, or on a Ray cluster."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from agents.core import checks


def _check_address(address: str) -> None:
    """Ray would try a wrong address for minutes, or take it as an order to start a cluster."""
    if address == "auto":
        return
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError(f"A Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except OSError as error:
        raise ConnectionError(f"No Ray cluster answers at {address} ({error}). Start one first.") from error


def connect(address: str) -> Any:
    """Join the Ray cluster at ``address`` unless already connected, and return the ``ray`` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = checks.require("ray", "ray", "Running on a cluster")
    if not ray.is_initialized():
        _check_address(str(address))
        ray.init(address=address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    return ray


@dataclass(frozen=True)
class Pool:
    """``workers`` local processes, or that many tasks at a time on the cluster at ``ray_address``."""

    workers: int = 1
    ray_address: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "workers", checks.count("workers", self.workers, at_most=10_000))

    @property
    def in_process(self) -> bool:
        return self.workers == 1 and self.ray_address is None

    def map(self, function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
        """The results in order. Ray runs a call again if its worker dies."""
        if self.ray_address is not None:
            ray = connect(self.ray_address)
            remote = ray.remote(function)
            return iter(ray.get([remote.remote(*call) for call in calls]))
        from joblib import Parallel, delayed

        return iter(Parallel(self.workers, max_nbytes=None)(delayed(function)(*call) for call in calls))
