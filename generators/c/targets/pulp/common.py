"""What the microkernels share: the instructions, the registers, and records of weights for packed dot products."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from graphrewrite.core.fixedpoint import Rounding
from graphrewrite.core.matcher import Declined, require
from graphrewrite.generators.c.definitions import Sources, assembly
from graphrewrite.generators.c.microkernels.epilogue import Epilogue, shifting_epilogue, standard_epilogue
from graphrewrite.generators.c.microkernels.filters import Filters
from graphrewrite.generators.c.microkernels.records import BYTES, NIBBLES, Cell, Records
from graphrewrite.generators.c.source import Definition
from graphrewrite.generators.c.targets.pulp.fitting import FittedEpilogue, fitted

SOURCES = Sources(__file__)
INSTRUCTIONS = Definition("PULP_SIMD", SOURCES.render("instructions.h.j2"))
LANES = 4
"""The bytes of a word, and so the products of one instruction."""
_LEAST_FITTED_PIXELS = 16
"""With fewer, the two more words for each channel take the DMA longer than they save."""
_FREE = ("ra", *(f"t{n}" for n in range(7)), *(f"a{n}" for n in range(8)))
_SAVED = tuple(f"s{n}" for n in range(12))

Word = Sequence[Cell | None]


class Registers:
    """Hands out registers, first those that need no saving."""

    def __init__(self, *taken: str) -> None:
        # The return address is saved like the others, but only if all of them are in use.
        self._left = [name for name in (*_FREE[1:], *_SAVED, _FREE[0]) if name not in taken]
        self.saved: list[str] = []

    def take(self, count: int) -> list[str]:
        names = [self._left.pop(0) for _ in range(count)]
        self.saved += [name for name in names if name in (*_SAVED, "ra")]
        return names


def records_of(filters: Filters, channels: int, pixels: int, word: Callable[[int, int], Word]) -> Records:
    """A step has a word for each channel, which `word` lays out from the channel and the positions of the step.

    With 4-bit weights, two channels share a word: one has the low half of each byte, and the next has the high.
    """
    require(filters.weight_bits <= 8, "its weights have more than 8 bits")
    require(filters.accumulator == np.int32, "its sums need more than 32 bits")
    epilogue = shifting_epilogue(filters) or _standard_epilogue(filters)
    require(filters.rescale and abs(filters.rescale.zero_point) < 2048, "its zero point is no immediate")
    if pixels >= _LEAST_FITTED_PIXELS and (fit := fitted(filters)):
        filters, epilogue = fit
    narrow = filters.weight_bits == 4 and channels % 2 == 0

    def order(channels: int, positions: int) -> list[Cell | None]:
        words = [word(channel, positions) for channel in range(channels)]
        if narrow:
            words = [[*itertools.chain(*zip(*words[c : c + 2], strict=True))] for c in range(0, channels, 2)]
        return [*itertools.chain(*words)]

    return Records(filters, epilogue, channels, LANES, NIBBLES if narrow else BYTES, order)


def _standard_epilogue(filters: Filters) -> Epilogue:
    """For factors of a half and more. The assembly works out each channel's shifts, and never saturates."""
    rescale = filters.rescale
    if rescale is None or rescale.rounding is not Rounding.TWICE or rescale.shift.min() < -29:
        raise Declined("its scales are out of range")
    require(filters.sums_fit(30 - int(rescale.shift.clip(0, 29).max())), "its sums are out of range")
    return standard_epilogue(filters, rescale)


def in_order(channel: int, positions: int) -> Word:
    return [Cell(channel, position) if position < positions else None for position in range(LANES)]


def finishing_cycles(records: Records, pixels: int) -> float:
    """To requantize and store one sum. The high word of a product takes five of them.

    A fitted epilogue loads two more words, which so many pixels share.
    """
    filters, epilogue = records.filters, records.epilogue
    if isinstance(epilogue, FittedEpilogue):
        return 6 - epilogue.in_halves + 2 * (not epilogue.uniform) / pixels
    rounding = filters.rescale and filters.rescale.rounding
    return 8 if rounding is Rounding.EVEN else 12 if rounding is Rounding.TWICE and not filters.rectified else 10


def function(twin: Definition, parameters: Sequence[str], template: str, **values: object) -> Definition:
    """The assembly of a template, where `loop LEVEL, COUNT` and `end_loop` enclose a hardware loop."""
    lines: list[str] = []
    starts: list[int] = []
    for line in filter(None, map(str.strip, SOURCES.render(template, **values).splitlines())):
        if line == "end_loop":
            start = starts.pop()
            length = sum(not each.startswith("//") for each in lines[start + 1 :])
            lines[start] = f"CV_SETUP({lines[start].removeprefix('loop ')}, {length})"
        else:
            starts += [len(lines)] * line.startswith("loop ")
            lines.append(line)
    return assembly(twin, parameters, INSTRUCTIONS, "\n".join(lines))
