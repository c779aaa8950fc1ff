"""The live parts of an agent, which no file holds: its simulator, its workers and its learner."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

import safe_envs
from agents.base import archive
from agents.learning.holding import HoldingLearner
from agents.learning.learner import Learner
from agents.policies.controllers import CorrectedPolicy
from agents.policies.held import deciding, held
from agents.policies.policy import Policy
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.decisions import DecisionSampler
from agents.rollouts.problem import CMDP, CostLimit, state_problem, with_correction
from agents.rollouts.remote import usable_pool
from agents.rollouts.sampler import Sampler
from agents.simulators.env_spec import recipe_arguments
from agents.simulators.envs import EnvFactory
from agents.simulators.parallel import Pool
from agents.training.acting import check_has_controller
from agents.training.state import AgentState
from agents.training.user_code import env_digest

MakeLearner = Callable[[Sampler, np.random.Generator], Learner]


class Runtime:
    """Attaches an agent's state to an environment. A loaded agent does so only when it is to play.

    Attributes:
        is_tuning: Whether the learner's policies are the controller itself, and not a correction to it.
        problem: The problem as the user stated it. The learner's may be that of a correction.
        pool: The workers, if they can have true copies of the environment.
    """

    problem: CMDP
    pool: Pool

    def __init__(self, state: AgentState, pool: Pool) -> None:
        self.factory: EnvFactory | None = None
        self.learner: Learner | None = None
        self.is_tuning = False
        self._state = state
        self._wanted_pool = pool
        self._is_closed = False

    @property
    def _is_correcting(self) -> bool:
        return self._state.controller is not None and not self.is_tuning

    def state_problem(
        self, factory: EnvFactory, cost_limit: CostLimit, constraints: Mapping[str, AnyConstraint] | None
    ) -> CMDP:
        """Return the problem that the environment poses to this agent under these limits."""
        state = self._state
        problem = state_problem(
            factory,
            cost_limit=cost_limit,
            constraints=constraints,
            cost_gamma=state.cost_gamma,
            episode_cap=state.settings.episode_cap,
            limit_needed=True,
            deterministic=state.deterministic,
            action_masks=state.action_masks,
        )
        # The agent's own spaces count, so that the parts of a Dict are matched by name, in any order.
        return replace(
            problem,
            observation_space=state.observation_space,
            action_space=state.action_space,
            controller=state.controller,
        )

    def attach(
        self,
        factory: EnvFactory,
        cost_limit: CostLimit,
        constraints: Mapping[str, AnyConstraint] | None,
        make_learner: MakeLearner,
    ) -> Learner:
        """Take an environment, and make a new learner for it."""
        state, controller = self._state, self._state.controller
        factory.cases.is_training = True
        self.problem = problem = self.state_problem(factory, cost_limit, constraints)
        self.factory = factory
        state.constraints = dict(problem.constraints)
        state.cost_gamma = problem.cost_gamma
        state.recipe = factory.recipe()
        state.env_digest = env_digest(factory)
        state.env_limit = safe_envs.get_cost_limit(factory.env)
        if controller is not None and factory.is_vector:
            raise ValueError("controller= needs single environments. Pass an id, a factory or an object.")
        if self._is_correcting:
            problem = with_correction(problem, factory, state.correction)
        self.pool = usable_pool(self._wanted_pool, factory, controller)
        if not self.is_tuning:
            alone = controller is not None and controller.has_one_memory
            factory.prepare_training(self.pool.workers, state.action_masks, alone)
        sampler = Sampler(factory, problem, state.counter, self.pool, controller)
        if state.settings.action_repeat > 1:
            sampler = DecisionSampler(sampler, state.settings.action_repeat)
        self.learner = make_learner(sampler, state.rng)
        return self.learner

    @staticmethod
    def trainee(learner: Learner) -> Learner:
        """Return the learner as the training loop meets it: in the task's own steps."""
        sampler = learner.sampler
        return (
            cast(Learner, HoldingLearner(learner, sampler))
            if isinstance(sampler, DecisionSampler)
            else learner
        )

    def _reattach(
        self, factory: EnvFactory, stored: Mapping[str, Any] | None, make_learner: MakeLearner
    ) -> Learner:
        """Make a learner in that state. With none, as it was for other constraints, it adopts the policy."""
        state = self._state
        state.check_spaces(factory.observation_space, factory.action_space)
        position, previous = state.rng.bit_generator.state, self.learner
        try:
            learner = self.attach(factory, None, state.constraints, make_learner)
            if stored is not None:
                with archive.error_context("The saved file"):
                    learner.restore(stored)
            elif state.returned is not None:
                self.adopt(state.returned.policy)
        except BaseException:
            self.learner = previous
            raise
        state.rng.bit_generator.state = position
        self._is_closed = False
        return learner

    def ready_learner(self, make_learner: MakeLearner) -> Learner:
        """Return the learner, after building it and its environment if the agent was loaded."""
        if self.learner is not None:
            return self.learner
        state = self._state
        assert state.returned is not None
        state.check_constraints()
        check_has_controller(state.returned.policy)
        if self.factory is None and state.recipe is None:
            raise ValueError("No file can hold this agent's environment. Give it back: load(path, env=...).")
        factory = self.factory or EnvFactory(*recipe_arguments(state.recipe or {}), state.whole_cases())
        if self._is_closed and self.factory:
            factory = factory.renewed()
        learner = self._reattach(factory, state.learner, make_learner)
        state.learner, state.stored_constraints = None, {}
        return learner

    def current_learner(self, make_learner: MakeLearner) -> Learner:
        """Return the learner, on the environment as it is now. The user may have changed an object."""
        learner = self.ready_learner(make_learner)
        factory = learner.sampler.factory
        time_limit = self.problem.horizon if self.problem.has_time_limit else None
        is_changed = factory.is_object and (
            factory.native_form_is_stale() or factory.time_limit != time_limit
        )
        if not (is_changed or self._is_closed):
            return learner
        factory.close()
        return self._reattach(factory.renewed(), learner.state(), make_learner)

    def deployed(self, policy: Policy) -> Policy:
        """Return a policy of the learner as the one that acts in the user's environment."""
        state = self._state
        if state.controller is None or self.is_tuning:
            return held(policy, state.settings.action_repeat)
        return CorrectedPolicy(
            state.controller, state.observation_space, state.action_space, policy, state.correction
        )

    def adopt(self, deployed: Policy) -> None:
        """Have the learner go on from a policy that acts in the user's environment, if it is of its kind."""
        assert self.learner is not None
        if isinstance(deployed, CorrectedPolicy):
            self.learner.adopt(deployed.network)
        elif not self._is_correcting:
            self.learner.adopt(deciding(deployed))

    def close(self) -> None:
        """Close the environments that were made here. New ones are made when they are needed."""
        self._is_closed = True
        if self.factory is not None:
            self.factory.close()
