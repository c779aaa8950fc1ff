"""The plain loop: one instance, one episode at a time, and the policy through the path of ``predict``.

This is the loop that a user would write. Evaluations and controllers play in it.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import chain, repeat
from operator import getitem
from typing import Any, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from agents.base import spaces
from agents.base.seeds import noise_generator, preserved_globals, seed_globals
from agents.policies.distributions import Noise
from agents.policies.outside_actions import counting_clips
from agents.policies.policy import Policy
from agents.rollouts.episodes import EpisodeBatch, understates_cost
from agents.rollouts.generators import find_generators
from agents.rollouts.skipped_cost import watched_steps
from agents.simulators.actions import action_layout
from agents.simulators.simulator import (
    Info,
    NotFiniteError,
    Simulator,
    Snapshots,
    copy_info,
    frozen_normalizers,
    read_cost,
    read_number,
)

_NUMBERS = (int, np.generic)
Job = tuple[Policy, int]
"""One episode for the plain loop: a policy of one member, and a seed."""


@dataclass(frozen=True)
class LoopSettings:
    """How the plain loop plays.

    Attributes:
        horizon: The step after which an episode is cut off.
        cost_keys: The ``info`` keys to read at each step.
        deterministic: Whether the policy takes its most likely action.
        action_masks: Whether the policy gets the environment's masks.
        keep_infos: Whether a copy of each step's ``info`` is kept.
        may_diverge: Whether NaN or an infinity from a step ends the episode, in place of raising.
    """

    horizon: int
    cost_keys: tuple[str, ...] = ()
    deterministic: bool = False
    action_masks: bool = False
    keep_infos: bool = False
    may_diverge: bool = False


@dataclass(frozen=True)
class _Observations(Sequence):
    """An episode's observations, which are taken out of their snapshots only when they are read."""

    snapshots: Snapshots
    taken: list[Any]

    def __len__(self) -> int:
        return len(self.taken)

    def __getitem__(self, index: Any) -> Any:
        part = self.taken[index]
        return (
            _Observations(self.snapshots, part)
            if isinstance(index, slice)
            else self.snapshots.observation(part)
        )


def stacked(space: Space, elements: Sequence[Any]) -> Any:
    """Return an episode's observations or actions as a batch."""
    if isinstance(elements, _Observations):
        return elements.snapshots.stack(elements.taken)
    return spaces.stack(space, elements)


@dataclass
class Episode:
    """One episode of ``T`` steps. Everything in it is a copy.

    Attributes:
        observations: ``T + 1`` of them, from the reset on.
        costs: For each step, the costs under :attr:`LoopSettings.cost_keys`.
        masks: For each step, the flat mask, if the policy got any.
        clipped: How many of its actions were clipped to their space.
        skipped_cost: Whether a wrapper passed on only the last of several steps' costs.
        capped: Whether it was cut off, the environment having ended it in neither way.
        stated_cost: Its last ``info["episode_cost"]``, or -inf.
        worker: The number of the worker that played it, or None for the calling process.
        diverged: Whether its last step returned NaN or an infinity. That step then holds no reward or cost.
    """

    seed: int
    observations: Sequence[Any]
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    costs: list[list[float]] = field(default_factory=list)
    infos: list[Info] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)
    clipped: int = 0
    skipped_cost: bool = False
    terminated: bool = False
    capped: bool = True
    stated_cost: float = -np.inf
    worker: int | None = None
    diverged: bool = False

    def __len__(self) -> int:
        return len(self.rewards)

    def cost_array(self) -> np.ndarray:
        """Return the costs, (steps, keys)."""
        return np.fromiter(chain.from_iterable(self.costs), float).reshape(len(self.costs), -1)

    def diverge(self, settings: LoopSettings) -> None:
        """End with the step under way, for which the step before it stands in."""
        steps = len(self)
        self.observations = [*self.observations[: steps + 1], self.observations[steps]]
        self.costs[steps:] = [[0.0] * len(settings.cost_keys)]
        self.rewards.append(0.0)
        if settings.keep_infos:
            self.infos.append(self.infos[-1] if self.infos else {})
        self.terminated, self.capped, self.diverged = True, False, True


class HasSpaces(Protocol):
    """An environment, or anything else with its spaces."""

    observation_space: Space
    action_space: Space


def encode_episode(episode: Episode, env: HasSpaces) -> dict[str, Any]:
    """Return an episode without its infos, as arrays and JSON values."""
    return vars(episode) | {
        "observations": encode_elements(env.observation_space, episode.observations),
        "actions": encode_elements(env.action_space, episode.actions),
        "rewards": np.array(episode.rewards),
        "costs": np.array(episode.costs),
        "masks": np.array(episode.masks),
        "infos": [],
    }


def decode_episode(stored: dict[str, Any], env: HasSpaces) -> Episode:
    """Invert :func:`encode_episode`."""
    sequences = {
        "observations": decode_elements(env.observation_space, stored["observations"]),
        "actions": decode_elements(env.action_space, stored["actions"]),
        "rewards": stored["rewards"].tolist(),
        "costs": stored["costs"].tolist(),
        "masks": list(stored["masks"]),
    }
    return Episode(**stored | sequences)


def encode_elements(space: Space, elements: Sequence[Any]) -> list[np.ndarray]:
    """Stack a sequence of a space's elements as one array for each of its leaves."""
    batch = stacked(space, elements)
    return [reduce(getitem, path, batch) for path, _ in spaces.leaves(space)]


def decode_elements(space: Space, arrays: Sequence[np.ndarray]) -> list[Any]:
    """Invert :func:`encode_elements`."""
    return [spaces.assemble(space, iter(leaves)) for leaves in zip(*map(np.array, arrays), strict=True)]


@contextmanager
def isolated(simulator: Simulator) -> Iterator[None]:
    """Keep the plain loop from changing the global generators, or the statistics of normalising wrappers."""
    with preserved_globals(simulator.action_space), frozen_normalizers(simulator.env):
        yield


def generator_states(simulator: Simulator, policy: Policy | None, seed: int) -> dict[str, bytes]:
    """Return the states of the simulator's random generators and the policy's, just after a seeded reset."""
    with isolated(simulator):
        seed_globals(seed, simulator.action_space)
        simulator.reset(seed)
        controller = None if policy is None else (policy.start_episode(), policy.user_code)
        return find_generators({"env": simulator.env, "policy": controller})


def run_episode(
    simulator: Simulator, policy: Policy, seed: int, settings: LoopSettings, *, seed_reset: bool = True
) -> Episode:
    """Play one episode. Call it under :func:`isolated`, as it seeds the global generators.

    Args:
        seed_reset: If False, the environment gets a plain ``reset()``, and only the policy is seeded.
    """
    seed_globals(seed, simulator.action_space)
    observation = simulator.reset(seed if seed_reset else None)
    snapshots = [simulator.snapshot]
    episode = Episode(seed, _Observations(simulator.snapshots, snapshots))
    state = policy.start_episode()
    noise = Noise(noise_generator(), 1) if policy.is_random and not settings.deterministic else None
    try:
        with counting_clips() as clips, watched_steps(simulator.env, settings.cost_keys) as watches:
            for _ in range(settings.horizon):
                mask = None
                if settings.action_masks:
                    mask = simulator.action_mask()
                    episode.masks.append(np.array(action_layout(simulator.action_space).read_mask(mask)))
                action = policy.act(observation, state, noise, mask)
                episode.actions.append(_copy(action))
                observation, reward, terminated, truncated = simulator.step(action)
                snapshots.append(simulator.snapshot)
                episode.costs.append(costs := [])
                for key in settings.cost_keys:
                    costs.append(read_cost(simulator.info, key))
                episode.rewards.append(reward)
                if settings.keep_infos:
                    episode.infos.append(copy_info(simulator.info, simulator.env))
                if terminated or truncated:
                    episode.terminated, episode.capped = terminated, False
                    break
        episode.clipped = clips.count
        episode.skipped_cost = any(watch.lost_cost for watch in watches)
    except Exception as error:
        if settings.may_diverge and isinstance(error, NotFiniteError):
            episode.diverge(settings)
            return episode
        error.add_note(f"This was at step {len(episode) + 1} of the episode from reset(seed={seed}).")
        raise
    if not episode.capped and "episode_cost" in simulator.info:
        episode.stated_cost = read_number(simulator.info["episode_cost"], 'info["episode_cost"]')
    return episode


def _copy(action: Any) -> Any:
    if type(action) is dict:
        copied = action.copy()
        for key, part in action.items():
            if type(part) is not int:
                copied[key] = _copy(part)
        return copied
    if isinstance(action, np.ndarray):
        return action.copy()
    return action if isinstance(action, _NUMBERS) else copy.deepcopy(action)


def actions_on(policy: Policy, episode: Episode) -> list[Any]:
    """Return the most likely actions of a policy that is shown a recorded episode's observations in turn."""
    with preserved_globals(policy.action_space):
        seed_globals(episode.seed, policy.action_space)
        state = policy.start_episode()
        masks = episode.masks or repeat(None, len(episode))
        return [
            _copy(policy.act(copy.deepcopy(observation), state, None, mask))
            for observation, mask in zip(episode.observations, masks, strict=False)
        ]


def _time_first(space: Space, sequences: Sequence[Sequence[Any]]) -> Any:
    """Stack sequences as (steps, sequences, ...). A short one is padded with its first element."""
    steps = max(map(len, sequences))

    def side_by_side(*columns: np.ndarray) -> np.ndarray:
        return np.stack([np.concatenate([x, x[:1].repeat(steps - len(x), axis=0)]) for x in columns], axis=1)

    return spaces.map_leaves(side_by_side, *(stacked(space, values) for values in sequences))


def to_batch(
    episodes: Sequence[Episode], settings: LoopSettings, observation_space: Space, action_space: Space
) -> EpisodeBatch:
    """Return the episodes as arrays. Observations and actions are included if the infos were kept."""
    lengths = np.array([len(episode) for episode in episodes])
    rewards = np.zeros((lengths.max(), len(episodes)))
    all_costs = np.zeros((len(settings.cost_keys), *rewards.shape))
    for column, episode in enumerate(episodes):
        rewards[: len(episode), column] = episode.rewards
        all_costs[:, : len(episode), column] = episode.cost_array().T
    costs = dict(zip(settings.cost_keys, all_costs, strict=True))

    stated = np.array([episode.stated_cost for episode in episodes])
    recorded: dict[str, Any] = {}
    if settings.keep_infos:
        actions = _time_first(action_space, [episode.actions for episode in episodes])
        recorded = {
            "observations": _time_first(observation_space, [episode.observations for episode in episodes]),
            "actions": actions,
            "raw_actions": actions - action_space.start if isinstance(action_space, Discrete) else None,
            "infos": [([[info] for info in episode.infos], 0) for episode in episodes],
        }
    return EpisodeBatch(
        lengths=lengths,
        terminated=np.array([episode.terminated for episode in episodes]),
        capped=np.array([episode.capped for episode in episodes]),
        rewards=rewards,
        costs=costs,
        diverged=np.array([episode.diverged for episode in episodes]),
        underpaid=understates_cost(costs, stated) | [episode.skipped_cost for episode in episodes],
        **recorded,
    )
