"""Estimates of what hardware costs, and the FPGAs that it may have to fit. None of it comes from synthesis."""

import math
import re
from collections.abc import Iterable

from attrs import frozen

from graphrewrite.core.errors import unknown

CONTROL_LUTS = 120
"""A process's loop counters, handshakes and pipeline control."""
_BRAM18_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))
_LUTS_PER_BRAM = 190
_LUTS_PER_DSP = 240
_WIDEST_LUT_FACTOR = 4


@frozen
class Resources:
    luts: int = 0
    brams: int = 0
    """Block RAMs of 18 Kb."""
    dsps: int = 0

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.luts + other.luts, self.brams + other.brams, self.dsps + other.dsps)

    def __mul__(self, count: int) -> "Resources":
        return Resources(self.luts * count, self.brams * count, self.dsps * count)

    @property
    def area(self) -> int:
        """All resources as LUTs. DSPs and block RAMs count at the ratio in which a small Zynq has them."""
        return self.luts + _LUTS_PER_BRAM * self.brams + _LUTS_PER_DSP * self.dsps

    def within(self, other: "Resources") -> bool:
        return self.luts <= other.luts and self.brams <= other.brams and self.dsps <= other.dsps

    def __str__(self) -> str:
        return f"{self.luts:,} LUTs, {self.brams:,} BRAM18 and {self.dsps:,} DSPs"


def total(parts: Iterable[Resources]) -> Resources:
    return sum(parts, Resources())


def memory(words: int, bits: int) -> Resources:
    """The cost of a memory, in LUTs or block RAM, whichever is smaller. A single word is only wiring."""
    if words <= 1:
        return Resources()
    in_luts = Resources(luts=math.ceil(words / 64) * bits)
    in_blocks = Resources(
        brams=min(math.ceil(words / depth) * math.ceil(bits / width) for depth, width in _BRAM18_SHAPES)
    )
    return min(in_luts, in_blocks, key=lambda option: option.area)


def multiplier(left_bits: int, right_bits: int) -> Resources:
    narrow, wide = sorted((left_bits, right_bits))
    if narrow <= _WIDEST_LUT_FACTOR:
        return Resources(luts=narrow * wide)
    return Resources(dsps=math.ceil(narrow / 18) * math.ceil(wide / 25))


def adder_tree(terms: int, bits: int) -> Resources:
    """Half of the adders are as wide as the terms, a quarter one bit wider, and so on."""
    return Resources(luts=(terms - 1) * (bits + 1))


@frozen
class Part:
    name: str
    """The part's name in Vitis."""
    capacity: Resources | None = None


PARTS = {
    "xc7a100t": Part("xc7a100tcsg324-1", Resources(63_400, 270, 240)),
    "xc7z020": Part("xc7z020clg400-1", Resources(53_200, 280, 220)),
    "xczu3eg": Part("xczu3eg-sbva484-1-e", Resources(70_560, 432, 360)),
    "xck26": Part("xck26-sfvc784-2LV-c", Resources(117_120, 288, 1_248)),
    "xczu7ev": Part("xczu7ev-ffvc1156-2-e", Resources(230_400, 624, 1_728)),
    "xczu28dr": Part("xczu28dr-ffvg1517-2-e", Resources(425_280, 2_160, 4_272)),
    "xcu250": Part("xcu250-figd2104-2L-e", Resources(1_728_000, 5_376, 12_288)),
}
DEFAULT_PART = "xc7z020"


def find_part(name: str) -> Part:
    """A built-in device, or any part by its full name, whose capacity is known if its device is built in."""
    if name.lower() in PARTS:
        return PARTS[name.lower()]
    if not re.fullmatch(r"x[a-z0-9]+(-[a-z0-9]+)+", name, re.IGNORECASE):
        raise unknown("part", name, PARTS)
    return Part(name, next((part.capacity for device, part in PARTS.items() if name.lower().startswith(device)), None))
