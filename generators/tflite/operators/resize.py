"""Resampling."""

from functools import reduce

import numpy as np

from graphrewrite.core.node import Value
from graphrewrite.core.types import QRec, TensorType
from graphrewrite.generators.tflite.fallbacks import through_floats
from graphrewrite.importers.tflite.operators.resize import (
    bilinear,
    gathered,
    nearest,
    picks_alike,
)
from graphrewrite.importers.tflite.spelling import emit, indices
from graphrewrite.importers.tflite.table import writes
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import quantize
from graphrewrite.ops.resize import ResizeParameters

_MODES = ((False, False), (False, True), (True, False))
"""Whether corners are aligned, and whether pixels are centred."""


def _write_nearest(node: ResizeParameters, y: TensorType, x: Value) -> Value:
    if y.qtype and y.qtype != x.qtype:
        return quantize(node.but(qtype=None)(x), y.qtype)
    resampled = node.resampled_axes(x.shape)
    if x.rank == 4 and set(resampled) <= {1, 2}:
        for corners, centers in _MODES:
            if picks_alike(node, x, {a: nearest(x.shape[a], y.shape[a], corners, centers) for a in (1, 2)}):
                size = indices(y.shape[1:3])
                return emit("RESIZE_NEAREST_NEIGHBOR", y, x, size, align_corners=corners, half_pixel_centers=centers)
    return gathered(x, {axis: node.taps(axis, x.shape[axis])[0][:, 0] for axis in resampled})


def _weighs_alike(ours: ResizeParameters, theirs: ResizeParameters, axis: int, length: int) -> bool:
    """Whether two linear resizes read the same places. Integer ones must agree in every bit."""
    taps = (node.fixed_taps(axis, length) if theirs.fixed_point else node.taps(axis, length) for node in (ours, theirs))
    first, second = ((places * weights).sum(1) for places, weights in taps)
    return np.allclose(first, second, rtol=0, atol=0 if theirs.fixed_point else 1e-6 * length)


@writes(ResizeParameters)
def write_resize(node: ResizeParameters, y: TensorType, x: Value) -> Value:
    if node.mode == "nearest":
        return _write_nearest(node, y, x)
    resampled = node.resampled_axes(x.shape)
    if x.qtype and not node.has_integer_form(QRec((x.type,), (y,))):
        return through_floats(node, y, x)
    if node.mode == "linear" and not node.antialias and x.rank == 4 and set(resampled) <= {1, 2}:
        for corners, centers in _MODES:
            theirs = bilinear(y.shape, bool(x.qtype), corners, centers)
            if all(_weighs_alike(node, theirs, axis, x.shape[axis]) for axis in (1, 2)):
                size = indices(y.shape[1:3])
                return emit("RESIZE_BILINEAR", y, x, size, align_corners=corners, half_pixel_centers=centers)
    if x.qtype:
        return through_floats(node, y, x)
    for axis in resampled:
        places, weights = node.taps(axis, x.shape[axis])
        weights = weights.reshape(*weights.shape, *[1] * (x.rank - 1 - axis))
        x = reduce(add, (mul(gathered(x, {axis: places[:, tap]}), weights[:, tap]) for tap in range(places.shape[1])))
    return x
