"""Start, resume and read the run folder of ``safe-envs train``. See ``docs/formats.md``."""

import json
import shutil
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from agents.base import archive
from agents.base.files import PAGE, PathLike, check_replaceable, json_kind, locked_folder, to_json, write_json
from agents.base.fingerprint import digest
from agents.evaluation.result import Evaluation
from agents.policies.policy import encode_policy
from agents.registry import AGENT_FILE, agent_class, load_for_command
from agents.rollouts import constraints
from agents.training.agent import Agent
from agents.training.logger import HISTORY_FILE

FORMAT = "safe-envs run"
FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
CERTIFICATE_FILE = "certificate.json"
EVALUATION_FILE = "evaluation.json"
PICTURE_FILE = "comparison.png"
FRONTIER_FILE = "frontier.png"
REPORT_FILE = "report.html"
_TENSORBOARD_FOLDER = "tensorboard"
_VERDICT_FILES = (EVALUATION_FILE, CERTIFICATE_FILE)
_RESULT_FILES = (*_VERDICT_FILES, PICTURE_FILE, FRONTIER_FILE)
"""What describes the finished policy, and is void once training goes on."""
_OUTPUT_FILES = (AGENT_FILE, HISTORY_FILE, *_RESULT_FILES)
_MANIFEST = json_kind("a run's manifest", FORMAT)

Request = dict[str, Any]
"""What the user asked for, as JSON values: ``agent``, ``env``, a budget, and arguments for the agent.

A ``controller`` is its name, and so is ``env`` if ``env_is_factory``. Such a name is only ever compared with
what the user names again: to import and call it on the folder's word would run anything.
"""


class RunFolder(ExitStack):
    """A run folder. :meth:`start` and :meth:`resume` lock it until the ``with`` block ends.

    Attributes:
        name: The path as the user gave it.
        eval_episodes: The size of the closing evaluation, if the user has ever stated it for this run.
        can_resume: Whether the folder holds the run that this command was asked for.
    """

    def __init__(self, path: PathLike, eval_episodes: int | None = None) -> None:
        super().__init__()
        self.path = Path(path).absolute()  # a simulator may change the working directory
        self.name = str(path)
        self.eval_episodes = eval_episodes
        self.can_resume = False

    @classmethod
    def of(cls, path: Path) -> "RunFolder | None":
        """Return the folder that ``path`` names, by itself or by its agent's file; None for another file."""
        if path.is_dir():
            return cls(path)
        is_runs_agent = path.name == AGENT_FILE and path.with_name(MANIFEST_FILE).exists()
        return cls(path.parent) if is_runs_agent else None

    @property
    def certificate_path(self) -> Path:
        return self.path / CERTIFICATE_FILE

    @property
    def has_run(self) -> bool:
        return (self.path / AGENT_FILE).exists() or (self.path / MANIFEST_FILE).exists()

    # Training

    def start(self, request: Request, given: dict[str, Any], *, overwrite: bool = False) -> Agent:
        """Train a new agent. An earlier run is replaced only if asked, and only once the request proves good.

        Args:
            request: Is stored in the manifest.
            given: Arguments for the agent that no file holds, such as ``workers``. They take the place of
                the request's entries of the same name.
            overwrite: Replace the run in the folder.
        """
        self._check_vacant(overwrite)
        agent, learn_arguments = self._make_agent(request, given)
        self.enter_context(locked_folder(self.name))
        self._check_vacant(overwrite)  # another command may have come and gone meanwhile
        shutil.rmtree(self.path / _TENSORBOARD_FOLDER, ignore_errors=True)
        self._remove(_OUTPUT_FILES)
        self._write_manifest(request)
        return agent.learn(**learn_arguments, **self._outputs())

    def resume(self, request: Request, given: dict[str, Any]) -> Agent:
        """Finish the run. Whatever ``request`` states must be what the run was started with."""
        started = self._open(request, given, "safe-envs train {agent} {env} --resume")
        self._write_manifest(started)
        if not (self.path / AGENT_FILE).exists():  # it was stopped before its first checkpoint
            agent, learn_arguments = self._make_agent(started, given)
            return agent.learn(**learn_arguments, **self._outputs())
        agent = self._load(request, given)
        if not agent.finished:
            self._remove(_RESULT_FILES)
        return agent.resume(**self._outputs())

    def select(
        self, named: Request, given: dict[str, Any], limits: Request, arguments: dict[str, Any]
    ) -> Agent:
        """Have the finished run choose again. Nothing in the folder changes until it has chosen.

        Args:
            named: The names of the environment and the controller, as far as the user gave them.
            limits: Any new ``cost_limit``.
            arguments: Those of :meth:`Agent.select`.
        """
        started = self._open(named, given, "add --env {env}")
        agent = self._load(named, given | limits)
        if not agent.finished:
            raise ValueError(f"The run is unfinished. Finish it: safe-envs train --resume --out {self.name}")
        check_replaceable(self.path / AGENT_FILE)
        agent.select(**arguments, progress_bar=True)
        # A violation that a later test found stands for as long as the policy and the limits do.
        before = archive.read(self.path / AGENT_FILE)
        limits_now = {name: constraints.encode(each) for name, each in agent.constraints.items()}
        is_same = digest([before["policy"], before["constraints"]]) == digest(
            [encode_policy(agent.policy), limits_now]
        )
        standing = [name for name, outcome in self.outcomes().items() if is_same and outcome == "violated"]
        started.pop("certify", None)
        self._remove(tuple(name for name in _RESULT_FILES if name not in standing))
        agent.save(self.path / AGENT_FILE)
        self._write_manifest(
            started | limits | ({"certify": arguments["certify"]} if arguments["certify"] else {})
        )
        return agent

    def _open(self, request: Request, given: dict[str, Any], naming_env: str) -> Request:
        """Lock the folder, and return what its run was started with, if the command agrees with that."""
        if not self.has_run:
            raise FileNotFoundError(f"{self.name} holds no run to resume or to choose from.")
        self.enter_context(locked_folder(self.name))
        manifest = self.manifest()
        started = {"preset": "default", **manifest["request"]}
        for name, value in json.loads(to_json(request)).items():
            if name not in started or started[name] != value:
                raise ValueError(
                    f"The run in {self.name} was started with {name}={started.get(name, 'its default')}, "
                    f"not {value}. Leave that option out to resume it, or choose another folder."
                )
        if "controller" in started and "controller" not in given:
            raise ValueError(f"This run needs its controller again: add --controller {started['controller']}")
        if started.get("env_is_factory") and "env" not in given:
            raise ValueError(f"This run needs its environment again: {naming_env.format_map(started)}")
        for name in ("agent", "env"):
            if name not in request:
                self._check_import(str(started.get(name)))
        if self.eval_episodes is None:
            self.eval_episodes = manifest.get("eval_episodes")
        return manifest["request"]

    def _load(self, request: Request, given: dict[str, Any]) -> Agent:
        """Return the folder's agent, unless the user's code has changed."""
        self.check_imports(agent_is_named="agent" in request, env_is_named="env" in request)
        env_arguments = {"env_kwargs": self.request().get("env_kwargs")} if "env" in given else {}
        agent = self.enter_context(load_for_command(self.path, **given, **env_arguments))
        if agent.state.change is not None:
            raise ValueError(
                f"The controller or the environment has changed since the run in {self.name} began: "
                f"{agent.state.change}. Restore it, or train anew."
            )
        return agent

    def _check_vacant(self, overwrite: bool) -> None:
        for name in _OUTPUT_FILES:
            check_replaceable(self.path / name)
        if overwrite:
            return
        check_replaceable(self.path / MANIFEST_FILE, _MANIFEST)
        if any((self.path / name).exists() for name in (*_OUTPUT_FILES, _TENSORBOARD_FOLDER)):
            raise FileExistsError(
                f"{self.name} already holds a run. Add --resume to finish it or --overwrite to replace it, "
                "or choose another folder with --out."
            )

    def _make_agent(self, request: Request, given: dict[str, Any]) -> tuple[Agent, dict[str, Any]]:
        """Return the new agent and the arguments of its ``learn``, once both have been checked."""
        arguments = request | given
        learn_arguments = {f"total_{unit}": arguments.pop(unit, None) for unit in ("timesteps", "episodes")}
        for name in arguments.keys() & {"certify", "independent"}:
            learn_arguments[name] = arguments.pop(name)
        cls = agent_class(arguments.pop("agent"))
        env = arguments.pop("env")
        arguments.pop("env_is_factory", None)
        if "parameters" in arguments:
            arguments["parameters"] = {
                name: _bounds(**each) for name, each in arguments["parameters"].items()
            }
        settings = arguments.pop("settings", {})
        agent = self.enter_context(cls(env, **arguments, **settings))
        agent.check_budget(**learn_arguments)
        return agent, learn_arguments

    def _outputs(self) -> dict[str, Any]:
        """Return the arguments of ``learn`` that write to this folder, which is known to be this run's."""
        checkpoint = self.path / AGENT_FILE
        return {"log_dir": self.path, "checkpoint": checkpoint, "overwrite": True, "progress_bar": True}

    def _remove(self, names: tuple[str, ...]) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        if (page := self.path / REPORT_FILE).is_file() and PAGE.matches(page):
            page.unlink()

    def _write_manifest(self, request: Request) -> None:
        head = {"format": FORMAT, "format_version": FORMAT_VERSION}
        content = {**head, "request": request, "eval_episodes": self.eval_episodes}
        write_json(self.path / MANIFEST_FILE, content)
        self.can_resume = True

    # Reading

    def manifest(self) -> dict[str, Any]:
        """Read ``run.json``."""
        try:
            manifest = json.loads((self.path / MANIFEST_FILE).read_bytes())
            is_newer = manifest["format_version"] > FORMAT_VERSION
            manifest["request"] = dict(manifest["request"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{Path(self.name, MANIFEST_FILE)} is missing or damaged, so the run is unknown."
            ) from error
        if is_newer:
            version = manifest["format_version"]
            raise ValueError(f"{self.name} is from a newer release (format {version}). Upgrade safe-envs.")
        return manifest

    def request(self) -> Request:
        """Return what the run was started with. It is empty for a folder that holds only an agent."""
        return self.manifest()["request"] if (self.path / MANIFEST_FILE).exists() else {}

    def check_imports(self, *, agent_is_named: bool = False, env_is_named: bool = False) -> None:
        """Raise if loading the agent for a command would import code that came with the folder."""
        stored = archive.read(self.path / AGENT_FILE)
        if not agent_is_named:
            self._check_import(str(stored.get("class")))
        if not env_is_named:
            self.check_env_import(stored.get("env"))

    def check_env_import(self, stored_env: object) -> None:
        """Do the same for the ``env`` entry of a saved agent or of a certificate."""
        if isinstance(stored_env, dict):
            self._check_import(str(stored_env.get("id")))
            self._check_import(f"{stored_env.get('module', '')}:")

    def _check_import(self, name: str) -> None:
        """Raise if ``module:name`` has its module in this folder, which may have come from anyone."""
        module = name.partition(":")[0] if ":" in name else ""
        stem = Path(*module.split("."))
        for path in (stem, Path(f"{stem}.py")):
            if module and path.exists() and path.resolve().is_relative_to(self.path.resolve()):
                raise ValueError(
                    f"The run names the module {module}, which lies inside its folder and is not imported. "
                    "If you trust it, name it yourself with --env, or move it out of the folder."
                )

    # Verdicts on the run's own limits

    def outcomes(self) -> dict[str, str]:
        """Return the outcome of the folder's evaluation and of its certificate, by file name."""
        found = {}
        for name in _VERDICT_FILES:
            if (self.path / name).exists():
                try:
                    found[name] = json.loads((self.path / name).read_bytes())["outcome"]
                except KeyError:  # it claims nothing
                    found[name] = "undecided"
                except (ValueError, TypeError) as error:
                    raise ValueError(f"{Path(self.name, name)} is damaged. Delete it.") from error
        return found

    def write_certificate(self, result: Evaluation) -> None:
        result.save(self.certificate_path)

    def write_evaluation(self, result: Evaluation) -> None:
        write_json(self.path / EVALUATION_FILE, result.to_dict())

    def write_report(self, result: Evaluation, policy: object, env: Any, env_kwargs: Any) -> None:
        """Write the page of the folder's latest verdict. A file of the user's under that name stays."""
        try:
            result.report(self.path / REPORT_FILE, policy, env, env_kwargs=env_kwargs)
        except OSError as error:
            warnings.warn(f"The run's page was not written. {error}", stacklevel=2)

    def write_pictures(self, agent: Agent) -> None:
        """Plot the frontier, and the agent's result beside its controller if they were compared."""
        if agent.frontier and agent.frontier.limits:
            agent.frontier.plot(self.path / FRONTIER_FILE)
        if agent.controller is None or agent.improvement is None or not agent.improvement.episodes:
            return
        from agents.cli.run_picture import draw_comparison  # matplotlib is slow to import

        parameters = getattr(agent, "parameters", None) or {}
        starts = agent.controller.defaults()
        path = self.path / PICTURE_FILE
        draw_comparison(path, agent.improvement, agent.constraints, agent.history, parameters, starts)

    def revoke_certificate(self, result: Evaluation) -> bool:
        """Replace any certificate by a later result that is violated, and return whether that happened."""
        revokes = result.outcome == "violated" and (self.path / CERTIFICATE_FILE).exists()
        if revokes:
            self.write_certificate(result)
        return revokes


def _bounds(low: Any, high: Any, integer: bool) -> range | tuple[ArrayLike, ArrayLike]:
    """Convert a request's bounds for one parameter to the form that ``CCE`` takes."""
    return range(low, high + 1) if integer else (low, high)
