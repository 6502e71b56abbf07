"""Models cycles from a trace of the blocks of instructions that QEMU executes. templates/tracer.c.j2 writes it."""

from __future__ import annotations

import bisect
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from attrs import frozen

from graphrewrite.generators.c.flash import Flash

_LISTED = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t(\S+)\t?([^@;\n]*)", re.MULTILINE)


class Instruction(NamedTuple):
    """As objdump prints it, with registers from r0 to r12, sp, lr and pc."""

    mnemonic: str
    operands: str
    size: int = 4
    address: int = 0


class Cycles(NamedTuple):
    core: int
    """With memory that never waits."""
    stalls: int
    """The wait for flash."""


@frozen
class CycleModel:
    block: Callable[[Sequence[Instruction]], float]
    """The cycles of instructions that run in a line."""
    taken_branch: Callable[[Instruction], float]
    """What a block's last instruction adds when the next is not the one that follows."""
    landing: Callable[[Instruction], float] = lambda target: 0
    """What the instruction adds that such a branch leads to."""
    split_access: float = 1
    """What each further bus transfer of an unaligned access adds."""

    def layer_cycles(self, trace: Iterable[str], disassembly: str, flash: Flash) -> dict[int, Cycles]:
        """By layer number. What runs between two layers counts for the first."""
        listing = [
            Instruction(mnemonic, operands.strip(), len(code.replace(" ", "")) // 2, int(address, 16))
            for address, code, mnemonic, operands in _LISTED.findall(disassembly)
        ]
        addresses = [instruction.address for instruction in listing]

        @functools.cache
        def prices(start: int, end: int) -> tuple[list[float], list[float]]:
            """The cycles for each of the counts in a line of the trace: the core's, and then the stalls."""
            block = listing[bisect.bisect_left(addresses, start) : bisect.bisect_left(addresses, end)]
            core = [self.block(block), self.taken_branch(block[-1]), self.landing(block[0]), self.split_access]
            return core, [flash.wait_states, *self._fetch_waits(block, flash)] if flash.wait_states else []

        cores: defaultdict[int, float] = defaultdict(float)
        stalls: defaultdict[int, float] = defaultdict(float)
        for line, repeats in Counter(trace).items():
            layer, start, end, *counts = map(int, line.split())
            core, waits = prices(start, end)
            cores[layer] += repeats * sum(count * price for count, price in zip(counts, core, strict=False))
            stalls[layer] += repeats * sum(count * wait for count, wait in zip(counts[4:], waits, strict=False))
        return {layer: Cycles(round(cores[layer]), round(stalls[layer])) for layer in cores}

    def _fetch_waits(self, block: Sequence[Instruction], flash: Flash) -> list[float]:
        """For each line of a block, what a miss costs: the part of its fetch that the line before doesn't hide."""
        first, last = block[0].address // flash.line, (block[-1].address + block[-1].size - 1) // flash.line
        starts = [instruction.address // flash.line for instruction in block]
        waits: list[float] = [flash.wait_states]
        for line in range(first, last):
            begin, end = bisect.bisect_left(starts, line), bisect.bisect_right(starts, line)
            before = block[max(begin - 1, 0) : begin]
            busy = self.block([*before, *block[begin:end]]) - self.block(before)
            waits.append(max(flash.wait_states + 1 - max(busy, 1), 0))
        return waits
