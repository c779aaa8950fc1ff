"""Collect rollouts: so many steps from each sub-environment, going on where the last ones stopped."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from agents.base import spaces
from agents.base.spaces import map_leaves
from agents.base.state import Declaration, Stateful
from agents.policies.distributions import Noise
from agents.policies.policy import Policy
from agents.rollouts.buffer import RolloutBuffer
from agents.rollouts.episodes import RecordedSteps
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.rollouts.vector_loop import RunningEpisodes, run_steps
from agents.simulators.batched_env import BatchedEnv

Place = dict[str, Any]
"""Where each sub-environment's episode stands: its ``seeds``, ``time``, ``deadlines``, ``totals``, whether it
is ``active``, its ``raw_actions`` so far, and the ``features`` that it sees now."""


class Collector(Stateful):
    """Collects rollouts, and keeps its place between them.

    Where episodes outlast a rollout, the first ones are cut at evenly spread times, so that every later
    rollout holds all stages of an episode. Sub-environments that cannot restart singly wait for one another.

    No environment's state is saved. The place is each episode's seed and its actions so far, and a restored
    collector plays them again, off the budget. Should that lead elsewhere, it starts new episodes.

    Args:
        on_start: Is told in which sub-environments an episode starts, as a mask.
    """

    resizable: ClassVar[Declaration] = {"place": "_place"}

    def __init__(
        self,
        sampler: Sampler,
        rng: np.random.Generator,
        on_start: Callable[[np.ndarray], None] = lambda which: None,
    ) -> None:
        self._sampler = sampler
        self._on_start = on_start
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
        if num_envs * steps * self._sampler.action_repeat > counter.allowance:
            raise OutOfStepsError
        batch, place = self._go_to_place(policy, num_envs, steps)
        self.forget()  # until the rollout is whole, in case it is interrupted
        drawn = [place["seeds"].copy()]
        played = self._play(batch, place, policy, steps, drawn)
        rollout = self._to_buffer(played, place, batch.can_restart, iter(drawn))
        self._observations = map_leaves(lambda rows: rows[-1], rollout.observations)
        place["features"] = self._features()
        _log_actions(place, rollout)
        self._batch = batch
        self._place = place
        self._plays = self._sampler.factory.plays

        counter.timesteps += played.task_steps
        counter.episodes += len(rollout.lengths)
        counter.pay(rollout.costs, rollout.episodes[:, 0])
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
        seeds = self._sampler.draw_seeds(self._rng, num_envs)
        self._observations = batch.reset(seeds.tolist())
        self._on_start(np.ones(num_envs, dtype=bool))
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

    def _play(
        self, batch: BatchedEnv, place: Place, policy: Policy, steps: int, drawn: list[np.ndarray]
    ) -> RecordedSteps:
        """Take the steps, and append all sub-environments' seeds to ``drawn`` after each restart."""
        problem, seeds = self._sampler.problem, place["seeds"]
        seed_list = seeds.tolist()

        def restart(which: np.ndarray) -> Any:
            self._on_start(which)
            indices = which.nonzero()[0]
            seeds[indices] = self._sampler.draw_seeds(self._rng, len(indices))
            drawn.append(seeds.copy())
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

    def _to_buffer(
        self, steps: RecordedSteps, place: Place, stationary: bool, drawn: Iterator[np.ndarray]
    ) -> RolloutBuffer:
        """Add each episode's time and running totals to what was recorded, and move the place on."""
        problem = self._sampler.problem
        deadlines, time, active, totals = (place[key] for key in ("deadlines", "time", "active", "totals"))
        amounts = np.stack([steps.rewards, *steps.costs.values()], axis=2)
        count, width = steps.rewards.shape
        all_time = np.empty((count + 1, width), dtype=int)
        all_totals = np.empty((count + 1, *totals.shape))
        all_active, ended, terminated, cut = np.zeros((4, count, width), dtype=bool)
        seeds = next(drawn)
        episodes, lengths, whole_seeds = [totals[:0]], [time[:0]], [seeds[:0]]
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
            whole_seeds.append(seeds[whole])
            active[ending.indices] = False
            if (restarted := ending.restarted) is not None:
                active[restarted], deadlines[restarted] = True, problem.horizon
                time[restarted] = totals[restarted] = 0
                seeds = next(drawn)
        all_time[-1], all_totals[-1] = time, totals
        if not np.isfinite(amounts).all():
            raise ValueError("The environment returned a reward or a cost that is NaN or infinite.")

        self._sampler.note_risks(
            np.concatenate(whole_seeds), lambda: _values(problem, np.concatenate(episodes))
        )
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


def _values(problem: CMDP, totals: np.ndarray) -> np.ndarray:
    """Return the constraints' values, (constraints, episodes), from episodes' totals of reward and costs."""
    keys = [str(constraint.cost_key) for constraint in problem.constraints.values()]
    return totals[:, [1 + problem.cost_keys.index(key) for key in keys]].T


def _log_actions(place: Place, rollout: RolloutBuffer) -> None:
    """Enter the running episodes' actions in the place, each at its time in its episode."""
    actions, time = rollout.raw_actions, rollout.time
    log = np.zeros_like(actions[:1]) if place["raw_actions"] is None else place["raw_actions"]
    if (missing := time[-1].max() - len(log)) > 0:
        log = np.concatenate([log, np.zeros((missing, *log.shape[1:]), log.dtype)])
    steps, env_indices = np.nonzero(np.arange(-len(actions), 0)[:, None] >= -time[-1])
    log[time[steps, env_indices], env_indices] = actions[steps, env_indices]
    place["raw_actions"] = log
