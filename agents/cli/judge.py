"""``safe-envs evaluate`` and ``safe-envs render``: a saved agent at work."""

from pathlib import Path
from typing import Annotated, Any

import typer

from agents.cli.common import CostLimits, EnvKwargs, Json, Seed, limit_arguments, parse_pairs, print_json

OtherEnv = Annotated[str | None, typer.Option("--env", help="An environment id other than the agent's own.")]
Deterministic = Annotated[bool, typer.Option("--deterministic", help="Take the most likely action.")]


def _environment(agent: Any, env_id: str | None, pairs: list[str] | None) -> tuple[str, dict[str, Any]]:
    if env_id is not None and (agent is None or env_id != agent.env_id):
        return env_id, parse_pairs(pairs)
    if agent.env_id is None:
        raise ValueError("The agent was not trained on a registered environment. Name one with --env.")
    return agent.env_id, agent.env_kwargs | parse_pairs(pairs)


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder or a saved agent.")],
    episodes: Annotated[float, typer.Option(help="Fresh episodes to play.")] = 10_000,
    seed: Seed = 0,
    confidence: Annotated[float, typer.Option(help="With which all bounds hold together.")] = 0.95,
    deterministic: Deterministic = False,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    cost_limit: CostLimits = None,
    cost_range: Annotated[
        tuple[float, float] | None, typer.Option(help="The least and the greatest episode cost.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Judge a saved agent on fresh episodes, against the limits that it was trained under."""
    import agents
    from agents.evaluation.verdict import own_limits

    agent = agents.load(run)
    env, env_kwargs = _environment(agent, env_id, env_kwarg)
    limits = limit_arguments(cost_limit)
    result = agents.evaluate(
        agent,
        env,
        episodes,  # type: ignore[arg-type]
        seed=seed,
        confidence=confidence,
        deterministic=deterministic,
        cost_range=cost_range,
        env_kwargs=env_kwargs,
        progress_bar=True,
        **({**limits, "cost_gamma": agent.cost_gamma} if limits else own_limits(agent)),
    )
    if as_json:
        print_json({"agent": agent.name, "env": env, **result.to_dict()})
    else:
        print(f"{agent.name} on {env}\n{result}")


def render(
    source: Annotated[
        str, typer.Argument(help="A run folder or a saved agent; or an environment id, for random actions.")
    ],
    out: Annotated[Path | None, typer.Option(help="The GIF to write. [default: ENV.gif]")] = None,
    episodes: Annotated[int, typer.Option(min=1, help="As many as fit in 1,000 frames.")] = 3,
    seed: Seed = 0,
    deterministic: Deterministic = False,
    env_id: OtherEnv = None,
    env_kwarg: EnvKwargs = None,
    as_json: Json = False,
) -> None:
    """Write a GIF of a saved agent or of a random one."""
    import agents
    from agents.core.io.files import replacing
    from agents.evaluation.recording import record_gif

    path = Path(source)
    is_path = path.exists() or path.suffix == ".npz" or (len(path.parts) > 1 and path.parent.is_dir())
    agent = agents.load(path) if is_path else None
    env, env_kwargs = _environment(agent, env_id if agent else source, env_kwarg)
    out = out or Path(f"{env.rpartition(':')[2].replace('/', '-')}.gif")
    if out.suffix.lower() != ".gif":
        raise ValueError(f"The output is a GIF, so its name must end in .gif, unlike {out}.")
    with replacing(out, "wb") as file:
        shown = record_gif(
            agent, env, file, env_kwargs=env_kwargs, episodes=episodes, seed=seed, deterministic=deterministic
        )
    if as_json:
        print_json({"out": out, "env": env, **shown})
    else:
        print(f"Wrote {out}: {len(shown['rewards'])} episode(s), {shown['frames']} frames.")
