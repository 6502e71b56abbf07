"""Convolutions, pools and resizes."""

import math
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from graphrewrite.core.dimensions import Undecided, is_symbolic
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Shape
from graphrewrite.generators.onnx.table import Context, Written, call, integers, writes
from graphrewrite.importers.onnx.operators.windows import ceiled_pads
from graphrewrite.matchers.building import with_border_apart
from graphrewrite.ops.binary import div
from graphrewrite.ops.convolution import ConvParameters, ConvTransposeParameters
from graphrewrite.ops.movement import Pads, pad
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, Pool
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.window import Window, same_pads, swap_channels


def window_attributes(node: Window, kernel: Shape, pads: Pads | None = None) -> dict[str, Any]:
    befores, afters = zip(*(pads or node.pads), strict=True)
    dilations = node.dilations if max(node.dilations) > 1 or not isinstance(node, Pool) else None
    return {"kernel_shape": kernel, "strides": node.strides, "dilations": dilations, "pads": befores + afters}


def _follows_lengths(node: Window) -> bool:
    return is_symbolic(side for sides in node.pads for side in sides)


def _padded_automatically(node: Window, x: Shape, kernel: Shape) -> dict[str, Any] | None:
    """The attributes of a window whose padding depends on a symbolic length, if `auto_pad` can say how."""
    for name, extra_first in (("SAME_UPPER", False), ("SAME_LOWER", True)):
        if max(node.dilations) == 1 and node.pads == same_pads(
            x[2:], kernel, node.strides, node.dilations, extra_first
        ):
            return {"kernel_shape": kernel, "strides": node.strides, "auto_pad": name}
    return None


def _ceiled(node: Pool, x: Shape, stated: Pads | None = None) -> dict[str, Any] | None:
    """The attributes of a pool whose padding depends on a symbolic length, if `ceil_mode` can say how."""
    choices = ([(before, after) for after in (0, before, before + 1)] for before, _ in node.pads)
    for pads in [stated] if stated else product(*choices):
        plain = node.but(pads=pads)
        with suppress(Undecided):
            if not _follows_lengths(plain) and _pads_fit(plain) and ceiled_pads(plain, x) == node.pads:
                return window_attributes(plain, node.kernel) | {"ceil_mode": 1}
    return None


def _after_border(node: Window, fill: float, x: Value, *weights: Value | None) -> Value:
    return node.but(pads=((0, 0),) * len(node.pads))(pad(x, ((0, 0), (0, 0), *node.pads), value=fill), *weights)


@writes(ConvParameters)
def conv(context: Context, node: ConvParameters, x: Value, weights: Value, bias: Value | None = None) -> Written:
    if _follows_lengths(node):
        same = _padded_automatically(node, x.shape, weights.shape[2:])
        return (
            call("Conv", x, weights, bias, group=node.groups, **same)
            if same
            else _after_border(node, 0, x, weights, bias)
        )
    return call("Conv", x, weights, bias, group=node.groups, **window_attributes(node, weights.shape[2:]))


@writes(ConvTransposeParameters)
def conv_transpose(
    context: Context, node: ConvTransposeParameters, x: Value, weights: Value, bias: Value | None = None
) -> Written:
    if any(before < 0 or -after >= stride for (before, after), stride in zip(node.pads, node.strides, strict=True)):
        return with_border_apart(node, x, weights, bias)
    attributes = window_attributes(
        node, weights.shape[2:], tuple((before, max(after, 0)) for before, after in node.pads)
    )
    attributes |= {"group": node.groups, "output_padding": [max(-after, 0) for _, after in node.pads]}
    return call("ConvTranspose", x, swap_channels(weights, node.groups), bias, **attributes)


def _pads_fit(node: Pool) -> bool:
    """Runtimes refuse a pad as long as the window."""
    return all(max(sides) < size for sides, size in zip(node.pads, node.kernel, strict=True))


@writes(MaxPoolParameters, quantized=True)
def max_pool(context: Context, node: MaxPoolParameters, x: Value) -> Written:
    if x.qtype != context.result.qtype:
        return None
    if _follows_lengths(node) and (same := _padded_automatically(node, x.shape, node.kernel) or _ceiled(node, x.shape)):
        return call("MaxPool", x, **same)
    if _follows_lengths(node) or not _pads_fit(node):
        return _after_border(node, -math.inf if x.qtype else x.dtype.min, x)
    return call("MaxPool", x, **window_attributes(node, node.kernel))


def average_attributes(node: AveragePoolParameters, x: Shape) -> dict[str, Any] | None:
    """The attributes of a single ONNX pool that computes this layer, if there is one."""
    counted = node.counted_pads if node.counted_pads and any(map(any, node.counted_pads)) else None
    if _follows_lengths(node):
        same = _padded_automatically(node, x, node.kernel) if counted in (None, node.pads) else None
        same = same or _ceiled(node, x, counted)
        return same and same | {"count_include_pad": int(bool(counted))}
    ceils = bool(counted) and counted != node.pads
    if not _pads_fit(node) or (ceils and ceiled_pads(node.but(pads=counted), x) != node.pads):
        return None
    # Before opset 22, ONNX's shape inference counts a last window that starts in the padding.
    axes = zip(x[2:], node.pads, node.spans(node.kernel), node.strides, strict=True)
    if ceils and any((length + sum(sides) - span) % stride for length, sides, span, stride in axes):
        return None
    flags = {"count_include_pad": int(bool(counted)), "ceil_mode": int(ceils)}
    return window_attributes(node, node.kernel, counted) | flags


@writes(AveragePoolParameters)
def average_pool(context: Context, node: AveragePoolParameters, x: Value) -> Written:
    if (attributes := average_attributes(node, x.shape)) and (context.opset >= 19 or max(node.dilations) == 1):
        return call("AveragePool", x, **attributes)
    channels = x.shape[1]
    window = {name: getattr(node, name) for name in ("layout", "strides", "dilations", "pads")}
    sums = ConvParameters(channels, **window)(x, constant(np.ones((channels, 1, *node.kernel)), x.dtype))
    return div(sums, np.maximum(node.counts(x.shape)[..., 0], 1))


def _runtimes_resize(node: ResizeParameters, x: Shape) -> bool:
    """Runtimes interpolate only along the spatial axes of an image or a volume."""
    if node.mode == "nearest":
        return True
    linear = {3: [{0, 1, 2}], 4: [{1, 2}], 5: [{2, 3, 4}]} if node.mode == "linear" and not node.antialias else {}
    images = [{len(x) - 2, len(x) - 1}] if len(x) in (2, 4) else []
    return any(set(node.resampled_axes(x)) <= axes for axes in images + linear.get(len(x), []))


@writes(ResizeParameters, quantized=True)
def resize(context: Context, node: ResizeParameters, x: Value) -> Written:
    on_integers = node.mode == "nearest" or (node.mode == "linear" and context.dialect.qoperator)
    if x.qtype != context.result.qtype or (x.qtype and not (on_integers and x.dtype.bits == 8)):
        return None
    if node.coordinates == "tf_half_pixel_for_nn" and (node.mode, node.rounding) == ("nearest", "floor"):
        node = node.but(coordinates="half_pixel", rounding="round_prefer_ceil")
    since = {"tf_half_pixel_for_nn": math.inf, "half_pixel_symmetric": 19}.get(node.coordinates, 0)
    scales = np.array(node.scales or (), np.float32)
    if context.opset < max(since, 18 * node.antialias) or not _runtimes_resize(node, x.shape):
        return None
    if is_symbolic([*x.shape, *node.shape]):
        if not node.scales and all(size % length == 0 for size, length in zip(node.shape, x.shape, strict=True)):
            ratios = [size // length for size, length in zip(node.shape, x.shape, strict=True)]
            scales = scales if is_symbolic(ratios) else np.array(ratios, np.float32)
    elif node.scales and tuple(integers(scales * np.array(x.shape, np.float32))) != node.shape:
        return None
    return call(
        "Resize",
        x,
        np.array(node.crop, np.float32).T.ravel() if node.crop else None,
        scales if scales.size else None,
        None if scales.size else integers(node.shape),
        mode=node.mode,
        coordinate_transformation_mode=node.coordinates,
        nearest_mode=node.rounding if node.mode == "nearest" else None,
        cubic_coeff_a=node.cubic_coefficient if node.mode == "cubic" else None,
        exclude_outside=int(node.exclude_outside) or None,
        antialias=int(node.antialias) or None,
    )
