"""Compute sixteen units of a layer at once, in vector registers.

Numba's own loops keep such sums in memory, and at the widths of a policy that takes several times as long.
LLVM maps the vectors here to whichever registers the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

LANES, ROWS = 16, 4


def layer_units(
    units: np.ndarray,
    rows: int,
    source: int,
    inputs: int,
    weights: np.ndarray,
    width: int,
    to: int,
    floor: Any,
) -> None:
    """Write ``max(x @ matrix + biases, floor)`` to the 16 columns of ``units`` that start at ``to``.

    ``x`` is the ``inputs`` columns that start at ``source``. The matrix's rows, and then the biases, are 16
    numbers each that lie ``width`` apart in ``weights``. Both arrays are contiguous float32. Compiled code
    checks no bounds, and computes all ``ROWS`` rows unless ``rows`` is 1.
    """
    layer = weights[width * np.arange(inputs + 1)[:, None] + np.arange(LANES)]
    x = units[:rows, source : source + inputs]
    units[:rows, to : to + LANES] = np.maximum(x @ layer[:-1] + layer[-1], floor)


_UNITS, _WEIGHTS, _INT = types.float32[:, ::1], types.float32[::1], types.int64
_SIGNATURE = types.void(_UNITS, _INT, _INT, _INT, _WEIGHTS, _INT, _INT, types.float32)


@type_callable(layer_units)
def _type(context: Any) -> Any:
    return lambda units, rows, source, inputs, weights, width, to, floor: _SIGNATURE


@lower_builtin(layer_units, *_SIGNATURE.args)
def _lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    units, rows, source, inputs, weights, width, to, floor = arguments
    units = context.make_array(_UNITS)(context, builder, units)
    weights = context.make_array(_WEIGHTS)(context, builder, weights).data
    vector, index = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)

    def unit(row: int, column: Any) -> Any:
        start = builder.mul(index(row), builder.extract_value(units.shape, 1))
        return builder.gep(units.data, [builder.add(start, column)])

    def weight_row(i: Any) -> Any:
        return builder.load(
            builder.bitcast(builder.gep(weights, [builder.mul(i, width)]), vector.as_pointer()), align=4
        )

    def repeated(number: Any) -> Any:
        one = builder.insert_element(vector(None), number, index(0))
        return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), LANES)(None))

    def add_input(sums: list[Any], i: Any) -> None:
        for row, total in enumerate(sums):
            value = repeated(builder.load(unit(row, builder.add(source, i))))
            product = builder.fmul(value, weight_row(i), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)

    def compute(count: int) -> None:
        # Even and odd inputs have a sum each, so that a product need not wait for the one before.
        even = [cgutils.alloca_once_value(builder, weight_row(inputs)) for _ in range(count)]
        odd = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(count)]
        for sums, first in ((even, 0), (odd, 1)):  # In one loop, they would not fit in AVX2's registers.
            with cgutils.for_range_slice(builder, index(first), inputs, index(2)) as (i, _):
                add_input(sums, i)
        for row in range(count):
            total, least = builder.fadd(builder.load(even[row]), builder.load(odd[row])), repeated(floor)
            total = builder.select(builder.fcmp_ordered("<", total, least), least, total)  # NaN stays
            builder.store(total, builder.bitcast(unit(row, to), vector.as_pointer()), align=4)

    with builder.if_else(builder.icmp_signed("==", rows, index(1))) as branches:
        for branch, count in zip(branches, (1, ROWS), strict=True):
            with branch:
                compute(count)
    return context.get_dummy_value()
