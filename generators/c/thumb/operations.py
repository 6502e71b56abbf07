"""What a line of Thumb assembly reads and writes. It takes the templates' syntax and a disassembler's."""

import functools
import re
from typing import NamedTuple

Place = str
"""A core register, a 32-bit part of the float and vector registers, "flags", "ge" or "p0"."""

_ALIASES = {"sb": "r9", "sl": "r10", "fp": "r11", "ip": "r12"}
_REGISTER = re.compile(r"\b(?:[rsdq]\d+|sb|sl|fp|ip|sp|lr|pc)\b")
_RANGE = re.compile(r"\b([rsdq])(\d+)-\1(\d+)")
_PARTS = {"s": 1, "d": 2, "q": 4}
_ARITHMETIC = "add|adc|sub|sbc|rsb|neg|and|orr|orn|eor|bic|mov|mvn|lsl|lsr|asr|ror|mul"
CONDITION = "(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"

LOAD = re.compile(r"v?(ldr|ldm|pop)|vld[24]")
STORE = re.compile(r"v?(str|stm|push)|vst[24]")
MULTIPLE = re.compile(r"v?(ldm|stm|push|pop)")
BRANCH = re.compile(rf"(b|bl|blx|bx){CONDITION}?$|cbn?z|tb[bh]|le(tp)?$|[dw]ls")
_COMPARES = re.compile(r"cm[pn]|tst|teq")
_PREDICATES = re.compile(r"vctp|vcmp|vpt|vpnot")
_SETS_FLAGS = re.compile(rf"({_ARITHMETIC})s$")
_READS_FLAGS = re.compile(rf"adc|sbc|rrx|it[te]*$|b{CONDITION}$|cs(el|inc|inv|neg|et)|cin[cv]|cneg")
_SETS_GE = re.compile(r"[su](add8|add16|sub8|sub16|asx|sax)")
_UNARY = re.compile(r"v|mov|mvn|neg|[su]xt[bh]|clz|rev|rbit|adr")
_SHIFT = re.compile(r" *(lsl|lsr|asr|ror) ")
_TWO_RESULTS = re.compile(r"ldrd|[su]mull|[su]mlal|smlsld|umaal|vr?ml[as]ldav|vaddlv|v[id]w?dup|(asr|lsl|lsr)l$")
_ADDS_TO_RESULT = re.compile(r"movt|bf[ic]|[su]mlal|umaal|vfn?m[as]|v(qr?d)?ml[as](?!l?dav)|v.*dava|vaddl?va|vs[lr]i")
_KEEPS_LANES = re.compile(r"vq?movu?n|vq?r?shru?n|v(max|min)a?v")


class Operation(NamedTuple):
    mnemonic: str
    """With no suffix after a dot."""
    suffix: str
    operands: str
    reads: tuple[Place, ...]
    """In the order of the operands, but for those of the address."""
    address: tuple[Place, ...]
    writes: tuple[Place, ...]
    moves_base: bool
    """Whether it also writes the first register of its address."""


def places(operands: str) -> tuple[Place, ...]:
    listed = _RANGE.sub(lambda span: " ".join(f"{span[1]}{n}" for n in range(int(span[2]), int(span[3]) + 1)), operands)
    found: list[Place] = []
    for register in _REGISTER.findall(listed):
        if (parts := _PARTS.get(register[0])) and register[1].isdigit():
            found += [f"s{parts * int(register[1:]) + part}" for part in range(parts)]
        else:
            found.append(_ALIASES.get(register, register))
    return tuple(found)


@functools.lru_cache(maxsize=1 << 14)
def decode(line: str) -> Operation:
    name, _, operands = re.split(r"[@;<]", line)[0].strip().partition(" ")
    mnemonic, _, suffix = name.partition(".")
    if LOAD.match(mnemonic) or STORE.match(mnemonic):
        if MULTIPLE.match(mnemonic):
            address, _, data = operands.partition("{")
        else:
            data, _, address = operands.partition("[")
        reads, writes = ((), places(data)) if LOAD.match(mnemonic) else (places(data), ())
        if mnemonic.startswith("vld") and mnemonic[3].isdigit():
            reads = writes
        moves = "!" in address or "]," in address
        return Operation(mnemonic, suffix, operands, reads, places(address), writes, moves)
    return Operation(mnemonic, suffix, operands, *_computed(mnemonic, operands.split(",")), False)


def _computed(mnemonic: str, operands: list[str]) -> tuple[tuple[Place, ...], tuple[Place, ...], tuple[Place, ...]]:
    results = 1
    if _COMPARES.match(mnemonic) or _PREDICATES.match(mnemonic) or BRANCH.match(mnemonic):
        results = 0
    elif _TWO_RESULTS.match(mnemonic) or (mnemonic == "vmov" and len(operands) > 2 and operands[0][0] != "d"):
        results = 2
    writes, reads = places(",".join(operands[:results])), places(",".join(operands[results:]))
    short_form = sum(not _SHIFT.match(each) for each in operands) == 2 and not _UNARY.match(mnemonic)
    if short_form or _ADDS_TO_RESULT.match(mnemonic) or _KEEPS_LANES.match(mnemonic):
        reads += writes
    reads += ("flags",) * bool(_READS_FLAGS.match(mnemonic)) + ("ge",) * (mnemonic == "sel")
    reads += ("p0",) * mnemonic.startswith(("vps", "vpnot"))
    writes += ("flags",) * bool(_COMPARES.match(mnemonic) or _SETS_FLAGS.match(mnemonic))
    writes += ("ge",) * bool(_SETS_GE.match(mnemonic)) + ("p0",) * bool(_PREDICATES.match(mnemonic))
    return reads, (), writes
