"""How one budget is split between training, the frontier, the comparison and the certificate."""

import math

import numpy as np

from agents.evaluation.ranges import term_ranges
from agents.learning.learner import Learner, Plan, TightenedLimits
from agents.learning.settings import Settings
from agents.training.budget import Budget, BudgetError, least_amount
from agents.training.candidates import Candidate
from agents.training.certification import Certifier
from agents.training.comparison import MOST_PAIRS, PAIRS
from agents.training.prospects import LIKELY, Terms

_LEAST_VALIDATION = 10
"""In episodes."""
_MOST_VALIDATION = 0.2
"""What training leaves unspent goes to the frontier, until that has this share of the budget."""
_SELECT_SHARE = 0.3
"""The frontier's share in a call of ``select`` that is to end in a certificate."""
_WINNERS_SHARE = 0.3
"""About the share of the frontier's episodes that its best policy plays."""
_COMPARISON_SHARE = 0.15
_LEAST_PAIRS = 16
"""Comparisons get between a third of that share and all of it, unless it holds fewer pairs than this."""
_REPLAY_SHARES = (0.2, 0.05)
"""An earlier certificate is played again whole if it takes under the first share, or else for the second."""
_LENGTH_ALLOWANCE = 1.5
"""Episodes may grow as the policy learns, so a budget allows for so many times their latest length."""
_EPISODES_IF_UNKNOWN = 50_000
"""The episodes that a budget of seconds is taken to hold."""


class Split:
    """Works out the shares anew whenever it is asked, since they change with the length of episodes.

    Attributes:
        length: The mean length of an episode, if it has been measured.
        before: What was spent before training began.
    """

    def __init__(
        self,
        learner: Learner,
        settings: Settings,
        budget: Budget,
        certifier: Certifier | None,
        has_controller: bool,
    ) -> None:
        problem = learner.problem
        self.length: float | None = None
        self.before = 0.0
        self._learner = learner
        self._budget = budget
        self._certifier = certifier
        self._validation = settings.validation if problem.constraints else 0.0
        self._safety = settings.safety if certifier is None else min(settings.safety, LIKELY)
        self.has_choice = bool(self._validation and settings.snapshots)
        self._has_controller = has_controller
        self._opponents = self._certified_episodes = 0
        # With no time limit the cap says little of how long episodes are, so it binds nothing in advance.
        self._sure_length = problem.horizon if problem.has_time_limit else 1
        ranges = term_ranges(problem, learner.sampler.factory.env).values()
        self._lows = tuple(-math.inf if bounds is None else bounds[0] for bounds in ranges)

    def expect(self, earlier: Candidate | None) -> None:
        """Keep episodes for the incumbent: to play its certificate again, and to be compared."""
        if earlier is not None and earlier.certificate is not None:
            self._certified_episodes = earlier.certificate.episodes
        is_other = earlier is not None and not earlier.is_controller
        stands = is_other and (earlier.certificate or (earlier.validation and self._has_controller))  # type: ignore[union-attr]
        self._opponents = self._has_controller + bool(stands)

    def _episodes(self, amount: float) -> int:
        per_episode = self._budget.per_episode(self.length or self._sure_length)
        return max(int(amount // per_episode), 1) if per_episode else _EPISODES_IF_UNKNOWN

    def _replays(self, episodes: int) -> int:
        whole, part = (share * episodes for share in _REPLAY_SHARES)
        return self._certified_episodes if self._certified_episodes <= whole else math.ceil(part)

    @property
    def replays(self) -> int:
        """The episodes of an earlier certificate to play again."""
        budget = self._budget
        return self._replays(budget.affordable_episodes(budget.amount, self.length or self._sure_length))

    def _pairs(self, episodes: int) -> int:
        """Return the episodes for comparisons. A challenger's certificate serves as its side of the pairs."""
        each = 2 * PAIRS - (0 if self._certifier is None else min(self._certifier.flawless_episodes(), PAIRS))
        most = _COMPARISON_SHARE * episodes
        wanted = self._opponents * np.clip(most / 3, each, MOST_PAIRS)
        return self._opponents and int(max(min(wanted, most), 2 * _LEAST_PAIRS))

    def _shares(self, amount: float) -> tuple[float, float, TightenedLimits | None]:
        """Return the amount for the frontier, that for all which follows it, and the limits to train for."""
        episodes, tightened = self._episodes(amount), None
        share = (self._pairs(episodes) + self._replays(episodes)) / episodes
        if self._budget.unit == "seconds":
            share = _COMPARISON_SHARE * bool(self._opponents)
        if self._certifier is not None:
            reserve, tightened = self._certifier.reserve(episodes, self._learner.least_reserve)
            share += reserve
        least = _LEAST_VALIDATION * self._budget.per_episode(self._sure_length)
        return (
            self._validation and max(self._validation * (1 - share) * amount, least),
            share * amount,
            tightened,
        )

    def training_end(self, amount: float | None = None) -> float:
        """Return what the budget, or one of that amount, may have spent when training ends."""
        amount = self._budget.amount if amount is None else amount
        frontier, rest, _ = self._shares(max(amount - self.before, 1e-9))
        return amount - frontier - rest + 1e-6  # which absorbs rounding

    def plan(self, amount: float | None = None) -> Plan:
        """Return what the learner may know of its training."""
        problem, budget = self._learner.problem, self._budget
        frontier, _, tightened = self._shares(max((amount or budget.amount) - self.before, 1e-9))
        length, training = self.length or problem.horizon, max(self.training_end(amount) - self.before, 0)
        timesteps = episodes = None
        validation_episodes = self._validation * _EPISODES_IF_UNKNOWN
        if per_episode := budget.per_episode(length):
            timesteps = int(training / (per_episode / length))
            episodes = int(
                training // budget.per_episode(problem.horizon if problem.has_time_limit else length)
            )
            validation_episodes = frontier / per_episode
        margin = self._safety / math.sqrt(_WINNERS_SHARE * validation_episodes) if frontier else 0.0
        return Plan(
            episodes,
            margin,
            timesteps,
            budget.unit,
            self._lows,
            tightened if problem.constraints else None,
            None if self._learner.models_scenarios else self._learner.sampler.counter.balance,
        )

    def likely_length(self) -> float:
        """Return a generous guess at the next episodes' mean length."""
        horizon = self._learner.problem.horizon
        return self._sure_length if self.length is None else min(_LENGTH_ALLOWANCE * self.length, horizon)

    def _iteration(self, amount: float | None, length: float | None) -> float:
        """Return what the next iteration takes, if episodes last ``length`` steps or as long as is likely."""
        learner, budget, plan = self._learner, self._budget, self.plan(amount)
        if (steps := learner.iteration_steps(plan)) is None:
            return learner.iteration_episodes(plan) * budget.per_episode(length or self.likely_length())
        return (
            steps
            if budget.unit == "timesteps"
            else math.ceil(steps / (self.length or learner.problem.horizon))
        )

    def can_iterate(self, iterations: int) -> bool:
        """Return whether one more iteration fits after so many."""
        spent = self._budget.spent
        if self._budget.unit == "seconds":
            return not iterations or spent + (spent - self.before) / iterations <= self.training_end()
        return spent + self._iteration(None, None) <= self.training_end()

    def fits(self, amount: float, longest: float | None = None) -> bool:
        """Return whether a budget of that amount holds the first iteration, and all that must follow."""
        if self._budget.unit == "seconds":
            return amount > self.before
        return self.before + self._iteration(amount, longest) <= self.training_end(amount)

    def too_small(self, longest: float | None) -> BudgetError:
        """Return the refusal of this budget, with the least that would do."""
        budget = self._budget
        # Episodes of unknown length may run to the cap, and the budget that is named must work.
        longest = longest or (None if self.length else self._learner.problem.horizon)
        message = f"total_{budget.unit}={budget.amount:.10g} is too small for one iteration."
        if self._certifier is not None:
            message = (
                f"total_{budget.unit}={budget.amount:.10g} is too small to train and to certify. A "
                f"certificate alone takes at least {self._certifier.flawless_episodes():,} episodes, and "
                "often several times that."
            )
        least = (
            None if budget.unit == "seconds" else least_amount(lambda x: self.fits(x, longest), budget.amount)
        )
        return BudgetError(message if least is None else f"{message} The least is {least}.")

    def check_selection(self, can_finish: bool) -> None:
        """Refuse a call of ``select`` whose budget holds no frontier, or no new certificate that it needs."""
        budget, episodes = self._budget, _LEAST_VALIDATION
        if self._certifier is not None and not can_finish:
            episodes += self._certifier.flawless_episodes()
        least = math.ceil(self.before + episodes * budget.per_episode(self.length or self._sure_length))
        if budget.unit != "seconds" and budget.amount < least:
            raise BudgetError(
                f"total_{budget.unit}={budget.amount:.10g} is too small to choose again. The least is "
                f"{least}, and several times that chooses better."
            )

    def terms(self, has_trained: bool, was_stopped: bool, worst_reward: float) -> Terms:
        """Return what selection may spend. A callback that has stopped training wants to be done soon."""
        budget, length = self._budget, self.likely_length()
        frontier, rest, _ = self._shares(budget.amount - self.before)
        if not has_trained:
            frontier = budget.remaining - rest if self._certifier is None else _SELECT_SHARE * budget.amount
        elif frontier and not was_stopped:
            least = _LEAST_VALIDATION * budget.per_episode(length)
            frontier = max(
                frontier, min(max(least, _MOST_VALIDATION * budget.amount), budget.remaining - rest)
            )
        pairs = self._pairs(budget.affordable_episodes(budget.amount, self.length or length))
        return Terms(
            frontier, pairs, self.length or length, length, self._safety, worst_reward, climbs=not was_stopped
        )
