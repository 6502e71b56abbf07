"""Resize and Upsample."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from graphrewrite.core.dimensions import is_symbolic
from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import Array, Shape
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.operators.movement import distinct_axes
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.binary import WhereParameters, as_value
from graphrewrite.ops.conversion import reinterpret
from graphrewrite.ops.resize import Coordinates, NearestRounding, ResizeParameters

_MOST_EXACT_RATIO = 256
_ROUNDED_DIFFERENTLY = "runtimes round interpolated integers differently"


def _applied(node: Node, layer: ResizeParameters, x: Value) -> Value | Sequence[Value]:
    if layer.mode == "nearest" or x.dtype.is_float:
        return layer(x)
    require(x.qtype, _ROUNDED_DIFFERENTLY)
    # The QDQ style would write it back between a DequantizeLinear and a QuantizeLinear, which rounds in its own way.
    return layer(x) if node.source.is_qoperator else node.as_one(layer(x))


def _to_scales(shape: Shape, scales: Array, sizes: Array) -> ResizeParameters:
    check(len(scales) == len(shape) and (scales > 0).all(), f"the scales {scales.tolist()} don't fit {list(shape)}")
    lengths = tuple(map(int, sizes))
    exact = all(scale == np.float32(size / max(n, 1)) for scale, size, n in zip(scales, lengths, shape, strict=True))
    return ResizeParameters(lengths, scales=None if exact else tuple(scales.tolist()))


def _scaled(shape: Shape, scales: Array) -> ResizeParameters:
    if is_symbolic(shape):
        check(len(scales) == len(shape) and (scales > 0).all(), f"the scales {scales.tolist()} don't fit {list(shape)}")
        ratios = [scale.as_integer_ratio() for scale in scales.tolist()]
        require(max(map(max, ratios)) <= _MOST_EXACT_RATIO, "a symbolic length times its scale would be rounded")
        lengths = tuple(n * over // under for n, (over, under) in zip(shape, ratios, strict=True))
        return ResizeParameters(lengths, scales=tuple(scales.tolist()) if (scales % 1).any() else None)
    return _to_scales(shape, scales, scales * np.array(shape, np.float32))


def _sized(node: Node, shape: Shape, axes: Sequence[int], wanted: Sequence[int]) -> ResizeParameters:
    sizes, scales = np.array(shape, object if is_symbolic([*shape, *wanted]) else int), np.ones(len(shape), np.float32)
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        sizes[axes] = wanted
        return ResizeParameters(tuple(sizes.tolist()))
    scales[axes] = (min if policy == "not_larger" else max)(np.array(wanted) / sizes[axes])
    return _to_scales(shape, scales, scales * sizes + 0.5)


@reads("Upsample", quantized=True)
def upsample(node: Node, x: Value, scales: Value | None = None) -> Value | Sequence[Value]:
    factors = node.array(scales).ravel() if scales else np.array(node.reals("scales"), np.float32)
    nearest = node.choice("mode", "nearest", "linear", "bilinear") == "nearest"
    require(not nearest or factors.max() <= 1 or factors.min() >= 1, "it both shrinks and enlarges")
    rounding = "ceil" if factors.min() < 1 else "floor"
    return _applied(node, _scaled(x.shape, factors).but(mode="nearest" if nearest else "linear", rounding=rounding), x)


@reads("Resize", quantized=True)
def resize(
    node: Node, x: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | Sequence[Value]:
    if node.opset < 11:
        return upsample(node, x, roi)
    axes = distinct_axes(node.integers("axes", range(x.rank)), x.rank)
    coordinates = node.choice("coordinate_transformation_mode", "half_pixel", *get_args(Coordinates))
    if sizes and sizes.size:
        layer = _sized(node, x.shape, axes, node.listed(sizes))
    else:
        factors = np.ones(x.rank, np.float32)
        factors[axes] = node.array(scales) if scales else ()
        layer = _scaled(x.shape, factors)
        require(coordinates != "align_corners" or not layer.scales, "runtimes disagree on its fractional size")
    layer = layer.but(
        mode=node.choice("mode", "nearest", "linear", "cubic"),
        coordinates=coordinates,
        rounding=node.choice("nearest_mode", "round_prefer_floor", *get_args(NearestRounding)),
        cubic_coefficient=node.real("cubic_coeff_a", -0.75),
        exclude_outside=node.flag("exclude_outside"),
        antialias=node.flag("antialias"),
    )
    if coordinates != "tf_crop_and_resize":
        return _applied(node, layer, x)
    require(layer.mode == "nearest" or x.dtype.is_float, _ROUNDED_DIFFERENTLY)
    crop = np.array([(0.0, 1.0)] * x.rank)
    crop[axes] = node.array(roi).reshape(2, -1).T if roi else ()
    return _cropped(node, layer.but(crop=tuple(map(tuple, crop.tolist()))), reinterpret(x, None))


def _cropped(node: Node, layer: ResizeParameters, x: Value) -> Value | Sequence[Value]:
    """What the crop takes from outside the input is filled with one value."""
    result = inside = layer(x)
    for axis, length in enumerate(x.shape):
        node.table(layer.shape[axis])
        sources = layer.sources(axis, length).reshape(-1, *[1] * (x.rank - 1 - axis))
        if (outside := (sources < 0) | (sources > length - 1)).any():
            result = WhereParameters()(constant(outside), as_value(node.real("extrapolation_value", 0.0), x), result)
    return result if result is inside else node.as_one(result)
