"""The vector loop: step sub-environments side by side. All training of networks and tables plays here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from agents.base.spaces import map_leaves
from agents.policies.distributions import Noise
from agents.policies.policy import Policy
from agents.rollouts.compiled_loop import is_compiled, run_compiled
from agents.rollouts.episodes import Ending, EpisodeBatch, RecordedSteps, understates_cost, zero_idle_steps
from agents.simulators.actions import ActionLayout
from agents.simulators.batched_env import BatchedEnv, read_masks


def _stated_costs(infos: Any, ended: np.ndarray) -> Any:
    """Return the ``info["episode_cost"]`` of the episodes that have just ended, or -inf for none."""
    if isinstance(infos, list):
        return [infos[i].get("episode_cost", -np.inf) for i in ended]
    last = infos.get("final_info", infos)
    return last["episode_cost"][ended] if "episode_cost" in last else -np.inf


@dataclass
class RunningEpisodes:
    """The episodes in a batch of sub-environments.

    Attributes:
        observations: What each sees now.
        active: (N,) whether each is still going.
        deadlines: (N,) the steps from now after which each is cut off.
    """

    observations: Any
    active: np.ndarray
    deadlines: np.ndarray


def run_steps(
    batch: BatchedEnv,
    policy: Policy,
    noise: Noise | None,
    episodes: RunningEpisodes,
    *,
    steps: int,
    horizon: int,
    cost_keys: Sequence[str],
    mask_layout: ActionLayout | None,
    record: bool,
    restart: Callable[[np.ndarray], Any] | None = None,
    allowance: float = np.inf,
) -> RecordedSteps:
    """Step the sub-environments ``steps`` times, or until no episode is left. All training plays here.

    Args:
        horizon: The deadline of a restarted episode.
        mask_layout: If given, the policy gets the environment's action masks, which are read by it.
        record: Keep the observations, actions, masks and infos too.
        restart: Starts new episodes in the given sub-environments, and returns all observations. Without it
            each plays one episode, and then idles.
        allowance: Stop before the step that would take the total of all sub-environments past this.
    """
    observations, active, deadlines = episodes.observations, episodes.active, episodes.deadlines
    playing = int(np.count_nonzero(active))
    next_deadline = deadlines[active].min()
    rewards, costs, infos, all_raw_actions, all_masks = [], [], [], [], []
    all_observations = [map_leaves(np.array, observations)] if record else []
    endings: dict[int, Ending] = {}
    task_steps = 0
    for t in range(steps):
        masks = None if mask_layout is None else read_masks(batch, mask_layout, active)
        raw_actions = policy.sample(observations, noise, masks)
        step = batch.step(policy.to_actions(raw_actions), active, cost_keys, record)
        observations = step.observations
        rewards.append(step.rewards)
        costs.append(step.costs)
        task_steps += step.task_steps or playing

        is_over = step.terminated | step.truncated
        is_due = t + 1 >= next_deadline
        ended = ((is_over | (deadlines <= t + 1) if is_due else is_over) & active).nonzero()[0]
        if len(ended):
            active[ended] = False
            playing -= len(ended)
            ending = Ending(ended, step.terminated[ended], ~is_over[ended])
            if restart is None:
                ending = ending._replace(stated_costs=_stated_costs(step.infos, ended))
            else:
                restarted = ~active if batch.can_restart or not playing else None
                ending = ending._replace(
                    observations=map_leaves(itemgetter(ended), observations), restarted=restarted
                )
                if restarted is not None:
                    observations = restart(restarted)
                    active[restarted], deadlines[restarted] = True, t + 1 + horizon
                    playing = len(active)
            endings[t] = ending
        if is_due and playing:
            next_deadline = deadlines[active].min()

        if record:
            all_observations.append(map_leaves(np.array, observations))
            all_raw_actions.append(raw_actions)
            all_masks.append(masks)
            infos.append(step.infos)
        if not playing or task_steps + playing > allowance:
            break

    by_key = {key: np.array([step[i] for step in costs]) for i, key in enumerate(cost_keys)}
    if not record:
        return RecordedSteps(np.array(rewards), by_key, endings, task_steps)
    return RecordedSteps(
        np.array(rewards),
        by_key,
        endings,
        task_steps,
        observations=map_leaves(lambda *rows: np.array(rows), *all_observations),
        raw_actions=map_leaves(lambda *rows: np.array(rows), *all_raw_actions),
        masks=None if mask_layout is None else np.array(all_masks),
        infos=infos,
    )


def run_episodes(
    batch: BatchedEnv,
    policy: Policy,
    seeds: list[int],
    noise: Noise | None,
    *,
    active: np.ndarray,
    horizon: int,
    cost_keys: Sequence[str],
    mask_layout: ActionLayout | None,
    record: bool,
    allowance: float,
) -> EpisodeBatch:
    """Play exactly one episode in each active sub-environment, so that short episodes are not over-sampled.

    Episodes are capped at ``horizon``, and all of them before the step that would pass ``allowance``.
    """
    episodes = RunningEpisodes(batch.reset(seeds), active.copy(), np.full(len(seeds), horizon))
    options: dict[str, Any] = {
        "steps": horizon,
        "cost_keys": cost_keys,
        "record": record,
        "allowance": allowance,
    }
    capped = episodes.active  # Both loops leave in it the episodes that still go on.
    if mask_layout is None and is_compiled(batch, policy, horizon):
        steps, lengths, terminated, stated_costs = run_compiled(
            batch, policy, noise, episodes.observations, capped, **options
        )
        lengths[capped] = len(steps.rewards)
    else:
        policy.start_batch()
        steps = run_steps(batch, policy, noise, episodes, horizon=horizon, mask_layout=mask_layout, **options)
        lengths = np.where(capped, len(steps.rewards), 0)
        terminated = np.zeros(len(seeds), dtype=bool)
        stated_costs = np.full(len(seeds), -np.inf)
        for t, ending in steps.endings.items():
            lengths[ending.indices] = t + 1
            terminated[ending.indices] = ending.terminated
            capped[ending.indices] = ending.cut
            stated_costs[ending.indices] = ending.stated_costs
        zero_idle_steps(lengths, steps.rewards, steps.costs)
    for name, values in [
        ("a reward", steps.rewards),
        *((f'an info["{key}"]', x) for key, x in steps.costs.items()),
    ]:
        if not np.isfinite(values).all():
            raise ValueError(f"The environment returned {name} that is NaN or infinite.")

    actions = None
    if record:  # All steps' actions are converted at once, as one long batch.
        shape = steps.rewards.shape
        flat = policy.to_actions(map_leaves(lambda x: x.reshape(-1, *x.shape[2:]), steps.raw_actions))
        actions = map_leaves(lambda x: x.reshape(*shape, *x.shape[1:]), flat)
    return EpisodeBatch(
        lengths=lengths,
        terminated=terminated,
        capped=capped,
        rewards=steps.rewards,
        costs=steps.costs,
        observations=steps.observations,
        raw_actions=steps.raw_actions,
        actions=actions,
        masks=steps.masks,
        infos=[(steps.infos, index) for index in range(len(seeds))] if record else None,
        underpaid=understates_cost(steps.costs, stated_costs),
    )
