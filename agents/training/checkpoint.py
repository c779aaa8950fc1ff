"""Save and load agents. ``load`` can override the environment and the cost limits."""

import json
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

import safe_envs
from agents.base import archive, checks, fingerprint, spaces
from agents.base.files import PathLike
from agents.policies.controllers import ControlLaw, Controller, PlainLoopPolicy
from agents.policies.policy import decode_policy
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
from agents.rollouts.sampler import StepCounter
from agents.simulators import env_spec
from agents.simulators.envs import EnvFactory, EnvLike
from agents.simulators.parallel import Pool
from agents.training import migrations
from agents.training.candidates import Candidate

if TYPE_CHECKING:
    from agents.training.agent import Agent

SomeAgent = TypeVar("SomeAgent", bound="Agent")
Encoded = dict[str, dict[str, Any]]
"""Constraints by name, as a file holds them."""


@dataclass
class Unbuilt:
    """What a loaded agent keeps of its file until it builds its learner.

    Attributes:
        constraints: All of them, including those whose function has yet to be given back.
        learner: The learner's state, or None if that was for other constraints.
    """

    constraints: Encoded
    learner: dict[str, Any] | None


def save(agent: "Agent", path: PathLike) -> None:
    """Write the agent's file. ``docs/formats.md`` describes the keys."""
    unbuilt = agent._stored
    constraints = {name: constraint_kinds.encode(each) for name, each in agent.constraints.items()}
    content = {
        "agent": agent.name,
        "class": f"{type(agent).__module__}:{type(agent).__qualname__}",
        "run_id": agent._run_id,
        "settings": asdict(agent.settings),
        "hyperparameters": agent.hyperparameters,
        "arguments": agent._own_arguments(),
        "seed": agent.seed,
        "env": agent._recipe,
        "env_sha256": agent._env_digest,
        "env_limit": agent._env_limit,
        "observation_space": spaces.encode(agent.observation_space),
        "action_space": spaces.encode(agent.action_space),
        "constraints": constraints if unbuilt is None else unbuilt.constraints | constraints,
        "cost_gamma": agent.cost_gamma,
        "deterministic": agent.deterministic,
        "action_masks": agent.action_masks,
        "controller_sha256": agent._controller_digest,
        "function_sha256": agent._function_digests,
        "correction": agent.correction,
        **Candidate(agent.policy, agent.validation, agent.improvement, agent.certificate).state(),
        "error_left": agent._error_left,
        "tally": asdict(agent._counter),
        "trial_costs": agent._trial_costs,
        "history": agent.history,
        "random": agent._rng.bit_generator.state,
        "learner": agent._ready_learner().state() if unbuilt is None else unbuilt.learner,
        "run": agent._stored_run if agent._training is None else agent._training.state(),
    }
    archive.write(path, content)


def function_digests(constraints: Mapping[str, AnyConstraint]) -> dict[str, str]:
    """Return the hash of each constraint's function, by name, for those that have one."""
    return {name: fingerprint.code_digest(each.of) for name, each in constraints.items() if callable(each.of)}


def restore(
    cls: type[SomeAgent], stored: dict[str, Any], path: Path, env: EnvLike | None, given: dict[str, Any]
) -> SomeAgent:
    """Rebuild an agent from its file's content, and apply the arguments of :func:`agents.load`."""
    if stored.get("agent") != cls.name:
        raise ValueError(f"{path} holds a {stored.get('agent')!r} agent, not {cls.name!r}. Use agents.load.")
    agent = cls.__new__(cls)
    pool = Pool(given.pop("workers", 1), given.pop("ray_address", None))
    with archive.error_context(path):
        known = [field.name for field in fields(cls._stored_settings_type(stored))]
        migrations.migrate(stored, cls._migrate, known)
        unbuilt = _decode(agent, stored, pool)

    if agent._controller_digest is not None:
        if "controller" not in given:
            raise ValueError(
                f"No file can hold the controller of {path}. Give it back: load(path, controller=...)."
            )
        _attach_controller(agent, given.pop("controller"))
    cost_limit = given.pop("cost_limit", FROM_ENV)
    constraints = given.pop("constraints", None) or {}
    env_kwargs = given.pop("env_kwargs", None)
    safety = given.pop("safety", None)
    with nullcontext() if given else archive.error_context(path):  # Only the file can be at fault then.
        agent._restore_own_arguments(stored["arguments"], given)
    if given:
        raise TypeError(f"Loading this {cls.__name__} agent takes no argument {min(given)!r}.")
    if env is not None or env_kwargs is not None:
        cost_limit = _move_to(agent, unbuilt, env, env_kwargs, cost_limit)
    _change_limits(agent, unbuilt, cost_limit, constraints)
    if safety is not None and safety != agent.settings.safety:
        agent.settings = replace(agent.settings, safety=safety)
        _drop_reports(agent)
    return agent


def _decode(agent: "Agent", stored: dict[str, Any], pool: Pool) -> Unbuilt:
    agent._initialise(stored["seed"], pool)
    learner = None if stored["learner"] is None else dict(stored["learner"])
    agent._stored = Unbuilt(dict(stored["constraints"]), learner)
    agent._stored_run = stored["run"]
    agent._run_id = stored["run_id"]
    agent.settings = agent._stored_settings_type(stored)(**stored["settings"])
    agent._hyperparameters = dict(stored["hyperparameters"])
    agent.observation_space = spaces.decode(stored["observation_space"])
    agent.action_space = spaces.decode(stored["action_space"])
    agent.constraints = _whole(agent._stored.constraints, {})
    agent.cost_gamma = checks.number("cost_gamma", stored["cost_gamma"])
    agent.deterministic = checks.flag("deterministic", stored["deterministic"])
    agent.action_masks = checks.flag("action_masks", stored["action_masks"])
    agent.controller = None
    agent._controller_digest = stored["controller_sha256"]
    agent._function_digests = dict(stored["function_sha256"])
    agent.correction = stored["correction"]
    agent._recipe = stored["env"]
    agent._env_digest = stored["env_sha256"]
    agent._env_limit = stored["env_limit"]
    agent._keep(
        Candidate.from_state(
            stored, lambda policy: decode_policy(policy, agent.observation_space, agent.action_space)
        )
    )
    if (agent._controller_digest is None) == isinstance(agent.policy, PlainLoopPolicy):
        raise ValueError("its policy does not fit its controller")
    shares = stored["error_left"].items()
    agent._error_left = {key: checks.number("error_left", x, at_least=0, at_most=1) for key, x in shares}
    agent._counter = StepCounter(**stored["tally"])
    agent._trial_costs = list(stored["trial_costs"])
    agent.history = list(stored["history"])
    agent._rng.bit_generator.state = stored["random"]
    # Fresh noise, or a job that loads the agent each day would draw the same action each day.
    agent._predict_rng = np.random.default_rng()
    return agent._stored


def _drop_reports(agent: "Agent") -> None:
    """Forget what was found under other conditions, as it does not hold under the new ones."""
    agent._keep(Candidate(agent.policy))
    if agent._stored_run is not None:
        agent._stored_run["best"] = None


def _attach_controller(agent: "Agent", source: ControlLaw | None) -> None:
    if source is None:  # which is enough to export a correction, or to read tuned parameters
        return
    agent.controller = Controller(source, agent.observation_space)
    agent._policy = agent.policy.with_user_code(agent.controller)
    if (digest := agent.controller.digest({})) != agent._controller_digest:
        agent._controller_digest = digest
        _drop_reports(agent)


def _move_to(
    agent: "Agent",
    unbuilt: Unbuilt,
    env: EnvLike | None,
    env_kwargs: Mapping[str, Any] | None,
    cost_limit: CostLimit,
) -> CostLimit:
    """Take the given environment for the stored one. Return the ``cost_limit`` to go on with."""
    agent._factory = factory = EnvFactory(*env_spec.with_changes(agent._recipe, env, env_kwargs))
    agent._check_spaces(factory.observation_space, factory.action_space)
    old_limit, new_limit = agent._env_limit, safe_envs.get_cost_limit(factory.env)
    recipe, digest = factory.recipe(), factory.code_digest()
    # Nothing shows that an object is the simulator that was judged, so it counts as another one.
    has_same_id = recipe is not None and env_spec.same_environment(agent._recipe, recipe)
    is_same = has_same_id or (digest is not None and digest == agent._env_digest)
    if not is_same or old_limit not in (new_limit, migrations.UNKNOWN):
        _drop_reports(agent)
    agent._recipe = recipe
    agent._env_digest = digest
    agent._env_limit = new_limit
    if cost_limit is not FROM_ENV or has_same_id:
        return cost_limit

    # An agent that had its environment's limit gets the new environment's. Any other keeps its own.
    own, new = _plain_limits(unbuilt.constraints), limits_by_name(new_limit)
    if not new or new_limit == old_limit or new == own or not (own or agent._takes_env_limit()):
        return FROM_ENV
    if old_limit != migrations.UNKNOWN and limits_by_name(old_limit) == own:
        return {**dict.fromkeys(own), **new}
    warnings.warn(
        f"This environment's limit is {new_limit}, but the agent keeps the one that it was trained under, "
        f"{own.get('cost', own or None)}. Say which you mean with load(..., cost_limit=).",
        stacklevel=4,
    )
    return FROM_ENV


def _plain_limits(constraints: Encoded) -> dict[str, float]:
    """Return the limits that ``cost_limit`` states."""
    return {
        name: each["limit"]
        for name, each in constraints.items()
        if (each["kind"], each["of"]) == ("mean", name)
    }


def _whole(constraints: Encoded, given: Mapping[str, AnyConstraint | None]) -> dict[str, AnyConstraint]:
    """Return the constraints that lack no function."""
    decoded = {name: given.get(name) or constraint_kinds.decode(each) for name, each in constraints.items()}
    return {name: constraint for name, constraint in decoded.items() if constraint is not None}


def _bounded_quantities(constraints: Encoded) -> list[tuple[object, ...]]:
    """Return what a learner's state depends on: which quantities are bounded, whatever their limits."""
    return [(name, *map(each.get, ("kind", "of", "threshold", "tail"))) for name, each in constraints.items()]


def _change_limits(
    agent: "Agent", unbuilt: Unbuilt, cost_limit: CostLimit, constraints: Mapping[str, AnyConstraint | None]
) -> None:
    """Have each given limit replace the stored one of its name. None removes it."""
    check_constraints(constraints, removable=True)
    if cost_limit is FROM_ENV and not constraints:
        return
    old = unbuilt.constraints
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
    unbuilt.constraints = new
    agent.constraints = _whole(new, given)
    digests = function_digests(agent.constraints)
    has_other_function = any(
        agent._function_digests.get(name, digest) != digest for name, digest in digests.items()
    )
    agent._function_digests |= digests
    if new != old or has_other_function:
        _drop_reports(agent)
    if _bounded_quantities(new) != _bounded_quantities(old):
        unbuilt.learner = agent._stored_run = None
