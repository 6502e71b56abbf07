"""Scales and offsets go into the weights of the layer before or after them."""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain, Link, replayed
from graphrewrite.core.matcher import Declined, Examples, Match, Matcher, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.patterns import Const, Maybe, Op, Rest
from graphrewrite.core.target import Needs
from graphrewrite.core.types import INT8, INT32, Array, Layout
from graphrewrite.matchers.analysis.affine import (
    AFFINE_KINDS,
    Affine,
    AffineOf,
    MaybeAffineOf,
    by_channel,
    check_no_underflow,
    digits,
    finite_constant,
)
from graphrewrite.matchers.analysis.commuting import CROSSABLE, pulled_back
from graphrewrite.matchers.analysis.idioms import require_floats
from graphrewrite.matchers.analysis.sharing import FEW_ELEMENTS, WeightFolding
from graphrewrite.matchers.bases import Folding, batch_norm
from graphrewrite.matchers.building import raised, transposed
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import relu
from graphrewrite.ops.axes import broadcast, with_length
from graphrewrite.ops.binary import AddParameters, add, div, mul, sub
from graphrewrite.ops.convolution import ConvParameters, conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected, matmul
from graphrewrite.ops.movement import TransposeParameters, reshape, transpose
from graphrewrite.ops.normalization import LayerNormParameters, Norm
from graphrewrite.ops.pooling import MaxPoolParameters, pool

_BETWEEN = (*CROSSABLE, MatMulParameters)


def _per_input(layer: Weighted, weights: Value, channels: Array) -> Array:
    """A number for each input channel, shaped to broadcast against the weights with a first axis for their groups."""
    axis = layer.channel_axis(weights.rank)
    return channels.reshape(-1, *with_length((1,) * weights.rank, axis, weights.shape[axis]))


def _for_weights(factors: Array, weights: Array) -> Array:
    """In the weights' type or in float32. Float64 factors would double the memory that large weights take."""
    return factors.astype(np.promote_types(weights.dtype, np.float32), copy=False)


def _product(weights: Array, factors: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(weights * _for_weights(factors, weights))


def _scaled(weights: Array, scale: Array, like: Value) -> Value:
    product = _product(weights, scale)
    check_no_underflow(product, like.dtype, tuple(axis for axis, length in enumerate(scale.shape) if length == 1))
    return finite_constant(product.reshape(like.shape), like.dtype)


def _bias(sums: Array, like: Value) -> Value | None:
    return finite_constant(sums, like.dtype) if np.count_nonzero(sums) else None


class MatmulToFullyConnected(Matcher):
    """A product with a constant matrix is a fully connected layer, which can take a bias."""

    group = "fold"
    pattern = "MatMul(x, const(matrix), node=product)"

    def replace(self, x: Value, matrix: Value, product: MatMulParameters) -> Value:
        require(matrix.rank == 2, "the constant is a stack of matrices")
        return FullyConnectedParameters(qtype=product.qtype, dtype=product.dtype)(x, transposed(matrix, (1, 0)))

    def examples(self, build: Builder) -> Examples:
        yield matmul(build.input(2, 3, 4), build.weights(4, 5))
        yield MatMulParameters(dtype=INT32)(build.input(3, 4, dtype=INT8), build.weights(4, 5, dtype=INT8))


class AffineIntoProducer(WeightFolding):
    """layer(x, w, b) * a + c = layer(x, w * a, b * a + c): a batch norm, an external bias or any other affine."""

    _layer = Op(Weighted, "x", Const("weights"), Maybe(Const("bias")), name="layer", result="y")
    pattern = AffineOf(Chain(_BETWEEN, MaybeAffineOf(_layer, "early"), "between", most=4), "f", most=2)
    greedy_over = (*CROSSABLE, *AFFINE_KINDS)

    def replace(
        self,
        x: Value,
        weights: Value,
        bias: Value | None,
        layer: Weighted,
        y: Value,
        early: Affine,
        between: Sequence[Link],
        f: Affine,
    ) -> Value:
        require_floats(y, x, weights, bias)
        for link in between:
            f = pulled_back(f, link)
        f = early.merged(f, y.dtype)
        if bias and f.shifts:
            # Adding 1.5 * 2**23, and taking it off again, is a way to round.
            require(np.abs(bias.array).max() < 2 ** (digits(y.dtype) - 1), "the bias rounds the sums to integers")
        scale, offset = (by_channel(part, y.shape, layer.channel_axis(y.rank)) for part in (f.scale, f.offset))
        if f.scales:
            weights = _scaled(weights.array.reshape(len(scale), -1), scale[:, None], weights)
        return replayed(between, layer(x, weights, _bias(bias.array * scale + offset if bias else offset, y)))

    def rounds(self, match: Match | None) -> bool:
        """A first bias only joins the sum. That is safe if no weights cancel, as in a mel filter bank."""
        if match is None or "bias" in match.captures or match.captures["weights"].array.min() < 0:
            return True
        computing = [node for node in match.nodes if node is not match.captures["layer"] and not node.selects]
        return [type(node) for node in computing] != [AddParameters]

    def examples(self, build: Builder) -> Examples:
        x, filters = build.input(1, 4, 6, 6), build.weights(3, 4, 2, 2)
        yield batch_norm(build, conv(x, filters, pads=1))
        yield mul(conv(x, filters, build.weights(3), transposed=True, strides=2), build.weights(3, 1, 1))
        yield add(fully_connected(x, build.weights(5, 6)), build.weights(5))
        yield sub(build.weights(3), transpose(conv(x, filters), [0, 2, 3, 1]))
        yield mul(reshape(pool(MaxPoolParameters, relu(conv(x, filters)), 2), [1, -1]), 2)
        yield div(matmul(fully_connected(x, build.weights(6, 6)), x), 8)


def _after_affine(
    layer: Weighted, x: Value, f: Affine, turn: TransposeParameters | None, weights: Value, bias: Value | None
) -> Value:
    """The layer's result for turn(f(x)), with f in its weights."""
    require_floats(x, weights, bias)
    require(layer.qtype is None and layer.dtype is None, "the result has a type of its own")
    if f.shifts and layer.skips_weights:
        require(f.scales and f.scale.all(), "an offset can't enter a padded or a transposed convolution")
        x, f = Affine(offset=f.offset / f.scale)(x), Affine(f.scale)
    f.check_offset_may_move(x.dtype)
    axis = turn.perm[layer.channel_axis(x.rank)] if turn else layer.channel_axis(x.rank)
    scale, offset = (_per_input(layer, weights, by_channel(part, x.shape, axis)) for part in (f.scale, f.offset))
    grouped = weights.array.reshape(len(scale), -1, *weights.shape[1:])
    if f.shifts:
        sums = _product(grouped, offset).reshape(weights.shape[0], -1).sum(1, dtype=np.float64)
        bias = _bias(sums + bias.array if bias else sums, x)
    return layer(turn(x) if turn else x, _scaled(grouped, scale, weights) if f.scales else weights, bias)


class AffineIntoConsumer(WeightFolding):
    """layer(x * a + c, w, b) = layer(x, w * a, b + w . c). Where padding stands in for x, c / a stays outside."""

    pattern = "Weighted(through(Transpose(f := affine(x), node=turn)), const(weights), maybe(const(bias)), node=layer)"

    def replace(
        self, x: Value, f: Affine, turn: TransposeParameters | None, weights: Value, bias: Value | None, layer: Weighted
    ) -> Value:
        return _after_affine(layer, x, f, turn, weights, bias)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 3, 6, 6)
        yield conv(batch_norm(build, x), build.weights(3, 3, 2, 2))
        yield conv(mul(x, build.weights(3, 1, 1)), build.weights(6, 1, 3, 3), build.weights(6), groups=3, pads=1)
        yield conv(add(x, build.weights(6)), build.weights(4, 1, 2, 3), groups=2, layout=Layout.NHWC)
        yield conv(div(x, 3), build.weights(4, 3, 2, 2), transposed=True)
        yield conv(transpose(batch_norm(build, x), [0, 2, 3, 1]), build.weights(4, 3, 3, 3), layout=Layout.NHWC, pads=1)
        yield fully_connected(add(x, build.weights(6)), build.weights(5, 6), build.weights(5))


class NormAffineIntoConsumer(WeightFolding):
    """A layer norm's scale and offset go into the layer after it, if the target has the norm only without them."""

    _norm = "y := LayerNorm(x, const(scale), const(offset), node=norm)"
    pattern = f"FullyConnected({_norm}, const(weights), maybe(const(bias)), node=layer)"
    example_needs = Needs(takes=lambda node, qrec: len(qrec.inputs) == 1, dispatches=True)

    def replace(
        self,
        x: Value,
        scale: Value,
        offset: Value,
        norm: Norm,
        y: Value,
        weights: Value,
        bias: Value | None,
        layer: Weighted,
    ) -> Value:
        require(self.needs.dispatches, "the target gains nothing from it")
        require(not self.needs.takes(norm, qrec_of([x, scale, offset], [y])), "the target has the whole norm")
        require(self.needs.takes(norm, qrec_of([x], [y])), "the target lacks the plain norm too")
        require_floats(x, y, scale, offset)
        return _after_affine(layer, norm(x), Affine(scale.array, offset.array), None, weights, bias)

    def examples(self, build: Builder) -> Examples:
        normalized = LayerNormParameters((2,))(build.input(2, 3, 8), build.weights(8), build.weights(8))
        yield fully_connected(normalized, build.weights(5, 8), build.weights(5))


class AffineIntoLayerNorm(Folding):
    """A scale and an offset after a layer norm join its own."""

    pattern = AffineOf(Op(Norm, "x", Rest(Const("own")), name="norm", result="y"), "f")

    def replace(self, x: Value, own: tuple[Value, ...], norm: Norm, y: Value, f: Affine) -> Value:
        require_floats(y, x, *own)
        normalized = tuple(length if axis in norm.axes else 1 for axis, length in enumerate(x.shape))
        room = raised(broadcast(*(value.shape for value in own)), x.rank) if own else normalized
        if not any(broadcast(shape, room, f.scale.shape, f.offset.shape) == shape for shape in (room, normalized)):
            raise Declined("the coefficients run along other axes than the norm's own")
        whole = Affine(*(value.array.astype(np.float64) for value in own)).then(f)
        scale, offset = np.broadcast_arrays(whole.scale, whole.offset)
        return norm(x, finite_constant(scale, x.dtype), _bias(offset, x))

    def examples(self, build: Builder) -> Examples:
        x = build.input(2, 3, 4)
        yield add(mul(LayerNormParameters((2,))(x), build.weights(4)), build.weights(4))
        yield mul(LayerNormParameters((2,))(x, build.weights(3, 1), build.weights(3, 1)), 2)


class PointwiseConvIntoFullyConnected(WeightFolding):
    """A 1x1 convolution before a flatten is part of the layer after it, if that takes hardly more weights."""

    pattern = (
        "FullyConnected(rows := Reshape(y := Conv(x, const(inner), maybe(const(early)), groups=1, strides=1, pads=0,"
        " layout='NCHW')), const(outer), maybe(const(late)), node=layer)"
    )

    def replace(
        self,
        x: Value,
        y: Value,
        rows: Value,
        inner: Value,
        early: Value | None,
        outer: Value,
        late: Value | None,
        layer: Parameters,
    ) -> Value:
        require_floats(rows, x, inner, early, outer, late)
        require(x.shape[2:] == y.shape[2:] and rows.shape[:-1] == x.shape[:1], "it is no 1x1 layer before a flatten")
        added = outer.size // inner.shape[0] * inner.shape[1] - outer.size - inner.size
        require(added <= FEW_ELEMENTS, "one layer would take more weights")
        mixing = _for_weights(outer.array.reshape(outer.shape[0], inner.shape[0], -1), inner.array)
        weights = (inner.array.reshape(inner.shape[:2]).T @ mixing).reshape(len(mixing), -1)
        check_no_underflow(weights, x.dtype, (1,))
        sums = (mixing.sum(2) @ early.array if early else np.zeros(len(mixing))) + (late.array if late else 0)
        return layer(reshape(x, [x.shape[0], weights.shape[1]]), finite_constant(weights, x.dtype), _bias(sums, x))

    def examples(self, build: Builder) -> Examples:
        hidden = conv(build.input(2, 3, 5), build.weights(4, 3, 1), build.weights(4))
        yield fully_connected(reshape(hidden, [2, 20]), build.weights(6, 20), build.weights(6))


class MergeLinearLayers(WeightFolding):
    """A pointwise layer straight after another layer is part of it, if that takes no more work."""

    _first = "(Conv | FullyConnected)(x, const(inner), maybe(const(early)), node=first)"
    pattern = f"(Conv | FullyConnected)({_first}, const(outer), maybe(const(late)), node=second)"

    def replace(
        self,
        x: Value,
        first: Parameters,
        inner: Value,
        early: Value | None,
        second: Parameters,
        outer: Value,
        late: Value | None,
    ) -> Value:
        require_floats(x, inner, early, outer, late)
        require(type(first) is type(second), "the layers are of different kinds")
        channels = inner.shape[0]
        if isinstance(first, ConvParameters) and isinstance(second, ConvParameters):
            require(first.groups == second.groups == 1 and first.layout is second.layout, "they have groups")
            pointwise = outer.size == outer.shape[0] * channels and max(second.strides) == 1 and not second.padded
            require(pointwise, "the second layer looks at more than one pixel")
        require(outer.shape[0] * inner.size // channels <= inner.size + outer.size, "one layer would take more work")
        mixing = _for_weights(outer.array.reshape(-1, channels), inner.array)
        weights = mixing @ inner.array.reshape(channels, -1)
        check_no_underflow(weights, x.dtype, (1,))
        sums = (mixing @ early.array if early else np.zeros(len(mixing))) + (late.array if late else 0)
        return first(x, finite_constant(weights.reshape(-1, *inner.shape[1:]), x.dtype), _bias(sums, x))

    def examples(self, build: Builder) -> Examples:
        hidden = conv(build.input(1, 3, 6, 6), build.weights(5, 3, 3, 3), build.weights(5), pads=1)
        yield conv(hidden, build.weights(4, 5, 1, 1))
        hidden = fully_connected(build.input(2, 4), build.weights(6, 4))
        yield fully_connected(hidden, build.weights(3, 6), build.weights(3))
