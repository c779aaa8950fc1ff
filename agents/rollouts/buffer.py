"""The rollout buffer: a fixed number of steps from each sub-environment, which cut across episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.base.spaces import map_leaves
from agents.rollouts.episodes import EpisodeBatch


@dataclass(frozen=True)
class RolloutBuffer:
    """``T`` steps of ``N`` sub-environments, time first. A step after an ``ended`` one is a new episode's.

    Attributes:
        observations: (T + 1, N, ...): what each step acted on, and then what the next will.
        raw_actions, masks: (T, N, ...), as in :class:`EpisodeBatch`.
        rewards: (T, N).
        costs: (T, N) for each ``info`` key of the problem.
        time: (T + 1, N): the steps that the episode had taken before.
        totals: (T + 1, N, 1 + keys): the episode's reward and each of its discounted costs, so far.
        active: (T, N): whether the step was taken. Where not, rewards and costs are zero.
        ended: (T, N): whether the step was the last one played of its episode.
        terminated: (T, N): whether that episode ended by itself.
        cut: (T, N): whether it was cut off here, and would have gone on.
        episodes: (episodes, 1 + keys): the final ``totals`` of those that were played whole.
        lengths: (episodes,): their steps.
        stationary: Whether the steps are a fair sample of all steps of all episodes.
        infos: For each step, the batch's infos; None for whole episodes, where ``rollouts`` has them.
        final_observations: (ended steps, ...): the observation that followed each ``ended`` step, in the
            order of ``np.nonzero(ended)``. :meth:`next_observations` puts them in place.
        rollouts: The episodes, if the rollout was made of whole ones.
    """

    observations: Any
    raw_actions: np.ndarray
    masks: np.ndarray | None
    rewards: np.ndarray
    costs: dict[str, np.ndarray]
    time: np.ndarray
    totals: np.ndarray
    active: np.ndarray
    ended: np.ndarray
    terminated: np.ndarray
    cut: np.ndarray
    episodes: np.ndarray
    lengths: np.ndarray
    stationary: bool = True
    infos: list[Any] | None = None
    rollouts: EpisodeBatch | None = None
    final_observations: Any = None

    def next_observations(self) -> Any:
        """Return the observation that followed each step, (T, N, ...), also where an episode ended."""
        following = map_leaves(lambda leaf: leaf[1:].copy(), self.observations)
        if self.final_observations is not None:
            map_leaves(
                lambda leaf, last: leaf.__setitem__(self.ended, last), following, self.final_observations
            )
        return following

    @classmethod
    def of(cls, rollouts: EpisodeBatch, cost_gamma: float) -> "RolloutBuffer":
        """Return recorded whole episodes as a rollout, which is one with no restarts."""
        time = np.arange(len(rollouts.rewards) + 1)[:, None].repeat(len(rollouts), axis=1)
        discounted = [cost_gamma ** time[:-1] * cost for cost in rollouts.costs.values()]
        amounts = np.stack([rollouts.rewards, *discounted], axis=2)
        totals = np.concatenate([np.zeros_like(amounts[:1]), amounts.cumsum(axis=0)])
        ended = time[1:] == rollouts.lengths
        return cls(
            rollouts.observations,
            rollouts.raw_actions,
            rollouts.masks,
            rollouts.rewards,
            rollouts.costs,
            time,
            totals,
            rollouts.active,
            ended,
            ended & rollouts.terminated,
            ended & rollouts.capped,
            totals[-1],
            rollouts.lengths,
            rollouts=rollouts,
        )
