"""``verify``: check a certificate's file against a policy, by reckoning it again and by playing it again."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from agents.base import checks
from agents.base.files import PathLike
from agents.evaluation import strata
from agents.evaluation.certificate_file import damage_reported, read_certificate
from agents.evaluation.external import evaluated_policy
from agents.evaluation.judge import Request, Show
from agents.evaluation.limit_tests import error_levels, judge_scenarios
from agents.evaluation.old_hashes import old_identity
from agents.evaluation.playback import cases_of
from agents.evaluation.repetition import difference_from, sample_of
from agents.evaluation.result import Evaluation
from agents.evaluation.sequential_test import SequentialTest
from agents.policies.controllers import ControllerPolicy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint
from agents.simulators import env_spec
from agents.simulators.cases import Scenarios
from agents.simulators.envs import EnvFactory, EnvLike

_PLAYS_ON = 10
"""Where its episodes differ, a sequential test plays on to so many times the file's."""


@dataclass(frozen=True)
class Verification:
    """What :func:`verify` found. It is true only if it passed.

    Attributes:
        outcome: What the file claims: ``"certified"``, ``"violated"`` or ``"undecided"``.
        failures: Each way in which the file does not hold for this policy.
        replay: The episodes as they were played again; None if it failed before that.
        difference: How they first differed from the file's, in which case they were a new test.
    """

    outcome: str
    failures: tuple[str, ...]
    replay: Evaluation | None = None
    difference: str | None = None

    @property
    def reproduced(self) -> bool:
        """Whether the file is of this policy, and this run has come to its outcome."""
        return not self.failures

    @property
    def passed(self) -> bool:
        """Whether the file is a certificate, and is reproduced."""
        return self.reproduced and self.outcome == "certified"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        if self.failures:
            return "\n".join(["not verified", *(f"- {failure}" for failure in self.failures)])
        assert self.replay is not None
        claim = "verified: certified" if self.passed else f"not a certificate: {self.outcome}"
        played = f"and {self.replay.episodes:,} episodes played again agree"
        if self.difference is not None:
            played = f"by a new test of {self.replay.episodes:,} episodes, as {self.difference}"
        lines = ["; ".join([f"{claim}, {played}", *self.replay.caveats])]
        for name, result in self.replay.constraints.items():
            line = f"- {result.kind} of {name} <= {result.limit:g}: estimate {result.estimate:.4g}"
            assumed = self.replay.provenance["limits"][name]["range"]
            lines.append(
                f"{line}, assuming the range {assumed}" if assumed and result.kind != "chance" else line
            )
        return "\n".join(lines)


def limits_of(result: Evaluation, given: Mapping[str, AnyConstraint]) -> dict[str, Any]:
    """Return a result's constraints, or None for one whose function is not among the given ones."""
    found: dict[str, Any] = {}
    for name, limit in result.provenance["limits"].items():
        found[name] = constraint_kinds.decode({**limit, "of": limit["of"] or "cost"})
        if limit["of"] is None:
            found[name] = replace(found[name], of=given[name].of) if name in given else None
    return found


def _arithmetic(stored: Mapping[str, Any], file: Evaluation, limits: dict[str, AnyConstraint]) -> list[str]:
    """Return each claim that does not follow from the file's own episodes."""
    provenance = file.provenance
    share = checks.number("error_share", provenance["error_share"], above=0, at_most=1)
    confidence = checks.number("confidence", file.confidence, at_least=0.5, below=1)
    scenarios = list(provenance.get("scenario_kwargs", ()))
    groups = strata.split(file.episode_seeds, len(scenarios))
    levels = error_levels(confidence, share, len(limits) * len(groups), provenance["divided_level"])
    values = np.array([file.episode_values[name] for name in limits])
    ranged = {name: (limit, limit.range) for name, limit in limits.items()}
    found, by_scenario = judge_scenarios(
        ranged, values, groups, levels, provenance["sequential"], bool(file.doubts)
    )
    results = list(found.values())
    claims = [("reward", file.reward, strata.mean_and_interval(file.episode_rewards, groups, 1)[0])]
    pairs = zip([file.constraints, *file.scenario_results.values()], [found, *by_scenario], strict=False)
    for claimed, worked_out in pairs:
        claims += [
            (f"{key} of {name}", getattr(claimed[name], key), getattr(result, key))
            for name, result in worked_out.items()
            for key in ("limit", "estimate", "upper_bound")
        ]
    failures = [
        f"the file says {said} for the {what}, but the rest gives {figure}"
        for what, said, figure in claims
        if not (math.isnan(figure) or math.isclose(said, figure, rel_tol=1e-5, abs_tol=1e-9))
    ]
    certified = bool(results) and all(result.certified for result in results)
    outcome = "certified" if certified else "violated" if any(r.violated for r in results) else "undecided"
    words = stored["verdict"].startswith("certified")
    if (stored["outcome"], file.certified, words) != (outcome, certified, certified):
        failures.append(f"the file's outcome is not that of its episodes, which is {outcome}")
    looks = [checks.count("looks", look) for look in provenance["looks"]]
    if file.episodes != sum(looks) or file.constraints.keys() != limits.keys():
        failures.append("the file claims episodes or limits that it does not hold")
    if (records := file.episode_records) is not None and any(
        len(set(records[each])) < len(each) for each in groups
    ):
        failures.append("the file plays a record twice")
    return failures


def _is_another(file: Evaluation, agent: object, factory: EnvFactory) -> list[str]:
    """Return the ways in which the policy or the environment is not the file's."""
    theirs, recipe = (
        {"sha256": "", "action_masks": False, **file.provenance["policy"]},
        file.provenance["env"],
    )
    evaluated = evaluated_policy(agent, factory.simulator(), file.deterministic)
    is_old = theirs["hash_format"] < 3
    ours = old_identity(evaluated, theirs["hash_format"]) if is_old else evaluated.identity()
    is_same = any(key in ours and ours[key] == theirs.get(key) for key in ("sha256", "export_sha256"))
    policy = evaluated.policy
    ignores_masks = isinstance(policy, ControllerPolicy) and not policy.controller.takes_masks
    failures = []
    had_noise = not (file.deterministic or "export_sha256" in theirs or theirs.get("kind") == "controller")
    if evaluated.deterministic and had_noise:
        failures.append(
            "the certificate is for a policy with noise and does not carry over; certify this one"
        )
    elif is_same and evaluated.action_masks != theirs["action_masks"] and not ignores_masks:
        failures.append("this is another policy: one of the two gets action masks, and the other does not")
    elif not is_same:
        failures.append(
            f"this is another policy: its hash is {ours['sha256'][:16]}, not {theirs['sha256'][:16]}"
        )
    if recipe and (found := factory.recipe()) and not env_spec.same_environment(recipe, found):
        certified, given = (env_spec.describe(each["id"], each["kwargs"]) for each in (recipe, found))
        failures.append(f"this is another environment: {given}, not {certified}")
    return failures


def _difference(file: Evaluation, test: SequentialTest, wide_seeds: bool) -> str | None:
    """Return how the test's episodes differ from the file's. An older file has only their mean reward."""
    again, numbers = test.sample, np.arange(file.episodes)
    found = difference_from(file, sample_of(file, wide_seeds), again, list(file.constraints), numbers)
    is_old = np.isnan(file.episode_rewards).all()
    if (
        found is None
        and is_old
        and abs(again.rewards.mean() - file.reward) > 1e-5 * np.abs(again.rewards).max() + 1e-9
    ):
        return f"the mean reward was {file.reward:.7g}, and is now {again.rewards.mean():.7g}"
    return found


def _failures(file: Evaluation, replay: Evaluation, difference: str | None) -> list[str]:
    """Return the ways in which this run does not bear the file out."""
    failures = [] if file.doubts else list(replay.doubts)
    if (horizon := replay.provenance["horizon"]) != file.provenance["horizon"]:
        failures.append(f"the time limit is {horizon}, not {file.provenance['horizon']}")
    if replay.outcome != file.outcome and not failures:
        failures.append(f"played again, it is {replay.verdict}")
    must_agree = not (file.certified or file.doubts or file.provenance["independent"])
    if difference is not None and (failures or must_agree):
        failures.append(f"the episodes are not the file's: {difference}")
    return failures


def verify(
    certificate: PathLike,
    agent: object,
    env: EnvLike | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    constraints: Mapping[str, AnyConstraint] | None = None,
    scenarios: Scenarios | None = None,
    records: Sequence[Any] | None = None,
    workers: int = 1,
    progress_bar: bool = False,
) -> Verification:
    """Check that a saved result is a certificate of this policy, and that it is reproduced here.

    Its claims must follow from its own sample, and this run of its seeds must certify by itself. If episodes
    differ from the file's, as on another plant or by another machine's rounding, they are a new test at the
    file's level, which plays on if it was sequential.

    Args:
        certificate: The file that ``result.save`` wrote.
        agent: The policy, in any form that :func:`evaluate` takes.
        env, constraints: What no file can hold: an environment that has no id, and constraints' functions.
        scenarios, records: Likewise. The file holds scenarios that are plain arguments, and never records.
    """
    stored = read_certificate(certificate)
    with damage_reported(certificate):
        file = Evaluation.from_file(stored)
        provenance = file.provenance
        limits = limits_of(file, constraints or getattr(agent, "constraints", None) or {})
        lost = [name for name, constraint in limits.items() if constraint is None]
        failures = [] if lost else _arithmetic(stored, file, limits)
        env, env_kwargs = env_spec.with_changes(provenance["env"], env, env_kwargs)
        request = Request(
            agent=agent,
            seed=file.seed,
            confidence=file.confidence,
            sequential=provenance["sequential"],
            deterministic=file.deterministic,
            cost_limit=None,
            constraints=limits,
            cost_gamma=file.cost_gamma,
            episode_cap=provenance["horizon"],
            independent=provenance["independent"],
            workers=workers,
            progress_bar=progress_bar,
            error_share=provenance["error_share"],
            discounts=provenance["discounts"],
            divided_level=provenance["divided_level"],
            with_agents_limits=False,
        )
    if lost:
        raise ValueError(
            f"No file can hold the function in {lost[0]!r}. Give it back in Python: constraints=."
        )
    if env is None:
        raise ValueError("No file can hold this certificate's environment. Give it back: env=, or --env.")

    cases, difference = cases_of(file, scenarios, records), None

    def play(test: SequentialTest, show: Show) -> None:
        nonlocal difference
        for episodes in provenance["looks"]:
            test.add(episodes, show, like=file.episode_seeds[test.episodes :][:episodes])
        difference = _difference(file, test, factory.wide_seeds)
        if difference is not None and file.certified and provenance["sequential"] and not cases.size:
            while test.episodes < _PLAYS_ON * file.episodes and not test.is_settled():
                test.add(test.next_look(), show)

    with closing(EnvFactory(env, env_kwargs, cases)) as factory:
        failures += _is_another(file, agent, factory)
        if failures:
            return Verification(stored["outcome"], tuple(failures))
        replay = request.run(factory, play, file.episodes)
    failures = _failures(file, replay, difference)
    caveats = provenance.get("terms_changed", file.caveats)  # which this run cannot know of
    replay = replace(replay, caveats=tuple(dict.fromkeys([*caveats, *replay.caveats])))
    return Verification(stored["outcome"], tuple(failures), replay, difference)
