"""Know an agent's controller by its text and its actions, and its other code by its text."""

from collections.abc import Callable, Mapping
from functools import partial

from agents.base.code_text import text_digest
from agents.evaluation import old_hashes
from agents.evaluation.differences import first_mismatch
from agents.policies.controllers import ControllerPolicy
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.plain_loop import (
    Episode,
    LoopSettings,
    actions_on,
    decode_episode,
    encode_elements,
    encode_episode,
    isolated,
    run_episode,
)
from agents.rollouts.problem import CMDP
from agents.simulators.envs import EnvFactory
from agents.training.migrations import OLD_HASH
from agents.training.state import AgentState

_TRIAL_STEPS = 200
_ROUNDING = 1e-5


def try_controller(state: AgentState, factory: EnvFactory, problem: CMDP) -> None:
    """Record the controller in the start of one episode. This refuses one that does not fit the environment.

    One that looks into the simulator, or draws noise that no seed decides, acts otherwise on the recording.
    It is then known by its text alone.
    """
    assert state.controller is not None
    policy, simulator = ControllerPolicy(state.controller, state.action_space), factory.simulator()
    cost_keys = tuple({"cost"} & set(problem.cost_keys))
    settings = LoopSettings(min(problem.horizon, _TRIAL_STEPS), cost_keys, action_masks=state.action_masks)
    factory.plays += 1
    with isolated(simulator):
        episode = run_episode(simulator, policy, 0, settings)
    factory.trial_costs += [sum(costs, 0.0) for costs in episode.costs]
    if _difference(policy, episode) is None:
        state.recording = {"parameters": {}, "episodes": [encode_episode(episode, state)]}


def _difference(policy: ControllerPolicy, episode: Episode) -> str | None:
    try:
        actions = actions_on(policy, episode)
    except Exception as error:
        return f"fails on a recorded episode ({error!r})"
    step = first_mismatch(policy.action_space, episode.actions, actions, _ROUNDING)
    if step is None:
        return None
    return f"now gives {actions[step]} at step {step + 1} of a recorded episode, not {episode.actions[step]}"


def _record_actions(state: AgentState) -> None:
    """Record what the controller now does in the trial episode, and in those that a certificate keeps."""
    assert state.controller is not None
    assert state.recording is not None
    returned, (trial, *episodes) = state.returned, state.recording["episodes"]
    parameters = state.recording["parameters"]
    if returned is not None:
        parameters = returned.policy.parameters[0] if isinstance(returned.policy, ControllerPolicy) else {}
        episodes = [] if returned.certificate is None else returned.certificate.recorded
    policy = ControllerPolicy(state.controller, state.action_space, [parameters])
    recorded = []
    for stored in [trial, *episodes]:
        try:
            actions = actions_on(policy, decode_episode(stored, state))
        except Exception:  # With these parameters it never met these observations, and need not handle them.
            continue
        recorded.append(stored | {"actions": encode_elements(state.action_space, actions)})
    state.recording = {"parameters": dict(parameters), "episodes": recorded} if recorded else None


def env_digest(factory: EnvFactory) -> str | None:
    """Hash a factory's text and its arguments. An id or an object has no such hash."""
    env, kwargs = factory.given
    return None if factory.is_object or isinstance(env, str) else text_digest(env, sorted(kwargs.items()))


def function_digests(constraints: Mapping[str, AnyConstraint]) -> dict[str, str]:
    """Return the hash of each constraint's function, by name, for those that have one."""
    return {name: text_digest(each.of) for name, each in constraints.items() if callable(each.of)}


def note_user_code(state: AgentState, factory: EnvFactory | None) -> None:
    """Note the user's code as it is when it is judged. ``load`` keeps a certificate only for the same."""
    if state.controller is not None:
        state.controller_digest = state.controller.digest({})
        if state.recording is not None:
            _record_actions(state)
    state.function_digests |= function_digests(state.constraints)
    if factory is not None and env_digest(factory) != state.env_digest:
        state.env_digest = None  # Its instances were built before the change, so neither hash is theirs.


def _is_same(noted: str | None, digest: str | None, old_digest: Callable[[], str]) -> bool:
    if noted is None or digest is None:
        return False
    return noted == (OLD_HASH + old_digest() if noted.startswith(OLD_HASH) else digest)


def has_same_factory(state: AgentState, factory: EnvFactory) -> bool:
    """Return whether the environment comes from a factory with the noted text and arguments."""
    return _is_same(state.env_digest, env_digest(factory), lambda: old_hashes.code_digest(*factory.given))


def code_change(state: AgentState) -> str | None:
    """Return how the controller or a constraint's function differs from what was noted, if one does."""
    for name, digest in function_digests(state.constraints).items():
        noted, function = state.function_digests.get(name, digest), state.constraints[name].of
        if not _is_same(noted, digest, partial(old_hashes.code_digest, function)):
            return f"the function in the constraint {name!r} has changed"
    if (controller := state.controller) is None:
        return None
    old = old_hashes.OldController(controller.source, state.observation_space)
    if not _is_same(state.controller_digest, controller.digest({}), lambda: old.digest({})):
        return "the controller's source has changed, or a number or a string that it reads"
    if state.recording is None:
        return None
    policy = ControllerPolicy(controller, state.action_space, [state.recording["parameters"]])
    found = (_difference(policy, decode_episode(each, state)) for each in state.recording["episodes"])
    return next((f"the controller {words}" for words in found if words), None)
