"""Finds a linear form that gives a quantized add's results exactly.

TFLM rescales each operand and then their sum, with six roundings. But two 8-bit operands have only 65,536 values, so
a cheaper form can be checked against all of them at compile time.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrewrite.core.types import Array

_CANDIDATES = range(-3, 4)
_CRITICAL = 256
"""Only the pairs nearest to a step of the result decide between candidates."""


class LinearFit(NamedTuple):
    """The result is `(a * left + b * right + offset) >> bits`, clamped. The sum fits 32 bits; its terms may wrap."""

    left: int
    right: int
    offset: int
    bits: int
    doubt: int
    """Where the bits shifted out are less than this, the form may be one too high. It is 0 if the fit is perfect."""
    unwanted: int | None = None
    """For ties to even: a sum whose result has this last bit is lowered by one before the shift."""


def linear_fit(
    a: Array, b: Array, results: Array, slopes: tuple[float, float], low: int, high: int
) -> LinearFit | None:
    """`results`, within `low` and `high`, are those of every pair of `a` and `b`. `slopes` are the real factors."""
    above, below = results > low, results < high
    if not (above.any() and below.any()):
        return None
    # Any result that is not clamped tells how far the others reach.
    real = a * slopes[0] + b * slopes[1]
    reach = np.abs(real + np.max(results[above] - real[above])).max() + 2
    bits = min(31 - int(reach).bit_length(), 24)
    if bits < 8:
        return None
    left, right = (round(slope * 2**bits) for slope in slopes)
    floors = (results << bits) - a * left - b * right
    firsts, lasts = _critical(-floors, above), _critical(floors, below)

    def doubt(change: tuple[int, ...], lower: Array, upper: Array) -> tuple[int, int]:
        least, most = (floors[pairs] - a[pairs] * change[0] - b[pairs] * change[1] for pairs in (lower, upper))
        return int(least.max() - most.min()) + 1 - (1 << bits), int(least.max())

    best = min(itertools.product(_CANDIDATES, repeat=2), key=lambda change: doubt(change, firsts, lasts))
    excess, offset = doubt(best, above, below)
    return (
        LinearFit(left + best[0], right + best[1], offset, bits, max(excess, 0)) if excess < 1 << (bits - 4) else None
    )


def even_fit(
    a: Array, b: Array, results: Array, slopes: tuple[float, float], low: int, high: int, zero_points: Sequence[int]
) -> LinearFit | None:
    """The same for slopes that few bits hold exactly. Their ties go to even, which no plain shift can do."""
    a_zero, b_zero, zero = zero_points
    reach = np.abs((a - a_zero) * slopes[0] + (b - b_zero) * slopes[1] + zero).max() + 2
    bits = min(31 - int(reach).bit_length(), 24)
    if bits < 8:
        return None
    left, right = (round(slope * 2**bits) for slope in slopes)
    offset = ((2 * zero + 1) << (bits - 1)) - a_zero * left - b_zero * right
    sums = a * left + b * right + offset
    exact = np.array_equal(np.clip((sums - (((sums >> bits) - zero) & 1)) >> bits, low, high), results)
    return LinearFit(left, right, offset, bits, 0, 1 - zero % 2) if exact else None


def _critical(keys: Array, allowed: Array) -> Array:
    indices = np.flatnonzero(allowed)
    return indices[np.argpartition(keys[indices], min(_CRITICAL, len(indices) - 1))[:_CRITICAL]]
