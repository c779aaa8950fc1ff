"""Collect rollouts: so many steps from each sub-environment, going on where the last ones stopped."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from agents.common import spaces
from agents.common.batched_env import BatchedEnv
from agents.common.distributions import Noise
from agents.common.policies import Policy
from agents.common.rollouts import EpisodeBatch, RecordedSteps, RunningEpisodes, run_steps
from agents.common.sampler import OutOfStepsError, Sampler, draw_seeds
from agents.common.spaces import map_leaves
from agents.io.state import Declaration, Stateful

Place = dict[str, Any]
"""Where each sub-environment's episode stands: its ``seeds``, ``time``, ``deadlines``, ``totals``, whether it
is ``active``, its ``raw_actions`` so far, and the ``features`` that it sees now."""

Ending = Literal["time limit", "failure", "outcome"]
"""How a task's episodes end. An early end is a *failure* where a typical step is rewarded, as in walking, for
it loses the later rewards. Elsewhere it is an *outcome*, such as a goal, that the steps before it lead to."""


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

    def early_ending(self) -> Ending:
        """Return what it means in this task for an episode to end early."""
        return "failure" if np.median(self.rewards[self.active]) > 0 else "outcome"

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


class Collector(Stateful):
    """Collects rollouts, and keeps its place between them.

    Where episodes outlast a rollout, the first ones are cut at evenly spread times, so that every later
    rollout holds all stages of an episode. Sub-environments that cannot restart singly wait for one another.

    No environment's state is saved. The place is each episode's seed and its actions so far, and a restored
    collector plays them again, off the budget. Should that lead elsewhere, it starts new episodes.
    """

    resizable: ClassVar[Declaration] = {"place": "_place"}

    def __init__(self, sampler: Sampler, rng: np.random.Generator) -> None:
        self._sampler = sampler
        self._rng = rng
        self._place: Place | None = None
        self._batch: BatchedEnv | None = None
        self._observations: Any = None
        self._plays = sampler.factory.plays

    def forget(self) -> None:
        """Have the next rollout start new episodes."""
        self._place = self._batch = None

    def _forget_if_interrupted(self) -> None:
        if self._batch is not None and self._plays != self._sampler.factory.plays:
            self.forget()  # Other episodes have been played on its sub-environments.

    def state(self) -> dict[str, Any]:
        self._forget_if_interrupted()
        return super().state()

    def collect(self, policy: Policy, num_envs: int, steps: int) -> RolloutBuffer:
        """Take the next ``steps`` steps in ``num_envs`` sub-environments, and count them."""
        counter = self._sampler.counter
        if num_envs * steps > counter.allowance:
            raise OutOfStepsError
        batch, place = self._go_to_place(policy, num_envs, steps)
        self.forget()  # until the rollout is whole, in case it is interrupted
        rollout = self._to_buffer(self._play(batch, place, policy, steps), place, batch.can_restart)
        self._observations = map_leaves(lambda rows: rows[-1], rollout.observations)
        place["features"] = self._features()
        _log_actions(place, rollout)
        self._batch = batch
        self._place = place
        self._plays = self._sampler.factory.plays

        counter.timesteps += int(np.count_nonzero(rollout.active))
        counter.episodes += len(rollout.lengths)
        counter.cost += float(rollout.costs["cost"].sum()) if "cost" in rollout.costs else 0.0
        return rollout

    def _go_to_place(self, policy: Policy, num_envs: int, steps: int) -> tuple[BatchedEnv, Place]:
        """Return the sub-environments, at the place where the rollout begins."""
        self._forget_if_interrupted()
        place, problem = self._place, self._sampler.problem
        if place is not None and len(place["seeds"]) != num_envs:
            place = None
        if place is not None and self._batch is not None:
            return self._batch, place
        batch = self._sampler.batch(num_envs)
        if place is not None and self._play_again(batch, place, policy):
            return batch, place
        seeds = draw_seeds(self._rng, num_envs)
        self._observations = batch.reset(seeds.tolist())
        deadlines = np.full(num_envs, problem.horizon)
        if batch.can_restart and steps < problem.horizon:
            deadlines = np.ceil(np.arange(1, num_envs + 1) * problem.horizon / num_envs).astype(int)
        return batch, {
            "seeds": seeds,
            "deadlines": deadlines,
            "time": np.zeros(num_envs, dtype=int),
            "active": np.ones(num_envs, dtype=bool),
            "totals": np.zeros((num_envs, 1 + len(problem.cost_keys))),
            "raw_actions": None,
        }

    def _play_again(self, batch: BatchedEnv, place: Place, policy: Policy) -> bool:
        """Bring every episode to where it was, the oldest first. Return whether all arrived."""
        seeds, time, active = place["seeds"].tolist(), place["time"], place["active"]
        observations = batch.reset(seeds)
        for remaining in range(time.max(), 0, -1):
            # A vector environment steps all, so an episode that is not due yet starts anew after each step.
            due = time >= remaining
            raw_actions = place["raw_actions"][np.maximum(time - remaining, 0), np.arange(len(seeds))]
            step = batch.step(policy.to_actions(raw_actions), due & active, ())
            if ((step.terminated | step.truncated) & due & active).any():
                return False
            observations = step.observations
            if batch.can_restart and not due.all():
                observations = batch.restart(~due, seeds)
        self._observations = observations
        return np.array_equal(self._features()[active], place["features"][active])

    def _features(self) -> np.ndarray:
        return np.array(spaces.features(self._sampler.problem.observation_space, self._observations))

    def _play(self, batch: BatchedEnv, place: Place, policy: Policy, steps: int) -> RecordedSteps:
        problem, seeds = self._sampler.problem, place["seeds"]
        seed_list = seeds.tolist()

        def restart(which: np.ndarray) -> Any:
            indices = which.nonzero()[0]
            seeds[indices] = draw_seeds(self._rng, len(indices))
            for index, seed in zip(indices.tolist(), seeds[indices].tolist(), strict=True):
                seed_list[index] = seed
            return batch.reset(seed_list) if len(indices) == len(seeds) else batch.restart(which, seed_list)

        return run_steps(
            batch,
            policy,
            Noise(self._rng, len(seeds)),
            RunningEpisodes(self._observations, place["active"].copy(), place["deadlines"] - place["time"]),
            steps=steps,
            horizon=problem.horizon,
            cost_keys=problem.cost_keys,
            mask_layout=self._sampler.mask_layout,
            record=True,
            restart=restart,
        )

    def _to_buffer(self, steps: RecordedSteps, place: Place, stationary: bool) -> RolloutBuffer:
        """Add each episode's time and running totals to what was recorded, and move the place on."""
        problem = self._sampler.problem
        deadlines, time, active, totals = (place[key] for key in ("deadlines", "time", "active", "totals"))
        amounts = np.stack([steps.rewards, *steps.costs.values()], axis=2)
        count, width = steps.rewards.shape
        all_time = np.empty((count + 1, width), dtype=int)
        all_totals = np.empty((count + 1, *totals.shape))
        all_active, ended, terminated, cut = np.zeros((4, count, width), dtype=bool)
        episodes, lengths = [totals[:0]], [time[:0]]
        discounts = np.array([1.0] + [problem.cost_gamma] * len(problem.cost_keys))
        for t in range(count):
            all_time[t], all_totals[t], all_active[t] = time, totals, active
            if not stationary:
                amounts[t, ~active] = 0
            totals += amounts[t] if problem.cost_gamma == 1 else amounts[t] * discounts ** time[:, None]
            time += 1
            if (ending := steps.endings.get(t)) is None:
                continue
            ended[t, ending.indices] = True
            terminated[t, ending.indices] = ending.terminated
            cut[t, ending.indices] = ending.cut
            # An episode with an early deadline is whole only if it is short, so none of those count.
            whole = ending.indices[deadlines[ending.indices] == problem.horizon]
            episodes.append(totals[whole])
            lengths.append(time[whole])
            active[ending.indices] = False
            if (restarted := ending.restarted) is not None:
                active[restarted], deadlines[restarted] = True, problem.horizon
                time[restarted] = totals[restarted] = 0
        all_time[-1], all_totals[-1] = time, totals
        if not np.isfinite(amounts).all():
            raise ValueError("The environment returned a reward or a cost that is NaN or infinite.")

        finals = [ending.observations for ending in steps.endings.values()]
        return RolloutBuffer(
            observations=steps.observations,
            raw_actions=steps.raw_actions,
            masks=steps.masks,
            rewards=amounts[..., 0],
            costs={key: amounts[..., 1 + i] for i, key in enumerate(problem.cost_keys)},
            time=all_time,
            totals=all_totals,
            active=all_active,
            ended=ended,
            terminated=terminated,
            cut=cut,
            episodes=np.concatenate(episodes),
            lengths=np.concatenate(lengths),
            stationary=stationary,
            infos=steps.infos,
            final_observations=map_leaves(lambda *rows: np.concatenate(rows), *finals) if finals else None,
        )


def _log_actions(place: Place, rollout: RolloutBuffer) -> None:
    """Enter the running episodes' actions in the place, each at its time in its episode."""
    actions, time = rollout.raw_actions, rollout.time
    log = np.zeros_like(actions[:1]) if place["raw_actions"] is None else place["raw_actions"]
    if (missing := time[-1].max() - len(log)) > 0:
        log = np.concatenate([log, np.zeros((missing, *log.shape[1:]), log.dtype)])
    steps, env_indices = np.nonzero(np.arange(-len(actions), 0)[:, None] >= -time[-1])
    log[time[steps, env_indices], env_indices] = actions[steps, env_indices]
    place["raw_actions"] = log
