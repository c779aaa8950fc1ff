"""Report on a selection: the winner's figures, the frontier, why the others lost, and what to warn of."""

import math
from dataclasses import replace

from agents.evaluation.result import Evaluation
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.problem import CMDP
from agents.rollouts.sampler import Sampler
from agents.training.candidates import Candidate
from agents.training.frontier import Frontier
from agents.training.improvement import Improvement
from agents.training.standings import Standings
from agents.training.survey import unseen_cost


def outcome(
    standings: Standings, order: list[int], earlier: Candidate | None, problem: CMDP, confidence: float
) -> Candidate:
    """Return the winner with its reports. ``order`` has the path's entries from cautious to bold."""
    winner, survey = standings.winner, standings.survey
    if earlier is not None and winner == standings.earlier:
        validation, gain = earlier.validation, earlier.improvement
    else:
        validation, gain = survey.validation(winner), _improvement(standings, problem, confidence)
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
    points = {number: survey.point(number, number == winner) for number in measured}
    return Frontier(
        tuple(points[number] for number in order if number in points),
        {name: each.limit for name, each in problem.constraints.items()},
        {name: constraint_kinds.kind(each) for name, each in problem.constraints.items()},
        next((point for number, point in points.items() if number not in standings.path), None),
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
    if incumbent is not None and not standings.could_win(number):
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
    doubts = unseen_cost(sampler, sampler.counter.capped) if limits else []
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
