"""What all streaming layers have in common.

A tensor flows in row-major order, as words of a few consecutive elements, its lanes. A layer is one pipelined loop.
Each pass of that loop takes a cycle, reads at most one word from each input and writes at most one to each output,
at times that don't depend on the data. What a pass writes arrives some cycles later, the layer's latency.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

from attrs import Factory, define, field, frozen

from graphrewrite.core.types import BIPOLAR, Array, DType
from graphrewrite.generators.dataflow.epilogue import Epilogue, EpilogueOp, ranges_through
from graphrewrite.matchers.analysis.ranges import Range

Settings: TypeAlias = dict[str, int]

MAX_WORD_BITS = 1024
"""The widest `ap_int` that Vitis takes by default, and the widest stream of AMD's DMA."""


@frozen
class Element:
    """The least type for the integers of a range. A bipolar one is -1 or 1, in one bit."""

    range: Range
    bipolar: bool = False

    @classmethod
    def container(cls, dtype: DType) -> "Element":
        """The whole bytes that an array of this type has for each element."""
        return cls(Range.of_type(DType.of(dtype.numpy)))

    @classmethod
    def packed(cls, dtype: DType) -> "Element":
        """The least power of two of bits that holds this type."""
        if dtype is BIPOLAR:
            return cls(Range(-1, 1), bipolar=True)
        return cls(Range.of_type(DType.integer(1 << (dtype.bits - 1).bit_length(), signed=dtype.min < 0)))

    @property
    def signed(self) -> bool:
        return self.range.low < 0

    @cached_property
    def bits(self) -> int:
        return 1 if self.bipolar else self.range.dtype.bits

    def including(self, *numbers: int) -> "Element":
        return Element(self.range.including(*numbers), self.bipolar and set(numbers) <= {-1, 1})


@define(eq=False)
class Stream:
    """One frame of a tensor, from one writer to one reader."""

    size: int
    element: Element
    port: Element | None = None
    """How the elements travel, if it leads into or out of the accelerator."""

    @property
    def wire(self) -> Element:
        return self.port or self.element


class Folding(NamedTuple):
    """How much a layer does in each cycle: `pe` results are worked on, with `simd` terms of each."""

    pe: int
    simd: int = 1


def divisors(number: int, most: int = MAX_WORD_BITS) -> list[int]:
    return [candidate for candidate in range(1, min(number, most) + 1) if number % candidate == 0]


@define(eq=False, kw_only=True)
class StreamLayer:
    """By default it passes each element from its inputs to its outputs, `pe` of them in a cycle."""

    name: str = ""
    sources: tuple[str, ...] = ()
    """The layers of the user's model that it stands for."""
    inputs: list[Stream]
    outputs: list[Stream] = Factory(list)

    function: ClassVar[str]
    """The name of what it does, in generated code."""

    @property
    def kind(self) -> str:
        return self.function.replace("_", " ")

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(self.inputs[0].size))

    def lanes(self, folding: Folding) -> tuple[int, int]:
        """The elements in a word of its inputs, and in a word of its outputs."""
        return folding.pe, folding.pe

    def mac_lanes(self, folding: Folding) -> int:
        return 0

    def cycles(self, folding: Folding) -> int:
        """Passes of its loop for one frame."""
        return self.outputs[0].size // folding.pe

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        """The passes in which it reads these words of an input."""
        return words

    def writes(self, folding: Folding, words: Array) -> Array:
        """The passes in which it writes these words."""
        return words

    def settings(self, folding: Folding) -> Settings:
        """The numbers that describe it to generated code, beside its lanes and its cycles."""
        return {}

    def stages(self) -> dict[str, tuple[Epilogue, Range]]:
        """Its elementwise functions, each with the range of what enters it."""
        return {}


@define(eq=False, kw_only=True)
class Finishing(StreamLayer):
    """A layer that sends each of its results through an epilogue, which the elementwise functions after it join."""

    epilogue: list[EpilogueOp] = field(factory=list)

    @property
    def raw(self) -> Range:
        """The range of the results that enter the epilogue."""
        raise NotImplementedError

    @property
    def period(self) -> int:
        """After how many results the epilogue's constants repeat."""
        return math.lcm(*(step.period for step in self.epilogue))

    def takes(self, step: EpilogueOp) -> bool:
        return self.period % step.period == 0

    @property
    def finished(self) -> Range:
        return ranges_through(self.epilogue, self.raw)[-1]

    def stages(self) -> dict[str, tuple[Epilogue, Range]]:
        return {"finish": (self.epilogue, self.raw)}
