"""Wrap a policy's graph in checks of its inputs, using only behaviour that the ONNX standard defines.

The standard leaves open what Max, Min, Relu, ArgMax and Cast do with NaN, and lets a negative index wrap
around. The guards decide these cases outside the policy's graph, and change no action for a valid input.
They follow from the spaces alone, so a certificate's hash leaves them out.
"""

from functools import reduce

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete, MultiDiscrete

from agents.base import spaces
from agents.policies.onnx_graph import (
    CONTROLLER_INPUT,
    ELEMENT_TYPES,
    MASK_INPUT,
    Graph,
    Node,
    Port,
    integers,
    ports,
)
from agents.simulators.actions import ActionOffset, ActionScale, action_layout

PREFIX = "guard_"
FAILURES = {
    f"{PREFIX}input_outside_its_space": "A discrete input is outside the ONNX file's space.",
    f"{PREFIX}mask_allows_no_action": "The action mask allows no action.",
}
"""The nodes that stop a run on purpose, whose names a runtime shows in its error, and what each means."""
_OUTSIDE_SPACE, _EMPTY_MASK = FAILURES
_FLOATS = {ELEMENT_TYPES[name] for name in ("float16", "float32", "float64")}


def add_guards(policy: Graph, observation_space: Space, action_space: Space) -> Graph:
    """Return the graph with these promises.

    * A NaN or an infinite input makes every real action of its row NaN.
    * An integer action lies in its space whatever the input.
    * A discrete input outside its space, or a mask that allows no action, is an error in the runtime.
    """
    graph, unguarded = wrapping(policy, PREFIX)
    layout = action_layout(action_space)

    # Each of these has shape (batch, 1), and is 0 for a valid input. Adding it to the actions makes it run.
    assertions = _assert_inside(graph, observation_space, action_space)
    if any(port.name == MASK_INPUT for port in graph.inputs):
        assertions.append(_assert_some_allowed(graph, layout.sizes))
    has_real_actions = any(port.element_type in _FLOATS for port in graph.outputs)
    real_inputs = [port for port in graph.inputs if port.element_type in _FLOATS and has_real_actions]
    zero_or_nan = [_nan_unless_finite(graph, port) for port in real_inputs]

    for port, leaf in zip(ports("action", action_space), layout.leaves, strict=True):
        is_real = port.element_type in _FLOATS
        dtype = np.float64 if is_real else np.int64
        action = graph.reshape(graph.cast(unguarded[port.name], dtype), [port.size])
        if not is_real:
            action = _clip_integers(graph, action, leaf.decode)
        for term in assertions + zero_or_nan if is_real else assertions:
            action = graph.add("Add", action, graph.cast(term, dtype))
        graph.reshape(graph.cast(action, leaf.space.dtype), port.shape, output=port.name)
    return graph


def wrapping(inner: Graph, prefix: str) -> tuple[Graph, dict[str, str]]:
    """Return a copy of a graph whose outputs are yet to be written, and the new names of its own."""
    renamed = {port.name: f"{prefix}raw_{port.name}" for port in inner.outputs}
    nodes = [node._replace(output=renamed.get(node.output, node.output)) for node in inner.nodes]
    return Graph(inner.inputs, inner.outputs, nodes, dict(inner.constants), prefix), renamed


def remove_guards(graph: Graph) -> Graph:
    """Undo :func:`add_guards`. This goes by names, so add the guards again to see that they were ours."""
    return remove_wrapping(graph, PREFIX)


def remove_wrapping(graph: Graph, prefix: str) -> Graph:
    """Return the graph within a :func:`wrapping`."""
    outputs = {f"{prefix}raw_{port.name}": port.name for port in graph.outputs}
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.output in outputs:
            nodes.append(node._replace(output=outputs[node.output]))
        elif not node.output.startswith(prefix) and node.output not in outputs.values():
            nodes.append(node)
    constants = {name: array for name, array in graph.constants.items() if not name.startswith(prefix)}
    return Graph(graph.inputs, graph.outputs, nodes, constants)


def row_sums(graph: Graph, value: str, width: int) -> str:
    """Sum each row of a (batch, width) value, in float32."""
    return graph.add("MatMul", graph.cast(value, np.float32), np.ones((width, 1), np.float32))


def _nan_unless_finite(graph: Graph, port: Port) -> str:
    """Sum ``x - x`` over each row: 0 if all of it is finite, and otherwise NaN."""
    x = graph.reshape(graph.cast(port.name, np.float64), [port.size])
    return row_sums(graph, graph.add("Sub", x, x), port.size)


def _fail_if_any(graph: Graph, counts: list[str], name: str) -> str:
    """ONNX has no assertion, but an index past the end of an array is an error."""
    total = reduce(lambda first, second: graph.add("Add", first, second), counts)
    return graph.add("Gather", np.zeros(1, np.float32), graph.cast(total, np.int64), output=name)


def _assert_inside(graph: Graph, observation_space: Space, action_space: Space) -> list[str]:
    counts = []
    possible = ports("observation", observation_space) + ports(CONTROLLER_INPUT, action_space)
    leaves = spaces.leaves(observation_space) + spaces.leaves(action_space)
    for port, (_, leaf) in zip(possible, leaves, strict=True):
        if port in graph.inputs and isinstance(leaf, Discrete | MultiDiscrete):
            low = integers(leaf.start).ravel()
            high = low + integers(leaf.n if isinstance(leaf, Discrete) else leaf.nvec).ravel() - 1
            x = graph.reshape(graph.cast(port.name, np.int64), [port.size])
            outside = graph.add("Or", graph.add("Less", x, low), graph.add("Greater", x, high))
            counts.append(row_sums(graph, outside, port.size))
    return [_fail_if_any(graph, counts, _OUTSIDE_SPACE)] if counts else []


def _assert_some_allowed(graph: Graph, sizes: tuple[int, ...]) -> str:
    group_of_action = np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=0)
    allowed = graph.add("MatMul", graph.cast(MASK_INPUT, np.float32), group_of_action)
    is_empty = graph.add("Less", allowed, np.ones(1, np.float32))
    return _fail_if_any(graph, [row_sums(graph, is_empty, len(sizes))], _EMPTY_MASK)


def _clip_integers(graph: Graph, action: str, decode: ActionScale | ActionOffset) -> str:
    if isinstance(decode, ActionScale):
        low, high = integers(decode.low), integers(decode.high)
    else:
        low, high = decode.start, decode.start + decode.sizes - 1
    action = graph.add("Where", graph.add("Less", action, low), low, action)
    return graph.add("Where", graph.add("Greater", action, high), high, action)
