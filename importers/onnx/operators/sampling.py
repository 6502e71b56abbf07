"""GridSample, as gathers of the neighbours of each point."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from graphrewrite.core.errors import check
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import INT64
from graphrewrite.importers.onnx.node import Node
from graphrewrite.importers.onnx.table import reads
from graphrewrite.ops.activation import clip
from graphrewrite.ops.binary import EqualParameters, add, as_value, mul, sub
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.elementary import ModParameters
from graphrewrite.ops.indexing import GatherElementsParameters
from graphrewrite.ops.movement import ExpandParameters, reshape, sliced_along
from graphrewrite.ops.unary import AbsParameters, FloorParameters, RoundParameters

_CUBIC_NEAR, _CUBIC_FAR = (1.25, -2.25, 0, 1), (-0.75, 3.75, -6, 3)
"""Polynomials in the distance, for the inner and the outer two taps."""


class _Tap(NamedTuple):
    place: Value
    weight: Value


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    return functools.reduce(lambda total, c: add(mul(total, x), c), coefficients[1:], as_value(coefficients[0], x))


def _neighbours(mode: str, at: Value) -> list[_Tap]:
    if mode == "nearest":
        return [_Tap(RoundParameters()(at), as_value(1, at))]
    below = FloorParameters()(at)
    taps = []
    for offset in (0, 1) if mode.endswith("linear") else (-1, 0, 1, 2):
        index = add(below, offset)
        curve = (-1, 1) if mode.endswith("linear") else _CUBIC_NEAR if offset in (0, 1) else _CUBIC_FAR
        taps.append(_Tap(index, _polynomial(curve, AbsParameters()(sub(at, index)))))
    return taps


def _reflected(at: Value, low: float, high: float) -> Value:
    if (span := high - low) == 0:
        return mul(at, 0)
    phase = ModParameters()(sub(at, low), as_value(2 * span, at))
    return sub(as_value(high, at), AbsParameters()(sub(phase, span)))


def _axis_taps(node: Node, coordinate: Value, length: int) -> list[_Tap]:
    """The taps along one axis, with indices inside it. A tap that reads zero padding has the weight 0."""
    mode = node.choice("mode", "linear", "nearest", "cubic", "bilinear", "bicubic")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    low, high = (0, length - 1) if node.flag("align_corners") else (-0.5, length - 0.5)
    at = add(mul(add(coordinate, 1), (high - low) / 2), low)
    taps = []
    for index, weight in _neighbours(
        mode, _reflected(at, low, high) if (padding, mode) == ("reflection", "nearest") else at
    ):
        inside = clip(_reflected(index, low, high) if padding == "reflection" else index, 0, length - 1)
        kept = mul(weight, cast(EqualParameters()(inside, index), at.dtype)) if padding == "zeros" else weight
        taps.append(_Tap(cast(inside, INT64), kept))
    return taps


@reads("GridSample")
def grid_sample(node: Node, x: Value, grid: Value) -> Sequence[Value]:
    batch, channels, *lengths = x.shape
    check(grid.rank == x.rank and grid.shape[-1] == len(lengths), f"the grid {grid.type} doesn't fit {x.type}")
    require(x.dtype is grid.dtype and len(lengths) <= 3, "it samples another type, or more than three axes")
    points, planes = reshape(grid, [batch, 1, -1, len(lengths)]), reshape(x, [batch, channels, -1])
    shape, axes = (batch, channels, points.shape[2]), []
    for axis, length in enumerate(lengths):
        column = sliced_along(points, 3, len(lengths) - 1 - axis, len(lengths) - axis)
        taps = _axis_taps(node, reshape(column, points.shape[:3]), length)
        axes.append([_Tap(mul(index, math.prod(lengths[axis + 1 :])), weight) for index, weight in taps])
    terms = []
    for corner in itertools.product(*axes):
        indices, weights = zip(*corner, strict=True)
        values = GatherElementsParameters(2)(planes, ExpandParameters(shape)(functools.reduce(add, indices)))
        terms.append(mul(values, functools.reduce(mul, weights)))
    return node.as_one(reshape(functools.reduce(add, terms), [batch, channels, *grid.shape[1:-1]]))
