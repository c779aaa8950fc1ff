"""Agents for constrained reinforcement learning, and a verdict on whether a policy keeps its limit."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents.actor_critic import FOCOPS, P3O, PPOLagrangian
    from agents.base.archive import SavedFileError
    from agents.cce import CCE
    from agents.evaluation.judge import certify, evaluate
    from agents.evaluation.playback import ReplayDiffersWarning, replay
    from agents.evaluation.result import Evaluation
    from agents.evaluation.verification import verify
    from agents.policies.onnx import ExportWarning, read_onnx
    from agents.registry import load
    from agents.rollouts.constraints import Chance, CVaR, Mean
    from agents.rollouts.episodes import Trajectory
    from agents.sac import SACLagrangian
    from agents.training.candidates import InfeasibleWarning
    from agents.training.conditions import CertificateDroppedWarning
    from agents.training.frontier import Frontier
    from agents.training.improvement import ControllerKeptWarning
    from agents.vpg import VPG

__all__ = [
    "CCE",
    "FOCOPS",
    "P3O",
    "VPG",
    "CVaR",
    "CertificateDroppedWarning",
    "Chance",
    "ControllerKeptWarning",
    "Evaluation",
    "ExportWarning",
    "Frontier",
    "InfeasibleWarning",
    "Mean",
    "PPOLagrangian",
    "ReplayDiffersWarning",
    "SACLagrangian",
    "SavedFileError",
    "Trajectory",
    "certify",
    "evaluate",
    "load",
    "read_onnx",
    "replay",
    "verify",
]

# Names are imported on first use, so that the command line starts without NumPy or Gymnasium.
_HOMES = {
    "CCE": "cce",
    "FOCOPS": "actor_critic",
    "P3O": "actor_critic",
    "PPOLagrangian": "actor_critic",
    "SACLagrangian": "sac",
    "VPG": "vpg",
    "CVaR": "rollouts.constraints",
    "CertificateDroppedWarning": "training.conditions",
    "Chance": "rollouts.constraints",
    "ControllerKeptWarning": "training.improvement",
    "Evaluation": "evaluation.result",
    "ExportWarning": "policies.onnx",
    "InfeasibleWarning": "training.candidates",
    "Frontier": "training.frontier",
    "Mean": "rollouts.constraints",
    "ReplayDiffersWarning": "evaluation.playback",
    "SavedFileError": "base.archive",
    "Trajectory": "rollouts.episodes",
    "certify": "evaluation.judge",
    "evaluate": "evaluation.judge",
    "load": "registry",
    "read_onnx": "policies.onnx",
    "replay": "evaluation.playback",
    "verify": "evaluation.verification",
}
_SUBPACKAGES = ("actor_critic", "baselines", "benchmark", "cce", "exact", "sac", "toolkit", "vpg")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"agents.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    return getattr(importlib.import_module(f"agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
