"""Elementwise integer functions. A layer applies a sequence of them, its epilogue, to each result on its way out.

A step's constants have a row for each element of its `period`, after which they repeat along the stream.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar, TypeAlias

import numpy as np
from attrs import field, fields, frozen
from numpy.typing import ArrayLike

from graphrewrite.core.fixedpoint import Rounding, rounding_divide
from graphrewrite.core.types import Array
from graphrewrite.generators.hls.resources import Resources, memory, multiplier, total
from graphrewrite.matchers.analysis.ranges import Range


def _rows(numbers: ArrayLike) -> Array:
    rows = np.atleast_1d(np.asarray(numbers, np.int64))
    return rows[:1] if (rows == rows[0]).all() else rows


@frozen(eq=False)
class EpilogueOp:
    name: ClassVar[str]

    @property
    def expression(self) -> str:
        """C++ of `x`, with a field in braces for the current row of each constant."""
        raise NotImplementedError

    def result(self, x: Range) -> Range:
        raise NotImplementedError

    def logic(self, x: Range) -> Resources:
        """The resources of one lane."""
        return Resources(luts=x.dtype.bits)

    @property
    def constants(self) -> dict[str, Array]:
        settings = {attribute.name: getattr(self, attribute.name) for attribute in fields(type(self))}
        return {name: setting for name, setting in settings.items() if isinstance(setting, np.ndarray)}

    @property
    def period(self) -> int:
        return math.lcm(*map(len, self.constants.values()))

    def storage(self, lanes: int) -> Resources:
        """Lanes divide the rows among them, and each needs its own copy of a row that they share."""
        shares = (
            memory(math.ceil(len(array) / lanes) * array[0].size, lanes * Range.of(array).dtype.bits)
            for array in self.constants.values()
        )
        return total(shares)


Epilogue: TypeAlias = Sequence[EpilogueOp]


def _ends(x: Range) -> Array:
    return np.array(x, np.int64)[:, None]


@frozen(eq=False)
class Affine(EpilogueOp):
    name = "affine"
    factor: Array = field(default=1, converter=_rows)
    term: Array = field(default=0, converter=_rows)

    @property
    def expression(self) -> str:
        return "x" + " * {factor}" * bool((self.factor != 1).any()) + " + {term}" * bool(self.term.any())

    def result(self, x: Range) -> Range:
        return Range.of(_ends(x).astype(object) * self.factor.astype(object) + self.term.astype(object))

    def logic(self, x: Range) -> Resources:
        shifts = len(self.factor) == 1 and int(self.factor[0]).bit_count() <= 1
        product = Resources() if shifts else multiplier(x.dtype.bits, Range.of(self.factor).dtype.bits)
        return product + super().logic(x)


@frozen(eq=False)
class Requantize(EpilogueOp):
    """A multiplication by multiplier * 2**(shift - 31)."""

    name = "requantize"
    multiplier: Array = field(converter=_rows)
    shift: Array = field(converter=_rows)
    rounding: Rounding

    @property
    def expression(self) -> str:
        return self.rounding.value + "(x, {multiplier}, {shift})"

    def result(self, x: Range) -> Range:
        return Range.of(self.rounding(_ends(x), self.multiplier, self.shift))

    def logic(self, x: Range) -> Resources:
        shifter = 3 * x.dtype.bits if len(self.shift) > 1 else 0
        return multiplier(x.dtype.bits, 16 if self.rounding is Rounding.WIDE else 32) + Resources(
            luts=shifter + 2 * x.dtype.bits
        )


@frozen(eq=False)
class Divide(EpilogueOp):
    """A division that rounds ties away from zero."""

    name = "divide"
    divisor: Array = field(converter=_rows)

    @property
    def expression(self) -> str:
        return "rounding_divide(x, {divisor})"

    def result(self, x: Range) -> Range:
        return Range.of(rounding_divide(_ends(x), self.divisor))

    def logic(self, x: Range) -> Resources:
        bits = x.dtype.bits
        return Resources(luts=bits * bits) if len(self.divisor) > 1 else multiplier(bits, bits + 1) + super().logic(x)


@frozen(eq=False)
class Clamp(EpilogueOp):
    name = "clamp"
    limits: Range

    @property
    def expression(self) -> str:
        return f"clamp(x, {self.limits.low}, {self.limits.high})"

    def result(self, x: Range) -> Range:
        return Range.of(np.clip(x, *self.limits))


@frozen(eq=False)
class Thresholds(EpilogueOp):
    """How many of a sorted row x reaches, by a binary search. That is at most `count`."""

    name = "thresholds"
    thresholds: Array = field(converter=_rows)
    count: int

    @classmethod
    def on(cls, x: Range, table: Array) -> "Thresholds":
        """Fills each row up to one less than a power of two, with thresholds that are never reached."""
        count = table.shape[1]
        filler = (1 << count.bit_length()) - 1 - count
        return cls(np.pad(np.sort(table).astype(np.int64), ((0, 0), (0, filler)), constant_values=x.high + 1), count)

    @property
    def expression(self) -> str:
        return f"count_reached<{self.count.bit_length()}>(x, {{thresholds}})"

    def result(self, x: Range) -> Range:
        return Range(0, self.count)

    def logic(self, x: Range) -> Resources:
        return Resources(luts=self.count.bit_length() * x.dtype.bits)


@frozen(eq=False)
class Lookup(EpilogueOp):
    """A row has an entry for each x from `first` on."""

    name = "table"
    table: Array = field(converter=_rows)
    first: int

    @property
    def expression(self) -> str:
        return f"{{table}}[x + {-self.first}]"

    def result(self, x: Range) -> Range:
        return Range.of(self.table)


def ranges_through(stage: Epilogue, x: Range) -> list[Range]:
    """What enters each step, and what leaves the last."""
    ranges = [x]
    for step in stage:
        ranges.append(step.result(ranges[-1]))
    return ranges


def epilogue_cost(stage: Epilogue, x: Range, lanes: int) -> Resources:
    return _cost(tuple(stage), x, lanes)


@lru_cache(maxsize=8)
def _cost(stage: tuple[EpilogueOp, ...], x: Range, lanes: int) -> Resources:
    """A layer's foldings with one number of lanes are priced in a row."""
    entering = ranges_through(stage, x)
    return total(
        step.logic(limits) * lanes + step.storage(lanes) for step, limits in zip(stage, entering, strict=False)
    )
