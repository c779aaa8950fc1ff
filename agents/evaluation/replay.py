"""Play the episodes of an evaluation, and check by a replay that each is a function of its seed.

Episodes that are functions of independent seeds are independent, which is all that the bounds assume. So
before an outcome is given, some are played again, in reverse order, in the calling process, and where a
factory can make one, on another instance: each process's first and last, the costliest, and about 3% at
random. Any difference beyond rounding is a *doubt*, which withholds the certificate.

A replay sees only randomness that shows. One that rarely does is harmless in one instance, whose draws are
independent. But several instances with copies of one generator would all miss the same rare event, so where
several play, their generators are watched as well. Nor does it see a seed that rewinds a record, for which
there is :mod:`agents.evaluation.rewinding`.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import SyncVectorEnv

from agents.base import spaces
from agents.base.seeds import noise_generator, preserved_globals, seed_globals
from agents.evaluation import rewinding
from agents.evaluation.differences import first_difference, first_mismatch, value_difference
from agents.evaluation.external import EvaluatedPolicy
from agents.evaluation.player import Kept, Player, plain_episodes
from agents.evaluation.predictors import Predictor, SB3Model
from agents.evaluation.sample import Sample
from agents.policies.distributions import Noise
from agents.policies.held import deciding
from agents.policies.outside_actions import counting_clips
from agents.policies.policy import Policy
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.rollouts.plain_loop import Episode
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.rollouts.skipped_cost import watched_steps
from agents.simulators.simulator import frozen_normalizers

_BATCH_ROUNDING = 1e-4
"""The share by which a network's outputs may differ, as a batch sums in another order than one row."""
_STEPS_AT_ONCE = 20_000
"""The plain loop hands over about so many steps at a time, in at most 64 episodes for each process."""


class RowsNotIndependentError(Exception):
    """A model acts otherwise on one row than in a batch, so what it played side by side is void."""


class PlainPlayer(Player):
    """Plays in the plain loop."""

    _resets_differ: bool | None = None

    @property
    def part_size(self) -> int:
        return self._sampler.processes * int(np.clip(_STEPS_AT_ONCE // self._settings.horizon, 4, 64))

    def _play(self, seeds: np.ndarray, number: int) -> tuple[EpisodeBatch, Sample]:
        sampler = self._sampler
        if self._landmarks:  # Tried early, so that the budget can allow for what follows from it.
            self._plain_resets_differ()
        jobs = [(self._evaluated.policy, seed) for seed in seeds.tolist()]
        episodes, batch = sampler.run_plain(jobs, self._settings, number)
        clipped = [episode.clipped for episode in episodes]
        sample = Sample.of(seeds[: len(episodes)], batch, sampler.problem, self._digests(episodes), clipped)
        if self._replays:
            self._keep_some(episodes, sample.values, number)
        return batch, sample

    def _keep_some(self, episodes: list[Episode], values: np.ndarray, number: int) -> None:
        for column, episode in enumerate(episodes):
            kept = Kept(number + column, values[:, column, None], [episode])
            self._keep(kept)
            if episode.worker is not None:
                self._landmarks.setdefault(f"first of {episode.worker}", kept)
                self._landmarks[f"last of {episode.worker}"] = kept

    def _replay_one(self, kept: Kept, final: bool) -> str | None:
        sampler, original = self._sampler, kept.episodes[0]
        if sampler.factory.is_vector:
            simulator = sampler.factory.simulator(kept.number + 1)
        elif final and sampler.processes == 1:
            simulator = sampler.factory.second_simulator()
        else:
            simulator = sampler.factory.simulator()
        settings = replace(self._settings, horizon=len(original))
        again = sampler.run_here(simulator, self._evaluated.policy, original.seed, settings)
        difference = first_difference(original, again, sampler)
        if difference is None and sampler.problem.needs_trajectories:
            values = sampler.problem.values(sampler.to_batch([again], settings))
            names = list(sampler.problem.constraints)
            difference = value_difference(names, kept.values[:, 0], values[:, 0], len(again))
        return None if difference is None else difference.doubt(kept.number, original.seed)

    def _plain_resets_differ(self) -> bool:
        """Return whether a plain ``reset()`` gives another episode than a seed, with the generator set alike.

        It does where a seed rewinds a record, but also where it seeds a generator of the simulator's own.
        """
        sampler, first = self._sampler, self._landmarks["first"].episodes[0]
        if self._resets_differ is None and (sampler.factory.native or sampler.factory.cases.size):
            self._resets_differ = False
        if self._resets_differ is None:
            simulator, settings = sampler.factory.simulator(), replace(self._settings, horizon=len(first))
            rewinding.enter_scenario(simulator, first.seed)
            rewinding.skip_ahead(simulator, first.seed)
            again = sampler.run_here(
                simulator, self._evaluated.policy, first.seed, settings, seed_reset=False
            )
            self._resets_differ = first_difference(first, again, sampler) is not None
        return self._resets_differ

    def _is_rewound(self, sample: Sample) -> bool:
        if not self._plain_resets_differ():
            return False
        sampler, simulator, episodes = self._sampler, self._sampler.factory.simulator(), []
        scenarios = sampler.scenario_of(sample.seeds)
        sample = sample.take(scenarios == scenarios[0])  # A plain reset stays in its scenario.
        with sampler.factory.cases.pinned(int(sample.seeds[0])):
            if super()._is_rewound(sample):
                return True
        with suppress(OutOfStepsError):
            for seed in np.resize(sample.seeds, plain_episodes(sample.size)).tolist():
                rewinding.skip_ahead(simulator)
                episodes.append(
                    sampler.run_here(simulator, self._evaluated.policy, seed, self._settings, False)
                )
        if not episodes:
            return False
        batch = sampler.to_batch(episodes, self._settings)
        plain = np.vstack([totals(batch.rewards), sampler.problem.values(batch)])
        return rewinding.lie_outside(np.vstack([sample.rewards, sample.values]), plain)


class _Script(Policy):
    """Gives each row the recorded actions of one episode, whatever it sees."""

    def __init__(self, episodes: list[Episode], action_space: Space) -> None:
        self._episodes = episodes
        self.action_space = action_space

    def start_batch(self) -> None:
        self._step = -1

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        self._step += 1
        rows = islice(cycle(self._episodes), spaces.batch_size(observations))
        return spaces.stack(
            self.action_space, [each.actions[min(self._step, len(each) - 1)] for each in rows]
        )


def _episode(batch: EpisodeBatch, column: int, seed: int) -> Episode:
    """Return one column of a recorded batch as an episode of the plain loop."""
    steps = int(batch.lengths[column])

    def rows(tree: Any, count: int) -> list[Any]:
        return [spaces.map_leaves(lambda x, t=t: x[t, column], tree) for t in range(count)]

    return Episode(
        seed,
        rows(batch.observations, steps + 1),
        rows(batch.actions, steps),
        batch.rewards[:steps, column].tolist(),
        [[cost[t, column] for cost in batch.costs.values()] for t in range(steps)],
        terminated=bool(batch.terminated[column]),
        capped=bool(batch.capped[column]),
    )


class BatchPlayer(Player):
    """Plays side by side, in a native vector form of ours or in the user's vector environment.

    A batch rounds differently from a single row. So the user's vector environment gets the recorded actions
    again, each episode in the next sub-environment, and the user's model gets the recorded observations, one
    row at a time. Our own tasks and policies, and Stable-Baselines3's, need no replay.
    """

    def __init__(self, sampler: Sampler, evaluated: EvaluatedPolicy, record: bool, replays: bool) -> None:
        policy = evaluated.policy
        self._checks_model = isinstance(policy, Predictor) and not isinstance(policy, SB3Model)
        replays = replays and not sampler.factory.native
        self._width = sampler.factory.num_envs or 1
        super().__init__(sampler, evaluated, record or replays, replays)

    def _run(self, policy: Policy, seeds: np.ndarray, record: bool) -> EpisodeBatch:
        factory = self._sampler.factory
        with preserved_globals(factory.action_space), frozen_normalizers(factory.env):
            seed_globals(int(seeds[0]), factory.action_space)
            return self._sampler.run(policy, seeds, record=record, deterministic=self._settings.deterministic)

    @property
    def _records(self) -> bool:
        return self._settings.keep_infos or self._checks_model

    @property
    def part_size(self) -> int:
        return self._sampler.factory.num_envs or self._sampler.part_size(self._records)

    def _play(self, seeds: np.ndarray, number: int) -> tuple[EpisodeBatch, Sample]:
        env, cost_keys = self._sampler.factory.env, self._settings.cost_keys
        with counting_clips() as clips, watched_steps(env, cost_keys) as watches:
            batch = self._run(self._evaluated.policy, seeds, self._records)
        if any(watch.lost_cost for watch in watches):
            self._sampler.counter.underpaid += 1
            batch = replace(batch, underpaid=np.ones(len(batch), dtype=bool))
        clipped = [clips.count] + [0] * (len(seeds) - 1)
        episodes = [_episode(batch, *each) for each in enumerate(seeds.tolist())] if self._replays else []
        sample = Sample.of(seeds, batch, self._sampler.problem, self._digests(episodes), clipped)
        if self._checks_model:
            self._check_rows(batch, seeds, sample.values)
        if self._replays:
            self._keep(Kept(number, sample.values, episodes))
        return batch, sample

    def _check_rows(self, batch: EpisodeBatch, seeds: np.ndarray, values: np.ndarray) -> None:
        """Give the model the observations of the last and the costliest episode again, one at a time."""
        policy = self._evaluated.policy
        noise = None if self._settings.deterministic else Noise(noise_generator(), 1)
        for column in {len(batch) - 1, *values.argmax(axis=1).tolist()}:
            episode = _episode(batch, column, int(seeds[column]))
            masks = [None] * len(episode) if batch.masks is None else batch.masks[: len(episode), column]
            with preserved_globals(policy.action_space):
                state = policy.start_episode()
                actions = [
                    policy.act(seen, state, noise, mask)
                    for seen, mask in zip(episode.observations, masks, strict=False)
                ]
            if first_mismatch(policy.action_space, episode.actions, actions, _BATCH_ROUNDING) is not None:
                raise RowsNotIndependentError

    def _replay_one(self, kept: Kept, final: bool) -> str | None:
        sampler, seeds = self._sampler, np.array([episode.seed for episode in kept.episodes])
        columns = np.arange(len(seeds))
        policy = self._evaluated.policy
        # Where one seed starts all sub-environments, only the very same batch can be played again.
        if getattr(sampler.factory.batch(len(seeds)), "seed_lists", True):
            columns = np.roll(columns, 1)
            policy = _Script([kept.episodes[column] for column in columns], sampler.factory.action_space)
        again = self._run(policy, seeds[columns], record=True)
        values = sampler.problem.values(again)
        for place, column in enumerate(columns.tolist()):
            seed = int(seeds[column])
            original = kept.episodes[column]
            difference = first_difference(
                original, _episode(again, place, seed), sampler
            ) or value_difference(
                list(sampler.problem.constraints), kept.values[:, column], values[:, place], len(original)
            )
            if difference is not None:
                hint = "; if the sub-environments share a simulator or a global generator, pass just one"
                return difference.doubt(kept.number + column, seed) + hint
        return None


def make_player(
    sampler: Sampler, evaluated: EvaluatedPolicy, *, record: bool, replays: bool, batched: bool = True
) -> Player:
    """Return the plain loop, or side-by-side play where the environment is a vector and the policy allows."""
    factory = sampler.factory
    is_vector = factory.native or (factory.is_vector and type(factory.env) is not SyncVectorEnv)
    # A policy class of the user's may have a memory or a generator, which only the plain loop's replay shows.
    is_ours = type(deciding(evaluated.policy)).__module__.startswith("agents.")
    if batched and is_vector and is_ours and evaluated.policy.independent_rows:
        return BatchPlayer(sampler, evaluated, record, replays)
    return PlainPlayer(sampler, evaluated, record, replays)
