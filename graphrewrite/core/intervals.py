"""Interval arithmetic, in which operators state the bounds of their results."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array, DType


class Interval(NamedTuple):
    """The least and the greatest stored number of a tensor. The ends have one shape, which broadcasts against it.

    Floats are bounded in float64, and integers in arrays of Python integers, which can't overflow. NaN is left out.
    A constant has its own array at both ends.
    """

    low: Array
    high: Array

    @classmethod
    def of_type(cls, dtype: DType) -> "Interval":
        return cls(*(np.array(end, float if dtype.is_float else object) for end in (dtype.min, dtype.max)))

    @property
    def data(self) -> Array | None:
        """The array of a constant, and None for any other tensor."""
        return self.low if self.low is self.high else None

    def widened(self) -> "Interval":
        """With its ends in a type that arithmetic on them doesn't overflow."""
        return Interval(*(end.astype(float if end.dtype.kind == "f" else object) for end in self))

    def summed(self, count: int) -> "Interval":
        """Bounds on a sum of this many such numbers."""
        return Interval(*(_array(end * count) for end in self))

    def including(self, number: float) -> "Interval":
        return Interval(_array(np.minimum(self.low, number)), _array(np.maximum(self.high, number)))


def _array(numbers: Array | float) -> Array:
    """numpy gives a bare number for an array of rank 0, and would make a Python integer an int64 again."""
    return np.array(numbers, object) if isinstance(numbers, int) else np.asarray(numbers)


def hull(*intervals: Interval) -> Interval:
    """The one pair of numbers that bounds all elements of these intervals."""
    lows, highs = ([end for end in side if end.size] or [np.array(0)] for side in zip(*intervals, strict=True))
    return Interval(_array(min(map(np.min, lows))), _array(max(map(np.max, highs)))).widened()


def corners(function: Callable[..., Array], *operands: Interval) -> Interval:
    """Bounds on an elementwise function that only rises or only falls along each operand, such as a product."""
    results = [np.asarray(function(*ends)) for ends in product(*(x.widened() for x in operands))]
    stacked = np.stack(np.broadcast_arrays(*results))
    # A corner such as 0 * inf is NaN, which fmin and fmax pass over. The corners next to it bound the rest.
    least, greatest = (np.fmin, np.fmax) if stacked.dtype.kind == "f" else (np.minimum, np.maximum)
    return Interval(_array(least.reduce(stacked)), _array(greatest.reduce(stacked))).widened()


def dot_bounds(filters: Array, x: Interval) -> Interval:
    """Bounds on the dot product of each filter, along axis 0, with inputs whose bounds broadcast against them."""
    lengths = (1,) * (filters.ndim - x.low.ndim) + x.low.shape
    alike = tuple(axis for axis in range(1, filters.ndim) if lengths[axis] == 1)
    wide = float if filters.dtype.kind == "f" else np.int64
    rising, falling = (part(filters, 0).sum(alike, wide, keepdims=True) for part in (np.maximum, np.minimum))

    def sums(weights: Array, end: Array) -> Array:
        """A weight of zero adds nothing, even for an unbounded input."""
        return np.asarray((weights * np.where(weights == 0, 0, end)).reshape(len(weights), -1).sum(1))

    return Interval(sums(rising, x.low) + sums(falling, x.high), sums(rising, x.high) + sums(falling, x.low))
