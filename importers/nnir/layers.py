"""NNIR's layers that compute."""

import functools
from collections.abc import Sequence
from typing import Any

from graphrewrite.core.errors import check
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import Layout, Shape
from graphrewrite.importers.nnir.node import Node, padded, reads, shaped
from graphrewrite.ops import binary
from graphrewrite.ops.activation import LeakyReluParameters, SigmoidParameters, clip, relu
from graphrewrite.ops.axes import normalized
from graphrewrite.ops.binary import add, as_value, div, mul
from graphrewrite.ops.conversion import in_dtype
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.indexing import ArgMaxParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import IdentityParameters, transpose
from graphrewrite.ops.normalization import BatchNormParameters, LRNParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax
from graphrewrite.ops.unary import ExpParameters, LogParameters
from graphrewrite.ops.window import Window, swap_channels

ELEMENTWISE: dict[str, type[Parameters]] = {
    "add": binary.AddParameters,
    "sub": binary.SubParameters,
    "mul": binary.MulParameters,
    "div": binary.DivParameters,
    "min": binary.MinimumParameters,
    "max": binary.MaximumParameters,
    "muladd": binary.AffineParameters,
    "sigmoid": SigmoidParameters,
    "exp": ExpParameters,
    "log": LogParameters,
    "copy": IdentityParameters,
}
"""The NNIR operators that are exactly one of ours. The writer uses the same table."""
_ARITIES = {"muladd": 3, "sigmoid": 1, "exp": 1, "log": 1, "copy": 1}


def _aligned(node: Node, operands: Sequence[Value]) -> list[Value]:
    widest = max(range(len(operands)), key=lambda port: operands[port].rank)
    x, stated = operands[widest], node.declared.get(node.statement.inputs[widest])
    check(all(value.dtype is x.dtype for value in operands), "its inputs differ in type")
    last = (1, *x.shape[-1:]) if stated and stated.layout == "NHWC" else None
    return [value if value.shape == last else shaped(value, _lined_up(value.shape, x.shape)) for value in operands]


def _lined_up(shape: Shape, full: Shape) -> Shape:
    """Shapes line up from the first axis on, so that 1,C has a value for each channel.

    MIVisionX's ONNX importer leaves shapes such as C,1,1 as they are, and those line up from the last axis.
    """
    leading, trailing = padded(shape, len(full)), (1,) * (len(full) - len(shape)) + shape
    choices = (trailing, leading) if len(shape) == 3 else (leading, trailing)
    return next((c for c in choices if all(n in (1, length) for n, length in zip(c, full, strict=True))), leading)


@reads(*ELEMENTWISE, "sum")
def elementwise(node: Node, first: Value, *rest: Value) -> Value:
    layer, operands = ELEMENTWISE.get(node.op_type, binary.AddParameters)(), _aligned(node, [first, *rest])
    if count := _ARITIES.get(node.op_type):
        check(len(operands) == count, f"it needs {count} inputs")
        return layer(*operands)
    return functools.reduce(layer, operands)


@reads("relu")
def rectifier(node: Node, x: Value) -> Value:
    return relu(x)


@reads("leaky_relu")
def leaky_rectifier(node: Node, x: Value) -> Value:
    return LeakyReluParameters(slope)(x) if (slope := node.real("alpha", 1.0)) else relu(x)


@reads("clamp")
def clamp(node: Node, x: Value, *bounds: Value) -> Value:
    if not bounds:
        return clip(x, node.real("min"), node.real("max"))
    check(len(bounds) == 2, "it needs 1 input or 3")
    x, low, high = _aligned(node, [x, *bounds])
    return binary.MinimumParameters()(binary.MaximumParameters()(x, low), high)


def _window(node: Node) -> dict[str, Any]:
    pads = node.integers("pads", [0] * 4)
    check(len(pads) == 4, "it needs four pads")
    steps = {name: node.integers(name, [1, 1]) for name in ("strides", "dilations")}
    return {"layout": Layout.NCHW, "pads": (pads[0::2], pads[1::2]), **steps}


def _rounded(node: Node, layer: Window, x: Shape, kernel: Shape) -> Window:
    """The layer with padding for a last, partial window, if its output size rounds up."""
    layer.check_window(x, kernel)
    if node.text("dim_round_mode") != "ceil":
        return layer
    axes = zip(x[2:], layer.pads, layer.spans(kernel), layer.strides, strict=True)
    return layer.but(pads=tuple((pad[0], pad[1] + (span - n - sum(pad)) % step) for n, pad, span, step in axes))


@reads("conv")
def conv(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    layer = _rounded(node, ConvParameters(node.integer("group", 1), **_window(node)), x.shape, weights.shape[2:])
    result = layer(x, weights, bias and shaped(bias, [-1]))
    return leaky_rectifier(node, result) if node.integer("mode") else result


@reads("conv_transpose")
def conv_transpose(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Whichever way they are declared, the weights are stored with the input channels outermost, as in Caffe."""
    layer = ConvTransposeParameters(node.integer("group", 1), **_window(node))
    layer.check_window(x.shape, weights.shape[2:])
    filters = swap_channels(shaped(weights, [x.shape[1], -1, *weights.shape[2:]]), layer.groups)
    return layer(x, filters, bias and shaped(bias, [-1]))


@reads("max_pool", "avg_pool")
def pooling(node: Node, x: Value) -> Value:
    kernel, averages = node.integers("kernel_shape", [1, 1]), node.op_type == "avg_pool"
    stated = (AveragePoolParameters if averages else MaxPoolParameters)(kernel, **_window(node))
    layer = _rounded(node, stated, x.shape, kernel)
    if averages and stated.padded and node.text("border_mode") != "discard":
        layer = layer.but(counted_pads=stated.pads)
    return relu(layer(x)) if node.integer("mode") else layer(x)


@reads("global_avg_pool")
def global_pooling(node: Node, x: Value) -> Value:
    result = mean(x, range(2, x.rank))
    return relu(result) if node.integer("mode") else result


@reads("batch_norm")
def batch_norm(node: Node, x: Value, scale: Value, offset: Value, centre: Value, variance: Value) -> Value:
    """A float16 model stores a batch norm's statistics in float32."""
    vectors = [shaped(vector, [-1]) for vector in (scale, offset, centre, variance)]
    alike = [in_dtype(vector, x.dtype) for vector in vectors]
    return BatchNormParameters(1, node.real("epsilon", 1e-5))(x, *alike)


@reads("gemm", "matmul")
def product(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    check(x.rank and weights.rank and x.dtype is weights.dtype, "it needs two matrices of one type")
    x, weights = (shaped(matrix, [matrix.shape[0], -1]) for matrix in (x, weights))
    x = transpose(x, [1, 0]) if node.integer("transA") else x
    weights = weights if node.integer("transB") else transpose(weights, [1, 0])
    alpha, beta = node.real("alpha", 1.0), node.real("beta", 1.0)
    weights = weights if alpha == 1 else mul(weights, alpha)
    bias = mul(bias, beta) if bias and beta != 1 else bias
    if bias and bias.size != weights.shape[0]:
        result = add(fully_connected(x, weights), shaped(bias, [*bias.shape[:1], -1]))
    else:
        result = fully_connected(x, weights, bias and shaped(bias, [-1]))
    return shaped(result, padded(result.shape))


@reads("softmax")
def probabilities(node: Node, x: Value) -> Value:
    """MIVisionX takes any axis below 2, such as the default of 0, for the channels."""
    return softmax(x, axis if (axis := node.integer("axis")) > 1 else min(1, x.rank - 1))


@reads("lrn")
def local_response_norm(node: Node, x: Value) -> Value | Sequence[Value]:
    size, (alpha, beta, bias) = node.integer("size", 1), (node.real(name, 1.0) for name in ("alpha", "beta", "bias"))
    if node.integer("mode"):
        return LRNParameters(1, size, alpha, beta, bias)(x)
    pads = (((size - 1) // 2, size // 2),) * 2
    window = AveragePoolParameters((size, size), pads, layout=Layout.NCHW, strides=(1, 1), dilations=(1, 1), pads=pads)
    return node.as_one([x], div(x, binary.PowParameters()(add(mul(window(mul(x, x)), alpha), bias), as_value(beta, x))))


@reads("argmax")
def greatest(node: Node, x: Value) -> Value:
    layer = ArgMaxParameters(normalized(node.integer("axis"), x.rank), bool(node.integer("keepdims", 1)))
    return (layer.but(dtype=node.result.type.dtype) if node.result else layer)(x)
