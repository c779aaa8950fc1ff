"""``safe-envs train``."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli.common import CostLimits, EnvKwargs, Json, limit_arguments, parse_pairs, print_json

_DEFAULT_TIMESTEPS = 3_000_000


def train(
    agent: Annotated[str | None, typer.Argument(help="cce, vpg, ppo, trpo, ppo-lagrangian or cpo.")] = None,
    env_id: Annotated[str | None, typer.Argument(help="An environment id; see safe-envs list.")] = None,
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
    workers: Annotated[int | None, typer.Option(min=1, help="Processes for CCE's population.")] = None,
    eval_episodes: Annotated[
        int, typer.Option(min=0, max=10_000_000, help="Fresh episodes for the verdict; 0 for none.")
    ] = 10_000,
    resume: Annotated[bool, typer.Option("--resume", help="Finish the run in the folder.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run in the folder.")] = False,
    as_json: Json = False,
) -> None:
    """Train an agent into a run folder, with checkpoints, and judge it on fresh episodes."""
    from agents.core.training.validation import InfeasibleWarning
    from agents.evaluation.verdict import evaluate, own_limits
    from agents.runs import TrainingFolder

    if resume and overwrite:
        raise ValueError("Give --resume or --overwrite, not both.")
    if (agent is None or env_id is None) and not (resume and out):
        raise ValueError("Name an agent and an environment, as in: safe-envs train cce CarNavigation-v0")
    stated = {
        "agent": agent and agent.lower(),
        "env": env_id,
        "timesteps": timesteps,
        "episodes": episodes,
        "seed": seed,
        "preset": preset,
        "settings": parse_pairs(setting) or None,
        "env_kwargs": parse_pairs(env_kwarg) or None,
        "cost_gamma": cost_gamma,
    }
    request = {name: value for name, value in stated.items() if value is not None}
    request |= limit_arguments(cost_limit)
    if misplaced := parse_pairs(setting).keys() & {"seed", "preset", "cost_limit", "cost_gamma", "workers"}:
        name = min(misplaced)
        raise ValueError(f"{name} has an option of its own: use --{name.replace('_', '-')}, not --set.")
    if workers is not None and stated["agent"] not in (None, "cce"):
        raise ValueError(f"--workers spreads the population of cce, and {agent} has none. Leave it out.")
    folder = TrainingFolder(out or Path("runs", f"{agent}-{str(env_id).rpartition(':')[2]}-{seed or 0}"))
    extras: dict[str, Any] = {} if workers is None else {"workers": workers}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InfeasibleWarning)  # said below, in the output itself
        try:
            if resume and (folder.has_run or agent is None or env_id is None):
                trained = folder.resume(request, extras)
            else:
                defaults = {"seed": 0} | ({} if episodes is not None else {"timesteps": _DEFAULT_TIMESTEPS})
                trained = folder.start(defaults | request, extras, overwrite=overwrite)
        except KeyboardInterrupt:
            print(f"Stopped. To go on: safe-envs train --resume --out {folder.path}", file=sys.stderr)
            raise typer.Exit(130) from None

    result = None
    if eval_episodes:
        options = {"seed": trained.seed, "env_kwargs": trained.env_kwargs, **own_limits(trained)}
        result = evaluate(trained, trained.env_id, eval_episodes, progress_bar=True, **options)
        folder.write_evaluation(result)
    feasible = trained.validation is None or trained.validation.feasible
    if as_json:
        summary = {"out": folder.path, "agent": trained.name, "env": trained.env_id, "seed": trained.seed}
        counts = {"timesteps": trained.num_timesteps, "episodes": trained.num_episodes}
        print_json({**summary, **counts, "feasible": feasible, "evaluation": result and result.to_dict()})
        return
    print(f"{trained.name} on {trained.env_id}: {trained.num_timesteps:,} steps, saved in {folder.path}")
    if not feasible:
        print("No policy that keeps the limit was found. This is the least violating one.")
    if result:
        print(result)
