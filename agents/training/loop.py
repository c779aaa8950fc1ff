"""The training loop: what one call of ``learn`` does, with or without a certificate."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from agents.base import fingerprint
from agents.learning.learner import Learner
from agents.learning.settings import Settings
from agents.policies.controllers import ControllerPolicy
from agents.policies.policy import Policy, decode_policy
from agents.rollouts.sampler import Sampler
from agents.training import improvement, selection
from agents.training.budget import Budget, BudgetError, least_amount
from agents.training.candidates import Candidate, best_of_phase, better, in_order_of_merit
from agents.training.certification import Certifier
from agents.training.improvement import Improvement
from agents.training.logger import Row
from agents.training.phase import Phase
from agents.training.reporter import Reporter

_MOST_PHASES = 3
"""Each attempt leaves under a third of the error, so a fourth would need a very large sample."""
_LATE_START = 0.7
"""A later phase is short, so it takes the schedule up here: limits are in force, and steps are small."""
_WORTH_GOING_ON = (0.1, 3)
"""After a certificate, training goes on if this share of the budget is left, and so many times what the
certificate took. A better policy is then likely to get its own, at its stricter level."""
_COMPARISON_SHARE = 0.08
"""The share of the budget in which a trained policy and its controller play the same episodes."""
_LEAST_PAIRS = 16
_MOST_PAIRS = 1000
"""Fewer pairs would show next to nothing, and more would show only gains too small to matter."""
_FALLBACK_MULTIPLE = 5
"""So many flawless certificates pay for a short phase, an attempt that is given up, and the controller's."""
_RESIZE_SHARE = 0.02
"""A phase is resized when the length of episodes has changed its amount by this share."""


class Training:
    """One call of ``learn``. It can be saved between any two iterations, and goes on from there unchanged.

    Args:
        sampler: Plays the policies as they will be deployed, for comparisons and certificates.
        deploy: Turns a policy of the learner into the one that acts in the user's environment.
        certifier: Makes the attempts at a certificate, if one is wanted.
    """

    def __init__(
        self,
        learner: Learner,
        settings: Settings,
        budget: Budget,
        sampler: Sampler,
        deploy: Callable[[Policy], Policy],
        certifier: Certifier | None,
    ) -> None:
        self.budget = budget
        self._learner = learner
        self._settings = settings
        self._sampler = sampler
        self._deploy = deploy
        self._certifier = certifier
        self._phases_done = 0
        self._measured_length: float | None = None
        self._best: Candidate | None = None
        self._has_begun = False
        self._phase: Phase

    def run(self, reporter: Reporter) -> Candidate:
        """Train, select a policy, and certify it if that is wanted. Train on while the budget has a use."""
        while True:
            stopped = self._train(reporter)
            candidates = self._select()
            self._phases_done += 1
            if self._certifier is None:
                return candidates[0]
            tried = self._certify(candidates, self._certifier, stopped)
            latest = best_of_phase(tried + candidates[len(tried) :], self._sampler.problem)
            best = self._best = better(self._best, latest)
            if stopped or not self._start_next_phase(tried[-1]):
                return best

    @property
    def certified(self) -> Candidate | None:
        """The best policy that has been certified so far, if any."""
        return self._best if self._best is not None and self._best.certificate else None

    def _train(self, reporter: Reporter) -> bool:
        """Iterate until the phase's budget is spent. Return whether the callback ended training early."""
        phase = self._phase
        if not self._has_begun:
            self._learner.begin(phase.plan)
            self._has_begun = True
        while phase.can_iterate():
            reporter.save_if_due()
            columns = phase.iterate()
            if columns is None:
                if not (phase.iterations or self._phases_done):
                    raise self._too_small(self.budget.amount - self._available, self._learner.problem.horizon)
                break
            self._fit_phase_to_episodes()
            if not self._report(reporter, columns):
                return True
        return False

    def _report(self, reporter: Reporter, columns: Row) -> bool:
        """Report an iteration. If the callback changes what was judged, an earlier certificate is void."""
        if self._best is None or not reporter.has_callback:
            return reporter.report(columns)
        problem = self._sampler.problem
        watched = [
            self._sampler.factory.env,
            problem.controller and problem.controller.source,
            problem.constraints,
        ]
        before = fingerprint.state_digest(watched)
        goes_on = reporter.report(columns)
        if fingerprint.state_digest(watched) != before:
            self._best = None
        return goes_on

    def _select(self) -> list[Candidate]:
        """Return the policies to try, best first. The controller as given leads unless it is beaten."""
        policy, validation = self._phase.select()
        trained = Candidate(self._deploy(policy), validation)
        self._learner.sampler.release()
        problem = self._sampler.problem
        if problem.controller is None:
            return [trained]

        original = ControllerPolicy(problem.controller, problem.action_space)
        gain = self._compare(trained.policy, original)
        trained = replace(trained, improvement=gain)
        if not gain.episodes:
            return [Candidate(original, None, gain.of_controller())]
        values = np.reshape(list(gain.controller_values.values()), (-1, gain.episodes))
        report = selection.summarise(self._sampler, float(gain.controller_rewards.mean()), values, 0)
        controller = Candidate(original, report if problem.constraints else None, gain.of_controller())
        return in_order_of_merit(trained, controller, problem, will_certify=self._certifier is not None)

    def _compare(self, policy: Policy, controller: Policy) -> Improvement:
        budget, length = self.budget, self._phase.length or self._phase.likely_length()
        amount = min(self._comparison_amount(self._available, length), budget.remaining)
        pairs = int(np.clip(budget.affordable_episodes(amount, length) // 2, 0, _MOST_PAIRS))
        confidence = 0.95 if self._certifier is None else self._certifier.confidence
        with budget.stopping_at(min(budget.spent + 2 * amount, budget.amount)):
            return improvement.compare(policy, controller, self._sampler, self._learner, pairs, confidence)

    def _certify(self, candidates: list[Candidate], certifier: Certifier, stopped: bool) -> list[Candidate]:
        """Attempt a certificate for each candidate in turn, until one has it. Return those tried."""
        budget = self.budget
        tried: list[Candidate] = []
        waiting = list(candidates)

        def can_train_on() -> bool:
            return not stopped and self._next_phase() is not None

        def can_try_the_next() -> bool:
            affordable = budget.affordable_episodes(budget.remaining, self._length)
            # The controller has been beaten, so a more careful winner comes first, provided
            # that the controller can still get its certificate after that.
            can_wait = affordable >= _FALLBACK_MULTIPLE * certifier.flawless_episodes()
            if waiting and waiting[0].is_controller and can_wait and can_train_on():
                return False
            return bool(waiting) and affordable >= certifier.flawless_episodes()

        def gives_up(is_over: bool) -> bool:
            """Say whether a hopeless attempt should leave the rest of the budget to something else."""
            if tried[-1].is_controller and not is_over:
                return False  # It seems to keep the limits, and nothing has beaten it.
            return can_try_the_next() or can_train_on()

        while not tried or can_try_the_next():
            tried.append(waiting.pop(0))
            seed = int(self._learner.rng.integers(2**53))
            result = certifier.attempt(tried[-1].policy, budget, self._phase.likely_length(), seed, gives_up)
            tried[-1] = tried[-1].with_certificate(result)
            if result is None or result.certified or result.doubts:
                break
            if tried[-1].is_controller and result.within_limit:
                break
        return tried

    # The split of the budget

    def start(self, trial_costs: list[float]) -> None:
        """Plan the first phase.

        Args:
            trial_costs: The cost of each step that making the agent took. This budget pays for them.

        Raises:
            BudgetError: The budget is too small. The message names the least that would do.
        """
        length = None
        if self._certifier is not None:
            length = self._certifier.try_out(self._deploy(self._learner.policy()))
        self._measured_length = length
        counter = self._sampler.counter
        counter.timesteps += len(trial_costs)
        phase = self._plan_phase(self.budget.amount - self.budget.spent, length)
        if phase is None:
            error = self._too_small(self.budget.spent, None)
            counter.timesteps -= len(trial_costs)
            raise error
        counter.cost += sum(trial_costs)
        self._set_phase(phase)

    @property
    def _length(self) -> float:
        return self._phase.length or self._learner.problem.horizon

    @property
    def _available(self) -> float:
        """What was left of the budget when the present phase began."""
        return self.budget.amount - (self.budget.spent - self._phase.budget.spent)

    def _comparison_amount(self, available: float, length: float) -> float:
        if self._sampler.problem.controller is None:
            return 0.0
        per_pair = 2 * self.budget.per_episode(length)
        amount = max(_COMPARISON_SHARE * available, _LEAST_PAIRS * per_pair)
        return min(amount, _MOST_PAIRS * per_pair) if per_pair else amount

    def _split(self, available: float, length: float | None) -> tuple[float, float]:
        """Return a phase's amount, less what must follow it, and the growth for its tightened limits."""
        problem = self._learner.problem
        length = length or (problem.horizon if problem.has_time_limit else 1)
        amount, growth = available - self._comparison_amount(available, length), 0.0
        if self._certifier is not None:
            reserve, growth = self._certifier.reserve(self.budget, available, length, not self._phases_done)
            amount -= reserve
        return amount if self.budget.unit == "seconds" else math.floor(amount), growth

    def _new_phase(self, budget: Budget, growth: float, length: float | None) -> Phase:
        # An agent that heeds no limit can still be certified against the environment's.
        tightens = self._certifier is not None and self._learner.problem.constraints
        tightened = self._certifier.tightened_limits(growth) if tightens else None  # type: ignore[union-attr]
        return Phase(
            self._learner, self._settings, budget, tightened, length, _LATE_START if self._phases_done else 0
        )

    def _plan_phase(
        self, available: float, length: float | None, longest: float | None = None
    ) -> Phase | None:
        """Return a phase that leaves enough for what follows it, or None if not one iteration would fit."""
        if available <= 0:
            return None
        amount, growth = self._split(available, length)
        if amount <= 0:
            return None
        phase = self._new_phase(Budget(self.budget.unit, amount, self._sampler.counter), growth, length)
        return phase if phase.can_iterate(longest) else None

    def _set_phase(self, phase: Phase) -> None:
        self._phase = phase
        self._has_begun = False

    def _fit_phase_to_episodes(self) -> None:
        """Resize the phase: a certificate needs episodes, whose length changes as the policy learns."""
        phase = self._phase
        if self.budget.unit != "timesteps" or phase.length is None:
            return
        amount, growth = self._split(self._available, phase.length)
        if abs(amount - phase.budget.amount) > _RESIZE_SHARE * self._available:
            phase.resize(max(amount, phase.budget.spent))
        if phase.tightened is not None:
            phase.tightened = replace(phase.tightened, growth=growth)

    def _next_phase(self) -> Phase | None:
        if self._phases_done >= _MOST_PHASES or not self._learner.problem.constraints:
            return None
        return self._plan_phase(self.budget.remaining, self._length)

    def _start_next_phase(self, latest: Candidate) -> bool:
        """Use what is left: to aim further inside after a failure, or to improve on a certified policy."""
        assert self._certifier is not None
        budget, result = self.budget, latest.certificate
        if result is None or result.doubts or self._phase.tightened is None:
            return False
        if result.certified:
            if self._sampler.factory.native:  # Its steps cost next to nothing. The user waits for time.
                return False
            least_share, multiple = _WORTH_GOING_ON
            affordable = budget.affordable_episodes(budget.remaining, result.mean_length)
            if budget.remaining < least_share * budget.amount or affordable < multiple * result.episodes:
                return False
        elif not latest.is_controller:
            self._certifier.tighten_further(result, self._phase.tightened)
        if (phase := self._next_phase()) is not None:
            self._set_phase(phase)
        return phase is not None

    def _too_small(self, before: float, longest: float | None) -> BudgetError:
        """Return the refusal of this budget, of which ``before`` was spent before the first phase."""
        budget, problem = self.budget, self._learner.problem
        if budget.unit == "seconds":
            return BudgetError(f"total_seconds={budget.amount:g} is too small to train.")
        # Episodes of unknown length may run to the cap, and the budget that is named must work.
        longest = longest or (None if self._measured_length else problem.horizon)
        least = least_amount(
            lambda amount: self._plan_phase(amount - before, self._measured_length, longest) is not None,
            budget.amount,
        )
        message = f"total_{budget.unit}={budget.amount:.0f} is too small for one iteration."
        if self._certifier is not None:
            message = (
                f"total_{budget.unit}={budget.amount:.0f} is too small to train and to certify. A "
                f"certificate alone takes at least {self._certifier.flawless_episodes():,} episodes, and "
                "often several times that."
            )
        return BudgetError(message if least is None else f"{message} The least is {least}.")

    # Saving

    def state(self) -> dict[str, Any]:
        """Return all that :meth:`restore` needs, as arrays and JSON values."""
        tightened = self._phase.tightened
        return {
            **self.budget.state(),
            "phase": self._phase.state(),
            "phases_done": self._phases_done,
            "growth": 0.0 if tightened is None else tightened.growth,
            "certifier": None if self._certifier is None else self._certifier.state(),
            "best": None if self._best is None else self._best.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a :meth:`state`, in place of :meth:`start`."""
        problem = self._sampler.problem
        if self._certifier is not None:
            self._certifier.restore(state["certifier"])
        if state["best"] is not None:
            self._best = Candidate.from_state(
                state["best"],
                lambda stored: decode_policy(
                    stored, problem.observation_space, problem.action_space
                ).with_user_code(problem.controller),
            )
        self._phases_done = state["phases_done"]
        budget = Budget.from_state(state["phase"], self._sampler.counter)
        self._phase = self._new_phase(budget, state["growth"], None)
        self._phase.restore(state["phase"])
        self._measured_length = self._phase.length
        self._has_begun = True

    def infeasible_message(self, returned: Candidate) -> str | None:
        """Return why the policy cannot be taken to keep its limits, if it cannot."""
        if self._certifier is None:
            return selection.infeasible_message(returned.validation, self._learner.sampler)
        result = returned.certificate
        if result is None:
            return "No certified policy: the budget left no episodes for a certificate. Give a larger one."
        if result.certified:
            return None
        figures = ", ".join(
            f"{name} {each.estimate:.4g} against a limit of {each.limit:g}"
            for name, each in result.constraints.items()
        )
        advice = "" if result.doubts else " Give a larger budget, or check that the limits can be kept."
        return f"No certified policy. The last candidate is {result.verdict} ({figures}).{advice}"
