"""The calls that every agent answers: ``learn``, ``predict``, ``save`` and ``load``."""

import inspect
import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from agents.core import checks, spaces
from agents.core import constraints as constraint_kinds
from agents.core import policy as policies
from agents.core.actor import Actor
from agents.core.constraints import AnyConstraint
from agents.core.io import archive, migrations
from agents.core.io.files import PathLike, writable_folder
from agents.core.learner import Learner
from agents.core.policy import StoredPolicy
from agents.core.problem import FROM_ENV, CostLimit, state_problem
from agents.core.rollout.factory import EnvFactory, EnvLike, recipe_arguments
from agents.core.rollout.sampler import Sampler, Tally
from agents.core.rollout.workers import Pool
from agents.core.settings import Settings
from agents.core.training import monitors
from agents.core.training.budget import Budget
from agents.core.training.monitors import Row
from agents.core.training.run import Run
from agents.core.training.validation import InfeasibleWarning, Validation

Callback = Callable[[Any, Row], bool | None]
_SECONDS_BETWEEN_CHECKPOINTS = 1.0


class Agent(Actor):
    """A policy, and the means to improve it. A subclass names its settings and makes its learner.

    Args:
        env: An id, an environment, a vector environment, or a function that makes one.
        env_kwargs: Arguments for ``gym.make`` or for that function.
        cost_limit: A bound on the expected episode cost, or a dict of them by name. The default is the
            environment's; None turns it off.
        constraints: Further constraints by name: :class:`Mean`, :class:`Chance` or :class:`CVaR`.
        cost_gamma: The discount in the cost totals that the limits bound.
        seed: The same seed gives the same run. Without one, a fresh seed is drawn and kept in ``seed``.
        preset: A named group of settings.
        deterministic: Explore as usual, but choose, certify and return a policy with no noise.
        action_masks: Never take an action that ``info["action_mask"]`` or ``action_masks()`` rules out.
        workers: Processes over which the environments are spread. The result is the same for any number.
        ray_address: Run those workers on this Ray cluster.
        **settings: Changes to the preset.

    Attributes:
        history: A row for each iteration so far.
        validation: How the returned policy did when it was chosen; None if there was no choice to make.
    """

    name: ClassVar[str]
    """The agent's name in saved files, commands and suites."""
    settings_type: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    validation: Validation | None
    _policy: StoredPolicy | None
    _run: Run | None
    _stored_run: dict[str, Any] | None

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "settings_type" in vars(cls):
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{cls.settings_type.describe()}"

    def __init__(
        self,
        env: EnvLike,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        cost_limit: CostLimit = FROM_ENV,
        constraints: Mapping[str, AnyConstraint] | None = None,
        cost_gamma: float = 1.0,
        seed: int | None = None,
        preset: str = "default",
        deterministic: bool = False,
        action_masks: bool = False,
        workers: int = 1,
        ray_address: str | None = None,
        **settings: Any,
    ) -> None:
        self.deterministic = checks.flag("deterministic", deterministic)
        self.action_masks = checks.flag("action_masks", action_masks)
        self._pool = Pool(workers, ray_address)
        self.settings: Any = self.settings_type.build(self.presets, preset, settings)
        self._start(checks.seed_or_entropy(seed))
        factory = EnvFactory(env, env_kwargs)
        spaces.check_supported(factory.observation_space, factory.action_space)
        self.observation_space, self.action_space = factory.observation_space, factory.action_space
        if cost_limit is FROM_ENV and not self._takes_env_limit():
            cost_limit = None
        self._attach(factory, cost_limit, constraints, cost_gamma)

    # What a subclass supplies

    @abstractmethod
    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        """A learner with a first policy. Only here may an optional dependency be imported."""

    def _takes_env_limit(self) -> bool:
        return True

    def _own_arguments(self) -> dict[str, Any]:
        """The subclass's arguments other than settings, in a form that a file can hold."""
        return {}

    def _restore_own_arguments(self, stored: dict[str, Any], given: dict[str, Any]) -> None:
        """The inverse, on loading. Pops from ``given`` what the user gave back."""
        return

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        """Rewrite, in place, a file's ``settings`` and ``learner`` from that format version to the next."""
        return

    # Training

    def learn(
        self,
        total_timesteps: float | None = None,
        *,
        total_episodes: float | None = None,
        total_seconds: float | None = None,
        callback: Callback | None = None,
        progress_bar: bool = False,
        log_dir: PathLike | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Train within one budget, validation included. A second call goes on with a new schedule.

        Args:
            callback: Called as ``callback(agent, row)`` after each iteration. False ends training early.
            log_dir: A folder for ``history.csv``, and for TensorBoard's files if it is installed.
            checkpoint: A file to which the agent is saved as it goes; see :meth:`resume`.

        Warns:
            InfeasibleWarning: No snapshot kept the limits. The agent then has the least violating one.
        """
        budget = Budget.of(total_timesteps, total_episodes, total_seconds)
        return self._train(budget, None, callback, progress_bar, log_dir, checkpoint)

    def resume(
        self,
        *,
        callback: Callback | None = None,
        progress_bar: bool = False,
        log_dir: PathLike | None = None,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Finish the run in which this agent was saved, with exactly the result of an unbroken one.

        An agent that was saved outside a run stays as it is.
        """
        if self._stored_run is None:
            return self
        budget = Budget(**self._stored_run["budget"])
        return self._train(budget, self._stored_run, callback, progress_bar, log_dir, checkpoint)

    def _check_budget(
        self, total_timesteps: float | None = None, total_episodes: float | None = None
    ) -> None:
        """Raise what :meth:`learn` would raise for this budget, without training."""
        Run(self._ready_learner(), self.settings, Budget.of(total_timesteps, total_episodes, None))

    def _train(
        self,
        budget: Budget,
        stored_run: dict[str, Any] | None,
        callback: Callback | None,
        progress_bar: bool,
        log_dir: PathLike | None,
        checkpoint: PathLike | None,
    ) -> Self:
        if callback is not None and not callable(callback):
            raise TypeError(f"callback must be a function of (agent, row), not {callback!r}.")
        folder = None if log_dir is None else writable_folder(log_dir)
        run = Run(self._ready_learner(), self.settings, budget, stored_run)
        if stored_run is None:
            self._ready_learner().begin(run.plan)
        seconds_before = (self.history[-1]["seconds"] if self.history else 0) - run.meter.reading()["seconds"]
        label = f"{type(self).__name__} on {self.env_id or 'the environment'}"
        with ExitStack() as stack:
            stack.callback(setattr, self, "_run", None)
            self._run, self._stored_run, self._policy, self.validation = run, None, None, None
            logs = monitors.open_logs(stack, folder, self.history) if folder else []
            show = stack.enter_context(monitors.progress_bar(label, budget.amount, progress_bar))
            saved_at = -np.inf
            while run.can_iterate():
                if checkpoint is not None and time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                    self.save(checkpoint)
                    saved_at = time.monotonic()
                if (columns := run.iterate()) is None:
                    break
                row = self._record(columns, seconds_before + run.meter.reading()["seconds"])
                for log in logs:
                    log(row)
                show(run.meter.spent, "  ".join(f"{k} {row[k]:.3g}" for k in ("reward", "cost") if k in row))
                if callback is not None and callback(self, row) in (False,):
                    break
            self._policy, self.validation = run.finish()
            show(budget.amount)
        if checkpoint is not None:
            self.save(checkpoint)
        if self.validation is not None and not self.validation.feasible:
            warnings.warn(self._infeasible_message(self.validation), InfeasibleWarning, stacklevel=3)
        return self

    def _record(self, columns: Row, seconds: float) -> Row:
        tally = self._tally
        counts = {
            "iteration": len(self.history) + 1,
            "timesteps": tally.timesteps,
            "episodes": tally.episodes,
        }
        self.history.append({**counts, "seconds": seconds, **columns, "total_cost": tally.cost})
        return self.history[-1]

    def _infeasible_message(self, validation: Validation) -> str:
        broken = ", ".join(
            f"{name} {estimate:.4g} against a limit of {self.constraints[name].limit:g}"
            for name, estimate in validation.estimates.items()
            if estimate > self.constraints[name].limit
        )
        return (
            f"No policy that keeps the limit was found; this is the least violating one ({broken}). "
            "Train for longer, or check that the limit can be kept."
        )

    def _start(self, seed: int) -> None:
        self.seed = seed
        self._rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        self.history: list[Row] = []
        self._tally = Tally()
        self._learner: Learner | None = None
        self._run = self._stored_run = self._policy = self.validation = None

    def _attach(
        self, factory: EnvFactory, cost_limit: CostLimit, constraints: Any, cost_gamma: float
    ) -> Learner:
        problem = state_problem(
            factory,
            cost_limit=cost_limit,
            constraints=constraints,
            cost_gamma=cost_gamma,
            episode_cap=self.settings.episode_cap,
            limit_needed=True,
            deterministic=self.deterministic,
            action_masks=self.action_masks,
        )
        self.constraints, self.cost_gamma = dict(problem.constraints), problem.cost_gamma
        self._factory: EnvFactory | None = factory
        self._recipe = factory.recipe()
        self._learner = self._make_learner(Sampler(factory, problem, self._tally, self._pool), self._rng)
        return self._learner

    def _ready_learner(self) -> Learner:
        """A loaded agent builds its environment and its learner only when it is to learn on."""
        if self._learner is not None:
            return self._learner
        self._check_constraints_whole()
        if self._factory is None and self._recipe is None:
            raise ValueError("No file can hold this agent's environment. Give it back: load(path, env=...).")
        factory = self._factory or EnvFactory(*recipe_arguments(self._recipe or {}))
        self._check_spaces(factory.observation_space, factory.action_space)
        position = self._rng.bit_generator.state
        learner = self._attach(factory, None, self.constraints, self.cost_gamma)
        self._learner = None
        with archive.error_context("The saved file"):
            learner.restore(self._stored["learner"])
        self._rng.bit_generator.state, self._learner = position, learner
        return learner

    # What training has made and taken

    @property
    def policy(self) -> StoredPolicy:
        return self._policy or self._ready_learner().policy()

    @property
    def num_timesteps(self) -> int:
        """Every step of every episode played so far, validation included."""
        return self._tally.timesteps

    @property
    def num_episodes(self) -> int:
        return self._tally.episodes

    @property
    def total_cost(self) -> float:
        """The cost paid in all those steps."""
        return self._tally.cost

    def _check_constraints_whole(self) -> None:
        """Refuse to go on with fewer constraints than the agent was saved with."""
        saved = self._stored["constraints"] if self._learner is None else ()
        if lost := [name for name in saved if name not in self.constraints]:
            raise ValueError(
                f"No file can hold the function in the constraint {lost[0]!r}. "
                "Give it back in Python: load(path, constraints=...)."
            )

    # Saving

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and with no pickle, from which the agent acts and learns on."""
        unbuilt = self._stored if self._learner is None else None
        encoded = {name: constraint_kinds.encode(c) for name, c in self.constraints.items()}
        content = {
            "agent": self.name,
            "settings": asdict(self.settings),
            "arguments": self._own_arguments(),
            "seed": self.seed,
            "env": self._recipe,
            "observation_space": spaces.encode(self.observation_space),
            "action_space": spaces.encode(self.action_space),
            "constraints": {**unbuilt["constraints"], **encoded} if unbuilt else encoded,
            "cost_gamma": self.cost_gamma,
            "deterministic": self.deterministic,
            "action_masks": self.action_masks,
            "policy": policies.encode(self.policy),
            "validation": self.validation and asdict(self.validation),
            "tally": asdict(self._tally),
            "history": self.history,
            "random": [rng.bit_generator.state for rng in (self._rng, self._predict_rng)],
            "learner": unbuilt["learner"] if unbuilt else self._ready_learner().state(),
            "run": self._run.state() if self._run else self._stored_run,
        }
        archive.write(path, content)

    @classmethod
    def load(cls, path: PathLike, env: EnvLike | None = None, **given: Any) -> Self:
        """Read a saved agent of this class; see :func:`agents.load`."""
        return cls._from_stored(archive.read(path), Path(path), env, given)

    @classmethod
    def _from_stored(
        cls, stored: dict[str, Any], path: Path, env: EnvLike | None, given: dict[str, Any]
    ) -> Self:
        if stored.get("agent") != cls.name:
            raise ValueError(
                f"{path} holds a {stored.get('agent')!r} agent, not {cls.name!r}. Use agents.load."
            )
        agent = cls.__new__(cls)
        with archive.error_context(path):
            migrations.migrate(stored, cls._migrate)
            agent._decode(stored)
        agent._pool = Pool(given.pop("workers", 1), given.pop("ray_address", None))
        functions = given.pop("constraints", None) or {}
        for name in functions:
            checks.choice("constraint", name, stored["constraints"])
        known = agent.constraints | dict(functions)
        agent.constraints = {name: known[name] for name in stored["constraints"] if name in known}
        env_kwargs = given.pop("env_kwargs", None)
        if env is not None or env_kwargs is not None:
            agent._factory = EnvFactory(agent.env_id if env is None else env, env_kwargs)  # type: ignore[arg-type]
            agent._check_spaces(agent._factory.observation_space, agent._factory.action_space)
            agent._recipe = agent._factory.recipe()
        agent._restore_own_arguments(stored["arguments"], given)
        if given:
            raise TypeError(f"Loading a {cls.__name__} agent takes no argument {min(given)!r}.")
        return agent

    def _decode(self, stored: dict[str, Any]) -> None:
        self._start(stored["seed"])
        self._stored: dict[str, Any] = {
            key: dict(stored[key]) for key in ("constraints", "learner", "arguments")
        }
        self.settings = self.settings_type(**stored["settings"])
        self.observation_space = spaces.decode(stored["observation_space"])
        self.action_space = spaces.decode(stored["action_space"])
        decoded = {name: constraint_kinds.decode(c) for name, c in stored["constraints"].items()}
        self.constraints = {name: c for name, c in decoded.items() if c is not None}
        self.cost_gamma = checks.number("cost_gamma", stored["cost_gamma"])
        self.deterministic = checks.flag("deterministic", stored["deterministic"])
        self.action_masks = checks.flag("action_masks", stored["action_masks"])
        self._factory, self._recipe, self._stored_run = None, stored["env"], stored["run"]
        self._policy = policies.decode(stored["policy"], self.observation_space, self.action_space)
        self._policy.check()
        self.validation = stored["validation"] and Validation(**stored["validation"])
        self._tally = Tally(**stored["tally"])
        self.history = list(stored["history"])
        self._rng.bit_generator.state, self._predict_rng.bit_generator.state = stored["random"]
