"""3x3 depthwise convolutions, one channel at a time along whole rows.

All nine weights stay in registers. Each column of three inputs is loaded once, and goes into the sums of the two or
three windows that hold it. The upper two inputs are packed for SMLAD where that serves more than one window.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.kernel import TILE, WEIGHTS, Kernel, Layer
from graphrewrite.generators.c.kernels.nests.folding import filters_of
from graphrewrite.generators.c.kernels.nests.geometry import Geometry, Slide
from graphrewrite.generators.c.microkernels.records import BYTES, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.common import LARGEST_OFFSET, SOURCES, assemble, quickest_epilogue
from graphrewrite.generators.c.tiling import Overlap
from graphrewrite.ops.convolution import ConvParameters

_TAPS = 3
_SUMS = ("r10", "r11", "r12")
_CELLS = (0, 1, 3, 4, 2, 6, 5, 7, 8, None, None, None)
"""The taps of a record. SXTB16 takes its words apart into the upper two taps of each column, and the lowest row's."""
_PARAMETERS = ("const int8_t *in", "int8_t *out", "const int32_t *record", "int32_t rows")
_SHORT_TURN, _LONG_TURN = 3, 6
"""The outputs in a turn of the loop, after which the sums are back in the same registers."""


class _Column(NamedTuple):
    """What is done with a column of the input."""

    offset: int | None
    """From the input pointer. None for padding."""
    uses: list[tuple[int, str]]
    """The column of taps and the sum, for each window that holds it. The first tap starts a sum."""
    free: list[str]
    """The registers that hold no sum until it has been loaded."""
    finished: int | None
    """The offset of the output that it completes."""


@frozen
class _Row:
    """The columns of a row, as a head, a loop and a tail."""

    slide: Slide
    channels: int
    turn: int

    @property
    def first(self) -> int:
        """The first column from which every column has all the uses that its place in a turn gives it."""
        return max(_TAPS - self.slide.stride, self.slide.padding)

    @property
    def turns(self) -> int:
        slide = self.slide
        last = min((slide.outputs - 1) * slide.stride + slide.stride, slide.padding + slide.inputs)
        turns = (last - self.first) // (self.turn * slide.stride)
        return turns if turns > 1 else 0

    @property
    def reach(self) -> int:
        """The largest offset of a column."""
        return max(column.offset or 0 for part in self.parts() for column in part)

    def parts(self) -> list[list[_Column]]:
        stride, looped = self.slide.stride, self.turns * self.turn
        end = (self.slide.outputs - 1) * stride + _TAPS
        body = range(self.first, self.first + min(looped, self.turn) * stride)
        tail = range(self.first + looped * stride, end)
        return [list(self._columns(*part)) for part in ((range(self.first), 0), (body, 0), (tail, looped))]

    def _columns(self, columns: range, passed: int) -> Iterator[_Column]:
        """The pointers have moved on by `passed` outputs."""
        slide = self.slide
        for column in columns:
            starts = ((tap, *divmod(column - tap, slide.stride)) for tap in reversed(range(_TAPS)))
            pixels = {tap: pixel for tap, pixel, rest in starts if not rest and 0 <= pixel < slide.outputs}
            uses = [(tap, _SUMS[pixel % _TAPS]) for tap, pixel in pixels.items()]
            inside = 0 <= column - slide.padding < slide.inputs
            yield _Column(
                (column - slide.padding - passed * slide.stride) * self.channels if inside else None,
                uses,
                ["lr", *(each for each in _SUMS if not any(tap and each == held for tap, held in uses))],
                (pixels[_TAPS - 1] - passed) * self.channels if _TAPS - 1 in pixels else None,
            )


def depthwise_rows(layer: Layer[ConvParameters], least_stride: int) -> Kernel:
    require(layer.op.is_depthwise(layer.inputs[1].shape) and not layer.tiled, "it is not depthwise, or it is tiled")
    require(not layer.small_code, "each kind of row takes a long function")
    geometry = Geometry.of_window(layer, layer.inputs[1].shape[1:-1])
    rows, columns, channels = geometry.rows, geometry.columns, geometry.channels
    require(all((each.taps, each.dilation) == (_TAPS, 1) for each in (rows, columns)), "it is not 3x3")
    require(columns.stride <= 2 and channels == geometry.in_channels, "it has a long stride or a multiplier")
    require(columns.stride >= least_stride, "spans are quicker at its stride")
    require(np.max(layer.op.pads) <= 1, "it has much padding")
    filters = filters_of(layer)
    require(filters.element == filters.result == np.int8 and filters.weight_bits <= 8, "it is not int8")
    filters, epilogue = quickest_epilogue(evolve(filters, weights=filters.weights.reshape(channels, 1, -1)))
    require(epilogue.shift is not None or len(epilogue.stages) == 2, "its epilogue needs too many registers")
    require({"times", "to_even", "boost"}.isdisjoint(epilogue.stages), "its epilogue needs too many registers")
    records = Records(
        filters, epilogue, 1, _TAPS**2, BYTES, lambda *_: [tap if tap is None else Cell(0, tap) for tap in _CELLS]
    )

    tops = range(-rows.padding, rows.outputs * rows.stride - rows.padding, rows.stride)
    kinds = Counter(range(max(-top, 0), min(rows.inputs - top, _TAPS)) for top in tops)
    require(all(len(kind) > 1 for kind in kinds), "a window has one row of input at most")
    looped = {kind for kind, count in kinds.items() if count > 1 and layer.stripe_rows != 1}

    def row_for(existing: range) -> _Row:
        long = layer.spare_flash or (len(existing) == _TAPS and columns.stride == 1)
        room = LARGEST_OFFSET - (len(existing) - 1) * columns.inputs * channels
        turns = (_LONG_TURN, _SHORT_TURN) if long else (_SHORT_TURN,)
        reachable = [row for turn in turns if (row := _Row(columns, channels, turn)).reach <= room]
        require(reachable, "its rows are too long for a load's offset")
        return reachable[0]

    def function(existing: range, row: _Row) -> Definition:
        values: dict[str, Any] = {
            "records": records,
            "geometry": geometry,
            "existing": existing,
            "several": existing in looped,
        }
        twin = SOURCES.define("depthwise_row.c.j2", "depthwise_row", records.needs, parameters=_PARAMETERS, **values)
        return assemble("depthwise_row.S.j2", twin, _PARAMETERS, row=row, parts=row.parts(), **values)

    def write() -> Definition:
        functions = {kind: function(kind, row) for kind, row in code.items()}
        values: dict[str, Any] = {"geometry": geometry, "functions": functions, "looped": looped}
        return SOURCES.define("depthwise_rows.c.j2", "depthwise", [*functions.values()], **values)

    code = {kind: row_for(kind) for kind in kinds}
    packed = records.pack()
    per_call = 40 + (24 if looped else 16) * channels + layer.cpu.flash.rereading(packed.nbytes)
    per_row = 8 + columns.outputs * ((13 if columns.stride == 1 else 18) + epilogue.cost)
    return Kernel(
        Definition.deferred(write),
        [TILE, layer.inputs[0], layer.outputs[0], WEIGHTS],
        weights=lambda _: packed,
        tiling=geometry.tiling(channelwise=True),
        overlap=Overlap(per_channel=True, slides=True),
        cost=rows.outputs * channels * per_row + len(kinds) * per_call,
        call_cost=per_call,
        can_spend=layer.striped,
    )
