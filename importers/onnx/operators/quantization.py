"""QuantizeLinear and DequantizeLinear, and the products of plain integers."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT32, UINT8, DType, QType
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.linear import product
from graphrewrite.importers.onnx.operators.windows import convolution
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.activation import clip
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.binary import add, div, mul, sub
from graphrewrite.ops.conversion import DequantizeParameters, cast, quantize, reinterpret
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import MatMulParameters
from graphrewrite.ops.movement import reshape
from graphrewrite.ops.unary import RoundParameters

MICROSOFT = "com.microsoft"


def qtype_of(node: Node, dtype: DType, scale: Value, zero: Value | None, axis: int | None = None) -> QType:
    """The quantization that constant operands state. Several scales need an `axis`."""
    scales = node.array(scale)
    require(scale.size == 1 or (scale.rank == 1 and axis is not None), "its scales are not along one axis")
    require(scale.size and np.isfinite(scales).all() and (scales > 0).all(), "a scale is not positive")
    return QType.of(dtype, scales, node.array(zero) if zero else 0, axis, nearest=True)


def _stated(node: Node, x: Value, dtype: DType, scale: Value, zero: Value | None) -> QType:
    require(not node.integer("block_size", 0), "it has a scale for each block")
    return qtype_of(node, dtype, scale, zero, node.axis(x.rank, 1) if scale.size > 1 else None)


def _spread(node: Node, factors: Value, x: Value, dtype: DType) -> Value:
    """Scales or zero points, for a tensor, an axis or blocks, in a shape that broadcasts against x."""
    factors = cast(factors, dtype)
    if block := node.integer("block_size", 0):
        axis = node.axis(x.rank, 1)
        node.table(x.shape[axis])
        return GatherParameters(axis)(factors, constant(np.arange(x.shape[axis]) // block))
    return reshape(factors, [] if factors.size == 1 else [-1, *[1] * (x.rank - 1 - node.axis(x.rank, 1))])


@reads("QuantizeLinear", domains=["", MICROSOFT])
def quantize_linear(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value | Sequence[Value]:
    dtype = zero.dtype if zero else node.dtype("output_dtype", UINT8)
    require(node.dtype("precision", scale.dtype) is scale.dtype, "it divides in another precision")
    try:
        require(x.dtype is scale.dtype is FLOAT32, "it is not on float32")
        return quantize(x, _stated(node, x, dtype, scale, zero), ties_to_even=True)
    except Declined:
        ratios = div(cast(x, scale.dtype), _spread(node, scale, x, scale.dtype))
        steps = RoundParameters()(cast(ratios, FLOAT32))
        steps = add(steps, _spread(node, zero, x, FLOAT32)) if zero else steps
        return node.as_one(cast(clip(steps, dtype.min, dtype.max), dtype))


@reads("DequantizeLinear", domains=["", MICROSOFT], quantized=True)
def dequantize_linear(node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value | Sequence[Value]:
    dtype = node.dtype("output_dtype", scale.dtype)
    try:
        require(dtype is FLOAT32, "it is not to float32")
        return DequantizeParameters()(reinterpret(x, _stated(node, x, x.dtype, scale, zero)))
    except Declined:
        steps = cast(x, FLOAT32)
        steps = sub(steps, _spread(node, zero, x, FLOAT32)) if zero else steps
        return node.as_one(cast(mul(steps, _spread(node, scale, x, FLOAT32)), dtype))


def _centred(x: Value, zero: Value | None, axis: int) -> Value:
    wide = cast(x, INT32)
    if zero is None:
        return wide
    along = [-1, *[1] * (x.rank - 1 - normalized(axis, x.rank))] if zero.size > 1 else []
    return sub(wide, cast(reshape(zero, along) if zero.rank <= 1 else zero, INT32))


@reads("MatMulInteger")
def integer_product(
    node: Node, left: Value, right: Value, left_zero: Value | None = None, right_zero: Value | None = None
) -> Sequence[Value]:
    return node.as_one(product(MatMulParameters(), _centred(left, left_zero, -2), _centred(right, right_zero, -1)))


@reads("ConvInteger")
def integer_conv(
    node: Node, x: Value, weights: Value, zero: Value | None = None, weights_zero: Value | None = None
) -> Sequence[Value]:
    return node.as_one(convolution(node, x, weights)(_centred(x, zero, 1), _centred(weights, weights_zero, 0)))
