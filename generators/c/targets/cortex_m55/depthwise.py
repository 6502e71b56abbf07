"""Depthwise convolutions, two pixels by eight channels at a time.

Helium has no multiply-accumulate of two integer vectors, so products and sums are separate instructions. For int8,
products have 16-bit lanes, and those of two taps are added before they are widened. VMLAS offsets one product to be
never negative and the other to be always so. Their 32-bit sum is then `65536 * odd + even` for each pair of channels,
plus a constant. One accumulator adds that up as it is, another takes the odd channel by a rounding multiplication, and
the even channel is their difference at the end.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import require
from graphrewrite.generators.c.microkernels.epilogue import portable_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Line, Span, balanced, taps_within
from graphrewrite.generators.c.microkernels.portable import depthwise_parameters, depthwise_twin, repeating_twin
from graphrewrite.generators.c.microkernels.records import BYTES, ENCODINGS, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m55.common import VectorEpilogue, assemble, vector_epilogue
from graphrewrite.generators.c.targets.cortex_m55.cursor import Access, walk

_CHANNELS = 8
_FLOAT_CHANNELS = 4
_SUMS = 16
"""The 32-bit sums that stay in registers, which fill four vectors."""
_ROW_REGISTERS = ("r0", "r1", "r4", "r5")
_WIDEST_LOOPED = 23
"""The most taps in a row, since a low-overhead loop over two rows has to be shorter than 4 KB."""
_MOST_EDGES, _MOST_TAPS_WITH_EDGES = 4, 40
"""With more edges or taps, a load's offset doesn't reach the last edge's biases."""
_LEAST_PADDED = 0.1
"""Edges pay if at least this share of a row's taps is padding, since each takes four bytes a channel."""
_RAISED, _LOWERED = 127 * 128, -128 * 128 - 1
"""The least offset that makes every product of int8 non-negative, and the least that makes every one negative."""


@frozen(eq=False, slots=False)
class _PairedRecords(Records):
    """The biases are stored as the two accumulators start, so that the offsets cancel: the even channels' first."""

    edges: tuple[range, ...] = ()
    """The columns of taps of the windows that leave their padding out. Their biases follow the weights."""
    dropped: int = 0
    """If not 0, the first product loses so many bits and is narrowed to 16. The fractions are then halfwords too."""

    def _surplus(self, columns: int) -> tuple[int, int]:
        """What the offsets add to an even channel and to an odd one, which also gets the negative lane's borrow."""
        pairs, single = divmod(self.filters.runs * columns, 2)
        even = pairs * (_RAISED + _LOWERED) + single * _RAISED
        return even, even + pairs

    def biases_at(self, columns: range) -> int:
        return self.epilogue_at + _CHANNELS * self.edges.index(columns) if columns in self.edges else 0

    @property
    def _words_at(self) -> int:
        return self.epilogue_at + _CHANNELS * len(self.edges)

    @property
    def size(self) -> int:
        return super().size + _CHANNELS * len(self.edges) - _CHANNELS // 2 * bool(self.dropped)

    def pack(self, groups: int = 1) -> NDArray[Any]:
        _, weights, words = np.split(super().pack(groups), [_CHANNELS, self.epilogue_at], axis=1)
        main, *others = (self._biases(columns, groups) for columns in (range(self.filters.length), *self.edges))
        if self.dropped:
            fractions = np.minimum(words[:, _CHANNELS:] >> 16 - self.dropped, 2**15 - 1).astype("<i2")
            words = np.hstack([words[:, :_CHANNELS], fractions.view(self.word)])
        return np.hstack([main, weights, *others, words])

    def _biases(self, columns: range, groups: int) -> NDArray[Any]:
        filters, surplus = self.filters, self._surplus(len(columns))
        left_out = np.delete(filters.weights, columns, axis=2).sum(axis=(1, 2))
        bias = self._split(filters.bias + filters.padding * left_out, groups, "constant")
        odd = bias[:, 1::2] - surplus[1]
        return np.hstack([bias[:, 0::2] + (odd << 16) - surplus[0], odd]).astype(self.word)

    def bias(self, channel: int) -> str:
        even, odd = (f"record[{first + channel // 2}]" for first in (0, _CHANNELS // 2))
        surplus = self._surplus(self.filters.length)
        if channel % 2:
            return f"{odd} + {surplus[1]}"
        return f"(int32_t)((uint32_t){even} - ((uint32_t){odd} << 16)) + {surplus[0]}"

    def epilogue_words(self, channel: int, epilogue_at: str = "") -> list[str]:
        words = super().epilogue_words(channel, str(self._words_at))
        if self.dropped:
            pair = f"record[{self._words_at + _CHANNELS + channel // 2}]"
            words[1] = f"({pair} {'>> 16' if channel % 2 else '& 0xFFFF'}) << {16 - self.dropped}"
        return words


def _bits_to_drop(filters: Filters, epilogue: VectorEpilogue) -> int:
    """How many low bits to drop between the two roundings, so that the second can take 16-bit lanes. 0 if none do.

    Every value that doesn't saturate the result must then fit 16 bits.
    """
    rescale = filters.rescale
    if rescale is None or epilogue.boosts or rescale.rounding is Rounding.EVEN or filters.result != np.int8:
        return 0
    if not (filters.rectified or rescale.truncates):
        return 0
    bits, constant = -rescale.shift, ~filters.weights.any(axis=(1, 2))
    # Layers that drop the usual 2 can share their code.
    for dropped in (2, max(int(bits.max()) - 7, 1)):
        whole = constant & (bits == dropped) & (filters.bias * rescale.kept_multiplier % (1 << 31 + dropped) == 0)
        if dropped <= 16 and bits.max() <= dropped + 7 and ((bits > dropped) | whole).all():
            return dropped
    return 0


class _Group(NamedTuple):
    """Taps that are multiplied together, pixel by pixel. Their loads must come in that order."""

    weights: list[Access]
    inputs: dict[int, list[Access | None]]
    """The loads of inputs, by tap, for each pixel that takes them. None is padding."""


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
    def columns(self) -> list[range]:
        """For each pixel, the columns of taps that it multiplies. Any others are padding that its biases hold."""
        line, inside, length = self.line, self.span.inside, self.records.filters.length
        edges = self.records.edges if isinstance(self.records, _PairedRecords) else ()
        lefts = (line.column(pixel, 0) for pixel in range(self.span.pixels))
        existing = (taps_within(range(inside.start - x, inside.stop - x), length, line.dilation) for x in lefts)
        return [taps if taps in edges else range(length) for taps in existing]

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

    def groups(self, rows: int, size: int, start: int = 0, skipped: int = 0) -> list[_Group]:
        """The taps of so many rows of the window, column by column, `size` at a time.

        Their weights are `start` bytes after r2, which ends `skipped` bytes after them.
        """
        records, pixels = self.records, range(self.span.pixels)
        length, unit = records.filters.length, records.encoding.bits // 8
        runs = itertools.groupby(range(length), lambda tap: [p for p in pixels if tap in self.columns[p]])
        groups = [
            (users, places[first : first + size])
            for users, taps in runs
            if users
            for places in [[(row, tap) for tap in taps for row in range(rows)]]
            for first in range(0, len(places), size)
        ]
        offsets = [start + (row * length + tap) * records.channels * unit for _, own in groups for row, tap in own]
        weights = walk("r2", offsets, unit, end=start + rows * length * records.channels * unit + skipped)
        reads = [(row, self.line.column(pixel, tap)) for users, own in groups for pixel in users for row, tap in own]
        inputs = [
            self._inputs(own, [column for row, column in reads if row == own], self.origin) for own in range(rows)
        ]
        return [
            _Group([next(weights) for _ in own], {pixel: [next(inputs[row]) for row, _ in own] for pixel in users})
            for users, own in groups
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


def _edges(filters: Filters, line: Line) -> tuple[range, ...]:
    """The kinds of padded window that get biases of their own, which pays in a narrow image."""
    edges = tuple(dict.fromkeys(line.edges))
    padded = sum(filters.length - len(taps) for taps in line.edges) / (line.columns * filters.length)
    return edges if all(edges) and len(edges) <= _MOST_EDGES and padded >= _LEAST_PADDED and filters.runs > 1 else ()


def _records(filters: Filters, line: Line) -> Records:
    encoding = ENCODINGS[max(filters.weight_bits, 8)]
    if filters.rescale is None:
        return Records(filters, portable_epilogue(filters), _FLOAT_CHANNELS, filters.length, encoding)
    epilogue = vector_epilogue(filters)
    if not (filters.element == np.int8 and encoding is BYTES and filters.sums_fit(31)):
        return Records(filters, epilogue, _CHANNELS, filters.length, encoding)
    edges = _edges(filters, line) if filters.weights[0].size <= _MOST_TAPS_WITH_EDGES else ()
    dropped = _bits_to_drop(filters, epilogue)
    return _PairedRecords(filters, epilogue, _CHANNELS, filters.length, encoding, edges=edges, dropped=dropped)


def vector_depthwise(filters: Filters, line: Line) -> DepthwiseMicrokernel:
    require(line.multiplier < 1 << 12, "the offsets of its outputs need more than 16 bits")
    require(filters.runs <= len(_ROW_REGISTERS) or filters.length <= _WIDEST_LOOPED, "its window is too large")
    # Each multiple of the channels is packed as a layer of its own, and their records take turns.
    records = _records(filters.reordered(np.arange(filters.channels).reshape(-1, line.multiplier).T.ravel()), line)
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
