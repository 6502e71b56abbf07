"""A quantized scan stays a loop, which calls the kernels of its body's layers at each step."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from graphrewrite.core.matcher import require
from graphrewrite.core.nesting import Body
from graphrewrite.core.node import Parameters, Value, qrec_of
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.cpu import Cpu
from graphrewrite.generators.c.emit.calls import typed
from graphrewrite.generators.c.kernel import SCRATCH, Kernel, Layer, Slot, kernel
from graphrewrite.generators.c.kernels.general.routine import SOURCES, Offer, routine
from graphrewrite.generators.c.kernels.general.tables_in_ram import may_copy_tables
from graphrewrite.generators.c.lowering import Selection
from graphrewrite.generators.c.plan.memory import round_up
from graphrewrite.generators.c.plan.program import Call, Port, Program, Tensor
from graphrewrite.generators.c.source import Definition, Struct
from graphrewrite.generators.templating import literal
from graphrewrite.ops.activation import FusedParameters
from graphrewrite.ops.arithmetic import Elementwise
from graphrewrite.ops.control import ScanLoopParameters
from graphrewrite.ops.conversion import Conversion, ReinterpretParameters
from graphrewrite.ops.linear import FullyConnectedParameters
from graphrewrite.ops.movement import Movement
from graphrewrite.ops.region import RegionParameters

_STEPS = Elementwise, Conversion, Movement, RegionParameters, FullyConnectedParameters
"""Layers whose kernels can't fail, and take a whole tensor in one call."""


def can_roll(node: Parameters, qrec: QRec) -> bool:
    """Whether it scans integers or floats along their first axes, and computes each carried value anew."""
    if not isinstance(node, ScanLoopParameters) or any(node.input_axes + node.output_axes) or node.steps < 2:
        return False
    body, tensors = node.body, qrec.inputs + qrec.outputs
    layers = [each.layer if isinstance(each, FusedParameters) else each for each in body.layers()]
    computed = all(_is_computed(body, y) for y in body.outputs[: node.carried])
    alike = all(tensor.size and bool(tensor.qtype) == qrec.quantized for tensor in tensors)
    return alike and computed and all(isinstance(each, _STEPS) for each in layers)


def _is_computed(body: Body, y: Value) -> bool:
    while isinstance(y.node, ReinterpretParameters):
        (y,) = body.operands(y.node)
    return not (y in body.inputs or isinstance(y.node, Movement))


def _stays_rolled(node: Parameters, qrec: QRec) -> bool:
    return isinstance(node, ScanLoopParameters) and (qrec.quantized or node.quantized_inside) and can_roll(node, qrec)


def body_program(layer: Layer[ScanLoopParameters]) -> Program:
    selection = Selection(layer.op.body, cast(Cpu, layer.cpu), layer.tiled)
    require(not selection.refusals, "; ".join(f"{node.kind} in its body: {why}" for node, why in selection.refusals))
    return selection.program()


@kernel(ScanLoopParameters, takes=_stays_rolled)
def rolled_loop(layer: Layer[ScanLoopParameters]) -> Kernel:
    """The carried values live in the layer's results, and the body's other tensors in scratch."""
    op = layer.op
    require(_stays_rolled(op, qrec_of(layer.inputs, layer.outputs)), "it is too long to unroll")
    step = BodyCalls(body := body_program(layer))
    step.offered |= {f"x{port}": x for port, x in enumerate(layer.inputs)}
    step.offered |= {f"y{port}": y for port, y in enumerate(layer.outputs)}
    before, loads, stores = [], [], []
    for port, tensor in enumerate(body.inputs):
        if port < op.carried:
            step.places[tensor] = f"y{port}"
            before.append(_copy(f"y{port}", f"x{port}", tensor))
        elif port >= op.carried + len(op.input_axes):
            step.places[tensor] = f"x{port}"
        elif tensor.size % body.alignment:
            loads.append(_copy(step.place(tensor), _slice(op, f"x{port}", port, tensor, op.inputs_reversed), tensor))
        else:
            step.places[tensor] = _slice(op, f"x{port}", port, tensor, op.inputs_reversed)
    calls = [statement for call in body.calls if (statement := step.statement(call))]
    # Stacked values go first, since one may be a carried value as the step found it.
    for port, tensor in reversed(list(enumerate(body.outputs))):
        target = f"y{port}" if port < op.carried else _slice(op, f"y{port}", port, tensor, op.outputs_reversed)
        stores.append(_copy(target, step.place(tensor), tensor))
    waits = op.steps * sum(call.kernel.passes.wait for call in body.calls if call.kernel.passes)
    loop = routine(
        layer,
        SOURCES.render("rolled_loop.c.j2", before=before, steps=op.steps, statements=[*loads, *calls, *stores]),
        step.offered | {"scratch": SCRATCH},
        needs=step.needs,
        scratch=step.bytes,
        overread=step.overread,
        cost=op.steps * sum(call.cost + call.kernel.call_cost for call in body.calls) - waits,
    )
    return may_copy_tables(layer, loop, waits)


def _slice(op: ScanLoopParameters, name: str, port: int, part: Tensor, backwards: tuple[bool, ...]) -> str:
    time = f"({op.steps - 1} - step)" if backwards[port - op.carried] else "step"
    return f"{name} + {time} * {part.count}"


def _copy(target: str, source: str, tensor: Tensor) -> str:
    return f"{'memcpy' if tensor.size % 4 else 'copy_words'}({target}, {source}, {tensor.size});"


class BodyCalls:
    """The calls of one step, with the addresses and the constants that they need."""

    def __init__(self, body: Program) -> None:
        self._alignment = body.alignment
        self.overread = max((call.kernel.overread for call in body.calls), default=0)
        self.bytes = round_up(max((call.kernel.scratch for call in body.calls), default=0), body.alignment)
        self.places: dict[Tensor, str] = {}
        self.offered: dict[str, Offer] = {}
        self.needs: list[Definition] = []
        self._outputs = set(body.outputs)

    def place(self, tensor: Tensor) -> str:
        if tensor not in self.places and tensor.data is not None:
            self.places[tensor] = self._offer(np.append(tensor.data, np.zeros(self.overread, tensor.dtype)), "data")
        elif tensor not in self.places:
            self.places[tensor] = f"(uint8_t *)scratch + {self.bytes}"
            self.bytes += round_up(tensor.size, self._alignment)
        return self.places[tensor]

    def statement(self, call: Call) -> str | None:
        """None for a split whose pieces can be read where they are."""
        views = [view for view in call.subviews if view.part in call.outputs and view.part not in self._outputs]
        if len(views) == len(call.outputs) and not any(view.channels or view.offset % 4 for view in views):
            self.places |= {v.part: f"(const uint8_t *)({self.place(v.whole)}) + {v.offset}" for v in views}
            return None
        require(call.batches == 1 and not call.kernel.can_fail, f"{call.kind} can't run inside a loop")
        self.needs.append(call.kernel.function)
        return f"{call.kernel.function.name}({', '.join(self.argument(call, each) for each in call.arguments)});"

    def argument(self, call: Call, argument: Any) -> str:
        match argument:
            case Port():
                return typed(argument, self.place(argument.tensor))
            case np.ndarray() | Struct():
                return self._offer(argument, "table")
            case Slot.TILE:
                return self._offer(call.require_windowed().tile(None), "tile")
            case Slot.WEIGHTS:
                return self._offer(call.packed_weights(), "weights")
            case Slot():
                return {Slot.COUNT: str(call.outputs[0].count), Slot.SCRATCH: "scratch"}.get(argument, "NULL")
            case Definition():
                self.needs.append(argument)
                return argument.name
        return argument if isinstance(argument, str) else literal(argument)

    def _offer(self, constant: Offer, role: str) -> str:
        name = f"{role}{len(self.offered)}"
        self.offered[name] = constant
        return name
