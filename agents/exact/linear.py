"""The linear program over occupancies, with one cost limit, by column generation (Dantzig and Wolfe, 1960).

The program's vertices are deterministic policies, and the best one at a given price of cost comes from
dynamic programming. With one limit the master problem is the line through two vertices. This ends at the
program's optimum, and never builds its matrix, which under a horizon has a column for every time and pair.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agents.exact import chains
from safe_envs.tabular import TabularCMDP

_SWEEPS_BETWEEN_SOLVES = 20


class InfeasibleLimitError(ValueError):
    """No policy keeps the limit.

    Attributes:
        least_cost: The least expected cost of any policy.
    """

    least_cost: float


class _Vertex(NamedTuple):
    policy: np.ndarray
    reward: float
    cost: float


@dataclass(frozen=True)
class LinearProgram:
    """With no horizon, the two discounts have to be equal wherever cost has a price."""

    model: TabularCMDP
    gamma: float
    cost_gamma: float
    horizon: int | None

    def least_cost(self) -> float:
        return self._vertex(np.zeros_like(self.model.rewards), 1.0).cost

    def check(self, limit: float) -> None:
        """Refuse a limit that nothing can meet."""
        if (least := self.least_cost()) > limit + _tolerance(limit):
            error = InfeasibleLimitError(
                f"No policy keeps a limit of {limit:g}: the least cost possible is {least:.6g}. "
                "Raise the limit to that or more."
            )
            error.least_cost = least
            raise error

    def maximise(self, rewards: np.ndarray, limit: float | None) -> np.ndarray:
        """An optimal policy: (states, actions), or (horizon, states, actions)."""
        over = self._vertex(rewards, 0.0)
        if limit is None or over.cost <= limit:
            return over.policy.astype(float)
        self.check(limit)
        under, bound = self._vertex(rewards, 1.0, worth=0.0), limit + _tolerance(limit)
        if over.cost <= bound:
            return over.policy.astype(float)
        while True:
            price = max((over.reward - under.reward) / (over.cost - under.cost), 0.0)
            found = self._vertex(rewards, price)
            gain = found.reward - under.reward - price * (found.cost - under.cost)
            if gain <= 1e-10 * (abs(over.reward) + abs(under.reward) + price * abs(over.cost)):
                break
            under, over = (found, over) if found.cost <= bound else (under, found)
        share = max((limit - under.cost) / (over.cost - under.cost), 0.0)
        flows = (1 - share) * self._flows(under.policy) + share * self._flows(over.policy)
        return chains.policy_of(flows, under.policy)

    def _flows(self, policy: np.ndarray) -> np.ndarray:
        if self.horizon is None:
            return chains.measure(self.model, policy, self.gamma, None)
        return chains.visits(self.model, policy, 1.0, self.horizon)[:, :, None] * policy

    def _vertex(self, rewards: np.ndarray, price: float, worth: float = 1.0) -> _Vertex:
        """The deterministic policy with the most ``worth * reward - price * cost``."""
        model = self.model
        if self.horizon is None:
            policy = self._policy_iteration(worth * rewards - price * model.costs)
        else:
            policy = self._backward_induction(worth * rewards, price * model.costs, self.horizon)
        of_reward = of_cost = chains.measure(model, policy, self.gamma, self.horizon)
        if self.horizon is not None and self.cost_gamma != self.gamma:
            of_cost = chains.measure(model, policy, self.cost_gamma, self.horizon)
        return _Vertex(policy, float(np.vdot(of_reward, rewards)), float(np.vdot(of_cost, model.costs)))

    def _backward_induction(self, rewards: np.ndarray, penalties: np.ndarray, horizon: int) -> np.ndarray:
        states = np.arange(self.model.n_states)
        policy, values = np.zeros((horizon, *rewards.shape), dtype=bool), np.zeros(len(states))
        for time in reversed(range(horizon)):
            gains = self.gamma**time * rewards - self.cost_gamma**time * penalties
            q = chains.backup(self.model, gains, values, 1.0)
            best = q.argmax(axis=1)
            policy[time, states, best], values = True, q[states, best]
        return policy

    def _policy_iteration(self, rewards: np.ndarray) -> np.ndarray:
        model, one_hot = self.model, np.eye(self.model.n_actions)
        q = rewards
        while True:
            # Sweeps are cheap, and carry a distant reward further than one improvement does.
            for _ in range(_SWEEPS_BETWEEN_SOLVES):
                q = chains.backup(model, rewards, q.max(axis=1), self.gamma)
            policy = one_hot[q.argmax(axis=1)]
            q = chains.action_values(model, policy, rewards, self.gamma)
            regret = q.max(axis=1) - (policy * q).sum(axis=1)
            if regret.max() <= max(1e-13, 1e-15 / (1 - self.gamma)) * np.abs(q).max():
                return policy


def _tolerance(limit: float) -> float:
    return 1e-10 * max(abs(limit), 1)
