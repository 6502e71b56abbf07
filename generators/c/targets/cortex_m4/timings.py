"""Cycles on a Cortex-M4, from the instruction timings in Arm's Technical Reference Manual (r0p1, 3.3 and 7.2).

It leaves out bus contention and the FPU's hazards, and takes the middle of a division's range.
"""

import functools
import re
from collections.abc import Sequence

from graphrewrite.generators.c.running.cycles import CycleModel, Instruction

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
_LISTED_REGISTERS = re.compile(r"([a-z]+)(\d*)(?:-[a-z](\d+))?")
_IF_THEN = re.compile(r"it[te]*")
_DIRECT_BRANCH = re.compile(r"cbn?z|b(?!l?x)")


def block_cycles(block: Sequence[Instruction]) -> int:
    """The cycles of instructions that run in a line."""
    unplaced = [Instruction(*instruction[:3]) for instruction in block]
    return sum(map(_cycles, [Instruction("", ""), *unplaced], unplaced))


def listed_words(operands: str) -> int:
    """How many words a list of registers holds."""
    listed = _LISTED_REGISTERS.findall(operands.partition("{")[2])
    return sum((int(last) - int(first) + 1 if last else 1) * (2 if bank == "d" else 1) for bank, first, last in listed)


@functools.lru_cache(maxsize=1 << 14)
def _cycles(previous: Instruction, instruction: Instruction) -> int:
    mnemonic, operands = instruction.mnemonic, instruction.operands
    if _MULTIPLE.match(mnemonic):
        return 1 + listed_words(operands)
    if _SINGLE.match(mnemonic):
        buffered = "str" in mnemonic and not _REGISTER_OFFSET.search(operands)
        return 1 if buffered or _pipelines(previous, instruction) else 2
    if _IF_THEN.fullmatch(mnemonic) and previous.size == 2:  # It folds into a 16-bit instruction.
        return 0
    return next((cycles for pattern, cycles in _FIXED if pattern.match(mnemonic)), 1)


def _pipelines(previous: Instruction, access: Instruction) -> bool:
    """An access overlaps the load before it, unless its address needs what that loads."""
    if not _SINGLE.match(previous.mnemonic) or "ldr" not in previous.mnemonic:
        return False
    address = access.operands.partition("[")[2]
    return previous.operands.partition(",")[0] not in re.findall(r"\w+", address)


def _refill(branch: Instruction) -> int:
    """The core fetches ahead from a target that the instruction itself holds."""
    return 1 if _DIRECT_BRANCH.match(branch.mnemonic) else 2


def _landing(target: Instruction) -> int:
    """An instruction that straddles two words takes two fetches."""
    return int(target.size == 4 and target.address % 4 == 2)


CYCLES = CycleModel(block_cycles, _refill, _landing)
