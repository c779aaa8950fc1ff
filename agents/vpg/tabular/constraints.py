"""Constraints on a table: the Lagrangian, its multipliers, and critics for a chance or a CVaR.

A chance and a CVaR become step costs through :meth:`Constraint.step_costs`. Those depend on the episode's
total so far, which the state does not tell. A model of the task's own states would therefore blame the step
that crosses a threshold, and none that led there. So their model counts transitions between pairs of a state
and a level of the total.

A CVaR's step costs take a value at risk no higher than its limit. Every policy that keeps the limit has such
a value, and one whose whole tail lies on the greatest total would otherwise have no gradient.
"""

from typing import ClassVar

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.learning.costs import Excess
from agents.learning.multipliers import Multipliers
from agents.learning.statistics import safe_divisor
from agents.rollouts.constraints import Chance, CVaR, Mean
from agents.rollouts.problem import CMDP
from agents.vpg.occupancy import PseudoReward
from agents.vpg.settings import MEMORY, TableSettings
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.critics import MonteCarloCritic, TableTransitions, make_critic, merge_counts
from agents.vpg.tabular.table import TableIndex

_EDGES = np.sinh(np.arange(-48, 49) / 12)
"""Between levels, about the threshold or the limit and in units of it: 1/12 apart there, and out to 27."""
_LEVELS = len(_EDGES) + 1


class Lagrangian(Stateful):
    """``V(theta; z) - multipliers @ costs``. One critic serves the objective and every limit on a mean."""

    saved: ClassVar[Declaration] = {"critic": "critic", "risks": "_risks"}

    def __init__(self, settings: TableSettings, index: TableIndex, problem: CMDP, gamma: float) -> None:
        self._constraints = problem.constraints
        self._gamma = gamma
        self._mean_discounts: dict[str, float] = {}
        self.critic = make_critic(settings, index, problem.horizon)
        self._risks: dict[str, ModelRisk | MonteCarloRisk] = {}
        for name, constraint in problem.constraints.items():
            if callable(constraint.of):
                raise ValueError(
                    f"VPG keeps limits on a cost's total, and the constraint {name!r} is on a function of "
                    "the trajectory. Use CCE, or report the value as a cost with safe_envs.CMDPWrapper."
                )
            if isinstance(constraint, Mean):
                self._mean_discounts[name] = problem.discount(name)
            elif settings.has_model:
                self._risks[name] = ModelRisk(constraint, problem.discount(name), index, problem.horizon)
            else:
                critic = MonteCarloCritic(settings, index)
                self._risks[name] = MonteCarloRisk(constraint, problem.discount(name), critic)

    def observe(self, steps: EpisodeSteps, policy: np.ndarray) -> None:
        """Show every critic a batch that ``policy``, (states, actions), played."""
        for critic in (self.critic, *self._risks.values()):
            critic.observe(steps, policy)

    def evaluate(self, policy: np.ndarray) -> np.ndarray:
        """Evaluate this policy with every critic. Returns the estimate of what each limit bounds."""
        for critic in (self.critic, *self._risks.values()):
            critic.evaluate(policy)
        values = {name: risk.value for name, risk in self._risks.items()}
        occupancies = {gamma: self.critic.occupancy(gamma) for gamma in set(self._mean_discounts.values())}
        for name, gamma in self._mean_discounts.items():
            values[name] = occupancies[gamma].costs[str(self._constraints[name].of)]
        return np.array([values[name] for name in self._constraints])

    def gradient(self, z: PseudoReward, multipliers: np.ndarray) -> np.ndarray:
        """Return the gradient by the policy's probabilities, (states, actions)."""
        by_name = dict(zip(self._constraints, multipliers, strict=True))
        # Totals that have the same discount add up to one reward, and share one sweep.
        by_discount = {self._gamma: z}
        for name, gamma in self._mean_discounts.items():
            penalty = PseudoReward(costs={str(self._constraints[name].of): -by_name[name]})
            by_discount[gamma] = by_discount.get(gamma, PseudoReward()) + penalty
        gradient = sum(self.critic.gradient(reward, gamma) for gamma, reward in by_discount.items())
        return np.asarray(
            gradient - sum(by_name[name] * risk.gradient() for name, risk in self._risks.items())
        )


class TableMultipliers(Stateful):
    """The multipliers in the objective's units: 1 is the ratio of its deviation to that of a limit's term."""

    saved: ClassVar[Declaration] = {"control": "_control", "variance": "_variance"}

    def __init__(self, problem: CMDP) -> None:
        self._control = Multipliers(len(problem.constraints), smoothing=1)  # a model's estimate has no noise
        self._limits = problem.limits
        self._variance: float | None = None

    def observe(self, objective: np.ndarray, terms: np.ndarray) -> None:
        """Update the objective's variance from each episode's pseudo-reward, and :meth:`CMDP.terms`."""
        variance = float(objective.var())
        earlier = variance if self._variance is None else self._variance
        if (terms.mean(axis=1) > self._limits).any():
            # Outside a limit the returns vary ever less, and the multiplier would shrink with them.
            variance = max(variance, earlier)
        self._variance = MEMORY * earlier + (1 - MEMORY) * variance

    def update(self, excess: Excess) -> np.ndarray:
        """Return the next multipliers."""
        units = np.maximum(safe_divisor(np.append(np.sqrt(self._variance or 0), excess.deviation)), 1e-9)
        return self._control.control(excess) * units[0] / units[1:]


def _discounted_costs(steps: EpisodeSteps, constraint: Chance | CVaR, gamma: float) -> np.ndarray:
    return steps.discounts(gamma) * steps.costs[str(constraint.of)]


class MonteCarloRisk(Stateful):
    """Estimates a chance or a CVaR, and its gradient, from the latest batch alone."""

    saved: ClassVar[Declaration] = {"critic": "_critic"}

    def __init__(self, constraint: Chance | CVaR, gamma: float, critic: MonteCarloCritic) -> None:
        self._constraint = constraint
        self._gamma = gamma
        self._critic = critic

    def observe(self, steps: EpisodeSteps, policy: np.ndarray) -> None:
        constraint = self._constraint
        costs = _discounted_costs(steps, constraint, self._gamma)
        totals = steps.totals(costs, 1.0)
        self.value = float(constraint.terms(totals).mean())
        totals_before, _ = steps.running_totals(costs)
        self._step_costs = constraint.step_costs(totals_before, costs, constraint.pivot(totals))
        self._critic.observe(steps, policy)

    def evaluate(self, policy: np.ndarray) -> None:
        """Do nothing: sampled returns are those of the policy that played them."""

    def gradient(self) -> np.ndarray:
        return self._critic.gradient_of_total(self._step_costs, 1.0)


class ModelRisk(Stateful):
    """Computes a chance or a CVaR in a counted model whose nodes are ``level * (states + 1) + state``.

    The extra state is where a terminated episode rests. A level stands for the mean of the totals seen in
    it, so the model is exact in the limit where no two possible totals share one, as with small whole costs.
    """

    saved: ClassVar[Declaration] = {"unit": "_unit", "starts": "_starts", "level_sums": "_level_sums"}
    resizable: ClassVar[Declaration] = {"keys": "_keys", "counts": "_counts"}

    def __init__(self, constraint: Chance | CVaR, gamma: float, index: TableIndex, horizon: int) -> None:
        self._constraint = constraint
        self._gamma = gamma
        self._index = index
        self._horizon = horizon
        self._centre = constraint.edge
        self._unit = 0.0  # of the levels; the first batch sets it
        self._starts = np.zeros(index.shape[0])
        self._level_sums = np.zeros((2, _LEVELS))  # of the totals seen, and their number
        self._keys = np.zeros(0, dtype=np.int64)  # (node * actions + action) * nodes + next node
        self._counts: np.ndarray = np.zeros(0)

    def observe(self, steps: EpisodeSteps, policy: np.ndarray) -> None:
        """Count a batch's starts and its transitions between nodes."""
        n_states, n_actions = self._index.shape
        states = self._index.states(steps)
        costs = _discounted_costs(steps, self._constraint, self._gamma)
        if not self._unit:
            self._unit = float(max(abs(self._centre), np.abs(costs).max())) or 1.0
        edges = self._centre + self._unit * _EDGES
        totals = np.array(steps.running_totals(costs))
        levels = np.searchsorted(edges, totals)
        self._level_sums[0] += np.bincount(levels.ravel(), totals.ravel(), _LEVELS)
        self._level_sums[1] += np.bincount(levels.ravel(), minlength=_LEVELS)
        self._starts += np.bincount(states[: steps.episodes], minlength=n_states)

        width = n_states + 1
        before, after = levels
        pairs = (before * width + states) * n_actions + steps.take(steps.batch.raw_actions)
        next_nodes = after * width + np.where(steps.terminal, n_states, self._index.states(steps, later=1))
        keys = pairs * (_LEVELS * width) + next_nodes
        self._keys, self._counts = merge_counts(self._keys, self._counts, keys)
        self._build_model(edges)

    def _build_model(self, edges: np.ndarray) -> None:
        """Turn the counts into a model of the nodes seen so far."""
        n_states, n_actions = self._index.shape
        pairs, next_nodes = np.divmod(self._keys, _LEVELS * (n_states + 1))
        nodes = np.union1d(pairs // n_actions, next_nodes)
        pairs = np.searchsorted(nodes, pairs // n_actions) * n_actions + pairs % n_actions
        probabilities = self._counts / np.bincount(pairs, self._counts)[pairs]
        self._transitions = TableTransitions(pairs, np.searchsorted(nodes, next_nodes), probabilities)
        self._levels, self._states = np.divmod(nodes, n_states + 1)
        at_zero_cost = self._levels == np.searchsorted(edges, 0.0)
        starts = np.where(at_zero_cost, np.append(self._starts, 0)[self._states], 0)
        self._start = starts / starts.sum()
        sums, counts = self._level_sums
        # Rounding must not lift the mean of totals that equal a threshold over it.
        self._totals = np.minimum(sums / np.maximum(counts, 1), np.append(edges, np.inf))

    def evaluate(self, policy: np.ndarray) -> None:
        """Make ``value`` and :meth:`gradient` those of this policy, (states, actions)."""
        n_actions = policy.shape[1]
        self._policy = np.vstack([policy, np.zeros(n_actions)])[self._states]
        self._visits = self._transitions.visits(self._start, self._policy, self._horizon)
        pairs, next_nodes, probabilities = self._transitions
        flows = (self._visits.sum(axis=0)[:, None] * self._policy).ravel()[pairs] * probabilities
        before, after = self._levels[pairs // n_actions], self._levels[next_nodes]
        # The distribution of the final total: what starts at a level or enters it, less what leaves it.
        final = np.bincount(self._levels, self._start, _LEVELS)
        final += np.bincount(after, flows, _LEVELS) - np.bincount(before, flows, _LEVELS)

        constraint = self._constraint
        if isinstance(constraint, CVaR):
            value_at_risk = self._totals[np.argmax(final.cumsum() >= max(1 - constraint.tail, 1e-9))]
            self.value = float(final @ constraint.terms(self._totals, value_at_risk))
        else:
            value_at_risk = 0.0
            self.value = float(final @ constraint.terms(self._totals))
        from_zero = constraint.step_costs(np.zeros(_LEVELS), self._totals, min(value_at_risk, self._centre))
        expected = probabilities * (from_zero[after] - from_zero[before])
        self._step_costs = np.bincount(pairs, expected, self._policy.size).reshape(self._policy.shape)

    def gradient(self) -> np.ndarray:
        """Return the gradient by the table: the sum over the levels, since the policy does not see them."""
        n_states, n_actions = self._index.shape
        by_node = self._transitions.gradient(self._visits, self._policy, self._step_costs, 1.0)
        by_state = np.zeros((n_states + 1, n_actions))
        np.add.at(by_state, self._states, by_node)
        return by_state[:-1]
