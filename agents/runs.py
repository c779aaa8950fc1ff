"""The run folder of ``safe-envs train``. ``docs/formats.md`` describes it."""

import json
import shutil
from pathlib import Path
from typing import Any

from agents.catalog import AGENT_FILE, agent_class, load
from agents.core.agent import Agent
from agents.core.io.files import PathLike, to_json, writable_folder, write_json
from agents.evaluation import Evaluation

FORMAT = "safe-envs run"
FORMAT_VERSION = 1
_MANIFEST = "run.json"


class TrainingFolder:
    """A *request* is what the user asked for: agent, env, a budget, and the constructor's arguments.

    *Extras* are arguments that do not change the result, such as ``workers``.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._outputs = {"log_dir": self.path, "checkpoint": self.path / AGENT_FILE, "progress_bar": True}

    @property
    def has_run(self) -> bool:
        return (self.path / AGENT_FILE).exists()

    def start(self, request: dict[str, Any], extras: dict[str, Any], *, overwrite: bool = False) -> Any:
        """Train anew. An earlier run is touched only if asked, and only once the request proves good."""
        ours = [self.path / name for name in (AGENT_FILE, "history.csv", "evaluation.json", "tensorboard")]
        if not overwrite and any(path.exists() for path in ours):
            raise FileExistsError(
                f"{self.path} already holds a run. Add --resume to finish it or --overwrite to replace it, "
                "or choose another folder with --out."
            )
        arguments = dict(request)
        cls, env = agent_class(arguments.pop("agent")), arguments.pop("env")
        budget = {f"total_{unit}": arguments.pop(unit, None) for unit in ("timesteps", "episodes")}
        settings = arguments.pop("settings", {})
        agent: Agent = cls(env, **arguments, **settings, **extras)
        agent._check_budget(**budget)

        writable_folder(self.path)
        shutil.rmtree(ours.pop(), ignore_errors=True)
        for path in ours:
            path.unlink(missing_ok=True)
        write_json(
            self.path / _MANIFEST, {"format": FORMAT, "format_version": FORMAT_VERSION, "request": request}
        )
        return agent.learn(**budget, **self._outputs)  # type: ignore[arg-type]

    def resume(self, request: dict[str, Any], extras: dict[str, Any]) -> Any:
        """Finish the run. Whatever ``request`` states must be what the run was started with."""
        if not self.has_run:
            raise FileNotFoundError(f"{self.path} holds no run to resume.")
        try:
            manifest = json.loads((self.path / _MANIFEST).read_text(encoding="utf-8-sig"))
            version, started = manifest["format_version"], {"preset": "default", **manifest["request"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self.path / _MANIFEST} is missing or damaged, so the run is unknown."
            ) from error
        if version > FORMAT_VERSION:
            raise ValueError(f"{self.path} is from a newer release (format {version}). Upgrade safe-envs.")
        for name, value in json.loads(to_json(request)).items():
            if name not in started or started[name] != value:
                raise ValueError(
                    f"The run in {self.path} was started with {name}={started.get(name, 'its default')}, not "
                    f"{value}. Leave that option out to resume it, or choose another folder."
                )
        return load(self.path, **extras).resume(**self._outputs)

    def write_evaluation(self, result: Evaluation) -> None:
        write_json(self.path / "evaluation.json", result.to_dict())
