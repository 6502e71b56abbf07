"""Convolutions that are written as an unfold and a pointwise layer."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.matchers.building import reshaped
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.indexing import GatherParameters
from graphrewrite.ops.movement import reshape


class FuseUnfold(Matcher):
    """A pointwise convolution on a row's shifted copies, as channels, is a convolution along that row."""

    group = "fuse"
    pattern = (
        "Conv(copies := Reshape(Gather(x, const(indices), node=gather)), const(weights), maybe(bias),"
        " groups=1, strides=1, pads=0, layout='NCHW', node=layer)"
    )

    def replace(
        self,
        x: Value,
        indices: Value,
        gather: GatherParameters,
        copies: Value,
        weights: Value,
        bias: Value | None,
        layer: ConvParameters,
    ) -> Value:
        require(gather.axis == x.rank - 1 and indices.rank == 2 and indices.size, "it doesn't unfold the last axis")
        (taps, count), (batch, channels, *spatial) = indices.shape, copies.shape
        shifted = np.array_equal(indices.array, np.add.outer(range(taps), range(count)))
        require(shifted and x.shape[-1] == taps + count - 1, "the indices are not those of a sliding window")
        units = [1] * (len(spatial) - 1)
        require(spatial == [*units, count] and channels % taps == 0, "the copies don't become channels")
        require(weights.shape[1:] == (channels, *units, 1), "the layer is not pointwise")
        filters = reshaped(weights, (weights.shape[0], channels // taps, *units, taps))
        rows = reshaped(x, (batch, channels // taps, *units, x.shape[-1]))
        return layer.but(dilations=(1,) * len(spatial))(rows, filters, bias)

    def examples(self, build: Builder) -> Examples:
        copies = GatherParameters(2)(build.input(2, 4, 7), constant(np.add.outer(range(3), range(5))))
        yield conv(reshape(copies, [2, 12, 1, 5]), build.weights(6, 12, 1, 1), build.weights(6))
