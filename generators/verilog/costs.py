"""What Yosys makes of the library's building blocks, in each family's LUTs. The numbers are fitted to its counts."""

import math
from functools import lru_cache

from graphrewrite.generators.dataflow.resources import ECP5, ICE40, XILINX, Family, Resources

_SMALL_LUTS_FOR_ONE = 2.0
"""How many four-input LUTs do the work of one with six, on average."""


def logic(family: Family, functions: float) -> float:
    return functions * (1 if family.lut_inputs == 6 else _SMALL_LUTS_FOR_ONE)


def registers(family: Family, bits: float) -> float:
    """On an iCE40, a register with no logic before it still takes a LUT's cell."""
    return bits if family is ICE40 else 0


def delay(family: Family, bits: int, cycles: int) -> Resources:
    """Xilinx's LUTs are shift registers too."""
    shifters = bits * math.ceil(cycles / 32) if family is XILINX and cycles >= 2 else 0
    return Resources(luts=round(shifters + registers(family, bits * cycles)))


@lru_cache(maxsize=1024)
def counter(family: Family, count: int) -> Resources:
    bits = (count - 1).bit_length()
    if family is XILINX:
        return Resources(luts=min(bits, 2 + bits // 3))
    return Resources(luts=bits + min(bits, 3 + bits // 3))


def shuns_blocks(family: Family, words: int) -> bool:
    """An ECP5's block RAM is slower than its LUTs, and a shallow ROM would leave most of it empty."""
    return family is ECP5 and words <= 64


@lru_cache(maxsize=4096)
def rom(family: Family, words: int, bits: int) -> Resources:
    """Yosys takes block RAM where each block replaces enough logic."""
    blocks = family.brams(words, bits)
    if words * bits > blocks * {XILINX: 8256, ECP5: 2048, ICE40: 1024}[family] and not shuns_blocks(family, words):
        return Resources(luts=round(registers(family, bits)), brams=blocks)
    size = 2**family.lut_inputs
    columns = min(bits, 2 ** min(words, 16))
    luts = math.ceil(words / size) * (1 if words <= 4 * size and family is not ICE40 else 1.4)
    return Resources(luts=round(columns * (luts + registers(family, 1))))


@lru_cache(maxsize=4096)
def ram(family: Family, words: int, bits: int) -> Resources:
    blocks = family.brams(words, bits)
    if family is XILINX:
        banks = math.ceil(words / 64)
        luts = 4 * (math.ceil(bits / 6) if words <= 32 else banks * math.ceil(bits / 3))
        distributed = luts + (banks > 1) * (banks + bits * math.ceil(banks / 4))
        return Resources(luts=distributed) if luts <= 64 * blocks else Resources(brams=blocks)
    if family is ECP5:
        banks = math.ceil(words / 16)
        cells = banks * math.ceil(bits / 4)
        distributed = 6 * cells + (banks > 1) * (banks + bits * banks // 2)
        return Resources(luts=distributed) if cells <= 32 * blocks else Resources(brams=blocks)
    if words * bits <= 64 * blocks:
        return Resources(luts=bits * (words + (2 * words) // 3 + 1) + words)
    return Resources(luts=bits, brams=blocks)


def fifo(family: Family, depth: int, bits: int) -> Resources:
    width = (depth - 1).bit_length()
    words = 1 << width if 8 < depth <= 1024 else depth
    return ram(family, words, bits) + counter(family, words) * 2 + Resources(luts=2 * width + 6)
