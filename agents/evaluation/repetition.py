"""Play a result's episodes again. This is how a certificate knows its plant and its policy."""

from collections.abc import Iterator

import numpy as np

from agents.base.seeds import evaluation_seeds, seed_entropy
from agents.evaluation.external import EvaluatedPolicy
from agents.evaluation.replay import BatchPlayer, make_player
from agents.evaluation.result import Evaluation
from agents.evaluation.sample import Sample, first_unlike
from agents.rollouts.sampler import Sampler


def sample_of(result: Evaluation, wide_seeds: bool) -> Sample:
    """Return a result's episodes, for an environment that takes 63-bit seeds or for one that does not."""
    seeds = result.episode_seeds
    if not wide_seeds and seeds.max() >= 2**31:  # An older file's were worked out as wide ones.
        entropy = seed_entropy(result.seed, result.provenance["sequential"])
        seeds = evaluation_seeds(entropy, result.episodes, wide=False)
    return Sample(
        seeds,
        result.episode_lengths,
        result.episode_rewards,
        result.episode_costs,
        np.reshape(list(result.episode_values.values()), (-1, result.episodes)),
        result.episode_digests,
        clipped=(np.arange(result.episodes) == 0) * result.clipped_steps,
        capped=np.arange(result.episodes) < result.capped_episodes,
        underpaid=np.zeros(result.episodes, dtype=bool),
    )


def batches_of(result: Evaluation, most: int) -> Iterator[np.ndarray]:
    """Yield the numbers of the episodes that played side by side, and so drew their noise together."""
    start = 0
    for look in result.provenance["looks"]:
        yield from np.split(np.arange(start, start + look), range(most, look, most))
        start += look


def difference_from(
    result: Evaluation, stored: Sample, again: Sample, names: list[str], numbers: np.ndarray
) -> str | None:
    """Return the first difference between a result's episodes of these numbers and another play of them."""
    rows = {name: (row, names.index(name)) for row, name in enumerate(result.episode_values) if name in names}
    return first_unlike(stored.take(numbers), again, numbers, rows)


def plays_the_same(
    sampler: Sampler, evaluated: EvaluatedPolicy, result: Evaluation, episodes: int
) -> str | None:
    """Play a result's episodes again, and return the first difference in words, or None if there is none.

    All are played if ``episodes`` allows, or else the costliest under each limit and a sample of the rest.
    Episodes that played side by side do so again, so at least one such batch is played.

    Raises:
        OutOfStepsError: The sampler's budget ran out first.
    """
    stored = sample_of(result, sampler.factory.wide_seeds)
    player = make_player(sampler, evaluated, record=False, replays=False)
    costliest = stored.values.argmax(axis=1)
    if isinstance(player, BatchPlayer):
        batches = list(batches_of(result, player.part_size))
        groups, left = [], episodes
        for batch in sorted(batches, key=lambda batch: not np.isin(costliest, batch).any()):
            if len(batch) <= left:
                groups.append(batch)
                left -= len(batch)
        groups = groups or [min(batches, key=len)]
    else:  # Seeds are random, so the first episodes are a random sample.
        order = dict.fromkeys([*costliest.tolist(), *range(min(episodes, stored.size))])
        groups = [np.array(list(order)[: max(episodes, 1)])]
    names = list(sampler.problem.constraints)
    for numbers in groups:
        done = 0
        for _, again in player.play(stored.seeds[numbers]):
            if found := difference_from(result, stored, again, names, numbers[done : done + again.size]):
                return found
            done += again.size
    return None
