"""C statements that call kernels on tensors in the arena."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from attrs import define
from numpy.typing import NDArray

from graphrewrite.generators.c.emit.unit import Unit, runtime, wrap
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.memory import Buffer
from graphrewrite.generators.c.plan.program import Call, Homes, Port, Tensor
from graphrewrite.generators.c.plan.tasks import Task
from graphrewrite.generators.c.source import Struct, c_type
from graphrewrite.generators.templating import comment, identifier

INDENT = "    "


def in_ram(offset: int, moving: str = "") -> str:
    return f"ram + {offset}" + (f" + {moving}" if moving else "")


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
    """Where the buffers are at this point."""
    numbers: Mapping[Call, int]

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
                moving = f"*(const int32_t *)({in_ram(self.offset(cursor))})" + (f" + {moving}" if moving else "")
            return typed(port, in_ram(self.offset(port.tensor), moving))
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

    def slide(self, destination: int, source: int, size: int, memory: str = "ram") -> str:
        aligned = (destination | source | size) % 4 == 0
        function = self.unit.define(runtime("slide")) if aligned else "memmove"
        return f"{function}({memory} + {destination}, {memory} + {source}, {size})"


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
            Slot.WEIGHTS: lambda: site.unit.array(call.packed_weights(), "weights"),
            Slot.SCRATCH: lambda: in_ram(site.offsets[task.workspace]) if task.workspace else "NULL",
            Slot.SUMS: lambda: "NULL",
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
