"""One call of ``learn``: the budget's split, the iterations, the snapshots, and the final choice."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from agents.core import policies, validation
from agents.core.budget import Budget, Meter
from agents.core.learner import Learner, Plan
from agents.core.policies import StoredPolicy
from agents.core.settings import Settings
from agents.core.validation import Validation

_SNAPSHOT_TIMES = (0.4, 0.55, 0.65, 0.72, 0.78, 0.82, 0.86, 0.89, 0.92, 0.95, 0.975)
_EPISODES_IF_UNKNOWN = 5000
"""The size of validation assumed, for the margin alone, under a budget of seconds."""


class Run:
    """A run that can be stored between any two iterations and goes on from there unchanged."""

    def __init__(
        self, learner: Learner, settings: Settings, budget: Budget, stored: dict[str, Any] | None = None
    ) -> None:
        self._learner, self._settings = learner, settings
        problem = learner.problem
        self._validates = bool(problem.constraints) and settings.validation > 0
        episode = budget.price(1, problem.horizon)
        least_reserve = validation.LEAST_EPISODES * episode if self._validates else 0
        self._reserve = max(settings.validation * budget.amount, least_reserve) if self._validates else 0
        self._training = budget.amount - self._reserve

        held_out = self._reserve / episode if episode else _EPISODES_IF_UNKNOWN
        self.plan = Plan(
            episodes=max(int(self._training // episode), 0) if episode else None,
            margin=settings.safety / math.sqrt(validation.winner_episodes(held_out))
            if self._validates
            else 0,
        )
        self.meter = Meter(budget, learner.sampler.tally, stored["spent"] if stored else None)
        self._iterations: int = stored["iterations"] if stored else 0
        self._marks_passed: int = stored["marks_passed"] if stored else 0
        self._snapshots = [
            policies.decode(snapshot, problem.observation_space, problem.action_space)
            for snapshot in (stored["snapshots"] if stored else [])
        ]
        if not stored and not self.can_iterate():
            price, share = self._iteration_price(), settings.validation * self._validates
            least = max(price + least_reserve, math.ceil(price / (1 - share) - 1e-9))
            raise ValueError(
                f"total_{budget.unit}={budget.amount:.0f} is too small for one iteration. "
                f"The least is {least}."
            )

    def _iteration_price(self) -> int:
        learner = self._learner
        return self.meter.budget.price(
            learner.iteration_episodes(self.plan), learner.iteration_timesteps(self.plan)
        )

    def can_iterate(self) -> bool:
        """Whether one more iteration fits, even if all its episodes run to the horizon."""
        spent = self.meter.spent
        if self.meter.budget.unit == "seconds":
            return self._iterations == 0 or spent + spent / self._iterations <= self._training
        return spent + self._iteration_price() <= self._training + 1e-6

    @property
    def _progress(self) -> float:
        return min(self.meter.spent / self._training, 1.0)

    def iterate(self) -> dict[str, float]:
        row = self._learner.iterate(self.plan, self._progress)
        self._iterations += 1
        marks_passed = int(np.searchsorted(_SNAPSHOT_TIMES, self._progress))
        chooses = self._validates and self._settings.snapshots
        if chooses and marks_passed > self._marks_passed and self.can_iterate():
            self._snapshots.append(self._learner.policy())
        self._marks_passed = marks_passed
        return row

    def finish(self) -> tuple[StoredPolicy, Validation | None]:
        """The policy to return, and how it did in validation if there was any."""
        last = self._learner.policy()
        if not self._validates:
            return last, None
        until = self.meter.spent + self._reserve if self.can_iterate() else self.meter.budget.amount
        candidates = [*self._snapshots, last]
        policy, report = validation.choose(
            candidates, self._learner, self.meter, until, self._settings.safety
        )
        self._learner.adopt(policy)
        return policy, report

    def state(self) -> dict[str, Any]:
        return {
            "budget": asdict(self.meter.budget),
            "spent": self.meter.reading(),
            "iterations": self._iterations,
            "marks_passed": self._marks_passed,
            "snapshots": [policies.encode(snapshot) for snapshot in self._snapshots],
        }
