"""Migrate a saved CCE agent's settings and learner from one format to the next."""

from typing import Any

import numpy as np

from agents.learning.migrations import multipliers_at, new_tracker

Stored = dict[str, Any]


def migrate(stored: Stored, version: int) -> None:
    """Rewrite a saved CCE agent, in place, from format ``version`` to the next."""
    {1: _from_version_1, 2: _from_version_2, 3: _from_version_3}[version](stored)


def _from_version_1(stored: Stored) -> None:
    stored["settings"] |= {"ease_in": 0.0, "init_scale": 0.0}  # It did not store these.
    learner = stored["learner"]
    if learner["moments"] is not None:
        count = float(learner["moments"][0, 0])
        mean, square = learner["moments"][1:] / max(count, 1)
        learner["moments"] = {"count": count, "mean": mean, "variance": np.maximum(square - mean**2, 0)}
    if stored["settings"]["update"] == "pairs":
        search = learner["search"]
        search |= {"mean_squares": search["spreads"], "controller": {"integral": search["integral"]}}
        search["pairs_alike"] = 0


def _from_version_2(stored: Stored) -> None:
    learner = stored["learner"]
    if learner is None:
        return
    learner["eases_in"] = False
    # Inputs with a unit range were left as they are. Moments of 0 and 1 keep the policy what it was.
    moments, policy = learner["moments"], stored["policy"]
    if moments is not None and policy.get("shift") is not None:
        was_raw = (policy["shift"] == 0) & (policy["scale"] == 1)
        moments["mean"] = np.where(was_raw, 0.0, moments["mean"])
        moments["variance"] = np.where(was_raw, 1.0, moments["variance"])


def _from_version_3(stored: Stored) -> None:
    settings, learner = stored["settings"], stored["learner"]
    update = settings["update"]
    if settings.get("ease_in") is None:
        settings["ease_in"] = 0.15
    if update == "paired_elites" and stored["arguments"].get("parameters"):
        # The fitted search takes over, at the same mean and with no episodes yet.
        settings |= {"update": "fitted_elites", "elite_fraction": 0.05, "step": 0.6, "final_step": 0.6}
        settings |= {"deviation": 1.0, "final_deviation": 0.33, "validation": 0.25}
    if learner is None or update == "elites":
        return
    control = learner["search"]["controller"]["integral"]
    if update == "paired_elites":  # It was subtracted from a threshold, which is now set by the multiplier.
        control = (1.2 - settings["first_threshold"] + control) / 0.8
    learner |= {"multipliers": multipliers_at(np.exp(control)), "costs": new_tracker(len(control))}
    learner["offset"] = np.zeros(len(control))
    if settings["update"] == "fitted_elites":
        learner |= {"search": {"mean": learner["average"]}, "trials": None}
