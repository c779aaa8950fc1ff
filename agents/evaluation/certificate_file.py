"""The JSON file of a result, in every format so far. ``docs/formats.md`` describes its keys."""

import importlib.metadata
import json
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from agents.base import checks
from agents.base.files import CERTIFICATE_FORMAT, PathLike
from agents.base.seeds import evaluation_seeds, seed_entropy

FORMAT_VERSION = 3
HEAD = {"format": CERTIFICATE_FORMAT, "format_version": FORMAT_VERSION}
DERIVED = (
    "distinct_episodes",
    "records",
    "worst_scenario",
    "cost_bound_apart",
    "within_limit",
    "outcome",
    "episodes_needed",
    "verdict",
)
ARRAYS = ("episode_seeds", "episode_lengths", "episode_rewards", "episode_costs", "episode_digests")
_PACKAGES = {"agents": "safe-envs", "stable_baselines3": "stable-baselines3"} | {
    name: name for name in ("gymnasium", "numpy", "scipy", "numba", "torch", "onnxruntime", "mujoco")
}


@cache
def _version(package: str) -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


def versions() -> dict[str, str | None]:
    """Return the versions of Python and of the packages in use."""
    in_use = {name: _version(name) for module, name in _PACKAGES.items() if module in sys.modules}
    return {"python": platform.python_version(), **in_use}


def fields_of(stored: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Return a result's fields of these names from a file's content. JSON has null for NaN and infinity."""
    found: dict[str, Any] = {"caveats": []} | {name: stored[name] for name in names & stored.keys()}
    found["provenance"] = {key: stored[key] for key in stored.keys() - names - {*DERIVED, *HEAD, "scenarios"}}
    found["provenance"]["policy"] = {"hash_format": stored["format_version"], **stored["policy"]}
    for name in ("reward", "cost", "cost_upper_bound"):
        found[name] = float(np.array(stored[name], dtype=float))
    for name in ("reward_interval", "cost_interval"):
        found[name] = [-np.inf, np.inf] if None in stored[name] else stored[name]
    found["constraints"] = {name: _constraint_fields(each) for name, each in stored["constraints"].items()}
    found["scenario_results"] = {
        scenario: {name: _constraint_fields(each) for name, each in summary["constraints"].items()}
        for scenario, summary in stored.get("scenarios", {}).items()
    }
    episodes = checks.count("episodes", stored["episodes"])

    def column(values: object, dtype: type = float) -> np.ndarray:
        return np.array(values, dtype=dtype).reshape(episodes)

    found["episode_values"] = {name: column(each) for name, each in stored["episode_values"].items()}
    if stored["format_version"] < 3:
        found |= dict.fromkeys(["episode_rewards", "episode_costs"], np.full(episodes, np.nan))
    else:
        for name in ARRAYS:
            found[name] = column(stored[name], float if name.endswith(("rewards", "costs")) else np.int64)
    return found


def read_certificate(path: PathLike) -> dict[str, Any]:
    """Return the content of a certificate's file, of any format up to today's."""
    try:
        stored = json.loads(Path(path).read_bytes())
        is_ours, version = stored["format"] == CERTIFICATE_FORMAT, int(stored["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged or is not a certificate ({error!r}).") from error
    if not is_ours:
        raise ValueError(f"{path} is a {stored['format']}, not a certificate.")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is from a newer release (format {version}). Upgrade safe-envs.")
    return stored


@contextmanager
def damage_reported(path: PathLike) -> Iterator[None]:
    """Report an error in decoding a certificate's content as damage to its file."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error


def _constraint_fields(stored: dict[str, Any]) -> dict[str, Any]:
    bound = np.inf if stored["upper_bound"] is None else stored["upper_bound"]
    return {key: value for key, value in stored.items() if key != "certified"} | {"upper_bound": bound}


def with_episodes(stored: dict[str, Any]) -> dict[str, Any]:
    """Complete the fields of a result from before format 3, which divided its level among its limits."""
    provenance, episodes = stored["provenance"], stored["episodes"]
    entropy = seed_entropy(stored["seed"], provenance["sequential"])
    policy = {"hash_format": 2, **provenance["policy"]}
    return stored | {
        "episode_seeds": evaluation_seeds(entropy, episodes, wide=True),
        "episode_lengths": np.zeros(episodes, dtype=np.int64),
        "episode_digests": np.zeros(episodes, dtype=np.int64),
        "provenance": {"discounts": {}, **provenance, "policy": policy, "divided_level": True},
    }
