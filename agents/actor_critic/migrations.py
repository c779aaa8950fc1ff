"""Rewrite a saved actor-critic from one format to the next."""

import numpy as np

from agents.actor_critic.settings import CRITIC_WIDTHS
from agents.learning.migrations import Stored, add_inputs, multipliers_at, new_tracker
from agents.learning.nn import MLPLayout
from agents.learning.window import EASE_IN


def migrate(stored: Stored, version: int) -> None:
    """Change the file's ``settings`` and ``learner`` in place, from format ``version`` to the next."""
    if version == 1:
        # Stable-Baselines3 trained it, and its critic and optimiser do not fit. It goes on from the policy.
        stored["learner"] = None
    if (learner := stored["learner"]) is None:
        return
    if version == 2:
        # Its critic was fitted to the plain reward, and its limits applied from the start.
        learner["reward_offset"] = {"value": 0.0, "longest": 0}
        learner["ease_in"] = {"rewarded": True, "over": np.ones(1, dtype=bool)}
        actor = learner["actor"]
        actor["normalizer"] = {key: actor.pop(key) for key in ("moments", "shift", "scale")}
    if version == 3:
        ease_in = learner["ease_in"]
        if learner["schedule"] is not None:
            learner["schedule"] = [*learner["schedule"], 0.0 if ease_in["over"].all() else EASE_IN]
        learner |= {
            "costs": new_tracker(len(learner["multipliers"])),
            "collector": {"place": None},
            "eases_in": not ease_in["over"].all(),
            "waited": 0.0,
            "seeks_reward": not ease_in["rewarded"],
            "rewarded": np.zeros(0, dtype=bool),
            "window": {"offsets": np.zeros(0)},
        }


def add_window(stored: Stored, multiplier_lr: float | None) -> None:
    """Take a learner with a multiplier from format 3 to 4. Given a rate, it ascends as its paper does."""
    settings, learner = stored["settings"], stored["learner"]
    settings["multiplier_lr"] = multiplier_lr
    if multiplier_lr is not None or not settings["hidden"]:
        settings["window"] = 0.0
    if learner is None:
        return
    learner["control"] = multipliers_at(learner["multipliers"])
    if settings.get("window") == 0:
        return
    limits, features = len(learner["multipliers"]), len(learner["actor"]["normalizer"]["shift"])
    actor, critic = learner["actor"]["network"], learner["critic"]["network"]
    add_inputs(actor, features, min(limits, 1), settings["hidden"][0])
    for hidden in CRITIC_WIDTHS if settings["critic_hidden"] is None else [settings["critic_hidden"]]:
        layout = MLPLayout([features + 3 + 2 * limits, *hidden, 1 + limits])
        if layout.size == len(critic["parameters"]):
            add_inputs(critic, features, min(limits, 1), layout.shapes[0][1])
            break
