"""Compiled loops: sweeps through time over a counted model's transitions, and optimal transport."""

import numpy as np

from agents.base.compiling import compiled_strictly

_NEVER = 1e-280
"""A smaller probability counts as 0. Arithmetic on subnormal numbers is many times slower."""
_ALL_ENDED = 1e-20
"""Once an episode goes on with a smaller probability, no later time changes a sum."""


@compiled_strictly
def visit_sweep(
    start: np.ndarray,
    policy: np.ndarray,
    pairs: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    horizon: int,
) -> np.ndarray:
    """Return the probability of acting in each state at each time, (horizon, states)."""
    sources = pairs // policy.shape[1]
    flows = policy.ravel()[pairs] * probabilities
    visits = np.zeros((horizon, len(start)))
    visits[0] = start
    for time in range(1, horizon):
        before, now = visits[time - 1], visits[time]
        for edge in range(len(pairs)):
            now[next_states[edge]] += before[sources[edge]] * flows[edge]
        for state in range(len(now)):
            if now[state] < _NEVER:
                now[state] = 0.0
        if now.sum() < _ALL_ENDED:
            break
    return visits


@compiled_strictly
def value_sweep(
    visits: np.ndarray,
    policy: np.ndarray,
    pairs: np.ndarray,
    next_states: np.ndarray,
    probabilities: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """Return the sum over time of ``gamma ** t * visits[t, s] * Q[t, s, a]``, by backward induction."""
    states, actions = policy.shape
    total = np.zeros((states, actions))
    q = np.empty((states, actions))
    values = np.zeros(states)
    flat_q, flat_rewards = q.reshape(-1), rewards.ravel()
    last = time = len(visits) - 1
    while last > 0 and visits[last].sum() == 0:
        last -= 1
    while time >= 0:
        for pair in range(len(flat_q)):
            flat_q[pair] = flat_rewards[pair]
        for edge in range(len(pairs)):
            flat_q[pairs[edge]] += gamma * probabilities[edge] * values[next_states[edge]]
        discount, is_settled = gamma**time, True
        for state in range(states):
            value = 0.0
            for action in range(actions):
                value += policy[state, action] * q[state, action]
                total[state, action] += discount * visits[time, state] * q[state, action]
            is_settled &= abs(value - values[state]) <= 1e-15 * abs(value)
            values[state] = value
        # Values that have settled stay as they are, back to the last time that any episode reaches.
        time = min(time - 1, last) if is_settled else time - 1
    return total


@compiled_strictly
def optimal_transport(supply: np.ndarray, demand: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Solve a transport problem exactly, by successive shortest paths (Ahuja, Magnanti and Orlin, 1993).

    Args:
        supply, demand: (rows,) and (columns,), with equal sums.
        costs: (rows, columns): of moving one unit of mass.

    Returns:
        The columns' optimal dual potentials, v. A row's is then ``min(costs[row] - v)``.
    """
    rows, columns = costs.shape
    unmet = demand.copy()
    plan = np.zeros((columns, rows))  # a column's senders lie side by side
    row_potentials, potentials = np.zeros(rows), np.zeros(columns)
    negligible = 1e-15 * supply.sum()
    for source in range(rows):
        left = supply[source]
        while left > negligible and unmet.max() > 0:
            sink, row_before, column_before = _shortest_path(
                source, costs, plan, unmet, row_potentials, potentials
            )
            # The path goes forwards from rows to columns, and backwards along mass that was already sent.
            amount = min(left, unmet[sink])
            row = row_before[sink]
            while row != source:
                amount = min(amount, plan[column_before[row], row])
                row = row_before[column_before[row]]
            row = row_before[sink]
            plan[sink, row] += amount
            while row != source:
                column = column_before[row]
                plan[column, row] -= amount
                row = row_before[column]
                plan[column, row] += amount
            left -= amount
            unmet[sink] -= amount
    return potentials


@compiled_strictly
def _shortest_path(
    source: int,
    costs: np.ndarray,
    plan: np.ndarray,
    unmet: np.ndarray,
    row_potentials: np.ndarray,
    potentials: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:
    """Find the nearest unmet column by Dijkstra's algorithm on reduced costs, and update the potentials.

    Returns:
        That column, the row before each column on its path, and the column before each row.
    """
    rows, columns = costs.shape
    row_distances, distances = np.full(rows, np.inf), np.full(columns, np.inf)
    row_before, column_before = np.zeros(columns, np.int64), np.zeros(rows, np.int64)
    settled = np.zeros(columns, np.bool_)
    nearest, distance = -1, 0.0
    while nearest < 0 or unmet[nearest] <= 0:
        for row in range(rows):
            is_reached = row == source if nearest < 0 else plan[nearest, row] > 0
            if is_reached and row_distances[row] == np.inf:
                row_distances[row] = distance
                column_before[row] = nearest
                for column in range(columns):
                    through = distance + costs[row, column] - row_potentials[row] - potentials[column]
                    if through < distances[column] and not settled[column]:
                        distances[column] = through
                        row_before[column] = row
        distance = np.inf
        for column in range(columns):
            if distances[column] < distance and not settled[column]:
                nearest, distance = column, distances[column]
        settled[nearest] = True
    for row in range(rows):
        row_potentials[row] += max(distance - row_distances[row], 0.0)
    for column in range(columns):
        potentials[column] -= max(distance - distances[column], 0.0)
    return nearest, row_before, column_before
