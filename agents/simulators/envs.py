"""Turn what a user calls an environment (an id, an object, a vector, a factory) into instances to play.

An object is the simulator: it is never rebuilt or closed, and is copied only for ``workers=``. Further
instances are made from an id or a factory alone, and whatever is made here is closed here. The one exception
is a ``gym.make`` of one of our tasks that is still as its arguments build it, which runs in its native
vector form.
"""

import weakref
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import SyncVectorEnv, VectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

import safe_envs
from agents.base import fingerprint, spaces
from agents.base.seeds import preserved_globals, seed_globals
from agents.simulators.actions import action_layout
from agents.simulators.batched_env import BatchedEnv, ListBatch, VectorBatch, VectorRow, takes_seed_lists
from agents.simulators.case_env import CaseEnv, read_sources
from agents.simulators.cases import Cases
from agents.simulators.env_spec import Recipe, bare_id, check_id, make_by_id, write_recipe
from agents.simulators.scenario_batch import ScenarioBatch
from agents.simulators.simulator import (
    Simulator,
    Snapshots,
    frozen_normalizers,
    read_cost,
    takes_wide_seeds,
    updating_normalizers,
)
from safe_envs.limits import layers

EnvLike = str | gym.Env | VectorEnv | Callable[..., gym.Env | VectorEnv]

_CACHED_BATCHES = 4
"""Native vector environments that are kept, by size: training's, and those of three validation rounds."""
_ROWS_FOR_A_SCENARIO = 4
"""With fewer, single environments step sooner than a native vector form for each scenario does."""
_INTERFERENCE_STEPS = 8
"""The steps of each of the three short episodes that show whether two instances share a simulator."""


def _added_by_make(env: gym.Env) -> list[gym.Env]:
    """Return the outermost wrappers, as far as they are of the kinds that ``gym.make`` adds."""
    kinds = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
    return list(takewhile(lambda layer: type(layer) in kinds, layers(env)))


def _native_arguments(env: gym.Env) -> dict[str, Any] | None:
    """Return the arguments of ``gym.make``, if this is one of our tasks and nothing has wrapped it since."""
    spec = env.unwrapped.spec
    if spec is None or spec.id not in gym.registry or not str(spec.entry_point).startswith("safe_envs."):
        return None
    wrappers = _added_by_make(env)
    inner = layers(env)[len(wrappers)]
    declares = any(hasattr(wrapper, name) for wrapper in wrappers for name in ("cost_limit", "cost_range"))
    if declares or inner.spec is None or inner.spec.additional_wrappers:
        return None
    return {**spec.kwargs, "max_episode_steps": safe_envs.get_time_limit(env) or -1}


def _task_digest(env: gym.Env) -> str:
    """Hash the attributes of one of our tasks, at the start of one fixed episode."""
    env.reset(seed=0)
    task = layers(env)[len(_added_by_make(env))]
    return fingerprint.digest([task, _native_arguments(env)], skip=("spec", "_cached_spec", "_np_random"))


def _close_all(envs: list[gym.Env | VectorEnv]) -> None:
    while envs:
        envs.pop().close()


class EnvFactory:
    """The instances of one environment: one for the plain loop, and batches for training.

    Attributes:
        env: The first instance, single or vector, from which spaces and limits are read.
        given: The environment and its arguments, as the user gave them.
        is_object: Whether that is the user's own object, so that no other can be made.
        id, kwargs: What ``gym.make`` needs to build it again. ``id`` is None where nothing can.
        num_envs: The only batch size there is, or None if any can be made.
        native: Whether batches are the native vector form of one of our tasks.
        wide_seeds: Whether it takes 63-bit seeds; see :mod:`agents.base.seeds`.
        plays: How often episodes were played on it. A collector sees from this that its own were interrupted.
        cases: Its scenarios and records. With any, each instance is a :class:`CaseEnv`.
        trial_costs: The cost of each step that was taken to try the environment out.
    """

    def __init__(
        self, env: EnvLike, env_kwargs: Mapping[str, Any] | None = None, cases: Cases | None = None
    ) -> None:
        if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
            raise TypeError(f"env_kwargs must be a dict of arguments for gym.make, not {env_kwargs!r}.")
        self.id: str | None = None
        self.kwargs = dict(env_kwargs or {})
        self.is_object = isinstance(env, gym.Env | VectorEnv)
        self.native = False
        self.plays = 0
        self._is_exclusive = False
        self.trial_costs: list[float] = []
        self._wrap: Callable[[gym.Env], gym.Env] | None = None
        self._native_batches: dict[int, VectorBatch] = {}
        self._native_scenarios: list[EnvFactory] = []
        self._owned: list[gym.Env | VectorEnv] = []
        weakref.finalize(self, _close_all, self._owned)  # also runs at exit

        if isinstance(env, gym.Env | VectorEnv):
            if self.kwargs:
                raise ValueError("env_kwargs goes with an id or a factory; this environment is already made.")
        elif isinstance(env, str):
            check_id(env)
            self.id = env
            self.kwargs = safe_envs.inline_files(bare_id(env), self.kwargs)
            self._make: Callable[[], object] = partial(make_by_id, env, self.kwargs)
        elif callable(env):
            self._make = partial(env, **self.kwargs)
        else:
            raise TypeError(
                "The environment must be an id, a Gymnasium environment, a Gymnasium vector environment "
                f"or a function that makes one, not {type(env).__name__}."
            )
        self.given = (env, self.kwargs)
        self.cases = Cases() if cases is None else cases
        if self.cases:
            self._read_cases()
        self.env: Any
        self.env = env if self.is_object and not self.cases else self._build()
        self._vector: VectorBatch | None = None
        if isinstance(self.env, VectorEnv):
            self._adopt_vector(self.env)
        else:
            self._adopt_single(self.env)

    def _read_cases(self) -> None:
        """Look at each scenario as it is now, and have every instance play them all."""
        self._sources = sources = read_sources(self.cases, *self.given)
        self._make = partial(CaseEnv, self.cases, sources, {})
        self.is_object = any(source.is_object for source in sources)
        (env, kwargs), changes = self.given, self.cases.scenarios.values()
        is_ours = isinstance(env, str) and bare_id(env) in safe_envs.ENV_IDS and not self.cases.size
        if is_ours and all(isinstance(change, Mapping) for change in changes):
            factories = [EnvFactory(env, kwargs | dict(change)) for change in changes]
            self._native_scenarios = factories if all(each.native for each in factories) else []

    @property
    def time_limit(self) -> int | None:
        """The most steps of an episode in any scenario, or None if nothing truncates it."""
        if not self.cases:
            return safe_envs.get_time_limit(self.env)
        limits = [source.time_limit for source in self._sources]
        return None if None in limits else max(filter(None, limits))

    def __reduce__(self) -> tuple[object, ...]:
        """Have a worker make its own instances. It lacks the ids that the user's script registered."""
        spec = gym.registry.get(bare_id(str(self.id)))
        return _remade, (spec, *self.given, self.cases, self._wrap, self.num_envs is not None)

    def _build(self) -> gym.Env | VectorEnv:
        env = self._make()
        if not isinstance(env, gym.Env | VectorEnv):
            raise TypeError(f"The factory must return a Gymnasium environment, not {type(env).__name__}.")
        if any(env.unwrapped is other.unwrapped for other in self._owned):
            self.is_object = True  # The factory hands out the user's one simulator.
            self._owned.clear()
        else:
            self._owned.append(env)
        return env

    def _adopt_vector(self, env: VectorEnv) -> None:
        self.observation_space: gym.Space = env.single_observation_space
        self.action_space: gym.Space = env.single_action_space
        self._snapshots = Snapshots(self.observation_space)
        self.num_envs: int | None = env.num_envs
        self._singles: list[gym.Env] = list(env.envs) if type(env) is SyncVectorEnv else []
        with frozen_normalizers(env):
            # An asynchronous environment does not survive an error in a member, so it is not tried.
            is_async = isinstance(env.unwrapped, gym.vector.AsyncVectorEnv)
            self.wide_seeds = not is_async and takes_wide_seeds(env)
            if not self._singles:
                self._vector = VectorBatch(env, takes_seed_lists(env), self.wide_seeds)

    def _adopt_single(self, env: gym.Env) -> None:
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._snapshots = Snapshots(self.observation_space)
        self._singles = [env]
        with frozen_normalizers(env):
            self.wide_seeds = takes_wide_seeds(env)
        if (arguments := _native_arguments(env)) is not None:
            self._adopt_native(env, arguments)
        self.num_envs = 1 if self.is_object and not self.native else None

    def _adopt_native(self, env: gym.Env, arguments: dict[str, Any]) -> None:
        """Use our task's native vector form, if it has one and that is this very environment."""
        assert env.unwrapped.spec is not None
        env_id = env.unwrapped.spec.id
        kwargs = {name: value for name, value in arguments.items() if name != "render_mode"}
        self._make_native: Callable[..., Any] = partial(safe_envs.make_native_vec, env_id, **kwargs)
        try:
            if (probe := self._make_native(num_envs=1)) is None:
                return
            probe.close()
            if self.id is None:
                with closing(gym.make(env_id, **arguments)) as rebuilt:
                    self._digest = _task_digest(rebuilt)
                if self._digest != _task_digest(env):
                    return
                self.id, self.kwargs = env_id, kwargs
        except (TypeError, OSError):  # It takes fewer arguments than the single form, or a file is gone.
            return
        self.native = True

    def native_form_is_stale(self) -> bool:
        """Return whether the user has changed an object for which the native form has been standing in."""
        return self.is_object and self.native and self._digest != _task_digest(self.env)

    @property
    def can_go_to_workers(self) -> bool:
        """Whether each worker can have an instance that is this environment.

        An object with pickling of its own, such as ``EzPickle``, would be rebuilt and lose its changes.
        Running statistics would be updated in the copies, and not in the user's wrapper.
        """
        if isinstance(self.env, VectorEnv):
            return False
        if not self.is_object or self.native:
            return True
        hooks = ("__getstate__", "__reduce__", "__reduce_ex__")
        kinds = [type(layer) for layer in layers(self.env)]
        is_plain = all(getattr(kind, hook) is getattr(object, hook) for kind in kinds for hook in hooks)
        return is_plain and not updating_normalizers(self.env)

    def wrap_batches(self, wrap: Callable[[gym.Env], gym.Env]) -> None:
        """Put a wrapper around each instance in a batch. The plain loop goes on without it."""
        self._wrap = wrap
        self.native = False

    def prepare_training(self, workers: int, masked: bool, alone: bool = False) -> None:
        """Decide how many instances training may step side by side, and set :attr:`num_envs`.

        Two instances stepped in turn must give what one gives alone. If they do not, each process plays one.

        Args:
            workers: The processes that hold the instances.
            masked: Whether only actions that the environment's masks allow may be taken.
            alone: Whether it is known already that a process can play only one.
        """
        if isinstance(self.env, VectorEnv):
            if len(self._singles) > 1 and self._interference(masked) == "shared":
                self._singles, self.num_envs = self._singles[:1], 1
        elif not self.native:
            self._refuse_hidden_statistics()
            if alone or not self._has_second_instance() or self._interference(masked) is not None:
                self.num_envs = workers

    def _refuse_hidden_statistics(self) -> None:
        for wrapper in [] if self.is_object else updating_normalizers(self.env):
            if hasattr(wrapper, "obs_rms"):
                raise ValueError(
                    f"Each instance would keep its own {type(wrapper).__name__} statistics, which the "
                    "policy needs and you could not reach. Leave the wrapper out, as agents scale their "
                    "inputs themselves, or pass one environment as an object."
                )

    def _interference(self, masked: bool) -> str | None:
        """Return ``"shared"`` if two instances disturb each other, ``"unknown"`` if no episode repeats."""
        first, second = self._instances(2)
        with frozen_normalizers(first, second), preserved_globals(first.action_space):
            alone = self._short_episode(Simulator(first), masked)
            try:
                together = self._short_episode(Simulator(first), masked, Simulator(second))
            except Exception:  # The second has ended the first one's run.
                if self.is_vector:
                    raise
                self._keep_one_instance()
                return "shared"
            if data_equivalence(together, alone, exact=True):
                return None
            repeats = data_equivalence(self._short_episode(Simulator(first), masked), alone, exact=True)
            return "shared" if repeats else "unknown"

    def _short_episode(
        self, first: Simulator, masked: bool, other: Simulator | None = None
    ) -> tuple[object, ...]:
        """Return the start of a fixed episode of ``first``. If given, ``other`` plays another one in turn."""
        seed_globals(0, first.action_space)
        rng, other_rng = np.random.default_rng(0).spawn(2)
        first.reset(0)
        seen: list[object] = [first.observation]
        other_ended = True
        for step in range(_INTERFERENCE_STEPS):
            if other is not None:
                if other_ended:
                    other.reset(1 + step)
                _, other_ended = self.trial_step(other, masked, other_rng)
            reward, ended = self.trial_step(first, masked, rng)
            seen += [first.observation, reward, self.trial_costs[-1]]
            if ended:
                break
        return tuple(seen)

    def trial_step(self, simulator: Simulator, masked: bool, rng: np.random.Generator) -> tuple[float, bool]:
        """Take a mild random action that the mask allows. Return the reward, and if the episode ended."""
        layout = action_layout(simulator.action_space)
        scores = rng.random(sum(layout.sizes)) + (layout.read_mask(simulator.action_mask()) if masked else 0)
        groups = np.split(scores, np.cumsum(layout.sizes, dtype=int))[:-1]
        raw = np.array([[*rng.uniform(-0.5, 0.5, layout.continuous_dims), *map(np.argmax, groups)]])
        action = spaces.first_row(layout.to_actions(raw[:, 0] if layout.discrete else raw))
        _, reward, terminated, truncated = simulator.step(action)
        self.trial_costs.append(read_cost(simulator.info, "cost") if "cost" in simulator.info else 0.0)
        return reward, terminated or truncated

    def _has_second_instance(self) -> bool:
        """Make a second instance, unless that cannot be, or the two cannot both be in an episode.

        A simulator may have one licence, or allow one open run in a process. It then gets one new instance.
        """
        if len(self._singles) == 1 and not (self.is_object or self._is_exclusive):
            try:
                self._add_instance()
                with frozen_normalizers(*self._singles), preserved_globals(self.action_space):
                    for env in self._singles:
                        env.reset(seed=0)
            except Exception:  # An error that has another cause comes again.
                self._keep_one_instance()
        return len(self._singles) > 1

    def _keep_one_instance(self) -> None:
        """Close every instance and make a new one, which stays the only one."""
        self._is_exclusive = True
        _close_all(self._owned)
        self._singles.clear()
        self._add_instance()
        self.env = self._singles[0]

    def _add_instance(self) -> None:
        env = self._build()
        assert isinstance(env, gym.Env)
        if not self.is_object:
            self._singles.append(env)

    def _instances(self, count: int) -> list[gym.Env]:
        for _ in range(count - len(self._singles)):
            self._add_instance()
        return [env if self._wrap is None else self._wrap(env) for env in self._singles[:count]]

    def batch(self, size: int) -> BatchedEnv:
        """Return ``size`` sub-environments. Where :attr:`num_envs` is set, there are no more than that."""
        if self._vector is not None:
            return self._vector
        if self._wrap is None and 0 < _ROWS_FOR_A_SCENARIO * len(self._native_scenarios) <= size:
            return ScenarioBatch([factory.batch(size) for factory in self._native_scenarios], self.cases)
        if not self.native:
            return ListBatch(self._instances(size), self.wide_seeds)
        batches = self._native_batches
        is_cached = size in batches  # Either way it goes to the end, as the one that was used last.
        batches[size] = batches.pop(size) if is_cached else VectorBatch(self._make_native(size), ours=True)
        if len(batches) > _CACHED_BATCHES:
            batches.pop(next(iter(batches))).env.close()
        return batches[size]

    def simulator(self, index: int = 0) -> Simulator:
        """Return the instance for the plain loop. A vector environment's take turns, by ``index``."""
        if self._vector is not None:
            return VectorRow(self._vector, index % self.env.num_envs)
        return Simulator(self._singles[index % len(self._singles) if self.is_vector else 0], self._snapshots)

    @property
    def is_vector(self) -> bool:
        """Whether the user gave a vector environment, or a factory of one."""
        return isinstance(self.env, VectorEnv)

    def second_simulator(self) -> Simulator:
        """Return an instance other than the plain loop's, if an id or a factory can make one."""
        if self.is_object or self.is_vector or self.native:
            return self.simulator(1)
        if self._is_exclusive:
            self._keep_one_instance()
        return Simulator(self._singles[1 if self._has_second_instance() else 0])

    def recipe(self) -> Recipe | None:
        """Return the id and the arguments as JSON values, or None if no file can hold this environment.

        A map or a layout is there as its content. Any other file is there as its path and its hash.
        """
        return None if self.id is None else write_recipe(self.id, self.kwargs)

    def refresh(self) -> None:
        """Close the instances that were made here, and make a new one: the plant as it is now."""
        if self.is_object or (self.native and isinstance(self.given[0], str)):
            return
        if not (self.is_vector or self.native):
            self._has_second_instance()  # which shows a factory that hands out the user's one simulator
        elif self.is_vector:
            self._build()
        if self.is_object:
            return
        num_envs, was_native, members = self.num_envs, self.native, len(self._singles)
        self.close()
        if self.cases:
            self._read_cases()
        self.env, self.plays = self._build(), self.plays + 1
        self._singles = [self.env]
        if self.is_vector:
            self._adopt_vector(self.env)
            self._singles, self.num_envs = self._singles[:members], num_envs
        elif was_native:
            self.id, self.kwargs, self.native = None, self.given[1], False
            self._adopt_single(self.env)

    def renewed(self) -> "EnvFactory":
        """Return a new factory of the environment as the user gave it, and as it is now."""
        return EnvFactory(*self.given, self.cases)

    def close(self) -> None:
        """Close the environments that were made here. The user's own stay open."""
        _close_all(self._owned)
        while self._native_scenarios:
            self._native_scenarios.pop().close()
        while self._native_batches:
            self._native_batches.popitem()[1].env.close()


def _remade(
    spec: gym.envs.registration.EnvSpec | None,
    env: EnvLike,
    kwargs: dict[str, Any],
    cases: Cases,
    wrap: Callable[[gym.Env], gym.Env] | None,
    one_instance: bool,
) -> EnvFactory:
    if spec is not None:
        gym.registry[spec.id] = spec
    factory = EnvFactory(env, kwargs, cases)
    if wrap is not None:
        factory.wrap_batches(wrap)
    if one_instance:
        factory.num_envs = 1
    return factory
