"""The integer form of each operator, for the `integer` rules and for the quantizer."""

import math
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from graphrewrite.core.dimensions import as_usual
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import INT8, INT16, INT32, INT64, UINT8, Array, DType, QType
from graphrewrite.ops.accumulation import Weighted
from graphrewrite.ops.activation import (
    GeluParameters,
    HardSwishParameters,
    LeakyReluParameters,
    SigmoidParameters,
    relu,
)
from graphrewrite.ops.arithmetic import Arithmetic, Binary, Unary
from graphrewrite.ops.binary import (
    AddParameters,
    MulParameters,
    PreluParameters,
    SubParameters,
)
from graphrewrite.ops.conversion import quantize
from graphrewrite.ops.convolution import Convolution, ConvParameters
from graphrewrite.ops.linear import FullyConnectedParameters, MatMulParameters
from graphrewrite.ops.pooling import AveragePoolParameters
from graphrewrite.ops.reduction import (
    ReduceMeanParameters,
    ReduceSumParameters,
)
from graphrewrite.ops.resize import ResizeParameters
from graphrewrite.ops.sigmoids import FINEST_STEP, UNIT_16
from graphrewrite.ops.softmax import SoftmaxParameters

_SUM_HEADROOM_BITS = {INT8: 20, INT16: 15}
_GELU_BY_TANH = math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)
_GELU_FITTED = 1.6003, 0.06942
"""These come within 0.0003 of the exact GELU."""


def fixed_output(node: Parameters, dtype: DType) -> QType | None:
    """The quantization that TFLite prescribes for a function with a bounded result."""
    return node.fixed_outputs.get(dtype) if isinstance(node, Arithmetic) else None


def signed(qtype: QType) -> QType:
    """The int8 quantization that holds the same real numbers as a uint8 one. Any other stays as it is."""
    if qtype.dtype is not UINT8:
        return qtype
    return QType.of(INT8, qtype.scales, np.subtract(qtype.zero_points, 128), qtype.axis, qtype.nearest)


def requantized(x: Value, qtype: QType) -> Value:
    """x, real or integer, in this quantization, with no node where none is needed."""
    if x.qtype == qtype:
        return x
    if x.data is not None:
        return constant(qtype.quantize(x.type.real(x.data)), qtype=qtype)
    return quantize(x, qtype)


def covering(low: float, high: float, dtype: DType) -> QType:
    """The finest quantization that holds a range and zero. int16 has no zero point."""
    low, high = min(low, 0.0), max(high, 0.0)
    span = 2 * max(-low, high) if dtype is INT16 else high - low
    scale = (span if span > 1e-30 else 1.0) / (2 * dtype.max if dtype is INT16 else dtype.max - dtype.min)
    return QType.of(dtype, scale, 0 if dtype is INT16 else dtype.min + round(-low / scale))


def binary_steps(reach: float) -> QType:
    """The finest int16 quantization with a power of two as its scale that goes this far, but for its last step."""
    return QType.of(INT16, 2.0 ** (math.ceil(math.log2(max(reach, 2**-40) if reach else 1)) - 15))


def standing_for(node: Parameters, y: Value) -> Value:
    """The last of several drafts that do a layer's work, with that layer's name."""
    return y.node.but(name=node.name, origin=node.origin)(*y.draft.operands) if y.draft else y


def real_bounds(qtype: QType) -> Array:
    """The least and the greatest real number that it holds."""
    return qtype.dequantize(np.array([qtype.dtype.min, qtype.dtype.max]))


def quantized_constant(reals: Array, dtype: DType, keep_ties: bool = False) -> Value:
    """With `keep_ties`, the step is a power of two if one holds the constant exactly."""
    require(np.isfinite(reals).all(), "a constant is not finite")
    qtype = covering(float(reals.min(initial=0)), float(reals.max(initial=0)), dtype)
    if keep_ties:
        binary = QType.of(dtype, 2.0 ** np.frexp(max(np.abs(reals).max(initial=0) / dtype.max, 1e-30))[1])
        qtype = binary if np.array_equal(binary.dequantize(binary.quantize(reals)), reals) else qtype
    return constant(qtype.quantize(reals), qtype=qtype)


def integer_form(node: Parameters, operands: Sequence[Value], qtype: QType) -> Value:
    """What computes a node's result in this quantization from quantized operands. Raises Declined with the reason.

    Only a bias may still be a float constant.
    """
    require(qtype.dtype in _SUM_HEADROOM_BITS, f"integer layers compute in int8 or int16, not in {qtype.dtype}")
    data = operands[:1] if isinstance(node, Weighted) else operands
    if qtype.nearest and isinstance(node, Binary):  # Only TFLite needs a constant to be as wide as the rest.
        data = [x for x in data if x.data is None or qtype_of(x).axis is not None or x.dtype is not INT16]
    for each in (qtype, *map(qtype_of, data)):
        require(each.dtype is qtype.dtype, "its operands and its result differ in width")
        require(each.axis is None, "an activation has a scale for each channel")
        require(each.dtype is INT8 or not each.zero_point, "int16 can't have a zero point")
    return _form(node, qtype, *operands)


def qtype_of(value: Value) -> QType:
    if value.qtype is None:
        raise Declined("an operand is not quantized")
    return value.qtype


@singledispatch
def _form(node: Parameters, qtype: QType, *operands: Value) -> Value:
    raise Declined(f"{node.kind} has no integer form")


@_form.register(Convolution)
@_form.register(FullyConnectedParameters)
def _weighted(node: Arithmetic, qtype: QType, x: Value, weights: Value, bias: Value | None = None) -> Value:
    require(weights.data is not None and (bias is None or bias.data is not None), "its weights are not constant")
    weights = centred_weights(weights)
    if bias and qtype.nearest:
        weights = _fine_enough_for(bias, x, weights)
    grid = qtype_of(weights)
    units = qtype_of(x).scale * np.array(grid.scales)
    require(units.min() > 1e-37, "its scales are too small")
    offsets = np.zeros(weights.shape[0]) if bias is None else np.rint(_exact_reals(bias) / units)
    steps = weights.array.reshape(len(offsets), -1) - np.array(grid.zero_points, np.int16)[:, None]
    largest = np.abs(steps).sum(1) * 2.0**qtype.dtype.bits + np.abs(offsets)
    _require_room(largest, units / qtype.scale, qtype)
    bias_qtype = QType.of(INT64 if qtype.dtype is INT16 else INT32, units, axis=0)
    return node.but(qtype=qtype)(x, weights, constant(offsets, qtype=bias_qtype, name=bias.node.name if bias else ""))


def _fine_enough_for(bias: Value, x: Value, weights: Value) -> Value:
    """The same real weights, on steps as fine as int8 allows if the bias lies between two sums.

    The bias is rounded to the steps of the sums. Narrow weights make those coarse enough to tip many results.
    """
    grid = qtype_of(weights)
    offsets = _exact_reals(bias) / (qtype_of(x).scale * np.array(grid.scales))
    gain = 2**7 >> max(int(weights.array.max(initial=1)), ~int(weights.array.min(initial=0))).bit_length()
    if gain == 1 or any(grid.zero_points) or np.allclose(offsets, np.rint(offsets), rtol=1e-6, atol=1e-3):
        return weights
    finer = QType.of(INT8, np.divide(grid.scales, gain), 0, grid.axis)
    return constant(weights.array.astype(np.int16) * gain, qtype=finer, name=weights.node.name)


def centred_weights(weights: Value) -> Value:
    """The same real weights as signed integers, with no zero point if they fit so."""
    grid = qtype_of(weights)
    require(grid.axis in (None, 0), "its weights' scales don't run along the output channels")
    require(grid.dtype.bits <= 8, "its weights have more than 8 bits")
    if grid.dtype.signed and not any(grid.zero_points):
        return weights
    steps = weights.array - grid.arrays(weights.rank)[1]
    if steps.min(initial=0) >= INT8.min and steps.max(initial=0) <= INT8.max:
        return constant(steps, qtype=QType.of(INT8, grid.scales, 0, grid.axis))
    require(grid.axis is None, "its weights have a zero point for each channel")
    return requantized(weights, signed(grid))


def _exact_reals(bias: Value) -> Array:
    """In float64, since a bias may have more digits than float32 holds."""
    scales, zero_points = bias.qtype.arrays(bias.rank) if bias.qtype else (1, 0)
    return np.asarray((bias.array.astype(np.float64) - zero_points) * scales).ravel()


@_form.register
def _product(node: MatMulParameters, qtype: QType, left: Value, right: Value) -> Value:
    largest = left.shape[-1] * 4.0**qtype.dtype.bits
    _require_room(largest, qtype_of(left).scale * qtype_of(right).scale / qtype.scale, qtype)
    return node.but(qtype=qtype)(left, right)


def _require_room(largest_sum: Array | float, gain: Array | float, qtype: QType) -> None:
    room = 2 ** (47 if qtype.dtype is INT16 else 31)
    require(np.all((largest_sum < room) & (largest_sum * gain < 2**31) & (gain < 2**7)), "its sums could overflow")


@_form.register(AddParameters)
@_form.register(SubParameters)
def _sum(node: Arithmetic, qtype: QType, left: Value, right: Value) -> Value:
    headroom = min(_SUM_HEADROOM_BITS[x.dtype] for x in (left, right))
    unit = 2 * max(qtype_of(left).scale, qtype_of(right).scale) / 2**headroom
    require(4 * unit <= qtype.scale, "an operand's range is far wider than its result's")
    return node.but(qtype=qtype)(left, right)


@_form.register(MulParameters)
@_form.register(PreluParameters)
def _scaled(node: Arithmetic, qtype: QType, left: Value, right: Value) -> Value:
    gain = qtype_of(left).scale * qtype_of(right).scale / qtype.scale
    require(gain < (1 if qtype.dtype is INT16 else 2**14), "its products could overflow")
    return node.but(qtype=qtype)(left, right)


@_form.register(ReduceMeanParameters)
@_form.register(ReduceSumParameters)
def _reduction(node: Arithmetic, qtype: QType, x: Value) -> Value:
    count = as_usual(x.size) / max(as_usual(node(x).size), 1)
    require(count * 2**x.dtype.bits < 2**31, "its sums could overflow")
    return node.but(qtype=qtype)(x)


@_form.register
def _function(node: Unary, qtype: QType, x: Value) -> Value:
    if (fixed := fixed_output(node, x.dtype)) and _no_finer(qtype, fixed) and not qtype.nearest:
        return requantized(node.but(qtype=fixed)(x), qtype)
    precise = fixed and qtype.nearest and qtype.scale >= FINEST_STEP
    require(x.dtype is INT8 or precise or isinstance(node, LeakyReluParameters), f"{node.kind} has no 16-bit form")
    return node.but(qtype=qtype)(x)


@_form.register
def _hard_swish(node: HardSwishParameters, qtype: QType, x: Value) -> Value:
    if x.dtype is INT8:
        return node.but(qtype=qtype)(x)
    sixth, half = (quantized_constant(np.array(number), INT16) for number in (1 / 6, 1 / 2))
    ramp = MulParameters(qtype=QType.of(INT16, qtype_of(x).scale / 6))(x, sixth)
    gate = relu(_sum(AddParameters(), covering(0, 1, INT16), ramp, half))
    return _scaled(MulParameters(name=node.name, origin=node.origin), qtype, x, gate)


@_form.register
def _gelu(node: GeluParameters, qtype: QType, x: Value) -> Value:
    """In 16 bits it is x * sigmoid(x * (a + b * x * x)), where each step saturates only once the gate has."""
    if x.dtype is INT8:
        return node.but(qtype=qtype)(x)
    a, b = _GELU_BY_TANH if node.approximate else _GELU_FITTED
    near = requantized(x, binary_steps(8))
    slope, base = (requantized(constant(number), binary_steps(reach)) for number, reach in ((b, 1 / 8), (a, 8)))
    bent = MulParameters(qtype=binary_steps(1))(near, slope)
    factor = AddParameters()(MulParameters(qtype=binary_steps(8))(bent, near), base)
    gate = SigmoidParameters(qtype=UNIT_16)(MulParameters(qtype=binary_steps(16))(factor, near))
    return _scaled(MulParameters(name=node.name, origin=node.origin), qtype, x, gate)


@_form.register
def _softmax(node: SoftmaxParameters, qtype: QType, x: Value) -> Value:
    fixed = node.fixed_outputs[x.dtype]
    if _no_finer(qtype, fixed) and not _at_once(qtype):
        return requantized(node.but(qtype=fixed)(x), qtype)
    require(x.dtype is INT8 and _no_finer(qtype, UNIT_16), f"an integer softmax has steps of {UNIT_16.scale:g}")
    return node.but(qtype=qtype)(x)


@_form.register
def _resize(node: ResizeParameters, qtype: QType, x: Value) -> Value:
    if _at_once(qtype):
        return node.but(qtype=qtype)(x)
    require(_no_finer(qtype, qtype_of(x)), "an integer resize can't give finer steps than it gets")
    return requantized(node(x), qtype)


@_form.register
def _average(node: AveragePoolParameters, qtype: QType, x: Value) -> Value:
    """TFLite's pool keeps its scale, so a finer one takes a mean, or a convolution with weights of 1."""
    if x.qtype != qtype and node.kernel == node.spatial(x.shape) and not node.padded:
        mean = ReduceMeanParameters(node.layout.spatial_axes(x.rank), name=node.name, origin=node.origin)
        return _reduction(mean, qtype, x)
    if qtype.nearest:
        direct = node.but(qtype=qtype)
        if direct.common_count(qrec_of([x], [result := direct(x)])):
            return result
    if _no_finer(qtype, qtype_of(x)):
        return requantized(node(x), qtype)
    counts, channels = np.unique(node.counts(x.shape)), node.channels(x.shape)
    require(len(counts) == 1, "it changes scale, and its windows differ in size")
    ones = constant(np.ones(node.shape_of(channels, node.kernel, 1)), qtype=QType.of(INT8, 1 / counts[0]))
    window = {name: setting for name, setting in vars(node).items() if name not in ("kernel", "counted_pads")}
    return _weighted(ConvParameters(channels, **window), qtype, x, ones)


def _at_once(qtype: QType) -> bool:
    """Whether a function gives this result itself, since TFLite's fixed quantization between would round twice."""
    return qtype.nearest and qtype.dtype is INT8


def _no_finer(wanted: QType, given: QType) -> bool:
    """Whether rounding to the given quantization first keeps a result within one of the wanted steps."""
    return wanted.scale > 0.9 * given.scale
