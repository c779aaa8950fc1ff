"""Show a learner of decisions to the training loop as one that counts and acts in the task's own steps."""

from dataclasses import replace
from typing import Any

import numpy as np

from agents.learning.learner import Learner, Plan
from agents.policies.held import deciding, held
from agents.policies.policy import Policy
from agents.rollouts.decisions import DecisionSampler
from agents.rollouts.episodes import EpisodeBatch


class HoldingLearner:
    """Converts what a :class:`Learner` with ``action_repeat`` takes and gives. The rest passes through."""

    def __init__(self, learner: Learner, decisions: DecisionSampler) -> None:
        self._learner = learner
        self._decisions = decisions
        self._repeat = decisions.action_repeat
        self.sampler = decisions.task
        self.problem = decisions.task.problem

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_learner"), name)

    def _in_decisions(self, plan: Plan) -> Plan:
        return plan if plan.timesteps is None else replace(plan, timesteps=plan.timesteps // self._repeat)

    def iteration_episodes(self, plan: Plan) -> int:
        return self._learner.iteration_episodes(self._in_decisions(plan))

    def iteration_steps(self, plan: Plan) -> int | None:
        decisions = self._learner.iteration_steps(self._in_decisions(plan))
        return decisions and decisions * self._repeat

    def begin(self, plan: Plan) -> None:
        self._learner.begin(self._in_decisions(plan))

    def iterate(self, plan: Plan, progress: float) -> dict[str, float]:
        return self._learner.iterate(self._in_decisions(plan), progress)

    def policy(self) -> Policy:
        return held(self._learner.policy(), self._repeat)

    def behaviour(self, rng: np.random.Generator) -> Policy:
        return held(self._learner.behaviour(rng), self._repeat)

    def path(self) -> list[Policy] | None:
        path = self._learner.path()
        return path and [held(policy, self._repeat) for policy in path]

    def adopt(self, policy: Policy) -> None:
        self._learner.adopt(deciding(policy))

    def score(self, rollouts: EpisodeBatch) -> float:
        return self._learner.score(self._decisions.fold(rollouts))
