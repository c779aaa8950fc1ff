"""Call one Gymnasium environment, and name the cause and the remedy where it breaks the contract.

Simulators reuse their buffers, and some change the action in place. So whatever is kept of a step is copied
here, before anything else can change it.
"""

import copy
import math
import struct
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv, VectorEnv

from agents.base import spaces
from safe_envs.limits import layers

Info = dict[str, Any]

_RESET = "reset must take seed= and options=, and return (observation, info)"
_STEP = "step must return (observation, reward, terminated, truncated, info)"
_OLD_API = "If it was written for the old Gym API, change that, or convert it with Shimmy."
_SIX_VALUES = 'If the third is a cost, put it in info["cost"], or use safe_envs.wrappers.FromSafetyGymnasium.'
_SEQUENCES, _MAPPINGS = (tuple, list), (dict, Mapping)  # A dict is far quicker to test for.
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_FEW = 128
"""Up to so many numbers are checked faster by Python than by NumPy."""
_IMMUTABLE = (float, int, str, bytes, type(None), np.generic)


class MissingMaskError(ValueError):
    """An environment was asked for action masks, and has none."""


def missing_mask() -> MissingMaskError:
    """Return that error, with its remedy."""
    return MissingMaskError(
        'Action masks were asked for, but the environment has neither info["action_mask"] at every reset '
        "and step nor a method action_masks(). Give it one of them, or leave action_masks off."
    )


def missing_cost(key: str) -> ValueError:
    """Return the error for an ``info`` that lacks a cost."""
    return ValueError(
        f'The environment does not report info["{key}"] at every step, so no limit on it can be kept. '
        "Wrap it in safe_envs.CMDPWrapper to give it a cost, or pass cost_limit=None."
    )


class NotFiniteError(ValueError):
    """The environment returned NaN or an infinity."""


def not_finite(array: np.ndarray, name: str) -> NotFiniteError:
    """Return the error for one observation, reward or cost that holds NaN or an infinity."""
    place = np.argwhere(~np.isfinite(array))[0].tolist()
    value = array[tuple(place)]
    remedy = "End an episode, with its cost, before the simulation diverges."
    if not np.isnan(value):
        remedy = f"Report a large finite number in its place. {remedy}"
    return NotFiniteError(
        f"The environment returned {'NaN' if np.isnan(value) else value} as {name}{place or ''}. A cost "
        f"that compares NaN with anything is 0, so no figure from here would be true. {remedy}"
    )


def read_number(value: object, name: str) -> float:
    """Return a reward or a cost as a finite float. An array with one entry counts as a number."""
    if not isinstance(value, float):
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise ValueError(f"In step, {name} must be a number, not {value!r}. Return one float.")
        value = float(array.item())
    if not math.isfinite(value):
        raise not_finite(np.array(value), name)
    return value


def read_cost(info: Info, key: str) -> float:
    """Return the cost under ``key`` in one step's ``info``."""
    if key not in info:
        raise missing_cost(key)
    cost = info[key]
    return cost if isinstance(cost, float) and math.isfinite(cost) else read_number(cost, f'info["{key}"]')


def checked_copy(space: Space, observation: Any, name: str = "observation") -> Any:
    """Return a copy of one observation, after checking its parts, its shapes and that it is finite.

    Values are neither cast nor compared with the space's bounds: a policy sees them as they are.
    """
    if isinstance(space, spaces.ARRAY_SPACES):
        array = np.array(observation)
        if array.shape != space.shape or array.dtype.kind not in "biuf":
            found = f"shape {array.shape}" if array.dtype.kind in "biuf" else repr(observation)
            raise ValueError(
                f"The environment's {name} has {found}, but its observation_space says numbers of shape "
                f"{space.shape}. Make the two agree."
            )
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise not_finite(array, name)
        return array
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return copy.deepcopy(observation)
    parts = {}
    for key, part in spaces.parts(space):
        try:
            value = observation[key]
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(
                f"The environment's {name} has no part {key!r}, as its observation_space says. "
                "Make the two agree."
            ) from error
        parts[key] = checked_copy(part, value, f"{name}[{key!r}]")
    return parts if isinstance(space, gym.spaces.Dict) else tuple(parts.values())


class Snapshots:
    """Takes checked copies of observations, and gives them back one by one or stacked.

    Most simulators return a few floats in an array, or in a dict of arrays. Where the first step does, later
    observations of that form are kept as bytes, which are several times quicker to copy, check and stack.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._fields: list[tuple[Any, tuple[int, ...], np.dtype]] | None = None
        self._is_dict = isinstance(space, gym.spaces.Dict)

    def _read_form(self, copied: Any) -> None:
        arrays = copied if self._is_dict else {None: copied}
        self._fields = []
        are_floats = all(type(x) is np.ndarray and x.dtype in _FLOATS for x in arrays.values())
        is_declared = all(isinstance(leaf, spaces.ARRAY_SPACES) for _, leaf in spaces.leaves(self._space))
        if is_declared and are_floats and 0 < sum(x.size for x in arrays.values()) <= _FEW:
            self._fields = [(key, x.shape, x.dtype) for key, x in arrays.items()]
            self._format = "=" + "".join(f"{x.size}{x.dtype.char}" for x in arrays.values())
            self._record = np.dtype([("", dtype, shape) for _, shape, dtype in self._fields])

    def take(self, observation: Any, from_reset: bool = False) -> Any:
        """Return a snapshot of an observation, which passes the checks of :func:`checked_copy`."""
        if self._fields and (is_dict := type(observation) is dict) is self._is_dict:
            data = b""
            for key, shape, dtype in self._fields:
                array = observation.get(key) if is_dict else observation
                if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                    break
                data += array.tobytes()
            else:
                if math.isfinite(sum(struct.unpack(self._format, data))):
                    return data
        copied = checked_copy(self._space, observation)
        if self._fields is None and not from_reset:  # A reset often has another dtype than the steps.
            self._read_form(copied)
        return copied

    def observation(self, snapshot: Any) -> Any:
        """Return the observation of a snapshot."""
        is_packed = self._fields and type(snapshot) is bytes
        return spaces.first_row(self._unpack([snapshot])) if is_packed else snapshot

    def stack(self, snapshots: Sequence[Any]) -> Any:
        """Return the observations of several snapshots as a batch."""
        if not (self._fields and snapshots):
            return spaces.stack(self._space, snapshots)
        runs = [
            self._unpack(run) if kind is bytes else spaces.stack(self._space, list(run))
            for kind, run in groupby(snapshots, type)
        ]
        return spaces.map_leaves(lambda *parts: np.concatenate(parts), *runs) if runs[1:] else runs[0]

    def _unpack(self, snapshots: Iterable[bytes]) -> Any:
        records = np.frombuffer(b"".join(snapshots), self._record)
        arrays = {key: records[f"f{i}"].copy() for i, (key, _, _) in enumerate(self._fields or ())}
        return arrays if self._is_dict else arrays[None]


def copy_info(info: Mapping[str, Any], env: gym.Env | VectorEnv) -> Info:
    """Return a deep copy of ``info``. The environment itself, and what cannot be copied, stay as they are."""
    copied = dict(info)
    for key, value in copied.items():
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            copied[key] = value.copy()
        elif not isinstance(value, _IMMUTABLE):
            with suppress(TypeError):  # It holds a lock, a socket or the like.
                copied[key] = copy.deepcopy(value, {id(layer): layer for layer in layers(env)})
    return copied


def _explain(error: Exception, method: str, contract: str) -> None:
    """Raise the contract if ``error`` shows that the environment, perhaps under wrappers, breaks it."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    in_wrapper = frame.f_code.co_name == method and isinstance(frame.f_locals.get("self"), gym.Wrapper)
    wrong_signature = f"{method}() got an unexpected keyword argument" in str(error)
    if wrong_signature or (in_wrapper and "unpack" in str(error)):
        raise ValueError(f"The environment's {contract} ({error}). {_OLD_API}") from error


def _wrong_result(contract: str, result: object) -> ValueError:
    if not isinstance(result, tuple | list):
        return ValueError(f"The environment's {contract}, not one {type(result).__name__}. {_OLD_API}")
    found = ", ".join(type(part).__name__ for part in result)
    remedy = _SIX_VALUES if len(result) == 6 else _OLD_API
    return ValueError(f"The environment's {contract}, not these {len(result)} values: {found}. {remedy}")


class Simulator:
    """One environment, checked against Gymnasium's contract at every call.

    Attributes:
        snapshots: What takes the checked copies of its observations.
        snapshot: That of the latest observation.
        info: The latest ``info``, which the environment may still change.
    """

    def __init__(self, env: gym.Env, snapshots: Snapshots | None = None) -> None:
        self.env: Any = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.snapshots = snapshots or Snapshots(env.observation_space)
        self.snapshot: Any = None
        self.info: Info = {}

    @property
    def observation(self) -> Any:
        """A checked copy of the latest observation."""
        return self.snapshots.observation(self.snapshot)

    def reset(self, seed: int | None) -> Any:
        """Start an episode, and return the observation as the environment did."""
        try:
            result = self.env.reset(seed=seed)
        except (TypeError, ValueError) as error:
            _explain(error, "reset", _RESET)
            raise
        if not (isinstance(result, _SEQUENCES) and len(result) == 2 and isinstance(result[1], _MAPPINGS)):
            raise _wrong_result(_RESET, result)
        observation, self.info = result
        self.snapshot = self.snapshots.take(observation, from_reset=True)
        return observation

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        """Return the observation as the environment did, the reward, ``terminated`` and ``truncated``."""
        try:
            result = self.env.step(action)
        except (TypeError, ValueError) as error:
            _explain(error, "step", _STEP)
            raise
        if not (isinstance(result, _SEQUENCES) and len(result) == 5 and isinstance(result[4], _MAPPINGS)):
            raise _wrong_result(_STEP, result)
        observation, reward, terminated, truncated, self.info = result
        self.snapshot = self.snapshots.take(observation)
        if not (isinstance(reward, float) and math.isfinite(reward)):
            reward = read_number(reward, "the reward")
        return observation, reward, bool(terminated), bool(truncated)

    def action_mask(self) -> Any:
        """Return the present action mask, as the environment gives it."""
        if "action_mask" in self.info:
            return self.info["action_mask"]
        if self.env.has_wrapper_attr("action_masks"):
            return self.env.get_wrapper_attr("action_masks")()
        raise missing_mask()


def takes_wide_seeds(env: gym.Env | VectorEnv, options: Any = None) -> bool:
    """Return whether ``reset`` takes 63-bit seeds. One that calls ``RandomState(seed)`` does not."""
    try:
        env.reset(seed=2**62, options=options)
    except Exception:  # An error that has another cause comes again at the next reset.
        return False
    return True


def updating_normalizers(env: gym.Env | VectorEnv) -> list[Any]:
    """Return the wrappers that update running statistics, such as Gymnasium's ``NormalizeObservation``."""
    stack = layers(env)
    members = stack[-1].envs if isinstance(stack[-1], SyncVectorEnv) else []
    found = [layer for layer in stack if getattr(layer, "update_running_mean", False) is True]
    return found + [layer for member in members for layer in updating_normalizers(member)]


@contextmanager
def frozen_normalizers(*envs: gym.Env | VectorEnv) -> Iterator[None]:
    """Stop the environments' normalising wrappers from updating their statistics, until the block ends."""
    with ExitStack() as stack:
        for env in envs:
            for wrapper in updating_normalizers(env):
                wrapper.update_running_mean = False
                stack.callback(setattr, wrapper, "update_running_mean", True)
        yield
