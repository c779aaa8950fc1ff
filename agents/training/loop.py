"""The training loop: one call of ``learn`` trains, and then selects. ``select`` does the second alone."""

import math
import warnings
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from agents.evaluation.repetition import plays_the_same
from agents.learning.learner import Learner
from agents.policies.policy import Policy, decode_policy, encode_policy
from agents.rollouts.balance import Balance
from agents.rollouts.problem import EPISODE_CAP
from agents.rollouts.sampler import OutOfStepsError, Sampler
from agents.training.budget import Budget, BudgetError
from agents.training.candidates import Candidate
from agents.training.certification import Certifier, evaluated, try_out
from agents.training.conditions import CertificateDroppedWarning
from agents.training.outcome import infeasible_message, outcome, uncertified_message
from agents.training.prospects import Terms
from agents.training.reporter import Reporter
from agents.training.runtime import Runtime
from agents.training.selection import Selection
from agents.training.split import Split
from agents.training.state import AgentState
from agents.training.user_code import code_change

_SNAPSHOT_TIMES = (0.4, 0.55, 0.65, 0.72, 0.78, 0.82, 0.86, 0.89, 0.92, 0.95, 0.975)
"""The progress at which snapshots are taken. They crowd towards the end, where the good policies are."""
_RISK_MEMORY = 0.15
"""The share of training over which each scenario's risk is averaged."""
_LENGTH_MEMORY = 0.1
"""The share of training over which the length of episodes is averaged, where rollouts cut across them."""


class Training:
    """One call of ``learn`` or ``select``. It can be saved at any time, and goes on from there unchanged.

    Args:
        sampler: Plays the policies as they will be deployed.
        certifier: Makes the attempts at a certificate, if one is wanted.

    Attributes:
        earlier: What the agent returned in its last call, if anything.
    """

    def __init__(
        self,
        state: AgentState,
        runtime: Runtime,
        budget: Budget,
        sampler: Sampler,
        certifier: Certifier | None,
    ) -> None:
        assert runtime.learner is not None
        self.budget = budget
        self.earlier: Candidate | None = None
        self._state = state
        self._runtime = runtime
        self._learner: Learner = runtime.trainee(runtime.learner)
        self._sampler = sampler
        self._certifier = certifier
        self._split = Split(self._learner, state.settings, budget, certifier, sampler.problem.has_controller)
        problem = self._learner.problem
        self._balance = Balance(problem.limits, len(problem.scenarios)) if problem.scenarios else None
        self._trains = True
        self._has_begun = False
        self._iterations = 0
        self._progress = self._spent = 0.0
        self._recent = [0.0, 0.0]
        """The steps and the episodes of the latest iterations, fading with age."""
        self._snapshots: list[Policy] = []
        self._terms: Terms | None = None
        self._path: list[Policy] = []
        self._selection: Selection | None = None
        self._unfinished_step: dict[str, Any] | None = None
        """After an exception, the selection's state before the step that raised it."""

    @property
    def standing(self) -> Candidate | None:
        """What the agent acts by if the call goes no further; None for the learner's latest policy."""
        if not self._trains:
            return self.earlier or Candidate(self._saved_path()[0])
        return self.earlier if self.earlier is not None and self.earlier.certificate else None

    @property
    def is_selecting(self) -> bool:
        """Whether training has ended."""
        return self._terms is not None

    def start(self, trains: bool) -> None:
        """Try the simulator out, and charge the steps that making the agent took.

        Raises:
            BudgetError: The budget is too small. The message names the least that would do.
        """
        state, problem, split = self._state, self._sampler.problem, self._split
        self._trains = trains
        self._use_training_records()
        has_result = state.returned is not None and state.returned.certificate is not None
        if self._certifier is not None and not (has_result and (state.returned.certificate or not trains)):  # type: ignore[union-attr]
            self._certifier.check_records()
        if state.history:
            self._refresh()
        if (last := state.returned) is not None and (last.certificate or last.validation or state.path):
            self.earlier = last
        split.expect(self.earlier)
        may_be_cut = problem.has_controller and problem.constraints and problem.horizon == EPISODE_CAP
        if self._certifier is not None or (may_be_cut and not problem.has_time_limit):
            replays = self._certifier is not None and not self._certifier.independent
            split.length = try_out(self._sampler, self._runtime.deployed(self._learner.policy()), replays)
        state.counter.timesteps += len(state.trial_costs)
        split.before = self._spent = self.budget.spent
        try:
            if not trains:
                split.check_selection(can_finish=has_result)
            elif not split.fits(self.budget.amount):
                raise split.too_small(None)
        except BudgetError:
            state.counter.timesteps -= len(state.trial_costs)
            raise
        state.counter.cost += float(sum(state.trial_costs))

    def run(self, reporter: Reporter) -> Candidate:
        """Train until the budget's share for that is spent, and return what selection chooses."""
        if self._terms is None:
            self._state.counter.balance = self._balance
            try:
                stopped = self._trains and self._train(reporter)
            finally:
                self._state.counter.balance = None
            self._terms = self._split.terms(self._trains, stopped, self._state.counter.worst_reward)
            self._path = self._trained_path() if self._trains else self._saved_path()
        self._sampler.factory.cases.is_training = False
        if self._certifier is not None or self.earlier is not None:
            self._refresh()
        self._learner.sampler.release()
        if self._selection is not None and not self._selection.plays_the_same():
            warnings.warn(
                "The plant has changed since the run stopped, so selection starts anew.",
                CertificateDroppedWarning,
                stacklevel=4,
            )
            self._selection = None
        selection = self._select(reporter)
        standings = selection.standings
        order = sorted(standings.path, key=standings.survey.risk) if self._snapshots else list(standings.path)
        returned = outcome(standings, order, self.earlier, self._sampler.problem, selection.confidence)
        if self._snapshots:
            self._runtime.adopt(self._path[standings.challenger])
        if self._trains:
            stayed = [] if returned.is_controller or standings.winner in order else [returned.policy]
            self._state.path = stayed + [self._path[number] for number in order]
        return returned

    def _use_training_records(self) -> None:
        cases = self._sampler.factory.cases
        cases.is_training = True
        self._state.use_records(slice(cases.training_records))

    def _refresh(self) -> None:
        self._sampler.factory.refresh()
        self._state.recipe = self._sampler.factory.recipe()

    def _saved_path(self) -> list[Policy]:
        return [policy.with_user_code(self._state.controller) for policy in self._state.path]

    def _train(self, reporter: Reporter) -> bool:
        """Iterate. Return whether the callback ended training early."""
        budget, split, learner = self.budget, self._split, self._learner
        if not self._has_begun:
            learner.begin(split.plan())
            self._has_begun = True
        while split.can_iterate(self._iterations):
            reporter.save_if_due()
            before, plan = budget.reading(), split.plan()
            cuts_episodes = learner.iteration_steps(plan) is not None
            if self._progress < _SNAPSHOT_TIMES[0]:  # Early policies say little of the losses of late ones.
                self._state.counter.worst_reward = math.inf
            try:
                with budget.stopping_at(split.training_end()):
                    columns = learner.iterate(plan, self._progress)
            except OutOfStepsError:
                if not self._iterations:
                    raise split.too_small(learner.problem.horizon) from None
                break
            self._move_on(before, cuts_episodes)
            if not reporter.report(columns):
                return True
        return False

    def _move_on(self, before: dict[str, float], cuts_episodes: bool) -> None:
        """Advance the progress, measure the length of episodes, and take a snapshot if one is due."""
        now, split, progress = self.budget.reading(), self._split, self._progress
        share = (self.budget.spent - self._spent) / max(split.training_end() - self._spent, 1e-9)
        self._progress, self._spent = progress + (1 - progress) * min(share, 1), self.budget.spent
        self._iterations += 1

        if self._balance is not None:
            self._balance.fade(math.exp((progress - self._progress) / _RISK_MEMORY))
        memory = math.exp((progress - self._progress) / _LENGTH_MEMORY) if cuts_episodes else 0
        units = zip(self._recent, ("timesteps", "episodes"), strict=True)
        steps, episodes = self._recent = [memory * old + now[unit] - before[unit] for old, unit in units]
        if episodes:
            split.length = min(steps / episodes, self._sampler.problem.horizon)

        is_due = any(progress <= time < self._progress for time in _SNAPSHOT_TIMES)
        if is_due and split.has_choice and split.can_iterate(self._iterations):
            self._snapshots.append(self._learner.policy())

    def _trained_path(self) -> list[Policy]:
        """Return the learner's path, or else its snapshots, of which the latest has aimed furthest inside."""
        path = self._learner.path() if self._split.has_choice else None
        if path is None:
            path = [self._learner.policy(), *reversed(self._snapshots)]
        else:
            earlier, middle = self._snapshots[::-1][: self._learner.snapshots_on_path], len(path) // 2 + 1
            path, self._snapshots = [*path[:middle], *earlier, *path[middle:]], []
        return list(map(self._runtime.deployed, path))

    def _select(self, reporter: Reporter) -> Selection:
        """Select in steps. After an exception, all stands as it did before the step that raised it."""
        counter, generator = self._state.counter, self._state.rng.bit_generator
        while True:
            reporter.save_if_due()
            reporter.show(self.budget.spent)
            before: Any = (
                deepcopy(vars(counter)),
                generator.state,
                self._selection and self._selection.state(),
            )
            try:
                if self._selection is None:
                    self._check_earlier()
                    self._selection = self._new_selection()
                elif not self._selection.step():
                    return self._selection
            except BaseException:
                vars(counter).update(before[0])
                generator.state = before[1]
                self._unfinished_step = before[2]
                raise

    def _check_earlier(self) -> None:
        """Decide whether the earlier policy is the incumbent. If it is not, it joins the path."""
        earlier, problem, certifier = self.earlier, self._sampler.problem, self._certifier
        if earlier is None:
            return
        if (result := earlier.certificate) is not None:
            confidence = result.confidence if certifier is None else certifier.confidence
            can_finish = certifier is not None and not self._trains and result.confidence == confidence
            stands = (
                result.confidence >= confidence if result else can_finish and bool(result.episodes_needed)
            )
            stands &= result.constraints.keys() == problem.constraints.keys()
            if stands and (reason := self._difference(earlier)):
                warnings.warn(
                    f"The earlier certificate is dropped: {reason}.", CertificateDroppedWarning, stacklevel=6
                )
                stands = False
        else:  # It has beaten the controller once, and need not do so again.
            stands = certifier is None and problem.has_controller and bool(earlier.validation)
        if not stands:
            self.earlier = None
            if self._trains and self._split.has_choice and not earlier.is_controller:
                self._path = [self._path[0], earlier.policy, *self._path[1:]]

    def _difference(self, earlier: Candidate) -> str | None:
        """Play the earlier certificate's episodes again, and return how they differ, if they do."""
        assert earlier.certificate is not None
        if change := code_change(self._state):
            return change
        policy = evaluated(earlier.policy, self._sampler.problem)
        with suppress(OutOfStepsError), self.budget.stopping_at(self.budget.amount):
            return plays_the_same(self._sampler, policy, earlier.certificate, self._split.replays)
        return "the budget left no steps to play its episodes again"

    def _new_selection(self) -> Selection:
        assert self._terms is not None
        return Selection(
            self._learner, self._sampler, self.budget, self._certifier, self._path, self.earlier, self._terms
        )

    def warning(self, returned: Candidate) -> str | None:
        """Return why the policy cannot be taken to keep its limits, if it cannot."""
        return (
            infeasible_message(returned, self._sampler)
            if self._certifier is None
            else uncertified_message(returned)
        )

    # Saving

    def state(self) -> dict[str, Any]:
        """Return all that :meth:`restore` needs, as arrays and JSON values."""
        certifier = self._certifier
        return {
            **self.budget.state(),
            "certifier": certifier
            and {"confidence": certifier.confidence, "independent": certifier.independent},
            "trains": self._trains,
            "iterations": self._iterations,
            "progress": [self._progress, self._spent],
            "before": self._split.before,
            "length": self._split.length,
            "recent": self._recent,
            "snapshots": list(map(encode_policy, self._snapshots)),
            "path": list(map(encode_policy, self._path)),
            "balance": self._balance and self._balance.state(),
            "terms": self._terms and asdict(self._terms),
            "best": self.earlier and self.earlier.state(),
            "selection": self._unfinished_step or (self._selection and self._selection.state()),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Go on from a :meth:`state`, in place of :meth:`start`."""
        problem = self._learner.problem
        self._use_training_records()
        if self._balance is not None and stored["balance"] is not None:
            self._balance.restore(stored["balance"])
        self._trains, self._has_begun, self._iterations = stored["trains"], True, stored["iterations"]
        (self._progress, self._spent), self._recent = stored["progress"], stored["recent"]
        self._split.before, self._split.length = stored["before"], stored["length"]
        self._snapshots = [
            decode_policy(each, problem.observation_space, problem.action_space).with_user_code(
                problem.controller
            )
            for each in stored["snapshots"]
        ]
        self._path = list(map(self._state.decode_policy, stored["path"]))
        self._terms = stored["terms"] and Terms(**stored["terms"])
        self.earlier = stored["best"] and Candidate.from_state(stored["best"], self._state.decode_policy)
        self._split.expect(self.earlier)
        if stored["selection"] is not None:
            self._selection = self._new_selection()
            self._selection.restore(stored["selection"])
