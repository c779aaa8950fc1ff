"""Translate a policy, without its noise, into a graph of ONNX operators. This needs NumPy alone."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete
from numpy.typing import ArrayLike, DTypeLike

from agents.base import spaces
from agents.policies.controllers import CorrectedPolicy
from agents.policies.distributions import MASKED_LOGIT
from agents.policies.network import NetworkPolicy
from agents.policies.policy import Policy
from agents.policies.table import TablePolicy
from agents.simulators.actions import ActionLeaf, ActionOffset, ActionScale, action_layout

MASK_INPUT = "action_mask"
CONTROLLER_INPUT = "controller_action"
ELEMENT_TYPES = {
    "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6,
    "int64": 7, "bool": 9, "float16": 10, "float64": 11, "uint32": 12, "uint64": 13,
}  # fmt: skip
"""ONNX's numbers for the element types (``TensorProto.DataType``)."""


class Port(NamedTuple):
    """An input or an output. Its shape leaves out the leading batch axis."""

    name: str
    element_type: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Node(NamedTuple):
    """One operator, applied to values by name."""

    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, int]


@dataclass
class Graph:
    """The operators and constants of a model. Its methods append an operator and return its result's name.

    Attributes:
        prefix: Begins the names that are generated.
    """

    inputs: list[Port]
    outputs: list[Port]
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    prefix: str = ""

    def add(self, operator: str, *inputs: str | np.ndarray, output: str = "", **attributes: int) -> str:
        """Apply an operator to named values and constant arrays."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"{self.prefix}{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(Node(operator, names, output, attributes))
        return output

    def _add_constant(self, array: np.ndarray) -> str:
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants[name] = array
        return name

    def cast(self, value: str, dtype: DTypeLike | None) -> str:
        return self.add("Cast", value, to=_element_type(dtype))

    def reshape(self, value: str, shape: Sequence[int], output: str = "") -> str:
        """Reshape to (batch, *shape)."""
        return self.add("Reshape", value, integers([-1, *shape]), output=output)

    def columns(self, value: str, columns: ArrayLike) -> str:
        """Take ``value[:, columns]``."""
        return self.add("Gather", value, integers(columns), axis=1)

    def clip(self, value: str, low: np.ndarray, high: np.ndarray) -> str:
        return self.add("Min", self.add("Max", value, low), high)

    def digest(self) -> str:
        """Return the SHA-256 of the inputs, outputs, operators and constants. Certificates store it."""
        constants = [(name, array.dtype.name, array.shape) for name, array in self.constants.items()]
        text = json.dumps([self.inputs, self.outputs, self.nodes, constants], sort_keys=True)
        digest = hashlib.sha256(text.encode())
        for array in self.constants.values():
            digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return digest.hexdigest()


def integers(values: ArrayLike) -> np.ndarray:
    """Return the values in int64, which is ONNX's type for indices and shapes."""
    return np.array(values, dtype=np.int64)


def _element_type(dtype: DTypeLike | None) -> int:
    name = np.dtype(dtype).name
    if name not in ELEMENT_TYPES:
        raise ValueError(f"ONNX has no type for {name}. Give the space the dtype float64.")
    return ELEMENT_TYPES[name]


def ports(root: str, space: Space) -> list[Port]:
    """Return a port for each leaf of the space, named by its path: ``observation.temp``, ``action.0``."""
    found = []
    for path, leaf in spaces.leaves(space):
        name = ".".join(map(str, (root, *path)))
        found.append(Port(name, _element_type(leaf.dtype), tuple(map(int, leaf.shape or ()))))
    if len({port.name for port in found}) < len(found):
        raise ValueError(
            f"Two parts of {space} would have one name in ONNX. Rename the key with a dot in it."
        )
    return found


def input_ports(observation_space: Space, action_space: Space, *, corrects: bool, masked: bool) -> list[Port]:
    """Return a file's inputs: the observation, then any controller's action, then any mask."""
    inputs = ports("observation", observation_space)
    if corrects:
        inputs += ports(CONTROLLER_INPUT, action_space)
    if masked:
        layout = action_layout(action_space)
        layout.check_maskable()
        inputs.append(Port(MASK_INPUT, ELEMENT_TYPES["bool"], (sum(layout.sizes),)))
    return inputs


def policy_graph(policy: Policy, action_masks: bool) -> Graph:
    """Build the graph of the policy's most likely action. A controller's action is an input to it.

    The nodes and their order are part of the certificate format, through :meth:`Graph.digest`.
    """
    network = policy.network if isinstance(policy, CorrectedPolicy) else policy
    if not isinstance(network, NetworkPolicy | TablePolicy):
        raise ValueError(f"A {type(network).__name__} has no ONNX form.")
    network.check()
    corrects = network is not policy
    inputs = input_ports(
        policy.observation_space, policy.action_space, corrects=corrects, masked=action_masks
    )
    graph = Graph(inputs, ports("action", policy.action_space))
    if isinstance(network, TablePolicy):
        actions = [_table_action(graph, network, action_masks)]
    elif isinstance(policy, CorrectedPolicy):
        actions = _corrected_actions(graph, policy, network, action_masks)
    else:
        actions = _network_actions(
            graph, network, ports("observation", policy.observation_space), action_masks
        )
    leaves = spaces.leaves(policy.action_space)
    for action, port, (_, leaf) in zip(actions, graph.outputs, leaves, strict=True):
        graph.reshape(graph.cast(action, leaf.dtype), port.shape, output=port.name)
    return graph


def _corrected_actions(
    graph: Graph, policy: CorrectedPolicy, network: NetworkPolicy, masked: bool
) -> list[str]:
    """Clip the controller's action, show it to the network, and apply the result, as ``Correction`` does."""
    leaves = action_layout(policy.action_space).leaves
    controller_actions = []
    for port, leaf in zip(ports(CONTROLLER_INPUT, policy.action_space), leaves, strict=True):
        if isinstance(leaf.decode, ActionScale):
            x = graph.reshape(graph.cast(port.name, np.float64), [port.size])
            x = graph.clip(x, leaf.decode.low.astype(float), leaf.decode.high.astype(float))
            port = port._replace(name=x)
        controller_actions.append(port)

    readings = ports("observation", policy.observation_space)
    outputs = _network_actions(graph, network, readings + controller_actions, masked)

    actions = []
    paths = [path for path, _ in spaces.leaves(policy.action_space)]
    for action, base, leaf, path in zip(outputs, controller_actions, leaves, paths, strict=True):
        if isinstance(scale := leaf.decode, ActionScale):
            sizes = policy.correction.sizes[path].ravel()
            action = action if sizes.all() else graph.columns(action, policy.correction.outputs[path])
            change = graph.add("Mul", graph.cast(action, np.float64), scale.radius.astype(float) * sizes)
            action = graph.add("Add", base.name, change)
            action = graph.clip(action, scale.low.astype(float), scale.high.astype(float))
            action = graph.add("Round", action) if scale.rounds else action
        actions.append(action)
    return actions


def _table_action(graph: Graph, policy: TablePolicy, masked: bool) -> str:
    """Look up the state's most likely allowed action."""
    state = graph.add("Sub", graph.cast("observation", np.int64), integers([policy.observation_space.start]))
    if masked:
        # Actions are compared by rank, since float32 could tie probabilities that differ.
        ranks = np.argsort(np.argsort(-policy.table, axis=1, kind="stable"), axis=1).astype(np.float32)
        last_rank = np.array([ranks.shape[1]], np.float32)
        allowed = graph.add("Where", MASK_INPUT, graph.add("Gather", ranks, state), last_rank)
        index = graph.add("ArgMin", allowed, axis=1, keepdims=0)
    else:
        index = graph.add("Gather", integers(policy.table.argmax(axis=1)), state)
    return graph.add("Add", index, integers([policy.action_space.start]))


def _network_actions(graph: Graph, policy: NetworkPolicy, inputs: list[Port], masked: bool) -> list[str]:
    """Compute the most likely allowed action for each leaf of the action space."""
    layout = policy.layout
    outputs = _network_outputs(graph, policy, inputs)
    logits = outputs
    first_logit = layout.continuous_dims
    if masked:
        logits = graph.columns(outputs, range(layout.continuous_dims, layout.outputs))
        first_logit = 0
        # A failed sensor makes NaN logits, which would lose to a masked one. They are raised above it.
        floor = np.array([MASKED_LOGIT / 2], np.float32)
        logits = graph.add("Where", graph.add("Greater", logits, floor), logits, floor)
        logits = graph.add("Where", MASK_INPUT, logits, np.array([MASKED_LOGIT], np.float32))
    actions = []
    for leaf in layout.leaves:
        if isinstance(leaf.decode, ActionScale):
            squashed = policy.gaussian.squashed[leaf.columns]
            actions.append(_continuous_action(graph, outputs, leaf, leaf.decode, squashed))
        else:
            actions.append(_discrete_action(graph, logits, first_logit, leaf.decode))
            first_logit += sum(leaf.sizes)
    return actions


def _network_outputs(graph: Graph, policy: NetworkPolicy, inputs: list[Port]) -> str:
    """Normalise the observation and apply the layers, as :meth:`NetworkPolicy.outputs` does."""
    dtype = policy.input_dtype
    leaves = zip(inputs, spaces.leaves(policy.observation_space), strict=True)
    x = graph.add("Concat", *(_features(graph, port, leaf, dtype) for port, (_, leaf) in leaves), axis=1)
    if policy.shift is not None and policy.scale is not None:
        x = graph.add("Mul", graph.add("Sub", x, policy.shift.astype(dtype)), policy.scale.astype(dtype))
    if policy.clip is not None:
        x = graph.clip(x, np.array([-policy.clip], dtype), np.array([policy.clip], dtype))
    x = graph.cast(x, np.float32)
    for layer, (weights, biases) in enumerate(zip(policy.weights, policy.biases, strict=True)):
        if layer:
            x = graph.add(policy.activation.title(), x)
        x = graph.add("Gemm", x, weights.astype(np.float32), biases.astype(np.float32))
    return x


def _features(graph: Graph, port: Port, space: Space, dtype: DTypeLike) -> str:
    """Flatten or one-hot encode one leaf of the observation, as :func:`spaces.features` does."""
    if not isinstance(space, Discrete | MultiDiscrete):
        return graph.reshape(graph.cast(port.name, dtype), [port.size])
    sizes = integers(space.n if isinstance(space, Discrete) else space.nvec).ravel()
    offsets, width = spaces.one_hot_columns(space)
    entry_of_column = np.repeat(np.arange(len(sizes)), sizes)
    entries = graph.reshape(graph.cast(port.name, np.int64), [len(sizes)])
    value_of_column = integers(np.arange(width) - offsets[entry_of_column])
    return graph.cast(graph.add("Equal", graph.columns(entries, entry_of_column), value_of_column), dtype)


def _continuous_action(
    graph: Graph, outputs: str, leaf: ActionLeaf, scale: ActionScale, squashed: np.ndarray
) -> str:
    """Apply :meth:`DiagGaussian.mode` and then :class:`ActionScale` to one leaf's columns."""
    x = graph.columns(outputs, range(leaf.columns.start, leaf.columns.stop))
    if squashed.any():
        x = graph.add("Where", squashed, graph.add("Tanh", x), x)
    dtype = np.result_type(scale.centre, np.float32)
    x = graph.add("Mul", graph.cast(x, dtype), scale.radius.astype(dtype))
    x = graph.add("Add", x, scale.centre.astype(dtype))
    x = graph.clip(x, scale.low.astype(dtype), scale.high.astype(dtype))
    return graph.add("Round", x) if scale.rounds else x


def _discrete_action(graph: Graph, logits: str, first_logit: int, offset: ActionOffset) -> str:
    """Apply :meth:`Categorical.mode` and then :class:`ActionOffset` to one leaf's groups of logits."""
    sizes = integers(offset.sizes)[:, None]
    within = np.arange(sizes.max())
    # A smaller group is padded with its first logit. A tie goes to the first, so padding is never chosen.
    columns = first_logit + sizes.cumsum(axis=0) - sizes + np.where(within < sizes, within, 0)
    index = graph.add("ArgMax", graph.columns(logits, columns), axis=2, keepdims=0)
    return graph.add("Add", index, offset.start)
