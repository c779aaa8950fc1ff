"""Whole episodes as data: one as a :class:`Trajectory`, and many as an :class:`EpisodeBatch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from agents.base.spaces import map_leaves
from agents.simulators.batched_env import sub_env_info


@dataclass(frozen=True)
class Trajectory:
    """One episode of ``T`` steps, as an objective or a constraint function sees it.

    Attributes:
        observations: ``T + 1`` observations, from the reset to the last step; a dict or tuple of such
            arrays where the space is one.
        actions, rewards: ``T`` of each.
        costs: ``info["cost"]`` at each step; zeros if the environment has no cost.
        infos: The ``info`` of each step.
        terminated: Whether the episode ended by itself, not by a time limit.
    """

    observations: Any
    actions: Any
    rewards: np.ndarray
    costs: np.ndarray
    infos: Sequence[dict[str, Any]]
    terminated: bool


@dataclass(frozen=True)
class _SubEnvInfos(Sequence):
    """One sub-environment's infos, taken out of the batched ones only when read."""

    steps: list[Any]
    env_index: int
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        chosen = range(self.length)[index]
        if isinstance(chosen, range):
            return [sub_env_info(self.steps[step], self.env_index) for step in chosen]
        return sub_env_info(self.steps[chosen], self.env_index)


@dataclass(frozen=True)
class EpisodeBatch:
    """``N`` episodes, time first. ``T`` is the longest; rewards and costs are zero past an episode's end.

    Attributes:
        lengths: (N,) steps in each episode.
        terminated: (N,) whether it ended by itself.
        capped: (N,) whether it was cut off here, the environment having ended it in neither way.
        rewards: (T, N).
        costs: (T, N) for each ``info`` key that was asked for.
        observations: (T + 1, N, ...) if recorded; ``observations[lengths[i], i]`` is episode i's last.
        raw_actions, actions: (T, N, ...) if recorded; see :class:`Policy`.
        masks: (T, N, logits) if recorded and masks are in use: the actions that were allowed.
        underpaid: (N,) whether its last ``info["episode_cost"]`` was more than the sum of its costs.
        diverged: (N,) in the plain loop, whether it ended in NaN or an infinity; see :meth:`Sampler.run`.
        infos: If recorded, for each episode its batch's infos and its sub-environment in that batch.
        task_steps: Where each step here is a held action, the same episodes in the task's own steps.
    """

    lengths: np.ndarray
    terminated: np.ndarray
    capped: np.ndarray
    rewards: np.ndarray
    costs: dict[str, np.ndarray]
    observations: Any = None
    raw_actions: Any = None
    actions: Any = None
    masks: Any = None
    infos: Any = None
    underpaid: Any = None
    diverged: Any = None
    task_steps: "EpisodeBatch | None" = None

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def active(self) -> np.ndarray:
        """(T, N): whether the step belongs to the episode."""
        return np.arange(len(self.rewards))[:, None] < self.lengths

    def take(self, which: np.ndarray) -> "EpisodeBatch":
        """Return the episodes where ``which`` is true."""
        parts = {name: part for name, part in vars(self).items() if part is not None and name != "infos"}
        by_step = ("rewards", "costs", "observations", "raw_actions", "actions", "masks")
        for name, part in parts.items():
            parts[name] = map_leaves(lambda x: x[:, which], part) if name in by_step else part[which]
        return EpisodeBatch(**parts, infos=self.infos and list(compress(self.infos, which)))

    def trajectories(self) -> list[Trajectory]:
        """Return the recorded episodes one by one, in the task's own steps."""
        if self.task_steps is not None:
            return self.task_steps.trajectories()
        costs = self.costs.get("cost", np.zeros_like(self.rewards))
        return [
            Trajectory(
                observations=map_leaves(lambda x, i=i, n=n: x[: n + 1, i], self.observations),
                actions=map_leaves(lambda x, i=i, n=n: x[:n, i], self.actions),
                rewards=self.rewards[:n, i],
                costs=costs[:n, i],
                infos=_SubEnvInfos(*self.infos[i], length=n),  # type: ignore[misc]
                terminated=bool(self.terminated[i]),
            )
            for i, n in enumerate(self.lengths.tolist())
        ]


class Ending(NamedTuple):
    """The episodes that ended at one step.

    Attributes:
        indices: Their sub-environments.
        terminated, cut: For each, whether it ended by itself, and whether it would have gone on.
        stated_costs: For each, its ``info["episode_cost"]``, where episodes are not restarted.
        observations: For each, its last observation, where episodes are restarted.
        restarted: (N,) the sub-environments that then started a new episode, if any did.
    """

    indices: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    stated_costs: Any = None
    observations: Any = None
    restarted: np.ndarray | None = None


class RecordedSteps(NamedTuple):
    """What a loop over sub-environments saw, time first. Entries of idle sub-environments mean nothing.

    ``endings`` is by step, and ``task_steps`` counts the environments' steps. The fields after those are as
    in :class:`EpisodeBatch`, if they were recorded.
    """

    rewards: np.ndarray
    costs: dict[str, np.ndarray]
    endings: dict[int, Ending]
    task_steps: int
    observations: Any = None
    raw_actions: Any = None
    masks: Any = None
    infos: Any = None


def totals(per_step: np.ndarray, gamma: float = 1.0) -> np.ndarray:
    """Return the discounted sum of each episode, (T, N) to (N,)."""
    if gamma == 1:
        return per_step.sum(axis=0)
    return (gamma ** np.arange(len(per_step))[:, None] * per_step).sum(axis=0)


def join(parts: Sequence[EpisodeBatch], keep: int) -> EpisodeBatch:
    """Return the first ``keep`` episodes of several batches, as one."""
    if len(parts) == 1 and len(parts[0]) == keep:
        return parts[0]

    def side_by_side(*arrays: np.ndarray) -> np.ndarray | None:
        if arrays[0] is None:
            return None
        steps = max(len(array) for array in arrays)
        # Padding repeats the first step, so that it stays inside the space; rewards are masked below.
        padded = [np.concatenate([a, np.repeat(a[:1], steps - len(a), axis=0)]) for a in arrays]
        return np.concatenate(padded, axis=1)[:, :keep]

    fields: dict[str, Any] = {}
    for name in ("lengths", "terminated", "capped", "underpaid"):
        fields[name] = np.concatenate([getattr(part, name) for part in parts])[:keep]
    for name in ("rewards", "costs", "observations", "raw_actions", "actions", "masks"):
        fields[name] = map_leaves(side_by_side, *(getattr(part, name) for part in parts))
    if parts[0].infos is not None:
        fields["infos"] = [info for part in parts for info in part.infos][:keep]
    zero_idle_steps(fields["lengths"], fields["rewards"], fields["costs"])
    return EpisodeBatch(**fields)


def zero_idle_steps(lengths: np.ndarray, rewards: np.ndarray, costs: dict[str, np.ndarray]) -> None:
    """Set rewards and costs past each episode's end to zero, in place."""
    if lengths.min() < len(rewards):
        idle = np.arange(len(rewards))[:, None] >= lengths
        for per_step in (rewards, *costs.values()):
            np.copyto(per_step, 0.0, where=idle)


def understates_cost(costs: dict[str, np.ndarray], stated: np.ndarray) -> np.ndarray:
    """Return, for each episode, whether its steps' costs add up to less than its ``info["episode_cost"]``."""
    paid = totals(costs["cost"]) if "cost" in costs else np.inf
    return stated - paid > 1e-4 * (1 + np.abs(stated))
