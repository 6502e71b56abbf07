"""Turns the Cortex-M4's assembly into the M7's.

The M4 loads fastest with LDM, which on the M7 issues alone. A single load at a plain offset can share its cycle with a
multiplication, so each LDM is taken apart, pointers move once for many loads, and the scheduler pairs up the rest.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from graphrewrite.generators.c.targets.cortex_m7.timings import CORE
from graphrewrite.generators.c.thumb.operations import decode
from graphrewrite.generators.c.thumb.renaming import late_loads, renamed
from graphrewrite.generators.c.thumb.scheduling import is_movable, schedule

_LOAD_MULTIPLE = re.compile(r"ldm (r\d+|lr)!, \{(.*)\}$")
_ACCESS = re.compile(r"((?:ldr|str)(?:s?[bh])?) (\w+), \[(r\d+|lr)(?:\], #(\d+)|, #(\d+)\]|\])$")
_LARGEST_OFFSET = 4095


def dual_issue(listing: Sequence[str]) -> list[str]:
    lines = []
    for plain, group in itertools.groupby(_at_offsets(_single_loads(listing)), _is_plain):
        stretch = list(group)
        lines += renamed(list(late_loads(stretch))) if plain else stretch
    return schedule(CORE, lines)


def _is_plain(line: str) -> bool:
    """Whether it is an unconditional instruction that can be moved. A comment is none."""
    operation = decode(line)
    return is_movable(operation) and not operation.mnemonic.startswith("it") and "sp" not in operation.writes


def _single_loads(listing: Sequence[str]) -> Iterator[str]:
    for line in listing:
        if multiple := _LOAD_MULTIPLE.match(line):
            yield from (f"ldr {register}, [{multiple[1]}], #4" for register in decode(line).writes)
        else:
            yield line


def _at_offsets(listing: Iterable[str]) -> Iterator[str]:
    """Puts off each pointer's increments until something needs its value."""
    owed: dict[str, int] = {}

    def settle(registers: Sequence[str]) -> Iterator[str]:
        for register in registers:
            if amount := owed.pop(register, 0):
                yield f"addw {register}, {register}, #{amount}"

    for line in listing:
        operation = decode(line)
        if line.startswith("//"):
            yield line
        elif (access := _ACCESS.match(line)) and access[2] != access[3]:
            mnemonic, data, base = access.group(1, 2, 3)
            step, offset = (int(number or 0) for number in access.group(4, 5))
            yield from settle([data, *[base] * (owed.get(base, 0) + step + offset > _LARGEST_OFFSET)])
            yield f"{mnemonic} {data}, [{base}, #{owed.get(base, 0) + offset}]"
            owed[base] = owed.get(base, 0) + step
        else:
            yield from settle(operation.reads + operation.address + operation.writes if _is_plain(line) else list(owed))
            yield line
