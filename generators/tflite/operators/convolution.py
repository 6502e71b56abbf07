"""Convolutions."""

from collections.abc import Sequence

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant_like
from graphrewrite.core.types import INT16, INT64, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.operators import weighted
from graphrewrite.generators.tflite.operators.windows import as_planar, is_planar, window_options
from graphrewrite.importers.tflite.layer import known
from graphrewrite.importers.tflite.operators.convolution import (
    DEPTHWISE,
    rounds_asymmetrically,
)
from graphrewrite.importers.tflite.operators.weighted import is_hybrid, is_symmetric
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.movement import pad, reshape, sliced, transpose


@writes(ConvParameters)
def write_conv(node: ConvParameters, y: TensorType, *operands: Value) -> Value:
    x, weights, bias = weighted.parts(*operands)
    if not is_planar(node):
        return as_planar(node, y, *operands)
    if not (weighted.has_kernel(node, y, x, weights, bias) and is_symmetric(weights)):
        return through_floats(node, y, *operands)
    options = window_options(node, x.shape[1:3], weights.shape[1:3], y.shape[1:3])
    if options is None:
        return node.but(pads=((0, 0), (0, 0)))(pad(x, [(0, 0), *node.pads, (0, 0)]), weights, bias)
    options |= {"dilation_h_factor": node.dilations[0], "dilation_w_factor": node.dilations[1]}
    if is_hybrid(x, weights):
        source = weighted.unrounded(x, 1)
        if not source or source[1] != rounds_asymmetrically(weights, node.is_depthwise(weights.shape)):
            return through_floats(node, y, *operands)
        x = source[0]
    bias = weighted.written_bias(node, y, x, weights, bias)
    # The 16-bit depthwise kernel takes any bias for int64.
    if not node.is_depthwise(weights.shape) or (x.dtype is INT16 and bias.dtype is not INT64):
        return emit("CONV_2D", y, x, weights, bias, **options)
    multiplier = y.shape[3] // x.shape[3]
    return emit("DEPTHWISE_CONV_2D", y, x, transpose(weights, DEPTHWISE), bias, depth_multiplier=multiplier, **options)


@writes(ConvTransposeParameters)
def write_transposed(node: ConvTransposeParameters, y: TensorType, *operands: Value) -> Value:
    x, weights, bias = weighted.parts(*operands, takes_int4=False)
    if not is_planar(node):
        return as_planar(node, y, *operands)
    has_kernel = weighted.has_kernel(node, y, x, weights, bias) and is_symmetric(weights)
    source = weighted.unrounded(x, 1) if is_hybrid(x, weights) else (x, True)
    if not (has_kernel and source and source[1]):
        return through_floats(node, y, *operands)
    if node.groups > 1 or node.dilations != (1, 1):
        return _as_convolution(node, x, weights, bias)
    # Its options are those of the convolution that leads from its result back to its input.
    options = window_options(node, y.shape[1:3], weights.shape[1:3], x.shape[1:3])
    if options is None:
        if min(map(min, node.pads)) < 0:
            return _as_convolution(node, x, weights, bias)
        return _cropped(node.but(pads=((0, 0), (0, 0)))(*operands), node.pads)
    bias = weighted.written_bias(node, y, x, weights, bias)
    return emit("TRANSPOSE_CONV", y, indices(y.shape), weights, source[0], bias, **options)


def _cropped(x: Value, margins: Sequence[tuple[int, int]]) -> Value:
    kept = (slice(before, length - after) for (before, after), length in zip(margins, x.shape[1:3], strict=True))
    return sliced(x, slice(None), *kept) if any(map(any, margins)) else x


def _as_convolution(node: ConvTransposeParameters, x: Value, weights: Value, bias: Value | None) -> Value:
    """An ordinary one with mirrored weights, over an input with zeros between its pixels."""
    (batch, height, width, depth), (down, across) = x.shape, node.strides
    if node.strides != (1, 1):
        gaps = [(0, 0), (0, down - 1), (0, 0), (0, (across - 1) * depth)]
        x = reshape(pad(reshape(x, (batch * height, 1, width, depth)), gaps), (batch, height * down, -1, depth))
    axes = zip(node.spans(weights.shape[1:3]), node.strides, node.pads, strict=True)
    margins = [(span - 1 - before, span - stride - after) for span, stride, (before, after) in axes]
    pads = tuple((max(before, 0), max(after, 0)) for before, after in margins)
    mirrored = constant_like(weights, known(weights, "weights")[:, ::-1, ::-1])
    ordinary = ConvParameters(**node.attributes).but(strides=(1, 1), pads=pads)
    return _cropped(ordinary(x, mirrored, bias), [(max(-before, 0), max(-after, 0)) for before, after in margins])
