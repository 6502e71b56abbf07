"""Resampling."""

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.fixedpoint import round_half_away
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import FLOAT32, Array, Shape
from graphrewrite.importers.tflite.layer import OperatorView, check_rank, integers
from graphrewrite.importers.tflite.spelling import indices
from graphrewrite.importers.tflite.table import reads
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.resize import Coordinates, ResizeParameters

_LONGEST = 2**20


def _resized_shape(x: Value, size: Value) -> Shape:
    check_rank(4, x)
    lengths = integers(size, "size", 2)
    check(x.size and all(0 < n <= _LONGEST for n in lengths), f"{x.type} can't be resized to {lengths}")
    return (x.shape[0], *lengths, x.shape[3])


def nearest(length: int, size: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """The input index of each output position, in TFLite's float32 arithmetic."""
    corners = align_corners and size > 1
    at = (np.arange(size, dtype=np.float32) + half_pixel_centers / 2) * (
        np.float32(length - corners) / (size - corners)
    )
    return np.asarray(np.minimum(round_half_away(at) if align_corners else at.astype(np.int64), length - 1))


def gathered(x: Value, picks: dict[int, Array]) -> Value:
    for axis, picked in picks.items():
        x = GatherParameters(axis)(x, indices(picked))
    return x


def picks_alike(node: ResizeParameters, x: Value, picks: dict[int, Array]) -> bool:
    return all(np.array_equal(node.taps(axis, x.shape[axis])[0][:, 0], picked) for axis, picked in picks.items())


@reads("RESIZE_NEAREST_NEIGHBOR")
def read_nearest(layer: OperatorView, x: Value, size: Value) -> Value:
    shape = _resized_shape(x, size)
    picks = {axis: nearest(x.shape[axis], shape[axis], **layer.options) for axis in (1, 2)}
    candidates = (
        ResizeParameters(shape),
        ResizeParameters(shape, coordinates="tf_half_pixel_for_nn"),
        ResizeParameters(shape, coordinates="align_corners", rounding="round_prefer_ceil"),
    )
    return next((node(x) for node in candidates if picks_alike(node, x, picks)), None) or gathered(x, picks)


def bilinear(shape: Shape, quantized: bool, align_corners: bool, half_pixel_centers: bool) -> ResizeParameters:
    coordinates: Coordinates = (
        "half_pixel" if half_pixel_centers else "align_corners" if align_corners else "asymmetric"
    )
    return ResizeParameters(shape, "linear", coordinates, fixed_point=quantized)


@reads("RESIZE_BILINEAR")
def read_bilinear(layer: OperatorView, x: Value, size: Value) -> Value:
    require(x.qtype or x.dtype is FLOAT32, f"its input is {x.dtype}")
    check(not all(layer.options.values()), "it both aligns corners and centres pixels")
    return bilinear(_resized_shape(x, size), x.dtype.is_integer and x.dtype.signed, **layer.options)(x)
