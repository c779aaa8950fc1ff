"""Write a policy as an ONNX file, and run such a file as a policy. See ``docs/export.md``."""

import copy
import hashlib
import json
from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from operator import getitem
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from agents.base import checks, spaces
from agents.base.files import ONNX, PathLike, replacing
from agents.policies import onnx_guards
from agents.policies.controllers import ControlLaw, Controller, ControllerPolicy, CorrectedPolicy
from agents.policies.distributions import Noise
from agents.policies.held import HeldPolicy, deciding
from agents.policies.onnx_graph import (
    CONTROLLER_INPUT,
    MASK_INPUT,
    Graph,
    Node,
    Port,
    input_ports,
    policy_graph,
    ports,
)
from agents.policies.onnx_hold import (
    STATE_INPUT,
    STATE_OUTPUT,
    add_hold,
    held_digest,
    remove_hold,
    state_port,
)
from agents.policies.onnx_rows import has_independent_rows
from agents.policies.policy import Policy

if TYPE_CHECKING:
    from onnx import ModelProto, ValueInfoProto
    from onnxruntime import InferenceSession

OPSET = 17
IR_VERSION = 8
"""The version that goes with the opset. A runtime refuses a newer one than it knows."""
NOISE_REMOVED = (
    "The agent acts with noise and the exported policy has none, so a certificate obtained with noise "
    "does not carry over to it. Certify the file itself, or train with deterministic=True."
)
_SPACES = ("observation_space", "action_space")


class ExportWarning(UserWarning):
    """What was established about an agent does not hold for its exported file."""


def _onnx() -> ModuleType:
    return checks.require("onnx", "onnx", "An ONNX file")


def _hold_steps(policy: Policy) -> int:
    return policy.steps if isinstance(policy, HeldPolicy) else 1


def export_digest(policy: Policy, action_masks: bool = False) -> str:
    """Return the :attr:`OnnxPolicy.digest` of the file that :func:`write_onnx` writes. Needs no extra."""
    digest = held_digest(policy_graph(deciding(policy), action_masks).digest(), _hold_steps(policy))
    return with_controller(digest, policy.controller) if isinstance(policy, CorrectedPolicy) else digest


def with_controller(graph_digest: str, controller: Controller) -> str:
    """Hash a correction's graph together with its controller, as they are one policy."""
    return hashlib.sha256(f"{graph_digest} {controller.digest({})}".encode()).hexdigest()


def write_onnx(policy: Policy, path: PathLike, action_masks: bool = False) -> None:
    """Write the policy without its noise, from raw observations to the environment's actions.

    Args:
        policy: A network, a table, or a correction, whose file has the further input ``controller_action``.
            That of a held policy has the input ``state`` and the output ``next_state``.
        path: A name that ends in ``.onnx``. Only an ONNX file there is replaced.
        action_masks: Give the file the further input ``action_mask``.
    """
    onnx = _onnx()
    if Path(path).suffix.lower() != ".onnx":
        raise ValueError(f"The name of an ONNX file must end in .onnx, unlike {path}.")
    graph = policy_graph(deciding(policy), action_masks)
    stated = {name: getattr(policy, name) for name in _SPACES}
    guarded = onnx_guards.add_guards(graph, **stated)
    model = _to_model(add_hold(guarded, policy.action_space, _hold_steps(policy)))
    onnx.helper.set_model_props(model, {name: _space_to_json(space) for name, space in stated.items()})
    onnx.checker.check_model(model, full_check=True)
    with replacing(path, "wb", ONNX) as file:
        file.write(model.SerializeToString())


class OnnxPolicy(Policy):
    """An ONNX file, run by onnxruntime. It ignores noise, and its raw actions are the environment's own.

    Attributes:
        needs_masks, has_state: Whether it has the inputs ``action_mask`` and ``state``.
        digest: SHA-256 of what the file computes, never of what it says about itself. It is the
            :func:`export_digest` of the policy that was exported, unless the file has changed since.
    """

    def __init__(self, content: bytes, observation_space: Space, action_space: Space, digest: str) -> None:
        self._content = content
        self.digest = digest
        self.observation_space = observation_space
        self.action_space = action_space
        self._observation_leaves = _leaves_by_name("observation", observation_space)
        self._outputs = [port.name for port in ports("action", action_space)]
        inputs = [value.name for value in _session(content).get_inputs()]
        self.needs_masks, self.has_state = MASK_INPUT in inputs, STATE_INPUT in inputs
        self._batch_state: dict[str, np.ndarray] = {}

    @cached_property
    def independent_rows(self) -> bool:  # type: ignore[override]
        """Whether the graph provably draws no random numbers and mixes no rows, so that it may be batched."""
        return has_independent_rows(_onnx().load_model_from_string(self._content))

    def start_batch(self) -> None:
        self._batch_state = {}

    def sample(self, observations: Any, noise: Noise | None, masks: np.ndarray | None = None) -> Any:
        return self._run(_feed(self._observation_leaves, observations), masks, self._batch_state)

    def start_episode(self) -> Any:
        return {} if self.has_state else None

    def act(self, observation: Any, state: Any, noise: Noise | None, mask: Any = None) -> Any:
        if not self.has_state:
            return super().act(observation, state, noise, mask)
        feed = _feed(self._observation_leaves, spaces.as_batch(self.observation_space, observation)[0])
        return self._run_one(feed, mask, state)

    def _run_one(self, feed: dict[str, np.ndarray], mask: Any, state: dict[str, np.ndarray]) -> Any:
        masks = None if mask is None else self.layout.read_mask(mask)[None]
        return spaces.first_row(self._run(feed, masks, state))

    def _run(
        self, feed: dict[str, np.ndarray], masks: np.ndarray | None, state: dict[str, np.ndarray]
    ) -> Any:
        """Run the file. If it has a state, ``state`` is empty at an episode's start, and is changed here."""
        if self.needs_masks and masks is None:
            raise ValueError("This ONNX file needs the environment's action masks.")
        if masks is not None and not self.needs_masks:
            raise ValueError(
                "This ONNX file has no input for action masks. Export an agent with action_masks=True."
            )
        if masks is not None:
            feed[MASK_INPUT] = masks
        if self.has_state:
            rows = len(next(iter(feed.values())))
            feed |= state or {STATE_INPUT: np.zeros((rows, state_port(STATE_INPUT, self.action_space).size))}
        try:
            actions = _session(self._content).run(self._outputs + [STATE_OUTPUT] * self.has_state, feed)
        except Exception as error:  # onnxruntime has error types of its own
            for node, meaning in onnx_guards.FAILURES.items():
                if node in str(error):
                    raise ValueError(meaning) from error
            raise
        if self.has_state:
            state[STATE_INPUT] = actions.pop()
        return spaces.assemble(self.action_space, iter(actions))


class OnnxCorrection(OnnxPolicy):
    """The ONNX file of a correction, with the controller whose action it takes, as one policy."""

    independent_rows = False

    def __init__(
        self,
        content: bytes,
        observation_space: Space,
        action_space: Space,
        digest: str,
        controller: Controller,
    ) -> None:
        super().__init__(content, observation_space, action_space, with_controller(digest, controller))
        self.graph_digest = digest
        self._controller = ControllerPolicy(controller, action_space)
        self._action_leaves = _leaves_by_name(CONTROLLER_INPUT, action_space)

    @property
    def user_code(self) -> object:
        return self._controller.user_code

    def with_user_code(self, code: Controller | None) -> Self:
        policy = copy.copy(self)
        policy._controller = self._controller.with_user_code(code)
        return policy

    def start_episode(self) -> Callable[..., Any]:
        return self._controller.start_episode()

    def act(self, observation: Any, state: Callable[..., Any], noise: Noise | None, mask: Any = None) -> Any:
        # The feed is a copy, made before the controller can change the observation in place.
        feed = _feed(self._observation_leaves, spaces.as_batch(self.observation_space, observation)[0])
        controller_action = self._controller.act(observation, state, None, mask)
        feed |= _feed(self._action_leaves, spaces.as_batch(self.action_space, controller_action)[0])
        return self._run_one(feed, mask, {})


@lru_cache(maxsize=4)
def _session(content: bytes) -> "InferenceSession":
    """Load a model. Sessions are kept here, since a policy that held one could not be sent to a worker."""
    runtime = checks.require("onnxruntime", "onnx", "Running an ONNX file")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # batches are small, and workers are processes
    options.log_severity_level = 4  # an error is raised, and need not be printed as well
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _leaves_by_name(root: str, space: Space) -> dict[str, tuple[spaces.Path, Space]]:
    return {port.name: leaf for port, leaf in zip(ports(root, space), spaces.leaves(space), strict=True)}


def _feed(leaves: dict[str, tuple[spaces.Path, Space]], batch: Any) -> dict[str, np.ndarray]:
    """Copy each array of a batch to its input, in that input's dtype."""
    return {name: np.array(reduce(getitem, path, batch), leaf.dtype) for name, (path, leaf) in leaves.items()}


def read_onnx(
    path: PathLike,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    *,
    controller: ControlLaw | None = None,
) -> OnnxPolicy:
    """Read an ONNX file as a policy for ``evaluate``, ``certify`` and ``verify``.

    Those take the file's path as well, unless it is a correction and needs its controller.

    Args:
        path: A file from ``agent.export``, or one whose inputs and outputs have the same names, dtypes
            and shapes as that would give them.
        observation_space, action_space: Used if the file does not state its spaces.
        controller: The controller that the file corrects.
    """
    onnx = _onnx()
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no ONNX file at {path}.")
    content = Path(path).read_bytes()
    try:
        model = onnx.load_model_from_string(content)
        if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
            raise ValueError("its weights are in another file; save it as one file")
        onnx.checker.check_model(model)
        graph = _to_graph(model)
        stated = {p.key: _space_from_json(p.value) for p in model.metadata_props if p.key in _SPACES}
    except Exception as error:  # protobuf and onnx have error types of their own
        raise ValueError(f"{path} is damaged or is not an ONNX policy ({error}). Export it again.") from error
    observation_space = stated.get("observation_space", observation_space)
    action_space = stated.get("action_space", action_space)
    if observation_space is None or action_space is None:
        raise ValueError(f"{path} does not state its spaces, as a file from agent.export does.")
    corrects = any(port.name.startswith(CONTROLLER_INPUT) for port in graph.inputs)
    if corrects and controller is None:
        raise ValueError(
            f"{path} is a correction, and needs its controller: agents.read_onnx(path, controller=...), "
            "or --controller."
        )
    if controller is not None and not corrects:
        raise ValueError(f"{path} has no input {CONTROLLER_INPUT}, so it takes no controller.")
    masked = any(port.name == MASK_INPUT for port in graph.inputs)
    inputs = input_ports(observation_space, action_space, corrects=corrects, masked=masked)
    outputs = ports("action", action_space)
    if not corrects and any(port.name == STATE_INPUT for port in graph.inputs):
        inputs.append(state_port(STATE_INPUT, action_space))
        outputs.append(state_port(STATE_OUTPUT, action_space))
    _check_ports(path, graph.inputs, inputs)
    _check_ports(path, graph.outputs, outputs)

    # A graph's digest stands for the file only if writing that graph gives this very model.
    model.ClearField("metadata_props")
    unheld, steps = remove_hold(graph)
    unguarded = onnx_guards.remove_guards(unheld)
    guarded = onnx_guards.add_guards(unguarded, observation_space, action_space)
    if model == _to_model(add_hold(guarded, action_space, steps)):
        digest = held_digest(unguarded.digest(), steps)
    elif model == _to_model(graph):
        digest = graph.digest()
    else:
        digest = hashlib.sha256(content).hexdigest()
    if controller is None:
        return OnnxPolicy(content, observation_space, action_space, digest)
    return OnnxCorrection(
        content, observation_space, action_space, digest, Controller(controller, observation_space)
    )


def file_ports(path: PathLike) -> tuple[list[str], list[str]]:
    """Return the names of an ONNX file's inputs, and of its outputs."""
    graph = _to_graph(_onnx().load_model_from_string(Path(path).read_bytes()))
    return [port.name for port in graph.inputs], [port.name for port in graph.outputs]


def _check_ports(path: PathLike, found: list[Port], needed: list[Port]) -> None:
    """Raise unless a file's inputs, or its outputs, are those that its spaces need."""

    def listed(side: list[Port]) -> str:
        dtype = _onnx().helper.tensor_dtype_to_np_dtype
        return ", ".join(f"{name} ({dtype(kind)} {['batch', *shape]})" for name, kind, shape in side)

    if sorted(found) != sorted(needed):
        raise ValueError(f"{path} has {listed(found)}, where its spaces need {listed(needed)}.")


def _space_to_json(space: Space) -> str:
    """Return the space as strict JSON, in which an infinite bound is the string ``"Infinity"``."""

    def plain(value: np.generic | np.ndarray) -> object:
        if isinstance(value, np.generic):
            return value.item()
        return {"$array": value.tolist(), "dtype": value.dtype.name}

    lenient = json.dumps(spaces.encode(space), default=plain)
    return json.dumps(json.loads(lenient, parse_constant=str))


def _space_from_json(text: str) -> Space:
    stored = json.loads(text, object_hook=lambda d: np.array(d["$array"], d["dtype"]) if "$array" in d else d)
    return spaces.decode(stored)


def _to_model(graph: Graph) -> "ModelProto":
    onnx = _onnx()
    helper = onnx.helper

    def declared(side: list[Port]) -> "list[ValueInfoProto]":
        return [helper.make_tensor_value_info(name, kind, ["batch", *shape]) for name, kind, shape in side]

    nodes = []
    for operator, inputs, output, attributes in graph.nodes:
        name = output if output in onnx_guards.FAILURES else None
        nodes.append(helper.make_node(operator, inputs, [output], name, **attributes))
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in graph.constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, "policy", declared(graph.inputs), declared(graph.outputs), constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="safe-envs",
    )


def _to_graph(model: "ModelProto") -> Graph:
    """Undo :func:`_to_model`. Whatever that does not write is dropped."""

    def port(value: "ValueInfoProto") -> Port:
        tensor = value.type.tensor_type
        return Port(value.name, tensor.elem_type, tuple(axis.dim_value for axis in tensor.shape.dim[1:]))

    graph = model.graph
    constants = {tensor.name: _onnx().numpy_helper.to_array(tensor) for tensor in graph.initializer}
    return Graph(
        [port(value) for value in graph.input if value.name not in constants],
        [port(value) for value in graph.output],
        [Node(n.op_type, list(n.input), n.output[0], {a.name: a.i for a in n.attribute}) for n in graph.node],
        constants,
    )
