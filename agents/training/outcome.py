"""Report on a selection: the winner's figures, the frontier, why the others lost, and what to warn of."""

import math
from dataclasses import replace

import numpy as np

from agents.evaluation import bounds
from agents.evaluation.result import Evaluation
from agents.evaluation.sequential_test import lost_cost
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import CVaR
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler
from agents.training.candidates import Candidate, Validation
from agents.training.frontier import Frontier, Point
from agents.training.improvement import Improvement
from agents.training.standings import Standings
from agents.training.survey import Entry, Survey

_FEW_EVENTS = 10
"""Where a limit allows fewer events than this in the whole sample, an estimate within it says little."""
_Z_95 = 1.96


def outcome(
    standings: Standings, order: list[int], earlier: Candidate | None, problem: CMDP, confidence: float
) -> Candidate:
    """Return the winner with its reports. ``order`` has the path's entries from cautious to bold."""
    winner, survey = standings.winner, standings.survey
    if earlier is not None and winner == standings.earlier:
        validation, gain = earlier.validation, earlier.improvement
    else:
        validation, gain = _validation(survey, winner), _improvement(standings, problem, confidence)
    losers = dict.fromkeys(
        [*standings.diverged, *standings.attempted, standings.challenger, standings.incumbent]
    )
    tried = tuple(
        f"{_name(standings, number)}: {_why_lost(standings, number)}"
        for number in losers
        if number is not None and number != winner
    )
    if (certificate := standings.results.get(winner)) is not None:
        certificate = replace(certificate, improvement=None if gain is None else str(gain), tried=tried)
        if certificate.certified and validation is not None:
            validation = replace(validation, feasible=True, doubt=None)
    policy = survey.entries[winner].policy
    return Candidate(policy, validation, gain, certificate, _frontier(standings, order, problem), tried)


def _validation(survey: Survey, number: int) -> Validation | None:
    """Return the report on an entry, or None if it has no limit or has not played."""
    entry = survey.entries[number]
    if entry.sample is None or not (constraints := entry.sampler.problem.constraints):
        return None
    doubts = _unseen_cost(entry.sampler, int(entry.sample.capped.sum())) + _too_few(entry, survey.ranges)
    return Validation(
        feasible=not (entry.excess or doubts),
        objective=survey.score(number) if len(entry.scores) else float(entry.sample.rewards.mean()),
        estimates=dict(zip(constraints, entry.estimates.tolist(), strict=True)),
        episodes=entry.sample.size,
        doubt=next(iter(doubts), None),
    )


def _unseen_cost(sampler: Sampler, capped: int) -> list[str]:
    """Return the doubts about lost cost. A learner may cut episodes where a discount leaves none."""
    problem = sampler.problem
    return lost_cost(sampler, capped if problem.cost_gamma**problem.horizon > 1e-4 else 0)


def _too_few(entry: Entry, ranges: list[bounds.Range | None]) -> list[str]:
    """Return a doubt for each limit that seems kept, where these episodes may have missed a breach."""
    assert entry.sample is not None
    doubts = []
    for row, (name, constraint) in enumerate(entry.sampler.problem.constraints.items()):
        episodes, estimate = int(entry.moments[0, row].min()), entry.estimates[row]
        is_event = ranges[row] == (0, 1) and np.isin(constraint.terms(entry.sample.values[row]), (0, 1)).all()
        if isinstance(constraint, CVaR):
            unclear = episodes * constraint.tail < 1
        elif is_event and episodes * constraint.limit < _FEW_EVENTS:
            unclear = bounds.binomial(round(estimate * episodes), episodes, 0.05) > constraint.limit
        else:
            unclear = not episodes
        counts, means, variances = entry.moments[:, row]
        is_close = (means + np.sqrt(variances / np.maximum(counts, 1)) > constraint.limit)[counts > 0].any()
        if (unclear or is_close) and estimate <= constraint.limit:
            why = f"for events as rare as {name} allows" if unclear else f"with {name} so near its limit"
            doubts.append(f"{episodes} episodes are too few {why}; use learn(certify=0.95) or agents.certify")
    return doubts


def _improvement(standings: Standings, problem: CMDP, confidence: float) -> Improvement | None:
    if (controller := standings.controller) is None:
        return None
    comparison = standings.comparisons.get(controller)
    pairs = (comparison and comparison.pairs) or standings.survey.pairs(standings.challenger, controller)
    gain = Improvement.of(pairs, list(problem.constraints), confidence)
    return gain.of_controller() if standings.winner == controller else gain


def _frontier(standings: Standings, order: list[int], problem: CMDP) -> Frontier:
    survey, winner = standings.survey, standings.winner
    measured = [number for number, entry in enumerate(survey.entries) if len(entry.scores)]
    points = {number: _point(survey, number, number == winner) for number in measured}
    return Frontier(
        tuple(points[number] for number in order if number in points),
        {name: each.limit for name, each in problem.constraints.items()},
        {name: constraint_kinds.kind(each) for name, each in problem.constraints.items()},
        next((point for number, point in points.items() if number not in standings.path), None),
    )


def _point(survey: Survey, number: int, chosen: bool) -> Point:
    """Return an entry that has played shared episodes as a point of the frontier."""
    entry = survey.entries[number]
    assert entry.sample is not None
    reward, error = survey.paired(entry, lambda each: each.sample.rewards)  # type: ignore[union-attr]
    estimates = dict(zip(entry.sampler.problem.constraints, entry.estimates.tolist(), strict=True))
    intervals = {}
    for row, (name, estimate) in enumerate(estimates.items()):
        counts, means, _ = entry.moments[:, row]
        worst, low = np.where(counts > 0, means, -np.inf).argmax(), survey.risks.lows[row]
        # The score interval of a Poisson mean
        step = _Z_95**2 * survey.risks.dispersions[row, worst, number] / counts[worst] / 2
        half = math.sqrt(step**2 + 2 * step * max(estimate - low, 0))
        high = (survey.ranges[row] or (low, math.inf))[1]
        intervals[name] = float(estimate + step - half), float(min(estimate + step + half, high))
    return Point(
        reward=float(reward),
        reward_interval=(float(reward - _Z_95 * error), float(reward + _Z_95 * error)),
        objective=survey.score(number),
        estimates=estimates,
        intervals=intervals,
        episodes=entry.sample.size,
        parameters=dict(entry.policy.parameters[0]) if survey.is_tuned(number) else None,  # type: ignore[attr-defined]
        chosen=chosen,
    )


def _name(standings: Standings, number: int) -> str:
    if number not in standings.path:
        return "the controller" if number == standings.controller else "the earlier policy"
    score = standings.survey.score(number)
    return f"a candidate that earns about {score:.4g}" if math.isfinite(score) else "a trained policy"


def _why_lost(standings: Standings, number: int) -> str:
    result, incumbent = standings.results.get(number), standings.incumbent
    if number in standings.diverged:
        return "the simulator returned NaN or an infinity"
    if result is not None and not result.certified:
        return f"{result.outcome} after {result.episodes:,} episodes ({_figures(result)})"
    if standings.is_over(number):
        return "over a limit"
    if number == incumbent:
        return "shown to earn less"
    if result is not None and number != standings.challenger:
        return "certified, but so was a bolder one"
    if incumbent is not None and incumbent in standings.comparisons:
        reason = f"not shown to beat {_name(standings, incumbent)} ({standings.comparisons[incumbent]})"
        return reason if result is None else f"certified, but {reason}"
    score = standings.survey.score
    earns_less = (
        incumbent == standings.certified and incumbent is not None and score(number) < score(incumbent)
    )
    if incumbent is not None and (earns_less or not standings.could_win(number)):
        return f"earned no more than {_name(standings, incumbent)}"
    return "unlikely to be certified in the episodes that were left"


def _figures(result: Evaluation) -> str:
    limits = result.constraints.items()
    return ", ".join(f"{name} {each.estimate:.4g} against a limit of {each.limit:g}" for name, each in limits)


def uncertified_message(returned: Candidate) -> str | None:
    """Return what to warn of after a call with ``certify=``, if anything."""
    if (result := returned.certificate) is None:
        return "No certified policy: the budget left no episodes for a certificate. Give a larger one."
    if result.certified:
        return None
    advice = "" if result.doubts else " Give a larger budget, or check that the limits can be kept."
    if result.episodes_needed and result.within_limit:
        advice = " select(certify=) goes on with this certificate."
    tried = "".join(f" Also tried: {line}." for line in returned.tried)
    return f"No certified policy. It is {result.verdict} ({_figures(result)}).{advice}{tried}"


def infeasible_message(returned: Candidate, sampler: Sampler) -> str | None:
    """Return what to warn of after a call without ``certify=``, if anything."""
    report, limits = returned.validation, sampler.problem.constraints
    doubts = _unseen_cost(sampler, sampler.counter.capped) if limits else []
    doubt = next(iter(doubts), None) if report is None else report.doubt
    unsure = doubt and f"Training could not tell whether the limits are kept: {doubt}."
    broken = ", ".join(
        f"{name} {estimate:.4g} against a limit of {limits[name].limit:g}"
        for name, estimate in (report.estimates.items() if report is not None else ())
        if estimate > limits[name].limit
    )
    if not broken:
        return unsure
    return (
        f"No policy that keeps the limit was found; this is the least violating one ({broken}). "
        f"Train for longer, or check that the limit can be kept. {unsure or ''}".rstrip()
    )
