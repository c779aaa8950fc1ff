"""One phase of training: its iterations, its snapshots, and the model selection at its end."""

import math
from typing import Any, ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.evaluation.ranges import term_ranges
from agents.learning.learner import Learner, Plan, TightenedLimits, target_floor
from agents.learning.settings import Settings
from agents.policies.policy import Policy, decode_policy, encode_policy
from agents.rollouts.sampler import OutOfStepsError
from agents.training import selection
from agents.training.budget import Budget
from agents.training.selection import Validation

_SNAPSHOT_TIMES = (0.4, 0.55, 0.65, 0.72, 0.78, 0.82, 0.86, 0.89, 0.92, 0.95, 0.975)
"""The progress at which snapshots are taken. They crowd towards the end, where the good policies are."""
_LENGTH_ALLOWANCE = 1.5
"""Episodes may grow as the policy learns, so a budget allows for so many times their latest length."""
_LENGTH_MEMORY = 0.1
"""The share of training over which the length of episodes is averaged, where rollouts cut across them."""
_EPISODES_IF_UNKNOWN = 5000
"""The size of validation that is assumed, for the margin alone, under a budget of seconds."""
_MOST_VALIDATION = 0.2
"""What training leaves unspent goes to validation, until that has this share of the phase."""
_SAFETY_BEFORE_CERTIFICATE = 1.0
"""The most standard errors of margin inside tightened limits, which are a margin already."""


class Phase(Stateful):
    """A phase that can be saved between any two iterations, and goes on from there unchanged.

    Args:
        budget: For its iterations and its validation together.
        tightened: If a certificate is to follow, the limits to train for.
        length: The mean length of an episode, if it has been measured.
        start: The progress at which the learner takes up its schedule.
    """

    saved: ClassVar[Declaration] = {
        "iterations": "iterations",
        "length": "length",
        "recent": "_recent",
        "marks_passed": "_snapshot_times_passed",
        "start": "_start",
        "anchor": "_anchor",
    }

    def __init__(
        self,
        learner: Learner,
        settings: Settings,
        budget: Budget,
        tightened: TightenedLimits | None = None,
        length: float | None = None,
        start: float = 0.0,
    ) -> None:
        problem = learner.problem
        self.budget = budget
        self.tightened = tightened
        self.length = length
        self.iterations = 0
        self._learner = learner
        self._settings = settings
        self._start = start
        self._validation_share = settings.validation if problem.constraints else 0.0
        self._snapshots: list[Policy] = []
        self._snapshot_times_passed = 0
        self._recent = [0.0, 0.0]
        """The steps and the episodes of the latest iterations, fading with age."""
        self._anchor = [0.0, 0.0]
        """What had been spent, and the progress, when the phase was last resized."""
        # With no time limit the cap says little of how long episodes are, so it binds nothing in advance.
        self._sure_length = problem.horizon if problem.has_time_limit else 1
        ranges = term_ranges(problem, learner.sampler.factory.env).values()
        self._floors = tuple(
            -math.inf if bounds is None else target_floor(bounds[0], limit)
            for bounds, limit in zip(ranges, problem.limits, strict=True)
        )

    def _least_validation(self, length: float) -> float:
        return selection.LEAST_EPISODES * self.budget.per_episode(length) if self._validation_share else 0

    @property
    def _validation_amount(self) -> float:
        return max(self._validation_share * self.budget.amount, self._least_validation(self._sure_length))

    @property
    def _training_amount(self) -> float:
        return self.budget.amount - self._validation_amount + 1e-6  # which absorbs rounding

    @property
    def _safety(self) -> float:
        safety = self._settings.safety
        return safety if self.tightened is None else min(safety, _SAFETY_BEFORE_CERTIFICATE)

    @property
    def _progress(self) -> float:
        spent_then, progress_then = self._anchor
        span = self.budget.amount - self._validation_amount - spent_then
        if span <= 0:
            return 1.0
        return min(progress_then + (1 - progress_then) * (self.budget.spent - spent_then) / span, 1.0)

    def resize(self, amount: float) -> None:
        """Change the phase's budget. Progress goes on from where it is, and reaches 1 at the new end."""
        self._anchor = [self.budget.spent, self._progress]
        self.budget.amount = amount

    @property
    def plan(self) -> Plan:
        """What the learner may know of this phase."""
        problem = self._learner.problem
        length = self.length or problem.horizon
        per_episode = self.budget.per_episode(length)
        if not per_episode:
            timesteps = episodes = None
            validation_episodes: float = _EPISODES_IF_UNKNOWN
        else:
            per_longest = self.budget.per_episode(problem.horizon) if problem.has_time_limit else per_episode
            timesteps = max(int(self._training_amount / (per_episode / length)), 0)
            episodes = max(int(self._training_amount // per_longest), 0)
            validation_episodes = self._validation_amount / per_episode
        margin = 0.0
        if self._validation_share:
            margin = self._safety / math.sqrt(selection.winner_episodes(validation_episodes))
        return Plan(episodes, margin, timesteps, self.budget.unit, self._floors, self.tightened)

    def likely_length(self) -> float:
        """Return a generous guess at the next episodes' mean length."""
        if self.length is None:
            return self._sure_length
        return min(_LENGTH_ALLOWANCE * self.length, self._learner.problem.horizon)

    def can_iterate(self, length: float | None = None) -> bool:
        """Return whether one more iteration fits, if episodes last ``length`` steps or as is likely."""
        budget, learner = self.budget, self._learner
        if budget.unit == "seconds":
            return self.iterations == 0 or budget.spent * (1 + 1 / self.iterations) <= self._training_amount
        steps = learner.iteration_steps(self.plan)
        if steps is None:
            needed = learner.iteration_episodes(self.plan) * budget.per_episode(
                length or self.likely_length()
            )
        elif budget.unit == "timesteps":
            needed = steps
        else:
            needed = math.ceil(steps / (self.length or learner.problem.horizon))
        return budget.spent + needed <= self._training_amount

    def iterate(self) -> dict[str, float] | None:
        """Improve the policy once. Return its columns of the history, or None if the budget ran out first."""
        before, progress = self.budget.reading(), self._progress
        cuts_episodes = self._learner.iteration_steps(self.plan) is not None
        try:
            with self.budget.stopping_at(self._training_amount):
                columns = self._learner.iterate(self.plan, self._start + (1 - self._start) * progress)
        except OutOfStepsError:
            return None
        self.iterations += 1
        self._measure_length(
            before, math.exp((progress - self._progress) / _LENGTH_MEMORY) if cuts_episodes else 0
        )

        times_passed = int(np.searchsorted(_SNAPSHOT_TIMES, self._progress))
        selects = self._validation_share and self._settings.snapshots
        if selects and times_passed > self._snapshot_times_passed and self.can_iterate():
            self._snapshots.append(self._learner.policy())
        self._snapshot_times_passed = times_passed
        return columns

    def _measure_length(self, before: dict[str, float], memory: float) -> None:
        now = self.budget.reading()
        steps = memory * self._recent[0] + now["timesteps"] - before["timesteps"]
        episodes = memory * self._recent[1] + now["episodes"] - before["episodes"]
        self._recent = [steps, episodes]
        if episodes:
            self.length = min(steps / episodes, self._learner.problem.horizon)

    def select(self) -> tuple[Policy, Validation | None]:
        """Choose among the snapshots and the last policy. Return the winner, and its report if it has one."""
        last, budget = self._learner.policy(), self.budget
        if not self._validation_share:
            return last, None
        amount = self._validation_amount
        if not self.can_iterate():  # Otherwise a callback has ended training, to be done sooner.
            least = self._least_validation(math.ceil(self.likely_length()))
            amount = max(amount, least, _MOST_VALIDATION * budget.amount)
        with budget.stopping_at(budget.amount):
            policy, report = selection.select(
                [*self._snapshots, last],
                self._learner,
                budget,
                min(budget.spent + amount, budget.amount),
                self._safety,
                self.likely_length(),
                self.tightened,
            )
        self._learner.adopt(policy)
        return policy, report

    def state(self) -> dict[str, Any]:
        snapshots = [encode_policy(snapshot) for snapshot in self._snapshots]
        return {**super().state(), **self.budget.state(), "snapshots": snapshots}

    def restore(self, state: Any) -> None:
        super().restore(state)
        problem = self._learner.problem
        self._snapshots = [
            decode_policy(each, problem.observation_space, problem.action_space).with_user_code(
                problem.controller
            )
            for each in state["snapshots"]
        ]
