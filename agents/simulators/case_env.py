"""One environment that plays whichever scenario and record its seed names."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

import safe_envs
from agents.base import spaces
from agents.simulators.batched_env import VectorBatch, VectorRow, takes_seed_lists
from agents.simulators.cases import Cases
from agents.simulators.env_spec import check_id, make_by_id
from agents.simulators.simulator import takes_wide_seeds, updating_normalizers
from safe_envs.limits import hull

_IGNORED = (
    "The simulator ignores its record, so every episode would play the same data. In reset(self, *, "
    "seed=None, "
    'options=None), read options["record"], and have any wrapper pass options= on.'
)


@dataclass(frozen=True)
class Source:
    """Where a scenario's instances come from, and what they declare.

    Attributes:
        is_object: Whether it is the user's one instance, which is never made again or closed.
    """

    make: Callable[[], Any]
    is_object: bool
    spaces: tuple[gym.Space, gym.Space]
    cost_limit: Any
    cost_range: Any
    time_limit: int | None


def _maker(name: str, value: Any, env: Any, kwargs: Mapping[str, Any]) -> Any:
    """Return a scenario's environment if it is an object, or else a function that makes one."""
    env, kwargs = (env, {**kwargs, **value}) if isinstance(value, Mapping) else (value, {})
    if isinstance(env, str):
        check_id(env)
        return partial(make_by_id, env, kwargs)
    if isinstance(env, gym.Env | VectorEnv) and kwargs:
        raise ValueError(
            f"The scenario {name!r} gives arguments, but the environment is already made. Pass its class or "
            "its id, or give each scenario as an environment."
        )
    if not (isinstance(env, gym.Env | VectorEnv) or callable(env)):
        raise TypeError(
            f"The scenario {name!r} must be a dict of arguments or an environment, not {value!r}."
        )
    return partial(env, **kwargs) if callable(env) else env


def _source(name: str, maker: Any) -> Source:
    try:
        env = maker() if callable(maker) else maker
    except TypeError as error:
        raise ValueError(
            f"The environment does not take the arguments of the scenario {name!r}: {error}."
        ) from error
    if not isinstance(env, gym.Env | VectorEnv):
        raise TypeError(f"The factory must return a Gymnasium environment, not {type(env).__name__}.")
    try:
        if dropper := safe_envs.get_cost_dropper(env):
            raise ValueError(
                f"{dropper} drops the cost of the steps that it skips. Put CMDPWrapper outside it."
            )
        if name and any(hasattr(wrapper, "obs_rms") for wrapper in updating_normalizers(env)):
            raise ValueError("Each scenario would normalise observations by its own statistics. Freeze them.")
        single = _single(env)
        declared = safe_envs.get_cost_limit(env), safe_envs.get_cost_range(env), safe_envs.get_time_limit(env)
    finally:
        if callable(maker):
            env.close()
    make = maker if callable(maker) else partial(_itself, maker)
    return Source(make, not callable(maker), (single.observation_space, single.action_space), *declared)


def _itself(env: Any) -> Any:
    return env


def read_sources(cases: Cases, env: Any, kwargs: Mapping[str, Any]) -> list[Source]:
    """Make each scenario once, and refuse any that does not pose the same problem as the first."""
    scenarios = cases.scenarios or {"": {}}
    sources = {name: _source(name, _maker(name, value, env, kwargs)) for name, value in scenarios.items()}
    first_name, first = next(iter(sources.items()))
    for name, source in sources.items():
        if not (spaces.compatible(first.spaces[0], source.spaces[0]) and first.spaces[1] == source.spaces[1]):
            raise ValueError(
                f"One policy must act in every scenario, but {first_name!r} has the spaces {first.spaces} "
                f"and {name!r} has {source.spaces}. Give all scenarios the same observation and action "
                "spaces."
            )
        if source.cost_limit != first.cost_limit:
            raise ValueError(
                f"The scenario {first_name!r} declares the limit {first.cost_limit}, and {name!r} "
                f"{source.cost_limit}. Every limit holds in each scenario, so let all declare the same."
            )
    return list(sources.values())


class _Row(gym.Env):
    """The first sub-environment of a vector environment, as a single one."""

    def __init__(self, env: VectorEnv) -> None:
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self._vector = env
        self._row: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if options is not None:
            raise ValueError("records= needs single environments. Pass an id, a class or one environment.")
        self._row = row = VectorRow(VectorBatch(self._vector, takes_seed_lists(self._vector), False), 0)
        return row.reset(seed), row.info

    def step(self, action: Any) -> Any:
        return *self._row.step(action), self._row.info

    def close(self) -> None:
        self._vector.close()


def _single(env: gym.Env | VectorEnv) -> gym.Env:
    return _Row(env) if isinstance(env, VectorEnv) else env


class _Options(dict[str, Any]):
    """The options of ``reset``, which note whether the record was read or copied."""

    was_read = False

    def __getitem__(self, key: str) -> Any:
        self.was_read |= key == "record"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.was_read |= key == "record"
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        if name in ("items", "values", "copy", "pop", "setdefault"):
            self.was_read = True
        return super().__getattribute__(name)


class CaseEnv(gym.Wrapper):
    """Wraps the instance of the present scenario. A plain ``reset()`` keeps the scenario and the record.

    Training keeps instances for their next turn. Otherwise one is made for each run of episodes, so that a
    simulator whose instances share their settings still plays the scenario that it is said to.

    Args:
        spare: For each scenario, the instances that are in no episode. The environments of a batch share it.
    """

    relays_cost = True

    def __init__(self, cases: Cases, sources: list[Source], spare: dict[int, list[gym.Env]]) -> None:
        super().__init__(_single(sources[0].make()))
        self.observation_space, self.action_space = sources[0].spaces
        self.cost_limit = sources[0].cost_limit
        self.cost_range = hull([source.cost_range for source in sources])
        self._cases = cases
        self._sources = sources
        self._spare = spare
        self._scenario = self._record = 0
        self._takes_wide_seeds: dict[int, bool] = {}
        self._keeps_instances = True

    def turn_to(self, seed: int) -> None:
        """Wrap an instance of this seed's scenario."""
        scenario = int(self._cases.scenario_of(seed))
        if scenario == self._scenario:
            return
        source = self._sources[self._scenario]
        if self._cases.is_training and self._keeps_instances and not source.is_object:
            self._spare.setdefault(self._scenario, []).append(self.env)
        else:
            self.close()
        waiting = self._spare.get(scenario)
        self.env = waiting.pop() if waiting else _single(self._sources[scenario].make())
        self._scenario = scenario

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._record = int(self._cases.record_of(seed)) if self._cases.size else 0
        try:
            return self._start(seed)
        except Exception:
            if not any(self._spare.values()):
                raise
        self._keeps_instances = (
            False  # The simulator may allow one open instance. Any other error comes again.
        )
        self.close()
        self.env = _single(self._sources[self._scenario].make())
        return self._start(seed)

    def _start(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.turn_to(seed)
            if self._scenario not in self._takes_wide_seeds:
                self._takes_wide_seeds[self._scenario] = takes_wide_seeds(self.env, self._options())
            seed = seed if self._takes_wide_seeds[self._scenario] else seed % 2**31
        result = self.env.reset(seed=seed, options=(options := self._options()))
        if options is not None and not options.was_read:
            raise ValueError(_IGNORED)
        return result

    def _options(self) -> _Options | None:
        """Return the present record, as a copy, since a simulator may change it in place."""
        records = self._cases.records
        return None if records is None else _Options(record=deepcopy(records[self._record]))

    def close(self) -> None:
        """Close the instances that were made here."""
        if not self._sources[self._scenario].is_object:
            self.env.close()
        for waiting in self._spare.values():
            while waiting:
                waiting.pop().close()
