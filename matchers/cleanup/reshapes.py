"""Reshapes and transposes."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.matchers.building import moves_data, reshaped, transposed
from graphrewrite.ops.arithmetic import Binary
from graphrewrite.ops.axes import permute
from graphrewrite.ops.binary import sub
from graphrewrite.ops.conversion import DequantizeParameters
from graphrewrite.ops.linear import fully_connected
from graphrewrite.ops.movement import TransposeParameters, reshape, transpose
from graphrewrite.ops.reduction import Reduction, mean


class RemoveNoopReshape(Matcher):
    """A reshape to the shape that it was given does nothing."""

    group = "cleanup"
    pattern = "y := Reshape(x)"

    def replace(self, x: Value, y: Value) -> Value:
        require(x.shape == y.shape, "the shape changes")
        return x

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3)
        yield reshape(x, x.shape)


class MergeReshapes(Matcher):
    """Two reshapes in a row are one."""

    group = "cleanup"
    pattern = "y := Reshape(Reshape(x, shared=True))"

    def replace(self, x: Value, y: Value) -> Value:
        return reshaped(x, y.shape)

    def examples(self, build: Builder) -> Examples:
        yield reshape(reshape(build.input(2, 3, 4), [-1]), [1, -1])


class TransposeToReshape(Matcher):
    """A transpose that only moves axes of length 1 is a reshape."""

    group = "cleanup"
    pattern = "y := Transpose(x, node=node)"

    def replace(self, x: Value, node: TransposeParameters, y: Value) -> Value:
        require(not moves_data(x.shape, node.perm), "axes longer than 1 change their order")
        return reshaped(x, y.shape)

    def examples(self, build: Builder) -> Examples:
        yield transpose(build.input(1, 1, 5, 3), [0, 2, 3, 1])
        yield transpose(build.input(2, 3), [0, 1])


class MergeTransposes(Matcher):
    """Two transposes in a row are one."""

    group = "cleanup"
    pattern = "Transpose(Transpose(x, node=inner, shared=True), node=outer)"

    def replace(self, x: Value, inner: TransposeParameters, outer: TransposeParameters) -> Value:
        return transposed(x, permute(inner.perm, outer.perm))

    def examples(self, build: Builder) -> Examples:
        yield transpose(transpose(build.input(2, 3, 4), [1, 0, 2]), [0, 2, 1])
        yield transpose(transpose(build.input(2, 3, 4), [1, 2, 0]), [2, 0, 1])


class MergeTransposesAcrossReshape(Matcher):
    """A reshape that only adds or drops axes of length 1 doesn't keep two transposes apart."""

    group = "cleanup"
    pattern = "y := Transpose(between := Reshape(Transpose(x, node=inner)), node=outer)"

    def replace(
        self, x: Value, inner: TransposeParameters, between: Value, outer: TransposeParameters, y: Value
    ) -> Value:
        long = [axis for axis in inner.perm if x.shape[axis] != 1]
        places = [axis for axis, length in enumerate(between.shape) if length != 1]
        require(permute(x.shape, tuple(long)) == permute(between.shape, tuple(places)), "the reshape regroups axes")
        source = dict(zip(places, long, strict=True))
        moved = [source[axis] for axis in outer.perm if axis in source]
        return reshaped(transposed(x, (*(axis for axis in range(x.rank) if axis not in moved), *moved)), y.shape)

    def examples(self, build: Builder) -> Examples:
        x = transpose(build.input(2, 3, 4), [2, 0, 1])
        yield transpose(reshape(x, [x.shape[0], 1, *x.shape[1:]]), [3, 1, 0, 2])


class ReshapeAfterBinary(Matcher):
    """reshape(x) + reshape(y) = reshape(x + y), and so for any elementwise operator."""

    group = "cleanup"
    pattern = "z := Binary(left := Reshape(x), right := Reshape(y), node=node)"

    def replace(self, x: Value, y: Value, left: Value, right: Value, node: Binary, z: Value) -> Value:
        require(x.shape == y.shape and left.shape == right.shape, "the shapes differ")
        require(not any(v.per_channel for v in (x, y, z)), "there is a scale for each channel")
        require(not isinstance(x.node, DequantizeParameters), "it would part a Dequantize from its operator")
        return reshaped(node(x, y), z.shape)

    def examples(self, build: Builder) -> Examples:
        yield sub(reshape(build.input(2, 3), [-1]), reshape(build.input(2, 3), [-1]))


class MergeReshapesAcrossRows(Matcher):
    """A fully connected layer takes its rows in any shape, so reshapes on both sides of it are one."""

    group = "cleanup"
    pattern = "y := Reshape(FullyConnected(rows := Reshape(x), *const(weights), node=layer))"

    def replace(self, x: Value, rows: Value, weights: tuple[Value, ...], layer: Parameters, y: Value) -> Value:
        require(not any(v.per_channel for v in (x, y)), "there is a scale for each channel")
        if x.shape[-1:] == rows.shape[-1:]:
            return reshaped(layer(x, *weights), y.shape)
        require(y.shape[-1:] == weights[0].shape[:1], "both reshapes change the length of a row")
        return layer(reshaped(x, (*y.shape[:-1], rows.shape[-1])), *weights)

    def examples(self, build: Builder) -> Examples:
        x, weights = build.input(2, 3, 4), build.weights(5, 4)
        yield reshape(fully_connected(reshape(x, [-1, x.shape[-1]]), weights), [-1])
        yield reshape(fully_connected(reshape(build.input(24), [6, 4]), weights), [2, 3, 5])


class ReshapeIntoReduction(Matcher):
    """A reshape that drops the reduced axes, or puts them back, is the reduction's own choice."""

    group = "cleanup"
    pattern = "y := Reshape(Reduction(x, node=reduction))"

    def replace(self, x: Value, reduction: Reduction, y: Value) -> Value:
        other = reduction.but(keep_dims=not reduction.keep_dims)(x)
        require(other.type == y.type, "the reshape does something else")
        return other

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 4, 4)
        yield reshape(mean(x, [2, 3]), x.shape[:2])
        yield reshape(mean(x, [1], keep_dims=False), [x.shape[0], 1, *x.shape[2:]])
