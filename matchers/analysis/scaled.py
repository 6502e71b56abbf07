"""What the streamlining rules share: real values that are known as integers with a scale and an offset."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.builder import Builder
from graphrewrite.core.executor import evaluate_on_constants
from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import Declined, require
from graphrewrite.core.node import Parameters, Value
from graphrewrite.core.notation import WORDS, analysis
from graphrewrite.core.patterns import Op
from graphrewrite.core.surroundings import Analysed
from graphrewrite.core.types import Array, DType, Shape
from graphrewrite.matchers.analysis.affine import AFFINE_KINDS
from graphrewrite.matchers.analysis.ranges import MAX_BITS, Range, narrow_constant, narrowest, value_range
from graphrewrite.ops.arithmetic import Arithmetic
from graphrewrite.ops.axes import reshaped_axis
from graphrewrite.ops.binary import AddParameters, MulParameters, SubParameters
from graphrewrite.ops.broadcasting import at_rank, compact, shape_along
from graphrewrite.ops.qonnx import Grid, ScaledParameters, scaled
from graphrewrite.ops.unary import NegParameters

AFFINE = (*AFFINE_KINDS, NegParameters)
"""Operators that are a scale and an offset once their other operands are constants."""

PRECISION = 2.0**-22
"""The relative error up to which a ratio of float32 numbers counts as a whole number."""


def known_array(graph: NNGraph, value: Value) -> Array | None:
    """The array of a constant, or of a quantized one."""
    if isinstance(value.node, Grid) and (operands := graph.operands(value.node))[0].data is not None:
        return evaluate_on_constants(value.node, operands, [value])[0]
    return value.data


@analysis
def known(graph: NNGraph, value: Value) -> Array:
    """The same for a pattern, which declines any other value."""
    if (array := known_array(graph, value)) is None:
        raise Declined(f"{value.name!r} is no constant")
    return array


def axis_before_reshape(before: Shape, after: Shape, axis: int) -> int:
    """The axis that a reshape turns into this one. It declines if there is none."""
    if (source := reshaped_axis(after, before, axis)) is None:
        raise Declined(f"the reshape splits or merges axis {axis}")
    return source


class Slot(NamedTuple):
    """A node's operands, of which only one is no constant."""

    port: int
    x: Value
    constants: list[Array]

    @classmethod
    def of(cls, graph: NNGraph, node: Parameters) -> "Slot":
        operands = graph.operands(node)
        arrays = [known_array(graph, operand) for operand in operands]
        ports = [port for port, array in enumerate(arrays) if array is None]
        require(len(ports) == 1, f"{node} has {len(ports)} operands that are no constants")
        require(ports[0] == 0 or node.commutative or isinstance(node, SubParameters), f"{node} takes x in another role")
        require(operands[ports[0]].shape == graph.results(node)[0].shape, f"{node} broadcasts x")
        return cls(ports[0], operands[ports[0]], [array for array in arrays if array is not None])

    def filled(self, x: Array) -> list[Array]:
        return [*self.constants[: self.port], x, *self.constants[self.port :]]


class Scaled(NamedTuple):
    """integers * scale + offset. Both arrays are float64, and have the rank of the integers."""

    integers: Value
    scale: Array
    offset: Array
    graph: NNGraph
    """Where the ranges of the integers are looked up."""

    @classmethod
    def of(cls, graph: NNGraph, value: Value) -> "Scaled":
        """The parts of a Scaled node's result."""
        arrays = (value.node.attributes[name].astype(np.float64) for name in ("scale", "offset"))
        scale, offset = (compact(at_rank(array, value.rank)) for array in arrays)
        return cls(graph.operands(value.node)[0], scale, offset, graph)

    @property
    def shape(self) -> Shape:
        return self.integers.shape

    @property
    def rank(self) -> int:
        return self.integers.rank

    @property
    def range(self) -> Range:
        return value_range(self.graph, self.integers)

    def through(self, node: Arithmetic, *others: Value) -> Value:
        """A node on the integers and any other operands, in the least type that holds its results."""
        return narrowest(self.graph, node, self.integers, *others)

    def varies_along(self, axes: Collection[int]) -> bool:
        return any(array.shape[axis] > 1 for array in (self.scale, self.offset) for axis in axes)

    def even(self, axes: Sequence[int], *, offset: bool) -> "Scaled":
        """The same numbers with one scale along these axes, and no offset unless it may have one."""
        moves_offset = not offset and bool(self.offset.any())
        if not moves_offset and all(self.scale.shape[axis] == 1 for axis in axes):
            return self
        step = common_step([self.scale, self.offset] if moves_offset else [self.scale], axes)
        return self.in_steps_of(step, moves_offset)

    def in_steps_of(self, step: Array, moves_offset: bool = False) -> "Scaled":
        """The same numbers with a scale that divides this one, and the offset too if that moves into the integers."""
        factor, term = np.rint(self.scale / step), np.rint(self.offset / step) * moves_offset
        integers = self.integers
        if integers.data is not None:
            integers = narrow_constant(integers.data * factor + term)
        else:
            for node, array, neutral in ((MulParameters(), factor, 1), (AddParameters(), term, 0)):
                if (array != neutral).any():
                    integers = narrowest(self.graph, node, integers, narrow_constant(compact(array)))
        return Scaled(integers, step, compact(self.offset * (not moves_offset)), self.graph)

    def on(self, integers: Value) -> Value:
        """Other integers under this scale and offset."""
        return scaled(integers, self.scale, self.offset)


# The Scaled node may have other users: each takes its own copy, and so it passes forks.
WORDS.add("scaled", lambda integers, name: Analysed(Scaled.of, Op(ScaledParameters, integers, shared=True), name))


def common_step(terms: Sequence[Array], axes: Sequence[int] = ()) -> Array:
    """A large step of which all terms are whole multiples, to float32's precision. It is one along these axes."""
    sizes = np.abs(np.stack(np.broadcast_arrays(*terms)))
    together = (0, *(axis + 1 for axis in axes))
    least = sizes.min(together, keepdims=True, initial=np.inf, where=sizes > 0)
    least = np.where(np.isfinite(least), least, 1.0)
    ratios = sizes / least
    parts = np.full(least.shape, 1 / PRECISION)
    for count in (*range(1, 257), *(2**bits for bits in range(9, 22))):
        multiples = ratios * count
        whole = (np.abs(np.rint(multiples) - multiples) <= PRECISION * multiples).all(together, keepdims=True)
        parts = np.where(whole, np.minimum(parts, count), parts)
        if (parts <= count).all():
            break
    require((ratios * parts).max(initial=0) < 2.0**MAX_BITS, "its scales are too far apart for integers")
    return compact((least / parts)[0])


def example(build: Builder, *shape: int, axis: int | None = None, dtype: str = "int4") -> Value:
    """A Scaled input for a rule's examples, with scales of both signs along an axis, or else one positive scale."""
    x = build.input(*shape, dtype=DType.of(dtype))
    if axis is None:
        return scaled(x, 0.3, 0.6)
    shape = shape_along(x.shape[axis], axis, x.rank)
    return scaled(x, build.random.standard_normal(shape), build.random.standard_normal(shape))
