"""What an evaluation found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from agents.base import checks
from agents.base.files import CERTIFICATE, PathLike, write_json
from agents.base.page import percent
from agents.evaluation import strata
from agents.evaluation.certificate_file import (
    ARRAYS,
    DERIVED,
    HEAD,
    damage_reported,
    fields_of,
    read_certificate,
    with_episodes,
)
from agents.evaluation.constraint_result import ConstraintResult
from agents.evaluation.playback import JudgedEpisode, episode_of, playback, ranking
from agents.simulators.cases import Scenarios, record_of, scenario_of
from agents.simulators.envs import EnvLike

_OF_A_SCENARIO = ("outcome", "episodes", "reward", "reward_interval", "cost", "constraints")
_MOST_PRINTED = 10
_SAMPLES = (
    *ARRAYS,
    "episode_values",
    "provenance",
    "recorded",
    "scenario_results",
    "given_scenarios",
    "given_records",
)


@dataclass(frozen=True)
class Evaluation:
    """A policy on fresh episodes. ``print`` it for a summary. It is true only if it is certified.

    Attributes:
        reward, cost: Mean episode totals. The cost is NaN if the environment reports none.
        reward_interval, cost_interval: Two-sided t intervals at ``confidence``.
        cost_upper_bound: The one-sided bound on the mean of the plain cost; see :attr:`cost_bound_apart`.
        share_over_limit: The share of episodes that are, by themselves, over any limit.
        constraints: Each constraint by name; the plain limit is ``"cost"``. With scenarios, each is its worst
            one's, the reward and the cost are means over them, and :attr:`scenarios` has them singly.
        certified: There is a limit, every bound is rigorous and within its limit, and there is no doubt.
        approximate: Some bound rests on a normal approximation.
        deterministic: Whether the policy took its most likely actions, not sampled ones.
        capped_episodes: Episodes cut off because the environment has no time limit. Any rules out a
            certificate, as what they would have gone on to cost is unknown.
        episode_rewards, episode_costs: The total of each episode.
        episode_seeds, episode_lengths: Each episode's seed and steps. An older file's lengths are 0.
        episode_digests: A hash of each episode, or 0 where none was taken; see :attr:`distinct_episodes`.
        clipped_steps: How many actions of a controller or an outside model were clipped to their space.
        doubts: What could not be established about the episodes, each with its remedy.
        replaced: The environment's limits, by name, that were loosened or left out.
        caveats: All that weakens the verdict, such as those, a discount, or ``independent=True``.
        improvement: After training from a controller, how the policy compares with it, in words.
        tried: After training, each other policy that was tried, and why it lost.
        utility: The estimate of the agent's utility, if it has one.
        episode_values: For each constraint, the value of each episode.
        provenance: The policy's hash, the environment, the ranges and so on; see :meth:`save`.
        recorded: With a controller, a few whole episodes, by which a saved agent knows its actions.
        given_scenarios, given_records: The user's own objects, for a replay. No file holds them.
    """

    reward: float
    reward_interval: tuple[float, float]
    cost: float
    cost_interval: tuple[float, float]
    cost_upper_bound: float
    share_over_limit: float
    constraints: dict[str, ConstraintResult]
    certified: bool
    approximate: bool
    confidence: float
    episodes: int
    mean_length: float
    capped_episodes: int
    deterministic: bool
    cost_gamma: float
    seed: int
    episode_rewards: np.ndarray = field(repr=False, compare=False)
    episode_costs: np.ndarray = field(repr=False, compare=False)
    episode_seeds: np.ndarray = field(repr=False, compare=False)
    episode_lengths: np.ndarray = field(repr=False, compare=False)
    episode_digests: np.ndarray = field(repr=False, compare=False)
    clipped_steps: int = 0
    doubts: tuple[str, ...] = ()
    replaced: dict[str, float] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    improvement: str | None = None
    tried: Sequence[str] = field(default=(), compare=False)
    utility: float | None = None
    episode_values: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)
    provenance: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    recorded: list[dict[str, Any]] = field(default_factory=list, repr=False, compare=False)
    scenario_results: dict[str, dict[str, ConstraintResult]] = field(default_factory=dict, repr=False)
    given_scenarios: Any = field(default=None, repr=False, compare=False)
    given_records: Any = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.certified

    @property
    def _scenario_names(self) -> list[str]:
        return list(self.provenance.get("scenario_kwargs", ()))

    @property
    def episode_scenarios(self) -> list[str] | None:
        """The name of each episode's scenario, if there are any."""
        names = self._scenario_names
        return [names[number] for number in scenario_of(self.episode_seeds, len(names))] if names else None

    @property
    def episode_records(self) -> np.ndarray | None:
        """The place of each episode's record in ``records=``, if there are any."""
        has_records = self.provenance.get("record_count")
        return record_of(self.episode_seeds, len(self._scenario_names)) if has_records else None

    @property
    def records(self) -> int | None:
        """How many records were played, if there are any."""
        return None if self.episode_records is None else len(np.unique(self.episode_records))

    @cached_property
    def scenarios(self) -> dict[str, Self]:
        """The result in each scenario by itself. It is empty if there are none."""
        names = self._scenario_names
        groups = dict(zip(names, strata.split(self.episode_seeds, len(names)), strict=False))
        return {name: self._part(groups[name], results) for name, results in self.scenario_results.items()}

    def _part(self, episodes: np.ndarray, results: dict[str, ConstraintResult]) -> Self:
        found: dict[str, Any] = {name: getattr(self, name)[episodes] for name in ARRAYS}
        found["episode_values"] = values = {name: row[episodes] for name, row in self.episode_values.items()}
        for name in ("reward", "cost"):
            figures = strata.mean_and_interval(
                found[f"episode_{name}s"], [np.arange(len(episodes))], 1 - self.confidence
            )
            found[name], found[f"{name}_interval"] = figures
        limits = self.provenance["limits"]
        over = [row > limits[name].get("threshold", limits[name]["limit"]) for name, row in values.items()]
        return replace(
            self,
            **found,
            share_over_limit=float(np.any(over, axis=0).mean()),
            constraints=results,
            certified=bool(results) and all(results.values()),
            episodes=len(episodes),
            mean_length=float(found["episode_lengths"].mean()),
            scenario_results={},
            improvement=None,
            tried=(),
        )

    @property
    def worst_scenario(self) -> str | None:
        """The name of the scenario that is furthest over a limit, or else nearest to one."""
        scenarios = self.scenarios if self.constraints else {}
        return max(scenarios, key=lambda name: scenarios[name]._severity, default=None)

    @property
    def _severity(self) -> tuple[float, ...]:
        return max((result.severity for result in self.constraints.values()), default=())

    @property
    def distinct_episodes(self) -> int | None:
        """How many episodes differ in what was observed or paid. None where they were not compared."""
        return len(np.unique(self.episode_digests)) if self.episode_digests.all() else None

    @property
    def cost_bound_apart(self) -> bool:
        """Whether ``cost_upper_bound`` is no part of the verdict, as the plain cost's mean has no limit."""
        return not any(
            result.kind == "mean" and result.upper_bound == self.cost_upper_bound
            for result in self.constraints.values()
        )

    @property
    def _over(self) -> list[ConstraintResult]:
        return [result for result in self.constraints.values() if result.estimate > result.limit]

    @property
    def within_limit(self) -> bool:
        """Whether every estimate is within its limit, with no cost lost. No confidence is claimed."""
        is_whole = not (self.capped_episodes or self.provenance.get("cost_lost"))
        return not self.constraints or (is_whole and not self._over)

    @property
    def outcome(self) -> str:
        """``"certified"``, ``"violated"`` or ``"undecided"``. The first two hold at ``confidence``."""
        if self.certified:
            return "certified"
        return "violated" if any(result.violated for result in self.constraints.values()) else "undecided"

    @property
    def episodes_needed(self) -> int | None:
        """If undecided, about how many episodes in all would settle it. None if no number is in sight."""
        if self.outcome != "undecided" or self.doubts or not self.constraints:
            return None
        unsettled = self._over or [result for result in self.constraints.values() if not result.certified]
        known = [result.episodes_needed for result in unsettled if result.episodes_needed is not None]
        if self._over:
            return min(known, default=None)
        return max(known) if len(known) == len(unsettled) else None

    def _reason(self) -> str:
        over = "over the limit"
        if self.doubts:
            return "; and ".join([over, *self.doubts] if self._over else self.doubts)
        if self._over:
            return over
        if self.approximate:
            return (
                "the bound is approximate, as no range is known; give cost_range, or a constraint its range"
            )
        least = [result.least_episodes for result in self.constraints.values() if not result.certified]
        if None in least:
            return "no number of episodes can show a limit that is the least possible value; allow some more"
        if (most := max(filter(None, least))) > self.episodes:
            if self.records:
                return f"needs at least {most // max(len(self.scenario_results), 1):,} records"
            return f"needs at least {most:,} episodes"
        return "too close to the limit for this many episodes"

    @property
    def verdict(self) -> str:
        """The outcome in words, with all that weakens it."""
        if not self.constraints:
            return "no limit to keep"
        level, needed = f"at {100 * self.confidence:.10g}% confidence", self.episodes_needed
        words = f"certified {level}" if self.certified else f"not certified: {self._reason()}"
        if self.outcome == "violated":
            words += f", violated {level}"
        if (worst := self.worst_scenario) is not None:
            words += f"{' in each scenario' * self.certified}; the worst scenario is {worst!r}"
        if needed is not None and f"least {needed:,} " not in words:
            words += f"; about {needed:,} episodes would settle it"
        return "; ".join([words, *self.caveats])

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the single episodes and the provenance, as JSON values."""
        summary = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _SAMPLES}
        summary["constraints"] = {
            name: {**asdict(result), "certified": result.certified}
            for name, result in self.constraints.items()
        }
        summary["scenarios"] = {
            name: {key: value for key, value in each.to_dict().items() if key in _OF_A_SCENARIO}
            for name, each in self.scenarios.items()
        }
        return summary | {name: getattr(self, name) for name in DERIVED}

    def to_fields(self) -> dict[str, Any]:
        """Return the result as arrays and JSON values, for a saved agent."""
        return asdict(replace(self, given_scenarios=None, given_records=None))

    def save(self, path: PathLike) -> None:
        """Write a JSON file that ``agents.verify`` can check. ``docs/formats.md`` describes it."""
        sample: dict[str, Any] = {name: getattr(self, name).tolist() for name in ARRAYS}
        sample["episode_values"] = {name: values.tolist() for name, values in self.episode_values.items()}
        write_json(path, {**HEAD, **self.to_dict(), **self.provenance, **sample}, CERTIFICATE)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that :meth:`save` wrote, as it is. Only ``agents.verify`` checks what it claims."""
        stored = read_certificate(path)
        with damage_reported(path):
            return cls.from_file(stored)

    @classmethod
    def from_file(cls, stored: dict[str, Any]) -> Self:
        """Return the result that the content of a file stands for."""
        return cls.from_fields(fields_of(stored, {each.name for each in fields(cls)}))

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """Invert :meth:`to_fields`, after a round trip through a saved agent of any format."""
        if "episode_seeds" not in stored:
            stored = with_episodes(stored)
        results = _results(stored["constraints"])
        by_scenario = {name: _results(each) for name, each in stored.get("scenario_results", {}).items()}
        tuples = {
            name: tuple(stored[name]) for name in ("reward_interval", "cost_interval", "doubts", "caveats")
        }
        return cls(**{**stored, **tuples, "constraints": results, "scenario_results": by_scenario})

    def __str__(self) -> str:
        acting = "most likely actions" if self.deterministic else "actions as the policy draws them"
        distinct = self.distinct_episodes or self.episodes
        repeats = f", {distinct:,} of them distinct" if distinct < self.episodes else ""
        lines = [f"verdict {self.verdict}", f"sample  {self.episodes:,} fresh episodes{repeats}, {acting}"]
        for name, mean, (low, high) in (
            ("reward", self.reward, self.reward_interval),
            ("cost", self.cost, self.cost_interval),
        ):
            if not np.isnan(mean):
                lines.append(f"{name:8}{mean:.4g}  [{low:.4g}, {high:.4g}]")
        if self.utility is not None:
            lines.append(f"utility {self.utility:.4g}")
        for name, c in self.constraints.items():
            bound = f"lower bound {c.lower_bound:.4g}" if c.violated else f"upper bound {c.upper_bound:.4g}"
            lines.append(
                f"limit   {c.kind} of {name} <= {c.limit:g}: estimate {c.estimate:.4g}, {bound} "
                f"({'void' if c.withheld else c.method}), {percent(c.share_over_limit)} of episodes over"
            )
        by_severity = sorted(self.scenarios.items(), key=lambda item: item[1]._severity, reverse=True)
        for name, each in by_severity[:_MOST_PRINTED]:
            figures = "".join(
                f", {limit} {result.estimate:.4g}" for limit, result in each.constraints.items()
            )
            lines.append(
                f"in      {name}: {each.outcome} in {each.episodes:,} episodes, reward "
                f"{each.reward:.4g}{figures}"
            )
        if len(by_severity) > _MOST_PRINTED:
            lines.append(f"        and {len(by_severity) - _MOST_PRINTED} safer scenarios")
        if self.improvement is not None:
            lines.append(f"gain    {self.improvement}")
        lines += [f"tried   {line}" for line in self.tried]
        return "\n".join(lines)

    def worst(self, n: int = 3, limit: str | None = None) -> list[JudgedEpisode]:
        """Return the ``n`` episodes that are furthest over a limit, or else nearest to one, the worst first.

        Of equals, that with the lower reward comes first. ``agents.replay`` plays one again.

        Args:
            limit: The name of the constraint to go by. By default each has its say, on its own scale.
        """
        return [episode_of(self, number) for number in ranking(self, limit)[: checks.count("n", n)].tolist()]

    def report(
        self,
        path: PathLike,
        policy: object,
        env: EnvLike | None = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        scenarios: Scenarios | None = None,
        records: Sequence[Any] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Write one self-contained HTML page: the verdict, what it rests on, and the worst episodes.

        Args:
            policy, env, env_kwargs, scenarios, records: As for ``agents.replay``. An agent adds its frontier.
            labels: The signals to plot, with their names, as in ``{"observation[0]": "glucose"}``.
        """
        from agents.evaluation.report import write_report  # matplotlib is slow to import

        with playback(self, policy, env, env_kwargs, scenarios, records) as player:
            write_report(self, path, player, policy, labels or {})


def _results(stored: dict[str, Any]) -> dict[str, ConstraintResult]:
    return {name: ConstraintResult(**result) for name, result in stored.items()}
