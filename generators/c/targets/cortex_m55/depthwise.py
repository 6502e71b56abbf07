"""Depthwise convolutions, two pixels by eight channels at a time.

Helium has no multiply-accumulate of two integer vectors, so products and sums are separate instructions. For int8,
products have 16-bit lanes, and those of two taps are added before they are widened. VMLAS offsets one product to be
never negative and the other to be always so. Their 32-bit sum is then `65536 * odd + even` for each pair of channels,
plus a constant. One accumulator adds that up as it is, another takes the odd channel by a rounding multiplication, and
the even channel is their difference at the end.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Line, Span, balanced
from graphrewrite.generators.c.microkernels.portable import depthwise_parameters, depthwise_twin, repeating_twin
from graphrewrite.generators.c.microkernels.records import BYTES, ENCODINGS, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m55.common import assemble, vector_epilogue
from graphrewrite.generators.c.targets.cortex_m55.cursor import Access, walk

_CHANNELS = 8
_FLOAT_CHANNELS = 4
_SUMS = 16
"""The 32-bit sums that stay in registers, which fill four vectors."""
_ROW_REGISTERS = ("r0", "r1", "r4", "r5")
_WIDEST_LOOPED = 23
"""The most taps in a row, since a low-overhead loop over two rows has to be shorter than 4 KB."""
_RAISED, _LOWERED = 127 * 128, -128 * 128 - 1
"""The least offset that makes every product of int8 non-negative, and the least that makes every one negative."""


@frozen(eq=False, slots=False)
class _PairedRecords(Records):
    """The biases are stored as the two accumulators start, so that the offsets cancel: the even channels' first."""

    @property
    def _surplus(self) -> tuple[int, int]:
        """What the offsets add to an even channel and to an odd one, which also gets the negative lane's borrow."""
        pairs, single = divmod(self.filters.runs * self.filters.length, 2)
        even = pairs * (_RAISED + _LOWERED) + single * _RAISED
        return even, even + pairs

    def pack(self, groups: int = 1) -> NDArray[Any]:
        packed = super().pack(groups)
        odd = packed[:, 1:_CHANNELS:2] - self._surplus[1]
        packed[:, :_CHANNELS] = np.hstack([packed[:, 0:_CHANNELS:2] + (odd << 16) - self._surplus[0], odd])
        return packed

    def bias(self, channel: int) -> str:
        even, odd = (f"record[{first + channel // 2}]" for first in (0, _CHANNELS // 2))
        if channel % 2:
            return f"{odd} + {self._surplus[1]}"
        return f"(int32_t)((uint32_t){even} - ((uint32_t){odd} << 16)) + {self._surplus[0]}"


class _Group(NamedTuple):
    """Taps that are multiplied together, pixel by pixel. Their loads must come in that order."""

    weights: list[Access]
    inputs: list[list[Access | None]]
    """The loads of inputs, by pixel and tap. None is padding."""


@frozen(slots=False)
class _Listing:
    """The addresses of a microkernel. `_ROW_REGISTERS` walk rows of the input, r2 the record and r3 the output."""

    records: Records
    line: Line
    span: Span

    @property
    def held(self) -> Sequence[str]:
        """The registers of all rows, if there are enough. Otherwise rows are loaded two at a time for each record."""
        runs = self.records.filters.runs
        return _ROW_REGISTERS[:runs] if runs <= len(_ROW_REGISTERS) else ()

    @functools.cached_property
    def origin(self) -> int:
        """How many bytes into their rows the held registers point: where their loads need the fewest additions."""

        def additions(origin: int) -> int:
            accesses = self._inputs(0, columns, origin)
            return sum(bool(access.before) + bool(access.after) for access in accesses if access)

        taps, pixels = range(self.records.filters.length), range(self.span.pixels)
        columns = [self.line.column(pixel, tap) for tap in taps for pixel in pixels]
        pitch = self.line.pitch * self.records.filters.element.itemsize
        return min(range(0, len(self.span.inside) * pitch, pitch) if self.held else (), key=additions, default=0)

    def groups(self, rows: int, size: int, start: int = 0) -> list[_Group]:
        """The taps of so many rows of the window, column by column, `size` at a time.

        Their weights are `start` bytes after r2.
        """
        records, pixels = self.records, range(self.span.pixels)
        length, unit = records.filters.length, records.encoding.bits // 8
        places = [(row, tap) for tap in range(length) for row in range(rows)]
        offsets = [start + (row * length + tap) * records.channels * unit for row, tap in places]
        weights = walk("r2", offsets, unit, end=start + len(places) * records.channels * unit)
        groups = [places[first : first + size] for first in range(0, len(places), size)]
        reads = [(row, self.line.column(pixel, tap)) for group in groups for pixel in pixels for row, tap in group]
        inputs = [
            self._inputs(own, [column for row, column in reads if row == own], self.origin) for own in range(rows)
        ]
        return [
            _Group([next(weights) for _ in group], [[next(inputs[row]) for row, _ in group] for _ in pixels])
            for group in groups
        ]

    def _inputs(self, row: int, columns: Sequence[int], origin: int) -> Iterator[Access | None]:
        inside, size = self.span.inside, self.records.filters.element.itemsize
        offsets = [(column - inside.start) * self.line.pitch * size - origin for column in columns if column in inside]
        accesses = walk(_ROW_REGISTERS[row], offsets, size, end=self.records.channels * size if self.held else None)
        return (next(accesses) if column in inside else None for column in columns)

    @property
    def outputs(self) -> list[Access]:
        size = self.records.filters.result.itemsize
        offsets = [pixel * self.line.pitch * size for pixel in range(self.span.pixels)]
        return list(walk("r3", offsets, size, end=self.records.channels * size))


def _function(records: Records, line: Line, span: Span, repeating: bool = False) -> Definition:
    return assemble(
        "depthwise.S.j2",
        (repeating_twin if repeating else depthwise_twin)(records, line, span),
        depthwise_parameters(records, repeating),
        floats=records.filters.rescale is None,
        listing=_Listing(records, line, span),
        repeating=repeating,
        offsets=(_RAISED, _LOWERED) if isinstance(records, _PairedRecords) else None,
    )


def _records(filters: Filters) -> Records:
    encoding = ENCODINGS[max(filters.weight_bits, 8)]
    if filters.rescale is None:
        return Records(filters, portable_epilogue(filters), _FLOAT_CHANNELS, filters.length, encoding)
    paired = filters.element == np.int8 and encoding is BYTES and filters.sums_fit(31)
    return (_PairedRecords if paired else Records)(
        filters, vector_epilogue(filters), _CHANNELS, filters.length, encoding
    )


def vector_depthwise(filters: Filters, line: Line) -> DepthwiseMicrokernel:
    require(line.multiplier < 1 << 12, "the offsets of its outputs need more than 16 bits")
    require(filters.runs <= len(_ROW_REGISTERS) or filters.length <= _WIDEST_LOOPED, "its window is too large")
    # Each multiple of the channels is packed as a layer of its own, and their records take turns.
    records = _records(filters.reordered(np.arange(filters.channels).reshape(-1, line.multiplier).T.ravel()))
    packed = records.pack(line.multiplier).reshape(line.multiplier, -1, records.size).swapaxes(0, 1)
    pixels = balanced(line.columns, _SUMS // records.channels)
    per_tap = (3.5 if isinstance(records, _PairedRecords) else 5 if filters.rescale else 2) + 1 / pixels
    function = functools.partial(_function, records, line)
    return DepthwiseMicrokernel(
        function,
        pixels,
        records.channels,
        packed.reshape(-1, records.size),
        cost=(filters.runs * (filters.length * per_tap + 2 / pixels) + 10 + 8 / pixels) / records.channels,
        overread=-line.channels % records.channels * filters.element.itemsize,
        repeating=functools.partial(function, repeating=True) if line.multiplier == 1 else None,
    )
