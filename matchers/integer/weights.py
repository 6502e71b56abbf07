"""Gathers what belongs to a layer with dequantized weights, so that one integer operator can stand for it."""

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import AnyOf, Const, Maybe, Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, INT8, INT32, Array, QType
from graphrewrite.matchers.analysis.affine import Affine, AffineOf, by_channel, finite_constant
from graphrewrite.matchers.analysis.integer_forms import centred_weights, qtype_of
from graphrewrite.matchers.bases import batch_norm
from graphrewrite.matchers.building import as_depthwise, transposed
from graphrewrite.ops.accumulation import Accumulating, Weighted
from graphrewrite.ops.binary import AddParameters, add, mul
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters, dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters, fully_connected, matmul
from graphrewrite.ops.normalization import BatchNormParameters

_WEIGHTS = Op(DequantizeParameters, Const("weights"), name="undoing", shared=True)
_BIAS = AnyOf(Const("bias"), Op(DequantizeParameters, Const("bias"), shared=True))
_LAYER = Op(Weighted, "x", _WEIGHTS, Maybe(_BIAS), name="layer", result="y")


class DequantizedMatMulToFullyConnected(Matcher):
    """A product with a dequantized constant matrix is a fully connected layer."""

    group = "integer"
    faithfulness = Faithfulness.ROUNDING
    pattern = Op(MatMulParameters, "x", _WEIGHTS, name="product")

    def replace(self, x: Value, weights: Value, undoing: DequantizeParameters, product: MatMulParameters) -> Value:
        require(weights.rank == 2, "the constant is a stack of matrices")
        return FullyConnectedParameters(dtype=product.dtype)(x, undoing(transposed(weights, (1, 0))))

    def examples(self, build: Builder) -> Examples:
        yield matmul(build.input(2, 6), dequantize(build.weights(6, 3, qtype=QType.of(INT8, [0.1, 0.2, 0.3], axis=1))))


class AffineIntoDequantizedLayer(Matcher):
    """A batch norm or an external bias goes into the scales and the bias of a layer with dequantized weights."""

    group = "integer"
    faithfulness = Faithfulness.ROUNDING
    pattern = AnyOf(
        AffineOf(_LAYER, "f"),
        Op(AddParameters, _LAYER, Op(DequantizeParameters, Const("term"), shared=True), result="total"),
    )

    def replace(
        self,
        x: Value,
        weights: Value,
        undoing: DequantizeParameters,
        bias: Value | None,
        layer: Accumulating,
        y: Value,
        f: Affine | None,
        term: Value,
        total: Value,
    ) -> Value:
        if f is None:
            require(total.type == y.type, "the constant stretches the result")
            f = Affine(offset=term.type.real(term.array))
        scale, offset = (by_channel(part, y.shape, layer.channel_axis(y.rank)) for part in (f.scale, f.offset))
        offset = offset + scale * bias.type.real(bias.array) if bias else offset
        return layer(x, undoing(_scaled(weights, scale) if f.scales else weights), finite_constant(offset, y.dtype))

    def examples(self, build: Builder) -> Examples:
        x, qtype = build.input(1, 4, 6, 6), QType.of(INT8, 0.01)
        yield batch_norm(build, conv(x, dequantize(constant(np.full((3, 4, 1, 1), 9), qtype=qtype)), build.weights(3)))
        dense = fully_connected(x, dequantize(build.weights(5, 6, qtype=qtype)))
        yield add(dense, dequantize(build.weights(5, qtype=QType.of(INT32, 1e-4))))
        yield mul(dense, build.positive(5))


class DequantizedAffineToDepthwise(Matcher):
    """A batch norm between a Dequantize and a Quantize is a depthwise layer with dequantized weights."""

    group = "integer"
    faithfulness = Faithfulness.ONE_STEP
    pattern = (
        "Quantize((BatchNorm | Affine)(x := Dequantize(q, shared=True), *through(Dequantize(given, shared=True)),"
        " node=norm), node=rounding, ties_to_even=True)"
    )

    def replace(
        self, norm: Parameters, x: Value, q: Value, given: tuple[Value, ...], rounding: QuantizeParameters
    ) -> Value:
        require(qtype_of(q).axis is None and x.dtype is FLOAT32, "its operand is not plainly quantized")
        require(all(value.data is not None for value in given), "its coefficients are not constant")
        scale, offset, *moments = (value.type.real(value.array) for value in given)
        if isinstance(norm, BatchNormParameters):
            require((moments[1] + norm.epsilon > 0).all(), "a variance is negative")
            scale = scale / np.sqrt(moments[1] + norm.epsilon)
            scale, offset = (
                a.reshape(-1, *[1] * (x.rank - 1 - norm.axis)) for a in (scale, offset - moments[0] * scale)
            )
        require(np.isfinite(scale).all() and np.isfinite(offset).all(), "a coefficient is not finite")
        return rounding(as_depthwise(norm, x, scale, offset, _exactly_dequantized))

    def examples(self, build: Builder) -> Examples:
        qtype = QType.of(INT8, 0.05, 3)
        yield quantize(batch_norm(build, dequantize(build.input(1, 3, 6, 6, qtype=qtype))), qtype, ties_to_even=True)


def _exactly_dequantized(factors: Array) -> Value:
    """Each factor as the weight 127 or -127 under its own scale, which makes the bias's steps as fine as can be."""
    ones = constant(np.full(factors.shape, INT8.max), qtype=QType.of(INT8, 1 / INT8.max))
    return dequantize(_scaled(ones, factors.ravel()))


def _scaled(weights: Value, factors: Array) -> Value:
    """The sign of each filter's factor goes into its integers, and the size into its scale."""
    weights = centred_weights(weights)
    grid = qtype_of(weights)
    require(not any(grid.zero_points), "the weights have a zero point")
    integers = weights.array * np.sign(factors).reshape(-1, *[1] * (weights.rank - 1))
    scales = np.where(factors, np.abs(factors), 1) * grid.scales
    require(((scales > 1e-30) & (scales < 1e30)).all(), "a factor is too small or too large")
    require(integers.max(initial=0) <= grid.dtype.max, f"a negated weight would be outside {grid.dtype}")
    return constant(integers, qtype=QType.of(grid.dtype, scales, axis=0))
