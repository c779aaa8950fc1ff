"""Make an ONNX policy hold its action, through a state that goes in and comes out.

A row of the state is the steps for which the action is still held, and then that action's numbers. Zeros
start an episode. The hold goes outside the guards, so what it holds is an action that they have passed.
"""

import hashlib

import numpy as np
from gymnasium import Space

from agents.policies.onnx_graph import ELEMENT_TYPES, MASK_INPUT, Graph, Port, ports
from agents.policies.onnx_guards import remove_wrapping, row_sums, wrapping
from agents.simulators.actions import ActionOffset, action_layout

STATE_INPUT, STATE_OUTPUT = "state", "next_state"
_PREFIX = "hold_"
_STEPS = f"{_PREFIX}steps"


def state_port(name: str, action_space: Space) -> Port:
    """Return the input or the output of the state."""
    return Port(name, ELEMENT_TYPES["float64"], (1 + sum(p.size for p in ports("action", action_space)),))


def held_digest(digest: str, steps: int) -> str:
    """Hash a graph's digest together with the length of its holds."""
    return digest if steps == 1 else hashlib.sha256(f"{digest} held for {steps}".encode()).hexdigest()


def add_hold(policy: Graph, action_space: Space, steps: int) -> Graph:
    """Return the graph that does as :meth:`HeldPolicy.advance` does."""
    if steps == 1:
        return policy
    graph, fresh = wrapping(policy, _PREFIX)
    graph.inputs = [*policy.inputs, state_port(STATE_INPUT, action_space)]
    graph.outputs = [*policy.outputs, state_port(STATE_OUTPUT, action_space)]
    graph.constants[_STEPS] = np.array([steps], np.float64)

    steps_left = graph.columns(STATE_INPUT, [0])
    keeps = graph.add("Greater", steps_left, np.zeros(1))
    if any(port.name == MASK_INPUT for port in policy.inputs):
        keeps = graph.add("And", keeps, _is_allowed(graph, action_space))
    state = [graph.add("Sub", graph.add("Where", keeps, steps_left, _STEPS), np.ones(1))]
    first = 1
    for port, leaf in zip(policy.outputs, action_layout(action_space).leaves, strict=True):
        new = graph.reshape(graph.cast(fresh[port.name], np.float64), [port.size])
        action = graph.add("Where", keeps, graph.columns(STATE_INPUT, range(first, first + port.size)), new)
        graph.reshape(graph.cast(action, leaf.space.dtype), port.shape, output=port.name)
        state.append(action)
        first += port.size
    graph.add("Concat", *state, axis=1, output=STATE_OUTPUT)
    return graph


def _is_allowed(graph: Graph, action_space: Space) -> str:
    """Compute whether the mask allows every choice of the action in the state, (batch, 1)."""
    columns, values = list[int](), list[int]()  # for each flag of the mask: its choice's place, and its value
    first = 1
    for port, leaf in zip(ports("action", action_space), action_layout(action_space).leaves, strict=True):
        if isinstance(leaf.decode, ActionOffset):
            for entry, (size, start) in enumerate(zip(leaf.sizes, leaf.decode.start, strict=True)):
                columns += [first + entry] * size
                values += range(start, start + size)
        first += port.size
    is_held = graph.add("Equal", graph.columns(STATE_INPUT, columns), np.array(values, np.float64))
    forbidden = row_sums(graph, graph.add("And", is_held, graph.add("Not", MASK_INPUT)), len(values))
    return graph.add("Less", forbidden, np.ones(1, np.float32))


def remove_hold(graph: Graph) -> tuple[Graph, int]:
    """Undo :func:`add_hold`, and return the steps too. Add the hold again to see that it was ours."""
    steps = graph.constants.get(_STEPS, np.ones(1))
    if steps.size != 1 or not 1 < steps.item() < np.inf:
        return graph, 1
    inner = remove_wrapping(graph, _PREFIX)
    inner.inputs = [port for port in graph.inputs if port.name != STATE_INPUT]
    inner.outputs = [port for port in graph.outputs if port.name != STATE_OUTPUT]
    return inner, int(steps.item())
