"""Rewrite a saved VPG agent from one format to the next."""

import numpy as np

from agents.actor_critic import migrations as actor_critic
from agents.learning.migrations import Stored, multipliers_at, new_tracker


def migrate(stored: Stored, version: int) -> None:
    """Change the file's ``settings``, ``arguments`` and ``learner`` in place."""
    settings, learner = stored["settings"], stored["learner"]
    if version == 1:
        stored["arguments"]["features_from"] = None
    if stored["policy"]["kind"] != "table":
        actor_critic.migrate(stored, version)
        if version == 1:
            settings["critic_hidden"] = settings["hidden"]
        if version == 3:
            if settings["ascent"] == "plain":
                settings["window"] = 0.0
            actor_critic.add_window(stored, settings["multiplier_lr"] if settings.get("published") else None)
    elif version == 1:
        _rename_table_keys(learner, settings["episode_cap"])
    elif version == 3 and learner is not None:
        integral, variances = learner["multipliers"]["pid"]["integral"], learner["multipliers"]["variances"]
        variance = None if variances is None else float(variances[0])
        learner["multipliers"] = {"control": multipliers_at(integral), "variance": variance}
        learner["costs"] = new_tracker(len(integral))


def _rename_table_keys(learner: Stored, horizon: int) -> None:
    integral = learner["multipliers"].pop("integral")
    learner["multipliers"]["pid"] = {"integral": integral, "smoothed": np.zeros_like(integral)}
    no_masks = np.zeros((0, learner["table"].shape[1]), dtype=bool)
    learner |= {
        "lagrangian": {"critic": learner.pop("critic"), "risks": {}},
        "ascent": learner.pop("adam"),
        "masks": {"states": np.zeros(0, dtype=np.int64), "masks": no_masks, "counts": np.zeros(0)},
        "incumbent": None,
        "lengths": [horizon, horizon],  # unknown until the next batch
    }
