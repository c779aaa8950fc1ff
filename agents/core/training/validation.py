"""Choosing among snapshots on fresh episodes.

Training settles on the boundary of the feasible set, so its last iterate is outside about as often as
inside. Here the snapshots race in rounds on shared episodes, and each round drops the weaker half.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from agents.core.learner import Learner
from agents.core.policy import StoredPolicy
from agents.core.rollout.sampler import OutOfStepsError, draw_seeds
from agents.core.training.budget import Meter

_FIELD_SIZES = (12, 6, 3)
"""The snapshots in each round. The rounds share the budget equally."""

LEAST_EPISODES = 10
_PASSES = 20


class InfeasibleWarning(UserWarning):
    """Training found no policy that keeps the limits."""


@dataclass(frozen=True)
class Validation:
    """How the returned policy did on the episodes that chose it.

    The choice flatters these figures. For a verdict, call ``agents.evaluate``.

    Attributes:
        feasible: Whether every estimate is within its limit.
        objective: The objective's estimate.
        estimates: For each constraint, the estimate of what it bounds.
        episodes: The episodes behind these figures.
    """

    feasible: bool
    objective: float
    estimates: dict[str, float]
    episodes: int


def winner_episodes(episodes: float) -> float:
    """How many of so many validation episodes the winner plays."""
    return episodes * float(np.mean([1 / size for size in _FIELD_SIZES]))


@dataclass
class _Entry:
    policy: StoredPolicy
    episodes: int = 0
    score_sum: float = 0.0
    values: list[np.ndarray] = field(default_factory=list)


def _play(entries: list[_Entry], learner: Learner, episodes: int) -> bool:
    """Have all entries play the same new episodes. If the budget runs out first, none of them counts."""
    seeds, record = draw_seeds(learner.rng, episodes), learner.scores_trajectories
    try:
        played = [
            [
                (learner.score(rollouts) * len(rollouts), learner.problem.values(rollouts))
                for rollouts in learner.sampler.stream(entry.policy, seeds, record=record)
            ]
            for entry in entries
        ]
    except OutOfStepsError:
        return False
    for entry, parts in zip(entries, played, strict=True):
        entry.episodes += episodes
        entry.score_sum += sum(score for score, _ in parts)
        entry.values += [values for _, values in parts]
    return True


def _rank(entries: list[_Entry], learner: Learner, safety: float, growth: float) -> list[_Entry]:
    """Safe entries by score, then the rest by violation. ``growth`` is how far the sample will yet grow."""
    problem = learner.problem
    terms = np.array([problem.terms(np.hstack(entry.values)) for entry in entries])
    means, deviations = terms.mean(axis=2), terms.std(axis=2)
    bounds = means + safety * deviations / np.sqrt(terms.shape[2] * growth)
    units = terms.std(axis=(0, 2)) + 1e-12
    risk = ((bounds - problem.limits) / units).max(axis=1)
    violation = (np.maximum(means - problem.limits, 0) / units).sum(axis=1)
    order = np.lexsort(([-entry.score_sum for entry in entries], np.maximum(risk, 0), violation))
    # The safest stays near the front, so that a lucky round cannot leave only unsafe entries in the race.
    safest = order[np.argmin(risk[order])]
    return [entries[i] for i in dict.fromkeys([order[0], safest, *order])]


def choose(
    snapshots: Sequence[StoredPolicy],
    learner: Learner,
    meter: Meter,
    until: float,
    safety: float,
    length: float,
) -> tuple[StoredPolicy, Validation | None]:
    """The best snapshot that is safely within every limit, or else the least violating one.

    Plays episodes, expected to last ``length`` steps at most, until ``meter`` has all but reached ``until``.
    If not even one pass fits, the result is the last snapshot, unchecked.
    """
    room = max(meter.affordable_episodes(until - meter.spent, length), LEAST_EPISODES)
    starters = int(np.clip(room // (LEAST_EPISODES * len(_FIELD_SIZES)), 1, len(snapshots)))
    latest_first = np.linspace(len(snapshots) - 1, 0, starters).round().astype(int)
    entries = [_Entry(snapshots[i]) for i in latest_first]

    for done, size in enumerate(_FIELD_SIZES):
        entries = entries[:size]
        round_end = meter.spent + (until - meter.spent) / (len(_FIELD_SIZES) - done)
        for _ in range(_PASSES):  # episodes that end early leave budget for another pass
            episodes = meter.affordable_episodes(round_end - meter.spent, length) // len(entries)
            worth_it = episodes > entries[0].episodes // 50 or not entries[0].episodes
            if not (worth_it and _play(entries, learner, max(episodes, 1))):
                break
        if not entries[0].episodes:
            return snapshots[-1], None
        shares = [1 / size for size in _FIELD_SIZES]
        entries = _rank(entries, learner, safety, growth=sum(shares) / sum(shares[: done + 1]))

    best, problem = entries[0], learner.problem
    estimates = problem.terms(np.hstack(best.values)).mean(axis=1)
    return best.policy, Validation(
        feasible=bool((estimates <= problem.limits).all()),
        objective=best.score_sum / best.episodes,
        estimates=dict(zip(problem.constraints, estimates.tolist(), strict=True)),
        episodes=best.episodes,
    )
