"""C statements that call kernels on tensors in the arena."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import Factory, define
from numpy.typing import NDArray

from graphrewrite.generators.c.emit.unit import Unit, runtime, wrap
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.memory import Buffer
from graphrewrite.generators.c.plan.program import Call, Homes, Port, Tensor
from graphrewrite.generators.c.plan.schedule import MEMORY_SPAN
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Struct, c_type
from graphrewrite.generators.templating import comment, identifier

INDENT = "    "


def typed(port: Port, address: str) -> str:
    return f"({'' if port.written else 'const '}{c_type(port.tensor.dtype)} *)({address})"


def owner_name(number: int, call: Call) -> str:
    """What a layer's constants are named after. None of the model's text gets into an identifier."""
    return f"layer{number}_{identifier(call.kind)}"


@define
class Site:
    """The point in the plan at which code is being written."""

    unit: Unit
    homes: Homes
    offsets: dict[Buffer, int]
    """The buffers' addresses at this point."""
    numbers: Mapping[Call, int]
    bases: Sequence[str] = ("ram",)
    """C for the start of each memory. An address is a memory's number times `MEMORY_SPAN`, plus an offset."""
    parameters: Mapping[str, str] = Factory(dict)
    """Those of the run besides the arena, with their types."""
    staged: dict[Call, int] = Factory(dict)
    """The addresses that weights have been fetched to."""
    copy_cost: float = 0.5

    def at(self, address: int, moving: str = "") -> str:
        memory, offset = divmod(address, MEMORY_SPAN)
        return f"{self.bases[memory]} + {offset}" + (f" + {moving}" if moving else "")

    def weights(self, call: Call) -> str:
        packed = call.packed_weights()
        if call in self.staged:
            return f"(const {c_type(packed.dtype)} *)({self.at(self.staged[call])})"
        return self.unit.array(packed, "weights")

    def enter(self, call: Call) -> str:
        """Starts writing for a layer, and gives the comment that names it."""
        self.unit.owner = owner_name(self.numbers[call], call)
        return f"/* {comment(call.kind)}: {comment(call.name)} */"

    def offset(self, tensor: Tensor) -> int:
        home = self.homes[tensor]
        return self.offsets[home.buffer] + home.offset

    def pointer(self, call: Call, port: Port, moving: str = "") -> str:
        """C for a pointer to a tensor where it lives, `moving` bytes in."""
        if port.tensor.data is None:
            if cursor := self.homes[port.tensor].cursor:
                moving = f"*(const int32_t *)({self.at(self.offset(cursor))})" + (f" + {moving}" if moving else "")
            return typed(port, self.at(self.offset(port.tensor), moving))
        name = self.unit.array(port.tensor.data, "data", call.kernel.overread)
        return typed(port, f"(const uint8_t *){name} + {moving}") if moving else name

    def invocation(
        self,
        call: Call,
        pointer: Callable[[Port], str],
        slot: Callable[[Slot], str],
        locate: Callable[[NDArray[Any]], str] | None = None,
    ) -> str:
        def render(argument: Any) -> str:
            if isinstance(argument, Port):
                return pointer(argument)
            return slot(argument) if isinstance(argument, Slot) else self.unit.expression(argument, locate)

        return f"{self.unit.define(call.kernel.function)}({', '.join(map(render, call.arguments))})"

    def timed(self, call: Call, statement: str) -> str:
        return f"LAYER({self.numbers[call]}, {statement});"

    def slide(self, destination: int, source: int, size: int, memory: str = "") -> str:
        """The places are addresses, or else offsets in `memory`."""
        aligned = (destination | source | size) % 4 == 0
        function = self.unit.define(runtime("slide")) if aligned else "memmove"
        places = [f"{memory} + {place}" if memory else self.at(place) for place in (destination, source)]
        return f"{function}({', '.join(places)}, {size})"


def mentioned(parameters: Mapping[str, str], statements: Sequence[str]) -> dict[str, str]:
    """Those of the parameters that the statements use. Comments have the model's own words."""
    words = {word for line in statements if "/*" not in line for word in re.findall(r"\w+", line)} if parameters else ()
    return {name: kind for name, kind in parameters.items() if name in words}


def indented(statements: Sequence[str]) -> list[str]:
    return [INDENT + statement if statement else "" for statement in statements]


def function_body(statements: Sequence[str]) -> str:
    lines = []
    for statement in indented(statements):
        text = statement.lstrip()
        indent = statement[: len(statement) - len(text)]
        lines.append(statement if text.startswith("/*") else wrap(text, indent, 2 * INDENT))
    return "\n".join(lines)


def whole_layer(site: Site, task: Task) -> list[str]:
    """Statements that run one layer on whole tensors."""
    (call,) = task.calls
    title = site.enter(call)

    def pointer(port: Port) -> str:
        batched = call.batches > 1 and call.is_streamed(port)
        return site.pointer(call, port, f"image * {port.tensor.size // call.batches}" if batched else "")

    def slot(wanted: Slot) -> str:
        suppliers: dict[Slot, Callable[[], str]] = {
            Slot.TILE: lambda: site.unit.expression(_whole_tile(call, site.homes)),
            Slot.COUNT: lambda: str(call.outputs[0].count),
            Slot.WEIGHTS: lambda: site.weights(call),
            Slot.SCRATCH: lambda: site.at(site.offsets[task.workspace]) if task.workspace else "NULL",
            Slot.SUMS: lambda: "NULL",
            Slot.FIRST_ROW: lambda: "0",
            Slot.ROW_COUNT: lambda: str(call.kernel.rows and call.kernel.rows.count),
        }
        return suppliers[wanted]()

    invocation = site.invocation(call, pointer, slot)
    statement = site.timed(call, f"CHECK({site.numbers[call]}, {invocation})" if call.kernel.can_fail else invocation)
    if call.batches == 1:
        return [title, statement]
    return [title, f"for (size_t image = 0; image < {call.batches}; image++)", INDENT + statement]


def _whole_tile(call: Call, homes: Homes) -> Struct:
    tiling = call.require_windowed()
    strides: dict[str, int] = {}
    for side, tensor, box in (("in", call.inputs[0], tiling.input), ("out", call.outputs[0], tiling.output)):
        if tensor in homes and (stride := homes[tensor].pixel_stride):
            strides |= {f"{side}_pixel_stride": stride, f"{side}_row_stride": stride * box.columns}
    return tiling.tile(None, **strides)
