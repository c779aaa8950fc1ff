"""The commands that take a saved policy: ``evaluate``, ``certify``, ``verify``, ``export`` and ``render``."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agents.base import files
from agents.cli.common import (
    EXIT_STATUS,
    Confidence,
    ControllerName,
    CostLimits,
    EnvKwargs,
    Independent,
    Json,
    Report,
    ScenarioOption,
    Seed,
    Workers,
    checked_report,
    limit_arguments,
    parse_pairs,
    parse_scenarios,
    print_json,
    warn,
)

if TYPE_CHECKING:
    from agents.cli.loading import NamedPolicy
    from agents.cli.run_folder import RunFolder
    from agents.evaluation.result import Evaluation

Saved = Annotated[
    Path | None,
    typer.Argument(
        help="A run folder, a saved agent or an ONNX file. Without one, --controller is the policy."
    ),
]
OtherEnv = Annotated[
    str | None,
    typer.Option(
        "--env", help="An id other than the stored one, or module:function that makes an environment."
    ),
]
Deterministic = Annotated[bool, typer.Option("--deterministic", help="Take the most likely action.")]
CostRange = Annotated[
    tuple[float, float] | None, typer.Option(help="The least and the greatest episode cost.")
]
EpisodeCap = Annotated[
    int | None, typer.Option(help="The steps after which to cut off an episode that has no time limit.")
]


def evaluate(
    run: Saved = None,
    episodes: Annotated[float, typer.Option(help="Fresh episodes to play.")] = 10_000,
    seed: Seed = 0,
    confidence: Confidence = 0.95,
    deterministic: Deterministic = False,
    controller: ControllerName = None,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    scenario: ScenarioOption = None,
    cost_limit: CostLimits = None,
    cost_range: CostRange = None,
    episode_cap: EpisodeCap = None,
    independent: Independent = False,
    workers: Workers = 1,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Evaluate a saved policy on fresh episodes, against its own limits. Exits with 4 if violated."""
    import agents

    report = checked_report(report)
    named = _named_policy(run, env_id, env_kwarg, controller, scenario)
    folder = None if cost_limit else named.own_folder(deterministic)
    result = _judge(
        agents.evaluate,
        named,
        cost_limit,
        as_json,
        episodes=episodes,
        seed=seed,
        confidence=confidence,
        deterministic=deterministic,
        cost_range=cost_range,
        episode_cap=episode_cap,
        independent=independent,
        workers=workers,
    )
    try:
        if folder is not None and folder.revoke_certificate(result):
            typer.echo(f"This result has replaced the certificate in {run}.", err=True)
            folder.write_report(result, named.policy, *named.environment())
    except OSError as error:
        warn(f"The certificate in {run} is out of date, and could not be replaced. {error}")
    _write_report(result, report, named.policy, *named.environment())
    raise typer.Exit(EXIT_STATUS["violated"] if result.outcome == "violated" else 0)


def certify(
    run: Saved = None,
    max_episodes: Annotated[float, typer.Option(help="The most fresh episodes to play.")] = 100_000,
    seed: Seed = 0,
    confidence: Confidence = 0.95,
    deterministic: Deterministic = False,
    controller: ControllerName = None,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    scenario: ScenarioOption = None,
    cost_limit: CostLimits = None,
    cost_range: CostRange = None,
    episode_cap: EpisodeCap = None,
    independent: Independent = False,
    workers: Workers = 1,
    report: Report = None,
    out: Annotated[
        Path | None,
        typer.Option(help="A file to write. A result on a run's own terms is also RUN/certificate.json."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Play until the limits are shown kept or broken. Exits with 0 if certified, 3 undecided, 4 violated."""
    import agents

    report = checked_report(report)
    named = _named_policy(run, env_id, env_kwarg, controller, scenario)
    folder = None if cost_limit else named.own_folder(deterministic)
    paths = _certificate_paths(out, folder)
    result = _judge(
        agents.certify,
        named,
        cost_limit,
        as_json,
        max_episodes=max_episodes,
        seed=seed,
        confidence=confidence,
        deterministic=deterministic,
        cost_range=cost_range,
        episode_cap=episode_cap,
        independent=independent,
        workers=workers,
    )
    for path in paths:
        result.save(path)
        typer.echo(f"Wrote {path}.", err=True)
    if not paths:
        typer.echo("To keep this result, name a file with --out.", err=True)
    if folder is not None and folder.certificate_path.resolve() in map(Path.resolve, paths):
        folder.write_report(result, named.policy, *named.environment())
    _write_report(result, report, named.policy, *named.environment())
    raise typer.Exit(EXIT_STATUS[result.outcome])


def _write_report(
    result: "Evaluation | None", path: Path | None, policy: object, env: Any, env_kwargs: Any
) -> None:
    if result is not None and path is not None:
        result.report(path, policy, env, env_kwargs=env_kwargs)
        typer.echo(f"Wrote {path}.", err=True)


def _named_policy(
    path: Path | None,
    env_id: str | None,
    env_kwarg: list[str] | None,
    controller: str | None,
    scenario: list[str] | None = None,
) -> "NamedPolicy":
    from agents.cli.loading import NamedPolicy

    if path is None and controller is None:
        raise ValueError("Name a run folder, a saved agent or an ONNX file, or else a --controller.")
    return NamedPolicy(path, env_id, env_kwarg, controller, scenario)


def _certificate_paths(out: Path | None, own_folder: "RunFolder | None") -> list[Path]:
    """Return the files to which a certificate goes, after checking that they can be written."""
    from agents.cli.run_folder import CERTIFICATE_FILE, MANIFEST_FILE

    def checked(path: Path) -> Path:
        files.check_replaceable(path, files.CERTIFICATE)
        files.writable_folder(path.parent)
        return path.absolute()

    own_file = None if own_folder is None else own_folder.certificate_path
    if out is None or (own_file is not None and out.resolve() == own_file.resolve()):
        return [] if own_file is None else [checked(own_file)]
    if out.name == CERTIFICATE_FILE and out.with_name(MANIFEST_FILE).exists():
        raise ValueError(
            f"{out} is for the finished run, on its own limits and environment. Choose another --out."
        )
    paths = [checked(out)]
    if own_file is not None:
        try:
            paths.append(checked(own_file))
        except OSError as error:
            warn(f"The run's own certificate will not be brought up to date. {error}")
    return paths


def _judge(
    judge: "Callable[..., Evaluation]",
    named: "NamedPolicy",
    cost_limit: list[str] | None,
    as_json: bool,
    **options: object,
) -> "Evaluation":
    """Call ``evaluate`` or ``certify``, by default against the agent's own limits, and print the result."""
    from agents.evaluation.judge import own_limits
    from agents.simulators.env_spec import describe

    env, env_kwargs = named.environment()
    limits = limit_arguments(cost_limit)
    if named.agent is not None:
        if limits or not named.is_in_own_env():  # the limits of the agent and of the environment both count
            limits["cost_gamma"] = named.agent.cost_gamma
        else:
            limits = own_limits(named.agent)
    result = judge(
        named.policy,
        env,
        env_kwargs=env_kwargs,
        scenarios=named.scenarios(),
        progress_bar=True,
        **limits,
        **options,
    )
    env_name = env if isinstance(env, str) else str(named.env_name)
    if as_json:
        print_json({"agent": named.name, "env": env_name, "env_kwargs": env_kwargs, **result.to_dict()})
    else:
        print(f"{named.name} on {describe(env_name, env_kwargs)}\n{result}")
    return result


def verify(
    certificate: Annotated[Path, typer.Argument(help="The JSON file of a result.")],
    policy: Saved = None,
    controller: ControllerName = None,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    scenario: ScenarioOption = None,
    workers: Workers = 1,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Check a certificate by playing it again. Exits with 1 if it is not reproduced, else as certify does."""
    import agents
    from agents.cli.loading import id_or_factory

    report = checked_report(report)
    named = _named_policy(policy, env_id, env_kwarg, controller)
    named.check_certificate_imports(certificate)
    env = None if env_id is None else id_or_factory(env_id)
    # A certificate stores the arguments of an id, and only a run folder those of a factory.
    env_kwargs = named.environment()[1] if callable(env) else parse_pairs(env_kwarg)
    found = agents.verify(
        certificate,
        named.policy,
        env,
        env_kwargs=env_kwargs,
        scenarios=parse_scenarios(scenario),
        workers=workers,
        progress_bar=True,
    )
    if as_json:
        summary = {"passed": found.passed, "reproduced": found.reproduced, "outcome": found.outcome}
        replay = None if found.replay is None else found.replay.to_dict()
        print_json({**summary, "failures": found.failures, "replay": replay})
    else:
        print(found)
    _write_report(found.replay, report, named.policy, env, env_kwargs)
    raise typer.Exit(EXIT_STATUS[found.outcome] if found.reproduced else 1)


def export(
    run: Annotated[Path, typer.Argument(help="A run folder or a saved agent.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")] = Path("policy.onnx"),
    deterministic: Annotated[
        bool, typer.Option("--deterministic", help="Write the noiseless form of a policy that samples.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a saved agent's policy as an ONNX file. Exits with 4 if it is known to violate a limit."""
    from agents.cli.loading import NamedPolicy
    from agents.policies.onnx import NOISE_REMOVED, ExportWarning, file_ports

    named = NamedPolicy(run, plays=False)
    if named.agent is None:
        raise ValueError(f"{run} is an ONNX file already. Give a run folder or a saved agent.")
    if named.agent.acts_with_noise() and not deterministic:
        raise ValueError(
            "This policy samples its actions, and an ONNX file cannot. Without noise it may break a limit. "
            "Train with --deterministic, or export with --deterministic and certify the file itself."
        )
    is_violated = named.is_violated()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ExportWarning)
        named.agent.export(out, deterministic)
    messages = [str(warning.message) for warning in caught]
    if named.agent.acts_with_noise() and NOISE_REMOVED not in messages:
        messages.append(NOISE_REMOVED)
    if is_violated:
        messages.append("This policy was shown to violate its limits. Do not deploy the file.")
    inputs, outputs = file_ports(out)
    if as_json:
        print_json({"out": out, "inputs": inputs, "outputs": outputs, "warning": " ".join(messages) or None})
    else:
        print(f"Wrote {out}. Inputs: {', '.join(inputs)}. Outputs: {', '.join(outputs)}.")
    for message in messages:
        warn(message)
    raise typer.Exit(EXIT_STATUS["violated"] if is_violated else 0)


def render(
    source: Annotated[
        str,
        typer.Argument(help="A run folder or a saved agent; or an id, for a controller or random actions."),
    ],
    out: Annotated[Path | None, typer.Option(help="The GIF to write. [default: ENV.gif]")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="As many as fit in 1,000 frames.")] = 3,
    seed: Seed = 0,
    deterministic: Deterministic = False,
    controller: ControllerName = None,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    as_json: Json = False,
) -> None:
    """Write a GIF of a saved agent, of a controller or of random actions."""
    from agents.cli.loading import NamedPolicy
    from agents.evaluation.video import record_gif

    path = Path(source)
    is_path = path.exists() or path.suffix == ".npz" or (len(path.parts) > 1 and path.parent.is_dir())
    if is_path:
        named = NamedPolicy(path, env_id, env_kwarg, controller)
    else:
        named = NamedPolicy(None, source, env_kwarg, controller)
    env, env_kwargs = named.environment()
    if not isinstance(env, str):
        raise ValueError("A GIF needs a registered environment: give --env an id.")
    out = out or Path(f"{env.rpartition(':')[2].replace('/', '-')}.gif")
    if out.suffix.lower() != ".gif":
        raise ValueError(f"The output is a GIF, so its name must end in .gif, unlike {out}.")
    with files.replacing(out, "wb", files.GIF) as file:
        shown = record_gif(
            named.policy,
            env,
            file,
            env_kwargs=env_kwargs,
            episodes=episodes,
            seed=seed,
            deterministic=deterministic,
        )
    if as_json:
        print_json({"out": out, "env": env, **shown})
    else:
        print(f"Wrote {out}: {len(shown['rewards'])} episode(s), {shown['frames']} frames.")
