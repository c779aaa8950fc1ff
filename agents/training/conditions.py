"""Apply the arguments of ``load``, and drop the reports that do not hold under them."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import safe_envs
from agents.evaluation.external import EvaluatedPolicy
from agents.evaluation.repetition import plays_the_same
from agents.policies.controllers import ControlLaw, Controller
from agents.rollouts import constraints as constraint_kinds
from agents.rollouts.constraints import AnyConstraint, Mean, Unstated
from agents.rollouts.problem import (
    FROM_ENV,
    CostLimit,
    change_limits,
    check_constraints,
    limits_by_name,
    named_in,
)
from agents.rollouts.sampler import Sampler
from agents.simulators import env_spec
from agents.simulators.cases import Scenarios
from agents.simulators.envs import EnvFactory, EnvLike
from agents.training import migrations
from agents.training.candidates import Candidate
from agents.training.runtime import Runtime
from agents.training.state import AgentState, Encoded, whole_constraints
from agents.training.user_code import code_change, env_digest, has_same_factory, note_user_code

_UNKNOWN_PLANT = "nothing shows that the environment is the one that was judged"
_SAMPLE = (8, 20_000)
"""Of a plant that looks unchanged, at least so many episodes are played again, and about so many steps."""


class CertificateDroppedWarning(UserWarning):
    """An agent has lost its certificate, as the controller, the plant or the limits are not those judged."""


@dataclass(frozen=True)
class Conditions:
    """The arguments of :func:`agents.load` that every agent takes."""

    env: EnvLike | None = None
    env_kwargs: Mapping[str, Any] | None = None
    scenarios: Scenarios | None = None
    records: Sequence[Any] | None = None
    controller: ControlLaw | None = None
    cost_limit: CostLimit = FROM_ENV
    constraints: Mapping[str, AnyConstraint | None] | None = None
    safety: float | None = None

    def apply(self, state: AgentState, runtime: Runtime, takes_env_limit: bool) -> None:
        """Put a loaded agent under these conditions."""
        reasons = []
        if self.controller is not None:  # None is enough to export a correction, or to read tuned parameters.
            _attach_controller(state, self.controller)
        cost_limit, factory = self.cost_limit, None
        has_cases = self.scenarios is not None or self.records is not None
        if has_cases and _take_cases(state, self.scenarios, self.records):
            reasons.append("the scenarios or the records have changed")
        if self.env is not None or self.env_kwargs is not None or (has_cases and state.recipe):
            factory = EnvFactory(
                *env_spec.with_changes(state.recipe, self.env, self.env_kwargs), state.whole_cases()
            )
            runtime.factory = factory
            state.check_spaces(factory.observation_space, factory.action_space)
            cost_limit = _limit_to_take(state, factory, cost_limit, takes_env_limit)
            if state.env_limit not in (safe_envs.get_cost_limit(factory.env), migrations.UNKNOWN):
                reasons.append("the environment declares another limit")
        if _change_limits(state, cost_limit, self.constraints or {}):
            reasons.append("the limits have changed")
        if self.safety is not None and self.safety != state.settings.safety:
            state.settings = replace(state.settings, safety=self.safety)
            reasons.append("safety= has changed")
        state.change = code_change(state)
        if factory is not None:
            if not state.change and (found := _plant_change(state, runtime, factory, plays=not reasons)):
                reasons.append(found)
                state.change = None if found == _UNKNOWN_PLANT else found
            state.recipe = factory.recipe()
            state.env_digest = env_digest(factory)
            state.env_limit = safe_envs.get_cost_limit(factory.env)
        if reason := state.change or next(iter(reasons), None):
            drop_reports(state, reason, stacklevel=5)
        if state.change:
            note_user_code(state, factory)


def drop_reports(state: AgentState, reason: str, stacklevel: int = 3) -> None:
    """Forget what was found under other conditions, and warn if a certificate is among it."""
    had_certificate = state.returned is not None and state.returned.certificate is not None
    if state.returned is not None:
        state.returned = Candidate(state.returned.policy)
    if state.run is not None:
        had_certificate |= bool(state.run["certifier"] and (state.run["best"] or state.run.get("selection")))
        state.run["best"] = state.run["selection"] = None
    if had_certificate:
        message = f"The agent's certificate is dropped, as {reason}. Certify it anew."
        warnings.warn(message, CertificateDroppedWarning, stacklevel=stacklevel + 1)


def drop_if_code_changed(state: AgentState) -> None:
    """Drop the reports if the controller or a constraint's function is no longer the one that was judged."""
    if reason := code_change(state):
        drop_reports(state, reason)


def _take_cases(state: AgentState, scenarios: Scenarios | None, records: Sequence[Any] | None) -> bool:
    """Take the given scenarios and records. Return whether they are plainly not those that were judged."""
    assert state.returned is not None
    before, had_records = state.scenarios, state.held_out is not None
    if scenarios is not None and set(scenarios) == set(before):
        scenarios = {name: scenarios[name] for name in before}  # since a seed names a scenario by its place
    cases, certificate = state.whole_cases(scenarios, records), state.returned.certificate
    if certificate is not None:
        state.returned = replace(
            state.returned, certificate=replace(certificate, given_scenarios=scenarios, given_records=records)
        )
    if list(before) != list(state.scenarios) and state.run is not None:
        state.run["balance"] = None
    has_fewer = certificate is not None and cases.size < certificate.provenance.get("record_count", 0)
    return before != state.scenarios or had_records != bool(cases.size) or has_fewer


def _attach_controller(state: AgentState, source: ControlLaw) -> None:
    assert state.returned is not None
    state.controller = Controller(source, state.observation_space)
    state.returned = replace(state.returned, policy=state.returned.policy.with_user_code(state.controller))


def _plant_change(state: AgentState, runtime: Runtime, factory: EnvFactory, plays: bool) -> str | None:
    """Return how the given environment differs from the one that was judged, if it may.

    A certificate's episodes decide that. Without one to play, only the same id or factory counts as the same.
    """
    assert state.returned is not None
    recipe, certificate, policy = factory.recipe(), state.returned.certificate, state.returned.policy
    if recipe and state.recipe and not env_spec.same_environment(state.recipe, recipe):
        return f"the environment is now {env_spec.describe(recipe['id'], recipe['kwargs'])}"
    looks_the_same = bool(recipe and state.recipe) or has_same_factory(state, factory)
    if looks_the_same and factory.native:
        return None
    has_code = state.constraints.keys() >= state.stored_constraints.keys() and (
        state.controller is not None or state.controller_digest is None
    )
    if (
        certificate is None
        or certificate.doubts
        or certificate.provenance["independent"]
        or not (plays and has_code)
    ):
        if looks_the_same:
            return None
        is_known = state.env_digest and env_digest(factory)
        return "the environment's source or its arguments have changed" if is_known else _UNKNOWN_PLANT
    least, steps = _SAMPLE
    episodes = max(least, int(steps / certificate.mean_length)) if looks_the_same else certificate.episodes
    sampler = Sampler(factory, runtime.state_problem(factory, None, state.constraints))
    evaluated = EvaluatedPolicy(policy, certificate.deterministic, state.action_masks)
    difference = plays_the_same(sampler, evaluated, certificate, episodes)
    return difference and f"the environment plays otherwise: {difference}"


def _limit_to_take(
    state: AgentState, factory: EnvFactory, cost_limit: CostLimit, takes_env_limit: bool
) -> CostLimit:
    """Return the ``cost_limit`` with which the agent goes on in the given environment."""
    old_limit, new_limit, recipe = state.env_limit, safe_envs.get_cost_limit(factory.env), factory.recipe()
    if cost_limit is not FROM_ENV or (recipe is not None and env_spec.same_environment(state.recipe, recipe)):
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
) -> bool:
    """Have each given limit replace the stored one of its name, or None remove it. Return if any changed."""
    check_constraints(constraints, removable=True)
    if cost_limit is FROM_ENV and not constraints:
        return False
    old = state.stored_constraints
    plain = _plain_limits(old)
    if twice := named_in(cost_limit) & (constraints.keys() | (old.keys() - plain.keys())):
        raise ValueError(f"{min(twice)!r} is named in both cost_limit and constraints. Change it in one.")
    given: dict[str, AnyConstraint | None] = dict.fromkeys(plain)
    for name, limit in change_limits(plain, cost_limit, [name for name in plain if name != "cost"]).items():
        given[name] = Mean(limit, of=name, range=old[name]["range"] if name in plain else None)
    for name, each in constraints.items():
        means_its_name = each and isinstance(each.of, Unstated) and old.get(name, {}).get("of") == name
        given[name] = replace(each, of=name) if each and means_its_name else each

    new = dict(old)
    for name, constraint in given.items():
        if constraint is None:
            new.pop(name, None)
        else:
            new[name] = json.loads(json.dumps(constraint_kinds.encode(constraint)))
    state.stored_constraints = new
    state.constraints = whole_constraints(new, given)
    if _bounded_quantities(new) != _bounded_quantities(old):
        state.learner = state.run = None
    return new != old
