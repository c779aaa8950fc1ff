"""The command ``train``."""

import shlex
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.cli.common import (
    EXIT_STATUS,
    Confidence,
    ControllerName,
    CostLimits,
    EnvKwargs,
    Independent,
    Json,
    Report,
    checked_report,
    limit_arguments,
    parse_bounds,
    parse_pairs,
    parse_value,
    print_json,
    warn,
)

if TYPE_CHECKING:
    from agents.cli.run_folder import RunFolder
    from agents.evaluation.result import Evaluation
    from agents.training.agent import Agent

_DEFAULT_TIMESTEPS = 3_000_000
_MOST_EVAL_EPISODES = 10_000
"""The closing evaluation plays no more than training did either, as a user's simulator may be slow."""
_INTERRUPTED = 130
"""The exit status that shells give a process stopped by Ctrl-C."""
_OWN_OPTIONS = {"seed", "preset", "cost_limit", "cost_gamma", "workers", "controller", "correction"}
_NOT_BEGUN = "Stopped before anything was written. To go on, give the same command again."


def train(
    agent: Annotated[
        str | None,
        typer.Argument(
            help="cce, vpg, ppo-lagrangian, sac-lagrangian, p3o, focops, ppo, trpo, cpo, or module:Class."
        ),
    ] = None,
    env_id: Annotated[
        str | None, typer.Argument(help="An id from safe-envs list, module:Id, or module:Class.")
    ] = None,
    timesteps: Annotated[float | None, typer.Option(help="The budget in steps. [default: 3e6]")] = None,
    episodes: Annotated[float | None, typer.Option(help="The budget in episodes instead.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: 0]")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder. [default: runs/AGENT-ENV-SEED]")] = None,
    preset: Annotated[str | None, typer.Option(help="A named group of settings, such as 'paper'.")] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    env_kwarg: EnvKwargs = None,
    cost_limit: CostLimits = None,
    cost_gamma: Annotated[float | None, typer.Option(help="Limit the discounted cost instead.")] = None,
    controller: ControllerName = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=LOW:HIGH",
            help="For cce: a parameter of the controller to tune; LOW..HIGH for an integer. May be repeated.",
        ),
    ] = None,
    correction: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE",
            help="The largest change to the controller's action, as a share of its half-range. "
            "A list such as '[0.3, 0]' has one for each entry.",
        ),
    ] = None,
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Choose, certify and return a policy with no noise.")
    ] = False,
    action_masks: Annotated[bool, typer.Option("--action-masks", help="Never take a masked action.")] = False,
    certify: Annotated[
        bool, typer.Option("--certify", help="End with certificate.json; exit as the certify command does.")
    ] = False,
    confidence: Confidence = 0.95,
    independent: Independent = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes for the environments.")] = None,
    eval_episodes: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10_000_000,
            help="Episodes for a verdict. [default: as many as in training, up to 10000; 0 with --certify]",
        ),
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the run in the folder.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in the folder.")] = False,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Train an agent into a run folder, with checkpoints, and evaluate it. Exits with 4 if violated."""
    from agents.cli.loading import id_or_factory, import_controller
    from agents.cli.run_folder import RunFolder
    from agents.training.candidates import InfeasibleWarning

    report = checked_report(report)
    if resume and overwrite:
        raise ValueError("Give --resume or --overwrite, not both.")
    if (agent is None or env_id is None) and not (resume and out):
        raise ValueError("Name an agent and an environment, as in: safe-envs train cce CarNavigation-v0")
    if (parameter or correction is not None) and controller is None:
        raise ValueError("--parameter and --correction go with --controller.")
    env = None if env_id is None else id_or_factory(env_id)
    stated = {
        "agent": agent if agent is None or ":" in agent else agent.lower(),
        "env": env_id,
        "env_is_factory": callable(env) or None,
        "controller": controller,
        "parameters": parse_bounds(parameter) or None,
        "correction": None if correction is None else parse_value(correction),
        "timesteps": timesteps,
        "episodes": episodes,
        "seed": seed,
        "preset": preset,
        "settings": parse_pairs(setting) or None,
        "env_kwargs": parse_pairs(env_kwarg) or None,
        "cost_gamma": cost_gamma,
        "deterministic": deterministic or None,
        "action_masks": action_masks or None,
        "certify": confidence if certify else None,
        "independent": independent or None,
    }
    request: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    request |= limit_arguments(cost_limit)
    if misplaced := request.get("settings", {}).keys() & _OWN_OPTIONS:
        name = min(misplaced)
        raise ValueError(f"{name} has an option of its own: use --{name.replace('_', '-')}, not --set.")
    if (independent or confidence != 0.95) and not certify:
        raise ValueError("--confidence and --independent go with --certify.")
    short_names = [str(name).rpartition(":")[2] for name in (agent, env_id, seed or 0)]
    path = out or Path("runs", "-".join(short_names))
    given: dict[str, Any] = {} if workers is None else {"workers": workers}
    again = ["safe-envs", "train", "--resume", "--out", str(path)]
    if callable(env):
        given["env"] = env
        again += [str(agent), str(env_id)]
    if controller is not None:
        given["controller"] = import_controller(controller)
        again += ["--controller", controller]

    with RunFolder(path, eval_episodes) as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", InfeasibleWarning)
        try:
            if resume and (folder.has_run or agent is None or env_id is None):
                trained = folder.resume(request, given)
            else:
                defaults = {"seed": 0} | ({} if episodes is not None else {"timesteps": _DEFAULT_TIMESTEPS})
                trained = folder.start(defaults | request, given, overwrite=overwrite)
            evaluation = _write_verdicts(trained, folder, given)
            folder.write_picture(trained)
            _write_pages(trained, folder, given, evaluation, report)
        except KeyboardInterrupt:
            advice = f"Stopped. To go on: {shlex.join(again)}" if folder.can_resume else _NOT_BEGUN
            print(advice, file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
    for warning in caught:
        if warning.category is not InfeasibleWarning:
            warn(warning.message)
    infeasible = [str(warning.message) for warning in caught if warning.category is InfeasibleWarning]
    _report(trained, folder.request()["env"], path, evaluation, infeasible, as_json)
    raise typer.Exit(_exit_status(trained, folder))


def _write_verdicts(trained: "Agent", folder: "RunFolder", given: dict[str, Any]) -> "Evaluation | None":
    """Write the certificate if there is one. Run, write and return the closing evaluation if one is due."""
    from agents.cli.run_folder import CERTIFICATE_FILE
    from agents.evaluation.judge import evaluate, own_limits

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
        episodes,
        seed=trained.seed,
        env_kwargs=request.get("env_kwargs"),
        workers=given.get("workers", 1),
        progress_bar=True,
        **own_limits(trained),
    )
    folder.write_evaluation(evaluation)
    folder.revoke_certificate(evaluation)
    return evaluation


def _write_pages(
    trained: "Agent",
    folder: "RunFolder",
    given: dict[str, Any],
    evaluation: "Evaluation | None",
    report: Path | None,
) -> None:
    """Write the page of the folder's certificate, or else of the closing evaluation."""
    from agents.evaluation.result import Evaluation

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


def _exit_status(trained: "Agent", folder: "RunFolder") -> int:
    """Return 4 if a verdict in the folder is violated, 3 if a certificate was wanted in vain, and else 0."""
    from agents.cli.run_folder import CERTIFICATE_FILE

    outcomes = folder.outcomes()
    latest = outcomes.get(CERTIFICATE_FILE, "undecided")
    if trained.certificate is not None and trained.certificate.outcome != latest:
        warn(f"The folder's {CERTIFICATE_FILE} is later than the agent's own certificate, and is {latest}.")
    if "violated" in outcomes.values():
        return EXIT_STATUS["violated"]
    return EXIT_STATUS[latest] if "certify" in folder.request() else 0


def _report(
    trained: "Agent",
    env_name: str,
    path: Path,
    evaluation: "Evaluation | None",
    infeasible: list[str],
    as_json: bool,
) -> None:
    """Print the run's results. ``infeasible`` has the messages of its ``InfeasibleWarning``."""
    import numpy as np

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
        figures = {name: None if result is None else result.to_dict() for name, result in verdicts.items()}
        if gain is not None:
            figures["improvement"] = {
                "mean": gain.mean,
                "interval": gain.interval,
                "unchanged": gain.unchanged,
            }
        if parameters:
            figures["parameters"] = {name: np.asarray(value).tolist() for name, value in parameters.items()}
        print_json({**summary, **counts, "feasible": feasible, "warnings": infeasible, **figures})
        return
    print(f"{trained.name} on {trained.env_id or env_name}: {trained.num_timesteps:,} steps, saved in {path}")
    if not feasible:
        print("\n".join(infeasible) or "Training did not find this policy to keep its limits.")
    if parameters:
        print("Parameters:", ", ".join(f"{name}={value}" for name, value in parameters.items()))
    if gain is not None and trained.certificate is None:  # a certificate prints it
        print(f"gain    {gain}")
    for name, result in verdicts.items():
        if result is not None:
            print(result if trained.certificate is None else f"The {name}:\n{result}")
