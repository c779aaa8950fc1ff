"""Migrate a saved CCE agent's settings and learner from one format to the next."""

from typing import Any

import numpy as np

from agents.learning.migrations import new_tracker

Stored = dict[str, Any]

# Settings that format 1 did not store, with the values that it used.
_IMPLIED_SETTINGS = {
    "first_threshold": 0.5,
    "kp": 6.0,
    "ki": 0.03,
    "max_error": 0.25,
    "scale_rate": 0.05,
    "mean_share": 1 / 12,
    "cost_window": 640,
    "retreat": 0.0,
    "warmup": 0.0,
    "init_scale": 0.0,
}


def migrate(stored: Stored, version: int) -> None:
    """Rewrite a saved CCE agent, in place, from format ``version`` to the next."""
    if version == 1:
        _from_version_1(stored)
    elif version == 2:
        _from_version_2(stored)
    elif version == 3:
        _from_version_3(stored)


def _from_version_1(stored: Stored) -> None:
    """Rewrite the file's ``settings`` and ``learner`` in place."""
    stored["settings"] |= _IMPLIED_SETTINGS
    learner = stored["learner"]
    if learner["moments"] is not None:
        count = float(learner["moments"][0, 0])
        mean, square = learner["moments"][1:] / max(count, 1)
        learner["moments"] = {"count": count, "mean": mean, "variance": np.maximum(square - mean**2, 0)}
    if stored["settings"]["update"] == "pairs":
        search = learner["search"]
        learner["search"] = {
            "mean": search["mean"],
            "mean_squares": search["spreads"],
            "controller": {"integral": search["integral"], "smoothed": np.zeros_like(search["integral"])},
            "pairs_alike": 0,
        }
        gauge = learner.pop("gauge")
        learner["estimator"] = {"of_mean": gauge["probes"], "of_population": gauge["population"]}


def _from_version_2(stored: Stored) -> None:
    """Rewrite the file's ``learner`` in place."""
    learner = stored["learner"]
    if learner is None:
        return
    if stored["settings"]["update"] != "elites":
        learner.pop("warms_up", None)
        learner |= {"eases_in": False, "eased_iterations": 0, "eased_share": 0.0}
    # Inputs with a unit range were left as they are. Moments of 0 and 1 keep the policy what it was.
    moments, policy = learner["moments"], stored["policy"]
    if moments is not None and policy.get("shift") is not None:
        was_raw = (policy["shift"] == 0) & (policy["scale"] == 1)
        moments["mean"] = np.where(was_raw, 0.0, moments["mean"])
        moments["variance"] = np.where(was_raw, 1.0, moments["variance"])


def _from_version_3(stored: Stored) -> None:
    """Hand a controller's paired search over to the fitted one, at the same mean and with no episodes yet."""
    settings, learner = stored["settings"], stored["learner"]
    if not (stored["arguments"].get("parameters") and settings["update"] == "paired_elites"):
        return
    settings |= {"update": "fitted_elites", "elite_fraction": 0.05, "step": 0.6, "final_step": 0.6}
    settings |= {"deviation": 1.0, "final_deviation": 0.33}
    if learner is not None:
        costs = new_tracker(len(stored["constraints"]))
        learner |= {"search": {"mean": learner["average"]}, "trials": None, "costs": costs}
