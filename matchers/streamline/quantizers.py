"""Each quantizer splits into the choice of an integer, and the scale that this integer stands for."""

import math

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, require
from graphrewrite.core.node import Value
from graphrewrite.core.patterns import Op
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import BIPOLAR, FLOAT32, INT8, Array, DType
from graphrewrite.matchers.analysis.ranges import Range, narrow_constant
from graphrewrite.matchers.analysis.scaled import Scaled, example
from graphrewrite.matchers.analysis.staircases import Channels, thresholds_of
from graphrewrite.ops.activation import ClipParameters, relu
from graphrewrite.ops.binary import add, div
from graphrewrite.ops.broadcasting import at_rank, compact
from graphrewrite.ops.conversion import cast
from graphrewrite.ops.qonnx import (
    BipolarQuantParameters,
    IntQuantParameters,
    Quantizer,
    RequantParameters,
    ScaledParameters,
    ThresholdParameters,
    TruncParameters,
    int_quant,
    scaled,
)

MAX_THRESHOLD_BITS = 10
"""The widest quantizer that becomes thresholds. A wider one divides and rounds, since its table would be huge."""
MAX_REQUANT_BITS = 16
"""The widest that does so on integers. Beyond it, float32's own rounding decides the last bits."""
_MOST_TIE_BITS = 12
"""With more bits after the point, float32 can't tell a tie from its neighbours, so ties go up, which is cheaper."""
_NUDGES = {"ROUND": (0, 0), "HALF_UP": (0, 0), "HALF_DOWN": (0, -1)}
_NUDGES |= {"FLOOR": (-1, 0), "DOWN": (-1, 0), "CEIL": (1, -1), "UP": (1, -1)}
"""The half steps and the units that turn a rounding with ties up into this one, for numbers that aren't negative."""


class SplitsQuantizer(Matcher):
    group = "streamline"
    faithfulness = Faithfulness.ROUNDING


def _standing_for(quantizer: Quantizer, codes: Value) -> Value:
    return scaled(codes, quantizer.step, 0 - quantizer.code_of_zero * quantizer.step)


def _counted(node: ThresholdParameters, x: Value, table: Value) -> Value:
    return node.but(dtype=node.least_type(table.shape[1]))(x, table)


class QuantizeWeights(SplitsQuantizer):
    """Quantized constants become integers of their least width, with a scale."""

    pattern = "Quantizer(const(weights), node=quantizer)"

    def replace(self, quantizer: Quantizer, weights: Value) -> Value:
        with np.errstate(all="ignore"):
            codes = quantizer.codes(weights.array)
        require(np.isfinite(codes).all(), "the weights are not finite")
        return _standing_for(quantizer, narrow_constant(codes))

    def examples(self, build: Builder) -> Examples:
        yield add(build.input(3, 4), int_quant(build.weights(3, 4), 3, build.positive(3, 1).array / 4, 1, narrow=True))
        yield add(build.input(3, 4), BipolarQuantParameters(np.array(0.5))(build.weights(3, 4)))


class QuantizerToThresholds(SplitsQuantizer):
    """A quantizer counts the thresholds that x reaches. They are exact at ties, in every rounding mode."""

    pattern = "Quantizer(x, node=quantizer)"

    def replace(self, graph: NNGraph, quantizer: Quantizer, x: Value) -> Value:
        require(x.data is None and x.size, "it quantizes a constant")
        quantizer = quantizer.but(**{name: compact(array) for name, array in quantizer.arrays.items()})
        low, high = quantizer.limits or _codes_reached(graph, quantizer, x)
        require(0 < high - low < 2**MAX_THRESHOLD_BITS, f"it has one code, or more than {MAX_THRESHOLD_BITS} bits")
        channels = Channels.of(x, [array.shape for array in quantizer.arrays.values()])
        step = 2 if quantizer.bipolar else 1
        x, table = thresholds_of(graph, x, channels, quantizer.codes, np.arange(low + step, high + 1))
        return _standing_for(quantizer, _counted(ThresholdParameters(channels.axis, step, low), x, table))

    def examples(self, build: Builder) -> Examples:
        yield int_quant(build.input(1, 3, 4), 3, build.positive(3, 1).array, 1, signed=False)
        yield int_quant(build.input(1, 3, 4), 3, build.weights(3, 1).array, 1)
        yield int_quant(example(build, 2, 5), 4, 0.6, rounding="HALF_UP")
        yield BipolarQuantParameters(np.array(0.5))(build.input(2, 5))
        yield TruncParameters(np.array(0.3), np.array(0), 2, rounding="FLOOR", input_bits=4)(example(build, 2, 5))


def _codes_reached(graph: NNGraph, quantizer: Quantizer, real: Value) -> Range:
    require(isinstance(real.node, ScaledParameters), "it doesn't clip, and its operand has no known range")
    x = Scaled.of(graph, real)
    ends = [
        quantizer.codes(x.scale.astype(np.float32) * np.float32(end) + x.offset.astype(np.float32)) for end in x.range
    ]
    require(np.isfinite(ends).all(), "its codes are not finite")
    return Range.of(np.stack(ends))


class WideQuantizerOnIntegers(SplitsQuantizer):
    """A quantizer with too many steps for thresholds multiplies scaled integers, and shifts them."""

    pattern = "IntQuant(y, node=quantizer)"

    def replace(self, graph: NNGraph, quantizer: IntQuantParameters, y: Value) -> Value:
        require(MAX_THRESHOLD_BITS < quantizer.bits <= MAX_REQUANT_BITS, "it is not that wide, or wider still")
        clipping, real = (
            (y.node, graph.operands(y.node)[0]) if isinstance(y.node, ClipParameters) else (ClipParameters(), y)
        )
        require(isinstance(real.node, ScaledParameters), "its operand is no scaled integer")
        ends = [quantizer.codes(clipping.compute(np.array(end, np.float32))) for end in (-math.inf, math.inf)]
        require(all(end.min() == end.max() for end in ends), "its operand is clipped to other codes in each channel")
        low, high = limits = Range.of(np.stack(ends))
        require(low >= 0 or quantizer.rounding in ("ROUND", "FLOOR", "CEIL"), "its rounding depends on the sign")
        x = Scaled.of(graph, real)
        scale, zero = (compact(at_rank(array, x.rank)) for array in (quantizer.scale, quantizer.zero_point))
        shift, factor, term = _as_fractions(x.range, x.scale / scale, x.offset / scale + zero)
        halves, units = _NUDGES[quantizer.rounding]
        even = quantizer.rounding == "ROUND" and shift <= _MOST_TIE_BITS
        term = term + halves * (1 << shift >> 1) + units
        constants = (constant(array, Range.of(array).dtype) for array in (factor, term))
        return _standing_for(
            quantizer, RequantParameters(shift, low, high, even, dtype=limits.dtype)(x.integers, *constants)
        )

    def examples(self, build: Builder) -> Examples:
        yield int_quant(scaled(build.input(2, 5, dtype=INT8), 2.5, 4), 12, 1.0)
        yield int_quant(relu(scaled(build.input(2, 5, dtype=INT8), 0.375)), 16, 0.25, 3, rounding="FLOOR")


def _as_fractions(x: Range, scale: Array, offset: Array) -> tuple[int, Array, Array]:
    """A shift, and the scale and the offset times two to its power, as integers whose results fit 62 bits."""
    reach, greatest = max(-x.low, x.high, 1), float(np.abs(scale).max())
    require(np.isfinite(scale + offset).all(), "its scale is zero")
    shift = min(60 - math.frexp(reach * greatest + np.abs(offset).max() + 2**17)[1], 31 - math.frexp(greatest)[1])
    require(shift >= reach.bit_length() + 6, "its integers are too wide for its scale")
    factor, term = (np.asarray(np.rint(np.ldexp(array, shift)), np.int64) for array in (scale, offset))
    used = int(np.bitwise_or.reduce(np.ravel(factor | term))) | 1 << (shift - 1)
    zeros = (used & -used).bit_length() - 1
    return shift - zeros, factor >> zeros, term >> zeros


class WideQuantizerToCast(SplitsQuantizer):
    """Any other wide quantizer rounds to whole numbers, which are then cast."""

    pattern = "not_used_by(IntQuant(x, node=quantizer), Cast)"

    def replace(self, quantizer: IntQuantParameters, x: Value) -> Value:
        require(x.data is None and MAX_THRESHOLD_BITS < quantizer.bits <= 24, "it is not that wide, or wider still")
        steps = add(div(x, quantizer.scale), quantizer.zero_point)
        whole = quantizer.but(scale=1.0, zero_point=0.0)(steps)
        return _standing_for(quantizer, cast(whole, DType.integer(quantizer.bits, quantizer.signed)))

    def examples(self, build: Builder) -> Examples:
        yield int_quant(build.input(2, 5), 16, 0.001, 3)


class ThresholdsToIntegers(SplitsQuantizer):
    """Thresholds with a float result give an integer of its least width instead."""

    pattern = Op(ThresholdParameters, "x", "table", name="node", where=lambda node: node.dtype is FLOAT32)

    def replace(self, node: ThresholdParameters, x: Value, table: Value) -> Value:
        dtype = node.least_type(table.shape[1])
        if dtype is BIPOLAR or (dtype.is_integer and node.scale == 1):
            return scaled(_counted(node, x, table))
        return scaled(_counted(node.but(scale=1, bias=0), x, table), node.scale, node.bias)

    def examples(self, build: Builder) -> Examples:
        yield ThresholdParameters(1, 2.0, -1.0)(build.input(2, 3), build.weights(3, 1))
        yield ThresholdParameters(1, 0.5, 0.25)(build.input(2, 3), build.weights(3, 5))
