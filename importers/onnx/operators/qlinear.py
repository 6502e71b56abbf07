"""The QOperator style: operators on integers that carry their scales and zero points as operands.

Most are ONNX Runtime's own, and its quantizer writes them.
"""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.errors import ModelError, check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, INT32, Layout, QType
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.linear import product
from graphrewrite.importers.onnx.operators.quantization import MICROSOFT, qtype_of
from graphrewrite.importers.onnx.operators.reductions import along_axis, like
from graphrewrite.importers.onnx.operators.windows import convolution, pool
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.activation import LeakyReluParameters, SigmoidParameters
from graphrewrite.ops.binary import AddParameters, MulParameters
from graphrewrite.ops.conversion import quantize, reinterpret
from graphrewrite.ops.linear import MatMulParameters, fully_connected
from graphrewrite.ops.movement import concat, reshape, transpose
from graphrewrite.ops.pooling import AveragePoolParameters
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters


def _operand(node: Node, x: Value, scale: Value, zero: Value | None, axis: int | None = None) -> Value:
    return reinterpret(x, qtype_of(node, x.dtype, scale, zero, axis))


def _result(node: Node, x: Value, scale: Value, zero: Value | None) -> QType:
    return qtype_of(node, zero.dtype if zero else x.dtype, scale, zero)


def _bias(bias: Value | None, x: Value, weights: Value) -> Value | None:
    """The bias with its quantization, whose scale is the product of the input's and the weights' scales."""
    if not (bias and x.qtype and weights.qtype):
        return None
    return reinterpret(
        bias, QType.of(INT32, np.float32(x.qtype.scale) * np.array(weights.qtype.scales, np.float32), axis=0)
    )


def _triples(operands: Sequence[Value | None], count: int) -> list[tuple[Value, Value, Value | None]]:
    """Tensors, each with its scale and its optional zero point."""
    triples = []
    for index in range(0, 3 * count, 3):
        x, scale, zero = [*operands[index : index + 3], None, None, None][:3]
        if x is None or scale is None:
            raise ModelError("one of its inputs or scales is missing")
        triples.append((x, scale, zero))
    return triples


def _quantized(node: Node, operands: Sequence[Value | None], *axes: int | None) -> tuple[list[Value], QType]:
    """The operands, one for each of `axes`, and the result's quantization, whose scale and zero point follow them."""
    *inputs, result = _triples([*operands[: 3 * len(axes)], *operands[:1], *operands[3 * len(axes) :]], len(axes) + 1)
    return [_operand(node, *triple, axis) for triple, axis in zip(inputs, axes, strict=True)], _result(node, *result)


@reads("QLinearConv", quantized=True)
def conv(node: Node, *operands: Value | None) -> Value:
    (x, weights), qtype = _quantized(node, operands, None, 0)
    bias = _bias(operands[8] if len(operands) > 8 else None, x, weights)
    return convolution(node, x, weights).but(qtype=qtype)(x, weights, bias)


@reads("QLinearMatMul", quantized=True)
def matrix_product(node: Node, *operands: Value) -> Value:
    require(operands[1].dtype is FLOAT32, "its scales are not float32")
    (x, weights), qtype = _quantized(node, operands, None, operands[3].rank - 1)
    if weights.rank == 2 and weights.data is not None:
        return fully_connected(x, node.folded(transpose(weights, [1, 0])), qtype=qtype)
    return product(MatMulParameters(qtype=qtype), x, weights)


@reads("QGemm", domains=[MICROSOFT], quantized=True)
def gemm(node: Node, *operands: Value | None) -> Value:
    require(len(operands) > 7 and operands[7], "its result is not quantized")
    require(node.real("alpha", 1.0) == 1 and not node.flag("transA"), "it scales or transposes its input")
    (x, weights), qtype = _quantized(node, operands[:6] + operands[7:], None, 1 - node.flag("transB"))
    weights = weights if node.flag("transB") else node.folded(transpose(weights, [1, 0]))
    bias = operands[6]
    require(not bias or bias.size == bias.shape[-1] == weights.shape[0], "its bias is not one for each output")
    return fully_connected(x, weights, _bias(bias and node.folded(reshape(bias, [-1])), x, weights), qtype)


@reads("QLinearAdd", "QLinearMul", domains=[MICROSOFT], quantized=True)
def binary(node: Node, *operands: Value | None) -> Value:
    both, qtype = _quantized(node, operands, None, None)
    return (AddParameters if node.op_type == "QLinearAdd" else MulParameters)(qtype=qtype)(*both)


@reads("QLinearSigmoid", domains=[MICROSOFT], quantized=True)
def sigmoid(node: Node, *operands: Value | None) -> Value:
    (x,), qtype = _quantized(node, operands, None)
    return SigmoidParameters(qtype=qtype)(x)


@reads("QLinearLeakyRelu", domains=[MICROSOFT], quantized=True)
def leaky_relu(node: Node, *operands: Value | None) -> Value:
    (x,), qtype = _quantized(node, operands, None)
    return LeakyReluParameters(node.real("alpha", 0.01), qtype=qtype)(x)


@reads("QLinearSoftmax", domains=[MICROSOFT], quantized=True)
def softmax(node: Node, *operands: Value | None) -> Value:
    (x,), qtype = _quantized(node, operands, None)
    rows, axis = along_axis(node, x, node.integer("opset") < 13)
    return like(SoftmaxParameters(axis, qtype=qtype)(rows), x)


@reads("QLinearAveragePool", domains=[MICROSOFT], quantized=True)
def average_pool(node: Node, *operands: Value | None) -> Value:
    require(not node.flag("channels_last"), "its channels are last")
    (x,), qtype = _quantized(node, operands, None)
    return pool(AveragePoolParameters, node, x).but(qtype=qtype)(x)


@reads("QLinearGlobalAveragePool", domains=[MICROSOFT], quantized=True)
def global_average_pool(node: Node, *operands: Value | None) -> Value:
    (x,), qtype = _quantized(node, operands, None)
    layout = Layout.NHWC if node.flag("channels_last") else Layout.NCHW
    return ReduceMeanParameters(layout.spatial_axes(x.rank), qtype=qtype)(x)


@reads("QLinearConcat", domains=[MICROSOFT], quantized=True)
def concatenation(node: Node, scale: Value, zero: Value, *operands: Value | None) -> Sequence[Value]:
    check(operands and len(operands) % 3 == 0, "each part needs a scale and a zero point")
    qtype = qtype_of(node, zero.dtype, scale, zero)
    parts = [_operand(node, *triple) for triple in _triples(operands, len(operands) // 3)]
    rescaled = [part if part.qtype == qtype else quantize(part, qtype, ties_to_even=True) for part in parts]
    return node.as_one(concat(rescaled, node.integer("axis")))
