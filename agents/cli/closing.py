"""How ``train`` and ``select`` end: write the folder's verdicts and pictures, print them, and exit."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import typer

from agents.cli.common import EXIT_STATUS, print_json, warn
from agents.cli.run_folder import CERTIFICATE_FILE, RunFolder
from agents.evaluation.judge import evaluate, own_limits
from agents.evaluation.result import Evaluation
from agents.training.agent import Agent
from agents.training.candidates import InfeasibleWarning
from agents.training.frontier import Point

_MOST_EVAL_EPISODES = 10_000
"""The closing evaluation plays no more than training did either, as a user's simulator may be slow."""
_INTERRUPTED = 130
"""The exit status that shells give a process stopped by Ctrl-C."""


def run_to_the_end(
    folder: RunFolder,
    work: Callable[[], Agent],
    given: dict[str, Any],
    advice: Callable[[], str],
    report: Path | None,
    as_json: bool,
) -> NoReturn:
    """Do the work that leaves a finished agent in the folder, and all that follows from it.

    Args:
        given: The arguments that no file holds: the environment's factory, the controller and ``workers``.
        advice: Says what to do after Ctrl-C.
    """
    with folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InfeasibleWarning)
        try:
            trained = work()
            evaluation = _write_verdicts(trained, folder, given)
            folder.write_pictures(trained)
            _write_pages(trained, folder, given, evaluation, report)
        except KeyboardInterrupt:
            print(advice(), file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
    for warning in caught:
        if warning.category is not InfeasibleWarning:
            warn(warning.message)
    infeasible = [str(warning.message) for warning in caught if warning.category is InfeasibleWarning]
    _report(trained, folder.request()["env"], Path(folder.name), evaluation, infeasible, as_json)
    raise typer.Exit(_exit_status(trained, folder))


def _write_verdicts(trained: Agent, folder: RunFolder, given: dict[str, Any]) -> Evaluation | None:
    """Write the certificate if there is one. Run, write and return the closing evaluation if one is due."""
    # A certificate that is already there is of this finished run, and later than the agent's own.
    if trained.certificate is not None and CERTIFICATE_FILE not in folder.outcomes():
        folder.write_certificate(trained.certificate)
    episodes = folder.eval_episodes
    if episodes is None:
        episodes = min(trained.num_episodes, _MOST_EVAL_EPISODES) if trained.certificate is None else 0
    if not episodes:
        return None
    request = folder.request()
    evaluation = evaluate(
        trained,
        (request | given)["env"],
        max(episodes, len(trained.scenarios)),
        seed=trained.seed,
        env_kwargs=request.get("env_kwargs"),
        scenarios=request.get("scenarios"),
        workers=given.get("workers", 1),
        progress_bar=True,
        **own_limits(trained),
    )
    folder.write_evaluation(evaluation)
    folder.revoke_certificate(evaluation)
    return evaluation


def _write_pages(
    trained: Agent,
    folder: RunFolder,
    given: dict[str, Any],
    evaluation: Evaluation | None,
    report: Path | None,
) -> None:
    """Write the page of the folder's certificate, or else of the closing evaluation."""
    result = Evaluation.load(folder.certificate_path) if folder.certificate_path.exists() else evaluation
    if result is None:
        if report is not None:
            warn("There is no verdict to report on. Give --certify, or --eval-episodes above 0.")
        return
    request = folder.request()
    env, env_kwargs = (request | given)["env"], request.get("env_kwargs")
    folder.write_report(result, trained, env, env_kwargs)
    if report is not None:
        result.report(report, trained, env, env_kwargs=env_kwargs)


def _exit_status(trained: Agent, folder: RunFolder) -> int:
    """Return 4 if a verdict in the folder is violated, 3 if a certificate was wanted in vain, and else 0."""
    outcomes = folder.outcomes()
    latest = outcomes.get(CERTIFICATE_FILE, "undecided")
    if trained.certificate is not None and trained.certificate.outcome != latest:
        warn(f"The folder's {CERTIFICATE_FILE} is later than the agent's own certificate, and is {latest}.")
    if "violated" in outcomes.values():
        return EXIT_STATUS["violated"]
    return EXIT_STATUS[latest] if "certify" in folder.request() else 0


def _point(point: Point) -> dict[str, Any]:
    return {"reward": point.reward, "estimates": point.estimates, "chosen": point.chosen}


def _report(
    trained: Agent,
    env_name: str,
    path: Path,
    evaluation: Evaluation | None,
    infeasible: list[str],
    as_json: bool,
) -> None:
    """Print the run's results. ``infeasible`` has the messages of its ``InfeasibleWarning``."""
    feasible = not infeasible and (trained.validation is None or trained.validation.feasible)
    verdicts = {"evaluation": evaluation, "certificate": trained.certificate}
    parameters = getattr(trained, "parameters", None)
    gain = trained.improvement
    if as_json:
        summary = {
            "out": path,
            "agent": trained.name,
            "env": trained.env_id or env_name,
            "seed": trained.seed,
        }
        counts = {"timesteps": trained.num_timesteps, "episodes": trained.num_episodes}
        figures: dict[str, Any] = {
            name: None if result is None else result.to_dict() for name, result in verdicts.items()
        }
        if gain is not None:
            figures["improvement"] = {
                "mean": gain.mean,
                "interval": gain.interval,
                "unchanged": gain.unchanged,
            }
        if parameters:
            figures["parameters"] = {name: np.asarray(value).tolist() for name, value in parameters.items()}
        figures |= {"frontier": list(map(_point, trained.frontier)), "tried": list(trained.tried)}
        print_json({**summary, **counts, "feasible": feasible, "warnings": infeasible, **figures})
        return
    print(f"{trained.name} on {trained.env_id or env_name}: {trained.num_timesteps:,} steps, saved in {path}")
    if not feasible:
        print("\n".join(infeasible) or "Training did not find this policy to keep its limits.")
    if parameters:
        print("Parameters:", ", ".join(f"{name}={value}" for name, value in parameters.items()))
    if trained.certificate is None:  # a certificate prints these
        if gain is not None:
            print(f"gain    {gain}")
        for line in trained.tried:
            print(f"tried   {line}")
    for name, result in verdicts.items():
        if result is not None:
            print(result if trained.certificate is None else f"The {name}:\n{result}")
