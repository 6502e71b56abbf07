"""What a convolution or a fully connected layer computes, with its zero points folded away."""

import functools
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen
from numpy.typing import NDArray

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.intervals import Interval, dot_bounds
from graphrewrite.core.types import DType

Integers = NDArray[np.int64]


class Dyadic(NamedTuple):
    """For each channel, a factor of exactly `integer / 2 ** bits`. `bits` is at least 2."""

    integer: Integers
    bits: Integers

    @classmethod
    def of(cls, multiplier: Integers, shift: Integers, steps: int) -> "Dyadic | None":
        """None unless a product whose result is within `steps` of zero has at most 30 bits."""
        zeros = np.minimum(np.frexp(multiplier & -multiplier)[1] - 1, 29 - shift).astype(np.int64)
        bits = 31 - shift - zeros
        if (multiplier <= 0).any() or zeros.min() < 0 or (steps + 1) << int(bits.max()) > 2**30:
            return None
        return cls(multiplier >> zeros, bits)

    @property
    def boost(self) -> Integers:
        """The least left shift that is at least `integer`."""
        return np.asarray(np.frexp(self.integer - 1)[1], np.int64)


@frozen(eq=False)
class Scaling:
    """Turns the sum of channel `c` into `zero_point + sum * multiplier[c] * 2 ** (shift[c] - 31)`."""

    multiplier: Integers
    shift: Integers
    rounding: Rounding
    zero_point: int

    @property
    def truncates(self) -> bool:
        """Whether the product may be cut short, since only the shift after it rounds, with ties up."""
        return self.rounding in (Rounding.WIDE, Rounding.ONCE)

    @property
    def kept_multiplier(self) -> Integers:
        """With only the 16 bits that `requantize_wide` keeps, if that is the rounding."""
        if self.rounding is not Rounding.WIDE:
            return self.multiplier
        return np.asarray(np.minimum((self.multiplier + (1 << 15)) >> 16, 0x7FFF) << 16)

    def __call__(self, sums: Integers) -> Integers:
        return self.rounding(sums, self.multiplier, self.shift) + self.zero_point


@frozen(eq=False, slots=False)
class Filters:
    """Output channel `c` is `bias[c] + (weights[c] * window).sum()`, rescaled, then clamped to `low` and `high`.

    The window is made of runs of stored input values. Those outside the input are `padding`.
    """

    weights: NDArray[Any]
    """Channels by runs by the length of a run: `int32` or `float32`."""
    bias: NDArray[Any]
    """`int64` or `float32`."""
    element: np.dtype[Any]
    """The type of the input."""
    result: np.dtype[Any]
    low: float
    high: float
    padding: int = 0
    rescale: Scaling | None = None
    """None for floats."""
    stands_in: bool = False
    """Whether the weights and the bias only bound others, which are packed at run time."""
    small_code: bool = False
    """Whether flash is so short that a microkernel should unroll little."""
    bits: int = 0
    """Those of a signed input, if it is known to have fewer than its type."""

    @property
    def channels(self) -> int:
        return int(self.weights.shape[0])

    @property
    def runs(self) -> int:
        return int(self.weights.shape[1])

    @property
    def length(self) -> int:
        return int(self.weights.shape[2])

    @property
    def usual(self) -> bool:
        """Whether the input and the result are int8, int16 or float32. Only such layers are offered to a target."""
        return {self.element.name, self.result.name} <= {"int8", "int16", "float32"}

    @property
    def bare(self) -> bool:
        """Whether the results are the 32-bit sums as they stand."""
        return bool(self.result == np.int32)

    @functools.cached_property
    def weight_bits(self) -> int:
        """The narrowest of 4, 8 and 16 that holds the weights, or 32 for floats."""
        if self.rescale is None:
            return 32
        largest = max(int(self.weights.max()), -1 - int(self.weights.min()))
        return next(bits for bits in (4, 8, 16) if largest < 1 << (bits - 1))

    @functools.cached_property
    def in_half_floats(self) -> bool:
        """Whether the weights are floats that half precision holds exactly. Zeros stand for weights yet to come."""
        if self.rescale is not None or not np.abs(self.weights).max() <= np.finfo(np.float16).max:
            return False
        return bool((self.weights.astype(np.float16) == self.weights).all() and self.weights.any())

    @functools.cached_property
    def in_bytes(self) -> bool:
        """Whether the weights are floats that int8 holds exactly."""
        return self.in_half_floats and bool((self.weights.clip(-128, 127).round() == self.weights).all())

    @functools.cached_property
    def sum_range(self) -> tuple[Integers, Integers]:
        """The least and the greatest sum of each channel. They also bound every sum of the bias and some products."""
        limits = DType.integer(self.bits) if self.bits else DType.of(self.element)
        least, greatest = dot_bounds(self.weights, Interval(np.array(limits.min), np.array(limits.max)))
        return self.bias + least, self.bias + greatest

    def reordered(self, channels: NDArray[np.intp]) -> "Filters":
        scaling = self.rescale
        rescale = scaling and evolve(scaling, multiplier=scaling.multiplier[channels], shift=scaling.shift[channels])
        return evolve(self, weights=self.weights[channels], bias=self.bias[channels], rescale=rescale)

    def sums_fit(self, bits: int) -> bool:
        least, greatest = self.sum_range
        return bool(least.min() >= -(1 << (bits - 1)) and greatest.max() < 1 << (bits - 1))

    @property
    def accumulator(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.rescale is None else np.int32 if self.sums_fit(32) else np.int64)

    @property
    def steps(self) -> int:
        """How far an integer result can be from the zero point."""
        zero_point = self.rescale.zero_point if self.rescale else 0
        return int(max(self.high - zero_point, zero_point - self.low))

    @functools.cached_property
    def dyadic(self) -> Dyadic | None:
        """The factors, if ties go to even and a 32-bit product and a shift can do that."""
        rescale = self.rescale
        if rescale is None or rescale.rounding is not Rounding.EVEN:
            return None
        if (dyadic := Dyadic.of(rescale.multiplier, rescale.shift, self.steps)) is None:
            return None
        least, greatest = self.sum_range
        reach = np.maximum(-least, greatest) * 2.0**dyadic.boost + (abs(rescale.zero_point) + 1) * 2.0**dyadic.bits
        return dyadic if reach.max() < 2**31 else None

    @property
    def rectified(self) -> bool:
        """Whether negative sums all end at `low`, so that it doesn't matter how they round."""
        return self.rescale is not None and self.low >= self.rescale.zero_point
