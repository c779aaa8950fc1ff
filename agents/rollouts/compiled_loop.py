"""Play the whole episodes of a network, or of a population, on one of our compiled tasks in one call.

In the vector loop Python takes most of the time, unless there are thousands of rows. This loop does what
:func:`agents.rollouts.vector_loop.run_steps` does for one episode in each sub-environment, and gives the same
result up to rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
from gymnasium.spaces import Box
from numba.core.types import CompileResultWAP

from agents.base.compiling import compiled_in_place
from agents.base.threads import allowed_threads, side_by_side, split_evenly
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
_STEPS_FOR_A_THREAD = 20_000
"""They take about 5 ms. With a quarter of that, waking another core cost as much as it saved."""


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
    """What the loop writes.

    The first three have every thread's rows, of which this one's begin at ``first``. They have the length 1
    if they are not to be kept.
    """

    observations: np.ndarray
    raw_actions: np.ndarray
    poses: np.ndarray
    amounts: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    first: int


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
    first, last = record.first, record.first + len(active)
    for t in range(len(record.amounts)):
        now, then = (t, t + 1) if keeps else (0, 0)
        raw, following = record.raw_actions[now, first:last], record.observations[then, first:last]
        if t % actor.hold == 0:
            if not _decide(actor, t, record.observations[now, first:last], active, raw, actions):
                return -1
        elif keeps:
            for row in range(len(raw)):
                for j in range(raw.shape[1]):
                    raw[row, j] = record.raw_actions[t - 1, first + row, j]
        following.fill(0)
        if step(task, actions, following, record.poses[now, first:last], record.amounts[t], flags) >= 0:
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


def is_compiled(batch: BatchedEnv, policy: Policy, horizon: int) -> bool:
    """Return whether :func:`run_compiled` can play this policy on these sub-environments."""
    network = deciding(policy)
    return (
        horizon <= _LONGEST
        and isinstance(batch, VectorBatch)
        and batch.ours
        and type(network) is NetworkPolicy
        and isinstance(network.observation_space, Box)
        and _step_of(batch, slice(None)) is not None
    )


def _step_of(batch: Any, rows: slice) -> CompiledStep:
    return batch.env.compiled_step(rows)


def run_compiled(
    batch: BatchedEnv,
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

    Rewards and costs are zero past an episode's end. A population's members are shared among threads, and
    no result depends on their number.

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
    flat, step = flat_network(network), _step_of(batch, slice(None))

    kept = steps if record else 1
    seen = np.empty((kept + record, *observations.shape), np.float32)
    seen[0] = observations
    raw_actions, poses = np.zeros((kept, rows, size), np.float32), np.empty((kept, rows, 3 * step.has_poses))
    lengths, terminated = np.zeros(rows, np.int64), np.zeros(rows, np.bool_)

    def prepare(members: slice) -> tuple[Callable[[], int], slice, np.ndarray]:
        """Return the call that plays these members, their rows, and where it writes rewards and costs."""
        own = slice(members.start * rows // network.members, members.stop * rows // network.members)
        count, task = own.stop - own.start, _step_of(batch, own).task
        share = flat._replace(parameters=flat.parameters[members], units=np.zeros_like(flat.units))
        own_draws = np.ascontiguousarray(draws[:, own], np.float64)
        actor = _Actor(share, head, own_draws, hold, np.zeros(ROWS, np.int64))
        amounts = np.empty((steps, 1 + len(step.keys), count))
        written = _Record(seen, raw_actions, poses, amounts, lengths[own], terminated[own], own.start)
        actions, flags = np.zeros((count, size)), np.empty((5, count), np.bool_)
        kernel = _pointer(step.kernel, (task, actions, seen[0], poses[0], amounts[0], flags))
        call = partial(_play, kernel, task, actor, active[own], float(allowance), written, actions, flags)
        return call, own, amounts

    # Threads cannot tell together where the allowance ends.
    threads = min(allowed_threads(), rows * steps // _STEPS_FOR_A_THREAD) if rows * steps <= allowance else 1
    calls, owns, parts = zip(*map(prepare, split_evenly(network.members, max(threads, 1))), strict=True)
    ends = side_by_side(calls, threads)
    if min(ends) < 0:
        raise ValueError("A policy's action is not finite, as its observation or its weights overflow it.")
    played = max(ends)
    for end, own, part in zip(ends, owns, parts, strict=True):
        part[end:played] = seen[end + 1 : played + 1, own] = 0

    amounts = np.concatenate([part[:played] for part in parts], axis=2) if parts[1:] else parts[0][:played]
    stated = np.where(
        lengths, amounts[lengths - 1, 1 + step.keys.index("episode_cost"), np.arange(rows)], -np.inf
    )
    costs = {key: amounts[:, 1 + step.keys.index(key)] for key in cost_keys}
    result = RecordedSteps(amounts[:, 0], costs, {}, int(lengths.sum() + played * active.sum()))
    if record:
        raw_actions = raw_actions[:played]
        result = result._replace(
            observations=seen[: played + 1],
            raw_actions=raw_actions[..., 0].astype(np.int64) if is_choice else raw_actions,
            infos=_Infos(step.keys, amounts, poses[:played]),
        )
    return result, lengths, terminated, stated


_pointers: dict[Any, CompileResultWAP] = {}


def _pointer(kernel: Any, arguments: tuple[Any, ...]) -> CompileResultWAP:
    """Return a kernel as a pointer. The loop's cached code then depends on its signature alone."""
    if kernel not in _pointers:
        pointer: Any = CompileResultWAP(kernel.get_compile_result(numba.int64(*map(numba.typeof, arguments))))
        pointer._numba_type_ = numba.typeof(pointer)  # which Numba would work out again at every call
        _pointers[kernel] = pointer
    return _pointers[kernel]
