"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, Layout, Shape
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.binary import PowParameters, as_value, mul
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.indexing import ArgMaxParameters, GatherElementsParameters, GatherParameters
from graphrewrite.ops.movement import Pads, reshape
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool
from graphrewrite.ops.reduction import ReduceMaxParameters, ReduceSumParameters, mean, reduce
from graphrewrite.ops.unary import AbsParameters
from graphrewrite.ops.window import same_pads, swap_channels

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "")


def window(node: Node, lengths: Shape, kernel: Shape) -> dict[str, Any]:
    """The attributes that every window operator has, with explicit padding."""
    rank = len(kernel)
    strides, dilations = node.integers("strides", (1,) * rank), node.integers("dilations", (1,) * rank)
    automatic = node.choice("auto_pad", *_AUTO_PADS)
    if automatic.startswith("SAME"):
        pads = same_pads(lengths, kernel, strides, dilations, extra_first=automatic == "SAME_LOWER")
    else:
        flat = (0,) * 2 * rank if automatic == "VALID" else node.integers("pads", (0,) * 2 * rank)
        check(len(flat) == 2 * rank, "its pads don't fit its window")
        pads = tuple(zip(flat[:rank], flat[rank:], strict=True))
    return {"layout": Layout.NCHW, "strides": strides, "dilations": dilations, "pads": pads}


def convolution(node: Node, x: Value, weights: Value) -> ConvParameters:
    return ConvParameters(node.integer("group", 1), **window(node, x.shape[2:], weights.shape[2:]))


@reads("Conv")
def conv(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    return convolution(node, x, weights)(x, weights, bias)


@reads("ConvTranspose")
def conv_transpose(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Value:
    groups, lengths, kernel = node.integer("group", 1), x.shape[2:], weights.shape[2:]
    layer = ConvTransposeParameters(groups, **window(node, lengths, kernel))
    layer.check_window(x.shape, kernel)
    extra, automatic = node.integers("output_padding", (0,) * len(kernel)), node.text("auto_pad", "")
    wanted = node.integers("output_shape", ())[-len(kernel) :]
    if automatic.startswith("SAME") and not wanted:
        wanted = tuple(length * stride for length, stride in zip(lengths, layer.strides, strict=True))
    pads = layer.pads
    if wanted:
        axes = zip(lengths, layer.strides, layer.spans(kernel), extra, wanted, strict=True)
        totals = [(length - 1) * stride + span + more - size for length, stride, span, more, size in axes]
        firsts = [max(0, total // 2 if automatic == "SAME_UPPER" else total - total // 2) for total in totals]
        pads = tuple((first, total - first) for first, total in zip(firsts, totals, strict=True))
    pads = tuple((before, after - more) for (before, after), more in zip(pads, extra, strict=True))
    return layer.but(pads=pads)(x, node.folded(swap_channels(weights, groups)), bias)


def pool(kind: type[Pool], node: Node, x: Value) -> Pool:
    kernel = node.integers("kernel_shape")
    stated = kind(kernel, **window(node, x.shape[2:], kernel))
    stated.check_window(x.shape, kernel)
    layer = stated.but(pads=ceiled_pads(stated, x.shape)) if node.flag("ceil_mode") else stated
    if kind is not AveragePoolParameters or not node.flag("count_include_pad"):
        return layer
    require(layer.pads == stated.pads or max(layer.dilations) == 1, "runtimes disagree on its last, partial window")
    return layer.but(counted_pads=stated.pads) if stated.padded else layer


def ceiled_pads(layer: Pool, x: Shape) -> Pads:
    """The pads that make room for a last, partial window, unless that would start in the padding."""
    pads = []
    axes = zip(layer.spatial(x), layer.pads, layer.spans(layer.kernel), layer.strides, strict=True)
    for length, (before, after), span, stride in axes:
        last = -(-(before + length + after - span) // stride) * stride
        pads.append((before, after if last >= before + length else last + span - before - length))
    return tuple(pads)


@reads("AveragePool")
def average_pool(node: Node, x: Value) -> Value:
    return pool(AveragePoolParameters, node, x)(x)


@reads("MaxPool", quantized=True)
def max_pool(node: Node, x: Value) -> Value | Sequence[Value]:
    layer = pool(MaxPoolParameters, node, x)
    result = layer(x)
    if not any(node.outputs[1:]):
        return result
    node.table(result.size, *layer.kernel)
    places = _window_places(layer, np.arange(x.size).reshape(x.shape))
    windows = GatherParameters(0)(reshape(x, [-1]), constant(places))
    best = ArgMaxParameters(1, keep_dims=True)(windows)
    if node.flag("storage_order"):
        by_column = np.arange(x.size).reshape(*x.shape[:2], *x.shape[:1:-1])
        places = by_column.transpose(0, 1, *range(x.rank - 1, 1, -1)).ravel()[places]
    return node.as_one(result, reshape(GatherElementsParameters(1)(constant(places), best), result.shape))


def _window_places(layer: Pool, places: Array) -> Array:
    """A row of flat indices for each window, in which padding repeats the window's first real element."""
    windows = np.moveaxis(layer.patches(places, layer.kernel, -1), places.ndim - 1, 1)
    rows = windows.reshape(-1, math.prod(layer.kernel))
    return np.where(rows < 0, np.take_along_axis(rows, (rows >= 0).argmax(1, keepdims=True), 1), rows)


@reads("GlobalAveragePool")
def global_average_pool(node: Node, x: Value) -> Value:
    return mean(x, range(2, x.rank))


@reads("GlobalMaxPool")
def global_max_pool(node: Node, x: Value) -> Value:
    return reduce(ReduceMaxParameters, x, range(2, x.rank))


def power(x: Value, exponent: float) -> Value:
    return x if exponent == 1 else PowParameters()(x, as_value(exponent, x))


@reads("LpPool", "GlobalLpPool")
def lp_pool(node: Node, x: Value) -> Sequence[Value]:
    p = node.integer("p", 2)
    powers = power(AbsParameters()(x), p)
    if node.op_type == "GlobalLpPool":
        sums = reduce(ReduceSumParameters, powers, range(2, x.rank))
    else:
        layer = pool(AveragePoolParameters, node, x)
        sums = mul(layer.but(counted_pads=layer.pads)(powers), math.prod(layer.kernel))
    return node.as_one(power(sums, 1 / p))
