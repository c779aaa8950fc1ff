"""What an environment declares, read through any wrappers: its cost limit, cost range and time limit.

An environment or a wrapper declares a limit with the attribute ``cost_limit``. It declares a range with the
attribute ``cost_range``, or, if the range depends on the time limit, with a method
``episode_cost_range(max_steps)``. The outermost declaration counts.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper

CostLimit: TypeAlias = float | dict[str, float]
CostRange: TypeAlias = tuple[float, float] | dict[str, tuple[float, float]]
_Answer = TypeVar("_Answer")

# Gymnasium's wrappers that take several steps for one, and the attribute that says how many.
_FRAME_SKIPS = {
    "MaxAndSkipObservation": "_skip",
    "AtariPreprocessing": "frame_skip",
    "RepeatAction": "num_repeats",
}


def layers(env: Any) -> list[Any]:
    """The wrappers of a single or vector environment from the outside in, and last the environment."""
    if not isinstance(env, gym.Env | VectorEnv):
        raise TypeError(f"Expected a Gymnasium environment or vector environment, not {env!r}.")
    found: list[Any] = [env]
    while isinstance(found[-1], gym.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def get_cost_limit(env: gym.Env | VectorEnv) -> CostLimit | None:
    """The bound on the expected total cost of an episode: a float, a dict by name, or ``None``."""
    stack = layers(env)
    for layer in stack:
        if hasattr(layer, "cost_limit"):
            return _plain_limit(layer.cost_limit)
    if isinstance(stack[-1], AsyncVectorEnv):
        declared = all(stack[-1].call("has_wrapper_attr", "cost_limit"))
        limits = [_plain_limit(limit) for limit in stack[-1].get_attr("cost_limit")] if declared else []
    else:
        limits = _ask_members(stack[-1], get_cost_limit)
    for limit in limits:
        if limit != limits[0]:
            raise ValueError(
                f"The sub-environments declare different cost limits, {limits[0]} and {limit}: give them one."
            )
    return limits[0] if limits else None


def get_cost_range(env: gym.Env | VectorEnv) -> CostRange | None:
    """Bounds ``(low, high)`` on any episode's total cost under the time limit in force, or a dict of them.

    It is ``None`` if no range is declared, if the total is unbounded, or if a frame-skipping wrapper drops
    some of the costs.
    """
    stack = layers(env)
    for layer in stack:
        if _frame_skip(layer) > 1:
            return None
        if hasattr(layer, "episode_cost_range"):
            return layer.episode_cost_range(get_time_limit(env))
        if hasattr(layer, "cost_range"):
            return hull([layer.cost_range])
        if hasattr(layer, "cost_limit") and layer is not stack[-1]:
            return None  # a wrapper with a limit of its own may have a cost of its own too
    return hull(_ask_members(stack[-1], get_cost_range))


def get_cost_dropper(env: gym.Env | VectorEnv) -> str | None:
    """The name of a frame-skipping wrapper that passes on only the last of several steps' costs, if any."""
    relays, stack = cost_relays(env), layers(env)
    for wrapper in relays:
        if _frame_skip(wrapper) > 1:
            return type(wrapper).__name__
    members = _ask_members(stack[-1], get_cost_dropper) if len(relays) == len(stack) - 1 else []
    return next(filter(None, members), None)


def cost_relays(env: gym.Env | VectorEnv) -> list[Any]:
    """The wrappers that the cost passes through, from the outside in to the layer that works it out.

    Such a layer declares a cost range, and does not say with ``relays_cost = True`` that it only hands on a
    cost from below.
    """

    def relays(wrapper: Any) -> bool:
        declares = hasattr(wrapper, "episode_cost_range") or hasattr(wrapper, "cost_range")
        return not declares or getattr(wrapper, "relays_cost", False) or _frame_skip(wrapper) > 1

    return list(takewhile(relays, layers(env)[:-1]))


def get_time_limit(env: gym.Env | VectorEnv) -> int | None:
    """The most steps that an episode can have, or ``None`` if nothing truncates it."""
    *wrappers, base = layers(env)
    limit = None
    if members := _ask_members(base, get_time_limit):
        limit = None if None in members else max(filter(None, members))
    elif isinstance(base, VectorEnv):  # a native vector environment truncates by itself
        limit = getattr(base, "max_episode_steps", base.spec.max_episode_steps if base.spec else None)
        limit = limit if limit is not None and limit > 0 else None
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            limit = min(wrapper._max_episode_steps, limit or wrapper._max_episode_steps)
        elif limit is not None:
            limit = -(-limit // getattr(wrapper, "shortest_hold", _frame_skip(wrapper)))
    return limit


def get_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """When a vector environment resets a sub-environment whose episode has ended.

    The attribute ``autoreset_mode`` counts before ``metadata``, which in Gymnasium 1.1.0 all vector
    environments of one task share. A wrapper that changes the mode says so in its own ``metadata``.
    """
    outer, inner = (
        AutoresetMode(layer.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        for layer in (env, env.unwrapped)
    )
    if outer is not inner and "autoreset_mode" in env.metadata:
        return outer
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", inner))


def _frame_skip(layer: Any) -> int:
    for kind in type(layer).__mro__:
        if kind.__name__ in _FRAME_SKIPS:
            return int(getattr(layer, _FRAME_SKIPS[kind.__name__], 1))
    return 1


def _ask_members(base: Any, question: Callable[[gym.Env], _Answer]) -> list[_Answer]:
    """The answer for each environment that a synchronous or asynchronous vector environment is made of."""
    if isinstance(base, SyncVectorEnv):
        return [question(member) for member in base.envs]
    answers = []
    if isinstance(base, AsyncVectorEnv):
        for make in base.env_fns:  # the wrappers in another process cannot be walked, so ask a twin
            with closing(make()) as twin:
                answers.append(question(twin))
    return answers


def _plain_limit(limit: Any) -> CostLimit | None:
    if isinstance(limit, Mapping):
        return {name: float(value) for name, value in limit.items()}
    return None if limit is None else float(limit)


def hull(ranges: list[Any]) -> Any:
    """The narrowest range that holds all of ``ranges``, name by name if they are dicts."""
    if not ranges or any(each is None for each in ranges):
        return None
    if isinstance(ranges[0], Mapping):
        hulls = {name: hull([each.get(name) for each in ranges]) for name in ranges[0]}
        return {name: hull for name, hull in hulls.items() if hull is not None} or None
    return float(min(low for low, _ in ranges)), float(max(high for _, high in ranges))
