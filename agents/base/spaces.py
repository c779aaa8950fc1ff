"""Gymnasium spaces: batches of their elements, flat features, and a form that a file can hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem, itemgetter
from typing import Any

import numpy as np
from gymnasium import Space, spaces

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

#: The keys and positions that lead to an array within Dicts and Tuples.
Path = tuple[str | int, ...]


def map_leaves(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply ``function`` to the matching arrays of observations that may be dicts or tuples of arrays."""
    first = trees[0]
    if isinstance(first, np.ndarray):  # the usual case, and far quicker to test than Mapping
        return function(*trees)
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *[tree[key] for tree in trees]) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *group) for group in zip(*trees, strict=True))
    return function(*trees)


def batch_size(batch: Any) -> int:
    """Return the number of observations in a batch."""
    while isinstance(batch, Mapping | tuple):
        batch = next(iter(batch.values())) if isinstance(batch, Mapping) else batch[0]
    return len(batch)


def first_row(batch: Any) -> Any:
    """Return the first observation or action of a batch."""
    return batch[0] if isinstance(batch, np.ndarray) else map_leaves(itemgetter(0), batch)


def stack(space: Space, values: Sequence[Any]) -> Any:
    """Return several elements of a space as a batch, in their own dtype. Text and the like stay objects."""
    if isinstance(space, ARRAY_SPACES):
        return np.array(values)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        stacked = {key: stack(part, [value[key] for value in values]) for key, part in parts(space)}
        return stacked if isinstance(space, spaces.Dict) else tuple(stacked.values())
    return np.fromiter(values, dtype=object, count=len(values))


def parts(space: Space) -> list[tuple[Any, Space]]:
    """Return the keys and spaces of a Dict, or the positions and spaces of a Tuple."""
    if isinstance(space, spaces.Dict):
        return list(space.spaces.items())
    assert isinstance(space, spaces.Tuple)
    return list(enumerate(space.spaces))


def leaves(space: Space, path: Path = ()) -> list[tuple[Path, Space]]:
    """Return the spaces within nested Dicts and Tuples, and their paths, in the order of ``flatten``."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(path, space)]
    return [leaf for key, part in parts(space) for leaf in leaves(part, (*path, key))]


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """Build the space's dicts and tuples around one value for each of its :func:`leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values) for part in space.spaces)
    return next(values)


def assemble_space(space: Space, new_leaves: Iterator[Space]) -> Space:
    """Return the Dicts and Tuples of the space around other :func:`leaves`."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, assemble_space(part, new_leaves)) for key, part in parts(space)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([assemble_space(part, new_leaves) for part in space.spaces])
    return next(new_leaves)


def check_actions(space: Space) -> None:
    """Refuse an action space that is not made of arrays of a fixed size."""
    found = [leaf for _, leaf in leaves(space)]
    if not found or not all(isinstance(leaf, ARRAY_SPACES) and 0 not in (leaf.shape or ()) for leaf in found):
        raise ValueError(
            "Actions must be a Box, Discrete, MultiDiscrete or MultiBinary that is not empty, or Dicts and "
            f"Tuples of these, not {space}. Wrap the environment in gymnasium.wrappers.TransformAction."
        )


def check_supported(observation_space: Space, action_space: Space) -> None:
    """Refuse spaces for which no policy here can act."""
    check_actions(action_space)
    for _, leaf in leaves(observation_space) or [((), observation_space)]:
        if not isinstance(leaf, ARRAY_SPACES):
            raise ValueError(
                f"Observations in {leaf} cannot be flattened to a fixed number of features. "
                "Wrap the environment in gymnasium.wrappers.TransformObservation."
            )


def feature_dtype(space: Space) -> type[np.floating]:
    """float32 if it holds every observation in the space exactly, and otherwise float64."""
    boxes = [leaf for _, leaf in leaves(space) if isinstance(leaf, spaces.Box)]
    return np.float32 if all(np.can_cast(box.dtype, np.float32) for box in boxes) else np.float64


def one_hot_columns(space: spaces.Discrete | spaces.MultiDiscrete) -> tuple[np.ndarray, int]:
    """Return the offset from each entry of an observation to its one-hot column, and the width."""
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
    return np.cumsum(sizes) - sizes - np.ravel(space.start).astype(np.int64), int(sizes.sum())


def features(space: Space, batch: Any, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """Flatten a batch of observations to rows of floats, as ``gymnasium.spaces.flatten`` does."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.asarray(batch, dtype=dtype).reshape(len(batch), -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        offsets, width = one_hot_columns(space)
        columns = np.asarray(batch, dtype=np.int64).reshape(len(batch), -1) + offsets
        one_hot = np.zeros((len(batch), width), dtype=dtype)
        np.put_along_axis(one_hot, columns, 1.0, axis=1)
        return one_hot
    return np.concatenate([features(part, batch[key], dtype) for key, part in parts(space)], axis=1)


def check_indices(space: Space, batch: Any) -> Any:
    """Return observations with their discrete parts as int64. Raise if one is outside its space."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        checked = {key: check_indices(part, batch[key]) for key, part in parts(space)}
        return checked if isinstance(space, spaces.Dict) else tuple(checked.values())
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return batch
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    indices = batch.astype(np.int64)
    outside = (indices != batch) | (indices < space.start) | (indices - space.start >= sizes)
    if outside.any():
        raise ValueError(
            f"The observation {batch[outside][0]} is outside {space}, so an agent has no input for it. "
            "Make the observation_space hold every reading."
        )
    return indices


def is_single(space: Space, observation: Any) -> bool:
    """Return whether this is one observation and not a batch, as far as its first array shows."""
    if isinstance(space, ARRAY_SPACES):
        return np.shape(observation) == space.shape
    for path, leaf in leaves(space):
        if isinstance(leaf, ARRAY_SPACES):
            with suppress(KeyError, IndexError, TypeError):  # as_batch names what is missing
                return np.shape(reduce(getitem, path, observation)) == leaf.shape
    return True


def as_batch(space: Space, observation: Any) -> tuple[Any, bool]:
    """Check one observation or a batch. Returns a batch, and whether it was a single observation."""
    is_index = isinstance(space, spaces.Discrete) and isinstance(observation, int | np.integer)
    if is_index and space.start <= observation < space.start + space.n:  # type: ignore[attr-defined]
        return np.array([observation], dtype=np.int64), True
    if not isinstance(space, ARRAY_SPACES):
        try:
            found = {key: as_batch(part, observation[key]) for key, part in parts(space)}
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"The observation does not have the parts of {space}.") from error
        batches = {key: batch for key, (batch, _) in found.items()}
        if len({(batch_size(batch), one) for batch, one in found.values()}) > 1:
            raise ValueError("The parts of an observation must all be single, or all be batches of one size.")
        single = all(one for _, one in found.values())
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
        array = check_indices(space, array)
    return (array[None] if single else array), single


def is_tabular(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Return whether policies for these spaces are tables."""
    return isinstance(observation_space, spaces.Discrete) and isinstance(action_space, spaces.Discrete)


def compatible(first: Space, second: Space) -> bool:
    """Return whether a policy for one space can read the other. The bounds of a Box may differ."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return first.shape == second.shape
    if isinstance(first, spaces.Dict | spaces.Tuple) and type(first) is type(second):
        ours, theirs = dict(parts(first)), dict(parts(second))
        return ours.keys() == theirs.keys() and all(compatible(ours[key], theirs[key]) for key in ours)
    if type(first) is Space:  # a saved file holds no more of such a space than that it was there
        return not isinstance(second, (*ARRAY_SPACES, spaces.Dict, spaces.Tuple))
    if isinstance(first, spaces.Discrete) and isinstance(second, spaces.Discrete):
        return bool(first.n == second.n and first.start == second.start)
    return first == second


def same_actions(first: Space, second: Space, masks: bool = True) -> bool:
    """Return whether actions mean the same in both spaces. Flat ``masks`` need Dict keys in one order."""
    if isinstance(first, spaces.Discrete):
        return compatible(first, second)
    return first == second and (not masks or leaves(first) == leaves(second))


def encode(space: Space) -> dict[str, Any]:
    """Return the space as arrays and JSON values."""
    if isinstance(space, spaces.Box):
        return {"kind": "box", "low": space.low, "high": space.high}
    if isinstance(space, spaces.Discrete):
        dtype = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
        return {"kind": "discrete", "n": int(space.n), "start": int(space.start), **dtype}
    if isinstance(space, spaces.MultiDiscrete):
        return {"kind": "multi_discrete", "nvec": space.nvec, "start": space.start}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "multi_binary", "n": space.n}
    if not isinstance(space, spaces.Dict | spaces.Tuple):  # such as Text, which only a controller can read
        return {"kind": "other"}
    kind = "dict" if isinstance(space, spaces.Dict) else "tuple"
    return {"kind": kind, "parts": [[key, encode(part)] for key, part in parts(space)]}


def decode(stored: Mapping[str, Any]) -> Space:
    """Rebuild a space from the result of :func:`encode`."""
    match stored["kind"]:
        case "box":
            return spaces.Box(stored["low"], stored["high"], dtype=stored["low"].dtype)
        case "discrete":
            return spaces.Discrete(**{key: value for key, value in stored.items() if key != "kind"})
        case "multi_discrete":
            return spaces.MultiDiscrete(stored["nvec"], stored["nvec"].dtype, start=stored["start"])
        case "multi_binary":
            return spaces.MultiBinary(stored["n"])
        case "other":
            return Space()
        case "dict":
            return spaces.Dict([(key, decode(part)) for key, part in stored["parts"]])
        case "tuple":
            return spaces.Tuple([decode(part) for _, part in stored["parts"]])
    raise ValueError(f"unknown kind of space {stored['kind']!r}")
