"""The constrained MDP that an environment and a user's arguments state together."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from gymnasium import Space

import safe_envs
from agents.base import checks
from agents.base.seeds import preserved_globals
from agents.policies.controllers import Controller, CorrectedEnv, Correction, CorrectionSize
from agents.rollouts.constraints import AnyConstraint, Chance, Mean, Unstated, apply
from agents.rollouts.episodes import EpisodeBatch, totals
from agents.simulators.actions import action_layout
from agents.simulators.envs import EnvFactory
from agents.simulators.simulator import frozen_normalizers, missing_cost

EPISODE_CAP = 1000
"""Steps after which an episode is cut off where the environment has no time limit."""


class Default(enum.Enum):
    FROM_ENV = "the environment's"

    def __repr__(self) -> str:
        return f"<{self.value}>"


FROM_ENV = Default.FROM_ENV
CostLimit = float | Mapping[str, float | None] | Default | None


@dataclass(frozen=True)
class CMDP:
    """What is to be solved, apart from the objective, which is each agent's own.

    Attributes:
        horizon: The most steps an episode takes: the time limit, or else the cap.
        has_time_limit: Whether ``horizon`` is the environment's own.
        constraints: By name. A plain limit is ``{"cost": Mean(limit)}``.
        cost_gamma: The discount in the totals of costs that means and CVaRs bound; see :meth:`discount`.
        cost_keys: The ``info`` keys to read at each step; ``"cost"`` is among them whenever it is reported.
        cost_names: The named costs that the environment reports, bounded or not.
        deterministic: Whether the limits are for the policy without its noise.
        action_masks: Whether the environment's masks are read, and passed to the policy.
        controller: The user's controller, if training starts from one.
        discounts: The constraints, by name, that have a discount other than ``cost_gamma``.
        scenarios: The names of the scenarios, in each of which every limit must hold. Mostly there are none.
    """

    observation_space: Space
    action_space: Space
    horizon: int
    has_time_limit: bool
    constraints: Mapping[str, AnyConstraint]
    cost_gamma: float
    cost_keys: tuple[str, ...]
    cost_names: tuple[str, ...]
    deterministic: bool = False
    action_masks: bool = False
    controller: Controller | None = None
    discounts: Mapping[str, float] = field(default_factory=dict)
    scenarios: tuple[str, ...] = ()

    @property
    def has_controller(self) -> bool:
        """Whether the first policy is a working controller, which training should leave only gradually."""
        return self.controller is not None

    def discount(self, name: str) -> float:
        """Return the discount in the total that a constraint bounds.

        A chance is of the plain total: a crash counts however late it comes.
        """
        constraint = self.constraints[name]
        if isinstance(constraint, Chance) or constraint.cost_key is None:
            return 1.0
        return self.discounts.get(name, self.cost_gamma)

    @property
    def limits(self) -> np.ndarray:
        return np.array([constraint.limit for constraint in self.constraints.values()], dtype=float)

    @property
    def needs_trajectories(self) -> bool:
        return any(constraint.cost_key is None for constraint in self.constraints.values())

    def values(self, rollouts: EpisodeBatch) -> np.ndarray:
        """Return the value of each episode that each constraint is about, (constraints, episodes)."""
        trajectories = rollouts.trajectories() if self.needs_trajectories else []
        rows = [
            apply(constraint.of, trajectories, f"the constraint {name!r}")
            if callable(constraint.of)
            else totals(rollouts.costs[str(constraint.cost_key)], self.discount(name))
            for name, constraint in self.constraints.items()
        ]
        return np.array(rows).reshape(len(rows), len(rollouts))

    def terms(self, values: np.ndarray) -> np.ndarray:
        """Convert :meth:`values` to terms, such that the mean of a row estimates what its limit bounds."""
        rows = [
            constraint.terms(row) for constraint, row in zip(self.constraints.values(), values, strict=True)
        ]
        return np.array(rows).reshape(values.shape)

    def columns(self, title: str, values: np.ndarray) -> dict[str, float]:
        """Return a column of the history for each constraint. The plain cost's has the bare title."""
        names = [title if name == "cost" else f"{title}_{name}" for name in self.constraints]
        return dict(zip(names, values.tolist(), strict=True))

    def summary(self, rollouts: EpisodeBatch) -> dict[str, float]:
        """Return the history's columns for these episodes: the mean reward, and the mean of each cost."""
        means = {key: float(totals(cost, self.cost_gamma).mean()) for key, cost in rollouts.costs.items()}
        return {"reward": float(totals(rollouts.rewards).mean()), **means}


def _reported_costs(factory: EnvFactory, action_masks: bool) -> list[str]:
    """Return the cost keys in ``info``. An environment that has none at reset is asked for one step."""
    simulator = factory.simulator()
    if action_masks:
        action_layout(factory.action_space).check_maskable()
    with preserved_globals(simulator.action_space), frozen_normalizers(simulator.env):
        simulator.reset(0)
        if "cost" not in simulator.info and not factory.native:
            factory.trial_step(simulator, action_masks, np.random.default_rng(0))
    factory.plays += 1
    return [key for key in simulator.info if key == "cost" or str(key).startswith("cost_")]


def limits_by_name(limit: float | Mapping[str, float | None] | None) -> dict[str, float]:
    """Return the limits in a ``cost_limit`` by the name of their cost. A bare number is for ``"cost"``."""
    if isinstance(limit, Mapping):
        return {name: checks.number(f"cost_limit[{name!r}]", x) for name, x in limit.items() if x is not None}
    return {} if limit is None else {"cost": checks.number("cost_limit", limit)}


def change_limits(
    limits: Mapping[str, float], cost_limit: CostLimit, cost_names: list[str]
) -> dict[str, float]:
    """Apply a user's ``cost_limit`` to limits by name. It replaces only those that it names."""
    if isinstance(cost_limit, Default):
        return dict(limits)
    if cost_limit is None:
        return {}
    if isinstance(cost_limit, Mapping):
        return limits_by_name({**limits, **cost_limit})
    if len(cost_names) <= 1:
        return limits_by_name(cost_limit)
    if "cost" not in limits:
        raise ValueError(
            f"The environment has several costs ({', '.join(cost_names)}), and one limit would add them up. "
            f"Give a dict such as cost_limit={{{cost_names[0]!r}: {cost_limit}}}."
        )
    return {**limits, **limits_by_name(cost_limit)}


def named_in(cost_limit: CostLimit) -> set[str]:
    """Return the names for which a user's ``cost_limit`` gives a limit."""
    return set() if isinstance(cost_limit, Default) else set(limits_by_name(cost_limit))


def is_plain_limit(name: str, constraint: AnyConstraint) -> bool:
    """Return whether a constraint is one that ``cost_limit`` could state."""
    return isinstance(constraint, Mean) and constraint.of == name


def check_constraints(constraints: object, removable: bool = False) -> None:
    """Raise unless this is a dict of constraints by name. Where they are ``removable``, one may be None."""
    kinds = AnyConstraint | None if removable else AnyConstraint
    if not isinstance(constraints, Mapping) or not all(
        isinstance(name, str) and isinstance(constraint, kinds) for name, constraint in constraints.items()
    ):
        raise TypeError('constraints must be a dict by name, such as {"risk": Chance(3, 0.05)}.')


def state_problem(
    factory: EnvFactory,
    *,
    cost_limit: CostLimit = FROM_ENV,
    constraints: Mapping[str, AnyConstraint] | None = None,
    cost_gamma: float = 1.0,
    episode_cap: int = EPISODE_CAP,
    limit_needed: bool = False,
    deterministic: bool = False,
    action_masks: bool = False,
) -> CMDP:
    """Combine the environment's limits with the user's, and check them against what it reports.

    With ``limit_needed``, a cost for which neither the environment nor the user gives a limit is an error.
    """
    cost_gamma = checks.number("cost_gamma", cost_gamma, above=0, at_most=1)
    constraints = {} if constraints is None else constraints
    check_constraints(constraints)
    if twice := named_in(cost_limit) & constraints.keys():
        raise ValueError(
            f"{min(twice)!r} is named in both cost_limit and constraints. Rename the constraint."
        )

    reported = _reported_costs(factory, action_masks)
    cost_names = [key.removeprefix("cost_") for key in reported if key != "cost"]
    constraints = {
        name: replace(each, of=name if name in cost_names else "cost")
        if isinstance(each.of, Unstated)
        else each
        for name, each in constraints.items()
    }
    declared = limits_by_name(safe_envs.get_cost_limit(factory.env))
    if limit_needed and reported and cost_limit is FROM_ENV and not (declared or constraints):
        raise ValueError(
            "The environment reports a cost but declares no limit. "
            "Pass cost_limit=<number>, or cost_limit=None to ignore the cost."
        )
    limits = change_limits(declared, cost_limit, cost_names)
    merged: dict[str, AnyConstraint] = {name: Mean(limit, of=name) for name, limit in limits.items()}
    for name in limits:
        if name in constraints and not is_plain_limit(name, constraints[name]):
            merged[f"mean_{name}"] = merged[name]  # It bounds another quantity, so both count.
    merged |= constraints

    cost_keys = ["cost"] if "cost" in reported else []
    for constraint in merged.values():
        key = constraint.cost_key
        if key is not None and key not in reported:
            if cost_names and key != "cost":
                checks.choice("cost", constraint.of, cost_names)
            raise missing_cost(key)
        if key is not None and key not in cost_keys:
            cost_keys.append(key)
    if merged and all(isinstance(constraint, Chance) for constraint in merged.values()):
        cost_gamma = 1.0

    time_limit = factory.time_limit
    return CMDP(
        factory.observation_space,
        factory.action_space,
        horizon=time_limit or episode_cap,
        has_time_limit=time_limit is not None,
        constraints=merged,
        cost_gamma=cost_gamma,
        cost_keys=tuple(cost_keys),
        cost_names=tuple(cost_names),
        deterministic=deterministic,
        action_masks=action_masks,
        scenarios=factory.cases.names,
    )


def with_correction(problem: CMDP, factory: EnvFactory, size: CorrectionSize | None) -> CMDP:
    """Return the problem of correcting the controller, and have the factory's batches pose that one."""
    assert problem.controller is not None
    correction = Correction(problem.observation_space, problem.action_space, size)
    factory.wrap_batches(
        partial(
            CorrectedEnv, controller=problem.controller, correction=correction, masked=problem.action_masks
        )
    )
    return replace(
        problem, observation_space=correction.observation_space, action_space=correction.action_space
    )
