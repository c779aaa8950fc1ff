"""Estimate occupancies and action values on a finite task: from sampled returns, or in a counted model.

A critic observes batches and evaluates a policy. It then gives that policy's occupancy, and
``visits(s) * Q(s, a; z)``. The latter is the gradient of V(theta; z) by the policy's table (3.2), up to a
constant in each state that no parametrization sees.
"""

from typing import ClassVar, NamedTuple

import numpy as np

from agents.base.state import Declaration, Stateful
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.settings import MEMORY, TableSettings
from agents.vpg.steps import EpisodeSteps
from agents.vpg.tabular.table import TableIndex


class MonteCarloCritic(Stateful):
    """Takes Q to be the return that followed each step of the latest batch. With no baseline: REINFORCE."""

    saved: ClassVar[Declaration] = {"returns": "_return_sums"}

    def __init__(self, settings: TableSettings, index: TableIndex) -> None:
        self._settings = settings
        self._index = index
        # For each discount, (2, states): the weighted sum of earlier returns, and the sum of the weights.
        self._return_sums: dict[str, np.ndarray] = {}

    def observe(self, steps: EpisodeSteps, policy: np.ndarray) -> None:
        """Keep a batch that ``policy``, (states, actions), played."""
        self._steps = steps
        self._pairs = self._index.pairs(steps)
        self._probabilities = policy.ravel()[self._pairs]

    def evaluate(self, policy: np.ndarray) -> None:
        """Do nothing: sampled returns are those of the policy that played them."""

    def occupancy(self, gamma: float) -> Occupancy:
        return self._steps.occupancy(self._index.measure(self._steps, gamma), gamma)

    def gradient(self, z: PseudoReward, gamma: float) -> np.ndarray:
        steps = self._steps
        rewards = z.combine(self._index.rewards(steps, z.table), steps.rewards, steps.costs)
        return self.gradient_of_total(rewards, gamma)

    def gradient_of_total(self, rewards: np.ndarray, gamma: float) -> np.ndarray:
        """Sum ``gamma ** t * return / probability`` at each pair, given a reward for each step."""
        returns = self._steps.returns_to_go(rewards, gamma)
        weights = self._steps.discounts(gamma) / self._steps.episodes
        if self._settings.baseline:
            returns = returns - self._baselines(returns, weights, gamma)
        return self._index.sum_by_pair(self._pairs, weights * returns / self._probabilities)

    def _baselines(self, returns: np.ndarray, weights: np.ndarray, gamma: float) -> np.ndarray:
        """Return each step's baseline. It comes from earlier batches alone, so it adds no bias."""
        n_states, n_actions = self._index.shape
        states = self._pairs // n_actions
        earlier = self._return_sums.get(repr(gamma), np.zeros((2, n_states)))
        latest = [np.bincount(states, weights * returns, n_states), np.bincount(states, weights, n_states)]
        self._return_sums[repr(gamma)] = MEMORY * earlier + latest
        sums, total_weights = earlier
        return (sums / np.maximum(total_weights, 1e-300))[states]


class TableTransitions(NamedTuple):
    """A sparse transition matrix, with one entry in each array for each transition that was seen."""

    pairs: np.ndarray
    next_states: np.ndarray
    probabilities: np.ndarray

    def visits(self, start: np.ndarray, policy: np.ndarray, horizon: int) -> np.ndarray:
        """Return the probability of acting in each state at each time, (horizon, states)."""
        from agents.vpg.kernels import visit_sweep

        return visit_sweep(start, policy, *self, horizon)

    def gradient(
        self, visits: np.ndarray, policy: np.ndarray, rewards: np.ndarray, gamma: float
    ) -> np.ndarray:
        """Return the sum over time of ``gamma ** t * visits[t, s] * Q[t, s, a]``, (states, actions)."""
        from agents.vpg.kernels import value_sweep

        return value_sweep(visits, policy, *self, rewards, gamma)


def merge_counts(keys: np.ndarray, counts: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the ``new`` keys too. Returns the distinct keys in order, and how often each was seen."""
    new, new_counts = np.unique(new, return_counts=True)
    keys, places = np.unique(np.concatenate([keys, new]), return_inverse=True)
    return keys, np.bincount(places, np.concatenate([counts, new_counts]))


class ModelCritic(Stateful):
    """Computes exact values in the model that counts every transition so far (certainty equivalence).

    These are the values to which batch TD(0) converges. A transition is as good under one policy as under
    another, so none is ever discarded. Values depend on the time left, which makes them totals up to the
    horizon. Sweeping the same transitions forwards gives the occupancy.
    """

    saved: ClassVar[Declaration] = {
        "starts": "_starts",
        "tries": "_pair_counts",
        "rewards": "_reward_sums",
        "costs": "_cost_sums",
    }
    resizable: ClassVar[Declaration] = {"keys": "_keys", "counts": "_counts"}

    def __init__(self, index: TableIndex, horizon: int) -> None:
        self._index = index
        self._horizon = horizon
        self._starts = np.zeros(index.shape[0])
        self._pair_counts = np.zeros(index.shape)
        self._reward_sums = np.zeros(index.shape)
        self._cost_sums: dict[str, np.ndarray] = {}
        self._keys = np.zeros(0, dtype=np.int64)  # pair * states + next state, in order
        self._counts: np.ndarray = np.zeros(0)
        self._discounts: dict[float, np.ndarray] = {}

    def observe(self, steps: EpisodeSteps, policy: np.ndarray) -> None:
        """Count a batch's starts, transitions, rewards and costs."""
        index = self._index
        n_states, n_actions = index.shape
        pairs = index.pairs(steps)
        first_states = pairs[: steps.episodes] // n_actions
        self._starts = self._starts + np.bincount(first_states, minlength=n_states)
        self._pair_counts = self._pair_counts + index.sum_by_pair(pairs, None)
        self._reward_sums = self._reward_sums + index.sum_by_pair(pairs, steps.rewards)
        for name, cost in steps.costs.items():
            self._cost_sums[name] = self._cost_sums.get(name, 0.0) + index.sum_by_pair(pairs, cost)
        keys = (pairs * n_states + index.states(steps, later=1))[~steps.terminal]
        self._keys, self._counts = merge_counts(self._keys, self._counts, keys)
        self._build_model()

    def _build_model(self) -> None:
        """Turn the counts into a model of the states seen so far, which on a large task are few."""
        n_states, n_actions = self._index.shape
        pairs, next_states = np.divmod(self._keys, n_states)
        states, actions = np.divmod(pairs, n_actions)
        self._seen = np.union1d(np.flatnonzero(self._pair_counts.any(axis=1)), next_states)
        self._transitions = TableTransitions(
            np.searchsorted(self._seen, states) * n_actions + actions,
            np.searchsorted(self._seen, next_states),
            self._counts / self._pair_counts.ravel()[pairs],
        )
        counts = np.maximum(self._pair_counts[self._seen], 1)
        self._mean_rewards = self._reward_sums[self._seen] / counts
        self._mean_costs = {name: cost[self._seen] / counts for name, cost in self._cost_sums.items()}

    def evaluate(self, policy: np.ndarray) -> None:
        """Make :meth:`occupancy` and :meth:`gradient` those of this policy, (states, actions)."""
        self._policy = policy[self._seen]
        start = self._starts[self._seen] / self._starts.sum()
        self._visits = self._transitions.visits(start, self._policy, self._horizon)

    def _over_all_states(self, rows: np.ndarray) -> np.ndarray:
        full = np.zeros(self._index.shape)
        full[self._seen] = rows
        return full

    def occupancy(self, gamma: float) -> Occupancy:
        if gamma not in self._discounts:
            self._discounts[gamma] = gamma ** np.arange(self._horizon)
        measure = (self._discounts[gamma] @ self._visits)[:, None] * self._policy
        costs = {name: float(np.vdot(measure, cost)) for name, cost in self._mean_costs.items()}
        reward = float(np.vdot(measure, self._mean_rewards))
        return Occupancy(self._over_all_states(measure), gamma, reward, costs, self._horizon)

    def gradient(self, z: PseudoReward, gamma: float) -> np.ndarray:
        from_table = np.asarray(z.table)[self._seen] if np.ndim(z.table) else z.table
        rewards = z.combine(from_table, self._mean_rewards, self._mean_costs)
        return self._over_all_states(self._transitions.gradient(self._visits, self._policy, rewards, gamma))


def make_critic(settings: TableSettings, index: TableIndex, horizon: int) -> MonteCarloCritic | ModelCritic:
    """Make the critic that the settings name."""
    return ModelCritic(index, horizon) if settings.has_model else MonteCarloCritic(settings, index)
