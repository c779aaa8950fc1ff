"""Agents by name, as saved files, commands and suites call them."""

import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agents.base import archive, checks
from agents.base.files import PathLike
from agents.simulators.envs import EnvLike
from agents.training.agent import Agent

AGENTS = {
    "cce": "agents.cce:CCE",
    "vpg": "agents.vpg:VPG",
    "ppo": "agents.baselines:PPO",
    "trpo": "agents.baselines:TRPO",
    "ppo-lagrangian": "agents.actor_critic:PPOLagrangian",
    "p3o": "agents.actor_critic:P3O",
    "focops": "agents.actor_critic:FOCOPS",
    "sac-lagrangian": "agents.sac:SACLagrangian",
    "cpo": "agents.baselines:CPO",
}
AGENT_FILE = "agent.npz"
"""The saved agent's name inside a run folder."""


def _subclasses(base: type[Agent]) -> Iterator[type[Agent]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def _users_classes() -> dict[str, type[Agent]]:
    """Return the imported subclasses of :class:`Agent` by ``name``. Of two, the later counts."""
    found = _subclasses(Agent)  # type: ignore[type-abstract]
    return {cls.name: cls for cls in found if "name" in vars(cls) and cls.name not in AGENTS}


def agent_class(name: str) -> type[Agent]:
    """Return the class for one of our names, an imported class's ``name``, or ``module:Class``.

    The module may lie in the working folder.
    """
    if ":" in name:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            cls = pkgutil.resolve_name(name)
        except (ModuleNotFoundError, AttributeError) as error:
            raise ValueError(f"Cannot import the agent {name!r}: {error}.") from error
        if not (isinstance(cls, type) and issubclass(cls, Agent)):
            raise ValueError(f"{name} is no subclass of agents.toolkit.Agent.")
        return cls
    ours, theirs = name.lower().replace("_", "-"), _users_classes()
    return theirs.get(name) or pkgutil.resolve_name(AGENTS[checks.choice("agent", ours, [*AGENTS, *theirs])])


def load_for_command(path: PathLike, **given: Any) -> Any:
    """:func:`load`, after importing the module of a user's class, as a command has no other way to."""
    stored = archive.read(_agent_file(path))
    if stored.get("agent") not in (*AGENTS, *_users_classes()) and "class" in stored:
        agent_class(str(stored["class"]))
    return load(path, **given)


def _agent_file(path: PathLike) -> Path:
    return Path(path) / AGENT_FILE if Path(path).is_dir() else Path(path)


def load(path: PathLike, env: EnvLike | None = None, **given: Any) -> Any:
    """Read an agent from its file or its run folder. It acts at once, with no need of torch.

    An agent of your own class loads once that class has been imported.

    To learn on, give back what no file can hold: ``env=`` if it was not made from an id, and any function
    of your own as ``objective=``, ``constraints=``, ``utility=`` or ``features=``.

    To go on under other terms, give ``cost_limit=``, ``constraints=`` or ``safety=``; the agent then has no
    validation and no certificate. ``workers=`` and ``ray_address=`` are never saved.

    Returns:
        The agent, of the class that was saved.

    Raises:
        SavedFileError: The file is damaged, too large, or from a newer release.
    """
    file = _agent_file(path)
    stored = archive.read(file)
    with archive.error_context(file):
        name = stored["agent"].strip()
    cls = agent_class(name) if name in AGENTS else _users_classes().get(name)
    if cls is None:
        raise archive.SavedFileError(
            f"{file} holds an agent called {name!r}, and no class of that name has been imported. Import the "
            f"module that defines {stored.get('class', 'it')} before loading it."
        )
    return cls.from_stored(stored, file, env=env, **given)
