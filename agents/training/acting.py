"""Put a trained policy to use: ``predict``, ``action_probabilities`` and ``export``."""

import warnings
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space

from agents.base import spaces
from agents.base.files import PathLike
from agents.base.seeds import preserved_globals
from agents.policies.controllers import Controller, ControllerPolicy, PlainLoopPolicy
from agents.policies.distributions import Noise
from agents.policies.onnx import NOISE_REMOVED, ExportWarning, write_onnx
from agents.policies.policy import Policy
from agents.simulators.simulator import Simulator, frozen_normalizers

if TYPE_CHECKING:
    from agents.training.agent import Agent

NOISE_DROPPED = (
    "This agent keeps its limits by sampling, and its most likely action is another policy, which may break "
    "them. Leave out deterministic=True, certify that policy itself, or train with deterministic=True."
)


def try_controller(controller: Controller, simulator: Simulator, masked: bool) -> None:
    """Ask a controller for one action, to refuse before training one that does not fit the environment."""
    policy = ControllerPolicy(controller, simulator.action_space)
    with preserved_globals(simulator.action_space), frozen_normalizers(simulator.env):
        observation = simulator.reset(0)
        policy.act(observation, policy.start_episode(), None, simulator.action_mask() if masked else None)


def check_has_controller(policy: Policy) -> None:
    """Raise if the policy was loaded without the controller that is part of it."""
    if isinstance(policy, PlainLoopPolicy) and policy.controller is None:
        raise ValueError(
            "No file can hold this agent's controller. Give it back: load(path, controller=...)."
        )


def _episode_state(policy: PlainLoopPolicy, state: Any, is_start: bool) -> Any:
    if is_start or not policy.controller.has_memory:
        return policy.start_episode()
    if state is None:
        raise ValueError(
            "This agent's controller has memory. Start each episode with "
            "action, state = predict(observation, episode_start=True), "
            "and go on with action, state = predict(observation, state)."
        )
    return state


def predict(
    policy: Policy,
    space: Space,
    observation: Any,
    state: Any,
    episode_start: Any,
    rng: np.random.Generator | None,
    masks: Any,
) -> tuple[Any, Any]:
    """Return the action and the next state; see :meth:`Agent.predict`. With no ``rng`` there is no noise."""
    if spaces.is_single(space, observation):
        noise = None if rng is None else Noise(rng, 1)
        if not isinstance(policy, PlainLoopPolicy):
            return policy.act(observation, None, noise, masks), None
        check_has_controller(policy)
        state = _episode_state(policy, state, bool(np.any(episode_start)))
        return policy.act(observation, state, noise, masks), state if policy.controller.has_memory else None

    batch, _ = spaces.as_batch(space, observation)
    rows = spaces.batch_size(batch)
    masks = None if masks is None else policy.layout.read_masks(masks, rows)
    if not isinstance(policy, PlainLoopPolicy):
        return policy.to_actions(policy.sample(batch, None if rng is None else Noise(rng, rows), masks)), None

    check_has_controller(policy)
    if rows > 1 and policy.controller.has_one_memory:
        raise ValueError("One instance of a controller cannot remember several episodes. Give its class.")
    starts = np.broadcast_to(episode_start, rows)
    actions, states = [], []
    for row in range(rows):
        states.append(_episode_state(policy, None if state is None else state[row], bool(starts[row])))
        noise = None if rng is None else Noise(rng, 1)
        seen = spaces.map_leaves(itemgetter(row), batch)
        actions.append(
            spaces.map_leaves(
                np.array, policy.act(seen, states[row], noise, None if masks is None else masks[row])
            )
        )
    return spaces.stack(policy.action_space, actions), states if policy.controller.has_memory else None


def probabilities(policy: Policy, observation: Any, masks: Any, deterministic: bool) -> np.ndarray:
    """Return the probability of each discrete action; see :meth:`Agent.action_probabilities`."""
    layout = policy.layout
    if not layout.sizes:
        raise ValueError(
            f"Only Discrete actions and other choices have probabilities; these are {layout.space}."
        )
    if isinstance(policy, PlainLoopPolicy):
        raise ValueError("A policy with a controller in it does not state its probabilities. Use predict.")
    batch, is_single = spaces.as_batch(policy.observation_space, observation)
    rows = spaces.batch_size(batch)
    if masks is not None:
        masks = layout.read_mask(masks)[None] if is_single else layout.read_masks(masks, rows)
    if deterministic:
        choices = policy.sample(batch, None, masks).reshape(rows, -1)[:, layout.continuous_dims :].astype(int)
        result = np.hstack(
            [np.eye(size)[choice] for choice, size in zip(choices.T, layout.sizes, strict=True)]
        )
    else:
        result = policy.probabilities(batch, masks)
    return result[0] if is_single else result


def export(agent: "Agent", path: PathLike, deterministic: bool) -> None:
    """Write the agent's policy as an ONNX file, if that is the policy that was judged."""
    policy = agent.policy
    if isinstance(policy, ControllerPolicy):
        if not agent._tunes_controller():
            raise ValueError("The controller was returned unchanged, so there is no correction to export.")
        raise ValueError("Tuned parameters are their own export: put agent.parameters into your controller.")
    if agent._acts_with_noise() and not deterministic:
        raise ValueError(
            "This policy samples its actions, and an ONNX file cannot. Without noise it is another "
            "policy, which may break the limits. Train with deterministic=True, or write it with "
            "export(path, deterministic=True) and certify the file itself."
        )
    write_onnx(policy, path, agent.action_masks)
    for message in export_warnings(agent):
        warnings.warn(message, ExportWarning, stacklevel=3)


def export_warnings(agent: "Agent") -> list[str]:
    """Return each reason why the agent's exported file cannot be taken to keep the limits."""
    messages = []
    if not agent.finished:
        messages.append(
            "The run is unfinished, so nothing has validated this policy. Finish it with resume()."
        )
    if agent.certificate is not None and agent._acts_with_noise():
        messages.append(NOISE_REMOVED)
    if agent.certificate is not None and not agent.certificate.certified:
        messages.append(f"The exported policy is {agent.certificate.verdict}.")
    elif agent.validation is not None and not agent.validation.feasible:
        reason = agent.validation.doubt or "an estimate is over its limit"
        messages.append(f"Validation did not find that the exported policy keeps its limits: {reason}.")
    return messages
