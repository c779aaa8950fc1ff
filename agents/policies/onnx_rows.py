"""Decide from an ONNX graph alone whether each row's action depends on that row and on nothing else."""

import copy
from typing import TYPE_CHECKING

from agents.base import checks

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

_ELEMENTWISE = {
    "Abs", "Add", "And", "Cast", "Clip", "Div", "Elu", "Equal", "Exp", "Greater", "GreaterOrEqual",
    "Identity", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Max", "Min", "Mul", "Neg", "Not", "Or",
    "Relu", "Round", "Sigmoid", "Softplus", "Sub", "Tanh", "Where",
}  # fmt: skip
_BATCH = 2**31 - 1
"""The batch size for shape inference. No constant in a file, which is under 2 GiB, has an axis this long."""


def has_independent_rows(model: "ModelProto") -> bool:
    """Return True if the model provably draws no random numbers and mixes no rows of a batch.

    The proof is by induction over the nodes. Every value is either a constant, or has the batch on its first
    axis with row ``i`` a function of the inputs' row ``i``. An unknown operator ends the proof, so False
    means only that the model has to be treated like any outside policy. Metadata is never read.
    """
    onnx = checks.require("onnx", "onnx", "An ONNX file")
    model = copy.deepcopy(model)
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    # Shapes that the file states are dropped, and inferred anew.
    graph.ClearField("value_info")
    for value in graph.output:
        value.type.tensor_type.ClearField("shape")
    for value in graph.input:
        if value.name not in constants and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_value = _BATCH
    try:
        graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    except onnx.shape_inference.InferenceError:
        return False
    shapes = {
        value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    ranks = {name: len(shape) for name, shape in shapes.items() if shape[:1] == [_BATCH]}
    for node in graph.node:
        if node.domain or model.functions:
            return False
        if node.op_type == "Constant":
            constants.add(node.output[0])
        elif not _keeps_rows_apart(node, constants, ranks):
            return False
    return True


def _keeps_rows_apart(node: "NodeProto", constants: set[str], ranks: dict[str, int]) -> bool:
    """Check one node. ``ranks`` has the number of axes of each value whose first axis is the batch."""
    inputs = [name for name in node.input if name]
    batched = [name for name in inputs if name not in constants]
    if not batched or any(name not in ranks for name in (*batched, *node.output)):
        return False
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    only_first_is_batched = batched == inputs[:1]
    is_along_batch = attributes.get("axis", 0) % ranks[batched[0]] == 0

    if node.op_type in _ELEMENTWISE:  # broadcasting would move the batch axis of an input of lower rank
        return all(ranks[name] == ranks[node.output[0]] for name in batched)
    if node.op_type in ("Reshape", "Flatten"):  # in row-major order, with as many rows before as after
        return only_first_is_batched
    if node.op_type in ("Gemm", "MatMul"):
        return only_first_is_batched and ranks[inputs[0]] == 2 and not attributes.get("transA")
    if node.op_type == "Gather" and inputs[0] in constants:  # a table, looked up for each row
        return attributes.get("axis", 0) == 0
    if node.op_type in ("Gather", "ArgMax", "ArgMin"):
        return only_first_is_batched and not is_along_batch
    if node.op_type == "Concat":
        return batched == inputs and not is_along_batch
    return False
