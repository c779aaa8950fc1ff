"""Play a population's whole episodes on one of our compiled tasks, in one call.

A population has few rows for each member, so in the vector loop Python takes most of the time. This loop does
what :func:`agents.rollouts.vector_loop.run_steps` does for one episode in each sub-environment, and gives the
same result up to rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from gymnasium.spaces import Box
from numba.core.types import CompileResultWAP

from agents.base.compiling import compiled_in_place
from agents.policies.distributions import Noise
from agents.policies.held import HeldPolicy, deciding
from agents.policies.network import NetworkPolicy, flat_network, gaussian_head
from agents.policies.policy import Policy
from agents.policies.single_row import FlatNetwork, choice, forward, raw_action, scaled_action
from agents.rollouts.episodes import Ending, RecordedSteps
from agents.simulators.batched_env import BatchedEnv, VectorBatch
from safe_envs._sim.simulator import CompiledStep

_MOST_PRODUCTS = 6000
"""Beyond so many weights times rows for each member, BLAS's products of matrices win back Python's time."""


class _Actor(NamedTuple):
    """How a population acts.

    Attributes:
        head: As for :func:`raw_action`. It has no columns if the action is a choice.
        noise: (decisions, rows, numbers): normal ones, or a uniform one for a choice. Empty for no noise.
        hold: The steps for which each action is held.
    """

    network: FlatNetwork
    head: np.ndarray
    noise: np.ndarray
    hold: int


class _Record(NamedTuple):
    """What the loop writes. The first three have the length 1 if they are not to be kept."""

    observations: np.ndarray
    raw_actions: np.ndarray
    poses: np.ndarray
    amounts: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray


@compiled_in_place
def _decide(
    actor: _Actor, t: int, observations: np.ndarray, active: np.ndarray, raw: np.ndarray, actions: np.ndarray
) -> bool:
    """Write the active rows' raw actions and actions. Return whether every output was finite."""
    network, is_random, decision = actor.network, len(actor.noise) > 0, t // actor.hold
    rows_each = len(active) // len(network.parameters)
    for row in range(len(active)):
        if not active[row]:
            continue
        if not forward(network, row // rows_each, observations[row]):
            return False
        if actor.head.shape[1] == 0:
            uniform = actor.noise[decision, row, 0] if is_random else -1.0
            raw[row, 0] = actions[row, 0] = choice(network, uniform)
        for j in range(actor.head.shape[1]):
            raw[row, j] = raw_action(
                network, actor.head, j, actor.noise[decision, row, j] if is_random else 0.0
            )
            actions[row, j] = np.float32(scaled_action(actor.head, j, raw[row, j]))
    return True


@compiled_in_place
def _play(
    step: Any,
    task: tuple[Any, ...],
    actor: _Actor,
    active: np.ndarray,
    allowance: float,
    record: _Record,
    actions: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Return the number of steps played, or -1 for an action that is not finite. ``active`` is updated."""
    playing, keeps = active.sum(), len(record.observations) > 1
    for t in range(len(record.amounts)):
        now, then = (t, t + 1) if keeps else (0, 0)
        raw = record.raw_actions[now]
        if t % actor.hold == 0:
            if not _decide(actor, t, record.observations[now], active, raw, actions):
                return -1
        elif keeps:
            for row in range(len(raw)):
                for j in range(raw.shape[1]):
                    raw[row, j] = record.raw_actions[t - 1, row, j]
        record.observations[then].fill(0)
        if step(task, actions, record.observations[then], record.poses[now], record.amounts[t], flags) >= 0:
            return -1
        allowance -= playing
        for row in range(len(active)):
            if active[row] and (flags[0, row] or flags[1, row]):
                active[row], record.lengths[row], record.terminated[row] = False, t + 1, flags[0, row]
                playing -= 1
        if playing == 0 or playing > allowance:
            return t + 1
    return len(record.amounts)


@dataclass(frozen=True)
class _Infos(Sequence):
    """Each step's batched ``info``, put together only when it is read."""

    keys: tuple[str, ...]
    amounts: np.ndarray
    poses: np.ndarray

    def __len__(self) -> int:
        return len(self.amounts)

    def __getitem__(self, t: Any) -> Any:
        info = dict(zip(self.keys, self.amounts[t, 1:], strict=True))
        return info | {"pose": self.poses[t]} if self.poses.size else info


def compiled_step(batch: BatchedEnv, policy: Policy, rows: int) -> CompiledStep | None:
    """Return the task's compiled step, if :func:`run_compiled` can play this policy on it, and is faster.

    The answer is the same for any share of a population, so that workers change no result.
    """
    network = deciding(policy)
    if not (isinstance(batch, VectorBatch) and batch.ours and type(network) is NetworkPolicy):
        return None
    if network.weights[0].ndim != 3 or not isinstance(network.observation_space, Box):
        return None
    products = sum(weights[0].size for weights in network.weights) * rows // network.members
    is_slow = network.activation == "tanh" and len(network.weights) > 1  # NumPy's tanh is far faster
    return None if is_slow or products > _MOST_PRODUCTS else batch.env.compiled_step()  # type: ignore[attr-defined]


def run_compiled(
    step: CompiledStep,
    policy: Policy,
    noise: Noise | None,
    observations: np.ndarray,
    active: np.ndarray,
    *,
    steps: int,
    cost_keys: Sequence[str],
    record: bool,
    allowance: float,
) -> RecordedSteps:
    """Play from these first observations, as ``run_steps`` does with no restarts and no masks."""
    network: Any = deciding(policy)
    rows, is_choice = len(active), network.layout.discrete
    size = 1 if is_choice else network.layout.continuous_dims
    hold = policy.steps if isinstance(policy, HeldPolicy) else 1
    draws = np.empty((0, rows, size))
    if noise is not None and network.is_random:
        draws = noise.ahead(-(-steps // hold), size, uniform=is_choice)
    head = np.empty((6, 0)) if is_choice else gaussian_head(network)
    actor = _Actor(flat_network(network), head, np.ascontiguousarray(draws, np.float64), hold)

    kept = steps if record else 1
    written = _Record(
        np.empty((kept + record, *observations.shape), np.float32),
        np.zeros((kept, rows, size), np.float32),
        np.empty((kept, rows, 3 * step.has_poses)),
        np.empty((steps, 1 + len(step.keys), rows)),
        np.zeros(rows, np.int64),
        np.zeros(rows, np.bool_),
    )
    written.observations[0] = observations
    actions, flags = np.zeros((rows, size)), np.empty((5, rows), np.bool_)
    arguments = step.task, actions, written.observations[0], written.poses[0], written.amounts[0], flags
    played = _play(
        _pointer(step.kernel, arguments), step.task, actor, active, float(allowance), written, actions, flags
    )
    if played < 0:
        raise ValueError("A policy's action is not finite, as its observation or its weights overflow it.")

    amounts, lengths = written.amounts[:played], written.lengths
    endings = {}
    for length in np.unique(lengths[lengths > 0]).tolist():
        ended = np.flatnonzero(lengths == length)
        stated = amounts[length - 1, 1 + step.keys.index("episode_cost"), ended]
        endings[length - 1] = Ending(ended, written.terminated[ended], np.zeros(len(ended), bool), stated)
    costs = {key: amounts[:, 1 + step.keys.index(key)].copy() for key in cost_keys}
    result = RecordedSteps(amounts[:, 0].copy(), costs, endings, int(lengths.sum() + played * active.sum()))
    if not record:
        return result
    raw_actions = written.raw_actions[:played]
    return result._replace(
        observations=written.observations[: played + 1],
        raw_actions=raw_actions[..., 0].astype(np.int64) if is_choice else raw_actions,
        infos=_Infos(step.keys, amounts, written.poses[:played]),
    )


_pointers: dict[Any, CompileResultWAP] = {}


def _pointer(kernel: Any, arguments: tuple[Any, ...]) -> CompileResultWAP:
    """Return a kernel as a pointer. The loop's cached code then depends on its signature alone."""
    if kernel not in _pointers:
        _pointers[kernel] = CompileResultWAP(
            kernel.get_compile_result(numba.int64(*map(numba.typeof, arguments)))
        )
    return _pointers[kernel]
