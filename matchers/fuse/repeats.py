"""Upsampling that is written as repetition, the way that Keras exports it."""

import math

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Op
from graphrewrite.core.types import FLOAT32, INT8, QType
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.movement import TileParameters, reshape
from graphrewrite.ops.resize import ResizeParameters


class FuseRepeats(Matcher):
    """Repeating each row or column, by tiling a new axis, is a resize to the nearest pixel."""

    group = "fuse"
    pattern = "y := Reshape(Tile(rows := Reshape(x), node=tile))"

    def replace(self, x: Value, rows: Value, tile: TileParameters, y: Value) -> Value:
        resizable = x.dtype is FLOAT32 or (x.per_tensor and x.dtype.bits in (8, 16))
        require(resizable and x.rank in (3, 4) and y.size, "it is no image or sequence of real numbers")
        repeated = [axis for axis, count in enumerate(tile.repeats) if count > 1]
        require(len(repeated) == 1, "it doesn't tile exactly one axis")
        block = math.prod(rows.shape[repeated[0] :])
        axes = [axis for axis in range(1, x.rank) if math.prod(x.shape[axis + 1 :]) == block]
        require(axes, "what it repeats are not the slices of one axis")
        shape = [length * (y.size // x.size if axis == axes[0] else 1) for axis, length in enumerate(x.shape)]
        return reshaped(ResizeParameters(tuple(shape))(x), y.shape)

    def examples(self, build: Builder) -> Examples:
        yield reshape(TileParameters((1, 1, 2, 1, 1))(reshape(build.input(1, 3, 4, 2), [1, 3, 1, 4, 2])), [1, 6, 4, 2])
        x = build.input(1, 5, 2, qtype=QType.of(INT8, 0.1, 3))
        yield reshape(TileParameters((1, 1, 3, 1))(reshape(x, [1, 5, 1, 2])), [-1])


def _picks_plainly(node: ResizeParameters) -> bool:
    return node.signature() == ResizeParameters(node.shape).signature()


class MergeNearestResizes(Matcher):
    """Resizes to the nearest pixel along different axes are one."""

    group = "fuse"
    pattern = Op(
        ResizeParameters,
        Op(ResizeParameters, "x", result="between", where=_picks_plainly),
        name="outer",
        where=_picks_plainly,
    )

    def replace(self, x: Value, between: Value, outer: ResizeParameters) -> Value:
        lengths = zip(x.shape, between.shape, outer.shape, strict=True)
        require(all(middle in (first, last) for first, middle, last in lengths), "an axis is resized twice")
        return outer(x)

    def examples(self, build: Builder) -> Examples:
        yield ResizeParameters((1, 6, 7, 2))(ResizeParameters((1, 6, 4, 2))(build.input(1, 3, 4, 2)))
