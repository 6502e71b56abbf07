"""Turns simulated quantization, Dequantize -> float operator -> Quantize, into integer operators.

Conversions move towards each other across operators that only select elements, until they meet, or until one
operator that computes is left between them. Only a Quantize with `ties_to_even`, as ONNX's is, simulates an integer
layer. A float layer between TFLite's conversions, or between the quantizer's, is meant to stay float.
"""

from collections.abc import Sequence

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Examples, Faithfulness, Matcher, declining, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.notation import analysis
from graphrewrite.core.patterns import Op, Rest
from graphrewrite.core.types import INT8, INT16, INT32, UINT8, Array, QType
from graphrewrite.matchers.analysis.integer_forms import (
    fixed_output,
    integer_form,
    qtype_of,
    quantized_constant,
    real_bounds,
    requantized,
    signed,
)
from graphrewrite.matchers.building import folded
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import ClipParameters, HardSwishParameters, SigmoidParameters, Squashing, clip, relu
from graphrewrite.ops.arithmetic import Arithmetic, Binary
from graphrewrite.ops.binary import add, mul
from graphrewrite.ops.conversion import DequantizeParameters, QuantizeParameters, dequantize, quantize
from graphrewrite.ops.convolution import conv
from graphrewrite.ops.linear import fully_connected, matmul
from graphrewrite.ops.movement import Movement, PadParameters, concat, pad, reshape, split, transpose
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters, pool
from graphrewrite.ops.reduction import mean
from graphrewrite.ops.softmax import softmax

_FINE, _COARSE, _UNSIGNED = QType.of(INT8, 0.02, -7), QType.of(INT8, 0.3, 5), QType.of(UINT8, 0.05, 120)
_DEQUANTIZED = Op(DequantizeParameters, shared=True)


@analysis
def integers(graph: NNGraph, value: Value) -> Value:
    """The signed integers behind a dequantized value. Any other value stays as it is."""
    if not isinstance(value.node, DequantizeParameters):
        return value
    (x,) = graph.operands(value.node)
    require(x.data is not None or qtype_of(x).axis is None, "an activation has a scale for each channel")
    return requantized(x, signed(qtype_of(x)))


def _simulated(x: Value, qtype: QType) -> Value:
    return quantize(x, qtype, ties_to_even=True)


class DequantizeSigned(Matcher):
    """A uint8 tensor that is only made to be dequantized is made as int8, which the integer kernels take."""

    group = "integer"
    pattern = "Dequantize(Quantize(x, node=rounding, shared=True), node=undoing)"

    def replace(self, x: Value, rounding: QuantizeParameters, undoing: DequantizeParameters) -> Value:
        require(rounding.qtype.dtype is UINT8, "it is not made as uint8")
        qtype = signed(rounding.qtype)
        return undoing(x if x.qtype == qtype else rounding.but(qtype=qtype)(x))

    def examples(self, build: Builder) -> Examples:
        yield dequantize(quantize(build.input(2, 5), _UNSIGNED))
        yield dequantize(quantize(build.input(2, 5, qtype=signed(_UNSIGNED)), _UNSIGNED))


class CancelSignChanges(Matcher):
    """From int8 to the uint8 with the same real numbers and back, or the other way round, is no change."""

    group = "integer"
    pattern = "Quantize(Quantize(x, node=there, shared=True), node=back)"

    def replace(self, x: Value, there: QuantizeParameters, back: QuantizeParameters) -> Value:
        require(x.qtype == back.qtype and signed(there.qtype) == signed(back.qtype), "the real numbers change")
        return x

    def examples(self, build: Builder) -> Examples:
        yield quantize(quantize(build.input(2, 5, qtype=_UNSIGNED), signed(_UNSIGNED)), _UNSIGNED)


class DequantizeLate(Matcher):
    """An operator that only selects elements, such as a reshape, a max pool or a ReLU, works on the integers."""

    group = "integer"
    pattern = Op(Parameters, _DEQUANTIZED, Rest(), name="node", where=lambda node: node.selects)

    def replace(self, graph: NNGraph, node: Parameters) -> Sequence[Value]:
        operands = graph.operands(node)
        reals = [value for value in operands if value.dtype.is_float]
        require(all(isinstance(value.node, DequantizeParameters) for value in reals), "an operand is not quantized")
        stored = {value: integers(graph, value) for value in reals}
        qtype = qtype_of(stored[reals[0]])
        require(all(value.qtype == qtype for value in stored.values()), "its operands are quantized differently")
        require(isinstance(node, Movement) or qtype.axis is None, "its operand has a scale for each channel")
        require(_holds_settings(qtype, node), "its bounds or its padding lie between two steps")
        with declining():
            results = node.apply(*(stored.get(value, value) for value in operands))
        return [DequantizeParameters(reals[0].dtype)(value) if value.qtype else value for value in results]

    def examples(self, build: Builder) -> Examples:
        x = dequantize(build.input(1, 4, 6, 6, qtype=_FINE))
        yield pool(MaxPoolParameters, relu(x), 2)
        yield split(pad(concat([x, x], 1), [(0, 0), (1, 1), (0, 0), (0, 0)]), 2, [2, 4])
        yield reshape(dequantize(build.input(2, 6, qtype=_UNSIGNED)), [-1])
        yield transpose(dequantize(build.weights(5, 3, qtype=QType.of(INT8, [0.1, 0.2, 0.3], axis=1))), [1, 0])


class QuantizeEarly(Matcher):
    """Values are quantized before an operator that only selects elements."""

    group = "integer"
    faithfulness = Faithfulness.ONE_STEP
    pattern = "Quantize(y := used_only_by(Layer(*xs, selects=True, node=node, results=ys), Quantize), node=rounding)"

    def replace(
        self, node: Parameters, xs: tuple[Value, ...], y: Value, ys: tuple[Value, ...], rounding: QuantizeParameters
    ) -> Value:
        require(y.dtype.is_float, "it computes on integers already")
        qtype = signed(rounding.qtype)
        require(qtype.axis is None, "the result has a scale for each channel")
        require(len(ys) == 1, "it has several results")
        early = rounding.but(qtype=qtype)
        operands = [folded(early, value) if value.dtype.is_float else value for value in xs]
        return requantized(node(*operands), rounding.qtype)

    def examples(self, build: Builder) -> Examples:
        x = build.input(1, 4, 6, 6)
        yield quantize(pool(MaxPoolParameters, clip(x, -1, 1.5), 2), _FINE)
        yield quantize(relu(x), QType.of(UINT8, 0.02))
        yield quantize(concat([x, build.weights(1, 4, 6, 6)], 1), _FINE, ties_to_even=True)


class Requantize(Matcher):
    """Dequantizing and quantizing again is one change of scale, in integers."""

    group = "integer"
    faithfulness = Faithfulness.ONE_STEP
    pattern = "Quantize(Dequantize(x, shared=True), node=rounding, ties_to_even=True)"

    def replace(self, x: Value, rounding: QuantizeParameters) -> Value:
        source, target = qtype_of(x), rounding.qtype
        if source != target and x.data is None:
            require(source.axis is None and target.axis is None, "there is a scale for each channel")
            require({source.dtype, target.dtype} <= {INT8, UINT8, INT16}, "only 8 and 16 bits can be rescaled")
            require(source.scale < 2**14 * target.scale, "the scales are too far apart")
        return requantized(x, target)

    def examples(self, build: Builder) -> Examples:
        for qtype in (_FINE, _COARSE, _UNSIGNED):
            yield _simulated(dequantize(build.input(3, 5, qtype=_FINE)), qtype)


class IntegerOperator(Matcher):
    """An operator with dequantized operands and a quantized result computes on the integers."""

    group = "integer"
    faithfulness = Faithfulness.ONE_STEP
    pattern = (
        "Quantize(y := used_only_by(Arithmetic(*(xs := integers(_)), selects=False, node=node), Quantize),"
        " node=rounding, ties_to_even=True)"
    )

    def replace(self, node: Arithmetic, xs: tuple[Value, ...], y: Value, rounding: QuantizeParameters) -> Value:
        require(y.dtype.is_float, "it computes on integers already")
        return _in_integers(node, xs, rounding.qtype)

    def examples(self, build: Builder) -> Examples:
        x, unsigned = (dequantize(build.input(1, 3, 6, 6, qtype=qtype)) for qtype in (_FINE, _UNSIGNED))
        filters = dequantize(build.weights(2, 3, 3, 3, qtype=QType.of(INT8, [0.01, 0.002], axis=0)))
        yield _simulated(conv(x, filters, build.weights(2), pads=1), _COARSE)
        yield _simulated(conv(unsigned, filters), QType.of(UINT8, 0.3, 100))
        yield _simulated(fully_connected(x, dequantize(build.weights(4, 6, qtype=QType.of(UINT8, 0.01, 100)))), _COARSE)
        for result in (add(x, unsigned), mul(x, 0.7), HardSwishParameters()(x), SigmoidParameters()(x), mean(x, [2])):
            yield _simulated(result, _FINE)
        for kernel in (2, x.shape[2:]):
            yield _simulated(pool(AveragePoolParameters, unsigned, kernel), _FINE)
        yield _simulated(matmul(x, unsigned), _COARSE)
        for step in (1 / 255, 1e-3):
            yield _simulated(softmax(x), QType.of(INT8, step, -128))


def _in_integers(node: Arithmetic, operands: Sequence[Value], wanted: QType) -> Value:
    qtype = signed(wanted)
    precise = isinstance(node, Squashing) and qtype.nearest
    require(
        precise or not (qtype.dtype is INT16 and fixed_output(node, INT16)), "its 16-bit form is coarser than one step"
    )
    require(any(value.qtype and value.data is None for value in operands), "no activation is quantized")
    if isinstance(node, Weighted):
        result = integer_form(node, operands, qtype)
        if len(operands) == 3 and operands[2].dtype is not INT32:
            unit = qtype_of(operands[0]).scale * max(qtype_of(operands[1]).scales)
            require(unit <= qtype.scale, "rounding its bias could move a result by more than one step")
    else:
        result = integer_form(node, _with_constants_rounded(node, operands, qtype), qtype)
    return requantized(result, wanted)


def _with_constants_rounded(node: Arithmetic, operands: Sequence[Value], qtype: QType) -> Sequence[Value]:
    """The operands with a float constant quantized, if that moves no result by more than half of a step."""
    if not isinstance(node, Binary) or all(value.qtype or value.data is None for value in operands):
        return operands

    def at_extremes(values: Sequence[Value]) -> Array:
        columns = [
            real_bounds(qtype_of(value))[:, None] if original.qtype else value.type.real(value.array).ravel()
            for original, value in zip(operands, values, strict=True)
        ]
        return node.compute(*columns)

    # Any error tips a share of the results, so a layer that rounds to the nearest spends 16 bits to avoid it.
    for dtype in (qtype.dtype, INT16) if qtype.nearest else (qtype.dtype,):
        rounded = [x if x.qtype else quantized_constant(x.array, dtype, qtype.nearest) for x in operands]
        error = np.abs(at_extremes(operands) - at_extremes(rounded)).max(initial=0)
        if error <= qtype.scale / 2**15:
            break
    require(error <= qtype.scale / 2, "its constant needs more bits than its other operand has")
    return rounded


def _holds_settings(qtype: QType, node: Parameters) -> bool:
    """Whether the real numbers that a clip or a pad can put into its result are on the grid."""
    if isinstance(node, ClipParameters):
        reals = node.compute(real_bounds(qtype))
    elif isinstance(node, PadParameters):
        reals = np.array(node.value, np.float32)
    else:
        return True
    return np.array_equal(qtype.dequantize(qtype.quantize(reals)), reals)
