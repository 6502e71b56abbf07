"""Pools."""

import math

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, QType, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.generators.tflite.operators.windows import as_planar, is_planar, window_options
from graphrewrite.importers.tflite.spelling import emit
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.binary import mul
from graphrewrite.ops.conversion import quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.movement import pad, sliced
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool
from graphrewrite.ops.window import same_pads

_UNPADDED = ((0, 0), (0, 0))


def _as_it_stands(code: str, node: Pool, y: TensorType, x: Value) -> Value | None:
    require(node.dilations == (1, 1), "TFLite's pools have no dilation")
    options = window_options(node, x.shape[1:3], node.kernel, y.shape[1:3])
    return emit(code, y, x, filter_height=node.kernel[0], filter_width=node.kernel[1], **options) if options else None


@writes(MaxPoolParameters)
def write_max_pool(node: MaxPoolParameters, y: TensorType, x: Value) -> Value:
    if not is_planar(node):
        return as_planar(node, y, x)
    if y.qtype and y.qtype != x.qtype:
        return quantize(node.but(qtype=None)(x), y.qtype)
    if written := _as_it_stands("MAX_POOL_2D", node, y, x):
        return written
    lowest = float(np.finfo(np.float32).min) if x.qtype or x.dtype.is_float else x.dtype.min
    return node.but(pads=_UNPADDED)(pad(x, [(0, 0), *node.pads, (0, 0)], value=lowest))


@writes(AveragePoolParameters)
def write_average_pool(node: AveragePoolParameters, y: TensorType, x: Value) -> Value:
    if not is_planar(node):
        return as_planar(node, y, x)
    if y.qtype != x.qtype:
        return _rescaling_average(node, y, x)
    if node.counted_pads and node.counted_pads != _UNPADDED:
        rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(node.pads, node.counted_pads, strict=True))
        return node.but(pads=rest, counted_pads=None)(pad(x, [(0, 0), *node.counted_pads, (0, 0)]))
    return _as_it_stands("AVERAGE_POOL_2D", node, y, x) or _oddly_padded_average(node, y, x)


def _rescaling_average(node: AveragePoolParameters, y: TensorType, x: Value) -> Value:
    """TFLite's pools can't change the scale, so this one becomes a depthwise layer whose weights are all 1."""
    taps, channels = math.prod(node.kernel), x.shape[3]
    if (node.counts(x.shape) != taps).any():
        return through_floats(node, y, x)
    ones = constant(np.ones((channels, *node.kernel, 1)), qtype=QType.of(INT8, 1 / taps))
    window = {name: node.attributes[name] for name in ("layout", "strides", "dilations", "pads")}
    return conv(x, ones, groups=channels, qtype=y.qtype, **window)


def _oddly_padded_average(node: AveragePoolParameters, y: TensorType, x: Value) -> Value:
    if not x.qtype:
        shares = math.prod(node.kernel) / np.maximum(node.counts(x.shape), 1)
        return mul(node.but(counted_pads=node.pads)(x), shares)
    # With a stride of 1, SAME padding has a window centred on every pixel. This pool's windows may be among them.
    same = same_pads(x.shape[1:3], node.kernel, (1, 1), (1, 1))
    axes = zip(same, node.pads, y.shape[1:3], node.strides, strict=True)
    kept = [slice(a[0] - b[0], a[0] - b[0] + (count - 1) * stride + 1, stride) for a, b, count, stride in axes]
    if all(part.start >= 0 and part.stop <= length for part, length in zip(kept, x.shape[1:3], strict=True)):
        return sliced(node.but(pads=same, strides=(1, 1))(x), slice(None), *kept)
    return through_floats(node, y, x)
