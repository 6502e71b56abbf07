"""Gives each short-lived value the core register that has been free the longest, so that it can be made sooner.

Both functions take a stretch of unconditional instructions, with no label or branch.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import define

from graphrewrite.generators.c.thumb.operations import STORE, Place, decode

_LOAD = re.compile(r"ldr(s?[bh])? \w+, \[\w+(, #\d+)?\]$")
_TEMPORARY = re.compile(rf"{_LOAD.pattern}|[su]xtb16 |pkh|and \w+, \w+, ")
_CORE_REGISTER = re.compile(r"r\d+$|lr$")
_PLAIN = re.compile(r"(sm(la|ul)[bt]{2}|sm(la|ua)dx?|smm\w+|ml[as]|pkh\w+|and|lsl) \w+, \w+, |[su]xtb16 ")
"""Instructions whose first operand is only written and whose others are only read."""


@define
class _Value:
    made: int
    uses: list[int]
    end: float
    """Its last use. The last value of a register may be wanted after the stretch."""


def late_loads(lines: Sequence[str]) -> Iterator[str]:
    """Moves loads to just before their use, where they take a register for the shortest time."""
    waiting: list[str] = []
    for line in lines:
        operation = decode(line)
        writes = {*operation.writes, *operation.address[: operation.moves_base]}
        touched = {*writes, *operation.reads, *operation.address}
        for load in list(waiting):
            own = decode(load)
            if STORE.match(operation.mnemonic) or own.writes[0] in touched or own.address[0] in writes:
                waiting.remove(load)
                yield load
        if _LOAD.match(line):
            waiting.append(line)
        else:
            yield line
    yield from waiting


def renamed(stretch: Sequence[str]) -> list[str]:
    lines, held = list(stretch), _values(stretch)
    temporaries = [
        (value, register)
        for register, values in held.items()
        for value in values[1:-1]
        if value.uses and _TEMPORARY.match(lines[value.made]) and all(_PLAIN.match(lines[use]) for use in value.uses)
    ]
    for value, register in sorted(temporaries, key=lambda each: each[0].made):
        held[register].remove(value)
        free_since = {
            candidate: max(other.end for other in others if other.made < value.made)
            for candidate, others in held.items()
            if not any(other.made < value.end and value.made < other.end for other in others)
        }
        chosen = min(free_since, key=free_since.__getitem__)
        held[chosen].append(value)
        lines[value.made] = re.sub(rf"\b{register}\b", chosen, lines[value.made], count=1)
        for use in value.uses:
            result, comma, sources = lines[use].partition(",")
            lines[use] = result + comma + re.sub(rf"\b{register}\b", chosen, sources)
    return lines


def _values(lines: Sequence[str]) -> dict[Place, list[_Value]]:
    """What each core register holds in turn, from the value that it came in with."""
    held: defaultdict[Place, list[_Value]] = defaultdict(lambda: [_Value(-1, [], -1)])
    for index, line in enumerate(lines):
        operation = decode(line)
        for register in {*operation.reads, *operation.address}:
            held[register][-1].uses.append(index)
            held[register][-1].end = index
        for register in operation.writes + operation.address[: operation.moves_base]:
            held[register].append(_Value(index, [], index + 0.5))
    for values in held.values():
        values[-1].end = len(lines)
    return {register: values for register, values in sorted(held.items()) if _CORE_REGISTER.match(register)}
