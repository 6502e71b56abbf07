"""Finds a requantization of one-cycle instructions that gives exactly a layer's int8 results.

The high word of a product takes five cycles. A sum that is clamped first is short, so two plain products do instead:
one with the multiplier's upper part, and one with its lower. The result is the top byte of their wrapping sum.
"""

import numpy as np
from attrs import evolve, frozen

from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP
from graphrewrite.generators.c.microkernels.epilogue import Epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.staircase import staircase

_SOURCES = Sources(__file__)
_FRACTION_BITS = 24
_HALF_WORD = 16


@frozen(eq=False, kw_only=True)
class FittedEpilogue(Epilogue):
    """Its words are the greatest sum that matters, the multiplier's lower and upper parts, and an offset."""

    lower_bits: int

    @property
    def in_halves(self) -> bool:
        """Whether the sum and the lower part have 16 bits, so that one instruction multiplies and shifts."""
        return self.lower_bits == _HALF_WORD


def fitted(filters: Filters) -> tuple[Filters, FittedEpilogue] | None:
    """The filters have other biases, which put the last sum with the least result at 0."""
    if not (scaling := filters.rescale) or not (stairs := staircase(filters, scaling)) or stairs.factors.max() >= 1:
        return None
    least, greatest = filters.sum_range
    reached = (stairs.steps > least) & (stairs.steps <= greatest)
    first = np.where(reached, stairs.steps - 1, greatest).min(axis=0)
    last = np.maximum(np.where(reached, stairs.steps, least).max(axis=0), first)
    lower_bits = min(32 - int((last - first).max()).bit_length(), _HALF_WORD)
    bits = _FRACTION_BITS + lower_bits
    # A line is right everywhere if it is right on both sides of each step.
    sums = np.clip(np.concatenate([stairs.steps - 1, stairs.steps]), first, last)
    floors = np.clip(scaling(sums), int(filters.low), int(filters.high)) << bits
    multipliers = np.rint(stairs.factors * 2.0**bits).astype(np.int64) + np.array([[0], [-1], [1]])
    needed = floors - (sums - first) * multipliers[:, None]
    offsets = -(-needed.max(axis=1) >> lower_bits)
    fits = (offsets << lower_bits < needed.min(axis=1) + (1 << bits)) & (multipliers >= 0)
    if not fits.any(axis=0).all():
        return None
    multiplier, offset = (each[fits.argmax(axis=0), np.arange(filters.channels)] for each in (multipliers, offsets))
    words = np.stack([last - first, multiplier % (1 << lower_bits), multiplier >> lower_bits, offset], axis=1)
    function = _SOURCES.define("fitted_epilogue.c.j2", "finish", [CLAMP], lower_bits=lower_bits, bits=_FRACTION_BITS)
    epilogue = FittedEpilogue(function, words.astype(np.int32).astype(np.int64), lower_bits=lower_bits)
    return evolve(filters, bias=filters.bias - first), epilogue
