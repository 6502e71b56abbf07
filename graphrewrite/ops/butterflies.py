"""The steps of a fast Fourier transform, written once for the executor's arrays and for the C generator's terms.

A real transform of even length is a complex one of half of that length, and a *split* that parts the spectra of the
even and the odd samples. The complex one is Stockham's: each pass goes from one buffer to another, in natural order.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from attrs import frozen

from graphrewrite.core.types import FLOAT32, INT32, Array, DType

FORWARD, BACKWARD = -1, 1
"""The sign of the exponent."""


@frozen
class Complex:
    re: Any
    im: Any

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    def turns(self, other: "Complex", sign: int) -> tuple["Complex", "Complex"]:
        """Itself plus, and itself minus, `sign` * i * `other`."""
        left, right = Complex(self.re - other.im, self.im + other.re), Complex(self.re + other.im, self.im - other.re)
        return (left, right) if sign > 0 else (right, left)


class Pass(NamedTuple):
    """It reads [groups, radix, span] and writes [radix, groups, span]. Each group has its own twiddle factors."""

    radix: int
    groups: int
    span: int


def prime_factors(length: int) -> list[int] | None:
    """Those of a length that has only 2, 3 and 5."""
    factors = []
    for prime in (2, 3, 5):
        while length > 1 and length % prime == 0:
            factors.append(prime)
            length //= prime
    return factors if length == 1 else None


class Numbers:
    """How a transform rounds, and which radices suit that. These are floats."""

    dtype: DType = FLOAT32
    rotates_first_pass: ClassVar[bool] = False

    def radices(self, length: int) -> list[int]:
        """Eight points fit in an FPU's registers, and their code in a flash cache of 1 KB. Sixteen do neither."""
        primes = prime_factors(length) or []
        eights, rest = divmod(primes.count(2), 3)
        twos = [8] * (eights - 1) + [4, 4] if eights and rest == 1 else [8] * eights + [1 << rest] * bool(rest)
        return twos + [prime for prime in primes if prime > 2]

    def passes(self, length: int) -> Iterator[Pass]:
        groups = 1
        for radix in self.radices(length):
            yield Pass(radix, groups, length // groups // radix)
            groups *= radix

    def factors(self, reals: Array) -> Array:
        """Numbers from -1 to 1, as they are multiplied with."""
        return reals.astype(np.float32)

    def kept(self, x: Any) -> Any:
        """x as a variable holds it."""
        return x

    def times(self, x: Any, factor: float) -> Any:
        return x * np.float32(factor)

    def half(self, x: Any) -> Any:
        return self.times(x, 0.5)

    def shrunk(self, z: Complex, radix: int) -> Complex:
        """A butterfly's operand that has no twiddle factor, on the scale of those that are `rotated`."""
        return z

    def product(self, z: Complex, w: Complex) -> Complex:
        return Complex(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)

    def rotated(self, z: Complex, w: Complex, radix: int) -> Complex:
        return self.product(z, w)

    def pair(self, z: Complex) -> Complex:
        return Complex(self.kept(z.re), self.kept(z.im))

    def _roots(self, turns: Array) -> Array:
        return self.factors(np.stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)], -1))

    def twiddles(self, step: Pass, sign: int) -> Array:
        """[groups, radix - 1, 2]."""
        turns = np.outer(np.arange(step.groups), np.arange(1, step.radix)) / (step.groups * step.radix)
        return self._roots(sign * turns)

    def split_twiddles(self, points: int, sign: int, bins: Array | None = None) -> Array:
        """[bins, 2], by default for those from 1 to points // 2."""
        return self._roots(sign * ((np.arange(1, points // 2 + 1) if bins is None else bins) / points + 0.5) / 2)

    def butterfly(self, points: Sequence[Complex], twiddles: Sequence[Complex], sign: int) -> list[Complex]:
        """The transform of a few points. With no `twiddles`, they are taken as they are."""
        if twiddles:
            radix, (first, *rest) = len(points), points
            rotated = [self.pair(self.rotated(z, w, radix)) for z, w in zip(rest, twiddles, strict=True)]
            points = [self.shrunk(first, radix), *rotated]
        small: dict[int, Any] = {2: self._two, 3: self._three, 4: self._four, 5: self._five, 8: self._eight}
        return list(small[len(points)](sign, *points))

    def _two(self, sign: int, a: Complex, b: Complex) -> Sequence[Complex]:
        return a + b, a - b

    def _three(self, sign: int, a: Complex, b: Complex, c: Complex) -> Sequence[Complex]:
        total, gap = self.pair(b + c), self.pair(b - c)
        middle = self.pair(a - Complex(self.half(total.re), self.half(total.im)))
        return a + total, *middle.turns(self.pair(self._scaled(gap, sign * math.sqrt(0.75))), 1)

    def _four(self, sign: int, a: Complex, b: Complex, c: Complex, d: Complex) -> Sequence[Complex]:
        even, even_gap, odd, odd_gap = map(self.pair, (a + c, a - c, b + d, b - d))
        second, fourth = even_gap.turns(odd_gap, sign)
        return even + odd, second, even - odd, fourth

    def _five(self, sign: int, a: Complex, b: Complex, c: Complex, d: Complex, e: Complex) -> Sequence[Complex]:
        outer, outer_gap, inner, inner_gap = map(self.pair, (b + e, b - e, c + d, c - d))
        one, two = (np.exp(sign * 2j * np.pi * step / 5) for step in (1, 2))
        near = self.pair(a + self._scaled(outer, one.real) + self._scaled(inner, two.real))
        second, fifth = near.turns(self.pair(self._scaled(outer_gap, one.imag) + self._scaled(inner_gap, two.imag)), 1)
        far = self.pair(a + self._scaled(outer, two.real) + self._scaled(inner, one.real))
        third, fourth = far.turns(self.pair(self._scaled(outer_gap, two.imag) - self._scaled(inner_gap, one.imag)), 1)
        return a + outer + inner, second, third, fourth, fifth

    def _eight(self, sign: int, *points: Complex) -> Sequence[Complex]:
        even, odd = ([*map(self.pair, self._four(sign, *points[start::2]))] for start in (0, 1))
        # An eighth of a turn is a quarter turn added to the point, over the root of 2.
        one, three = (self.pair(self._scaled(z.turns(z, sign)[0], math.sqrt(0.5))) for z in odd[1::2])
        halves = [self._two(sign, even[0], odd[0]), self._two(sign, even[1], one)]
        halves += [even[2].turns(odd[2], sign), even[3].turns(three, sign)]
        return [pair[side] for side in (0, 1) for pair in halves]

    def _scaled(self, z: Complex, factor: float) -> Complex:
        return Complex(self.times(z.re, factor), self.times(z.im, factor))

    def _sum_and_turned_gap(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        total = self.pair(Complex(low.re + high.re, low.im - high.im))
        return total, self.pair(self.product(self.pair(Complex(low.re - high.re, low.im + high.im)), w))

    def split(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        """Two bins at the same distance from the ends, from the points there. The window holds a factor of a half."""
        return _mirrored(*self._sum_and_turned_gap(low, high, w))

    def split_ends(self, z: Complex) -> Complex:
        """The first and the last bin, which are real."""
        return Complex((z.re + z.im) * 2, (z.re - z.im) * 2)

    def joined(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        """The inverse of `split`."""
        return _mirrored(*self._sum_and_turned_gap(low, high, w))

    def joined_ends(self, first: Any, last: Any) -> Complex:
        return self.shrunk(self.pair(Complex(first + last, first - last)), 2)


def _mirrored(total: Complex, turned: Complex) -> tuple[Complex, Complex]:
    return total + turned, Complex(total.re - turned.re, turned.im - total.im)


class Words(Numbers):
    """32-bit integers that keep the high word of each product, so each pass after the first halves them."""

    dtype = INT32

    def radices(self, length: int) -> list[int]:
        """Four points and their factors fit in a Cortex-M's registers."""
        primes = prime_factors(length) or []
        fours, odd = divmod(primes.count(2), 2)
        twos = [8] + [4] * (fours - 1) if fours and odd else [4] * fours + [2] * odd
        return twos + [prime for prime in primes if prime > 2]

    def factors(self, reals: Array) -> Array:
        return np.asarray(np.clip(np.rint(reals * 2**31), 1 - 2**31, 2**31 - 1), np.int32)

    def high(self, x: Any, factor: Any) -> Any:
        return x * factor >> 32

    def plus_high(self, total: Any, x: Any, factor: Any) -> Any:
        return total + self.high(x, factor)

    def minus_high(self, total: Any, x: Any, factor: Any) -> Any:
        return total + self.high(x, -factor)

    def times(self, x: Any, factor: float) -> Any:
        return self.high(x, int(self.factors(np.array(factor)))) * 2

    def half(self, x: Any) -> Any:
        return x >> 1

    def shrunk(self, z: Complex, radix: int) -> Complex:
        return Complex(z.re >> 1, z.im >> 1)

    def product(self, z: Complex, w: Complex) -> Complex:
        re = self.minus_high(self.high(z.re, w.re), z.im, w.im)
        return Complex(re, self.plus_high(self.high(z.re, w.im), z.im, w.re))

    def split(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        total, turned = self._sum_and_turned_gap(low, high, w)
        return _mirrored(self.shrunk(total, 2), turned)

    def split_ends(self, z: Complex) -> Complex:
        return Complex(z.re + z.im, z.re - z.im)


class Fractions(Numbers):
    """Q15 or Q31, rounded as in TensorFlow Lite Micro. Each pass divides by its radix, and sums wrap."""

    rotates_first_pass = True

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def radices(self, length: int) -> list[int]:
        primes = prime_factors(length) or []
        fours, odd = divmod(primes.count(2), 2)
        return [prime for prime in reversed(primes) if prime > 2] + [2] * odd + [4] * fours

    def factors(self, reals: Array) -> Array:
        return np.asarray(np.floor(0.5 + self.dtype.max * reals), self.dtype.numpy)

    def kept(self, x: Any) -> Any:
        return x.astype(self.dtype.numpy).astype(np.int64)

    def _rounded(self, product: Any) -> Any:
        return (product + (1 << self.dtype.bits - 2)) >> self.dtype.bits - 1

    def times(self, x: Any, factor: float) -> Any:
        return self._rounded(x * int(self.factors(np.array(factor))))

    def half(self, x: Any) -> Any:
        return x >> 1

    def shrunk(self, z: Complex, radix: int) -> Complex:
        share = int(self.dtype.max) // radix
        return self.pair(Complex(self._rounded(z.re * share), self._rounded(z.im * share)))

    def product(self, z: Complex, w: Complex) -> Complex:
        exact = super().product(z, w)
        return Complex(self._rounded(exact.re), self._rounded(exact.im))

    def rotated(self, z: Complex, w: Complex, radix: int) -> Complex:
        return self.product(self.shrunk(z, radix), w)

    def joined(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        low, conjugate = self.shrunk(low, 2), self.shrunk(Complex(high.re, self.kept(high.im * -1)), 2)
        return _mirrored(self.pair(low + conjugate), self.pair(self.product(self.pair(low - conjugate), w)))

    def split(self, low: Complex, high: Complex, w: Complex) -> tuple[Complex, Complex]:
        first, second = (Complex(z.re >> 1, z.im >> 1) for z in self.joined(low, high, w))
        return first, second

    def split_ends(self, z: Complex) -> Complex:
        z = self.shrunk(z, 2)
        return Complex(z.re + z.im, z.re - z.im)


def _parts(pairs: Array) -> Complex:
    return Complex(pairs[..., 0].astype(np.int64), pairs[..., 1].astype(np.int64))


def _pairs(numbers: Numbers, z: Complex) -> Array:
    return np.stack([numbers.kept(z.re), numbers.kept(z.im)], -1)


def _transformed(numbers: Numbers, points: Array, sign: int) -> Array:
    """The complex transform of integers [frames, points, 2]."""
    shape = points.shape
    for step in numbers.passes(shape[1]):
        blocks = points.reshape(shape[0], step.groups, step.radix, step.span, 2)
        twiddles = numbers.twiddles(step, sign).transpose(1, 0, 2)[:, :, None]
        rotates = step.groups > 1 or numbers.rotates_first_pass
        operands = [_parts(blocks[:, :, index]) for index in range(step.radix)]
        results = numbers.butterfly(operands, [*map(_parts, twiddles)] if rotates else [], sign)
        points = np.stack([_pairs(numbers, z) for z in results], 1)
    return points.reshape(shape)


def real_fft(numbers: Numbers, frames: Array) -> Array:
    """From integers [frames, length] to [frames, bins, 2]."""
    count, length = frames.shape
    half = length // 2
    if length % 2:
        return _transformed(numbers, np.stack([frames, np.zeros_like(frames)], -1), FORWARD)[:, : half + 1]
    points, low = _transformed(numbers, frames.reshape(count, half, 2), FORWARD), np.arange(1, half // 2 + 1)
    bins = np.zeros((count, half + 1, 2), np.int64)
    bins[:, ::half, 0] = _pairs(numbers, numbers.split_ends(_parts(points[:, 0])))
    operands = points[:, low], points[:, half - low], numbers.split_twiddles(half, FORWARD)
    bins[:, low], bins[:, half - low] = (_pairs(numbers, z) for z in numbers.split(*map(_parts, operands)))
    return bins


def inverse_real_fft(numbers: Numbers, bins: Array) -> Array:
    """From integers [frames, bins, 2] to frames of an even length."""
    count, half = len(bins), bins.shape[1] - 1
    points, low = np.zeros((count, half, 2), np.int64), np.arange(1, half // 2 + 1)
    points[:, 0] = _pairs(numbers, numbers.joined_ends(_parts(bins[:, 0]).re, _parts(bins[:, half]).re))
    operands = bins[:, low], bins[:, half - low], numbers.split_twiddles(half, BACKWARD)
    points[:, low], points[:, half - low] = (_pairs(numbers, z) for z in numbers.joined(*map(_parts, operands)))
    return _transformed(numbers, points, BACKWARD).reshape(count, 2 * half)
