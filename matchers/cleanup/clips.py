"""Clips."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, QType
from graphrewrite.ops.activation import ClipParameters, clip, relu
from graphrewrite.ops.binary import MaximumParameters, MinimumParameters


class MergeClips(Matcher):
    """Two clips in a row are one, whose bounds are the first one's, clipped by the second."""

    group = "cleanup"
    pattern = "y := Clip(clipped := Clip(x, node=inner), node=outer)"

    def replace(self, x: Value, inner: ClipParameters, clipped: Value, outer: ClipParameters, y: Value) -> Value:
        require(clipped.type == y.type, "the second clip changes the type")
        low, high = outer.compute(np.array([min(inner.low, inner.high), inner.high])).tolist()
        return inner.but(low=low, high=high)(x)

    def examples(self, build: Builder) -> Examples:
        x = build.input(4, 5)
        yield clip(relu(x), -1, 1)
        yield relu(clip(x, -2, -1))
        yield clip(clip(build.input(4, 5, qtype=QType.of(INT8, 0.1, 3)), -3, 2), -1, 5)


class BoundToClip(Matcher):
    """The maximum or the minimum of x and one number is a clip."""

    group = "cleanup"
    pattern = "y := (Maximum | Minimum)(x, const(bound), node=node)"

    def replace(self, x: Value, bound: Value, node: Parameters, y: Value) -> Value:
        require(bound.size == 1, "the bound is more than one number")
        require(x.type == y.type and x.dtype.is_float and bound.dtype is x.dtype, "it isn't plain float arithmetic")
        require(not np.isnan(bound.array), "the bound is not a number")
        number = bound.array.item()
        return clip(x, low=number) if isinstance(node, MaximumParameters) else clip(x, high=number)

    def examples(self, build: Builder) -> Examples:
        yield MinimumParameters()(MaximumParameters()(constant(0.0), build.input(4, 5)), constant([0.5]))
