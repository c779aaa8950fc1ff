"""The public surface as a flat list. `python -m tests.surface` prints it."""

import dataclasses
import importlib
import inspect

import typer

MODULES = [
    "safe_envs",
    "safe_envs.wrappers",
    "safe_envs.tabular",
    "safe_envs.car",
    "safe_envs.lake",
    "agents",
    *(f"agents.{name}" for name in ("baselines", "benchmark", "cce", "cli", "evaluation", "exact", "vpg")),
]
DOCUMENTED_IMPORTS = {
    "agents.core.agent": ["Agent"],
    "agents.core.learner": ["Learner"],
    "agents.core.policies": ["TablePolicy"],
    "agents.core.sampler": ["draw_seeds"],
}


def arguments(path, function):
    """Each argument by name, and by place where it may be given by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return
    for place, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        yield f"{path}({parameter.name}=)"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{path}({parameter.name} at {place})"
        if parameter.default is not parameter.empty:
            yield f"{path}({parameter.name} optional)"


def members(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(("agents", "safe_envs"))]
    yield from arguments(path, cls)
    if hasattr(cls, "settings_type"):  # an agent passes other arguments on, to its base and its settings
        yield from arguments(path, importlib.import_module("agents.core.agent").Agent)
        yield from (f"{path}({field.name}=)" for field in dataclasses.fields(cls.settings_type))
        yield from (f"{path}(preset={name!r})" for name in cls.presets)
    if dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls))
    for name in {name for base in ours for name in vars(base) if not name.startswith("_")}:
        yield f"{path}.{name}"
        if inspect.isroutine(member := getattr(cls, name, None)):
            yield from arguments(f"{path}.{name}", member)


def surface():
    import gymnasium as gym
    from gymnasium.envs.registration import load_env_creator

    import safe_envs
    from agents.catalog import AGENTS
    from agents.cli import app

    names = {module: getattr(importlib.import_module(module), "__all__", []) for module in MODULES}
    for module, listed in (names | DOCUMENTED_IMPORTS).items():
        for name in listed:
            path, value = f"{module}.{name}", getattr(importlib.import_module(module), name)
            yield path
            if callable(value):
                yield from members(path, value) if inspect.isclass(value) else arguments(path, value)
    for env_id in safe_envs.ENV_IDS:
        spec = gym.spec(env_id)
        yield f"{env_id} lasts {spec.max_episode_steps} steps, under a limit of {spec.kwargs['cost_limit']}"
        yield from (line for line in arguments(env_id, load_env_creator(spec.entry_point)) if "=" in line)
    yield from (f"agent {name}" for name in AGENTS)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"safe-envs {name}"
        yield from (
            f"safe-envs {name} {flag}" for option in command.params for flag in option.opts if "-" in flag
        )


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
