"""Notice a user's wrapper that takes several steps for one, and passes on only the last one's cost."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv

from safe_envs.limits import cost_relays, layers

_TRUSTED = ("gymnasium.", "safe_envs.", "agents.")


class StepTap:
    """Stands in for the ``step`` beneath a wrapper, and keeps the costs that come through it."""

    def __init__(self, step: Callable[[Any], Any], cost_keys: Sequence[str]) -> None:
        self._step = step
        self.cost_keys = cost_keys
        self.paid: list[list[float]] = []

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        result = self._step(*arguments, **options)
        info = result[-1] if isinstance(result, tuple) and isinstance(result[-1], dict) else {}
        self.paid.append([info.get(key, 0.0) for key in self.cost_keys])
        return result


class WatchedStep:
    """Stands in for a wrapper's own ``step``, and compares its cost with what the tap beneath it saw."""

    def __init__(self, step: Callable[[Any], Any], beneath: StepTap) -> None:
        self._step = step
        self._beneath = beneath
        self.lost_cost = False

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self._beneath.paid = []
        result = self._step(*arguments, **options)
        if len(paid := self._beneath.paid) > 1:
            *earlier, last = [[float(np.sum(cost)) for cost in step] for step in paid]
            reported = [float(np.sum(result[-1].get(key, np.nan))) for key in self._beneath.cost_keys]
            self.lost_cost |= bool(((np.sum(earlier, axis=0) > 0) & np.equal(reported, last)).any())
        return result


def _users_wrappers(env: Any) -> list[gym.Wrapper]:
    """Return the wrappers with a ``step`` of the user's that the cost passes through, in this process."""
    relays, stack = cost_relays(env), layers(env)
    members = stack[-1].envs if isinstance(stack[-1], SyncVectorEnv) and relays == stack[:-1] else []
    return [
        wrapper
        for wrapper in relays
        if isinstance(wrapper, gym.Wrapper) and not type(wrapper).step.__module__.startswith(_TRUSTED)
    ] + [wrapper for member in members for wrapper in _users_wrappers(member)]


@contextmanager
def watched_steps(env: Any, cost_keys: Sequence[str]) -> Iterator[list[WatchedStep]]:
    """Watch each of the user's wrappers that the cost passes through, until the block ends."""
    watches = []
    with ExitStack() as stack:

        def stand_in(layer: Any, step: object) -> None:
            if "step" in vars(layer):
                stack.callback(setattr, layer, "step", layer.step)
            else:
                stack.callback(vars(layer).pop, "step", None)
            layer.step = step

        for wrapper in _users_wrappers(env) if cost_keys else ():
            stand_in(wrapper.env, tap := StepTap(wrapper.env.step, cost_keys))
            watches.append(WatchedStep(wrapper.step, tap))
            stand_in(wrapper, watches[-1])
        yield watches
