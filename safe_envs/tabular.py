"""A finite constrained Markov decision process as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from safe_envs.limits import layers

__all__ = ["TabularCMDP"]

# Wrappers that step the environment by hand, but hand on what it gives.
_FAITHFUL_WRAPPERS = frozenset(
    {
        "Autoreset",
        "EpisodeCostStatistics",
        "HumanRendering",
        "Monitor",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "TimeLimit",
        "VectorEpisodeCostStatistics",
    }
)


@dataclass(frozen=True, eq=False)
class TabularCMDP:
    """A task with ``S`` states and ``A`` actions. The time limit and the cost limit are no part of it.

    Attributes:
        transitions: sparse ``(S * A, S)``. Row ``s * A + a`` is the distribution of the next state.
        continuing: ``transitions`` without those that end the episode.
        rewards: ``(S, A)``, the expected reward of a step.
        costs: ``(S, A)``, the expected cost of a step.
        start: ``(S,)``, the distribution of the first state.
        terminal: ``(S,)``, true for the states in which the agent never acts, as entering them ends the
            episode. They have no reward, no cost and no continuing transition.
    """

    transitions: sparse.csr_array
    continuing: sparse.csr_array
    rewards: np.ndarray
    costs: np.ndarray
    start: np.ndarray
    terminal: np.ndarray

    @property
    def n_states(self) -> int:
        """The number of states, ``S``."""
        return self.rewards.shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions, ``A``."""
        return self.rewards.shape[1]

    @classmethod
    def from_env(cls, env: gym.Env | VectorEnv) -> TabularCMDP:
        """The model of a lake, or of any environment with a ``P`` table and an ``initial_state_distrib``.

        A ``P`` table has no costs, so they are zero. An environment under a wrapper that may change its
        observations, actions, rewards or costs is refused, since the table no longer describes it.
        """
        *wrappers, base = layers(env)
        for wrapper in wrappers:
            if not _is_faithful(wrapper):
                raise ValueError(
                    f"{type(wrapper).__name__} may change the observations, actions, rewards or costs, so "
                    "the table beneath it does not describe this environment. Leave that wrapper out."
                )
        if isinstance(base, SyncVectorEnv):
            return cls.from_env(base.envs[0])
        if isinstance(model := getattr(base, "model", None), cls):
            return model
        if not (hasattr(base, "P") and hasattr(base, "initial_state_distrib")):
            raise ValueError(
                f"{type(base).__name__} has no finite model. Use a lake, or an environment with a P table "
                "and an initial_state_distrib, such as FrozenLake-v1."
            )
        if getattr(base, "fickle_passenger", False):
            raise ValueError("Taxi's P table leaves out the fickle passenger: use fickle_passenger=False.")
        return _from_table(base.P, np.array(base.initial_state_distrib, dtype=float))


def _is_faithful(wrapper: Any) -> bool:
    """Whether every ``step`` and ``reset`` that the wrapper's classes define is known to change nothing."""
    return all(
        kind.__name__ in _FAITHFUL_WRAPPERS
        or kind in (gym.Wrapper, gym.Env, gym.vector.VectorWrapper, VectorEnv)
        for kind in type(wrapper).__mro__
        if "step" in vars(kind) or "reset" in vars(kind)
    )


def _from_table(table: Any, start: np.ndarray) -> TabularCMDP:
    n_actions = len(table[0])
    outcomes = [
        (state * n_actions + action, *outcome)
        for state in range(len(start))
        for action in range(n_actions)
        for outcome in table[state][action]
    ]
    pairs, chances, next_states, rewards, terminated = map(np.array, zip(*outcomes, strict=True))
    totals = np.bincount(pairs, chances, minlength=len(start) * n_actions)
    wrong = ~np.isclose(totals, 1.0)
    wrong[pairs[chances < 0]] = True
    if wrong.any():
        state, action = divmod(int(wrong.argmax()), n_actions)
        raise ValueError(f"The chances in P[{state}][{action}] must be at least 0 and add up to 1.")
    costs = np.zeros(len(pairs))
    return from_outcomes(
        pairs, chances, next_states, rewards, costs, terminated.astype(bool), start, n_actions
    )


def from_outcomes(
    pairs: np.ndarray,
    chances: np.ndarray,
    next_states: np.ndarray,
    rewards: np.ndarray,
    costs: np.ndarray,
    terminated: np.ndarray,
    start: np.ndarray,
    n_actions: int,
) -> TabularCMDP:
    """Build a model from flat arrays with an entry for each outcome of each pair ``s * A + a``."""
    n_states = len(start)
    possible = chances > 0
    # A state is terminal if some step ends the episode in it, and no episode can go on from it.
    terminal = np.zeros(n_states, dtype=bool)
    terminal[next_states[possible & terminated]] = True
    live = _reachable(pairs // n_actions, next_states, possible & ~terminated, start)
    terminal &= ~live
    acts = ~terminal[pairs // n_actions]

    def matrix(keep: np.ndarray) -> sparse.csr_array:
        entries = (chances[keep].astype(float), (pairs[keep], next_states[keep]))
        return sparse.csr_array(entries, shape=(n_states * n_actions, n_states))

    def expected(amounts: np.ndarray) -> np.ndarray:
        sums = np.bincount(pairs, chances * amounts * acts, minlength=n_states * n_actions)
        return sums.reshape(n_states, n_actions)

    continuing = matrix(possible & ~terminated & acts)
    return TabularCMDP(matrix(possible), continuing, expected(rewards), expected(costs), start, terminal)


def _reachable(
    states: np.ndarray, next_states: np.ndarray, keep: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The states that the kept steps can reach, searched from one more node before the starts."""
    root, firsts = len(start), np.flatnonzero(start)
    tails = np.concatenate([states[keep], np.full(len(firsts), root)]).astype(np.int32)
    heads = np.concatenate([next_states[keep], firsts]).astype(np.int32)
    graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(root + 1, root + 1))
    return np.isin(np.arange(root), breadth_first_order(graph, root, return_predecessors=False))
