"""Cycles on a Cortex-M0+ with the single-cycle multiplier, as the RP2040 has, and memory with no wait states."""

from collections.abc import Sequence

from graphrewrite.generators.c.running.cycles import CycleModel, Instruction
from graphrewrite.generators.c.thumb.operations import LOAD, STORE, decode


def block_cycles(block: Sequence[Instruction]) -> int:
    """An instruction takes a cycle, and one more for each register that it loads or stores."""
    operations = [decode(f"{instruction.mnemonic} {instruction.operands}") for instruction in block]
    accesses = [each for each in operations if LOAD.match(each.mnemonic) or STORE.match(each.mnemonic)]
    return len(block) + sum(len(access.reads + access.writes) for access in accesses)


CYCLES = CycleModel(block_cycles, taken_branch=lambda branch: 2 if branch.mnemonic == "bl" else 1)
