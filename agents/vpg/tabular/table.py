"""The policy's table: index it, apply action masks to it, and take a gradient step on it."""

from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete
from numpy.typing import ArrayLike

from agents.base.state import Declaration, Stateful
from agents.learning.nn import adam
from agents.policies.distributions import softmax
from agents.vpg.settings import TableSettings
from agents.vpg.steps import SampledSteps
from agents.vpg.utilities.base import project_to_simplex, real_array

MAX_TABLE_ENTRIES = 2**22
LEAST_PROBABILITY = 1e-12
_BETAS = (0.5, 0.98)
"""Adam's decay rates. They are short, since a run has few steps."""
_EXPLORATION_DECAY = 16.0
"""By the end of a run, the floor on the probabilities has fallen by e to this power."""


class TableIndex:
    """Numbers the states and actions of a finite task from 0. As features, it indicates each pair."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        if not (isinstance(observation_space, Discrete) and isinstance(action_space, Discrete)):
            raise ValueError(f"A table needs Discrete spaces, not {observation_space} and {action_space}.")
        self.observation_space, self.action_space = observation_space, action_space
        states, actions = self.shape = int(observation_space.n), int(action_space.n)
        if states * actions > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"A table of {states:,} states and {actions:,} actions is past the limit of "
                f"{MAX_TABLE_ENTRIES:,} entries. Give the environment Box observations."
            )

    def states(self, steps: SampledSteps, later: int = 0) -> np.ndarray:
        """Return the state of each step, or with ``later=1`` the one that it led to."""
        observations = steps.take(steps.batch.observations, later)
        return observations.astype(np.int64, copy=False) - int(self.observation_space.start)

    def pairs(self, steps: SampledSteps) -> np.ndarray:
        """Return ``state * actions + action`` for each step."""
        return self.states(steps) * self.shape[1] + steps.take(steps.batch.raw_actions)

    def sum_by_pair(self, pairs: np.ndarray, values: np.ndarray | None) -> np.ndarray:
        """Sum ``values`` at each pair, or with None count the pairs. Returns (states, actions)."""
        return np.bincount(pairs, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def measure(self, steps: SampledSteps, gamma: float) -> np.ndarray:
        return self.sum_by_pair(self.pairs(steps), steps.discounts(gamma)) / steps.episodes

    def rewards(self, steps: SampledSteps, table: np.ndarray | float) -> np.ndarray:
        if np.ndim(table) == 0:
            return np.full(len(steps), table)
        return np.broadcast_to(table, self.shape).ravel()[self.pairs(steps)]


@runtime_checkable
class StatesProbabilities(Protocol):
    """An agent that states the probability of each action."""

    observation_space: Space

    def action_probabilities(self, observation: np.ndarray, /) -> np.ndarray: ...


TableLike = StatesProbabilities | ArrayLike | None
"""An agent, an array of probabilities, or None for the uniform policy."""


def policy_table(policy: TableLike, shape: tuple[int, int], *, timed: bool = False) -> np.ndarray:
    """Return a policy's probabilities, checked. With ``timed``, an array may have a leading axis of time."""
    if policy is None:
        return np.full(shape, 1 / shape[1])
    if isinstance(policy, StatesProbabilities):
        space = policy.observation_space
        if not isinstance(space, Discrete):
            raise ValueError(f"The agent observes {space}, not the states of a finite task.")
        policy = policy.action_probabilities(space.start + np.arange(space.n))
    table = real_array("The policy", policy, (2, 3) if timed else (2,))
    if table.shape[-2:] != shape:
        raise ValueError(f"The policy has shape {table.shape}, but the task has (states, actions) = {shape}.")
    sums = table.sum(axis=-1, keepdims=True)
    if table.min() < 0 or np.abs(sums - 1).max() > 1e-4:
        raise ValueError("Each row of the policy must hold probabilities that sum to 1.")
    return table / sums


def by_parameters(gradient: np.ndarray, policy: np.ndarray, parametrization: str) -> np.ndarray:
    """Convert a gradient by the table to one by softmax logits, or by probabilities that sum to 1."""
    if parametrization == "direct":
        return gradient - gradient.mean(axis=1, keepdims=True)
    return policy * (gradient - (policy * gradient).sum(axis=1, keepdims=True))


class Masks(Stateful):
    """Counts the action masks met in each state. Where a state has several, they count as random draws.

    Under the mask m a table p acts as ``p * m / (p @ m)``. Where no mask is on record it acts as it is.
    """

    resizable: ClassVar[Declaration] = {"states": "_states", "masks": "_masks", "counts": "_counts"}

    def __init__(self, actions: int) -> None:
        # One row for each distinct pair of a state and a mask.
        self._states = np.zeros(0, dtype=np.int64)
        self._masks = np.zeros((0, actions), dtype=bool)
        self._counts: np.ndarray = np.zeros(0)

    def observe(self, states: np.ndarray, masks: np.ndarray) -> None:
        """Count the states, (steps,), with their masks, (steps, actions)."""
        counts = np.append(self._counts, np.ones(len(states)))
        states = np.append(self._states, states)
        masks = np.vstack([self._masks, masks])
        # Each row becomes one string of bytes, which np.unique sorts far faster than rows.
        rows = np.column_stack([states[:, None].view(np.uint8), np.packbits(masks, axis=1)])
        keys = rows.view(f"V{rows.shape[1]}").ravel()
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        self._counts = np.bincount(places, counts)
        self._states, self._masks = states[first], masks[first]

    def _averaged(self, rows: np.ndarray, elsewhere: np.ndarray) -> np.ndarray:
        """Average one row for each recorded mask by frequency, in each state. Returns (states, actions)."""
        if not len(self._states):
            return elsewhere
        result = elsewhere.astype(float)
        result[self._states] = 0
        shares = self._counts / np.bincount(self._states, self._counts)[self._states]
        np.add.at(result, self._states, shares[:, None] * rows)
        return result

    def policy(self, table: np.ndarray) -> np.ndarray:
        """Return how often each action is taken in each state."""
        allowed = table[self._states] * self._masks
        return self._averaged(allowed / allowed.sum(axis=1, keepdims=True), table)

    def greedy_policy(self, table: np.ndarray) -> np.ndarray:
        """Return how often each action is taken by a policy that takes the likeliest allowed one."""
        actions = np.arange(table.shape[1])
        best_allowed = (table[self._states] * self._masks).argmax(axis=1)[:, None] == actions
        best = table.argmax(axis=1)[:, None] == actions
        return self._averaged(best_allowed, best.astype(float))

    def by_table(self, gradient: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Convert a gradient g by :meth:`policy` to one by the table: ``m * (g - g @ p_m) / (p @ m)``."""
        allowed = table[self._states] * self._masks
        mass = allowed.sum(axis=1, keepdims=True)
        rows = gradient[self._states]
        advantages = rows - (allowed * rows).sum(axis=1, keepdims=True) / mass
        return self._averaged(self._masks * advantages / mass, gradient)

    def allowed(self, shape: tuple[int, int]) -> np.ndarray:
        """Return False for each pair whose action was masked at every visit."""
        return self._averaged(self._masks, np.ones(shape)) > 0


class Ascent(Stateful):
    """Plain steps (update 4.1) or Adam's (Kingma and Ba, 2015), above a floor on the probabilities."""

    saved: ClassVar[Declaration] = {"mean": "_mean", "square": "_square", "count": "_count"}

    def __init__(self, settings: TableSettings, shape: tuple[int, int]) -> None:
        self._settings = settings
        self._step_size = settings.choices().step_size
        self._mean, self._square = np.zeros(shape), np.zeros(shape)
        self._count = 0

    def step(
        self, table: np.ndarray, gradient: np.ndarray, visits: np.ndarray, progress: float
    ) -> np.ndarray:
        """Return the change in the logits, or in direct probabilities. ``visits`` is by state."""
        settings = self._settings
        if settings.ascent == "plain":
            return self._step_size * by_parameters(gradient, table, settings.parametrization)
        if settings.has_model:
            # The natural gradient is the advantage. It does not vanish with an action's probability.
            advantages = gradient - (table * gradient).sum(axis=1, keepdims=True)
            direction = advantages / np.maximum(visits, 1e-200)[:, None]
        else:
            direction = by_parameters(gradient, table, settings.parametrization)
        self._count += 1
        # Relative, so that the objective's unit does not matter and rounding errors are not amplified.
        epsilon = 1e-7 * max(np.sqrt(self._square.max()), np.abs(direction).max())
        step = np.zeros(table.shape)
        flat, gradient, mean, square = map(np.ravel, (step, direction, self._mean, self._square))
        adam(flat, gradient, mean, square, self._count, self._step_size * (1.01 - progress), _BETAS, epsilon)
        return step

    def project(
        self, table: np.ndarray, step: np.ndarray, allowed: np.ndarray, counts: np.ndarray, progress: float
    ) -> np.ndarray:
        """Return the table after the step. ``counts`` is how often each state was played so far.

        The floor keeps every action in use until its value is known, so that none dies on a plateau. It
        fades with the visits to a state and with the run. An action that is never ``allowed`` drops to it.
        """
        settings = self._settings
        fading = np.minimum((1 + counts) ** -0.25, np.exp(-_EXPLORATION_DECAY * progress**1.5))
        floor = np.maximum(settings.exploration * fading / table.shape[1], LEAST_PROBABILITY)[:, None]
        if settings.parametrization == "direct":
            moved = table + step
            return project_to_simplex(np.where(allowed, moved, moved.min() - 1), floor)
        raised = np.maximum(softmax(np.where(allowed, np.log(table) + step, -np.inf)), floor)
        return raised / raised.sum(axis=1, keepdims=True)
