"""``verify``: check a certificate's file against a policy, by reckoning it again and by playing it again."""

import json
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from agents.base import checks, fingerprint
from agents.base.files import CERTIFICATE_FORMAT, PathLike
from agents.evaluation.external import EvaluatedPolicy, evaluated_policy
from agents.evaluation.judge import Request, Show
from agents.evaluation.predictors import Predictor, SB3Model
from agents.evaluation.result import FORMAT_VERSION, Evaluation
from agents.evaluation.sequential_test import MAX_EPISODES, SequentialTest, error_levels, judge_constraint
from agents.policies.controllers import ControllerPolicy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, CVaR
from agents.simulators import env_spec
from agents.simulators.envs import EnvFactory, EnvLike

Stored = dict[str, Any]
"""The content of a certificate's file."""

_STANDARD_ERRORS = 4.0
"""Two honest samples' means differ by more than so many about once in 16,000 times."""
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Verification:
    """What :func:`verify` found. It is true only if it passed.

    Attributes:
        outcome: What the file claims: ``"certified"``, ``"violated"`` or ``"undecided"``.
        failures: Each way in which the file does not hold for this policy.
        replay: The episodes as they were played again; None if it failed before that.
    """

    outcome: str
    failures: tuple[str, ...]
    replay: Evaluation | None = None

    @property
    def reproduced(self) -> bool:
        """Whether the file is an honest record of this policy, whatever its outcome."""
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
        lines = [
            "; ".join(
                [f"{claim}, and {self.replay.episodes:,} episodes played again agree", *self.replay.caveats]
            )
        ]
        for name, result in self.replay.constraints.items():
            line = f"- {result.kind} of {name} <= {result.limit:g}: estimate {result.estimate:.4g}"
            assumed = self.replay.provenance["limits"][name]["range"]
            lines.append(
                f"{line}, assuming the range {assumed}" if assumed and result.kind != "chance" else line
            )
        return "\n".join(lines)


def _read(path: PathLike) -> Stored:
    try:
        stored = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        is_ours, version = stored["format"] == CERTIFICATE_FORMAT, int(stored["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged or is not a certificate ({error!r}).") from error
    if not is_ours:
        raise ValueError(f"{path} is a {stored['format']}, not a certificate.")
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} is from a newer release (format {version}). Upgrade safe-envs.")
    return {"discounts": {}, "caveats": [], "divided_level": True} | stored  # which older formats lack


def _constraints(stored: Stored, given: Mapping[str, AnyConstraint]) -> dict[str, AnyConstraint]:
    """Return the file's constraints. Of a given one only the function is used."""
    found: dict[str, Any] = {}
    for name, limit in stored["limits"].items():
        found[name] = constraint_kinds.decode({**limit, "of": limit["of"] or "cost"})
        if limit["of"] is None:
            found[name] = replace(found[name], of=given[name].of) if name in given else None
    return found


def _arithmetic(stored: Stored, constraints: dict[str, AnyConstraint]) -> list[str]:
    """Return each claim that does not follow from the file's own episodes."""
    share = checks.number("error_share", stored["error_share"], above=0, at_most=1)
    confidence = checks.number("confidence", stored["confidence"], at_least=0.5, below=1)
    episodes = sum(checks.count("looks", look, at_most=MAX_EPISODES) for look in stored["looks"])
    failures, results = [], []
    for name, constraint in constraints.items():
        values = np.array(stored["episode_values"][name], dtype=float).reshape(episodes)
        levels = error_levels(confidence, share, len(constraints), stored["divided_level"])
        result = judge_constraint(constraint, values, constraint.range, levels, stored["sequential"])
        results.append(replace(result, withheld=bool(stored["doubts"])))
        for key in ("limit", "estimate", "upper_bound"):
            claimed = stored["constraints"][name][key]  # which is null for infinity
            found = getattr(result, key)
            if not math.isclose(math.inf if claimed is None else claimed, found, rel_tol=1e-5, abs_tol=1e-9):
                failures.append(
                    f"the file says {claimed} for the {key} of {name}, but the rest gives {found}"
                )
    certified = bool(results) and all(result.certified for result in results)
    outcome = "certified" if certified else "violated" if any(r.violated for r in results) else "undecided"
    words = stored["verdict"].startswith("certified")
    if (stored["outcome"], stored["certified"], words) != (outcome, certified, certified):
        failures.append(f"the file's outcome is not that of its episodes, which is {outcome}")
    if stored["episodes"] != episodes or stored["constraints"].keys() != constraints.keys():
        failures.append("the file claims episodes or limits that it does not hold")
    return failures


def _format_1_digest(evaluated: EvaluatedPolicy) -> str | None:
    """Return an outside policy's hash as format 1 defines it, which covers less than today's."""
    policy = evaluated.policy
    if isinstance(policy, SB3Model):
        return policy.digest(("obs_rms", "norm_obs", "clip_obs"))
    if not isinstance(policy, Predictor | ControllerPolicy):
        return None
    model = policy.model if isinstance(policy, Predictor) else policy.controller.source
    return fingerprint.digest([model, getattr(type(model), "predict", type(model).__call__)], portable=True)


def _is_another(stored: Stored, agent: object, factory: EnvFactory) -> list[str]:
    """Return the ways in which the policy or the environment is not the file's."""
    theirs = stored["policy"]
    evaluated = evaluated_policy(agent, factory.simulator(), stored["deterministic"])
    old_digest = _format_1_digest(evaluated) if stored["format_version"] == 1 else None
    ours = evaluated.identity() if old_digest is None else {"sha256": old_digest}
    is_same = any(key in ours and ours[key] == theirs.get(key) for key in ("sha256", "export_sha256"))
    policy = evaluated.policy
    ignores_masks = isinstance(policy, ControllerPolicy) and not policy.controller.takes_masks
    failures = []
    had_noise = not (
        stored["deterministic"] or "export_sha256" in theirs or theirs.get("kind") == "controller"
    )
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
    if stored["env"] and (found := factory.recipe()) and not env_spec.same_environment(stored["env"], found):
        certified, given = (env_spec.describe(each["id"], each["kwargs"]) for each in (stored["env"], found))
        failures.append(f"this is another environment: {given}, not {certified}")
    return failures


def _differs(
    name: str, means: tuple[float, float], deviations: tuple[float, float], episodes: int
) -> list[str]:
    allowed = _STANDARD_ERRORS * math.hypot(*deviations) / math.sqrt(episodes) + _ROUNDING * max(
        map(abs, means)
    )
    if abs(means[0] - means[1]) <= allowed + 1e-9:
        return []
    return [f"{name} is {means[1]:.4g} when played again, not {means[0]:.4g}: more than sampling explains"]


def _differences(stored: Stored, constraints: dict[str, AnyConstraint], replay: Evaluation) -> list[str]:
    deviations = stored["reward_deviation"], float(replay.episode_rewards.std())
    failures = _differs("the reward", (stored["reward"], replay.reward), deviations, replay.episodes)
    for name, constraint in constraints.items():
        both = np.array([stored["episode_values"][name], replay.episode_values[name]])
        pivot = [constraint.value_at_risk(both.ravel())] if isinstance(constraint, CVaR) else []
        terms = constraint.terms(both, *pivot)
        failures += _differs(name, terms.mean(axis=1), terms.std(axis=1), replay.episodes)
    if replay.provenance["horizon"] != stored["horizon"]:
        failures.append(f"the time limit is {replay.provenance['horizon']}, not {stored['horizon']}")
    if stored["outcome"] == "certified":
        failures += [
            f"{name} is over its limit when played again: {result.estimate:.4g} against {result.limit:g}"
            for name, result in replay.constraints.items()
            if result.estimate > result.limit
        ]
    return failures if stored["doubts"] else [*failures, *replay.doubts]


def verify(
    certificate: PathLike,
    agent: object,
    env: EnvLike | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    constraints: Mapping[str, AnyConstraint] | None = None,
    workers: int = 1,
    progress_bar: bool = False,
) -> Verification:
    """Check that a saved result is a certificate of this policy, and that it is reproduced here.

    Its claims must follow from its own sample, and the same seeds must give figures that agree, within the
    limits and with no doubt.

    Args:
        certificate: The file that ``result.save`` wrote.
        agent: The policy, in any form that :func:`evaluate` takes.
        env, constraints: What no file can hold: an environment that has no id, and constraints' functions.
    """
    stored = _read(certificate)
    try:
        limits = _constraints(stored, constraints or getattr(agent, "constraints", None) or {})
        lost = [name for name, constraint in limits.items() if constraint is None]
        failures = [] if lost else _arithmetic(stored, limits)
        env, env_kwargs = env_spec.with_changes(stored["env"], env, env_kwargs)
        request = Request(
            agent=agent,
            seed=stored["seed"],
            confidence=stored["confidence"],
            sequential=stored["sequential"],
            deterministic=stored["deterministic"],
            cost_limit=None,
            constraints=limits,
            cost_gamma=stored["cost_gamma"],
            episode_cap=stored["horizon"],
            independent=stored["independent"],
            workers=workers,
            progress_bar=progress_bar,
            error_share=stored["error_share"],
            discounts=stored["discounts"],
            divided_level=stored["divided_level"],
            with_agents_limits=False,
        )
        stored["policy"] = {"sha256": "", "action_masks": False, **stored["policy"]}
        for key in ("reward", "reward_deviation"):
            stored[key] = float(stored[key])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{certificate} is damaged ({error!r}). Restore it from a copy.") from error
    if lost:
        raise ValueError(
            f"No file can hold the function in {lost[0]!r}. Give it back in Python: constraints=."
        )
    if env is None:
        raise ValueError("No file can hold this certificate's environment. Give it back: env=, or --env.")

    def play(test: SequentialTest, show: Show) -> None:
        for episodes in stored["looks"]:
            test.add(episodes, show)

    with closing(EnvFactory(env, env_kwargs)) as factory:
        failures += _is_another(stored, agent, factory)
        if failures:
            return Verification(stored["outcome"], tuple(failures))
        replay = request.run(factory, play, stored["episodes"])
    replay = replace(replay, caveats=tuple(dict.fromkeys([*stored["caveats"], *replay.caveats])))
    return Verification(stored["outcome"], tuple(_differences(stored, limits, replay)), replay)
