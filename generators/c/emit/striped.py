"""C for a group of layers that runs in stripes.

Most pieces of a layer differ only in their places in the workspace, and in how far they are into the group's input or
output. With the first in a table of steps and the second in cursors, the schedule comes down to a few distinct cases.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from graphrewrite.generators.c.emit.calls import Site, function_body, indented, mentioned, typed
from graphrewrite.generators.c.emit.unit import runtime
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.lines import Step, lay_out
from graphrewrite.generators.c.plan.program import Port
from graphrewrite.generators.c.plan.stages import Stage
from graphrewrite.generators.c.plan.stripes import Piece, Stripes
from graphrewrite.generators.c.source import Struct, c_type
from graphrewrite.generators.c.tiling import Axis


class _Writer:
    def __init__(self, site: Site, stripes: Stripes, workspace: int) -> None:
        self.site = site
        self.stripes = stripes
        self.workspace = workspace
        self.cursors: dict[Hashable, tuple[str, int]] = {}
        self.weights: dict[Stage, tuple[str, dict[int, int]]] = {}
        self.invocations: dict[Hashable, list[str]] = {}
        self.statements: list[str] = []
        self.numbers: list[int] = []
        self.cases: dict[tuple[str, ...], int] = {}
        self.steps: list[tuple[int, ...]] = []
        """A case's number, and then the numbers that it reads."""

    def write(self, step: Step) -> None:
        call = step.piece.stage.call
        for destination, source, size in step.slides:
            arguments = self._in_workspace(destination), self._in_workspace(source), self._number(size)
            self._end_step([self.site.timed(call, self._slide(*arguments))])
        self._end_step(self._invocation(step))

    def _end_step(self, statements: list[str]) -> None:
        case = (*statements[:-1][:1], *self.statements, *statements[1:-1], statements[-1])
        self.steps.append((self.cases.setdefault(case, len(self.cases)), *self.numbers))
        self.statements, self.numbers = [], []

    def _number(self, number: int) -> str:
        self.numbers.append(number)
        return f"step[{len(self.numbers)}]"

    def _in_workspace(self, offset: int) -> str:
        return self.site.at(self.workspace, self._number(offset))

    def _slide(self, destination: str, source: str, size: object) -> str:
        return f"{self.site.unit.define(runtime('slide'))}({destination}, {source}, {size})"

    def _invocation(self, step: Step) -> list[str]:
        """Thousands of pieces make the same few calls, so each is put into words only once."""
        piece, stage = step.piece, step.piece.stage
        call = stage.call
        places = {port: self._place(step, port) for port in call.ports}
        weights, in_ram = self._weights(piece), self._weights_in_ram(step)
        copied = step.weights and step.weights.copied
        row = self._cursor((stage, Slot.FIRST_ROW), piece.start) if call.kernel.rows else ""
        scratch = self._in_workspace(step.scratch) if call.kernel.scratch else "NULL"
        key = (stage, stage.shape(piece.start, piece.stop), weights, in_ram, copied, *places.values())
        if key not in self.invocations:
            statements = [self.site.enter(call)]
            if copied:
                copying = self._slide(in_ram, f"(const uint8_t *){weights}", stage.weights_bytes)
                statements.append(self.site.timed(call, copying))
            if in_ram:
                weights = f"(const {c_type(call.packed_weights().dtype)} *)({in_ram})"
            known = {Slot.WEIGHTS: weights, Slot.FIRST_ROW: f"(int32_t){row}", Slot.SCRATCH: scratch}
            text = self.site.invocation(
                call,
                lambda port: self._pointer(stage, port, places[port]),
                lambda slot: known.get(slot) or self._slot(piece, slot),
            )
            self.invocations[key] = [*statements, self.site.timed(call, text)]
        return self.invocations[key]

    def _weights_in_ram(self, step: Step) -> str:
        if step.weights is None:
            return ""
        start = self.site.offset(self.stripes.stages[-1].output) if step.weights.in_output else self.workspace
        return self.site.at(start, self._number(step.weights.offset))

    def _pointer(self, stage: Stage, port: Port, place: str) -> str:
        return typed(port, place) if port.tensor in self.stripes.inner else self.site.pointer(stage.call, port, place)

    def _place(self, step: Step, port: Port) -> str:
        """An address in the workspace, or else the cursor, if any, into a tensor outside it."""
        stage, start, stop, *_ = step.piece
        if stream := next((stream for stream in stage.streams if stream.port == port), None):
            (start, stop), row_bytes = stream.span(start, stop), stream.row_bytes
        elif port.written and not stage.reduces:
            row_bytes = stage.row_bytes
        else:
            return ""
        if port.tensor in self.stripes.inner:
            return self._in_workspace(step.origins[port.tensor] + start * row_bytes if start < stop else 0)
        return self._cursor((stage, port), start * row_bytes)

    def _cursor(self, key: Hashable, position: int) -> str:
        name, previous = self.cursors.get(key, (f"at{len(self.cursors)}", 0))
        self.cursors[key] = name, position
        if position != previous:
            self.statements.append(f"{name} += {position - previous};")
        return name

    def _slot(self, piece: Piece, slot: Slot) -> str:
        stage = piece.stage
        suppliers: dict[Slot, Callable[[], str]] = {
            Slot.TILE: lambda: self._tile(piece),
            Slot.COUNT: lambda: str((piece.stop - piece.start) * stage.output.count // stage.rows),
            Slot.ROW_COUNT: lambda: str(piece.stop - piece.start),
            Slot.SUMS: lambda: self.site.at(self.workspace) if stage.reduces else "NULL",
        }
        return suppliers[slot]()

    def _tile(self, piece: Piece) -> str:
        stage = piece.stage
        rows = (piece.start * stage.kernel_rows, piece.stop * stage.kernel_rows)
        tile = _reducing_tile(piece) if stage.reduces else stage.call.require_windowed().tile(rows)
        return self.site.unit.expression(tile)

    def _weights(self, piece: Piece) -> str:
        """A layer that takes its input channels in parts has its weights packed part by part."""
        stage = piece.stage
        if stage.call.kernel.weights is None:
            return "NULL"
        if stage.call in self.site.staged:
            return self.site.weights(stage.call)
        in_parts = stage.reduces and stage.call.require_windowed().reduces is Axis.CHANNELS
        if stage not in self.weights:
            self.site.enter(stage.call)
            pieces = [other for other in self.stripes.pieces if other.stage is stage] if in_parts else [piece]
            parts = [stage.call.packed_weights(_depth(other) if in_parts else None).ravel() for other in pieces]
            starts = np.cumsum([0, *(part.size for part in parts)]).tolist()
            name = self.site.unit.array(np.concatenate(parts), "weights")
            self.weights[stage] = name, {other.start: start for other, start in zip(pieces, starts, strict=False)}
        name, starts = self.weights[stage]
        return f"{name} + {self._cursor(stage, starts[piece.start])}" if in_parts else name


def _depth(piece: Piece) -> range:
    per_row = piece.stage.call.require_windowed().depth // piece.stage.rows
    return range(piece.start * per_row, piece.stop * per_row)


def _reducing_tile(piece: Piece) -> Struct:
    tiling = piece.stage.call.require_windowed()
    part = "in_channels" if tiling.reduces is Axis.CHANNELS else "in_rows"
    ends = {"resume": int(piece.start > 0), "suspend": int(piece.stop < piece.stage.rows)}
    return tiling.tile(None, **ends, **{part: len(_depth(piece))})


def _type_for(numbers: Sequence[int]) -> str:
    return c_type(np.min_scalar_type(max(numbers)))


def _table(name: str, numbers: Sequence[int]) -> str:
    return f"static const {_type_for(numbers)} {name}[] = {{{', '.join(map(str, numbers))}}};"


def striped_group(site: Site, stripes: Stripes, workspace: int) -> list[str]:
    """Declares a function that runs the group, and gives the statements that call it."""
    writer = _Writer(site, stripes, workspace)
    for step in lay_out(stripes, site.copy_cost, all(stage.call not in site.staged for stage in stripes.stages)):
        writer.write(step)
    distinct = list(dict.fromkeys(writer.steps))
    starts = dict(zip(distinct, itertools.accumulate(map(len, distinct), initial=0), strict=False))
    first, last = (site.numbers[stripes.stages[end].call] for end in (0, -1))
    name, cases = f"layers{first}to{last}", writer.cases
    switch = [line for case, number in cases.items() for line in (f"case {number}:", *indented([*case, "break;"]))]
    steps = [number for step in distinct for number in step]
    body = [
        "/* A step is the number of a case, and then the offsets and sizes that the case takes. */",
        _table("steps", steps),
        _table("order", [starts[step] for step in writer.steps]),
        *(f"size_t {cursor} = 0;" for cursor, _ in writer.cursors.values()),
        "",
        f"for (size_t i = 0; i < {len(writer.steps)}; i++) {{",
        *indented([f"const {_type_for(steps)} *const step = steps + order[i];", "switch (step[0]) {", *switch, "}"]),
        "}",
    ]
    passed = mentioned({"ram": "uint8_t *", **site.parameters}, body)
    site.unit.declarations.append(f"static void {name}({Interface.declared(passed)})\n{{\n{function_body(body)}\n}}")
    return [f"/* Layers {first} to {last}, in stripes of height {stripes.height} */", f"{name}({', '.join(passed)});"]
