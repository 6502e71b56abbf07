"""Fixed-point arithmetic, TensorFlow Lite Micro's and to the nearest, on int64 arrays that hold 32-bit values.

"Qm" is a signed 32-bit number with m integer bits and 31 - m fraction bits.
"""

import math
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from graphrewrite.core.errors import check
from graphrewrite.core.types import Array, QType

Integers: TypeAlias = Array | int

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

_TIE_NUMERATORS = np.arange(1, 1024, 2)
"""A factor with a greater numerator has its first tie more than 512 steps from zero."""


def round_half_away(x: Array | float) -> Array:
    """C's round()."""
    x = np.asarray(x, np.float64)
    return np.asarray(np.trunc(x + np.copysign(0.5, x)), np.int64)


def doubling_high_multiply(a: Integers, b: Integers) -> Array:
    """a * b / 2**31, with ties rounded up."""
    return np.asarray(np.minimum((np.asarray(a, np.int64) * b + 2**30) >> 31, INT32_MAX))


def rounding_shift(x: Integers, bits: Integers) -> Array:
    """x / 2**bits, with ties rounded away from zero."""
    x, bits = np.asarray(x, np.int64), np.minimum(bits, 62, dtype=np.int64)
    return np.asarray((x + (1 << bits >> 1) - ((x < 0) & (bits > 0))) >> bits)


def saturating_shift(x: Integers, bits: Integers) -> Array:
    """x * 2**bits, held within 32 bits."""
    return np.asarray(np.clip(np.asarray(x, np.int64) << bits, INT32_MIN, INT32_MAX))


def rounding_divide(x: Array, divisor: Integers) -> Array:
    """x / divisor, which is positive, with ties rounded away from zero."""
    return np.asarray(np.sign(x) * ((np.abs(x) + divisor // 2) // divisor))


def requantize(x: Integers, multiplier: Integers, shift: Integers) -> Array:
    """x * multiplier * 2**(shift - 31), rounded after the product and again after the shift."""
    if np.any(np.greater(shift, 0)):
        x = saturating_shift(x, np.maximum(shift, 0))
    return rounding_shift(doubling_high_multiply(x, multiplier), np.maximum(np.negative(shift), 0))


def requantize_wide(x: Integers, multiplier: Integers, shift: Integers) -> Array:
    """The same for sums of up to 48 bits: the multiplier keeps 16 bits, and the result is rounded once."""
    narrowed = np.minimum((np.asarray(multiplier, np.int64) + 2**15) >> 16, 2**15 - 1)
    bits = 15 - np.asarray(shift, np.int64)
    return np.asarray((x * narrowed + (1 << bits >> 1)) >> bits)


def requantize_once(x: Integers, multiplier: Integers, shift: Integers) -> Array:
    """x * multiplier * 2**(shift - 31) for sums of up to 48 bits, rounded once, with ties up."""
    x, bits = np.asarray(x, np.int64), 31 - np.asarray(shift, np.int64)
    if x.size and not INT32_MIN <= x.min() <= x.max() <= INT32_MAX:
        # The product is taken in two parts, less 16 bits that rounding ignores. Factors of 1 and more saturate anyway.
        long = (x >> 16) * multiplier + ((x & 0xFFFF) * multiplier >> 16)
        product = np.where(bits > 30, long, np.clip(x, INT32_MIN, INT32_MAX) * multiplier)
        bits = np.where(bits > 30, bits - 16, bits)
    else:
        product = x * multiplier
    return np.asarray(np.clip((product + (1 << bits >> 1)) >> bits, INT32_MIN, INT32_MAX))


def requantize_even(x: Integers, multiplier: Integers, shift: Integers) -> Array:
    """The same with ties to even. A tie is what the multiplier's last bit could tip, so thirds have them too."""
    less, more = (requantize_once(x, np.minimum(multiplier + error, INT32_MAX), shift) for error in (-1, 1))
    return np.where(less & 1, more, less)


class Rounding(Enum):
    """How a product with a multiplier is rounded. A value is the name of the function, in generated code too."""

    TWICE = "requantize"
    WIDE = "requantize_wide"
    ONCE = "requantize_once"
    EVEN = "requantize_even"

    @classmethod
    def nearest(cls, factors: Array | float) -> "Rounding":
        """EVEN if a factor is a small odd number over an even one. Others have no ties to spend time on."""
        with np.errstate(all="ignore"):
            halves = _TIE_NUMERATORS / np.abs(2 * np.unique(factors))[:, None]
            tied = (np.abs(halves - np.rint(halves)) < 1e-15 * halves) & (halves < 2**26)
        return cls.EVEN if tied.any() else cls.ONCE

    def __call__(self, x: Integers, multiplier: Integers, shift: Integers) -> Array:
        return _REQUANTIZERS[self](x, multiplier, shift)


_REQUANTIZERS = {Rounding(f.__name__): f for f in (requantize, requantize_wide, requantize_once, requantize_even)}


class Rescale(NamedTuple):
    """A real factor, as multiplier * 2**(shift - 31). Calling it multiplies integers by that factor."""

    multiplier: int
    shift: int
    rounding: Rounding = Rounding.TWICE

    @classmethod
    def of(cls, factor: float, nearest: bool = False) -> Self:
        """`nearest` is that of the result's quantization."""
        check(math.isfinite(factor), "the ratio of its scales is not finite")
        fraction, shift = math.frexp(factor)
        multiplier = int(math.copysign(math.floor(abs(fraction) * 2**31 + 0.5), fraction))
        if multiplier == 2**31:
            multiplier, shift = 2**30, shift + 1
        if shift < -31:
            multiplier, shift = 0, 0
        elif shift > 31:
            multiplier, shift = INT32_MAX if factor > 0 else -INT32_MAX, 31
        return cls(multiplier, shift, Rounding.nearest(factor) if nearest else Rounding.TWICE)

    @classmethod
    def between(cls, source: QType, target: QType) -> Self:
        return cls.of(source.scale / target.scale, target.nearest)

    @property
    def halvings(self) -> int:
        """The bits of the one right shift that the factor is, or else 0."""
        return 1 - self.shift if self.multiplier == 2**30 and self.shift <= 0 else 0

    def __call__(self, x: Integers) -> Array:
        return self.rounding(x, self.multiplier, self.shift)


class ChannelRescale(NamedTuple):
    """A Rescale for each channel, as two int64 arrays."""

    multipliers: Array
    shifts: Array
    rounding: Rounding = Rounding.TWICE

    @classmethod
    def of(cls, factors: Iterable[float], nearest: bool = False, wide: bool = False) -> Self:
        """`wide` is for sums that TFLite takes in 64 bits."""
        factors = list(factors)
        multipliers, shifts = np.array([Rescale.of(factor)[:2] for factor in factors], np.int64).reshape(-1, 2).T
        if nearest:
            return cls(multipliers, shifts, Rounding.nearest(np.array(factors)))
        return cls(multipliers, shifts, Rounding.WIDE if wide else Rounding.TWICE)

    def __call__(self, sums: Array) -> Array:
        """The channels are the last axis."""
        return self.rounding(sums, self.multipliers, self.shifts)


def centred(x: Array, qtype: QType) -> Array:
    """The integers less their zero point."""
    return np.asarray(x.astype(np.int64) - qtype.arrays(x.ndim)[1])


def stored(steps: Array, qtype: QType) -> Array:
    """The inverse of `centred`, saturated."""
    return np.asarray(np.clip(steps + qtype.zero_point, int(qtype.dtype.min), int(qtype.dtype.max)))


def converted(x: Array, source: QType, target: QType) -> Array:
    """Integers of one quantization in another."""
    return x if source == target else stored(Rescale.between(source, target)(centred(x, source)), target)


def leading_zeros(x: Integers) -> Array:
    """Of non-negative 32-bit numbers."""
    return np.asarray(32 - np.frexp(x)[1], np.int64)


def fixed(real: float, integer_bits: int = 0) -> int:
    """A constant in Q`integer_bits`."""
    return round(math.ldexp(real, 31 - integer_bits))


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """exp(x) in Q0, for x <= 0 in Q`integer_bits`: a polynomial on the last quarter, times a factor per bit above."""
    quarter = 1 << (29 - integer_bits)
    within = (x & (quarter - 1)) - quarter
    result = _exp_near_minus_eighth(saturating_shift(within, integer_bits) + fixed(1 / 8))
    quarters = (within - x) // quarter
    for bit in range(min(integer_bits, 5) + 2):
        factor = fixed(math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, doubling_high_multiply(result, factor), result)
    return np.where(x == 0, INT32_MAX, np.where(quarters >= 128, 0, result))


def _exp_near_minus_eighth(offset: Array) -> Array:
    square = doubling_high_multiply(offset, offset)
    cube, fourth = doubling_high_multiply(square, offset), doubling_high_multiply(square, square)
    higher_terms = rounding_shift(doubling_high_multiply(rounding_shift(fourth, 2) + cube, fixed(1 / 3)) + square, 1)
    centre = fixed(math.exp(-1 / 8))
    return centre + doubling_high_multiply(centre, offset + higher_terms)


def two_over_one_plus(x: Array) -> Array:
    """2 / (1 + x) in Q2, for x in Q0 between 0 and 1, by three of Newton's steps."""
    half_denominator = (x + INT32_MAX + 1) >> 1
    estimate = fixed(48 / 17, 2) + doubling_high_multiply(half_denominator, fixed(-32 / 17, 2))
    for _ in range(3):
        error = fixed(1, 2) - doubling_high_multiply(half_denominator, estimate)
        estimate = estimate + saturating_shift(doubling_high_multiply(estimate, error), 2)
    return np.asarray(estimate)


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x, for a positive x in Q`integer_bits`, as a Q0 number and the bits to shift that right by."""
    headroom = leading_zeros(x)
    return saturating_shift(two_over_one_plus((x << headroom) - 2**31), 1), integer_bits - headroom


def inverse_sqrt(x: Array) -> tuple[Array, Array]:
    """1 / sqrt(x) for positive 32-bit integers, as a Rescale's multipliers and shifts, by five of Newton's steps."""
    pairs = (leading_zeros(x) - 1) // 2 - 1
    half = rounding_shift((x << np.maximum(2 * pairs, 0) >> np.maximum(-2 * pairs, 0)) >> 1, 1)
    estimate = np.full_like(x, fixed(1, 3))
    for _ in range(5):
        cube = saturating_shift(doubling_high_multiply(doubling_high_multiply(estimate, estimate), estimate), 6)
        better = doubling_high_multiply(fixed(1.5, 3), estimate) - doubling_high_multiply(half, cube)
        estimate = saturating_shift(better, 3)
    multiplier = doubling_high_multiply(estimate, fixed(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, multiplier, INT32_MAX), np.where(x > 1, np.minimum(pairs - 11, 0), 0)


def logarithm(x: Array, integer_bits: int) -> Array:
    """log(x) in Q5, for x >= 1 in Q`integer_bits`: a power of sqrt(2), and a rational function of what is left."""
    times, root = doubling_high_multiply, 2**0.25
    above, below = leading_zeros(x), leading_zeros(times(x, fixed(0.5**0.5))) - 1
    rest = np.minimum(saturating_shift(times(x << (above - 1), fixed(0.5**0.5)), 1), saturating_shift(x, below))
    exponent = np.maximum(4 * (integer_bits - above) + 1, 4 * (integer_bits - below) - 1) * fixed(1 / 4, 6)
    mean, offset = (rest + fixed(1 / root) + 1) >> 1, 2 * (rest - fixed(1 / root))
    square = times(offset, offset)
    numerator = times(offset, rest) + times(times(offset, square), fixed(11 / 240 * root))
    denominator = times(mean, fixed(2 / root - root) + offset + times(fixed(root / 20), square))
    inverse = saturating_shift(two_over_one_plus(denominator + times(fixed(root / 4), offset)), 1)
    return saturating_shift(times(exponent, fixed(math.log(2))) + times(rounding_shift(numerator, 6), inverse), 1)
