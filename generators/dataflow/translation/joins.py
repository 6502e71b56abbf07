"""Operations on two tensors that both stream."""

import math
from typing import NamedTuple

from graphrewrite.core.matcher import require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.types import QRec, Shape
from graphrewrite.generators.dataflow.epilogue import Epilogue, MulAdd, Requantize
from graphrewrite.generators.dataflow.layers.arithmetic import Join, Operation
from graphrewrite.generators.dataflow.layers.base import Stream
from graphrewrite.generators.dataflow.layers.movement import Upsample
from graphrewrite.generators.dataflow.netlist import Netlist
from graphrewrite.generators.dataflow.translation.elementwise import requantized
from graphrewrite.generators.dataflow.translation.table import check_integer_form, in_stage, translate
from graphrewrite.matchers.building import raised
from graphrewrite.ops import binary
from graphrewrite.ops.arithmetic import Binary

_OPERATIONS: dict[type[Parameters], Operation] = {
    binary.AddParameters: "Add",
    binary.SubParameters: "Subtract",
    binary.MulParameters: "Multiply",
    binary.MaximumParameters: "Maximum",
    binary.MinimumParameters: "Minimum",
}


class _Stages(NamedTuple):
    left: Epilogue = ()
    right: Epilogue = ()
    result: Epilogue = ()


@translate.register(Binary)
def _join(node: Binary, netlist: Netlist, qrec: QRec, *operands: Value) -> Stream:
    if any(x.data is not None for x in operands):
        return in_stage(node, netlist, qrec, *operands)
    require(type(node) in _OPERATIONS, "no streaming layer joins two tensors in this way")
    check_integer_form(node, qrec)
    stages = _stages(node, qrec)
    (left, to_left), (right, to_right) = (
        netlist.unfinished(_broadcast(netlist, x, qrec.output.shape)) for x in operands
    )
    layer = Join(
        inputs=[left, right],
        operation=_OPERATIONS[type(node)],
        left=[*to_left, *stages.left],
        right=[*to_right, *stages.right],
    )
    return netlist.through(netlist.add(layer), *stages.result)


def _stages(node: Binary, qrec: QRec) -> _Stages:
    left_zero, right_zero = (each.zero_point for each in qrec.inputs)
    if qrec.quantized and isinstance(node, binary.Additive):
        headroom, left, right, output = node.alignment(qrec)
        return _Stages(
            [MulAdd(1 << headroom, -left_zero << headroom), Requantize(*left)],
            [MulAdd(1 << headroom, -right_zero << headroom), Requantize(*right)],
            requantized(Requantize(*output), qrec.output),
        )
    if qrec.quantized and isinstance(node, binary.MulParameters):
        result = requantized(Requantize(*node.rescale(qrec)), qrec.output)
        return _Stages([MulAdd(1, -left_zero)], [MulAdd(1, -right_zero)], result)
    require(all(x.qtype == qrec.output.qtype for x in qrec.inputs), "its operands differ in quantization")
    return _Stages()


def _broadcast(netlist: Netlist, x: Value, shape: Shape) -> Stream:
    stream, own = netlist.take(x), raised(x.shape, len(shape))
    if not (axes := [axis for axis, length in enumerate(shape) if own[axis] != length]):
        return stream
    repeats = math.prod(shape) // x.size
    require(math.prod(shape[axes[0] : axes[-1] + 1]) == repeats, "it broadcasts along axes that are apart")
    layer = Upsample(inputs=[stream], width=1, channels=math.prod(shape[axes[-1] + 1 :]), factors=(1, repeats))
    return netlist.add(layer, math.prod(shape), role="broadcast")
