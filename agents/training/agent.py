"""The base class of agents: making one, ``learn``, ``save`` and ``load``. Acting is in ``acting.py``."""

import inspect
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from agents.base import archive, checks, spaces
from agents.base.files import PathLike
from agents.learning.learner import Learner
from agents.learning.settings import Settings
from agents.policies.controllers import ControlLaw, Controller, CorrectionSize
from agents.policies.policy import Policy
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import FROM_ENV, CostLimit
from agents.rollouts.sampler import Sampler
from agents.simulators.cases import HELD_OUT, Cases, Scenarios
from agents.simulators.env_spec import recipe_arguments
from agents.simulators.envs import EnvFactory, EnvLike
from agents.simulators.parallel import Pool
from agents.training.acting import ActingAgent
from agents.training.budget import Budget, read_budget
from agents.training.candidates import Candidate, InfeasibleWarning
from agents.training.certification import Certifier
from agents.training.conditions import Conditions, drop_if_code_changed
from agents.training.improvement import CONTROLLER_KEPT, ControllerKeptWarning
from agents.training.loop import Training
from agents.training.migrations import migrate
from agents.training.reporter import Callback, Reporter
from agents.training.runtime import Runtime
from agents.training.state import AgentState
from agents.training.user_code import note_user_code, try_controller

_CERTIFICATE_LEFT_BEHIND = (
    "The certified policy has given way to one that has no certificate. Call select(certify=) to get one."
)


class Agent(ActingAgent):
    """A policy, and the means to improve it. A subclass names its settings and makes its learner.

    Args:
        env: An id, an environment, a vector environment, or a class or function that makes one. An object is
            never copied, except for ``workers``, and never closed.
        env_kwargs: Arguments for ``gym.make`` or for that function.
        scenarios: Variants of the plant by name, in each of which every limit must hold. Each is a dict that
            is added to ``env_kwargs``, or an environment. The policy is not told which one it is in.
        records: Logged cases, such as days. Each episode gets one, as ``options["record"]`` in ``reset``.
        held_out: The share of the records, at their end, that is kept from training for certificates.
        cost_limit: A bound on the expected episode cost, or a dict of them by name. The default is the
            environment's. A given limit replaces the one of its name, and None turns it off.
        constraints: Further constraints by name: :class:`Mean`, :class:`Chance` or :class:`CVaR`.
        cost_gamma: The discount in the totals that means and CVaRs bound.
        controller: The plant's present controller, to start from: a function of the observation, or a class
            of such functions. If it keeps the limits and is not beaten, ``learn`` returns it unchanged.
        correction: The largest change to the controller's real-valued actions, as a share of the half-range.
            It may be an array of the action's shape, in which 0 leaves an entry to the controller.
        seed: The same seed gives the same run. Without one, a fresh seed is drawn and kept in ``seed``.
        preset: A named group of settings.
        deterministic: Explore as usual, but choose, certify and return a policy with no noise. The default
            is True with a controller, and otherwise False.
        action_masks: Never take an action that ``info["action_mask"]`` or ``action_masks()`` rules out.
        workers: Processes over which the environments are spread.
        ray_address: Run those workers on this Ray cluster.
        **settings: Changes to the preset.

    Attributes:
        history: A row for each iteration so far.
        validation: How the returned policy did when it was chosen; None if there was no choice to make.
        certificate: After ``learn(certify=...)``, the result for the returned policy; otherwise None.
        improvement: With a controller, what the returned policy gains over it; otherwise None.
        frontier: The reward and the risk of the policies that it was chosen from; see :class:`Frontier`.
        tried: Each other policy that was tried, and why it lost, in words.
    """

    name: ClassVar[str]
    """The agent's name in saved files, commands and suites."""
    settings_type: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    takes_controller: ClassVar[bool] = False
    """Whether the learner starts from the controller when ``problem.has_controller``."""
    _training: Training | None = None

    def __init_subclass__(cls, **arguments: Any) -> None:
        super().__init_subclass__(**arguments)
        if "settings_type" in vars(cls):
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{cls.settings_type.describe()}"

    def __init__(
        self,
        env: EnvLike,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        scenarios: Scenarios | None = None,
        records: Sequence[Any] | None = None,
        held_out: float = HELD_OUT,
        cost_limit: CostLimit = FROM_ENV,
        constraints: Mapping[str, AnyConstraint] | None = None,
        cost_gamma: float = 1.0,
        controller: ControlLaw | None = None,
        correction: CorrectionSize | None = None,
        seed: int | None = None,
        preset: str = "default",
        deterministic: bool | None = None,
        action_masks: bool = False,
        workers: int = 1,
        ray_address: str | None = None,
        **settings: object,
    ) -> None:
        if controller is not None and not self.takes_controller:
            raise ValueError(
                f"{type(self).__name__} takes no controller. Use CCE, SACLagrangian or PPOLagrangian."
            )
        seed, pool = checks.seed_or_entropy(seed), Pool(workers, ray_address)
        rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        deterministic = controller is not None if deterministic is None else deterministic
        cases = Cases(scenarios, records, held_out)
        cases.is_training = True
        factory = EnvFactory(env, env_kwargs, cases)
        with ExitStack() as on_error:
            on_error.callback(factory.close)
            self.state = state = AgentState(
                seed=seed,
                rng=rng,
                observation_space=factory.observation_space,
                action_space=factory.action_space,
                deterministic=checks.flag("deterministic", deterministic),
                action_masks=checks.flag("action_masks", action_masks),
                controller=None if controller is None else Controller(controller, factory.observation_space),
                correction=deepcopy(correction),
                cost_gamma=cost_gamma,
                cases=cases,
                scenarios=cases.stored_scenarios(),
                held_out=cases.held_out if cases.size else None,
            )
            self._runtime = Runtime(state, pool)
            self._runtime.is_tuning = self._tunes_controller()
            if correction is not None and (controller is None or self._tunes_controller()):
                raise ValueError(
                    "correction= goes with controller=, on SACLagrangian and the on-policy agents."
                )
            if state.controller is not None and state.controller.needs_masks() and not state.action_masks:
                raise ValueError("The controller takes action masks. Give the agent action_masks=True.")
            if not self._tunes_controller():
                spaces.check_supported(state.observation_space, state.action_space)
            steps = factory.time_limit
            decisions = steps and -(-steps // checks.count("action_repeat", settings.get("action_repeat", 1)))
            state.settings = self._build_settings(preset, settings, decisions)
            if cost_limit is FROM_ENV and not self._takes_env_limit():
                cost_limit = None
            self._runtime.attach(factory, cost_limit, constraints, self._make_learner)
            if state.controller is not None:
                try_controller(state, factory, self._runtime.problem)
            state.trial_costs.extend(factory.trial_costs)
            note_user_code(state, factory)
            on_error.pop_all()

    def _given_arguments(self, *own: str) -> dict[str, Any]:
        """Return what the caller passed to a constructor under :func:`records_arguments`, less ``own``."""
        given = vars(self).pop("_recorded_arguments")
        return {name: value for name, value in given.items() if name not in own}

    # What a subclass supplies

    @abstractmethod
    def _make_learner(self, sampler: Sampler, rng: np.random.Generator) -> Learner:
        """Return a learner with a first policy. Only here may an optional dependency be imported."""

    @property
    def method(self) -> str:
        """What really runs under these settings, in a few words for reports."""
        return type(self).__name__

    def _build_settings(self, preset: str, changes: Mapping[str, Any], time_limit: int | None) -> Settings:
        """Build the settings. A subclass may choose them by the time limit and the spaces, known by now."""
        return self.settings_type.build(self.presets, preset, changes)

    def _takes_env_limit(self) -> bool:
        """Return whether the learner heeds the environment's limit by default."""
        return True

    def _own_arguments(self) -> dict[str, Any]:
        """Return the subclass's arguments other than settings, in a form that a file can hold."""
        return {}

    def _restore_own_arguments(self, stored: dict[str, Any], given: dict[str, Any]) -> None:
        """Invert :meth:`_own_arguments` on loading. Pop from ``given`` what the user gave back."""

    @classmethod
    def _stored_settings_type(cls, stored: dict[str, Any]) -> type[Settings]:
        """Return the class of the settings in this saved file."""
        return cls.settings_type

    @classmethod
    def _migrate(cls, stored: dict[str, Any], version: int) -> None:
        """Rewrite, in place, a file's ``settings`` and ``learner`` from that format version to the next."""

    # Training

    def learn(
        self,
        total_timesteps: float | None = None,
        *,
        total_episodes: float | None = None,
        total_seconds: float | None = None,
        certify: float | None = None,
        independent: bool = False,
        callback: Callback | None = None,
        progress_bar: bool = False,
        log_dir: PathLike | None = None,
        checkpoint: PathLike | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Train within one budget, validation and certificate included. A second call has a new schedule.

        A certified policy or the controller gives way only to a better one: :mod:`agents.training.standings`.

        Args:
            certify: A confidence such as 0.95. Aim far enough inside the limits to be certified on fresh
                episodes. Over all calls under the same limits, a policy that breaks one is certified with
                probability at most ``1 - certify``: :mod:`agents.training.certification` says why.
            independent: Vouch that episodes which the seed does not decide are independent all the same.
            callback: Called as ``callback(agent, row)`` after each iteration. False ends training early.
            log_dir: A folder for ``history.csv``, and for TensorBoard's files if it is installed.
            checkpoint: A file to which the agent is saved as it goes; see :meth:`resume`.
            overwrite: Let ``log_dir`` and ``checkpoint`` replace another run's files.

        Returns:
            The agent.

        Warns:
            InfeasibleWarning: No policy kept the limits, or training could not tell, or none was certified.
        """
        budget = read_budget(total_timesteps, total_episodes, total_seconds)
        reporter = Reporter(self, callback, progress_bar, log_dir, checkpoint, overwrite)
        with ExitStack() as stack:
            training = self._new_training(stack, Budget(*budget, self.state.counter), certify, independent)
            training.start(trains=True)
            return self._run(training, reporter)

    def select(
        self,
        total_timesteps: float | None = None,
        *,
        total_episodes: float | None = None,
        total_seconds: float | None = None,
        certify: float | None = None,
        independent: bool = False,
        progress_bar: bool = False,
        checkpoint: PathLike | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Choose again among the policies that the last training left, with no further training.

        Use it after ``load(path, cost_limit=...)``, or to finish a certificate that ran out of episodes. The
        arguments and the warnings are those of :meth:`learn`.
        """
        budget = read_budget(total_timesteps, total_episodes, total_seconds)
        if not self.finished:
            raise ValueError("This agent's run is unfinished. Finish it with resume() first.")
        if not self.state.path:
            raise ValueError("There is nothing to choose from yet. Call learn first.")
        if certify is None and not self.constraints:
            raise ValueError("There is no limit to choose by. Give one: load(path, cost_limit=...).")
        reporter = Reporter(self, None, progress_bar, None, checkpoint, overwrite)
        with ExitStack() as stack:
            training = self._new_training(stack, Budget(*budget, self.state.counter), certify, independent)
            training.start(trains=False)
            return self._run(training, reporter)

    def resume(
        self,
        *,
        callback: Callback | None = None,
        progress_bar: bool = False,
        log_dir: PathLike | None = None,
        checkpoint: PathLike | None = None,
        overwrite: bool = False,
    ) -> Self:
        """Finish the run in which this agent was saved, with exactly the result of an unbroken one.

        An agent that was saved outside a run stays as it is. The arguments are those of :meth:`learn`.
        """
        if (stored := self.state.run) is None:
            return self
        reporter = Reporter(self, callback, progress_bar, log_dir, checkpoint, overwrite)
        certifier = stored["certifier"] or {"confidence": None, "independent": False}
        with ExitStack() as stack:
            budget = Budget.from_state(stored, self.state.counter)
            training = self._new_training(stack, budget, certifier["confidence"], certifier["independent"])
            with archive.error_context("The saved file"):
                training.restore(stored)
            return self._run(training, reporter)

    def _new_training(
        self, stack: ExitStack, budget: Budget, certify: float | None, independent: bool
    ) -> Training:
        """Set a call of ``learn`` up. The workers are released when ``stack`` closes."""
        independent = checks.flag("independent", independent)
        drop_if_code_changed(self.state)
        learner = self._runtime.current_learner(self._make_learner)
        factory = learner.sampler.factory
        problem = self._runtime.problem
        if certify is not None and not (self.constraints or self._takes_env_limit()):
            # It learns with no limit, and is judged by the environment's.
            problem = self._runtime.state_problem(factory, FROM_ENV, None)
        sampler = Sampler(
            factory,
            problem,
            self.state.counter,
            Pool() if independent else self._runtime.pool,
            self.controller,
        )
        stack.callback(learner.sampler.release)
        stack.callback(sampler.release)
        certifier = None
        if certify is not None:
            if not self.predicts_by_policy():
                raise ValueError(
                    "This agent overrides predict, and learn(certify=) would judge the policy beneath that. "
                    "Learn without certify=, and then call agents.certify(agent, env)."
                )
            confidence = checks.number("certify", certify, at_least=0.5, below=1)
            certifier = Certifier(sampler, confidence, independent, self.state, self.utility_estimator)
        return Training(self.state, self._runtime, budget, sampler, certifier)

    def _run(self, training: Training, reporter: Reporter) -> Self:
        """Run the training loop, and keep the policy that it returns."""
        state, learner = self.state, self.learner
        with ExitStack() as stack:
            reporter.open(stack, training.budget, learner.sampler)
            stack.callback(setattr, self, "_training", None)
            before, rows = (state.returned, state.run), len(state.history)
            self._training, state.returned, state.run, state.trial_costs = training, None, None, []
            note_user_code(state, self._runtime.factory)
            try:
                state.returned = returned = training.run(reporter)
            except BaseException:
                has_begun = len(state.history) > rows or training.is_selecting
                state.returned, state.run = (training.standing, training.state()) if has_begun else before
                raise
            note_user_code(state, self._runtime.factory)
            state.hyperparameters |= learner.hyperparameters()
            learner.end()
            reporter.show(training.budget.amount)
        reporter.save()
        if returned.is_controller:
            warnings.warn(CONTROLLER_KEPT, ControllerKeptWarning, stacklevel=3)
        if before[0] is not None and before[0].certificate and returned.certificate is None:
            warnings.warn(_CERTIFICATE_LEFT_BEHIND, stacklevel=3)
        if (reason := training.warning(returned)) is not None:
            warnings.warn(reason, InfeasibleWarning, stacklevel=3)
        return self

    def check_budget(
        self,
        total_timesteps: float | None = None,
        total_episodes: float | None = None,
        certify: float | None = None,
        independent: bool = False,
    ) -> None:
        """Raise what :meth:`learn` would raise before it trains."""
        counter = self.state.counter
        before = deepcopy(vars(counter))
        with ExitStack() as stack:
            budget = Budget(*read_budget(total_timesteps, total_episodes, None), counter)
            self._new_training(stack, budget, certify, independent).start(trains=True)
        vars(counter).update(before)

    def close(self) -> None:
        """Close the environments that the agent has made. It still acts, and makes new ones to learn on."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Files

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and with no pickle, from which the agent acts and learns on."""
        state, learner = self.state, self._runtime.learner
        now = replace(
            state,
            hyperparameters=self.hyperparameters,
            returned=state.returned or (self._training and self._training.standing) or Candidate(self.policy),
            learner=state.learner if learner is None else learner.state(),
            run=state.run if self._training is None else self._training.state(),
        )
        head = {"agent": self.name, "class": f"{type(self).__module__}:{type(self).__qualname__}"}
        archive.write(path, {**head, "arguments": self._own_arguments(), **now.encode()})

    @classmethod
    def load(cls, path: PathLike, env: EnvLike | None = None, **given: Any) -> Self:
        """Read a saved agent of this class; see :func:`agents.load`."""
        return cls.from_stored(archive.read(path), Path(path), env=env, **given)

    @classmethod
    def from_stored(cls, stored: dict[str, Any], path: Path, /, **given: Any) -> Self:
        """Rebuild an agent from its file's content, and apply the arguments of :func:`agents.load`."""
        if stored.get("agent") != cls.name:
            raise ValueError(
                f"{path} holds a {stored.get('agent')!r} agent, not {cls.name!r}. Use agents.load."
            )
        agent = cls.__new__(cls)
        with archive.error_context(path):
            migrate(stored, cls._migrate)
            agent.state = state = AgentState.decode(stored, cls._stored_settings_type(stored))
        agent._runtime = Runtime(state, Pool(given.pop("workers", 1), given.pop("ray_address", None)))
        # Fresh noise, or a job that loads the agent each day would draw the same action each day.
        agent._predict_rng = np.random.default_rng()

        names = {field.name for field in fields(Conditions)}
        if state.controller_digest is None:
            names.remove("controller")
        elif "controller" not in given:
            raise ValueError(
                f"No file can hold the controller of {path}. Give it back: load(path, controller=...)."
            )
        conditions = Conditions(**{name: given.pop(name) for name in names & given.keys()})
        with nullcontext() if given else archive.error_context(path):  # Only the file can be at fault then.
            agent._restore_own_arguments(stored["arguments"], given)
        if given:
            raise TypeError(f"Loading this {cls.__name__} agent takes no argument {min(given)!r}.")
        conditions.apply(state, agent._runtime, agent._takes_env_limit())
        agent._runtime.is_tuning = agent._tunes_controller()
        return agent

    # What training has made and taken

    @property
    def policy(self) -> Policy:
        """The policy that :meth:`predict` follows."""
        returned = self.state.returned
        return self._runtime.deployed(self.learner.policy()) if returned is None else returned.policy

    @property
    def learner(self) -> Learner:
        """The algorithm itself. A loaded agent builds it, and its environment, on first use."""
        return self._runtime.ready_learner(self._make_learner)

    @property
    def finished(self) -> bool:
        """Whether no call of ``learn`` is under way, or was when the agent was saved."""
        return self._training is None and self.state.run is None

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Every setting by name, with the value that the latest run really used in place of a None."""
        if self._runtime.learner is not None:
            self.state.hyperparameters |= self._runtime.learner.hyperparameters()
        return asdict(self.settings) | self.state.hyperparameters

    @property
    def env_id(self) -> str | None:
        """The id from which, with :attr:`env_kwargs`, ``gym.make`` builds the environment, if any does."""
        return self.state.recipe["id"] if self.state.recipe else None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The arguments that go with :attr:`env_id`."""
        return recipe_arguments(self.state.recipe)[1] if self.state.recipe else {}

    @property
    def num_timesteps(self) -> int:
        """Every step of every episode played so far, validation and certificates included."""
        return self.state.counter.timesteps

    @property
    def num_episodes(self) -> int:
        """The episodes in those steps."""
        return self.state.counter.episodes

    @property
    def total_cost(self) -> float:
        """The cost paid in those steps."""
        return self.state.counter.cost
