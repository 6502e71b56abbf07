"""The layers that compute."""

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from attrs import define

from graphrewrite.core.types import Array
from graphrewrite.generators.dataflow.epilogue import Epilogue, EpilogueOp, ranges_through
from graphrewrite.generators.dataflow.layers.base import Element, Finishing, Folding, Settings, StreamLayer, divisors
from graphrewrite.matchers.analysis.ranges import Range, range_of_sums

Operation = Literal["Add", "Subtract", "Multiply", "Maximum", "Minimum"]

MAX_PERIOD = 2**16


@define(eq=False, kw_only=True)
class Map(Finishing):
    """A layer that is only an epilogue."""

    function = "elementwise"

    @property
    def kind(self) -> str:
        return " + ".join(dict.fromkeys(step.name for step in self.epilogue)) or "copy"

    @property
    def raw(self) -> Range:
        return self.inputs[0].element.range

    def takes(self, step: EpilogueOp) -> bool:
        return bool(np.lcm(self.period, step.period) <= MAX_PERIOD)

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(self.period if self.period > 1 else self.inputs[0].size))

    def settings(self, folding: Folding) -> Settings:
        return {"FOLDS": max(self.period // folding.pe, 1)}


@define(eq=False, kw_only=True)
class Join(Map):
    """An operation on two streams, each of which first goes through steps that are the same for all elements."""

    function = "join"
    operation: Operation
    left: Epilogue = ()
    right: Epilogue = ()

    @property
    def kind(self) -> str:
        return self.operation.lower()

    @property
    def operands(self) -> list[Range]:
        sides = zip((self.left, self.right), self.inputs, strict=True)
        return [ranges_through(stage, stream.element.range)[-1] for stage, stream in sides]

    @property
    def raw(self) -> Range:
        left, right = (np.array(side, object) for side in self.operands)
        return Range.of(getattr(np, self.operation.lower()).outer(left, right))

    def stages(self) -> dict[str, tuple[Epilogue, Range]]:
        left, right = (stream.element.range for stream in self.inputs)
        return {"left": (self.left, left), "right": (self.right, right), **super().stages()}


@define(eq=False, kw_only=True, slots=False)
class WithWeights(Finishing):
    """A layer that sums products with a row of `weights` for each output channel."""

    weights: Array

    @cached_property
    def weight(self) -> Element:
        limits = Range.of(self.weights)
        return Element(limits, limits == (-1, 1) and bool(self.weights.all()))

    @property
    def counts_matches(self) -> bool:
        """Bipolar products are XNORs, and their sum is the count of those that are 1."""
        return self.weight.bipolar and self.inputs[0].element.bipolar

    @cached_property
    def raw(self) -> Range:
        x = self.inputs[0].element.range
        return Range(0, self.weights.shape[1]) if self.counts_matches else range_of_sums(x, self.weights)

    @property
    def period(self) -> int:
        return len(self.weights)

    def foldings(self) -> Iterator[Folding]:
        raise NotImplementedError

    def words(self, folding: Folding) -> Array:
        """The weights, with a row for each cycle in the order of use."""
        raise NotImplementedError

    def mac_lanes(self, folding: Folding) -> int:
        return folding.pe * folding.simd


@define(eq=False, kw_only=True, slots=False)
class MatrixVector(WithWeights):
    """Multiplies each vector of its input by a matrix. It reads a vector while it works on the first `pe` rows."""

    function = "matrix_vector"

    def foldings(self) -> Iterator[Folding]:
        rows, columns = self.weights.shape
        return (Folding(pe, simd) for pe in divisors(rows) for simd in divisors(columns))

    def folds(self, folding: Folding) -> tuple[int, int]:
        return self.weights.shape[0] // folding.pe, self.weights.shape[1] // folding.simd

    def lanes(self, folding: Folding) -> tuple[int, int]:
        return folding.simd, folding.pe

    def cycles(self, folding: Folding) -> int:
        return self.inputs[0].size // folding.simd * self.folds(folding)[0]

    def reads(self, folding: Folding, port: int, words: Array) -> Array:
        rows, columns = self.folds(folding)
        return np.asarray(words // columns * rows * columns + words % columns)

    def writes(self, folding: Folding, words: Array) -> Array:
        return np.asarray((words + 1) * self.folds(folding)[1] - 1)

    def words(self, folding: Folding) -> Array:
        rows, columns = self.folds(folding)
        tiles = self.weights.reshape(rows, folding.pe, columns, folding.simd)
        return tiles.transpose(0, 2, 1, 3).reshape(rows * columns, -1)

    def settings(self, folding: Folding) -> Settings:
        rows, columns = self.folds(folding)
        return {"ROW_FOLDS": rows, "COLUMN_FOLDS": columns}


@define(eq=False, kw_only=True, slots=False)
class PerChannel(Finishing):
    """Reduces runs of `count` pixels to one, in each channel. A word has some channels of a pixel, or whole pixels."""

    count: int
    channels: int

    @property
    def period(self) -> int:
        return self.channels

    def foldings(self) -> Iterator[Folding]:
        yield from map(Folding, divisors(self.channels))
        yield from (Folding(self.channels, simd) for simd in divisors(self.count)[1:])

    def lanes(self, folding: Folding) -> tuple[int, int]:
        return folding.pe * folding.simd, folding.pe

    def cycles(self, folding: Folding) -> int:
        return self.inputs[0].size // (folding.pe * folding.simd)

    def writes(self, folding: Folding, words: Array) -> Array:
        folds, steps = self.channels // folding.pe, self.count // folding.simd
        return np.asarray((words // folds * steps + steps - 1) * folds + words % folds)

    def settings(self, folding: Folding) -> Settings:
        return {"STEPS": self.count // folding.simd, "FOLDS": self.channels // folding.pe}


@define(eq=False, kw_only=True, slots=False)
class Reduce(PerChannel):
    """The sum or an extreme of each window, or of a whole image."""

    function = "pool"
    operation: Operation

    @property
    def kind(self) -> str:
        return {"Add": "sum pool", "Maximum": "max pool", "Minimum": "min pool"}[self.operation]

    @property
    def raw(self) -> Range:
        x = self.inputs[0].element.range
        return x.times(Range(1, self.count)) if self.operation == "Add" else x


@define(eq=False, kw_only=True, slots=False)
class Depthwise(PerChannel, WithWeights):
    """A weighted sum of each window."""

    function = "depthwise"

    def words(self, folding: Folding) -> Array:
        return self.weights.T.reshape(-1, folding.pe * folding.simd)


@define(eq=False, kw_only=True)
class LabelSelect(StreamLayer):
    """The indices of the `labels` greatest of each run of `count` scores, in one word. Equal ones keep their order."""

    function = "label_select"
    count: int
    labels: int

    def foldings(self) -> Iterator[Folding]:
        return map(Folding, divisors(self.count))

    def lanes(self, folding: Folding) -> tuple[int, int]:
        return folding.pe, self.labels

    def cycles(self, folding: Folding) -> int:
        return self.inputs[0].size // folding.pe

    def writes(self, folding: Folding, words: Array) -> Array:
        return np.asarray((words + 1) * (self.count // folding.pe) - 1)

    def settings(self, folding: Folding) -> Settings:
        return {"FOLDS": self.count // folding.pe}
