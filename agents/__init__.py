"""Agents for constrained reinforcement learning, and a verdict on whether a policy keeps its limit."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.actor_critic import FOCOPS, P3O, PPOLagrangian
    from agents.catalog import load
    from agents.cce import CCE
    from agents.core.constraints import Chance, CVaR, Mean
    from agents.core.io.archive import SavedFileError
    from agents.core.io.export import ExportWarning
    from agents.core.rollout.episodes import Trajectory
    from agents.core.training.validation import InfeasibleWarning
    from agents.evaluation import Evaluation, certify, evaluate, verify
    from agents.vpg import VPG

__all__ = [
    "CCE",
    "FOCOPS",
    "P3O",
    "VPG",
    "CVaR",
    "Chance",
    "Evaluation",
    "ExportWarning",
    "InfeasibleWarning",
    "Mean",
    "PPOLagrangian",
    "SavedFileError",
    "Trajectory",
    "certify",
    "evaluate",
    "load",
    "verify",
]

# Names are imported on first use, so that the command line starts without NumPy or Gymnasium.
_HOMES = {
    "CCE": "cce",
    "FOCOPS": "actor_critic",
    "P3O": "actor_critic",
    "PPOLagrangian": "actor_critic",
    "VPG": "vpg",
    "CVaR": "core.constraints",
    "Chance": "core.constraints",
    "Evaluation": "evaluation",
    "ExportWarning": "core.io.export",
    "InfeasibleWarning": "core.training.validation",
    "Mean": "core.constraints",
    "SavedFileError": "core.io.archive",
    "Trajectory": "core.rollout.episodes",
    "certify": "evaluation",
    "evaluate": "evaluation",
    "load": "catalog",
    "verify": "evaluation",
}
_SUBPACKAGES = ("actor_critic", "baselines", "benchmark", "cce", "evaluation", "exact", "toolkit", "vpg")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"agents.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
