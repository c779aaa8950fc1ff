"""What every agent answers: ``learn``, ``predict``, ``save``, ``load``, ``export`` and ``close``."""

import inspect
import uuid
import warnings
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

import safe_envs
from agents.base import archive, checks, spaces
from agents.base.files import PathLike
from agents.base.seeds import noise_generator
from agents.evaluation.external import TrainedAgent
from agents.evaluation.result import Evaluation
from agents.learning.learner import Learner
from agents.learning.settings import Settings
from agents.policies.controllers import ControlLaw, Controller, CorrectedPolicy
from agents.policies.policy import Policy, decode_policy, encode_policy
from agents.policies.table import TablePolicy
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.problem import CMDP, FROM_ENV, CostLimit, state_problem, with_correction
from agents.rollouts.remote import usable_pool
from agents.rollouts.sampler import Sampler, StepCounter
from agents.simulators.env_spec import Recipe, recipe_arguments
from agents.simulators.envs import EnvFactory, EnvLike
from agents.simulators.parallel import Pool
from agents.training import acting
from agents.training import checkpoint as checkpoint_files
from agents.training.budget import Budget, read_budget
from agents.training.candidates import Candidate
from agents.training.certification import Certifier
from agents.training.improvement import CONTROLLER_KEPT, ControllerKeptWarning, Improvement
from agents.training.logger import Row
from agents.training.loop import Training
from agents.training.migrations import RETIRED_SETTINGS
from agents.training.reporter import Callback, Reporter
from agents.training.selection import InfeasibleWarning, Validation


class Agent(TrainedAgent):
    """A policy, and the means to improve it. A subclass names its settings and makes its learner.

    Args:
        env: An id, an environment, a vector environment, or a class or function that makes one. An object is
            never copied, except for ``workers``, and never closed.
        env_kwargs: Arguments for ``gym.make`` or for that function.
        cost_limit: A bound on the expected episode cost, or a dict of them by name. The default is the
            environment's. A given limit replaces the one of its name, and None turns it off.
        constraints: Further constraints by name: :class:`Mean`, :class:`Chance` or :class:`CVaR`.
        cost_gamma: The discount in the totals that means and CVaRs bound.
        controller: The plant's present controller, to start from: a function of the observation, or a class
            of such functions. If it keeps the limits and is not beaten, ``learn`` returns it unchanged.
        correction: The largest change to the controller's real-valued actions, as a share of the half-range.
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
    """

    name: ClassVar[str]
    """The agent's name in saved files, commands and suites."""
    settings_type: ClassVar[type[Settings]] = Settings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    takes_controller: ClassVar[bool] = False
    """Whether the learner starts from the controller when ``problem.has_controller``."""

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
        controller: ControlLaw | None = None,
        correction: float | None = None,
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
        if correction is not None and (controller is None or self._tunes_controller()):
            raise ValueError("correction= goes with controller=, on SACLagrangian and the on-policy agents.")
        self._initialise(checks.seed_or_entropy(seed), Pool(workers, ray_address))
        self.correction = correction
        self.deterministic = checks.flag(
            "deterministic", controller is not None if deterministic is None else deterministic
        )
        self.action_masks = checks.flag("action_masks", action_masks)
        factory = EnvFactory(env, env_kwargs)
        with ExitStack() as on_error:
            on_error.callback(factory.close)
            self.observation_space = factory.observation_space
            self.action_space = factory.action_space
            self.controller = None if controller is None else Controller(controller, self.observation_space)
            if self.controller is not None and self.controller.needs_masks() and not self.action_masks:
                raise ValueError("The controller takes action masks. Give the agent action_masks=True.")
            if not self._tunes_controller():
                spaces.check_supported(self.observation_space, self.action_space)
            self.settings = self._build_settings(preset, settings, safe_envs.get_time_limit(factory.env))
            if cost_limit is FROM_ENV and not self._takes_env_limit():
                cost_limit = None
            self._attach(factory, cost_limit, constraints, cost_gamma)
            if self.controller is not None:
                acting.try_controller(self.controller, factory.simulator(), self.action_masks)
            self._trial_costs.extend(factory.trial_costs)
            self._hash_user_code()
            on_error.pop_all()

    def _initialise(self, seed: int, pool: Pool) -> None:
        """Set the state of an agent that has not trained. Loading starts from here too."""
        self.seed = seed
        self.history: list[Row] = []
        self.validation: Validation | None = None
        self.certificate: Evaluation | None = None
        self.improvement: Improvement | None = None
        self._run_id = uuid.uuid4().hex
        self._rng, self._predict_rng = np.random.default_rng(seed).spawn(2)
        self._pool = pool
        self._counter = StepCounter()
        self._trial_costs: list[float] = []
        """The steps that tried the environment out, as their costs, until a budget has paid for them."""
        self._error_left: dict[str, float] = {}
        self._hyperparameters: dict[str, Any] = {}
        self._policy: Policy | None = None
        self._factory: EnvFactory | None = None
        self._recipe: Recipe | None = None
        self._env_digest: str | None = None
        self._learner: Learner | None = None
        self._training: Training | None = None
        self._stored: checkpoint_files.Unbuilt | None = None
        self._stored_run: dict[str, Any] | None = None
        self._is_closed = False
        self._has_warned_of_noise = False
        self._checked_for_noise: Policy | None = None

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
        self._refuse_retired(changes, self.settings_type)
        return self.settings_type.build(self.presets, preset, changes)

    def _refuse_retired(self, settings: Mapping[str, Any], settings_type: type[Settings]) -> None:
        known = {field.name for field in fields(settings_type)}
        for retired in RETIRED_SETTINGS:
            if retired.name in settings.keys() - known:
                raise ValueError(f"{type(self).__name__} no longer has {retired.name}=. {retired.advice}.")

    def _takes_env_limit(self) -> bool:
        """Return whether the learner heeds the environment's limit by default."""
        return True

    def _tunes_controller(self) -> bool:
        """Return whether the learner's policies are the controller itself, and not a correction to it."""
        return False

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

        The loop itself is :meth:`agents.training.loop.Training.run`.

        Args:
            certify: A confidence such as 0.95. Aim far enough inside the limits to be certified on fresh
                episodes. Over all calls under the same limits, a policy that breaks one is certified with
                probability at most ``1 - certify``: :mod:`agents.evaluation.sequential_test` says why.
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
        unit, amount = read_budget(total_timesteps, total_episodes, total_seconds)
        reporter = Reporter(self, callback, progress_bar, log_dir, checkpoint, overwrite)
        with ExitStack() as stack:
            training = self._new_training(stack, Budget(unit, amount, self._counter), certify, independent)
            training.start(self._trial_costs)
            self._trial_costs = []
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
        if (stored := self._stored_run) is None:
            return self
        reporter = Reporter(self, callback, progress_bar, log_dir, checkpoint, overwrite)
        certifier = stored["certifier"] or {"confidence": None, "independent": False}
        with ExitStack() as stack:
            budget = Budget.from_state(stored, self._counter)
            training = self._new_training(stack, budget, certifier["confidence"], certifier["independent"])
            with archive.error_context("The saved file"):
                training.restore(stored)
            return self._run(training, reporter)

    def _new_training(
        self, stack: ExitStack, budget: Budget, certify: float | None, independent: bool
    ) -> Training:
        """Set a call of ``learn`` up. The workers are released when ``stack`` closes."""
        independent = checks.flag("independent", independent)
        learner = self._current_learner()
        factory = learner.sampler.factory
        problem = self._problem
        if certify is not None and not (self.constraints or self._takes_env_limit()):
            # It learns with no limit, and is judged by the environment's.
            problem = self._state_problem(factory, FROM_ENV, None, self.cost_gamma)
        sampler = Sampler(
            factory, problem, self._counter, Pool() if independent else self._usable_pool, self.controller
        )
        stack.callback(learner.sampler.release)
        stack.callback(sampler.release)
        certifier = None
        if certify is not None:
            if not self._predicts_by_policy():
                raise ValueError(
                    "This agent overrides predict, and learn(certify=) would judge the policy beneath that. "
                    "Learn without certify=, and then call agents.certify(agent, env)."
                )
            confidence = checks.number("certify", certify, at_least=0.5, below=1)
            certifier = Certifier(sampler, confidence, independent, self._error_left, self._utility_estimator)
        return Training(learner, self.settings, budget, sampler, self._deployed, certifier)

    def _run(self, training: Training, reporter: Reporter) -> Self:
        """Run the training loop, and keep the policy that it returns."""
        learner = self._ready_learner()
        with ExitStack() as stack:
            reporter.open(stack, training.budget, learner.sampler)
            stack.callback(setattr, self, "_training", None)
            before = (self._kept(), self._stored_run, len(self.history))
            self._training, self._stored_run = training, None
            self._keep(None)
            self._hash_user_code()
            try:
                returned = training.run(reporter)
            except BaseException:
                self._keep_interrupted(training, *before)
                raise
            self._keep(returned)
            self._hash_user_code()
            self._hyperparameters |= learner.hyperparameters()
            learner.end()
            reporter.show(training.budget.amount)
        reporter.save()
        if returned.is_controller:
            warnings.warn(CONTROLLER_KEPT, ControllerKeptWarning, stacklevel=3)
        if (reason := training.infeasible_message(returned)) is not None:
            warnings.warn(reason, InfeasibleWarning, stacklevel=3)
        return self

    def _keep_interrupted(
        self, training: Training, earlier: Candidate | None, stored_run: dict[str, Any] | None, rows: int
    ) -> None:
        """Keep the run so far for :meth:`resume`, and act by any policy that it has certified."""
        if len(self.history) == rows:  # Nothing has happened.
            self._keep(earlier)
            self._stored_run = stored_run
        else:
            self._keep(training.certified)
            self._stored_run = training.state()

    def _hash_user_code(self) -> None:
        """Note the user's code as it is when it is judged. ``load`` keeps a certificate only for the same."""
        self._controller_digest = None if self.controller is None else self.controller.digest({})
        self._function_digests = checkpoint_files.function_digests(self.constraints)
        if self._factory is not None and self._factory.code_digest() != self._env_digest:
            self._env_digest = None  # Its instances were built before the change, so neither hash is theirs.

    def _kept(self) -> Candidate | None:
        if self._policy is None:
            return None
        return Candidate(self._policy, self.validation, self.improvement, self.certificate)

    def _keep(self, candidate: Candidate | None) -> None:
        """Act by this policy from now on, with its reports. With None, act by the learner's, with none."""
        self._policy = None if candidate is None else candidate.policy
        self.validation = None if candidate is None else candidate.validation
        self.improvement = None if candidate is None else candidate.improvement
        self.certificate = None if candidate is None else candidate.certificate

    def _check_budget(
        self,
        total_timesteps: float | None = None,
        total_episodes: float | None = None,
        certify: float | None = None,
        independent: bool = False,
    ) -> None:
        """Raise what :meth:`learn` would raise before it trains."""
        before = vars(self._counter).copy()
        with ExitStack() as stack:
            budget = Budget(*read_budget(total_timesteps, total_episodes, None), self._counter)
            self._new_training(stack, budget, certify, independent).start(self._trial_costs)
        vars(self._counter).update(before)

    # The environment and the learner

    def _state_problem(
        self,
        factory: EnvFactory,
        cost_limit: CostLimit,
        constraints: Mapping[str, AnyConstraint] | None,
        cost_gamma: float,
    ) -> CMDP:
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
        # The agent's own spaces count, so that the parts of a Dict are matched by name, in any order.
        return replace(
            problem,
            observation_space=self.observation_space,
            action_space=self.action_space,
            controller=self.controller,
        )

    def _attach(
        self,
        factory: EnvFactory,
        cost_limit: CostLimit,
        constraints: Mapping[str, AnyConstraint] | None,
        cost_gamma: float,
    ) -> Learner:
        """Take an environment, and make a new learner for it."""
        self._problem = problem = self._state_problem(factory, cost_limit, constraints, cost_gamma)
        self.constraints = dict(problem.constraints)
        self.cost_gamma = problem.cost_gamma
        self._factory = factory
        self._recipe = factory.recipe()
        self._env_digest = factory.code_digest()
        self._env_limit = safe_envs.get_cost_limit(factory.env)
        if self.controller is not None and factory.is_vector:
            raise ValueError("controller= needs single environments. Pass an id, a factory or an object.")
        if self.controller is not None and not self._tunes_controller():
            problem = with_correction(problem, factory, self.correction)
        self._usable_pool = pool = usable_pool(self._pool, factory, self.controller)
        if not self._tunes_controller():
            alone = self.controller is not None and self.controller.has_one_memory
            factory.prepare_training(pool.workers, self.action_masks, alone)
        sampler = Sampler(factory, problem, self._counter, pool, self.controller)
        self._learner = self._make_learner(sampler, self._rng)
        return self._learner

    def _reattach(self, factory: EnvFactory, state: Mapping[str, Any] | None) -> Learner:
        """Make a learner in that state. With none, as it was for other constraints, it adopts the policy."""
        self._check_spaces(factory.observation_space, factory.action_space)
        position = self._rng.bit_generator.state
        previous = self._learner
        try:
            learner = self._attach(factory, None, self.constraints, self.cost_gamma)
            if state is not None:
                with archive.error_context("The saved file"):
                    learner.restore(state)
            elif isinstance(self._policy, CorrectedPolicy):
                learner.adopt(self._policy.network)
            elif self._policy is not None and (self.controller is None or self._tunes_controller()):
                learner.adopt(self._policy)
        except BaseException:
            self._learner = previous
            raise
        self._rng.bit_generator.state = position
        self._is_closed = False
        return learner

    def _ready_learner(self) -> Learner:
        """Return the learner. A loaded agent builds it, and its environment, only when it is to learn on."""
        if self._learner is not None:
            return self._learner
        assert self._stored is not None
        self._check_constraints_whole()
        acting.check_has_controller(self.policy)
        if self._factory is None and self._recipe is None:
            raise ValueError("No file can hold this agent's environment. Give it back: load(path, env=...).")
        factory = self._factory or EnvFactory(*recipe_arguments(self._recipe or {}))
        learner = self._reattach(
            factory.renewed() if self._is_closed and self._factory else factory, self._stored.learner
        )
        self._stored = None
        return learner

    def _current_learner(self) -> Learner:
        """Return the learner, on the environment as it is now. The user may have changed an object."""
        learner = self._ready_learner()
        factory = learner.sampler.factory
        time_limit = self._problem.horizon if self._problem.has_time_limit else None
        is_changed = factory.is_object and (
            factory.native_form_is_stale() or safe_envs.get_time_limit(factory.env) != time_limit
        )
        if not (is_changed or self._is_closed):
            return learner
        factory.close()
        return self._reattach(factory.renewed(), learner.state())

    def _deployed(self, policy: Policy) -> Policy:
        """Return a policy of the learner as the one that acts in the user's environment."""
        if self.controller is None or self._tunes_controller():
            return policy
        return CorrectedPolicy(
            self.controller, self.observation_space, self.action_space, policy, self.correction
        )

    def _check_spaces(self, observation_space: Space, action_space: Space) -> None:
        if not (
            spaces.compatible(self.observation_space, observation_space)
            and spaces.same_actions(self.action_space, action_space, self.action_masks)
        ):
            raise ValueError(
                f"The agent was made for {self.env_id or 'an environment'} with observation space "
                f"{self.observation_space} and action space {self.action_space}, but this environment has "
                f"{observation_space} and {action_space}. Use the environment it was trained on."
            )
        # Files of format 1 do not hold a Discrete's dtype, so it is taken from the environment.
        stored_dtype = np.dtype(self.action_space.dtype)
        if isinstance(action_space, Discrete) and not np.can_cast(stored_dtype, action_space.dtype):
            self.action_space = action_space
            if self._policy is not None:
                policy = decode_policy(encode_policy(self._policy), self.observation_space, action_space)
                self._policy = policy.with_user_code(self.controller)

    def _check_constraints_whole(self, given: Mapping[str, object] | None = None) -> None:
        saved = {} if self._stored is None else self._stored.constraints
        if lost := saved.keys() - self.constraints.keys() - (given or {}).keys():
            raise ValueError(
                f"No file can hold the function in the constraint {min(lost)!r}. "
                "Give it back in Python: load(path, constraints=...)."
            )

    def close(self) -> None:
        """Close the environments that the agent has made. It still acts, and makes new ones to learn on."""
        self._is_closed = True
        if self._factory is not None:
            self._factory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # Acting

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action for one observation, or the actions for a batch, as Stable-Baselines3 does.

        A random policy samples, as it did in validation. A batch of Dict or Tuple actions is a dict or
        tuple of arrays, as in Gymnasium's vector environments.

        Args:
            state: For a controller with memory, the state that the last call returned.
            episode_start: For a controller with memory, whether an episode starts here, or that for each row.
            deterministic: Take the most likely action. An agent made with ``deterministic=True`` always does.
            action_masks: The environment's mask, or one for each row of a batch; see
                :meth:`ActionLayout.read_mask`. An agent made with ``action_masks=True`` needs it.

        Returns:
            The action, and the state for the next call, which is None unless a controller has memory.
        """
        if self.action_masks:
            self._check_masks(action_masks)
        policy = self._policy or self.policy
        if deterministic and policy is not self._checked_for_noise and not self._has_warned_of_noise:
            self._checked_for_noise = policy
            if self._was_judged_with_noise():
                self._has_warned_of_noise = True
                warnings.warn(acting.NOISE_DROPPED, stacklevel=2)
        rng = None if deterministic or self.deterministic else noise_generator(self._predict_rng)
        if action_masks is None and (action := policy.single_row(observation, rng)) is not None:
            return action, None
        space = self.observation_space
        return acting.predict(policy, space, observation, state, episode_start, rng, action_masks)

    def action_probabilities(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """Return how likely :meth:`predict` is to take each action: (actions,), or (rows, actions).

        Where an action is several independent choices, as in a MultiDiscrete, their probabilities lie side
        by side in the order of a flat action mask, and those of each choice sum to 1.
        """
        self._check_masks(action_masks)
        return acting.probabilities(self.policy, observation, action_masks, self.deterministic)

    def export(self, path: PathLike, deterministic: bool = False) -> None:
        """Write the policy as an ONNX file. Needs the ``[onnx]`` extra.

        Its input ``observation`` and its output ``action`` have a leading batch axis, the spaces' dtypes
        and the environment's units. A Dict or Tuple has one for each leaf, such as ``observation.temp``.
        An agent with masks has the further input ``action_mask``, and a correction ``controller_action``.

        Args:
            deterministic: Write the noiseless form of a policy that samples, which is another policy than
                the one that was validated or certified. Without this, such a policy is refused.

        Warns:
            ExportWarning: The run is unfinished, or the policy was not found to keep its limits.
        """
        acting.export(self, path, checks.flag("deterministic", deterministic))

    def _check_masks(self, action_masks: Any) -> None:
        if action_masks is None and self.action_masks:
            raise ValueError(
                "This agent was trained with action masks, and without one might take a masked action. "
                'Pass action_masks=info["action_mask"] or env.action_masks(), or ones to allow all.'
            )

    def _predicts_by_policy(self) -> bool:
        return type(self).predict is Agent.predict and "predict" not in vars(self)

    def _acts_with_noise(self) -> bool:
        # A mask can rule out a table's only action, and the table then draws among the others.
        falls_back = self.action_masks and isinstance(self.policy, TablePolicy)
        return not self.deterministic and (self.policy.is_random or falls_back)

    def _was_judged_with_noise(self) -> bool:
        return (bool(self.constraints) or self.certificate is not None) and self._acts_with_noise()

    # Files

    def save(self, path: PathLike) -> None:
        """Write one file, atomically and with no pickle, from which the agent acts and learns on."""
        checkpoint_files.save(self, path)

    @classmethod
    def load(cls, path: PathLike, env: EnvLike | None = None, **given: Any) -> Self:
        """Read a saved agent of this class; see :func:`agents.load`."""
        return checkpoint_files.restore(cls, archive.read(path), Path(path), env, given)

    # What training has made and taken

    @property
    def policy(self) -> Policy:
        """The policy that :meth:`predict` follows."""
        return self._policy or self._deployed(self._ready_learner().policy())

    @property
    def finished(self) -> bool:
        """Whether no call of ``learn`` is under way, or was when the agent was saved."""
        return self._training is None and self._stored_run is None

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """Every setting by name, with the value that the latest run really used in place of a None."""
        if self._learner is not None:
            self._hyperparameters |= self._learner.hyperparameters()
        return asdict(self.settings) | self._hyperparameters

    @property
    def env_id(self) -> str | None:
        """The id from which, with :attr:`env_kwargs`, ``gym.make`` builds the environment, if any does."""
        return self._recipe["id"] if self._recipe else None

    @property
    def env_kwargs(self) -> dict[str, Any]:
        """The arguments that go with :attr:`env_id`."""
        return recipe_arguments(self._recipe)[1] if self._recipe else {}

    @property
    def num_timesteps(self) -> int:
        """Every step of every episode played so far, validation and certificates included."""
        return self._counter.timesteps

    @property
    def num_episodes(self) -> int:
        """The episodes in those steps."""
        return self._counter.episodes

    @property
    def total_cost(self) -> float:
        """The cost paid in those steps."""
        return self._counter.cost
