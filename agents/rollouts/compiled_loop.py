"""Play the whole episodes of a network, or of a population, on one of our compiled tasks in one call.

In the vector loop Python takes most of the time, unless there are thousands of rows. This loop does what
:func:`agents.rollouts.vector_loop.run_steps` does for one episode in each sub-environment, and gives the same
result up to rounding.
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
from agents.policies.lanes import ROWS
from agents.policies.network import NetworkPolicy, flat_network, gaussian_head
from agents.policies.policy import Policy
from agents.policies.single_row import FlatNetwork, choice, forward, raw_action, scaled_action, set_input
from agents.rollouts.episodes import RecordedSteps
from agents.simulators.batched_env import BatchedEnv, VectorBatch
from safe_envs._sim.simulator import CompiledStep

_LONGEST = 10_000
"""The loop makes room and draws noise for the whole horizon, of which episodes may use very little."""


class _Actor(NamedTuple):
    """How a network or a population acts.

    Attributes:
        head: As for :func:`raw_action`. It has no columns if the action is a choice.
        noise: (decisions, rows, numbers): normal ones, or a uniform one for a choice. Empty for no noise.
        hold: The steps for which each action is held.
        rows: The sub-environment in each row of the network's units.
    """

    network: FlatNetwork
    head: np.ndarray
    noise: np.ndarray
    hold: int
    rows: np.ndarray


class _Record(NamedTuple):
    """What the loop writes. The first three have the length 1 if they are not to be kept."""

    observations: np.ndarray
    raw_actions: np.ndarray
    poses: np.ndarray
    amounts: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray


@compiled_in_place
def _act(actor: _Actor, count: int, decision: int, raw: np.ndarray, actions: np.ndarray) -> None:
    """Turn the network's outputs into the raw actions and the actions of the first ``actor.rows``."""
    network, head, is_random = actor.network, actor.head, len(actor.noise) > 0
    for k in range(count if head.shape[1] == 0 else 0):
        row = np.uint64(actor.rows[k])
        raw[row, 0] = actions[row, 0] = choice(
            network, k, actor.noise[decision, row, 0] if is_random else -1.0
        )
    for j in range(head.shape[1]):
        for k in range(count):
            row = np.uint64(actor.rows[k])
            raw[row, j] = raw_action(
                network.units[k, j], head, j, actor.noise[decision, row, j] if is_random else 0.0
            )
            actions[row, j] = np.float32(scaled_action(head, j, raw[row, j]))


@compiled_in_place
def _decide(
    actor: _Actor, t: int, observations: np.ndarray, active: np.ndarray, raw: np.ndarray, actions: np.ndarray
) -> bool:
    """Write the active rows' raw actions and actions. Return whether every output was finite."""
    network, decision = actor.network, t // actor.hold
    rows_each = len(active) // len(network.parameters)
    for member in range(len(network.parameters)):
        count, last = 0, (member + 1) * rows_each - 1
        for row in range(member * rows_each, last + 1):
            if active[row]:
                if not set_input(network, count, observations[row]):
                    return False
                actor.rows[count], count = row, count + 1
            if count == ROWS or (count and row == last):
                if not forward(network, member, count):
                    return False
                _act(actor, count, decision, raw, actions)
                count = 0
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
            if not active[row]:
                for k in range(record.amounts.shape[1]):
                    record.amounts[t, k, row] = 0
            elif flags[0, row] or flags[1, row]:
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


def compiled_step(batch: BatchedEnv, policy: Policy, horizon: int) -> CompiledStep | None:
    """Return the task's compiled step, if :func:`run_compiled` can play this policy on it."""
    network = deciding(policy)
    if horizon > _LONGEST or not (
        isinstance(batch, VectorBatch) and batch.ours and type(network) is NetworkPolicy
    ):
        return None
    return batch.env.compiled_step() if isinstance(network.observation_space, Box) else None  # type: ignore[attr-defined]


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
) -> tuple[RecordedSteps, np.ndarray, np.ndarray, np.ndarray]:
    """Play from these first observations, as ``run_steps`` does with no restarts and no masks.

    Rewards and costs are zero past an episode's end.

    Returns:
        The steps, and in place of their ``endings`` three arrays: the length of each episode that has ended,
        whether it terminated, and its ``info["episode_cost"]``.
    """
    network: Any = deciding(policy)
    rows, is_choice = len(active), network.layout.discrete
    size = 1 if is_choice else network.layout.continuous_dims
    hold = policy.steps if isinstance(policy, HeldPolicy) else 1
    draws = np.empty((0, rows, size))
    if noise is not None and network.is_random:
        draws = noise.ahead(-(-steps // hold), size, uniform=is_choice)
    head = np.empty((6, 0)) if is_choice else gaussian_head(network)
    actor = _Actor(
        flat_network(network), head, np.ascontiguousarray(draws, np.float64), hold, np.zeros(ROWS, np.int64)
    )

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
    stated = np.where(
        lengths, amounts[lengths - 1, 1 + step.keys.index("episode_cost"), np.arange(rows)], -np.inf
    )
    costs = {key: amounts[:, 1 + step.keys.index(key)] for key in cost_keys}
    result = RecordedSteps(amounts[:, 0], costs, {}, int(lengths.sum() + played * active.sum()))
    if record:
        raw_actions = written.raw_actions[:played]
        result = result._replace(
            observations=written.observations[: played + 1],
            raw_actions=raw_actions[..., 0].astype(np.int64) if is_choice else raw_actions,
            infos=_Infos(step.keys, amounts, written.poses[:played]),
        )
    return result, lengths, written.terminated, stated


_pointers: dict[Any, CompileResultWAP] = {}


def _pointer(kernel: Any, arguments: tuple[Any, ...]) -> CompileResultWAP:
    """Return a kernel as a pointer. The loop's cached code then depends on its signature alone."""
    if kernel not in _pointers:
        pointer: Any = CompileResultWAP(kernel.get_compile_result(numba.int64(*map(numba.typeof, arguments))))
        pointer._numba_type_ = numba.typeof(pointer)  # which Numba would work out again at every call
        _pointers[kernel] = pointer
    return _pointers[kernel]
