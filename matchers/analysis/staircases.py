"""Finds exact thresholds, by bisection on the very functions that they stand for."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from graphrewrite.core.graph import NNGraph
from graphrewrite.core.matcher import require
from graphrewrite.core.node import Value
from graphrewrite.core.terminals import constant
from graphrewrite.core.types import FLOAT32, Array, Shape
from graphrewrite.matchers.analysis.ranges import Range, narrow_constant, narrowest, value_range
from graphrewrite.ops.binary import MulParameters, mul
from graphrewrite.ops.broadcasting import compact, shape_along

MAX_THRESHOLDS = 2**20
"""The most thresholds that one table may hold."""

_GREATEST_FLOAT = int(np.finfo(np.float32).max.view(np.int32))


class Domain(NamedTuple):
    """The numbers that a value can hold, counted by integer keys in their order."""

    keys: Range
    is_float: bool

    @classmethod
    def of(cls, graph: NNGraph, x: Value) -> "Domain":
        if x.dtype is FLOAT32:
            return cls(Range(-_GREATEST_FLOAT, _GREATEST_FLOAT), True)
        require(x.dtype.is_integer and not x.qtype, f"{x.type} is neither float32 nor a plain integer")
        keys = value_range(graph, x)
        require(keys.dtype.bits < 62, "its integers are too wide")
        return cls(keys, False)

    def numbers(self, keys: Array) -> Array:
        """A float's key is the bit pattern of its magnitude, with its sign."""
        if not self.is_float:
            return keys
        return np.copysign(np.abs(keys).astype(np.int32).view(np.float32), keys, dtype=np.float32)

    def least_reaching(self, function: Callable[[Array], Array], levels: Array) -> Value:
        """For each level, the least number at which a rising function reaches it, or else the next past them all."""
        require(levels.size <= MAX_THRESHOLDS, f"it would need more than {MAX_THRESHOLDS} thresholds")
        low, high = np.full(levels.shape, self.keys.low), np.full(levels.shape, self.keys.high + 1)
        with np.errstate(all="ignore"):
            while (open_ := low < high).any():
                middle = np.minimum((low + high) >> 1, self.keys.high)
                reaches = function(self.numbers(middle)) >= levels
                low, high = np.where(open_ & ~reaches, middle + 1, low), np.where(open_ & reaches, middle, high)
        if self.is_float:
            return constant(np.where(low == self.keys.low, np.float32(-np.inf), self.numbers(low)))
        return constant(low, Range.of(low).dtype)


class Channels(NamedTuple):
    """The one axis of a tensor along which a function differs. There is one channel if it doesn't."""

    axis: int
    length: int
    rank: int

    @classmethod
    def of(cls, x: Value, shapes: Iterable[Shape]) -> "Channels":
        """From the shapes of the function's constants, which broadcast against x."""
        axes = {x.rank - back for shape in shapes for back, length in enumerate(reversed(shape), 1) if length > 1}
        require(len(axes) <= 1, "its constants vary along more than one axis")
        require(x.rank > len(axes), "x has no axis but its channels")
        return cls(min(axes), x.shape[min(axes)], x.rank) if axes else cls(x.rank - 1, 1, x.rank)

    @property
    def shape(self) -> Shape:
        return shape_along(self.length, self.axis, self.rank)

    def on_tables(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """A function of tensors, made to take and give tables with a row for each channel."""
        if self.length == 1:
            return lambda table: function(table.reshape(-1, *self.shape[1:])).reshape(table.shape)

        def of_table(table: Array) -> Array:
            tensor = np.moveaxis(table.reshape(*table.shape, *[1] * (self.rank - 2)), 0, self.axis)
            return np.moveaxis(function(tensor), self.axis, 0).reshape(table.shape)

        return of_table


def thresholds_of(
    graph: NNGraph, x: Value, channels: Channels, monotone: Callable[[Array], Array], levels: Array
) -> tuple[Value, Value]:
    """x, negated in the channels where a function of it falls, and the thresholds at which that reaches each level."""
    domain, function = Domain.of(graph, x), channels.on_tables(monotone)
    with np.errstate(all="ignore"):
        ends = function(domain.numbers(np.tile(domain.keys, (channels.length, 1))))
    require(not np.isnan(ends).any(), "the function has no value at the ends of its range")
    signs = np.where(ends[:, 1:] < ends[:, :1], -1, 1).astype(np.int8)
    if (signs < 0).any():
        factors = compact(signs.reshape(channels.shape))
        x = mul(x, factors) if domain.is_float else narrowest(graph, MulParameters(), x, narrow_constant(factors))

    def rising(probes: Array) -> Array:
        # The range of -x may reach past that of x, so the probes are clipped to where the function is defined.
        unflipped = probes * signs
        return function(unflipped if domain.is_float else np.clip(unflipped, *domain.keys))

    return x, Domain.of(graph, x).least_reaching(rising, np.broadcast_to(levels, (channels.length, levels.shape[-1])))
