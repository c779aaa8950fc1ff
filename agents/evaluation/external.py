"""Turn whatever a user calls a policy into one that acts as it will in use, with its hash."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from gymnasium import Space

from agents.base import fingerprint, spaces
from agents.evaluation import predictors
from agents.policies.controllers import Controller, ControllerPolicy, CorrectedPolicy, takes_masks
from agents.policies.onnx import OnnxPolicy, export_digest, read_onnx
from agents.policies.policy import Policy, encode_policy
from agents.rollouts.constraints import AnyConstraint
from agents.rollouts.episodes import EpisodeBatch
from agents.rollouts.problem import CMDP
from agents.simulators.simulator import MissingMaskError, Simulator, frozen_normalizers

Identity = dict[str, str]
"""What a certificate says of its policy: ``kind``, ``sha256``, and perhaps ``export_sha256``."""


class ObjectiveEstimator(Protocol):
    """Estimates an objective other than the reward, from recorded episodes."""

    @property
    def cost_keys(self) -> tuple[str, ...]: ...

    def add(self, episodes: EpisodeBatch, /) -> None: ...

    def value(self) -> float: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any], /) -> None: ...


class TrainedAgent(ABC):
    """What an evaluation needs to know of one of our agents."""

    deterministic: bool
    action_masks: bool
    cost_gamma: float
    constraints: dict[str, AnyConstraint]
    settings: Any
    scenarios: dict[str, Any]
    used_records: np.ndarray

    @property
    @abstractmethod
    def policy(self) -> Policy:
        """The policy that ``predict`` follows."""

    @abstractmethod
    def predicts_by_policy(self) -> bool:
        """Return whether :attr:`policy` is all that decides the actions: nothing overrides ``predict``."""

    @abstractmethod
    def acts_with_noise(self) -> bool:
        """Return whether ``predict`` samples by default."""

    @abstractmethod
    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        """Refuse an environment in which this agent cannot act."""

    @abstractmethod
    def check_constraints(self, given: Mapping[str, object] | None = None) -> None:
        """Raise if a constraint's function was lost in a file, unless that constraint is ``given``."""

    def utility_estimator(self, problem: CMDP) -> ObjectiveEstimator | None:
        """Return an estimator of the agent's objective, if that is not the reward."""
        return None


@dataclass(frozen=True)
class EvaluatedPolicy:
    """A policy, and the way in which it acts while it is judged."""

    policy: Policy
    deterministic: bool
    action_masks: bool

    def identity(self) -> Identity:
        """Return the policy's kind and hashes."""
        return identity_of(self.policy, self.deterministic, self.action_masks)

    def doubts(self) -> list[str]:
        """Return the reasons to doubt that this is the policy that will act."""
        is_model = isinstance(self.policy, predictors.SB3Model)
        return self.policy.doubts(self.deterministic) if is_model else []  # type: ignore[attr-defined]


def identity_of(
    policy: Policy, deterministic: bool, action_masks: bool, digest: Callable[[Any], str] = fingerprint.digest
) -> Identity:
    """Return a policy's kind and hashes. Without noise, one of ours is the same policy as its export."""
    if isinstance(policy, OnnxPolicy):
        return {"kind": "onnx", "sha256": policy.digest, "export_sha256": policy.digest}
    if isinstance(policy, predictors.Predictor):
        return {"kind": type(policy.model).__name__, "sha256": policy.digest()}
    if isinstance(policy, ControllerPolicy):
        return {"kind": policy.kind, "sha256": policy.controller.digest(policy.parameters[0])}
    content = {name: part for name, part in encode_policy(policy).items() if part is not None}
    identity = {"kind": policy.kind}
    if isinstance(policy, CorrectedPolicy):
        content["controller"] = policy.controller.digest({})
    identity["sha256"] = digest(content)
    if deterministic or not (policy.is_random or action_masks):
        with suppress(ValueError):  # Not every policy can be exported.
            identity["export_sha256"] = export_digest(policy, action_masks)
    return identity


def evaluated_policy(model: object, simulator: Simulator, deterministic: bool) -> EvaluatedPolicy:
    """Return an agent, another model, a controller or an ONNX file as a policy, if it fits the simulator."""
    observation_space, action_space = simulator.observation_space, simulator.action_space
    if isinstance(model, TrainedAgent):
        model.check_spaces(observation_space, action_space)
        policy = model.policy
        if not model.predicts_by_policy():
            policy = predictors.Predictor(model, observation_space, action_space)
        return EvaluatedPolicy(policy, deterministic or model.deterministic, model.action_masks)
    if isinstance(model, str | os.PathLike | OnnxPolicy):
        file = _onnx_policy(model, observation_space, action_space)
        return EvaluatedPolicy(file, True, file.needs_masks)
    if callable(predict := getattr(model, "predict", None)) and not isinstance(model, type):
        policy = predictors.as_predictor(model, simulator)
        # A MaskablePPO that is given no masks is another policy, so for it their absence is an error.
        masks = takes_masks(predict) and (predictors.is_stock(model) or _offers_masks(simulator))
        return EvaluatedPolicy(policy, deterministic, masks)
    if not callable(model):
        raise TypeError(
            "Expected an agent with a predict method, a controller (a function or a class) or an ONNX "
            f"file's path, not {type(model).__name__}. Read a saved agent with agents.load."
        )
    controller = Controller(model, observation_space)
    masks = controller.takes_masks and _offers_masks(simulator)
    return EvaluatedPolicy(ControllerPolicy(controller, action_space), deterministic, masks)


def _onnx_policy(
    file: str | os.PathLike | OnnxPolicy, observation_space: Space, action_space: Space
) -> OnnxPolicy:
    if not isinstance(file, OnnxPolicy):
        if Path(file).suffix.lower() != ".onnx":
            raise TypeError(
                f"A path must be that of an ONNX file, unlike {file}. Read a saved agent with agents.load."
            )
        file = read_onnx(file, observation_space, action_space)
    fits = spaces.compatible(file.observation_space, observation_space)
    if not (fits and spaces.same_actions(file.action_space, action_space, file.needs_masks)):
        raise ValueError(
            f"The file is for observations in {file.observation_space} and actions in "
            f"{file.action_space}, but this environment has {observation_space} and {action_space}."
        )
    return file


def _offers_masks(simulator: Simulator) -> bool:
    with frozen_normalizers(simulator.env):
        simulator.reset(0)
    try:
        simulator.action_mask()
    except MissingMaskError:
        return False
    return True
