"""Model selection: choose among snapshots of the policy on fresh episodes.

Training settles on the boundary of the feasible set, so its last iterate is outside about as often as
inside. Here the snapshots race in rounds on shared episodes, and each round drops the weaker half.
A small budget has room for only some of them. If those all break a limit, the others race for what is left.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from agents.evaluation import bounds
from agents.evaluation.ranges import term_ranges
from agents.evaluation.sequential_test import lost_cost
from agents.learning.learner import Learner, TightenedLimits
from agents.policies.policy import Policy
from agents.rollouts.constraints import Chance, CVaR
from agents.rollouts.sampler import OutOfStepsError, Sampler, draw_seeds
from agents.training.budget import Budget

_FIELD_SIZES = (12, 6, 3)
"""The snapshots in each round. The rounds share the budget equally."""

LEAST_EPISODES = 10
"""The fewest episodes on which a snapshot is ranked in a round."""
_PASSES = 20
"""The most times that a round is extended with what short episodes have left over."""
_CLEAR_VIOLATION = 2.0
"""In standard errors over a limit. Further episodes are then better spent on another snapshot."""
_FEW_EVENTS = 10
"""Where a limit allows fewer events than this in the whole sample, an estimate within it says little."""


class InfeasibleWarning(UserWarning):
    """Training found no policy that keeps the limits, or could not tell, or certified none."""


@dataclass(frozen=True)
class Validation:
    """How the returned policy did on the episodes that chose it. It is true only if it is feasible.

    The choice flatters these figures. For a verdict, call ``agents.evaluate``.

    Attributes:
        feasible: Whether every estimate is within its limit, and there is no doubt.
        objective: The objective's estimate.
        estimates: For each constraint, the estimate of what it bounds.
        episodes: The episodes behind these figures.
        doubt: Why the estimates cannot tell whether the limits are kept, if they cannot.
    """

    feasible: bool
    objective: float
    estimates: dict[str, float]
    episodes: int
    doubt: str | None = None

    def __bool__(self) -> bool:
        return self.feasible


def winner_episodes(episodes: float) -> float:
    """Return how many of so many validation episodes the winner plays."""
    return episodes * float(np.mean([1 / size for size in _FIELD_SIZES]))


@dataclass
class _Entry:
    policy: Policy
    episodes: int = 0
    capped: int = 0
    score_sum: float = 0.0
    values: list[np.ndarray] = field(default_factory=list)

    @property
    def score(self) -> float:
        return self.score_sum / self.episodes


def _play(entries: list[_Entry], learner: Learner, episodes: int) -> bool:
    """Have all entries play the same new episodes. If the budget runs out first, none of them counts."""
    seeds = draw_seeds(learner.rng, episodes)
    options = {"record": learner.scores_trajectories, "deterministic": learner.problem.deterministic}
    results = []
    try:
        for entry in entries:
            result = _Entry(entry.policy, episodes)
            for batch in learner.sampler.stream(entry.policy, seeds, None, **options):
                result.score_sum += learner.score(batch) * len(batch)
                result.values.append(learner.problem.values(batch))
                result.capped += int(batch.capped.sum())
            results.append(result)
    except OutOfStepsError:
        return False
    for entry, result in zip(entries, results, strict=True):
        entry.episodes += result.episodes
        entry.score_sum += result.score_sum
        entry.values += result.values
        entry.capped += result.capped
    return True


def _rank(
    entries: list[_Entry], learner: Learner, safety: float, growth: float, tightened: TightenedLimits | None
) -> list[_Entry]:
    """Sort safe entries by score, then the rest by violation. The sample will yet grow ``growth`` times."""
    problem = learner.problem
    terms = [problem.terms(np.hstack(entry.values)) for entry in entries]
    means = np.array([each.mean(axis=1) for each in terms])
    deviations = np.array([each.std(axis=1) for each in terms])
    episodes = np.array([[entry.episodes] for entry in entries])
    limits = np.array([tightened.values(row) for row in deviations]) if tightened else problem.limits
    highs = means + safety * deviations / np.sqrt(episodes * growth)
    units = np.hstack(terms).std(axis=1) + 1e-12
    risk = ((highs - limits) / units).max(axis=1)
    violation = (np.maximum(means - problem.limits, 0) / units).sum(axis=1)
    order = np.lexsort(([-entry.score for entry in entries], np.maximum(risk, 0), violation))
    # The safest stays near the front, so that a lucky round cannot leave only unsafe entries in the race.
    safest = order[np.argmin(risk[order])]
    return [entries[i] for i in dict.fromkeys([order[0], safest, *order])]


def _lost_cost(sampler: Sampler, capped: int) -> list[str]:
    """Return the doubts about lost cost. A learner may cut episodes where a discount leaves none."""
    problem = sampler.problem
    return lost_cost(sampler, capped if problem.cost_gamma**problem.horizon > 1e-4 else 0)


def _too_rare(sampler: Sampler, values: np.ndarray) -> list[str]:
    """Return a doubt for each limit on events so rare that these episodes may have missed a breach."""
    problem, episodes, doubts = sampler.problem, values.shape[1], []
    ranges = term_ranges(problem, sampler.factory.env)
    for (name, constraint), row in zip(problem.constraints.items(), values, strict=True):
        terms, limit = constraint.terms(row), constraint.limit
        if isinstance(constraint, CVaR):
            unclear = episodes * constraint.tail < 1
        else:
            is_rare = (
                ranges[name] == (0, 1) and np.isin(terms, (0, 1)).all() and episodes * limit < _FEW_EVENTS
            )
            unclear = is_rare and bounds.binomial(int(terms.sum()), episodes, 0.05) > limit
        if unclear and terms.mean() <= limit:
            doubts.append(
                f"{episodes} episodes are too few for events as rare as {name} allows; "
                "use learn(certify=0.95) or agents.certify"
            )
    return doubts


def infeasible_message(report: Validation | None, sampler: Sampler) -> str | None:
    """Return what to warn of after training that ended with this report, if anything."""
    constraints = sampler.problem.constraints
    broken = ", ".join(
        f"{name} {estimate:.4g} against a limit of {constraints[name].limit:g}"
        for name, estimate in (report.estimates.items() if report is not None else ())
        if estimate > constraints[name].limit
    )
    unchecked = _lost_cost(sampler, sampler.counter.capped) if constraints and report is None else []
    doubt = report.doubt if report is not None else next(iter(unchecked), None)
    unsure = doubt and f"Training could not tell whether the limits are kept: {doubt}."
    if not broken:
        return unsure
    return (
        f"No policy that keeps the limit was found; this is the least violating one ({broken}). "
        f"Train for longer, or check that the limit can be kept. {unsure or ''}".rstrip()
    )


def select(
    snapshots: Sequence[Policy],
    learner: Learner,
    budget: Budget,
    until: float,
    safety: float,
    length: float,
    tightened: TightenedLimits | None = None,
) -> tuple[Policy, Validation | None]:
    """Return the best snapshot that is safely within every limit, or else the least violating one.

    Plays episodes, expected to last ``length`` steps at most, until ``budget`` has all but reached ``until``.
    If not even one pass fits, the result is the last snapshot, unchecked.
    """
    waiting = list(snapshots)
    each = LEAST_EPISODES * len(_FIELD_SIZES)
    if tightened:
        # Among many early snapshots, the boldest would win on a rare event that it happened to miss.
        rare = [2 / c.limit for c in tightened.constraints if isinstance(c, Chance)]
        each = int(max([each, *rare]))
        waiting = waiting[len(waiting) // 3 :]

    def room() -> int:
        return budget.affordable_episodes(until - budget.spent, length)

    def gives_way(leader: _Entry) -> bool:
        """Say whether snapshots that have not played should get the rest of the budget."""
        return bool(waiting) and room() >= LEAST_EPISODES and _clearly_violates(leader, learner)

    winners: list[_Entry] = []
    while not winners or gives_way(winners[-1]):
        starters = int(np.clip(room() // each, 1, len(waiting)))
        latest_first = np.linspace(len(waiting) - 1, 0, starters).round().astype(int)
        entries = [_Entry(waiting.pop(i)) for i in latest_first]
        winner = _race(entries, learner, budget, until, safety, length, tightened, gives_way)
        if winner is None:
            break
        winners.append(winner)
    if not winners:
        return snapshots[-1], None
    best = _rank(winners, learner, safety, 1, tightened)[0]
    return best.policy, summarise(learner.sampler, best.score, np.hstack(best.values), best.capped)


def _race(
    entries: list[_Entry],
    learner: Learner,
    budget: Budget,
    until: float,
    safety: float,
    length: float,
    tightened: TightenedLimits | None,
    gives_way: Callable[[_Entry], bool],
) -> _Entry | None:
    """Return the leader after the last round, or the first that gives way. None if no episode fitted."""
    shares = [1 / size for size in _FIELD_SIZES]
    for done, size in enumerate(_FIELD_SIZES):
        entries = entries[:size]
        round_end = budget.spent + (until - budget.spent) / (len(_FIELD_SIZES) - done)
        for _ in range(_PASSES):  # episodes that end early leave budget for another pass
            episodes = budget.affordable_episodes(round_end - budget.spent, length) // len(entries)
            worth_it = episodes > entries[0].episodes // 50 or not entries[0].episodes
            if not (worth_it and _play(entries, learner, max(episodes, 1))):
                break
        if not entries[0].episodes:
            return None
        entries = _rank(entries, learner, safety, sum(shares) / sum(shares[: done + 1]), tightened)
        if gives_way(entries[0]):
            break
    return entries[0]


def _clearly_violates(entry: _Entry, learner: Learner) -> bool:
    terms = learner.problem.terms(np.hstack(entry.values))
    lows = terms.mean(axis=1) - _CLEAR_VIOLATION * terms.std(axis=1) / np.sqrt(entry.episodes)
    return bool((lows > learner.problem.limits).any())


def summarise(sampler: Sampler, objective: float, values: np.ndarray, capped: int) -> Validation:
    """Return the report on a policy from its constraints' values, (constraints, episodes)."""
    problem = sampler.problem
    estimates = problem.terms(values).mean(axis=1)
    doubts = _lost_cost(sampler, capped) + _too_rare(sampler, values)
    return Validation(
        feasible=bool((estimates <= problem.limits).all()) and not doubts,
        objective=objective,
        estimates=dict(zip(problem.constraints, estimates.tolist(), strict=True)),
        episodes=values.shape[1],
        doubt=doubts[0] if doubts else None,
    )
