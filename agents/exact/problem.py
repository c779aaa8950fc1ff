"""Exact values, gradients and optima of a finite CMDP with a concave utility."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import safe_envs
from agents.base import checks
from agents.exact import chains
from agents.exact.programs import LinearProgram, maximise_concave
from agents.policies.distributions import softmax
from agents.rollouts.problem import FROM_ENV, Default
from agents.simulators.envs import EnvFactory, EnvLike
from agents.vpg.occupancy import Occupancy
from agents.vpg.settings import PARAMETRIZATIONS, discount
from agents.vpg.tabular.table import TableLike, by_parameters, policy_table
from agents.vpg.utilities import Reward, UtilityLike, as_utility
from agents.vpg.utilities.base import project_to_simplex
from safe_envs.tabular import TabularCMDP

MAX_TIMED_ENTRIES = 2**26
"""The largest ``horizon * states * actions``."""
_NEGLIGIBLE_TAIL = 0.01
"""A time limit is dropped by default if the discount has fallen below this by then."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a policy achieves, exactly.

    Attributes:
        value: The utility; without one, the same as ``reward``.
        reward: The expected total reward, discounted by ``gamma``.
        cost: The expected total cost, discounted by ``cost_gamma``.
        limit: The limit on that cost, if there is one.
        policy: (states, actions). An optimum under a horizon depends on time: (horizon, states, actions).
    """

    value: float
    reward: float
    cost: float
    limit: float | None
    policy: np.ndarray
    occupancy: Occupancy

    @property
    def feasible(self) -> bool:
        """Whether the cost is within the limit, up to a solver's precision."""
        return self.limit is None or self.cost <= self.limit + 1e-6 * max(abs(self.limit), 1)


class Problem:
    """Evaluates and solves, from its model, the problem that ``VPG`` faces with the same arguments.

    A method's ``policy`` is an agent, an array of probabilities, or None for the uniform policy.

    Args:
        env: A lake or any environment with a ``P`` table, in any form that an agent takes; or a model.
        utility: The goal. The default is the task's reward.
        gamma: By default 0.95 with a utility; otherwise 1 under a horizon and 0.99 without.
        cost_limit: By default the environment's, but none with a utility.
        cost_gamma: The discount in the cost that the limit bounds.
        horizon: The most steps in an episode, or None. The default is the environment's time limit. That
            is dropped where one discount below 1 governs everything and has fallen under 1% by then.
    """

    def __init__(
        self,
        env: EnvLike | TabularCMDP,
        utility: UtilityLike | None = None,
        *,
        gamma: float | None = None,
        cost_limit: float | Default | None = FROM_ENV,
        cost_gamma: float = 1.0,
        horizon: int | Default | None = FROM_ENV,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.utility = Reward() if utility is None else as_utility(utility)
        self.cost_gamma = checks.number("cost_gamma", cost_gamma, above=0, at_most=1)
        task = _read_task(env, env_kwargs)
        self.model = task.model
        self.desc = task.lake_map
        time_limit = task.time_limit
        default_limit = task.cost_limit if utility is None else None
        limit = default_limit if cost_limit is FROM_ENV else cost_limit
        self.cost_limit = None if limit is None else checks.number("cost_limit", limit)
        self.horizon: int | None = time_limit
        if horizon is not FROM_ENV:
            self.horizon = None if horizon is None else checks.count("horizon", horizon)
        self.gamma = discount(gamma, has_utility=utility is not None, has_time_limit=self.horizon is not None)

        one_discount = self.gamma < 1 and (self.cost_limit is None or self.cost_gamma == self.gamma)
        if horizon is FROM_ENV and time_limit and one_discount and self.gamma**time_limit < _NEGLIGIBLE_TAIL:
            self.horizon = None
        self._cost_horizon = self.horizon or (time_limit if self.cost_gamma == 1 else None)
        endless_cost = self._cost_horizon is None and self.cost_gamma == 1 and self.model.costs.any()
        if (self.horizon is None and not one_discount) or endless_cost:
            raise ValueError(
                "With no horizon, gamma and cost_gamma must be equal and below 1, not "
                f"{self.gamma:g} and {self.cost_gamma:g}. Set them so, or give a horizon."
            )
        if self._cost_horizon and self._cost_horizon * self.model.rewards.size > MAX_TIMED_ENTRIES:
            raise ValueError(
                f"{self._cost_horizon:,} steps times {self.model.rewards.size:,} states and actions is past "
                f"the limit of {MAX_TIMED_ENTRIES:,}. Give a shorter horizon, or none and a discount."
            )
        self._program = LinearProgram(self.model, self.gamma, self.cost_gamma, self.horizon)

    def _table(self, policy: TableLike, timed: bool = True) -> np.ndarray:
        table = policy_table(policy, (self.model.n_states, self.model.n_actions), timed=timed)
        if table.ndim == 3 and len(table) != self.horizon:
            raise ValueError(f"The policy is for {len(table)} steps, but the horizon is {self.horizon}.")
        return table

    def occupancy(self, policy: TableLike = None) -> Occupancy:
        """Return the policy's discounted visits, reward and cost."""
        measure = chains.measure(self.model, self._table(policy), self.gamma, self.horizon)
        reward, cost = (float(np.vdot(measure, table)) for table in (self.model.rewards, self.model.costs))
        return Occupancy(measure, self.gamma, reward, {"cost": cost}, self.horizon)

    def evaluate(self, policy: TableLike = None) -> Outcome:
        """Return the policy's value, reward and cost."""
        return self._outcome(self._table(policy), self.cost_limit)

    def _outcome(self, table: np.ndarray, limit: float | None) -> Outcome:
        occupancy = self.occupancy(table)
        cost = occupancy.cost()
        if self.cost_gamma != self.gamma and self.model.costs.any():
            measure = chains.measure(self.model, table, self.cost_gamma, self._cost_horizon)
            cost = float(np.vdot(measure, self.model.costs))
        value = float(self.utility.value(occupancy))
        return Outcome(value, occupancy.reward, cost, limit, table, occupancy)

    def pseudo_reward(self, policy: TableLike = None) -> np.ndarray:
        """Return the pseudo-reward z at this policy, (states, actions)."""
        z = self.utility.pseudo_reward(self.occupancy(policy))
        return z.combine(z.table, self.model.rewards, {"cost": self.model.costs})

    def gradient(self, policy: TableLike = None, parametrization: str = "softmax") -> np.ndarray:
        """Return the utility's gradient by the policy's logits, or with ``"direct"`` by its probabilities."""
        checks.choice("parametrization", parametrization, PARAMETRIZATIONS)
        table = self._table(policy, timed=False)
        by_table = chains.table_gradient(
            self.model, table, self.pseudo_reward(table), self.gamma, self.horizon
        )
        return by_parameters(by_table, table, parametrization)

    def ascend(
        self, steps: int, step_size: float, policy: TableLike = None, parametrization: str = "softmax"
    ) -> np.ndarray:
        """Run projected gradient ascent (update 4.1) with exact gradients, heeding no limit.

        Returns:
            The utility at the start and after each step, (steps + 1,).
        """
        step_size = checks.number("step_size", step_size, above=0)
        table = self._table(policy, timed=False)
        values = [self.utility.value(self.occupancy(table))]
        for _ in range(checks.count("steps", steps)):
            step = step_size * self.gradient(table, parametrization)
            if parametrization == "direct":
                table = project_to_simplex(table + step)
            else:
                table = softmax(np.log(np.maximum(table, 1e-300)) + step)
            values.append(self.utility.value(self.occupancy(table)))
        return np.array(values)

    def solve(self) -> Outcome:
        """Find the best policy within the limit. A utility that is not linear needs cvxpy.

        Raises:
            InfeasibleLimitError: No policy keeps the limit.
        """
        return self._optimum

    @cached_property
    def _optimum(self) -> Outcome:
        return self._solve(self.cost_limit)

    def _solve(self, limit: float | None) -> Outcome:
        if all(type(part) is Reward for _, part in self.utility.terms):
            return self._outcome(self._program.maximise(self.pseudo_reward(), limit), limit)
        return self._outcome(maximise_concave(self._program, self.utility, limit), limit)

    def frontier(self, limits: int | Iterable[float] = 11) -> list[Outcome]:
        """Solve for each limit, or for so many from the least cost to the unconstrained optimum's."""
        if self.horizon is None and self.cost_gamma != self.gamma:
            raise ValueError(
                "With no horizon a frontier needs cost_gamma equal to gamma. Set it, or a horizon."
            )
        if not isinstance(limits, Iterable):
            points = checks.count("The number of limits", limits, at_least=2, at_most=1000)
            limits = np.linspace(self._program.least_cost(), self._solve(None).cost, points).tolist()
        return [self._solve(limit) for limit in [checks.number("each limit", limit) for limit in limits]]

    def gap_closed(self, policy: TableLike) -> float:
        """Return the share of the way from the uniform policy's value to the optimum, whatever the cost."""
        uniform, best = self.evaluate().value, self.solve().value
        if best - uniform <= 1e-9 * max(abs(best), abs(uniform)):
            raise ValueError("The uniform policy's value is no less than the optimum's, so there is no gap.")
        return (self.evaluate(policy).value - uniform) / (best - uniform)

    def gap_bound(self, policy: TableLike) -> float:
        """Return an upper bound on the utility that any policy within the limit gains over this one.

        A concave function lies under its tangent, whose optimum is a linear program. So this needs only the
        utility's gradient, and works for a torch function.
        """
        z = self.pseudo_reward(policy)
        best = self._program.maximise(z, self.cost_limit)
        return float(np.vdot(z, self.occupancy(best).measure - self.occupancy(policy).measure))


class _FiniteTask(NamedTuple):
    model: TabularCMDP
    lake_map: np.ndarray | None = None
    cost_limit: float | Mapping[str, float] | None = None
    time_limit: int | None = None


def _read_task(env: EnvLike | TabularCMDP, env_kwargs: Mapping[str, Any] | None) -> _FiniteTask:
    if isinstance(env, TabularCMDP):
        if env_kwargs:
            raise ValueError("env_kwargs goes with an id or a factory, not with a model.")
        return _FiniteTask(env)
    with closing(EnvFactory(env, env_kwargs)) as factory:
        model = TabularCMDP.from_env(factory.env)
        desc = getattr(factory.env.unwrapped, "desc", None)
        is_lake = desc is not None and np.ndim(desc) == 2 and np.size(desc) == model.n_states
        return _FiniteTask(
            model,
            lake_map=np.asarray(desc).astype(str) if is_lake else None,
            cost_limit=safe_envs.get_cost_limit(factory.env),
            time_limit=safe_envs.get_time_limit(factory.env),
        )
