"""The commands ``train`` and ``select``."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli.common import (
    Confidence,
    ControllerName,
    CostLimits,
    EnvKwargs,
    Independent,
    Json,
    Report,
    ScenarioOption,
    checked_report,
    limit_arguments,
    parse_bounds,
    parse_pairs,
    parse_scenarios,
    parse_value,
)

_DEFAULT_TIMESTEPS = 3_000_000
_DEFAULT_SELECT_EPISODES = 5000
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
    scenario: ScenarioOption = None,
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
    from agents.cli.closing import run_to_the_end
    from agents.cli.loading import id_or_factory, import_controller
    from agents.cli.run_folder import RunFolder
    from agents.training.agent import Agent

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
        "scenarios": parse_scenarios(scenario),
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

    folder = RunFolder(path, eval_episodes)

    def work() -> Agent:
        if resume and (folder.has_run or agent is None or env_id is None):
            return folder.resume(request, given)
        defaults = {"seed": 0} | ({} if episodes is not None else {"timesteps": _DEFAULT_TIMESTEPS})
        return folder.start(defaults | request, given, overwrite=overwrite)

    def advice() -> str:
        return f"Stopped. To go on: {shlex.join(again)}" if folder.can_resume else _NOT_BEGUN

    run_to_the_end(folder, work, given, advice, report, as_json)


def select(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run.")],
    cost_limit: CostLimits = None,
    timesteps: Annotated[float | None, typer.Option(help="The budget in steps.")] = None,
    episodes: Annotated[float | None, typer.Option(help="The budget in episodes. [default: 5000]")] = None,
    certify: Annotated[
        bool, typer.Option("--certify", help="End with certificate.json; exit as the certify command does.")
    ] = False,
    confidence: Confidence = 0.95,
    independent: Independent = False,
    controller: ControllerName = None,
    env_id: Annotated[
        str | None, typer.Option("--env", help="The run's environment again, if it is module:Class.")
    ] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes for the environments.")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Choose again among a run's policies, with no training, and replace its agent and its results."""
    from agents.cli.closing import run_to_the_end
    from agents.cli.loading import id_or_factory, import_controller
    from agents.cli.run_folder import RunFolder

    report = checked_report(report)
    if (independent or confidence != 0.95) and not certify:
        raise ValueError("--confidence and --independent go with --certify.")
    named = {name: x for name, x in {"env": env_id, "controller": controller}.items() if x is not None}
    given: dict[str, Any] = {} if workers is None else {"workers": workers}
    if env_id is not None and callable(env := id_or_factory(env_id)):
        given["env"] = env
    if controller is not None:
        given["controller"] = import_controller(controller)
    arguments = {
        "total_timesteps": timesteps,
        "total_episodes": _DEFAULT_SELECT_EPISODES if timesteps is None and episodes is None else episodes,
        "certify": confidence if certify else None,
        "independent": independent,
    }
    folder = RunFolder(run)
    work = partial(folder.select, named, given, limit_arguments(cost_limit), arguments)
    run_to_the_end(
        folder, work, given, lambda: "Stopped. To go on, give the same command again.", report, as_json
    )
