"""Quantized layers: conversions, and the QOperator style. All others become float layers between DQ and Q."""

from typing import Any

import numpy as np
from attrs import evolve

from graphrewrite.core.errors import RequestError
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT32, DType, Layout, QType
from graphrewrite.generators.onnx.operators.windows import average_attributes, window_attributes
from graphrewrite.generators.onnx.table import (
    WIDE_QUANTIZATION_SINCE,
    Call,
    Context,
    Input,
    Written,
    call,
    writes,
)
from graphrewrite.importers.onnx.operators.quantization import MICROSOFT
from graphrewrite.ops.activation import ClipParameters, LeakyReluParameters, SigmoidParameters, clip
from graphrewrite.ops.binary import (
    AddParameters,
    MaximumParameters,
    MinimumParameters,
    MulParameters,
    add,
    div,
    mul,
    sub,
)
from graphrewrite.ops.conversion import (
    DequantizeParameters,
    QuantizeParameters,
    cast,
    dequantize,
    in_dtype,
    quantize,
    reinterpret,
)
from graphrewrite.ops.convolution import ConvParameters
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import concat, reshape, transpose
from graphrewrite.ops.pooling import AveragePoolParameters
from graphrewrite.ops.recurrent import LSTMParameters
from graphrewrite.ops.reduction import ReduceMeanParameters
from graphrewrite.ops.softmax import SoftmaxParameters
from graphrewrite.ops.streaming import QuantizedLSTMParameters
from graphrewrite.ops.unary import RoundParameters


def _scale_and_zero(qtype: QType, dtype: DType | None = None) -> tuple[Value, Value]:
    shape = () if qtype.axis is None else (-1,)
    scale, zero = np.reshape(qtype.scales, shape), np.reshape(qtype.zero_points, shape)
    return constant(scale, FLOAT32), constant(zero, dtype or qtype.dtype)


def _check_width(context: Context, dtype: DType) -> None:
    if context.dialect.stored(dtype).bits == 16 and context.opset < WIDE_QUANTIZATION_SINCE:
        raise RequestError(f"ONNX has {dtype} quantization only from opset {WIDE_QUANTIZATION_SINCE} on")


@writes(QuantizeParameters, quantized=True)
def quantize_linear(context: Context, node: QuantizeParameters, x: Value) -> Written:
    qtype, dtype = node.qtype, node.qtype.dtype
    _check_width(context, dtype)
    real = dequantize(x) if x.qtype else in_dtype(x, FLOAT32)
    if dtype.bits > 16:
        scale, zero = qtype.arrays(x.rank)
        steps = clip(
            add(RoundParameters()(div(real, scale)), zero), dtype.min, float(np.nextafter(np.float32(dtype.max), 0))
        )
        return reinterpret(cast(steps, dtype), qtype)
    if context.dialect.stored(dtype) is not dtype:
        low, high = (constant(qtype.dequantize(np.full((1,) * x.rank, end))) for end in (dtype.min, dtype.max))
        real = MinimumParameters()(MaximumParameters()(real, low), high)
    return call("QuantizeLinear", real, *_scale_and_zero(qtype), axis=qtype.axis)


@writes(DequantizeParameters, quantized=True)
def dequantize_linear(context: Context, node: DequantizeParameters, x: Value) -> Written:
    if (qtype := x.qtype) is None:
        return None
    _check_width(context, x.dtype)
    if node.dtype is not FLOAT32:
        return cast(dequantize(x), node.dtype)
    if x.dtype.bits <= 16 or (x.dtype is INT32 and not any(qtype.zero_points)):
        return call("DequantizeLinear", x, *_scale_and_zero(qtype), axis=qtype.axis)
    if x.data is not None and not any(qtype.zero_points) and np.abs(x.data).max(initial=0) <= INT32.max:
        return dequantize(constant(x.data, qtype=evolve(qtype, dtype=INT32), name=x.name))
    scale, zero = qtype.arrays(x.rank)
    return mul(sub(cast(x, FLOAT32), zero), scale)


@writes(ClipParameters, plain=False, quantized=True)
def idle_clip(context: Context, node: ClipParameters, x: Value) -> Written:
    """A ReLU is often no more than the saturation of the layer before it."""
    same = x.qtype and x.qtype == context.result.qtype and x.qtype.axis is None
    return x if x.qtype and same and node.integer_bounds(x.qtype) == (x.dtype.min, x.dtype.max) else None


@writes(QuantizedLSTMParameters, quantized=True)
def quantized_lstm(context: Context, node: QuantizedLSTMParameters, x: Value, *rest: Value) -> Written:
    weights, state_weights, bias, hidden, cell = rest
    if not (x.qtype and weights.qtype):
        return None
    order = constant(np.arange(bias.size).reshape(4, -1)[[0, 3, 1, 2]].reshape(1, -1))
    real_bias = mul(cast(bias, FLOAT32), x.qtype.scale * np.array(weights.qtype.scales))
    matrices = [GatherParameters(0)(dequantize(matrix), order) for matrix in (weights, state_weights)]
    biases = concat([GatherParameters(0)(real_bias, order), constant(np.zeros(order.shape), FLOAT32)], 1)
    states = [reshape(dequantize(state), (1, *state.shape)) for state in (hidden, cell)]
    reals = LSTMParameters(cell_clip=node.cell_clip).apply(dequantize(x), *matrices, biases, *states)
    pairs = zip(reals, context.results, strict=True)
    return [quantize(reshape(real, old.shape), old.qtype) for real, old in pairs if old.qtype]


def _integer_call(context: Context, op_type: str, *operands: Value, **attributes: Any) -> Call | None:
    """Each operand with its scale and zero point, and then those of the result."""
    result = context.result
    if not (context.dialect.qoperator and result.qtype and result.dtype is operands[0].dtype):
        return None
    inputs: list[Input] = []
    for value in operands:
        if not value.qtype or value.dtype.bits != 8:
            return None
        inputs += [value, *_scale_and_zero(value.qtype)]
    standard = op_type in ("QLinearConv", "QLinearMatMul")
    return call(op_type, *inputs, *_scale_and_zero(result.qtype), **attributes)._replace(
        domain="" if standard else MICROSOFT
    )


def _with_bias(written: Call | None, place: int, bias: Value | None) -> Written:
    if written is None or (bias and bias.dtype is not INT32):
        return None
    return written._replace(inputs=[*written.inputs[:place], bias, *written.inputs[place:]])


@writes(ConvParameters, plain=False, quantized=True)
def conv(context: Context, node: ConvParameters, x: Value, weights: Value, bias: Value | None = None) -> Written:
    attributes = window_attributes(node, weights.shape[2:])
    return _with_bias(_integer_call(context, "QLinearConv", x, weights, group=node.groups, **attributes), 8, bias)


@writes(FullyConnectedParameters, plain=False, quantized=True)
def fully_connected(context: Context, node: Parameters, x: Value, weights: Value, bias: Value | None = None) -> Written:
    if not bias:
        return _integer_call(context, "QLinearMatMul", x, transpose(weights, [1, 0]))
    if x.rank == 2:
        return _with_bias(_integer_call(context, "QGemm", x, weights, transB=1), 6, bias)
    # From this opset on, ONNX Runtime fails to load what its own fusion makes of MatMul and Add between DQ and Q.
    if context.opset >= WIDE_QUANTIZATION_SINCE and all(v.per_tensor for v in (x, context.result)):
        return reshape(node(reshape(x, [-1, x.shape[-1]]), weights, bias), context.result.shape)
    return None


@writes(MatMulParameters, AddParameters, MulParameters, SigmoidParameters, plain=False, quantized=True)
def namesake(context: Context, node: Parameters, *operands: Value) -> Written:
    alike = all(value.dtype is context.result.dtype and value.per_tensor for value in operands)
    return _integer_call(context, f"QLinear{node.kind}", *operands) if alike or node.kind == "MatMul" else None


@writes(LeakyReluParameters, plain=False, quantized=True)
def leaky_relu(context: Context, node: LeakyReluParameters, x: Value) -> Written:
    return _integer_call(context, "QLinearLeakyRelu", x, alpha=float(node.alpha))


@writes(SoftmaxParameters, plain=False, quantized=True)
def softmax(context: Context, node: SoftmaxParameters, x: Value) -> Written:
    return _integer_call(context, "QLinearSoftmax", x, axis=node.axis, opset=context.opset) if node.beta == 1 else None


@writes(AveragePoolParameters, plain=False, quantized=True)
def average_pool(context: Context, node: AveragePoolParameters, x: Value) -> Written:
    attributes = average_attributes(node, x.shape) if max(node.dilations) == 1 else None
    return _integer_call(context, "QLinearAveragePool", x, **attributes) if attributes else None


@writes(ReduceMeanParameters, plain=False, quantized=True)
def global_average_pool(context: Context, node: ReduceMeanParameters, x: Value) -> Written:
    if context.dialect.qoperator and not node.keep_dims:
        return reshape(node.but(keep_dims=True)(x), context.result.shape)
    for layout in Layout if x.rank > 2 else ():
        if node.axes == layout.spatial_axes(x.rank):
            return _integer_call(context, "QLinearGlobalAveragePool", x, channels_last=int(layout is Layout.NHWC))
    return None
