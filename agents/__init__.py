"""Agents for constrained reinforcement learning, and a verdict on whether a policy keeps its limit."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.catalog import load
    from agents.cce import CCE
    from agents.core.constraints import Chance, CVaR, Mean
    from agents.core.io.archive import SavedFileError
    from agents.core.rollout.episodes import Trajectory
    from agents.core.training.validation import InfeasibleWarning
    from agents.evaluation import Evaluation, evaluate
    from agents.vpg import VPG

__all__ = [
    "CCE",
    "VPG",
    "CVaR",
    "Chance",
    "Evaluation",
    "InfeasibleWarning",
    "Mean",
    "SavedFileError",
    "Trajectory",
    "evaluate",
    "load",
]

# Names are imported on first use, so that the command line starts without NumPy or Gymnasium.
_HOMES = {
    "CCE": "cce",
    "VPG": "vpg",
    "CVaR": "core.constraints",
    "Chance": "core.constraints",
    "Evaluation": "evaluation",
    "InfeasibleWarning": "core.training.validation",
    "Mean": "core.constraints",
    "SavedFileError": "core.io.archive",
    "Trajectory": "core.rollout.episodes",
    "evaluate": "evaluation",
    "load": "catalog",
}
_SUBPACKAGES = ("baselines", "benchmark", "cce", "evaluation", "exact", "vpg")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"agents.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
