"""Migrate a saved agent of an earlier format to the present one. Only data changes, never an algorithm."""

from collections.abc import Callable
from typing import Any

import numpy as np

from agents.base.archive import FORMAT_VERSION
from agents.rollouts.constraints import limits_key

Stored = dict[str, Any]

OLD_HASH = "old:"
"""Marks a hash of the user's code that :mod:`agents.evaluation.old_hashes` computes."""
UNKNOWN = "unknown"
"""Stands for the environment's own limit in a file that does not hold it."""


def _from_version_1(stored: Stored) -> None:
    stored |= {"deterministic": False, "action_masks": False}


def _run_from_version_2(run: Stored) -> Stored:
    """Format 2 kept the phase at the top, and the whole call of ``learn`` under ``certify``."""
    call = run.pop("certify", None)
    run.pop("format", None)
    return {
        "budget": (call or run)["budget"],
        "spent": (call or run)["spent"],
        "phase": {"recent": [0, 0], "start": 0.0, "anchor": [0.0, 0.0], **run},
        "phases_done": call["attempts"] if call else 0,
        "growth": call["growth"] if call else 0.0,
        "certifier": call and {key: call[key] for key in ("confidence", "independent", "shifts")},
        "best": None,
    }


def _from_version_2(stored: Stored) -> None:
    certificate, run = stored.get("certificate"), stored["run"]
    error_left = {}
    if certificate is not None:
        replaced = certificate["replaced"].items()
        certificate["caveats"] = [
            f"the environment's limit of {x:g} on {name} was replaced" for name, x in replaced
        ]
        if certificate["cost_gamma"] < 1:
            certificate["caveats"].append(f"costs are discounted by {certificate['cost_gamma']:g} a step")
        if certificate["provenance"]["independent"]:
            certificate["caveats"].append(
                "the episodes are independent on the user's word (independent=True)"
            )
        # Its attempt is taken to have spent 70% of what was left, as each does now.
        key = limits_key(certificate["provenance"]["limits"].values(), certificate["cost_gamma"])
        error_left[key] = certificate["provenance"]["error_share"] * 3 / 7
    elif run is not None and "certify" in run:
        error_left[limits_key(stored["constraints"].values(), stored["cost_gamma"])] = run["certify"][
            "error_left"
        ]
    stored.setdefault("env_limit", UNKNOWN)
    stored |= dict.fromkeys(["env_sha256", "controller_sha256", "correction", "improvement"])
    stored |= {
        "hyperparameters": {},
        "function_sha256": {},
        "trial_costs": [],
        "certificate": certificate,
        "error_left": error_left,
    }
    stored["random"] = stored["random"][0]  # The second was predict's, which is now drawn afresh.
    stored["run"] = None if run is None else _run_from_version_2(run)


def _run_from_version_3(run: Stored) -> Stored:
    """Format 3 trained in phases. The one under way becomes the whole training."""
    phase, unit = run["phase"], run["budget"]["unit"]
    (spent_then, progress_then), spent = phase["anchor"], phase["spent"][unit]
    share = (spent - spent_then) / max(0.92 * phase["budget"]["amount"] - spent_then, 1e-9)
    progress = min(progress_then + (1 - progress_then) * share, 1.0)
    best = run["best"] and run["best"] | {"frontier": None, "tried": []}
    return {
        **{key: run[key] for key in ("budget", "spent", "certifier")},
        **{key: phase[key] for key in ("iterations", "length", "recent", "snapshots")},
        "trains": True,
        "progress": [phase["start"] + (1 - phase["start"]) * progress, run["spent"][unit]],
        "before": 0.0,
        "path": [],
        "balance": None,
        "terms": None,
        "best": best,
        "selection": None,
    }


def _from_version_3(stored: Stored) -> None:
    """Take the parts that all agents share from format 3 to 4."""
    is_controller = (stored["improvement"] or {}).get("unchanged")
    has_path = stored["history"] and stored["run"] is None and not is_controller
    stored |= {"frontier": None, "tried": [], "path": [stored["policy"]] if has_path else []}
    stored |= {"scenarios": {}, "held_out": None, "used_records": np.empty(0, dtype=np.int64)}
    stored["run"] = stored["run"] and _run_from_version_3(stored["run"])
    if "warmup" in stored["settings"]:
        stored["settings"]["ease_in"] = stored["settings"].pop("warmup")
    for key in ("env_sha256", "controller_sha256"):
        stored[key] = stored[key] and OLD_HASH + stored[key]
    stored["function_sha256"] = {name: OLD_HASH + each for name, each in stored["function_sha256"].items()}
    stored["recording"] = None


_STEPS = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3}


def migrate(stored: Stored, own_step: Callable[[Stored, int], None]) -> None:
    """Change ``stored`` in place. ``own_step(stored, version)`` takes an agent's parts one version on."""
    for version in range(stored["format_version"], FORMAT_VERSION):
        _STEPS[version](stored)
        own_step(stored, version)
    stored["format_version"] = FORMAT_VERSION
