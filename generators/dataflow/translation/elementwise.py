"""The steps for an elementwise operator that has one streamed operand."""

from functools import singledispatch

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters
from graphrewrite.core.types import Array, QRec, Shape, TensorType
from graphrewrite.generators.dataflow.epilogue import Clamp, EpilogueOp, Lookup, MulAdd, Requantize, Scale, Thresholds
from graphrewrite.generators.dataflow.layers.arithmetic import MAX_PERIOD
from graphrewrite.generators.dataflow.lowering import SHORT_TABLE
from graphrewrite.matchers.analysis.ranges import Range
from graphrewrite.matchers.analysis.scaled import Slot
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.binary import AddParameters, BinaryFunction, MulParameters, SubParameters
from graphrewrite.ops.broadcasting import at_rank, compact, shape_along
from graphrewrite.ops.conversion import CastParameters, Conversion, QuantizeParameters, ReinterpretParameters
from graphrewrite.ops.qonnx import RequantParameters, ThresholdParameters

MAX_TABLE_ENTRIES = 2**20


def elementwise_steps(graph: NNGraph, node: Parameters, x: Range) -> list[EpilogueOp]:
    require(isinstance(node, Elementwise | Conversion | ThresholdParameters), "no streaming layer does this")
    return _steps(node, graph.qrec(node), Slot.of(graph, node), x)


def requantized(scaling: EpilogueOp, result: TensorType) -> list[EpilogueOp]:
    """`scaling` gives a result's distance from its zero point. The others add that, and clamp to its type."""
    return [scaling, MulAdd(1, result.zero_point), Clamp(Range.of_type(result.dtype))]


def periodic(array: Array, shape: Shape) -> Array:
    """An array that broadcasts to a shape, in the order of the stream, as far as it goes before it repeats."""
    array = compact(at_rank(array, len(shape)))
    first = next((axis for axis, length in enumerate(array.shape) if length > 1), len(shape))
    period = np.broadcast_to(array.reshape(array.shape[first:]), shape[first:])
    require(period.size <= MAX_PERIOD, f"its constants repeat only after more than {MAX_PERIOD} elements")
    return period.ravel()


def _rows_in_stream(varying: Shape, shape: Shape) -> Array:
    """Which of the rows that lie along the `varying` axes each element of a period needs."""
    return periodic(np.arange(np.prod(varying, dtype=int)).reshape(varying), shape)


@singledispatch
def _steps(node: Parameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    """Any function of few enough integers is a table."""
    shape = qrec.output.shape
    slot = slot._replace(constants=[compact(array) for array in slot.constants])
    require(not any(tensor.per_channel for tensor in (*qrec.inputs, qrec.output)), "it has a scale for each channel")
    varying = np.broadcast_shapes((1,) * len(shape), *(array.shape for array in slot.constants))
    rows = _rows_in_stream(varying, shape)
    require(len(rows) * x.length <= MAX_TABLE_ENTRIES, f"its table would have more than {MAX_TABLE_ENTRIES} entries")
    probes = np.arange(x.low, x.high + 1).astype(slot.x.dtype.numpy).reshape(-1, *[1] * len(shape))
    with np.errstate(all="ignore"):
        table = np.asarray(node.evaluate(qrec, *slot.filled(probes))).astype(qrec.output.dtype.numpy)
    return [Lookup(table.reshape(x.length, -1).T[rows], x.low)]


_tabulated = _steps.dispatch(Parameters)


@_steps.register
def _(node: ReinterpretParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    return []


@_steps.register
def _(node: CastParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    return [] if x.within(Range.of_type(node.dtype)) else _tabulated(node, qrec, slot, x)


@_steps.register
def _(node: AddParameters | SubParameters | MulParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    narrow = x.length <= SHORT_TABLE and x.length * slot.constants[0].size <= MAX_TABLE_ENTRIES
    if qrec.quantized and (narrow or not node.has_integer_form(qrec)):
        return _tabulated(node, qrec, slot, x)
    slot = slot._replace(constants=[periodic(slot.constants[0], qrec.output.shape).astype(np.int64)])
    if qrec.quantized:
        return _with_quantized_constant(node, qrec, slot)
    return [_with_plain_constant(node, slot)]


def _with_plain_constant(node: BinaryFunction, slot: Slot) -> EpilogueOp:
    at_zero, at_one = (node.compute(*slot.filled(np.array(probe))) for probe in (0, 1))
    return MulAdd(at_one - at_zero, at_zero)


def _with_quantized_constant(
    node: AddParameters | SubParameters | MulParameters, qrec: QRec, slot: Slot
) -> list[EpilogueOp]:
    """The operator's own arithmetic, with the constant's side worked out."""
    zero, other = qrec.inputs[slot.port].zero_point, slot.constants[0] - qrec.inputs[1 - slot.port].zero_point
    if isinstance(node, MulParameters):
        return [MulAdd(other, -zero * other), *requantized(Requantize(*node.rescale(qrec)), qrec.output)]
    headroom, *sides, output = node.alignment(qrec)
    aligned = slot._replace(constants=[sides[1 - slot.port](other << headroom)])
    return [
        MulAdd(1 << headroom, -zero << headroom),
        Requantize(*sides[slot.port]),
        _with_plain_constant(node, aligned),
        *requantized(Requantize(*output), qrec.output),
    ]


@_steps.register
def _(node: ClipParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    if not qrec.quantized and _whole(node.low, node.high):
        return [Clamp(Range.of(node.compute(np.array(x))))]
    if not qrec.quantized or node.rescale(qrec):
        return _tabulated(node, qrec, slot, x)
    limits = Range(*node.integer_bounds(qrec.out_q()))
    return [] if x.within(limits) else [Clamp(limits)]


def _whole(*bounds: float) -> bool:
    return all(np.isinf(bound) or bound == int(bound) for bound in bounds)


@_steps.register
def _(node: QuantizeParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    if (rescale := node.rescale(qrec)) is None:
        raise Declined("it goes through floats")
    if qrec.in_q().scale == qrec.out_q().scale:
        return requantized(MulAdd(1, -qrec.inputs[0].zero_point), qrec.output)
    return [MulAdd(1, -qrec.inputs[0].zero_point), *requantized(Requantize(*rescale), qrec.output)]


@_steps.register
def _(node: RequantParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    """A multiplier of 2**30 lets a tie be tipped by less than one unit, wherever the result isn't clipped."""
    require(not node.ties_to_even or max(-node.low, node.high) << node.shift < 2**29, "its ties are too fine")
    halving = Scale(2**30, 30 + node.shift, "even") if node.ties_to_even else Scale(1, node.shift)
    affine = MulAdd(*(periodic(array, qrec.output.shape) for array in slot.constants))
    return [affine, halving, Clamp(Range(node.low, node.high))]


@_steps.register
def _(node: ThresholdParameters, qrec: QRec, slot: Slot, x: Range) -> list[EpilogueOp]:
    (table,), shape = slot.constants, qrec.output.shape
    rows = _rows_in_stream(shape_along(len(table), node.axis, len(shape)), shape)
    require(len(rows) * table.shape[1] <= MAX_TABLE_ENTRIES, f"it would have more than {MAX_TABLE_ENTRIES} thresholds")
    if x.length > table.shape[1] + 1:
        return [Thresholds.on(x, table[rows]), MulAdd(node.scale, node.bias)]
    probes = np.tile(np.arange(x.low, x.high + 1), (len(table), 1))
    return [Lookup(node.but(axis=0).evaluate(qrec, probes, table)[rows], x.low)]
