"""C for a group of layers that runs in stripes.

Most pieces of a layer differ only in how far they are into the group's input or output. With that kept in cursors,
the schedule comes down to a few distinct cases, and a table of the order in which they run.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from graphrewrite.generators.c.emit.calls import Site, function_body, indented, mentioned, typed
from graphrewrite.generators.c.interface import Interface
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.program import Port, Tensor
from graphrewrite.generators.c.plan.stages import Stage
from graphrewrite.generators.c.plan.stripes import Piece, Stripes
from graphrewrite.generators.c.source import Struct, c_type
from graphrewrite.generators.c.tiling import Axis


class _Writer:
    def __init__(self, site: Site, stripes: Stripes, workspace: int) -> None:
        self.site = site
        self.stripes = stripes
        self.workspace = workspace
        self.first_row = dict.fromkeys(stripes.lines, 0)
        self.row_bytes = {stage.output: stage.row_bytes for stage in stripes.stages}
        self.away: dict[Tensor, range] = {}
        self.cursors: dict[Hashable, tuple[str, int]] = {}
        self.weights: dict[Stage, tuple[str, dict[int, int]]] = {}
        self.invocations: dict[Hashable, tuple[str, str]] = {}
        self.statements: list[str] = []

    def case(self, time: int, piece: Piece) -> tuple[str, ...]:
        self.statements = []
        for tensor in piece.stage.tensors:
            if rows := self.away.pop(tensor, None):
                lines = self.stripes.lines[tensor]
                self._copy(piece, lines.offset, lines.parking, len(rows) * self.row_bytes[tensor])
                self.first_row[tensor] = rows.start
        self._make_room(piece)
        self._invoke(piece)
        for tensor in piece.stage.tensors:
            if rows := self.stripes.parked.get((tensor, time)):
                parking = self.stripes.lines[tensor].parking
                self._copy(piece, parking, self._row(tensor, rows.start), len(rows) * self.row_bytes[tensor])
                self.away[tensor] = rows
        return tuple(self.statements)

    def _invoke(self, piece: Piece) -> None:
        """Thousands of pieces make the same few calls, so each is put into words only once."""
        stage = piece.stage
        places = {port: self._place(piece, port) for port in stage.call.ports}
        weights = self._weights(piece)
        row = self._cursor((stage, Slot.FIRST_ROW), piece.start) if stage.call.kernel.rows else ""
        cursors = {Slot.WEIGHTS: weights, Slot.FIRST_ROW: f"(int32_t){row}"}
        key = (stage, _shape(piece), weights, *places.values())
        if key not in self.invocations:
            title = self.site.enter(stage.call)
            text = self.site.invocation(
                stage.call,
                lambda port: self._pointer(stage, port, places[port]),
                lambda slot: cursors.get(slot) or self._slot(piece, slot),
            )
            self.invocations[key] = title, self.site.timed(stage.call, text)
        title, statement = self.invocations[key]
        self.statements = [title, *self.statements, statement]

    def _row(self, tensor: Tensor, row: int) -> int:
        return self.stripes.lines[tensor].offset + (row - self.first_row[tensor]) * self.row_bytes[tensor]

    def _copy(self, piece: Piece, destination: int, source: int, size: int) -> None:
        slide = self.site.slide(self.workspace + destination, self.workspace + source, size)
        self.statements.append(self.site.timed(piece.stage.call, slide))

    def _make_room(self, piece: Piece) -> None:
        stage, tensor = piece.stage, piece.stage.output
        lines = self.stripes.lines.get(tensor)
        if lines is None or (piece.stop - self.first_row[tensor] <= lines.rows and piece.keep_from < piece.start):
            return
        if kept := (piece.start - piece.keep_from) * stage.row_bytes:
            self._copy(piece, lines.offset, self._row(tensor, piece.keep_from), kept)
        self.first_row[tensor] = piece.keep_from

    def _pointer(self, stage: Stage, port: Port, place: int | str) -> str:
        if isinstance(place, str):
            return self.site.pointer(stage.call, port, place)
        return typed(port, self.site.at(self.workspace + place))

    def _place(self, piece: Piece, port: Port) -> int | str:
        """An offset in the workspace, or else the cursor, if any, into a tensor outside it."""
        stage = piece.stage
        if stream := next((stream for stream in stage.streams if stream.port == port), None):
            (row, stop), row_bytes = stream.span(piece.start, piece.stop), stream.row_bytes
        elif port.written and not stage.reduces:
            row, stop, row_bytes = piece.start, piece.stop, stage.row_bytes
        else:
            return ""
        if lines := self.stripes.lines.get(port.tensor):
            first_byte = self.first_row[port.tensor] * self.row_bytes[port.tensor]
            return lines.offset + (row * row_bytes - first_byte if row < stop else 0)
        return self._cursor((stage, port), row * row_bytes)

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
            Slot.SCRATCH: lambda: self.site.at(self.workspace + self.stripes.scratch[stage]),
            Slot.SUMS: lambda: self.site.at(self.workspace + self.stripes.sums) if stage.reduces else "NULL",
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


def _shape(piece: Piece) -> Hashable:
    """All that its tile depends on."""
    stage, start, stop, _ = piece
    spans = [(stream.span(start, stop), stream.reach.padding_before(start)) for stream in stage.streams]
    ends = (start == 0, stop == stage.rows) if stage.reduces else None
    return stop - start, ends, *((last - first, padding) for (first, last), padding in spans)


def _depth(piece: Piece) -> range:
    per_row = piece.stage.call.require_windowed().depth // piece.stage.rows
    return range(piece.start * per_row, piece.stop * per_row)


def _reducing_tile(piece: Piece) -> Struct:
    tiling = piece.stage.call.require_windowed()
    part = "in_channels" if tiling.reduces is Axis.CHANNELS else "in_rows"
    ends = {"resume": int(piece.start > 0), "suspend": int(piece.stop < piece.stage.rows)}
    return tiling.tile(None, **ends, **{part: len(_depth(piece))})


def striped_group(site: Site, stripes: Stripes, workspace: int) -> list[str]:
    """Declares a function that runs the group, and gives the statements that call it."""
    writer = _Writer(site, stripes, workspace)
    cases: dict[tuple[str, ...], int] = {}
    sequence = [cases.setdefault(writer.case(time, piece), len(cases)) for time, piece in enumerate(stripes.pieces)]
    order = np.array(sequence, np.min_scalar_type(len(cases)))
    first, last = (site.numbers[stripes.stages[end].call] for end in (0, -1))
    name = f"layers{first}to{last}"
    switch = [line for case, number in cases.items() for line in (f"case {number}:", *indented([*case, "break;"]))]
    body = [
        f"static const {c_type(order.dtype)} order[] = {{{', '.join(map(str, sequence))}}};",
        *(f"size_t {cursor} = 0;" for cursor, _ in writer.cursors.values()),
        "",
        f"for (size_t i = 0; i < {len(sequence)}; i++) {{",
        *indented(["switch (order[i]) {", *switch, "}"]),
        "}",
    ]
    passed = mentioned({"ram": "uint8_t *", **site.parameters}, body)
    site.unit.declarations.append(f"static void {name}({Interface.declared(passed)})\n{{\n{function_body(body)}\n}}")
    return [f"/* Layers {first} to {last}, in stripes of height {stripes.height} */", f"{name}({', '.join(passed)});"]
