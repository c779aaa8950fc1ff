"""A saved VPG of format version 1 as one of version 2."""

from typing import Any

import numpy as np


def from_version_1(stored: dict[str, Any]) -> None:
    """Rewrite ``settings``, ``arguments`` and ``learner`` in place."""
    stored["arguments"]["features_from"] = None
    if stored["policy"]["kind"] == "table":
        _table(stored)
    else:  # its own networks and update are gone, so the actor-critic goes on from the policy
        settings = stored["settings"]
        settings |= {"critic_hidden": settings["hidden"], "survival": 0.0, "largest_std": 100.0}
        stored["learner"] = {"policy": stored["policy"]}


def _table(stored: dict[str, Any]) -> None:
    """The same learner under other keys, so a run resumes exactly."""
    learner = stored["learner"]
    stored["settings"]["max_iterations"] = None
    integral = learner["multipliers"].pop("integral")
    learner["multipliers"]["pid"] = {"integral": integral, "smoothed": np.zeros_like(integral)}
    no_masks = np.zeros((0, learner["table"].shape[1]), dtype=bool)
    learner |= {
        "lagrangian": {"critic": learner.pop("critic"), "risks": {}},
        "ascent": learner.pop("adam"),
        "masks": {"states": np.zeros(0, dtype=np.int64), "masks": no_masks, "counts": np.zeros(0)},
        "incumbent": None,
        "lengths": [1, 1],
    }
