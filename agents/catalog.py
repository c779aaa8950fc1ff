"""Our agents by name, as saved files, commands and suites call them."""

import pkgutil
from pathlib import Path
from typing import Any

from agents.core import checks
from agents.core.agent import Agent
from agents.core.io import archive
from agents.core.io.files import PathLike
from agents.core.rollout.factory import EnvLike

AGENTS = {
    "cce": "agents.cce:CCE",
    "vpg": "agents.vpg:VPG",
    "ppo": "agents.baselines:PPO",
    "trpo": "agents.baselines:TRPO",
    "ppo-lagrangian": "agents.baselines:PPOLagrangian",
    "cpo": "agents.baselines:CPO",
}
AGENT_FILE = "agent.npz"
"""The saved agent's name inside a run folder."""


def agent_class(name: str) -> type[Agent]:
    """The class of that name, in any letter case."""
    return pkgutil.resolve_name(AGENTS[checks.choice("agent", name.lower().replace("_", "-"), AGENTS)])


def load(path: PathLike, env: EnvLike | None = None, **given: Any) -> Any:
    """Read an agent from its file or its run folder. It acts at once, with no need of torch.

    To learn on, give back what no file can hold: ``env=`` if it was not made from an id, and any function
    of your own as ``objective=``, ``constraints=``, ``utility=`` or ``features=``.

    Raises:
        SavedFileError: The file is damaged, too large, or from a newer release.
    """
    file = Path(path) / AGENT_FILE if Path(path).is_dir() else Path(path)
    stored = archive.read(file)
    with archive.error_context(file):
        cls = agent_class(stored["agent"])
    return cls._from_stored(stored, file, env, given)
