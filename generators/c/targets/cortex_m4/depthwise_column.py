"""Depthwise windows of one column, as in sequences. A record holds four channels' taps, in pairs for SMLAD.

A lone pixel goes four channels at a time. A longer span goes down the sequence one channel at a time: each input is
packed into a pair once, and each pair meets the weights of two neighbouring taps for every output that holds both.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from graphrewrite.core.matcher import require
from graphrewrite.generators.c.flash import Flash
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.interface import DepthwiseMicrokernel, Descent, Line, Span
from graphrewrite.generators.c.microkernels.portable import c_types, depthwise_parameters
from graphrewrite.generators.c.microkernels.records import HALVES, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.cortex_m4.common import (
    LARGEST_OFFSET,
    REGISTERS,
    SOURCES,
    StagedEpilogue,
    assemble,
    longest_loop,
    quickest_epilogue,
    refetching,
)

_CHANNELS = 4
_FREE = REGISTERS[3:]
"""r0 walks the input, r1 the output, and r2 is a temporary."""
_LONGEST_DESCENT = 64
"""The most taps, since a descent has no loop over them."""

Word = int | str
"""What a channel keeps in a register or on the stack: the weights of a tap and the next, or a constant by its name."""


class _Product(NamedTuple):
    pixel: int
    pair: int
    tap: int
    """That of the pair's first input. At -1, or at the last tap, only one of its inputs counts."""


class _Step(NamedTuple):
    """Pairs of inputs to load, and the products that take the same two words."""

    loads: list[int]
    words: list[Word]
    products: list[_Product]


class _Block(NamedTuple):
    pixels: range
    steps: list[_Step]


@frozen(slots=False)
class _Plan:
    """A span as a head, a loop and a tail, each of blocks of outputs whose sums are in registers together."""

    span: Span
    taps: int
    stride: int
    finishing: tuple[str, ...]
    """The words of the epilogue."""
    block: int
    window: int
    """How many registers take turns at holding pairs of inputs."""
    carries: bool
    """Whether a block leaves its last pairs in registers for the next."""
    turn: int
    """The blocks in a turn of the loop."""

    def word(self, tap: int) -> int:
        return min(max(tap, 0), max(self.taps - 2, 0))

    @functools.cached_property
    def words(self) -> list[Word]:
        taps = {self.word(product.tap) for step in self._block(0).steps for product in step.products}
        return ["bias", *sorted(taps), *self.finishing]

    @functools.cached_property
    def held(self) -> dict[Word, str]:
        """The words that stay in registers. The others pass through r2 and r3."""
        free = _FREE[: len(_FREE) - self.block - self.window]
        all_fit = len(self.words) <= len(free)
        return dict(zip(self.words[::-1], free if all_fit else free[1:], strict=False))

    @property
    def sums(self) -> tuple[str, ...]:
        return _FREE[-self.block :]

    def pair(self, pair: int) -> str:
        return _FREE[-1 - self.block - pair % self.window]

    def _pairs(self, pixel: int) -> range:
        return range(pixel * self.stride // 2, (pixel * self.stride + self.taps + 1) // 2)

    def _block(self, index: int) -> _Block:
        pixels = range(index * self.block, min((index + 1) * self.block, self.span.pixels))
        products = [_Product(p, pair, 2 * pair - p * self.stride) for p in pixels for pair in self._pairs(p)]
        loaded = self._pairs(pixels.start - 1).stop if self.carries and index else self._pairs(pixels.start).start
        steps: list[_Step] = []
        for _, group in itertools.groupby(sorted(products, key=lambda p: p.tap), lambda p: (p.tap + 1) // 2):
            own = list(group)
            loads = list(range(loaded, 1 + max(product.pair for product in own)))
            words: list[Word] = [*["bias"] * (not steps), *dict.fromkeys(self.word(product.tap) for product in own)]
            steps.append(_Step(loads, words, own))
            loaded += len(loads)
        return _Block(pixels, steps)

    @functools.cached_property
    def looped(self) -> range:
        """The blocks that the loop does. They are whole, and load no padding."""
        inside, advance = self.span.inside, self.block * self.stride
        reach = 2 * self._pairs(self.block - 1).stop
        ahead = reach - advance if self.carries else 0
        first = max(-((ahead - inside.start) // advance), int(self.carries))
        turns = (min((inside.stop - reach) // advance + 1, self.span.pixels // self.block) - first) // self.turn
        return range(first, first + turns * self.turn) if turns > 1 else range(0)

    @functools.cached_property
    def parts(self) -> list[list[_Block]]:
        looped, blocks = self.looped, -(-self.span.pixels // self.block)
        parts = range(looped.start), looped[: self.turn], range(looped.stop, blocks)
        return [[self._block(index) for index in part] for part in parts]

    def cycles(self, flash: Flash, epilogue: float) -> float:
        """For one channel. An instruction has four bytes."""
        steps = self._block(int(self.span.pixels >= 2 * self.block)).steps
        loads = sum(len(step.loads) for step in steps)
        fetched = [len({*words} - {*self.held}) for words in (*(step.words for step in steps), self.finishing)]
        arithmetic = sum(len(step.products) for step in steps) + self.block * epilogue + 3 * loads
        cycles = arithmetic + loads + sum(count + 1 for count in fetched if count)
        turns, blocks = len(self.looped) // self.turn, self.span.pixels / self.block
        setup = 22 + 3 * len(self.words) - len(self.held) + 2 * self.taps * self.carries
        written = blocks - max(turns - 1, 0) * self.turn
        size = 4 * (setup + written * (arithmetic + np.count_nonzero(fetched)))
        # Flash is worth something even where it never waits.
        waits = refetching(flash, int(size)) + size / 16 if size > longest_loop(flash) else 0
        return float(setup + blocks * cycles + 7 * turns + waits)


def _plans(span: Span, taps: int, stride: int, finishing: tuple[str, ...]) -> Iterator[_Plan]:
    for block, carries in itertools.product((2, 4, 6), (True, False)):
        advance, pairs = block * stride // 2, ((block - 1) * stride + taps + 1) // 2
        least = max(((block - 1) * stride + 1) // 2 + (stride % 2 == 0), (pairs - advance) * carries)
        for window in range(least, min(len(_FREE) - block, least + 1 + 2 * carries)):
            # After so many blocks, the pairs are back in the same registers.
            period = math.lcm(window, advance) // advance if carries else 1
            for turn in range(period, max(16 // block, period) + 1, period):
                yield _Plan(span, taps, stride, finishing, block, window, carries, turn)


def _twin(records: Records, parameters: list[str], taps: int, span: Span, **way: int) -> Definition:
    values: dict[str, Any] = {"parameters": parameters, "records": records, "taps": taps, "span": span}
    values |= way | c_types(records)
    return SOURCES.define("depthwise_column.c.j2", f"depthwise_{taps}x1_by_{span.pixels}", records.needs, **values)


def _descent(
    flash: Flash, records: Records, epilogue: StagedEpilogue, line: Line, span: Span, stride: int, spacing: int
) -> Descent | None:
    filters, limits, pitch = records.filters, np.iinfo(records.filters.result), spacing * line.pitch
    # Subtracting a low bound lets a saturation apply it, and one more instruction adds it again.
    lifts = epilogue.shift is not None and filters.low > limits.min and filters.high == limits.max
    finishing = [f"word{index}" for index in range(epilogue.words.shape[1])]
    finishing += ["zero_point"] * bool(epilogue.stages)
    finishing += ["lift" if lifts else "low"] * (filters.low > limits.min) + ["high"] * (filters.high < limits.max)
    plans = _plans(span, filters.length, stride, tuple(finishing))
    costs = [(plan.cycles(flash, epilogue.cost), plan) for plan in plans]
    if not costs:
        return None
    cost, plan = min(costs, key=lambda each: each[0])
    parameters = [f"const {c_types(records)['element']} *in", *depthwise_parameters(records)[1:]]
    twin = _twin(records, parameters, filters.length, span, stride=stride, pitch=pitch)
    function = assemble("depthwise_descent.S.j2", twin, parameters, records=records, plan=plan, pitch=pitch)
    # Pointers must move on where an offset can't reach.
    steps = [pitch * each.itemsize / LARGEST_OFFSET for each in (filters.element,) * stride + (filters.result,)]
    return Descent(function, cost / span.pixels + sum(step if step <= 1 else 3 for step in steps))


def _by_pairs(channels: int, taps: int) -> list[Cell | None]:
    return [Cell(channel, tap) if tap < taps else None for channel in range(channels) for tap in range(2)]


def column_depthwise(flash: Flash, filters: Filters, line: Line) -> DepthwiseMicrokernel:
    taps, last_channels = filters.runs, line.channels % _CHANNELS
    require(filters.length == line.multiplier == 1, "the window is no plain column")
    require(8 * taps < LARGEST_OFFSET - 128, "the window is too tall")
    filters, epilogue = quickest_epilogue(evolve(filters, weights=filters.weights.swapaxes(1, 2)))
    records = Records(filters, epilogue, _CHANNELS, 2, HALVES, _by_pairs)

    def function(span: Span) -> Definition:
        parameters = depthwise_parameters(records)
        twin = _twin(records, parameters, taps, span, stride=0, pitch=0)
        values = {"records": records, "span": span, "last_channels": last_channels}
        return assemble("depthwise_column.S.j2", twin, parameters, **values)

    return DepthwiseMicrokernel(
        function,
        1,
        _CHANNELS,
        records.pack(),
        2.625 * taps + taps % 2 + epilogue.cost + 5,
        overread=-last_channels % _CHANNELS * filters.element.itemsize,
        descent=functools.partial(_descent, flash, records, epilogue, line) if taps <= _LONGEST_DESCENT else None,
    )
