"""Rewrite a saved SAC agent from format 3, its first, to 4."""

import numpy as np

from agents.learning.migrations import Stored, add_inputs, multipliers_at, new_tracker
from agents.sac.settings import CRITIC_WIDTHS, PRICE


def migrate(stored: Stored) -> None:
    """Change the file's ``settings`` and ``learner`` in place."""
    settings, learner = stored["settings"], stored["learner"]
    settings["multiplier_lr"] = settings.pop("multiplier_rate")
    ascends = settings["multiplier_lr"] is not None
    if ascends or not settings["hidden"]:
        settings["window"] = 0.0
    if learner is None:
        return
    costs, experience, values = learner["costs"], learner["experience"], learner["multipliers"]["values"]
    experience["has_terminations"] = experience["ending"] != "time limit"
    learner |= {
        "tracker": new_tracker(len(values), costs["latest"])
        | {key: costs[key] for key in ("totals", "lengths")},
        "control": multipliers_at(values if ascends else values / PRICE),
        "multipliers": values if ascends else values / PRICE,
        "window": {"offsets": np.zeros(0)},
        "collector": {"place": None},
    }
    if "window" in settings:
        return
    features, critics = len(experience["shift"]), learner["critics"]
    narrow, wide = CRITIC_WIDTHS
    is_wide = len(critics["first"]["parameters"]) > np.prod(wide)
    hidden = settings["critic_hidden"]
    hidden = (wide if is_wide else narrow) if hidden is None else hidden
    for name in ("first", "second", "first_target", "second_target"):
        add_inputs(critics[name], features, min(len(values), 1), [*hidden, 1 + len(values)][0])
    add_inputs(learner["actor"]["network"], features, min(len(values), 1), settings["hidden"][0])
