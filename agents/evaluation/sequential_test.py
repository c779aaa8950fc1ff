"""Test a policy on fresh episodes: a fixed number, or until its limits are shown to be kept or broken.

``evaluate``, ``certify``, ``verify`` and ``learn(certify=)`` all use this one test. A certificate holds
because of four things:

1. The policy, the method and the error level are fixed before the first episode, whose seeds are fresh.
2. The episodes are independent, as each is a function of its seed: :mod:`agents.evaluation.replay`.
3. No cost is lost on the way: :func:`lost_cost`.
4. Each upper bound fails with probability at most ``alpha``. A confidence sequence
   (:mod:`agents.evaluation.sequences`) holds at whatever size the sample stops. A false certificate needs the
   bound of a broken limit to fail, so the limits need not share the level: it is an intersection-union test
   (Berger, 1982). Any one limit can make the outcome ``violated``, so the lower bounds do share it.
"""

import datetime
import importlib.metadata
import math
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

import safe_envs
from agents.base.page import percent
from agents.base.seeds import evaluation_seeds
from agents.evaluation import bounds
from agents.evaluation.bounds import Range
from agents.evaluation.external import EvaluatedPolicy, ObjectiveEstimator
from agents.evaluation.ranges import check_inside, cost_ranges, range_of
from agents.evaluation.repetition import sample_of
from agents.evaluation.replay import PlainPlayer, make_player
from agents.evaluation.result import FORMAT_VERSION, ConstraintResult, Evaluation, seed_entropy
from agents.evaluation.sample import Sample
from agents.evaluation.sequences import ConfidenceSequence
from agents.policies.controllers import Controller
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, Chance, Mean
from agents.rollouts.problem import CMDP, limits_by_name
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.simulator import updating_normalizers

MAX_EPISODES = 10_000_000
_PLAIN_LOOK = (16, 8)
_BATCH_LOOK = (64, 4)
"""The episodes between interim analyses: a multiple of the first number, about one part in the second of
the sample so far. The plain loop looks more often, since its episodes cost more than a look."""
_RECORDED = 3
"""The episodes that a result keeps whole, on which an agent's file records its controller."""
_DISTINCT = 0.9
"""The verdict counts the distinct episodes if their share is below this."""
_PACKAGES = {"agents": "safe-envs", "stable_baselines3": "stable-baselines3"} | {
    name: name for name in ("gymnasium", "numpy", "scipy", "numba", "torch", "onnxruntime", "mujoco")
}


class Levels(NamedTuple):
    """The most probability with which each upper bound fails, and each lower bound."""

    upper: float
    lower: float


def error_level(confidence: float, error_share: float) -> float:
    """Return the ``alpha`` of each upper bound in a test, however many limits it has."""
    return (1 - confidence) * error_share


def error_levels(confidence: float, error_share: float, limits: int, divided: bool = False) -> Levels:
    """Return a test's levels. Before format 3 that of the upper bounds was ``divided`` too."""
    alpha = error_level(confidence, error_share)
    shared = alpha / max(limits, 1)
    return Levels(shared if divided else alpha, shared)


def lost_cost(sampler: Sampler, capped: int, underpaid: bool = False) -> list[str]:
    """Return the doubts that every step's cost has reached us, in a sample with so many capped episodes."""
    doubts = []
    if dropper := safe_envs.get_cost_dropper(sampler.factory.env):
        doubts.append(f"{dropper} drops the cost of the steps that it skips; put CMDPWrapper outside it")
    elif underpaid or sampler.counter.underpaid:
        doubts.append(
            "a wrapper passes on less cost than the steps beneath it paid; sum the cost, use "
            "safe_envs.wrappers.ActionRepeat, or put CMDPWrapper outside it"
        )
    if capped:
        doubts.append(
            f"{capped} episodes were cut off at {sampler.problem.horizon:,} steps, so their cost is unknown; "
            "set a time limit or a larger episode_cap"
        )
    return doubts


def judge_constraint(
    constraint: AnyConstraint, values: np.ndarray, value_range: Range | None, levels: Levels, sequential: bool
) -> ConstraintResult:
    """Bound one constraint from each episode's value."""
    is_chance, alpha = isinstance(constraint, Chance), levels.upper
    limit = constraint.limit
    estimate = float(constraint.terms(values).mean())
    sequence = _confidence_sequence(constraint, values, value_range, levels)
    if sequential and sequence is not None:
        upper = bounds.Bound(sequence.upper_bound(), "confidence sequence")
    else:
        upper = bounds.constraint_bound(constraint, values, value_range, alpha)
    lower = needed = None
    if sequence is not None and upper.value > limit and (lower := sequence.lower_bound()) is None:
        is_binomial = is_chance and not sequential and estimate < limit
        needed = (
            bounds.binomial_episodes(estimate, limit, alpha) if is_binomial else sequence.episodes_needed()
        )
    return ConstraintResult(
        kind=constraint_kinds.kind(constraint),
        limit=limit,
        estimate=estimate,
        upper_bound=upper.value,
        method=upper.method,
        share_over_limit=float(_is_over(constraint, values).mean()),
        lower_bound=lower,
        episodes_needed=None if needed is None else max(needed, len(values) + 1),
        least_episodes=bounds.least_episodes(constraint, value_range, alpha),
    )


def _confidence_sequence(
    constraint: AnyConstraint, values: np.ndarray, value_range: Range | None, levels: Levels
) -> ConfidenceSequence | None:
    if value_range is None and not isinstance(constraint, Chance):
        return None
    return ConfidenceSequence(constraint, values, value_range or (0, 1), *levels)


def _is_over(constraint: AnyConstraint, values: np.ndarray) -> np.ndarray:
    return values > (constraint.threshold if isinstance(constraint, Chance) else constraint.limit)


def loosened_limits(limits: Mapping[str, float], problem: CMDP) -> dict[str, float]:
    """Return those plain limits, by name, that no constraint of the problem keeps as strictly."""
    means = [each for each in problem.constraints.values() if isinstance(each, Mean)]
    return {
        name: limit
        for name, limit in limits.items()
        if not any(mean.of == name and mean.limit <= limit for mean in means)
    }


@cache
def _version(package: str) -> str | None:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return None


class SequentialTest:
    """A sample that grows. The seed decides its episodes, and the method is fixed before the first.

    An exception in :meth:`add` loses only the episodes in flight. The test then goes on as if unbroken, here
    or from its :meth:`state` in another process.

    Args:
        sequential: Use confidence sequences, which allow stopping at any time, in place of the tighter
            bounds for a sample size that was fixed beforehand.
        error_share: The share of ``1 - confidence`` that this test may spend, if it is one of several.
        cost_range: The user's range of a cost's total, or a dict of them, in place of the environment's.
        independent: The user's word that the episodes are independent. Nothing is replayed.
        utility: Estimates the agent's own objective from the same episodes.
        caveats: What the caller knows to weaken the verdict.
        batched: If False, the plain loop plays even where episodes could be played side by side.
        divided_level: Divide the level among the limits, as a result from before format 3 did.
    """

    def __init__(
        self,
        sampler: Sampler,
        evaluated: EvaluatedPolicy,
        *,
        seed: int,
        confidence: float,
        sequential: bool,
        error_share: float = 1.0,
        cost_range: Range | Mapping[str, Range] | None = None,
        independent: bool = False,
        utility: ObjectiveEstimator | None = None,
        caveats: Sequence[str] = (),
        batched: bool = True,
        divided_level: bool = False,
    ) -> None:
        if utility is not None:
            cost_keys = tuple(dict.fromkeys([*sampler.problem.cost_keys, *utility.cost_keys]))
            sampler.problem = replace(sampler.problem, cost_keys=cost_keys)
        self._sampler = sampler
        self._problem = problem = sampler.problem
        self._evaluated = evaluated
        self._identity = evaluated.identity()  # now, before playing can change what a user's object holds
        self._seed = seed
        self._confidence = confidence
        self._sequential = sequential
        self._error_share = error_share
        self._independent = independent
        self._utility = utility
        self._caveats = list(caveats)

        declared = safe_envs.get_cost_range(sampler.factory.env)
        of_costs = cost_ranges(problem, declared, cost_range)
        self._cost_range = of_costs.get("cost") if "cost" in problem.cost_keys else None
        self._ranges = {name: range_of(each, of_costs) for name, each in problem.constraints.items()}
        self._declared_ranges = cost_ranges(problem, declared, None)
        self._divided_level = divided_level
        self._levels = error_levels(confidence, error_share, len(self._ranges), divided_level)

        replays = bool(problem.constraints) and not independent
        self.player = make_player(
            sampler, evaluated, record=utility is not None, replays=replays, batched=batched
        )
        self._earlier: Evaluation | None = None
        self._parts: list[Sample] = []
        self._batches: list[int] = []
        """The sample's size after each part. Episodes that play side by side draw their noise together."""
        self._look = 0
        """The size at which the next interim analysis is due, if :meth:`add` was interrupted before it."""

    @classmethod
    def continuing(
        cls,
        sampler: Sampler,
        evaluated: EvaluatedPolicy,
        result: Evaluation,
        utility: ObjectiveEstimator | None = None,
    ) -> Self:
        """Return the test that gave a sequential result, to add episodes under the same seed and level.

        The policy and the plant must be the result's; see :func:`plays_the_same`. A utility is estimated from
        the new episodes alone.
        """
        provenance = result.provenance
        if not provenance["sequential"] or result.doubts:
            raise ValueError("Only a sequential result that has no doubts can be continued.")
        test = cls(
            sampler,
            evaluated,
            seed=result.seed,
            confidence=result.confidence,
            sequential=True,
            error_share=provenance["error_share"],
            independent=provenance["independent"],
            utility=utility,
            caveats=provenance.get("terms_changed", ()),
            divided_level=provenance["divided_level"],
        )
        sample = sample_of(result, sampler.factory.wide_seeds)
        values = np.array([result.episode_values[name] for name in sampler.problem.constraints])
        test._parts = [sample._replace(values=values)]
        test._batches = np.cumsum(provenance["looks"]).tolist()
        test._earlier = result
        return test

    def state(self) -> dict[str, Any]:
        """Return the sample and what waits for the replay, as arrays and JSON values."""
        return {
            "sample": self.sample._asdict() if self._parts else None,
            "batches": list(self._batches),
            "look": self._look,
            "player": self.player.state(),
            "utility": None if self._utility is None else self._utility.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the :meth:`state` of a test that was made with the same arguments."""
        self._parts = [] if state["sample"] is None else [Sample(**state["sample"])]
        self._batches = list(state["batches"])
        self._look = state["look"]
        self.player.restore(state["player"])
        if self._utility is not None and state["utility"] is not None:
            self._utility.restore(state["utility"])

    @property
    def sample(self) -> Sample:
        """The episodes so far, of which there must be some."""
        if len(self._parts) > 1:
            self._parts = [Sample.join(self._parts)]
        return self._parts[0]

    @property
    def episodes(self) -> int:
        """The size of the sample."""
        return sum(part.size for part in self._parts)

    @property
    def mean_length(self) -> float:
        """The mean length of its episodes, as far as those are known."""
        known = self.sample.lengths[self.sample.lengths > 0]
        if len(known) or self._earlier is None:
            return float(known.mean())
        return self._earlier.mean_length

    def add(self, episodes: int, show: Callable[[int], None] | None = None) -> None:
        """Add so many episodes to the sample. ``show`` gets its size after each part, and may save it.

        Raises:
            OutOfStepsError: The budget ran out. The episodes before that have been added.
        """
        size = self.episodes
        self._look = size + episodes
        entropy = seed_entropy(self._seed, self._sequential)
        seeds = evaluation_seeds(entropy, self._look, self._sampler.factory.wide_seeds)
        try:
            for batch, part in self.player.play(seeds[size:], size):
                for (name, value_range), row in zip(self._ranges.items(), part.values, strict=True):
                    check_inside(name, row, value_range)
                size += part.size
                self._batches.append(size)
                self._parts.append(part)
                if self._utility is not None:
                    self._utility.add(batch)
                if show is not None:
                    show(size)
        except OutOfStepsError:
            self._look = size
            raise

    @property
    def between_looks(self) -> bool:
        """Whether :meth:`add` was interrupted. Nothing may be decided until the rest has been added."""
        return self.episodes < self._look

    def next_look(self) -> int:
        """Return the episodes to add before the next interim analysis."""
        if self.between_looks:
            return self._look - self.episodes
        unit, parts = _PLAIN_LOOK if isinstance(self.player, PlainPlayer) else _BATCH_LOOK
        return unit * max(1, self.episodes // (parts * unit))

    def is_settled(self) -> bool:
        """Return whether more episodes would be of no use: the outcome is known, or there is a doubt."""
        if self.between_looks or not self._parts:
            return False
        rows = zip(self._problem.constraints.items(), self.sample.values, strict=True)
        found = [
            _confidence_sequence(each, row, self._ranges[name], self._levels) for (name, each), row in rows
        ]
        sequences = [sequence for sequence in found if sequence is not None]
        all_kept = all(sequence.kept for sequence in sequences)
        return all_kept or any(sequence.broken for sequence in sequences) or bool(self._doubts())

    def _lost_cost(self) -> list[str]:
        return lost_cost(self._sampler, int(self.sample.capped.sum()), bool(self.sample.underpaid.any()))

    def _doubts(self) -> list[str]:
        replay_doubts = [] if self.player.doubt is None else [self.player.doubt]
        return [*self._lost_cost(), *replay_doubts, *self._evaluated.doubts()]

    def interim_results(self) -> dict[str, ConstraintResult]:
        """Return each constraint's figures so far. No replay has checked them, so they are no outcome."""
        rows = zip(self._problem.constraints.items(), self.sample.values, strict=True)
        return {
            name: judge_constraint(constraint, values, self._ranges[name], self._levels, self._sequential)
            for (name, constraint), values in rows
        }

    def finish(self) -> Evaluation:
        """Replay some of the episodes, and give the outcome."""
        self.player.replay(final=True, sample=self.sample)
        problem, sample = self._problem, self.sample
        rewards, costs = sample.rewards, sample.costs
        values = dict(zip(problem.constraints, sample.values, strict=True))
        doubts = self._doubts()
        results = {
            name: replace(each, withheld=bool(doubts)) for name, each in self.interim_results().items()
        }
        is_over = np.zeros(self.episodes, dtype=bool)
        for name, constraint in problem.constraints.items():
            is_over |= _is_over(constraint, values[name])
        cost_bound = self._cost_bound(costs, results)
        methods = [result.method for result in results.values()] or [cost_bound.method]
        replaced = loosened_limits(
            limits_by_name(safe_envs.get_cost_limit(self._sampler.factory.env)), problem
        )
        has_controller = isinstance(self._evaluated.policy.user_code, Controller)
        return Evaluation(
            reward=float(rewards.mean()),
            reward_interval=bounds.student_interval(rewards, 1 - self._confidence),
            cost=float(costs.mean()),
            cost_interval=bounds.student_interval(costs, 1 - self._confidence),
            cost_upper_bound=cost_bound.value,
            share_over_limit=float(is_over.mean()),
            constraints=results,
            certified=bool(results) and all(result.certified for result in results.values()),
            approximate="approximate" in methods,
            confidence=self._confidence,
            episodes=self.episodes,
            mean_length=self.mean_length,
            capped_episodes=int(sample.capped.sum()),
            deterministic=self._evaluated.deterministic,
            cost_gamma=problem.cost_gamma,
            seed=self._seed,
            episode_rewards=rewards,
            episode_costs=costs,
            episode_seeds=sample.seeds,
            episode_lengths=sample.lengths,
            episode_digests=sample.digests,
            clipped_steps=int(sample.clipped.sum()),
            recorded=self.player.costliest_episodes(_RECORDED) if has_controller else [],
            doubts=tuple(doubts),
            replaced=replaced,
            caveats=tuple(self._all_caveats(replaced)),
            utility=self._utility_value(),
            episode_values=values,
            provenance=self._provenance(),
        )

    def _utility_value(self) -> float | None:
        if self._earlier is not None and self._earlier.episodes == self.episodes:
            return self._earlier.utility
        return None if self._utility is None else float(self._utility.value())

    def _cost_bound(self, costs: np.ndarray, results: Mapping[str, ConstraintResult]) -> bounds.Bound:
        """Return the bound on the plain cost: its limit's, or else one that holds only by itself."""
        problem = self._problem
        for name, constraint in problem.constraints.items():
            if isinstance(constraint, Mean) and constraint.of == "cost" and name not in problem.discounts:
                return bounds.Bound(results[name].upper_bound, results[name].method)
        check_inside("cost", costs, self._cost_range)
        alpha = 1 - self._confidence
        if not self._sequential or self._cost_range is None:
            return bounds.mean_bound(costs, self._cost_range, alpha)
        sequence = ConfidenceSequence(Mean(self._cost_range[1]), costs, self._cost_range, alpha)
        return bounds.Bound(sequence.upper_bound(), "confidence sequence")

    def _sample_caveats(self) -> list[str]:
        sample, caveats = self.sample, []
        if clipped := int(sample.clipped.sum()):
            share = percent(min(clipped / (self.mean_length * sample.size), 1))
            caveats.append(
                f"{share} of the actions were clipped to their space, so deployed code must clip too"
            )
        if sample.digests.all() and (distinct := len(np.unique(sample.digests))) < _DISTINCT * sample.size:
            caveats.append(
                f"only {distinct:,} of the {sample.size:,} episodes were distinct, "
                "so it says nothing of cases that the simulator lacks"
            )
        return caveats

    def _all_caveats(self, replaced: Mapping[str, float]) -> list[str]:
        problem = self._problem
        caveats = [*self._caveats, *self._sample_caveats()]
        for name, constraint in problem.constraints.items():
            if name in problem.cost_names and constraint.of == "cost":
                caveats.append(f"the limit named {name} is on the plain cost, not on cost_{name}")
            if (discount := problem.discount(name)) < 1:
                caveats.append(f"{name} is discounted by {discount:g} a step")
            declared = self._declared_ranges.get(str(constraint.of), (math.inf, -math.inf))
            assumed = self._ranges[name]
            if assumed is not None and assumed[1] < declared[1] and not isinstance(constraint, Chance):
                caveats.append(
                    f"{name} is assumed to stay below {assumed[1]:g}, not the declared {declared[1]:g}"
                )
        if self._independent:
            caveats.append("the episodes are independent on the user's word (independent=True)")
        frozen = {type(wrapper).__name__ for wrapper in updating_normalizers(self._sampler.factory.env)}
        caveats += [f"the statistics of {name} were frozen" for name in sorted(frozen)]
        return caveats + [
            f"the environment's limit of {x:g} on {name} was replaced" for name, x in replaced.items()
        ]

    def _provenance(self) -> dict[str, Any]:
        size = self.episodes
        ends = [] if isinstance(self.player, PlainPlayer) else {end for end in self._batches if end < size}
        problem = self._problem
        versions = {name: _version(name) for module, name in _PACKAGES.items() if module in sys.modules}
        return {
            "policy": {**self._identity, "action_masks": problem.action_masks, "hash_format": FORMAT_VERSION},
            "env": self._sampler.factory.recipe(),
            "horizon": problem.horizon,
            "limits": {
                name: constraint_kinds.encode(constraint) | {"range": self._ranges[name]}
                for name, constraint in problem.constraints.items()
            },
            "discounts": dict(problem.discounts),
            "sequential": self._sequential,
            "looks": np.diff([0, *sorted(ends), size]).tolist(),
            "error_share": self._error_share,
            "divided_level": self._divided_level,
            "independent": self._independent,
            "terms_changed": self._caveats,
            "cost_lost": bool(self._lost_cost()),
            "reward_deviation": float(self.sample.rewards.std()),
            "versions": {"python": platform.python_version(), **versions},
            "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        }
