"""The half of an agent that needs no simulator: ``predict``, ``export`` and the reports on its policy."""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from gymnasium import Space

from agents.base import checks, spaces
from agents.base.files import PathLike
from agents.base.seeds import noise_generator
from agents.evaluation.external import TrainedAgent
from agents.evaluation.result import Evaluation
from agents.policies.controllers import Controller, ControllerPolicy, PlainLoopPolicy
from agents.policies.distributions import Noise
from agents.policies.held import HeldPolicy, Hold, deciding
from agents.policies.onnx import NOISE_REMOVED, ExportWarning, write_onnx
from agents.policies.policy import Policy, check_no_nan
from agents.policies.table import TablePolicy
from agents.rollouts.constraints import AnyConstraint
from agents.training.candidates import Validation
from agents.training.frontier import Frontier
from agents.training.improvement import Improvement
from agents.training.logger import Row
from agents.training.state import AgentState

NOISE_DROPPED = (
    "This agent keeps its limits by sampling, and its most likely action is another policy, which may break "
    "them. Leave out deterministic=True, certify that policy itself, or train with deterministic=True."
)
_PASS_THE_STATE = (
    "Start each episode with action, state = predict(observation, episode_start=True), "
    "and go on with action, state = predict(observation, state)."
)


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
        raise ValueError(f"This agent's controller has memory. {_PASS_THE_STATE}")
    return state


def _predict_held(
    policy: HeldPolicy, observation: Any, state: Any, episode_start: Any, rng: Any, masks: Any
) -> tuple[Any, Hold]:
    """Return the action and the next hold. The given one stays as it is."""
    batch, is_single = spaces.as_batch(policy.observation_space, observation)
    rows = spaces.batch_size(batch)
    starts = np.broadcast_to(np.asarray(episode_start, dtype=bool).ravel(), rows)
    hold = None
    if not starts.all():
        if not (isinstance(state, tuple) and len(state) == 2 and len(state[1]) == rows):
            raise ValueError(f"This agent holds each action for {policy.steps} steps. {_PASS_THE_STATE}")
        hold = Hold(state[0], np.where(starts, 0, state[1]))
    if masks is not None:
        masks = policy.layout.read_mask(masks)[None] if is_single else policy.layout.read_masks(masks, rows)
    hold = policy.advance(hold, batch, None if rng is None else Noise(rng, rows), masks)
    check_no_nan(hold.raw_actions, observation)
    actions = policy.to_actions(hold.raw_actions.copy())
    return spaces.first_row(actions) if is_single else actions, hold


def _predict(
    policy: Policy,
    space: Space,
    observation: Any,
    state: Any,
    episode_start: Any,
    rng: np.random.Generator | None,
    masks: Any,
) -> tuple[Any, Any]:
    """Return the action and the next state; see :meth:`Agent.predict`. With no ``rng`` there is no noise."""
    if isinstance(policy, HeldPolicy):
        return _predict_held(policy, observation, state, episode_start, rng, masks)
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


def _probabilities(policy: Policy, observation: Any, masks: Any, deterministic: bool) -> np.ndarray:
    """Return the probability of each discrete action; see :meth:`Agent.action_probabilities`."""
    layout = policy.layout
    if not layout.sizes:
        raise ValueError(
            f"Only Discrete actions and other choices have probabilities; these are {layout.space}."
        )
    if isinstance(policy, PlainLoopPolicy):
        raise ValueError("A policy with a controller in it does not state its probabilities. Use predict.")
    if isinstance(policy, HeldPolicy):
        raise ValueError("With action_repeat, an action depends on the one that is held. Use predict.")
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


def _from_state(name: str) -> Any:
    return property(attrgetter(f"state.{name}"))


def _report(name: str, otherwise: object = None) -> Any:
    return property(lambda agent: getattr(agent.state.returned, name, otherwise))


class ActingAgent(TrainedAgent):
    """Acts by the policy in its state. :class:`Agent` adds learning and saving."""

    state: AgentState
    seed: int = _from_state("seed")
    observation_space: Space = _from_state("observation_space")
    action_space: Space = _from_state("action_space")
    settings: Any = _from_state("settings")
    constraints: dict[str, AnyConstraint] = _from_state("constraints")
    cost_gamma: float = _from_state("cost_gamma")
    deterministic: bool = _from_state("deterministic")
    action_masks: bool = _from_state("action_masks")
    controller: Controller | None = _from_state("controller")
    correction: Any = _from_state("correction")
    scenarios: dict[str, Any] = _from_state("scenarios")
    used_records: np.ndarray = _from_state("used_records")
    history: list[Row] = _from_state("history")
    validation: Validation | None = _report("validation")
    improvement: Improvement | None = _report("improvement")
    certificate: Evaluation | None = _report("certificate")
    frontier: Frontier = _report("frontier", Frontier())
    tried: tuple[str, ...] = _report("tried", ())

    _predict_rng: np.random.Generator
    _has_warned_of_noise = False
    _checked_for_noise: Policy | None = None

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether no call of ``learn`` is under way, or was when the agent was saved."""

    def _tunes_controller(self) -> bool:
        """Return whether the learner's policies are the controller itself, and not a correction to it."""
        return False

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Refuse an environment in which this agent cannot act."""
        self.state.check_spaces(observation_space, action_space)

    def check_constraints(self, given: Mapping[str, object] | None = None) -> None:
        """Raise if a constraint's function was lost in a file, unless that constraint is ``given``."""
        self.state.check_constraints(given)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return the action for one observation, or the actions for a batch, as Stable-Baselines3 does.

        A random policy samples, as it did in validation. A batch of Dict or Tuple actions is a dict or
        tuple of arrays, as in Gymnasium's vector environments.

        Args:
            state: For ``action_repeat`` or a controller with memory, the state that the last call returned.
            episode_start: For those, whether an episode starts here, or that for each row.
            deterministic: Take the most likely action. An agent made with ``deterministic=True`` always does.
            action_masks: The environment's mask, or one for each row of a batch; see
                :meth:`ActionLayout.read_mask`. An agent made with ``action_masks=True`` needs it.

        Returns:
            The action, and the state for the next call, which is None unless the policy needs one.
        """
        own = self.state
        if own.action_masks:
            self._check_masks(action_masks)
        policy = self.policy if own.returned is None else own.returned.policy
        if deterministic and policy is not self._checked_for_noise and not self._has_warned_of_noise:
            self._checked_for_noise = policy
            if self._was_judged_with_noise():
                self._has_warned_of_noise = True
                warnings.warn(NOISE_DROPPED, stacklevel=2)
        rng = None if deterministic or own.deterministic else noise_generator(self._predict_rng)
        if action_masks is None and (action := policy.single_row(observation, rng)) is not None:
            return action, None
        space = self.observation_space
        return _predict(policy, space, observation, state, episode_start, rng, action_masks)

    def action_probabilities(self, observation: Any, action_masks: Any = None) -> np.ndarray:
        """Return how likely :meth:`predict` is to take each action: (actions,), or (rows, actions).

        Where an action is several independent choices, as in a MultiDiscrete, their probabilities lie side
        by side in the order of a flat action mask, and those of each choice sum to 1.
        """
        self._check_masks(action_masks)
        return _probabilities(self.policy, observation, action_masks, self.deterministic)

    def export(self, path: PathLike, deterministic: bool = False) -> None:
        """Write the policy as an ONNX file. Needs the ``[onnx]`` extra.

        Its input ``observation`` and its output ``action`` have a leading batch axis, the spaces' dtypes
        and the environment's units. A Dict or Tuple has one for each leaf, such as ``observation.temp``.
        An agent with masks has the further input ``action_mask``, and a correction ``controller_action``.
        With ``action_repeat`` the output ``next_state`` is the next input ``state``, which starts as zeros.

        Args:
            deterministic: Write the noiseless form of a policy that samples, which is another policy than
                the one that was validated or certified. Without this, such a policy is refused.

        Warns:
            ExportWarning: The run is unfinished, or the policy was not found to keep its limits.
        """
        deterministic = checks.flag("deterministic", deterministic)
        policy = self.policy
        if isinstance(policy, ControllerPolicy):
            if not self._tunes_controller():
                raise ValueError(
                    "The controller was returned unchanged, so there is no correction to export."
                )
            raise ValueError(
                "Tuned parameters are their own export: put agent.parameters into your controller."
            )
        if self.acts_with_noise() and not deterministic:
            raise ValueError(
                "This policy samples its actions, and an ONNX file cannot. Without noise it is another "
                "policy, which may break the limits. Train with deterministic=True, or write it with "
                "export(path, deterministic=True) and certify the file itself."
            )
        write_onnx(policy, path, self.action_masks)
        for message in self.export_warnings():
            warnings.warn(message, ExportWarning, stacklevel=2)

    def export_warnings(self) -> list[str]:
        """Return each reason why the agent's exported file cannot be taken to keep the limits."""
        messages = []
        if not self.finished:
            messages.append(
                "The run is unfinished, so nothing has validated this policy. Finish it with resume()."
            )
        if self.certificate is not None and self.acts_with_noise():
            messages.append(NOISE_REMOVED)
        if self.certificate is not None and not self.certificate.certified:
            messages.append(f"The exported policy is {self.certificate.verdict}.")
        elif self.validation is not None and not self.validation.feasible:
            reason = self.validation.doubt or "an estimate is over its limit"
            messages.append(f"Validation did not find that the exported policy keeps its limits: {reason}.")
        return messages

    def _check_masks(self, action_masks: Any) -> None:
        if action_masks is None and self.action_masks:
            raise ValueError(
                "This agent was trained with action masks, and without one might take a masked action. "
                'Pass action_masks=info["action_mask"] or env.action_masks(), or ones to allow all.'
            )

    def predicts_by_policy(self) -> bool:
        """Return whether :attr:`policy` is all that decides the actions: nothing overrides ``predict``."""
        return type(self).predict is ActingAgent.predict and "predict" not in vars(self)

    def acts_with_noise(self) -> bool:
        """Return whether ``predict`` samples by default."""
        # A mask can rule out a table's only action, and the table then draws among the others.
        falls_back = self.action_masks and isinstance(deciding(self.policy), TablePolicy)
        return not self.deterministic and (self.policy.is_random or falls_back)

    def _was_judged_with_noise(self) -> bool:
        return (bool(self.constraints) or self.certificate is not None) and self.acts_with_noise()
