"""What a sampler has its workers do, and sub-environments that are stepped in them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import cloudpickle
import numpy as np

from agents.base.seeds import seed_globals
from agents.base.spaces import map_leaves
from agents.base.threads import split_evenly
from agents.base.user_modules import follow_modules_of
from agents.policies.policy import Policy
from agents.rollouts.plain_loop import Episode, Job, LoopSettings, generator_states, isolated, run_episode
from agents.simulators.batched_env import BatchedEnv, BatchStep
from agents.simulators.envs import EnvFactory
from agents.simulators.parallel import Pool, WorkerDiedError, Workers
from safe_envs.limits import layers


@dataclass
class WorkerState:
    """What a worker holds. The two parts are pickled together, so a controller still sees its simulator."""

    factory: EnvFactory
    user_code: object
    batch: BatchedEnv | None = None

    def close(self) -> None:
        self.factory.close()


@dataclass
class _Parcel:
    """The user's objects, sent to a worker only to see that they arrive."""

    env: object
    user_code: object

    def close(self) -> None:
        """Leave them open, as they are copies of the user's own."""


def usable_pool(pool: Pool, factory: EnvFactory, user_code: object) -> Pool:
    """Return the pool if its workers can have true copies of the environment and the code, else no pool."""
    if pool.in_process:
        return Pool()
    if factory.is_vector:
        raise ValueError("workers= needs an environment that can be made again: an id or a factory.")
    reason = "no copy of this environment object would be the same; pass a factory"
    if factory.can_go_to_workers:
        parts = [*layers(factory.env), *vars(factory.env.unwrapped).values()]
        follow_modules_of([*parts, getattr(user_code, "source", user_code)])
        try:
            cloudpickle.dumps(factory)
            if not factory.is_object and user_code is None:
                return pool
            # Many a simulator pickles, and fails only when it is read back.
            trial = Workers(pool, _Parcel(factory.env if factory.is_object else None, user_code))
            try:
                trial.call(bool, [()])
            finally:
                trial.release()
            return pool
        except (ConnectionError, ImportError, WorkerDiedError):
            raise
        except Exception as error:
            reason = f"the environment or the policy cannot be pickled ({error}); pass a class or a factory"
    warnings.warn(f"Episodes are played in one process, as {reason}.", stacklevel=4)
    return Pool()


def run_plain_in_worker(state: WorkerState, jobs: Sequence[Job], settings: LoopSettings) -> list[Episode]:
    """Play a run of episodes on the worker's one instance."""
    simulator = state.factory.simulator()
    with isolated(simulator):
        return [
            run_episode(simulator, policy.with_user_code(state.user_code), seed, settings)
            for policy, seed in jobs
        ]


def generator_states_in_worker(state: WorkerState, policy: Policy, seed: int) -> dict[str, bytes]:
    """Return the states of the generators in the worker's instance and policy."""
    return generator_states(state.factory.simulator(), policy.with_user_code(state.user_code), seed)


def _call_batch_in_worker(state: WorkerState, method: str, *arguments: Any) -> Any:
    if method == "reset":
        seeds = arguments[0]
        state.batch = state.factory.batch(len(seeds))
        # A constructor that seeds the global generators would have all workers draw alike.
        seed_globals(seeds[0], state.factory.action_space)
    return getattr(state.batch, method)(*arguments)


def _joined(parts: Sequence[Any]) -> Any:
    return map_leaves(lambda *arrays: np.concatenate(arrays), *parts)


class RemoteBatch:
    """Sub-environments in the workers, stepped together. The policy stays in this process."""

    can_restart = True

    def __init__(self, workers: Workers, size: int) -> None:
        self._workers = workers
        self._shares = split_evenly(size, workers.count)

    def _call(self, method: str, arguments: Callable[[slice], tuple[object, ...]]) -> list[Any]:
        calls = [(method, *arguments(share)) for share in self._shares]
        return self._workers.call(_call_batch_in_worker, calls)

    def reset(self, seeds: list[int]) -> Any:
        return _joined(self._call("reset", lambda share: (seeds[share],)))

    def restart(self, which: np.ndarray, seeds: list[int]) -> Any:
        return _joined(self._call("restart", lambda share: (which[share], seeds[share])))

    def step(
        self, actions: Any, active: np.ndarray, cost_keys: Sequence[str], keep_infos: bool = False
    ) -> BatchStep:
        steps = self._call(
            "step",
            lambda share: (map_leaves(itemgetter(share), actions), active[share], cost_keys, keep_infos),
        )
        observations, rewards, terminated, truncated, costs, infos, _ = zip(*steps, strict=True)
        return BatchStep(
            _joined(observations),
            np.concatenate(rewards),
            np.concatenate(terminated),
            np.concatenate(truncated),
            [np.concatenate(parts) for parts in zip(*costs, strict=True)],
            list(chain.from_iterable(infos)),
        )

    def action_masks(self, which: np.ndarray) -> list[Any]:
        return list(chain.from_iterable(self._call("action_masks", lambda share: (which[share],))))
