"""Convolutions."""

from collections.abc import Sequence

from attrs import evolve

from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant, constant_like
from graphrewrite.core.types import INT4, INT8, INT16, INT32, INT64, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.operators import weighted
from graphrewrite.generators.tflite.operators.windows import as_planar, is_planar, window_options
from graphrewrite.importers.tflite.layer import folded, known
from graphrewrite.importers.tflite.operators.convolution import (
    DEPTHWISE,
    rounds_asymmetrically,
)
from graphrewrite.importers.tflite.operators.weighted import is_hybrid
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.movement import concat, pad, reshape, sliced, split, transpose

_MOST_EXACT_GROUPS = 8
"""A depthwise layer with more channels is not written as one layer for each, though its results may move a step."""


@writes(ConvParameters)
def write_conv(node: ConvParameters, y: TensorType, *operands: Value) -> Value:
    if not is_planar(node):
        return as_planar(node, y, *operands)
    depthwise = node.is_depthwise(operands[1].shape)
    # CMSIS-NN's general int4 depthwise kernel takes the wrong halves of bytes if the channels are odd in number.
    plain = node.groups == y.shape[3] and y.shape[0] == 1 and node.dilations == (1, 1)
    x, weights, bias = weighted.parts(*operands, takes_int4=not depthwise or plain or node.groups % 2 == 0)
    if not (weighted.has_kernel(node, y, x, weights, bias) and weighted.can_be_symmetric(x, weights, bias)):
        return through_floats(node, y, *operands)
    options = window_options(node, x.shape[1:3], weights.shape[1:3], y.shape[1:3])
    if options is None:
        return node.but(pads=((0, 0), (0, 0)))(pad(x, [(0, 0), *node.pads, (0, 0)]), weights, bias)
    if depthwise and x.dtype is INT16 and bias and bias.dtype is INT32:
        # The 16-bit depthwise kernels read any bias as int64, and round otherwise than those for an int32 one.
        if node.groups <= _MOST_EXACT_GROUPS:
            return _group_by_group(node, x, weights, bias)
        bias = constant(known(bias, "bias"), INT64, name=bias.node.name)
    if node.groups > 1 and not depthwise and (x.dtype is INT16 or (x.dtype, weights.dtype) == (INT8, INT4)):
        return _group_by_group(node, x, weights, bias)
    options |= {"dilation_h_factor": node.dilations[0], "dilation_w_factor": node.dilations[1]}
    if is_hybrid(x, weights):
        source = weighted.unrounded(x, 1)
        if not source or source[1] != rounds_asymmetrically(weights, depthwise):
            return through_floats(node, y, *operands)
        x = source[0]
    weights, bias = weighted.written(node, y, x, weights, bias)
    if not depthwise:
        return emit("CONV_2D", y, x, weights, bias, **options)
    multiplier = y.shape[3] // x.shape[3]
    return emit("DEPTHWISE_CONV_2D", y, x, transpose(weights, DEPTHWISE), bias, depth_multiplier=multiplier, **options)


def _group_by_group(node: ConvParameters, x: Value, weights: Value, bias: Value | None) -> Value:
    """CMSIS-NN's int16 and int4 kernels ignore the groups."""
    filters, results = weights.shape[0] // node.groups, []
    for group, part in enumerate(split(x, 3, [weights.shape[3]] * node.groups)):
        rows = slice(group * filters, (group + 1) * filters)
        results.append(node.but(groups=1)(part, *(_rows(whole, rows) for whole in (weights, bias) if whole)))
    return concat(results, 3)


def _rows(x: Value, rows: slice) -> Value:
    """Some of the output channels of weights or of a bias, with their scales."""
    qtype = x.qtype
    if qtype and qtype.axis is not None:
        qtype = evolve(qtype, scales=qtype.scales[rows], zero_points=qtype.zero_points[rows])
        qtype = qtype if len(qtype.scales) > 1 else evolve(qtype, axis=None)
    return reinterpret(folded(sliced(folded(reinterpret(x, None)), rows)), qtype)


@writes(ConvTransposeParameters)
def write_transposed(node: ConvTransposeParameters, y: TensorType, *operands: Value) -> Value:
    x, weights, bias = weighted.parts(*operands, takes_int4=False)
    if not is_planar(node):
        return as_planar(node, y, *operands)
    has_kernel = weighted.has_kernel(node, y, x, weights, bias) and weighted.can_be_symmetric(x, weights, bias)
    source = weighted.unrounded(x, 1) if is_hybrid(x, weights) else (x, True)
    if not (has_kernel and source and source[1]):
        return through_floats(node, y, *operands)
    if node.groups > 1 or node.dilations != (1, 1) or (x.dtype is INT8 and not _suits_cmsis(node, y, x, weights)):
        return _as_convolution(node, x, weights, bias)
    # Its options are those of the convolution that leads from its result back to its input.
    options = window_options(node, y.shape[1:3], weights.shape[1:3], x.shape[1:3])
    if options is None:
        if min(map(min, node.pads)) < 0:
            return _as_convolution(node, x, weights, bias)
        return _cropped(node.but(pads=((0, 0), (0, 0)))(*operands), node.pads)
    weights, bias = weighted.written(node, y, x, weights, bias)
    return emit("TRANSPOSE_CONV", y, indices(y.shape), weights, source[0], bias, **options)


def _suits_cmsis(node: ConvTransposeParameters, y: TensorType, x: Value, weights: Value) -> bool:
    """Its int8 kernel needs every output pixel to be reached, and a cropped output to be whole strides long."""
    axes = zip(weights.shape[1:3], node.strides, node.pads, x.shape[1:3], y.shape[1:3], strict=True)
    return all(
        size >= stride and min(pads) >= 0 and (after == before * stride or not any(pads))
        for size, stride, pads, before, after in axes
    )


def _cropped(x: Value, margins: Sequence[tuple[int, int]]) -> Value:
    kept = (slice(before, length - after) for (before, after), length in zip(margins, x.shape[1:3], strict=True))
    return sliced(x, slice(None), *kept) if any(map(any, margins)) else x


def _as_convolution(node: ConvTransposeParameters, x: Value, weights: Value, bias: Value | None) -> Value:
    """The same layer as an ordinary convolution with mirrored weights, over an input with zeros between its pixels."""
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
