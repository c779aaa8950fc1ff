"""Occupancies and action values on a finite task, from sampled steps alone.

A critic observes batches, follows a policy, and answers with that policy's occupancy and with
``visits(s) * Q(s, a; z)``. The latter is the gradient of V(theta; z) by the policy's table, up to a constant
in each state that no parametrization sees.
"""

from typing import Any

import numpy as np

from agents.core.problem import Problem
from agents.vpg.occupancy import Occupancy, PseudoReward
from agents.vpg.steps import Steps

MAX_TABLE_ENTRIES = 2**22
_BASELINE_MEMORY = 0.8


class Table:
    """The states and actions of a finite task, counted from 0, and the measure over them."""

    def __init__(self, problem: Problem) -> None:
        observations: Any = problem.observation_space
        actions: Any = problem.action_space
        self.shape, self.first_state = (int(observations.n), int(actions.n)), int(observations.start)
        self.size = self.shape[0] * self.shape[1]
        if self.size > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"A table of {self.shape[0]:,} states and {self.shape[1]:,} actions is past the limit of "
                f"{MAX_TABLE_ENTRIES:,} entries. Give the environment Box observations."
            )

    def states(self, steps: Steps, later: int = 0) -> np.ndarray:
        return steps.take(steps.rollouts.observations, later).astype(np.int64, copy=False) - self.first_state

    def pairs(self, steps: Steps) -> np.ndarray:
        return self.states(steps) * self.shape[1] + steps.take(steps.rollouts.raw_actions)

    def add_up(self, pairs: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(pairs, values, self.size).reshape(self.shape)

    def measure(self, steps: Steps, gamma: float) -> np.ndarray:
        return self.add_up(self.pairs(steps), steps.discounts(gamma)) / steps.episodes

    def pay(self, steps: Steps, table: Any) -> np.ndarray:
        """What a pseudo-reward's table pays at each step."""
        if np.ndim(table) == 0:
            return np.full(len(steps), table)
        return np.broadcast_to(table, self.shape).ravel()[self.pairs(steps)]


class MonteCarloCritic:
    """Q is the return that followed each step of the latest batch. With no baseline this is REINFORCE."""

    def __init__(self, table: Table, baseline: bool) -> None:
        self._table, self._baseline = table, baseline
        self._returns: dict[str, np.ndarray] = {}

    def observe(self, steps: Steps, policy: np.ndarray) -> None:
        self._steps, self._pairs = steps, self._table.pairs(steps)
        self._chances = policy.ravel()[self._pairs]

    def follow(self, policy: np.ndarray) -> None:
        """The batch speaks only for the policy that played it."""

    def occupancy(self, gamma: float) -> Occupancy:
        return self._steps.occupancy(self._table.measure(self._steps, gamma), gamma)

    def gradient(self, z: PseudoReward, gamma: float) -> np.ndarray:
        steps, table = self._steps, self._table
        returns = steps.tails(z.combine(table.pay(steps, z.table), steps.rewards, steps.costs), gamma)
        weights = steps.discounts(gamma) / steps.episodes
        if self._baseline:
            returns = returns - self._values(returns, weights, repr(gamma))
        return table.add_up(self._pairs, weights * returns / self._chances)

    def _values(self, returns: np.ndarray, weights: np.ndarray, key: str) -> np.ndarray:
        """Each step's baseline, from earlier batches alone so that it adds no bias."""
        count, actions = self._table.shape
        states = self._pairs // actions
        sums = self._returns.get(key, np.zeros((2, count)))
        news = [np.bincount(states, weights * returns, count), np.bincount(states, weights, count)]
        self._returns[key] = _BASELINE_MEMORY * sums + news
        return (sums[0] / np.maximum(sums[1], 1e-300))[states]

    def state(self) -> dict[str, Any]:
        return {"returns": dict(self._returns)}

    def restore(self, state: dict[str, Any]) -> None:
        self._returns = dict(state["returns"])


class TDCritic:
    """Batch temporal differences: the values whose TD errors cancel over every transition seen so far.

    A transition is as good under one policy as under another, so none is ever discarded, and equal ones are
    stored as a count. Values depend on the time left, which makes them totals up to the horizon. Sweeping
    the same transitions forwards gives the occupancy.
    """

    def __init__(self, table: Table, horizon: int) -> None:
        self._table, self._horizon = table, horizon
        self._starts = np.zeros(table.shape[0])
        self._tries, self._rewards = np.zeros(table.shape), np.zeros(table.shape)
        self._costs: dict[str, np.ndarray] = {}
        self._keys = np.zeros(0, dtype=np.int64)  # pair * states + following state, in order
        self._counts: np.ndarray = np.zeros(0)

    def observe(self, steps: Steps, policy: np.ndarray) -> None:
        table, pairs = self._table, self._table.pairs(steps)
        states, actions = table.shape
        self._starts = self._starts + np.bincount(pairs[: steps.episodes] // actions, minlength=states)
        self._tries = self._tries + table.add_up(pairs, None)
        self._rewards = self._rewards + table.add_up(pairs, steps.rewards)
        for name, cost in steps.costs.items():
            self._costs[name] = self._costs.get(name, 0.0) + table.add_up(pairs, cost)
        keys, counts = np.unique(
            (pairs * states + table.states(steps, 1))[~steps.terminal], return_counts=True
        )
        self._keys, places = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        self._counts = np.bincount(places, np.concatenate([self._counts, counts]))
        self._renumber()

    def _renumber(self) -> None:
        """Sweeps run over the states seen so far, which on a large task are few."""
        states, actions = self._table.shape
        pairs, targets = np.divmod(self._keys, states)
        self._seen = np.union1d(np.flatnonzero(self._tries.any(axis=1)), np.append(pairs // actions, targets))
        self._edges = (
            np.searchsorted(self._seen, pairs // actions) * actions + pairs % actions,
            np.searchsorted(self._seen, targets),
            self._counts / self._tries.ravel()[pairs],
        )
        tries = np.maximum(self._tries[self._seen], 1)
        self._mean_rewards = self._rewards[self._seen] / tries
        self._mean_costs = {name: cost[self._seen] / tries for name, cost in self._costs.items()}

    def follow(self, policy: np.ndarray) -> None:
        from agents.vpg.tabular.sweeps import visit_sweep

        self._policy = policy[self._seen]
        start = self._starts[self._seen] / self._starts.sum()
        self._visits = visit_sweep(start, self._policy, *self._edges, self._horizon)

    def _in_full(self, rows: np.ndarray) -> np.ndarray:
        full = np.zeros(self._table.shape)
        full[self._seen] = rows
        return full

    def occupancy(self, gamma: float) -> Occupancy:
        measure = (gamma ** np.arange(self._horizon) @ self._visits)[:, None] * self._policy
        costs = {name: float(np.vdot(measure, cost)) for name, cost in self._mean_costs.items()}
        reward = float(np.vdot(measure, self._mean_rewards))
        return Occupancy(self._in_full(measure), gamma, reward, costs, self._horizon)

    def gradient(self, z: PseudoReward, gamma: float) -> np.ndarray:
        from agents.vpg.tabular.sweeps import value_sweep

        table = z.table[self._seen] if np.ndim(z.table) else z.table
        rewards = z.combine(table, self._mean_rewards, self._mean_costs)
        return self._in_full(value_sweep(self._visits, self._policy, *self._edges, rewards, gamma))

    def state(self) -> dict[str, Any]:
        arrays = {
            name: getattr(self, f"_{name}") for name in ("starts", "tries", "rewards", "keys", "counts")
        }
        return {**arrays, "costs": dict(self._costs)}

    def restore(self, state: dict[str, Any]) -> None:
        self._starts = state["starts"].reshape(self._starts.shape)
        self._tries = state["tries"].reshape(self._table.shape)
        self._rewards = state["rewards"].reshape(self._table.shape)
        self._keys, self._counts, self._costs = state["keys"], state["counts"], dict(state["costs"])


def make_critic(kind: str, table: Table, horizon: int, baseline: bool) -> MonteCarloCritic | TDCritic:
    return TDCritic(table, horizon) if kind == "td" else MonteCarloCritic(table, baseline)
