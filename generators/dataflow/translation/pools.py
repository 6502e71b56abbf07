"""Pools over windows and over whole axes, and the choice of labels."""

import math

import numpy as np

from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.types import QRec
from graphrewrite.generators.dataflow.epilogue import Divide, EpilogueOp, MulAdd, Requantize
from graphrewrite.generators.dataflow.layers.arithmetic import LabelSelect, Operation, Reduce
from graphrewrite.generators.dataflow.layers.base import MAX_WORD_BITS, Element, Stream
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.elementwise import periodic, requantized
from graphrewrite.generators.dataflow.translation.filters import windows_of
from graphrewrite.generators.dataflow.translation.table import check_integer_form, translate
from graphrewrite.matchers.analysis.ranges import Range
from graphrewrite.ops.indexing import ArgMaxParameters, TopKParameters
from graphrewrite.ops.pooling import AveragePoolParameters, MaxPoolParameters
from graphrewrite.ops.reduction import Extremum, ReduceMaxParameters, ReduceMeanParameters, Reduction, Summation


def _converted(qrec: QRec) -> list[EpilogueOp]:
    """From the quantization of the operand to that of the result."""
    x, y = qrec.inputs[0], qrec.output
    if x.qtype == y.qtype:
        return []
    return [MulAdd(1, -x.zero_point), *requantized(Requantize(*Rescale.between(qrec.in_q(), qrec.out_q())), y)]


@translate.register(MaxPoolParameters)
def _max_pool(node: MaxPoolParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    check_integer_form(node, qrec)
    stream = netlist.take(x)
    windows = windows_of(netlist, stream, node, x.shape, node.kernel, stream.element.range.low)
    layer = Reduce(inputs=[windows], operation="Maximum", count=math.prod(node.kernel), channels=x.shape[3])
    return netlist.through(netlist.add(layer, qrec.output.size, windows.element), *_converted(qrec))


@translate.register(AveragePoolParameters)
def _average_pool(node: AveragePoolParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    check_integer_form(node, qrec)
    zero, taps = qrec.in_q().zero_point, math.prod(node.kernel)
    windows = windows_of(netlist, netlist.take(x), node, x.shape, node.kernel, zero)
    sums = netlist.add(Reduce(inputs=[windows], operation="Add", count=taps, channels=x.shape[3]), qrec.output.size)
    counts = periodic(np.maximum(node.counts(x.shape), 1), qrec.output.shape)
    if (rescale := node.rescale(qrec)) and (common := node.common_count(qrec)):
        evening = MulAdd(common // counts, -taps * zero * (common // counts))
        return netlist.through(sums, evening, *requantized(Requantize(*rescale), qrec.output))
    if rescale:
        steps = requantized(Divide(counts), qrec.output)
        return netlist.through(sums, MulAdd(1, -taps * zero), Requantize(*rescale), *steps)
    return netlist.through(sums, MulAdd(1, (counts - taps) * zero), Divide(counts))


def _reduced(node: Reduction, netlist: Netlist, qrec: QRec, x: Value, operation: Operation) -> Stream:
    check_integer_form(node, qrec)
    axes = [axis for axis in node.axes if x.shape[axis] > 1] or [x.rank]
    count = x.size // qrec.output.size
    require(math.prod(x.shape[min(axes) : max(axes) + 1]) == count, "its axes are not next to each other")
    layer = Reduce(
        inputs=[netlist.take(x)], operation=operation, count=count, channels=math.prod(x.shape[max(axes) + 1 :])
    )
    return netlist.add(layer, qrec.output.size)


@translate.register(Summation)
def _global_sum(node: Summation, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    sums = _reduced(node, netlist, qrec, x, "Add")
    if not qrec.quantized:
        require(not isinstance(node, ReduceMeanParameters), "it averages plain integers")
        return sums
    centring = MulAdd(1, -(x.size // qrec.output.size) * x.type.zero_point)
    return netlist.through(sums, centring, *requantized(Requantize(*node.rescale(qrec)), qrec.output))


@translate.register(Extremum)
def _global_extreme(node: Extremum, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    operation: Operation = "Maximum" if isinstance(node, ReduceMaxParameters) else "Minimum"
    return netlist.through(_reduced(node, netlist, qrec, x, operation), *_converted(qrec))


@translate.register(TopKParameters)
@translate.register(ArgMaxParameters)
def _label_selection(node: TopKParameters | ArgMaxParameters, netlist: Netlist, qrec: QRec, x: Value) -> Stream:
    *values, indices = netlist.graph.results(node)
    count = x.shape[node.axis]
    labels = indices.size * count // x.size
    require(not any(map(netlist.graph.uses, values)), "the greatest values are used, and not only their indices")
    require(math.prod(x.shape[node.axis :]) == count, "it doesn't rank along the last axis")
    require(not (isinstance(node, ArgMaxParameters) and node.last), "it picks the last among equals")
    require(labels * Element.container(indices.dtype).bits <= MAX_WORD_BITS, "its labels don't fit one word")
    scores = netlist.through(netlist.take(x), MulAdd(1 if node.largest else -1))
    return netlist.add(
        LabelSelect(inputs=[scores], count=count, labels=labels), indices.size, Element(Range(0, count - 1))
    )
