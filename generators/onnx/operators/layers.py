"""Matrix products, reductions, normalizations and recurrent layers."""

import math

from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT16, FLOAT32, Layout
from graphrewrite.generators.onnx.table import Context, Written, between_transposes, call, integers, writes
from graphrewrite.importers.onnx.operators.recurrent import ACTIVATIONS
from graphrewrite.importers.onnx.operators.reductions import REDUCTIONS
from graphrewrite.ops.arithmetic import Unary
from graphrewrite.ops.axes import broadcast, with_length
from graphrewrite.ops.binary import AffineParameters, add, mul
from graphrewrite.ops.conversion import DequantizeParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.movement import ExpandParameters, reshape, transpose
from graphrewrite.ops.normalization import BatchNormParameters, LayerNormParameters, LRNParameters, RMSNormParameters
from graphrewrite.ops.recurrent import Recurrent
from graphrewrite.ops.reduction import ReduceMeanParameters, ReduceSumParameters, Reduction
from graphrewrite.ops.scan import Scan
from graphrewrite.ops.softmax import LogSoftmaxParameters, SoftmaxParameters
from graphrewrite.ops.spelling import norm_formula

_AXES_ARE_AN_INPUT_SINCE = 18
_RMS_NORM_SINCE = 23
_WORTH_TWO_RESHAPES = 1024
"""The fewest elements of a softmax that gain more than two more nodes cost."""


@writes(MatMulParameters)
def matrix_product(context: Context, node: Parameters, left: Value, right: Value) -> Written:
    return call("MatMul", left, right)


@writes(FullyConnectedParameters)
def fully_connected(context: Context, node: Parameters, x: Value, weights: Value, bias: Value | None = None) -> Written:
    if x.rank == 2 and x.dtype.is_float:
        # Weights that are a transposed view of the source's go back in the source's order.
        if (data := weights.data) is not None and data.strides[0] < data.strides[1] and not context.dialect.qonnx:
            return call("Gemm", x, constant(data.T, name=weights.name), bias)
        return call("Gemm", x, weights, bias, transB=1)
    if bias:
        return add(node(x, weights), bias)
    return call("MatMul", x, transpose(weights, [1, 0]))


@writes(*REDUCTIONS.values())
def reduction(context: Context, node: Reduction, x: Value) -> Written:
    if not node.axes:
        return x
    pools = isinstance(node, ReduceMeanParameters) and x.dtype is FLOAT32 and x.rank == 4 and node.keep_dims
    if pools and node.axes == Layout.NCHW.spatial_axes(4):
        return call("GlobalAveragePool", x)
    if isinstance(node, ReduceSumParameters) or context.opset >= _AXES_ARE_AN_INPUT_SINCE:
        return call(node.kind, x, integers(node.axes), keepdims=int(node.keep_dims))
    return call(node.kind, x, axes=node.axes, keepdims=int(node.keep_dims))


@writes(Scan)
def running(context: Context, node: Scan, x: Value) -> Written:
    return call(node.kind, x, integers(node.axis), exclusive=int(node.exclusive), reverse=int(node.reverse))


@writes(SoftmaxParameters)
def softmax(context: Context, node: SoftmaxParameters, x: Value) -> Written:
    if node.beta != 1:
        return node.but(beta=1.0)(mul(x, node.beta))
    # ONNX Runtime swaps the axis with the last one, which is several times as fast if the two are neighbours.
    inner = x.shape[node.axis + 1 :]
    slow = not is_symbolic(x.shape[node.axis :]) and math.prod(x.shape[node.axis :]) >= _WORTH_TWO_RESHAPES
    if slow and math.prod(inner) > max(inner, default=1) and not isinstance(x.node, DequantizeParameters):
        return reshape(node(reshape(x, [*x.shape[: node.axis + 1], math.prod(inner)])), x.shape)
    return call("Softmax", x, axis=node.axis)


@writes(LogSoftmaxParameters)
def log_softmax(context: Context, node: LogSoftmaxParameters, x: Value) -> Written:
    return call("LogSoftmax", x, axis=node.axis)


@writes(BatchNormParameters)
def batch_norm(context: Context, node: BatchNormParameters, *operands: Value) -> Written:
    return call("BatchNormalization", *operands, epsilon=float(node.epsilon)) if node.axis == 1 else None


@writes(LRNParameters)
def local_response_norm(context: Context, node: LRNParameters, x: Value) -> Written:
    if node.axis == 1:
        return call("LRN", x, size=node.size, alpha=float(node.alpha), beta=float(node.beta), bias=float(node.bias))
    shape = [math.prod(x.shape[: node.axis]), x.shape[node.axis], math.prod(x.shape[node.axis + 1 :]), 1]
    return reshape(node.but(axis=1)(reshape(x, shape)), x.shape)


def _within(affine: tuple[Value, ...], shape: tuple[int, ...]) -> bool:
    return all(broadcast(value.shape, shape) == shape for value in affine)


def _filled(affine: tuple[Value, ...], x: Value, shape: tuple[int, ...]) -> list[Value]:
    """The scale and the offset, given or neutral, with this shape."""
    both = [*affine, *[constant(1, x.dtype), constant(0, x.dtype)][len(affine) :]]
    return [value if value.shape == shape else ExpandParameters(shape)(value) for value in both]


def _trailing(affine: tuple[Value, ...], x: Value, first: int) -> list[Value]:
    """The scale, given or neutral, and any offset, in the shape of the axes from the first on."""
    if affine and all(value.shape == x.shape[first:] for value in affine):
        return list(affine)
    filled = _filled(affine, x, (1,) * first + x.shape[first:])
    return [reshape(value, x.shape[first:]) for value in filled[: max(1, len(affine))]]


@writes(RMSNormParameters)
def rms_norm(context: Context, node: RMSNormParameters, x: Value, *affine: Value) -> Written:
    """It always gets a scale: the operator needs one, and so does ONNX Runtime to fuse the formula."""
    first = x.rank - len(node.axes)
    if min(node.axes, default=None) != first or not _within(affine, (1,) * first + x.shape[first:]):
        return None
    if len(affine) == 2:
        return add(node(x, affine[0]), affine[1])
    (scale,) = _trailing(affine, x, first)
    if context.opset < _RMS_NORM_SINCE:
        return norm_formula(node, x, scale)
    return call("RMSNormalization", x, scale, axis=first, epsilon=float(node.epsilon))


@writes(LayerNormParameters)
def layer_norm(context: Context, node: LayerNormParameters, x: Value, *affine: Value) -> Written:
    """An opset with no LayerNormalization gets the formula if ONNX Runtime fuses that, or InstanceNormalization."""
    first, epsilon = x.rank - len(node.axes), float(node.epsilon)
    if not node.axes or (context.opset < 17 and x.dtype not in (FLOAT16, FLOAT32)):
        return None
    if min(node.axes) != first:
        others = [axis for axis in range(x.rank) if axis not in node.axes]
        return between_transposes(context, node, (*others, *node.axes), x, *affine)
    inner = (1,) * first + x.shape[first:]
    if context.opset >= 17 and _within(affine, inner):
        return call("LayerNormalization", x, *_trailing(affine, x, first), axis=first, epsilon=epsilon)
    if [value.shape for value in affine] == [x.shape[-1:]] * 2 and first == x.rank - 1:
        return norm_formula(node, x, *affine, by_power=True)
    channels = with_length((1,) * x.rank, 1, x.shape[1]) if first == 2 else ()
    if channels and not is_symbolic(channels) and _within(affine, channels):
        vectors = [reshape(value, [-1]) for value in _filled(affine, x, channels)]
        return call("InstanceNormalization", x, *vectors, epsilon=epsilon)
    if affine:
        return AffineParameters()(node(x), *affine) if len(affine) == 2 else mul(node(x), *affine)
    return reshape(node.but(axes=(2,))(reshape(x, [-1, 1, math.prod(inner)])), x.shape)


def _activation_name(function: Unary) -> str | None:
    return next((name for name, known in ACTIVATIONS.items() if known.kind == function.kind), None)


@writes(Recurrent)
def recurrent(
    context: Context, node: Recurrent, x: Value, weights: Value, state_weights: Value, *rest: Value
) -> Written:
    functions = node.activations * len(node.backwards)
    names = [_activation_name(function) for function in functions]
    if None in names or math.isfinite(node.attributes.get("cell_clip", math.inf)):
        return None
    bias, *states = (None if value.data is not None and not value.data.any() else value for value in rest)
    alphas, betas = ([float(f.attributes[key]) for f in functions if key in f.attributes] for key in ("alpha", "beta"))
    usual = [function.kind for function in type(node)().activations] * len(node.backwards)
    return call(
        node.kind,
        *(x, weights, state_weights, bias, None, *states),
        hidden_size=state_weights.shape[2],
        direction=None if node.direction == "forward" else node.direction,
        clip=float(node.clip) if math.isfinite(node.clip) else None,
        activations=None if names == usual else names,
        activation_alpha=alphas or None,
        activation_beta=betas or None,
        linear_before_reset=int(node.attributes.get("linear_before_reset", 0)) or None,
    )
