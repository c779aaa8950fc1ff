"""Apply the arguments of ``load``, and drop the reports that do not hold under them."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import safe_envs
from agents.base import fingerprint
from agents.policies.controllers import ControlLaw, Controller
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, Mean
from agents.rollouts.problem import (
    FROM_ENV,
    CostLimit,
    change_limits,
    check_constraints,
    limits_by_name,
    named_in,
)
from agents.simulators import env_spec
from agents.simulators.envs import EnvFactory, EnvLike
from agents.training import migrations
from agents.training.candidates import Candidate
from agents.training.runtime import Runtime
from agents.training.state import AgentState, Encoded, whole_constraints


def function_digests(constraints: Mapping[str, AnyConstraint]) -> dict[str, str]:
    """Return the hash of each constraint's function, by name, for those that have one."""
    return {name: fingerprint.code_digest(each.of) for name, each in constraints.items() if callable(each.of)}


def note_user_code(state: AgentState, factory: EnvFactory | None) -> None:
    """Note the user's code as it is when it is judged. ``load`` keeps a certificate only for the same."""
    state.controller_digest = None if state.controller is None else state.controller.digest({})
    state.function_digests = function_digests(state.constraints)
    if factory is not None and factory.code_digest() != state.env_digest:
        state.env_digest = None  # Its instances were built before the change, so neither hash is theirs.


@dataclass(frozen=True)
class Conditions:
    """The arguments of :func:`agents.load` that every agent takes."""

    env: EnvLike | None = None
    env_kwargs: Mapping[str, Any] | None = None
    controller: ControlLaw | None = None
    cost_limit: CostLimit = FROM_ENV
    constraints: Mapping[str, AnyConstraint | None] | None = None
    safety: float | None = None

    def apply(self, state: AgentState, runtime: Runtime, takes_env_limit: bool) -> None:
        """Put a loaded agent under these conditions."""
        if self.controller is not None:  # None is enough to export a correction, or to read tuned parameters.
            _attach_controller(state, self.controller)
        cost_limit = self.cost_limit
        if self.env is not None or self.env_kwargs is not None:
            runtime.factory = EnvFactory(*env_spec.with_changes(state.recipe, self.env, self.env_kwargs))
            cost_limit = _move_to(state, runtime.factory, cost_limit, takes_env_limit)
        _change_limits(state, cost_limit, self.constraints or {})
        if self.safety is not None and self.safety != state.settings.safety:
            state.settings = replace(state.settings, safety=self.safety)
            _drop_reports(state)


def _drop_reports(state: AgentState) -> None:
    """Forget what was found under other conditions, as it does not hold under the new ones."""
    assert state.returned is not None
    state.returned = Candidate(state.returned.policy)
    if state.run is not None:
        state.run["best"] = state.run["selection"] = None


def _attach_controller(state: AgentState, source: ControlLaw) -> None:
    assert state.returned is not None
    state.controller = Controller(source, state.observation_space)
    state.returned = replace(state.returned, policy=state.returned.policy.with_user_code(state.controller))
    if (digest := state.controller.digest({})) != state.controller_digest:
        state.controller_digest = digest
        _drop_reports(state)


def _move_to(
    state: AgentState, factory: EnvFactory, cost_limit: CostLimit, takes_env_limit: bool
) -> CostLimit:
    """Take the given environment for the stored one. Return the ``cost_limit`` to go on with."""
    state.check_spaces(factory.observation_space, factory.action_space)
    old_limit, new_limit = state.env_limit, safe_envs.get_cost_limit(factory.env)
    recipe, digest = factory.recipe(), factory.code_digest()
    # Nothing shows that an object is the simulator that was judged, so it counts as another one.
    has_same_id = recipe is not None and env_spec.same_environment(state.recipe, recipe)
    is_same = has_same_id or (digest is not None and digest == state.env_digest)
    if not is_same or old_limit not in (new_limit, migrations.UNKNOWN):
        _drop_reports(state)
    state.recipe = recipe
    state.env_digest = digest
    state.env_limit = new_limit
    if cost_limit is not FROM_ENV or has_same_id:
        return cost_limit

    # An agent that had its environment's limit gets the new environment's. Any other keeps its own.
    own, new = _plain_limits(state.stored_constraints), limits_by_name(new_limit)
    if not new or new_limit == old_limit or new == own or not (own or takes_env_limit):
        return FROM_ENV
    if old_limit != migrations.UNKNOWN and limits_by_name(old_limit) == own:
        return {**dict.fromkeys(own), **new}
    warnings.warn(
        f"This environment's limit is {new_limit}, but the agent keeps the one that it was trained under, "
        f"{own.get('cost', own or None)}. Say which you mean with load(..., cost_limit=).",
        stacklevel=5,
    )
    return FROM_ENV


def _plain_limits(constraints: Encoded) -> dict[str, float]:
    """Return the limits that ``cost_limit`` states."""
    return {
        name: each["limit"]
        for name, each in constraints.items()
        if (each["kind"], each["of"]) == ("mean", name)
    }


def _bounded_quantities(constraints: Encoded) -> list[tuple[object, ...]]:
    """Return what a learner's state depends on: which quantities are bounded, whatever their limits."""
    return [(name, *map(each.get, ("kind", "of", "threshold", "tail"))) for name, each in constraints.items()]


def _change_limits(
    state: AgentState, cost_limit: CostLimit, constraints: Mapping[str, AnyConstraint | None]
) -> None:
    """Have each given limit replace the stored one of its name. None removes it."""
    check_constraints(constraints, removable=True)
    if cost_limit is FROM_ENV and not constraints:
        return
    old = state.stored_constraints
    plain = _plain_limits(old)
    if twice := named_in(cost_limit) & (constraints.keys() | (old.keys() - plain.keys())):
        raise ValueError(f"{min(twice)!r} is named in both cost_limit and constraints. Change it in one.")
    given: dict[str, AnyConstraint | None] = dict.fromkeys(plain)
    for name, limit in change_limits(plain, cost_limit, [name for name in plain if name != "cost"]).items():
        given[name] = Mean(limit, of=name, range=old[name]["range"] if name in plain else None)
    given |= constraints

    new = dict(old)
    for name, constraint in given.items():
        if constraint is None:
            new.pop(name, None)
        else:
            new[name] = json.loads(json.dumps(constraint_kinds.encode(constraint)))
    state.stored_constraints = new
    state.constraints = whole_constraints(new, given)
    digests = function_digests(state.constraints)
    has_other_function = any(
        state.function_digests.get(name, digest) != digest for name, digest in digests.items()
    )
    state.function_digests |= digests
    if new != old or has_other_function:
        _drop_reports(state)
    if _bounded_quantities(new) != _bounded_quantities(old):
        state.learner = state.run = None
