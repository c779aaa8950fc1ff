"""Gymnasium spaces: batches of their elements, flat features, and a form that a file can hold."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply ``function`` to the matching arrays of observations that may be dicts or tuples of arrays."""
    first = trees[0]
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*trees, strict=True))
    return function(*trees)


def batch_size(batch: Any) -> int:
    """The number of observations in a batch."""
    while isinstance(batch, Mapping | tuple):
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    return len(batch)


def _parts(space: Space) -> list[tuple[Any, Space]]:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    if isinstance(space, spaces.Tuple):
        return list(enumerate(space.spaces))
    raise ValueError(
        f"Observations in {space} cannot be flattened to a fixed number of features. "
        "Wrap the environment in gymnasium.wrappers.TransformObservation."
    )


def check_supported(observation_space: Space, action_space: Space) -> None:
    """Refuse spaces for which no policy here can act."""
    is_real = isinstance(action_space, spaces.Box) and np.issubdtype(action_space.dtype, np.floating)
    if not (is_real or isinstance(action_space, spaces.Discrete)):
        raise ValueError(
            f"Actions must be a Box of floats or Discrete, not {action_space}. "
            "Wrap the environment in gymnasium.wrappers.TransformAction."
        )
    if not isinstance(observation_space, _ARRAY_SPACES):
        for _, part in _parts(observation_space):
            check_supported(part, action_space)


def features(space: Space, batch: Any) -> np.ndarray:
    """A batch of observations as float32 rows, in the order of ``gymnasium.spaces.flatten``."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(batch, dtype=np.float32).reshape(len(batch), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        columns = np.reshape(batch, (len(batch), -1)) - np.ravel(space.start) + np.cumsum(sizes) - sizes
        one_hot = np.zeros((len(batch), sizes.sum()), dtype=np.float32)
        np.put_along_axis(one_hot, columns, 1.0, axis=1)
        return one_hot
    return np.hstack([features(part, batch[key]) for key, part in _parts(space)])


def as_batch(space: Space, observation: Any) -> tuple[Any, bool]:
    """Check one observation or a batch. Returns a batch, and whether it was a single observation."""
    if not isinstance(space, _ARRAY_SPACES):
        try:
            parts = {key: as_batch(part, observation[key]) for key, part in _parts(space)}
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"The observation does not have the parts of {space}.") from error
        batches = {key: batch for key, (batch, _) in parts.items()}
        single = all(one for _, one in parts.values())
        return (batches if isinstance(space, spaces.Dict) else tuple(batches.values())), single

    array = np.asarray(observation)
    single = array.shape == space.shape
    if not single and (array.ndim == 0 or array.shape[1:] != space.shape or len(array) == 0):
        raise ValueError(
            f"The agent takes observations of shape {space.shape}, or a batch of them, not {array.shape}."
        )
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError("An observation must hold finite numbers only.")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if ((array < space.start) | (array >= space.start + sizes) | (array % 1 != 0)).any():
            raise ValueError(f"The observation {observation!r} is outside {space}.")
        array = array.astype(np.int64)
    return (array[None] if single else array), single


def compatible(first: Space, second: Space) -> bool:
    """Whether a policy for one space can read the other. The bounds of a Box may differ."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape
    if isinstance(first, spaces.Dict | spaces.Tuple) and type(first) is type(second):
        ours, theirs = dict(_parts(first)), dict(_parts(second))
        return ours.keys() == theirs.keys() and all(compatible(ours[key], theirs[key]) for key in ours)
    return first == second


def encode(space: Space) -> dict[str, Any]:
    """The space as arrays and JSON values."""
    if isinstance(space, spaces.Box):
        return {"kind": "box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Discrete):
        return {"kind": "discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multi_discrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "multi_binary", "n": space.n}
    kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
    return {"kind": kind, "parts": [[key, encode(part)] for key, part in _parts(space)]}


def decode(stored: Mapping[str, Any]) -> Space:
    """The inverse of :func:`encode`."""
    match stored["kind"]:
        case "box":
            return spaces.Box(stored["low"], stored["high"], dtype=stored["low"].dtype)
        case "discrete":
            return spaces.Discrete(stored["n"], start=stored["start"])
        case "multi_discrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["nvec"].dtype, start=stored["start"])
        case "multi_binary":
            return spaces.MultiBinary(stored["n"])
        case "dict":
            return spaces.Dict([(key, decode(part)) for key, part in stored["parts"]])
        case "tuple":
            return spaces.Tuple([decode(part) for _, part in stored["parts"]])
    raise ValueError(f"unknown kind of space {stored['kind']!r}")
