"""Operators whose results follow from shapes alone."""

import numpy as np

from graphrewrite.core import limits
from graphrewrite.core.dimensions import at_least, greater
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.importers.tflite.layer import OperatorView, integers, known
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.axes import broadcast
from graphrewrite.ops.lengths import RangeParameters, lengths_value, symbolic_array
from graphrewrite.ops.movement import ExpandParameters


def _numbers(layer: OperatorView, numbers: object) -> Value:
    require(layer.result.dtype.is_integer and layer.result.dtype.bits >= 32, f"its result is {layer.result.dtype}")
    return lengths_value(numbers, layer.result.dtype)


@reads("SHAPE")
def read_shape(layer: OperatorView, x: Value) -> Value:
    return _numbers(layer, [at_least(length, 0) for length in x.shape])


@reads("RANK")
def read_rank(layer: OperatorView, x: Value) -> Value:
    return _numbers(layer, x.rank)


@reads("BROADCAST_ARGS")
def read_broadcast_args(layer: OperatorView, left: Value, right: Value) -> Value:
    return _numbers(layer, broadcast(tuple(integers(left, "shape")), tuple(integers(right, "shape"))))


@reads("FILL")
def read_fill(layer: OperatorView, shape: Value, value: Value) -> Value:
    return ExpandParameters(tuple(integers(shape, "shape")))(value)


@reads("ZEROS_LIKE")
def read_zeros_like(layer: OperatorView, x: Value) -> Value:
    """The kernel writes zero bytes, whatever the zero point."""
    require(x.dtype.numpy.kind in "biuf", f"its input is {x.dtype}")
    return ExpandParameters(x.shape)(constant(0, x.dtype, x.qtype))


@reads("RANGE")
def read_range(layer: OperatorView, *bounds: Value) -> Value:
    check([v.size for v in bounds] == [1, 1, 1], "it needs a start, a limit and a step")
    require(all(v.dtype.numpy.kind in "if" for v in bounds), "its bounds are not numbers")
    if any(symbolic_array(v) is not None for v in bounds):
        start, limit, step = (integers(v, "bounds")[0] for v in bounds)
        check(int(step), "its step is 0")
        return RangeParameters(bounds[0].dtype, start, greater(-((start - limit) // step), 0), step)()
    start, limit, step = (known(v, "bounds").item() for v in bounds)
    check(step and 0 <= 8 * (limit - start) / step <= limits.MAX_FOLDED_BYTES, "its range is endless, or too long")
    return constant(np.arange(start, limit, step), bounds[0].dtype)
