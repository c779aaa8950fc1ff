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
   :mod:`agents.evaluation.strata` carries this over to scenarios and records.
"""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

import safe_envs
from agents.base.seeds import evaluation_seeds, seed_entropy
from agents.evaluation import bounds, strata
from agents.evaluation.bounds import Range
from agents.evaluation.caveats import loosened_limits, problem_caveats, sample_caveats
from agents.evaluation.certificate_file import FORMAT_VERSION, versions
from agents.evaluation.constraint_result import ConstraintResult
from agents.evaluation.external import EvaluatedPolicy, ObjectiveEstimator
from agents.evaluation.limit_tests import confidence_sequence, error_levels, is_over, judge_scenarios
from agents.evaluation.ranges import check_inside, cost_ranges, range_of
from agents.evaluation.repetition import sample_of
from agents.evaluation.replay import PlainPlayer, make_player
from agents.evaluation.result import Evaluation
from agents.evaluation.sample import Sample
from agents.evaluation.sequences import ConfidenceSequence, flawless_episodes
from agents.policies.controllers import Controller
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import Mean
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.simulators.cases import record_of

MAX_EPISODES = 10_000_000
_PLAIN_LOOK = (16, 8)
_BATCH_LOOK = (64, 4)
"""The episodes between interim analyses: a multiple of the first number, about one part in the second of
the sample so far. The plain loop looks more often, since its episodes cost more than a look."""
_RECORDED = 3
"""The episodes that a result keeps whole, on which an agent's file records its controller."""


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
        self._divided_level = divided_level
        self._limits = {name: (each, self._ranges[name]) for name, each in problem.constraints.items()}
        self._cases = cases = sampler.factory.cases
        self._levels = error_levels(confidence, error_share, cases.count * len(self._ranges), divided_level)

        replays = bool(problem.constraints) and not independent
        self.player = make_player(
            sampler, evaluated, record=utility is not None, replays=replays, batched=batched
        )
        self._earlier: Evaluation | None = None
        self._parts: list[Sample] = []
        self._batches: list[int] = []
        """The sample's size after each part. Episodes that play side by side draw their noise together."""
        self._waiting = np.empty(0, dtype=np.int64)
        """The seeds that are due before the next interim analysis, if :meth:`add` was interrupted."""
        self._standing: tuple[int, np.ndarray, bool] = (0, np.zeros(cases.count, dtype=bool), False)
        """A size of the sample, and the answer of :meth:`_kept_and_broken` at that size."""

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
            "waiting": self._waiting,
            "player": self.player.state(),
            "utility": None if self._utility is None else self._utility.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from the :meth:`state` of a test that was made with the same arguments."""
        self._parts = [] if state["sample"] is None else [Sample(**state["sample"])]
        self._batches = list(state["batches"])
        self._waiting = state["waiting"]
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

    @property
    def _seeds(self) -> np.ndarray:
        return self.sample.seeds if self._parts else np.empty(0, dtype=np.int64)

    @property
    def _groups(self) -> list[np.ndarray]:
        return strata.split(self._seeds, self._cases.count)

    @property
    def _entropy(self) -> list[int]:
        return seed_entropy(self._seed, self._sequential)

    def _room(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the episodes that each scenario has played, and those that it still has a use for."""
        counts, cases = np.array(list(map(len, self._groups))), self._cases
        most = len(strata.record_order(cases, self._entropy, self._seeds)) if cases.size else MAX_EPISODES
        is_done = self._kept_and_broken()[0] if self._sequential else False
        return counts, np.where(is_done, 0, most - counts)

    def _next_seeds(self, episodes: int, like: np.ndarray | None) -> np.ndarray:
        cases, size = self._cases, self.episodes
        random = evaluation_seeds(self._entropy, size + episodes, self._sampler.factory.wide_seeds)[size:]
        if not cases:
            return random
        if like is not None:
            records = record_of(like, cases.count) if cases.size else None
            return cases.seeds(random, self._sampler.scenario_of(like), records)
        counts, room = self._room()
        given = strata.allocate(counts, room, episodes)
        places = np.concatenate(
            [np.arange(count, count + more) for count, more in zip(counts, given, strict=True)]
        )
        records = strata.record_order(cases, self._entropy, self._seeds)[places] if cases.size else None
        return cases.seeds(random[: len(places)], np.repeat(np.arange(cases.count), given), records)

    def add(
        self, episodes: int, show: Callable[[int], None] | None = None, like: np.ndarray | None = None
    ) -> None:
        """Add so many episodes to the sample, or as many as the records allow.

        Args:
            show: Gets the sample's size after each part, and may save it.
            like: Seeds whose scenarios and records are played, in place of those that are most open.

        Raises:
            OutOfStepsError: The budget ran out. The episodes before that have been added.
        """
        size = self.episodes
        self._waiting = self._waiting[:episodes] if self.between_looks else self._next_seeds(episodes, like)
        try:
            for batch, part in self.player.play(self._waiting, size):
                for (name, value_range), row in zip(self._ranges.items(), part.values, strict=True):
                    check_inside(name, row, value_range)
                size += part.size
                self._batches.append(size)
                self._parts.append(part)
                self._waiting = self._waiting[part.size :]
                if self._utility is not None:
                    self._utility.add(batch)
                if show is not None:
                    show(size)
        except OutOfStepsError:
            self._waiting = self._waiting[:0]
            raise

    @property
    def between_looks(self) -> bool:
        """Whether :meth:`add` was interrupted. Nothing may be decided until the rest has been added."""
        return len(self._waiting) > 0

    def next_look(self) -> int:
        """Return the episodes to add before the next interim analysis."""
        if self.between_looks:
            return len(self._waiting)
        unit, parts = _PLAIN_LOOK if isinstance(self.player, PlainPlayer) else _BATCH_LOOK
        if not self._cases:
            return unit * max(1, self.episodes // (parts * unit))
        counts, room = self._room()
        # An easy scenario should end as soon as it can, so there is a look where a flawless one would.
        spans = [(replace(each, of="cost"), span or (0, 1)) for each, span in self._limits.values()]
        to_flawless = max(flawless_episodes(*each, self._levels.upper) for each in spans) - counts
        steps = unit * np.maximum(1, counts // (parts * unit))
        return int(np.minimum(steps, np.where(to_flawless > 0, np.minimum(to_flawless, room), room)).sum())

    def _kept_and_broken(self) -> tuple[np.ndarray, bool]:
        """Return whether each scenario is shown to keep its limits, and whether any is shown to break one."""
        size, kept, broken = self._standing
        if size != self.episodes:
            kept, broken = kept.copy(), False
            for scenario, group in enumerate(self._groups):
                if len(group):
                    rows = zip(self._limits.values(), self.sample.values[:, group], strict=True)
                    found = [confidence_sequence(each, row, span, self._levels) for (each, span), row in rows]
                    sequences = [sequence for sequence in found if sequence is not None]
                    kept[scenario] = all(sequence.kept for sequence in sequences)
                    broken |= any(sequence.broken for sequence in sequences)
            self._standing = self.episodes, kept, broken
        return kept, broken

    def is_settled(self) -> bool:
        """Return whether more episodes would be of no use: the outcome is known, or there is a doubt."""
        if self.between_looks or not self._parts:
            return False
        return self._kept_and_broken()[1] or not self._room()[1].any() or bool(self._doubts())

    def _lost_cost(self) -> list[str]:
        return lost_cost(self._sampler, int(self.sample.capped.sum()), bool(self.sample.underpaid.any()))

    def _doubts(self) -> list[str]:
        replay_doubts = [] if self.player.doubt is None else [self.player.doubt]
        return [*self._lost_cost(), *replay_doubts, *self._evaluated.doubts()]

    def finish(self) -> Evaluation:
        """Replay some of the episodes, and give the outcome."""
        self.player.replay(final=True, sample=self.sample)
        problem, sample, groups = self._problem, self.sample, self._groups
        rewards, costs = sample.rewards, sample.costs
        values = dict(zip(problem.constraints, sample.values, strict=True))
        played = [name for name, group in zip(problem.scenarios, groups, strict=False) if len(group)]
        doubts = self._doubts()
        if unplayed := [name for name in problem.scenarios if name not in played]:
            doubts.append(f"the scenario {unplayed[0]!r} got no episode; allow more")
        results, by_scenario = judge_scenarios(
            self._limits, sample.values, groups, self._levels, self._sequential, withheld=bool(doubts)
        )
        reward, reward_interval = strata.mean_and_interval(rewards, groups, 1 - self._confidence)
        cost, cost_interval = strata.mean_and_interval(costs, groups, 1 - self._confidence)
        is_any_over = np.zeros(self.episodes, dtype=bool)
        for name, constraint in problem.constraints.items():
            is_any_over |= is_over(constraint, values[name])
        cost_bound = self._cost_bound(costs, results)
        methods = [result.method for result in results.values()] or [cost_bound.method]
        env = self._sampler.factory.env
        caveats = [
            *self._caveats,
            *sample_caveats(sample, self._cases, self.mean_length),
            *problem_caveats(problem, env, self._ranges, self._independent),
        ]
        has_controller = isinstance(self._evaluated.policy.user_code, Controller)
        return Evaluation(
            reward=reward,
            reward_interval=reward_interval,
            cost=cost,
            cost_interval=cost_interval,
            cost_upper_bound=cost_bound.value,
            share_over_limit=strata.mean_and_interval(is_any_over, groups, 1)[0],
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
            scenario_results=dict(zip(played, by_scenario, strict=False)),
            given_scenarios=self._cases.scenarios,
            given_records=self._cases.records,
            doubts=tuple(doubts),
            replaced=loosened_limits(problem, env),
            caveats=tuple(caveats),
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
        parts = [costs[group] for group in self._groups if len(group)]
        if not self._sequential or self._cost_range is None:
            return max(bounds.mean_bound(part, self._cost_range, alpha) for part in parts)
        sequences = (
            ConfidenceSequence(Mean(self._cost_range[1]), part, self._cost_range, alpha) for part in parts
        )
        return bounds.Bound(max(sequence.upper_bound() for sequence in sequences), "confidence sequence")

    def _provenance(self) -> dict[str, Any]:
        size = self.episodes
        ends = [] if isinstance(self.player, PlainPlayer) else {end for end in self._batches if end < size}
        problem = self._problem
        return {
            "policy": {**self._identity, "action_masks": problem.action_masks, "hash_format": FORMAT_VERSION},
            "env": self._sampler.factory.recipe(),
            "scenario_kwargs": self._cases.stored_scenarios(),
            "record_count": self._cases.size,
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
            "versions": versions(),
            "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        }
