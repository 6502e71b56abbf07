"""Models cycles from the instructions that QEMU executes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

from attrs import define, field, frozen

_LISTED = re.compile(r"0x([0-9a-f]+):  ((?:[0-9a-f]{4} )+) *(\S+) *(.*)")
_FIRST_ARGUMENT = re.compile(r"R00=([0-9a-f]+)")


class Instruction(NamedTuple):
    mnemonic: str
    operands: str


@frozen
class CycleModel:
    block: Callable[[Sequence[Instruction]], int]
    """The cycles of instructions that run in a line."""
    taken_branch: int
    """What it adds when the next instruction is not the one that follows."""

    def layer_cycles(self, command: Sequence[str], folder: Path, hooks: str) -> Counter[int]:
        """Runs an emulator on a program whose timing hooks' names start with `hooks`. The keys are layers' numbers.

        It is empty if this QEMU was built without a disassembler.
        """
        with _log(folder, *command, "-d", "in_asm,exec,nochain") as log:
            calls, hook = self._between(_executed(log, self.block), f"{hooks}begin", f"{hooks}end")
        # The hook's argument tells the layers apart, and only a dump of the registers shows it.
        with _log(folder, *command, "-d", "cpu,nochain", "-dfilter", f"{hook:#x}+2") as log:
            numbers = [int(found[1], 16) for found in map(_FIRST_ARGUMENT.match, log) if found]
        cycles: Counter[int] = Counter()
        for number, spent in zip(numbers, calls, strict=False):
            cycles[number] += spent
        return cycles

    def _between(self, blocks: Iterable[_Block], begin: str, end: str) -> tuple[list[int], int]:
        """The cycles from each call of the function `begin` to the next of `end`, and the address of `begin`."""
        calls: list[int] = []
        previous, address, counting = _Block(), 0, False
        for block in blocks:
            if block.function == begin:
                if not counting:
                    calls.append(0)
                    address, counting = block.start, True
            elif block.function == end:
                counting = False
            elif counting:
                calls[-1] += block.cycles + (self.taken_branch if block.start != previous.end else 0)
            previous = block
        return calls, address


@contextmanager
def _log(folder: Path, *command: str) -> Iterator[Iterable[str]]:
    with Popen(command, cwd=folder, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE, text=True) as emulator:
        yield emulator.stderr or ()


def _executed(log: Iterable[str], cycles: Callable[[Sequence[Instruction]], int]) -> Iterator[_Block]:
    """QEMU lists each block of instructions when it first meets it, and writes a line each time that it runs."""
    blocks: dict[str, _Block] = {}
    listing = _Block()
    for line in log:
        if not line.startswith("Trace"):
            listing.add(line)
            continue
        if listing.instructions:
            listing.cycles, listing.function = cycles(listing.instructions), line.split()[-1]
            blocks[line], listing = listing, _Block()
        if line in blocks:
            yield blocks[line]


@define
class _Block:
    instructions: list[Instruction] = field(factory=list)
    start: int = 0
    end: int = 0
    cycles: int = 0
    function: str = ""

    def add(self, line: str) -> None:
        if listed := _LISTED.match(line):
            address = int(listed[1], 16)
            self.start = self.start if self.instructions else address
            self.end = address + 2 * len(listed[2].split())
            self.instructions.append(Instruction(listed[3], listed[4]))
