"""Elementwise integer functions. A layer applies a sequence of them, its epilogue, to each result on its way out.

A step's constants have a row for each element of its `period`, after which they repeat along the stream.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from attrs import field, fields, frozen
from numpy.typing import ArrayLike

from graphrewrite.core.fixedpoint import Rounding, rounding_divide
from graphrewrite.core.types import Array
from graphrewrite.matchers.analysis.ranges import Range


def _rows(numbers: ArrayLike) -> Array:
    rows = np.atleast_1d(np.asarray(numbers, np.int64))
    return rows[:1] if (rows == rows[0]).all() else rows


@frozen(eq=False)
class EpilogueOp:
    name: ClassVar[str]

    def result(self, x: Range) -> Range:
        raise NotImplementedError

    @property
    def constants(self) -> dict[str, Array]:
        settings = {attribute.name: getattr(self, attribute.name) for attribute in fields(type(self))}
        return {name: setting for name, setting in settings.items() if isinstance(setting, np.ndarray)}

    @property
    def period(self) -> int:
        return math.lcm(*map(len, self.constants.values()))


Epilogue: TypeAlias = Sequence[EpilogueOp]


def _ends(x: Range) -> Array:
    return np.array(x, np.int64)[:, None]


@frozen(eq=False)
class MulAdd(EpilogueOp):
    name = "affine"
    factor: Array = field(default=1, converter=_rows)
    term: Array = field(default=0, converter=_rows)

    @property
    def multiplies(self) -> bool:
        return bool((self.factor != 1).any())

    @property
    def is_identity(self) -> bool:
        return not (self.multiplies or self.term.any())

    def result(self, x: Range) -> Range:
        return Range.of(_ends(x).astype(object) * self.factor.astype(object) + self.term.astype(object))


@frozen(eq=False)
class Requantize(EpilogueOp):
    """A multiplication by multiplier * 2**(shift - 31)."""

    name = "requantize"
    multiplier: Array = field(converter=_rows)
    shift: Array = field(converter=_rows)
    rounding: Rounding

    def result(self, x: Range) -> Range:
        return Range.of(self.rounding(_ends(x), self.multiplier, self.shift))


@frozen(eq=False)
class Divide(EpilogueOp):
    """A division that rounds ties away from zero."""

    name = "divide"
    divisor: Array = field(converter=_rows)

    def result(self, x: Range) -> Range:
        return Range.of(rounding_divide(_ends(x), self.divisor))


@frozen(eq=False)
class Scale(EpilogueOp):
    """x * multiplier / 2**shift, which is how hardware requantizes and divides.

    Ties go `up`, or to `even` where the multiplier's last bit could tip them. `twice` rounds as TensorFlow Lite Micro:
    up after 31 bits of the shift, and away from zero after the rest.
    """

    name = "scale"
    multiplier: Array = field(converter=_rows)
    shift: Array = field(converter=_rows)
    ties: Literal["up", "even", "twice"] = "up"

    def result(self, x: Range) -> Range:
        factors = self.multiplier.astype(object) + np.array([-1, 1])[:, None, None] * (self.ties == "even")
        low, high = Range.of(_ends(x).astype(object) * factors >> self.shift.astype(object))
        return Range(low, high + 1)


@frozen(eq=False)
class Clamp(EpilogueOp):
    name = "clamp"
    limits: Range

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

    def result(self, x: Range) -> Range:
        return Range(0, self.count)


@frozen(eq=False)
class Lookup(EpilogueOp):
    """A row has an entry for each x from `first` on."""

    name = "table"
    table: Array = field(converter=_rows)
    first: int

    def result(self, x: Range) -> Range:
        return Range.of(self.table)


def ranges_through(stage: Epilogue, x: Range) -> list[Range]:
    """What enters each step, and what leaves the last."""
    ranges = [x]
    for step in stage:
        ranges.append(step.result(ranges[-1]))
    return ranges
