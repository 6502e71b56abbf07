"""Convolutions."""

import struct

from attrs import evolve

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, Shape
from graphrewrite.importers.tflite.layer import OperatorView, check_rank, folded, integers
from graphrewrite.importers.tflite.operators import weighted
from graphrewrite.importers.tflite.operators.windows import SAME, VALID, window_of
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.hybrid import DynamicRoundParameters
from graphrewrite.ops.movement import transpose

DEPTHWISE = (3, 1, 2, 0)
"""The permutation between OHWI weights and a depthwise layer's 1HWO ones. It is its own inverse."""


def rounds_asymmetrically(weights: Value, depthwise: bool) -> bool:
    """Whether a hybrid layer gives its rounded input a zero point."""
    return depthwise or weights.per_channel


def _convolution(layer: OperatorView, x: Value, weights: Value, bias: Value | None, depthwise: bool) -> Value:
    check_rank(4, x, weights)
    weighted.check_types(layer, x, weights, bias)
    bias = weighted.bias_for_weights(layer, bias)
    require(weighted.has_no_zero_points(layer), "its weights have a zero point")
    check(weights.size, "it has no weights")
    if weighted.is_hybrid(x, weights):
        x = DynamicRoundParameters(axis=1, asymmetric=rounds_asymmetrically(weights, depthwise))(x)
    window = window_of(layer, x.shape[1:3], weights.shape[1:3])
    return layer.activated(
        ConvParameters(x.shape[3] // weights.shape[3], qtype=layer.qtype, **window)(x, weights, bias)
    )


@reads("CONV_2D")
def read_conv(layer: OperatorView, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return _convolution(layer, x, weights, bias, depthwise=False)


@reads("DEPTHWISE_CONV_2D")
def read_depthwise(layer: OperatorView, x: Value, weights: Value, bias: Value | None = None) -> Value:
    check(weights.rank == 4 and weights.shape[0] == 1, f"{weights.type} can't be a depthwise layer's weights")
    return _convolution(layer, x, folded(transpose(weights, DEPTHWISE)), bias, depthwise=True)


@reads("CONV_3D")
def read_conv_3d(layer: OperatorView, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """Only LiteRT has it, so it is written only where it was read."""
    check_rank(5, x, weights)
    operands = [operand for operand in (x, weights, bias) if operand]
    require(all(operand.dtype is FLOAT32 for operand in operands), "it is not in float32")
    node = ConvParameters(**window_of(layer, x.shape[1:4], weights.shape[:3]))
    return layer.as_one(operands, layer.activated(node(x, transpose(weights, (4, 0, 1, 2, 3)), bias)))


@reads("TRANSPOSE_CONV")
def read_transposed(layer: OperatorView, shape: Value, weights: Value, x: Value, bias: Value | None = None) -> Value:
    return _transposed(layer, tuple(integers(shape, "output shape", 4)[1:3]), x, weights, bias)


@reads("Convolution2DTransposeBias")
def read_mediapipe_transposed(layer: OperatorView, x: Value, weights: Value, bias: Value) -> Value:
    """MediaPipe's options are a C struct: the padding (1 for SAME, 2 for VALID), and the strides across and down."""
    check_rank(4, x, weights)
    check(len(packed := layer.operator.custom_options or b"") >= 12, "its custom options are damaged")
    padding, across, down = struct.unpack_from("<3i", packed)
    check(padding in (1, 2) and min(across, down) > 0, "its custom options are damaged")
    axes = zip(x.shape[1:3], (down, across), weights.shape[1:3], strict=True)
    lengths = tuple(n * stride if padding == 1 else (n - 1) * stride + size for n, stride, size in axes)
    options = {"padding": SAME if padding == 1 else VALID, "stride_w": across, "stride_h": down}
    return _transposed(evolve(layer, options=options | {"fused_activation_function": 0}), lengths, x, weights, bias)


def _transposed(layer: OperatorView, lengths: Shape, x: Value, weights: Value, bias: Value | None) -> Value:
    check_rank(4, x, weights)
    weighted.check_types(layer, x, weights, bias)
    bias = weighted.bias_for_weights(layer, bias)
    require(weighted.has_no_zero_points(layer), "its weights have a zero point")
    if weighted.is_hybrid(x, weights):
        x = DynamicRoundParameters(axis=1, asymmetric=True)(x)
    window = window_of(layer, lengths, weights.shape[1:3])
    axes = zip(x.shape[1:3], window["strides"], weights.shape[1:3], window["pads"], lengths, strict=True)
    window["pads"] = tuple((cut, (n - 1) * stride + size - cut - length) for n, stride, size, (cut, _), length in axes)
    return layer.activated(ConvTransposeParameters(qtype=layer.qtype, **window)(x, weights, bias))
