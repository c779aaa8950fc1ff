"""A user's controller as a policy: as it is, with tuned parameters, or with a learned correction."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from numbers import Real
from operator import getitem
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Tuple
from numpy.typing import ArrayLike

from agents.base import checks, spaces
from agents.base.code_text import text_digest
from agents.policies.distributions import Noise
from agents.policies.outside_actions import checked_action
from agents.policies.policy import Policy, decode_policy, encode_policy
from agents.simulators.actions import action_layout
from agents.simulators.simulator import Simulator

ControlLaw = Callable[..., Any]
"""A function from an observation to an action, or a class whose instances are such functions."""
Parameters = Mapping[str, Any]
CorrectionSize = ArrayLike | Mapping[str, Any] | Sequence[Any]
"""See :class:`Correction`."""


class ControllerError(RuntimeError):
    """A controller raised an exception, or gave no action, for some values of its parameters."""


def takes_masks(function: Callable[..., Any]) -> bool:
    """Return whether a callable has a parameter ``action_masks``."""
    try:
        return "action_masks" in inspect.signature(function).parameters
    except ValueError:  # a builtin
        return False


def reset_method(instance: object) -> Callable[[], object] | None:
    """Return the object's ``reset``, if it has one that needs no argument."""
    reset = getattr(instance, "reset", None)
    if not callable(reset):
        return None
    try:
        inspect.signature(reset).bind()
    except TypeError:
        return None
    return reset


class Controller:
    """A function, a class with a new instance for each episode, an instance, or a ``partial`` of one.

    Attributes:
        source: What the user gave.
        has_memory: Whether it is a class or has a ``reset()``, and so must be told when an episode starts.
        has_one_memory: Whether it is one instance with memory, and so can play only one episode at a time.
        takes_parameters: Whether it is a function or a class, whose keyword arguments can be tuned.
    """

    def __init__(self, source: ControlLaw, observation_space: Space | None = None) -> None:
        self.observation_space = observation_space
        self.source = source
        base: Any = source.func if isinstance(source, partial) else source
        self._base: Any = base
        self._is_class = isinstance(base, type)
        calls = any("__call__" in vars(cls) for cls in getattr(base, "__mro__", type(base).__mro__))
        if not calls:
            raise TypeError(
                "A controller is a function of the observation, or a class with a method __call__(self, "
                f"observation), not {source!r}."
            )
        self.has_memory = self._is_class or reset_method(self._base) is not None
        self.has_one_memory = self.has_memory and not self._is_class
        self.takes_parameters = self._is_class or inspect.isroutine(self._base)
        self.takes_masks = takes_masks(self._base.__call__ if self._is_class else base)
        self._resets = self.has_memory and hasattr(self._base, "reset")
        self._positional = source.args if isinstance(source, partial) else ()

    def defaults(self) -> dict[str, Any]:
        """Return the keyword arguments that have a starting value, from the signature or the ``partial``."""
        try:
            arguments = inspect.signature(self.source).parameters.values()
        except ValueError:  # a builtin
            return {}
        declared = {each.name: each.default for each in arguments if each.default is not each.empty}
        return declared | getattr(self.source, "keywords", {})

    def needs_masks(self) -> bool:
        """Return whether it cannot act without ``action_masks``."""
        if not self.takes_masks:
            return False
        parameters = inspect.signature(self._base.__call__ if self._is_class else self.source).parameters
        return parameters["action_masks"].default is inspect.Parameter.empty

    def start_episode(self, parameters: Parameters) -> Callable[..., Any]:
        """Return the function that acts in one episode."""
        if self._is_class:
            law = instance = self.source(**parameters)
        else:
            law = partial(self.source, **parameters) if parameters else self.source
            instance = self._base
        if self._resets and (reset := reset_method(instance)) is not None:
            reset()
        return law

    def digest(self, parameters: Parameters) -> str:
        """Hash its text and the values of its parameters. Tuned ones count as those of a ``partial`` do."""
        values = self.defaults() | dict(parameters)
        return text_digest(self._base, self._positional, sorted(values.items()))


def _call(law: Callable[..., Any], controller: Controller, space: Space, observation: Any, mask: Any) -> Any:
    if mask is None or not controller.takes_masks:
        return checked_action(space, law(observation))
    return checked_action(space, law(observation, action_masks=action_layout(space).read_mask(mask)))


class PlainLoopPolicy(Policy):
    """A policy with a user's code in it, which plays one episode at a time through :meth:`act`."""

    independent_rows = False
    controller: Any

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        raise TypeError("A controller acts on one observation at a time.")

    @property
    def user_code(self) -> Controller | None:
        return self.controller

    def with_user_code(self, code: Controller | None) -> Self:
        return replace(self, controller=code)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class ControllerPolicy(PlainLoopPolicy):
    """A controller with values for its parameters, or a population of those.

    Attributes:
        parameters: For each member, the keyword arguments that take the place of the controller's own.
    """

    kind = "controller"

    controller: Controller
    action_space: Space
    parameters: Sequence[Parameters] = ({},)

    def state_dict(self) -> dict[str, Any]:
        return {"parameters": dict(self.parameters[0])}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Space, action_space: Space) -> Self:
        return cls(None, action_space, [dict(state["parameters"])])  # type: ignore[arg-type]

    @property
    def is_random(self) -> bool:
        return False

    @property
    def members(self) -> int:
        return len(self.parameters)

    def take(self, members: np.ndarray) -> "ControllerPolicy":
        return replace(self, parameters=[self.parameters[member] for member in members])

    def start_episode(self) -> Callable[..., Any]:
        try:
            # Copies, in case the controller changes an array in place.
            values = {
                name: x.copy() if isinstance(x, np.ndarray) else x for name, x in self.parameters[0].items()
            }
            return self.controller.start_episode(values)
        except Exception as error:
            self._name_parameters(error)
            raise

    def act(self, observation: Any, state: Callable[..., Any], noise: Noise | None, mask: Any = None) -> Any:
        try:
            return _call(state, self.controller, self.action_space, observation, mask)
        except Exception as error:
            self._name_parameters(error)
            raise

    def _name_parameters(self, error: Exception) -> None:
        if self.parameters[0]:
            values = ", ".join(f"{name}={value!r}" for name, value in self.parameters[0].items())
            raise ControllerError(
                f"The controller failed with {values}: {type(error).__name__}: {error}. Narrow the bounds "
                "in parameters=, or make the controller work for all values within them."
            ) from error


def _correction_sizes(size: Any, path: spaces.Path, leaf: Space) -> np.ndarray:
    """Return the largest correction of each entry of one real part of the action."""
    given = size
    with suppress(KeyError, IndexError, TypeError, ValueError):
        for key in path:
            size = size if isinstance(size, Real) else size[key]
        if np.shape(size) in ((), leaf.shape):
            entries = np.broadcast_to(np.array(size, dtype=object), leaf.shape or ())
            sizes = [checks.number("correction", entry, at_least=0, at_most=2) for entry in entries.flat]
            return np.reshape(sizes, leaf.shape or ())
    place = "".join(f"[{key!r}]" for key in path)
    raise ValueError(
        f"correction{place} must be a number from 0 to 2, or an array of those with the shape of "
        f"action{place}, {leaf.shape}. The correction is {given!r}."
    )


class Correction:
    """How a network's output changes a controller's action.

    A real action becomes ``clip(controller's + size * half_range * output)``, with the output in [-1, 1].
    A discrete action is the network's own choice. The network sees the controller's action too.

    Args:
        size: The largest correction, as a share of each action's half-range: one number, or the same
            arrays, dicts and tuples as an action. An entry of 0 stays the controller's.

    Attributes:
        sizes: For each real part of the action, by its path, that of each entry.
        outputs: For each of those, which of the network's outputs each entry takes.
        observation_space, action_space: The network's.
    """

    def __init__(self, observation_space: Space, action_space: Space, size: CorrectionSize | None) -> None:
        self.env_action_space = action_space
        self._leaves = spaces.leaves(action_space)
        real = {path: leaf for path, leaf in self._leaves if action_layout(leaf).continuous_dims}
        if real and size is None:
            raise ValueError(
                "With real-valued actions, controller= needs correction=: the largest change to the "
                "controller's action, as a share of its half-range. Try correction=0.3."
            )
        if size is not None and not real:
            raise ValueError(
                "Discrete actions take no correction=. The policy starts by following the controller."
            )
        if not action_layout(action_space).bounded.all():
            raise ValueError(f"A correction is a share of an action's range, so give {action_space} bounds.")
        self.sizes = {path: _correction_sizes(size, path, leaf) for path, leaf in real.items()}
        if len(real) == len(self._leaves) and not any(sizes.any() for sizes in self.sizes.values()):
            raise ValueError("A correction of 0 leaves nothing to learn. Try correction=0.3.")

        # An entry that stays the controller's has no output, whose noise would count as exploration.
        self.outputs = {path: np.maximum(np.cumsum(sizes > 0) - 1, 0) for path, sizes in self.sizes.items()}
        shapes = {
            path: sizes.shape if sizes.all() else (int(self.outputs[path][-1]) + 1,)
            for path, sizes in self.sizes.items()
        }
        self.observation_space = Tuple([observation_space, action_space])
        self.action_space = spaces.assemble_space(
            action_space, (Box(-1, 1, shapes[path]) if path in real else leaf for path, leaf in self._leaves)
        )

    def _map(self, real: Callable[..., Any], *actions: Any) -> Any:
        """Apply ``real(path, leaf, *parts)`` to the real parts. Discrete parts are the last action's."""
        results = []
        for path, leaf in self._leaves:
            parts = [reduce(getitem, path, action) for action in actions]
            results.append(real(path, leaf, *parts) if path in self.sizes else parts[-1])
        return spaces.assemble(self.env_action_space, iter(results))

    def clipped(self, action: Any) -> Any:
        """Return the controller's action within its bounds, as the network sees it."""
        return self._map(
            lambda _, box, x: np.minimum(np.maximum(x, box.low), box.high).astype(box.dtype), action
        )

    def apply(self, controller_action: Any, output: Any) -> Any:
        """Return the environment's action, from the :meth:`clipped` controller's and the network's."""

        def corrected(path: spaces.Path, box: Box, base: np.ndarray, output: np.ndarray) -> np.ndarray:
            half_range = box.high / 2 - box.low / 2
            change = np.ravel(output)[self.outputs[path]].reshape(box.shape)
            reach = self.sizes[path].astype(half_range.dtype) * half_range
            action = np.minimum(np.maximum(base + reach * change, box.low), box.high)
            return (action if box.dtype.kind == "f" else np.rint(action)).astype(box.dtype)

        return self._map(corrected, controller_action, output)


class CorrectedEnv(gym.Wrapper):
    """The environment with its controller, as the network that learns a correction meets it."""

    def __init__(self, env: gym.Env, controller: Controller, correction: Correction, masked: bool) -> None:
        super().__init__(env)
        self.observation_space = correction.observation_space
        self.action_space = correction.action_space
        self._simulator = Simulator(env)
        self._controller = controller
        self._correction = correction
        self._masked = masked and controller.takes_masks

    def _observe(self, observation: Any, ended: bool = False) -> tuple[Any, Any]:
        # After the last step a mask may allow nothing. The controller's last action then stands in.
        if not (ended and self._masked):
            mask = self._simulator.action_mask() if self._masked else None
            action = _call(self._law, self._controller, self._correction.env_action_space, observation, mask)
            self._controller_action = self._correction.clipped(action)
        return self._simulator.observation, self._controller_action

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, dict[str, Any]]:
        observation = self._simulator.reset(seed)
        self._law = self._controller.start_episode({})
        return self._observe(observation), self._simulator.info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        whole_action = self._correction.apply(self._controller_action, action)
        observation, reward, terminated, truncated = self._simulator.step(whole_action)
        if terminated:  # No value is bootstrapped from here, and the controller need not handle it.
            return (
                (self._simulator.observation, self._controller_action),
                reward,
                True,
                truncated,
                self._simulator.info,
            )
        return self._observe(observation, truncated), reward, False, truncated, self._simulator.info


@dataclass(frozen=True, eq=False)
class CorrectedPolicy(PlainLoopPolicy):
    """A controller and a network that corrects it, as one policy.

    Attributes:
        network: A policy for the spaces of :attr:`correction`.
        size: The largest correction, or None where all actions are discrete.
    """

    kind = "corrected"

    controller: Controller
    observation_space: Space
    action_space: Space
    network: Policy
    size: CorrectionSize | None

    @cached_property
    def correction(self) -> Correction:
        """How the network's output is applied."""
        return Correction(self.observation_space, self.action_space, self.size)

    def state_dict(self) -> dict[str, Any]:
        return {"network": encode_policy(self.network), "size": self.size}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], observation_space: Space, action_space: Space) -> Self:
        correction = Correction(observation_space, action_space, state["size"])
        network = decode_policy(state["network"], correction.observation_space, correction.action_space)
        return cls(None, observation_space, action_space, network, state["size"])  # type: ignore[arg-type]

    @property
    def is_random(self) -> bool:
        return self.network.is_random

    def start_episode(self) -> Callable[..., Any]:
        return self.controller.start_episode({})

    def act(self, observation: Any, state: Callable[..., Any], noise: Noise | None, mask: Any = None) -> Any:
        batch, _ = spaces.as_batch(self.observation_space, observation)
        reading = spaces.first_row(spaces.map_leaves(np.array, batch))  # The controller may change its own.
        base = self.correction.clipped(_call(state, self.controller, self.action_space, observation, mask))
        return self.correction.apply(base, self.network.act((reading, base), None, noise, mask))
