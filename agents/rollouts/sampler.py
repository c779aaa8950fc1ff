"""Draw episodes, in this process or in workers, and count every step that is taken."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from agents.base.seeds import draw_seeds, narrowed
from agents.base.threads import split_evenly
from agents.policies.distributions import Noise
from agents.policies.policy import Policy
from agents.rollouts.balance import Balance
from agents.rollouts.episodes import EpisodeBatch, join
from agents.rollouts.plain_loop import (
    Episode,
    Job,
    LoopSettings,
    generator_states,
    isolated,
    run_episode,
    to_batch,
)
from agents.rollouts.problem import CMDP
from agents.rollouts.remote import (
    RemoteBatch,
    WorkerState,
    generator_states_in_worker,
    run_plain_in_worker,
)
from agents.rollouts.vector_loop import run_episodes
from agents.simulators.actions import action_layout
from agents.simulators.batched_env import BatchedEnv
from agents.simulators.cases import scenario_of
from agents.simulators.envs import EnvFactory
from agents.simulators.parallel import Pool, Workers
from agents.simulators.simulator import Simulator

__all__ = ["OutOfStepsError", "Sampler", "StepCounter", "draw_seeds"]


class OutOfStepsError(Exception):
    """Episodes were abandoned, because their next step would have passed the budget."""


@dataclass
class StepCounter:
    """All that an agent has taken from its environment. ``timesteps`` never passes ``ceiling``.

    ``capped`` and ``underpaid`` count such episodes; see :class:`EpisodeBatch`. They are not saved, and nor
    is ``balance``, which training sets while it draws from scenarios.

    Attributes:
        named_costs: The total of each named cost that is read, by its key in ``info``.
        worst_reward: The least reward of a whole episode, since training last set this back.
    """

    timesteps: int = 0
    episodes: int = 0
    cost: float = 0.0
    named_costs: dict[str, float] = field(default_factory=dict)
    worst_reward: float = math.inf

    def __post_init__(self) -> None:
        self.ceiling = math.inf
        self.balance: Balance | None = None
        self.capped = 0
        self.underpaid = 0

    @property
    def allowance(self) -> float:
        """The steps that may still be taken."""
        return self.ceiling - self.timesteps

    def add(self, batch: EpisodeBatch, *, whole: bool = True) -> None:
        """Count episodes. Those that are not ``whole`` were cut off on purpose, which raises no doubt."""
        if whole:
            self.capped += int(np.count_nonzero(batch.capped))
            self.underpaid += int(np.count_nonzero(batch.underpaid))
        self.timesteps += int(batch.lengths.sum())
        self.episodes += int(np.count_nonzero(batch.lengths))
        self.pay(batch.costs, batch.rewards.sum(axis=0) if whole else ())

    def pay(self, costs: Mapping[str, np.ndarray], episode_rewards: Any) -> None:
        """Count the costs of some steps, and the rewards of the episodes that they completed."""
        for key, per_step in costs.items():
            if key == "cost":
                self.cost += float(per_step.sum())
            else:
                self.named_costs[key] = self.named_costs.get(key, 0.0) + float(per_step.sum())
        self.worst_reward = float(np.min(episode_rewards, initial=self.worst_reward))


class Sampler:
    """Plays episodes of a problem. The seeds alone decide the result, the policy's own sampling included.

    Args:
        user_code: The :attr:`Policy.user_code` of the policies that will play. Workers get it once.

    Attributes:
        mask_layout: With action masks, the layout by which they are read.
        action_repeat: The most steps of the environment in one step of :attr:`problem`.
    """

    action_repeat = 1

    def __init__(
        self,
        factory: EnvFactory,
        problem: CMDP,
        counter: StepCounter | None = None,
        pool: Pool | None = None,
        user_code: object = None,
    ) -> None:
        self.factory = factory
        self.problem = problem
        self.counter = counter or StepCounter()
        self.mask_layout = action_layout(problem.action_space) if problem.action_masks else None
        if self.mask_layout is not None:
            self.mask_layout.check_maskable()
        in_process = pool is None or pool.in_process
        self._workers = None if in_process else Workers(pool, WorkerState(factory, user_code))  # type: ignore[arg-type]

    @property
    def processes(self) -> int:
        """The number of processes that play."""
        return 1 if self._workers is None else self._workers.count

    def draw_seeds(self, rng: np.random.Generator, episodes: int, evenly: bool = False) -> np.ndarray:
        """Return seeds for fresh episodes of training's records. Risky scenarios are drawn more often.

        Args:
            evenly: Give each scenario the same share instead, one scenario after another.
        """
        seeds, cases, balance = draw_seeds(rng, episodes), self.factory.cases, self.counter.balance
        if not cases:
            return seeds
        if evenly or balance is None:
            scenarios = np.sort(np.resize(rng.permutation(cases.count), episodes))
        else:
            scenarios = rng.choice(cases.count, episodes, p=balance.weights())
        return cases.seeds(seeds, scenarios)

    def scenario_of(self, seeds: np.ndarray) -> np.ndarray:
        """Return the index in ``problem.scenarios`` of each seed's scenario, or zeros if there are none."""
        return scenario_of(np.asarray(seeds), len(self.problem.scenarios))

    def note_risks(self, seeds: np.ndarray, values: Callable[[], np.ndarray]) -> None:
        """Let training's balance of scenarios see the constraints' values in these whole episodes."""
        if self.counter.balance is not None and len(seeds):
            self.counter.balance.add(self.scenario_of(seeds), self.problem.terms(values()))

    def batch(self, size: int) -> BatchedEnv:
        """Return ``size`` sub-environments, spread over the workers. A native form is faster in one piece."""
        if self._workers is None or self.factory.native:
            return self.factory.batch(size)
        return RemoteBatch(self._workers, size)

    def release(self) -> None:
        """Close the workers' instances. When they are needed again they get the environment as it is then."""
        if self._workers is not None:
            self.factory.plays += 1
            self._workers.release()

    @contextmanager
    def lending_environment(self) -> Iterator[None]:
        """Let a callback use or change the user's environment object, and have training meet the result."""
        factory = self.factory
        if not factory.is_object or factory.is_vector:
            yield
        elif factory.native:
            yield
            if factory.native_form_is_stale():
                raise ValueError(
                    f"The callback changed {factory.id}, which was running in its native vector form. "
                    "Pass gymnasium.Wrapper(env) to the agent, so that the object itself plays."
                )
        elif self._workers is not None:
            before = cloudpickle.dumps(factory.env)
            yield
            if cloudpickle.dumps(factory.env) != before:
                self.release()
        else:
            generator = factory.env.unwrapped.np_random
            position = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
            yield
            now = factory.env.unwrapped.np_random
            if now is not generator or (position is not None and now.bit_generator.state != position):
                factory.plays += 1  # The callback has played on it, so the running episode is lost.

    def run(
        self,
        policy: Policy,
        seeds: np.ndarray,
        *,
        record: bool = False,
        deterministic: bool = False,
        may_diverge: bool = False,
    ) -> EpisodeBatch:
        """Have every member of ``policy`` play one episode for each seed, one member after another.

        Args:
            seeds: One row for all members, or a row for each.
            record: Keep the observations, actions and infos too.
            deterministic: Take the most likely actions.
            may_diverge: Mark a controller's episode as ``diverged`` if the environment returns NaN or an
                infinity, in place of raising. The totals of such an episode mean nothing.

        Raises:
            OutOfStepsError: The budget ran out first.
        """
        seeds = np.broadcast_to(seeds, (policy.members, seeds.shape[-1]))
        record = record or self.problem.needs_trajectories
        if not policy.independent_rows:
            members = [policy.take(np.array([member])) for member in range(policy.members)]
            jobs = [
                (member, seed) for member, row in zip(members, seeds.tolist(), strict=True) for seed in row
            ]
            settings = replace(self.loop_settings(record, deterministic), may_diverge=may_diverge)
            episodes, batch = self.run_plain(jobs, settings)
            if len(episodes) < len(jobs):
                raise OutOfStepsError
            self.note_risks(seeds.ravel(), lambda: self.problem.values(batch))
            return batch

        if policy.members == 1:
            distinct, indices = seeds[0], np.arange(seeds.size)[None]
        else:
            distinct, inverse = np.unique(seeds, return_inverse=True)
            indices = inverse.reshape(seeds.shape)
        options = (distinct, deterministic, record)
        self.factory.plays += 1
        if self._workers is None or policy.members == 1 or not self._surely_fits(seeds.size):
            batch = self._run_batched(policy, indices, *options)
        else:
            shares = split_evenly(policy.members, self._workers.count)
            problem = replace(self.problem, controller=None)  # The workers have it already.
            numbers = np.arange(policy.members)
            calls = [(problem, policy.take(numbers[share]), indices[share], *options) for share in shares]
            batch = join(self._workers.call(_run_batched_in_worker, calls), seeds.size)
        self.counter.add(batch)
        self.note_risks(seeds.ravel(), lambda: self.problem.values(batch))
        return batch

    def _surely_fits(self, episodes: int) -> bool:
        return episodes * self.problem.horizon <= self.counter.allowance

    def part_size(self, record: bool) -> int:
        """Return how many episodes to play at once. Memory bounds their steps, most of all if recorded."""
        if self.factory.num_envs is not None:
            return self.factory.num_envs * max(1, 64 // self.factory.num_envs)
        steps = 200_000 if record or self.problem.needs_trajectories else 10_000_000
        return int(np.clip(steps // self.problem.horizon, 16, 1024)) if self.factory.native else 64

    def stream(
        self, policy: Policy, seeds: np.ndarray, size: int | None = None, **options: bool
    ) -> Iterator[EpisodeBatch]:
        """Do :meth:`run` for one policy and any number of seeds, in parts of ``size`` episodes."""
        size = size or self.part_size(record=True)
        for start in range(0, len(seeds), size):
            yield self.run(policy, seeds[start : start + size], **options)

    # Side by side

    def _run_batched(
        self, policy: Policy, indices: np.ndarray, seeds: np.ndarray, deterministic: bool, record: bool
    ) -> EpisodeBatch:
        """Play the episodes ``seeds[indices]``, where ``indices`` is (members, episodes of each)."""
        wanted = indices.size
        size = self.factory.num_envs or wanted
        parts: list[EpisodeBatch] = []
        allowance = self.counter.allowance
        for start in range(0, wanted, size):
            rows = np.arange(start, start + size)
            member, column = np.divmod(rows % wanted, indices.shape[1])
            episode = indices[member, column]
            noise = Noise(np.random.default_rng([int(seeds[0]), len(seeds)]), len(seeds), episode)
            if min(size, wanted - start) > allowance:
                self._abandon(parts)
            part = run_episodes(
                self.batch(size),
                policy if size == wanted else policy.take(member),
                seeds[episode].tolist(),
                None if deterministic else noise,
                active=rows < wanted,
                horizon=self.problem.horizon,
                cost_keys=self.problem.cost_keys,
                record=record,
                allowance=allowance,
                mask_layout=self.mask_layout,
            )
            parts.append(part)
            allowance -= part.lengths.sum()
            if part.capped.any() and len(part.rewards) < self.problem.horizon:
                self._abandon(parts)
        return join(parts, wanted)

    def _abandon(self, parts: list[EpisodeBatch]) -> NoReturn:
        for part in parts:
            self.counter.add(part, whole=False)
        raise OutOfStepsError

    # One at a time

    def loop_settings(self, record: bool, deterministic: bool) -> LoopSettings:
        """Return the settings with which the plain loop plays this problem."""
        problem = self.problem
        keep_infos = record or problem.needs_trajectories
        return LoopSettings(
            problem.horizon, problem.cost_keys, deterministic, problem.action_masks, keep_infos
        )

    def to_batch(self, episodes: Sequence[Episode], settings: LoopSettings) -> EpisodeBatch:
        """Return episodes of the plain loop as arrays."""
        return to_batch(episodes, settings, self.factory.observation_space, self.factory.action_space)

    def run_plain(
        self, jobs: Sequence[Job], settings: LoopSettings, first_index: int = 0
    ) -> tuple[list[Episode], EpisodeBatch]:
        """Play the jobs in the plain loop, as many as the budget allows. Each process takes a run of them.

        Args:
            first_index: The first job's number, by which a vector environment's members take turns.

        Returns:
            The episodes that were played whole, and the same as arrays.

        Raises:
            OutOfStepsError: Not even the first could be finished.
        """
        self.factory.plays += 1
        if not self.factory.wide_seeds:
            jobs = [(policy, narrowed(seed)) for policy, seed in jobs]
        episodes = self._run_in_workers(jobs, settings)
        if rest := jobs[len(episodes) :]:
            allowance = self.counter.allowance - sum(map(len, episodes))
            with isolated(self.factory.simulator()):
                for index, (policy, seed) in enumerate(rest, first_index + len(episodes)):
                    simulator = self.factory.simulator(index)
                    if (episode := self._run_within(allowance, simulator, policy, seed, settings)) is None:
                        break
                    episodes.append(episode)
                    allowance -= len(episode)
        if not episodes:
            raise OutOfStepsError
        batch = self.to_batch(episodes, settings)
        self.counter.add(batch)
        return episodes, batch

    def _run_in_workers(self, jobs: Sequence[Job], settings: LoopSettings) -> list[Episode]:
        """Play the first jobs, in rounds that fit the budget however long their episodes turn out to be."""
        episodes: list[Episode] = []
        allowance = self.counter.allowance
        while self._workers is not None:
            size = int(min(len(jobs) - len(episodes), allowance / settings.horizon))
            if size < 1:
                break
            bare = [(policy.with_user_code(None), seed) for policy, seed in jobs[len(episodes) :][:size]]
            calls = [(bare[share], settings) for share in split_evenly(size, self._workers.count)]
            for worker, run in enumerate(self._workers.call(run_plain_in_worker, calls)):
                episodes += [replace(episode, worker=worker) for episode in run]
                allowance -= sum(map(len, run))
        return episodes

    def run_here(
        self, simulator: Simulator, policy: Policy, seed: int, settings: LoopSettings, seed_reset: bool = True
    ) -> Episode:
        """Play one episode on a given instance in this process, as a replay does."""
        self.factory.plays += 1
        with isolated(simulator):
            episode = self._run_within(self.counter.allowance, simulator, policy, seed, settings, seed_reset)
        if episode is None:
            raise OutOfStepsError
        if len(episode):
            self.counter.add(self.to_batch([episode], replace(settings, keep_infos=False)), whole=False)
        return episode

    def generator_states(self, policy: Policy) -> list[dict[str, bytes]]:
        """Return, for each instance that plays, its generators and the policy's just after a seeded reset."""
        if self._workers is not None:
            calls = [(policy.with_user_code(None), seed) for seed in range(self._workers.count)]
            return self._workers.call(generator_states_in_worker, calls)
        self.factory.plays += 1
        members = getattr(self.factory.env.unwrapped, "envs", [])
        return [generator_states(Simulator(env), None, seed) for seed, env in enumerate(members)]

    def _run_within(
        self,
        allowance: float,
        simulator: Simulator,
        policy: Policy,
        seed: int,
        settings: LoopSettings,
        seed_reset: bool = True,
    ) -> Episode | None:
        """Play an episode in at most ``allowance`` steps. If it needs more, count those and return None."""
        if allowance >= settings.horizon:
            return run_episode(simulator, policy, seed, settings, seed_reset=seed_reset)
        if allowance < 1:
            return None
        shortened = replace(settings, horizon=int(allowance))
        episode = run_episode(simulator, policy, seed, shortened, seed_reset=seed_reset)
        if not episode.capped:
            return episode
        self.counter.add(self.to_batch([episode], replace(settings, keep_infos=False)), whole=False)
        return None


def _run_batched_in_worker(state: WorkerState, problem: CMDP, *arguments: Any) -> EpisodeBatch:
    return Sampler(state.factory, problem)._run_batched(*arguments)
