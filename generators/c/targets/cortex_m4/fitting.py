"""Finds a requantization of two instructions, SMMLA and a shifting SSAT, that gives exactly a layer's int8 results.

A result steps up at 255 sums at most. Any line that crosses each step between the right two sums will do, so all
channels can share one shift. There is usually no such line where ties go away from zero on both sides of it.
"""

from typing import NamedTuple

import numpy as np

from graphrewrite.generators.c.microkernels.filters import Filters, Integers, Scaling
from graphrewrite.generators.c.microkernels.staircase import staircase

_WORD = 1 << 32
_LONGEST_SHIFT = 14
"""With a longer one, a sum that is 256 times too large could overflow."""
_LARGEST_NUDGE = 1 << 21
_USUAL_SHIFTS = (3, 6, 9)
"""These are tried first, since layers with the same shift may share their code."""


class Fit(NamedTuple):
    """A result is `((sum + nudge) * multiplier // 2 ** 32 + offset) >> shift`, clamped."""

    nudge: Integers
    multiplier: Integers
    offset: Integers
    shift: int


def fit(filters: Filters, scaling: Scaling) -> Fit | None:
    if (stairs := staircase(filters, scaling)) is None:
        return None
    (factors, levels, steps), (least, greatest) = stairs, filters.sum_range
    if (longest := min(-int(np.frexp(factors.max())[1]) - 1, _LONGEST_SHIFT)) < 0:
        return None
    for shift in dict.fromkeys([*(each for each in _USUAL_SHIFTS if longest - 6 < each < longest), longest]):
        if lines := _lines(factors * 2.0 ** (32 + shift), levels << (32 + shift), steps, least, greatest):
            nudge, multiplier, offset = np.array(lines).T
            return Fit(nudge, multiplier, offset, shift)
    return None


def _lines(
    slopes: np.ndarray, heights: Integers, steps: Integers, least: Integers, greatest: Integers
) -> list[tuple[int, int, int]] | None:
    """Each channel's nudge, multiplier and offset. The lines that fit form a convex set around the true slope."""
    candidates = []
    for multipliers in (np.floor(slopes).astype(np.int64), np.minimum(np.ceil(slopes), 2**31 - 1).astype(np.int64)):
        needed = heights - steps * multipliers
        lowest = np.where(steps <= greatest, needed, needed[:1] - _WORD).max(axis=0)
        highest = np.where(steps > least, needed + multipliers - 1, lowest + _WORD).min(axis=0)
        candidates.append(zip(multipliers.tolist(), lowest.tolist(), highest.tolist(), strict=True))
    lines = []
    for both in zip(*candidates, strict=True):
        multiplier, lowest, highest = max(both, key=lambda candidate: candidate[2] - candidate[1])
        if highest < lowest:
            return None
        # The offset is whole, so the nudge has to supply the fraction.
        has_whole = highest // _WORD * _WORD >= lowest
        nudge = 0 if has_whole else _first_multiple(multiplier, _WORD, lowest % _WORD, highest % _WORD)
        if nudge is None or nudge > _LARGEST_NUDGE:
            return None
        lines.append((nudge, multiplier, (highest - nudge * multiplier) // _WORD))
    return lines


def _first_multiple(step: int, modulus: int, low: int, high: int) -> int | None:
    """The least `n` for which `n * step % modulus` is from `low` to `high`, by Euclid's algorithm. `low` is above 0."""
    if step == 0:
        return None
    if (count := -(-low // step)) * step <= high:
        return count
    wraps = _first_multiple(modulus % step, step, -high % step, -low % step)
    return None if wraps is None else -(-(low + wraps * modulus) // step)
