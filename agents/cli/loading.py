"""Find what a command line names: a saved policy, an environment, and the user's own code."""

import importlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from agents.base import archive, checks
from agents.cli.common import parse_pairs, parse_scenarios
from agents.cli.run_folder import Request, RunFolder
from agents.policies.controllers import ControlLaw
from agents.policies.onnx import read_onnx
from agents.registry import AGENT_FILE, load_for_command
from agents.simulators.cases import restored_scenarios
from agents.simulators.env_spec import bare_id, with_changes
from agents.training.agent import Agent

EnvSource = str | Callable[..., gym.Env]


def id_or_factory(text: str) -> EnvSource:
    """Return the function or class ``module:name`` if there is one, and otherwise the text, as an id."""
    module, _, name = text.rpartition(":")
    if module and name.isidentifier():
        with suppress(ModuleNotFoundError):  # which is reported as for an id
            found = getattr(importlib.import_module(module), name, None)
            if callable(found):
                return found
    return text


def import_controller(name: str) -> ControlLaw:
    """Import the value of ``--controller``."""
    module, _, attribute = name.partition(":")
    if not (module and attribute):
        raise ValueError(f"--controller takes module:name, as in plant:Thermostat, not {name!r}.")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import the controller {name!r}: {error}.") from error
    names = [each for each, value in vars(found).items() if callable(value)]
    return getattr(found, checks.choice(f"controller in {module}", attribute, names))


class NamedPolicy:
    """The policy that a command was given, and the environment in which it is to play.

    Args:
        path: A run folder, a saved agent or an ONNX file. With None, the policy is the controller.
        env_name: The value of ``--env``.
        env_kwarg: The values of ``--env-kwarg``.
        controller_name: The value of ``--controller``. A stored name is never imported in its place.
        scenario: The values of ``--scenario``.
        plays: Whether the policy is to act, for which it needs its controller.

    Attributes:
        agent: The saved agent, if the path is one.
        policy: What ``evaluate`` takes.
        name: What the output calls the policy.
    """

    def __init__(
        self,
        path: Path | None,
        env_name: str | None = None,
        env_kwarg: list[str] | None = None,
        controller_name: str | None = None,
        scenario: list[str] | None = None,
        *,
        plays: bool = True,
    ) -> None:
        self.env_name = env_name
        self._env_kwargs = parse_pairs(env_kwarg)
        self._scenarios = parse_scenarios(scenario)
        self._folder = None if path is None else RunFolder.of(path)
        self.agent: Agent | None = None
        controller = None if controller_name is None else import_controller(controller_name)
        self.policy: object = controller
        self.name = controller_name
        if path is None:
            return
        if path.suffix.lower() == ".onnx":
            self.policy = path if controller is None else read_onnx(path, controller=controller)
            self.name = path.name
            return
        self.agent = self._load(path, controller, plays)
        self.policy = self.agent
        self.name = self.agent.name

    def _load(self, path: Path, controller: ControlLaw | None, plays: bool) -> Agent:
        if self._folder is not None:
            self._folder.check_imports(env_is_named=":" in (self.env_name or ""))
        stored = archive.read(path / AGENT_FILE if path.is_dir() else path)
        if stored.get("controller_sha256") is None:
            if controller is not None:
                raise ValueError(
                    f"The agent in {path} was trained without a controller. Leave the option out."
                )
            return load_for_command(path)
        if controller is None and plays:
            name = self._request().get("controller", "MODULE:NAME")
            raise ValueError(f"No file holds code, so name the agent's controller again: --controller {name}")
        return load_for_command(path, controller=controller)

    def _request(self) -> Request:
        return {} if self._folder is None else self._folder.request()

    def check_certificate_imports(self, certificate: Path) -> None:
        """Raise if the certificate's environment would import code that came with the run folder."""
        if self._folder is None or ":" in (self.env_name or ""):
            return
        try:
            stored_env = json.loads(certificate.read_bytes())["env"]
        except (ValueError, KeyError, TypeError):
            return  # verify says what is wrong with the file
        self._folder.check_env_import(stored_env)

    def environment(self) -> tuple[EnvSource, dict[str, Any]]:
        """Return the stored environment and its arguments, as ``--env`` and ``--env-kwarg`` change them."""
        stored = None if self.agent is None else self.agent.state.recipe
        given = None if self.env_name is None else id_or_factory(self.env_name)
        env, env_kwargs = with_changes(stored, given, self._env_kwargs)
        if env is None:
            name = self._request().get("env", "ID")
            raise ValueError(f"No registered environment is stored with this policy. Name one: --env {name}")
        if stored is None and self.is_in_own_env():
            return env, self._own_env_kwargs() | self._env_kwargs
        return env, dict(env_kwargs or {})

    def scenarios(self) -> dict[str, Any] | None:
        """Return those of ``--scenario``, or else, in its own environment, the agent's."""
        if self._scenarios is None and self.agent is not None and self.is_in_own_env():
            return restored_scenarios(self.agent.scenarios)
        return self._scenarios

    def is_in_own_env(self) -> bool:
        """Return whether the environment is the one that the agent trained in, whatever its arguments."""
        if self.agent is None:
            return False
        if self.agent.env_id is None:
            return self.env_name is not None and self.env_name == self._request().get("env")
        return self.env_name is None or bare_id(self.env_name) == bare_id(self.agent.env_id)

    def _own_env_kwargs(self) -> dict[str, Any]:
        if self.agent is not None and self.agent.env_id is not None:
            return self.agent.env_kwargs
        return self._request().get("env_kwargs", {})

    def own_folder(self, deterministic: bool) -> RunFolder | None:
        """Return the run folder, if this is its finished policy, acting as it does, in its environment."""
        agent = self.agent
        if self._folder is None or agent is None or not agent.finished or agent.state.change is not None:
            return None
        if deterministic and agent.acts_with_noise():
            return None
        is_own_env = self.is_in_own_env() and self.environment()[1] == self._own_env_kwargs()
        return self._folder if is_own_env and (self.scenarios() or {}) == agent.scenarios else None

    def is_violated(self) -> bool:
        """Return whether the agent's own certificate, or a verdict in its folder, is violated."""
        outcomes = [] if self._folder is None else list(self._folder.outcomes().values())
        if self.agent is not None and self.agent.certificate is not None:
            outcomes.append(self.agent.certificate.outcome)
        return "violated" in outcomes
