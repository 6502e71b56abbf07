"""Casts, and pairs of Quantize and Dequantize."""

from graphrewrite.core.builder import Builder
from graphrewrite.core.chains import Chain, Link, replayed
from graphrewrite.core.matcher import Examples, Matcher, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.patterns import Op
from graphrewrite.core.types import FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, DType, QType
from graphrewrite.matchers.analysis.affine import digits
from graphrewrite.ops.conversion import (
    CastParameters,
    DequantizeParameters,
    QuantizeParameters,
    ReinterpretParameters,
    cast,
    dequantize,
    quantize,
)
from graphrewrite.ops.movement import (
    Rearrangement,
    reshape,
    transpose,
)

_EXAMPLE = QType.of(INT8, 0.05, 3)


class RemoveNoopConversion(Matcher):
    """A cast or a requantization to the type that it was given does nothing."""

    group = "cleanup"
    pattern = "y := (Cast | Quantize | Reinterpret)(x)"

    def replace(self, x: Value, y: Value) -> Value:
        require(x.type == y.type, "the type changes")
        return x

    def examples(self, build: Builder) -> Examples:
        yield cast(build.input(2, 3), FLOAT32)
        yield quantize(build.input(2, 3, qtype=_EXAMPLE), _EXAMPLE)


def _holds(wide: DType, narrow: DType) -> bool:
    """Whether every number of the narrow type is one of the wide type."""
    if narrow.is_float:
        return wide.is_float and wide.bits >= narrow.bits
    if wide.is_float:
        return bool(max(-narrow.min, narrow.max) <= 2 ** digits(wide))
    return wide.is_integer and wide.min <= narrow.min and narrow.max <= wide.max


class MergeCasts(Matcher):
    """A cast that loses nothing makes no difference to the next one."""

    group = "cleanup"
    pattern = "y := Cast(Cast(x, node=inner, shared=True), node=outer)"

    def replace(self, x: Value, inner: CastParameters, outer: CastParameters, y: Value) -> Value:
        require(_holds(inner.dtype, x.dtype), f"{inner.dtype} doesn't hold every {x.dtype}")
        wraps = inner.dtype.is_float and not x.dtype.is_float and outer.dtype.is_integer
        require(not wraps or _holds(outer.dtype, x.dtype), "floats and integers overflow in different ways")
        return x if x.type == y.type else outer(x)

    def examples(self, build: Builder) -> Examples:
        yield cast(cast(build.input(2, 3), FLOAT64), FLOAT32)
        yield cast(cast(build.input(2, 3, dtype=FLOAT16), FLOAT32), FLOAT64)
        yield cast(cast(build.input(2, 3, dtype=INT16), INT32), FLOAT32)


class MergeReinterpretations(Matcher):
    """Of two quantizations that are given to the same integers, the last one counts."""

    group = "cleanup"
    pattern = "Reinterpret(Reinterpret(x, shared=True), node=outer)"

    def replace(self, x: Value, outer: Parameters) -> Value:
        return outer(x)

    def examples(self, build: Builder) -> Examples:
        yield ReinterpretParameters(_EXAMPLE)(ReinterpretParameters(None)(build.input(2, 3, qtype=_EXAMPLE)))


class RemoveDequantizeQuantize(Matcher):
    """Integers that are dequantized, perhaps rearranged, and quantized as before are the same integers."""

    group = "cleanup"
    pattern = Op(
        QuantizeParameters,
        Chain(Rearrangement, Op(DequantizeParameters, "x", result="reals", shared=True), "between", most=3),
        result="y",
    )

    def replace(self, x: Value, reals: Value, between: tuple[Link, ...], y: Value) -> Value:
        require(x.qtype == y.qtype, "the quantization changes")
        require(x.dtype.bits <= 16 and reals.dtype.bits >= 32, f"{reals.dtype} would round some of the steps")
        require(not (between and x.per_channel), "there is a scale for each channel")
        # ONNX Runtime runs the layers on both sides in floats unless a Dequantize directly follows each int8 Quantize.
        parts = between and x.dtype is INT8 and isinstance(x.node, QuantizeParameters)
        require(not (parts and self.needs.dispatches), "it would part a Quantize from its Dequantize")
        return replayed(between, x)

    def examples(self, build: Builder) -> Examples:
        reals = dequantize(build.input(2, 3, 4, qtype=_EXAMPLE))
        yield quantize(reals, _EXAMPLE, ties_to_even=True)
        yield quantize(reshape(transpose(reals, [0, 2, 1]), [-1]), _EXAMPLE)
