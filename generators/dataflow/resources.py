"""What hardware costs, and the FPGAs that it may have to fit."""

import math
import re
from collections.abc import Iterable

from attrs import frozen

from graphrewrite.core.errors import unknown

_LUTS_PER_BRAM = 190
_LUTS_PER_DSP = 240
WIDEST_LUT_FACTOR = 4
"""A product with a factor of so many bits is made of LUTs, and not by a DSP."""


@frozen
class Resources:
    luts: int = 0
    brams: int = 0
    """Block RAMs of 18 Kb, or of 4 Kb on an iCE40."""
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


@frozen(cache_hash=True)
class Family:
    """What the FPGAs of one kind are made of."""

    name: str
    lut_inputs: int
    bram_shapes: tuple[tuple[int, int], ...]
    """The words and the bits that one block RAM can have."""
    dsp_bits: tuple[int, int]
    """The widths of a DSP's signed factors, the wider first."""

    def brams(self, words: int, bits: int) -> int:
        return min(math.ceil(words / depth) * math.ceil(bits / width) for depth, width in self.bram_shapes)


_BRAM18_SHAPES = ((512, 36), (1024, 18), (2048, 9), (4096, 4), (8192, 2), (16384, 1))
XILINX = Family("xilinx", 6, _BRAM18_SHAPES, (25, 18))
ECP5 = Family("ecp5", 4, _BRAM18_SHAPES, (18, 18))
ICE40 = Family("ice40", 4, ((256, 16), (512, 8), (1024, 4), (2048, 2)), (16, 16))


@frozen
class Part:
    name: str
    """The name that its maker gives it."""
    capacity: Resources | None = None
    family: Family = XILINX
    device: tuple[str, ...] = ()
    """The options that name it to nextpnr."""
    pins: int | None = None


def _ecp5(size: int, capacity: Resources, pins: int) -> Part:
    return Part(f"LFE5U-{size}F-6BG381C", capacity, ECP5, (f"--{size}k", "--package", "CABGA381", "--speed", "6"), pins)


PARTS = {
    "xc7a100t": Part("xc7a100tcsg324-1", Resources(63_400, 270, 240)),
    "xc7z020": Part("xc7z020clg400-1", Resources(53_200, 280, 220)),
    "xczu3eg": Part("xczu3eg-sbva484-1-e", Resources(70_560, 432, 360)),
    "xck26": Part("xck26-sfvc784-2LV-c", Resources(117_120, 288, 1_248)),
    "xczu7ev": Part("xczu7ev-ffvc1156-2-e", Resources(230_400, 624, 1_728)),
    "xczu28dr": Part("xczu28dr-ffvg1517-2-e", Resources(425_280, 2_160, 4_272)),
    "xcu250": Part("xcu250-figd2104-2L-e", Resources(1_728_000, 5_376, 12_288)),
    "ecp5-25k": _ecp5(25, Resources(24_288, 56, 28), 197),
    "ecp5-45k": _ecp5(45, Resources(43_848, 108, 72), 203),
    "ecp5-85k": _ecp5(85, Resources(83_640, 208, 156), 205),
    "ice40-up5k": Part("iCE40UP5K-SG48", Resources(5_280, 30, 8), ICE40, ("--up5k", "--package", "sg48"), 39),
}
DEFAULT_PART = "xc7z020"


def find_part(name: str) -> Part:
    """A built-in device, or any part by its full name, whose capacity is known if its device is built in."""
    if name.lower() in PARTS:
        return PARTS[name.lower()]
    if not re.fullmatch(r"x[a-z0-9]+(-[a-z0-9]+)+", name, re.IGNORECASE):
        raise unknown("part", name, PARTS)
    return Part(name, next((part.capacity for device, part in PARTS.items() if name.lower().startswith(device)), None))
