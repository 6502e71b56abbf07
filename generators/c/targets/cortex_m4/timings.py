"""Cycles on a Cortex-M4, from the instruction timings in Arm's Technical Reference Manual (r0p1, 3.3 and 7.2).

The model has memory with no wait states, and takes the middle of each range that the manual gives. It leaves out
unaligned accesses, which cost a cycle or two more, and IT instructions that fold, which cost one less.
"""

import re
from collections.abc import Sequence

from graphrewrite.generators.c.running.cycles import CycleModel, Instruction

_REFILL = 2
_FIXED = (
    (re.compile(r"[su]div"), 7),
    (re.compile(r"vdiv|vsqrt"), 14),
    (re.compile(r"vn?ml[as]|vfn?m[as]"), 3),
    (re.compile(r"ldrd|strd"), 3),
    (re.compile(r"tb[bh]"), 2),
)
_MULTIPLE = re.compile(r"v?(ldm|stm|push|pop)")
_SINGLE = re.compile(r"v?(ldr|str)(?!d)")
_REGISTER_OFFSET = re.compile(r"\[\w+, [a-z]")


def block_cycles(block: Sequence[Instruction]) -> int:
    """The cycles of instructions that run in a line."""
    return sum(map(_cycles, [Instruction("", ""), *block], block))


def _cycles(previous: Instruction, instruction: Instruction) -> int:
    mnemonic, operands = instruction
    if _MULTIPLE.match(mnemonic):
        registers = operands[operands.index("{") :]
        return 1 + registers.count(",") + 1 + registers.count("d")
    if _SINGLE.match(mnemonic):
        buffered = mnemonic.startswith("str") and not _REGISTER_OFFSET.search(operands)
        return 1 if buffered or _pipelines(previous, instruction) else 2
    return next((cycles for pattern, cycles in _FIXED if pattern.match(mnemonic)), 1)


def _pipelines(previous: Instruction, access: Instruction) -> bool:
    """An access overlaps the load before it, unless its address needs what that loads."""
    if not _SINGLE.match(previous.mnemonic) or "ldr" not in previous.mnemonic:
        return False
    address = access.operands.partition("[")[2]
    return previous.operands.partition(",")[0] not in re.findall(r"\w+", address)


CYCLES = CycleModel(block_cycles, taken_branch=_REFILL)
