"""Seed episodes, and the global generators that other people's code draws from.

Seeds have 63 bits, so two draws do not collide in practice, and a certificate never meets an episode of
training. An environment that refuses such seeds gets *narrow* ones: training's are below 2**30, and those of
an evaluation are distinct ones from 2**30 up to 2**31.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from agents.base import spaces

_HALF = 2**30


def draw_seeds(rng: np.random.Generator, episodes: int) -> np.ndarray:
    """Return seeds for fresh episodes."""
    return rng.integers(2**63 - 1, size=episodes)


def batch_generator(seeds: np.ndarray) -> np.random.Generator:
    """Return the generator of a policy's noise in the episodes of these seeds, played side by side."""
    return np.random.default_rng([int(seeds[0]), len(seeds)])


def narrowed(seed: int) -> int:
    """Return a seed of training as a narrow one. One that is narrow already stays."""
    return seed if seed < 2 * _HALF else seed % _HALF


def seed_entropy(seed: int, sequential: bool) -> list[int]:
    """Return what decides a test's seeds. Each kind of test has a stream apart from ``default_rng(seed)``."""
    return [seed, 2 if sequential else 1]


def evaluation_seeds(entropy: list[int], episodes: int, wide: bool) -> np.ndarray:
    """Return the first ``episodes`` seeds of the endless sequence that ``entropy`` decides."""
    rng = np.random.default_rng(entropy)
    if wide:
        return draw_seeds(rng, episodes)
    seeds = np.empty(0, dtype=np.int64)
    while len(seeds) < episodes:
        seeds = np.concatenate([seeds, _HALF + draw_seeds(rng, episodes - len(seeds)) % _HALF])
        _, first_places = np.unique(seeds, return_index=True)
        seeds = seeds[np.sort(first_places)]
    return seeds


class _EpisodeNoise:
    """The generator of a policy's noise in one episode. Most policies have none, so it is made on demand."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)


_episode_noise: ContextVar[_EpisodeNoise | None] = ContextVar("episode_noise", default=None)


def noise_generator(default: np.random.Generator | None = None) -> np.random.Generator:
    """Return the generator from which a policy samples: the seeded episode's, or outside one ``default``.

    ``Agent.predict`` asks here, so that a user's function around an agent is a function of the seed too.
    """
    noise = _episode_noise.get()
    if noise is not None:
        return noise.rng
    return np.random.default_rng() if default is None else default


def seed_globals(seed: int, action_space: Space) -> None:
    """Seed the generators of Python, NumPy, torch and the action space, from separate children of a seed."""
    children = np.random.SeedSequence(seed, spawn_key=(0,)).generate_state(5, np.uint64).tolist()
    python_seed, numpy_seed, torch_seed, space_seed, noise_seed = children
    random.seed(python_seed)
    np.random.seed(numpy_seed % 2**32)  # noqa: NPY002
    if (torch := sys.modules.get("torch")) is not None:
        torch.default_generator.manual_seed(torch_seed)
    action_space.seed(space_seed)
    if _episode_noise.get() is not None:
        _episode_noise.set(_EpisodeNoise(noise_seed))


def _nested_spaces(space: Space) -> list[Space]:
    parts = spaces.parts(space) if isinstance(space, Dict | Tuple) else []
    return [space, *(nested for _, part in parts for nested in _nested_spaces(part))]


@contextmanager
def preserved_globals(action_space: Space) -> Iterator[None]:
    """Put every generator that :func:`seed_globals` seeds back as it was, when the block ends."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if (torch := sys.modules.get("torch")) is not None:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        for space in _nested_spaces(action_space):
            stack.callback(setattr, space, "_np_random", space._np_random)
        stack.callback(_episode_noise.reset, _episode_noise.set(_EpisodeNoise(0)))
        yield
