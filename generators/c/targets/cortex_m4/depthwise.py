"""Depthwise convolutions.

SMLAD adds its two products, so in channels-last data it can only serve one channel. The sliding kernel therefore takes
a channel at a time along a span of pixels: each input is loaded once for all the windows that hold it, and neighbours
are packed into pairs where that pays.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from attrs import frozen

from graphrewrite.core.matcher import Declined
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Line, Span, balanced
from graphrewrite.generators.c.microkernels.portable import column_uses, depthwise_parameters, depthwise_twin
from graphrewrite.generators.c.microkernels.records import BYTES, HALVES, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.common import (
    LARGEST_OFFSET,
    REGISTERS,
    assemble,
    longest_loop,
    quickest_epilogue,
)

_FREE = REGISTERS[5:]
"""The registers for weights and sums. The others hold `rows`, the record, a row and two inputs."""

Operand = tuple[int, ...]
"""The one or two taps whose weights share a register."""


class _Product(NamedTuple):
    instruction: str
    pixel: int
    input: int
    """Which of the two input registers."""
    operand: int


class _Fetch(NamedTuple):
    """One input column, or two that are packed into the first input register, and all that is done with them."""

    columns: tuple[int, ...]
    products: list[_Product]


@frozen
class _Segment:
    """Taps of a row of the window whose weights are in registers together."""

    taps: range
    operands: Sequence[Operand]

    def fetches(self, line: Line, pixels: int) -> Iterator[_Fetch]:
        uses = column_uses(line, pixels, self.taps)
        columns = sorted(uses, reverse=True)
        while columns:
            first = columns.pop()
            packed = self._packed(uses[first], uses[columns[-1]]) if columns else []
            # Packing takes an instruction, and each SMLAD saves one.
            if sum(product.instruction == "smlad" for product in packed) > 1:
                yield _Fetch((first, columns.pop()), packed)
            else:
                yield _Fetch((first,), [self._single(pixel, 0, tap) for pixel, tap in uses[first].items()])

    def _packed(self, low: dict[int, int], high: dict[int, int]) -> list[_Product]:
        products = []
        for pixel in sorted(low | high):
            if pixel in low and pixel in high and (low[pixel], high[pixel]) in self.operands:
                products.append(_Product("smlad", pixel, 0, self.operands.index((low[pixel], high[pixel]))))
            else:
                products += [self._single(pixel, i, taps[pixel]) for i, taps in enumerate((low, high)) if pixel in taps]
        return products

    def _single(self, pixel: int, register: int, tap: int) -> _Product:
        index, operand = next((index, operand) for index, operand in enumerate(self.operands) if tap in operand)
        return _Product("smlab" + "bt"[operand.index(tap)], pixel, register, index)


def _segments(taps: int, length: int, both_phases: bool) -> list[_Segment]:
    """With `both_phases`, pairs start at odd taps as well as even ones, to suit windows that are a step apart."""
    segments = []
    for start in range(0, taps, length):
        own = range(start, min(start + length, taps))
        overlapping: list[Operand] = list(itertools.pairwise(own)) if both_phases else []
        segments.append(_Segment(own, overlapping or [tuple(own[i : i + 2]) for i in range(0, len(own), 2)]))
    return segments


@frozen
class _Plan:
    line: Line
    segments: Sequence[_Segment]

    @property
    def operands(self) -> int:
        return max(2, *(len(segment.operands) for segment in self.segments))

    def row_cost(self, pixels: int) -> int:
        """In cycles."""
        fetches = [fetch for segment in self.segments for fetch in segment.fetches(self.line, pixels)]
        unpacking = sum(2 + len(segment.operands) for segment in self.segments)
        return 1 + unpacking + sum(2 * len(fetch.columns) + len(fetch.products) for fetch in fetches)

    def row_bytes(self, pixels: int) -> int:
        fetches = [fetch for segment in self.segments for fetch in segment.fetches(self.line, pixels)]
        unpacking = sum(1 + len(segment.operands) for segment in self.segments)
        return 4 * (1 + unpacking + sum(2 * len(fetch.columns) - 1 + len(fetch.products) for fetch in fetches))


def operand_cells(segments: Iterable[Sequence[Operand]], in_bytes: bool) -> list[Cell | None]:
    """A stored word is one operand of halfwords, or two of bytes that SXTB16 takes apart."""
    cells: list[Cell | None] = []
    for operands in segments:
        pairs = [(*operand, None)[:2] for operand in operands]
        if in_bytes:
            words = itertools.zip_longest(pairs[0::2], pairs[1::2], fillvalue=(None, None))
            pairs = [halves for even, odd in words for halves in zip(even, odd, strict=True)]
        cells += [None if tap is None else Cell(0, tap) for pair in pairs for tap in pair]
    return cells


@functools.cache
def _best_plan(line: Line, rows: int, taps: int, element_bytes: int) -> tuple[float, int, _Plan] | None:
    """The cycles per output, before the epilogue, with the pixels and the plan that give them."""
    choices = []
    for length, both_phases in itertools.product(
        sorted({taps, min(taps, 3), min(taps, 4), min(taps, 6)}), (False, True)
    ):
        plan = _Plan(line, _segments(taps, length, both_phases))
        for most in range(1, len(_FREE) - plan.operands + 1):
            pixels = balanced(line.columns, most)
            reach = max(line.column(pixels - 1, taps - 1), (pixels - 1) * line.multiplier) * line.pitch
            if reach * element_bytes <= LARGEST_OFFSET:
                choices.append(((rows * plan.row_cost(pixels) + 16) / pixels, pixels, plan))
    return min(choices, key=lambda choice: choice[0], default=None)


def sliding_depthwise(flash: Flash, filters: Filters, line: Line) -> DepthwiseMicrokernel:
    filters, epilogue = quickest_epilogue(filters)
    best = _best_plan(line, filters.runs, filters.length, max(filters.element.itemsize, filters.result.itemsize))
    if best is None or 4 * filters.runs > LARGEST_OFFSET:
        raise Declined("the window is too large for a load's offset")
    cost, pixels, plan = best
    encoding = HALVES if filters.weight_bits == 16 else BYTES
    cells = operand_cells([segment.operands for segment in plan.segments], encoding is BYTES)
    records = Records(filters, epilogue, 1, filters.length, encoding, lambda *_: cells)

    def function(span: Span) -> Definition:
        return assemble(
            "depthwise_sliding.S.j2",
            depthwise_twin(records, line, span),
            depthwise_parameters(records),
            records=records,
            line=line,
            span=span,
            segments=[(len(part.operands), list(part.fetches(line, span.pixels))) for part in plan.segments],
            operands=_FREE[: plan.operands],
            sums=list(_FREE[-span.pixels :]),
            looped=filters.runs * plan.row_bytes(span.pixels) + 4 * span.pixels * epilogue.cost + 60
            > longest_loop(flash),
        )

    return DepthwiseMicrokernel(function, pixels, 1, records.pack(), cost + epilogue.cost)
