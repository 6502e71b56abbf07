"""Constants, and what follows from shapes."""

import math

import numpy as np

from graphrewrite.core.dimensions import at_least, greater, is_symbolic
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import Declined
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT64
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.lengths import RangeParameters, lengths_value
from graphrewrite.ops.movement import ExpandParameters


@reads("Constant")
def literal(node: Node) -> Value:
    match list(node.attributes):
        case ["value"]:
            return node.tensor("value")
        case ["value_int" | "value_ints" as name]:
            return constant(node.integers(name) if name.endswith("s") else node.integer(name), INT64)
        case ["value_float" | "value_floats" as name]:
            return constant(node.reals(name) if name.endswith("s") else node.real(name), FLOAT32)
    check(len(node.attributes) == 1, "a constant needs exactly one value")
    raise Declined("it is not a dense tensor of numbers")


@reads("ConstantOfShape")
def filled(node: Node, shape: Value) -> Value:
    fill = node.tensor("value") if "value" in node.attributes else constant(0.0)
    return ExpandParameters(node.listed(shape))(constant(fill.array.reshape(()), fill.dtype))


@reads("Shape", quantized=True)
def shape_of(node: Node, x: Value) -> Value:
    return lengths_value([at_least(n, 0) for n in x.shape[node.integer("start", 0) : node.integer("end", x.rank)]])


@reads("Size", quantized=True)
def size_of(node: Node, x: Value) -> Value:
    return lengths_value(at_least(x.size, 0))


@reads("Range")
def counted(node: Node, start: Value, limit: Value, delta: Value) -> Value:
    check(start.size == limit.size == 1, "its bounds should be numbers")
    first, end, step = node.lengths(start).item(), node.lengths(limit).item(), node.scalar(delta)
    check(step, "its step is 0")
    if is_symbolic([first, end]):
        return RangeParameters(start.dtype, first, greater(-((first - end) // step), 0), step)()
    count = max(0, math.ceil((end - first) / step))
    node.table(count)
    return constant((first + step * np.arange(count)).astype(start.dtype.numpy))


@reads("EyeLike")
def eye(node: Node, x: Value) -> Value:
    check(x.rank == 2, "it needs a matrix")
    node.table(*x.shape)
    return constant(np.eye(x.shape[0], x.shape[1], node.integer("k", 0)), node.dtype("dtype", x.dtype))
