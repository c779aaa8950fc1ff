"""Pick out single episodes of a result, and play them again step by step."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from agents.base import checks, spaces
from agents.base.seeds import batch_generator, preserved_globals, seed_globals
from agents.evaluation.external import EvaluatedPolicy, evaluated_policy
from agents.evaluation.replay import BatchPlayer, make_player
from agents.evaluation.sample import Sample, first_unlike
from agents.policies.distributions import Noise
from agents.policies.policy import Policy
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.episodes import EpisodeBatch, Trajectory
from agents.rollouts.problem import state_problem
from agents.rollouts.sampler import Sampler
from agents.simulators import env_spec
from agents.simulators.cases import Cases, Scenarios, record_of, restored_scenarios, scenario_of
from agents.simulators.envs import EnvFactory, EnvLike


class ReplayDiffersWarning(UserWarning):
    """An episode went otherwise than in its result, so the policy or the environment is another one."""


@dataclass(frozen=True)
class JudgedEpisode:
    """One episode of a result. :func:`agents.replay` plays it again.

    Attributes:
        number: Its place in the result's ``episode_*`` arrays.
        scenario, record: Its scenario's name and its record's place in ``records=``, or None.
        values: For each constraint, the episode's value, such as its total cost.
    """

    number: int
    seed: int
    scenario: str | None
    record: int | None
    reward: float
    values: dict[str, float]
    result: Any = field(repr=False, compare=False)


def episode_of(result: Any, number: int) -> JudgedEpisode:
    """Return the episode of that number in an ``Evaluation``."""
    seed, names = int(result.episode_seeds[number]), list(result.provenance.get("scenario_kwargs", ()))
    return JudgedEpisode(
        number,
        seed,
        names[scenario_of(seed, len(names))] if names else None,
        record_of(seed, len(names)) if result.provenance.get("record_count") else None,
        float(result.episode_rewards[number]),
        {name: float(values[number]) for name, values in result.episode_values.items()},
        result,
    )


def episode_bar(limit: Mapping[str, Any]) -> float:
    """Return the value above which one episode counts as over an encoded limit."""
    return limit.get("threshold", limit["limit"])


def ranking(result: Any, limit: str | None = None) -> np.ndarray:
    """Return the numbers of an ``Evaluation``'s episodes, the worst first; see ``Evaluation.worst``."""
    names = result.episode_values if limit is None else [checks.choice("limit", limit, result.episode_values)]
    severity = np.full(result.episodes, -np.inf)
    for name in names:
        excess = result.episode_values[name] - episode_bar(result.provenance["limits"][name])
        if excess.min() < excess.max():
            severity = np.maximum(severity, excess / (excess.max() if excess.max() > 0 else -excess.min()))
    return np.lexsort([result.episode_rewards, -severity])


class _OneRow(Policy):
    """Acts for one episode as the policy did for that row of a batch: with its noise, and its rounding."""

    def __init__(self, policy: Policy, noise: Noise | None, rows: int, row: int) -> None:
        self._policy = policy
        self._noise = noise
        self._rows = rows
        self._row = row

    def start_batch(self) -> None:
        self._policy.start_batch()

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        def tiled(array: np.ndarray) -> np.ndarray:
            return np.repeat(array, self._rows, axis=0)

        batch = spaces.map_leaves(tiled, observations)
        actions = self._policy.sample(batch, self._noise, None if masks is None else tiled(masks))
        return spaces.map_leaves(lambda array: array[self._row, None], actions)

    def to_actions(self, choices: Any) -> Any:
        return self._policy.to_actions(choices)


class Playback:
    """Plays episodes of one result again, under its terms."""

    def __init__(self, result: Any, factory: EnvFactory, policy: object) -> None:
        provenance = result.provenance
        self._result = result
        self._evaluated: EvaluatedPolicy = evaluated_policy(policy, factory.simulator(), result.deterministic)
        limits = {name: constraint_kinds.decode(each) for name, each in provenance["limits"].items()}
        problem = state_problem(
            factory,
            cost_limit=None,
            constraints={name: each for name, each in limits.items() if each is not None},
            cost_gamma=result.cost_gamma,
            episode_cap=provenance["horizon"],
            action_masks=self._evaluated.action_masks,
        )
        self.sampler = Sampler(factory, replace(problem, discounts=provenance["discounts"]))

    def play(self, episode: JudgedEpisode) -> tuple[Trajectory, str | None]:
        """Return the episode step by step, and how it differs from the result's, if it does."""
        result, problem, numbers = self._result, self.sampler.problem, np.array([episode.number])
        batch, column = self._batch_with(episode.number)
        again = Sample.of(np.zeros(len(batch)), batch, problem).take(np.array([column]))
        stored = again._replace(
            seeds=result.episode_seeds[numbers],
            lengths=result.episode_lengths[numbers],
            rewards=result.episode_rewards[numbers],
            values=np.reshape([episode.values[name] for name in problem.constraints], (-1, 1)),
        )
        rows = {name: (row, row) for row, name in enumerate(problem.constraints)}
        return batch.trajectories()[column], first_unlike(stored, again, numbers, rows)

    def _batch_with(self, number: int) -> tuple[EpisodeBatch, int]:
        """Return recorded episodes, and the place of this one among them."""
        sampler, evaluated, all_seeds = self.sampler, self._evaluated, self._result.episode_seeds
        player = make_player(sampler, evaluated, record=True, replays=False)
        if not isinstance(player, BatchPlayer):
            return player.play_part(all_seeds[number, None], number)[0], 0
        ends = np.cumsum([0, *self._result.provenance["looks"]])
        start, end = ends[np.searchsorted(ends, number, "right") - 1 :][:2].tolist()
        most = sampler.factory.num_envs or sampler.part_size(record=False)
        start += (number - start) // most * most
        seeds = all_seeds[start : min(start + most, end)]
        if not sampler.factory.native:
            return player.play_part(seeds, start)[0], number - start
        noise = None if evaluated.deterministic else Noise(batch_generator(seeds), len(seeds))
        policy = _OneRow(evaluated.policy, noise, len(seeds), number - start)
        with preserved_globals(sampler.factory.action_space):
            seed_globals(int(seeds[0]), sampler.factory.action_space)
            return sampler.run(policy, all_seeds[number, None], record=True, deterministic=True), 0


def cases_of(result: Any, scenarios: Scenarios | None, records: Sequence[Any] | None) -> Cases:
    """Return the cases in which a result's seeds play its episodes again, with what is given back."""
    scenarios = result.given_scenarios if scenarios is None else scenarios
    stored, count = result.provenance.get("scenario_kwargs", {}), result.provenance.get("record_count", 0)
    if scenarios is not None and Cases(scenarios).scenarios.keys() != stored.keys():
        raise ValueError(f"This result is about the scenarios {list(stored)}, not {list(scenarios)}.")
    scenarios = (
        restored_scenarios(stored) if scenarios is None else {name: scenarios[name] for name in stored}
    )
    cases = Cases(scenarios, result.given_records if records is None else records)
    if cases.size < count or (cases.size and not count):
        raise ValueError(
            f"This result was played on {count:,} records, which no file holds. Give those: records=."
        )
    return cases


@contextmanager
def playback(
    result: Any,
    policy: object,
    env: EnvLike | None,
    env_kwargs: Mapping[str, Any] | None,
    scenarios: Scenarios | None,
    records: Sequence[Any] | None,
) -> Iterator[Playback]:
    """Make the environment of a result, as the arguments change it, until the block ends."""
    env, env_kwargs = env_spec.with_changes(result.provenance["env"], env, env_kwargs)
    if env is None:
        raise ValueError("No file can hold this result's environment. Give it back: env=.")
    with closing(EnvFactory(env, env_kwargs, cases_of(result, scenarios, records))) as factory:
        yield Playback(result, factory, policy)


def replay(
    policy: object,
    env: EnvLike | None,
    episode: JudgedEpisode,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    scenarios: Scenarios | None = None,
    records: Sequence[Any] | None = None,
) -> Trajectory:
    """Play one episode of a result again, and return its observations, actions, rewards, costs and infos.

    Args:
        policy: The policy that was judged, in any form that :func:`evaluate` takes.
        env, env_kwargs: As they were given then. A result keeps those of an id, for which None will do.
        episode: One of ``result.worst()``. ``Evaluation.load`` reads a saved result.
        scenarios, records: For a saved result, the records, and any scenarios that are environments.

    Warns:
        ReplayDiffersWarning: The episode went otherwise, as it may with another policy or environment.

    >>> from agents import evaluate
    >>> worst = evaluate(lambda cell: 1, "CostlyFrozenLake-v0", episodes=100, seed=0).worst(1)[0]
    >>> bool(replay(lambda cell: 1, None, worst).costs.sum() == worst.values["cost"])
    True
    """
    if not isinstance(episode, JudgedEpisode):
        raise TypeError(f"episode must be one of result.worst(n), not {type(episode).__name__}.")
    with playback(episode.result, policy, env, env_kwargs, scenarios, records) as player:
        trajectory, difference = player.play(episode)
    if difference is not None:
        warnings.warn(
            f"This is not the episode that was judged: {difference}.", ReplayDiffersWarning, stacklevel=2
        )
    return trajectory
