"""The C for one tile of a layer: the transfers of its operands, and a function for a core's share of it.

Every size and offset is a literal in the code, so the cores read no description from L2 and decode none.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from graphrewrite.generators.c.cluster.job import Loop, Operand, Role
from graphrewrite.generators.c.cluster.solver import Tiling
from graphrewrite.generators.c.cluster.spans import Scope, Span, Term, minus, offset, over, plus, reaches_of, times
from graphrewrite.generators.c.emit.calls import Site, function_body, typed
from graphrewrite.generators.c.emit.unit import TEMPLATES
from graphrewrite.generators.c.kernel import Slot
from graphrewrite.generators.c.plan.program import Port
from graphrewrite.generators.c.source import c_type
from graphrewrite.generators.c.tiling import Axis


class Place(NamedTuple):
    """Where an operand is while its layer runs."""

    l1: int
    """The offset of its first buffer, or of the whole tensor if that stays in L1."""
    l2: str | None = None
    """C for its address, if DMA moves it."""
    striped: Loop | None = None
    """If it passes from one layer of a stripe to the next: the loop along which L1 has only the stripe's part."""


class Transfer(NamedTuple):
    operand: int
    level: int
    """It moves at each step of this loop, counted from 1 for the innermost, and of those outside."""
    flip: int
    """The distance to its second buffer, or 0 if it has one."""
    declarations: Mapping[str, str]
    call: str


class TileCode:
    """`locate` gives the tile that a task has, from the C before that task's fields."""

    def __init__(self, site: Site, tiling: Tiling, places: Sequence[Place], locate: Callable[[str], Scope]) -> None:
        self._tile = locate
        self._site, self._tiling, self._job = site, tiling, tiling.job
        self._places = dict(zip(tiling.job.operands, places, strict=True))
        self._buffers = dict(zip(tiling.job.operands, tiling.buffers, strict=True))
        if rows := tiling.job.call.kernel.rows:
            site.unit.define(reaches_of(rows))

    def transfers(self, written: bool, task: str) -> list[Transfer]:
        """`task` is the C before a field of the task whose tile it is."""
        moved = (operand for operand, place in self._places.items() if place.l2 and operand.written == written)
        return [self._transfer(operand, task) for operand in moved]

    def _box(self, operand: Operand, scope: Scope) -> list[Span]:
        return [scope.of(extent, self._job.sizes) for extent in operand.extents]

    def _buffer(self, operand: Operand, task: str) -> Term:
        """The offset in L1 of the operand's current buffer."""
        flips = self._buffers[operand][1] == 2 and operand.role is not Role.PRIVATE
        return plus(self._places[operand].l1, f"{task}buffer{self._job.operands.index(operand)}" if flips else 0)

    def _in_home(self, operand: Operand, scope: Scope) -> Term:
        """How many bytes into the whole operand the scope's part starts."""
        whole = [Span(0, extent.size) for extent in operand.extents]
        image = times(scope.loops[Loop.IMAGES].start, operand.image_bytes * operand.per_image)
        return plus(image, times(offset(whole, self._box(operand, scope)), operand.item))

    def _record_bytes(self, scope: Scope) -> Term:
        depth, step = self._job.sizes[Loop.DEPTH], self._tiling.tile[Loop.DEPTH]
        full, last = self._job.record_bytes(step), self._job.record_bytes(depth % step or step)
        return full if full == last else f"({scope.loops[Loop.DEPTH].length} < {step} ? {last} : {full})"

    def _records(self, scope: Scope) -> Span:
        """In bytes. Weights are stored part by part, and within a part record by record."""
        job, step = self._job, self._tiling.tile[Loop.DEPTH]
        (first, count), granule = scope.loops[Loop.CHANNELS], job.tiling.channel_granule
        part = over(scope.loops[Loop.DEPTH].start, step) if job.tiling.reduces is Axis.CHANNELS else 0
        record = self._record_bytes(scope)
        start = plus(times(part, len(job.weights), job.record_bytes(step)), times(over(first, granule), record))
        return Span(start, times(over(plus(count, granule - 1), granule), record))

    def _transfer(self, operand: Operand, task: str) -> Transfer:
        scope, loops = self._tile(task), self._tiling.loops
        if operand.role is Role.RECORDS:
            start, size = self._records(scope)
            shape: Sequence[Term] = size, 1, 0, 1, 0
        else:
            start, shape = self._in_home(operand, scope), _lines(operand, self._box(operand, scope))
        near, far = plus("l1", self._buffer(operand, task)), plus(str(self._places[operand].l2), start)
        arguments = ", ".join(map(str, (*((far, near) if operand.written else (near, far)), *shape)))
        changing = [level for level, loop in enumerate(loops) if loop in self._job.loops_of(operand)]
        size, count = self._buffers[operand]
        return Transfer(
            self._job.operands.index(operand),
            min(changing, default=len(loops)) + 1,
            size * (count - 1),
            scope.needed_by(arguments),
            f"{'store' if operand.written else 'load'}_box({arguments});",
        )

    def share(self, task_type: str) -> str:
        """Declares the function for a core's share of a task's tile, and gives its name."""
        job, ways, tile = self._job, self._tiling.ways, self._tile("task->")
        own = Scope(tile.loops, tile.declarations, "own_")
        for axis in Axis:
            if ways[axis] > 1:
                inner = math.prod(ways[axis + 1 :])
                index = (
                    f"{over('core', inner)} % {ways[axis]}" if inner * ways[axis] < ways.size else over("core", inner)
                )
                share = f"share_of({tile.loops[axis].arguments}, {index}, {ways[axis]}, {job.granules[axis]})"
                own.loops[axis] = own.declare(axis.name.lower(), share)
        empty = [own.loops[axis].length for axis in Axis if ways[axis] > 1]
        fields = (
            self._tile_fields(tile, own)
            if Slot.TILE in [each for each in job.call.arguments if isinstance(each, Slot)]
            else {}
        )
        invocation = self._invocation(lambda operand: self._address(operand, tile, own), own)
        name, listed = (
            self._site.unit.fresh_name("share"),
            ", ".join(f".{key} = {term}" for key, term in fields.items()),
        )
        text = TEMPLATES.render(
            "cluster/share.c.j2",
            name=name,
            task_type=task_type,
            declarations=own.needed_by(f"{listed} {invocation} {empty}"),
            empty=empty,
            tile=function_body([f"const tile_t tile = {{{listed}}};"]) if fields else None,
            invocation=function_body([f"{invocation};"]),
        )
        self._site.unit.declarations.append(text.strip())
        return name

    def _held(self, operand: Operand, tile: Scope) -> list[Span]:
        """The box of it that is in L1."""
        if self._places[operand].l2:
            return self._box(operand, tile)
        striped = self._places[operand].striped
        cut = (striped is not None and extent.follows is striped for extent in operand.extents)
        return [
            tile.of(extent, self._job.sizes) if is_cut else Span(0, extent.size)
            for extent, is_cut in zip(operand.extents, cut, strict=True)
        ]

    def _address(self, operand: Operand, tile: Scope, own: Scope) -> Term:
        if operand.role is Role.PRIVATE:
            within: Term = times("core", self._buffers[operand][0])
        elif operand.role is Role.RECORDS:
            first = tile.loops[Loop.CHANNELS].start if self._places[operand].l2 else 0
            channels = minus(own.loops[Loop.CHANNELS].start, first)
            within = times(over(channels, self._job.tiling.channel_granule), self._record_bytes(tile))
        elif self._places[operand].l2 or self._places[operand].striped is not None:
            within = times(offset(self._held(operand, tile), self._box(operand, own)), operand.item)
        else:
            within = self._in_home(operand, own)
        return plus("task->l1", self._buffer(operand, "task->"), within)

    def _tile_fields(self, tile: Scope, own: Scope) -> dict[str, Term]:
        job, depth = self._job, own.loops[Loop.DEPTH]
        fields: dict[str, Term] = {axis.name.lower(): own.loops[axis].length for axis in Axis}
        for role in (Role.IN, Role.OUT, Role.BESIDE):
            operand = next((each for each in job.operands if each.role is role), None)
            if operand and role is Role.IN:
                counts = zip(Axis, self._box(operand, own), strict=True)
                fields |= {f"in_{axis.name.lower()}": span.length for axis, span in counts}
            _, columns, channels = self._held(operand, tile) if operand else [Span(0, 0)] * 3
            fields[f"{role.name.lower()}_row_stride"] = times(columns.length, channels.length)
            fields[f"{role.name.lower()}_pixel_stride"] = channels.length
        in_parts = Loop.DEPTH in self._tiling.loops
        return fields | {
            "pad_top": own.padding_before(Loop.ROWS, job.tiling.rows),
            "pad_left": own.padding_before(Loop.COLUMNS, job.tiling.columns),
            "resume": f"{depth.start} > 0" if in_parts else 0,
            "suspend": f"{plus(*depth)} < {job.sizes[Loop.DEPTH]}" if in_parts else 0,
        }

    def _invocation(self, locate: Callable[[Operand], Term], own: Scope) -> str:
        job = self._job

        def address(source: object) -> str:
            same = (
                operand
                for operand in job.operands
                if operand.source is source or (operand.port and isinstance(source, Port) and operand.port == source)
            )
            return next((str(locate(operand)) for operand in same), "NULL")

        def table(data: NDArray[Any], source: object) -> str:
            return f"(const {c_type(data.dtype)} *)({address(source)})"

        def slot(wanted: Slot) -> str:
            granule = job.call.outputs[0].count // job.tiling.output.rows
            suppliers: dict[Slot, Callable[[], str]] = {
                Slot.TILE: lambda: "&tile",
                Slot.COUNT: lambda: str(times(own.loops[Loop.ROWS].length, granule)),
                Slot.FIRST_ROW: lambda: str(own.loops[Loop.ROWS].start),
                Slot.ROW_COUNT: lambda: str(own.loops[Loop.ROWS].length),
                Slot.WEIGHTS: lambda: table(job.weights, wanted),
            }
            return suppliers.get(wanted, lambda: address(wanted))()

        return self._site.invocation(
            job.call, lambda port: typed(port, address(port)), slot, lambda data: table(data, data)
        )


def _lines(operand: Operand, box: Sequence[Span]) -> tuple[Term, ...]:
    """A box as few, long lines: their bytes, count and stride, and the count and stride of planes of them."""
    (_, rows), (_, columns), (_, channels) = box
    _, width, depth = (extent.size for extent in operand.extents)
    pixel, run = depth * operand.item, times(channels, operand.item)
    if channels == depth:
        return (
            (times(rows, columns, run), 1, 0, 1, 0)
            if columns == width
            else (times(columns, run), rows, width * pixel, 1, 0)
        )
    return (run, times(rows, columns), pixel, 1, 0) if columns == width else (run, columns, pixel, rows, width * pixel)
