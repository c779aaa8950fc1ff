"""The problem of decisions that ``action_repeat`` poses to a learner: each of its steps is one whole hold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import SyncVectorEnv

from agents.base.spaces import map_leaves
from agents.policies.held import HeldPolicy
from agents.policies.policy import Policy
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.sampler import Sampler
from agents.simulators.actions import ActionLayout
from agents.simulators.batched_env import BatchedEnv, BatchStep, read_masks


class DecisionSampler(Sampler):
    """A view of ``task``, whose episodes and rollouts have one step for each decision.

    The workers and the counter are the task's, so every step of the environment is counted.
    """

    def __init__(self, task: Sampler, action_repeat: int) -> None:
        _check_can_hold(task)
        self.task = task
        self.action_repeat = action_repeat
        shortest_hold = 1 if task.problem.action_masks else action_repeat
        self.problem = replace(task.problem, horizon=math.ceil(task.problem.horizon / shortest_hold))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "task"), name)

    def batch(self, size: int) -> BatchedEnv:
        return HeldBatch(self.task.batch(size), self.action_repeat, self.mask_layout)

    def run(self, policy: Policy, seeds: np.ndarray, **options: bool) -> EpisodeBatch:
        return self.fold(self.task.run(HeldPolicy(policy, self.action_repeat), seeds, **options))

    def fold(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Return episodes of a :class:`HeldPolicy` with one step for each hold, whose amounts are summed."""
        times = self._decision_times(batch)
        columns = np.arange(len(batch))
        first_steps = np.minimum(times[:-1], batch.lengths - 1)

        def summed(per_step: np.ndarray) -> np.ndarray:
            return np.diff(np.pad(per_step.cumsum(axis=0), ((1, 0), (0, 0)))[times, columns], axis=0)

        recorded = {}
        if batch.observations is not None:
            recorded["observations"] = map_leaves(lambda x: x[times, columns], batch.observations)
            for name in ("raw_actions", "actions", "masks"):
                if (steps := getattr(batch, name)) is not None:
                    recorded[name] = map_leaves(lambda x: x[first_steps, columns], steps)
            recorded["infos"] = [
                ([infos[t] for t in own], index)
                for (infos, index), own in zip(batch.infos, first_steps.T.tolist(), strict=True)
            ]
        return replace(
            batch,
            lengths=np.count_nonzero(times < batch.lengths, axis=0),
            rewards=summed(batch.rewards),
            costs={key: summed(cost) for key, cost in batch.costs.items()},
            task_steps=batch,
            **recorded,
        )

    def _decision_times(self, batch: EpisodeBatch) -> np.ndarray:
        """Return the step at which each hold begins, and then the episode's length: (holds + 1, episodes)."""
        repeat, lengths = self.action_repeat, batch.lengths
        if batch.masks is None:  # Where masks were not recorded, only totals are read.
            return np.minimum(np.arange(0, lengths.max() + repeat, repeat)[:, None], lengths)
        columns = np.arange(len(batch))
        times = [np.zeros_like(lengths)]
        while (times[-1] < lengths).any():
            start = np.minimum(times[-1], lengths - 1)
            actions = map_leaves(lambda x, start=start: x[start, columns], batch.actions)
            end = start + 1
            for _ in range(repeat - 1):
                masks = batch.masks[np.minimum(end, lengths - 1), columns]
                end = end + ((end < lengths) & self.mask_layout.allows(masks, actions))  # type: ignore[union-attr]
            times.append(end)
        return np.array(times)


def _check_can_hold(task: Sampler) -> None:
    problem, factory = task.problem, task.factory
    if problem.has_controller:
        raise ValueError(
            "action_repeat does not go with controller=, which acts at every step. If the controller is to "
            "be held too, wrap the environment in safe_envs.wrappers.ActionRepeat."
        )
    if min([problem.cost_gamma, *problem.discounts.values()]) < 1:
        raise ValueError(
            "action_repeat does not go with cost_gamma, which discounts the steps within a hold. To discount "
            "whole holds, wrap the environment in safe_envs.wrappers.ActionRepeat."
        )
    if problem.action_masks and factory.is_vector and type(factory.env) is not SyncVectorEnv:
        raise ValueError(
            "With action_repeat a mask ends the hold in one sub-environment, and a vector environment steps "
            "them all. Pass an id or a factory."
        )


class HeldBatch:
    """Sub-environments whose step is a hold. Its amounts are sums, and its infos are its first step's."""

    def __init__(self, batch: BatchedEnv, action_repeat: int, mask_layout: ActionLayout | None) -> None:
        self._batch = batch
        self._action_repeat = action_repeat
        self._mask_layout = mask_layout
        self.can_restart = batch.can_restart

    def reset(self, seeds: list[int]) -> Any:
        return self._batch.reset(seeds)

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        return self._batch.restart(which, seeds)

    def action_masks(self, which: np.ndarray) -> list[Any]:
        return self._batch.action_masks(which)

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        whole = self._batch.step(actions, active, cost_keys, keep_infos)
        holding, taken = active, np.count_nonzero(active)
        for _ in range(self._action_repeat - 1):
            holding = holding & ~(whole.terminated | whole.truncated)
            if self._mask_layout is not None and holding.any():
                masks = read_masks(self._batch, self._mask_layout, holding)
                holding &= self._mask_layout.allows(masks, actions)
            if not (count := np.count_nonzero(holding)):
                break
            taken += count
            whole = self._extended(whole, actions, holding, cost_keys, is_all=count == len(holding))
        return whole._replace(task_steps=int(taken))

    def _extended(
        self, whole: BatchStep, actions: Any, holding: np.ndarray, cost_keys: Sequence[str], is_all: bool
    ) -> BatchStep:
        """Add one more step of the sub-environments that are ``holding``."""

        def pick(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return new if is_all else np.where(holding, new.T, old.T).T

        if not is_all:  # A vector environment may reuse its arrays.
            whole = whole._replace(
                observations=map_leaves(np.array, whole.observations),
                terminated=whole.terminated.copy(),
                truncated=whole.truncated.copy(),
            )
        step = self._batch.step(actions, holding, cost_keys)
        return BatchStep(
            map_leaves(pick, step.observations, whole.observations),
            pick(whole.rewards + step.rewards, whole.rewards),
            pick(step.terminated, whole.terminated),
            pick(step.truncated, whole.truncated),
            [pick(total + cost, total) for total, cost in zip(whole.costs, step.costs, strict=True)],
            whole.infos,
        )
