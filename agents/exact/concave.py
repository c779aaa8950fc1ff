"""The optimum of a concave utility: program 2.4, in cvxpy."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from agents.exact import chains
from agents.exact.linear import LinearProgram
from agents.vpg.occupancy import Occupancy
from agents.vpg.utilities import Utility
from agents.vpg.utilities.base import cvxpy

MAX_VARIABLES = 300_000
_ATTEMPTS: tuple[dict[str, Any], ...] = (
    {"max_step_fraction": 0.9},
    {"max_step_fraction": 0.7},
    {"equilibrate_enable": False},
)
"""Clarabel's options. Logarithms of flows near 0 can stall it, and shorter steps then get through."""


def maximise(program: LinearProgram, utility: Utility, limit: float | None) -> np.ndarray:
    """An optimal policy: (states, actions), or (horizon, states, actions)."""
    cp, model, horizon = cvxpy(), program.model, program.horizon
    shape, times = model.rewards.shape, horizon or 1
    if times * model.rewards.size > MAX_VARIABLES:
        raise ValueError(
            f"The convex program would have {times * model.rewards.size:,} variables, past the limit of "
            f"{MAX_VARIABLES:,}. Use a smaller task, or a gamma below 1 with horizon=None."
        )
    leaving, arriving = chains.acting(np.ones(shape)), model.continuing.T
    if horizon is None:
        balance, start = leaving - program.gamma * arriving, model.start
    else:
        balance = sparse.kron(sparse.eye_array(times), leaving) - sparse.kron(
            sparse.eye_array(times, k=-1), arriving
        )
        start = np.concatenate([model.start, np.zeros((times - 1) * model.n_states)])

    # An interior-point solver needs an interior, so pairs that no policy reaches get no variable.
    uniform = np.full(shape, 1 / shape[1])
    reached = _reached(balance, start, shape[1])
    columns = np.repeat(reached, shape[1])
    flows = cp.Variable(int(columns.sum()), nonneg=True)
    constraints = [sparse.csr_array(balance)[reached][:, columns] @ flows == start[reached]]

    def discounted(gamma: float) -> sparse.csr_array:
        over_time = sparse.kron([gamma ** np.arange(times)], sparse.eye_array(model.rewards.size))
        return sparse.csr_array(over_time)[:, columns]

    measure = discounted(program.gamma) @ flows
    reward, cost = model.rewards.ravel() @ measure, model.costs.ravel() @ measure
    occupancy = Occupancy(measure.reshape(shape, order="C"), program.gamma, reward, {"cost": cost}, horizon)
    if limit is not None:
        program.check(limit)
        constraints.append(model.costs.ravel() @ discounted(program.cost_gamma) @ flows <= limit)
    problem = cp.Problem(cp.Maximize(utility.expression(occupancy)), constraints)
    if not any(_solved(problem, options) for options in _ATTEMPTS):
        raise RuntimeError(
            f"The convex solver failed on {utility!r} (status {problem.status}). Scale the utility to values "
            "near 1, or use Problem.gap_bound(policy), which needs no convex solver."
        )
    found = np.zeros(len(columns))
    found[columns] = np.maximum(flows.value, 0)
    return chains.policy_of(found.reshape(shape if horizon is None else (horizon, *shape)), uniform)


def _solved(problem: Any, options: dict[str, Any]) -> bool:
    """Clarabel calls a solution inaccurate if its gap is under 5e-5 but not 1e-8, which is good enough."""
    cp = cvxpy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        try:
            problem.solve(solver=cp.CLARABEL, warm_start=False, **options)
        except cp.SolverError:
            return False
    return problem.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)


def _reached(balance: sparse.sparray, start: np.ndarray, actions: int) -> np.ndarray:
    """Whether some policy comes to each row of the balance equations."""
    entries = sparse.coo_array(balance)
    steps = sparse.csr_array(
        (np.abs(entries.data), (entries.row, entries.col // actions)), shape=(len(start),) * 2
    )
    reached = start > 0
    while (further := reached | (steps @ reached > 0)).sum() > reached.sum():
        reached = further
    return reached
